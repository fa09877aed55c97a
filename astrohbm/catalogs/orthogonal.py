"""Measured points about a line or plane, with scatter orthogonal to it."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ..populations import Line
from .base import Marginal
from .members import NormalMixture
from .normal import LOG_2PI, Matrix, Vector, dot, log_ndtr
from .replicas import Replica

if TYPE_CHECKING:
    from .pairs import Pairs


class Orthogonal(Marginal):
    """Rows of (x..., y) whose true values lie uniformly along a plane (Robotham & Obreschkow 2015).

    Only the distance from the plane has a proper density, and `log_prob` is that density.
    """

    support = dist.constraints.real_vector
    pytree_data_fields = ("line", "scatter")
    measure = "distances from the plane"  # so its likelihoods do not compare with densities of y

    def __init__(self, catalog: "Pairs", line: Line, scatter: Any) -> None:
        self.catalog, self.line, self.scatter = catalog, line, scatter
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        variance = self.variance()
        return -0.5 * (self._distance(value) ** 2 / variance + jnp.log(variance) + LOG_2PI)

    def cdf(self, value: Any) -> Array:
        return jnp.exp(log_ndtr(self._distance(value) / jnp.sqrt(self.variance())))

    def covariates(self, value: Array) -> dict[str, Array]:
        """Return places along the plane, which unlike the measured x are free of the distance."""
        places = value - self._distance(value)[:, None] * self._away
        return dict(zip(self.catalog.x_names, places.T, strict=False))

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        return {"y": Replica(value[:, -1], self.sample(key)[:, -1])}

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Redraw each object's distance from the plane, keeping its place along it."""
        observed = self.catalog.observed
        distance = jnp.sqrt(self.variance()) * jax.random.normal(
            key, sample_shape + self.batch_shape
        )
        return observed + (distance - self._distance(observed))[..., None] * self._away

    def posterior(self, value: Array) -> dict[str, Any]:
        noise, distance, variance = self._noise, self._distance(value), self.variance()
        found = {}
        for i, name in enumerate([*self.catalog.x_names, "y"]):
            lever = dot(noise[i], self._normal)
            mean = value[:, i] - lever * distance / variance
            spread = jnp.maximum(noise[i][i] - lever**2 / variance, 0) + 0 * mean
            found[name] = NormalMixture(jnp.ones((1, len(mean))), mean[None], spread[None])
        return found

    @property
    def _normal(self) -> Vector:
        size, slope = self.catalog.predictors, self.line.slope
        vector = (
            [-slope, np.ones(())] if size == 1 else [*(-slope[i] for i in range(size)), np.ones(())]
        )
        length = dot(vector, vector) ** 0.5
        return [entry / length for entry in vector]

    @property
    def _noise(self) -> Matrix:
        catalog = self.catalog
        coupling = catalog.coupling or [0.0] * catalog.predictors
        cross = [dot(row, coupling) for row in catalog.x_noise]
        rows = [[*row, entry] for row, entry in zip(catalog.x_noise, cross, strict=True)]
        return [*rows, [*cross, catalog.y_err**2]]

    @property
    def _away(self) -> Array:
        """Return how each point moves per unit distance: aslant, if its errors are not round."""
        normal = self._normal
        parts = (
            dot(row, normal) + self.scatter**2 * n
            for row, n in zip(self._noise, normal, strict=True)
        )
        return jnp.stack(jnp.broadcast_arrays(*(part / self.variance() for part in parts)), -1)

    def variance(self) -> Array:
        """Return that of each distance from the plane. It is in NumPy if the line is."""
        normal = self._normal
        return self.scatter**2 + dot(normal, [dot(row, normal) for row in self._noise])

    def _distance(self, value: Array) -> Array:
        normal = self._normal
        point = [value[..., i] for i in range(len(normal))]
        return dot(normal, point) - normal[-1] * self.line.intercept
