"""The measured y of a detected object, given its measured x: what cross-validation predicts."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from ..._math import log_total
from ..normal import LOG_2PI, log_ndtr
from .axes import Axis, Beyond, Measured, unit_rule

if TYPE_CHECKING:
    from .related import Cut, Joint

SOFT_NODES = 20
SOFT_REACH = 6.5  # of a soft threshold, in units of its softness


class Response:
    """A mixture of normals, measured along `axis` and kept by `cut`."""

    def __init__(self, joint: "Joint", axis: Measured, cut: "Cut | None", level: int) -> None:
        self.joint, self.axis, self.cut, self.level = joint, axis, cut, level

    def log_prob(self, y: Array) -> Array:
        log_prob, cut = self._log(self.axis, y), self.cut
        if cut is None:
            return log_prob - self._log(Axis(), None)
        return log_prob + cut.log_kept(y) - self._log(self._passing(cut), cut.limit)

    def cdf(self, y: Array) -> Array:
        """Return the chance of a measurement under `y`, or 1 where `y` is a lower limit."""
        if self.cut is not None:
            return self._selected_cdf(y, self.cut)
        under = self._under(y)
        return under if self.axis.side is None else jnp.where(self.axis.side > 0, 1.0, under)

    def atom(self, y: Array) -> Array:
        if self.axis.side is None:
            return jnp.zeros(())
        under = self._under(y)
        return jnp.select([self.axis.side < 0, self.axis.side > 0], [under, 1 - under], 0.0)

    def sample(self, key: Array) -> Array:
        """Draw measurements without rejection, however unlikely a detection is."""
        joint, axis, cut = self.joint, self.axis, self.cut
        key, noise_key = jax.random.split(key)
        log_weight = joint.log_weight - 0.5 * jnp.log(joint.det)
        log_weight, mean, variance = jnp.broadcast_arrays(log_weight, *joint.seen())
        which, place, depth, rest = jax.random.normal(key, (4, mean.shape[-1]))
        if cut is None:
            mean, variance = _pick(log_weight, which, mean, variance)
            return axis.sample(noise_key, mean + jnp.sqrt(variance) * rest)
        passing = self._passing(cut)
        if axis.log:
            nodes = passing.nodes(cut.limit, mean, variance, self.level)
            point, step = _pick(log_weight + nodes.log_weight, which, nodes.point, nodes.step)
            mean, variance = 10 ** (point + step * (jnp.exp(log_ndtr(place)) - 0.5)), 0 * point
        else:
            log_weight += passing.log_prob(cut.limit, mean, variance, self.level)
            mean, variance = _pick(log_weight, which, mean, variance)
        # The measurement plus the threshold's own noise is a truncated normal.
        variance += jnp.maximum(axis.low, passing.floor) ** 2
        total = jnp.sqrt(variance + cut.softness**2)
        z = probit(log_ndtr(depth) + log_ndtr(passing.side * (mean - cut.limit) / total))
        y = mean + (jnp.sqrt(variance) * cut.softness * rest - passing.side * z * variance) / total
        return jnp.where(cut.log_kept(y) > -jnp.inf, y, cut.limit)  # rounding may cross the limit

    def _passing(self, cut: "Cut") -> Measured:
        """Return the chance of detection, from the part of the y error that x does not fix."""
        width = jnp.hypot(self.axis.low, cut.softness)
        return Measured(width, None, cut.passing.side, cut.passing.floor, self.axis.log)

    def _log(self, axis: Axis, y: Any) -> Array:
        return self.joint.log_prob(axis, y, self.level)

    def _log_beyond(self, y: Array, side: Any) -> Array:
        """Return the log chance of this x together with a measurement on that side of `y`."""
        axis = self.axis
        if axis.exact and axis.log:
            y = jnp.log10(jnp.maximum(y, 1e-300))
            return self._log(Measured(axis.low, None, side, 0.0, log=False), y)
        if axis.high is None and not axis.log:
            return self._log(Measured(axis.low, None, side, axis.floor, log=False), y)
        return self._log(Beyond(axis.low, axis.high, side, axis.floor, axis.log), y)

    def _under(self, y: Array) -> Array:
        # From both tails, so that each keeps its accuracy under quadrature.
        under, over = (self._log_beyond(y, np.asarray(side)) for side in (-1.0, 1.0))
        return jax.nn.sigmoid(under - over)

    def _selected_cdf(self, y: Array, cut: "Cut") -> Array:
        """A soft threshold is a sharp one at a normally distributed place, so sum over places."""
        side, softness = cut.passing.side, cut.softness + 0 * y
        margin = side * (y - cut.limit) / jnp.maximum(softness, 1e-300)
        margin = jnp.clip(margin, -SOFT_REACH, SOFT_REACH)
        beyond_y = self._log_beyond(y, side)

        def span(low: Any, high: Any) -> Array:
            def add(total: Array, node: Any) -> tuple[Array, None]:
                t = low + (high - low) * node[0]
                beyond = self._log_beyond(cut.limit + side * softness * t, side) - beyond_y
                density = jnp.exp(jnp.minimum(beyond, 600) - 0.5 * t * t) / np.sqrt(2 * np.pi)
                return total + density * (high - low) * node[1], None

            return lax.scan(add, 0 * y, unit_rule(SOFT_NODES << self.level, even=False))[0]

        def soft() -> Array:
            ends = jnp.stack([0 * y - SOFT_REACH, margin, 0 * y + SOFT_REACH])
            before, after = lax.map(lambda pair: span(*pair), (ends[:-1], ends[1:]))
            passed = jnp.exp(log_ndtr(margin))
            return (passed + after) / (before + after)

        share = jnp.exp(beyond_y - self._log_beyond(cut.limit + 0 * y, side))
        share = jnp.where(softness > 0, lax.cond(softness.any(), soft, lambda: share), share)
        share = jnp.minimum(share, 1.0)
        return jnp.where(side > 0, 1 - share, share)


def _pick(log_weight: Array, luck: Array, *parts: Any) -> list[Array]:
    """Choose a component for each object, by a standard normal `luck`, and return its parts."""
    flat = [v.reshape(-1, len(luck)) for v in jnp.broadcast_arrays(log_weight, *parts)]
    if len(flat[0]) == 1:
        return [part[0] for part in flat[1:]]
    running = jnp.cumsum(jnp.exp(flat[0] - log_total(flat[0], 1)), axis=0)[:-1]
    chosen = (running < jnp.exp(log_ndtr(luck))).sum(axis=0, keepdims=True)
    return [jnp.take_along_axis(part, chosen, axis=0)[0] for part in flat[1:]]


def probit(log_p: Array) -> Array:
    """Invert `log_ndtr`, also where the probability itself would underflow."""
    square = -2 * jnp.minimum(log_p, -600) - LOG_2PI
    far = -jnp.sqrt(square - jnp.log(square - jnp.log(square)) - 2 / square)
    return jnp.where(log_p < -600, far, ndtri(jnp.exp(jnp.minimum(log_p, -1e-15))))
