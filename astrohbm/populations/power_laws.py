"""Power laws, broken power laws and Schechter functions, in any of three scales.

Each is a shape in t = ln(L / knee), for a luminosity, flux or mass L. The catalog's value x is
L itself (`scale="linear"`), log10 L (`"log10"`) or a magnitude (`"mag"`). Bounds and knees are
values of x, and indices are always those of dN/dL.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import softplus

from ..tables import unknown
from .law import Default, Extent, Law
from .quadrature import FAR, Axis, stack

STRETCH = {"linear": 1.0, "log10": float(np.log(10)), "mag": float(-0.4 * np.log(10))}  # dt/du
INDEX = Default("StudentT", (3, -1.5, 3), {"absolute": True}, gap=2)


class Scaled(Law):
    """A subclass gives ln dN/dt as `profile`, and the values of t where it bends as `bends`."""

    pytree_aux_fields = ("scale",)
    like_values = ("low", "high", "knee")
    location: ClassVar[str | None] = "knee"
    needs_bright_bound: ClassVar[bool] = True

    def __init__(self, scale: str, **values: Any) -> None:
        if scale not in STRETCH:
            raise ValueError(unknown("scale", scale, STRETCH))
        self.scale = scale
        super().__init__(values)
        for name in (self._faint, self._bright)[: 1 + self.needs_bright_bound]:
            if (value := self.fixed(name)) is not None and not np.isfinite(value):
                raise ValueError(
                    f"{type(self).__name__} needs a finite {name}, or it may hold infinitely many "
                    "objects. Put the bound beyond all that the survey could detect."
                )
        for name in self.like_values if scale == "linear" else ():
            if (value := self.fixed(name)) is not None and np.asarray(value) <= 0:
                raise ValueError(
                    f"{name} must be positive; got {value}. For logarithms or magnitudes, pass "
                    'scale="log10" or scale="mag".'
                )

    def profile(self, t: Array) -> Array:
        raise NotImplementedError

    def bends(self, faint: Array, bright: Array) -> list[Any]:
        raise NotImplementedError

    def log_shape(self, x: Sequence[Array]) -> Array:
        u = self._u(x[0])
        log_slope = -u if self.scale == "linear" else np.log(abs(STRETCH[self.scale]))
        return self.profile(STRETCH[self.scale] * (u - self._origin)) + log_slope

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        stretch = STRETCH[self.scale]
        knots = stack(*self.bends(*self._ends)) / stretch + self._origin
        low, high = self.values["low"], self.values["high"]
        return Axis(knots if stretch > 0 else knots[::-1], low, high, self.scale == "linear")

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        least = 0.0 if self.scale == "linear" else -np.inf
        found = dict.fromkeys(("low", "high"), Default(low=least))
        found |= {name: INDEX for name in self.values if name.startswith("index")}
        if "knee" in self.values:
            extent = extents[-1].logarithmic() if self.scale == "linear" else extents[-1]
            found["knee"] = self._knee(extent)._replace(
                low=least, gap=np.ptp(extents[-1].quantiles)
            )
        return found

    def bounds(self) -> list[tuple[float, float]]:
        ((low, high),) = super().bounds()
        return [(max(low, 0.0) if self.scale == "linear" else low, high)]

    def shifted(self, names: Sequence[str], t: Any) -> dict[str, Any]:
        """Return these bounds or knees at e^t times the luminosity."""
        values = {name: self.values[name] for name in names if name in self.values}
        if self.scale == "linear":
            factor = np.exp(t) if isinstance(t, float) else jnp.exp(t)
            finite = {
                k: v if isinstance(t, float) else jnp.minimum(v, FAR) for k, v in values.items()
            }
            return {name: value * factor for name, value in finite.items()}
        return {name: value + t / STRETCH[self.scale] for name, value in values.items()}

    def faint_bound(self) -> dict[str, Any]:
        known = self.fixed(self._faint) is not None
        return self.shifted([self._faint], float(-np.log(2))) if known else {}

    def _knee(self, extent: Extent) -> Default:
        """A break beyond the data cannot be placed, so its prior spans them."""
        first, last = extent.quantiles[[0, -1]]
        ends = first - 0.01 * extent.spread, last + 0.01 * extent.spread
        guess = extent.quantiles[30 if self.scale == "mag" else 70]
        if self.scale == "linear":
            return Default("LogUniform", tuple(np.exp(ends)), guess=np.exp(guess))
        return Default("Uniform", ends, guess=guess)

    def _u(self, x: Any) -> Array:
        return jnp.log(jnp.minimum(x, FAR)) if self.scale == "linear" else jnp.clip(x, -FAR, FAR)

    @property
    def _faint(self) -> str:
        return "high" if self.scale == "mag" else "low"

    @property
    def _bright(self) -> str:
        return "low" if self.scale == "mag" else "high"

    @property
    def _origin(self) -> Array:
        return self._u(self.values.get("knee", self.values[self._faint]))

    @property
    def _ends(self) -> tuple[Array, Array]:
        faint, bright = (self._u(self.values[name]) for name in (self._faint, self._bright))
        return STRETCH[self.scale] * (faint - self._origin), STRETCH[self.scale] * (
            bright - self._origin
        )


class PowerLaw(Scaled):
    """dN/dL ∝ L^index, for x between `low` and `high`."""

    location = "index"

    def __init__(self, low: Any, high: Any, *, index: Any = None, scale: str = "linear") -> None:
        super().__init__(scale, low=low, high=high, index=index)

    def profile(self, t: Array) -> Array:
        return (self.values["index"] + 1) * t

    def bends(self, faint: Array, bright: Array) -> list[Any]:
        return [share * bright for share in (0, 0.15, 0.35, 0.65, 1)]

    def log_norm(self, level: int = 1) -> Any:
        width = self._ends[1]
        power = (self.values["index"] + 1) * width
        size = jnp.maximum(jnp.abs(power), 1e-3)
        exact = jnp.maximum(power, 0) + jnp.log(-jnp.expm1(-size) / size)
        return jnp.log(width) + jnp.where(size > 1e-3, exact, power / 2 + power**2 / 24)


class BrokenPowerLaw(Scaled):
    """dN/dL ∝ L^index_low below the `knee` in L, and L^index_high above it."""

    def __init__(
        self,
        low: Any,
        high: Any,
        *,
        index_low: Any = None,
        index_high: Any = None,
        knee: Any = None,
        scale: str = "linear",
    ) -> None:
        Scaled.__init__(
            self, scale, low=low, high=high, index_low=index_low, index_high=index_high, knee=knee
        )

    def profile(self, t: Array) -> Array:
        first, second = self.values["index_low"], self.values["index_high"]
        return (first + 1) * t + (second - first) * self._ramp(t)

    def bends(self, faint: Array, bright: Array) -> list[Any]:
        inner = [jnp.clip(t, faint, bright) for t in self._corner()]
        return [faint, (faint + inner[0]) / 2, *inner, (inner[-1] + bright) / 2, bright]

    def _ramp(self, t: Array) -> Array:
        return jnp.maximum(t, 0)

    def _corner(self) -> list[Any]:
        return [0.0]


class SmoothlyBrokenPowerLaw(BrokenPowerLaw):
    """dN/dL ∝ L^index_low [1 + (L / knee)^(1 / width)]^((index_high − index_low) width)."""

    positive = ("width",)

    def __init__(
        self,
        low: Any,
        high: Any,
        *,
        index_low: Any = None,
        index_high: Any = None,
        knee: Any = None,
        width: Any = None,
        scale: str = "linear",
    ) -> None:
        shape = {"index_low": index_low, "index_high": index_high, "knee": knee, "width": width}
        Scaled.__init__(self, scale, low=low, high=high, **shape)

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        width = Default("LogNormal", (-1, 0.75), {"absolute": True, "nuisance": True}, low=0)
        return super().defaults(extents) | {"width": width}

    def _ramp(self, t: Array) -> Array:
        return self.values["width"] * softplus(t / self.values["width"])

    def _corner(self) -> list[Any]:
        return [side * 4 * self.values["width"] for side in (-1, 0, 1)]


class DoublePowerLaw(BrokenPowerLaw):
    """The quasar form, φ* / [(L / knee)^−(index_low + 1) + (L / knee)^−(index_high + 1)].

    φ* is per unit of x for magnitudes and log10, and otherwise per unit of ln L. An
    `index_high` above `index_low` bends the law upwards, so that the two cannot swap roles.
    """

    @property
    def has_amplitude(self) -> bool:
        return True

    def profile(self, t: Array) -> Array:
        first = self.values["index_low"]
        drop = first - self.values["index_high"]
        sign = jnp.where(drop < 0, -1.0, 1.0)
        return (first + 1) * t - sign * softplus(sign * drop * t) - np.log(abs(STRETCH[self.scale]))

    def _corner(self) -> list[Any]:
        return [-1.5, 0.0, 1.5]


class Schechter(Scaled):
    """dN = φ* (L / knee)^index exp(−L / knee) dL / knee. Only the faint end needs a bound."""

    needs_bright_bound = False

    def __init__(
        self,
        low: Any = -np.inf,
        high: Any = np.inf,
        *,
        index: Any = None,
        knee: Any = None,
        scale: str = "linear",
    ) -> None:
        super().__init__(scale, low=low, high=high, index=index, knee=knee)

    @property
    def has_amplitude(self) -> bool:
        return True

    def profile(self, t: Array) -> Array:
        return (self.values["index"] + 1) * t - jnp.exp(jnp.minimum(t, 60))

    def bends(self, faint: Array, bright: Array) -> list[Any]:
        span = softplus(-faint)  # to L = low + knee
        tail = [jnp.logaddexp(faint, np.log(step)) for step in (4.5, 14, 45)]
        return [faint + share * span for share in (0, 0.25, 0.65, 1)] + tail

    def _knee(self, extent: Extent) -> Default:
        centre = extent.quantiles[10 if self.scale == "mag" else 90]
        if self.scale == "linear":
            return Default("LogNormal", (centre, np.log(10)))
        return Default("Normal", (centre, np.log(10) / abs(STRETCH[self.scale])))


class DoubleSchechter(Schechter):
    """Two Schechter functions with one knee. The second is steeper, with `ratio` times the φ*."""

    positive = ("ratio",)

    def __init__(
        self,
        low: Any = -np.inf,
        high: Any = np.inf,
        *,
        index: Any = None,
        index_steep: Any = None,
        ratio: Any = None,
        knee: Any = None,
        scale: str = "linear",
    ) -> None:
        shape = {"index_steep": index_steep, "index": index, "ratio": ratio, "knee": knee}
        Scaled.__init__(self, scale, low=low, high=high, **shape)

    def profile(self, t: Array) -> Array:
        second = (
            jnp.log(self.values["ratio"]) + (self.values["index_steep"] - self.values["index"]) * t
        )
        return super().profile(t) + softplus(second)

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        absolute = {"absolute": True}
        ordered = Default("HalfNormal", (1.5,), absolute | {"above": "index_steep"}, guess=-0.4)
        return super().defaults(extents) | {
            "index_steep": Default("Normal", (-1.5, 1), absolute, guess=-1.5),
            "index": ordered if "index_steep" in self.free() else INDEX,
            "ratio": Default("LogNormal", (-1, 1.5), absolute, low=0),
        }
