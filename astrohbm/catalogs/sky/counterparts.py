"""The likelihood of a source's neighbours, with the choice of its counterpart summed out."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ..base import Marginal
from ..replicas import Replica
from . import geometry

if TYPE_CHECKING:
    from .neighbours import SkyNeighbours

RINGS = 32  # groups of sources with like errors, which share their chance of a distant counterpart
NODES = 16  # directions around an ellipse, each with a quantile of the other catalog's errors
TINY = 1e-100


def pair_density(pairs: Any, scale: Any, floor: Any, tail: Any = None, xp: Any = jnp) -> Any:
    density = geometry.fisher if "first" in pairs else geometry.gaussian
    return density(pairs, scale, floor, xp, tail)


@jax.jit
def ring_fractions(rings: dict[str, Any], fraction: Any, trend: Any) -> Array:
    """Return each ring's chance of a counterpart, with `fraction` as the mean over sources."""
    if trend is None:
        return jnp.broadcast_to(fraction, RINGS + 1)
    fraction = jnp.clip(fraction, 1e-15, 1 - 1e-15)
    score, share = rings["score"], rings["share"]
    tilt = jnp.exp(trend[0] * score + trend[1] * (score**2 - 1) / 2)

    def step(_: Any, odds: Array) -> Array:
        # Newton's method on the mean's log odds, which are nearly linear in the centre's.
        no = 1 / (1 + odds * tilt)
        yes = odds * tilt * no
        mean, rest, slope = jnp.stack([yes, no, yes * no]) @ share
        return odds * (fraction / (1 - fraction) * rest / mean) ** (mean * rest / slope)

    # At the root, one step has the whole derivative.
    odds = step(0, lax.stop_gradient(lax.fori_loop(0, 4, step, fraction / (1 - fraction)))) * tilt
    return odds / (1 + odds)


