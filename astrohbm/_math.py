"""Sums of probabilities that are held as logarithms."""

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
