"""A spectrum folded through its response, with each channel's background integrated out."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax

from ..base import Catalog, Marginal
from ..counts import gamma_poisson as gp
from ..counts.gamma_counts import (
    PoissonGamma,
    _Counts,
    gamma_parameters,
    given_off_counts,
    log_off_counts,
)
from ..counts.tails import count_cdf
from ..replicas import Replica
from .pileup import Pileup

if TYPE_CHECKING:
    from .counts import Spectrum, XrayCounts

MAX_SUMMED = 150  # counts in a channel, beyond which quadrature costs less than the exact sum
RUN = 512  # channels that are summed together, if there are many


class Folded(Marginal):
    """Counts, or (counts, off_counts), in each channel.

    Each `level` halves the bins in which the spectrum is integrated, and takes a finer copy of
    the response, until that is the whole one.
    """

    pytree_data_fields = ("background", "pileup")
    pytree_aux_fields = ("spectrum", "head_start")

    def __init__(
        self,
        catalog: "XrayCounts",
        spectrum: "Spectrum",
        background: dist.Gamma | None,
        pileup: Pileup | None,
        head_start: int,
    ) -> None:
        self.catalog, self.spectrum, self.background = catalog, spectrum, background
        self.pileup, self.head_start = pileup, head_start
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return dist.constraints.independent(dist.constraints.nonnegative_integer, self.event_dim)

    @property
    def exact(self) -> bool:
        return False

    def source(self) -> Array:
        """Return the counts that each channel expects from the source."""
        catalog, bins = self.catalog, self.catalog.parts.split(1 << self.level)
        photons = self.spectrum(bins)
        if jnp.shape(photons) != bins.low.shape:
            raise ValueError(f"The spectrum has shape {jnp.shape(photons)}, not one value per bin.")
        photons = photons.reshape(len(catalog.owner), -1).sum(axis=1)
        rate = jax.ops.segment_sum(photons, catalog.owner, len(catalog.area), True) * catalog.area
        if self.pileup is not None:
            rate = self.pileup.events(rate, catalog.bins, self.level)
        response = catalog.copies[: self.level + self.head_start + 1][-1]
        counts = catalog.exposure * response.fold(rate, len(catalog))
        return counts + jnp.where(counts < 0, jnp.nan, gp.TINY)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if self.background is None:
            return self.pointwise(value)
        off = log_off_counts(self.background, value[..., 1], self.catalog.off_ratio)
        return self.pointwise(value) + off

    def log_prob_sum(self, value: Array) -> Array:
        catalog = self.catalog
        if value is not catalog.observed:
            return self.log_prob(value).sum()
        total = self._log_kernel(value).sum() + catalog.constant
        if self.background is None:
            return total
        shape, mean = gamma_parameters(self.background)
        total += gp.log_kernel(value[:, 1], shape, mean * catalog.off_ratio).sum()
        if jnp.ndim(shape):
            return total + gp.log_rising(shape, value[:, 1]).sum()
        return total + catalog.repeats @ gp.log_rising(shape, catalog.distinct)

    def pointwise(self, value: Array) -> Array:
        return self._log_kernel(value) - gp.log_rising(1.0, self._counts(value))

    def cdf(self, value: Any) -> Array:
        return count_cdf(self._counts(value), (gp.MAX_SHAPE, self.source()), self.noise_law(value))

    def atom(self, value: Array) -> Array:
        return jnp.exp(self.pointwise(value))

    def covariates(self, value: Array) -> dict[str, Array]:
        return {"energy": self.catalog.energy}

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        def drawn(*gammas: tuple[Any, Any]) -> _Counts:
            parts = zip(*gammas, strict=True)
            return _Counts(*(jnp.stack([v + jnp.zeros(len(value)) for v in p]) for p in parts))

        source = gp.MAX_SHAPE, self.source()
        if self.background is None:
            return {"counts": Replica(value, drawn(source, self.noise_law(value)))}
        shape, mean = gamma_parameters(self.background)
        return {
            "counts": Replica(value[:, 0], drawn(source, (shape, mean))),
            "off_counts": Replica(value[:, 1], drawn((shape, mean * self.catalog.off_ratio))),
        }

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys, size = jax.random.split(key), sample_shape + self.batch_shape
        if self.background is None:
            rate = jnp.broadcast_to(self.source() + self._known, size)
        else:
            shape, mean = gamma_parameters(self.background)
            noise = mean / shape * jax.random.gamma(keys[0], shape, size)
            rate = jnp.stack([self.source() + noise, noise * self.catalog.off_ratio], axis=-1)
        return jax.random.poisson(keys[1], rate).astype(float)

    def posterior(self, value: Array) -> dict[str, Any]:
        source = self.source()
        if self.background is None:
            return {"source_counts": value * source / (source + self._known)}
        # With the roles exchanged, this is a Gamma flux over a known background.
        shape, mean = self.noise_law(value)
        roles: Any = Catalog()
        vars(roles).update(observed=value[:, 0], exposure=1.0, background=source)
        block = PoissonGamma(roles, dist.Gamma(shape, shape / mean, validate_args=False), None)
        block.level = self.level
        member = block.posterior(value[:, 0])["flux"]
        others = jnp.clip(member.mean * member.rate - member.shape, 0, value[:, 0])
        return {"background": member, "source_counts": value[:, 0] - others}

    def noise_law(self, value: Array) -> tuple[Any, Any]:
        """Return the Gamma shape and mean of each channel's background, given its off counts."""
        if self.background is None:
            return gp.MAX_SHAPE, self._known
        return given_off_counts(self.background, value[..., 1], self.catalog.off_ratio)

    @property
    def _known(self) -> Any:
        return 0.0 if self.catalog.known is None else self.catalog.known

    def _counts(self, value: Array) -> Array:
        return value if self.background is None else value[..., 0]

    def _log_kernel(self, value: Array) -> Array:
        """Return the log probability of the counts given the off counts, less -ln n!."""
        n, source, (shape, mean) = self._counts(value), self.source(), self.noise_law(value)
        if self.background is None:
            return n * jnp.log(source + mean) - source - mean
        if not (self.catalog.few and value is self.catalog.observed):
            return gp.split(n, (shape, mean), (gp.MAX_SHAPE, source), self.level).log_kernel()
        moment = log_moment(n, source, shape, mean / (shape + mean))
        return moment - source - shape * jnp.log1p(mean / shape)


