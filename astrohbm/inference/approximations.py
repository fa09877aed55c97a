"""Fits that trade exactness for speed, and measure what they have lost."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import softmax

from . import variational
from .diagnostics import diagnose
from .independence import Independence, ordinary, tail_shape
from .mode import Mode, distinct, polish
from .program import Call
from .run import CHAINS, Run
from .target import Target

APPROXIMATIONS = ("map", "laplace", "variational")
MAX_PARETO_K = 0.7
MAX_SHIFT = 0.1  # of a mean or sd on reweighting, in units of that sd
MIN_DRAWS = 4000  # fewer leave the Pareto k too noisy
REMEDY = "Leave method out for exact draws."
UNSETTLED = (
    "The search found no end: the density was still rising, as it does when a posterior is "
    "improper or the scale of a hierarchical prior shrinks to zero. The result means nothing."
)


def approximate(
    method: str,
    target: Target,
    modes: list[Mode],
    starts: np.ndarray,
    ess: float,
    rng: np.random.Generator,
) -> Run:
    """Fit by one of `APPROXIMATIONS`, given what the search for modes found."""
    monitor, settled = target.monitor, True
    if method == "map":
        run, settled = _peak(target, modes, starts, rng)
    elif method == "variational":
        start = modes[0] if modes else Mode(starts[0], 0.1 * np.eye(target.size), np.nan)
        gaussian, settled = variational.optimise(target, start, rng)
        run = _judged(target, gaussian, modes, ess, rng, "a variational approximation")
    elif modes:
        gaussian = polish(target, modes[0])
        run = _judged(target, gaussian, modes, ess, rng, "the Laplace approximation")
    else:
        remedy = monitor.complaint if monitor.out_of_time else REMEDY
        raise ValueError(f"No smooth peak was found for a Laplace approximation. {remedy}")
    if not settled:
        run.problems.append(monitor.complaint if monitor.out_of_time else UNSETTLED)
    return run


def _peak(
    target: Target, modes: list[Mode], starts: np.ndarray, rng: np.random.Generator
) -> tuple[Run, bool]:
    """Return the highest point of the density in the user's parameters, and whether it is one."""
    homes = modes or [Mode(start, np.eye(target.size), np.nan) for start in starts]
    height, point, settled = max((_ascend(target, home) for home in homes), key=lambda f: f[0])
    values = {name: value[None] for name, value in target.values(point[None]).items()}
    stats = {"lp": np.full((1, 1), height), "diverging": np.zeros((1, 1), bool)}
    problems = [f"This is one point, the posterior's peak, and has no uncertainties. {REMEDY}"]
    # One point has no weights, so report how well a Gaussian at the mode would do.
    k = tail_shape(_weighed(target, modes[0], MIN_DRAWS, rng)[2]) if modes else math.inf
    return Run(values, stats, diagnose(values), "MAP", problems, k), settled


def _ascend(target: Target, home: Mode) -> tuple[float, np.ndarray, bool]:
    """Climb by L-BFGS in the frame of `home`. The coordinates' Jacobian is left out."""
    from scipy.optimize import minimize

    def slope(call: Call, z: Array) -> Any:
        return jax.value_and_grad(lambda z: target.evaluate(call, z, None, jacobian=False)[0])(z)

    kernel = target.program.compiled("peak", slope, home.point)
    base = float(kernel(home.point)[0])

    def depth(w: np.ndarray) -> tuple[float, np.ndarray]:
        height, gradient = map(np.asarray, kernel(home.point + home.frame @ w))
        if not (np.isfinite(height) and np.isfinite(gradient).all()):
            return 1e3, np.zeros_like(w)  # worse than the start, so the line search backs off
        return base - float(height), -gradient @ home.frame

    def watch(_: np.ndarray) -> None:
        if target.monitor.out_of_time:
            raise StopIteration

    options = {"maxiter": 2000, "ftol": 1e-15, "gtol": 1e-7}
    start = np.zeros(target.size)
    found = minimize(depth, start, jac=True, method="L-BFGS-B", callback=watch, options=options)
    point = home.point + home.frame @ found.x
    # A kink at the peak also leaves a gradient, but not far out in a coordinate.
    rising = np.abs(found.jac).max() > 0.01 and (
        np.abs(point - home.point).max() > 8 or found.nit == 2000 or target.monitor.out_of_time
    )
    return base - found.fun, point, not rising


def _weighed(
    target: Target, gaussian: Mode, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return draws from `gaussian`, with their log densities and log importance weights."""
    target.monitor.stage("sampling", count)
    offsets = rng.standard_normal((count, target.size))
    points = gaussian.point + offsets @ gaussian.frame.T
    heights = target.log_density(points)
    return points, heights, heights + (offsets**2).sum(axis=1) / 2


def _judged(
    target: Target,
    gaussian: Mode,
    modes: list[Mode],
    ess: float,
    rng: np.random.Generator,
    name: str,
) -> Run:
    """Draw from `gaussian`, which passes only if it is shown to be as good as the posterior."""
    count = CHAINS * math.ceil(max(MIN_DRAWS, 1.6 * ess) / CHAINS)
    points, heights, log_weights = _weighed(target, gaussian, count, rng)
    values = {n: v.reshape(CHAINS, -1, *v.shape[1:]) for n, v in target.values(points).items()}
    stats = {
        "lp": heights.reshape(CHAINS, -1),
        "diverging": np.zeros((CHAINS, count // CHAINS), bool),
    }
    k = tail_shape(log_weights)
    run = Run(values, stats, diagnose(values), name, pareto_k=k)

    fault = None
    if len(distinct(target, modes)) > 1:
        fault = "The posterior has several modes, and the approximation covers one."
    elif k > MAX_PARETO_K and not ordinary(log_weights):
        fault = f"The approximation is poor: Pareto k is {k:.2f}, over {MAX_PARETO_K}."
    elif (shift := _shift(points, softmax(log_weights))) > MAX_SHIFT:
        fault = f"The approximation is off by about {shift:.2f} sd in a mean or a width."
    else:
        # Weights say nothing of a tail that was never drawn, so apply the exact sampler's tests.
        probe = Independence(target, gaussian, rng)
        if not (probe.trustworthy() and probe.covers_tails()):
            fault = "The approximation holds near the peak, but not in the posterior's tails."
    run.problems = [f"{fault} {REMEDY}"] if fault else run.diagnostics.failures(ess)
    return run


def _shift(points: np.ndarray, weights: np.ndarray) -> float:
    """Return the most that `weights` change any coordinate's mean or sd, in units of that sd."""
    standard = (points - points.mean(axis=0)) / points.std(axis=0)
    mean = weights @ standard
    return float(np.abs([mean, np.sqrt(weights @ (standard - mean) ** 2) - 1]).max())
