"""Pictures of a cluster: its proper motions, and its colour-magnitude diagram."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..._figures import literal
from ...catalogs.clusters.sequence import Sequence
from ...inference import innermost
from ...tables import unknown
from ...workflow import Fit
from ...workflow.plots import MAX_POINTS
from ..draws import draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVES = 20
TWIN = 2.5 * np.log10(2)


def plot(model: Any, fit: Fit, ax: "Axes", prob: float, view: str | None) -> None:
    from matplotlib.colors import to_rgb

    catalog = model.catalog
    views = ["motion"] if catalog.isochrones is None else ["photometry", "motion"]
    if (view := view or views[0]) not in views:
        raise ValueError(unknown("view", view, views))
    chosen = fit.run.subset(fit.run.spaced(CURVES))
    share = fit.program.replay("membership", _membership, chosen, CURVES).mean(axis=0)
    across, up = (0, 1) if view == "motion" else (4, 3)
    x, y = catalog.observed.T[[across, up]]
    for likely, label in (False, "field"), (True, "members, P > 0.5"):
        rows = np.flatnonzero((share > 0.5) == likely)
        rows = rows[:: 1 + len(rows) // MAX_POINTS]
        colours = share[rows, None] * to_rgb("C0") + (1 - share[rows, None]) * to_rgb("0.75")
        size = float(np.clip(50 / np.sqrt(len(rows) + 1), 1.5 + likely, 4)) ** 2
        label = f"{label} ({np.sum((share > 0.5) == likely):,})"
        points: dict[str, Any] = {
            "s": size,
            "lw": 0,
            "label": label,
            "rasterized": len(rows) > 2000,
        }
        ax.scatter(x[rows], y[rows], c=np.clip(colours, 0, 1), **points)
    if view == "motion":
        _motion(fit, ax, prob, catalog)
    else:
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim()[::-1])
        _isochrones(model, fit, ax)
    columns, names = catalog.columns, catalog.names
    xlabel, ylabel = (
        literal(columns.label(names[i]), columns.units[names[i]][0]) for i in (across, up)
    )
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(loc="upper right")


def _membership(trace: dict[str, Any]) -> Any:
    site = trace["measured"]
    return innermost(site["fn"]).posterior(site["value"])["prob"]


def _motion(fit: Fit, ax: "Axes", prob: float, catalog: Any) -> None:
    x, y, sd = (np.median(fit[name]) for name in ("pmra", "pmdec", "pm_sd"))
    circle = sd * np.sqrt(-2 * np.log1p(-prob)) * np.exp(2j * np.pi * np.linspace(0, 1, 100))
    label = f"{prob:.0%} of true motions"
    ax.plot(x + circle.real, y + circle.imag, color="C3", lw=1.2, label=label)
    # A few fast field stars must not shrink the cluster to a dot.
    width = np.hypot(sd, catalog.typical_err[0])
    bulk = np.quantile(np.hypot(*(catalog.observed[:, :2] - [x, y]).T), 0.8)
    reach = np.clip(bulk, 5 * width, 25 * width)
    ax.set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach), aspect="equal")


def _isochrones(model: Any, fit: Fit, ax: "Axes") -> None:
    track = jax.jit(Sequence.track)
    mag, blue, red = np.array([track(model.sequence(d))[1] for d in draws(fit, CURVES)]).swapaxes(
        0, 1
    )
    lines = ax.plot((blue - red).T, mag.T, color="C3", lw=0.5, alpha=0.4)
    lines[0].set(label="posterior isochrones", alpha=1)
    twins = np.median(blue - red, axis=0), np.median(mag, axis=0) - TWIN
    ax.plot(*twins, "--", color="C3", lw=0.7, label="equal-mass binaries")
