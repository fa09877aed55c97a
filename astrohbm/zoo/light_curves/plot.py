"""Figures of a population of light curves, and of one of them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..._figures import literal
from ...workflow import Fit
from ...workflow.members import interval
from . import objects

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_OBJECTS = 500


def population(model: Any, fit: Fit, ax: "Axes", prob: float) -> None:
    """Draw each band's mean and first mode, over the aligned measurements."""
    catalog, index = model.catalog, fit.run.spaced(400)
    phase, left, _ = objects.aligned(model, fit, MAX_OBJECTS)
    used = catalog.epochs.used[..., :MAX_OBJECTS] > 0
    grid = np.linspace(catalog.knots[0], catalog.knots[-1], 200)
    draws = fit["mean"][index] @ catalog.spline.basis(grid).T
    mean, (low, high) = draws.mean(axis=0), np.quantile(draws, interval(prob), axis=0)
    points = catalog.spline.at(fit["mean"][index].mean(axis=0).T[:, :, None], phase) + left
    for b, (band, lift) in enumerate(_stacked(catalog, mean)):
        ax.plot(
            phase[:, b][used[:, b]],
            points[:, b][used[:, b]] + lift,
            ".",
            ms=2,
            c=f"C{b}",
            alpha=0.4,
        )
        ax.fill_between(grid, low[b] + lift, high[b] + lift, color=f"C{b}", alpha=0.4, lw=0)
        ax.plot(grid, mean[b] + lift, c=f"C{b}", label=band)
        if "modes" in fit:
            mode = catalog.spline.at(fit["modes"][index, 0, b].mean(axis=0), grid)
            mode -= mode.mean()  # as the measurements have lost their offsets
            for sign, style in (1, "--"), (-1, ":"):
                label = f"score1 = {2 * sign:+}" if b == len(mean) - 1 else None
                ax.plot(
                    grid, mean[b] + lift + 2 * sign * mode, style, c="0.25", lw=0.8, label=label
                )
    _finish(
        ax, literal("phase", catalog.member_unit("peak")), "magnitude, less each object's offset"
    )


def one(model: Any, fit: Fit, ax: "Axes", prob: float, name: Any) -> None:
    """Draw an object's measurements, and the band that holds its true light curve."""
    catalog = objects.one_object(model.catalog, name)
    epochs, count = catalog.epochs, len(catalog.bands)
    phase = np.linspace(catalog.knots[0], catalog.knots[-1], 150) + catalog.start[0]
    time = catalog.peak + catalog.stretch * phase
    table = model.curve(fit, name, time, prob)
    mean, low, high = (
        np.reshape(table[f"mag_{s}"].data, (count, -1)) for s in ("mean", "lo", "hi")
    )
    for b, (band, lift) in enumerate(_stacked(catalog, mean)):
        used = epochs.used[:, b, 0] > 0
        when = catalog.peak + catalog.stretch * epochs.time[used, b, 0]
        err = np.sqrt(epochs.variance[used, b, 0])
        ax.errorbar(when, catalog.observed[0, b, used] + lift, err, fmt="o", ms=3, c=f"C{b}")
        ax.fill_between(time, low[b] + lift, high[b] + lift, color=f"C{b}", alpha=0.3, lw=0)
        ax.plot(time, mean[b] + lift, c=f"C{b}", lw=1, label=band)
    ax.set_title(literal(str(name)))
    label = literal(model.catalog.columns.label("time"), catalog.member_unit("peak"))
    _finish(ax, label, "magnitude")


def _stacked(catalog: Any, curves: np.ndarray) -> list[tuple[str, float]]:
    """Return each band's label, and a round offset that sets it above the one before."""
    step = float(f"{np.ptp(curves, axis=1).mean() / 2:.1g}")
    return [
        (literal(f"{band} − {b * step:g}" if b else band), -b * step)
        for b, band in enumerate(catalog.bands)
    ]


def _finish(ax: "Axes", x: str, y: str) -> None:
    ax.set(xlabel=x, ylabel=y)
    ax.yaxis.set_inverted(True)
    ax.legend(fontsize="small", ncols=2)
