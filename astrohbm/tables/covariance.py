"""Covariances between rows, and the marks that loaders leave on columns."""

from typing import Any

import numpy as np

from .values import look_up

MAX_DENSE = 6000  # rows of a covariance, which is factorised once


def symmetric(cov: Any, kept: np.ndarray, size: int, name: str = "cov") -> np.ndarray:
    """Return rows and columns `kept` of a (size, size) matrix, if they are finite and symmetric."""
    if hasattr(cov, "itercols"):  # a matrix as `read_table` returns it
        cov = np.ma.column_stack(list(cov.itercols()))
    if np.shape(cov) != (size, size):
        raise ValueError(f"{name} has shape {np.shape(cov)}; {size} rows need {(size, size)}.")
    if len(kept) > MAX_DENSE:
        raise ValueError(
            f"{name} has {len(kept):,} rows; the limit is {MAX_DENSE:,}. Give independent errors, "
            "with systematics as shift templates."
        )
    matrix = np.asarray(np.ma.filled(np.ma.asarray(cov, float), np.nan))
    matrix = matrix[np.ix_(kept, kept)] if len(kept) < size else matrix
    sd = np.sqrt(np.abs(np.diag(matrix)))
    with np.errstate(invalid="ignore"):
        lopsided = np.abs(matrix - matrix.T) > 1e-4 * np.outer(sd, sd) + 1e-7 * sd.max() ** 2
    for wrong, rule in (~np.isfinite(matrix), "finite and unmasked"), (lopsided, "symmetric"):
        if wrong.any():
            i, j = kept[np.argwhere(wrong)[0]]
            raise ValueError(f"{name} must be {rule}, and is not at row {i}, column {j}.")
    return (matrix + matrix.T) / 2


def cholesky(cov: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor, or name the first of `rows` at which there is none."""
    from scipy.linalg.lapack import dpotrf

    root, failed = dpotrf(cov, lower=True)
    if not failed:
        lost = np.flatnonzero(np.diag(root) ** 2 < 1e-12 * np.diag(cov))
        failed = lost[0] + 1 if lost.size else 0
    if failed:
        raise ValueError(
            f"cov must be positive definite, and stops being so at row {rows[failed - 1]}. Look "
            "for a repeated row, or a matrix that lacks the statistical errors."
        )
    return root


def is_marked(value: Any, data: Any, mark: str) -> bool:
    """Whether a loader has set `meta[mark]` on an argument, or on the column that it names."""
    value = look_up(data, value) if isinstance(value, str) else value
    return bool((getattr(value, "meta", None) or {}).get(mark))
