"""The Gaussian nearest to the posterior in Kullback-Leibler divergence, by Optax's Adam."""

from typing import Any

import jax
import numpy as np

from .cache import compile_for, remembered
from .mode import Mode
from .target import Target

STEPS = 150  # in a round
PAIRS = 8  # of opposite draws, for each step's gradient
MAX_ROUNDS = 30
RATE = 0.1
SETTLED = 0.05  # nats per coordinate between the Gaussians before and after a round


def optimise(target: Target, start: Mode, rng: np.random.Generator) -> tuple[Mode, bool]:
    """Return the best Gaussian with a full covariance, and whether the search came to rest.

    Each round works in the coordinates that the last one whitened, so one learning rate suits
    every scale and correlation.
    """
    target.monitor.stage("optimising", 0)
    gaussian, settled = start, False
    for _ in range(MAX_ROUNDS):
        gaussian, change = _round(target, gaussian, RATE, PAIRS, rng)
        settled = change < SETTLED * target.size and not target.monitor.out_of_time
        if settled or target.monitor.out_of_time or not np.abs(gaussian.frame).max() < 1e30:
            break
    if settled:  # smaller steps and more draws remove the search's own noise
        gaussian = _round(target, gaussian, RATE / 5, 4 * PAIRS, rng)[0]
    return gaussian._replace(log_density=target.log_density(gaussian.point[None])[0]), settled


def _round(
    target: Target, home: Mode, rate: float, pairs: int, rng: np.random.Generator
) -> tuple[Mode, float]:
    """Improve on `home`, and return how far the result is from it."""
    size = target.size
    # The last row is the mean. Above it are log scales on the diagonal and mixing below it,
    # scaled so that noise in those many entries does not add up.
    free, mixing = np.zeros((size + 1, size)), np.tri(size, k=-1) / np.sqrt(size)
    state, update = _adam(free)

    def factor() -> np.ndarray:
        return mixing * free[:-1] + np.diag(np.exp(np.diagonal(free)))

    for step in range(STEPS):
        noise, lower = rng.standard_normal((pairs, size)), factor()
        noise = np.concatenate([noise, -noise])
        pull = target.gradient(home.point + (free[-1] + noise @ lower.T) @ home.frame.T)
        # Less the Gaussian's own gradient, this has no noise where it fits (Roeder et al. 2017).
        with np.errstate(all="ignore"):
            pull = pull @ home.frame + np.linalg.solve(lower.T, noise.T).T
        pull = np.where(np.isfinite(pull).all(axis=1, keepdims=True), pull.clip(-1e100, 1e100), 0)
        outer = pull.T @ noise / len(noise)
        slope = np.vstack([outer * (mixing + np.diag(np.diagonal(lower))), pull.mean(axis=0)])
        direction, state = update(slope, state)
        free = free + rate * np.cos(np.pi / 2 * step / STEPS) ** 2 * np.asarray(direction)
        if target.monitor.out_of_time:
            break
    lower = factor()
    change = ((lower**2).sum() + free[-1] @ free[-1] - size) / 2 - np.trace(free)
    return Mode(home.point + home.frame @ free[-1], home.frame @ lower, np.nan), float(change)


def _adam(like: np.ndarray) -> tuple[Any, Any]:
    import optax

    adam = optax.scale_by_adam(b2=0.95)  # a short memory, since the first gradients can be huge
    state = optax.ScaleByAdamState(np.zeros((), np.int32), 0 * like, 0 * like)
    host = jax.local_devices(backend="cpu")[0]
    update = remembered(("adam", like.shape), lambda: compile_for(host, adam.update, like, state))
    return state, update.result()
