"""From checked measurements to aligned arrays: the part of `Photometry` that runs once."""

import numbers
from typing import Any

import numpy as np

from ...tables import unknown
from ..base import Catalog
from . import alignment
from .algebra import Law, Spline
from .points import DETECTED, Points, Visits

MAX_MODES, MAX_KNOTS, MAX_BANDS = 4, 30, 12
MAX_VALUES = 360  # of the curves at their knots; the sampler needs a dense curvature
MIN_OBJECTS = 5
LINEARISATIONS = 3  # of noisy fluxes; each about squares the error of the one before
VISITS_PER_KNOT = 50  # measurements closer than this share of the knots' spacing are one visit
# Catalogs of these sizes integrate only their hardest peaks thoroughly. An object's ln L then
# depends on its company, which would keep a larger catalog from being taken in parts.
RANKED = range(12, 4096)


class Aligned(Catalog):
    """A subclass calls `_read`, finishes `columns`, sets the next two, and calls `_arrange`."""

    band_names: tuple[str, ...]
    baseline: Any  # (band, object): the known part of each magnitude
    columns: Points
    order: np.ndarray | None  # the objects, hardest peak first; None treats all as hard
    spline: Spline
    window: np.ndarray  # the phases between which measurements are used
    _options: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return self.columns.names_of_objects

    @property
    def bands(self) -> list[str]:
        return list(self.band_names)

    @property
    def knots(self) -> Any:
        return self.spline.knots

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of modes, bands and knots."""
        return self.anchors.shape

    def _read(self, name: Any, time: Any, band: Any, peak: Any, peak_err: Any) -> None:
        points = self.columns
        if name is None or time is None:
            raise ValueError("Every measurement needs its object's name and its time.")
        points.add_categories("name", name)
        points.add("time", time)
        points.add_categories("band", np.array("all") if band is None else band)
        points.add_for_objects("peak", peak, like="time")
        points.add_for_objects("peak_err", peak_err, like="time", kind="difference")
        if peak_err is not None:
            points.require("peak_err", ~(points["peak_err"] < 0), "must not be negative")

    def _arrange(self, stretch: np.ndarray, knots: Any, modes: int, like: Any) -> None:
        """Align the objects, and lay out the measurements that fall within the knots."""
        points, self.stretch = self.columns, stretch
        objects: Any = points.objects
        for band in set(points.levels["band"]) - set(self.bands):
            raise ValueError(unknown("fitted band", band, self.bands))
        bands = np.array([self.bands.index(b) for b in points.levels["band"]])[points["band"]]
        mag, variance, strong = points.magnitudes()
        self.peak = points.by_object("peak")
        if self.peak is None:
            order = np.lexsort((np.where(strong, mag, np.inf), objects))
            self.peak = points.full("time")[order[np.unique(objects[order], return_index=True)[1]]]
        phase = (points.full("time") - self.peak[objects]) / stretch[objects]
        if like is None:
            self._choose_curves(knots, modes, phase[strong])
        else:
            for shared in "spline", "window", "sketch", "anchors", "guesses", "_options":
                setattr(self, shared, getattr(like, shared))
        span, self.peak_err = np.ptp(self.knots), points.by_object("peak_err")
        if self.peak_err is not None:
            self.peak_err = np.maximum(self.peak_err / stretch, 1e-6 * span)
        elif like and like.peak_err is not None:
            raise ValueError("The fitted objects had peak_err, so new ones need it too.")

        within, usable = np.diff(self.knots).min() / VISITS_PER_KNOT, strong
        faint = absent = np.zeros(len(mag), bool)
        for left in reversed(range(1 + LINEARISATIONS * points.noisy)):
            rows = (column[usable] for column in (objects, bands, phase, mag, variance))
            law, found = self._align(visits := Visits.of(*rows, within=within), modes, like)
            if left:
                expected, doubt = found.curves(self.spline, law, phase, bands, objects)
                mag, variance, faint, absent = points.linearised(
                    expected + self.baseline[bands, objects], doubt, self.sketch.intrinsic_sd
                )
                own = phase - found.shift[objects]
                spanned = (own >= self.knots[0]) & (own <= self.knots[-1])
                faint, absent = faint & spanned, absent & spanned
                usable = strong | spanned & ~faint & ~absent
        kept = self._inside(visits, found.shift, 0.0)
        self.epochs, values = visits.lay_out(kept, self.baseline.shape)
        self.observed = np.ascontiguousarray(values.T)
        self._start_from(found.shift)

        used, self.absent = visits.size[kept], int(absent.sum())
        outside = len(mag) - used.sum() - faint.sum() - self.absent
        for number, fate in (
            (outside, f"lie outside phases {self.knots[0]:g} to {self.knots[-1]:g}: unused"),
            (faint.sum(), "are non-detections of fluxes expected below their errors: unused"),
            (self.absent, "are non-detections of fluxes expected far higher: unused"),
            (used[used > 1].sum(), f"repeat others within {within:.2g} in phase: averaged"),
        ):
            if number:
                points.notes.append(f"{number:,} of {len(mag):,} measurements {fate}.")

    def _align(self, visits: Visits, modes: int, like: Any) -> tuple[Law, alignment.Located]:
        """Return the law of the `sketch`, which is learned if need be, and the objects under it."""
        shift = np.zeros(len(self.stretch))
        near = self._inside(visits, shift, np.ptp(self.knots) / 2)
        epochs, mag = visits.lay_out(near, self.baseline.shape)
        mag -= self.baseline
        if like is None:
            self.sketch, shift = alignment.sketch(
                self.spline, epochs, mag, self.window, modes, self.peak_err
            )
            self.anchors = alignment.anchors(self.sketch.modes)
            self.guesses = self._guesses()
        law = self.sketch.law(self.spline, self.peak_err, len(shift))
        for _ in range(3 if like else 1):  # each shift lets other measurements in
            seen = alignment.within(epochs, shift, self.window)
            found = alignment.locate(self.spline, seen, law, mag, shift)
            shift = found.shift
        return law, found

    def _inside(self, visits: Visits, shift: np.ndarray, margin: float) -> np.ndarray:
        phase = visits.time - shift[visits.object]
        inside = (phase >= self.window[0] - margin) & (phase <= self.window[1] + margin)
        if len(empty := np.setdiff1d(np.arange(len(shift)), visits.object[inside])):
            raise ValueError(
                f"No magnitude, or flux over {DETECTED:g} times its error, of "
                f"{self.columns.named(empty)} lies between the phases {self.knots[0]:g} and "
                f"{self.knots[-1]:g}. Check that peak and time are on one scale, or remove these "
                "objects."
            )
        return inside

    def _choose_curves(self, knots: Any, modes: int, phase: np.ndarray) -> None:
        if not (isinstance(modes, numbers.Integral) and 0 <= modes <= MAX_MODES):
            raise ValueError(f"modes must be a whole number from 0 to {MAX_MODES}; got {modes!r}.")
        if (count := len(self.stretch)) < (least := MIN_OBJECTS + modes):
            raise ValueError(
                f"A population needs at least {least} objects, not {count}. For new objects use "
                "the fit's predict(), or give the fitted catalog as like=."
            )
        if not len(phase):
            raise ValueError(f"No flux is over {DETECTED:g} times its error.")
        if placed := isinstance(knots, numbers.Integral):
            at = np.quantile(phase, np.linspace(0, 1, np.clip(knots, 0, MAX_KNOTS + 1)))
            # Many phases may tie, as at zero, so lean a little towards even spacing.
            at = 0.9 * at + 0.1 * np.linspace(phase.min(), phase.max(), len(at))
        else:
            unit = self.columns.units["time"][0]
            at = np.asarray(knots.to_value(unit or "") if hasattr(knots, "unit") else knots, float)
        if not (at.ndim == 1 and 3 <= len(at) <= MAX_KNOTS and np.all(np.diff(at) > 0)):
            raise ValueError(
                f"knots must be 3 to {MAX_KNOTS} increasing phases, or their number; and the "
                "measurements must span some time."
            )
        if len(self.bands) > MAX_BANDS or len(self.bands) * len(at) * (1 + modes) > MAX_VALUES:
            raise ValueError(
                f"{len(self.bands)} bands × {len(at)} knots × {1 + modes} curves is too many: the "
                f"limits are {MAX_BANDS} bands and a product of {MAX_VALUES}."
            )
        self.spline = Spline.through(at)
        self.window = np.array([-np.inf, np.inf]) if placed else at[[0, -1]]
        self._options = {"knots": int(knots) if placed else at, "modes": int(modes)}

    def _start_from(self, shift: np.ndarray) -> None:
        """Set where the integrals over the peaks start, and which need the most care."""
        law = self.sketch.law(self.spline, self.peak_err, len(self))
        given = self.spline, self.epochs, law, self.observed.T - self.baseline
        self.start = np.array(alignment.locate(*given, shift)[:2])
        self.order = alignment.difficulty(*given, self.start) if len(self) in RANKED else None

    def _guesses(self) -> dict[str, Any]:
        sketch, bands = self.sketch, len(self.bands)
        sds = np.sqrt(np.diag(contrasts(bands).T @ sketch.offset_cov @ contrasts(bands))) / bands
        turn = np.linalg.qr(np.einsum("mbk,nbk->mn", sketch.modes, self.anchors))[0]
        return {
            "mean": sketch.mean,
            "modes": np.tensordot(turn.T, sketch.modes, 1),
            "scatter": sds[0],
            "colour_scatter": sds[1:],
            "residual_sd": np.full(bands, sketch.residual_sd),
            "timescale": np.ptp(self.knots) / 5,
            "jitter": sketch.residual_sd / 3,
            "peak_scatter": np.float64(sketch.peak_scatter),
        }


def contrasts(bands: int) -> np.ndarray:
    """Return the constant, tilt, curvature and so on over the bands, as unit-rms columns."""
    basis, triangle = np.linalg.qr(np.vander(np.linspace(-1, 1, bands), increasing=True))
    return basis * np.sign(np.diag(triangle)) * np.sqrt(bands)
