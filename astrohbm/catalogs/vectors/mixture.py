"""A Gaussian mixture seen through each object's projection and errors (Bovy et al. 2011)."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import ndtri

from ..._math import log_total, safe_log
from ..base import Marginal
from ..members import NormalMixture
from ..normal import dot, log_ndtr
from ..replicas import Replica
from .projected import Projected, Rows, coordinates, sparse_dot

if TYPE_CHECKING:
    from .noisy import NoisyVectors

TERMS_AT_ONCE = 2**13  # components × objects whose intermediate arrays stay in the cache


class VectorMixture(Marginal):
    """Rows of measurements, each a mixture of Normal(R mean, R covariance Rᵀ + cov)."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("weights", "means", "covariances")

    def __init__(self, catalog: "NoisyVectors", weights: Any, means: Any, covariances: Any) -> None:
        self.catalog = catalog
        self.weights, self.means, self.covariances = (
            jnp.asarray(part, float) for part in (weights, means, covariances)
        )
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def exact(self) -> bool:
        expansion = self.catalog.expansion
        return expansion is None or len(expansion.centre) != len(self.weights)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if jnp.ndim(value) > 2:
            return jax.vmap(self.log_prob)(value)
        return log_total(self._terms(value)[1], 1) - self.catalog.log_scale(jnp)

    def log_prob_sum(self, value: Any) -> Array:
        """Use the catalog's expansion near its peak, until `fit` finds it too rough."""
        catalog, mixture = self.catalog, (safe_log(self.weights), self.means, self.covariances)

        def whole() -> Array:
            return _total(mixture, catalog.rows(value), None) - catalog.log_stretch(jnp)

        if (few := catalog.expansion) is None or self.exact or self.level:
            return whole()
        rest, near = few.rest(coordinates(*mixture, jnp))
        near &= value is catalog.observed
        return lax.cond(near, lambda: _total(mixture, few.rows, few.weight) + rest, whole)

    def cdf(self, value: Any) -> Array:
        """Pool each measurement's normal score given those before it. These are independent."""
        seen = self._terms(value)[0]
        log_share, total = safe_log(self.weights)[:, None], jnp.zeros(())
        for surprise, pivot, present in zip(
            seen.surprise, seen.factor.pivots, self.catalog.present, strict=True
        ):
            z = surprise / jnp.sqrt(pivot)
            below = (jnp.exp(log_share - log_total(log_share, 1) + log_ndtr(z))).sum(axis=0)
            total += present * ndtri(jnp.clip(below, 1e-300, 1 - 1e-16))
            log_share = log_share - 0.5 * (z * z + jnp.log(pivot))
        count = sum(self.catalog.present)
        return jnp.exp(log_ndtr(total / jnp.sqrt(jnp.maximum(count, 1)))) + self.atom(value) / 2

    def atom(self, value: Array) -> Array:
        return jnp.asarray(sum(self.catalog.present) == 0, float)  # a row of blanks

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        catalog, shape = self.catalog, sample_shape + self.batch_shape
        seen = Projected(self.means, self.covariances, catalog.rows(0 * catalog.observed))
        luck = jax.random.normal(key, (1 + len(catalog.noise), *shape))[..., None, :]
        edges = jnp.cumsum(self.weights)[:-1, None]
        chosen = (jnp.exp(log_ndtr(luck[0])) > edges).sum(axis=-2, keepdims=True)
        member = chosen == np.arange(len(self.weights))[:, None]
        steps, columns = [], []
        for i, (row, lower) in enumerate(zip(catalog.design, seen.factor.lower, strict=True)):
            steps.append(jnp.sqrt(seen.factor.pivots[i]) * luck[1 + i])
            x = sparse_dot(row, seen.mean) + dot([*lower, 1.0], steps)
            columns.append(jnp.where(member, x, 0).sum(-2) * catalog.present[i] * catalog.scale[i])
        return jnp.stack(columns, axis=-1)

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        catalog, new = self.catalog, self.sample(key)
        names = [f"x[{i}]" for i in range(new.shape[1])] if catalog.projected else catalog.names
        return dict(zip(names, map(Replica, value.T, new.T), strict=True))

    def posterior(self, value: Array) -> dict[str, Any]:
        seen, terms = self._terms(value)
        share = jnp.exp(terms - log_total(terms, 1))
        found: dict[str, Any] = {f"component_{k}": row for k, row in enumerate(share)}
        for axis, name in enumerate(self.catalog.names):
            mean, variance = seen.true(axis)
            variance = jnp.broadcast_to(jnp.maximum(variance, 0), share.shape)
            found[name] = NormalMixture(share, mean, variance)
        return found

    def _terms(self, value: Any) -> tuple[Projected, Array]:
        seen = Projected(self.means, self.covariances, self.catalog.rows(value))
        return seen, safe_log(self.weights)[:, None] + seen.log_density(jnp)


def _summed(mixture: Any, rows: Rows, weight: Any, gradient: bool) -> Any:
    """Return ln L and, if asked, its slopes in each component's log weight, mean and covariance."""
    log_weight, mean, cov = mixture
    count = len(rows.value[0])
    pieces = -(-count * len(mean) // TERMS_AT_ONCE)
    size = -(-count // pieces)

    def piece(i: Any) -> Any:
        start = jnp.minimum(i * size, count - size)  # the last piece overlaps the one before
        part, own = jax.tree.map(
            lambda a: lax.dynamic_slice(a, [start], [size]) if a.ndim else a, (rows, weight)
        )
        new = jnp.where(start + jnp.arange(size) >= i * size, 1.0 if own is None else own, 0.0)
        seen = Projected(mean, cov, part)
        terms = log_weight[:, None] + seen.log_density(jnp, one_log=True)
        total = log_total(terms, 1)
        if not gradient:
            return (new * total).sum()
        share = lax.optimization_barrier(new * jnp.exp(terms - total))
        slopes = [(share * slope).sum(axis=1) for slope in [1.0, *seen.slopes()]]
        return (new * total).sum(), jnp.stack(slopes, axis=1)

    if pieces == 1:
        return piece(0)
    return jax.tree.map(lambda parts: parts.sum(axis=0), lax.map(piece, jnp.arange(pieces)))


@jax.custom_jvp
def _total(mixture: Any, rows: Rows, weight: Any) -> Array:
    return _summed(mixture, rows, weight, gradient=False)


@_total.defjvp
def _total_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The closed form keeps no arrays for a backward pass. The catalog is constant."""
    total, slopes = _summed(primals[0], primals[1], primals[2], gradient=True)
    log_weight, mean, cov = tangents[0]
    return total, (slopes * coordinates(log_weight, mean, cov, jnp)).sum()
