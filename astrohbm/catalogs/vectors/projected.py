"""Gaussian components seen through each object's projection and errors, in NumPy or JAX."""

import functools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..normal import LOG_2PI, Factor, Matrix, Vector, dot

NUMPY_TERMS = 12_000  # components × objects at once


class Mixture(NamedTuple):
    """Gaussian components, of shapes (K,), (K, D) and (K, D, D), and how well they fit."""

    weight: np.ndarray
    mean: np.ndarray
    cov: np.ndarray
    log_likelihood: float = np.nan


class Rows(NamedTuple):
    """Objects on the last axis. `noise` is a lower triangle, and None in `design` is a zero."""

    value: Vector
    noise: Matrix
    design: Matrix

    def take(self, index: Any) -> "Rows":
        return jax.tree.map(lambda leaf: leaf[index] if leaf.ndim else leaf, self)

    def runs(self, components: int) -> Iterator[tuple[slice, "Rows"]]:
        """Yield runs of objects whose arrays stay in the cache, for NumPy."""
        count, step = len(self.value[0]), max(64, NUMPY_TERMS // components)
        for start in range(0, count, step):
            index = slice(start, start + step)
            yield index, self if count <= step else self.take(index)


def sparse_dot(coefficients: Vector, terms: Vector) -> Any:
    products = [c * t for c, t in zip(coefficients, terms, strict=True) if c is not None]
    return functools.reduce(operator.add, products)


class Projected:
    """Components Normal(`mean`, `cov`), of shapes (K, D) and (K, D, D), as `rows` measure them.

    Results have shape (K, object), in NumPy or JAX.
    """

    def __init__(self, mean: Any, cov: Any, rows: Rows) -> None:
        axes, self.design = range(mean.shape[-1]), rows.design
        self.mean = [mean[:, d, None] for d in axes]
        self.cov = [[cov[:, max(d, e), min(d, e), None] for e in axes] for d in axes]
        self.lever = [[sparse_dot(row, column) for column in self.cov] for row in rows.design]
        self.factor = Factor(
            [
                [sparse_dot(rows.design[j], lever) + entry for j, entry in enumerate(noise)]
                for lever, noise in zip(self.lever, rows.noise, strict=True)
            ]
        )
        offset = [
            x - sparse_dot(r, self.mean) for x, r in zip(rows.value, rows.design, strict=True)
        ]
        # Each measurement's offset from its expectation, given those before it.
        self.surprise = self.factor.reduce(offset)
        self._weighted = [s * i for s, i in zip(self.surprise, self.factor.inverse, strict=True)]

    def log_density(self, xp: Any, one_log: bool = False) -> Any:
        """`one_log` is faster, and stays in range if the components have the scale of `rows`."""
        factors = self.factor.pivots
        if one_log:
            factors = [functools.reduce(operator.mul, factors)]
        log_volume = sum(map(xp.log, factors), len(self.surprise) * LOG_2PI)
        return -0.5 * (dot(self.surprise, self._weighted) + log_volume)

    def slopes(self) -> Vector:
        """Return the log density's gradient in the mean, then twice that in the covariance.

        The latter is its lower triangle by rows, each entry with its mirror image held fixed.
        """
        pull = self._back(self._weighted)
        size, lower, inverse = len(pull), self.factor.lower, self.factor.inverse
        precision: Matrix = [[None] * size for _ in range(size)]
        for i in reversed(range(size)):  # Takahashi's recurrence for the inverse of LDLᵀ
            for j in reversed(range(i + 1)):
                entry = inverse[i] if i == j else 0.0
                for k in range(j + 1, size):
                    entry = entry - lower[k][j] * precision[i][k]
                precision[i][j] = precision[j][i] = entry
        half = [[pull[i] * pull[j] - precision[i][j] for j in range(i + 1)] for i in range(size)]
        excess = [[half[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
        columns, found = [list(column) for column in zip(*self.design, strict=True)], []
        for d, column in enumerate(columns):
            mixed = [sparse_dot(column, row) for row in excess]
            found += [sparse_dot(other, mixed) for other in columns[: d + 1]]
        return [sparse_dot(column, pull) for column in columns] + found

    def true(self, axis: int) -> tuple[Any, Any]:
        """Return the mean and variance of one true value, given the measurements."""
        lever = [row[axis] for row in self.lever]
        mean = self.mean[axis] + dot(self.factor.reduce(lever), self._weighted)
        return mean, self.cov[axis][axis] - self.factor.form(lever, lever)

    def _back(self, vector: Vector) -> Vector:
        """Return L⁻ᵀ vector."""
        out, lower = list(vector), self.factor.lower
        for i in reversed(range(len(out))):
            for k in range(i + 1, len(out)):
                out[i] = out[i] - lower[k][i] * out[k]
        return out


def coordinates(log_weight: Any, mean: Any, cov: Any, xp: Any) -> Any:
    """Return a row per component, of the quantities in which `Shared.scores` are gradients."""
    i, j = np.tril_indices(mean.shape[1])
    return xp.hstack([log_weight[:, None], mean, cov[:, i, j] * np.where(i == j, 0.5, 1.0)])


def symmetric(triangle: np.ndarray, size: int) -> np.ndarray:
    """Return the matrices whose lower triangles are these rows."""
    (i, j), found = np.tril_indices(size), np.empty((len(triangle), size, size))
    found[:, i, j] = found[:, j, i] = triangle
    return found


class Shared:
    """Objects shared among a mixture's components, in NumPy.

    `log_like` is each one's ln L unless it is given, and `share` each component's part of that L.
    """

    def __init__(self, mixture: Mixture, rows: Rows, log_like: np.ndarray | None = None) -> None:
        self.seen = Projected(mixture.mean, mixture.cov, rows)
        terms = self.seen.log_density(np) + np.log(mixture.weight)[:, None]
        peak = terms.max(axis=0) if log_like is None else log_like
        self.share, self.log_like = np.exp(np.maximum(terms - peak, -230)), peak  # no subnormals
        if log_like is None:
            total = self.share.sum(axis=0)
            self.share, self.log_like = self.share / total, peak + np.log(total)

    def scores(self) -> np.ndarray:
        """Return the gradient of each object's ln L, of shape (K, coordinate, object)."""
        return np.stack([self.share, *(self.share * s for s in self.seen.slopes())], axis=1)

    def summed(self, weight: Any = 1.0) -> np.ndarray:
        """Return the sum of `scores`, without holding them."""
        share = self.share * weight
        return np.column_stack([share.sum(1), *(np.vecdot(share, s) for s in self.seen.slopes())])
