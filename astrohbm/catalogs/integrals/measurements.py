"""Likelihoods of one true value, each with the quadrature rule that resolves it.

Arrays hold the objects on their last axis; one of length 1, or a scalar, is shared by all.
"""

import copy
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from ..._math import LOG_ZERO
from ..._tree import Tree
from ...populations.quadrature import ORDER, Axis, Rule, lift, panels, stack
from ..normal import LOG_2PI, log_ndtr

LN10 = float(np.log(10))
# On a log axis, no knot falls below this fraction of the next, so that panels near zero stay short.
STEPS = (0.02, 0.2, 0.3, 0.3)


class Resolution(NamedTuple):
    """How finely to integrate. `lean` rules, for several noisy dimensions, span only errors."""

    level: int
    lean: bool = False


class Measurement(Tree):
    """It says nothing of the value; subclasses do."""

    noisy = True

    def rule(self, axis: Axis, fine: Resolution, ndim: int, shift: Any = 0.0) -> Rule:
        return panels(axis, ORDER << fine.level, ndim)

    def take(self, index: Any) -> Self:
        """Return these objects' likelihoods."""
        return jax.tree.map(lambda a: a[..., index] if a.ndim and a.shape[-1] > 1 else a, self)

    def at(self, columns: list[Any]) -> Self:
        """Return the likelihoods of other measurements, taken from the front of `columns`."""
        return self

    def features(self) -> list[np.ndarray] | None:
        """Return numbers of which each object's integral is a smooth function, if there are any.

        Boolean ones sort the objects into kinds.
        """
        return []

    def replace(self, **fields: Any) -> Self:
        new = copy.copy(self)
        vars(new).update(fields)
        return new


class Known(Measurement):
    """A value with no error."""

    traced = ("value",)
    noisy = False

    def __init__(self, value: Any) -> None:
        self.value = value

    def rule(self, axis: Axis, fine: Resolution, ndim: int, shift: Any = 0.0) -> Rule:
        x, inside = axis.confine(self.value.reshape(*[1] * (ndim - 1), -1))
        return Rule(x, jnp.where(inside, 0.0, LOG_ZERO))

    def at(self, columns: list[Any]) -> Self:
        return self.replace(value=columns.pop(0))

    def beyond(self, tail: int) -> "Noisy":
        return Noisy(self.value, jnp.zeros(()), tail=tail)

    def features(self) -> list[np.ndarray]:
        return [_spread_out(self.value, np.quantile(np.abs(self.value), 0.1))]


class Peaked(Measurement):
    """A likelihood that falls about as exp(-z²/2), for a standardised z that rises with x."""

    def standardise(self, x: Any) -> Array:
        raise NotImplementedError

    def restore(self, z: Any) -> Array:
        raise NotImplementedError

    def log_likelihood(self, x: Array, shift: Any = 0.0, level: int = 0) -> Array:
        raise NotImplementedError

    def rule(self, axis: Axis, fine: Resolution, ndim: int, shift: Any = 0.0) -> Rule:
        # Where the peak is outside the support, the likelihood falls faster from the nearest edge.
        low, high = (self.standardise(end) - shift for end in (axis.low, axis.high))
        nearest = jnp.clip(0.0, low, high)
        lean = fine.lean and not getattr(self, "tail", 0)
        reaches = [5.0 + fine.level] if lean else [3.0, 7.0]
        outer = [jnp.hypot(nearest, reach) for reach in reaches]
        middle = nearest * jnp.sqrt(1 + 2 / (1 + nearest**2))
        knots = [self.restore(z + shift) for z in (*(-z for z in outer[::-1]), middle, *outer)]
        if axis.log:
            for i, step in list(enumerate((1e-3, 0.1) if lean else STEPS))[::-1]:
                knots[i] = jnp.maximum(knots[i], step * knots[i + 1])
        rule = panels(axis, ORDER << fine.level, ndim, stack(*knots), alone=lean and self.bounded)
        return rule.times(self.log_likelihood(rule.x, shift, fine.level))

    @property
    def bounded(self) -> bool:
        """Whether the likelihood falls to nothing on both sides."""
        return True


