"""The picture of a `Distances` fit."""

from typing import TYPE_CHECKING

import numpy as np

from ..._figures import literal
from ...catalogs import Parallaxes
from ...catalogs.integrals.sightlines import MAS_PC
from ...workflow import Fit
from ..regression.scales import spread_out

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .model import Distances

MAX_STARS = 300
DECADE = 10  # the range of distances from which the axis is logarithmic


def plot(model: "Distances", fit: Fit, ax: "Axes", prob: float) -> None:
    """Draw stars' distances against their parallaxes, over the curve that inverting would give."""
    catalog, columns = model.catalog, model.catalog.columns
    rows = spread_out(catalog.corrected, MAX_STARS)
    stars = Parallaxes(**{k: v[rows] if v.ndim else v for k, v in catalog.arguments().items()})
    table, parallax = model.distances(fit, stars, prob), stars.corrected
    mean, low, high = (np.asarray(table[f"distance_{name}"]) for name in ("mean", "lo", "hi"))
    which = f"{len(rows)} of {len(catalog):,} stars" if len(rows) < len(catalog) else None
    ax.vlines(parallax, low, high, color="C0", lw=0.8, alpha=0.4, label=f"{prob:.0%} interval")
    ax.plot(parallax, mean, ".", color="C0", ms=4, label="posterior mean")
    if high.max() > DECADE * low.min():
        ax.set_yscale("log")
    if parallax.max() > DECADE * (linear := np.quantile(np.abs(parallax), 0.3)) > 0:
        ax.set_xscale("asinh", linear_width=linear)
        # Matplotlib's own ticks for this scale pile up around zero.
        step = 10 if parallax.max() > DECADE**2 * linear else 10**0.5
        ticks = [
            float(f"{t:.0e}") for t in 10 ** np.ceil(np.log10(linear)) * step ** np.arange(-1, 9)
        ]
        ticks = [0, *(sign * t for t in ticks if t > 0.8 * linear for sign in (-1, 1))]
        ax.set_xticks([t for t in ticks if parallax.min() <= t <= parallax.max()])
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_xticks([], minor=True)
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    naive = np.geomspace(max(ax.get_ylim()[0], low.min() / 2), ax.get_ylim()[1], 400)
    ax.plot(MAS_PC / naive, naive, "--", color="0.3", lw=1, label="1 / parallax")
    label = columns.label("parallax") + " − zero point" * bool(np.any(catalog.zero_point))
    ax.set(xlabel=literal(label, "mas"), ylabel="distance [pc]")
    ax.legend(frameon=False, title=which, loc="lower left")
