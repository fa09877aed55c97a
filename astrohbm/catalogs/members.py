"""Posteriors of single objects' true values, given the population.

A block builds one in JAX for one draw, with the objects on the last axis. The workflow stacks
a few draws on a new first axis and calls the methods, which work in NumPy.
"""

from typing import Any

import numpy as np
from scipy.special import gammainc, gammaln, ndtr, xlogy

from .._tree import Tree

TERMS_AT_ONCE = 2**20


class Member(Tree):
    """A distribution per draw and object. `positive` ones are solved for in the logarithm."""

    positive = False

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance, of shape (draw, object)."""
        raise NotImplementedError

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the CDF at `x`, of shape (object,), and its derivative, per draw and object.

        For a `positive` member, `x` is the natural logarithm of the value.
        """
        raise NotImplementedError


class NormalMixture(Member):
    """Normal components along the first axis, for the value or, if `positive`, its log10."""

    traced = ("weight", "mean", "variance")
    static = ("positive",)

    def __init__(self, weight: Any, mean: Any, variance: Any, positive: bool = False) -> None:
        self.weight, self.mean, self.variance, self.positive = weight, mean, variance, positive

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.mean, self.variance
        if self.positive:
            # Components of no weight can lie far enough out to overflow.
            log_variance = np.minimum(variance * np.log(10) ** 2, 100)
            mean = np.exp(np.minimum(mean * np.log(10), 200) + log_variance / 2)
            variance = mean**2 * np.expm1(log_variance)
        total = (self.weight * mean).sum(axis=1)
        return total, (self.weight * (variance + (mean - total[:, None]) ** 2)).sum(axis=1)

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stretch = np.log(10) if self.positive else 1.0
        sd = np.maximum(np.sqrt(self.variance) * stretch, 1e-150)
        z = np.clip((x - self.mean * stretch) / sd, -30, 30)
        density = self.weight / sd * np.exp(-0.5 * z * z)
        return (self.weight * ndtr(z)).sum(axis=1), density.sum(axis=1) / np.sqrt(2 * np.pi)


class Gamma(Member):
    """The flux behind counts with no background."""

    traced: tuple[str, ...] = ("shape", "rate")
    positive = True

    def __init__(self, shape: Any, rate: Any) -> None:
        self.shape, self.rate = shape, rate

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.shape / self.rate, self.shape / self.rate**2

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = self.rate * np.exp(x)
        return gammainc(self.shape, scaled), self.shape * _poisson(self.shape, scaled)


class SplitGamma(Member):
    """The flux behind counts with a background: Gamma(shape + k, rate) if k came from the source.

    Source and background counts are negative binomial, so the weight of k is known term by term.
    The sum runs from `first` to `last`; `odds` is the ratio of their success probabilities.
    """

    traced = ("shape", "rate", "counts", "other_shape", "odds", "first", "last", "mean", "variance")
    positive = True

    shape: Any
    rate: Any
    counts: Any
    other_shape: Any
    odds: Any
    first: Any
    last: Any
    mean: Any
    variance: Any

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean, self.variance

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fields = (self.shape, self.rate * np.exp(x), self.counts, self.other_shape, self.odds)
        flat = np.array([field.ravel() for field in (*fields, self.first, self.last)])
        terms = np.cumsum(flat[-1] - flat[-2] + 1)
        cuts = np.flatnonzero(np.diff(terms // TERMS_AT_ONCE)) + 1
        parts = [_split_cdf(*part) for part in np.split(flat, cuts, axis=1)]
        cdf, density = np.concatenate(parts, axis=1).reshape(2, *self.shape.shape)
        return cdf, density


def _split_cdf(*fields: np.ndarray) -> np.ndarray:
    """Sum over the splits of many objects, laid end to end because their lengths differ."""
    shape, scaled, *_, first, last = fields
    lengths = (last - first + 1).astype(int)
    starts = np.cumsum(lengths) - lengths

    def spread(per_object: np.ndarray) -> np.ndarray:
        return np.repeat(per_object, lengths)

    def running(terms: np.ndarray) -> np.ndarray:
        total = np.cumsum(terms)
        return total - spread(total[starts] - terms[starts])

    a, x, n, c, odds = map(spread, fields[:5])
    k = np.arange(lengths.sum()) + spread(first - starts)
    ratio = odds * (a + k - 1) * (n - k + 1) / (np.maximum(k, 1) * (c + n - k))
    ratio[starts] = 1.0
    log_weight = running(np.log(ratio))
    weight = np.exp(log_weight - spread(np.maximum.reduceat(log_weight, starts)))
    weight /= spread(np.add.reduceat(weight, starts))
    # P(a + k, x) falls by one Poisson term at each k, so one incomplete gamma function is enough.
    step = _poisson(a + k, x)
    cdf = gammainc(shape + last + 1, scaled) + np.add.reduceat(running(weight) * step, starts)
    return np.array([cdf, np.add.reduceat(weight * step * (a + k), starts)])


def _poisson(count: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The Poisson probability of a real `count`; by Stirling's formula where terms would cancel."""
    log_p = xlogy(count, mean) - mean - gammaln(count + 1)
    large = count > 1e7
    if large.any():
        n, excess = count[large], np.maximum(mean[large] / count[large] - 1, -0.9)
        log_p[large] = n * (np.log1p(excess) - excess) - 0.5 * np.log(2 * np.pi * n)
    return np.exp(log_p)


class Tabulated(Member):
    """A CDF and density at increasing `x`, of shape (point, component, object).

    The components' CDFs add up to the whole. Between points they are cubic, and never fall.
    """

    traced = ("x", "cumulative", "density", "mean", "variance")

    def __init__(self, x: Any, cumulative: Any, density: Any, mean: Any, variance: Any) -> None:
        self.x, self.cumulative, self.density = x, cumulative, density
        self.mean, self.variance = mean, variance

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean, self.variance

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cell = np.count_nonzero(self.x[:, 1:-1] <= x, axis=1, keepdims=True)
        (left, right), (low, high), slopes = (
            [np.take_along_axis(table, cell + side, 1)[:, 0] for side in (0, 1)]
            for table in (self.x, self.cumulative, self.density)
        )
        width, rise = np.maximum(right - left, 1e-200), np.maximum(high - low, 0)
        t = np.clip(x - left, 0, width) / width
        a, b = (np.minimum(slope * width, 3 * rise) for slope in slopes)
        cdf = low + t * (a + t * (3 * rise - 2 * a - b + t * (a + b - 2 * rise)))
        density = (a + t * (6 * rise - 4 * a - 2 * b + 3 * t * (a + b - 2 * rise))) / width
        return cdf.sum(axis=1), np.where((x >= left) & (x < right), density, 0).sum(axis=1)
