"""Figures of a fit. Matplotlib and ArviZ are imported only when one is drawn."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._figures import literal, shown_once
from ..inference import scalars
from . import card

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .result import Fit

MAX_PANELS = 8  # parameters drawn when none are named
MAX_ERROR_BARS = 1000
MAX_POINTS = 20_000


def plot_model(fit: "Fit", ax: "Axes | None", prob: float, **options: Any) -> "Figure":
    import matplotlib.pyplot as plt

    if ax is None:
        ax = plt.subplots(figsize=(6, 4.5), layout="constrained")[1]
    fit.model.plot(fit, ax, prob, **options)
    if not fit.converged:
        ax.set_title("not converged", color="tab:red")
    return shown_once(ax.get_figure(root=True))


def plot_corner(fit: "Fit", names: Sequence[str] | None) -> "Figure":
    import arviz_plots

    tree = _scalar_tree(fit, names)
    count = len(tree["posterior"].data_vars)
    if count == 1:
        return _finished(arviz_plots.plot_dist(tree, backend="matplotlib", ci_prob=0.683))
    side = max(5.0, 1.7 * count)
    grid = arviz_plots.plot_pair(
        tree,
        marginal=True,
        triangle="lower",
        backend="matplotlib",
        visuals={"scatter": {"size": 4, "alpha": 0.25, "width": 0, "rasterized": True}},
        figure_kwargs={"figsize": (side, side), "layout": "constrained"},
    )
    figure = _finished(grid)
    for i, row in enumerate(np.reshape(figure.axes, (count, count))):
        row[i].set(yticks=[], ylabel="")  # a density, which ArviZ labels as the row's parameter
        for ax in row[1:i]:
            ax.tick_params(labelleft=False)
    return figure


def plot_trace(fit: "Fit", names: Sequence[str] | None) -> "Figure":
    import arviz_plots

    tree = _scalar_tree(fit, names)
    size = {"figsize": (8, 0.5 + 1.6 * len(tree["posterior"].data_vars)), "layout": "constrained"}
    panels = arviz_plots.plot_trace(tree, backend="matplotlib", col_wrap=1, figure_kwargs=size)
    return _finished(panels)


def _scalar_tree(fit: "Fit", names: Sequence[str] | None) -> Any:
    """Return a DataTree of the chosen scalar parameters that vary, under their plot labels."""
    from arviz_base import from_dict

    labels, arrays, chosen = card.named_labels(fit), scalars(fit.run.values)[1], {}
    for i in card.positions(fit, names):
        if np.isfinite(fit.run.diagnostics.ess_bulk[i]):
            label = literal(labels[i], fit.units.get(labels[i].partition("[")[0]))
            chosen[label.replace("/", "∕") + " " * (label in ("chain", "draw"))] = arrays[i]
    if not chosen:
        raise ValueError("There is nothing to plot: these parameters are fixed.")
    if names is not None and len(chosen) > 3 * MAX_PANELS:
        raise ValueError(f"{len(chosen)} parameters are too many to plot; name some, as 'b[0]'.")
    posterior = dict(list(chosen.items())[: MAX_PANELS if names is None else None])
    return from_dict(
        {"posterior": posterior, "sample_stats": {"diverging": fit.run.stats["diverging"]}}
    )


def _finished(collection: Any) -> "Figure":
    return shown_once(collection.viz["figure"].item())