class Counterparts(Marginal):
    """L = 1 − f + f (lost + Σ share × density of the separation / density of such objects).

    This is relative to a sky with no counterparts. `lost` is the chance that a counterpart lies
    beyond the search radius, so that radius biases nothing.
    """

    support = dist.constraints.real_vector
    pytree_data_fields = ("fractions", "scale", "floor", "tail", "shares")
    measure = "neighbours, relative to chance"

    def __init__(
        self,
        catalog: "SkyNeighbours",
        fractions: Array,
        scale: Any,
        floor: Any,
        tail: Any,
        shares: Any,
    ) -> None:
        self.catalog, self.fractions, self.shares = catalog, fractions, jnp.asarray(shares)
        core = (
            1.0 if tail is None else (1 + 3 * tail) ** -0.5
        )  # so that the tail keeps the variance
        self.scale, self.floor, self.tail = core * scale, core * floor, tail
        super().__init__((len(catalog),), (4,), validate_args=False)

    @property
    def exact(self) -> bool:
        return self.catalog.merged is None

    @property
    def _summed(self) -> Any:
        """Merged pairs, until `fit` finds them too rough and raises the level."""
        return self.catalog.pairs if self.exact or self.level else self.catalog.merged

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        sources, (unmatched, odds) = self.catalog.sources, self._odds(self._summed)
        log_rings, log_slots = jnp.log(unmatched), jnp.log(1 + odds)
        each = _take(log_rings, sources["ring"]) + _take(log_slots, sources["slot"])
        return self._of(value, each)

    def log_prob_sum(self, value: Any) -> Array:
        unmatched, odds = self._odds(self._summed)
        alone = (self.catalog.rings["count"] * jnp.log(unmatched)).sum()
        return self._of(value, alone + jnp.log(1 + odds).sum())

    def posterior(self, value: Array) -> dict[str, Any]:
        odds = self._odds(self._summed)[1]
        return {"prob": _take(odds / (1 + odds), self.catalog.sources["slot"])}

    def matches(self) -> tuple[Array, Array]:
        """Return each pair's probability, and the Bayes factor of its positions alone."""
        pairs = self.catalog.pairs
        unmatched, odds = self._odds(pairs)
        scaled = _take(self.fractions / unmatched, self.catalog.busy) / (1 + odds)
        density = pair_density(pairs, self.scale, self.floor, self.tail)
        return self._terms(pairs) * _take(scaled, pairs["slot"]), 4 * np.pi * density

    def lost(self) -> Array:
        """Return the chance, in each ring, that a counterpart lies beyond the search radius."""
        rings = self.catalog.rings
        return self._beyond(rings["square"], rings["variance"][None], rings["shear"])

    def cdf(self, value: Any) -> Array:
        empty = self._nothing_within(value[:, 0], self.catalog.sources, self.fractions)
        return jnp.where(value[:, 0] < 1, 1 - empty, 1.0)

    def atom(self, value: Array) -> Array:
        return (value[:, 0] >= 1) * self._nothing_within(1.0, self.catalog.sources, self.fractions)

    def nearest_counts(self, rows: Array, edges: Array) -> Array:
        """Return the share of `rows` whose nearest entry is in each bin, fitted and by chance."""
        sources = {name: column[rows] for name, column in self.catalog.sources.items()}

        def empty(radii: Array) -> Array:
            both = self._nothing_within(radii, sources, self.fractions * np.array([[1.0], [0.0]]))
            return both.mean(axis=1)

        return -jnp.diff(lax.map(empty, edges), axis=0).T

    def covariates(self, value: Array) -> dict[str, Array]:
        return {"the position error": jnp.sqrt(self.catalog.sources["variance"]) / geometry.ARCSEC}

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        return {"nearest / search radius": Replica(value[:, 0], self.sample(key)[:, 0])}

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._sample(key, sample_shape + self.batch_shape)

    @functools.partial(jax.jit, static_argnums=2)  # step by step, compiling takes seconds
    def _sample(self, key: Any, shape: tuple[int, ...]) -> Array:
        sources = self.catalog.sources
        has, which, wider, far, turn, field = jax.random.uniform(key, (6, *shape))
        has = (has < _take(self.fractions, sources["ring"])) & sources["covered"]
        kind = (which[..., None] > jnp.cumsum(self.shares)[:-1]).sum(axis=-1)
        variance = self.scale**2 * (sources["variance"] + self.catalog.nodes.mean()) + self.floor**2
        stretch = 1.0 if self.tail is None else jnp.where(wider < self.tail, 4.0, 1.0)
        variance, shear = stretch * variance, stretch * self.scale**2 * sources["shear"]
        length = jnp.sqrt(-2 * jnp.log1p(far * jnp.expm1(-2 / variance))) * has / sources["radius"]
        along = length * jnp.sqrt(variance + shear) * jnp.cos(2 * np.pi * turn)
        across = length * jnp.sqrt(variance - shear) * jnp.sin(2 * np.pi * turn)
        seen = has & (_take(self.catalog.in_first, kind) > 0)
        filled = -jnp.expm1(jnp.log1p(-field) / (sources["counted"] - seen))
        nearest = jnp.sqrt(filled / _filled(sources))
        nearest = jnp.minimum(nearest, jnp.where(seen, jnp.hypot(along, across), 1.0))
        nearest = jnp.where(sources["covered"], jnp.minimum(nearest, 1.0), 1.0)
        return jnp.stack([nearest, along, across, has * (kind + 1.0)], axis=-1)

    def _terms(self, pairs: dict[str, Any]) -> Array:
        share = self.shares[0] if len(self.shares) == 1 else _take(self.shares, pairs["kind"])
        return share * pairs["weight"] * pair_density(pairs, self.scale, self.floor, self.tail)

    def _odds(self, pairs: dict[str, Any]) -> tuple[Array, Array]:
        """Return each ring's L with no candidates, and each slot's odds on one of its own."""
        busy, slot, terms = self.catalog.busy, pairs["slot"], self._terms(pairs)
        total = jax.ops.segment_sum(terms, slot, len(busy), True, mode="promise_in_bounds")
        unmatched = 1 - self.fractions + self.fractions * self.lost() + TINY
        unmatched, odds = lax.optimization_barrier((unmatched, self.fractions / unmatched))
        return unmatched, _take(odds, busy) * total

    def _beyond(self, square: Any, variance: Any, shear: Any) -> Array:
        """Return the chance of a squared separation over `square`, by Hoyt's distribution."""
        angles = np.cos(np.pi * (np.arange(NODES) + 0.5) / NODES)[:, None]
        spread = self.scale**2 * (variance + angles * shear) + self.floor**2

        def chance(width: float) -> Array:
            rate = 0.5 / (width**2 * spread)
            found = jnp.exp(-rate * square)
            if self.catalog.wide:  # the sphere ends at a chord of 2
                found *= jnp.expm1(jnp.minimum(square - 4, 0) * rate) / jnp.expm1(-4 * rate)
            return found

        if self.tail is None:
            return chance(1.0).mean(axis=0)
        return ((1 - self.tail) * chance(1.0) + self.tail * chance(2.0)).mean(axis=0)

    def _nothing_within(self, radii: Any, sources: Any, fractions: Array) -> Array:
        """Return the chance that the first other catalog has no entry within so many `radii`."""
        variance = sources["variance"] + self.catalog.nodes[:, None]
        beyond = self._beyond((radii * sources["radius"]) ** 2, variance, sources["shear"])
        fraction = fractions[..., sources["ring"]] * (self.shares @ self.catalog.in_first)
        filled = jnp.minimum(radii**2 * _filled(sources), 1 - 1e-15)
        field = jnp.exp((sources["counted"] - 1) * jnp.log1p(-filled))
        chance = field * ((1 - fraction) * (1 - filled) + fraction * beyond)
        return jnp.where(sources["covered"], chance, 1.0)

    def _of(self, value: Any, result: Array) -> Array:
        """Give NaN for any value but the catalog's own, whose candidates alone are known."""
        observed = self.catalog.observed
        return result if value is observed else jnp.where((value == observed).all(), result, np.nan)


def _take(table: Any, index: Any) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds")


def _filled(sources: Any) -> Array:
    """Return the searched circle's share of the area over which the density was measured."""
    return sources["density"] * np.pi * sources["radius"] ** 2 / sources["counted"]
