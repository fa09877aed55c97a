"""Shapes for `Regression(curve=...)`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from .. import populations
from .._tree import Tree
from ..catalogs import Pairs
from ..workflow import Prior
from ..workflow.model import Parameter
from .regression.scales import Scales, rough_values
from .shared import require_spread

__all__ = ["BrokenLine", "BrokenPowerLaw", "Line", "Polynomial", "PowerLaw"]

MAX_DEGREE = 10
LEVEL_WIDTH = 10.0  # of default priors on y's level, in units of y's spread
SLOPE_WIDTH = 2.5  # of default priors on slopes, in units of y's spread over x's


class Curve(Tree):
    """A family of curves with default priors. `log` is its default for `Regression(log=)`."""

    log = ""

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        raise NotImplementedError

    def at(self, values: Mapping[str, Any]) -> populations.Line | Callable[[Any], Any]:
        """Return the curve for one set of parameter values."""
        raise NotImplementedError

    def through(self, intercept: Any, slope: Any, scales: Scales) -> dict[str, Any]:
        """Return parameter values that give this line, if there are any."""
        return {}

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.traced + self.static}


class Line(Curve):
    """y = intercept + slope · x."""

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        return _line_parameters("intercept", "slope", scales, scales.x_centre)

    def at(self, values: Mapping[str, Any]) -> populations.Line:
        return populations.Line(values["intercept"], values["slope"])

    def through(self, intercept: Any, slope: Any, scales: Scales) -> dict[str, Any]:
        return {"intercept": intercept, "slope": slope}


class Polynomial(Curve):
    """y = c0 + c1 (x − pivot) + … up to the given degree."""

    traced = ("pivot",)
    static = ("degree",)

    def __init__(self, degree: int, pivot: float = 0.0) -> None:
        if not isinstance(degree, int | np.integer) or not 0 <= degree <= MAX_DEGREE:
            raise ValueError(f"degree must be a whole number up to {MAX_DEGREE}; got {degree!r}.")
        self.degree, self.pivot = int(degree), _finite(pivot)

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        # Far from the data, the lower coefficients must be free to cancel the higher ones.
        distance = 1 + abs(scales.x_centre - self.pivot) / scales.x_spread
        found = {}
        for k in range(self.degree + 1):
            width = (
                LEVEL_WIDTH * scales.y_spread * distance ** (self.degree - k) / scales.x_spread**k
            )
            found[f"c{k}"] = Parameter(Prior("Cauchy", 0 if k else scales.y_centre, width))
        return found

    def at(self, values: Mapping[str, Any]) -> Callable[[Any], Any]:
        def polynomial(x: Any) -> Any:
            y = 0 * x
            for k in reversed(range(self.degree + 1)):
                y = y * (x - self.pivot) + values[f"c{k}"]
            return y

        return polynomial

    def through(self, intercept: Any, slope: Any, scales: Scales) -> dict[str, Any]:
        return {"c0": intercept + slope * self.pivot, "c1": slope}


class PowerLaw(Curve):
    """y = 10^log10_amplitude (x / pivot)^index, with `scatter` in dex.

    Measurements and their errors stay linear, and may be negative.
    """

    traced = ("pivot",)
    log = "xy"

    def __init__(self, pivot: float = 1.0) -> None:
        self.pivot = _finite(pivot)
        if self.pivot <= 0:
            raise ValueError(f"pivot must be positive; got {pivot!r}.")

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        centre = scales.x_centre - np.log10(self.pivot)
        return _line_parameters("log10_amplitude", "index", scales, centre)

    def at(self, values: Mapping[str, Any]) -> populations.Line:
        index = values["index"]
        return populations.Line(values["log10_amplitude"] - index * jnp.log10(self.pivot), index)

    def through(self, intercept: Any, slope: Any, scales: Scales) -> dict[str, Any]:
        return {"log10_amplitude": intercept + slope * np.log10(self.pivot), "index": slope}


class BrokenLine(Curve):
    """Slopes `slope_low` and `slope_high` that meet at (`x_break`, `y_break`)."""

    names = ("x_break", "y_break", "slope_low", "slope_high")

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        slope = Prior("Cauchy", 0, SLOPE_WIDTH * scales.slope)
        level = Prior("Normal", scales.y_centre, LEVEL_WIDTH * scales.y_spread)
        priors = Prior("Uniform", *scales.x_range), level, slope, slope
        return {name: Parameter(prior) for name, prior in zip(self.names, priors, strict=True)}

    def at(self, values: Mapping[str, Any]) -> Callable[[Any], Any]:
        x_break, y_break, low, high = (values[name] for name in self.names)
        return lambda x: y_break + jnp.where(x < x_break, low, high) * (x - x_break)

    def through(self, intercept: Any, slope: Any, scales: Scales) -> dict[str, Any]:
        guesses = scales.x_centre, intercept + slope * scales.x_centre, slope, slope
        return dict(zip(self.names, guesses, strict=True))


class BrokenPowerLaw(BrokenLine):
    """Indices `index_low` and `index_high` that meet at (`log10_x_break`, `log10_y_break`)."""

    names = ("log10_x_break", "log10_y_break", "index_low", "index_high")
    log = "xy"


class Custom(Curve):
    """A user's `function(x, a, b, ...)`, whose further arguments are the parameters."""

    static = ("function", "names")

    def __init__(self, function: Callable[..., Any], priors: Mapping[str, Any]) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(
                "curve must be a function of x and its parameters, or one of zoo.curves such as "
                f"Polynomial(2); got {function!r}."
            )
        arguments = list(inspect.signature(function).parameters.values())
        rest = arguments[1:]
        if not arguments or any(
            p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in rest
        ):
            raise TypeError("A curve must name each of its parameters, as in f(x, a, b).")
        self.function = function
        self.names = tuple(p.name for p in rest if p.default is p.empty or p.name in priors)

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        return dict.fromkeys(self.names, Parameter(None))

    def at(self, values: Mapping[str, Any]) -> Callable[[Any], Any]:
        return lambda x: self.function(x, **{name: values[name] for name in self.names}) + 0 * x


