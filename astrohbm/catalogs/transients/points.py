"""A long table of photometry, with a row per measurement, checked and grouped by object."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...tables import Columns, list_rows
from ...tables.values import as_text
from .algebra import Epochs

MAG_PER_LN = 2.5 / np.log(10)
DETECTED = 5.0  # the signal-to-noise ratio of the fluxes that first align the objects
PRECISE = 25.0  # and that above which a flux's own magnitude is Gaussian
MAX_DOUBT = 0.25  # a variance in ln flux, beyond which the expansion is held
MAX_CELLS = 1_000_000


class Points(Columns):
    """The columns of the measurements. Once finished, `rows` counts the objects instead."""

    objects: np.ndarray | None = None  # each row's object, numbered by first appearance

    @property
    def rows(self) -> np.ndarray:
        return super().rows if self.objects is None else np.arange(len(self.names_of_objects))

    def add_brightness(
        self, mag: Any, mag_err: Any, flux: Any, flux_err: Any, zero_point: Any
    ) -> None:
        given = [part is not None for part in (mag, mag_err, flux, flux_err)]
        if given not in ([True, True, False, False], [False, False, True, True]):
            raise ValueError("Give either mag and mag_err, or flux and flux_err.")
        name, value, err = ("mag", mag, mag_err) if given[0] else ("flux", flux, flux_err)
        self.add(name, value)
        self.add(f"{name}_err", err, like=name, kind="difference")
        self.require(f"{name}_err", ~(self[f"{name}_err"] <= 0), "must be positive")
        if name == "flux":
            self.add("zero_point", zero_point)

    def add_for_objects(self, name: str, value: Any, **options: Any) -> None:
        """Read a property of the objects: a column, a scalar, or a mapping from their names."""
        if isinstance(value, Mapping):
            known = dict(zip(as_text(list(value), name)[0], value.values(), strict=True))
            if absent := [level for level in self.levels["name"] if level and level not in known]:
                raise ValueError(f"{name} has no entry for {listed(absent)}.")
            table = np.array([known.get(level, np.nan) for level in self.levels["name"]], float)
            value = table[np.nan_to_num(self["name"]).astype(int)]
        self.add(name, value, **options)

    def finish(self) -> None:
        super().finish()
        codes = self["name"]
        self.first = np.sort(np.unique(codes, return_index=True)[1])
        self.names_of_objects = [self.levels["name"][code] for code in codes[self.first]]
        self.objects = np.argsort(codes[self.first])[codes]

    def by_object(self, name: str, default: Any = None) -> Any:
        """Return a column that is the same in all of an object's rows, once per object."""
        if name not in self:
            return default if default is None else np.full(len(self.first), default)
        column = self.full(name)
        if (differs := column != column[self.first][self.objects]).any():
            raise ValueError(
                f"Column {self.label(name)!r} must be the same in all rows of an object. It "
                f"changes within {self.named(np.unique(np.asarray(self.objects)[differs]))}."
            )
        return column[self.first]

    def magnitudes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's magnitude and variance, and whether it is a detection."""
        if "mag" in self:
            return self.full("mag"), self.full("mag_err") ** 2, np.ones(self.length, bool)
        flux, err = self.full("flux"), self.full("flux_err")
        strong = flux >= DETECTED * err
        flux = np.where(strong, flux, err)
        return (
            self["zero_point"] - MAG_PER_LN * np.log(flux),
            (MAG_PER_LN * err / flux) ** 2,
            strong,
        )

    @property
    def noisy(self) -> bool:
        return "flux" in self and bool(np.any(self["flux"] < PRECISE * self["flux_err"]))

    def linearised(self, expected: Any, variance: Any, sd: float) -> tuple[np.ndarray, ...]:
        """Return magnitudes that are linear in the fluxes, and their variances.

        The logarithm of a noisy flux is biased, as is a weight or a cut that follows from it. So
        expand about the smooth curve that is `expected`, with its `variance` and residuals of `sd`.
        Also flag the non-detections expected below their errors, and those expected far higher.
        """
        signal = self.full("flux") / self["flux_err"]
        limit = self["zero_point"] - MAG_PER_LN * np.log(self["flux_err"])
        smooth, own = np.clip((limit - expected) / MAG_PER_LN, 0, 30), np.maximum(signal, 1)
        kept = (signal < PRECISE) / (1 + (sd / MAG_PER_LN * own) ** 2)  # the rest is residual
        centre = np.log(own) + kept * (smooth - np.log(own))
        doubt = np.minimum(kept * (kept * variance + sd**2) / MAG_PER_LN**2, MAX_DOUBT)
        # This Gaussian has the flux likelihood's mean slope, over a ln signal of centre ± √doubt.
        mag = limit - MAG_PER_LN * (centre + signal * np.exp(-centre - 1.5 * doubt) - 1)
        weak, faint = signal < DETECTED, smooth == 0
        absent = ~faint & (np.exp(smooth - DETECTED * np.sqrt(doubt)) - signal > DETECTED)
        return mag, MAG_PER_LN**2 * np.exp(-2 * centre - 2 * doubt), weak & faint, weak & absent

    def named(self, objects: Any) -> str:
        return listed([self.names_of_objects[i] for i in objects])

    def plain(self) -> dict[str, Any]:
        """Return the columns, with the categories as text."""
        text = {name: [words[i] for i in self[name]] for name, words in self.levels.items()}
        return self.arrays | text


