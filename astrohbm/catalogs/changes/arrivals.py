"""From photons' arrival times to bins that are fine wherever a change may lie.

A change can fall at any time, and the edges of the bins are the nodes of that integral. They are
refined until a pilot segmentation spreads every change over several of them.
"""

from typing import Any, NamedTuple

import numpy as np

from ...tables import Columns
from ...tables.units import convert, quotient
from . import pilots, rate_grid

FIRST_BINS = 64
MOST_CHANGE = 0.2  # the probability that one edge may hold, until its bins expect under a photon
ODDS = 4.0  # ln odds against a run of photons, beyond the number of trials, that split a bin
MAX_BINS, MAX_BANDS = 24_576, 16


class Photons(NamedTuple):
    """Sorted times with their bands; the good intervals; and each band's background rate."""

    columns: Columns
    time: np.ndarray
    band: np.ndarray
    names: list[str]
    good: np.ndarray
    background: np.ndarray


def read(time: Any, band: Any, good: Any, background: Any, data: Any, missing: Any) -> Photons:
    columns = Columns(data, missing)
    columns.add("time", time)
    if "time" not in columns or not columns["time"].ndim:
        raise ValueError("time needs one value per photon.")
    columns.add_categories("band", band)
    unit = columns.units["time"][0]
    if good is not None:
        good = _intervals(good, unit)
        last = np.searchsorted(good[:, 0], columns["time"], side="right") - 1
        inside = (last >= 0) & (columns["time"] <= good[last, 1])
        columns.require("time", inside, "must lie within good_times")
    columns.finish()
    names = columns.levels.get("band", ["counts"])
    if len(names) > MAX_BANDS:
        raise ValueError(
            f"band has {len(names):,} different values; the limit is {MAX_BANDS}. Group energies "
            "into bands, for example with np.digitize(energy, [2.0])."
        )
    order = np.argsort(columns["time"], kind="stable")
    time = columns["time"][order]
    if good is None:
        stamps = np.unique(time)
        if len(stamps) < 2:
            raise ValueError(
                "One arrival time does not show how long you looked; give good_times=."
            )
        # The observation outlasts its photons, by about one of the local gaps between them.
        margins = np.array([-np.diff(stamps[:9]).mean(), np.diff(stamps[-9:]).mean()])
        good = (stamps[[0, -1]] + margins * len(stamps) / (2 * len(time) - len(stamps)))[None]
        columns.notes.append("With no good_times, a gap in the observation counts as a zero rate.")
    band = columns["band"][order] if "band" in columns else np.zeros(len(time), int)
    return Photons(columns, time, band, names, good, _background(background, unit, len(names)))


def binned(photons: Photons) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each bin's start and stop, and its counts, of shape (bin, band)."""
    time, bands = photons.time, len(photons.names)
    stamps = np.unique(time)
    # Repeated times show a clock that ticks, and no bin can be finer than that.
    tick = np.diff(stamps).min() if 1 < len(stamps) < len(time) else 0.0
    finest = max(1.9 * tick, 64 * np.spacing(np.abs(photons.good).max()))
    series = [(time[photons.band == i], photons.background[i]) for i in range(bands)]
    judges = [
        _Pilot(times, background, tick)
        for times, background in series + [(time, photons.background.sum())] * (bands > 1)
    ]
    start, stop = photons.good.T
    widest = 1.001 * (stop - start).sum() / FIRST_BINS + 2 * tick
    while True:
        if not (coarse := stop - start > max(widest, finest)).any():
            coarse = np.any([pilot.unresolved(start, stop) for pilot in judges], axis=0)
        if not (coarse := coarse & (stop - start > finest)).any():
            break
        start, stop = _halved(start, stop, coarse, stamps, tick)
        if len(start) > MAX_BINS:
            raise ValueError(
                f"These photons need over {MAX_BINS:,} bins to resolve their changes. Fit a "
                "shorter stretch, or count them in bins of your own."
            )
    # Filling up to a common size costs little, and lets other sources reuse the compiled code.
    size = rate_grid.padded_size(len(start), len(start), bands)
    spare = np.argsort(start - stop, kind="stable")[: size - len(start)]
    coarse = np.isin(np.arange(len(start)), spare) & (stop - start > finest)
    start, stop = _halved(start, stop, coarse, stamps, tick)
    return start, stop, np.stack([_counts(times, start) for times, _ in series], axis=1)


