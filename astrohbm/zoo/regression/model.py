"""A relation between noisy, possibly censored and selected measurements."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ...catalogs import Pairs
from ...inference import Program
from ...populations import Line, Outliers, Relation
from ...selection import Threshold
from ...tables import unknown
from ...workflow import Fit, Model, Prior
from ...workflow.integration import Refined
from ...workflow.members import members
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from .. import curves
from ..shared import background_parameters, gamma, line_units
from . import groups, plot, predictors, screening
from .mixture_fit import first_fit
from .scales import Scales, measure

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

MIN_DETECTIONS = 10


class Regression(Model):
    """true y = curve(true x) + scatter, with errors on both and the true values integrated out.

    The true x come from a Gaussian mixture (Kelly 2007), without which x errors flatten the slope.

    Parameters
    ----------
    x, y, x_err, y_err, xy_corr, cov, upper, lower, x_upper, x_lower, limits
        The measurements, as for `catalogs.Pairs`.
    x_selection, y_selection, log, data, missing
        Likewise.
    components : int, optional
        Gaussians in the population of true x. By default the data choose.
    outliers : bool
        Let a learned fraction of objects ignore the relation; `members()` gives `outlier_prob`.
    student_t : bool
        Student-t scatter of scale `scatter`, with `dof` learned.
    scatter_trend : bool
        Let ln scatter change by `scatter_slope` per unit x; `scatter` applies at x's average.
    curve : one of `zoo.curves`, or a function, optional
        A line by default. A function `f(x, a, b, ...)` uses `jax.numpy`, and needs `priors`.
    group : array or column name, optional
        Gives each group its own, partially pooled, intercept and slope.
    priors : dict, optional
        NumPyro distributions or fixed numbers by parameter name, in the data's units.
    """

    references = ("Kelly 2007 (ApJ 665, 1489)",)
    traced = (*Model.traced, "curve", "predictors", "centre")
    static = (*Model.static, "groups")
    chosen = ("components",)

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        x_err: Any = 0,
        y_err: Any = 0,
        xy_corr: Any = 0,
        cov: Any = None,
        upper: Any = None,
        lower: Any = None,
        x_upper: Any = None,
        x_lower: Any = None,
        limits: str = "measured",
        x_selection: Threshold | None = None,
        y_selection: Threshold | None = None,
        log: str | None = None,
        components: int | None = None,
        outliers: bool = False,
        student_t: bool = False,
        scatter_trend: bool = False,
        curve: curves.Curve | Callable[..., Any] | None = None,
        group: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        if x is None or y is None:
            raise ValueError("A regression needs both x and y.")
        self.options = {
            "outliers": outliers,
            "student_t": student_t,
            "scatter_trend": scatter_trend,
        }
        for name, value in self.options.items():
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        if not isinstance(curve, curves.Curve):
            curve = curves.Line() if curve is None else curves.Custom(curve, priors or {})
        if curve.log and log not in (None, curve.log):
            raise ValueError(f"{type(curve).__name__} implies log={curve.log!r}; leave log out.")
        self.curve, self.pure = curve, not isinstance(curve, curves.Custom)
        self.catalog = catalog = Pairs(
            x,
            y,
            x_err=x_err,
            y_err=y_err,
            xy_corr=xy_corr,
            cov=cov,
            upper=upper,
            lower=lower,
            x_upper=x_upper,
            x_lower=x_lower,
            limits=limits,
            x_selection=x_selection,
            y_selection=y_selection,
            log=log or curve.log,
            group=group,
            data=data,
            missing=missing,
        )
        straight = isinstance(curve, curves.Line) and not scatter_trend
        if catalog.predictors > 1 and not straight:
            feature = "scatter_trend" if scatter_trend else "a curve"
            raise ValueError(f"Several predictors together with {feature} is not supported.")
        scales = measure(catalog)
        self.centre = scales.x_centre
        shape = curve.parameters(scales)
        curves.require_enough_data(catalog, shape, priors or {}, "scatter")

        selected = catalog.x_cut is not None or catalog.y_cut is not None
        bent = scatter_trend or not isinstance(curve, curves.Line | curves.PowerLaw)
        self.predictors: Any = components  # a saved fit passes the population that it had
        if not isinstance(components, predictors.Predictors):
            mixture = first_fit(catalog, scales, components, bent)
            derive = selected and not {"x_mean", "x_sd"} & set(priors or ())
            self.predictors = predictors.around(mixture, scales, len(catalog), derive)
        rest = self._scatter_parameters(scales) | self.predictors.parameters(scales)
        count = len(catalog.columns.levels.get("group", []))
        if group is not None:
            rest |= groups.parameters(
                count, scales, type(curve) is curves.Line, not catalog.x_axis.exact
            )
        if catalog.off_ratio is not None:
            rest |= background_parameters(catalog.columns)
        for name in shape.keys() & {*rest, "measured"}:
            raise ValueError(
                f"The curve's parameter {name!r} is one of the model's own; rename it."
            )
        self.set_priors(shape | rest, priors)
        if outliers or student_t:  # start on the relation, lest the outliers be mistaken for it
            intercept, slope, scatter = screening.robust_line(catalog)
            self.guesses = curve.through(intercept, slope, scales) | {"scatter": scatter}
        self.groups = groups.Groups(count, groups.varying(self.priors))

    def __call__(self) -> None:
        values = self.sample()
        background = None if self.catalog.off_ratio is None else gamma(values, "background")
        true_x, curve = self.predictors.distribution(values), self.curve.at(values)
        x_shift = None
        if (group := self.catalog.group) is not None:
            self.groups.sample(values, self.trend(values, self.centre.reshape(1, -1))[0][0])
            curve = groups.curves(values, curve, group, self.centre, record=True)
            x_shift = values["_x_mean_offset"][group] if "x_mean" in self.groups.kinds else None
        outliers = None
        if "outlier_fraction" in values:
            outliers = Outliers(*(values[f"outlier_{name}"] for name in Outliers._fields))
        relation = Relation(
            true_x,
            curve,
            self.scatter(values),
            dof=values.get("dof"),
            outliers=outliers,
            x_shift=x_shift,
        )
        self.observe("measured", self.catalog.marginal(relation, background))

    @property
    def components(self) -> int:
        """The number of Gaussians in the population of true x."""
        return self.predictors.components

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        notes = []
        if self.components > 1:
            notes.append(f"The true x are modelled by {self.components} Gaussians.")
        if self.catalog.log:
            notes.append(f"The relation is in log10 of the true {' and '.join(self.catalog.log)}.")
        for name in {"scatter_slope", "slope_sd"} & self.priors.keys():
            what = "scatter" if name == "scatter_slope" else "intercept_sd"
            notes.append(f"{what} applies at x = {np.array2string(self.centre, precision=4)}.")
        return tuple(sorted(notes))

    def scatter(self, values: Mapping[str, Any]) -> Any:
        """Return the scatter for one draw: a number, or a function of x."""
        if "scatter_slope" not in values:
            return values["scatter"]
        return lambda x: (
            values["scatter"]
            * jnp.exp(jnp.clip(values["scatter_slope"] * (x - self.centre), -30, 30))
        )

    def trend(self, values: Mapping[str, Any], x: Any, group: Any = None) -> tuple[Any, Any]:
        """Return the curve and scatter at `x`, of shape (point, P), for one draw."""
        curve, scatter = self.curve.at(values), self.scatter(values)
        if group is not None:
            curve = groups.curves(values, curve, group, self.centre, record=False)
        if isinstance(curve, Line):
            slope = curve.slope if self.centre.ndim else curve.slope[..., None]
            y = curve.intercept + (x * slope).sum(axis=-1)
        else:
            y = curve(x[:, 0])
        return y, scatter(x[:, 0]) if callable(scatter) else scatter + 0 * y

    def predict(
        self,
        fit: Fit,
        x: Any = None,
        *,
        x_err: Any = 0,
        y: Any = None,
        y_err: Any = 0,
        group: Any = None,
        data: Any = None,
        missing: str | None = None,
        prob: float = ONE_SIGMA,
    ) -> "Table":
        """Return the true y of new objects from their measured `x`, or their true x from `y`.

        The answer includes the scatter, the parameters' uncertainty and the pull of the population
        of x, for objects of the parent population. Without `group`, they belong to a new one.
        """
        if (x is None) == (y is None):
            raise ValueError("Give x to predict y, or y to predict x.")
        if group is not None and self.catalog.group is None:
            raise ValueError("The model was fitted without groups.")
        old, model, run = self.catalog, self, fit.run
        new = Pairs(
            x,
            y,
            x_err=x_err,
            y_err=y_err,
            log=old.log,
            group=group,
            data=data,
            missing=missing,
            like=old,
        )
        if new.predictors != old.predictors:
            raise ValueError(f"x needs shape (object, {old.predictors}), one column per predictor.")
        if new.off_ratio is not None and old.off_ratio is None:
            raise ValueError("off_counts need a model that was fitted with them; give background=.")
        if old.group is not None:
            levels = old.columns.levels["group"]
            if group is None:
                run = dataclasses.replace(run, values=self.groups.with_new(run.values, fit.seed))
                model = self.replace(groups=self.groups._replace(size=len(levels) + 1))
                new.group = np.full(len(new), len(levels))
            else:
                for name in set(new.columns.levels["group"]) - set(levels):
                    raise ValueError(unknown("group", name, levels))
                new.group = np.array([levels.index(n) for n in new.columns.levels["group"]])[
                    new.group
                ]
        program = Program(model.replace(catalog=new), handler=Refined(fit.level))
        return members(program, run, fit.level, prob, only="y" if y is None else "x")

    def can_fit(self, observed: Mapping[str, np.ndarray]) -> bool:
        """Whether a simulated catalog has enough detections to be worth calibrating on."""
        catalog = self.catalog.with_observed(observed["measured"])
        return all(
            np.sum(getattr(catalog, f"{axis}_axis").side == 0)
            >= np.minimum(MIN_DETECTIONS, np.sum(self.catalog.side(axis) == 0))
            for axis in catalog.thresholds
        )

    def arguments(self) -> dict[str, Any]:
        options = {name: bool(value) for name, value in self.options.items()}
        return super().arguments() | options | {"curve": self.curve, "components": self.predictors}

    def units(self) -> dict[str, Any]:
        return line_units(self.catalog)

    def index_names(self) -> dict[str, list[str]]:
        columns = self.catalog.columns
        names: dict[str, list[str]] = {}
        if self.catalog.predictors > 1:
            names |= dict.fromkeys(["slope", "x_mean", "x_sd"], columns.labels["x"])
        if self.catalog.group is not None:
            grouped = ["group_intercept", "group_slope", "group_offset"]
            names |= dict.fromkeys(grouped, columns.levels["group"])
        return names

    def doubts(self, fit: Fit) -> list[str]:
        return screening.doubts(self, fit)

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        plot.plot(self, fit, ax, prob)

    def _scatter_parameters(self, scales: Scales) -> dict[str, Parameter]:
        spread = scales.y_spread
        found = {"scatter": Parameter(Prior("HalfNormal", 3 * spread), low=0)}
        if self.options["scatter_trend"]:
            found["scatter_slope"] = Parameter(Prior("Normal", 0, 1 / scales.x_spread))
        if self.options["student_t"]:
            found["dof"] = Parameter(Prior("Gamma", 2, 0.1, nuisance=True, absolute=True), low=0)
        if self.options["outliers"]:
            # Outliers must be few and widely spread, or they could pass for the relation.
            width = Prior("LogNormal", np.log(2 * spread), 0.5, nuisance=True)
            found |= {
                "outlier_fraction": Parameter(
                    Prior("Uniform", 0, 0.5, absolute=True), low=0, high=1
                ),
                "outlier_mean": Parameter(Prior("Normal", scales.y_centre, spread, nuisance=True)),
                "outlier_sd": Parameter(width, low=0),
            }
        return found
