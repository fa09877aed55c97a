"""A curve through objects of which some are contaminants, each with a known probability."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..._figures import literal
from ...catalogs.classified import Classified
from ...inference import Program
from ...populations import Line
from ...selection import Threshold
from ...workflow import Fit, Model, Prior
from ...workflow.members import interval, members
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from .. import curves
from ..draws import draws
from ..regression.scales import Scales, _spread
from ..shared import require_spread, unit_ratio
from . import plot
from .contamination import Contamination, misfits, robust_centre, shift_parameters

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

DRAWS = 1000


class Beams(Model):
    """y ~ prob × Normal(curve(x), scatter) + (1 − prob) × Normal(curve(x) + offset, wider).

    The labels are summed out (Kunz, Bassett & Hlozek 2007), and `members()` gives each object's
    posterior `prob`.

    Parameters
    ----------
    x, y, y_err, prob, systematics, y_selection, data, missing
        As for `catalogs.Classified`.
    curve : a `zoo.curves` shape or function, optional
        A line by default. A function `curve(x, a, b, ...)` needs a prior for each parameter.
    offset_degree : {0, 1, 2}
        Lets the contaminants' offset vary with x, by `contaminant_slope` and `_curvature`.
    recalibrate : bool
        Fits `prob_shift` and `prob_slope`, a linear map of the classifier's log odds.
    priors : dict, optional
        For the curve's parameters, `scatter`, `contaminant_offset` and `contaminant_scatter`.
    """

    references = ("Kunz, Bassett & Hlozek 2007",)
    traced = (*Model.traced, "curve", "contamination")

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        y_err: Any = None,
        prob: Any = None,
        curve: curves.Curve | Callable[..., Any] | None = None,
        offset_degree: int = 0,
        recalibrate: bool = False,
        systematics: Any = None,
        y_selection: Threshold | None = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        given = priors if isinstance(priors, Mapping) else {}
        if not isinstance(curve, curves.Curve):
            curve = curves.Line() if curve is None else curves.Custom(curve, given)
        if curve.log:
            raise ValueError(
                f"Beams has no log axes for {type(curve).__name__}: fit a line to logarithms, or "
                "give a function of x."
            )
        self.curve, self.pure = curve, not isinstance(curve, curves.Custom)
        self.catalog = catalog = Classified(
            x,
            y,
            y_err=y_err,
            prob=prob,
            systematics=systematics,
            y_selection=y_selection,
            data=data,
            missing=missing,
        )
        x, y, y_err = catalog.x, catalog.observed, np.sqrt(catalog.variance)
        x_spread, spread = _spread(x, 0 * x), _spread(y, y_err)
        self.scales = Scales(x.mean(), np.asarray(x_spread), (x.min(), x.max()), y.mean(), spread)
        shape = curve.parameters(self.scales)
        if free := [name for name in shape if name not in given]:
            if np.exp(catalog.log_prior[0]).sum() < 1:
                raise ValueError("prob is that of the main class, and adds up to under one object.")
            if free != ["intercept"]:
                require_spread(x, catalog.columns.labels["x"])
        self.contamination = Contamination(catalog, x, offset_degree, recalibrate)
        rest = {"scatter": Parameter(Prior("HalfNormal", 3 * spread), low=0)}
        rest |= self.contamination.parameters(3 * spread, x_spread, True)
        rest |= shift_parameters(catalog)
        for name in shape.keys() & {*rest, "measured"}:
            raise ValueError(f"The curve's parameter {name!r} is one of the model's; rename it.")
        self.set_priors(shape | rest, priors)
        self.guesses = self._first_fit()
        self.notes = self.contamination.notes("x")

    def __call__(self) -> None:
        self.observe("measured", self.block(self.sample()))

    def block(self, values: Mapping[str, Any]) -> Any:
        """Return the catalog's distribution at one draw."""
        x = self.catalog.x
        classes = self.contamination.at(values, x) | {"shifts": values.get("shifts")}
        return self.catalog.marginal(self.trend(values, x), values["scatter"], **classes)

    def trend(self, values: Mapping[str, Any], x: Any) -> Any:
        """Return the main class's curve at `x`, for one draw."""
        curve = self.curve.at(values)
        return curve.intercept + curve.slope * x if isinstance(curve, Line) else curve(x)

    def with_observed(self, observed: Mapping[str, np.ndarray]) -> "Beams":
        new = super().with_observed(observed)
        new.guesses = new._first_fit()
        return new

    def predict(
        self, fit: Fit, x: Any, y: Any, *, interval: float = ONE_SIGMA, **columns: Any
    ) -> "Table":
        """Classify new objects, as `members` does. They take the constructor's data arguments.

        `prob` is their prior probability here, so the width of the intervals is `interval`.
        """
        old = self.catalog
        if "y_selection" not in columns and old.limit is not None:
            if np.ndim(old.limit.value) or np.ndim(old.limit.softness):
                raise ValueError("The limits differ between objects; give the new y_selection=.")
            columns["y_selection"] = old.limit.threshold()
        new = Classified(x, y, like=old, **columns)
        if len(new.log_prior) != len(old.log_prior):
            raise ValueError(f"prob needs the {len(old.log_prior)} classes of the fit.")
        if old.templates is not None and new.templates is None:
            new.templates = np.zeros((1, len(new), old.templates.shape[-1]))
        return members(Program(self.replace(catalog=new)), fit.run, 0, interval)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.contamination.arguments() | {"curve": self.curve}

    def units(self) -> dict[str, Any]:
        x, (y,) = (self.catalog.columns.units[axis] for axis in "xy")
        spreads = ["scatter", "contaminant_offset", "contaminant_scatter"]
        return (
            {"intercept": y}
            | dict.fromkeys(spreads, self.catalog.member_unit("residual"))
            | dict.fromkeys(["slope", "contaminant_slope"], unit_ratio(y, x))
        )

    def index_names(self) -> dict[str, list[str]]:
        return self.contamination.index_names()

    def doubts(self, fit: Fit) -> list[str]:
        residual, variance = self.block(draws(fit, 1)[0]).residual(self.catalog.observed)
        return misfits(self.catalog, np.asarray(residual), np.sqrt(variance), True)

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        catalog, columns = self.catalog, self.catalog.columns
        grid = np.linspace(catalog.x.min(), catalog.x.max(), 120)

        def centres(values: Mapping[str, Any]) -> list[Any]:
            main, others = self.trend(values, grid), self.contamination.at(values, grid)
            return [main, *(main + other.offset for other in others["contaminants"])]

        lines = jax.device_get(jax.jit(jax.vmap(centres))(fit.run.subset(fit.run.spaced(DRAWS))))
        main = np.asarray(members(fit.program, fit.run, 0, prob, only="prob")["prob"])
        plot.points(ax, catalog.x, catalog.observed, np.sqrt(catalog.variance), main)
        for k, line in enumerate(lines):
            label = f"contaminant {k}" if len(lines) > 2 else "contaminants"
            dashes = ("-.", "--", ":")[k % 3]
            style = (dashes, plot.CONTAMINANT, label) if k else ("-", "C0", "main class")
            plot.band(ax, grid, line, interval(prob), *style)
        if catalog.limit is not None and not np.ndim(catalog.limit.value):
            ax.axhline(catalog.limit.value, color="0.5", ls=":", label="selection on y")
        ax.set(**{f"{a}label": literal(columns.label(a), columns.units[a][0]) for a in "xy"})
        ax.legend(frameon=False)

    def _first_fit(self) -> dict[str, Any]:
        """Start on the main class, from a line that is reweighted away from the outliers."""
        catalog, scales = self.catalog, self.scales
        design = np.column_stack(
            [np.ones(len(catalog)), (catalog.x - scales.x_centre) / scales.x_spread]
        )
        weight = prior = np.exp(catalog.log_prior[0]) + 1e-3
        for _ in range(8):
            line = np.linalg.lstsq(design * weight[:, None], catalog.observed * weight)[0]
            residual = catalog.observed - design @ line
            spread = max(robust_centre(residual, catalog.log_prior)[1], 1e-9 * scales.y_spread)
            weight = prior / np.sqrt(1 + (residual / (2 * spread)) ** 2)
        slope = line[1] / scales.x_spread
        found = self.curve.through(line[0] - slope * scales.x_centre, slope, scales)
        found |= {"scatter": spread} | self.contamination.guesses(
            catalog.log_prior, residual, spread
        )
        return {name: np.asarray(value) for name, value in found.items() if name in self.priors}
