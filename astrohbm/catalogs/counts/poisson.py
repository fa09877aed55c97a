"""Photon or object counts, with exposures and a known or measured background."""

from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from ...tables import Columns, quotient
from ..base import Catalog
from ..integrals.counted import Counted
from ..integrals.rows import Measured
from ..likelihoods.base import Likelihoods
from .gamma_counts import PoissonGamma

MAX_COUNTS = 1e9  # beyond this, rounding in n ln(mean) starts to show in the likelihood
RAW_COUNTS = "Give raw counts, with their background as background= or off_counts="


def add_counts(
    columns: Columns, on: str, counts: Any, background: Any, off_counts: Any, off_ratio: Any
) -> None:
    """Read and check the argument `on`, which holds counts, and its background."""
    if (off_counts is None) != (off_ratio is None):
        raise ValueError("off_counts and off_ratio (off-region over on-region size) go together.")
    for name, value in (on, counts), ("off_counts", off_counts):
        columns.add(name, value, kind="value" if name == on else "number")
        if name in columns:
            n = columns[name]
            columns.require(name, ~(n < 0), "must not be negative", RAW_COUNTS)
            # Dropping rows would not mend a column of net counts or rates.
            whole = ~(np.abs(n - np.round(n)) > 1e-6)
            columns.require(name, whole, "must be whole numbers", RAW_COUNTS, droppable=False)
            columns.require(name, ~(n > MAX_COUNTS), f"must be at most {MAX_COUNTS:g}")
            columns.arrays[name] = np.round(n)
    columns.add("background", 0 if background is None else background, kind="number")
    columns.require("background", columns["background"] >= 0, "must not be negative")
    if off_counts is not None:
        if np.any(columns["background"] > 0):
            raise ValueError("Give a known background= or a measured off_counts=, not both.")
        columns.add("off_ratio", off_ratio, kind="number")
        columns.require("off_ratio", columns["off_ratio"] > 0, "must be positive")


