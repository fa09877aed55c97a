"""Tests of residuals and of simulated catalogs, and what each says in words when it fails.

Shapes are compared by L-moments of normal scores, whose sampling distributions are nearly normal
even for small or heavy-tailed catalogs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri, stdtr

from ..tables import list_rows

MAX_RANKS = 256
MIN_OBJECTS = 8  # for anything but the test of the most extreme one
NULL_CATALOGS = 400
CLIP = 4.0  # on residuals in tests of shape and trend, so that one outlier does not fail them all
SELECTION = "A selection or limit that the model leaves out does this."
# What a low and a high value of each statistic mean, for residuals and for a column.
RESIDUAL_SHAPES = {
    "centre": ("lie mostly below zero.", "lie mostly above zero."),
    "spread": (
        "are {sd:.2f} times as wide as predicted. Errors or a fixed scatter may be overstated.",
        "are {sd:.2f} times as wide as predicted. Errors or a fixed scatter may be understated.",
    ),
    "skew": tuple(
        f"are skewed {way}. Look for an ignored selection, outliers or a second population."
        for way in ("downwards", "upwards")
    ),
    "tails": (
        "are flatter than predicted, or two-peaked. There may be two populations.",
        "have heavier tails than predicted. Look for outliers, or errors that are wrong for some.",
    ),
    "lower edge": ("", f"stop short on the low side. {SELECTION}"),
    "upper edge": ("", f"stop short on the high side. {SELECTION}"),
}
COLUMN_SHAPES = {
    "centre": ("is lower than", "is higher than"),
    "spread": ("is narrower than", "is wider than"),
    "skew": ("is more skewed downwards than", "is more skewed upwards than"),
    "tails": ("is flatter, or more two-peaked, than", "has heavier tails than"),
    "lower edge": ("", "ends more sharply at low values than"),
    "upper edge": ("", "ends more sharply at high values than"),
}


class Test(NamedTuple):
    """Of the failed tests that share a `subject`, a report states only the clearest."""

    subject: str
    statistic: str
    p_value: float
    text: str
    matters: bool = True


def kept_ranks(count: int) -> np.ndarray:
    """Index the order statistics that stand for a column of `count` values."""
    return np.linspace(0, count - 1, min(count, MAX_RANKS)).round().astype(int)


def normal_scores(pit: np.ndarray) -> np.ndarray:
    return ndtri(np.clip(pit, 1e-15, 1 - 1e-15))


def judge_extremes(z: np.ndarray, rows: np.ndarray, name: str) -> Test:
    """Test the largest residual, and name the rows that stand apart from the bulk."""
    p_value = float(-np.expm1(len(z) * np.log1p(-min(2 * ndtr(-np.abs(z).max()), 1 - 1e-16))))
    if len(z) == 1:
        return Test("outliers", "largest", p_value, f"{name} is {z[0]:+.1f}σ from its prediction.")
    far = np.abs(z) >= min(-ndtri(0.1 / len(z)), np.abs(z).max())
    worst = rows[far][np.argsort(-np.abs(z[far]))]
    reach = f"{np.abs(z).max():.1f}σ" if np.abs(z).max() < 7.9 else "over 7.9σ"
    text = f"The other objects do not predict {list_rows(worst)}: the worst is {reach} off."
    return Test("outliers", "largest", p_value, text)


def judge_residuals(z: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[Test]:
    """Compare the residuals with a standard normal."""
    # Outliers widen the fit until none looks extreme, so they are named on a robust scale.
    distance = np.abs(z - np.median(z))
    far = np.flatnonzero(distance > -ndtri(0.02 / len(z)) * 1.48 * np.median(distance))
    named = (
        f" Farthest out: {list_rows(rows[far[np.argsort(-distance[far])]], 20)}."
        if len(far)
        else ""
    )
    ranks = kept_ranks(len(z))
    # Uniform order statistics are sums of exponential gaps, whatever the size of the catalog.
    gaps = np.diff([-1, *ranks, len(z)])
    uniform = rng.standard_gamma(gaps, (NULL_CATALOGS, len(gaps))).cumsum(axis=1)
    scores = np.vstack([np.sort(z)[ranks], ndtri(uniform[:, :-1] / uniform[:, -1:])])
    for statistic, high, p_value in _shapes(scores.clip(-CLIP, CLIP), len(z)):
        text = RESIDUAL_SHAPES[statistic][high].format(sd=z.std())
        text += named if statistic == "skew" or (statistic == "tails" and high) else ""
        yield Test("residuals", statistic, p_value, f"The residuals {text}")


def judge_trends(z: np.ndarray, covariate: np.ndarray, name: str) -> Iterator[Test]:
    """Test whether the residuals' mean or spread changes along `covariate`."""
    _, index, counts = np.unique(covariate, return_inverse=True, return_counts=True)
    if len(counts) < 2 or not np.ptp(covariate) > 1e-9 * np.abs(covariate).max():
        return
    score = ndtri((np.cumsum(counts) - counts / 2) / len(z))[index].clip(-2.5, 2.5)
    basis = _polynomials(score, min(3, len(counts) - 1))[:, 1:]
    z = z.clip(-CLIP, CLIP)
    slope, *bends = z @ basis / max(z.std(), 1e-9)
    text = f"The residuals {'rise' if slope > 0 else 'fall'} with {name}."
    yield Test(f"trend in {name}", "slope", 2 * ndtr(-abs(slope)), text)
    if bends:
        p_value = chdtrc(len(bends), np.sum(np.square(bends)))
        text = f"The residuals curve with {name}. The relation may bend, or a selection bend it."
        yield Test(f"trend in {name}", "curvature", p_value, text)
    growth = np.abs(z) @ basis[:, 0] / max(np.abs(z).std(), 1e-9)
    text = (
        f"The residuals {'widen' if growth > 0 else 'narrow'} as {name} grows. The errors or the "
        "scatter do not vary as the model has them."
    )
    yield Test(f"spread along {name}", "slope", 2 * ndtr(-abs(growth)), text)


