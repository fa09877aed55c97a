"""Independence Metropolis from a Student-t around the mode, for nearly Gaussian posteriors.

R-hat and ESS cannot see a tail that was never proposed, and adapting the proposal only hides
the loss. So the proposal is never adapted, and is used only when it is already excellent.
"""

import numpy as np
from scipy.special import softmax

from .mode import Mode
from .run import CHAINS, Draws
from .target import Target

MIN_EFFICIENCY = 0.8
MAX_PARETO_K = 0.5
MAX_PROBE_WEIGHT = 10.0  # times the median weight
PROBE_SIGMAS = (3.0, 5.0, 8.0)
PILOT = 256


class Independence:
    """Chains that need no gradients and no warm-up, because their proposals are one batch."""

    name = "independence Metropolis"
    paths = CHAINS

    def __init__(self, target: Target, mode: Mode, rng: np.random.Generator) -> None:
        self.target, self.mode, self.rng = target, mode, rng
        self.dof = max(20, 4 * target.size)
        self._points = np.empty((0, target.size))
        self._log_density = np.empty(0)
        self.log_weights = np.empty(0)
        self._used = 0
        self._propose(PILOT)
        # Starting from a weighted resample puts each chain in the posterior at once.
        self._state = np.zeros(CHAINS, int)
        if np.isfinite(self.log_weights.max()):
            self._state = rng.choice(PILOT, CHAINS, p=softmax(self.log_weights))

    @property
    def efficiency(self) -> float:
        """The importance-sampling ESS per proposal."""
        if not np.isfinite(self.log_weights.max()):
            return 0.0
        return float(1 / np.sum(softmax(self.log_weights) ** 2) / len(self.log_weights))

    def covers_tails(self) -> bool:
        """Probe far out along the principal and parameter axes for mass that is never proposed."""
        frame = self.mode.frame
        spread = np.linalg.norm(frame, axis=1, keepdims=True)
        principal = np.linalg.svd(frame / spread)[2]
        along = frame / spread  # one parameter moves, and the others follow their correlation
        alone = np.linalg.inv(frame).T  # one parameter moves, and the others stay
        axes = np.concatenate([principal, along, alone / np.linalg.norm(alone, axis=1)[:, None]])
        offsets = np.concatenate([sign * k * axes for k in PROBE_SIGMAS for sign in (1, -1)])
        log_weights = self._weigh(offsets)[2]
        return bool(log_weights.max() < np.median(self.log_weights) + np.log(MAX_PROBE_WEIGHT))

    def trustworthy(self) -> bool:
        """Whether the weights of all proposals so far are even and light-tailed."""
        if self.efficiency < MIN_EFFICIENCY:
            return False
        return ordinary(self.log_weights) or pareto_k(self.log_weights) < MAX_PARETO_K

    def advance(self, count: int) -> Draws:
        """Return `count` more draws from each chain."""
        start, self._used = self._used, self._used + CHAINS * count
        self.target.monitor.stage("sampling", max(0, self._used - len(self._points)))
        self._propose(self._used - len(self._points))
        weights = self.log_weights.tolist()
        hurdles = self.rng.standard_exponential((CHAINS, count)).tolist()
        visited = []
        for chain, state in enumerate(self._state.tolist()):
            for proposal, hurdle in enumerate(hurdles[chain], start + chain * count):
                if weights[proposal] + hurdle > weights[state]:
                    state = proposal
                visited.append(state)
        index = np.reshape(visited, (CHAINS, count))
        self._state = index[:, -1]
        stats = {"lp": self._log_density[index], "diverging": np.zeros(index.shape, bool)}
        return Draws(self._points[index], stats)

    def _propose(self, count: int) -> None:
        if count <= 0:
            return
        offsets = self.rng.standard_normal((count, self.target.size))
        offsets /= np.sqrt(self.rng.chisquare(self.dof, (count, 1)) / self.dof)
        points, log_density, log_weights = self._weigh(offsets)
        self._points = np.concatenate([self._points, points])
        self._log_density = np.concatenate([self._log_density, log_density])
        self.log_weights = np.concatenate([self.log_weights, log_weights])

    def _weigh(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        points = self.mode.point + offsets @ self.mode.frame.T
        log_density = self.target.log_density(points)
        log_proposal = -(self.dof + self.target.size) / 2 * np.log1p((offsets**2).sum(1) / self.dof)
        return points, log_density, log_density - self.mode.log_density - log_proposal


def ordinary(log_weights: np.ndarray) -> bool:
    """Whether even the largest weight is so ordinary that a tail shape means nothing."""
    return bool(log_weights.max() < np.median(log_weights) + np.log(3.0))


def tail_shape(log_weights: np.ndarray) -> float:
    """Return the Pareto k to report: 0 for weights that are all equal, inf for too few to fit."""
    if np.isfinite(log_weights).all() and np.ptp(log_weights) < 1e-3:
        return 0.0
    with np.errstate(all="ignore"):
        k = pareto_k(log_weights)
    return k if np.isfinite(k) else np.inf


def pareto_k(log_weights: np.ndarray) -> float:
    """Return the generalised Pareto shape of the largest weights (Zhang & Stephens 2009)."""
    n = int(np.ceil(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights)))))
    top = np.exp(np.sort(log_weights)[-n - 1 :] - log_weights.max())
    excess = top[1:] - top[0]
    m = 30 + int(np.sqrt(n))
    quartile = excess[int(n / 4 + 0.5) - 1]
    rates = 1 / excess[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = rates @ softmax(n * (np.log(-rates / shapes) - shapes - 1))
    return float(np.log1p(-rate * excess).mean())