class _Pilot:
    """A rough segmentation of one band, which learns its number of changes as the bins refine."""

    def __init__(self, time: np.ndarray, background: float, tick: float) -> None:
        self.time, self.background, self.tick, self.changes = time, background, tick, 3.0

    def unresolved(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Flag the bins beside too likely a change, and those that hide one."""
        counts, width = _counts(self.time, start), stop - start
        change, rate = self._segment(counts, width, start + width / 2)
        self.changes = 1 + change.sum()
        brighter = np.maximum(rate[:-1], rate[1:]) * (change > MOST_CHANGE)
        beside = np.maximum(np.append(0, brighter), np.append(brighter, 0)) * width > 1
        return beside | self._uneven(counts, start, width, rate)

    def _segment(self, counts: np.ndarray, width: np.ndarray, middle: np.ndarray) -> Any:
        """Return the probability of a change at each inner edge, and each bin's total rate."""
        n, e = counts[:, None], width[:, None]
        knots = rate_grid.knots(n, e, self.background * e)
        likelihood = rate_grid.likelihood(knots, n, e, self.background * e)[:, 0]
        chance = np.minimum(self.changes * np.diff(middle) / np.ptp(middle), 0.5)
        change, weights = pilots.smoothed(likelihood, chance)
        return change, weights @ (np.exp(knots[0]) + self.background)

    def _uneven(self, counts: Any, start: Any, width: Any, rate: Any) -> np.ndarray:
        """Flag the bins at both ends of any run of photons too dense or too sparse for `rate`."""
        owner, flagged = np.repeat(np.arange(len(counts)), counts), np.zeros(len(counts), bool)
        before = np.cumsum(rate * width) - rate * width
        due = before[owner] + rate[owner] * (self.time - start[owner])  # photons expected so far
        for gaps in (2**power for power in range(int(counts.max()).bit_length())):
            first = np.arange(0, len(owner) - gaps, max(gaps // 4, 1))
            ends, span = owner[np.stack([first, first + gaps])], due[first + gaps] - due[first]
            # Take the span, within a tick, that is least surprising.
            slack = self.tick * rate[ends].max(axis=0)
            expected = np.clip(gaps, span - slack, span + slack)
            expected = np.maximum(expected, gaps if gaps < 3 else 1e-300)  # pairs may be duplicates
            surprise = gaps * np.log(gaps / expected) - gaps + expected
            flagged[ends[:, surprise > np.log(1 + len(owner)) + ODDS]] = True
        return flagged & (np.maximum(rate * width, counts / 2) > 1)


def _counts(time: np.ndarray, start: np.ndarray) -> np.ndarray:
    return np.diff(np.append(np.searchsorted(time, start), len(time)))


def _halved(
    start: np.ndarray, stop: np.ndarray, which: np.ndarray, stamps: np.ndarray, tick: float
) -> tuple[np.ndarray, np.ndarray]:
    middle = (start + stop)[which] / 2
    if tick:  # bins must hold whole ticks, or their counts would beat against the clock
        after = np.searchsorted(stamps, middle).clip(1, len(stamps) - 1)
        low, high = stamps[after - 1], stamps[after]
        nearest = np.where(middle - low < high - middle, low, high)
        snapped = np.where(middle > nearest, nearest + tick / 2, nearest - tick / 2)
        middle = np.where(np.abs(middle - nearest) < tick, snapped, middle)
    return np.sort(np.append(start, middle)), np.sort(np.append(stop, middle))


def _intervals(good: Any, unit: Any) -> np.ndarray:
    """Return the union of the good intervals, in order and in the photons' unit."""
    tabular = hasattr(good, "keys") or getattr(getattr(good, "dtype", None), "names", None)
    columns = Columns(good if tabular else None)
    if tabular:
        columns.add("good_times", ["start", "stop"], ndim=2)
    else:
        columns.add("good_times", good, ndim=2)
    pairs = np.atleast_2d(columns["good_times"])
    if pairs.shape[1] != 2 or len(pairs) > MAX_BINS:
        raise ValueError(
            f"good_times has shape {pairs.shape}; it needs a start and a stop in each of up to "
            f"{MAX_BINS:,} rows."
        )
    pairs = convert(pairs, columns.units["good_times"][0], unit, "good_times", False)
    if np.any(pairs[:, 1] < pairs[:, 0]) or np.all(pairs[:, 1] == pairs[:, 0]):
        raise ValueError("Each interval of good_times must stop after it starts.")
    pairs = pairs[pairs[:, 1] > pairs[:, 0]]
    start, stop = pairs[np.argsort(pairs[:, 0])].T
    stop = np.maximum.accumulate(stop)
    apart = start[1:] > stop[:-1]
    return np.column_stack([start[np.append(True, apart)], stop[np.append(apart, True)]])


def _background(background: Any, unit: Any, bands: int) -> np.ndarray:
    columns = Columns()
    columns.add("background", 0 if background is None else background)
    columns.require(
        "background", columns["background"] >= 0, "must not be negative", droppable=False
    )
    if (rate := columns["background"]).shape not in ((), (bands,)):
        raise ValueError(f"background needs one rate, or one for each of the {bands} bands.")
    rate = convert(rate, columns.units["background"][0], quotient(None, unit), "background", True)
    return np.broadcast_to(rate, bands)
