"""The distribution of an object's light curve, with everything of its own integrated out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from ..._math import log_total
from ..base import Marginal
from ..replicas import Replica
from . import posteriors
from .algebra import Law, Likelihood, decay_of, scan, take
from .peaks import THOROUGH, rule, search

HARD_SHARE = 1 / 4  # of the objects, which even level 0 integrates thoroughly
UNCONSTRAINED = 300.0  # a flat prior on an offset, in units of the offsets' own sd


class RandomCurves(Marginal):
    """Light curves drawn from a `Law`. `Photometry.marginal` makes it.

    Scores, offsets, residuals and dust are integrated out in closed form, and the time of peak by
    a quadrature that follows each object's posterior.
    """

    pytree_data_fields = ("law",)
    support = constraints.independent(constraints.real, 2)

    def __init__(self, catalog: Any, law: Law) -> None:
        self.catalog, self.law = catalog, law
        super().__init__(catalog.observed.shape[:1], catalog.observed.shape[1:])

    @property
    def exact(self) -> bool:
        return False

    def log_prob(self, value: Array) -> Array:
        if self.level or self.catalog.order is None:
            return self._integral(value, self._depth)
        # A few sparse light curves have skewed or double peaks. They should not slow the rest.
        order, count = self.catalog.order, int(np.ceil(HARD_SHARE * len(self.catalog)))
        total, value = jnp.zeros(len(order)), jnp.asarray(value)
        for rows, level in (order[:count], THOROUGH), (order[count:], THOROUGH - 1):
            part = RandomCurves(self.catalog.piece(rows), take(self.law, rows))
            total = total.at[rows].set(part._integral(value[rows], level))
        return total

    def posterior(self, value: Array) -> dict[str, Any]:
        nodes = rule(self._likelihood(self.law, value), self.catalog.start, self._depth)
        return posteriors.members(self.catalog, self.law, jnp.asarray(value).T, *nodes)

    def cdf(self, value: Any) -> Array:
        """Return the chance of being as bright or brighter overall, given the curve's shape."""
        law = self.law
        spread = jnp.sqrt((law.offsets**2).sum(axis=0) + law.residual_sd**2).max(axis=0)
        spread = UNCONSTRAINED * (spread + jnp.sqrt(self.catalog.epochs.variance.max(axis=(0, 1))))
        free = jnp.broadcast_to(spread, (1, *law.offsets.shape[1:]))
        law = law._replace(offsets=jnp.concatenate([free, law.offsets]))
        probe = np.eye(len(law.offsets) + law.modes.shape[1])[:1, :, None]
        likelihood = self._likelihood(law, value, probe)
        shifts, log_weight = rule(likelihood, self.catalog.start, self._depth)
        found = likelihood(shifts)
        weight = posteriors.shares(found.log_density + log_weight)
        (excess,) = posteriors.mixtures(found, weight, [0.0])
        above = jax.scipy.special.ndtr(excess.mean / jnp.sqrt(excess.variance))
        return (excess.weight * above).sum(axis=0)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if not sample_shape:
            return self._draw(key)
        found = jax.lax.map(self._draw, jax.random.split(key, int(np.prod(sample_shape))))
        return found.reshape(*sample_shape, *found.shape[1:])

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        old, new = self._features(value), self._features(self._draw(key))
        return {name: Replica(old[name], new[name]) for name in old}

    def covariates(self, value: Array) -> dict[str, Array]:
        return self.catalog.covariates()

    @property
    def _depth(self) -> int:
        """The level of the thorough `rule`."""
        return THOROUGH + max(self.level - 1, 0)

    def _integral(self, value: Array, level: int) -> Array:
        likelihood = self._likelihood(self.law, value)
        # An integral does not depend on where its nodes lie, so their gradient is not worth having.
        shifts, log_weight = rule(likelihood.frozen(), self.catalog.start, level)
        return log_total(likelihood(shifts).log_density + log_weight, 1)

    def _likelihood(self, law: Law, value: Array, probes: Any = None) -> Likelihood:
        catalog = self.catalog
        return Likelihood(catalog.spline, catalog.epochs, law, jnp.asarray(value).T, probes)

    def _draw(self, key: Array) -> Array:
        law, spline, epochs = self.law, self.catalog.spline, self.catalog.epochs
        terms, modes, count = len(law.offsets), law.modes.shape[1], len(self.catalog)
        own, noise, late = jax.random.split(key, 3)
        normal = jax.random.normal(own, (terms + modes + 3, 1, count))
        white, kicks = jax.random.normal(noise, (2, *epochs.time.shape))
        curve = law.mean + (law.modes * normal[terms:-3]).sum(axis=1)
        shift = normal[-3] if law.peak_dof is None else jax.random.t(late, law.peak_dof, (count,))
        mag = spline.at(curve, epochs.time - law.peak_sd * shift)
        mag += (law.offsets * normal[:terms]).sum(axis=0)
        if law.dust is not None:
            mag += law.dust * (normal[-2] ** 2 + normal[-1] ** 2) / 2  # a unit exponential

        def step(walk: Array, row: Any) -> Any:
            walk = row[0] * walk + jnp.sqrt(1 - row[0] ** 2) * row[1]
            return walk, walk

        # The first epoch follows no time after itself, so it keeps the starting value.
        mag += law.residual_sd * scan(step, kicks[0], (decay_of(epochs, law), kicks))[1]
        return (epochs.used * (mag + jnp.sqrt(epochs.variance + law.jitter**2) * white)).T

    def _features(self, value: Array) -> dict[str, Array]:
        """Summarise each light curve's difference from the mean curve, at its best shift."""
        catalog, law, used = self.catalog, self.law, self.catalog.epochs.used
        likelihood = self._likelihood(law, value)
        shift = search(likelihood, *catalog.start[:2])[0]
        left = used * (value.T - catalog.spline.at(law.mean, catalog.epochs.time - shift))
        by_band = left.sum(axis=0) / jnp.maximum(used.sum(axis=0), 1)
        count = used.sum(axis=(0, 1))
        found = {
            "the mean magnitude": left.sum(axis=(0, 1)) / count,
            "the error of the given peak": shift / law.peak_sd,
            "χ² per measurement": likelihood(shift[None]).chi2[0] / count,
        }
        if len(names := catalog.band_names) > 1:
            found[f"the colour {names[0]} − {names[-1]}"] = by_band[0] - by_band[-1]
        return found
