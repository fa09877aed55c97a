"""A light curve: counts in bins of time, in one band or several."""

import operator
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from ...tables import Columns, list_rows, quotient
from ..base import Catalog
from ..counts.poisson import MAX_COUNTS
from . import arrivals, pilots, rate_grid
from .arrivals import MAX_BANDS
from .segmented import Segmented

MAX_BINS = 50_000
POSITIVE = (dist.constraints.positive, dist.constraints.nonnegative)
MAX_TERMS = 2**24  # bins × bands × nodes, and × (1 + groups)
MEMBER_TERMS, MIN_MEMBER_DRAWS = 2**23, 48  # draws × those terms, and draws


class CountSeries(Catalog):
    """counts ~ Poisson(exposure × rate + background) in each bin and band.

    Parameters
    ----------
    counts : array, shape (bin,) or (bin, band), or column names
        Raw counts, with nothing subtracted.
    time : array, optional
        The middle of each bin, in any order. Gaps need no rows. By default the bins lie end to end.
    width : array, optional
        The length of each bin.
    exposure : array, shape (bin,) or (bin, band), optional
        Whatever multiplies the rate; 0 where a band was not observed. By default `width`, or 1.
    background : array, shape (bin,) or (bin, band)
        Known expected counts.
    groups : list of lists of band numbers, optional
        The sets of bands, short of all, that may change together. By default, those that a rough
        segmentation shows to do so.
    data, missing
        As for every catalog. A dropped row becomes a gap.
    """

    traced = ("observed", "exposure", "background", "lapse", "order", "rank", "knots", "plans")
    static = ("groups",)
    coupled = True
    groups: Any

    def __init__(
        self,
        counts: Any,
        *,
        time: Any = None,
        width: Any = None,
        exposure: Any = None,
        background: Any = 0,
        groups: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        self.columns = columns = _read(counts, time, width, exposure, background, data, missing)
        self.observed = columns["counts"]
        self.order = np.argsort(columns["time"])
        self.rank = np.argsort(self.order)
        time = columns["time"][self.order]
        # `lapse`, `exposure` and `background` are in order of time, as the recursion reads them.
        self.lapse = np.diff(time, prepend=time[0])
        if "width" in columns:
            width = columns.full("width")[self.order]
            # Times in files are rounded, so only a clear overlap counts.
            if (overlap := self.lapse[1:] < 0.4 * (width[1:] + width[:-1])).any():
                rows = list_rows(columns.rows[self.order[1:][overlap]])
                raise ValueError(
                    f"Bins must not overlap, but {rows} would. time is the middle of each bin, "
                    "and width is in the same unit."
                )
        self.exposure, background = (
            _by_band(columns, name)[self.order] for name in ("exposure", "background")
        )
        self.background = background if background.any() else None
        for name, seen in zip(self.band_names, self.exposure.any(axis=0), strict=True):
            if not seen:
                raise ValueError(f"Every exposure of {name!r} is zero, so it has no rate.")
        self.groups = None if groups is None else _groups(groups, self.bands)
        self._lay_out(0)

    @classmethod
    def from_arrivals(
        cls,
        time: Any,
        *,
        band: Any = None,
        good_times: Any = None,
        background: Any = 0,
        groups: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> Self:
        """Count photons in bins that are halved wherever the time of a change is not resolved.

        Parameters
        ----------
        time : array, shape (photon,)
            Arrival times, in any order.
        band : array, shape (photon,), optional
            The name or number of each photon's band. Bands are taken in sorted order.
        good_times : array of shape (interval, 2), or a table with columns `start` and `stop`
            When the detector was on. By default, from just before the first photon to just after
            the last.
        background : number, or one per band
            The known background, in counts per unit of time.
        groups, data, missing
            As for binned counts.
        """
        photons = arrivals.read(time, band, good_times, background, data, missing)
        start, stop, counts = arrivals.binned(photons)
        width = stop - start
        new = cls(
            counts,
            time=start + width / 2,
            width=width,
            background=width[:, None] * photons.background,
            groups=groups,
        )
        columns = new.columns
        columns.labels.update(time=photons.columns.labels["time"], counts=photons.names)
        columns.units.update(
            dict.fromkeys(["time", "width", "exposure"], photons.columns.units["time"])
        )
        columns.notes += [
            *photons.columns.notes,
            f"{counts.sum():,} photons were counted in {len(width):,} bins, from "
            f"{width.max():.3g} wide down to {width.min():.3g}.",
        ]
        return new

    @property
    def bands(self) -> int:
        return self.exposure.shape[1]

    @property
    def band_names(self) -> list[str]:
        return self.columns.labels["counts"]

    @property
    def parts(self) -> list[str]:
        """The names of what may change without the other bands: each band, then each group."""
        names = self.band_names
        return [*names, *(" + ".join(names[band] for band in group) for group in self.groups)]

    @property
    def suffixes(self) -> list[str]:
        """What follows `rate` and `change` in the names of each band's members."""
        return [f"_{band}" for band in range(self.bands)] if self.bands > 1 else [""]

    def marginal(self, law: dist.Distribution, own: Any, shared: Any = 0.0) -> Segmented:
        """Return the distribution of the counts, summed over every segmentation.

        Parameters
        ----------
        law : distribution
            Of the rate in a new segment: smooth over all positive values, such as `dist.Gamma` or
            `dist.LogNormal`. Its parameters may have one entry per band.
        own, shared : number
            The changes per unit of time in one band alone, and in all bands at once. `own` may have
            one entry per band, and then one for each of the catalog's `groups`.
        """
        if getattr(law, "support", None) not in POSITIVE:
            raise ValueError(
                "The law of the rates must be a NumPyro distribution over all positive values, "
                f"such as dist.Gamma or dist.LogNormal; got {type(law).__name__}."
            )
        sizes = {"law": self.bands, "own": self.bands + len(self.groups)}
        for name, shape in ("law", law.batch_shape), ("own", np.shape(own)):
            if shape not in ((), (self.bands,), (sizes[name],)):
                raise ValueError(f"{name} has shape {shape}; it needs () or ({sizes[name]},).")
        if np.shape(shared):
            raise ValueError(f"shared has shape {np.shape(shared)}; it needs to be one number.")
        return Segmented(self, law, own, shared)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each bin's start and stop. Without `width`, it reaches its nearer neighbour's."""
        if "width" in self.columns:
            width = self.columns.full("width")
        else:
            lapse = np.concatenate([[np.inf], self.lapse[1:], [np.inf]])
            width = np.minimum(lapse[:-1], lapse[1:])[self.rank]
        return self.columns["time"] - width / 2, self.columns["time"] + width / 2

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"groups": self.groups}

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        new._lay_out(self.knots.shape[1])
        return new

    def add_members(self, table: Any) -> None:
        table.meta.update(constant=float(table["constant"][0]), bands=list(self.band_names))
        del table["constant"]
        for name, edge in zip(("start", "stop"), self.edges(), strict=True):
            table[name] = edge
            table[name].unit = self.columns.units["time"][0]

    def member_unit(self, name: str) -> Any:
        if not name.startswith("rate"):
            return None
        return quotient(self.columns.units["counts"][0], self.columns.units["exposure"][0])

    def at_knots(self) -> np.ndarray:
        """Return the likelihood of each rate, as (bin in order of time, band, knot)."""
        return rate_grid.likelihood(self.knots, *self._in_order())

    def _in_order(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = self.observed.reshape(len(self), -1)[self.order]
        return counts, self.exposure, 0 * counts if self.background is None else self.background

    def _lay_out(self, least: int) -> None:
        """Fit the grid of rates, with `least` knots or more, and the plans to these counts."""
        self.knots = rate_grid.knots(*self._in_order(), least)
        self._require_room(self.groups or ())
        likelihood: Any = self.at_knots() if self.bands > 1 else None
        if self.groups is None:
            self.groups = pilots.groups_seen(likelihood, self.lapse) if self.bands > 2 else ()
            self._require_room(self.groups)
        self.plans = pilots.plans(likelihood, self.lapse, self.groups) if self.bands > 1 else None
        if self.bands > 1:
            terms = len(self) * self.knots.size * (1 + len(self.groups))
            self.member_draws = max(MEMBER_TERMS // terms, MIN_MEMBER_DRAWS)

    def _require_room(self, groups: pilots.Groups) -> None:
        if len(self) * (each := self.knots.size * (1 + len(groups))) > MAX_TERMS:
            raise ValueError(
                f"{len(self):,} bins need {each:,} rates each, and the limit is {MAX_TERMS:,} in "
                "all. Use wider bins, fewer bands or a shorter stretch."
            )


def _groups(groups: Any, bands: int) -> pilots.Groups:
    try:
        found = tuple(tuple(sorted({*map(operator.index, group)})) for group in groups)
    except TypeError:
        raise TypeError(f"groups must list band numbers, as [[0, 1]]; got {groups!r}.") from None
    if not all(1 < len(group) < bands and {*group} < {*range(bands)} for group in found):
        raise ValueError(
            f"Each group needs two or more of the bands 0 to {bands - 1}, but not all."
        )
    if not len({*found}) == len(found) <= pilots.MAX_GROUPS:
        raise ValueError(f"groups takes up to {pilots.MAX_GROUPS} different sets of bands.")
    return found


def _by_band(columns: Columns, name: str) -> np.ndarray:
    shape = columns["counts"].reshape(len(columns["counts"]), -1).shape
    array = columns[name]
    if array.ndim == 2 and array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape} but counts has {columns['counts'].shape}."
        )
    return np.broadcast_to(array.T, shape[::-1]).T


def _read(
    counts: Any, time: Any, width: Any, exposure: Any, background: Any, data: Any, missing: Any
) -> Columns:
    columns = Columns(data, missing)
    columns.add("counts", counts, ndim=2)
    if "counts" not in columns or not columns["counts"].ndim:
        raise ValueError("counts needs one value per bin.")
    n = columns["counts"]
    if len(n) > MAX_BINS or n[0].size > MAX_BANDS:
        raise ValueError(
            f"counts has shape {n.shape}; the limits are {MAX_BINS:,} bins, in rows, and "
            f"{MAX_BANDS} bands, in columns."
        )
    raw = "Give raw counts, with their background as background=; for arrival times, use "
    raw += "from_arrivals"
    columns.require("counts", ~(n < 0), "must not be negative", raw)
    whole = ~(np.abs(n - np.round(n)) > 1e-6)
    columns.require("counts", whole, "must be whole numbers", raw, droppable=False)
    columns.require("counts", ~(n > MAX_COUNTS), f"must be at most {MAX_COUNTS:g}")
    columns.arrays["counts"] = np.round(n)

    columns.add("time", time)
    columns.add("width", width, like=None if time is None else "time", kind="difference")
    if width is not None:
        columns.require("width", columns["width"] > 0, "must be positive")
    if time is None:  # the bins then lie end to end, from zero
        lengths = np.ones(len(n)) if width is None else columns.full("width")
        if not np.all(lengths > 0):
            raise ValueError("Give time=, since bins of unknown width cannot be laid end to end.")
        columns.add("time", np.cumsum(lengths) - lengths / 2)
        columns.units["time"] = columns.units.get("width", [None])
    if not columns["time"].ndim:
        raise ValueError("time needs one value per bin; give the length of a bin as width=.")
    if exposure is None and width is not None:
        columns.add("exposure", columns["width"])
        columns.units["exposure"] = columns.units["width"]
    else:
        columns.add("exposure", 1 if exposure is None else exposure, ndim=2)
    if len(set(columns.units["exposure"])) > 1:
        raise ValueError("Give every band's exposure in the same unit.")
    columns.add("background", 0 if background is None else background, ndim=2, kind="number")
    for name in "exposure", "background":
        columns.require(name, columns[name] >= 0, "must not be negative")
    dark = _by_band(columns, "exposure") + _by_band(columns, "background") == 0
    rule = "must be 0 where exposure and background are 0"
    columns.require("counts", ~(dark.reshape(n.shape) & (n > 0)), rule)

    times = columns["time"].copy()
    times[columns.dropped] = np.nan
    _, index, repeats = np.unique(times, return_inverse=True, return_counts=True, equal_nan=False)
    remedy = "Give one row per bin, with a column of counts for each band"
    columns.require("time", repeats[index] == 1, "must not repeat", remedy, droppable=False)
    columns.finish()
    if columns.length < 2:
        raise ValueError("A light curve needs at least two bins.")
    return columns
