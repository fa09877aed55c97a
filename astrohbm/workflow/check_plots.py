"""Figures of checks, simulations and calibrations."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._figures import literal, shown_once
from . import discrepancy, sensitivity

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .checking import Check
    from .predictive import Column

MAX_PANELS = 12
MAX_POINTS = 3000
BAND_POINTS = 100
Panel = Callable[["Axes"], None]


def figure_of(panels: list[Panel]) -> "Figure":
    import matplotlib.pyplot as plt

    if not panels:
        raise ValueError("There is nothing to plot.")
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = plt.figure(figsize=(3.7 * columns, 2.9 * rows), layout="constrained")
    for i, panel in enumerate(panels):
        panel(figure.add_subplot(rows, columns, i + 1))
    return shown_once(figure)


def plot_check(check: "Check") -> "Figure":
    panels: list[Panel] = []
    failed = {(s, t.subject) for s, t in check.results if t.matters and t.p_value < check.threshold}

    def add(site: str, subjects: list[str], title: str, draw: Any, *args: Any) -> None:
        def panel(ax: "Axes") -> None:
            draw(ax, *args)
            colour = "tab:red" if failed & {(site, subject) for subject in subjects} else "black"
            where = f"{site}: " * (len(check.loo.parts) > 1)
            ax.set_title(literal(where + title), color=colour, fontsize="medium")

        panels.append(panel)

    for site in check.loo.parts:
        prediction, pit = check.predictions[site], check.pits[site]
        for name, column in prediction.columns.items():
            if column.simulated:
                add(site, [f"distribution of {name}"], "Predictive check", catalogs, column, name)
        if (usable := np.isfinite(pit)).any():
            add(site, ["residuals"], "Leave-one-out PIT", uniformity, pit[usable], "PIT")
            along = {n: c[usable[prediction.present]] for n, c in prediction.predictors().items()}
            along = {n: c for n, c in along.items() if np.ptp(c) > 0}
            along = along or {"row": check.loo.rows(site)[usable]}
            worst = {t.subject for s, t in check.results if (s, t.subject) in failed and s == site}
            name = max(along, key=lambda n: bool({f"trend in {n}", f"spread along {n}"} & worst))
            subjects = ["outliers", f"trend in {name}", f"spread along {name}"]
            add(site, subjects, "Residuals", _residuals, along[name], pit[usable], name)
    panels = panels[: MAX_PANELS - 2]
    if np.isfinite(check.loo.pareto_k).any():
        panels.append(functools.partial(_pareto_k, check))
    if check.sensitivities:
        panels.append(functools.partial(_sensitivity, check.sensitivities))
    return figure_of(panels)


def catalogs(ax: "Axes", column: "Column", name: str) -> None:
    """Draw a column's cumulative distribution over those of simulated catalogs."""
    simulated = np.array(column.simulated)
    share = np.linspace(0, 1, len(column.observed))
    ax.plot(simulated[:40].T, share, color="C0", alpha=0.3, linewidth=0.7)[0].set_label("simulated")
    ax.plot(column.observed, share, color="black", label="observed")
    ends = np.quantile(simulated[:, 0], 0.25), np.quantile(simulated[:, -1], 0.75)
    low, high = min(ends[0], column.observed[0]), max(ends[1], column.observed[-1])
    if low > 0 and high > 20 * np.median(column.observed):
        ax.set_xscale("log")
    elif low < high:
        ax.set_xlim(low - (high - low) / 20, high + (high - low) / 20)
    ax.set(xlabel=literal(name), ylabel="fraction below")
    ax.legend(frameon=False, fontsize="small", loc="lower right")


def uniformity(ax: "Axes", values: np.ndarray, label: str) -> None:
    """Draw how values depart from uniform, in a band that holds 99% of uniform samples whole."""
    size = min(len(values), BAND_POINTS)
    if size > 3:
        points, low, high = _band(size)
        shrink = np.sqrt(size / len(values))
        ax.fill_between(points, (low - points) * shrink, (high - points) * shrink, color="0.88")
    grid = np.linspace(0, 1, 301)
    ax.plot(grid, np.searchsorted(np.sort(values), grid, "right") / len(values) - grid)
    ax.set(xlabel=label, ylabel="excess fraction below", xlim=(0, 1))


