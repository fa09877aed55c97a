"""The likelihood of all of one host's objects, a piece at a time, in either precision."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..inference import Monitor
from ..inference.single import SinglePlacement
from .objects import Objects, count_of

SINGLE_TOLERANCE = 0.03  # how far the error of float32 in ln L may vary
DOUBLE_DRAWS = 3  # of each pass in float32, which are repeated in float64

Draws = Mapping[str, np.ndarray]


class OutOfTimeError(Exception):
    """The budget ended during a pass over the objects."""


class Choice(NamedTuple):
    """Rows drawn at random, and the inverse of the number of times that each is expected."""

    rows: np.ndarray
    weight: np.ndarray


class Totals:
    """Passes over `objects`. With `single`, in float32 for as long as that proves accurate.

    Attributes
    ----------
    single_error : float or None
        The most that float32's error in ln L has varied within a pass, if it was tried.
    """

    def __init__(self, objects: Objects, monitor: Monitor, single: bool = False) -> None:
        self.objects, self.monitor, self.single = objects, monitor, single
        self.single_error: float | None = None

    def sums(self, draws: Draws, level: int) -> np.ndarray:
        """Return the objects' total ln L at each draw."""

        def summed(some: Draws, single: bool) -> np.ndarray:
            return sum(self._pass(some, level, single, lambda found, _: float(found.total)))  # type: ignore[return-value]

        if not self.single:
            return summed(draws, False)
        found = summed(draws, True)
        exact = summed({name: values[-DOUBLE_DRAWS:] for name, values in draws.items()}, False)
        usable = np.isfinite(found).all() and np.isfinite(exact).all()
        errors = found[-DOUBLE_DRAWS:] - exact if usable else np.array([0, np.inf])
        self.single_error = max(self.single_error or 0.0, float(np.ptp(errors)))
        self.single = self.single_error < SINGLE_TOLERANCE
        return found - errors.mean() if self.single else summed(draws, False)

    def log_densities(self, draws: Draws, level: int) -> np.ndarray:
        """Return the joint log density at each draw."""
        parts = list(self._pass(draws, level, False, lambda f, _: [f.total, np.asarray(f.rest)[0]]))
        return sum(part[:, 0] for part in parts) + parts[0][:, 1]

    def witness(self, draw: Draws, level: int, rows: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        """Return the ln L of these `rows` at one draw, and the rest of each piece's results."""
        rests = []

        def keep(found: Any, repeated: int) -> np.ndarray:
            rests.append(np.asarray(found.rest))
            return np.asarray(found.terms)[repeated:]

        terms = np.concatenate([part[0] for part in self._pass(draw, level, False, keep)])
        return terms[rows], rests

    def choose(self, share: float, seed: int, draws: Draws | None, level: int) -> Choice:
        """Draw a `share` of the rows: half evenly, and half by their ln L's variance over `draws`.

        So rare objects that settle a parameter by themselves are sure to be among them.
        """
        count, rng = self.objects.count, np.random.default_rng(seed)
        size = max(1, round(share * count))
        marks = (np.arange(size) + rng.random(size)) / size
        if draws is None:
            return Choice((marks * count).astype(int), np.full(size, count / size))
        parts = self._pass(draws, level, self.single, lambda f, skip: np.asarray(f.terms)[skip:])
        with np.errstate(all="ignore"):
            score = np.concatenate([terms.var(axis=0) for terms in parts])
        score[~np.isfinite(score)] = 1e6
        for even in (False, False, False, True):  # twice is enough for any row
            score += even * (score.mean() + 1e-300)
            np.minimum(score, 2 * score.sum() / size, out=score)
        edges = np.cumsum(score)
        rows = np.minimum(np.searchsorted(edges, marks * edges[-1]), count - 1)
        return Choice(rows, edges[-1] / size / score[rows])

    def precision(self) -> tuple[bool, float | None]:
        return self.single, self.single_error

    def digest(self) -> bytes:
        return self.objects.program.digest

    def prepare(self, level: int) -> None:
        """Start compiling a pass that will soon be needed."""
        (self._singles if self.single else self._doubles)[0][0].evaluator(level)

    @functools.cached_property
    def _doubles(self) -> list[tuple[Objects, int]]:
        return list(self.objects.pieces(self.objects.piece_size))

    @functools.cached_property
    def _singles(self) -> list[tuple[Objects, int]]:
        return list(self.objects.pieces(self.objects.piece_size, placement=SinglePlacement))

    def _pass(
        self, draws: Draws, level: int, single: bool, keep: Callable[[Any, int], Any]
    ) -> Iterator[np.ndarray]:
        """Yield for each piece what `keep` takes from its results, stacked over the draws."""
        pieces = self._singles if single else self._doubles
        monitor, count = self.monitor, count_of(draws)
        monitor.stage("summing the catalog", len(pieces) * count)
        for piece, repeated in pieces:
            if monitor.out_of_time:
                raise OutOfTimeError
            kernel = piece.evaluator(level)

            def one(number: int, kernel: Any = kernel, repeated: int = repeated) -> Any:
                (found,) = (
                    keep(kernel(draws, number, repeated), repeated) for _ in monitor.pieces(1, 1)
                )
                return found

            yield np.array(monitor.map(one, range(count)))
