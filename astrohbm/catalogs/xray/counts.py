"""An X-ray spectrum: counts by channel, the instrument's response, and a background region."""

import os
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.special import gammaln

from ...tables import Columns
from ...tables.ogip import energy_band, kilovolts, read_ogip
from ..base import Catalog
from ..counts.gamma_poisson import MAX_SHAPE, TINY
from . import matrices
from .energy_bins import EnergyBins
from .folded import MAX_SUMMED, Folded
from .pileup import Pileup

KNOTS, MAX_KNOTS = 8, 100
DISTINCT = 64
WIDEST, MOST_PARTS = 0.01, 64  # energy bins are split until they are this narrow in ln E
MAX_COUNTS = 1e9
MEMBER_TERMS, MIN_MEMBER_DRAWS = 2**20, 64  # draws × channels, and draws

Spectrum = Callable[[EnergyBins], Array]


class XrayCounts(Catalog):
    """The channels of one spectrum. `from_ogip` reads them from files.

    Parameters
    ----------
    counts : array, shape (channel,)
        Raw counts, with nothing subtracted.
    channel_lo, channel_hi : array, shape (channel,)
        Each channel's nominal energies in keV.
    response : array or SciPy sparse array, shape (channel, energy)
        The chance that a detected photon of each energy is recorded in each channel.
    energy_lo, energy_hi : array, shape (energy,)
        The response's bins in keV, increasing.
    area : array, shape (energy,)
        The effective area in cm².
    exposure : float
        In seconds.
    off_counts, off_ratio : array, optional
        Counts in a background region, and its exposure × size over the source region's.
    region : array, optional
        The source region's relative size, if it differs between channels.
    knots : int or array
        Where the measured background's spectrum may bend: a number, or energies in keV.
    background : array, optional
        Exactly known background counts, in place of `off_counts`.
    channel : array, optional
        The channels' numbers.
    data, missing
        As for every catalog.
    """

    coupled = True
    traced = (
        *("observed", "bins", "parts", "owner", "copies", "area", "band_area", "exposure"),
        *("energy", "known", "off_ratio", "basis", "log_width", "distinct", "repeats", "constant"),
    )
    static = ("few",)
    off_ratio: Any
    basis: Any
    log_width: Any
    knots: Any
    distinct: Any
    repeats: Any

    def __init__(
        self,
        counts: Any,
        *,
        channel_lo: Any,
        channel_hi: Any,
        response: Any,
        energy_lo: Any,
        energy_hi: Any,
        area: Any,
        exposure: Any,
        off_counts: Any = None,
        off_ratio: Any = None,
        region: Any = None,
        knots: Any = KNOTS,
        background: Any = None,
        channel: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        if (off_counts is None) != (off_ratio is None):
            raise ValueError("Give off_counts and off_ratio together.")
        if off_counts is not None and background is not None:
            raise ValueError("Give a known background or off_counts, not both.")
        self.columns = columns = Columns(data, missing)
        given = {"counts": counts, "off_counts": off_counts, "off_ratio": off_ratio}
        given |= {"region": region, "background": background, "channel": channel}
        for name, value in given.items():
            columns.add(name, getattr(value, "value", value) if "counts" in name else value)
        _add_energies(columns, channel_lo=channel_lo, channel_hi=channel_hi)
        for name in {"counts", "off_counts"} & {*columns.arrays}:
            n = columns[name]
            whole = (n >= 0) & (n % 1 == 0) & (n <= MAX_COUNTS)
            remedy = "Give raw counts, and the background separately"
            columns.require(name, whole, "must hold whole counts from 0 to 10⁹", remedy)
        for name in {"off_ratio", "region"} & {*columns.arrays}:
            columns.require(name, columns[name] > 0, "must be positive")
        if background is not None:
            columns.require("background", columns["background"] >= 0, "must not be negative")
        response = self._set_instrument(response, energy_lo, energy_hi, area, exposure)
        if off_counts is None:
            reached = response @ self.area + columns.arrays.get("background", 0) > 0
            rule = "must be zero where the response is, unless there is a background"
            columns.require("counts", reached | (columns["counts"] == 0), rule, "Narrow the band")
        columns.finish()

        self.response = response[columns.rows] if columns.dropped.size else response
        self.band_area = self.area * self.response.sum(axis=0)
        if not self.band_area.any():
            raise ValueError("The response is zero in every channel.")
        low, high = columns.full("channel_lo"), columns.full("channel_hi")
        self.energy, self.band = (low + high) / 2, (float(low.min()), float(high.max()))
        self.copies = matrices.copies(self.response, self.bins, self.area, self.energy)
        # With more, `members` could not keep the posteriors, and would redo them at every pass.
        self.member_draws = max(MEMBER_TERMS >> len(low).bit_length(), MIN_MEMBER_DRAWS)
        self.known = None if background is None else columns.full("background")
        self.off_ratio = self.basis = self.log_width = self.knots = None
        observed = columns.full("counts")
        if off_counts is not None:
            self.off_ratio, self.knots = columns.full("off_ratio"), _knots(knots, self.band)
            ramps = np.sqrt(self.energy[:, None]) - np.sqrt(self.knots[:-1])
            self.basis = np.clip(ramps / np.diff(np.sqrt(self.knots)), 0, 1)
            self.log_width = np.log((high - low) * columns.arrays.get("region", 1))
            observed = np.column_stack([observed, columns.full("off_counts")])
        self._set_observed(observed)

    @classmethod
    def from_ogip(
        cls,
        path: str | os.PathLike[str],
        *,
        band: Any,
        knots: Any = KNOTS,
        missing: str | None = None,
        **files: Any,
    ) -> Self:
        """Read the good channels whose centres lie in `band`, in keV.

        `files` are `rmf`, `arf`, `background`, `row` and `modelled_background`, as for
        `zoo.XraySpectrum.from_ogip`.
        """
        arguments, notes = read_ogip(path, band, **files)
        catalog = cls(**arguments, knots=knots, missing=missing)
        catalog.columns.notes += notes
        return catalog

    def marginal(
        self,
        spectrum: Spectrum,
        background: dist.Gamma | None = None,
        *,
        pileup: Pileup | None = None,
        sharp: bool = False,
    ) -> Folded:
        """Return the distribution of the counts, with each channel's background integrated out.

        Parameters
        ----------
        spectrum : callable
            Maps `EnergyBins` to the photons per cm² per s in each.
        background : Gamma
            From `background_law`. It is needed exactly when there are off counts.
        pileup : Pileup, optional
        sharp : bool
            The spectrum has narrow features, so refinement may as well start further on.
        """
        if (background is None) != (self.off_ratio is None):
            raise ValueError("Give background= exactly when the spectrum has off counts.")
        return Folded(self, spectrum, background, pileup, int(sharp))

    def background_law(self, total: Any, steps: Any, scatter: Any) -> dist.Gamma:
        """Return the distribution of each channel's expected background in the source region.

        Their means sum to `total`, and per keV change by the factor exp(`steps`) from each knot
        to the next. `scatter` is their sd over their mean.
        """
        weight = jnp.exp(self.log_width + self.basis @ steps)
        shape = 1 / jnp.maximum(scatter**2, 1 / MAX_SHAPE)
        mean = jnp.maximum(total * weight / weight.sum(), TINY)
        return dist.Gamma(shape, shape / mean, validate_args=False)

    def flux(self, spectrum: Spectrum, band: Any) -> Array:
        """Return the flux in erg per cm² per s between two observed energies in keV."""
        bins = EnergyBins.across(*energy_band(band))
        return bins.energy_flux(spectrum(bins))

    def totals(self) -> tuple[float, float]:
        """Return all the counts, and a simple estimate of the background among them."""
        if self.off_ratio is None:
            return self.observed.sum(), 0.0 if self.known is None else self.known.sum()
        return self.observed[:, 0].sum(), (self.observed[:, 1] / self.off_ratio).sum()

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        new._set_observed(new.observed)
        return new

    def arguments(self) -> dict[str, Any]:
        response = {part: getattr(self.response, part) for part in matrices.PARTS}
        instrument = {"response": response, "area": self.area, "exposure": self.exposure}
        instrument |= {"energy_lo": self.bins.low, "energy_hi": self.bins.high}
        return super().arguments() | instrument | {"knots": self.knots}

    def add_members(self, table: Any) -> None:
        if "channel" in self.columns:
            table["channel"] = self.columns.full("channel").astype(int)
        table["energy"] = self.energy
        table["energy"].unit = "keV"

    def _set_instrument(self, response: Any, low: Any, high: Any, area: Any, time: Any) -> Any:
        grid = Columns()
        _add_energies(grid, energy_lo=low, energy_hi=high)
        grid.add("area", area.to("cm2") if hasattr(area, "unit") else area)
        grid.require("area", grid["area"] >= 0, "must not be negative", droppable=False)
        low, high, self.area = (grid.full(name) for name in ("energy_lo", "energy_hi", "area"))
        if np.any(low[1:] < (low + high)[:-1] / 2):  # files round their edges
            raise ValueError("energy_lo must increase, and the energy bins must not overlap.")
        self.bins = EnergyBins(np.where(low > 0, low, high / 2), high)  # many grids start at zero
        parts = np.ceil(np.log(high / self.bins.low) / WIDEST).clip(1, MOST_PARTS).astype(int)
        self.parts, self.owner = self.bins.split(parts), np.repeat(np.arange(len(low)), parts)
        self.exposure = np.asarray(time.to_value("s") if hasattr(time, "unit") else time, float)
        if self.exposure.ndim or not 0 < self.exposure < np.inf:
            raise ValueError(f"exposure must be one positive number of seconds; got {time!r}.")
        return matrices.checked(response, (self.columns.length, len(low)))

    def _set_observed(self, observed: np.ndarray) -> None:
        self.observed, self.constant = observed, np.asarray(-gammaln(observed + 1).sum())
        self.few = observed.ndim == 1 or bool(observed[:, 0].max() <= MAX_SUMMED)
        self.distinct = self.repeats = None
        if observed.ndim == 2:  # the costliest term needs each value of the off counts only once
            found = np.array(np.unique(observed[:, 1], return_counts=True))
            size = DISTINCT if found.shape[1] <= DISTINCT else len(observed)
            self.distinct, self.repeats = np.pad(found, [(0, 0), (0, size - found.shape[1])])


def _add_energies(columns: Columns, **edges: Any) -> None:
    for name, value in edges.items():
        columns.add(name, value)
        if unit := columns.units[name][0]:
            columns.arrays[name], columns.units[name] = kilovolts(columns[name] * unit), [None]
    low, high = edges
    columns.require(low, columns[low] >= 0, "must not be negative")
    columns.require(high, columns[high] > columns[low], f"must be above {low}")


def _knots(knots: Any, band: tuple[float, float]) -> np.ndarray:
    if isinstance(knots, int | np.integer) and 2 <= knots <= MAX_KNOTS:
        # A CCD's resolution grows as √E.
        return np.linspace(band[0] ** 0.5, band[1] ** 0.5, int(knots)) ** 2
    found = kilovolts(knots)
    if not (found.ndim == 1 and 2 <= len(found) <= MAX_KNOTS and np.all(np.diff([0, *found]) > 0)):
        raise ValueError(
            f"knots must be a number from 2 to {MAX_KNOTS}, or that many increasing energies."
        )
    return found