class Noisy(Peaked):
    """A value with a Gaussian error, which is in dex if `log`.

    A value at its `floor` or `ceiling` is a limit: the measurement fell there or beyond. A `tail`
    of 1 or -1 makes every value such a limit, from below or above.
    """

    traced = ("value", "err", "floor", "ceiling")
    static = ("log", "tail")

    def __init__(
        self,
        value: Any,
        err: Any,
        log: bool = False,
        floor: Any = None,
        ceiling: Any = None,
        tail: int = 0,
    ) -> None:
        self.value, self.err, self.floor, self.ceiling = value, err, floor, ceiling
        self.log, self.tail = log, tail

    @property
    def bounded(self) -> bool:
        return self.floor is None and not self.tail

    @property
    def side(self) -> Any:
        """1 for a lower limit, -1 for an upper limit, and 0 for a measurement."""
        if self.floor is None:
            return self.tail
        return 1 * (self.value >= self.ceiling) - (self.value <= self.floor)

    def scaled(self, x: Any) -> Array:
        """Return x in the scale in which errors are Gaussian."""
        return jnp.log10(jnp.clip(x, 1e-100, 1e100)) if self.log else jnp.clip(x, -1e100, 1e100)

    def standardise(self, x: Any) -> Array:
        return jnp.clip((self.scaled(x) - self.scaled(self.value)) / self.sd, -1e12, 1e12)

    def restore(self, z: Any) -> Array:
        return (
            self.value * 10 ** jnp.clip(z * self.sd, -99, 99)
            if self.log
            else self.value + z * self.sd
        )

    @property
    def sd(self) -> Array:
        """The error, or a trace of one for a sharp limit."""
        return jnp.maximum(self.err, 1e-13 * (1.0 if self.log else jnp.abs(self.value)) + 1e-100)

    def log_likelihood(self, x: Array, shift: Any = 0.0, level: int = 0) -> Array:
        return self.log_normal(self.standardise(x) - shift, self.sd)

    def log_normal(self, z: Array, sd: Any) -> Array:
        """Return the likelihood when the mean lies `z` times `sd` above the value."""
        if self.tail:
            return log_ndtr(self.tail * z)
        density = -0.5 * (z * z + LOG_2PI) - jnp.log(sd * (self.value * LN10 if self.log else 1))
        return (
            density
            if self.floor is None
            else jnp.where(self.side, log_ndtr(self.side * z), density)
        )

    def at(self, columns: list[Any]) -> Self:
        return self.replace(value=columns.pop(0))

    def beyond(self, tail: int) -> "Noisy":
        """Return the chance of a measurement above (1) or below (-1) each value."""
        return Noisy(self.value, self.err, self.log, tail=tail)

    def measure(self, key: Array, x: Array, cut: "Noisy | None") -> Array:
        """Return standard normal noise for true values `x`, given that they passed `cut`."""
        first, second = jax.random.split(key)
        noise = jax.random.normal(first, x.shape)
        if cut is None:
            return noise
        # The cut sees this error plus its own softness; their sum is truncated.
        chance = jnp.maximum(ndtr(cut.tail * cut.standardise(x)), 1e-280)
        total = -cut.tail * ndtri(chance * jax.random.uniform(second, x.shape, minval=1e-16))
        share = jnp.minimum(self.sd / cut.sd, 1)
        return share * total + jnp.sqrt(1 - share**2) * noise

    def features(self) -> list[np.ndarray]:
        err = np.maximum(self.err, 1e-6 * np.max(self.err) + 1e-100)
        value = np.log(self.value) if self.log else _spread_out(self.value, 2 * np.median(err))
        kinds = [] if self.floor is None else [self.side > 0, self.side < 0]
        return [value, np.log(err), *kinds]


class Between(Measurement):
    """A likelihood of 1 between two values: a tile of an efficiency, or a bin of a plot."""

    traced = ("low", "high")

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high

    def rule(self, axis: Axis, fine: Resolution, ndim: int, shift: Any = 0.0) -> Rule:
        order = (2 if fine.lean else ORDER) << fine.level
        return panels(axis, order, ndim, stack(self.low, self.high), within=True, alone=fine.lean)


class Lattice(Measurement):
    """The knots of a table. Beyond them the table is zero, or if it `holds`, constant."""

    traced = ("grid",)
    static = ("holds",)

    def __init__(self, grid: Any, holds: bool = False) -> None:
        self.grid, self.holds = grid, holds

    def rule(self, axis: Axis, fine: Resolution, ndim: int, shift: Any = 0.0) -> Rule:
        order = (2 if len(self.grid) > 16 else 4) + self.holds
        return panels(axis, order << fine.level, ndim, lift(self.grid, ndim), within=not self.holds)

    def take(self, index: Any) -> Self:
        return self

    def at(self, columns: list[Any]) -> Self:
        columns.pop(0)  # a placeholder
        return self

    def features(self) -> None:
        return None


def _spread_out(value: np.ndarray, scale: float) -> np.ndarray:
    """Return a coordinate that is logarithmic for values over decades, and is never too narrow."""
    coordinate = np.arcsinh(value / (scale or np.abs(value).max() or 1.0))
    return coordinate / min(1.0, 2 * coordinate.std() or 1.0)
