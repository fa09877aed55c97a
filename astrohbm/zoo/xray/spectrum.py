"""An X-ray spectrum with a Poisson likelihood and an inferred background."""

import functools
import inspect
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro

from ...catalogs import Pileup, XrayCounts
from ...catalogs.xray.energy_bins import EnergyBins
from ...tables import unknown
from ...tables.ogip import energy_band, kilovolts, read_ogip
from ...workflow import Fit, Model, Prior
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from . import results
from .components import Components
from .population import XrayPopulation

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

COMPTON_THICK = 150  # in 10²² cm⁻², where the depth to electron scattering passes 1
UNITS = {
    **dict.fromkeys(["kT", "line_energy", "line_width"], "keV"),
    **dict.fromkeys(["nH", "galactic_nH"], "1e22 / cm2"),
    "norm": "ph / (keV s cm2)",
    "line_flux": "ph / (s cm2)",
    "flux": "erg / (s cm2)",
    "background": "ct",
}


class XraySpectrum(Model):
    """counts ~ Poisson(response × absorbed spectrum + background), channel by channel.

    Nothing is grouped or subtracted. Each channel's background is integrated out, under a
    spectrum that is learned together with the source's. `from_ogip` reads the data from files.

    Parameters
    ----------
    counts, **arrays
        As for `catalogs.XrayCounts`; or that catalog alone.
    continuum : str, callable, or a list of them to add
        "power_law", "blackbody", or `function(energy, name, ...)` in photons per cm² per s per
        keV. A function is given rest-frame energies in keV, and its parameters need priors.
    lines : float or list, optional
        The approximate rest-frame energies of Gaussian emission lines, in keV.
    absorption : "wabs", None or callable
        At the source's redshift. A function of energy gives the share that is transmitted.
    redshift : float, optional
    galactic_nH : float, optional
        A further column at redshift zero, in 10²² cm⁻².
    frame_time : float, optional
        The CCD's frame time in seconds, which turns on pile-up.
    flux_band : pair of energies, optional
        For `flux`. By default it is the fitted band.
    priors : dict, optional
        NumPyro distributions or fixed numbers. `redshift` and `galactic_nH` may be given here.
    """

    references = (
        "van Dyk, Connors, Kashyap & Siemiginowska 2001",
        "Morrison & McCammon 1983, for absorption",
        "Davis 2001, for pile-up",
    )
    traced = (*Model.traced, "frame_time", "flux_band")
    static = (*Model.static, "components")
    plate = "channel"
    population = staticmethod(XrayPopulation.from_spectra)

    def __init__(
        self,
        counts: Any,
        *,
        continuum: Any = "power_law",
        lines: Any = None,
        absorption: Any = "wabs",
        redshift: Any = None,
        galactic_nH: Any = None,
        frame_time: Any = None,
        flux_band: Any = None,
        priors: Mapping[str, Any] | None = None,
        **arrays: Any,
    ) -> None:
        ready = isinstance(counts, XrayCounts)
        _require_known(arrays, type(self), *([] if ready else [XrayCounts]))
        self.catalog = catalog = counts if ready else XrayCounts(counts, **arrays)
        self.lines: Any = None if lines is None else kilovolts(lines)
        self.components = Components.of(continuum, self.lines, absorption)
        self.flux_band = np.array(energy_band(catalog.band if flux_band is None else flux_band))
        if not isinstance(priors, Mapping | None):
            raise TypeError("priors= must map parameter names to distributions or fixed numbers.")
        given = dict(priors or {})
        parameters = {}
        if hasattr(galactic_nH, "unit"):
            galactic_nH = galactic_nH.to_value("1e22 cm-2")
        for name, value, high in ("redshift", redshift, np.inf), ("galactic_nH", galactic_nH, 1e3):
            if value is not None and given.setdefault(name, value) is not value:
                raise ValueError(f"Give {name} as an argument or in priors=, not both.")
            if name in given:
                parameters[name] = Parameter(None, low=0, high=high)
        parameters = self.components.parameters(self.lines, given) | parameters
        parameters |= self._instrument_parameters(frame_time)

        total, noise = catalog.totals()
        # With few net counts, the scale is what the background could have hidden.
        net = max(total - noise, np.sqrt(1 + noise))
        for name in self.components.amplitudes:
            prior = Prior("HalfCauchy", 3 * net, per=f"_{name}_per_count")
            shape = parameters["line_energy"].shape if name == "line_flux" else ()
            parameters[name] = Parameter(prior, shape, low=0)
        self.set_priors(parameters, given)
        if isinstance(given.get("nH"), int | float) and given["nH"] > 1e6:
            raise ValueError(f"nH is in units of 10²² cm⁻²; got {given['nH']:g}.")
        low, high = self.flux_band
        self.notes = (
            f"{total:,.0f} counts. flux is as observed, from {low:.3g} to {high:.3g} keV.",
        )
        if catalog.off_ratio is not None:
            self.notes += (
                f"The background is {1 / np.median(catalog.off_ratio):.4g} of that behind "
                f"{catalog.observed[:, 1].sum():,.0f} off counts, and may bend at "
                f"{len(catalog.knots)} energies.",
            )
        elif catalog.known is None:
            self.notes += ("No background was given, so every count is taken as the source's.",)

    @classmethod
    def from_ogip(
        cls,
        path: str | os.PathLike[str],
        *,
        band: Any,
        rmf: Any = None,
        arf: Any = None,
        background: Any = None,
        row: int | None = None,
        modelled_background: bool = False,
        **options: Any,
    ) -> Self:
        """Read a PHA file, with the response and background that its header names.

        Parameters
        ----------
        path : path
        band : pair of energies
            In keV. The good channels whose centres lie between them are fitted.
        rmf, arf, background : path, optional
            In place of the header's files. `False` means that there is no ARF, or no background.
        row : int, optional
            Which spectrum of a type II file, counting from 0.
        modelled_background : bool
            The background file is a prediction, to be taken as exact.
        **options
            The model's, and `knots` and `missing` as for `catalogs.XrayCounts`.
        """
        _require_known(options, cls, cls.from_ogip, more=("knots", "missing"))
        files = {"rmf": rmf, "arf": arf, "background": background, "row": row}
        arrays, notes = read_ogip(path, band, modelled_background=modelled_background, **files)
        if options.get("flux_band") is None:
            options["flux_band"] = band
        model = cls(**arrays, **options)
        model.catalog.columns.notes += notes
        return model

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return not self.components.functions

    def __call__(self) -> None:
        values, catalog = self.sample(), self.catalog
        spectrum = functools.partial(self.photons, values)
        bins = EnergyBins.across(*self.flux_band)
        numpyro.deterministic("flux", bins.energy_flux(spectrum(bins)))
        background = pileup = None
        if catalog.off_ratio is not None:
            names = "background", "_background_steps", "background_scatter"
            background = catalog.background_law(*(values[name] for name in names))
        if self.frame_time is not None:
            pileup = Pileup(self.frame_time, values["pileup_alpha"], values["pileup_fraction"])
        sharp = self.components.has_lines
        self.observe("counts", catalog.marginal(spectrum, background, pileup=pileup, sharp=sharp))

    def sample(self) -> dict[str, Any]:
        """Sample the shapes, and then the amplitudes, whose defaults are on detected counts."""
        catalog, last = self.catalog, len(self.shapes) - len(self.components.amplitudes)
        values = Model.sample(self.replace(shapes=self.shapes[:last]))
        seen = catalog.band_area * self.components.transmission(values, catalog.bins)
        priors = dict(self.priors)
        for name, unit in self.components.unit_emission(values, catalog.bins).items():
            if isinstance(prior := priors[name], Prior) and prior.per:
                per_count = 1 / jnp.maximum(catalog.exposure * (unit * seen).sum(axis=-1), 1e-100)
                scale = {prior.per: numpyro.deterministic(prior.per, per_count)}
                priors[name] = prior.distribution(scale, ())
        return values | Model.sample(self.replace(shapes=self.shapes[last:], priors=priors))

    def photons(self, values: Mapping[str, Any], bins: EnergyBins) -> Any:
        """Return the photons per cm² per s that arrive in each bin, for one draw."""
        return self.components.emission(values, bins) * self.components.transmission(values, bins)

    def predict(
        self, fit: Fit, bands: Any = None, *, prob: float = ONE_SIGMA, cosmology: Any = None
    ) -> "Table":
        """Return a row of fluxes for each band, with intervals.

        Parameters
        ----------
        bands : pair of energies in keV, or a list of pairs
            Observed energies for `flux`, `photon_flux` and `unabsorbed_flux`. For `luminosity`,
            which is unabsorbed and needs a redshift, they are in the rest frame.
        cosmology : astropy cosmology, optional
            Planck18 by default.
        """
        bands = self.flux_band if bands is None else bands
        return results.fluxes(self, fit, bands, prob, cosmology)

    def arguments(self) -> dict[str, Any]:
        own = {"continuum": self.components.continua, "absorption": self.components.absorption}
        own |= {name: getattr(self, name) for name in ("lines", "frame_time", "flux_band")}
        return super().arguments() | own

    def units(self) -> dict[str, Any]:
        own = {name for f in self.components.functions for name in inspect.signature(f).parameters}
        return {name: unit for name, unit in UNITS.items() if name not in own}

    def index_names(self) -> dict[str, list[str]]:
        if not np.ndim(self.lines):
            return {}
        labels = [f"{energy:g} keV" for energy in self.lines]
        return dict.fromkeys(["line_energy", "line_width", "line_flux"], labels)

    def doubts(self, fit: Fit) -> list[str]:
        found = results.misfit(self, fit)
        if self.components.absorption == "wabs" and np.mean(fit["nH"] > COMPTON_THICK) >= 0.1:
            found.append(
                f"nH may exceed {COMPTON_THICK} × 10²² cm⁻², where Compton scattering matters and "
                "photoelectric absorption alone gives the wrong column and norm."
            )
        return found

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        results.plot(self, fit, ax, prob)

    def _instrument_parameters(self, frame_time: Any) -> dict[str, Parameter]:
        found, catalog = {}, self.catalog
        self.frame_time = None
        if frame_time is not None:
            seconds = frame_time.to_value("s") if hasattr(frame_time, "unit") else frame_time
            self.frame_time = np.asarray(seconds, float)
            if self.frame_time.ndim or not 0 < self.frame_time < np.inf:
                raise ValueError(f"frame_time must be positive, in seconds; got {frame_time!r}.")
            grades = Prior("Uniform", 0, 1, absolute=True, nuisance=True)
            found["pileup_alpha"] = Parameter(grades, low=0, high=1)
            found["pileup_fraction"] = Parameter(0.95, low=0, high=1)  # type: ignore[arg-type]
        if catalog.off_ratio is not None:
            scale = 3 * (catalog.totals()[1] + 1 / np.median(catalog.off_ratio))
            found["background"] = Parameter(Prior("HalfCauchy", scale, nuisance=True), low=0)
            scatter = Prior("HalfNormal", 1, absolute=True, nuisance=True)
            found["background_scatter"] = Parameter(scatter, low=0)
            steps = Prior("Normal", 0, 1, absolute=True, nuisance=True)
            found["_background_steps"] = Parameter(steps, (len(catalog.knots) - 1,))
        return found


def _require_known(options: Mapping[str, Any], *takers: Any, more: tuple[str, ...] = ()) -> None:
    arguments = [p for taker in takers for p in inspect.signature(taker).parameters.values()]
    valid = [*(p.name for p in arguments if p.kind == p.KEYWORD_ONLY), *more]
    for name in options.keys() - set(valid):
        raise TypeError(unknown("option", name, valid))
