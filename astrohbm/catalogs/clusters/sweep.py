"""Sums over the segments of many curves, for each star, that skip those out of its reach.

Stars come in groups of similar magnitude. A step pairs one group with one segment of each curve.
The steps are counted afresh at each evaluation, so the sums hold wherever the curves have moved.

`table` is by curve and segment: the start's magnitude and colour, the change in each, the weight,
and any extras. `stars` is by group and star: the magnitude, the colour, and the three numbers
that whiten offsets from them.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import segments

GROUP = 16  # stars
BATCH = 16  # steps
REACH = 5.0  # σ in magnitude
INSIDE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Batch(NamedTuple):
    """Some steps. The columns of the table and of the stars are by (curve, star, step)."""

    rows: Array
    groups: Array
    real: Array  # false past the last step, or a curve's last segment
    table: list[Array]
    stars: list[Array]

    def whitened(self) -> tuple[Array, ...]:
        """Return each segment's start and extent, in each star's σ from that star."""
        (mag, colour, rise, run, *_), (*centre, down, across, lean) = self.table, self.stars
        x, dx = (mag - centre[0]) * down, rise * down
        return x, (colour - centre[1]) * across - lean * x, dx, run * across - lean * dx

    def terms(self) -> Array:
        return self.table[4] * segments.mean_gaussian(*self.whitened())


def _steps(table: Array, stars: Array) -> tuple[Array, Array]:
    """Return the first segment in reach by curve and group, and the steps before each group."""
    mag, reach = stars[..., 0], REACH / stars[..., 2]
    start, end = table[..., 0].T, (table[..., 0] + table[..., 2]).T
    spans = [jnp.minimum(start, end), jnp.maximum(start, end)]
    spans += [(mag - reach).min(axis=1), (mag + reach).max(axis=1)]
    top, bottom, low, high = lax.optimization_barrier([a.astype("float32") for a in spans])
    near, count = (top[..., None] < high) & (bottom[..., None] > low), np.int32(len(top))
    index = np.arange(count, dtype="int32")[:, None, None]
    first, last = lax.reduce(
        (jnp.where(near, index, count), jnp.where(near, index + 1, 0)),
        (count, np.int32(0)),
        lambda a, b: (jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1])),
        (0,),
    )
    return first, jnp.cumulative_sum((last - first).max(axis=0, initial=0), include_initial=True)


def _loop(add: Callable[..., Any], start: Any, steps: Any, table: Array, stars: Array) -> Any:
    (first, before), (curves, count, _) = steps, table.shape

    def advance(number: Array, found: Any) -> Any:
        step = number * BATCH + np.arange(BATCH)
        groups = jnp.searchsorted(before[:-1], step, side="right") - 1
        segment = first.at[:, groups].get(**INSIDE) + step - before.at[groups].get(**INSIDE)
        rows = count * np.arange(curves)[:, None] + jnp.minimum(segment, count - 1)
        real = (segment < count) & (step < before[-1])
        ours = table.reshape(curves * count, -1).at[rows].get(**INSIDE)
        theirs = stars.at[groups].get(**INSIDE)
        # Measured from a star of the group, places lose nothing that matters to float32.
        origin = theirs[:, 0] * np.array([1, 1, 0, 0, 0])
        ours = (ours - jnp.pad(origin, ((0, 0), (0, table.shape[-1] - 5)))) * real[..., None]
        # Steps go last, where both are contiguous.
        both = ours.transpose(2, 0, 1)[:, :, None], (theirs - origin[:, None]).T[:, None]
        columns = [
            list(jnp.broadcast_to(a, (len(a), curves, GROUP, BATCH)))
            for a in lax.optimization_barrier([a.astype("float32") for a in both])
        ]
        return add(found, Batch(rows, groups, real, *columns))

    return lax.fori_loop(0, -(-before[-1] // BATCH), advance, start)


def _sum(terms: Array, axis: int) -> Array:
    # XLA vectorises a chain of additions, and not a reduction.
    return functools.reduce(jnp.add, jnp.unstack(lax.optimization_barrier(terms), axis=axis))


def total(
    part: Callable[[Batch], Array],
    shape: tuple[int, ...],
    table: Array,
    stars: Array,
    steps: Any = None,
) -> Array:
    """Sum `part`, which ends in (star, step), over the steps. Each star's has this `shape`."""

    def add(found: Array, batch: Batch) -> Array:
        return found.at[batch.groups].add(part(batch).T.astype(float), **INSIDE)

    start = jnp.zeros((*stars.shape[:2], *shape))
    return _loop(add, start, steps or _steps(table, stars), table, stars)


@jax.custom_vjp
def density(table: Array, stars: Array) -> Array:
    """Return the sum of each star's `terms`."""
    return _forward(table, stars)[0]


def _forward(table: Array, stars: Array) -> Any:
    steps = _steps(table, stars)
    found = total(lambda batch: _sum(batch.terms(), 0), (), table, stars, steps)
    return found, (steps, table, stars)


def _backward(saved: Any, pull: Array) -> tuple[Array, Array]:
    _, table, stars = saved

    def add(found: Any, batch: Batch) -> Any:
        terms, back = jax.vjp(lambda *both: Batch(*batch[:3], *both).terms(), *batch[3:])
        weight = lax.optimization_barrier(pull.at[batch.groups].get(**INSIDE).T.astype("float32"))
        ours, theirs = back(jnp.broadcast_to(weight, terms.shape))
        ours, theirs = lax.optimization_barrier(
            ([_sum(a, 1) for a in ours], [_sum(a, 0) for a in theirs])
        )
        ours = jnp.stack(ours, axis=-1) * batch.real[..., None]
        return (
            found[0].at[batch.rows].add(ours.astype(float), **INSIDE),
            found[1].at[batch.groups].add(jnp.stack(theirs).T.astype(float), **INSIDE),
        )

    start = jnp.zeros_like(table).reshape(-1, 5), jnp.zeros_like(stars)
    ours, theirs = _loop(add, start, *saved)
    return ours.reshape(table.shape), theirs


density.defvjp(_forward, _backward)
