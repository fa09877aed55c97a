"""The picture of a `Population` or `PointProcess` fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..._figures import literal
from ...populations import Histogram, Product
from ...selection import Threshold
from ...workflow import Fit
from ...workflow.members import interval
from . import densities

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import Population

DRAWS = 400


def plot(model: "Population", fit: Fit, ax: "Axes", prob: float, dimension: int) -> None:
    """Draw the law with its band, the part of it that is detected, and the naive histogram."""
    if dimension not in range(-model.law.dimensions, model.law.dimensions):
        raise ValueError(
            f"dimension must be from 0 to {model.law.dimensions - 1}; got {dimension!r}."
        )
    dimension %= model.law.dimensions
    surveys = [survey for survey in model.surveys if len(survey)]
    values = np.concatenate([s.objects.estimates()[0][:, dimension] for s in surveys])  # type: ignore[union-attr]
    values = values[np.isfinite(values)]
    selected = any(survey.selection is not None for survey in surveys)
    low, high, log = _range(values, *model.law.bounds()[dimension], selected)
    steps = _steps(model.law, dimension)
    if steps is not None:
        low, high, log = steps[0], steps[-1], bool(steps[-1] > 30 * steps[0] > 0 and log)
    spaced: Any = np.geomspace if log else np.linspace
    # With a rate, heights are numbers per unit exposure; without, they integrate to 1.
    exposure = sum(float(survey.exposure) for survey in model.surveys)
    scale = len(values) / exposure if "total" in fit else 1.0

    edges = spaced(low, high, 121 if model.law.dimensions == 1 else 41) if steps is None else steps
    found = densities.shares(fit, edges, dimension, DRAWS) * densities.totals(fit, DRAWS)
    if selected and "total" not in fit:
        scale = float(np.median(densities.fractions(fit)))
    lower, median, upper = np.quantile(
        found / np.diff(edges), np.insert(interval(prob), 1, 0.5), axis=0
    )

    # The bins end with the data, since one that straddled a threshold would look depleted.
    first, last = max(low, values.min()), min(high, values.max())
    ends = (first, last) if first < last else (low, high)
    bins = spaced(*ends, int(np.clip(2 * len(values) ** 0.4, 8, 50)))
    heights = np.histogram(values, bins)[0] * scale / len(values) / np.diff(bins)
    ax.stairs(heights, bins, fill=True, color="0.82", label="measured values")
    x, repeat = (_middles(edges, log), 1) if steps is None else (np.repeat(edges, 2)[1:-1], 2)
    inside = np.where(upper > 1e-250 * upper.max(), 1.0, np.nan)
    lower, median, upper = np.repeat(np.array([lower, median, upper]) * inside, repeat, axis=1)
    ax.fill_between(x, lower, upper, color="C0", alpha=0.3, lw=0)
    ax.plot(x, median, color="C0", label=f"population, {prob:.0%} band")
    if selected:
        fine = spaced(low, high, 51)
        seen = densities.detected_shares(fit, fine, dimension) * scale / np.diff(fine)
        ax.plot(
            _middles(fine, log),
            np.where(seen > 0, seen, np.nan),
            "--",
            color="C1",
            label="detected part",
        )
    limits = [
        np.median(s.selection.limit)
        for s in surveys
        if isinstance(s.selection, Threshold)
        and s.detectability.dimension == dimension
        and s.member_names != ("flux",)
    ]
    for i, limit in enumerate(limits):
        ax.axvline(limit, color="0.4", ls=":", label=None if i else "threshold")

    catalog: Any = model.catalog.objects
    name = catalog.labels[dimension]
    ylabel = literal(f"dN / d({name})") if "total" in fit else "probability density"
    ax.set(
        xlabel=literal(name, model.value_units[dimension]),
        ylabel=ylabel,
        xscale="log" if log else "linear",
    )
    top = max(heights.max(), np.nanmax(np.minimum(upper, 3 * median)))
    least = heights[heights > 0].min(initial=top)
    if log or (selected and top > 30 * least):
        ax.set(yscale="log", ylim=(least / 5, top * max(3, (5 * top / least) ** 0.2)))
    else:
        ax.set(ylim=(0, 1.5 * top))
    ax.set(xlim=(low, high))
    # Matplotlib's "best" place takes no notice of the histogram.
    rising = np.nansum(median[: len(x) // 2]) < np.nansum(median[len(x) // 2 :])
    ax.legend(frameon=False, fontsize="small", loc="upper left" if rising else "upper right")


def _range(
    values: np.ndarray, low: float, high: float, selected: bool
) -> tuple[float, float, bool]:
    """Return limits that show the data and a little of what was missed, and whether to use logs."""
    positive = values[values > 0]
    if low >= 0 and positive.size:
        first = max(low, np.quantile(positive, 0.01) / (3 if selected else 1.2))
        last = min(high, 1.3 * positive.max())
        if last > 30 * first and last > 8 * np.median(positive):
            return first, last, True
    first, last = values.min(), values.max()
    margin = 0.12 * ((last - first) or abs(last) or 1.0)
    return min(first, max(low, first - margin)), max(last, min(high, last + margin)), False


def _steps(law: Any, dimension: int) -> np.ndarray | None:
    if isinstance(law, Product):
        i = law.part_of(dimension)
        return _steps(law.parts[i], dimension - law.span(i).start)
    return law.edges[dimension] if isinstance(law, Histogram) else None


def _middles(edges: np.ndarray, log: bool) -> np.ndarray:
    return np.sqrt(edges[1:] * edges[:-1]) if log else (edges[1:] + edges[:-1]) / 2