def ranks(values: np.ndarray, label: str, failed: bool, ax: "Axes") -> None:
    uniformity(ax, values[np.isfinite(values)], "rank of the truth")
    ax.set_title(literal(label), color="tab:red" if failed else "black", fontsize="medium")


def differences(names: list[str], label: str, values: Any, errors: Any, ax: "Axes") -> None:
    ax.axvline(0, color="0.7", linewidth=0.8)
    ax.errorbar(values, range(len(names)), xerr=errors, fmt="o")
    ax.set_yticks(range(len(names)), map(literal, names))
    ax.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    if np.nanmin(values) < -30:
        ax.set_xscale("symlog", linthresh=10)


@functools.cache
def _band(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points, and the bounds within which 99% of uniform samples' CDFs stay at them all."""
    from scipy.stats import binom

    points = np.linspace(0, 1, size + 1)
    below = np.random.default_rng(0).multinomial(size, np.diff(points), 2000).cumsum(axis=1)
    counts = np.arange(size + 1)[:, None]
    tails = np.minimum(binom.cdf(counts, size, points), binom.sf(counts - 1, size, points))
    level = np.quantile(tails[below, np.arange(1, size + 1)].min(axis=1), 0.01)
    allowed = tails >= level
    return points, allowed.argmax(axis=0) / size, 1 - allowed[::-1].argmax(axis=0) / size


def _residuals(ax: "Axes", x: np.ndarray, pit: np.ndarray, name: str) -> None:
    z = discrepancy.normal_scores(pit)
    shown = (np.arange(len(z)) % (1 + len(z) // MAX_POINTS) == 0) | (np.abs(z) > 4)
    ax.axhline(0, color="0.7", linewidth=0.8)
    ax.plot(x[shown], z[shown], ".", color="0.55", markersize=3, rasterized=True)
    bins = np.array_split(np.argsort(x, kind="stable"), int(np.clip(len(z) // 20, 1, 12)))
    rows = [(np.median(x[i]), z[i].mean(), len(i) ** -0.5) for i in bins]
    centre, mean, error = np.transpose(rows)
    ax.errorbar(centre, mean, error, fmt="o", markersize=4)
    if x.min() > 0 and x.max() > 30 * x.min():
        ax.set_xscale("log")
    ax.set(xlabel=literal(name), ylabel="leave-one-out residual [σ]")


def _pareto_k(check: "Check", ax: "Axes") -> None:
    table = check.objects
    ax.plot(table["row"], table["pareto_k"], ".", color="0.55", markersize=3)
    ax.axhline(check.loo.max_k, color="C1", linestyle="--", linewidth=1)
    flagged = table[table["influential"]]
    ax.plot(flagged["row"], flagged["pareto_k"], ".", color="C1")
    for row in flagged[np.argsort(-flagged["pareto_k"])[:6]]:
        ax.annotate(f" {row['row']}", (row["row"], row["pareto_k"]), fontsize="small")
    ax.set(xlabel="row", ylabel="Pareto k")
    ax.set_title("Influence", fontsize="medium")


def _sensitivity(found: dict[str, sensitivity.Sensitivity], ax: "Axes") -> None:
    names = sorted(found, key=lambda name: found[name].prior)[-10:]
    for offset, part in (0.2, "prior"), (-0.2, "likelihood"):
        values = [getattr(found[name], part) for name in names]
        colour = "C0" if part == "prior" else "0.8"
        ax.barh(np.arange(len(names)) + offset, values, 0.4, label=part, color=colour)
    ax.axvline(sensitivity.THRESHOLD, color="C1", linestyle="--", linewidth=1)
    ax.set_yticks(range(len(names)), map(literal, names))
    ax.set(xlabel="power-scaling sensitivity")
    ax.set_title("Priors", fontsize="medium")
    ax.legend(fontsize="small", loc="lower right")
