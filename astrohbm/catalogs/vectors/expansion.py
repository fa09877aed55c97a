"""A large catalog's ln L near the peak of a mixture, from a few of its objects.

A mixture has too many parameters for weights alone to make a subset stand for the catalog. So
what a weighted subset leaves out is added as a Taylor series to second order. That is taken in
the covariances themselves, where ln L is nearly quadratic even if the errors hide a spread.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .projected import Mixture, Rows, Shared, coordinates, symmetric

ERROR = 0.008  # the sd in ln L across the posterior for which the subset is sized
SMALLEST = 2048  # objects in a subset
MIN_SAVING = 2.5
DIRECTIONS = 16  # along which each object's cubic term is measured
STEP, CUBIC_STEP = 1e-3, 0.1  # of finite differences, in standard deviations


class Expansion(NamedTuple):
    """ln L ≈ Σ `weight` × ln L of `rows` + `height` + `slope` · δ + δ · `curvature` · δ / 2.

    δ is the offset of a mixture's `coordinates` from `centre`.
    """

    rows: Rows
    weight: np.ndarray
    centre: np.ndarray
    information: np.ndarray
    height: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    def rest(self, point: Array) -> tuple[Array, Array]:
        """Return what `rows` leave out at `point`, and whether that is near enough to tell."""
        count = np.arange(len(point))
        own = self.information.reshape(*point.shape, *point.shape)[count, :, count]
        gaps = point[:, None] - self.centre
        # Components may come in any order, and the evidence relies on that symmetry.
        order = jnp.einsum("jka,kab,jkb->jk", gaps, own, gaps).argmin(axis=0)
        offset = (point[order] - self.centre).ravel()
        near = offset @ self.information @ offset < 3 * point.size + 50
        return self.height + offset @ (self.slope + self.curvature @ offset / 2), near


def expand(rows: Rows, peak: Mixture, stretch: float) -> Expansion | None:
    """Return the expansion of the rows' ln L − `stretch` about `peak`, if it saves enough."""

    def runs() -> Iterator[tuple[slice, Rows, np.ndarray, np.ndarray]]:
        for index, part in rows.runs(len(peak.weight)):
            shared = Shared(peak, part)
            yield index, part, shared.log_like, shared.scores().reshape(centre.size, -1)

    def cubic(part: Rows, scores: np.ndarray, step: np.ndarray) -> np.ndarray:
        up, down = (Shared(_moved(peak, sign * step), part).log_like for sign in (1, -1))
        return ((up - down) / 2 - step @ scores) / CUBIC_STEP**3

    if len(rows.value[0]) < 4 * SMALLEST:
        return None
    centre = coordinates(np.log(peak.weight), peak.mean, peak.cov, np)
    information = sum((s @ s.T for *_, s in runs()), np.zeros(()))
    if not np.isfinite(unit := np.diag(information) ** -0.5).all():
        return None
    strength, axes = np.linalg.eigh(unit * information * unit[:, None])
    luck = np.random.default_rng(0).standard_normal((DIRECTIONS, centre.size))
    pilot = CUBIC_STEP * (luck / np.sqrt(strength)) @ axes.T * unit
    missed = [np.mean([cubic(p, s, step) ** 2 for step in pilot], 0) for _, p, _, s in runs()]
    if (subset := _subset(np.hstack(missed))) is None:
        return None
    chosen, weight = subset
    left = 1 - np.bincount(chosen, weight, len(rows.value[0]))

    # With each object's L held fixed the components do not interact, so one step serves them all.
    (count, each), steps = centre.shape, STEP * unit.reshape(centre.shape)
    moved = [_moved(peak, steps * axis) for axis in np.eye(each)]
    height, slope, curvature = np.array(-stretch), np.zeros(centre.size), 0 * information
    sums = np.zeros((each, count, each))
    for index, part, log_like, scores in runs():
        height += log_like @ left[index]
        slope += scores @ left[index]
        curvature -= (scores * left[index]) @ scores.T
        sums += [Shared(mixture, part, log_like).summed(left[index]) for mixture in moved]
    blocks = (sums - slope.reshape(count, each)) / steps.T[..., None]
    curvature += np.einsum("akb,kl->kalb", blocks, np.eye(count)).reshape(curvature.shape)
    return Expansion(rows.take(chosen), weight, centre, information, height, slope, curvature)


def _subset(missed: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Draw just enough weighted rows, given the mean square that the series misses of each."""
    order = np.argsort(missed)
    missed, size = missed[order], SMALLEST
    need = np.sqrt(missed) + np.sqrt(missed).mean() / 4
    while MIN_SAVING * size < len(order):
        chance = np.minimum(need * (size - 1) / need.sum(), 1)
        if missed @ (1 / chance - 1) < ERROR**2:
            edges = chance.cumsum()
            drawn = edges.searchsorted(np.arange(0.5, edges[-1]))
            spare = 0, size - len(drawn)  # so that like catalogs share compiled code
            return np.pad(order[drawn], spare), np.pad(1 / chance[drawn], spare)
        size += 2 ** (size.bit_length() - 3)
    return None


def _moved(mixture: Mixture, step: np.ndarray) -> Mixture:
    """Return the mixture whose `coordinates` are larger by `step`."""
    size, step = mixture.mean.shape[1], step.reshape(len(mixture.weight), -1)
    return Mixture(
        mixture.weight * np.exp(step[:, 0]),
        mixture.mean + step[:, 1 : 1 + size],
        mixture.cov + symmetric(step[:, 1 + size :], size) * (1 + np.eye(size)),
    )
