"""The picture of a `Counts` fit."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammainc

from ..._figures import literal
from ...workflow import Fit
from ...workflow.members import interval
from ...workflow.plots import MAX_POINTS
from ..shared import gamma_shape

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import Counts


def plot(model: "Counts", fit: Fit, ax: "Axes", prob: float) -> None:
    """Draw the flux population over the raw estimates, or the flux against its first covariate."""
    exposure = model.catalog.columns.full("exposure")
    seen = exposure > 0
    raw = model.catalog.net_counts()[seen] / exposure[seen]
    flux_label = literal("flux", model.catalog.member_unit("flux"))
    if model.centre is None:
        _population(model, fit, ax, prob, raw)
        ax.set(xlabel=flux_label, ylabel="probability density")
    else:
        _trend(model, fit, ax, prob, raw, model.catalog.covariates[seen])
        columns = model.catalog.columns
        name = literal(columns.labels["covariates"][0], columns.units["covariates"][0])
        ax.set(xlabel=name, ylabel=flux_label)
    ax.legend(frameon=False, fontsize="small")


def _population(model: "Counts", fit: Fit, ax: "Axes", prob: float, raw: np.ndarray) -> None:
    high = max(np.quantile(raw, 0.995), np.quantile(model.simulate_flux(fit, None), 0.99))
    low = min(np.quantile(raw, 0.005), high / 2)
    low, high = low - 0.15 * (high - low), high + 0.1 * (high - low)
    low = max(low, 0) if raw.min() >= 0 else low
    bins = np.linspace(low, high, int(np.clip(1.5 * np.sqrt(len(raw)), 8, 60)))
    if np.all(raw == np.round(raw)) and high - low < 1e4:  # whole bins for whole numbers
        bins = np.arange(np.floor(low) - 0.5, high + 1, np.ceil(bins[1] - bins[0]))
    heights = np.histogram(raw, bins)[0] / len(raw) / np.diff(bins)
    ax.stairs(heights, bins, fill=True, color="0.82", label="net counts / exposure")

    # Averaging over narrow bins keeps a spike, or a pole at zero, finite.
    edges = np.linspace(max(low, 0), high, 201)
    draws = fit.run.subset(fit.run.spaced(500))
    shape = gamma_shape(draws, "flux")[:, None]
    cdf = gammainc(shape, shape * edges / draws["flux_mean"][:, None])
    density, middle = np.diff(cdf) / np.diff(edges), (edges[1:] + edges[:-1]) / 2
    band = np.quantile(density, interval(prob), axis=0)
    ax.fill_between(middle, *band, color="C0", alpha=0.3, lw=0, label=f"{prob:.0%} band")
    ax.plot(middle, density.mean(axis=0), color="C0", label="true fluxes")
    ax.set(xlim=(bins[0], bins[-1]), ylim=(0, 1.3 * max(heights.max(), band[1, 4:].max())))


def _trend(
    model: "Counts", fit: Fit, ax: "Axes", prob: float, raw: np.ndarray, covariates: np.ndarray
) -> None:
    assert model.centre is not None
    x = covariates.reshape(len(raw), -1)[:, 0]
    line = np.linspace(x.min(), x.max(), 100)
    grid = np.tile(np.ravel(model.centre), (len(line), 1))
    grid[:, 0] = line
    grid = grid.reshape(len(line), *model.centre.shape)
    values = {name: v[:, None] for name, v in fit.run.subset(fit.run.spaced(1000)).items()}
    if model.centre.ndim:  # show every source as if its other covariates were average
        others = np.column_stack([np.full(len(x), model.centre[0]), covariates[:, 1:]])
        raw = raw / np.exp(model.log_shift({"slope": np.median(fit["slope"], axis=0)}, others))
    shown = slice(None, None, 1 + len(x) // MAX_POINTS)
    size = np.clip(3000 / len(x), 2, 12)
    ax.scatter(
        x[shown],
        raw[shown],
        s=size,
        color="0.35",
        lw=0,
        label="net counts / exposure",
        rasterized=len(x) > 2000,
    )
    mean = values["flux_mean"] * np.exp(model.log_shift(values, grid))
    spread = np.quantile(model.simulate_flux(fit, grid), interval(prob), axis=0)
    ax.fill_between(line, *spread, color="C0", alpha=0.15, lw=0, label=f"{prob:.0%} of true fluxes")
    ax.fill_between(line, *np.quantile(mean, interval(prob), axis=0), color="C0", alpha=0.45, lw=0)
    ax.plot(line, np.median(mean, axis=0), color="C0", label="mean flux")
    # One count sets the linear part of the axis, so that zeros and negative values stay in view.
    ax.set_yscale(
        "symlog", linthresh=10 ** np.floor(np.log10(1 / model.typical_exposure)), linscale=0.4
    )
