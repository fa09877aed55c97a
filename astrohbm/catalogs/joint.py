"""Objects whose errors are jointly Normal."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr

from .._tree import Tree
from ..tables.covariance import cholesky
from .base import Marginal
from .members import NormalMixture
from .normal import LOG_2PI, Residuals
from .replicas import Replica


class Noise(Tree):
    """A covariance as `root` diag(`variance`) `root`ᵀ, where `root` has a determinant of ±1.

    A 1-D `cov` is a diagonal, and has no `root`. With `rotate`, `root` is orthogonal, so that a
    scatter only adds to `variance`; that costs ten times the Cholesky factor.
    """

    traced = ("root", "inverse", "variance", "diagonal")

    def __init__(self, cov: np.ndarray, rows: np.ndarray, rotate: bool = False) -> None:
        from scipy.linalg.lapack import dtrtri

        self.root: Any = None
        self.inverse: Any = None
        self.variance = self.diagonal = cov if cov.ndim == 1 else np.diag(cov).copy()
        if cov.ndim == 2 and rotate:
            spectrum, self.root = np.linalg.eigh(cov)
            if spectrum[0] < -1e-6 * np.median(self.diagonal):
                raise ValueError("cov must be positive semi-definite.")
            self.variance, self.inverse = np.maximum(spectrum, 0), self.root.T
        elif cov.ndim == 2:
            root = cholesky(cov, rows)
            self.variance, self.root = np.diag(root) ** 2, root / np.diag(root)
            self.inverse = dtrtri(self.root, lower=True)[0]

    def reduce(self, values: Any) -> Any:
        """Return columns of values in coordinates whose errors are independent."""
        return values if self.inverse is None else self.inverse @ values


class JointNormal(Marginal):
    """Every object's value as one multivariate Normal about `curve`. Observe it in no plate.

    The catalog has a `noise`. A `scatter` adds to each true value independently.
    """

    support = dist.constraints.real_vector
    pytree_data_fields: ClassVar[tuple[str, ...]] = ("scatter",)
    member = "value"

    def __init__(self, catalog: Any, scatter: Any = None) -> None:
        self.catalog, self.scatter = catalog, scatter
        super().__init__((), catalog.observed.shape, validate_args=False)

    def curve(self) -> Any:
        """Return the mean of the true values."""
        raise NotImplementedError

    def moved(self) -> Any:
        """Return the part of the errors that is not integrated out."""
        return 0.0

    def residual(self, value: Any) -> tuple[Any, Any]:
        """Return each object's distance from the curve, and its variance."""
        return value - self.moved() - self.curve(), self.catalog.noise.diagonal + self._extra()

    def reduced(self, value: Array) -> Array:
        return self.catalog.noise.reduce(self.residual(value)[0])

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if jnp.ndim(value) > 1:
            return jax.lax.map(self.log_prob, value)
        variance = self.catalog.noise.variance + self._extra()
        return -0.5 * jnp.sum(self.reduced(value) ** 2 / variance + jnp.log(variance) + LOG_2PI)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        noise = self.catalog.noise
        draws = jax.random.normal(key, (*sample_shape, len(self.catalog)))
        draws *= jnp.sqrt(noise.variance + self._extra())
        return self.curve() + self.moved() + (draws if noise.root is None else draws @ noise.root.T)

    def pointwise(self, value: Array) -> Array:
        pull, precision = self._given_the_others(value)
        return -0.5 * (pull**2 / precision - jnp.log(precision) + LOG_2PI)

    def cdf(self, value: Any) -> Array:
        pull, precision = self._given_the_others(value)
        return ndtr(pull / jnp.sqrt(precision))

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        return {self.member: Replica(value, self.sample(key))}

    def residuals(self, value: Array) -> Residuals | None:
        """Return the form in which correlated objects can be held out together."""
        noise = self.catalog.noise
        if noise.inverse is None:
            return None
        weight = 1 / (noise.variance + self._extra())
        return Residuals(self.residual(value)[0], noise.inverse.T, weight)

    def posterior(self, value: Array) -> dict[str, Any]:
        mean, variance = self.curve(), jnp.zeros(len(self.catalog))
        if self.scatter is not None:
            (pull, precision), extra = self._given_the_others(value), self._extra()
            mean, variance = mean + extra * pull, jnp.maximum(extra - extra**2 * precision, 0)
        true = NormalMixture(jnp.ones_like(mean)[None], mean[None], variance[None])
        return {self.member: true, "residual": self.residual(value)[0]}

    def _extra(self) -> Any:
        return 0.0 if self.scatter is None else self.scatter**2

    def _given_the_others(self, value: Array) -> tuple[Array, Array]:
        """Return C⁻¹ r and the diagonal of C⁻¹, which give each object's exact conditional."""
        noise = self.catalog.noise
        weight = 1 / (noise.variance + self._extra())
        pull = self.reduced(value) * weight
        if noise.inverse is None:
            return pull, weight
        return pull @ noise.inverse, (weight[:, None] * noise.inverse**2).sum(axis=0)
