"""Each faint spectrum's likelihood for its photon index and column, with the rest integrated out.

A source's expected counts and its background level are Gamma-distributed. Their sum then drops
out of the photons' energies, which leaves one integral over the source's share of the counts.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import exprel, logsumexp, softmax

from ..counts import gamma_poisson as gp
from .energy_bins import EnergyBins

INDEX_RANGE, COLUMN_RANGE = (-4.0, 8.0), (19.0, 25.0)  # the second is log10 of nH in cm⁻²
POINTS = 65  # along each axis of a table, and twice as fine if it has only one
DEPTH = 18.0  # e-folds below its peak at which a likelihood's table ends
SHARE_ERROR = 0.003  # in ln L, near its peak
SHARE_LEVELS = 5
COUNTS_PER_BIN, MOST_BINS = 100, 40  # of the pooled background spectrum


class Events(NamedTuple):
    """What a fit needs of one spectrum. The response is kept only where there are counts."""

    bins: EnergyBins
    band_area: np.ndarray
    response: np.ndarray  # times the area
    counts: np.ndarray
    struck: np.ndarray  # the channels that have those counts
    energy: np.ndarray
    width: np.ndarray  # times the region's size
    off_counts: np.ndarray | None
    off_ratio: np.ndarray | None
    known: np.ndarray | None

    @classmethod
    def of(cls, catalog: Any) -> "Events":
        measured = catalog.off_ratio is not None
        counts = catalog.observed[:, 0] if measured else catalog.observed
        struck = np.flatnonzero(counts)
        return cls(
            catalog.bins,
            catalog.band_area,
            catalog.response[struck].toarray() * catalog.area,
            counts[struck],
            struck,
            catalog.energy,
            np.exp(catalog.log_width) if measured else np.zeros(0),
            catalog.observed[:, 1] if measured else None,
            catalog.off_ratio,
            catalog.known,
        )


def tabulate(
    spectra: list[Events], redshift: np.ndarray, galactic: np.ndarray, column: np.ndarray | None
) -> dict[str, Any]:
    """Return ln L of shape (source, index, column) and its axes. `column` None leaves it free."""
    shapes, means, profiles = _backgrounds(spectra)
    totals = np.array([one.counts.sum() for one in spectra])
    net = totals - means
    mean = max(net.mean(), np.sqrt((1 + means.mean()) / len(net)))
    source = _shape(net, totals + means**2 / shapes, mean, most=1 + mean), mean

    @functools.cache
    def shares(level: int) -> tuple[np.ndarray, np.ndarray]:
        found = _split(totals, source, (shapes, means), level)
        return np.asarray(found.share), np.asarray(found.log_terms)

    tables = []
    for i, events in enumerate(spectra):
        depth = events.bins.optical_depth(redshift[i], np)
        fixed = galactic[i] * events.bins.optical_depth(0.0, np)
        fixed, depth = (fixed, depth) if column is None else (fixed + column[i] * depth, None)
        rule = None if means[i] == 0 else lambda level, i=i: [a[:, i] for a in shares(level)]
        tables.append(_Source(events, fixed, depth, profiles[i], rule, i).table())
    names = "log_likelihood", "photon_index", "log10_nH"
    found: dict[str, Any] = dict(zip(names, map(np.array, zip(*tables, strict=True)), strict=True))
    return found | ({} if column is None else {"log10_nH": None}) | {"counts": totals}


_split = jax.jit(gp.split, static_argnums=3)


def _shape(estimates: np.ndarray, noise: np.ndarray, mean: float, most: float) -> float:
    """Return the Gamma shape that matches the spread beyond the noise, up to `most`."""
    excess = estimates.var() - noise.mean()
    return float(np.clip(mean**2 / max(excess, 1e-300), 0.3, most))


def _backgrounds(spectra: list[Events]) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Return each background's Gamma shape and mean, and its share in each struck channel."""
    shapes, means = np.full(len(spectra), gp.MAX_SHAPE), np.zeros(len(spectra))
    profiles: list[Any] = [None] * len(spectra)
    measured: dict[int, Any] = {}
    for i, one in enumerate(spectra):
        if one.off_counts is not None:
            measured[i] = one
        elif one.known is not None and one.known.any():
            means[i], profiles[i] = one.known.sum(), one.known[one.struck] / one.known.sum()
    if not measured:
        return shapes, means, profiles
    off, ratio = np.zeros((2, len(measured)))
    for j, (i, profile) in enumerate(_profiles(measured).items()):
        profiles[i] = profile[measured[i].struck]
        off[j], ratio[j] = measured[i].off_counts.sum(), profile @ measured[i].off_ratio
    mean = (off / ratio).mean() + 0.5 / ratio.sum()
    # The cap keeps the others from telling a source more than its own off counts do.
    shape = _shape(off / ratio, off / ratio**2, mean, most=1 + off.mean())
    shapes[list(measured)] = shape + off
    means[list(measured)] = (shape + off) / (shape / mean + ratio)
    return shapes, means, profiles


