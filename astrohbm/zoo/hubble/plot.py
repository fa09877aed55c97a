"""The Hubble diagram, with its residuals inset."""

import copy
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ...cosmology import Redshifts
from ...inference import innermost
from ...workflow import Fit
from ...workflow.members import interval, members
from ..beams import plot as classes_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DRAWS = 400
SIMULATED = 64
MAX_BINS = 14
NAMES = {
    "flat_lcdm": "flat ΛCDM",
    "lcdm": "ΛCDM",
    "flat_wcdm": "flat wCDM",
    "wcdm": "wCDM",
    "flat_w0wa": "flat w₀wₐCDM",
}


def plot(model: Any, fit: Fit, ax: "Axes", prob: float) -> None:
    """Draw the standardised moduli over the fitted curve. Calibrators have no place on it."""
    catalog, flow = model.catalog, model.catalog.redshifts.flow
    z, (residual, sd) = catalog.redshifts.z[flow], (part[flow] for part in model.residuals(fit))
    main = None
    if model.contamination.count:
        main = np.asarray(members(fit.program, fit.run, fit.level, prob, only="prob")["prob"])[flow]
    grid = Redshifts(np.geomspace(0.95 * z.min(), 1.03 * z.max(), 200))
    curves = grid.base + model.curves(fit, grid, DRAWS) @ grid.basis.T
    middle, levels = curves.mean(axis=0), interval(prob)

    classes_plot.points(ax, z, residual + np.interp(np.log(z), np.log(grid.z), middle), sd, main)
    label = f"{NAMES.get(model.cosmology, model.cosmology)}, {prob:.0%} band"
    classes_plot.band(ax, grid.z, curves, levels, "-", "C0", label)
    if main is not None:
        ax.plot([], [], "o", ms=3, color=classes_plot.CONTAMINANT, label="likely contaminant")
    ax.set(xlabel="redshift", ylabel="distance modulus + offset [mag]")
    ax.set_ylim(top=ax.get_ylim()[1] + 0.08 * np.ptp(ax.get_ylim()))

    inset = ax.inset_axes((0.38, 0.09, 0.59, 0.38), xscale="log" if z.max() > 5 * z.min() else None)
    weight = (1.0 if main is None else main) / sd**2 + 1e-12
    bins = np.array_split(np.argsort(z), np.clip(len(z) // 10, min(len(z), 10), MAX_BINS))

    def binned(values: np.ndarray) -> np.ndarray:
        return np.array([np.average(values[rows], weights=weight[rows]) for rows in bins])

    classes_plot.band(inset, grid.z, curves - middle, levels, "-", "C0", "")
    err = np.array([weight[rows].sum() ** -0.5 for rows in bins])
    inset.errorbar(binned(z), binned(residual), err, fmt="o", ms=3, lw=1, color="k", zorder=5)
    if catalog.limit is not None:
        style: Any = {"color": "C3", "lw": 1.2, "ls": "--"}
        inset.plot(binned(z), binned(_selection_bias(fit)[flow]), **style)
        ax.plot([], [], label="expected from selection", **style)
    inset.margins(y=0.2)
    inset.text(0.03, 0.04, "binned residual", fontsize="small", transform=inset.transAxes)
    inset.tick_params(labelsize="small", which="both")
    inset.xaxis.set_major_formatter("{x:g}")
    inset.xaxis.set_minor_formatter("")
    ax.legend(frameon=False, loc="upper left", fontsize="small")


def _selection_bias(fit: Fit) -> np.ndarray:
    """Return the mean residual of a detected supernova of the main class, by simulation."""

    def simulate(trace: dict[str, Any]) -> Any:
        block = copy.copy(innermost(trace["measured"]["fn"]))
        block.catalog = copy.copy(block.catalog)
        block.catalog.log_prior = block.catalog.log_prior[:1] * 0
        block.contaminants, block.recalibration = (), None
        catalogs = block.sample(jax.random.key(0), (SIMULATED,))
        return jax.vmap(block.residual)(catalogs)[0].mean(axis=0)

    best = fit.run.subset(fit.run.stats["lp"].ravel().argmax()[None])
    return fit.program.replay("selection bias", simulate, best, 1)[0]