def _binomial_sums(n: Array, source: Array, shape: Array, scale: Array) -> tuple[Array, ...]:
    """Sum over the number k of background counts. Return the log, and its three derivatives."""
    unit = source + scale * (shape + n / 2)  # keeps the sum within 2^±n of 1
    u, v = scale / unit, source / unit

    # One array holds the state, so that each step is one kernel.
    def step(k: Array, state: Array) -> Array:
        term, slope, total, by_source, by_scale, by_shape = state
        live, ratio = k < n, u * jnp.maximum(n - k, 0) * (1 / (k + 1))
        term, slope = term * ratio * (shape + k), ratio * (slope * (shape + k) + term)
        carried = jnp.where(live, v, 1.0)
        by_source = carried * by_source + jnp.where(live, total, 0.0)
        sums = carried * total + term, by_source, carried * by_scale + (k + 1) * term
        return jnp.stack([term, slope, *sums, carried * by_shape + slope])

    first = jnp.array([1.0, 0, 1, 0, 0, 0])[:, None] * jnp.ones_like(unit)
    _, _, total, *sums = lax.fori_loop(0, n.max().astype(int), step, first)
    slopes = sums[0] / (total * unit), sums[2] / total, sums[1] / (total * scale)
    return n * jnp.log(unit) + jnp.log(total), *slopes


def _in_runs(*arrays: Array) -> tuple[Array, ...]:
    """Return `_binomial_sums`, with each run of channels summed only up to its own most counts."""
    if (size := len(arrays[0])) <= 2 * RUN:
        return _binomial_sums(*arrays)
    runs = [jnp.pad(a, (0, -size % RUN), "edge").reshape(-1, RUN) for a in arrays]
    return tuple(a.ravel()[:size] for a in lax.map(lambda run: _binomial_sums(*run), runs))


@jax.custom_jvp
def log_moment(n: Array, source: Array, shape: Array, scale: Array) -> Array:
    """Return ln E[(source + b)ⁿ] for b ~ Gamma(shape, scale), exactly."""
    return _in_runs(n, source, shape, scale)[0]


@log_moment.defjvp
def _log_moment_jvp(primals: Any, tangents: Any) -> tuple[Array, Any]:
    # The loop's length comes from the data, which reverse mode could not follow.
    value, *slopes = _in_runs(*primals)
    return value, sum(slope * tangent for slope, tangent in zip(slopes, tangents[1:], strict=True))
