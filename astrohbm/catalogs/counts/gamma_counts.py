"""Counts from a Gamma population of fluxes, which integrates out in closed form or nearly."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ..base import Marginal
from ..members import Gamma, SplitGamma
from ..replicas import Replica
from . import gamma_poisson as gp
from .tails import count_cdf


class _Counts(NamedTuple):
    """Counts from a sum of Gammas. JAX's samplers for both take longer to compile than a fit."""

    shape: Any
    mean: Any

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        mean = rng.gamma(self.shape, self.mean / self.shape).sum(axis=-2)
        return 1.0 * rng.poisson(np.minimum(mean, 1e15))


class PoissonGamma(Marginal):
    """Counts, or (counts, off_counts), with fluxes and backgrounds integrated out."""

    pytree_data_fields = ("flux", "background")

    def __init__(self, catalog: Any, flux: dist.Gamma, background: dist.Gamma | None) -> None:
        self.catalog, self.flux, self.background = catalog, flux, background
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return dist.constraints.independent(dist.constraints.nonnegative_integer, self.event_dim)

    @property
    def exact(self) -> bool:
        return self.background is None and self.catalog.background is None

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        catalog = self.catalog
        shapes = [gamma.concentration for gamma in (self.flux, self.background) if gamma]
        others = [self._source[1], catalog.background, catalog.off_ratio]
        others += [self.background and self.background.rate]

        def once_per_row(term: Any, inputs: list[Any]) -> Array:
            if value is not catalog.observed or any(
                jnp.size(v) > 1 for v in inputs if v is not None
            ):
                return term(value)
            table = lax.optimization_barrier(term(catalog.distinct))  # or XLA redoes it per object
            return table.at[catalog.index].get(mode="promise_in_bounds")

        return once_per_row(self._log_coefficient, shapes) + once_per_row(
            self._log_kernel, shapes + others
        )

    def pointwise(self, value: Array) -> Array:
        if self.background is None:
            return self.log_prob(value)
        off = log_off_counts(self.background, value[..., 1], self.catalog.off_ratio)
        return self.log_prob(value) - off

    def cdf(self, value: Any) -> Array:
        counts = value if self.background is None else value[..., 0]
        return count_cdf(counts, self._source, (1, 0) if self.exact else self._background(value))

    def atom(self, value: Array) -> Array:
        return jnp.exp(self.pointwise(value))

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        def drawn(*gammas: tuple[Any, Any]) -> _Counts:
            return _Counts(
                *(
                    jnp.stack([v + jnp.zeros(len(value)) for v in part])
                    for part in zip(*gammas, strict=True)
                )
            )

        if type(self).sample is not PoissonGamma.sample:  # a subclass with another population
            columns = (jnp.reshape(rows, (len(value), -1)).T for rows in (value, self.sample(key)))
            return dict(zip(("counts", "off_counts"), map(Replica, *columns), strict=False))
        if self.background is None:
            others = [] if self.exact else [self._background(value)]
            return {"counts": Replica(value, drawn(self._source, *others))}
        shape, mean = gamma_parameters(self.background)
        return {
            "counts": Replica(value[:, 0], drawn(self._source, (shape, mean))),
            "off_counts": Replica(value[:, 1], drawn((shape, mean * self.catalog.off_ratio))),
        }

    def covariates(self, value: Array) -> dict[str, Array]:
        found = {"exposure": self.catalog.exposure}
        if not self.exact:
            found["background"] = self._background(value)[1]
        if (given := self.catalog.covariates) is not None:
            columns = jnp.reshape(given, (len(value), -1)).T
            found |= {f"covariates{i if given.ndim > 1 else ''}": c for i, c in enumerate(columns)}
        return found

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys, size = jax.random.split(key, 3), sample_shape + self.batch_shape
        shape, mean = self._source
        rate = mean / shape * jax.random.gamma(keys[0], shape, size)
        if self.background is not None:
            shape, mean = gamma_parameters(self.background)
            noise = mean / shape * jax.random.gamma(keys[1], shape, size)
            rate = jnp.stack([rate + noise, noise * self.catalog.off_ratio], axis=-1)
        elif self.catalog.background is not None:
            rate += self.catalog.background
        return jax.random.poisson(keys[2], rate).astype(float)

    def posterior(self, value: Array) -> dict[str, Any]:
        shape, mean = gamma_parameters(self.flux)
        rate = shape / jnp.maximum(mean, gp.TINY) + self.catalog.exposure
        if self.exact:
            return {"flux": Gamma(*jnp.broadcast_arrays(shape + value, rate))}
        counts = value if self.background is None else value[..., 0]
        other_shape, other_mean = self._background(value)
        expected, spread, first, last = self._split(value, self.level + 1).first_counts(counts)
        source = jnp.maximum(self.catalog.exposure / rate, gp.TINY)
        fields = {
            "shape": shape,
            "rate": rate,
            "counts": counts,
            "other_shape": other_shape,
            "odds": source * (1 + other_shape / jnp.maximum(other_mean, gp.TINY)),
            "first": first,
            "last": last,
            "mean": (shape + expected) / rate,
            "variance": (shape + expected + spread) / rate**2,
        }
        full = {name: jnp.broadcast_to(field, counts.shape) for name, field in fields.items()}
        return {"flux": SplitGamma(**full)}

    @property
    def _source(self) -> tuple[Any, Any]:
        shape, mean = gamma_parameters(self.flux)
        return shape, mean * self.catalog.exposure

    def _background(self, value: Array) -> tuple[Any, Any]:
        if self.background is None:
            return gp.MAX_SHAPE, self.catalog.background
        return given_off_counts(self.background, value[..., 1], self.catalog.off_ratio)

    def _split(self, value: Array, level: int | None = None) -> gp.Split:
        counts = value if self.background is None else value[..., 0]
        level = self.level if level is None else level
        return gp.split(counts, self._source, self._background(value), level)

    def _log_coefficient(self, value: Array) -> Array:
        """The part of the log probability that depends only on the counts and the shapes."""
        log_factorial = gp.log_rising(1.0, value if self.background is None else value[..., 0])
        if self.exact:
            return gp.log_rising(self._source[0], value) - log_factorial
        if self.background is None:
            return -log_factorial
        return _off_coefficient(self.background, value[..., 1]) - log_factorial

    def _log_kernel(self, value: Array) -> Array:
        if self.exact:
            return gp.log_kernel(value, *self._source)
        log_kernel = self._split(value).log_kernel()
        if self.background is None:
            return log_kernel
        return log_kernel + _off_kernel(self.background, value[..., 1], self.catalog.off_ratio)


def gamma_parameters(population: dist.Gamma) -> tuple[Any, Any]:
    """Return a Gamma's shape and mean."""
    shape = population.concentration
    return jnp.minimum(shape, gp.MAX_SHAPE), shape / population.rate


def given_off_counts(background: dist.Gamma, off_counts: Any, off_ratio: Any) -> tuple[Any, Any]:
    """Return the shape and mean of the background once its off-region counts are known."""
    shape, mean = gamma_parameters(background)
    return shape + off_counts, mean * (shape + off_counts) / (shape + mean * off_ratio)


def log_off_counts(background: dist.Gamma, off_counts: Any, off_ratio: Any) -> Array:
    """Return the log probability of the off-region counts alone."""
    return _off_coefficient(background, off_counts) + _off_kernel(background, off_counts, off_ratio)


def _off_coefficient(background: dist.Gamma, off_counts: Any) -> Array:
    shape = gamma_parameters(background)[0]
    return gp.log_rising(shape, off_counts) - gp.log_rising(1.0, off_counts)


def _off_kernel(background: dist.Gamma, off_counts: Any, off_ratio: Any) -> Array:
    shape, mean = gamma_parameters(background)
    return gp.log_kernel(off_counts, shape, mean * off_ratio)
