"""Kinds of measurement error, and how the columns that describe them are read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...selection import Threshold
from ...tables import Columns, list_rows, plain_covariance
from ..normal import Factor, Matrix


@dataclass(frozen=True)
class Asymmetric:
    """Error bars −low and +high: the likelihood is a half-normal of each width, on its side.

    Both are positive distances from the value, given as arrays, scalars or column names.
    """

    low: Any
    high: Any

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class PoissonErrors:
    """Marks a predictor as raw counts, over a known `background` or a measured one."""

    background: Any = 0
    off_counts: Any = None
    off_ratio: Any = None

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))


def add_limits(columns: Columns, upper: tuple[str, Any], lower: tuple[str, Any]) -> Any:
    """Read two flag arguments, each as (name, value). Return which rows are limits."""
    for name, value in upper, lower:
        columns.add(name, value, kind="flag")
    flags = [columns.arrays.get(name, 0) == 1 for name, _ in (upper, lower)]
    rule = f"must not be set together with {lower[0]}="
    columns.require(upper[0], ~np.logical_and(*flags), rule, show=False)
    return np.logical_or(*flags)


def add_errors(columns: Columns, axis: str, err: Any, is_limit: Any) -> None:
    """Read the errors of `axis`. Those of limits may be blank."""
    parts = {f"{axis}_err": 0 if err is None else err}
    if isinstance(err, Asymmetric):
        parts = {f"{axis}_err": err.low, f"{axis}_err_high": err.high}
    for name, value in parts.items():
        columns.add(
            name, value, ndim=2 if axis == "x" else 1, like=axis, kind="difference", blanks=True
        )
        columns.require_present(name, excused=is_limit)
        remedy = "Give the size of each error; if these mean 'missing', mask them"
        columns.require(name, ~(columns[name] < 0), "must not be negative", remedy)


def settle_limit_errors(columns: Columns, axis: str, is_limit: np.ndarray, on_true: bool) -> None:
    """Give each limit one error: none if it is on the true value, and a typical one if blank."""
    names = [name for name in (f"{axis}_err", f"{axis}_err_high") if name in columns]
    if not is_limit.any() or not names:
        return
    errors = np.mean([columns.full(name) for name in names], axis=0)
    blank = np.isnan(errors)
    if on_true:
        errors[is_limit] = 0.0
    elif blank.any():
        if is_limit.all():
            raise ValueError(f"{axis}_err is blank, and there are no detections to take it from.")
        errors[blank] = np.median(errors[~is_limit])
        columns.notes.append(
            f"The limits in {list_rows(columns.rows[blank])} have no {axis}_err, and take the "
            f"detections' median, {errors[blank][0]:.3g}."
        )
    for name in names:
        columns.arrays[name] = np.where(is_limit, errors, columns[name])


def upper_thresholds(value: np.ndarray, is_limit: np.ndarray) -> np.ndarray:
    """Return the value under which each object would have been an upper limit.

    A detection's is unknown. It is drawn from the Kaplan-Meier estimate of the thresholds'
    distribution, below the detected value, so a single survey limit applies to every object.
    """
    order = np.lexsort((~is_limit, value))
    value, is_limit = value[order], is_limit[order]
    stay = np.where(is_limit, 1 - 1 / np.arange(1, len(value) + 1), 1.0)
    under = np.append(np.cumprod(stay[:0:-1])[::-1], 1.0)
    pick = np.searchsorted(under, under * np.random.default_rng(0).random(len(value)))
    thresholds = np.empty(len(value))
    thresholds[order] = np.where(is_limit, value, np.where(is_limit[pick], value[pick], -np.inf))
    return thresholds


def errors_matter(relative_variance: Any, count: int) -> Any:
    """Whether x errors, as a share of x's variance, let the shape of the true x affect a slope."""
    return relative_variance * np.sqrt(count) > 0.25


def add_threshold(columns: Columns, axis: str, threshold: Threshold | None) -> None:
    """Read a threshold's columns, and refuse rows that it would have excluded."""
    if threshold is None:
        return
    if not isinstance(threshold, Threshold):
        raise TypeError(f"{axis}_selection must be a selection.Threshold.")
    if threshold.err is not None or threshold.dimension is not None:
        raise ValueError("A regression cuts with its own errors; leave out err= and dimension=.")
    if columns[axis].ndim > 1:
        raise ValueError("Several predictors together with x_selection is not supported.")
    columns.add(f"{axis}_limit", threshold.limit, like=axis)
    columns.add(f"{axis}_softness", threshold.softness, like=axis, kind="difference")
    softness = columns[f"{axis}_softness"]
    columns.require(f"{axis}_softness", ~(softness < 0), "must not be negative")
    threshold.require_passed(columns, axis, columns[axis] - columns[f"{axis}_limit"], softness)


def add_covariance(columns: Columns, cov: Any, size: int, units: list[Any] | None = None) -> None:
    """Read and check one (size, size) covariance per row, or one for all rows."""
    cov = plain_covariance(cov, units or columns.units["x"] + columns.units["y"])
    if not isinstance(cov, str) and np.shape(cov) == (size, size):
        cov = np.broadcast_to(cov, (columns.length or 1, size, size))
    columns.add("cov", cov, ndim=3)
    matrix = columns["cov"]
    if matrix.shape[1:] != (size, size):
        raise ValueError(f"cov has shape {matrix.shape}; it needs {(columns.length, size, size)}.")
    sd = np.sqrt(np.abs(np.diagonal(matrix, axis1=1, axis2=2)))
    asymmetric = np.abs(matrix - matrix.mT) > 1e-5 * sd[:, :, None] * sd[:, None, :]
    columns.require("cov", ~asymmetric, "must be symmetric", show=False)
    with np.errstate(all="ignore"):
        pivots = Factor(inflated(nested(matrix), 1e-6)).pivots
    valid = np.all([pivot > 0 for pivot in pivots], axis=0)
    columns.require("cov", valid, "must be positive semi-definite", show=False)


def nested(matrices: np.ndarray) -> Matrix:
    """Split an array of shape (object, n, n) into nested lists of contiguous arrays."""
    size = matrices.shape[-1]
    lower = [[matrices[:, i, j].copy() for j in range(i + 1)] for i in range(size)]
    return [[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]


def inflated(matrix: Matrix, by: float) -> Matrix:
    """Enlarge the diagonal slightly, so that a singular covariance can be factorised."""
    return [
        [entry * (1 + by) + 1e-300 if i == j else entry for j, entry in enumerate(row)]
        for i, row in enumerate(matrix)
    ]
