"""Poisson counts whose mean is Gamma-distributed, or the sum of two such means.

Each Gamma is given by its shape and mean. Everything stays accurate up to `MAX_SHAPE`, at which
a Gamma is a constant for all purposes, so a known background is just a second Gamma.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._math import log_total

MAX_SHAPE = 1e14
TINY = 1e-100  # stands for a mean of zero, keeping logarithms and their gradients finite
NODES = 16


def stirling_error(x: Any) -> Array:
    """Return ln Γ(x) less Stirling's formula, so that differences of ln Γ need not cancel."""
    small = jnp.minimum(x, 8.0)
    r = 1 / jnp.where(x < 8, x + 8, x)
    r2 = r * r
    series = r * (1 / 12 - r2 * (1 / 360 - r2 * (1 / 1260 - r2 * (1 / 1680 - r2 / 1188))))
    pair = small * (small + 7)  # x (x + 1) ... (x + 7), multiplied from the outside in
    rising = pair * (pair + 6) * (pair + 10) * (pair + 12)
    lowered = (small - 0.5) * jnp.log1p(8 / small) - 8 + jnp.log((small + 8) ** 8 / rising)
    return series + jnp.where(x < 8, lowered, 0.0)


def log_rising(shape: Any, n: Any) -> Array:
    """Return ln[Γ(shape + n) / (Γ(shape) shapeⁿ)]."""
    leading = (shape + n - 0.5) * jnp.log1p(n / shape) - n
    return leading + stirling_error(shape + n) - stirling_error(shape)


def log_kernel(n: Any, shape: Any, mean: Any) -> Array:
    """Return the negative binomial's log probability, less `log_rising` and -ln n!."""
    mean = jnp.maximum(mean, TINY)
    return n * jnp.log(mean) - (shape + n) * jnp.log1p(mean / shape)


def log_counts(n: Any, shape: Any, mean: Any) -> Array:
    """Return the negative binomial's log probability."""
    return log_rising(shape, n) - log_rising(1.0, n) + log_kernel(n, shape, mean)


class Split(NamedTuple):
    """Quadrature over how two means share their sum, with the nodes on the first axis."""

    log_terms: Array
    log_constant: Array
    share: Array  # the chance that a count came from the first mean

    def log_kernel(self) -> Array:
        """Return the log probability of the counts, less -ln n!."""
        return self.log_constant + log_total(self.log_terms, 1)

    def first_counts(self, n: Any) -> tuple[Array, Array, Array, Array]:
        """Return the mean, variance and plausible range of the counts from the first mean."""
        weight = jnp.exp(self.log_terms - log_total(self.log_terms, 1))
        centre, spread = n * self.share, n * self.share * (1 - self.share)
        mean = (weight * centre).sum(axis=0)
        variance = (weight * (spread + (centre - mean) ** 2)).sum(axis=0)
        depth = jnp.maximum(jnp.log(weight) + 18, 0)  # nodes of little weight need less margin
        margin = jnp.sqrt(2 * depth * spread) + depth / 3 + 1
        first = jnp.where(depth > 0, centre - margin, n).min(axis=0)
        last = jnp.where(depth > 0, centre + margin, 0).max(axis=0)
        return mean, variance, jnp.maximum(jnp.floor(first), 0), jnp.minimum(jnp.ceil(last), n)


def split(n: Any, first: tuple[Any, Any], second: tuple[Any, Any], level: int) -> Split:
    """Integrate out two Gamma means, each given as (shape, mean), from Poisson counts `n`.

    Scaled to unit rate, the sum of the two is independent of their ratio and integrates in
    closed form. That leaves t, the log of the ratio over its prior value. Its integrand has one
    peak, at the root of a quadratic, and exponential tails, which suits a trapezoid rule in
    asinh((t - peak) / width).
    """
    swap = first[0] > second[0]  # terms cancel cleanly only with the smaller shape first
    a, mean_a, c, mean_c = (
        jnp.where(swap, theirs, ours)
        for ours, theirs in zip(first + second, second + first, strict=True)
    )
    alpha = jnp.maximum(mean_a * a / (a + mean_a), TINY)
    beta = jnp.maximum(mean_c * c / (c + mean_c), TINY)
    t, log_step = _nodes(
        *lax.stop_gradient(jnp.broadcast_arrays(n, a, alpha, c, beta)), level=level
    )

    held = jnp.minimum(t, 200.0)  # further out the integrand is exactly proportional to e^(-ct)
    growth = jnp.expm1(held)
    part = alpha * jnp.where(held < -1, jnp.exp(held), growth + 1)
    log_terms = (
        a * held
        - c * jnp.maximum(t - 200.0, 0)
        + n * jnp.log(part + beta)
        - (n + a + c) * jnp.log1p(a / (a + c) * growth)
        + log_step
    )
    log_constant = (
        0.5 * jnp.log(a * c / (2 * np.pi * (a + c)))
        + stirling_error(a + c)
        - stirling_error(a)
        - stirling_error(c)
        + log_rising(a + c, n)
        - a * jnp.log1p(mean_a / a)
        - c * jnp.log1p(mean_c / c)
    )
    return Split(log_terms, log_constant, jnp.where(swap, beta, part) / (part + beta))


def _nodes(n: Array, a: Array, alpha: Array, c: Array, beta: Array, *, level: int) -> Any:
    middle = alpha - beta + n * (alpha / a - beta / c)
    root = jnp.abs(middle) + jnp.sqrt(middle**2 + 4 * alpha * beta)
    peak = jnp.where(middle > 0, root / (2 * alpha), 2 * beta / root)
    curvature = peak * (
        (n + a + c) * a * c / (a * peak + c) ** 2 - n * alpha * beta / (alpha * peak + beta) ** 2
    )
    width = 1 / jnp.sqrt(jnp.maximum(curvature, 1.0))
    # A tail falls at its shape's rate, or far faster while the counts need that component.
    rest = n * alpha * peak / (alpha * peak + beta)
    depth = 12.0 + 6 * level
    reach = [
        jnp.sqrt(2 * depth) * width + depth / (shape + jnp.where(pull > 2 * depth, pull / 4, 0))
        for shape, pull in ((a, 1 / width**2 - a), (c, jnp.minimum(n - rest, 1 / width**2 - c)))
    ]
    scale = 2 * width
    low, high = -jnp.arcsinh(reach[0] / scale), jnp.arcsinh(reach[1] / scale)
    count = NODES << level
    step = (high - low) / (count - 1)
    grown = jnp.exp(low + step * np.arange(count).reshape(-1, *[1] * n.ndim))
    t = jnp.log(peak) + scale * (grown - 1 / grown) / 2
    return t, jnp.log(scale * step * (grown + 1 / grown) / 2)
