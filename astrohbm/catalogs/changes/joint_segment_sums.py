"""The sum over every joint segmentation of several bands, by recursion along the light curve.

Bands are independent given the time of their last shared change. So the state is a mixture over
that time, of one distribution of the current rate per band. With a slot for every time the sum is
exact. With fewer, two slots merge at each step, which loses only the part of the correlation
between the bands that told them apart. A change in a group of bands takes a slot in the same way.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .pilots import Merges, Plan
from .segment_sums import TINY, Steps

UNROLLED = 3  # passes


class _Step(NamedTuple):
    log_prob: Array
    expected: Any  # (band, node): the rate that the earlier bins predict
    weight: Array  # (slot,), before the step
    pair: Array  # (2, band, node): the two that merged
    totals: Array  # (slot, band): the likelihood of this bin


def several_bands(
    law: Array, steps: Steps, plan: Plan, slots: int, passes: Any
) -> tuple[Array, Array]:
    """Return each bin's log probability given the earlier ones, and the rates expected in it."""
    return _forward(law, steps, plan, slots, passes)[0][:2]


def several_bands_total(law: Array, steps: Steps, plan: Plan, slots: int, passes: Any) -> Array:
    """Return the sum of `several_bands`. Without groups, its derivative holds the counts fixed."""
    if plan.grouped is None:
        return _total(slots, law, steps, plan)
    return several_bands(law, steps, plan, slots, passes)[0].sum()


def _forward(
    law: Array, steps: Steps, plan: Plan, slots: int, passes: Any = None
) -> tuple[_Step, Array]:
    """Return what happened at each bin, and the slots' weights after the last."""

    def step(state: Any, inputs: Any) -> Any:
        (rates, totals, before), (now, (merge, *grouped)) = state, inputs
        if plan.grouped is not None:
            rates = rates * (now.carried / totals)[..., None]
            rates, before = _change_groups(law, (rates, before), now, grouped, passes)
            totals = jnp.ones_like(totals)
            # The sum is 1, but derivatives must see that a shared change may hide a group's.
            now = now._replace(shared=now.shared * before.sum())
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
    state, path = lax.scan(jax.checkpoint(step, prevent_cse=False), state, (steps, plan))
    return path, state[2]


def _change_groups(law: Array, state: Any, now: Steps, plan: Any, passes: Any) -> Any:
    """Free a slot for each pass. There its group's bands start afresh, and the rest carry on."""

    def one(state: Any, inputs: Any) -> Any:
        (rates, weight), (merge, parents, inside, chance, stay) = state, inputs
        freed, kept = (jnp.arange(len(weight)) == index for index in merge)
        pair = jnp.where(freed | kept, weight, 0.0)
        pool = jnp.where(parents | (freed & parents[merge.kept]), weight, 0.0)
        shares = jnp.stack([pair / pair.sum(), pool / pool.sum()])
        merged, pooled = jnp.tensordot(shares, rates, 1)
        rates = jnp.where(kept[:, None, None], merged, rates)
        rates = jnp.where(freed[:, None, None], jnp.where(inside[:, None], law, pooled), rates)
        weight = jnp.where(kept, pair.sum(), weight) * jnp.where(parents, stay, 1.0)
        return (rates, jnp.where(freed, chance * pool.sum(), weight) + TINY), None

    group, inside = passes
    inputs = *plan, inside, now.grouped[group], now.grouped_stay[group]
    return lax.scan(one, state, inputs, unroll=len(group) <= UNROLLED)[0]


def _both(array: Array, merge: Merges) -> Array:
    return jnp.stack([_row(array, slot) for slot in merge])


def _row(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _sum(slots: int, law: Array, steps: Steps, plan: Plan) -> Array:
    return _forward(law, steps, plan, slots)[0].log_prob.sum()


_total = jax.custom_jvp(_sum, nondiff_argnums=(0,))


@_total.defjvp
def _by_backward_recursion(slots: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Carry back each slot's posterior `chance`, and `later`: the law × d ln L / d its rates.

    ln L is homogeneous in a slot's rates, so the two are tied. That spares storing the rates.
    """
    (law, steps, plan), (d_law, d_steps, _) = primals, tangents
    path, last = _forward(law, steps, plan, slots)
    path, inverse = path._replace(expected=None), 1 / law

    def step(state: Any, inputs: Any) -> Any:
        (later, chance, by_law), (earlier, own, stay, merge, found) = state, inputs
        freed, kept = (jnp.arange(slots)[:, None] == index for index in merge)
        scale = 1 / found.totals
        fresh, reach = later.sum(axis=-1) * scale, (own + freed * stay) * scale
        # XLA's own sum over a leading axis takes longer than the rest of the step.
        by_law += sum(reach[slot, :, None] * later[slot] for slot in range(slots))
        merged, renewed, carried = (
            _row(array, merge.kept) for array in (later, own * fresh, stay * scale)
        )
        (shared, whole), parts = _both(chance, merge), _both(found.weight, merge)
        parts /= parts[0] + parts[1]
        overlap = carried * (merged * inverse * found.pair).sum(axis=-1)
        split = parts * (whole + (overlap + renewed - whole).sum(axis=-1))

        def by_slot(pair: Array, others: Array) -> Array:
            return jnp.where(freed, pair[0], jnp.where(kept, pair[1], others))

        inherited = shared * found.weight[:, None]  # a shared change may follow any slot
        offset = by_slot(split[:, None] - parts[:, None] * overlap, own * fresh) + inherited
        gain = by_slot(parts[:, None] * carried, stay * scale)
        gain, offset, merged = lax.optimization_barrier((gain, offset, merged))
        later = gain[..., None] * jnp.where(freed[..., None], merged, later)
        later = (later + offset[..., None] * law) * _row(steps.likelihood, earlier)
        chance = (by_slot(split, chance[:, None]) + inherited)[:, 0]
        return (later, chance, by_law), (fresh, shared)

    start = last[:, None, None] * law * steps.likelihood[-1], last, jnp.zeros_like(law)
    earlier = jnp.maximum(jnp.arange(len(steps.own)) - 1, 0)
    inputs = earlier, steps.own, steps.own_stay, plan.shared, path
    (*_, by_law), (fresh, shared) = lax.scan(step, start, inputs, reverse=True)
    by_own, by_law = fresh.sum(axis=1), by_law * inverse
    own = by_own * d_steps.own
    own += (1 - steps.own * by_own) * d_steps.own_stay / jnp.maximum(steps.own_stay, TINY)
    together = shared * d_steps.shared / steps.shared
    together += (1 - shared) * d_steps.shared_stay / jnp.maximum(steps.shared_stay, TINY)
    return path.log_prob.sum(), jnp.sum(by_law * d_law) + own.sum() + together.sum()
