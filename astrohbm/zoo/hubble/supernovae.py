"""A cosmology from the SALT2 parameters of type Ia supernovae, standardised in the same fit."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...catalogs.supernovae.candles import Candles
from ...catalogs.supernovae.salt2 import Salt2Fits
from ...selection import Threshold
from ...workflow import Fit, Prior
from ...workflow.model import Parameter
from ..beams.contamination import flag
from .standard_candles import SCATTER, StandardCandles

MAX_SURVEYS = 40
TYPICAL = {"alpha": 0.14, "beta": 3.1}
MAX_REDSHIFT_ERROR = 0.03  # relative; beyond it the terms that are left out near 0.005 mag
# The default prior of each population parameter, which has an entry per survey.
POPULATION = {
    "x1_mean": ("Normal", 0, 2),
    "x1_sd": ("LogNormal", 0, 0.7),
    "c_mean": ("Normal", 0, 0.3),
    "c_sd": ("LogNormal", np.log(0.07), 0.7),
}
DRIFT = {"x1_drift": ("Normal", 0, 5), "c_drift": ("Normal", 0, 1)}
DUST = {"dust_mean": ("LogNormal", np.log(0.07), 0.7)}


class Supernovae(StandardCandles):
    """mB = μ + offset − alpha x1 + beta c, in true values drawn from fitted populations.

    This is the model of March et al. (2011), with the true values integrated out.
    `catalogs.Candles` gives the equations.

    Parameters
    ----------
    z, mB, x1, c, cov, x0, z_helio, prob, survey, host_mass, host_mass_err, velocity_err, lensing,
    z_err, systematics, selection, calibrator_mu, calibrator_err, data, missing
        As for `catalogs.Salt2Fits`. Each survey has its own populations, and host masses add
        `mass_step`.
    cosmology, external, offset_degree, recalibrate, blind
        As for `HubbleDiagram`.
    drift : bool
        The mean stretch and colour are linear in redshift, by `x1_drift` and `c_drift`.
    dust : bool
        Colour has an exponential red tail of mean `dust_mean`, which dims by `beta_dust`.
    limit_err : float, optional
        The error of the magnitude limits, which adds a `limit_shift` for each survey.
    priors : dict, optional
    """

    traced = (*StandardCandles.traced, "age", "membership")
    plural = "light curves"
    references = ("March et al. 2011",)

    def __init__(
        self,
        z: Any,
        mB: Any,
        x1: Any,
        c: Any,
        *,
        cov: Any = None,
        z_helio: Any = None,
        prob: Any = None,
        cosmology: str = "flat_lcdm",
        x0: Any = None,
        survey: Any = None,
        drift: bool = True,
        dust: bool = False,
        host_mass: Any = None,
        host_mass_err: Any = None,
        velocity_err: Any = None,
        lensing: Any = None,
        z_err: Any = None,
        systematics: Any = None,
        selection: Threshold | Mapping[Any, Threshold] | None = None,
        limit_err: float | None = None,
        calibrator_mu: Any = None,
        calibrator_err: Any = None,
        external: Any = None,
        offset_degree: int = 0,
        recalibrate: bool = False,
        blind: str | None = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        self.catalog = catalog = Salt2Fits(
            z,
            mB,
            x1,
            c,
            cov=cov,
            x0=x0,
            z_helio=z_helio,
            prob=prob,
            survey=survey,
            host_mass=host_mass,
            host_mass_err=host_mass_err,
            velocity_err=velocity_err,
            lensing=lensing,
            z_err=z_err,
            systematics=systematics,
            selection=selection,
            calibrator_mu=calibrator_mu,
            calibrator_err=calibrator_err,
            data=data,
            missing=missing,
        )
        self.membership, self.age = None, catalog.z - catalog.z.mean()
        shape: tuple[int, ...] = ()
        if catalog.survey is not None:
            if (count := catalog.survey.max() + 1) > MAX_SURVEYS:
                raise ValueError(f"survey has {count:,} values; the limit is {MAX_SURVEYS}.")
            self.membership, shape = np.eye(count)[catalog.survey], (int(count),)
            self.age = catalog.z - self.each(catalog.z @ self.membership / self.membership.sum(0))

        own = {
            "offset": _default("Cauchy", -19.3, 1, nuisance=True),
            "alpha": _default("Normal", 0, 1),
            "beta": _default("Normal", 3, 3),
            "scatter": SCATTER,
        }
        if catalog.host_side is not None:
            own["mass_step"] = _default("Normal", 0, 0.3)
        if flag("dust", dust):
            own["beta_dust"] = _default("LogNormal", np.log(3.5), 0.7)
        population = POPULATION | (DRIFT if flag("drift", drift) else {}) | (DUST if dust else {})
        if limit_err is not None or (isinstance(priors, Mapping) and "limit_shift" in priors):
            population["limit_shift"] = ("Normal", 0, self._checked_limit_err(limit_err))
        for name, prior in population.items():
            own[name] = _default(*prior, shape=shape, nuisance=True)
        self.set_candles(
            own,
            priors,
            cosmology=cosmology,
            external=external,
            offset_degree=offset_degree,
            recalibrate=recalibrate,
            blind=blind,
        )
        self.guesses |= {name: np.asarray(value) for name, value in TYPICAL.items()}

    def block(self, values: Mapping[str, Any]) -> Any:
        fields = {name: values[name] for name in Candles._fields if name in values}
        fields |= {name: self.each(fields[name]) for name in POPULATION | DUST if name in fields}
        for name in ("x1", "c") * ("x1_drift" in values):
            drift = self.each(values[f"{name}_drift"])
            fields[f"{name}_mean"] = fields[f"{name}_mean"] + drift * self.age
        return self.catalog.marginal(
            self.universe(values),
            Candles(**fields),
            limit_shift=self.each(values["limit_shift"]) if "limit_shift" in values else None,
            **self.classes(values),
        )

    def each(self, by_survey: Any) -> Any:
        """Return each object's entry of a parameter that has one per survey."""
        return by_survey if self.membership is None else self.membership @ by_survey

    def standardised(self) -> np.ndarray:
        return self.catalog.observed @ [1, TYPICAL["alpha"], -TYPICAL["beta"]]

    def arguments(self) -> dict[str, Any]:
        options = {"drift": "x1_drift" in self.priors, "dust": "dust_mean" in self.priors}
        return super().arguments() | options

    def index_names(self) -> dict[str, list[str]]:
        surveys = self.catalog.columns.levels.get("survey")
        names = [*POPULATION, *DRIFT, *DUST, "limit_shift"] if surveys else []
        return super().index_names() | dict.fromkeys(names, surveys)

    def problems(self, fit: Fit) -> list[str]:
        redshifts = self.catalog.redshifts
        relative = (self.catalog.columns.arrays.get("z_err", 0) / redshifts.z)[redshifts.flow]
        if not np.sum(relative**2) > MAX_REDSHIFT_ERROR**2 * len(relative):
            return []
        return [
            f"z_err is typically {np.sqrt(np.mean(relative**2)):.0%} of z. Errors this large "
            "bias the distances, because the model takes them only to first order."
        ]

    def _checked_limit_err(self, limit_err: Any) -> float:
        limit = self.catalog.limit
        if limit is None or not np.all(limit.softness > 0):
            raise ValueError("An uncertain limit needs selection=, with a softness above zero.")
        width = 1.0 if limit_err is None else limit_err  # None if a prior replaces it
        if not (isinstance(width, numbers.Real) and 0 < float(width) < np.inf):
            raise ValueError(f"limit_err must be one positive number, in mag; got {limit_err!r}.")
        return float(width)


def _default(family: str, *values: Any, shape: Any = (), nuisance: bool = False) -> Parameter:
    prior = Prior(family, *values, nuisance=nuisance, absolute=True)
    return Parameter(prior, shape, 0 if family == "LogNormal" else -np.inf)
