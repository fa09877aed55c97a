"""Point estimates and intervals for one parameter's draws."""

import math

import numpy as np

from ..tables import unknown
from . import members

INTERVALS = ("eti", "hdi")
BINS = 512


def bounds(draws: np.ndarray, prob: float, kind: str) -> np.ndarray:
    """Return the equal-tailed interval, or the shortest one, that holds `prob` of the draws."""
    if kind not in INTERVALS:
        raise ValueError(unknown("interval", kind, INTERVALS))
    levels = members.interval(prob)
    if kind == "eti" or not np.isfinite(draws).all():
        return np.quantile(draws, levels)
    ordered, span = np.sort(draws, axis=None), math.floor(prob * draws.size)
    start = np.argmin(ordered[span:] - ordered[: draws.size - span])
    return ordered[[start, start + span]]


def mode(draws: np.ndarray) -> float:
    """Return the peak of a kernel density estimate, which may lie at an end of the draws.

    The kernel's width is set by the densest quarter of the draws, so that neither long tails nor
    other modes blur the peak.
    """
    low, high = bounds(draws, 0.25, "hdi")
    if not low < high:
        return float(low) if np.isfinite(draws).all() else math.nan
    span = high - low
    ends = max(draws.min(), low - 6 * span), min(draws.max(), high + 6 * span)
    counts, edges = np.histogram(draws, BINS, ends)
    width = 1.6 * span * draws.size ** (-1 / 7) / (edges[1] - edges[0])
    kernel = np.exp(-0.5 * (np.arange(-BINS, BINS + 1) / width) ** 2)
    mirrored = np.concatenate([counts[::-1], counts, counts[::-1]])  # or a bound would lose half
    peak = np.argmax(np.convolve(mirrored, kernel, "valid"))
    return float(edges[peak : peak + 2].mean())
