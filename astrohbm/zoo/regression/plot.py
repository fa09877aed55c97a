"""The picture of a fitted relation."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy.special import ndtri, stdtrit

from ..._figures import literal
from ...catalogs import Pairs
from ...workflow import Fit
from ...workflow.members import interval
from ...workflow.plots import MAX_ERROR_BARS, MAX_POINTS
from .scales import rough_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_COLOURED_GROUPS = 8
MAX_GROUP_LINES = 50
DRAWS = 1000


def plot(model: Any, fit: Fit, ax: "Axes", prob: float) -> None:
    """Draw the data, the relation with its band, and the range that the scatter adds.

    `model` has a `Pairs` catalog and a `trend` method. Several predictors are shown edge-on,
    against their fitted combination.
    """
    catalog, columns = model.catalog, model.catalog.columns
    draws = fit.run.subset(fit.run.spaced(DRAWS))
    x, y = catalog.error_bars("x"), tuple(part[:, 0] for part in catalog.error_bars("y"))
    rough = rough_values(catalog, "x")[0]
    x_label = literal(columns.label("x"), columns.units["x"][0])
    if catalog.predictors == 1:
        x, along = tuple(part[:, 0] for part in x), np.ravel(rough)
        line = _span(along)
        grid = line[:, None]
    else:
        slope = np.median(draws["slope"], axis=0)
        slope = slope if slope.any() else np.eye(len(slope))[0]
        noise = np.array([np.broadcast_arrays(*row, y[0])[:-1] for row in catalog.x_noise])
        err = np.sqrt(np.maximum(np.einsum("i,ijn,j->n", slope, noise, slope), 0))
        along = rough @ slope
        x, line = (along, err, err), _span(along)
        direction = np.cov(rough.T) @ slope
        grid = model.centre + np.outer(line - model.centre @ slope, direction / (direction @ slope))
        terms = (
            f"{'+' if b > 0 else '−'} {abs(b):.3g} {name}"
            for b, name in zip(slope, columns.labels["x"], strict=True)
        )
        x_label = literal(" ".join(terms).removeprefix("+ "))

    def shown(values: Any, axis: str) -> Any:
        return 10**values if axis in catalog.log else values

    trends = jax.jit(jax.vmap(lambda draw, codes: model.trend(draw, grid, codes), (0, None)))

    def trend(group: int | None) -> tuple[np.ndarray, np.ndarray]:
        return jax.device_get(trends(draws, None if group is None else np.full(len(grid), group)))

    def ended(curve: np.ndarray, group: int) -> np.ndarray:
        """Return a group's curve over the range of its own data."""
        own, step = along[catalog.group == group], 1.5 * (line[1] - line[0])
        return np.where((line > own.min() - step) & (line < own.max() + step), curve, np.nan)

    names = columns.levels.get("group", [])
    if len(names) > MAX_COLOURED_GROUPS:
        largest = np.argsort(-np.bincount(catalog.group), kind="stable")[:MAX_GROUP_LINES]
        curves = np.transpose([ended(np.median(trend(g)[0], axis=0), g) for g in largest])
        lines = ax.plot(shown(line, "x"), shown(curves, "y"), color="C1", lw=0.7, zorder=3)
        which = "each" if len(largest) == len(names) else f"{len(largest)} largest by"
        lines[0].set_label(literal(f"{which} {columns.label('group')}"))
        names = []
    shown_groups: list[tuple[int | None, str]] = list(enumerate(names))
    for group, name in shown_groups or [(None, "")]:
        curve, scatter = trend(group)
        colour, rows = f"C{group or 0}", slice(None) if group is None else catalog.group == group
        _points(ax, catalog, x, y, rows, "0.3" if group is None else colour)
        rises = curve[:, -1].mean() > curve[:, 0].mean()
        curve = curve if group is None else ended(curve, group)
        band = shown(np.quantile(curve, interval(prob), axis=0), "y")
        label = literal(f" {name}") if name else f"relation, {prob:.0%} band"
        ax.fill_between(shown(line, "x"), *band, color=colour, alpha=0.35, lw=0, zorder=3)
        ax.plot(
            shown(line, "x"),
            shown(np.median(curve, axis=0), "y"),
            color=colour,
            label=label,
            zorder=4,
        )
        if group is None:
            strata = (np.random.default_rng(0).permutation(DRAWS)[:, None] + 0.5) / DRAWS
            index = np.arange(DRAWS) % len(curve)
            unit = stdtrit(draws["dof"][index, None], strata) if "dof" in draws else ndtri(strata)
            edges = np.quantile(curve[index] + scatter[index] * unit, interval(prob), axis=0)
            lines = ax.plot(
                shown(line, "x"), shown(edges.T, "y"), "--", color=colour, lw=1, zorder=4
            )
            lines[0].set_label("with intrinsic scatter")
    if "outlier_fraction" in draws and len(catalog) <= MAX_POINTS:
        strays = np.asarray(fit.members()["outlier_prob"]) > 0.5
        if strays.any():
            ax.scatter(
                x[0][strays],
                y[0][strays],
                s=90,
                fc="none",
                ec="C3",
                label="likely outlier",
                zorder=5,
            )
    for axis, set_scale, draw_line in (
        ("x", ax.set_xscale, ax.axvline),
        ("y", ax.set_yscale, ax.axhline),
    ):
        if axis in catalog.log:
            value, err, _ = catalog.error_bars(axis)
            faint = value < err  # these could not be drawn on a log axis
            if faint.any():
                set_scale("symlog", linthresh=10 ** np.round(np.log10(np.median(err[faint]))))
            else:
                set_scale("log")
        if np.ndim(limit := columns.arrays.get(f"{axis}_limit", [])) == 0:
            draw_line(limit, color="0.5", ls=":", label=f"selection on {axis}")
    ax.set(xlabel=x_label, ylabel=literal(columns.label("y"), columns.units["y"][0]))
    corner: Any = "upper left" if rises else "upper right"
    ax.legend(
        frameon=False,
        fontsize="small",
        loc="best" if len(catalog) <= MAX_ERROR_BARS else corner,
        ncols=1 + (len(names) > 4),
        title=literal(columns.label("group")) if names else None,
    )


