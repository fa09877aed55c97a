"""The distribution of a light curve's counts, with its changes and rates integrated out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaincc, logsumexp, xlogy

from ..base import Marginal
from ..counts.gamma_poisson import stirling_error
from ..members import Tabulated
from . import joint_segment_sums, pilots, rate_grid, segment_sums
from .segment_sums import Steps

TABULATED = 32  # points of each bin's CDF
# Floors that keep every step's probability, and its square, from underflowing.
LEAST_CHANCE, LEAST_LOG_LAW = 1e-40, -240.0


class Segmented(Marginal):
    """Counts whose rate in each band is constant between changes, and then drawn from `law`.

    The bins are not independent. Each one's `log_prob` and `cdf` are given the earlier bins, so
    the terms add up to the whole likelihood, but only if all of them are evaluated together.
    """

    pytree_data_fields = ("law", "own", "shared")

    def __init__(self, catalog: Any, law: dist.Distribution, own: Any, shared: Any) -> None:
        self.catalog, self.law, self.own, self.shared = catalog, law, own, shared
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.independent(dist.constraints.nonnegative, self.event_dim)

    @property
    def exact(self) -> bool:
        return False

    def log_prob(self, value: Any) -> Array:
        counts = self._sorted(value)
        log_probs = self._recurse(*self._terms(counts, self._nodes()))[0]
        return (log_probs + _log_peak(counts))[self.catalog.rank]

    def log_prob_sum(self, value: Any) -> Array:
        counts = self._sorted(value)
        terms = self._terms(counts, self._nodes())
        if self.catalog.bands == 1:
            total = segment_sums.one_band_total(*terms)
        else:
            total = joint_segment_sums.several_bands_total(*terms, *self._plan())  # type: ignore[arg-type]
        return total + _log_peak(counts).sum()

    def posterior(self, value: Any) -> dict[str, Any]:
        """Return each bin's `rate`, and the probability of a `change` since the bin before it."""
        nodes = self._nodes(least=2)  # a CDF needs more nodes than an integral does
        law, steps = self._terms(self._sorted(value), nodes)
        # A factor that appears once on every path through it has its probability as d ln L / d ln.
        total, slopes = jax.value_and_grad(lambda s: self._recurse(law, s)[0].sum())(steps)
        chance = jax.tree.map(lambda a, b: jnp.clip(a * b, 0, 1), steps, slopes)
        shared = chance.shared.at[0].set(0)
        change = (chance.own + steps.own_stay * shared[:, None]).at[0].set(0).clip(0, 1)
        stays = jnp.log(steps.own_stay[1:]).sum() + jnp.log(steps.shared_stay[1:]).sum()
        found: dict[str, Any] = {}
        if self.catalog.groups:
            change = (1 - chance.carried).at[0].set(0)
            stays += jnp.log(steps.grouped_stay[1:]).sum()
            for group, column in zip(self.catalog.groups, chance.grouped.T, strict=True):
                found["_".join(["change", *map(str, group)])] = column.at[0].set(0)
        steady = logsumexp(jnp.log(law) + jnp.log(steps.likelihood).sum(axis=0), axis=-1).sum()
        found["constant"] = jnp.full(len(shared), jnp.exp(stays + steady - total).clip(0, 1))
        if self.catalog.bands > 1:
            found["change_shared"] = shared
        for band, suffix in enumerate(self.catalog.suffixes):
            found[f"change{suffix}"] = change[:, band]
            found[f"rate{suffix}"] = _tabulated(
                chance.likelihood[:, band].T, nodes[0][band], nodes[1][band]
            )
        return jax.tree.map(lambda leaf: leaf[..., self.catalog.rank], found)

    def cdf(self, value: Any) -> Array:
        """With several bands, each bin is judged by one of them in turn."""
        return self._predicted(value, lambda n, mean: gammaincc(n + 1, mean))

    def atom(self, value: Any) -> Array:
        return self._predicted(
            value, lambda n, mean: jnp.exp(xlogy(n, mean) - mean - lax.lgamma(n + 1))
        )

    def covariates(self, value: Any) -> dict[str, Array]:
        return {"time": self.catalog.rank}

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            keys = jax.random.split(key, int(np.prod(sample_shape)))
            return jax.vmap(self.sample)(keys).reshape(self.shape(sample_shape))
        catalog, keys = self.catalog, jax.random.split(key, 3)
        own, _, shared, _, *grouped = self._chances()
        luck = jax.random.uniform(keys[0], (len(catalog), catalog.bands + 1))
        changed = (luck[:, 1:] < own) | (luck[:, 0] < shared)[:, None]
        for i, group in enumerate(catalog.groups):
            luck = jax.random.uniform(jax.random.fold_in(keys[0], i), (len(catalog),))
            changed |= (luck < grouped[0][:, i])[:, None] & np.isin(range(catalog.bands), group)
        last = lax.cummax(changed * jnp.arange(len(catalog))[:, None])
        rates = self.law.expand((catalog.bands,)).sample(keys[1], (len(catalog),))
        mean = jnp.take_along_axis(rates, last, 0) * catalog.exposure
        mean += 0 if catalog.background is None else catalog.background
        return 1.0 * jax.random.poisson(keys[2], mean)[catalog.rank].reshape(self.shape())

    def _sorted(self, value: Any) -> Array:
        return 1.0 * jnp.reshape(value, (len(self.catalog), -1))[self.catalog.order]

    def _nodes(self, least: float = 1) -> tuple[Array, Array]:
        # With several bands it is the slots that run short first, so the nodes grow slowly.
        per_knot = 2 ** (self.level / (2 if self.catalog.bands == 1 else 6))
        return rate_grid.nodes(jnp.asarray(self.catalog.knots), max(per_knot, least))

    def _chances(self) -> list[Array]:
        """Return the `Steps` that follow the likelihood."""
        own, shared, lapse = self.own, self.shared, self.catalog.lapse
        bands, groups = self.catalog.bands, len(self.catalog.groups)
        if bands == 1:
            own, shared = own + shared, 0.0
        if jnp.size(own) <= bands:
            own = jnp.append(own * jnp.ones(bands), jnp.zeros(groups))
        kinds = [lapse[:, None] * own[:bands], lapse * shared, lapse[:, None] * own[bands:]]
        found = []
        for expected in kinds[: 2 + bool(groups)]:
            change = jnp.maximum(-jnp.expm1(-expected), LEAST_CHANCE)
            found += [change.at[0].set(1), jnp.exp(-expected).at[0].set(0)]
        return found + [jnp.ones((len(lapse), bands))] * bool(groups)

    def _means(self, log_rate: Array) -> Array:
        catalog = self.catalog
        mean = catalog.exposure[..., None] * jnp.exp(log_rate)
        return mean if catalog.background is None else mean + catalog.background[..., None]

    def _terms(self, counts: Array, nodes: tuple[Array, Array]) -> tuple[Array, Steps]:
        """Return the law's weight at each node, and the steps, with likelihoods that peak at 1."""
        log_rate, spacing = nodes
        log_law = self.law.log_prob(jnp.exp(log_rate).T).T + log_rate + jnp.log(spacing)
        mean, scale = self._means(log_rate), jnp.maximum(counts, 1)
        if self.catalog.background is None:  # a logarithm per bin, not per node
            exposure = jnp.where(counts > 0, self.catalog.exposure, 1.0)
            log_ratio = jnp.log(exposure / scale)[..., None] + log_rate
        else:
            log_ratio = jnp.log(jnp.maximum(mean, 1e-300) / scale[..., None])
        likelihood = jnp.exp(counts[..., None] * (log_ratio + 1) - mean)
        return jnp.exp(jnp.maximum(log_law, LEAST_LOG_LAW)), Steps(likelihood, *self._chances())

    def _recurse(self, law: Array, steps: Steps) -> tuple[Array, Array]:
        if self.catalog.bands == 1:
            return segment_sums.one_band(law, steps)
        return joint_segment_sums.several_bands(law, steps, *self._plan())

    def _plan(self) -> tuple[pilots.Plan, int, Any]:
        catalog = self.catalog
        design = catalog.groups, catalog.bands, self.level
        plan = jax.tree.map(jnp.asarray, catalog.plans[self.level])
        return plan, pilots.slots(*design, len(catalog)), pilots.passes(*design)

    def _predicted(self, value: Any, function: Any) -> Array:
        """Average `function(counts, their mean)` over the rate that the earlier bins predict."""
        counts, nodes = self._sorted(value), self._nodes()
        turn = np.arange(len(counts)), np.arange(len(counts)) % self.catalog.bands
        weight = self._recurse(*self._terms(counts, nodes))[1][turn]
        values = function(counts[turn][:, None], self._means(nodes[0])[turn])
        return ((weight * values).sum(axis=-1) / weight.sum(axis=-1))[self.catalog.rank]


