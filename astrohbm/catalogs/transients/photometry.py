"""The light curves of many objects, in one or several bands."""

import copy
from typing import Any, Self

import numpy as np

from ...cosmology.distances import backend
from .algebra import PEAK_DOF, Epochs, Law
from .aligned import Aligned, contrasts
from .points import Points
from .random_curves import RandomCurves


class Photometry(Aligned):
    """Magnitudes of many objects at irregular times, as a table with a row per measurement.

    Parameters
    ----------
    name, time : array-like or str
        The object that each row belongs to, and when it was measured.
    mag, mag_err : array-like or str
        Or give `flux` and `flux_err`, with magnitudes `zero_point` − 2.5 log10 flux.
    band : array-like or str, optional
    peak, peak_err : array-like, str or dict, optional
        A rough time of peak, and its error. By default these are the time of the brightest
        measurement, and an error that is learned. A dict maps the objects' names to values.
    z : array-like, str or dict, optional
        Redshifts, which divide the times by 1 + z.
    knots : int or array
        The phases through which the curves are splines; measurements outside them are left out.
        A number places that many at quantiles of all the phases.
    modes : int
        How many modes of variation to learn.
    like : Photometry, optional
        The catalog that a model was fitted to, if these are new objects for it.
    data, missing
        As for every model.

    Attributes
    ----------
    names, bands : list of str
        The objects, in order of first appearance, and the bands.
    knots : array
    observed : array, shape (object, band, epoch)
    guesses : dict
        Starting values for the parameters, from a quick alignment.
    """

    by_object: tuple[str, ...] = ("baseline", "peak", "peak_err", "stretch", "start")
    traced: tuple[str, ...] = (
        "observed",
        "spline",
        "epochs",
        "anchors",
        "order",
        "guesses",
        *by_object,
    )
    static: tuple[str, ...] = ("band_names",)
    member_draws = 192

    def __init__(
        self,
        name: Any,
        time: Any,
        mag: Any = None,
        *,
        mag_err: Any = None,
        flux: Any = None,
        flux_err: Any = None,
        zero_point: Any = 27.5,
        band: Any = None,
        peak: Any = None,
        peak_err: Any = None,
        z: Any = None,
        knots: Any = 9,
        modes: int = 1,
        like: "Photometry | None" = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        self.columns = points = Points(data, missing, like.columns if like else None)
        self._read(name, time, band, peak, peak_err)
        points.add_brightness(mag, mag_err, flux, flux_err, zero_point)
        if like and ("z" in like.columns) != (z is not None):
            raise ValueError("Give z for new objects if, and only if, the fitted ones had it.")
        points.add_for_objects("z", z, kind="number")
        if z is not None:
            points.require("z", ~(np.abs(points["z"] - 15) > 15.01), "must be a redshift")
        points.finish()
        self.band_names = like.band_names if like else tuple(points.levels["band"])
        self.baseline = np.zeros((len(self.bands), len(self.names)))
        self._arrange(1 + points.by_object("z", 0.0), knots, modes, like)

    def marginal(self, **parameters: Any) -> RandomCurves:
        """Return the distribution of each object's magnitudes, given the arguments of `law`."""
        return RandomCurves(self, self.law(**parameters))

    def law(
        self,
        *,
        mean: Any,
        scatter: Any,
        residual_sd: Any,
        timescale: Any,
        jitter: Any = 0.0,
        modes: Any = None,
        colour_scatter: Any = 0.0,
        offset_corr: Any = None,
        peak_scatter: Any = None,
    ) -> Law:
        """Spell a population out for each object.

        Parameters
        ----------
        mean, modes : arrays, shapes (band, knot) and (mode, band, knot)
            A `mean` of shape (object, band, knot) can depend on the objects' other properties.
        scatter, colour_scatter : float, and array of shape (band − 1,)
            The sd of an object's mean offset over the bands, and of its tilt, curvature and so on
            from band to band.
        offset_corr : array, shape (band, band), optional
            The Cholesky factor of those offsets' correlations.
        residual_sd, timescale : array of shape (band,), and float
            The damped random walk in each band.
        jitter : float
            White noise beyond the errors.
        peak_scatter : float
            The error of the given peaks, in the rest frame, unless the catalog has `peak_err`.
        """
        xp = backend(self, mean, scatter, residual_sd, modes, colour_scatter, offset_corr)
        (bands, count), knots = self.baseline.shape, len(self.knots)
        if (peak_scatter is None) == (self.peak_err is None):
            raise ValueError("Give one of peak_scatter here and peak_err in the catalog.")
        sds = xp.append(scatter, colour_scatter * np.ones(bands - 1))
        root = contrasts(bands) * sds @ (np.eye(bands) if offset_corr is None else offset_corr)
        modes = np.zeros((0, bands, knots)) if modes is None else modes
        return Law(
            mean.T.reshape(knots, bands, -1) + self.baseline,
            modes.transpose(2, 0, 1)[..., None],
            xp.broadcast_to(root.T[:, :, None], (bands, bands, count)),
            (residual_sd * np.ones(bands))[:, None],
            timescale,
            jitter,
            peak_scatter * np.ones(count) if self.peak_err is None else self.peak_err,
            PEAK_DOF if self.peak_err is None else None,
        )

    def oriented(self, modes: Any) -> Any:
        """Fix the signs and rotation of `modes`, which the likelihood cannot.

        Each loses its part along the earlier principal shapes of the first alignment, and is
        turned to point along its own.
        """
        xp = backend(self, modes)
        along = xp.einsum("mbk,nbk->mn", modes, self.anchors)
        modes = modes - xp.tensordot(xp.tril(along, -1), self.anchors, 1)
        return modes * xp.where(xp.diag(along) < 0, -1.0, 1.0)[:, None, None]

    def offset_probes(self, law: Law) -> dict[str, tuple[Any, Any]]:
        """Name sums of the offsets' unit normals, each as a constant and (term, object) weights."""
        return {"offset": (0.0, law.offsets.mean(axis=1))}

    def covariates(self) -> dict[str, Any]:
        """Name what the objects' mean magnitudes should have no trend with."""
        return {"the number of measurements": self.epochs.used.sum(axis=(0, 1))}

    def arguments(self) -> dict[str, Any]:
        return self.columns.plain() | self._options

    def for_fit_of(self, fitted: Any) -> Self:
        return type(self)(**self.arguments() | {"like": fitted})

    def with_observed(self, observed: np.ndarray) -> Self:
        new = copy.copy(self)
        new.observed = np.ascontiguousarray(observed, float)
        new._start_from(np.zeros(len(self)))
        return new

    def piece(self, rows: Any) -> Self:
        """Return some of the objects, for computing: `columns` and `names` are not cut."""
        new = copy.copy(self)
        new.observed, new.order = self.observed[rows], None  # the same ln L in any company
        new.epochs = Epochs(*(part[..., rows] for part in self.epochs))
        for name in self.by_object:
            if (value := getattr(self, name)) is not None:
                setattr(new, name, value[..., rows])
        return new

    def add_members(self, table: Any) -> None:
        table["name"] = self.names

    def member_unit(self, name: str) -> Any:
        column = {"peak": "time", "offset": "mag"}.get(name, "")
        return self.columns.units.get(column, [None])[0]