def _span(x: np.ndarray) -> np.ndarray:
    return np.linspace(x.min() - 0.03 * np.ptp(x), x.max() + 0.03 * np.ptp(x), 120)


def _points(ax: "Axes", catalog: Pairs, x: Any, y: Any, rows: Any, colour: str) -> None:
    """Draw detections with error bars, and limits as triangles; many objects as a density."""
    count = len(catalog)
    index = np.arange(count)[rows]
    x_side, y_side = catalog.side("x")[index], catalog.side("y")[index]
    detected = index[(x_side == 0) & (y_side == 0)]
    size = float(np.clip(40 / np.sqrt(count), 1.2, 4))
    if count <= MAX_ERROR_BARS:
        bars: Any = {f"{a}err": [v[1][detected], v[2][detected]] for a, v in (("x", x), ("y", y))}
        alpha = float(np.clip(5 / np.sqrt(count), 0.15, 0.7))
        ax.errorbar(
            x[0][detected], y[0][detected], **bars, fmt="none", color=colour, lw=0.7, alpha=alpha
        )
    kinds = {
        "o": (detected, None),
        "v": (index[y_side < 0], "upper limit"),
        "^": (index[y_side > 0], "lower limit"),
        "<": (index[(x_side < 0) & (y_side == 0)], "upper limit on x"),
        ">": (index[(x_side > 0) & (y_side == 0)], "lower limit on x"),
    }
    for marker, (chosen, label) in kinds.items():
        chosen = chosen[:: 1 + count // MAX_POINTS]
        if chosen.size:
            style: Any = (
                {"ms": size, "mew": 0}
                if label is None
                else {"ms": 1.5 * size, "mfc": "none", "mew": 0.7}
            )
            faded: Any = {
                "alpha": float(np.clip(2000 / count, 0.25, 1)),
                "rasterized": count > 2000,
            }
            label = label if colour in ("0.3", "C0") else None
            ax.plot(x[0][chosen], y[0][chosen], marker, color=colour, label=label, **style, **faded)
