"""Distances from parallaxes, and the calibration of a standard candle."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpyro.distributions as dist

from ... import populations
from ...catalogs import Parallaxes
from ...catalogs.integrals.sightlines import MAS_PC
from ...catalogs.surveys.survey import NOWHERE
from ...inference import Program
from ...tables import Columns, list_rows, unknown
from ...workflow import Fit, Model, Prior
from ...workflow.integration import Refined
from ...workflow.members import members
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from ..shared import require_spread
from . import plot

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

POPULATIONS = ("exponential", "uniform", "cluster")
LENGTHS = ("length_scale", "max_distance", "cluster_distance", "cluster_depth")
STRAY = 5.0  # standard deviations, beyond which the card names a star


class Distances(Model):
    """parallax ~ Normal(1000 / distance + zero_point, parallax_err), in mas and pc.

    The distances come from a population, which is learned unless `priors` fixes it, and are
    integrated out. With magnitudes, the stars are also a standard candle:
    mag ~ Normal(absolute_magnitude + 5 log10(distance / 10), scatter and mag_err).

    Parameters
    ----------
    parallax, parallax_err, zero_point, parallax_limit, data, missing
        As for `catalogs.Parallaxes`.
    mag, mag_err, extinction, mag_limit, covariates
        Likewise. With `covariates`, the mean is absolute_magnitude + slope · covariates.
    population : {"exponential", "uniform", "cluster"}
        A space density that falls by e over `length_scale`; one that is constant out to
        `max_distance`; or a mean `cluster_distance` with a standard deviation `cluster_depth`.
    length_scale : array or column name, optional
        Each star's own known length scale, as from a model of the Galaxy. Their common multiplier,
        `length_scale_factor`, is fixed at 1 unless it is given a prior.
    zero_point_err : float, optional
        The uncertainty of the zero point, which all stars share. It frees `zero_point_offset`.
    priors : dict, optional
        NumPyro distributions or fixed numbers by parameter name, in pc, mas and magnitudes.
    """

    references = ("Bailer-Jones et al. 2018 (AJ 156, 58)",)
    static = (*Model.static, "population")
    plate = "star"

    def __init__(
        self,
        parallax: Any,
        *,
        parallax_err: Any = None,
        population: str = "exponential",
        length_scale: Any = None,
        zero_point: Any = 0,
        zero_point_err: Any = None,
        parallax_limit: Any = None,
        mag: Any = None,
        mag_err: Any = None,
        extinction: Any = None,
        mag_limit: Any = None,
        covariates: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        if not isinstance(population, str) or population not in POPULATIONS:
            raise ValueError(unknown("population", str(population), POPULATIONS))
        if length_scale is not None and population != "exponential":
            raise ValueError('length_scale= needs population="exponential".')
        if not isinstance(priors, Mapping | None):
            raise TypeError("priors= must map parameter names to distributions or fixed numbers.")
        self.population = population
        self.catalog = Parallaxes(
            parallax,
            parallax_err,
            zero_point=zero_point,
            parallax_limit=parallax_limit,
            scale=length_scale,
            mag=mag,
            mag_err=mag_err,
            extinction=extinction,
            mag_limit=mag_limit,
            covariates=covariates,
            data=data,
            missing=missing,
        )
        given = _offset_prior(zero_point_err, dict(priors or {}))
        parameters = self._population_parameters()
        if length_scale is not None:
            parameters = {"length_scale_factor": Parameter(None, low=0)}
            given = {"length_scale_factor": 1.0} | given
        if "zero_point_offset" in given:
            parameters["zero_point_offset"] = Parameter(None)
        if mag is not None:
            parameters |= self._candle_parameters(given)
        self.set_priors(parameters, given)
        self._require_room()

    def __call__(self) -> None:
        values, catalog, candle = self.sample(), self.catalog, None
        if catalog.has_magnitudes:
            mean = values["absolute_magnitude"]
            if catalog.covariates is not None:
                shift = catalog.covariates * values["slope"]
                mean = mean + shift.reshape(len(catalog), -1).sum(axis=1)
            candle = dist.Normal(mean, values["scatter"], validate_args=False)
        offset = values.get("zero_point_offset", 0.0)
        self.observe("measured", catalog.marginal(self._law(values), candle, offset))

    def predict(
        self,
        fit: Fit,
        parallax: Any,
        *,
        parallax_err: Any,
        length_scale: Any = None,
        zero_point: Any = None,
        prob: float = ONE_SIGMA,
        interval: str = "eti",
        **columns: Any,
    ) -> "Table":
        """Return the distances of new stars of the same population, as `members` does.

        `columns` are the model's other data arguments, such as `mag` and `data`.
        `zero_point` defaults to the fitted catalog's, if that was one number.
        """
        old = self.catalog
        if zero_point is None and old.zero_point.ndim:
            raise ValueError("The model was fitted with a zero_point per star; give these theirs.")
        if (length_scale is not None) != ("length_scale_factor" in self.priors):
            raise ValueError("Give length_scale exactly when the model was fitted with it.")
        zero_point = old.zero_point if zero_point is None else zero_point
        new = Parallaxes(
            parallax, parallax_err, zero_point=zero_point, scale=length_scale, like=old, **columns
        )
        shapes = [None if c.covariates is None else c.covariates.shape[1:] for c in (old, new)]
        if new.has_magnitudes and (not old.has_magnitudes or shapes[0] != shapes[1]):
            raise ValueError("Give mag and covariates only as the model was fitted with them.")
        return self.distances(fit, new, prob, interval)

    def distances(self, fit: Fit, stars: Parallaxes, prob: float, interval: str = "eti") -> "Table":
        """Return the table of `members` for another catalog."""
        program = Program(self.replace(catalog=stars), handler=Refined(fit.level))
        return members(program, fit.run, fit.level, prob, kind=interval)

    def arguments(self) -> dict[str, Any]:
        given = super().arguments() | {"population": self.population}
        scale = given.pop("scale")
        return given | {"length_scale": scale if "length_scale_factor" in self.priors else None}

    def units(self) -> dict[str, Any]:
        found = dict.fromkeys(LENGTHS, "pc") | {"zero_point_offset": "mas"}
        return found | dict.fromkeys(("absolute_magnitude", "scatter"), "mag")

    def index_names(self) -> dict[str, list[str]]:
        several = np.ndim(self.catalog.covariates) == 2
        return {"slope": self.catalog.columns.labels["covariates"]} if several else {}

    def doubts(self, fit: Fit) -> list[str]:
        catalog, found = self.catalog, []
        rows, err = catalog.columns.rows, catalog.parallax_err
        offset = np.median(fit["zero_point_offset"]) if "zero_point_offset" in fit else 0.0
        parallax = catalog.corrected - offset
        least = MAS_PC / np.median(fit["max_distance"]) if "max_distance" in fit else 0.0
        if (beyond := parallax < least - (STRAY + 0.5) * err).any():
            found.append(
                f"The parallaxes of {list_rows(rows[beyond])} are over {STRAY:g}σ below any that "
                "the population allows. Spurious solutions and understated errors do this, and "
                "push the fit to greater distances."
            )
        for name in ("length_scale", "max_distance") if self._is_cut else ():
            if name in fit and np.divide(*np.quantile(fit[name], [0.975, 0.16])) > 3:
                found.append(
                    f"The cut hides where the population ends, so the data bound {name} only from "
                    "below. Its upper end is its prior's."
                )
        if self.population == "cluster" and len(catalog) > 10:
            # Strays widen the fitted depth until none stands out, so use a robust one.
            gap = parallax - np.median(parallax)
            depth = max(np.median((1.48 * gap) ** 2 - err**2), 0)
            if (strays := gap**2 > STRAY**2 * (depth + err**2)).any():
                found.append(
                    f"The parallaxes of {list_rows(rows[strays])} are over {STRAY:g}σ from the "
                    "cluster's core. Non-members inflate cluster_depth and move cluster_distance."
                )
        return found

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        plot.plot(self, fit, ax, prob)

    def _law(self, values: Mapping[str, Any]) -> populations.Law:
        if self.population == "uniform":
            return populations.UniformDensity().bind(values)
        if self.population == "cluster":
            moments = {"mean": values["cluster_distance"], "sd": values["cluster_depth"]}
            return populations.Gamma().bind(moments)
        scale = values.get("length_scale_factor", values.get("length_scale"))
        return populations.ExponentialDensity().bind({"length_scale": scale})

    def _typical_parallax(self) -> float:
        """Return the median, or what the errors could hide of it."""
        floor = np.median(self.catalog.parallax_err) / np.sqrt(len(self.catalog))
        return float(max(np.median(self.catalog.corrected), floor))

    def _population_parameters(self) -> dict[str, Parameter]:
        typical = MAS_PC / self._typical_parallax()
        if self.population == "cluster":
            depth = Prior("HalfNormal", 0.2, per="cluster_distance", absolute=True)
            return {
                "cluster_distance": Parameter(Prior("LogNormal", np.log(typical), 1), low=0),
                "cluster_depth": Parameter(depth, low=0),
            }
        name, guess, width = "length_scale", typical / 2.67, 1.5
        if self.population == "uniform":
            # An edge far beyond a cut acts as no edge, so the prior need not reach there.
            name, guess, width = "max_distance", typical * (2 if self._is_cut else 1.26), 0.7
        return {name: Parameter(Prior("LogNormal", np.log(guess), width), low=0)}

    @property
    def _is_cut(self) -> bool:
        return self.catalog.parallax_limit is not None or self.catalog.mag_limit is not None

    def _candle_parameters(self, given: Mapping[str, Any]) -> dict[str, Parameter]:
        catalog, x = self.catalog, self.catalog.covariates
        modulus = 5 * np.log10(MAS_PC / 10 / self._typical_parallax())
        level = np.median(catalog.observed[:, 1] - catalog.extinction) - modulus
        found, mean = {}, Prior("Normal", level, 5)
        if x is not None:
            if "slope" not in given:
                require_spread(x, catalog.columns.labels["covariates"])
            spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
            found["slope"] = Parameter(Prior("Cauchy", 0, 2.5 / spread), x.shape[1:])
            mean = Prior("Normal", level, 5, slope="slope", pivot=x.mean(axis=0))
        scatter = Parameter(Prior("HalfNormal", 1, absolute=True), low=0)
        return found | {"absolute_magnitude": Parameter(mean), "scatter": scatter}

    def _require_room(self) -> None:
        """Refuse a fixed population that has no extent, or that some star cannot belong to."""
        fixed = {k: v for k, v in self.priors.items() if isinstance(v, np.ndarray)}
        for name in fixed.keys() & {*LENGTHS[:3], "length_scale_factor"}:
            if fixed[name] == 0:
                raise ValueError(f"{name} must be positive; got 0.")
        catalog = self.catalog
        if "max_distance" in fixed and "zero_point_offset" not in self.priors:
            gap = (MAS_PC / fixed["max_distance"] - catalog.corrected) / catalog.parallax_err
            if (beyond := gap > NOWHERE).any():
                raise ValueError(
                    f"The stars in {list_rows(catalog.columns.rows[beyond])} (counting from 0) "
                    f"lie far beyond max_distance, {fixed['max_distance']:g} pc. Widen it."
                )


def _offset_prior(zero_point_err: Any, priors: dict[str, Any]) -> dict[str, Any]:
    """Return `priors`, with the one that `zero_point_err` stands for."""
    if "zero_point" in priors:
        raise ValueError("Give zero_point= as an argument, and a prior on zero_point_offset.")
    if zero_point_err is None:
        return priors
    if "zero_point_offset" in priors:
        raise ValueError("Give zero_point_err= or a prior on zero_point_offset, not both.")
    if isinstance(zero_point_err, str) or np.ndim(zero_point_err):
        raise ValueError("zero_point_err is one number, for an error that all stars share.")
    columns = Columns()
    columns.units["zero_point_err"] = ["mas"]
    columns.add("zero_point_err", zero_point_err)
    err = columns["zero_point_err"]
    columns.require("zero_point_err", err >= 0, "must not be negative")
    return priors | {"zero_point_offset": dist.Normal(0.0, err)} if err else priors
