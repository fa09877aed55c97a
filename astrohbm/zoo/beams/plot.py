"""Pieces of the pictures of models with class probabilities."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...workflow.plots import MAX_ERROR_BARS, MAX_POINTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONTAMINANT = "C1"


def points(ax: "Axes", x: np.ndarray, y: np.ndarray, err: np.ndarray, main: Any = None) -> None:
    """Draw the objects, shaded from grey to orange as their probability `main` falls."""
    from matplotlib.colors import to_rgb

    count, rows = len(x), slice(None, None, 1 + len(x) // MAX_POINTS)
    share = np.ones((count, 1)) if main is None else np.clip(main, 0, 1)[:, None]
    colours: Any = (share * to_rgb("0.35") + (1 - share) * to_rgb(CONTAMINANT))[rows]
    if count <= MAX_ERROR_BARS:
        alpha = float(np.clip(5 / np.sqrt(count), 0.15, 0.7))
        ax.vlines(x, y - err, y + err, colors=colours, lw=0.7, alpha=alpha)
    size = float(np.clip(40 / np.sqrt(count), 1.5, 4)) ** 2
    ax.scatter(x[rows], y[rows], s=size, c=colours, lw=0, rasterized=count > 2000)


def band(
    ax: "Axes", x: np.ndarray, draws: Any, levels: Any, style: str, colour: str, label: str
) -> None:
    """Draw the median of a curve's draws, and the band between two of their quantiles."""
    ax.fill_between(
        x, *np.quantile(draws, levels, axis=0), color=colour, alpha=0.35, lw=0, zorder=3
    )
    ax.plot(x, np.median(draws, axis=0), style, color=colour, lw=1.2, label=label, zorder=4)