def listed(names: list[str]) -> str:
    """Return text such as 'a and b', cut short if it is long."""
    return list_rows(names).partition(" ")[2]


class Visits(NamedTuple):
    """Measurements in order of object, band and time. `size` counts the rows behind each."""

    object: np.ndarray
    band: np.ndarray
    time: np.ndarray
    mag: np.ndarray
    variance: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, *columns: np.ndarray, within: float) -> "Visits":
        """Sort rows, and average an object's repeats in a band that lie `within` so long."""
        order = np.lexsort(columns[2::-1])
        objects, bands, time, mag, variance = (column[order] for column in columns)
        other = (np.diff(objects, prepend=-1) != 0) | (np.diff(bands, prepend=-1) != 0)
        run = other | (np.diff(time, prepend=0) > within)
        slot = (time - time[run][np.cumsum(run) - 1]) // within  # so that a long run is cut up
        first = run | (np.diff(slot, prepend=0) != 0)
        visit = np.cumsum(first) - 1
        weight = np.bincount(visit, 1 / variance)
        time, mag = (np.bincount(visit, part / variance) / weight for part in (time, mag))
        return cls(objects[first], bands[first], time, mag, 1 / weight, np.bincount(visit))

    def lay_out(self, kept: np.ndarray, shape: tuple[int, int]) -> tuple[Epochs, np.ndarray]:
        """Return the epochs and magnitudes of the `kept` visits, for a `shape` (band, object)."""
        objects, bands, time, mag, variance, _ = (column[kept] for column in self)
        curve = objects * shape[0] + bands
        epoch = np.arange(len(curve)) - np.searchsorted(curve, curve)
        most = int(epoch.max(initial=0)) + 1
        step = 2 ** max(1, most.bit_length() - 3)  # buckets, so that new data seldom recompile
        size = (-(-most // step) * step, *shape)
        if np.prod(size) > MAX_CELLS:
            raise ValueError(
                f"{shape[1]:,} objects in {shape[0]} bands, with up to {most:,} epochs in one, "
                f"exceed the limit of {MAX_CELLS:,} for their product. Bin the densest light "
                "curves in time, or train on fewer objects and predict the others in parts."
            )
        used, times, mags, noise = np.zeros((4, *size))
        for grid, values in (used, 1.0), (times, time), (mags, mag), (noise, variance):
            grid[epoch, bands, objects] = values
        last = np.maximum(used.sum(axis=0, keepdims=True).astype(int) - 1, 0)
        times = np.where(used, times, np.take_along_axis(times, last, 0))  # padding adds no time
        return Epochs(times, np.where(used, noise, noise.max()), used), mags
