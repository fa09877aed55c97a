"""Metropolis moves for many points at once, guided by a mixture that maps their distribution."""

from typing import NamedTuple

import numpy as np

from .mixture import Mixture, log_sum, per_label
from .target import Target

START_DOF = 4.0
STEP_ACCEPTANCE, GLIDE_ACCEPTANCE = 0.35, 0.7
MAX_LEAPS = 12


class Particles(NamedTuple):
    """Points, with their log densities under the posterior, the start and each component."""

    points: np.ndarray
    log_density: np.ndarray
    log_start: np.ndarray
    log_parts: np.ndarray  # (point, component)

    def at(self, index: np.ndarray) -> "Particles":
        return Particles(*(part[index] for part in self))


class Swarm:
    """Particles whose moves keep the density start^(1 − power) × posterior^power.

    The start has heavy tails of unit scale, as each prior has in the target's coordinates.
    """

    def __init__(
        self, target: Target, starts: np.ndarray, count: int, rng: np.random.Generator
    ) -> None:
        self.target, self.rng, self.power = target, rng, 0.0
        self.step, self.leap = 0.5, 0.0
        points, heights = starts, target.log_density(starts)
        for _ in range(20):  # keep to where the posterior is not zero
            new = rng.standard_t(START_DOF, (count, target.size))
            height = target.log_density(new)
            points = np.concatenate([new[height > -np.inf], points])
            heights = np.concatenate([height[height > -np.inf], heights])
            if len(points) >= count:
                break
        found = Particles(points, heights, _log_start(points), np.empty((len(points), 0)))
        self.particles = found.at(np.arange(count) % len(points))

    def guide(self, mixture: Mixture) -> None:
        self.mixture = mixture
        log_parts = mixture.log_parts(self.particles.points).T
        self.particles = self.particles._replace(log_parts=log_parts)

    def use_gradients(self) -> bool:
        """Add Hamiltonian moves if they are new and the program has a gradient; say if so."""
        try:
            if self.leap or not np.isfinite(self.target.gradient(self.particles.points[:1])).all():
                return False
        except (ValueError, TypeError, NotImplementedError):  # a callback, or a while loop
            return False
        self.leap = self.target.size**-0.25
        return True

    def evaluate(self, points: np.ndarray) -> Particles:
        log_parts = self.mixture.log_parts(points).T
        return Particles(points, self.target.log_density(points), _log_start(points), log_parts)

    def fresh(self, count: int) -> Particles:
        return self.evaluate(self.mixture.draw(self.rng, count))

    def sweep(self, jumps: Particles | None = None) -> Particles:
        """Offer each particle a fresh draw, and then moves from where it is.

        Their lengths are tuned, unless the caller brings the `jumps` for a chain's next draw.
        """
        self._offer(jumps or self.fresh(len(self.particles.points)))
        stepped = self._offer(self.evaluate(self._nearby()))
        glided = self._glide() if self.leap else GLIDE_ACCEPTANCE
        if jumps is None:
            self.step = float(
                np.clip(self.step * np.exp(2 * (stepped - STEP_ACCEPTANCE)), 1e-4, 0.9)
            )
            self.leap = min(self.leap * np.exp(glided - GLIDE_ACCEPTANCE), 1.2)
        return self.particles

    def _labels(self) -> np.ndarray:
        """Draw the component that each point belongs to."""
        log_parts = self.particles.log_parts
        return np.argmax(log_parts + self.rng.gumbel(size=log_parts.shape), axis=1)

    def _nearby(self) -> np.ndarray:
        """Take a Crank-Nicolson step within each point's component.

        This leaves the mixture unchanged, so it is accepted by the same ratio as a fresh draw.
        """
        mixture, rng, labels = self.mixture, self.rng, self._labels()
        offsets = mixture.offsets(self.particles.points, labels)
        (count, size), squares = offsets.shape, (offsets**2).sum(axis=1, keepdims=True)
        scales = np.sqrt((mixture.dof + squares) / rng.chisquare(mixture.dof + size, (count, 1)))
        # The shortest steps are for tails that are narrower than the mixture knows.
        steps = np.minimum(self.step * np.exp(1 - rng.standard_exponential((count, 1))), 1)
        moved = np.sqrt(1 - steps**2) * offsets + steps * scales * rng.standard_normal(
            (count, size)
        )
        return mixture.centres[labels] + per_label(mixture.frames, labels, moved)

    def _glide(self) -> float:
        """Follow a Hamiltonian trajectory in the frame of each point's component."""
        labels, frames, points = self._labels(), self.mixture.frames, self.particles.points
        momentum = self.rng.standard_normal(points.shape)
        leaps = self.leap * np.exp(0.4 - 0.5 * self.rng.standard_exponential((len(points), 1)))
        count, energy = int(np.clip(1.6 / self.leap, 2, MAX_LEAPS)), (momentum**2).sum(axis=1) / 2
        with np.errstate(all="ignore"):
            for _ in range(count):
                points = points + leaps / 2 * per_label(frames, labels, momentum)
                pull = self.power * self.target.gradient(points)
                pull -= (1 - self.power) * (START_DOF + 1) * points / (START_DOF + points**2)
                momentum = momentum + leaps * per_label(frames.mT, labels, pull)
                points = points + leaps / 2 * per_label(frames, labels, momentum)
            offered, rows = self.evaluate(points), np.arange(len(points))
            # The label is part of the state, so its probability at both ends enters the ratio.
            belonging = offered.log_parts[rows, labels] - self.particles.log_parts[rows, labels]
            return self._offer(offered, belonging + energy - (momentum**2).sum(axis=1) / 2)

    def _offer(self, offered: Particles, bonus: np.ndarray | float = 0.0) -> float:
        """Accept by the ratio of density to mixture, and return the share that was."""
        new, old = (
            self.power * p.log_density + (1 - self.power) * p.log_start - log_sum(p.log_parts.T)
            for p in (offered, self.particles)
        )
        taken = new + bonus + self.rng.standard_exponential(len(new)) > old
        pairs = zip(offered, self.particles, strict=True)
        self.particles = Particles(*(np.where(taken, a.T, b.T).T for a, b in pairs))
        return float(taken.mean())


def _log_start(points: np.ndarray) -> np.ndarray:
    return -(START_DOF + 1) / 2 * np.log1p(points**2 / START_DOF).sum(axis=1)
