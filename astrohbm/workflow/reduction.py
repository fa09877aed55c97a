"""A few weighted objects that give the likelihood of a whole catalog, for any program.

A random subset's ln L differs from the catalog's by a smooth, nearly Gaussian function of the
parameters, whose covariance the subset itself shows. The whole catalog is summed at a few anchors,
placed where that difference is least known, and the weights are tilted as little as will match
them all. The result is then checked against the whole catalog at the fit's own draws.
"""

import functools
import itertools
import math
from typing import Self

import numpy as np

from ..inference import Outlook, Program, Run
from ..inference.mode import NEGLIGIBLE
from .objects import MIN_WORK, EntangledError, Objects, count_of
from .sources import Source
from .totals import Draws

MIN_SAVING = 4
MAX_PARAMETERS = 100
GOAL = 0.01  # the expected error in ln L, out to REACH
REACH = 3.0  # σ from the mode along every axis
NOISE, RELATIVE_NOISE = 0.002, 0.0002  # the mismatch allowed at an anchor, and per unit of depth
DEPTH = 20.0  # below the best point, down to which all errors count in full
RATIO = 0.05  # of the expected error that one round leaves, since the mode will move
MAX_ROUNDS = 10  # with one choice of rows
PILOT_DRAWS = 6


class IrreducibleError(Exception):
    """No subset that is small enough to be worth it stands for the catalog."""


