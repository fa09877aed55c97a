"""Sums of probabilities that are held as logarithms, and the sizes of padded arrays."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

LOG_ZERO = -1e30  # a finite stand-in, since sums of -inf have NaN gradients


def log_total(log_terms: Array, axes: int) -> Array:
    """Return ln Σ exp over the first `axes` axes."""
    terms = log_terms.reshape(-1, *log_terms.shape[axes:])
    # The barrier has the terms computed once, for both their maximum and their sum. It also keeps
    # XLA's default CPU fusion from a fault that gives NaN (JAX 0.12).
    return terms[0] if len(terms) == 1 else logsumexp(lax.optimization_barrier(terms), axis=0)


def safe_log(value: Array) -> Array:
    """Return ln `value`, or `LOG_ZERO` with a gradient of zero."""
    return jnp.where(value > 0, jnp.log(jnp.where(value > 0, value, 1.0)), LOG_ZERO)


def bucket(size: float, per_octave: int = 2, least_step: int = 1) -> int:
    """Round up to one of a few sizes, so that similar data share compiled code."""
    step = max(least_step, 2 ** int(math.log2(max(size, 1))) // per_octave)
    return max(1, math.ceil(size / step)) * step
