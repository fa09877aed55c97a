"""How one true value is measured, and how to integrate against that likelihood.

On a `log` axis the true value is a base-10 logarithm while the measurement stays linear.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from ..._math import log_total
from ..._tree import Tree
from ..counts import gamma_poisson as gp
from ..normal import LOG_2PI, log_ndtr

FAR = 1e100  # the open end of an interval
LN10 = float(np.log(10))


class Nodes(NamedTuple):
    """Quadrature points on a new first axis, weighted by prior × likelihood × step."""

    log_weight: Any
    point: Any
    step: Any


class Axis(Tree):
    """A likelihood for one true value per object. This base class has measured nothing."""

    static: tuple[str, ...] = ("log",)
    exact = False  # the measurement is the true value
    count = 48  # nodes at level 0
    even = True  # the integrand dies away at both ends, so evenly spaced nodes are best

    def __init__(self, log: bool = False) -> None:
        self.log = log

    @property
    def closed_form(self) -> bool:
        return True

    @property
    def is_normal(self) -> bool:
        """Whether a normal true value is still normal given the measurement."""
        return type(self) is Axis

    def log_like(self, value: Any, true: Array) -> Any:
        """Return ln p(value | true)."""
        return 0.0

    def interval(self, value: Any, sigmas: Any) -> tuple[Any, Any]:
        """Return the true values whose likelihood is within `sigmas` of its best."""
        return -FAR, FAR

    def log_prob(self, value: Any, mean: Any, variance: Any, level: float, det: Any = 1.0) -> Any:
        """Return ln p(value) for a true value ~ Normal(mean, variance), less ½ ln `det`."""
        if type(self) is Axis:
            return -0.5 * jnp.log(det)
        nodes = self.nodes(value, mean, variance, level - 1)  # no curve is left to resolve
        return log_total(nodes.log_weight, 1) - 0.5 * jnp.log(det)

    def posterior(self, value: Any, mean: Any, variance: Any, level: int) -> tuple[Nodes, Any]:
        """Return the true value given `value`, as nodes and a variance about each."""
        if type(self) is Axis:
            return Nodes(np.zeros(()), mean[None], 0.0), variance
        return self.nodes(value, mean, variance, max(level - 1, 0)), 0.0

    def sample(self, key: Array, true: Array) -> Array:
        """Draw a measurement."""
        return 10**true if self.log else true

    def nodes(self, value: Any, mean: Any, variance: Any, level: float) -> Nodes:
        """Cover all the mass of Normal(mean, variance) × likelihood, however far apart they lie."""
        variance = jnp.maximum(variance, jnp.maximum(1e-20 * mean**2, 1e-200))
        fixed, centre, sd = lax.stop_gradient((self, mean, jnp.sqrt(variance)))
        # The peak's χ² is at most that of any trial point. All that matters lies within a fixed
        # χ² of the peak, so inside both the prior's and the likelihood's interval at that depth.
        tension: Any = FAR
        for sigmas in (0.5, 2.0, 6.0, 20.0):
            trial = jnp.clip(centre, *fixed.interval(value, sigmas))
            tension = jnp.minimum(tension, ((trial - centre) / sd) ** 2 + sigmas**2)
        reach = jnp.sqrt(tension + (5.5 + level / 2) ** 2)
        low, high = fixed.interval(value, reach)
        low, high = jnp.maximum(low, centre - reach * sd), jnp.minimum(high, centre + reach * sd)
        width = jnp.maximum(high - low, 1e-150)
        place, share = (
            v.reshape(-1, *[1] * width.ndim)
            for v in unit_rule(int(self.count * 2.0**level), self.even)
        )
        point = low + width * place
        log_prior = -0.5 * ((point - mean) ** 2 / variance + jnp.log(variance) + LOG_2PI)
        log_step = jnp.log(width) + np.log(share)
        return Nodes(log_prior + self.log_like(value, point) + log_step, point, width * share)


class Measured(Axis):
    """Gaussian errors, possibly asymmetric, with upper and lower limits.

    `low` is the error, or with `high` the error bar's reach below the value. `side` is 0 for a
    detection, and -1 or 1 where the measurement fell below or above the value.
    """

    traced = ("low", "high", "side", "floor")
    static = ("log", "exact")

    def __init__(
        self, low: Any, high: Any, side: Any, floor: Any, log: bool, exact: bool = False
    ) -> None:
        self.low, self.high, self.side, self.floor = low, high, side, floor
        self.log, self.exact = log, exact

    @property
    def closed_form(self) -> bool:
        return self.exact or not self.log

    @property
    def is_normal(self) -> bool:
        return self.high is None and self.side is None and not self.log

    @property
    def even(self) -> bool:  # type: ignore[override]
        return self.side is None

    @property
    def count(self) -> int:  # type: ignore[override]
        return 24 if self.even else 40

    def log_like(self, value: Any, true: Array) -> Array:
        low, high = self._widths()
        offset = self._offset(value, true)
        z = jnp.clip(
            offset / (low if self.high is None else jnp.where(offset > 0, high, low)), -FAR, FAR
        )
        return self._censor(-0.5 * (z * z + LOG_2PI) - jnp.log((low + high) / 2), z)

    def interval(self, value: Any, sigmas: Any) -> tuple[Any, Any]:
        below, above = self._widths()
        low, high = value - sigmas * below, value + sigmas * above
        if self.log:  # a negative value is best explained by zero, not by itself
            high = value + jnp.hypot(jnp.minimum(value, 0), sigmas * above)
            low, high = _log10(low), _log10(high)
        if self.side is None:
            return low, high
        return jnp.where(self.side < 0, -FAR, low), jnp.where(self.side > 0, FAR, high)

    def nodes(self, value: Any, mean: Any, variance: Any, level: float) -> Nodes:
        if not self.exact:
            return super().nodes(value, mean, variance, level)
        log_weight = self.log_prob(value, mean, variance, level)
        point = jnp.broadcast_to(_log10(value) if self.log else value, log_weight.shape)
        return Nodes(log_weight[None], point[None], 0.0)

    def log_prob(self, value: Any, mean: Any, variance: Any, level: float, det: Any = 1.0) -> Array:
        if not self.closed_form:
            return super().log_prob(value, mean, variance, level, det)
        offset = mean - (_log10(value) if self.log else value)
        total = variance + self.low**2
        if self.side is None and self.high is None:
            jacobian = jnp.log(LN10 * value) if self.log else 0.0
            return -0.5 * (offset**2 / total + jnp.log(total * det) + LOG_2PI) - jacobian
        z = offset * lax.rsqrt(total)
        if self.high is None:
            detected = -0.5 * (z * z + jnp.log(total) + LOG_2PI)
        else:
            (low, high), variance = self._widths(), jnp.maximum(variance, self.floor**2)
            halves = _half(-offset, variance, low), _half(offset, variance, high)
            detected = jnp.logaddexp(*halves) - jnp.log((low + high) / 2)
        return self._censor(detected, z) - 0.5 * jnp.log(det)

    def posterior(self, value: Any, mean: Any, variance: Any, level: int) -> tuple[Nodes, Any]:
        if not self.is_normal:
            return super().posterior(value, mean, variance, level)
        kept = self.low**2 / (variance + self.low**2)
        log_weight = self.log_prob(value, mean, variance, level)
        return Nodes(log_weight[None], (value + kept * (mean - value))[None], 0.0), kept * variance

    def sample(self, key: Array, true: Array) -> Array:
        noise_key, side_key = jax.random.split(key)
        noise = self.low * jax.random.normal(noise_key, true.shape)
        if self.high is not None:
            size = jnp.abs(jax.random.normal(noise_key, true.shape))
            under = jax.random.uniform(side_key, true.shape) * (self.low + self.high) < self.high
            noise = size * jnp.where(under, -self.high, self.low)
        return super().sample(key, true) + noise

    def _offset(self, value: Any, true: Array) -> Array:
        return (jnp.exp(LN10 * jnp.minimum(true, 100)) if self.log else true) - value

    def _widths(self) -> tuple[Array, Array]:
        low = jnp.maximum(self.low, self.floor)  # quadrature needs some width, however small
        return low, low if self.high is None else jnp.maximum(self.high, self.floor)

    def _censor(self, detected: Array, z: Array) -> Array:
        if self.side is None:
            return detected
        return jnp.where(self.side == 0, detected, log_ndtr(self.side * z))


class Beyond(Measured):
    """The chance that a measurement, whose errors may be asymmetric, falls on `side` of a value."""

    closed_form, count = False, 96

    def log_like(self, value: Any, true: Array) -> Array:
        low, high = self._widths()
        offset = self._offset(value, true)
        width = jnp.where(offset > 0, high, low)
        # The far side of the value is reached only by the tail of one half-normal.
        tail = jnp.log(2 * width / (low + high)) + log_ndtr(-jnp.minimum(abs(offset) / width, FAR))
        return jnp.where(self.side * offset < 0, tail, jnp.log1p(-jnp.exp(tail)))


class Counted(Axis):
    """Poisson counts over a background of the given mean, and Gamma `shape` if it is uncertain."""

    traced = ("shape", "mean")
    static = ("level",)
    log, count = True, 32

    def __init__(self, shape: Any, mean: Any, level: int = 0) -> None:
        self.shape, self.mean, self.level = shape, mean, level

    @property
    def closed_form(self) -> bool:
        return False

    def log_like(self, value: Any, true: Array) -> Array:
        signal = jnp.exp(LN10 * jnp.clip(true, -50, 15))
        if self.shape is None:
            kernel = value * jnp.log(signal + self.mean) - signal - self.mean
        else:
            # The signal is a Gamma of no width, and one fewer doubling suffices for the background.
            parts = (gp.MAX_SHAPE, signal), (self.shape, self.mean)
            kernel = gp.split(value, *parts, max(self.level - 1, 0)).log_kernel()
        return kernel - gammaln(value + 1.0)

    def interval(self, value: Any, sigmas: Any) -> tuple[Any, Any]:
        # Square roots of counts have an error near ½; ⅔ allows for their longer upper tail.
        root, reach = jnp.sqrt(value), sigmas / 1.5
        doubt = 0.0 if self.shape is None else reach / jnp.sqrt(self.shape)
        least, most = self.mean * jnp.maximum(1 - doubt, 0) ** 2, self.mean * (1 + doubt) ** 2
        deficit = jnp.maximum(jnp.sqrt(least) - root, 0)
        high = (root + jnp.hypot(deficit, reach)) ** 2 - least
        return _log10(jnp.maximum(root - reach, 0) ** 2 - most), _log10(high)


def _half(offset: Array, variance: Array, width: Array) -> Array:
    """Return the log of one half of a split normal, of peak 1/√2π, convolved with a normal."""
    total = variance + width**2
    smooth = jnp.log(width) - 0.5 * (offset**2 / total + jnp.log(total) + LOG_2PI)
    return smooth + log_ndtr(offset * width * lax.rsqrt(variance) * lax.rsqrt(total))


def _log10(value: Any) -> Array:
    return jnp.log10(jnp.maximum(value, 1e-300))


def unit_rule(count: int, even: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return midpoint or Gauss-Legendre nodes and weights on (0, 1)."""
    if even:
        return (np.arange(count) + 0.5) / count, np.full(count, 1 / count)
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2