def judge_column(
    observed: np.ndarray, simulated: np.ndarray, name: str, rng: np.random.Generator
) -> Iterator[Test]:
    """Compare a column's order statistics with those of simulated catalogs."""
    pooled = np.vstack([observed, simulated])
    shuffle = rng.permutation(pooled.size)  # breaks ties, as among counts and limits
    scores = np.empty(pooled.size)
    order = shuffle[np.argsort(pooled.ravel()[shuffle])]
    scores[order] = ndtri(np.arange(0.5, pooled.size) / pooled.size)
    for statistic, high, p_value in _shapes(np.sort(scores.reshape(pooled.shape)), len(observed)):
        hint = "The population may have another shape, or a selection be left out."
        text = f"The distribution of {name} {COLUMN_SHAPES[statistic][high]} in simulated catalogs."
        hint = SELECTION if "edge" in statistic else hint
        yield Test(f"distribution of {name}", statistic, p_value, f"{text} {hint}")


def _shapes(scores: np.ndarray, count: int) -> Iterator[tuple[str, bool, float]]:
    """Hold the first row of sorted scores against the others. Yield p-values and directions."""
    size = scores.shape[1]
    centre, spread, skew, tails = (scores @ _polynomials(np.linspace(-1, 1, size), 3)).T
    spread = np.maximum(spread, 1e-12)
    # The chance that all values lie beyond an end, on a normal scale.
    edges = [-normal_scores(ndtr(end) ** count) for end in (-scores[:, 0], scores[:, -1])]
    statistics = centre, np.log(spread), skew / spread, tails / spread, *edges
    for name, values in zip(COLUMN_SHAPES, statistics, strict=True):
        ours, others = values[0], values[1:]
        t = (ours - others.mean()) / max(others.std(ddof=1) * np.sqrt(1 + 1 / len(others)), 1e-12)
        high = bool(t > 0 or "edge" in name)
        sign = 1 if high else -1
        # The normal tail reaches beyond the simulations, which in turn guard against trusting it.
        tail = max(stdtr(len(others) - 1, -sign * t), np.mean(sign * others >= sign * ours))
        yield name, high, min(1.0, float(tail) * (1 if "edge" in name else 2))


def _polynomials(x: np.ndarray, degree: int) -> np.ndarray:
    """Return orthonormal polynomials of `x` as columns, each with a positive leading term."""
    basis, triangle = np.linalg.qr(np.vander(x, degree + 1, increasing=True))
    return basis * np.sign(np.diag(triangle))
