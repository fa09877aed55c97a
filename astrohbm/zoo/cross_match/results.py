"""Match lists and the plot of a cross-match."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...catalogs.sky import SkyNeighbours
from ...catalogs.sky.counterparts import RINGS, Counterparts
from ...catalogs.sky.geometry import ARCSEC, arcsec
from ...inference import innermost
from ...workflow import Fit
from ...workflow.members import catalog_of, interval

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

MAX_DRAWS, MIN_DRAWS = 1000, 16
MAX_WORK = 2e7  # draws × pairs; many pairs fix the parameters, so they need few draws
BATCH_NUMBERS = 2**19
COLUMNS = "row", "separation", "log10_bayes", "prob", "prob_any"


def neighbours_of(fit: Fit) -> SkyNeighbours:
    if not isinstance(catalog := catalog_of(fit.program), SkyNeighbours):
        raise ValueError("This needs a fit of zoo.CrossMatch or catalogs.SkyNeighbours.")
    return catalog


def averages(fit: Fit, most: int = MAX_DRAWS) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the posterior means of each pair's probability and Bayes factor, and of `lost`."""
    catalog, program, run = neighbours_of(fit), fit.program, fit.run
    site = next(name for name, site in program.sites.items() if site.family is Counterparts)

    def extract(trace: dict[str, Any]) -> Any:
        block = innermost(trace[site]["fn"])
        return *block.matches(), block.lost()

    size = len(catalog.pairs["slot"])
    index = run.spaced(min(most, max(MIN_DRAWS, int(MAX_WORK / size))))
    batch, sums = int(np.clip(BATCH_NUMBERS // size, 1, 8)), [0.0] * 3
    for start in range(0, len(index), batch):
        found = program.replay(("matches", site), extract, run.subset(index[start:][:batch]), batch)
        sums = [total + part.sum(axis=0) for total, part in zip(sums, found, strict=True)]
    prob, bayes, lost = (np.asarray(total) / len(index) for total in sums)
    ring, count = catalog.sources["ring"], len(catalog.source)
    return prob[:count], bayes[:count], float(lost[ring[ring < RINGS]].mean())


def matches(fit: Fit, best: bool) -> "Table":
    from astropy.table import MaskedColumn, Table

    catalog = neighbours_of(fit)
    source, (prob, bayes, _) = catalog.source, averages(fit)
    order = np.lexsort([-prob, source])
    if best:
        order = order[np.diff(source[order], prepend=-1) > 0]
    table = Table({"row": catalog.columns.rows[source[order]]})
    for (name, other), entry in zip(catalog.others.items(), catalog.entries[order].T, strict=True):
        rows = np.where(entry < 0, -1, other.columns.rows[entry])
        table[name + "_" * (name in COLUMNS)] = MaskedColumn(rows, mask=entry < 0, fill_value=-1)
    table["separation"] = arcsec(np.sqrt(catalog.pairs["square"][order]))
    table["separation"].unit = "arcsec"
    with np.errstate(divide="ignore"):
        table["log10_bayes"] = (np.log(bayes) + catalog.log_bayes)[order] / np.log(10)
    table["prob"] = prob[order]
    table["prob_any"] = np.minimum(np.bincount(source, prob, len(catalog)), 1)[source[order]]
    return table


def plot(fit: Fit, ax: "Axes", prob: float) -> None:
    """Draw the distances to the first other catalog's nearest entries, and what is expected."""
    catalog = neighbours_of(fit)
    sources, covered = catalog.sources, catalog.sources["covered"]
    scale, floor = np.median(fit["error_scale"]), np.median(fit["error_floor"]) * ARCSEC
    error = np.sqrt(scale**2 * (sources["variance"] + catalog.nodes.mean()) + floor**2)
    far = (
        3 / np.sqrt(np.pi * sources["density"]) / error
    )  # where chance alone has found a neighbour
    top = min(6.0, np.median(far[covered]), np.median(sources["radius"] / error))
    edges = np.linspace(0, top, int(np.clip(np.sqrt(covered.sum()), 8, 40)) + 1)
    counts = np.histogram((catalog.nearest / error)[covered], edges)[0]
    rows = np.flatnonzero(covered)[:: 1 + covered.sum() // 2000]

    def expected(trace: dict[str, Any], radii: Any) -> Any:
        return trace["neighbours"]["fn"].nearest_counts(*radii)

    radii = rows, edges[:, None] * (error / sources["radius"])[rows]
    draws = fit.run.subset(fit.run.spaced(48))
    total, chance = np.moveaxis(fit.program.replay("nearest", expected, draws, 16, radii), 1, 0)
    total, chance = (covered.sum() * part for part in (total, chance))
    middles = (edges[1:] + edges[:-1]) / 2
    ax.errorbar(middles, counts, np.sqrt(counts), fmt=".", color="0.2", label="sources")
    ax.fill_between(middles, *np.quantile(total, interval(prob), axis=0), alpha=0.3, lw=0)
    ax.plot(middles, np.median(total, axis=0), color="C0", label="model")
    ax.plot(middles, chance[0], "--", color="C1", label="with no counterparts")
    ax.set(xlabel="distance to the nearest entry / calibrated error", ylabel="sources")
    ax.set(xlim=(0, top), ylim=(0, None))
    ax.legend(frameon=False)
