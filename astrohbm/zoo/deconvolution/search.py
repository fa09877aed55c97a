"""Find the peaks of a deconvolved mixture's posterior, and how many components it has."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ...catalogs import NoisyVectors
from ...catalogs.vectors.projected import Mixture, Projected, Rows, Shared, sparse_dot
from ..regression.scales import spread_out
from .ascent import SMALLEST_SD, Ascent, expect_maximise, resampled

FIRST_ROWS = 1500  # searched among; four times as many when those do not show another component
MOST_ROWS = 24_000
SEEDS = 96  # objects at which a new component is tried
MAX_SPLITS = 6
MAX_PEAKS = 3
NEGLIGIBLE = 12.0  # e-folds below the best peak
SAME = 0.02  # a Bhattacharyya distance, as between means 0.4 sd apart
CLOSE = 4.0  # e-folds between two numbers of components
RIVAL_DRAWS = 100
PATIENCE = 2  # further components to try when the last was not worth its price


class Frame(NamedTuple):
    """The centre and spread of the true values, with the errors left in."""

    centre: np.ndarray
    spread: np.ndarray

    def restore(self, mixture: Mixture) -> Mixture:
        cov = mixture.cov * np.outer(self.spread, self.spread)
        return mixture._replace(mean=self.centre + self.spread * mixture.mean, cov=cov)

    def standard_rows(self, catalog: NoisyVectors) -> Rows:
        value, noise, design = catalog.rows(catalog.observed)
        return Rows(
            [x - sparse_dot(row, list(self.centre)) for x, row in zip(value, design, strict=True)],
            noise,
            [
                [None if e is None else e * s for e, s in zip(row, self.spread, strict=True)]
                for row in design
            ],
        )


def measure_frame(catalog: NoisyVectors) -> Frame:
    """Solve for the centre by least squares, and take the spread from what is left."""
    value, noise, design = catalog.rows(catalog.observed)
    size, count = catalog.dimensions, len(catalog)
    matrices = [np.array([np.full(count, 0.0 if e is None else e) for e in row]) for row in design]
    normal = sum(matrix @ matrix.T for matrix in matrices)
    norm = np.sqrt(np.diag(normal)) + 1e-150
    normal = normal / np.outer(norm, norm)
    strength, axes = np.linalg.eigh(normal)
    if strength[0] < 1e-12:
        names = np.compress(np.abs(axes[:, 0]) > 0.01, catalog.names)
        raise ValueError(
            f"No object measures {'a combination of ' * (len(names) > 1)}{', '.join(names)}. "
            "Leave that dimension out."
        )
    pull = sum(matrix @ x for matrix, x in zip(matrices, value, strict=True))
    centre, precision = np.linalg.solve(normal, pull / norm) / norm, np.zeros(size)
    for i, (matrix, x) in enumerate(zip(matrices, value, strict=True)):
        if (have := np.broadcast_to(catalog.present[i], count) > 0).any():
            scatter = np.mean((x - centre @ matrix)[have] ** 2)
            variance = max(scatter, np.median(np.broadcast_to(noise[i][i], count)[have]))
            if not variance > 1e-26 * np.mean(x**2):
                label = catalog.columns.labels["x"][i]
                raise ValueError(f"Column {label!r} has no spread and no errors. Leave it out.")
            precision += (matrix[:, have] ** 2).mean(axis=1) / variance
    return Frame(centre, precision**-0.5)


class Search:
    """Grows a mixture one component at a time on part of the catalog, and finishes on all of it.

    Nothing in it depends on the fit's seed or on the order of the rows.
    """

    def __init__(self, catalog: NoisyVectors, frame: Frame) -> None:
        self.everything, self.total = frame.standard_rows(catalog), len(catalog)
        self.size = size = catalog.dimensions
        self.each = (size + 1) * (size + 2) // 2  # parameters per component
        self.rng = np.random.default_rng(0)
        self._look_at(max(FIRST_ROWS, 100 * self.each))
        first = Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None])
        self.peaks = _with_spread(self._best_of([first]))

    def with_components(self, components: int) -> list[Ascent]:
        """Return the peaks with this many components, highest first."""
        while len(self.peaks[0].point) < components:
            self._grow()
        self._revise()
        return _with_spread(self._finished())

    def with_number_chosen(
        self, concentration: float, most: int
    ) -> tuple[list[Ascent], np.ndarray, list[Mixture]]:
        """Return the likeliest number's peaks, each number's probability, and the rest's draws."""
        process = functools.partial(process_prior, objects=self.total, dimensions=self.size)

        def sampled(peak: Ascent, peaks: list[Ascent]) -> list[tuple[Mixture, float]]:
            others = [other.mixture for other in peaks if other is not peak]
            draws, log_mass = peak.sampled(process, self.rng)
            each = log_mass + len(peak.point) * np.log(concentration) - np.log(len(draws))
            return [(draw, each) for draw in draws if _owns(peak.mixture, others, draw)]

        found: list[list[Ascent]] = []
        odds: list[float] = []
        while len(found) < most and (not odds or len(odds) - np.argmax(odds) <= PATIENCE):
            if found:
                self._grow()
                self._revise()
            found.append([peak for peak in self._finished(0.02) if process(peak.mixture.weight)])
            masses = [peak.log_mass() + np.log(process(peak.mixture.weight)) for peak in found[-1]]
            odds.append(np.logaddexp.reduce(masses) + len(found) * np.log(concentration))
        # Laplace's method can be off by an e-fold for a weak component, so settle close calls.
        close = np.flatnonzero(np.array(odds) > max(odds) - CLOSE)
        drawn = {}
        for k in close if len(close) > 1 else ():
            drawn[k] = [pair for peak in found[k] for pair in sampled(peak, found[k])]
            odds[k] = np.logaddexp.reduce([log_weight for _, log_weight in drawn[k]])
        best = np.argmax(odds)
        rivals = _resampled([pair for k in drawn.keys() - {best} for pair in drawn[k]])
        return _with_spread(found[best]), softmax(odds), rivals

    def _look_at(self, count: int) -> None:
        key = np.sum([x * (1 + 0.37 * i) for i, x in enumerate(self.everything.value)], axis=0)
        self.rows = self.everything.take(spread_out(key, count))
        self.count = min(count, self.total)

    def _grow(self) -> None:
        before = self.peaks[0]
        while True:
            self.peaks = self._best_of([*self._larger(before.mixture)])
            gain = self.peaks[0].mixture.log_likelihood - before.mixture.log_likelihood
            if gain > self.each / 2 * np.log(self.count) or self.count >= min(
                self.total, MOST_ROWS
            ):
                return
            self._look_at(4 * self.count)
            before = Ascent(self.rows, before.mixture).climb(0.05)

    def _revise(self) -> None:
        """Drop the component that is missed least and add one elsewhere, while that helps."""
        for _ in range(len(self.peaks[0].point) - 2):
            best = self.peaks[0]
            smaller = [
                expect_maximise(self.rows, _without(best.mixture, k), 4)
                for k in range(len(best.point))
            ]
            base = expect_maximise(self.rows, max(smaller, key=_fit), 6)
            self.peaks = _distinct(self.peaks + self._best_of([*self._larger(base)]))
            if self.peaks[0].height < best.height + 1:
                return

    def _finished(self, tolerance: float = 1e-3) -> list[Ascent]:
        peaks = self.peaks
        if self.count < self.total:
            peaks = [Ascent(self.everything, peak.mixture) for peak in peaks]
        return _distinct([peak.climb(tolerance) for peak in peaks])

    def _best_of(self, starts: list[Mixture]) -> list[Ascent]:
        """Give every start a few steps, the better ones more, and the best a full climb."""
        for steps, kept in (4, 2 * MAX_PEAKS), (8, MAX_PEAKS):
            starts = [expect_maximise(self.rows, start, steps) for start in starts]
            starts.sort(key=_fit, reverse=True)
            starts = list(itertools.islice(itertools.compress(starts, _novel(starts)), kept))
        return _distinct([Ascent(self.rows, start).climb(0.02, 80) for start in starts])

    def _larger(self, mixture: Mixture) -> Iterator[Mixture]:
        """Yield mixtures with one more component: one split in two, or a new one put in."""
        weight, mean, cov, _ = mixture
        for k in self.rng.choice(len(weight), min(len(weight), MAX_SPLITS), False, weight).tolist():
            variances, axes = np.linalg.eigh(cov[k])
            rest, sds = _without(mixture, k, normalise=False), axes * np.sqrt(variances)
            longest, other = sds[:, -1], self.rng.standard_normal(self.size)
            splits = [(longest, 0.5), (sds @ other / np.linalg.norm(other), 0.5)][: self.size]
            if len(weight) < 3:  # each may still span several clumps
                splits += [(longest, 0.3), (longest, 0.7)]
            for axis, part in splits:  # the pair keeps its parent's mean and covariance
                steps = 0.8 * np.array([1 - part, -part]) / np.sqrt(part * (1 - part))
                means, thinner = (
                    mean[k] + np.outer(steps, axis),
                    cov[k] - 0.64 * np.outer(axis, axis),
                )
                yield _joined(rest, weight[k] * np.array([part, 1 - part]), means, [thinner] * 2)
            yield _joined(rest, [weight[k] / 2] * 2, [mean[k]] * 2, [0.4 * cov[k], 1.6 * cov[k]])
        yield from self._clumps(mixture)

    def _clumps(self, mixture: Mixture) -> Iterator[Mixture]:
        """Yield small components around those objects where they raise the likelihood most."""
        shared = Shared(mixture, self.rows)
        seen, log_like = shared.seen, shared.log_like
        strays = np.argsort(log_like)[: SEEDS // 8]
        seeds = np.append(self.rng.choice(self.count, SEEDS), strays)
        home = shared.share[:, seeds].argmax(axis=0)
        means = np.array([seen.true(axis)[0][home, seeds] for axis in range(self.size)]).T
        weights = np.maximum([0.03, 0.003], 1 / self.count)[:, None]
        for width in 0.4, 0.1:
            covs, gains = width**2 * mixture.cov[home], []
            for part in np.array_split(
                np.arange(len(seeds)), min(len(seeds), self.count // 100 + 1)
            ):
                log_ratio = Projected(means[part], covs[part], self.rows).log_density(np) - log_like
                ratio = np.exp(np.clip(log_ratio, -50, 600))[:, None]
                gains.append(np.log(1 - weights + weights * ratio).sum(axis=-1))
            gain = np.concatenate(gains)
            for seed in np.argsort(-gain.max(axis=1))[:2]:
                yield _joined(mixture, weights[gain[seed].argmax()], [means[seed]], [covs[seed]])


def process_prior(weight: np.ndarray, objects: int, dimensions: int) -> np.ndarray:
    """Return a Dirichlet process's prior on the weights along the last axis.

    It gives a partition into k groups a prior ∝ concentration^k Π Γ(n_j). Summed over partitions,
    that is a k-component mixture with a prior Π 1 / w_j on its weights.
    """
    # The process also expects groups of a few strays, which have no shape to report.
    counted = (weight.min(axis=-1) * objects > dimensions + 2.5) | (weight.shape[-1] == 1)
    return counted / np.maximum(weight.prod(axis=-1), 1e-300)


def mismatch(means: np.ndarray, covs: np.ndarray, other: Mixture) -> np.ndarray:
    """Return the Bhattacharyya distance of each component, (..., K), from each of `other`'s."""
    pooled = (covs[..., None, :, :] + other.cov) / 2
    offset = means[..., None, :] - other.mean
    own, theirs, both = (np.linalg.slogdet(cov)[1] for cov in (covs, other.cov, pooled))
    apart = np.vecdot(offset, np.linalg.solve(pooled, offset[..., None])[..., 0])
    return apart / 8 + (both - (own[..., None] + theirs) / 2) / 2


def _owns(peak: Mixture, others: list[Mixture], draw: Mixture) -> bool:
    """Whether `draw` is nearest to `peak` in this very order, so that no mass counts twice."""
    from scipy.optimize import linear_sum_assignment

    costs = np.array([mismatch(draw.mean, draw.cov, mixture) for mixture in (peak, *others)])
    if not np.isfinite(costs).all():
        return False
    return bool(np.trace(costs[0]) < min(c[linear_sum_assignment(c)].sum() for c in costs) + 1e-9)


def _resampled(draws: list[tuple[Mixture, float]]) -> list[Mixture]:
    """Return `RIVAL_DRAWS` of equal weight, from draws with log weights."""
    if not draws:
        return []
    weights = softmax([log_weight for _, log_weight in draws])
    return [draws[i][0] for i in resampled(weights, RIVAL_DRAWS)]


def _novel(mixtures: list[Mixture]) -> Iterator[bool]:
    """Flag those that repeat no earlier one, whatever the order of their components."""
    means, covs = np.array([m.mean for m in mixtures]), np.array([m.cov for m in mixtures])
    repeats = np.zeros(len(mixtures), bool)
    for i, mixture in enumerate(mixtures):
        yield not repeats[i]
        if not repeats[i]:
            gaps = mismatch(means, covs, mixture)
            repeats |= np.maximum(gaps.min(axis=1), gaps.min(axis=2)).max(axis=1) < SAME


def _distinct(peaks: list[Ascent]) -> list[Ascent]:
    """Keep the highest few, once each."""
    peaks = sorted(peaks, key=lambda peak: -peak.height)
    kept = list(itertools.compress(peaks, _novel([peak.mixture for peak in peaks])))
    return [peak for peak in kept[:MAX_PEAKS] if peak.height > kept[0].height - NEGLIGIBLE]


def _with_spread(peaks: list[Ascent]) -> list[Ascent]:
    """Refuse a component that has collapsed, since its likelihood has no upper bound."""
    if np.linalg.eigvalsh(peaks[0].mixture.cov).min() < (10 * SMALLEST_SD) ** 2:
        raise ValueError(
            "Many objects lie exactly on a line, plane or point, and have no errors across it. "
            "Give errors to rounded values, mask placeholders such as -99, or leave out a column "
            "that follows from the others."
        )
    return peaks


def _fit(mixture: Mixture) -> float:
    return mixture.log_likelihood


def _without(mixture: Mixture, k: int, normalise: bool = True) -> Mixture:
    weight, mean, cov = (np.delete(part, k, axis=0) for part in mixture[:3])
    return Mixture(weight / weight.sum() if normalise else weight, mean, cov)


def _joined(mixture: Mixture, *more: Any) -> Mixture:
    weight, mean, cov = (np.concatenate(pair) for pair in zip(mixture[:3], more, strict=True))
    return Mixture(weight / weight.sum(), mean, cov)
