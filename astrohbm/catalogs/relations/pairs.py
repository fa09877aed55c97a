"""Measured predictors and responses, with their errors, limits and selection."""

import copy
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from ...populations import Line, Relation
from ...selection import Threshold
from ...tables import Columns, unknown
from ..base import Catalog
from ..counts.poisson import add_counts
from ..normal import Factor, dot
from . import errors
from .axes import Axis, Counted, Measured
from .errors import Asymmetric, PoissonErrors
from .orthogonal import Concentrated, Orthogonal
from .related import Cut, Related

MAX_PREDICTORS = 12  # the algebra is written out, so compiling grows as their number cubed
LIMITS = {"x": ("x_upper", "x_lower"), "y": ("upper", "lower")}


class Pairs(Catalog):
    """Measurements of x and y for each object.

    Parameters
    ----------
    x : array, shape (object,) or (object, P), or a list of P column names
    y : array, shape (object,)
        Either `x` or `y` may be None, for objects whose other value is to be predicted.
    x_err, y_err : array, float, Asymmetric, or PoissonErrors for x
        One-sigma errors.
    xy_corr : array or float
        The correlation between the errors on x and y.
    cov : array, shape (object, P + 1, P + 1), optional
        The error covariance, with y last, in place of the three arguments above.
    upper, lower, x_upper, x_lower : boolean array, optional
        Rows whose y, or x, is an upper or lower limit.
    limits : {"measured", "true"}
        Whether a limit bounds the noisy measurement or the true value.
    x_selection, y_selection : selection.Threshold, optional
        Cuts on the measured values that decided which objects are in the catalog.
    log : {"", "x", "y", "xy"}
        Axes whose true values enter the relation as base-10 logarithms. Their measurements and
        errors stay linear. Counts always enter as logarithms.
    group : array, optional
        Names or numbers, kept as indices in `catalog.group`.
    weights : array, optional
        Powers to which the objects' likelihoods are raised, kept as `catalog.weights`.
    data, missing, like
        As for `catalogs.Poisson`.
    """

    traced = (
        *("observed", "x_axis", "y_axis", "x_noise", "x_scale", "y_err", "coupling"),
        *("x_cut", "y_cut", "off_ratio", "group", "weights", "thresholds"),
    )
    static = ("predictors",)
    predictors: int
    coupling: Any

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
        group: Any = None,
        weights: Any = None,
        data: Any = None,
        missing: str | None = None,
        like: "Pairs | None" = None,
    ) -> None:
        if limits not in ("measured", "true"):
            raise ValueError(unknown("limits= option", limits, ["measured", "true"]))
        if (log or "") not in ("", "x", "y", "xy"):
            raise ValueError(unknown("log= option", log, ["x", "y", "xy"]))
        if isinstance(y_err, PoissonErrors):
            raise ValueError("Poisson errors on y are not supported; use zoo.Counts(covariates=).")
        counted = isinstance(x_err, PoissonErrors)
        self.log = "x" * (counted or "x" in (log or "")) + "y" * ("y" in (log or ""))
        self.columns = columns = Columns(data, missing, None if like is None else like.columns)
        if counted:
            add_counts(columns, "x", x, x_err.background, x_err.off_counts, x_err.off_ratio)
        else:
            columns.add("x", x, ndim=2)
        self.predictors = like.predictors if x is None and like else _width(columns.arrays.get("x"))
        columns.add("y", y)
        flags = {"x": (x_upper, x_lower), "y": (upper, lower)}
        for axis, err, cut in ("x", x_err, x_selection), ("y", y_err, y_selection):
            if axis in columns:
                is_limit = errors.add_limits(columns, *zip(LIMITS[axis], flags[axis], strict=True))
                if not isinstance(err, PoissonErrors):
                    errors.add_errors(columns, axis, err, is_limit)
                errors.add_threshold(columns, axis, cut)
        self._add_correlation(xy_corr, cov)
        self._require_positive_for_log(on_true=limits == "true")
        columns.add_categories("group", group)
        columns.add("weights", weights, kind="number")
        if weights is not None:
            columns.require("weights", ~(columns["weights"] <= 0), "must be positive")
        columns.finish()

        self._keeps = {a: cut.keep for a, cut in (("x", x_selection), ("y", y_selection)) if cut}
        self._settle_limits(on_true=limits == "true")
        self._build()
        self._refuse_unsupported()

    def marginal(self, relation: Relation, background: dist.Gamma | None = None) -> Related:
        """Return the distribution of the measurements when the true values follow `relation`.

        When x is counts with `off_counts`, `background` is the population of expected background.
        """
        if relation.predictors != self.predictors:
            raise ValueError(
                f"The relation has {relation.predictors} predictors, the catalog {self.predictors}."
            )
        if isinstance(background, dist.Gamma) != (self.off_ratio is not None):
            raise TypeError("Give a Gamma background population exactly when there are off_counts.")
        return Related(self, relation, background)

    def orthogonal(self, line: Line, scatter: Any, along: Any) -> Orthogonal:
        """Return the distribution of the measurements when `scatter` is orthogonal to `line`.

        `along` is the Normal or MultivariateNormal population of places on it, measured from its
        point nearest the origin. "uniform" gives hyper-fit's likelihood, whose slope is biased
        unless the errors are round.
        """
        if not (self.x_axis.is_normal and self.y_axis.is_normal) or self.x_cut or self.y_cut:
            raise ValueError(
                "Orthogonal scatter together with limits, selection, log axes, or asymmetric or "
                "Poisson errors is not supported."
            )
        if isinstance(along, str) and along == "uniform":
            return Orthogonal(self, line, scatter)
        return Concentrated(self, line, scatter, along)

    def with_observed(self, observed: np.ndarray) -> Self:
        """Measurements beyond an object's threshold become limits at that threshold."""
        new = super().with_observed(np.array(observed))
        for axis, (low, high) in self.thresholds.items():
            column = new.observed[:, 0 if axis == "x" else self.predictors]
            measured = copy.copy(getattr(self, f"{axis}_axis"))
            measured.side = (column >= high) * 1.0 - (column <= low)
            setattr(new, f"{axis}_axis", measured)
            column[:] = self.censor(axis, column)
        return new

    def censor(self, axis: str, measured: Any) -> Any:
        """Return simulated measurements as the catalog would list them."""
        return measured.clip(*self.thresholds[axis]) if axis in self.thresholds else measured

    @property
    def x_names(self) -> list[str]:
        return [f"x{i}" for i in range(self.predictors)] if self.predictors > 1 else ["x"]

    def side(self, axis: str) -> np.ndarray:
        """Return, per row, -1 for an upper limit, 1 for a lower limit and 0 for a detection."""
        upper, lower = (self.columns.arrays.get(name, 0.0) for name in LIMITS[axis])
        return np.broadcast_to(lower - upper, self.columns.length).copy()

    def error_bars(self, axis: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the measured values and their errors below and above, as (object, column)."""
        columns = self.columns
        value = columns.full(axis).reshape(columns.length, -1)
        if axis == "x" and "background" in columns:
            background, variance = columns["background"], value[:, 0] + 1
            if "off_counts" in columns:
                background = columns["off_counts"] / columns["off_ratio"]
                variance += background / columns["off_ratio"]
            error = np.sqrt(variance)[:, None]
            return value - np.reshape(background, (-1, 1)), error, error
        if "cov" in columns:
            sd = np.sqrt(np.diagonal(columns["cov"], axis1=1, axis2=2))
            low = sd[:, :-1] if axis == "x" else sd[:, -1:]
            return value, low, low
        low = columns.full(f"{axis}_err").reshape(value.shape)
        if f"{axis}_err_high" not in columns:
            return value, low, low
        return value, low, columns.full(f"{axis}_err_high").reshape(value.shape)

    def arguments(self) -> dict[str, Any]:
        given: dict[str, Any] = {"x": None, "y": None, **self.columns.arrays, "log": self.log}
        if "background" in given:
            parts = (given.pop(name, None) for name in ("background", "off_counts", "off_ratio"))
            given["x_err"] = PoissonErrors(*parts)
        for axis in "xy":
            if f"{axis}_err_high" in given:
                given[f"{axis}_err"] = Asymmetric(
                    given[f"{axis}_err"], given.pop(f"{axis}_err_high")
                )
            if axis in self._keeps:
                limit, softness = given.pop(f"{axis}_limit"), given.pop(f"{axis}_softness")
                given[f"{axis}_selection"] = Threshold(
                    limit, keep=self._keeps[axis], softness=softness
                )
        return given

    def member_unit(self, name: str) -> Any:
        units = self.columns.units.get(name[0]) if name[0] in "xy" else None
        return units[int(name[1:] or 0)] if units else None

    def _add_correlation(self, xy_corr: Any, cov: Any) -> None:
        columns = self.columns
        columns.add("xy_corr", 0 if xy_corr is None else xy_corr, kind="number", blanks=True)
        limit = sum(columns.arrays.get(name, 0) == 1 for names in LIMITS.values() for name in names)
        columns.require_present("xy_corr", excused=np.greater(limit, 0))
        columns.require("xy_corr", ~(np.abs(columns["xy_corr"]) > 1), "must be between -1 and 1")
        if self.predictors > 1 and np.any(columns["xy_corr"]):
            raise ValueError("With several predictors, give correlated errors as cov=.")
        if cov is not None:
            others = ("x_err", "x_err_high", "y_err", "y_err_high", "xy_corr")
            if "background" in columns or any(np.any(columns.arrays.get(n, 0)) for n in others):
                raise ValueError(
                    "cov= holds all of the errors; leave out x_err, y_err and xy_corr."
                )
            errors.add_covariance(columns, cov, self.predictors + 1)

    def _require_positive_for_log(self, on_true: bool) -> None:
        columns = self.columns
        for axis in self.log:
            if f"{axis}_err" not in columns or (axis == "x" and self.predictors > 1):
                continue
            corner = 0 if axis == "x" else -1
            err = columns["cov"][:, corner, corner] if "cov" in columns else columns[f"{axis}_err"]
            bound = on_true & (
                sum(columns.arrays.get(name, 0) for name in LIMITS[axis]) > np.zeros(())
            )
            possible = ~((columns[axis] <= 0) & ((err == 0) | bound))
            columns.require(axis, possible, "must be positive, or have an error, on a log axis")

    def _settle_limits(self, on_true: bool) -> None:
        columns = self.columns
        columns.arrays["xy_corr"] = np.nan_to_num(columns["xy_corr"])
        for i, axis in ((0, "x"), (-1, "y")):
            is_limit = self.side(axis) != 0
            if self.predictors == 1 or axis == "y":
                errors.settle_limit_errors(columns, axis, is_limit, on_true)
            if on_true and "cov" in columns:
                columns["cov"][is_limit, i], columns["cov"][is_limit, :, i] = 0.0, 0.0

    def _build(self) -> None:
        """Lay the checked columns out as the likelihood reads them."""
        columns, size = self.columns, self.predictors
        count = columns.length
        x = columns.full("x").reshape(count, -1) if "x" in columns else np.zeros((count, size))
        y = columns.full("y") if "y" in columns else np.zeros(count)
        off = [columns.full("off_counts")] if "off_counts" in columns else []
        self.observed = np.column_stack([x, y, *off])
        self.off_ratio = columns.arrays.get("off_ratio")
        self.group = columns.arrays.get("group")
        self.weights = columns.full("weights") if "weights" in columns else None

        cov = self._covariance()
        self.x_noise = [row[:size] for row in cov[:size]]
        self.x_scale = np.array([np.ptp(column) or np.abs(column[0]) or 1.0 for column in x.T])
        self.y_err = np.sqrt(cov[size][size])
        self.coupling, y_err = None, self.y_err
        if any(np.any(entry) for entry in cov[size][:size]):
            # The y error is a multiple of the x errors plus an independent rest.
            factor, cross = Factor(errors.inflated(self.x_noise, 1e-12)), cov[size][:size]
            self.coupling = [factor.form(cross, list(unit)) for unit in np.eye(size)]
            y_err = np.sqrt(np.maximum(cov[size][size] - dot(self.coupling, cross), 0))
        exact_x = not any(np.any(self.x_noise[i][i]) for i in range(size))
        self.x_axis = self._axis("x", x[:, 0], np.sqrt(cov[0][0]), exact_x)
        self.y_axis = self._axis("y", y, y_err, not np.any(self.y_err))
        self.x_cut, self.y_cut = self._cut("x", np.sqrt(cov[0][0])), self._cut("y", self.y_err)
        self.thresholds = {}
        for axis, value in ("x", x[:, 0]), ("y", y):
            if (side := self.side(axis)).any():
                # A limit on x cannot share a row with correlated errors.
                free = axis == "y" or self.coupling is None or self.coupling[0] == 0
                low, high = (errors.upper_thresholds(-s * value, side == s) for s in (-1, 1))
                self.thresholds[axis] = np.where(free, low, -np.inf), -np.where(free, high, -np.inf)

    def _covariance(self) -> list[list[Any]]:
        columns, size = self.columns, self.predictors
        if "cov" in columns:
            return errors.nested(columns["cov"])
        zero = np.zeros(())
        x_err = columns.arrays.get("x_err", np.zeros((1, size) if size > 1 else ()))
        sd = [*([x_err] if size == 1 else x_err.T), columns.arrays.get("y_err", zero)]
        cov = [[s**2 if i == j else zero for j in range(size + 1)] for i, s in enumerate(sd)]
        if np.any(columns["xy_corr"]):
            cov[0][1] = cov[1][0] = columns["xy_corr"] * sd[0] * sd[1]
        return cov

    def _axis(self, axis: str, value: np.ndarray, err: np.ndarray, no_errors: bool) -> Axis:
        if axis not in self.columns:
            return Axis(axis in self.log)
        if axis == "x" and "background" in self.columns:
            return Counted(None, self.columns["background"])
        side, high = self.side(axis), self.columns.arrays.get(f"{axis}_err_high")
        exact = bool(no_errors and high is None and not side.any())
        floor = self._floor(axis, value)
        return Measured(err, high, side if side.any() else None, floor, axis in self.log, exact)

    def _floor(self, axis: str, value: np.ndarray) -> np.ndarray:
        """Return an error too small to matter, yet wide enough to place nodes in."""
        if axis in self.log:
            return np.asarray(1e-7 * np.abs(value) + 1e-100)
        return np.asarray(max(1e-7 * np.ptp(value), 1e-11 * np.abs(value).max(), 1e-100))

    def _cut(self, axis: str, err: np.ndarray) -> Cut | None:
        if axis not in self._keeps:
            return None
        limit, softness = self.columns[f"{axis}_limit"], self.columns[f"{axis}_softness"]
        side = np.asarray(1.0 if self._keeps[axis] == "above" else -1.0)
        floor = self._floor(axis, limit if axis in self.log else self.columns[axis])
        passing = Measured(np.hypot(err, softness), None, side, floor, axis in self.log)
        return Cut(passing, limit, softness)

    def _refuse_unsupported(self) -> None:
        columns, x_limits = self.columns, bool(self.side("x").any())
        x_kinds = {
            "limits on x": x_limits,
            "asymmetric errors on x": "x_err_high" in columns,
            "Poisson errors": "background" in columns,
        }
        y_kinds = {
            "limits on y": bool(self.side("y").any()),
            "asymmetric errors on y": "y_err_high" in columns,
        }
        correlated = self.coupling is not None
        conflicts: dict[str, tuple[bool, dict[str, Any]]] = {
            "Several predictors": (
                self.predictors > 1,
                {**x_kinds, "log x": "x" in self.log},
            ),
            "Correlated errors": (
                correlated,
                {
                    **x_kinds,
                    "limits on x": correlated and np.any(self.coupling[0] * self.side("x")),
                    "asymmetric errors on y": "y_err_high" in columns,
                    "log axes": bool(self.log),
                    "selection on both x and y": len(self._keeps) == 2,
                },
            ),
            "Poisson errors": ("background" in columns, {"limits on x": x_limits}),
            "x_selection": (self.x_cut is not None, x_kinds),
            "y_selection": (self.y_cut is not None, y_kinds),
        }
        for feature, (used, others) in conflicts.items():
            for other, also in others.items():
                if used and also:
                    raise ValueError(f"{feature} together with {other} is not supported.")


def _width(x: Any) -> int:
    width = 1 if x is None or x.ndim < 2 else x.shape[1]
    if width > MAX_PREDICTORS:
        raise ValueError(
            f"x has shape {np.shape(x)}: {width} predictors, and the limit is {MAX_PREDICTORS}. "
            "It needs one row per object."
        )
    return width