def _profiles(spectra: Mapping[int, Any]) -> dict[int, np.ndarray]:
    """Return background spectra, each shrunk to the pooled one as far as they are seen to agree."""
    energy, off = (
        np.concatenate([getattr(one, name) for one in spectra.values()])
        for name in ("energy", "off_counts")
    )
    order, count = np.argsort(energy), int(np.clip(off.sum() / COUNTS_PER_BIN, 1, MOST_BINS))
    cuts = np.searchsorted(np.cumsum(off[order]), np.arange(1, count) / count * off.sum())
    edges = np.unique(energy[order][cuts])
    bins = [np.searchsorted(edges, one.energy) for one in spectra.values()]
    seen, size = np.zeros((2, len(spectra), len(edges) + 1))
    for j, (index, one) in enumerate(zip(bins, spectra.values(), strict=True)):
        seen[j] = np.bincount(index, one.off_counts, len(edges) + 1)
        size[j] = np.bincount(index, one.width * one.off_ratio, len(edges) + 1)
    size /= size.sum(axis=1, keepdims=True)
    totals = seen.sum(axis=1, keepdims=True)
    pooled = size * (seen.sum(axis=0) + 0.5) / ((totals + 1e-9) * size + 1e-300).sum(axis=0)
    pooled /= pooled.sum(axis=1, keepdims=True)
    # Pearson's statistic for Dirichlet-multinomial counts exceeds its degrees of freedom by a
    # share (total - 1) / (concentration + 1).
    free = ((pooled > 0).sum(axis=1) - 1) * (totals[:, 0] > 0) * (1 - 1 / len(spectra))
    pearson = ((seen - totals * pooled) ** 2 / np.maximum(totals * pooled, 1e-300)).sum()
    excess = (pearson - free.sum()) / max(free @ (totals[:, 0] - 1), 1e-9)
    density = (seen + pooled * max(1 / max(excess, 1e-9) - 1, 1)) / np.maximum(size, 1e-300)
    found = (density[j, bins[j]] * one.width for j, one in enumerate(spectra.values()))
    return {i: profile / profile.sum() for i, profile in zip(spectra, found, strict=True)}


class _Source:
    """One spectrum's ln L. `rule(level)` gives the nodes and log weights of its share."""

    def __init__(
        self, events: Events, fixed: Any, depth: Any, profile: Any, rule: Any, number: int
    ) -> None:
        self.events, self.fixed, self.depth = events, fixed, depth
        self.profile, self.rule, self.number = profile, rule, number

    def table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Close in on the region that matters, and tabulate it."""
        ranges, free = [INDEX_RANGE, COLUMN_RANGE], self.depth is not None
        for _ in range(8):
            axes = np.linspace(*ranges[0], 25), np.linspace(*ranges[1], 13 if free else 1)
            chances = self._chances(*axes)
            rough = self._log_likelihood(chances, 0)
            before, high = ranges, rough > rough.max() - DEPTH
            ranges = [_span(axis, high.any(axis=1 - i)) for i, axis in enumerate(axes)]
            if np.all(np.ptp(ranges, axis=1) >= 0.8 * np.ptp(before, axis=1) * [1, free]):
                break
        for level in range(SHARE_LEVELS):
            finer = self._log_likelihood(chances, level + 1)
            change, weight = finer - rough, softmax(finer)
            if np.sum(weight * np.abs(change - np.sum(weight * change))) < SHARE_ERROR:
                break
            rough = finer
        else:
            raise ValueError(f"The background of spectrum {self.number} cannot be integrated out.")
        indices = np.linspace(*ranges[0], POINTS if free else 2 * POINTS - 1)
        columns = np.linspace(*ranges[1], POINTS if free else 1)
        return self._log_likelihood(self._chances(indices, columns), level), indices, columns

    def _chances(self, indices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the chance that a count of the source's falls in each struck channel."""
        events, bins = self.events, self.events.bins
        power, span = 1 - indices[:, None], np.log(bins.high / bins.low)
        emitted = np.exp(power * np.log(bins.low)) * span * exprel(power * span)
        depths = self.fixed[None]
        if self.depth is not None:
            depths = depths + np.outer(10 ** (columns - 22), self.depth)
        seen = events.band_area > 0
        passed = np.exp(np.clip(depths[:, seen].min(axis=1, keepdims=True) - depths, -300, 0))
        rows = np.vstack([events.response, events.band_area]).T
        counts = np.stack([(emitted * share) @ rows for share in passed], axis=1)
        return counts[..., :-1] / counts[..., -1:] + 1e-300

    def _log_likelihood(self, chances: np.ndarray, level: int) -> np.ndarray:
        counts = self.events.counts
        if self.rule is None:
            return np.log(chances) @ counts
        terms = [
            np.log(share * chances + (1 - share) * self.profile + 1e-300) @ counts + log_weight
            for share, log_weight in zip(*self.rule(level), strict=True)
        ]
        return logsumexp(terms, axis=0) - logsumexp(self.rule(level)[1])


def _span(axis: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    first, last = np.flatnonzero(high)[[0, -1]]
    return axis[max(first - 1, 0)], axis[min(last + 1, len(axis) - 1)]
