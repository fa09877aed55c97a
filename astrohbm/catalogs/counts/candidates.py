"""Counts of candidates, each of which is either a source or background alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ..members import Member
from . import gamma_poisson as gp
from .gamma_counts import PoissonGamma, log_off_counts
from .poisson import Poisson


class CandidateCounts(Poisson):
    """Counts at positions that may hold no source. It takes the arguments of `Poisson`."""

    def marginal(  # type: ignore[override]
        self, fraction: Any, flux: dist.Gamma, background: dist.Gamma | None = None
    ) -> "SourceOrBackground":
        """Return the distribution of the counts when a `fraction` of the candidates are real.

        Real ones have fluxes from `flux`. With `off_counts`, `background` is the population of
        expected background counts in the source regions.
        """
        return SourceOrBackground(fraction, super().marginal(flux, background))

    def add_members(self, table: Any) -> None:
        """Add `fdr`: the expected false share of the list that ends with each candidate."""
        false = 1 - np.asarray(table["prob"])
        ranked = np.sort(false)
        listed = np.searchsorted(ranked, false, side="right")  # equals enter a list together
        table["fdr"] = np.maximum(np.cumsum(ranked)[listed - 1] / listed, 0)

    def member_unit(self, name: str) -> Any:
        return None if name == "prob" else super().member_unit(name)


class SourceOrBackground(PoissonGamma):
    """Counts, or (counts, off_counts), with each candidate's flux and reality summed out."""

    pytree_data_fields = ("fraction",)  # type: ignore[assignment]

    def __init__(self, fraction: Any, source: PoissonGamma) -> None:
        self.fraction = fraction
        super().__init__(source.catalog, source.flux, source.background)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        catalog = self.catalog
        design = catalog.exposure, catalog.background, catalog.off_ratio
        inputs = jax.tree.leaves((self.fraction, self.flux, self.background, design))
        if value is not catalog.observed or any(jnp.ndim(v) for v in inputs):
            return jnp.logaddexp(*self._log_terms(value))
        table = lax.optimization_barrier(jnp.logaddexp(*self._log_terms(catalog.distinct)))
        return table.at[catalog.index].get(mode="promise_in_bounds")

    def cdf(self, value: Any) -> Array:
        absent = self._real_where(False).cdf(value)
        return self.fraction * super().cdf(value) + (1 - self.fraction) * absent

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        real = jax.random.uniform(first, sample_shape + self.batch_shape) < self.fraction
        return self._real_where(real).sample(second, sample_shape)

    def posterior(self, value: Array) -> dict[str, Any]:
        prob = jax.nn.sigmoid(jnp.subtract(*self._log_terms(value)))
        flux = Conditional(super().posterior(value)["flux"], jnp.maximum(prob, gp.TINY))
        return {"flux_if_real": flux, "prob": prob}

    def _real_where(self, real: Any) -> PoissonGamma:
        rate = jnp.where(real, self.flux.rate, self.flux.rate / gp.TINY)
        flux = dist.Gamma(self.flux.concentration, rate, validate_args=False)
        return PoissonGamma(self.catalog, flux, self.background)

    def _log_terms(self, value: Array) -> tuple[Array, Array]:
        """Return the log probability of the data together with a source, and with none."""
        if self.background is None:
            mean = 0.0 if self.exact else self.catalog.background
            absent = gp.log_counts(value, gp.MAX_SHAPE, mean)
        else:
            absent = log_off_counts(self.background, value[..., 1], self.catalog.off_ratio)
            absent += gp.log_counts(value[..., 0], *self._background(value))
        return _log(self.fraction) + super().log_prob(value), _log(1 - self.fraction) + absent


class Conditional(Member):
    """A posterior that holds only under a condition, whose `chance` weights each draw."""

    traced = ("member", "chance")
    static = ("positive",)

    def __init__(self, member: Member, chance: Any) -> None:
        self.member, self.chance, self.positive = member, chance, member.positive

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.member.moments()

    def cdf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cdf, density = self.member.cdf(x)
        return self.chance * cdf, self.chance * density


def _log(share: Any) -> Array:
    """The logarithm, with a finite gradient at zero."""
    return jnp.where(share > 0, jnp.log(jnp.maximum(share, gp.TINY)), -jnp.inf)
