"""Densities that users state beside their data, such as the prior behind posterior samples."""

from typing import Any

import jax
import numpy as np


def density_at(density: Any, points: np.ndarray) -> Any:
    """Evaluate a NumPyro or SciPy distribution, or a function. Anything else passes unchanged.

    `points` has shape (point,) or (point, dimension); a function takes one array per dimension.
    """
    if hasattr(density, "log_prob"):

        def evaluate(x: Any) -> Any:
            x = jax.numpy.where(x == 0, 1e-300, x)  # a positive support leaves zero out
            log_prob = jax.numpy.where(density.support(x), density.log_prob(x), -np.inf)
            return log_prob.reshape(len(x), -1).sum(axis=-1)

        return np.exp(jax.jit(evaluate)(points))
    if hasattr(density, "pdf"):
        return np.reshape(density.pdf(points), (len(points), -1)).prod(axis=-1)
    if callable(density):
        return np.asarray(density(*points.reshape(len(points), -1).T)) + np.zeros(len(points))
    return density
