"""Hamiltonian chains, compiled once with the data and all tuning as arguments."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import IntegratorState

from .coordinates import Centring
from .program import Call
from .run import Draws
from .target import Target
from .transitions import Transition
from .whitening import Whitening

UNKNOWN = 1e100  # an energy so high that the first real one replaces it
STATS = ("lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size")
PLAN = 5  # columns ahead of the momentum: step stretch, tuning rate and goal, two uniforms


class Chains:
    """Chains that run on threads. Their draws do not depend on how the work is cut up."""

    def __init__(
        self, target: Target, transition: Transition, starts: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.target, self.transition, self.points = target, transition, starts
        self._streams = [chain.spawn(2) for chain in rng.spawn(len(starts))]
        self._batch = max(2, min(512, 2**19 // target.size))

    def advance(
        self, count: int, whitening: Whitening, step: float, accept: float | None = None
    ) -> Draws:
        """Take `count` transitions per chain, tuning `step` towards `accept` if that is given.

        Fewer are returned when time runs out.
        """
        target, size = self.target, self.target.size
        # Row 0 is a step of length zero that only finds the energy and gradient at the start,
        # which spares compiling the gradient a second time.
        schedule = np.zeros((count + 1, 3))
        schedule[1:, 0] = 0.85 + 0.3 * (np.arange(count) * 0.618034 % 1)  # breaks periodic orbits
        if accept is not None:
            schedule[1:, 1] = np.arange(1, count + 1) ** -0.6 * 2 / accept
            schedule[1:, 2] = accept
        tail = np.concatenate([np.zeros(size), [UNKNOWN, np.log(step)]])
        states = [np.concatenate([w, tail]) for w in whitening.invert(self.points)]
        tuning = target.program.data.beside((whitening, target.centring))
        example = (states[0], np.zeros((self._batch, PLAN + size)), 0, *tuning)
        kernel = target.program.compiled(self.transition, self._loop, *example)
        first = max(2, min(128, 400_000 // max(target.program.data_size, size)))

        def run(chain: int) -> np.ndarray:
            # NumPy supplies the randomness, because JAX's generator is slow to compile.
            normal, uniform = self._streams[chain]

            def noise(n: int) -> list[np.ndarray]:
                return [uniform.random((n, 2)), normal.standard_normal((n, size))]

            name = self.transition.__name__, repr(normal.bit_generator.state)
            entry = target.entry(name, states[chain], schedule, tuning)
            # Each record is a state, followed by the rows that led to it.
            records, width = list(entry.earlier), len(states[chain])
            done = sum(len(record) - width for record in records) // (len(STATS) + size)
            noise(done)
            for piece in target.monitor.pieces(count + 1, self._batch, first, done):
                n, plan = piece.stop - piece.start, np.zeros((self._batch, PLAN + size))
                plan[:n] = np.hstack([schedule[piece], *noise(n)])
                state = records[-1][:width] if records else states[chain]
                state, out = kernel(state, plan, n, *tuning)
                records.append(entry.add(np.append(state, np.asarray(out)[:n])))
                if piece.stop > 16 and target.monitor.out_of_time:
                    break
            rows = np.concatenate([record[width:] for record in records])
            return rows.reshape(-1, len(STATS) + size)[1:]

        rows = target.monitor.map(run, range(len(states)))
        out = np.array([chain[: min(map(len, rows))] for chain in rows])
        if np.all(out[:, -1, 0] == -UNKNOWN):
            raise ValueError(
                "The gradient of the log density is not finite. Look for sqrt, log, a power or a "
                "division at zero, also in the unused branch of a jnp.where. Give the "
                "argument a floor, as in jnp.log(jnp.maximum(value, 1e-30))."
            )
        points, log_jacobian = whitening.apply(out[..., len(STATS) :], np)
        self.points = points[:, -1]
        stats = {name: out[..., i].copy() for i, name in enumerate(STATS)}
        stats["lp"] -= log_jacobian
        stats["diverging"] = stats["diverging"].astype(bool)
        stats["n_steps"] = stats["n_steps"].astype(int)
        return Draws(points, stats)

    def _loop(
        self,
        call: Call,
        state: Array,
        plan: Array,
        count: Array,
        whitening: Whitening,
        centring: Centring | None,
    ) -> tuple[Array, Array]:
        # The state and each row are single vectors, since every separate array adds compile time.
        size = self.target.size

        def potential(w: Array) -> Array:
            z, log_jacobian = whitening.apply(w, jnp)
            return -self.target.evaluate(call, z, centring)[0] - log_jacobian

        def advance(i: Array, carry: Any) -> Any:
            state, out = carry
            row = lax.dynamic_index_in_dim(plan, i, keepdims=False)
            step = row[0] * jnp.exp(state[-1])
            start = IntegratorState(state[:size], row[PLAN:], state[-2], state[size:-2])
            end = self.transition(potential, start, step, row[3:PLAN])
            log_step = state[-1] + row[1] * (end.acceptance_rate - row[2])
            state = jnp.hstack([end.position, end.gradient, end.height, log_step])
            record = jnp.hstack([-end.height, *end[3:], step, end.position])
            return state, lax.dynamic_update_index_in_dim(out, record, i, 0)

        return lax.fori_loop(0, count, advance, (state, jnp.zeros((len(plan), len(STATS) + size))))
