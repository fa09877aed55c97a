"""What follows a fit, on a large catalog: taken a piece at a time, so that memory is bounded."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ..inference import Monitor, Program, Run, joint_log_density
from .integration import level_of
from .objects import MIN_PIECE, MIN_WORK, EntangledError, Objects
from .sites import Sweep
from .totals import Totals


def divisible(program: Program, run: Run, insist: bool = False) -> Objects | None:
    """Return the objects, if they are costly and each one's ln L is the same in any company."""
    objects = Objects.of(program)
    if not objects or objects.count < 16 * MIN_PIECE:
        return None
    if program.work < MIN_WORK and objects.count <= objects.piece_size and not insist:
        return None
    if program.separable is None:
        program.separable, level = False, level_of(program)
        rows = np.linspace(0, objects.count - 1, 255, dtype=int)
        with contextlib.suppress(EntangledError), Monitor() as monitor:
            (few := objects.take(rows)).evaluator(level)
            draw = run.subset(run.spaced(1))
            terms, rests = Totals(objects, monitor).witness(draw, level, rows)
            program.separable = few.confirms(draw, level, terms, rests * (not objects.sums_itself))
    return objects if program.separable else None


def log_densities(program: Program, run: Run, index: np.ndarray) -> np.ndarray:
    """Return the joint log density at these draws."""
    draws, objects = run.subset(index), Objects.of(program)
    whole = not objects or objects.sums_itself or objects.count <= objects.piece_size
    if whole or not (objects := divisible(program, run)):
        return program.replay("log_density", joint_log_density, draws, 8)
    with Monitor() as monitor:
        return Totals(objects, monitor).log_densities(draws, level_of(program))


def sweep_of(
    source: Any, name: Hashable, extract: Callable[..., Any], like: Any, *extra: Any
) -> Sweep:
    """Return a `Sweep` of a program, or of `divisible` objects."""
    kind = _Piecewise if isinstance(source, Objects) else Sweep
    return kind(source, name, extract, like, *extra)


class _Piecewise(Sweep):
    """Joins the pieces' per-object results. Any others are those of the first piece."""

    def __init__(self, objects: Objects, *arguments: Any) -> None:
        pieces = list(objects.pieces(objects.piece_size))
        self._size, self._skips = pieces[0][0].count, [skip for _, skip in pieces]
        self._sweeps = [Sweep(piece.program, *arguments) for piece, _ in pieces]
        self.batch = self._sweeps[0].batch

    def __call__(
        self, draws: Mapping[str, np.ndarray], count: int, rng: np.random.Generator
    ) -> Iterator[Any]:
        pairs = zip(self._sweeps, rng.spawn(len(self._sweeps)), strict=True)
        for found in zip(*(sweep(draws, count, own) for sweep, own in pairs), strict=True):
            yield jax.tree.map(self._joined, *found)

    def _joined(self, *parts: np.ndarray) -> np.ndarray:
        if parts[0].shape[-1] != self._size or len(parts) == 1:
            return parts[0]
        pairs = zip(parts, self._skips, strict=True)
        return np.concatenate([part[..., skip:] for part, skip in pairs], axis=-1)
