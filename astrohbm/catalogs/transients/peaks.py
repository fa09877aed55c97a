"""Quadrature over each object's time of peak, with nodes that follow its posterior."""

from typing import Any

import numpy as np

from .algebra import Likelihood, scan

THOROUGH = 2  # the first level that searches the whole prior, and reaches far into the tails
STRIDE = 1 / 50  # of the knots' span: the curves are nearly straight over this


def climb(likelihood: Likelihood, centre: Any, width: Any, steps: int) -> tuple[Any, Any]:
    """Improve each object's best shift and its sd, by parabolas through three densities."""
    xp, prior, knots = likelihood.xp, likelihood.law.peak_sd, likelihood.spline.knots
    stride = STRIDE * (knots[-1] - knots[0])

    def step(at: Any, _: Any) -> Any:
        centre, width = at
        three = centre + np.array([[-1.0], [0.0], [1.0]]) * width
        low, middle, high = likelihood(three).log_density
        precision = xp.maximum((2 * middle - low - high) / width**2, 1 / prior**2)
        move, most = (high - low) / (2 * width * precision), 3 * xp.maximum(width, stride)
        return (centre + xp.clip(move, -most, most), 1 / xp.sqrt(precision)), ()

    return scan(step, (centre, xp.minimum(width, prior)), xp.zeros(steps))[0]


def search(likelihood: Likelihood, centre: Any, width: Any) -> tuple[Any, Any]:
    """Return each object's best shift and its sd, looking over the whole prior and at `centre`."""
    xp = likelihood.xp
    grid = np.linspace(-7, 7, 16)[:, None] * likelihood.law.peak_sd
    shifts = xp.concatenate([centre[None], grid])
    heights = likelihood(shifts).log_density
    best = xp.where(heights == heights.max(axis=0), shifts, -np.inf)  # XLA's argmax is slow
    return climb(likelihood, best.max(axis=0), width, 3)


def rule(likelihood: Likelihood, start: Any, level: int) -> tuple[Any, Any]:
    """Return shifts of each object's peak, and the log weights that integrate over them."""
    if level < THOROUGH:
        centre, width = climb(likelihood, start[0], start[1], 2 + level)
        x, weight = np.polynomial.hermite_e.hermegauss(3 + level)
        weight = weight * np.exp(x**2 / 2)
    else:
        centre, width = search(likelihood, start[0], start[1])
        u, step = np.linspace(-1, 1, 4 * 2**level + 1, retstep=True)
        reach = 1.0 + 0.5 * level
        x, weight = 2.5 * np.sinh(reach * u), 2.5 * reach * np.cosh(reach * u) * step
    return centre + x[:, None] * width, np.log(weight)[:, None] + likelihood.xp.log(width)


def integral(likelihood: Likelihood, nodes: tuple[Any, Any]) -> np.ndarray:
    """Return each object's ln L by a `rule`, in NumPy."""
    return np.logaddexp.reduce(likelihood(nodes[0]).log_density + nodes[1])
