"""Likelihoods of one true value, each with the quadrature rule that resolves it.

Arrays hold the objects on their last axis; one of length 1, or a scalar, is shared by all.
"""

import copy
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammainc, gammaincc, gammaln, ndtr, ndtri

from ..._math import LOG_ZERO
from ..._tree import Tree
from ...populations.quadrature import ORDER, Axis, Rule, lift, panels, stack
from .. import gamma_poisson as gp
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

    def log_likelihood(self, x: Array, shift: Any) -> Array:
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
        return rule.times(self.log_likelihood(rule.x, shift))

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

    def log_likelihood(self, x: Array, shift: Any) -> Array:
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


class Counted(Peaked):
    """Poisson counts. A `tail` of 1 stands for that many or more, and -1 for that many or fewer.

    With `off` counts, `shared` is the Gamma population of backgrounds: its shape, its mean at a
    `relative` exposure of 1, and the power of exposure by which that mean grows.
    """

    traced = ("value", "exposure", "background", "off", "off_ratio", "relative", "shared")
    static = ("tail",)
    off = off_ratio = relative = shared = None

    def __init__(self, value: Any, exposure: Any, background: Any, tail: int = 0) -> None:
        self.value, self.exposure, self.background, self.tail = value, exposure, background, tail

    @property
    def bounded(self) -> bool:
        return not self.tail

    def standardise(self, x: Any) -> Array:
        mean, widening = self._background()
        root = jnp.sqrt(self._exposure * jnp.clip(x, 0, 1e100) + mean + 1e-12)
        return jnp.minimum(2 * (root - jnp.sqrt(self.value)) / widening, 1e12)

    def restore(self, z: Any) -> Array:
        mean, widening = self._background()
        root = jnp.maximum(jnp.sqrt(self.value) + z * widening / 2, 0)
        return (root**2 - mean) / self._exposure

    def log_likelihood(self, x: Array, shift: Any) -> Array:
        n, signal = self.value, self.exposure * jnp.maximum(x, 0)
        if self.off is not None:
            shape, mean = self.population()
            given = shape + self.off, self._background()[0]
            on = gp.split(n + 0 * signal, (gp.MAX_SHAPE, signal), given, 0).log_kernel()
            off = gp.log_rising(shape, self.off) + gp.log_kernel(
                self.off, shape, mean * self.off_ratio
            )
            return on + (off - gammaln(n + 1) - gammaln(self.off + 1))
        mean = jnp.maximum(signal + self.background, gp.TINY)
        if not self.tail:
            return gp.log_kernel(n, gp.MAX_SHAPE, mean) + (
                gp.log_rising(gp.MAX_SHAPE, n) - gammaln(n + 1)
            )
        return jnp.log(jnp.maximum(_tail(n, mean, self.tail), 1e-300))

    def population(self) -> tuple[Any, Any]:
        """Return the shape and mean of each object's background, before its off counts."""
        if self.shared is None:
            raise TypeError("A catalog with off_counts needs background=, a Gamma population.")
        shape, mean, index = self.shared
        return shape, mean * self.relative**index

    def at(self, columns: list[Any]) -> Self:
        return self.replace(value=columns.pop(0), off=None if self.off is None else columns.pop(0))

    def beyond(self, tail: int) -> "Counted":
        if self.off is not None:
            raise NotImplementedError("Counts with off_counts have no CDF under this population.")
        return Counted(self.value + (tail > 0), self.exposure, self.background, tail)

    def measure(self, key: Array, x: Array, cut: "Counted | None") -> list[Array]:
        """Return counts, and any off counts, for true values `x` that passed `cut`."""
        keys, mean = jax.random.split(key, 3), self.exposure * jnp.maximum(x, 0) + self.background
        if self.off is not None:
            shape, level = self.population()
            noise = level / shape * jax.random.gamma(keys[0], shape, x.shape)
            means = mean + noise, noise * self.off_ratio
            return [1.0 * jax.random.poisson(k, m) for k, m in zip(keys[1:], means, strict=True)]
        if cut is None:
            return [1.0 * jax.random.poisson(keys[0], mean)]
        # Find the furthest count whose tail still holds a uniform share of the cut's.
        share = _tail(cut.value, mean, cut.tail) * jax.random.uniform(keys[0], x.shape)
        reach = jnp.abs(mean - cut.value) + 10 * jnp.sqrt(mean) + 30

        def halve(i: Array, n: Array) -> Array:
            trial = n + cut.tail * jnp.ceil(reach / 2.0 ** (i + 1))
            return jnp.where((trial >= 0) & (_tail(trial, mean, cut.tail) > share), trial, n)

        return [
            jax.lax.fori_loop(0, jnp.log2(reach.max()).astype(int) + 3, halve, cut.value + 0 * mean)
        ]

    def features(self) -> list[np.ndarray]:
        columns = [self.background] if self.off is None else [self.off, self.off_ratio]
        exposure = np.log(np.maximum(self.exposure, 1e-9 * np.max(self.exposure) + 1e-100))
        return [exposure, *(np.log1p(column) for column in (self.value, *columns))]

    @property
    def _exposure(self) -> Array:
        return jnp.maximum(self.exposure, gp.TINY)

    def _background(self) -> tuple[Any, Any]:
        """Return the expected background, and how much its uncertainty widens the likelihood."""
        if self.off is None:
            return self.background, 1.0
        shape, mean = self.population()
        mean = mean * (shape + self.off) / (shape + mean * self.off_ratio)
        return mean, jnp.sqrt(1 + mean**2 / (shape + self.off) / (self.value + 1))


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


def _tail(n: Any, mean: Any, side: int) -> Array:
    """Return the Poisson probability of at least (1), or at most (-1), `n` counts."""
    if side < 0:
        return gammaincc(jnp.maximum(n, 0) + 1.0, mean)
    return jnp.where(n > 0, gammainc(jnp.maximum(n, 1.0), mean), 1.0)


def _spread_out(value: np.ndarray, scale: float) -> np.ndarray:
    """Return a coordinate that is logarithmic for values over decades, and is never too narrow."""
    coordinate = np.arcsinh(value / (scale or np.abs(value).max() or 1.0))
    return coordinate / min(1.0, 2 * coordinate.std() or 1.0)
