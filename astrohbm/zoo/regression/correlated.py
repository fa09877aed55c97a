"""A line through objects whose errors are correlated with each other."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpyro.distributions as dist

from ...catalogs import CorrelatedPairs
from ...populations import Line, Relation
from ...workflow import Fit, Model
from .model import Regression

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes


class CorrelatedRegression(Model):
    """The line of `Regression`, with one Gaussian for the true x, and a covariance between objects.

    Parameters
    ----------
    x, y, cov, x_err, data, missing
        As for `catalogs.CorrelatedPairs`.
    priors : dict, optional
        For `intercept`, `slope`, `scatter`, `x_mean` and `x_sd`.
    """

    references = ("Kelly 2007 (ApJ 665, 1489)",)

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        cov: Any,
        x_err: Any = 0,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        self.catalog = CorrelatedPairs(x, y, cov=cov, x_err=x_err, data=data, missing=missing)
        independent = self._independent(priors)
        self.priors, self.shapes, self.guesses = independent.priors, independent.shapes, {}

    def __call__(self) -> None:
        values = self.sample()
        x = dist.Normal(values["x_mean"], values["x_sd"], validate_args=False)
        relation = Relation(x, Line(values["intercept"], values["slope"]), values["scatter"])
        self.observe("measured", self.catalog.marginal(relation))

    def predict(self, fit: Fit, *args: Any, **kwargs: Any) -> "Table":
        """As `Regression.predict`, for new objects with independent errors."""
        return self._independent(self.priors).predict(fit, *args, **kwargs)

    def units(self) -> dict[str, Any]:
        return self._independent(self.priors).units()

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        self._independent(self.priors).plot(fit, ax, prob)

    def _independent(self, priors: Mapping[str, Any] | None) -> Regression:
        """Return the same model with only the diagonal of the covariance."""
        columns, sd = self.catalog.columns, np.sqrt(np.abs(np.diag(self.catalog.matrix)))
        count = columns.length
        x_err = sd[:count] if len(sd) > count else columns["x_err"]
        model = Regression(
            *self.catalog.observed.T, x_err=x_err, y_err=sd[-count:], components=1, priors=priors
        )
        model.catalog.columns.labels.update(columns.labels)
        model.catalog.columns.units.update(columns.units)
        return model
