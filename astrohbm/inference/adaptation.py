"""Hamiltonian chains with their warm-up steered from Python, so that tuning compiles nothing."""

import numpy as np

from . import transitions
from .chains import Chains
from .coordinates import NO_DATA, Centring
from .mode import MAX_SIZE, Mode
from .run import CHAINS, Draws
from .target import Target
from .whitening import Whitening

ACCEPT_RATES = (
    0.85,
    0.95,
    0.99,
    0.997,
    0.999,
    0.9995,
)  # the first try, then each retry after divergences
WINDOWS = (80, 160, 320)
SPRINT, MAX_SPRINTS = 20, 10
COSTLY = 60  # gradients per draw


class Hamiltonian:
    """Adapted chains, started at `modes` if there are any and otherwise at `starts`.

    An `easy` posterior gets plain HMC, and NUTS at the first sign that this is not enough. `warm`
    starts are many draws from a similar posterior, chain by chain.
    """

    paths = CHAINS

    def __init__(
        self,
        target: Target,
        modes: list[Mode],
        starts: np.ndarray,
        easy: bool,
        rng: np.random.Generator,
        warm: bool = False,
    ) -> None:
        self.target, self.retries = target, 0
        size = target.size
        if modes:
            homes = [modes[chain % len(modes)] for chain in range(CHAINS)]
            starts = np.array([m.point + m.frame @ rng.standard_normal(size) for m in homes])
            outside = ~np.isfinite(target.log_density(starts))
            starts[outside] = np.array([m.point for m in homes])[outside]
            shift, frame, self.step = modes[0].point, modes[0].frame, size**-0.25
        else:
            frame = np.eye(size) if size <= MAX_SIZE else np.ones(size)
            shift, self.step = np.zeros(size), 0.1
        self.whitening = Whitening(shift, frame, np.zeros(size), np.zeros(size, bool))
        self.chains = Chains(
            target, transitions.hmc if easy else transitions.nuts, starts[:CHAINS], rng
        )
        if target.dependent.any():
            target.centring = Centring(np.zeros(size), np.full(size, NO_DATA))
        if warm:
            points = target.recentre(starts) if target.dependent.any() else starts
            points = points.reshape(CHAINS, -1, size)
            self.whitening = self.whitening.fitted(points, target.bendable(points))[0]
            self.chains.points, self.step = points[:, -1], 0.5 * size**-0.25
        if not modes:
            self._approach()
        for window in WINDOWS:
            draws = self._tune(window)
            if len(modes) < 2:
                self._rescue(draws)
            if self._learn(draws) or target.monitor.out_of_time:
                break
        else:
            self._tune(60)

    @property
    def name(self) -> str:
        return "NUTS" if self.chains.transition is transitions.nuts else "HMC"

    def advance(self, count: int) -> Draws:
        """Return `count` more draws from each chain."""
        self.target.monitor.stage("sampling", CHAINS * (count + 1))
        return self.chains.advance(count, self.whitening, self.step)

    def retry(self, draws: Draws) -> bool:
        """Tune again for smaller steps, unless every retry has been used."""
        if self.retries + 1 == len(ACCEPT_RATES):
            return False
        self.retries += 1
        if self.retries > 1:
            self.chains.transition = transitions.nuts
        self._learn(draws)
        before = self.step
        self._tune(80)
        self.step = min(self.step, 0.6 * before)
        return True

    def upgrade(self, draws: Draws) -> None:
        """Change from HMC to NUTS."""
        self.chains.transition = transitions.nuts
        self._learn(draws)
        self._tune(80)

    def _approach(self) -> None:
        """Reach the typical set before measuring it. While steps are costly, learn from few."""
        cheap = 0
        for _ in range(MAX_SPRINTS):
            self._rescue(draws := self._tune(SPRINT))
            if draws.stats["n_steps"].mean() > COSTLY:
                self._learn(draws)
            elif (cheap := cheap + SPRINT) >= 100:
                break
            if self.target.monitor.out_of_time:
                break

    def _tune(self, count: int) -> Draws:
        self.target.monitor.stage("warm-up", CHAINS * (count + 1))
        draws = self.chains.advance(count, self.whitening, self.step, ACCEPT_RATES[self.retries])
        steps = draws.stats["step_size"]
        self.step = float(np.exp(np.median(np.log(steps[:, steps.shape[1] // 2 :]).mean(axis=1))))
        return draws

    def _learn(self, draws: Draws) -> bool:
        """Whiten the spread of `draws`. Return True, changing nothing, if it already is."""
        points = draws.points[:, draws.points.shape[1] // 5 :]
        before, moved = self.whitening, self._recentre(points)
        if moved is not None:
            points, self.whitening = moved, self.whitening.forgotten()
        self.whitening, change = self.whitening.fitted(points, self.target.bendable(points))
        if moved is None and change < 0.4:
            self.whitening = before
            return True
        self.step = max(self.step, 0.3 * self.target.size**-0.25) if not self.retries else self.step
        return False

    def _rescue(self, draws: Draws) -> None:
        """Move any chain that is stranded far below the others to a point that one has visited."""
        late = slice(draws.points.shape[1] // 2, None)
        heights, steps = draws.stats["lp"][:, late], draws.stats["step_size"][:, -1]
        best = np.argsort(heights.mean(axis=1))[-2]  # the highest may be down a funnel
        floor = heights[best].mean() - 20 - 6 * heights[best].std()
        stranded = (heights.mean(axis=1) < floor) | (steps < np.median(steps) / 50)
        for chain in np.flatnonzero(stranded):
            draws.points[chain] = np.roll(draws.points[best], 1 + chain, axis=0)
        self.chains.points = draws.points[:, -1]

    def _recentre(self, points: np.ndarray) -> np.ndarray | None:
        """Estimate each dependent coordinate's likelihood from its gradients at `points`.

        Return `points` in the new coordinates, or None if the present ones will do.
        """
        target, old = self.target, self.target.centring
        if old is None:
            return None
        z = points.reshape(-1, target.size)
        prior = target.frames(z)
        loc, log_scale = old.blend(*prior, np)
        free = loc + np.exp(log_scale) * z
        few = slice(None, None, 1 + len(z) // 256)
        sharpness = np.exp(-prior[1][few])
        standard = (free - prior[0])[few] * sharpness
        # In non-centred coordinates the prior's own gradient is about -standard.
        pull = (target.gradient(standard, centred=False) + standard) * sharpness
        low, typical, high = np.quantile(np.nan_to_num(pull), [0.16, 0.5, 0.84], axis=0)
        # A likelihood of precision t gives gradients of variance t² / (t + the prior's precision).
        half = (high - low) ** 2 / 8
        precision = half + np.sqrt(half**2 + 2 * half * np.median(sharpness, axis=0) ** 2)
        precision = np.maximum(precision, typical**2 / 25) + 1e-300
        new = Centring(
            np.where(target.dependent, np.median(free, axis=0) + typical / precision, 0.0),
            np.where(target.dependent, np.log(precision), NO_DATA),
        )
        new_loc, new_log_scale = new.blend(*prior, np)
        scale = np.exp(new_log_scale)
        change = ((new_loc - loc) / scale).std(axis=0) + (new_log_scale - log_scale).std(axis=0)
        if not change.sum() / np.sqrt(target.dependent.sum()) > 0.8:  # small changes add up
            return None
        target.centring, points = new, ((free - new_loc) / scale).reshape(points.shape)
        self.chains.points = points[:, -1]
        return points
