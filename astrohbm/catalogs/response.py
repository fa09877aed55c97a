"""The measured y of a detected object, given its measured x: what cross-validation predicts."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .axes import Axis, Beyond, Measured, unit_rule
from .normal import log_total

if TYPE_CHECKING:
    from .related import Cut, Joint

SOFT_NODES = 20
SOFT_REACH = 6.5  # of a soft threshold, in units of its softness


class Response:
    """A mixture of normals, measured along `axis` and kept by `cut`."""

    def __init__(self, joint: "Joint", axis: Measured, cut: "Cut | None", level: int) -> None:
        self.joint, self.axis, self.cut, self.level = joint, axis, cut, level

    def log_prob(self, y: Array) -> Array:
        log_prob, axis, cut = self._log(self.axis, y), self.axis, self.cut
        if cut is None:
            return log_prob - self._log(Axis(), None)
        width, passing = jnp.hypot(axis.low, cut.softness), cut.passing
        passing = Measured(width, None, passing.side, passing.floor, axis.log)
        return log_prob + cut.log_kept(y) - self._log(passing, cut.limit)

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

    def sample(self, key: Array, rounds: int) -> Array:
        """Draw measurements, with NaN for objects that `rounds` tries do not detect."""
        joint, cut = self.joint, self.cut
        parts = jnp.broadcast_arrays(joint.log_weight - 0.5 * jnp.log(joint.det), *joint.seen())
        log_weight, mean, variance = (part.reshape(-1, part.shape[-1]) for part in parts)
        running = jnp.cumsum(jnp.exp(log_weight - log_total(log_weight, 1)), axis=0)[:-1]

        def draw(key: Array) -> tuple[Array, Array]:
            noise_key, key = jax.random.split(key)
            which, scatter, luck = jax.random.normal(key, (3, mean.shape[-1]))
            pick = (running < jax.scipy.special.ndtr(which)).sum(axis=0, keepdims=True)
            centre, spread = (jnp.take_along_axis(v, pick, axis=0)[0] for v in (mean, variance))
            return self.axis.sample(noise_key, centre + jnp.sqrt(spread) * scatter), luck

        if cut is None:
            return draw(key)[0]

        def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
            count, out = state
            y, luck = draw(jax.random.fold_in(key, count))
            kept = cut.passing.side * (y - cut.limit) >= cut.softness * luck
            return count + 1, jnp.where(jnp.isnan(out) & kept, y, out)

        start: Any = 0, jnp.full(mean.shape[-1], jnp.nan)
        return lax.while_loop(lambda s: jnp.isnan(s[1]).any() & (s[0] < rounds), attempt, start)[1]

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
            passed = jax.scipy.special.ndtr(margin)
            return (passed + after) / (before + after)

        share = jnp.exp(beyond_y - self._log_beyond(cut.limit + 0 * y, side))
        share = jnp.where(softness > 0, lax.cond(softness.any(), soft, lambda: share), share)
        share = jnp.minimum(share, 1.0)
        return jnp.where(side > 0, 1 - share, share)
