"""A line or plane that treats every axis alike."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ...catalogs import Pairs
from ...catalogs.relations.orthogonal import plane_axes
from ...populations import Line
from ...tables import unknown
from ...workflow import Fit, Model, Prior
from ...workflow.model import Parameter
from .. import curves
from ..shared import line_units
from . import plot
from .scales import measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class OrthogonalRegression(Model):
    """True values lie along y = intercept + slope · x, with Gaussian scatter orthogonal to it.

    Exchanging the axes gives the same plane, but rescaling one does not. `scatter` is the vertical
    equivalent of `orthogonal_scatter`.

    Parameters
    ----------
    x, y, x_err, y_err, xy_corr, cov, weights, data, missing
        As for `catalogs.Pairs`.
    along : {"normal", "uniform"}
        The population along the plane. "normal" is learned. "uniform" is the likelihood of hyperfit
        (Robotham & Obreschkow 2015), whose slope is biased unless the errors are round.
    priors : dict, optional
        For `intercept`, `slope` and `orthogonal_scatter`; and for `along_sd` and `along_offset`,
        which counts from the data's centre, or in its place `along_mean`, from the origin.
    """

    references = ("Robotham & Obreschkow 2015", "Hogg, Bovy & Lang 2010 (arXiv:1008.4686)")
    traced = (*Model.traced, "centre", "centroid")
    static = (*Model.static, "along")

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        x_err: Any = 0,
        y_err: Any = 0,
        xy_corr: Any = 0,
        cov: Any = None,
        weights: Any = None,
        along: str = "normal",
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        if not isinstance(along, str) or along not in ("normal", "uniform"):
            raise ValueError(unknown("along= option", str(along), ["normal", "uniform"]))
        self.along = along
        self.catalog = catalog = Pairs(
            x,
            y,
            x_err=x_err,
            y_err=y_err,
            xy_corr=xy_corr,
            cov=cov,
            weights=weights,
            data=data,
            missing=missing,
        )
        catalog.orthogonal(Line(0.0, 0.0), 1.0, "uniform")  # refuses other kinds of error now
        scales = measure(catalog)
        self.centre, self.centroid = scales.x_centre, np.append(scales.x_centre, scales.y_centre)
        line = curves.Line().parameters(scales)
        curves.require_enough_data(catalog, line, priors or {}, "orthogonal_scatter")
        # A Cauchy slope of unit scale is uniform in angle, so it favours neither axis.
        line["slope"] = Parameter(Prior("Cauchy", 0, 1, absolute=True), self.centre.shape)
        spread = np.sqrt(scales.y_spread**2 + np.sum(scales.x_spread**2))
        # A learned population can hold no scatter wider than the data, and needs no room for one.
        scatter = Parameter(Prior("HalfNormal", spread * (1 if along == "normal" else 3)), low=0)
        places = self._along_parameters(spread, priors or {}) if along == "normal" else {}
        self.set_priors(line | {"orthogonal_scatter": scatter} | places, priors)

    @property
    def generative(self) -> bool:
        """Uniform places have no distribution to draw from, so `calibrate` stays near a fit."""
        return self.along != "uniform"

    def __call__(self) -> None:
        values = self.sample()
        line, scatter = Line(values["intercept"], values["slope"]), values["orthogonal_scatter"]
        numpyro.deterministic("scatter", scatter * jnp.sqrt(1 + jnp.sum(line.slope**2)))
        weights, along = self.catalog.weights, self._places(values)
        with numpyro.handlers.scale(scale=1.0 if weights is None else weights):
            self.observe("measured", self.catalog.orthogonal(line, scatter, along))

    def trend(self, values: Mapping[str, Any], x: Any, group: None = None) -> tuple[Any, Any]:
        """Return the plane and its vertical scatter at `x`, of shape (point, P), for one draw."""
        y = values["intercept"] + (x * values["slope"]).sum(axis=-1)
        return y, values["scatter"] + 0 * y

    def arguments(self) -> dict[str, Any]:
        given = super().arguments() | {"along": self.along}
        return {name: value for name, value in given.items() if name != "log"}

    def units(self) -> dict[str, Any]:
        return line_units(self.catalog)

    def index_names(self) -> dict[str, list[str]]:
        return {"slope": self.catalog.columns.labels["x"]} if self.centre.ndim else {}

    def doubts(self, fit: Fit) -> list[str]:
        """The uniform likelihood pulls the slope towards where the errors are smallest."""
        if (
            self.along != "uniform"
            or fit.run.count < 100
            or np.ptp(fit["slope"], axis=0).min() == 0
        ):
            return []
        slopes = fit["slope"].reshape(fit.run.count, -1)
        sd, scatter = slopes.std(axis=0), np.median(fit["orthogonal_scatter"])
        weights = 1.0 if self.catalog.weights is None else self.catalog.weights

        def pull(slope: np.ndarray) -> float:
            line = Line(0.0, slope.reshape(self.centre.shape))
            block = self.catalog.orthogonal(line, scatter, "uniform")
            return -0.5 * np.sum(weights * np.log(block.variance()) + np.zeros(len(self.catalog)))

        centre = slopes.mean(axis=0)
        score = np.array([pull(centre + step) - pull(centre - step) for step in np.diag(sd)]) / (
            2 * sd
        )
        bias = np.atleast_2d(np.cov(slopes.T)) @ score / sd
        worst = bias[np.argmax(np.abs(bias))]
        if abs(worst) < 0.5:
            return []
        return [
            f"The errors are not round, which biases this likelihood's slope by about {worst:+.1f} "
            'sd. Leave out along="uniform", to learn where the objects lie along the line.'
        ]

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        plot.plot(self, fit, ax, prob)

    def _along_parameters(self, spread: float, priors: Mapping[str, Any]) -> dict[str, Parameter]:
        """Both priors are on lengths within the plane, so that they favour neither axis."""
        shape = self.centre.shape
        if "along_mean" in priors:
            found = {"along_mean": Parameter(None, shape)}
        else:
            found = {"along_offset": Parameter(Prior("Normal", 0, spread), shape)}
        # With no spread along it a plane has no direction, so the prior vanishes there.
        found["along_sd"] = Parameter(Prior("Gamma", 2, 1 / spread), shape, low=0)
        if shape:
            factor = Prior("LKJCholesky", shape[0], 1, absolute=True)
            found["_along_factor"] = Parameter(factor, shape * 2)
        return found

    def _places(self, values: Mapping[str, Any]) -> dist.Distribution | str:
        if self.along == "uniform":
            return self.along
        mean, sd = values.get("along_mean"), values["along_sd"]
        if mean is None:
            centre = self.centroid @ plane_axes(values["slope"])
            mean = values["along_offset"] + centre.reshape(self.centre.shape)
        if not self.centre.ndim:
            return dist.Normal(mean, sd, validate_args=False)
        root = sd[:, None] * values["_along_factor"]
        return dist.MultivariateNormal(mean, scale_tril=root, validate_args=False)
