"""Mixtures of several fits' draws and predictions."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from .members import interval
from .model import Model
from .result import ONE_SIGMA, Fit

DRAWS = 4000
NEGLIGIBLE = 1e-4
SIGMAS = (0.35, 1.0, 1.7, 2.4, 3.1)  # the intervals that trace out each model's distribution


def mix_draws(name: str, draws: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Resample each model's draws in proportion. Every parameter is taken at the same ones."""
    if len({part.shape[1:] for part in draws}) > 1:
        raise ValueError(f"{name} has a different shape in each model, so it has no average.")
    counts = np.diff(np.round(np.cumsum([0, *weights]) * DRAWS)).astype(int)
    parts = [d[np.arange(n) * len(d) // max(n, 1)] for d, n in zip(draws, counts, strict=True)]
    return np.random.default_rng(0).permutation(np.concatenate(parts))


def mix_predictions(fits: list[Fit], weights: np.ndarray, args: Any, kwargs: Any) -> Any:
    kinds = {isinstance(fit.model, Model) for fit in fits}
    if len(kinds) > 1:
        raise TypeError("Zoo models and NumPyro programs predict in different forms.")
    fits = [fit for fit, weight in zip(fits, weights, strict=True) if weight > NEGLIGIBLE]
    weights = weights[weights > NEGLIGIBLE] / weights[weights > NEGLIGIBLE].sum()
    found = [fit.predict(*args, **kwargs) for fit in fits]
    if isinstance(found[0], Mapping):
        shared = [name for name in found[0] if all(name in other for other in found)]
        return {name: mix_draws(name, [f[name] for f in found], weights) for name in shared}
    if len(fits) == 1:
        return found[0]

    table = found[0][[c for c in found[0].colnames if all(c in f.colnames for f in found)]]
    # Where `prob` is a column of class probabilities, the width is called `interval`.
    width = (
        "interval" if "interval" in inspect.signature(fits[0].model.predict).parameters else "prob"
    )
    spans = [
        [fit.predict(*args, **kwargs | {width: 2 * ndtr(z) - 1}) for z in SIGMAS] for fit in fits
    ]
    for column in (c for c in table.colnames if "prob" in c.split("_") or c == "residual"):
        table[column][:] = weights @ _stacked(found, column)
    for name in (column[:-5] for column in table.colnames if column.endswith("_mean")):
        mean, sd = _stacked(found, f"{name}_mean"), _stacked(found, f"{name}_sd")
        table[f"{name}_mean"][:] = centre = weights @ mean
        table[f"{name}_sd"][:] = np.sqrt(weights @ (sd**2 + (mean - centre) ** 2))
        quantiles = np.array(
            [[*_stacked(span[::-1], f"{name}_lo"), *_stacked(span, f"{name}_hi")] for span in spans]
        )
        for end, level in zip(("lo", "hi"), interval(kwargs.get(width, ONE_SIGMA)), strict=True):
            own = _stacked(found, f"{name}_{end}")
            table[f"{name}_{end}"][:] = _quantile(quantiles, weights, level, own)
    return table


def _stacked(tables: Sequence[Any], column: str) -> np.ndarray:
    return np.array([table[column] for table in tables], float)


def _quantile(quantiles: np.ndarray, weights: np.ndarray, level: float, own: np.ndarray) -> Any:
    """Bisect between the models' `own` quantiles, on CDFs that are piecewise linear in probit."""
    probits = np.array([*-np.flip(SIGMAS), *SIGMAS])
    low, high = own.min(axis=0), own.max(axis=0)
    for _ in range(30):
        x = (low + high) / 2
        i = np.clip((quantiles < x).sum(axis=1), 1, len(probits) - 1)
        left, right = (np.take_along_axis(quantiles, j[:, None], axis=1)[:, 0] for j in (i - 1, i))
        share = (x - left) / np.maximum(right - left, 1e-12 * np.abs(x) + 1e-300)
        under = weights @ ndtr(probits[i - 1] + share * (probits[i] - probits[i - 1])) < level
        low, high = np.where(under, x, low), np.where(under, high, x)
    return (low + high) / 2
