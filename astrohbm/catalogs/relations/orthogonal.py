"""Measured points about a line or plane, with scatter orthogonal to it."""

from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ...populations import Line
from ..base import Marginal
from ..members import NormalMixture
from ..normal import LOG_2PI, Conditioned, Factor, Matrix, Vector, dot, log_ndtr
from ..replicas import Replica
from .errors import inflated

if TYPE_CHECKING:
    from .pairs import Pairs


class Orthogonal(Marginal):
    """Rows of (x..., y) whose true values lie uniformly along a plane (Robotham & Obreschkow 2015).

    Only the distance from the plane has a proper density, and `log_prob` is that density. It
    biases the slope where errors are not round, which `Concentrated` does not.
    """

    support = dist.constraints.real_vector
    pytree_data_fields: ClassVar[tuple[str, ...]] = ("line", "scatter")
    measure = "distances from the plane"  # so its likelihoods do not compare with densities of y

    def __init__(self, catalog: "Pairs", line: Line, scatter: Any) -> None:
        self.catalog, self.line, self.scatter = catalog, line, scatter
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.pointwise(value)

    def pointwise(self, value: Array) -> Array:
        variance = self.variance()
        return -0.5 * (self._distance(value) ** 2 / variance + jnp.log(variance) + LOG_2PI)

    def cdf(self, value: Any) -> Array:
        return jnp.exp(log_ndtr(self._distance(value) / jnp.sqrt(self.variance())))

    def covariates(self, value: Array) -> dict[str, Array]:
        """Return places along the plane, which unlike the measured x are free of the distance."""
        places = value - self._distance(value)[:, None] * self._away
        return dict(zip(self.catalog.x_names, places.T, strict=False))

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        """Keep the places along the plane, since the shape of their distribution biases nothing."""
        return {"y": Replica(value[:, -1], self._redraw(key, ())[:, -1])}

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._redraw(key, sample_shape)

    def _redraw(self, key: Any, sample_shape: tuple[int, ...]) -> Array:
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


class Concentrated(Orthogonal):
    """The same rows, when places along the plane are normal, with coordinates on `plane_axes`.

    A true point is such a place plus `scatter` in every direction. Its spread along the plane
    then exceeds that across it, so the perpendicular plane is not a second solution.
    """

    pytree_data_fields = ("along",)
    measure = "places along the plane and distances from it"

    def __init__(self, catalog: "Pairs", line: Line, scatter: Any, along: Any) -> None:
        size = catalog.predictors
        kind, shape = (dist.Normal, ()) if size == 1 else (dist.MultivariateNormal, (size,))
        if not isinstance(along, kind) or along.shape() != shape:
            raise TypeError(f'along must be one {kind.__name__} of shape {shape}, or "uniform".')
        self.along = along
        super().__init__(catalog, line, scatter)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Factor into distance and place, so that a thin plane loses no digits to a wide one."""
        size, (mean, root) = range(self.catalog.predictors), self._places()
        distance, variance, away = self._distance(value), self.variance(), self._away
        cov, blur = root @ root.T, self._blur
        factor = Factor(
            [
                [cov[i, j] + blur[i][j] - variance * away[..., i] * away[..., j] for j in size]
                for i in size
            ]
        )
        offset = [value[..., i] - distance * away[..., i] - mean[i] for i in size]
        log_volume = sum(jnp.log(pivot) + LOG_2PI for pivot in factor.pivots)
        log_place = jnp.log(self._normal[-1]) - 0.5 * (factor.form(offset, offset) + log_volume)
        return self.pointwise(value) + log_place

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        mean, root = self._places()
        luck = jax.random.normal(key, (2 * len(mean) - 1, *sample_shape, *self.batch_shape))
        factor = Factor(inflated(self._blur, 1e-12))
        parts = [jnp.sqrt(pivot) * z for pivot, z in zip(factor.pivots, luck, strict=False)]
        blur = [dot([*row, 1.0], parts[: i + 1]) for i, row in enumerate(factor.lower)]
        return mean + jnp.moveaxis(luck[len(mean) :], 0, -1) @ root.T + jnp.stack(blur, -1)

    def posterior(self, value: Array) -> dict[str, Any]:
        mean, root = self._places()
        eye = np.eye(len(mean))
        cov = [list(row) for row in root @ root.T + self.scatter**2 * eye]
        given, found = Conditioned(list(mean), cov, list(value.T), self._noise), {}
        for name, unit in zip([*self.catalog.x_names, "y"], map(list, eye), strict=True):
            centre = given.mean(unit)
            spread = jnp.maximum(given.cov(unit, unit), 0) + 0 * centre
            found[name] = NormalMixture(jnp.ones((1, len(centre))), centre[None], spread[None])
        return found

    def _places(self) -> tuple[Array, Array]:
        """Return the mean of the places in (x..., y), and a root of their covariance."""
        axes, along, normal = plane_axes(self.line.slope), self.along, jnp.stack(self._normal)
        root = along.scale_tril if along.event_shape else jnp.reshape(along.scale, (1, 1))
        foot = normal * normal[-1] * self.line.intercept
        return foot + axes @ jnp.atleast_1d(along.loc), axes @ root

    @property
    def _blur(self) -> Matrix:
        """Return the covariance of each measured point about its place."""
        return [
            [entry + self.scatter**2 if i == j else entry for j, entry in enumerate(row)]
            for i, row in enumerate(self._noise)
        ]


def plane_axes(slope: Any) -> Array:
    """Return orthonormal columns that span a plane: the x axes, turned the least way into it."""
    slope = jnp.atleast_1d(slope)
    length = jnp.sqrt(1 + slope @ slope)
    level = np.eye(len(slope)) - jnp.outer(slope, slope) / (length * (1 + length))
    return jnp.vstack([level, slope / length])
