"""Hamiltonian transitions in whitened coordinates, with their randomness passed in."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc_util import IntegratorState, build_tree, velocity_verlet

from . import keys

MAX_DEPTH = 10
MAX_STEPS = 64
DIVERGENT = 1000.0  # a rise in energy, as in NumPyro


class Outcome(NamedTuple):
    """Where a transition ended, with ArviZ's names for its statistics."""

    position: Array
    height: Array
    gradient: Array
    energy: Array
    acceptance_rate: Array
    n_steps: Array
    diverging: Array


Transition = Callable[[Callable[[Array], Array], IntegratorState, Array, Array], Outcome]


def nuts(
    potential: Callable[[Array], Array], start: IntegratorState, step: Array, luck: Array
) -> Outcome:
    """NumPyro's No-U-Turn transition. `luck` holds two uniform numbers."""
    tree = build_tree(
        velocity_verlet(potential, _kinetic)[1],
        _kinetic,
        start,
        jnp.ones_like(start.z),
        step,
        keys.from_uniforms(luck),
        max_delta_energy=DIVERGENT,
        max_tree_depth=(jnp.where(step > 0, MAX_DEPTH, 1), MAX_DEPTH),
    )
    return Outcome(
        *(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad, tree.z_proposal_energy),
        *(tree.sum_accept_probs / tree.num_proposals, tree.num_proposals, tree.diverging),
    )


def hmc(
    potential: Callable[[Array], Array], start: IntegratorState, step: Array, luck: Array
) -> Outcome:
    """A trajectory of random length around a quarter period of the standard normal.

    On a well-whitened posterior this needs half of NUTS's gradients, and half its time to compile.
    """
    leapfrog = velocity_verlet(potential, _kinetic)[1]
    count = jnp.where(step > 0, jnp.clip(jnp.round((0.9 + 1.7 * luck[0]) / step), 1, MAX_STEPS), 1)
    ones = jnp.ones_like(start.z)
    end = lax.fori_loop(0, count.astype(int), lambda _, state: leapfrog(step, ones, state), start)
    before, after = (state.potential_energy + _kinetic(ones, state.r) for state in (start, end))
    rise = jnp.where(jnp.isfinite(after), after - before, jnp.inf)
    chance = jnp.exp(-jnp.maximum(rise, 0))
    position, height, gradient, energy = jax.tree.map(
        lambda new, old: jnp.where(luck[1] < chance, new, old),
        (end.z, end.potential_energy, end.z_grad, after),
        (start.z, start.potential_energy, start.z_grad, before),
    )
    return Outcome(position, height, gradient, energy, chance, count, rise > DIVERGENT)


def _kinetic(_: Array, momentum: Array) -> Array:
    return 0.5 * jnp.sum(momentum**2)
