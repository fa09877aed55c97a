"""Catalogs of values that are exact, or have Gaussian errors."""

from typing import Any

import numpy as np

from ...tables import Columns
from ..integrals.measurements import LN10, Known, Noisy
from ..integrals.rows import Measured
from ..normal import Factor
from ..relations.errors import add_covariance, inflated, nested
from .base import Likelihoods


class Exact(Likelihoods):
    """Values that are known without error.

    Parameters
    ----------
    value : array, shape (object,) or (object, dimension), or column names
    data : table, optional
        Where to look up arguments that are column names.
    missing : {"raise", "drop"}
        What to do with masked, NaN or impossible rows.
    """

    def __init__(self, value: Any, *, data: Any = None, missing: str | None = None) -> None:
        self.columns = Columns(data, missing)
        self.columns.add("value", value, ndim=2)
        self.columns.finish()
        self.observed = self.columns.full("value")

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        value = self.observed.reshape(len(self), -1)
        return value, np.zeros_like(value)

    def rows(self) -> Measured:
        return Measured(len(self), [Known(column.copy()) for column in self.estimates()[0].T])


class Gaussian(Likelihoods):
    """Measured values with Gaussian errors. Forced photometry goes in as it is, negative or not.

    Parameters
    ----------
    value : array, shape (object,) or (object, dimension), or column names
    err : array, float or column names
        Standard deviations. Zero makes a value exact.
    cov : array, shape (object, dimension, dimension), optional
        Covariances, in place of `err`.
    log : bool
        The errors are in dex, and Gaussian in log10 of the value. The population is still that
        of the value itself.
    upper, lower : array of bool or column name, optional
        Flag rows whose measurement is only known to lie below, or above, `value`.
    data, missing
        As for `Exact`.
    """

    def __init__(
        self,
        value: Any,
        err: Any = None,
        *,
        cov: Any = None,
        log: bool = False,
        upper: Any = None,
        lower: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        if (err is None) == (cov is None):
            raise ValueError("Give either err or cov. For values without errors, use Exact.")
        self.columns = columns = Columns(data, missing)
        self.log = bool(log)
        columns.add("value", value, ndim=2)
        if self.log:
            columns.require("value", ~(columns["value"] <= 0), "must be positive when log=True")
        limited = self._add_limits(upper, lower)
        if cov is not None:
            if limited is not False:
                raise ValueError("Limits take err, not cov.")
            add_covariance(columns, cov, self.dimensions, [None] if log else self.units)
        else:
            if self.log:
                columns.arrays["dex"] = columns["value"]  # for its shape, without its unit
            columns.add(
                "err", err, ndim=2, like="dex" if log else "value", kind="difference", blanks=True
            )
            if self.log and any(str(unit or "dex") != "dex" for unit in columns.units["err"]):
                raise ValueError(
                    "With log=True, err is in dex: divide it by 2.303 times the value."
                )
            columns.arrays.pop("dex", None)
            self._fill_blanks(limited)
            columns.require("err", ~(columns["err"] < 0), "must not be negative")
        columns.finish()
        self.observed = columns.full("value")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"log": self.log}

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        value = self.observed.reshape(len(self), -1)
        return value, self._errors() * (LN10 * value if self.log else 1)

    def kinds(self) -> np.ndarray:
        exact = (self._errors() == 0) & (self._side() == 0)[:, None]
        return exact @ (1 << np.arange(self.dimensions))

    def rows(self) -> Measured:
        value, err = (np.ascontiguousarray(a.T) for a in (self.estimates()[0], self._errors()))
        side, pulls = self._side(), None
        noisy = err.any(axis=1) | side.any()
        if "cov" in self.columns and self.dimensions > 1:
            cov = nested(self.columns["cov"])
            factor = Factor(inflated(cov, 1e-12))
            err, size = np.sqrt(factor.pivots), range(self.dimensions)
            # Row i of L⁻¹ takes out of residual i what the earlier ones predict.
            inverse = [
                factor.reduce([np.full(len(self), 1.0 * (i == j)) for i in size]) for j in size
            ]
            pulls = [
                [-inverse[j][i] if noisy[i] and noisy[j] else None for j in range(i)] for i in size
            ]
        ends = _reporting_range(value[0], side) if side.any() else ()
        axes = [
            Noisy(v, e, self.log, *ends) if n else Known(v)
            for v, e, n in zip(value, err, noisy, strict=True)
        ]
        return Measured(len(self), axes, pulls=pulls)

    def _errors(self) -> np.ndarray:
        if "cov" in self.columns:
            return np.sqrt(np.diagonal(self.columns["cov"], axis1=1, axis2=2))
        return self.columns.full("err").reshape(len(self), -1)

    def _side(self) -> np.ndarray:
        upper, lower = (self.columns.arrays.get(name, 0) for name in ("upper", "lower"))
        return np.broadcast_to(np.subtract(lower, upper), len(self))

    def _add_limits(self, upper: Any, lower: Any) -> Any:
        """Read the flags, and return which rows are limits."""
        columns = self.columns
        if upper is None and lower is None:
            return False
        if self.dimensions > 1:
            raise ValueError("Limits are for one dimension; add the others with catalogs.Joint.")
        columns.add("upper", False if upper is None else upper, kind="flag")
        columns.add("lower", False if lower is None else lower, kind="flag")
        flags = columns["upper"] + columns["lower"]
        columns.require("upper", ~(flags > 1), "must not flag a row that lower= flags", show=False)
        return flags == 1

    def _fill_blanks(self, limited: Any) -> None:
        columns = self.columns
        columns.require_present("err", excused=limited)
        blank = np.isnan(columns["err"]) & limited
        if blank.any():
            known = np.broadcast_to(columns["err"], blank.shape)[
                ~(limited | np.isnan(columns["err"]))
            ]
            if not known.size:
                raise ValueError("Every row is a limit, so each needs its own err.")
            median = np.median(known)
            columns.arrays["err"] = np.where(blank, median, columns["err"])
            columns.notes.append(
                f"{blank.sum():,} limits have no error, and take the median, {median:.3g}."
            )


def _reporting_range(value: np.ndarray, side: np.ndarray) -> list[np.ndarray]:
    """Return where each measurement would have become a limit, which simulations need.

    A limit says so itself. Other rows take the typical limit, or one just beyond their value.
    """
    ends = []
    for sign in (-1, 1):
        own = sign * value
        typical = np.median(own[side == sign]) if np.any(side == sign) else np.inf
        beyond = np.nextafter(own + 1e-12 * np.abs(own) + 1e-300, np.inf)
        ends.append(sign * np.where(side == sign, own, np.maximum(typical, beyond)))
    return ends
