"""The sum over every segmentation of one band, by recursion along the light curve.

The state is the distribution of the current rate, on a grid: it stays, or is drawn afresh.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

TINY = 1e-150  # its square is still a number, as derivatives need


class Steps(NamedTuple):
    """What happens on the way into each bin. Derivatives by these give posterior probabilities."""

    likelihood: Any  # (bin, band, node)
    own: Any  # (bin, band): the chance of a change in that band alone
    own_stay: Any
    shared: Any  # (bin,): the chance of a change in every band
    shared_stay: Any
    grouped: Any = None  # (bin, group): the chance of a change in that group's bands
    grouped_stay: Any = None
    carried: Any = None  # (bin, band): ones, on the rate from the bin before, if there are groups


def one_band(law: Array, steps: Steps) -> tuple[Array, Array]:
    """Return each bin's log probability given the earlier ones, and the rate expected in it."""

    def step(state: Any, inputs: Any) -> Any:
        (rate, total), (likelihood, change, stay) = state, inputs
        expected = rate * (stay / total) + change * law[0]
        rate = expected * likelihood
        total = rate.sum()
        return (rate, total), (total, expected)

    inputs = steps.likelihood[:, 0], steps.own[:, 0], steps.own_stay[:, 0]
    totals, expected = lax.scan(step, (law[0], jnp.ones(())), inputs)[1]
    return jnp.log(totals), expected[:, None]


@jax.custom_jvp
def one_band_total(law: Array, steps: Steps) -> Array:
    """Return the sum of `one_band`. Its derivative stores no states, and holds the counts fixed."""
    return one_band(law, steps)[0].sum()


@one_band_total.defjvp
def _by_backward_recursion(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (law, steps), (d_law, d_steps) = primals, tangents
    log_probs = one_band(law, steps)[0]

    def step(state: Any, inputs: Any) -> Any:
        (later, by_law), (likelihood, change, stay, scale) = state, inputs
        later = later * likelihood * scale
        fresh = jnp.sum(later * law[0])
        return (stay * later + change * fresh, by_law + change * later), fresh

    change, stay = steps.own[:, 0], steps.own_stay[:, 0]
    inputs = steps.likelihood[:, 0], change, stay, jnp.exp(-log_probs)
    start = jnp.ones_like(law[0]), jnp.zeros_like(law[0])
    (_, by_law), by_change = lax.scan(step, start, inputs, reverse=True)
    by_stay = (1 - change * by_change) / jnp.maximum(stay, TINY)  # it either changes or stays
    moved = by_change * d_steps.own[:, 0] + by_stay * d_steps.own_stay[:, 0]
    return log_probs.sum(), jnp.sum(by_law * d_law[0]) + moved.sum()
