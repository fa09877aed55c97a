"""Figures of a fit. Matplotlib and ArviZ are imported only when one is drawn."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._figures import literal, shown_once
from ..inference import scalars
from ..tables import unknown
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
    figure.axes[0].set(yticks=[], ylabel="")  # ArviZ labels this density with its parameter's name
    return figure


def plot_trace(fit: "Fit", names: Sequence[str] | None) -> "Figure":
    import arviz_plots

    tree = _scalar_tree(fit, names)
    size = {"figsize": (8, 0.5 + 1.6 * len(tree["posterior"].data_vars)), "layout": "constrained"}
    # Not plot_trace_dist, which fails in arviz-plots 0.8 with current xarray.
    panels = arviz_plots.plot_trace(tree, backend="matplotlib", col_wrap=1, figure_kwargs=size)
    return _finished(panels)


def _scalar_tree(fit: "Fit", names: Sequence[str] | None) -> Any:
    """Return a DataTree of the chosen scalar parameters that vary, under their plot labels."""
    from arviz_base import from_dict

    names = [names] if isinstance(names, str) else names
    labels, arrays = scalars(fit.run.values)
    sites = [label.partition("[")[0] for label in labels]
    for name in set(names or ()) - {*sites, *labels}:
        raise ValueError(unknown("parameter", name, fit.keys()))
    chosen = {
        literal(shown, fit.units.get(site)).replace("/", "∕")
        + " " * (site in ("chain", "draw")): draws
        for shown, label, site, draws, ess in zip(
            card.named_labels(fit), labels, sites, arrays, fit.run.diagnostics.ess_bulk, strict=True
        )
        if np.isfinite(ess) and (names is None or site in names or label in names)
    }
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
