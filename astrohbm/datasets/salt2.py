"""Covariances of SALT2 light-curve parameters."""

from typing import Any

import numpy as np

from ..tables import Columns


def salt2_covariance(
    data: Any = None,
    *,
    x0: Any = "x0",
    x0_err: Any = "x0ERR",
    x1_err: Any = "x1ERR",
    c_err: Any = "cERR",
    cov_x1_x0: Any = "COV_x1_x0",
    cov_c_x0: Any = "COV_c_x0",
    cov_x1_c: Any = "COV_x1_c",
) -> np.ndarray:
    """Convert SALT2 errors in the amplitude x0 to covariances of (mB, x1, c).

    mB = constant − 2.5 log10 x0, so every x0 term is scaled by −2.5 / (x0 ln 10).

    Parameters
    ----------
    data : table, optional
        The light-curve fits. The default column names are SNANA's.
    x0, x0_err, x1_err, c_err, cov_x1_x0, cov_c_x0, cov_x1_c : array-like or str
        Values, or column names of `data`.

    Returns
    -------
    array, shape (supernova, 3, 3)
    """
    errors = {"x0_err": x0_err, "x1_err": x1_err, "c_err": c_err}
    cross = {"cov_x1_x0": cov_x1_x0, "cov_c_x0": cov_c_x0, "cov_x1_c": cov_x1_c}
    columns = Columns(data)
    for name, value in {"x0": x0, **errors, **cross}.items():
        columns.add(name, value, kind="number", blanks=True)
        columns.require(
            name, ~np.isnan(columns[name]), "must not be masked or NaN", droppable=False
        )
    columns.require("x0", columns["x0"] > 0, "must be positive", droppable=False)
    for name in errors:
        columns.require(name, columns[name] >= 0, "must not be negative", droppable=False)
    columns.finish()
    cov = assemble(*map(columns.full, [*errors, *cross]))
    scale = np.ones((len(cov), 3))
    scale[:, 0] = -2.5 / np.log(10) / columns["x0"]
    return cov * scale[:, :, None] * scale[:, None]


def assemble(*terms: Any) -> np.ndarray:
    """Return (N, 3, 3) from three errors, then the covariances 0-1, 0-2 and 1-2."""
    a, b, c, ab, ac, bc = map(np.asarray, terms)
    return np.array([[a**2, ab, ac], [ab, b**2, bc], [ac, bc, c**2]]).T


def impossible(cov: np.ndarray) -> np.ndarray:
    """Return which covariances are not positive definite."""
    return np.linalg.eigvalsh(cov)[:, 0] <= 0