class Reduction:
    """`program` is the model on `size` weighted rows of the `source`."""

    rows: Objects
    _rounds: int
    _informed: bool  # the rows were chosen with their influence in mind

    def __init__(self, source: Source, size: int, parameters: int, seed: int) -> None:
        self.source, self.size, self._rng = source, size, np.random.default_rng([seed, 4])
        self.candidates = min(128 + parameters**2, 512)
        self.set_level(0)
        self._failures, self._separate = 0, False
        self._choose(None)
        self.rows.evaluator(0)  # these compile while the modes are sought
        source.ask("prepare", 0)

    @classmethod
    def of(cls, source: Source, seed: int, insist: bool = False) -> Self | None:
        """Return a first, random subset, if reducing may pay."""
        program, objects = source.program, source.objects
        parameters = sum(math.prod(program.sites[n].free_shape) for n in program.names("latent"))
        size = 2 ** math.ceil(math.log2(max(1024, 4 * parameters**2)))
        saving = MIN_SAVING * (1 if size == 1024 else 2)  # many anchors are costly to match
        if not objects or not 0 < parameters <= MAX_PARAMETERS or size * saving > source.count:
            return None
        large = insist or program.work * source.count / objects.count >= MIN_WORK
        if objects.sums_itself or not large:
            return None
        try:
            return cls(source, size, parameters, seed)
        except EntangledError:
            return None

    def set_level(self, level: int) -> None:
        """Change the quadrature, which leaves the anchors out of date."""
        self.level, self._anchors, self._totals = level, dict[str, np.ndarray](), np.zeros(0)

    def preview(self, outlook: Outlook) -> bool:
        """Improve the weights around the modes. Return False if they need nothing."""
        cloud, summits = outlook.near(self.candidates, REACH), outlook.summits()
        changed = not self._informed
        if changed:
            self._choose(cloud)
        elif changed := bool(len(rivals := self._rivals(summits))):
            self._add(cloud, _at(summits, np.append(0, rivals)))
        return self._improve(cloud) or changed

    def error(self, draws: Draws, level: int) -> tuple[float, np.ndarray]:
        """Return the range of the error in ln L, and the whole catalog's ln L at that `level`."""
        self.require_separate(draws)
        totals = self.source.sums(draws, level)
        found = self.rows.evaluate(draws, self.level).terms @ self._weight - totals
        return float(np.ptp(found)) if np.isfinite(found).all() else np.inf, totals

    def mend(self, run: Run, draws: Draws, totals: np.ndarray) -> None:
        """Learn from a run whose `draws` showed too large an error, given their true `totals`."""
        cloud = run.subset(run.spaced(self.candidates))
        self._anchor(draws, totals)
        self._failures += 1
        if self._failures % 3 == 0:
            self._grow(cloud)
        else:
            self._choose(cloud)
        self._improve(cloud)

    def _choose(self, cloud: Draws | None) -> None:
        pilot = cloud and _at(cloud, np.arange(PILOT_DRAWS))
        share, seed = self.size / self.source.count, int(self._rng.integers(2**32))
        self._choices = self.source.ask("choose", share, seed, pilot, self.level)
        self.rows = self.source.take(self._choices)
        self._base = np.concatenate([choice.weight for choice in self._choices])
        self._informed, self._rounds = bool(pilot), 0
        self._tilt()

    def _grow(self, cloud: Draws) -> None:
        self.size *= 4
        if self.size * MIN_SAVING > self.source.count:
            raise IrreducibleError
        self._choose(cloud)

    def require_separate(self, draws: Draws) -> None:
        """Raise unless each object's ln L, and all else, is the same among any other objects."""
        if self._separate:
            return
        draw = _at(draws, np.zeros(1, int))
        each = [choice.rows for choice in self._choices]
        terms, rests = zip(*self.source.ask("witness", draw, self.level, each=each), strict=True)
        if not self.rows.confirms(draw, self.level, np.concatenate(terms), itertools.chain(*rests)):
            raise EntangledError
        self._separate = True

    def _rivals(self, summits: Draws) -> np.ndarray:
        """Index the modes that the subset's noise may have ranked too low."""
        found = self.rows.evaluate(summits, self.level)
        depth = -(found.terms @ self._weight + found.rest[:, 0])
        depth = depth - depth[0] - NEGLIGIBLE
        doubt = np.linalg.norm(self._unknown(found.terms - found.terms[0]), axis=1)
        return np.flatnonzero(doubt > np.maximum(GOAL, depth / 5))

    def _add(self, cloud: Draws, anchors: Draws) -> None:
        """Take these anchors, unless the rows have had enough and more rows are needed."""
        self._rounds += 1
        if self._rounds > MAX_ROUNDS or len(self._totals) + count_of(anchors) > self.size / 3:
            self._grow(cloud)
        else:
            self._anchor(anchors)

    def _improve(self, cloud: Draws) -> bool:
        """Anchor the points of `cloud` that tell most about the rest. Say if any were needed."""
        terms, _, rest = self.rows.evaluate(cloud, self.level)
        heights = terms @ self._weight + rest[:, 0]
        usable = np.argsort(-heights)[: np.count_nonzero(np.isfinite(heights))]
        if not len(usable):
            return False
        unknown, care = self._unknown(terms[usable]), _care(heights[usable])[:, None]
        doubt = np.linalg.norm(care * (unknown - unknown[0]), axis=1)  # a constant is harmless
        unknown *= care
        if doubt.max() < 2 * GOAL:
            return False
        chosen: list[int] = []
        enough = max(GOAL, RATIO * np.median(doubt))
        # A pivoted Cholesky factorisation of the errors' covariance.
        factor, variance = np.zeros((0, len(unknown))), (unknown**2).sum(axis=1)
        while variance.max() > enough**2 and len(chosen) < len(unknown):
            chosen.append(worst := variance.argmax())
            row = (unknown @ unknown[worst] - factor[:, worst] @ factor) / np.sqrt(variance[worst])
            factor, variance = np.vstack([factor, row]), variance - row**2
        self._add(cloud, _at(cloud, usable[chosen]))
        return True

    def _unknown(self, terms: np.ndarray) -> np.ndarray:
        """Return what the anchors leave open of each row of `terms`. Its norm is the sum's sd."""
        spread = np.nan_to_num(terms) * self._base
        return spread - spread @ self._basis @ self._basis.T

    def _anchor(self, draws: Draws, totals: np.ndarray | None = None) -> None:
        totals = self.source.sums(draws, self.level) if totals is None else totals
        for name in self.rows.program.names("latent"):
            self._anchors[name] = np.concatenate(
                [self._anchors.get(name, draws[name][:0]), draws[name]]
            )
        self._totals = np.append(self._totals, totals)
        self._tilt()

    def _tilt(self) -> None:
        """Find the weights closest to the random ones, in entropy, that match the anchors."""
        terms, totals = np.ones((1, len(self._base))), np.array([1.0 * self.source.count])
        care = np.ones(1)
        if self._anchors:
            found = self.rows.evaluate(self._anchors, self.level)
            heights = self._totals + found.rest[:, 0]
            usable = np.isfinite(heights) & np.isfinite(found.terms).all(axis=1)
            terms = np.vstack([terms, found.terms[usable]])
            totals, care = (
                np.append(totals, self._totals[usable]),
                np.append(1, _care(heights[usable])),
            )
        spread, totals = care[:, None] * terms * self._base, care * totals
        mixing, sizes, axes = np.linalg.svd(spread, full_matrices=False)
        kept = sizes > max(NOISE, 1e-13 * sizes[0])
        self._basis = axes[kept].T
        wanted = ((totals - spread.sum(axis=1)) @ mixing)[kept] / sizes[kept]
        self._weight = self._base * _factors(self._basis, wanted, (NOISE / sizes[kept]) ** 2)
        vars(self).pop("program", None)

    @functools.cached_property
    def program(self) -> Program:
        return self.rows.weighted(self._weight)


def _care(heights: np.ndarray) -> np.ndarray:
    """Return how much an error matters at each point. One far below the best need only stay so."""
    depth = np.maximum(heights.max(initial=-np.inf) - heights - DEPTH, 0)
    return 1 / (1 + depth * RELATIVE_NOISE / NOISE)


def _factors(basis: np.ndarray, wanted: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Return positive factors f with (f - 1) @ basis = wanted, or as near as is tame."""
    goal, tilt = wanted + basis.sum(axis=0), np.zeros(len(wanted))
    for _ in range(50):
        factors = np.exp(basis @ tilt)
        miss = goal - factors @ basis - ridge * tilt
        step = np.linalg.solve((basis.T * factors) @ basis + np.diag(ridge + 1e-12), miss)
        change = np.abs(basis @ step).max()
        tilt += step / max(change, 1.0)
        if change < 1e-7:
            break
    return np.exp(basis @ tilt)


def _at(draws: Draws, index: np.ndarray) -> Draws:
    return {name: values[index] for name, values in draws.items()}
