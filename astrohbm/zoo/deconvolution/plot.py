"""A deconvolved density over its catalog."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..._figures import literal
from ...catalogs.vectors.projected import Shared
from ...workflow import Fit
from ...workflow.members import interval
from ...workflow.plots import MAX_POINTS
from .density import DeconvolvedDensity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import Deconvolution

ELLIPSES = 30  # per component
MAX_LISTED = 10


def plot(model: "Deconvolution", fit: Fit, ax: "Axes", prob: float, dimensions: Any) -> None:
    whole, levels = model.density(fit), interval(prob)
    axes = whole.axes(range(min(2, len(whole.names))) if dimensions is None else dimensions)
    if len(axes) > 2:
        raise ValueError(f"A plot shows one or two dimensions; got {dimensions!r}.")
    density, (points, kind) = whole.marginal(axes), _points(model, axes)
    labels = list(map(literal, density.names, density.units))
    if len(axes) == 1:
        _curve(ax, density, points[:, 0], kind, levels)
    else:
        size = 3 if len(points) < 5000 else 1.5
        ax.plot(*points.T, ".", color="0.55", label=kind, ms=size, mew=0, rasterized=True)
        _ellipses(ax, fit, axes, prob)
    ax.set(xlabel=labels[0], ylabel=[*labels, "density"][1])
    ax.legend(fontsize="small", framealpha=0.7)


def _points(model: "Deconvolution", axes: list[int]) -> tuple[np.ndarray, str]:
    """Return the measured values or, where a projection hides them, estimates of the true ones."""
    catalog = model.catalog
    some = slice(None, None, 1 + len(catalog) // MAX_POINTS)
    if not catalog.projected:
        points = catalog.columns["x"].reshape(len(catalog), -1)[some, axes]
        return points[np.isfinite(points).all(axis=1)], "measured"
    best = model.frame.restore(model.peaks.mixtures()[0])
    shared = Shared(best, catalog.rows(catalog.observed).take(some))
    means = [(shared.share * shared.seen.true(i)[0]).sum(axis=0) for i in axes]
    return np.transpose(means), "objects' estimates"


def _curve(ax: "Axes", density: DeconvolvedDensity, points: Any, kind: str, levels: Any) -> None:
    ax.hist(
        points, int(np.clip(len(points) ** 0.5, 10, 100)), density=True, color="0.8", label=kind
    )
    # Each component gets points of its own, since it may be far narrower than the catalog.
    means, variances = (np.median(a, axis=0).ravel() for a in (density.means, density.covariances))
    near = means + np.outer(np.linspace(-4, 4, 41), np.sqrt(variances))
    low, high = ax.get_xlim()
    grid = np.union1d(np.linspace(low, high, 200), near.clip(low, high))
    curves = np.exp(density.log_prob(grid, each_draw=True))
    ax.plot(grid, np.median(curves, axis=0), color="C0", label="deconvolved")
    label = f"{levels[1] - levels[0]:.1%} interval"
    ax.fill_between(grid, *np.quantile(curves, levels, axis=0), color="C0", alpha=0.3, label=label)


def _ellipses(ax: "Axes", fit: Fit, axes: list[int], prob: float) -> None:
    """Outline the region that holds `prob` of each component: on average, and in some draws."""
    angle = np.linspace(0, 2 * np.pi, 80)
    radius = np.sqrt(-2 * np.log1p(-prob))

    def outline(mean: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
        phase = np.arccos(np.clip(cov[..., 0, 1] / (sd.prod(axis=-1) + 1e-300), -1, 1))
        x = mean[..., 0] + radius * sd[..., 0] * np.cos(angle[:, None])
        return x, mean[..., 1] + radius * sd[..., 1] * np.cos(angle[:, None] + phase)

    some = fit.run.spaced(ELLIPSES)
    for k, weight in enumerate(fit["weights"].mean(axis=0)):
        means, colour = fit["means"][:, k, axes], f"C{k}"
        covs = fit["covariances"][:, k, axes][..., axes]
        ax.plot(*outline(means[some], covs[some]), color=colour, lw=0.5, alpha=0.2)
        label = f"component {k}, weight {weight:.2g}" if k < MAX_LISTED else None
        ax.plot(*outline(means.mean(axis=0), covs.mean(axis=0)), color=colour, label=label)
