"""Gaussians along straight segments, in closed form. It is accurate enough in float32."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

ROOT_HALF, ROOT_2PI = 0.5**0.5, 2.5066282746310002
SHORTEST = 0.02  # σ; below this, differences between a segment's ends are lost to rounding


def _geometry(x: Array, y: Array, dx: Array, dy: Array) -> tuple[Array, Array, Array]:
    """Return 1 / a segment's length, how far along it the origin lies, and its length."""
    square = jnp.maximum(dx**2 + dy**2, SHORTEST**2)
    inverse = lax.rsqrt(square)
    return inverse, -(x * dx + y * dy) * inverse, square * inverse


def _inside(centre: Array, length: Array) -> Array:
    """Return the integral of exp(−z² / 2) along the segment."""
    return ROOT_2PI / 2 * (lax.erf(ROOT_HALF * (length - centre)) + lax.erf(ROOT_HALF * centre))


def _lengthened(x: Array, y: Array, dx: Array, dy: Array) -> tuple[Array, Array]:
    """Return the mean with a short segment stretched out of the plane, and what undoes that."""
    inverse, centre, length = _geometry(x, y, dx, dy)
    # This is r² − centre², without its cancellation on long segments.
    closest, added = centre * inverse, jnp.maximum(SHORTEST**2 - dx**2 - dy**2, 0)
    square = (x + closest * dx) ** 2 + (y + closest * dy) ** 2 + closest**2 * added
    mean = jnp.exp(-0.5 * square) * inverse * _inside(centre, length)
    return lax.optimization_barrier(mean), 1 + added / 6


@jax.custom_jvp
def mean_gaussian(x: Array, y: Array, dx: Array, dy: Array) -> Array:
    """Return the mean of exp(−r² / 2) from (x, y) to (x + dx, y + dy)."""
    return jnp.multiply(*_lengthened(x, y, dx, dy))


@mean_gaussian.defjvp
def _mean_gaussian_jvp(primals: Any, tangents: Any) -> tuple[Array, Any]:
    # By moments along the segment, which is far cheaper than differentiating each step.
    x, y, dx, dy = primals
    (inverse, centre, length), (mean, undo) = _geometry(*primals), _lengthened(*primals)
    near = -0.5 * (x**2 + y**2)
    start, end = jnp.exp(near), jnp.exp(near + length * (centre - length / 2))
    first = lax.optimization_barrier(inverse * (centre * mean + inverse * (start - end)))
    second = lax.optimization_barrier(inverse * (centre * first + inverse * (mean - end)))
    slopes = (
        x * mean + dx * first,
        y * mean + dy * first,
        x * first + dx * second,
        y * first + dy * second,
    )
    return undo * mean, -undo * sum(s * t for s, t in zip(slopes, tangents, strict=True))


def mean_cdf(z: Array) -> Array:
    """Return the mean of Φ(z) along each segment."""
    cdf = (1 + lax.erf(ROOT_HALF * z)) / 2
    area, step = z * cdf + jnp.exp(-0.5 * z**2) / ROOT_2PI, jnp.diff(z)
    level = jnp.abs(step) < 1e-4
    return jnp.where(level, cdf[:, 1:], jnp.diff(area) / jnp.where(level, 1.0, step))


def places(x: Array, y: Array, dx: Array, dy: Array) -> tuple[Array, Array]:
    """Return the mean and variance of the place on a segment, from 0 to 1, under that Gaussian."""
    _, centre, length = _geometry(x, y, dx, dy)
    low, high = -centre, length - centre
    inside = lax.optimization_barrier(jnp.abs(_inside(centre, length)) + 1e-9)
    a, b = lax.optimization_barrier([jnp.exp(-0.5 * z**2) / inside for z in (low, high)])
    variance = (1 + low * a - high * b - (a - b) ** 2) / length**2
    return jnp.clip((centre + a - b) / length, 0, 1), jnp.clip(variance, 1e-10, 1 / 12)
