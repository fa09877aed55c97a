"""A program whose data hold one entry per object: some of its rows, in pieces or with weights.

The program is not told. Each array that has an axis as long as the objects is cut, and it is run
again. That changes its meaning if it mixes rows, as `x - x.mean()` does, so callers compare the
results from different sets of rows, with `confirms`, before they rely on any.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.primitives import Messenger

from .._tree import rebuilt, rows_of
from ..catalogs import Catalog
from ..inference import Call, Program
from ..inference.joint import joint_log_density, log_terms
from ..inference.program import trace_at
from ..inference.target import MAX_DETERMINISTIC
from .integration import Refined, catalogs_of
from .sites import Wrapped

NUMBERS_AT_ONCE = 2**22  # in the largest step of one piece
MIN_WORK = 8e6  # of one evaluation, below which compiling for fewer rows costs more than it saves
MIN_PIECE, MAX_PIECE = 2**8, 2**18


class EntangledError(Exception):
    """The program's objects cannot be taken apart."""


class Evaluated(NamedTuple):
    """A program at one draw: each object's ln L, their sum, and all that belongs to no object."""

    terms: Any
    total: Any
    rest: Any


class Objects:
    """The `count` objects of a program, which its observed `sites` list in one order."""

    def __init__(self, program: Program, count: int) -> None:
        self.program, self.count = program, count
        self.sites = tuple(n for n, site in program.sites.items() if site.objects == count)

    @classmethod
    def of(cls, program: Program) -> Self | None:
        """Return the longest list of objects, unless they are coupled or their data constants."""
        count = max((site.objects for site in program.sites.values()), default=0)
        coupled = any(catalog.coupled for catalog in catalogs_of(program))
        return cls(program, count) if count > 1 and program.data.types and not coupled else None

    def take(self, rows: np.ndarray | slice, **options: Any) -> "Objects":
        """Return these rows, which may repeat. `options` are those of `Program`."""

        def cut(node: Any) -> Any:
            if isinstance(node, Catalog) and len(node) == self.count:
                return node.piece(rows)
            return rows_of(node, rows, self.count)

        count = len(range(self.count)[rows] if isinstance(rows, slice) else rows)
        with untangling():
            return self.other(rebuilt(self.program.call, cut), count, **options)

    def other(self, call: Any, count: int, **options: Any) -> "Objects":
        """Return `count` other objects of the same model, which has no parameter per object."""
        new = Objects(self.program.rebound(call, **options), count)
        if new.sites != self.sites or new.program.sites.keys() != self.program.sites.keys():
            raise EntangledError
        for name, site in self.program.sites.items():
            dropped = site.kind == "deterministic" and site.size > MAX_DETERMINISTIC
            if not (dropped or name in self.sites or new.program.sites[name].shape == site.shape):
                raise EntangledError
        return new

    @property
    def sums_itself(self) -> bool:
        """Whether a block has its own quick way to the sum over its objects."""
        return any(catalog.compressed for catalog in catalogs_of(self.program))

    @property
    def piece_size(self) -> int:
        return int(
            np.clip(NUMBERS_AT_ONCE * self.count // self.program.width, MIN_PIECE, MAX_PIECE)
        )

    def pieces(self, most: int, **options: Any) -> Iterator[tuple["Objects", int]]:
        """Yield runs of equal length, so that they compile once, each with the rows it repeats."""
        if self.count <= most and not options:
            yield self, 0
            return
        like = None
        for rows, repeated in runs(self.count, most):
            piece = self.take(rows, like=like, **options)
            like = piece.program
            yield piece, repeated

    def weighted(self, weight: np.ndarray) -> Program:
        """Return the program in which each object counts `weight` times."""
        function, args, kwargs = self.program.call
        return self.program.rebound(
            (_Weighted(function, dict.fromkeys(self.sites, weight)), args, kwargs)
        )

    def evaluator(self, level: int) -> Any:
        """Start compiling. Return a function of draws, a number among them, and rows to skip."""
        program = self.program
        like = {name: np.zeros(program.sites[name].shape) for name in program.names("latent")}
        kernel = program.compiled(("objects", level), self.evaluation(level), like, 0)
        return lambda draws, i, repeated=0: kernel({n: draws[n][i, ...] for n in like}, repeated)

    def evaluation(self, level: int) -> Any:
        def evaluate(call: Call, latents: dict[str, Any], repeated: Any) -> Evaluated:
            trace = trace_at(Refined(level)(call), latents)
            own = [log_terms(trace[name]) for name in self.sites]
            parts = [t.reshape(self.count, -1).sum(axis=1) if t.ndim > 1 else t for t in own]
            terms = sum(parts[1:], parts[0])
            others = {name: site for name, site in trace.items() if name not in self.sites}
            derived = [trace[name]["value"] for name in self.program.names("deterministic")]
            rest = [jnp.ravel(value) for value in derived if self.count not in jnp.shape(value)]
            total = terms @ (jnp.arange(self.count) >= repeated).astype(float)
            return Evaluated(terms, total, jnp.hstack([joint_log_density(others), *rest]))

        return evaluate

    def evaluate(self, draws: Mapping[str, np.ndarray], level: int) -> Evaluated:
        """Return the results at each draw, stacked in NumPy."""
        kernel = self.evaluator(level)
        found = jax.device_get([kernel(draws, number) for number in range(count_of(draws))])
        return Evaluated(*map(np.array, zip(*found, strict=True)))

    def confirms(
        self, draw: Mapping[str, np.ndarray], level: int, terms: np.ndarray, rests: Iterable[Any]
    ) -> bool:
        """Whether the first objects' ln L, and the rest, are what they were in other company."""
        own = self.evaluate(draw, level)
        same = _agree(own.terms[0, : len(terms)], terms)
        return same and all(_agree(own.rest[0], rest) for rest in rests)


def runs(count: int, most: int) -> Iterator[tuple[slice, int]]:
    """Cover `count` rows with equal slices. Yield each, and its overlap with the last."""
    size = math.ceil(count / math.ceil(count / most))
    for start in range(0, count, size):
        first = min(start, count - size)
        yield slice(first, first + size), start - first


def _agree(first: Any, second: Any) -> bool:
    """Whether two results differ only by rounding."""
    return np.shape(first) == np.shape(second) and bool(
        np.allclose(first, second, rtol=1e-7, atol=1e-9, equal_nan=True)
    )


def count_of(draws: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(draws.values())))


@contextlib.contextmanager
def untangling() -> Iterator[None]:
    """A program that ran on all rows and fails on some must depend on having them all."""
    try:
        yield
    except (ValueError, TypeError, IndexError, AssertionError) as error:
        raise EntangledError from error


class _Weighted(Wrapped):
    def __call__(self, *args: Any, **kwargs: Any) -> None:
        _Weigh(self.function, self.arrays)(*args, **kwargs)


class _Weigh(Messenger):
    def __init__(self, fn: Any, weights: Mapping[str, Any]) -> None:
        super().__init__(fn)
        self.weights = weights

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] in self.weights:
            fn = msg["fn"]
            axes = max(len(fn.batch_shape), jnp.ndim(msg["value"]) - fn.event_dim)
            weight = self.weights[msg["name"]].reshape(-1, *[1] * (axes - 1))
            msg["scale"] = weight if msg["scale"] is None else weight * msg["scale"]