class Poisson(Likelihoods):
    """Counts with mean `exposure × flux + background`.

    Parameters
    ----------
    counts : array, shape (object,)
        Raw counts, with nothing subtracted.
    exposure : array or float
        Anything that multiplies the flux, such as time × effective area.
    background : array or float
        The known expected background counts in the source region.
    off_counts, off_ratio : array or float, optional
        Counts in a source-free region, and its size over that of the source region.
    covariates : array, shape (object,) or (object, P), optional
        Exactly known properties, kept in line with the rows as `catalog.covariates`.
    data : table, optional
        Where to look up arguments that are column names.
    missing : {"raise", "drop"}
        What to do with masked, NaN or impossible rows.
    like : Catalog, optional
        A catalog whose units to convert to.
    """

    traced = ("observed", "exposure", "background", "off_ratio", "covariates", "distinct", "index")

    covariates: Any
    member_names = ("flux",)

    def __init__(
        self,
        counts: Any,
        *,
        exposure: Any = 1,
        background: Any = 0,
        off_counts: Any = None,
        off_ratio: Any = None,
        covariates: Any = None,
        data: Any = None,
        missing: str | None = None,
        like: Catalog | None = None,
    ) -> None:
        self.columns = columns = Columns(data, missing, None if like is None else like.columns)
        add_counts(columns, "counts", counts, background, off_counts, off_ratio)
        columns.add("exposure", 1 if exposure is None else exposure)
        columns.add("covariates", covariates, ndim=2)
        columns.require("exposure", columns["exposure"] >= 0, "must not be negative")
        if off_counts is None:
            possible = (columns["counts"] == 0) | (columns["exposure"] + columns["background"] > 0)
            columns.require("counts", possible, "must be 0 where exposure and background are 0")
        columns.finish()

        self.exposure = columns["exposure"]
        seen = columns.full("exposure")[columns.full("exposure") > 0]
        self.typical_exposure = np.median(seen) if seen.size else np.float64(1)
        self.background = columns["background"] if np.any(columns["background"]) else None
        self.off_ratio = columns.arrays.get("off_ratio")
        self.covariates = None if covariates is None else columns.full("covariates")
        observed = columns.full("counts")
        if off_counts is not None:
            observed = np.stack([observed, columns.full("off_counts")], axis=-1)
        self._observe(observed)

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        new._observe(new.observed)
        return new

    def piece(self, rows: np.ndarray | slice) -> Catalog:
        new: Any = super().piece(rows)
        new._observe(new.observed)
        return new

    def _take(self, index: np.ndarray) -> Likelihoods:
        new: Any = super()._take(index)
        new.typical_exposure = self.typical_exposure  # at which `background_mean` applies
        return new

    def _observe(self, observed: np.ndarray) -> None:
        # Much of the likelihood is needed only once per distinct row of counts. Their number is
        # padded, so that new data seldom change the shapes.
        self.observed = observed
        rows = observed if observed.ndim == 1 else observed.view(complex)[:, 0]
        distinct, index = np.unique(rows, return_inverse=True)
        bucket = 256 * 4 ** max(0, int(np.ceil(np.log2(len(distinct) / 256) / 2)))
        distinct = np.pad(distinct, (0, min(bucket, len(rows)) - len(distinct)))
        self.distinct = distinct.view(float).reshape(-1, *observed.shape[1:])
        self.index = index.astype(np.uint32)

    def marginal(self, flux: dist.Gamma, background: dist.Gamma | None = None) -> PoissonGamma:
        """Return the distribution of the counts when the fluxes are drawn from `flux`.

        With `off_counts`, `background` is the population of expected background counts in the
        source regions.
        """
        if not isinstance(flux, dist.Gamma):
            raise TypeError(
                f"The flux population must be a Gamma, not {type(flux).__name__}. For any other, "
                "pass catalogs.Survey(catalog) to the program in place of the catalog."
            )
        if isinstance(background, dist.Gamma) != (self.off_ratio is not None):
            raise TypeError("Give a Gamma background population exactly when there are off_counts.")
        return PoissonGamma(self, flux, background)

    def add_members(self, table: Any) -> None:
        """Add Louis's (1984) ensemble estimates, whose spread matches that of the true fluxes.

        Posterior means are stretched about their average until their variance is the posterior
        expectation of the true fluxes' variance. None is let below zero.
        """
        mean, variance = np.asarray(table["flux_mean"]), np.asarray(table["flux_sd"]) ** 2
        wanted = mean.var() + variance.mean() * (1 - 1 / len(mean))
        ensemble = mean
        for _ in range(100 if np.ptp(mean) > 1e-9 * mean.mean() else 0):
            stretched = mean.mean() + (ensemble - ensemble.mean()) * np.sqrt(
                wanted / ensemble.var()
            )
            ensemble = np.maximum(stretched, 0)
            if stretched.min() >= -1e-9 * mean.mean():
                break
        table["flux_ensemble"] = ensemble
        table["flux_ensemble"].unit = table["flux_mean"].unit

    @property
    def labels(self) -> list[str]:
        return ["flux"]

    @property
    def units(self) -> list[Any]:
        return [quotient(self.columns.units["counts"][0], self.columns.units["exposure"][0])]

    def net_counts(self) -> np.ndarray:
        """Return the counts less the simple estimate of their background."""
        columns = self.columns
        if "off_counts" in columns:
            return columns.full("counts") - columns["off_counts"] / columns["off_ratio"]
        return columns.full("counts") - columns["background"]

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        exposure = np.where(self.columns.full("exposure") > 0, self.exposure, np.nan)
        err = np.sqrt(self.columns.full("counts") + 1)
        return (self.net_counts() / exposure)[:, None], (err / exposure)[:, None]

    def rows(self) -> Measured:
        columns = self.columns
        axis = Counted(columns.full("counts"), self.exposure, columns["background"])
        if self.off_ratio is not None:
            relative = np.where(self.exposure > 0, self.exposure / self.typical_exposure, 1.0)
            axis = axis.replace(
                off=columns.full("off_counts"), off_ratio=self.off_ratio, relative=relative
            )
        return Measured(len(self), [axis])
