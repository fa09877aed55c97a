"""A Gamma population of fluxes behind Poisson counts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import numpyro
from scipy.special import gammaincinv

from ...catalogs import Poisson
from ...workflow import Fit, Model, Prior
from ...workflow.members import interval
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from ..shared import (
    background_parameters,
    backgrounds,
    gamma,
    gamma_shape,
    require_spread,
    unit_ratio,
)
from . import plot

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

SIMULATED = 4000  # per source, for predicted counts


class Counts(Model):
    """counts ~ Poisson(exposure × flux + background), with flux ~ Gamma(flux_mean, flux_sd).

    The fluxes, and any measured backgrounds, are integrated out.

    Parameters
    ----------
    counts, exposure, background, off_counts, off_ratio, data, missing
        As for `catalogs.Poisson`.
    covariates : array, shape (source,) or (source, P), or column names, optional
        Exactly known properties that shift the log mean flux: ln mean = intercept + slope · x.
        `flux_mean` and `flux_sd` then apply at the covariates' average.
    priors : dict, optional
        NumPyro distributions or fixed numbers for `flux_mean` and `flux_sd`; `slope` with
        covariates; `background_mean`, `background_sd` and `background_index` with `off_counts`.
    """

    references = ("Louis 1984, for flux_ensemble",)
    traced = (*Model.traced, "centre", "typical_exposure")
    plate = "source"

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
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        self.catalog = catalog = Poisson(
            counts,
            exposure=exposure,
            background=background,
            off_counts=off_counts,
            off_ratio=off_ratio,
            covariates=covariates,
            data=data,
            missing=missing,
        )
        columns = catalog.columns
        exposure = columns.full("exposure")
        seen = exposure > 0
        if not seen.any():
            raise ValueError("Every exposure is zero, so the counts say nothing about flux.")
        self.typical_exposure = catalog.typical_exposure
        net, background = catalog.net_counts()[seen].mean(), columns.full("counts")[seen].mean()
        # With few net counts, the scale is the flux that one source could have hidden.
        scale = max(net, np.sqrt(1 + background - net)) / exposure[seen].mean()
        parameters = {
            "flux_mean": Parameter(Prior("HalfCauchy", 3 * scale), low=0),
            "flux_sd": Parameter(Prior("HalfNormal", 3, per="flux_mean", absolute=True), low=0),
        }
        self.centre = None
        if catalog.covariates is not None:
            self.centre = np.asarray(catalog.covariates[seen].mean(axis=0))
            require_spread(catalog.covariates[seen], columns.labels["covariates"])
            slope = Prior("Cauchy", 0, 2.5 / catalog.covariates[seen].std(axis=0))
            parameters["slope"] = Parameter(slope, self.centre.shape)
        if "off_counts" in columns:
            parameters |= background_parameters(columns)
        self.set_priors(parameters, priors)

    def __call__(self) -> None:
        values, catalog = self.sample(), self.catalog
        flux = gamma(values, "flux", jnp.exp(self.log_shift(values, catalog.covariates)))
        if self.centre is not None:
            shift = jnp.sum(values["slope"] * self.centre)
            numpyro.deterministic("intercept", jnp.log(values["flux_mean"]) - shift)
            numpyro.deterministic("shape", gamma_shape(values, "flux"))
        background = backgrounds(values, catalog.exposure, self.typical_exposure)
        self.observe("counts", catalog.marginal(flux, background))

    def log_shift(self, values: Mapping[str, Any], covariates: Any) -> Any:
        """Return how far the covariates move the log mean flux."""
        if self.centre is None:
            return 0.0
        shift = (covariates - self.centre) * values["slope"]
        return shift.sum(axis=-1) if self.centre.ndim else shift

    def simulate_flux(self, fit: Fit, covariates: Any) -> np.ndarray:
        """Return fluxes of new sources, of shape (draw, source), stratified to cut the noise."""
        draws = fit.run.subset(np.resize(fit.run.spaced(SIMULATED), SIMULATED))
        values = {name: array[:, None] for name, array in draws.items()}
        shape = gamma_shape(values, "flux")
        strata = np.random.default_rng(fit.seed).permutation(np.arange(0.5, SIMULATED)) / SIMULATED
        mean = values["flux_mean"] * np.exp(self.log_shift(values, covariates))
        return mean / shape * gammaincinv(shape, strata[:, None])

    def predict(
        self,
        fit: Fit,
        covariates: Any = None,
        *,
        exposure: Any = None,
        background: Any = 0,
        data: Any = None,
        prob: float = ONE_SIGMA,
    ) -> "Table":
        """Return the `flux` and `counts` expected of new sources, from simulation.

        `exposure` defaults to the catalog's median; `background` is the known expected counts.
        """
        from astropy.table import Table

        if (covariates is None) != (self.centre is None):
            raise ValueError("Give covariates exactly when the model was fitted with them.")
        exposure = self.typical_exposure if exposure is None else exposure
        new = Poisson(
            0,
            exposure=exposure,
            background=background,
            covariates=covariates,
            data=data,
            like=self.catalog,
        )
        if self.centre is not None and new.covariates.shape[1:] != self.centre.shape:
            raise ValueError(f"covariates needs shape {('source', *self.centre.shape)}.")
        rng, levels = np.random.default_rng(fit.seed), interval(prob)
        summaries = []
        for start in range(0, len(new), 1024):
            rows = slice(start, start + 1024)
            flux = self.simulate_flux(fit, None if covariates is None else new.covariates[rows])
            mean = flux * new.columns.full("exposure")[rows] + new.columns.full("background")[rows]
            flux = np.broadcast_to(flux, mean.shape)
            samples = flux, rng.poisson(np.minimum(mean, 1e15))
            summaries.append(
                [[s.mean(0), s.std(0), *np.quantile(s, levels, axis=0)] for s in samples]
            )
        table = Table({"row": new.columns.rows})
        for name, columns in zip(
            ("flux", "counts"), np.concatenate(summaries, axis=-1), strict=True
        ):
            for suffix, column in zip(("mean", "sd", "lo", "hi"), columns, strict=True):
                table[f"{name}_{suffix}"] = column
                table[f"{name}_{suffix}"].unit = (
                    self.catalog.member_unit(name) if name == "flux" else None
                )
        return table

    def units(self) -> dict[str, Any]:
        flux, covariates = (
            self.catalog.member_unit("flux"),
            self.catalog.columns.units.get("covariates"),
        )
        return {"flux_mean": flux, "flux_sd": flux, "slope": unit_ratio(None, covariates)}

    def index_names(self) -> dict[str, list[str]]:
        several = self.centre is not None and self.centre.ndim
        return {"slope": self.catalog.columns.labels["covariates"]} if several else {}

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        plot.plot(self, fit, ax, prob)
