"""A line or plane that treats every axis alike."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import numpyro

from ..catalogs import Pairs
from ..populations import Line
from ..workflow import Fit, Model, Prior
from ..workflow.model import Parameter
from . import curves, regression_plot
from .scales import measure
from .shared import line_units

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class OrthogonalRegression(Model):
    """True values lie along y = intercept + slope · x, with Gaussian scatter orthogonal to it.

    This is the likelihood of hyperfit (Robotham & Obreschkow 2015). Exchanging the axes gives the
    same plane, but rescaling one does not. `scatter` is the vertical equivalent of
    `orthogonal_scatter`.

    Parameters
    ----------
    x, y, x_err, y_err, xy_corr, cov, weights, data, missing
        As for `catalogs.Pairs`.
    priors : dict, optional
        For `intercept`, `slope` and `orthogonal_scatter`.
    """

    references = ("Robotham & Obreschkow 2015", "Hogg, Bovy & Lang 2010 (arXiv:1008.4686)")
    traced = (*Model.traced, "centre")
    generative = (
        False  # places along the plane have no distribution, so `calibrate` stays near a fit
    )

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
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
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
        catalog.orthogonal(Line(0.0, 0.0), 1.0)  # refuses other kinds of error now, not in fit
        scales = measure(catalog)
        self.centre = scales.x_centre
        line = curves.Line().parameters(scales)
        curves.require_enough_data(catalog, line, priors or {}, "orthogonal_scatter")
        # A Cauchy slope of unit scale is uniform in angle, so it favours neither axis.
        line["slope"] = Parameter(Prior("Cauchy", 0, 1, absolute=True), self.centre.shape)
        spread = np.sqrt(scales.y_spread**2 + np.sum(scales.x_spread**2))
        scatter = Parameter(Prior("HalfNormal", 3 * spread), low=0)
        self.set_priors(line | {"orthogonal_scatter": scatter}, priors)

    def __call__(self) -> None:
        values = self.sample()
        line, scatter = Line(values["intercept"], values["slope"]), values["orthogonal_scatter"]
        numpyro.deterministic("scatter", scatter * jnp.sqrt(1 + jnp.sum(line.slope**2)))
        weights = self.catalog.weights
        with numpyro.handlers.scale(scale=1.0 if weights is None else weights):
            self.observe("measured", self.catalog.orthogonal(line, scatter))

    def trend(self, values: Mapping[str, Any], x: Any, group: None = None) -> tuple[Any, Any]:
        """Return the plane and its vertical scatter at `x`, of shape (point, P), for one draw."""
        y = values["intercept"] + (x * values["slope"]).sum(axis=-1)
        return y, values["scatter"] + 0 * y

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in super().arguments().items() if name != "log"}

    def units(self) -> dict[str, Any]:
        return line_units(self.catalog)

    def index_names(self) -> dict[str, list[str]]:
        return {"slope": self.catalog.columns.labels["x"]} if self.centre.ndim else {}

    def doubts(self, fit: Fit) -> list[str]:
        """The likelihood's normalisation pulls the slope towards where the errors are smallest."""
        if fit.run.count < 100 or np.ptp(fit["slope"], axis=0).min() == 0:
            return []
        slopes = fit["slope"].reshape(fit.run.count, -1)
        sd, scatter = slopes.std(axis=0), np.median(fit["orthogonal_scatter"])
        weights = 1.0 if self.catalog.weights is None else self.catalog.weights

        def pull(slope: np.ndarray) -> float:
            block = self.catalog.orthogonal(Line(0.0, slope.reshape(self.centre.shape)), scatter)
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
            "sd. Use Regression, which models where the objects lie along the line."
        ]

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        regression_plot.plot(self, fit, ax, prob)
