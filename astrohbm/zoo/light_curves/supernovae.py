"""Type Ia supernovae from their photometry: light-curve shapes, host dust and distances."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...catalogs import SupernovaPhotometry
from ...tables import read_light_curves
from ...workflow import Fit, Prior
from ...workflow.model import Parameter
from . import objects
from .population import LightCurvePopulation

if TYPE_CHECKING:
    from astropy.table import Table

UNKNOWN_DISTANCE = 30.0  # the sd, in magnitudes, of a prior that is flat for any supernova
# Each argument's column in SNANA files, with its stand-ins.
NEEDED = {
    "name": ("SNID",),
    "time": ("MJD",),
    "band": ("BAND",),
    "flux": ("FLUXCAL",),
    "flux_err": ("FLUXCALERR",),
    "z": ("REDSHIFT_FINAL", "REDSHIFT_CMB"),
    "mwebv": ("MWEBV",),
}
OPTIONAL = {
    "z_helio": ("REDSHIFT_HELIO",),
    "z_err": ("REDSHIFT_FINAL_ERR", "REDSHIFT_CMB_ERR"),
    "peak": ("PEAKMJD",),
    "zero_point": ("ZP_FLUXCAL",),
}


class SupernovaLightCurves(LightCurvePopulation):
    """A `LightCurvePopulation` behind host dust, at the distances that its redshifts give.

    A_V is exponential with mean `Av_mean`, and reddens by Fitzpatrick's (1999) law with one `Rv`.
    Each band's K-correction is learned. `Fit.predict` gives distances from photometry alone.

    Parameters
    ----------
    name, time, mag, **photometry
        As for `catalogs.SupernovaPhotometry`, which needs `band`, `z` and `passbands`.
    priors : dict, optional
        For `Rv`, `Av_mean`, `k_correction` and the parameters of `LightCurvePopulation`.
    """

    references = (
        *LightCurvePopulation.references,
        "Thorp et al. 2021 (MNRAS 508, 4310)",
        "Fitzpatrick 1999 (PASP 111, 63)",
    )
    plate = "supernova"
    kind = SupernovaPhotometry

    @classmethod
    def from_snana(cls, source: Any, *, passbands: Any, **options: Any) -> Self:
        """Build the model from SNANA text files, or from a table of `read_light_curves`.

        `options` are the model's own, and replace what the files say. `VPEC` is not applied,
        because its sign differs between releases: give corrected redshifts as `z`.
        """
        return cls(**_snana(source, options), passbands=passbands)

    def parameters(self) -> dict[str, Parameter]:
        wide = Prior("Normal", 0, 0.1, nuisance=True, absolute=True)
        return {
            "Rv": Parameter(Prior("Uniform", 1, 5, absolute=True), low=0.5, high=8),
            "Av_mean": Parameter(Prior("HalfNormal", 1, absolute=True), low=0),
            **self._curves(-18.5, 2.0, 0.3, 0.15, absolute=True),
            "k_correction": Parameter(wide, self.catalog.k_shape),
        }

    def predict(self, fit: Fit, *args: Any, prob: float = 0.683, **photometry: Any) -> "Table":
        """Return new supernovae's distance moduli `mu`, with their dust, peaks and scores.

        Give SNANA files or their table, or the model's own arguments. The redshift stretches times
        and wavelengths, but says nothing of the distance: `mu_z` is its modulus for comparison,
        and `mu_z_err` the error from peculiar velocity.
        """
        if len(args) == 1:
            return super().predict(fit, prob=prob, **_snana(args[0], photometry))
        return super().predict(fit, *args, prob=prob, **photometry)

    def cross_validate(self, folds: Any = 5, *, seed: int = 0, **options: Any) -> "Table":
        """Predict each supernova from a fit to the other folds, and return `predict`'s table.

        `folds` is a number, or a label per supernova. `options` go to `astrohbm.fit`; with
        `method="map"` it is much faster, and the errors leave out the population's own.
        """
        return objects.cross_validate(self, folds, seed, options)

    def units(self) -> dict[str, Any]:
        days = {"timescale": "d", "peak_scatter": "d", "Rv": None}
        return dict.fromkeys(super().units(), "mag") | days

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self.catalog):,} supernovae"

    def _new(self, *args: Any, **photometry: Any) -> Any:
        catalog = super()._new(*args, **photometry)
        catalog.extras = {"z": catalog.z, "mu_z": catalog.distmod, "mu_z_err": catalog.distmod_sd}
        catalog.distmod_sd = np.full(len(catalog), UNKNOWN_DISTANCE)
        return catalog


def _snana(source: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Return the model's arguments for SNANA light curves."""
    table = source if hasattr(source, "colnames") else read_light_curves(source)
    found: dict[str, Any] = {"data": table}
    for argument, names in (NEEDED | OPTIONAL).items():
        if present := [name for name in names if name in table.colnames]:
            found[argument] = present[0]
        elif argument in NEEDED and argument not in given:
            raise ValueError(f"The light curves have no {names[0]}; give {argument}=.")
    return found | given
