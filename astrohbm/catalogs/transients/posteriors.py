"""One object's time of peak, scores, distance and dust, given the population."""

from typing import Any

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from ...cosmology.distances import backend
from ..members import Member, NormalMixture
from .algebra import Conditional, Law, Likelihood

_x, _w = np.polynomial.legendre.leggauss(12)
DUST_NODES, DUST_WEIGHTS = (_x[:, None, None] + 1) / 2, _w[:, None, None]


class CutNormalMixture(Member):
    """Normal components along the first axis, each cut off below zero."""

    traced = ("weight", "loc", "scale")

    def __init__(self, weight: Any, loc: Any, scale: Any) -> None:
        self.weight, self.loc, self.scale = weight, loc, scale

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        height = self.loc / self.scale
        lift = np.sqrt(2 / np.pi) / erfcx(-height / np.sqrt(2))
        mean, variance = self.scale * (height + lift), self.scale**2 * (1 - lift * (lift + height))
        return NormalMixture(self.weight, mean, np.maximum(variance, 0)).moments()

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, kept = (self.loc - np.maximum(x, 0)) / self.scale, log_ndtr(self.loc / self.scale)
        density = np.exp(-z * z / 2 - kept) / (np.sqrt(2 * np.pi) * self.scale) * (x >= 0)
        below = -np.expm1(log_ndtr(z) - kept)
        return (self.weight * below).sum(axis=1), (self.weight * density).sum(axis=1)


def cut_normal(loc: Any, scale: Any, uniform: Any) -> Any:
    """Turn a uniform number into a draw of a normal that is cut off below zero."""
    return loc - scale * ndtri_exp(np.log1p(-uniform) + log_ndtr(loc / scale))


def shares(log_terms: Any) -> Any:
    """Return weights that sum to 1 over the first axis."""
    weight = backend(log_terms).exp(log_terms - log_terms.max(axis=0))
    return weight / weight.sum(axis=0)


def mixtures(found: Conditional, weight: Any, origins: list[Any]) -> list[NormalMixture]:
    """Return each probe's posterior over the shifts, of `weight`, and over the dust."""
    xp, mean = backend(found), found.mean
    variance = xp.einsum("ppsn->psn", found.covariance)
    if found.slope is not None:
        loc, scale = found.dust_loc, found.dust_scale
        low = xp.maximum(loc - 4.7 * scale, 0)
        high = loc + xp.hypot(xp.minimum(loc, 0), 4.7 * scale)
        dust = low + (high - low) * DUST_NODES
        weight = weight * shares(np.log(DUST_WEIGHTS) - ((dust - loc) / scale) ** 2 / 2)
        mean = mean[:, None] + found.slope[:, None] * dust
        variance = xp.broadcast_to(variance[:, None], mean.shape)
    flat = (-1, weight.shape[-1])
    return [
        NormalMixture(
            weight.reshape(flat), origin + m.reshape(flat), xp.maximum(v, 0).reshape(flat)
        )
        for origin, m, v in zip(origins, mean, variance, strict=True)
    ]


def merged(mixture: NormalMixture, shifts: int) -> NormalMixture:
    """Merge components over early, middle and late shifts, keeping each group's two moments."""
    xp = backend(mixture)
    groups = np.digitize(np.linspace(-1, 1, shifts), [-0.2, 0.2]) == np.arange(3)[:, None]
    weight, mean, variance = (
        part.reshape(-1, shifts, part.shape[-1])
        for part in (mixture.weight, mixture.mean, mixture.variance)
    )
    centre = (mixture.weight * mixture.mean).sum(axis=0)
    weight, mean = weight + 1e-100, mean - centre
    total, first, second = (
        (1.0 * groups @ (weight * part)).reshape(-1, len(centre))
        for part in (1.0, mean, variance + mean**2)
    )
    mean = first / total
    return NormalMixture(total, centre + mean, xp.maximum(second / total - mean**2, 0))


def members(catalog: Any, law: Law, mag: Any, shifts: Any, log_weight: Any) -> dict[str, Any]:
    """Return the posteriors by name, from a rule over the shifts."""
    xp = backend(law, mag)
    terms, modes, count = len(law.offsets), law.modes.shape[1], shifts.shape[1]
    probes = {
        name: (origin, xp.concatenate([weights, np.zeros((modes, count))]))
        for name, (origin, weights) in catalog.offset_probes(law).items()
    }
    for k in range(modes):
        probes[f"score{k + 1}"] = 0.0, np.eye(terms + modes)[terms + k, :, None] + np.zeros(count)
    origins, weights = zip(*probes.values(), strict=True)
    found = Likelihood(catalog.spline, catalog.epochs, law, mag, xp.stack(weights))(shifts)
    weight = shares(found.log_density + log_weight)
    out: dict[str, Any] = dict(zip(probes, mixtures(found, weight, [*origins]), strict=True))
    if law.dust is not None:
        out = {name: merged(member, len(shifts)) for name, member in out.items()}
        loc, scale = law.dust_mean * found.dust_loc, law.dust_mean * found.dust_scale
        out["Av"] = CutNormalMixture(weight, loc, scale)
    out["peak"] = peak(catalog, shifts, log_weight, weight)
    return dict(sorted(out.items()))


def peak(catalog: Any, shifts: Any, log_weight: Any, weight: Any) -> NormalMixture:
    """Smooth each node over its share of the axis, keeping the mean and variance."""
    xp = backend(shifts, weight)
    mean, blur = (weight * shifts).sum(axis=0), xp.exp(2 * log_weight) / 3
    variance = (weight * (shifts - mean) ** 2).sum(axis=0)
    shrink = catalog.stretch * xp.sqrt(variance / (variance + (weight * blur).sum(axis=0)))
    centres = catalog.peak + catalog.stretch * mean + shrink * (shifts - mean)
    return NormalMixture(weight, centres, shrink**2 * blur)
