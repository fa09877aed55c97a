"""Tempered sequential Monte Carlo, for separate modes and for densities with no gradient."""

import numpy as np

from .mixture import Mixture, fit_mixture, moments
from .mode import Mode
from .run import Draws
from .swarm import Particles, Swarm
from .target import Target

PARTICLES = 1024  # at least; more for many parameters or modes
MAX_SIZE = 200
MAX_SWEEPS = 20  # at one temperature
SLOW_SWEEPS = 8  # after this many, gradients are worth their compilation
MAX_STAGES = 1000
KEPT = 0.5  # the share of the particles that each reweighting leaves effective
WARM = 0.25  # the power that maps the tails; nearer 1 for many parameters
BROAD_SHARE, MODE_SHARE, WARM_SHARE, PATCH_SHARE = 0.05, 0.12, 0.25, 0.06  # of the proposals
PATCHES = 3


class Tempered:
    """Particles cooled from a stand-in for the prior to the posterior, then chains among them.

    The particles map the modes and their weights as a mixture, which lets Metropolis chains jump
    between them. Those chains give the draws, so that R-hat and ESS test the weights as well.
    """

    name = "tempered SMC"
    paths = 16

    def __init__(
        self, target: Target, modes: list[Mode], starts: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.target, self.modes, self.rng = target, modes, rng
        count = int(np.clip(16 * target.size * max(len(modes), 2), PARTICLES, 4 * PARTICLES))
        target.monitor.stage("tempering", 0)
        self.swarm = swarm = Swarm(target, starts, count, rng)
        self._dof = 4.0 + target.size
        # A mixture fitted to the posterior ends where its draws do, and chains guided by it alone
        # lose the far tails unnoticed. So it is joined by one from a warmer stage, and patched.
        self._cool((1 + target.size / 20) / (1 / WARM + target.size / 20))
        warm = self._survey()
        self._cool(1.0)
        points = self._survey()
        if target.dependent.any():  # strong data turn a non-centred hierarchy into a funnel
            self._refit(points)
            points = self._survey()
            both = target.recentre(np.concatenate([points, warm]), slice(len(points)))
            (points, warm), self.modes = np.split(both, [len(points)]), []
        self._refit(points)
        swarm.particles = swarm.evaluate(points[-count:])
        self._refit(self._survey())
        swarm.guide(swarm.mixture.plus(WARM_SHARE, fit_mixture(warm, self._dof)))
        for _ in range(PATCHES):
            self._patch(np.concatenate([self._survey(), warm]))
        swarm.particles = swarm.particles.at(rng.choice(count, self.paths, replace=False))

    def advance(self, count: int) -> Draws:
        """Return `count` more draws from each chain, or fewer when time runs out."""
        monitor, swarm, states = self.target.monitor, self.swarm, []
        monitor.stage("sampling", 0)
        for start in range(0, count, 64):
            rows = np.arange(min(64, count - start) * self.paths).reshape(-1, self.paths)
            jumps = swarm.fresh(rows.size)
            states += [swarm.sweep(jumps.at(row))[:2] for row in rows]
            if monitor.out_of_time:
                break
        points, heights = (np.stack(part, axis=1) for part in zip(*states, strict=True))
        return Draws(points, {"lp": heights, "diverging": np.zeros(heights.shape, bool)})

    def upgrade(self) -> bool:
        """Add moves along the gradient. Return False if there is none, or it is already in use."""
        if upgraded := self.swarm.use_gradients():
            for _ in range(40):
                self.swarm.sweep()
        return upgraded

    def _cool(self, goal: float) -> None:
        for stage in range(1, MAX_STAGES + 1):
            self._reweigh(goal, hurry=stage == MAX_STAGES or self.target.monitor.out_of_time)
            self._mix()
            if self.swarm.power == goal:
                break

    def _reweigh(self, goal: float, hurry: bool) -> None:
        """Raise the power towards `goal` as far as leaves enough particles, and resample."""
        swarm = self.swarm
        gains = swarm.particles.log_density - swarm.particles.log_start
        gains, rise = np.maximum(gains - gains.max(), -1e100), goal - swarm.power

        def enough(rise: float) -> bool:
            weights = np.exp(rise * gains)
            return bool(weights.sum() ** 2 > KEPT * len(gains) * (weights**2).sum())

        if hurry or enough(rise):
            swarm.power = goal
        else:
            low, high = 1e-110, rise
            for _ in range(16):
                rise = np.sqrt(low * high)
                low, high = (rise, high) if enough(rise) else (low, rise)
            swarm.power += rise
        edges = np.cumsum(np.exp(rise * gains))
        marks = (np.arange(len(gains)) + self.rng.random()) / len(gains) * edges[-1]
        swarm.particles = swarm.particles.at(np.searchsorted(edges, marks))

    def _mix(self) -> None:
        """Move the particles until they have forgotten the copies that resampling made."""
        before = self.swarm.particles
        self._refit(before.points)
        for sweep in range(1, MAX_SWEEPS + 1):
            if _forgotten(before, self.swarm.sweep()) or self.target.monitor.out_of_time:
                break
            if sweep == SLOW_SWEEPS:
                self.swarm.use_gradients()

    def _survey(self) -> np.ndarray:
        """Return the points of several sweeps, which together show tails and light modes."""
        sweeps = 1 if self.target.monitor.out_of_time else 3
        return np.concatenate([self.swarm.sweep().points for _ in range(sweeps)])

    def _refit(self, points: np.ndarray) -> None:
        """Fit the mixture, and add the known modes, which may be too narrow for any particle."""
        size, power, dof = self.target.size, self.swarm.power, self._dof
        centre, frame = moments(points)
        mixture = fit_mixture(points, dof).plus(
            BROAD_SHARE, Mixture(np.ones(1), centre[None], (1 + 2 / size) * frame[None], dof)
        )
        if self.modes:
            centres = np.array([mode.point for mode in self.modes])
            axes, widths, _ = np.linalg.svd([mode.frame for mode in self.modes])
            start = 1 / (1 + np.einsum("ki,kij->kj", centres**2, axes**2))  # its rough precision
            frames = axes / np.sqrt(power / widths**2 + (1 - power) * start)[:, None]
            mixture = mixture.plus(MODE_SHARE, Mixture(np.ones(len(centres)), centres, frames, dof))
        self.swarm.guide(mixture)

    def _patch(self, points: np.ndarray) -> None:
        """Add components at those of `points` that the mixture proposes too seldom."""
        mixture = self.swarm.mixture
        neglect = self.target.log_density(points) - mixture.log_density(points)
        worst = points[np.sort(np.argsort(neglect)[-len(points) // 50 :])]
        self.swarm.guide(mixture.plus(PATCH_SHARE, fit_mixture(worst, self._dof)))


def _forgotten(before: Particles, after: Particles) -> bool:
    """Whether nearly every particle has moved, and their order in height has been shuffled."""
    ranks = [np.argsort(np.argsort(p.log_density - p.log_start)) for p in (before, after)]
    still = np.mean((before.points == after.points).all(axis=1))
    return bool(np.corrcoef(ranks)[0, 1] < 0.4 and still < 0.1)