def require_enough_data(
    catalog: Pairs, shape: dict[str, Parameter], priors: Mapping[str, Any], scatter: str
) -> None:
    """Refuse data that leave the curve to priors which were scaled from those same data."""
    free = sum(np.prod(p.shape, dtype=int) for name, p in shape.items() if name not in priors)
    if not free:
        return
    for axis in "xy":
        if np.all(catalog.side(axis) != 0):
            raise ValueError(f"Every {axis} is a limit, so the data do not constrain the slope.")
    detections = np.sum(catalog.side("y") == 0)
    if detections < (needed := free + (scatter not in priors)):
        raise ValueError(
            f"{detections} detections do not constrain the slope: the curve and scatter have "
            f"{needed} free parameters. Fix some, or give them priors."
        )
    if any(name not in priors and name != "intercept" for name in shape):
        require_spread(rough_values(catalog, "x")[0], catalog.columns.labels["x"])


def _line_parameters(level: str, slope: str, scales: Scales, centre: Any) -> dict[str, Parameter]:
    width = LEVEL_WIDTH * scales.y_spread
    return {
        slope: Parameter(Prior("Cauchy", 0, SLOPE_WIDTH * scales.slope), scales.slope.shape),
        level: Parameter(Prior("Normal", scales.y_centre, width, slope=slope, pivot=centre)),
    }


def _finite(pivot: Any) -> np.ndarray:
    if hasattr(pivot, "unit") or np.ndim(pivot) or not np.isfinite(pivot):
        raise ValueError(f"pivot must be one plain number, in the units of x; got {pivot!r}.")
    return np.asarray(pivot, float)
