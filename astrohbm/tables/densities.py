"""Densities that users state beside their data, such as the prior behind posterior samples."""

from typing import Any

import jax
import numpy as np


def density_at(density: Any, points: np.ndarray) -> Any:
    """Evaluate a NumPyro or SciPy distribution, or a function. Anything else passes unchanged.

    `points` has shape (point,) or (point, dimension); a function takes one array per dimension.
    """
    try:
        return _evaluated(density, points)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{density!r} does not give one density at each of {len(points):,} points in "
            f"{points[0].size} dimension(s): {error}"
        ) from error


def _evaluated(density: Any, points: np.ndarray) -> Any:
    if hasattr(density, "log_prob"):

        def evaluate(x: Any) -> Any:
            x = jax.numpy.where(x == 0, 1e-300, x)  # a positive support leaves zero out
            log_prob = jax.numpy.where(density.support(x), density.log_prob(x), -np.inf)
            return log_prob.reshape(len(x), -1).sum(axis=-1)

        return np.exp(jax.jit(evaluate)(points))
    if hasattr(density, "pdf"):
        return np.reshape(density.pdf(points), (len(points), -1)).prod(axis=-1)
    if callable(density):
        return np.broadcast_to(density(*points.reshape(len(points), -1).T), len(points)) * 1.0
    return density