def _log_peak(counts: Array) -> Array:
    """Return each bin's log probability if its means were equal to its counts."""
    n = jnp.maximum(counts, 1)
    return jnp.where(counts > 0, -stirling_error(n) - jnp.log(2 * np.pi * n) / 2, 0.0).sum(axis=1)


def _tabulated(weight: Array, log_rate: Array, spacing: Array) -> Tabulated:
    """Return the distribution of a rate from its weights, of shape (node, bin)."""
    weight, rate = weight / weight.sum(axis=0), jnp.exp(log_rate)[:, None]
    mean = (weight * rate).sum(axis=0)
    padded = jnp.pad(weight, ((1, 1), (0, 0)))
    # The trapezoid rule up to each node, with Euler and Maclaurin's correction for its end.
    cumulative = jnp.cumsum(weight, axis=0) - weight / 2 - (padded[2:] - padded[:-2]) / 24
    tables = jnp.broadcast_to(rate, weight.shape), cumulative, weight / (rate * spacing[:, None])
    # Each bin keeps the nodes around its own peaks. The root gives their tails a fair share.
    reach = jnp.cumsum(jnp.sqrt(jnp.sqrt(weight)), axis=0)
    marks = np.linspace(0.002, 0.998, TABULATED)[:, None] * reach[-1]
    kept = jax.vmap(jnp.searchsorted, 1, 1)(reach, marks)
    x, cumulative, density = (jnp.take_along_axis(table, kept, 0)[:, None] for table in tables)
    return Tabulated(x, cumulative, density, mean, (weight * (rate - mean) ** 2).sum(axis=0))
