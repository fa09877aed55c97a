"""The likelihood of a flux behind Poisson counts, for any population."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_softmax
from jax.scipy.special import gammainc, gammaincc, gammaln

from ..._math import log_total
from ...populations.quadrature import lift
from ..counts import gamma_poisson as gp
from .measurements import Peaked

BACKGROUNDS = 6  # nodes over a measured background, at level 0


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

    def log_likelihood(self, x: Array, shift: Any = 0.0, level: int = 0) -> Array:
        n, signal = self.value, self.exposure * jnp.maximum(x, 0)
        if self.tail:
            chance = _tail(n, jnp.maximum(signal + self.background, gp.TINY), self.tail)
            return jnp.log(jnp.maximum(chance, 1e-300))
        if self.off is None:
            return _log_kernel(n, signal + self.background) - gammaln(n + 1)
        shape, mean = self.population()
        off = gp.log_counts(self.off, shape, mean * self.off_ratio)
        ratio, log_weight = _gamma_nodes(shape + self.off, BACKGROUNDS << level)
        means = signal + lift(ratio * self._background()[0], signal.ndim + 1)
        on = log_total(_log_kernel(n, means) + lift(log_weight, signal.ndim + 1), 1)
        return on + (off - gammaln(n + 1))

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


def _tail(n: Any, mean: Any, side: int) -> Array:
    """Return the Poisson probability of at least (1), or at most (-1), `n` counts."""
    if side < 0:
        return gammaincc(jnp.maximum(n, 0) + 1.0, mean)
    return jnp.where(n > 0, gammainc(jnp.maximum(n, 1.0), mean), 1.0)


def _log_kernel(n: Any, mean: Any) -> Array:
    return n * jnp.log(jnp.maximum(mean, gp.TINY)) - mean


def _gamma_nodes(shape: Array, count: int) -> tuple[Array, Array]:
    """Return nodes and log weights for a Gamma of mean 1, as (node, object).

    The rule is Gauss-Hermite, in a variable that is close to the Gamma's signed root deviance.
    `gamma_poisson.split` adapts to each flux as well, which is too slow at every node of a flux.
    """
    z, weights = (part[:, None] for part in np.polynomial.hermite_e.hermegauss(count))
    w = z / jnp.sqrt(shape)
    root = jnp.sqrt(w**2 + 9)
    h = (root - w) / 3
    t = (1 - h**2) / 2 - 2 * jnp.log(h)
    log_slope = jnp.log((h**2 + 2) / root)
    log_weight = shape * (t - jnp.expm1(t)) + log_slope + z**2 / 2 + np.log(weights)
    return jnp.exp(t), log_softmax(log_weight, axis=0)
