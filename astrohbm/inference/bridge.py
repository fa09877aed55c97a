"""The integral of a posterior density, by bridge sampling (Meng & Wong 1996)."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .diagnostics import effective_size
from .mixture import fit_mixture, log_sum, moments
from .mode import Mode
from .relabelling import find_labels
from .run import Run
from .target import Target

GOAL = 0.01  # the standard error at which to stop proposing
FIRST_PROPOSALS = 4096
MAX_PROPOSALS = 2**17
MAX_WORK = 5e8  # data elements × proposals
MAX_DRAWS = 8000
MIN_OVERLAP = 25  # effective draws shared with the proposal, below which the error is a guess
NOTICEABLE = 0.003  # the share of the integral for which a missed mode matters
SKEWS, TAILS = np.linspace(-0.6, 0.6, 13), (0.6, 0.8, 1.0, 1.2)


class Integral(NamedTuple):
    """ln Z and its standard error. `problems` is empty when that error can be trusted."""

    log_z: float
    error: float
    problems: list[str]


class Proposal:
    """A mixture fitted to `points`, after making each coordinate more Gaussian if that helps."""

    def __init__(self, points: np.ndarray) -> None:
        count, size = points.shape
        self.centre, self.spread = np.median(points, axis=0), points.std(axis=0) + 1e-100
        shapes = np.array([(skew, tail) for skew in SKEWS for tail in TAILS])
        scores = []
        for self.skew, self.tail in shapes:
            warped, log_slopes = self._warp(points[:: 1 + count // 1000])
            score = log_slopes.mean(axis=0) - np.log(warped.std(axis=0) + 1e-100)
            scores.append(score - 4 / len(warped) * (abs(self.skew) > 1e-9 or self.tail != 1))
        options = []
        # Warping bends a thin ridge, which can lose far more than the margins gain.
        for self.skew, self.tail in (np.array([0.0, 1.0]), shapes[np.argmax(scores, axis=0)].T):
            warped, log_slopes = self._warp(points)
            entropy = np.linalg.slogdet(moments(warped)[1])[1] - log_slopes.sum() / count
            options.append((entropy, self.skew, self.tail, warped))
        _, self.skew, self.tail, warped = min(options, key=lambda option: option[0])
        self.mixture = fit_mixture(warped, dof=8 + 4 * size)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        warped = self.mixture.draw(rng, count)
        return self.centre + self.spread * np.sinh((np.arcsinh(warped) + self.skew) / self.tail)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        warped, log_slopes = self._warp(points)
        return self.mixture.log_density(warped) + log_slopes.sum(axis=1)

    def _warp(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply the sinh-arcsinh map (Jones & Pewsey 2009), and return its log slopes too."""
        standard = (points - self.centre) / self.spread
        warped = np.sinh(self.tail * np.arcsinh(standard) - self.skew)
        stretch = (np.log1p(warped**2) - np.log1p(standard**2)) / 2
        return warped, stretch + np.log(self.tail / self.spread)


def integrate(target: Target, run: Run, modes: list[Mode], rng: np.random.Generator) -> Integral:
    """Return the integral of the density that `run` was drawn from, checking it against `modes`.

    The first half of each chain shapes the proposal and the second half is bridged to it, since
    using the same draws for both would bias the result. This changes `target`'s coordinates.
    """
    chains, length = run.stats["lp"].shape
    index = np.arange(run.count).reshape(chains, length)[:, :: 1 + run.count // MAX_DRAWS]
    values = run.subset(index.ravel())
    target.centring = None
    summits = target.values(np.array([mode.point for mode in modes])) if modes else {}
    labelled = find_labels(target, values)
    log_copies = sum(math.lgamma(labels.size + 1) for labels in labelled)

    def ordered(values: Mapping[str, np.ndarray]) -> np.ndarray:
        for labels in labelled:
            values = labels.permuted(values, labels.order(values))
        return target.locate(values)[0]

    points = ordered(values)
    usable = np.isfinite(points).all(axis=1)  # rounding can put a draw on the edge of its support
    if not usable.any():
        return Integral(math.nan, math.inf, ["Every draw lies on the edge of its prior."])
    points[~usable] = points[usable][0]
    first = np.tile(np.arange(index.shape[1]) < index.shape[1] // 2, chains)
    if target.dependent.any():
        points = target.recentre(points, first)
    proposal = Proposal(points[first])

    def log_ratios(points: np.ndarray, restrict: bool = False) -> np.ndarray:
        ratios = target.log_density(points) - proposal.log_density(points) + log_copies
        found = target.values(points) if restrict and labelled else {}
        for labels in labelled if found else ():
            ratios[np.any(np.diff(labels.order(found), axis=1) != 1, axis=1)] = -np.inf
        return ratios

    posterior, proposed = log_ratios(points[~first]).reshape(chains, -1), np.empty(0)
    most = min(MAX_PROPOSALS, MAX_WORK / max(target.program.data_size, 1))
    while True:
        target.monitor.stage("evidence", max(FIRST_PROPOSALS, len(proposed)))
        for _ in range(max(1, len(proposed) // FIRST_PROPOSALS)):
            proposed = np.append(proposed, log_ratios(proposal.draw(rng, FIRST_PROPOSALS), True))
        log_z, error, overlap = _bridge(posterior, proposed)
        if error < GOAL or len(proposed) >= most or target.monitor.out_of_time:
            break

    problems = []
    if not overlap > MIN_OVERLAP or usable.mean() < 1 - NOTICEABLE:
        problems.append(
            "The draws are too few to map this posterior, so the error may be larger than stated. "
            "Fit again with a larger ess=, or integrate per-object parameters out."
        )
    if modes:
        masses = np.array([mode.log_mass for mode in modes]) + target.size / 2 * np.log(2 * np.pi)
        unproposed = log_ratios(ordered(summits)) > log_z + 6 + target.size / 4
        if np.any(unproposed & (masses + log_copies > log_z + np.log(NOTICEABLE))):
            problems.append("The posterior has a mode that the draws miss, so ln Z is too low.")
    return Integral(log_z, error, problems)


def _bridge(posterior: np.ndarray, proposed: np.ndarray) -> tuple[float, float, float]:
    """Return ln Z, its error and the overlap, from ln(density / proposal) at both sets of points.

    The error is that of Frühwirth-Schnatter (2004), with the chains' autocorrelation.
    """
    if not np.isfinite(log_z := np.median(posterior)) or proposed.max() == -np.inf:
        return math.nan, math.inf, 0.0
    odds = np.log(effective_size(np.maximum(posterior - log_z, -1e3)) / len(proposed))
    for _ in range(200):
        ours = -np.logaddexp(0, log_z - odds - proposed)
        theirs = -np.logaddexp(0, posterior + odds - log_z)
        step = log_sum(ours) - log_sum(theirs.ravel()) + np.log(theirs.size / ours.size) - odds
        log_z += step
        if abs(step) < 1e-6:
            break
    ours, theirs = expit(proposed + odds - log_z), expit(log_z - odds - posterior)
    if not (overlap := ours.sum()) > 1e-100:
        return float(log_z), math.inf, 0.0
    ours, theirs = ours / ours.mean(), theirs / theirs.mean()
    variance = ours.var() / ours.size + theirs.var() / min(effective_size(theirs), theirs.size)
    return float(log_z), math.sqrt(variance), float(overlap)
