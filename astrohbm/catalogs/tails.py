"""Normal distributions that are cut off, or that have an exponential tail."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from scipy import special

from .._tree import Tree
from ..selection import Threshold
from ..tables import Columns
from .members import Member
from .normal import LOG_2PI, log_ndtr

FAR = -25.0  # below this many sd, tails are taken from their asymptotic series


@jax.custom_jvp
def log_mills(t: Array) -> Array:
    """Return t²/2 + ln Φ(t), without the cancellation of those terms in the lower tail."""
    far, r = t < FAR, 1 / jnp.minimum(t, FAR)
    series = -r * (1 - r**2 * (1 - 3 * r**2 * (1 - 5 * r**2 * (1 - 7 * r**2))))
    near = 0.5 * lax.erfc(-t / np.sqrt(2))
    return jnp.log(jnp.where(far, series / np.sqrt(2 * np.pi), near)) + jnp.where(far, 0, t * t / 2)


@log_mills.defjvp
def _log_mills_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = log_mills(*primals)
    return value, _positive_mean(*primals, value, jnp) * tangents[0]


def positive_moments(t: Any, xp: Any) -> tuple[Any, Any]:
    """Return the mean and variance of Normal(t, 1) cut to positive values, in NumPy or JAX."""
    near = xp.maximum(t, FAR)
    mills = log_mills(near) if xp is jnp else near**2 / 2 + special.log_ndtr(near)
    mean, r2 = _positive_mean(t, mills, xp), 1 / xp.minimum(t, FAR) ** 2
    return mean, xp.where(t < FAR, r2 * (1 - 6 * r2 + 50 * r2**2), 1 - mean * (mean - t))


def positive_draw(key: Array, t: Array) -> Array:
    """Draw from Normal(t, 1) cut to positive values, however far out the cut is."""
    uniform = jax.random.uniform(key, t.shape, minval=1e-16)
    near = t - ndtri(uniform * jnp.exp(log_ndtr(jnp.maximum(t, FAR))))
    far = -2 * jnp.log(uniform) / (jnp.sqrt(t * t - 2 * jnp.log(uniform)) - jnp.minimum(t, FAR))
    return jnp.maximum(jnp.where(t < FAR, far, near), 0)


def log_tailed_cdf(u: Array, tail: Array) -> Array:
    """Return ln P(Normal(0, 1) + Exponential(mean = tail) < u)."""
    u = jnp.minimum(u, 10 + 40 * tail)  # certain already, and u² would swamp the rest
    mills = log_mills(u)
    lost = jnp.minimum(log_mills(u - 1 / tail) - mills, -1e-15)
    return mills - u * u / 2 + jnp.log(-jnp.expm1(lost))


class Limit(Tree):
    """A measured y is kept with probability Φ(side × (value − y) / softness)."""

    traced = ("value", "softness")
    static = ("side",)

    def __init__(self, value: Any, softness: Any, side: int) -> None:
        self.value, self.softness, self.side = value, softness, side

    @classmethod
    def of(cls, columns: Columns, axis: str, keep: str) -> "Limit":
        """Return the limit that `errors.add_threshold` read."""
        side = 1 if keep == "below" else -1
        return cls(columns[f"{axis}_limit"], columns[f"{axis}_softness"], side)

    def threshold(self, kind: type[Threshold] = Threshold) -> Threshold:
        keep = "below" if self.side > 0 else "above"
        return kind(self.value, keep=keep, softness=self.softness)

    def moved(self, by: Any) -> "Limit":
        return Limit(self.value + by, self.softness, self.side)

    def log_kept(self, y: Any) -> Array:
        """Return ln P(kept | y)."""
        margin, soft = self.side * (self.value - y), self.softness > 0
        smooth = log_ndtr(margin / jnp.where(soft, self.softness, 1.0))
        return jnp.where(soft, smooth, jnp.where(margin < 0, -jnp.inf, 0.0))

    def log_chance(self, mean: Any, variance: Any, tail: Any = None) -> Array:
        """Return ln P(kept) of a Normal y, plus an Exponential of mean `tail` towards the limit."""
        scale = lax.rsqrt(variance + self.softness**2)
        u = self.side * (self.value - mean) * scale
        return log_ndtr(u) if tail is None else log_tailed_cdf(u, tail * scale)

    def condition(
        self, key: Array, noise: Array, mean: Any, variance: Any, tail: Any = None
    ) -> tuple[Array, Any]:
        """Turn a draw `noise` of y − mean into that of a kept object, exactly.

        Return a pull, which moves each jointly Normal variable by its covariance with y times
        that pull; and a draw of the exponential part.
        """
        keys, sd = jax.random.split(key, 3), jnp.sqrt(variance + self.softness**2)
        u = self.side * (self.value - mean) / sd
        free = (self.side * noise + self.softness * jax.random.normal(keys[0], noise.shape)) / sd
        if tail is None:
            return self.side * (u - positive_draw(keys[1], u) - free) / sd, 0.0
        tail = tail / sd
        goal = log_tailed_cdf(u, tail) - jax.random.exponential(keys[1], u.shape)

        def halve(_: Any, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            short = log_tailed_cdf(middle, tail) < goal
            return jnp.where(short, middle, ends[0]), jnp.where(short, ends[1], middle)

        ends = jnp.minimum(u, 0) - 9, jnp.minimum(u, 9 + 40 * tail)
        total = lax.fori_loop(0, 30, halve, ends)[0]
        extra = positive_draw(keys[2], total - 1 / tail)
        return self.side * (total - extra - free) / sd, extra * sd


class PositiveMixture(Member):
    """Components along the first axis, each `scale` × Normal(t, 1) cut to positive values."""

    traced = ("weight", "t", "scale")
    positive = True

    def __init__(self, weight: Any, t: Any, scale: Any) -> None:
        self.weight, self.t, self.scale = weight, t, scale

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = positive_moments(self.t, np)
        mean, variance = mean * self.scale, variance * self.scale**2
        total = (self.weight * mean).sum(axis=1)
        return total, (self.weight * (variance + (mean - total[:, None]) ** 2)).sum(axis=1)

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, whole = np.exp(x) / self.scale, special.log_ndtr(self.t)
        below = -np.expm1(special.log_ndtr(self.t - value) - whole)
        density = value * np.exp(-0.5 * ((self.t - value) ** 2 + LOG_2PI) - whole)
        return (self.weight * below).sum(axis=1), (self.weight * density).sum(axis=1)


def _positive_mean(t: Any, mills: Any, xp: Any) -> Any:
    r = 1 / xp.minimum(t, FAR)
    series = -r * (1 - r**2 * (2 - r**2 * (10 - 74 * r**2)))
    return xp.where(t < FAR, series, t + xp.exp(-mills - LOG_2PI / 2))
