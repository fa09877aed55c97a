"""Quadrature nodes for the rate of a stretch of a light curve, placed where the counts need them.

Any stretch may be a segment, and its likelihood is a peak about 1 / sqrt(counts) wide in ln rate.
The nodes are spaced to resolve the peaks of windows of every length, and spread out elsewhere.
"""

from typing import Any

import numpy as np
from scipy.special import xlogy

from ..._math import bucket

SPACING = 1.25  # in standard deviations, at which the trapezoid rule errs by 1e-5
REACH = 2.5  # standard deviations about a window's estimate that get that spacing
UNLIKE = 12.0  # standard deviations between the halves of a window that cannot be one segment
GROWTH = 0.3  # of the spacing, per unit of distance from a peak
WIDEST = 0.45  # in ln rate, among the rates that the data allow; it resolves the rates' own law
BELOW, ABOVE = 200.0, 5.0  # how far the nodes go on, in ln rate
SMOOTHING, TAPS = 1.3, 8  # in knots
MAX_NODES = 8192
LONG = 128  # bins of several bands, beyond which sampling costs more than compiling


def padded_size(size: int, bins: int, bands: int) -> int:
    """Long multi-band curves cost too much to be padded as coarsely as the others."""
    return bucket(size, 16 if bands > 1 and bins > LONG else 2)


def knots(
    counts: np.ndarray, exposure: np.ndarray, background: np.ndarray, least: int = 0
) -> np.ndarray:
    """Return ln rate at each band's knots, of shape (band, knot), for bins in order of time."""
    bands = [_march(*band) for band in zip(counts.T, exposure.T, background.T, strict=True)]
    most = max(map(len, bands))
    size = max(padded_size(most, *counts.shape), least)
    return np.array(
        [np.interp(np.linspace(0, len(x) - 1, size), np.arange(len(x)), x) for x in bands]
    )


def nodes(knots: Any, per_knot: float) -> tuple[Any, Any]:
    """Return ln rate and its spacing at each node. `knots` may be a NumPy or a JAX array.

    The trapezoid rule converges fast only along a smooth curve, so the knots are blurred into one.
    """
    size = knots.shape[-1]
    place = np.arange(0, size - 1 + 1e-9, 1 / per_knot)[:, None]
    near = np.round(place).astype(int) + np.arange(-TAPS, TAPS + 1)
    offset = (near - place) / SMOOTHING
    blur = np.exp(-(offset**2) / 2)
    blur /= blur.sum(axis=1, keepdims=True)
    centre = knots[..., near[:, TAPS]]
    rise = knots[..., near.clip(0, size - 1)] - centre[..., None]
    spacing = (rise * (blur * offset / SMOOTHING / per_knot)).sum(axis=-1)
    return centre + (rise * blur).sum(axis=-1), spacing


def likelihood(knots: np.ndarray, counts: Any, exposure: Any, background: Any) -> np.ndarray:
    """Return each bin's likelihood at the knots, as (bin, band, knot), with a maximum of 1."""
    mean = exposure[..., None] * np.exp(knots) + background[..., None]
    log_terms = xlogy(counts[..., None], mean) - mean
    return np.exp(log_terms - log_terms.max(axis=-1, keepdims=True))


def _march(counts: np.ndarray, exposure: np.ndarray, background: np.ndarray) -> np.ndarray:
    seen = exposure > 0
    n, e, b = _windows(np.stack([counts, exposure, background])[:, seen])
    # A peak is nearest to a Gaussian in the root of the total rate, where its width is constant.
    root, sd, floor = np.sqrt(np.maximum(n + 0.25, b) / e), 0.5 / np.sqrt(e), b / e
    low = np.log(np.min(np.maximum(n - b - REACH * np.sqrt(n), 0.3 * np.sqrt(1 + b)) / e))
    high = np.log(np.max((root + REACH * sd) ** 2 - floor))
    found = [high + ABOVE]
    while (x := found[-1]) > low - BELOW:
        here = np.sqrt(np.exp(x) + floor)
        away = np.maximum(np.abs(here - root) - REACH * sd, 0)
        peaks = np.min((SPACING * sd + GROWTH * away) * here) * 2 * np.exp(-x)
        outside = max(GROWTH * (low - x), GROWTH / 2 * (x - high), 0)
        found.append(x - min(peaks, WIDEST + outside))
        if len(found) > MAX_NODES:
            raise ValueError(
                f"These counts fix so many different rates so precisely that they need over "
                f"{MAX_NODES:,} nodes. Fit a shorter stretch of the light curve."
            )
    return np.array(found[::-1])


def _windows(columns: np.ndarray) -> np.ndarray:
    """Sum the rows over windows of 1, 2, 4... bins that overlap by half and may be one segment."""
    found = [columns]
    while columns.shape[1] > 1:
        first, second = columns[:, :-1], columns[:, 1:]
        n, e, b = both = first + second
        expected = first[2] + (n - b) * first[1] / e
        alike = (first[0] - expected) ** 2 < UNLIKE**2 * (n + b + 1) * first[1] * second[1] / e**2
        found.append(both[:, alike])
        columns = np.add.reduceat(columns, np.arange(0, columns.shape[1], 2), axis=1)
    return np.concatenate(found, axis=1)
