"""The CDF of Poisson counts whose mean is the sum of two Gammas, each given as (shape, mean).

It holds from a shape of 0.01 to `MAX_SHAPE`, and up to 10⁹ counts, where incomplete beta
functions would not converge.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .gamma_poisson import TINY

MAX_SUMMED = 200
NODES = 48
TILT = np.pi / 8  # of the contour from the vertical: a Gaussian decays only within twice this


def count_cdf(n: Any, first: tuple[Any, Any], second: tuple[Any, Any]) -> Array:
    """Return the chance of at most `n` counts."""
    n, a, mean_a, c, mean_c = jnp.broadcast_arrays(*(1.0 * v for v in (n, *first, *second)))
    gammas = [(a, jnp.maximum(mean_a, TINY) / a), (c, jnp.maximum(mean_c, TINY) / c)]
    few = n <= MAX_SUMMED
    summed = _summed(jnp.where(few, n, 0), gammas)
    return lax.cond(few.all(), lambda: summed, lambda: jnp.where(few, summed, _inverted(n, gammas)))


def _summed(n: Array, gammas: list[tuple[Array, Array]]) -> Array:
    """Add up the probabilities, by a recurrence of positive terms from the generating function."""
    (a, p), (c, q) = ((shape, scale / (1 + scale)) for shape, scale in gammas)
    none = jnp.exp(-sum(shape * jnp.log1p(scale) for shape, scale in gammas))

    def step(k: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, v, total = state
        term = (a * u + c * v) / k
        return p * (u + term), q * (v + term), total + jnp.where(k <= n, term, 0.0)

    total = lax.fori_loop(1, n.max().astype(int) + 1, step, (p * none, q * none, none))[2]
    return jnp.where(n < 0, 0.0, jnp.minimum(total, 1.0))


def _inverted(n: Array, gammas: list[tuple[Array, Array]]) -> Array:
    """Invert the Laplace transform of the mean less a Gamma(n + 1), the time of count n + 1.

    The contour is a hyperbola through the saddle point of the nearer tail.
    """
    lower = n + 1 < sum(shape * scale for shape, scale in gammas)
    pole = 1 / jnp.maximum(jnp.maximum(gammas[0][1], gammas[1][1]), 1e-3)
    end = jnp.where(lower, -1.0, pole)
    factors: list[tuple[Any, Any]] = [*gammas, (n + 1, -1.0)]

    def bisect(i: Array, logit: Array) -> Array:
        s = end / (1 + jnp.exp(-logit))
        slope = sum(shape * scale / (1 - scale * s) for shape, scale in factors) - 1 / s
        return logit - jnp.sign(slope * end) * 16 * 0.5**i

    saddle = end / (1 + jnp.exp(-lax.fori_loop(0, 18, bisect, 0 * n)))
    curvature = sum(k * (scale / (1 - scale * saddle)) ** 2 for k, scale in factors) + saddle**-2
    width = jnp.minimum(lax.rsqrt(curvature), pole - saddle)
    step = jnp.clip(jnp.arcsinh(8 * (1 + saddle) / jnp.sqrt(n + 1) / width), 3, 11) / NODES

    def add(i: Array, total: Array) -> Array:
        grown = jnp.exp((i + 0.5) * step)
        cosh, sinh = (grown + 1 / grown) / 2, (grown - 1 / grown) / 2
        x, y = saddle + width * np.tan(TILT) * (cosh - 1), width * sinh
        log_size = phase = 0.0
        for shape, scale in factors:  # in real parts, since a complex log1p loses small arguments
            u, v = scale * x, scale * y
            log_size -= 0.5 * shape * jnp.log1p(u * (u - 2) + v * v)
            phase += shape * jnp.arctan2(v, 1 - u)
        ratio = lax.complex(np.tan(TILT) * sinh, cosh) / lax.complex(x, y)
        term = jnp.exp(log_size) * (ratio.real * jnp.sin(phase) + ratio.imag * jnp.cos(phase))
        # Far past the saddle's reach, a known background would make the terms grow again.
        return total + jnp.where(y < 30 * (1 + saddle) / jnp.sqrt(n + 1), term, 0.0)

    tail = lax.fori_loop(0, NODES, add, 0 * n) * width * step / np.pi
    return jnp.clip(jnp.where(lower, -tail, 1 - tail), 0, 1)
