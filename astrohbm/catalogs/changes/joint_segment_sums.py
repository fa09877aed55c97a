"""The sum over every joint segmentation of several bands, by recursion along the light curve.

Bands are independent given the time of their last shared change. So the state is a mixture over
that time, of one distribution of the current rate per band. With a slot for every time the sum is
exact. With fewer, two slots merge at each step, which loses only the part of the correlation
between the bands that told them apart.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .segment_sums import TINY, Steps

SLOTS = (10, 16, 26, 42, 68, 110, 178, 288)  # by level
OWN = 0.1  # the pilot's changes in one band, per shared change
POWER = 0.4  # on a pair's weight in the cost of merging it, since later bins may revive light slots


class Merges(NamedTuple):
    """For each bin, the slot that is freed for a change there, and the one that takes it in."""

    freed: Any
    kept: Any


class _Step(NamedTuple):
    log_prob: Array
    expected: Any  # (band, node): the rate that the earlier bins predict
    weight: Array  # (slot,), before the step
    pair: Array  # (2, band, node): the two that merged
    totals: Array  # (slot, band): the likelihood of this bin


def several_bands(law: Array, steps: Steps, merges: Merges, slots: int) -> tuple[Array, Array]:
    """Return each bin's log probability given the earlier ones, and the rates expected in it."""
    return _forward(law, steps, merges, slots)[:2]


def several_bands_total(law: Array, steps: Steps, merges: Merges, slots: int) -> Array:
    """Return the sum of `several_bands`. Its derivative is cheaper, and holds the counts fixed."""
    return _total(slots, law, steps, merges)


def _forward(law: Array, steps: Steps, merges: Merges, slots: int) -> _Step:
    def step(state: Any, inputs: Any) -> Any:
        (rates, totals, before), (now, merge) = state, inputs
        freed, kept = (jnp.arange(slots) == index for index in merge)
        pair, parts = _both(rates, merge) / _both(totals, merge)[..., None], _both(before, merge)
        share = parts[0] / parts.sum()
        rates = jnp.where(kept[:, None, None], share * pair[0] + (1 - share) * pair[1], rates)
        rates = jnp.where(freed[:, None, None], law, rates)
        totals = jnp.where((freed | kept)[:, None], 1.0, totals)
        weight = now.shared_stay * jnp.where(kept, parts.sum(), before)
        weight = jnp.where(freed, now.shared, weight)
        expected = (now.own_stay / totals)[..., None] * rates + now.own[:, None] * law
        rates = expected * now.likelihood
        totals = rates.sum(axis=-1)
        log_weight = jnp.log(weight + TINY) + jnp.log(totals).sum(axis=-1)
        top = lax.stop_gradient(log_weight.max())
        after = jnp.exp(log_weight - top)
        mixed = (weight[:, None, None] * expected).sum(axis=0)
        found = _Step(jnp.log(after.sum()) + top, mixed, before, pair, totals)
        return (rates, totals, after / after.sum() + TINY), found

    rates = jnp.broadcast_to(law, (slots, *law.shape))
    state = rates, jnp.ones(rates.shape[:2]), jnp.full(slots, 1 / slots)
    return lax.scan(jax.checkpoint(step, prevent_cse=False), state, (steps, merges))[1]


def _both(array: Array, merge: Merges) -> Array:
    return jnp.stack([lax.dynamic_index_in_dim(array, slot, keepdims=False) for slot in merge])


def _sum(slots: int, law: Array, steps: Steps, merges: Merges) -> Array:
    return _forward(law, steps, merges, slots).log_prob.sum()


_total = jax.custom_jvp(_sum, nondiff_argnums=(0,))


