"""The picture of a `Segmentation` fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..._figures import literal
from ...catalogs import CountSeries

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

MAX_MARKERS = 300  # of the data in each band, beyond which neighbouring bins are added up
STRIP = 0.2  # the share of the height that the probabilities of change take


def plot(catalog: CountSeries, members: "Table", ax: "Axes") -> None:
    """Draw each band's rate over its data and, in a strip below, the probability of a change."""
    members = members[catalog.order]
    start, stop = np.asarray(members["start"]), np.asarray(members["stop"])
    joined = start[1:] - stop[:-1] < 0.01 * (stop - start)[1:]
    breaks = 2 * (1 + np.flatnonzero(~joined))

    def steps(left: Any, right: Any) -> np.ndarray:
        return np.insert(np.column_stack([left, right]).ravel(), breaks, np.nan)

    strip = ax.inset_axes((0, 0, 1, 0.9 * STRIP), sharex=ax)
    time, middle = steps(start, stop), (start + stop) / 2
    # Narrow bins share one change between them, so they are added up to a common width.
    width = max((stop - start).sum() / MAX_MARKERS, 0.99 * (stop - start).max())
    groups = np.unique((middle - start[0]) // width, return_inverse=True)[1]
    between = np.append(start[0], (stop[:-1] + start[1:]) / 2)

    def changes(name: str) -> tuple[np.ndarray, np.ndarray]:
        chance = np.asarray(members[name]) + 1e-300
        total = np.bincount(groups, chance)
        return np.bincount(groups, chance * (between - start[0])) / total + start[0], total

    for band, (name, suffix) in enumerate(zip(catalog.band_names, catalog.suffixes, strict=True)):
        colour = f"C{band}"
        mean, low, high = (
            steps(*[members[f"rate{suffix}_{part}"]] * 2) for part in ("mean", "lo", "hi")
        )
        ax.plot(*_raw(catalog, band, middle, groups), ".", color=colour, ms=5, alpha=0.45, mew=0)
        ax.fill_between(time, low, high, color=colour, alpha=0.3, lw=0)
        label = f"rate, with its {members.meta['prob']:.0%} band"
        # Matplotlib hides a label that starts with an underscore.
        label = f" {literal(name)}" if catalog.bands > 1 else label
        ax.plot(time, mean, color=colour, lw=1.2, label=label)
        place, height = changes(f"change{suffix}")
        thickness = 1.2 + 1.8 * (1 - (band + 1) / catalog.bands)  # earlier bands show behind
        strip.vlines(place, 0, height, color=colour, lw=thickness)
    if catalog.bands > 1:
        place, height = changes("change_shared")
        strip.plot(place[height > 0.2], height[height > 0.2], "k.", ms=3)
        ax.plot([], [], "k.", ms=3, label=" change in every band")

    bottom, top = ax.get_ylim()
    ticks = [tick for tick in ax.get_yticks() if bottom <= tick <= top]
    ax.set(yticks=ticks, ylim=(bottom - (top - bottom) * STRIP / (1 - STRIP), top))
    columns = catalog.columns
    ax.set_xlabel(literal(columns.labels["time"][0], columns.units["time"][0]))
    ax.set_ylabel(literal("rate", catalog.member_unit("rate")))
    label = "P(change)" if groups[-1] + 1 == len(groups) else "changes"
    strip.set(
        ylim=(0, max(1.08, strip.get_ylim()[1])), yticks=[0, 1], ylabel=label, facecolor="0.96"
    )
    strip.yaxis.tick_right()
    strip.yaxis.set_label_position("right")
    strip.xaxis.set_visible(False)
    ax.legend(frameon=False, loc="best", bbox_to_anchor=(0, STRIP, 1, 1 - STRIP))


def _raw(catalog: CountSeries, band: int, middle: np.ndarray, groups: np.ndarray) -> Any:
    """Return the time, and the net counts over exposure, of each group of bins."""
    net = catalog.observed.reshape(len(catalog), -1)[catalog.order, band]
    if catalog.background is not None:
        net = net - catalog.background[:, band]
    exposure = catalog.exposure[:, band]
    exposure, net, moment = (np.bincount(groups, w) for w in (exposure, net, exposure * middle))
    seen = exposure > 0
    return moment[seen] / exposure[seen], net[seen] / exposure[seen]
