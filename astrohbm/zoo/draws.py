"""A fit's draws one at a time, for work in NumPy."""

from typing import Any

from ..workflow import Fit


def draws(fit: Fit, count: int) -> list[dict[str, Any]]:
    """Return up to `count` evenly spaced draws, each as NumPy values by name."""
    chosen = fit.run.subset(fit.run.spaced(count))
    return [dict(zip(chosen, row, strict=True)) for row in zip(*chosen.values(), strict=True)]