@_total.defjvp
def _by_backward_recursion(slots: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Carry back each slot's posterior `chance`, and the derivative by its rates, `later`.

    ln L is homogeneous in a slot's rates, so `later` · rates = `chance`. That spares storing them.
    """
    (law, steps, merges), (d_law, d_steps, _) = primals, tangents
    # Each step records the weights before it, so one step more gives those after the last bin.
    ahead = jax.tree.map(lambda a: jnp.concatenate([a, a[-1:]]), (steps, merges))
    path = _forward(law, ahead[0], ahead[1], slots)
    last, path = path.weight[-1], jax.tree.map(lambda a: a[:-1], path._replace(expected=None))

    def step(state: Any, inputs: Any) -> Any:
        (later, chance, by_law), (now, merge, found) = state, inputs
        freed, kept = (jnp.arange(slots) == index for index in merge)
        later = later * now.likelihood * (1 / found.totals)[..., None]
        fresh = (later * law).sum(axis=-1)
        reach = now.own + freed[:, None] * now.own_stay
        by_law += (reach[..., None] * later).sum(axis=0)
        shared = chance[merge.freed]
        merged = now.own_stay[:, None] * later[merge.kept] + (now.own * fresh[merge.kept])[:, None]
        parts, whole = _both(found.weight, merge), chance[merge.kept]
        parts, overlap = parts / parts.sum(), (merged * found.pair).sum(axis=-1)
        split = parts * (whole + (overlap - whole).sum(axis=-1))
        inherited = shared * found.weight  # a shared change may follow any slot
        offset = split[:, None] - parts[:, None] * overlap
        offset = jnp.where(
            freed[:, None], offset[0], jnp.where(kept[:, None], offset[1], now.own * fresh)
        )
        later = jnp.where(
            (freed | kept)[:, None, None],
            jnp.where(freed, parts[0], parts[1])[:, None, None] * merged,
            now.own_stay[:, None] * later,
        )
        later += (offset + inherited[:, None])[..., None]
        chance = jnp.where(freed, split[0], jnp.where(kept, split[1], chance)) + inherited
        return (later, chance, by_law), (fresh.sum(axis=0), shared)

    start = jnp.broadcast_to(last[:, None, None], (slots, *law.shape)), last, jnp.zeros_like(law)
    (*_, by_law), (by_own, shared) = lax.scan(step, start, (steps, merges, path), reverse=True)
    own = by_own * d_steps.own
    own += (1 - steps.own * by_own) * d_steps.own_stay / jnp.maximum(steps.own_stay, TINY)
    together = shared * d_steps.shared / steps.shared
    together += (1 - shared) * d_steps.shared_stay / jnp.maximum(steps.shared_stay, TINY)
    return path.log_prob.sum(), jnp.sum(by_law * d_law) + own.sum() + together.sum()


def plan(likelihood: np.ndarray, lapse: np.ndarray) -> np.ndarray:
    """Return the `Merges` of every level, as (level, 2, bin), for a likelihood at the knots.

    They are chosen once, by a rough segmentation, so that ln L stays smooth in the parameters.
    """
    shared = np.clip(np.sqrt(len(lapse)) * lapse / lapse.sum(), 1e-12, 0.5)
    bins = np.arange(len(lapse))
    return np.array(
        [
            _pilot(likelihood, shared, slots) if slots <= len(bins) else [bins, bins + 1]
            for slots in SLOTS
        ]
    )


def _pilot(likelihood: np.ndarray, shared: np.ndarray, slots: int) -> np.ndarray:
    """At each step, merge the neighbours in time whose differences correlate the bands least."""
    law = 1 / likelihood.shape[-1]  # the knots gather where the rates are
    rates, weight = np.full((slots, *likelihood.shape[1:]), law), np.full(slots, TINY)
    order, merges = list(range(slots)), []
    for terms, chance in zip(likelihood, shared, strict=True):
        older, newer = np.array(order[:-1]), np.array(order[1:])
        root = np.sqrt(rates[order])
        apart = np.sqrt(np.maximum(1 - np.einsum("sbn,sbn->sb", root[:-1], root[1:]), 0) + 1e-12)
        pairs = apart.sum(axis=1) ** 2 - (apart**2).sum(axis=1)
        i = np.argmin(pairs / (1 / weight[older] + 1 / weight[newer]) ** POWER)
        kept, freed = order[i], order.pop(i + 1)
        order.append(freed)
        merges.append((freed, kept))
        weight[kept] += weight[freed]
        rates[kept] += weight[freed] / weight[kept] * (rates[freed] - rates[kept])
        weight *= 1 - chance
        rates[freed], weight[freed] = law, chance
        rates += OWN * chance * law
        rates *= terms
        totals = rates.sum(axis=-1)
        rates /= totals[..., None]
        weight = np.log(weight) + np.log(totals).sum(axis=-1)
        weight = np.exp(weight - weight.max()) + TINY
        weight /= weight.sum()
    return np.transpose(merges)
