"""A star cluster in its field: who belongs, how far it is, and how old."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpyro

from ...catalogs import ClusterStars, Isochrones
from ...catalogs.clusters.search import (
    FIELD_SPEED,
    KM_S,
    MAG_OFFSET_DOF,
    MAG_OFFSET_SCALE,
    MIN_SIGNIFICANCE,
)
from ...catalogs.clusters.sequence import Sequence
from ...catalogs.clusters.stars import OFFSET_SD, UNITS
from ...workflow import Fit, Model, Prior
from ...workflow.model import Parameter
from . import plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

R_V = 3.1
MAX_GAPS = {"log_age": 0.15, "metallicity": 0.3}  # dex
MAX_STRAYS = 0.2
MAX_SCATTER = 0.1  # mag
COLOUR_OFFSET_SD = 0.02  # mag
MAX_MAG_OFFSET = 0.3


class Cluster(Model):
    """Stars as a mixture of one cluster and a field, after van Dyk et al. (2009).

    Members share a proper motion and a parallax, with some spread. With photometry they also
    follow one isochrone, singly or as unresolved binaries, and their masses are integrated out.

    Parameters
    ----------
    pmra, pmdec, parallax, pmra_err, pmdec_err, parallax_err
        As for `catalogs.ClusterStars`.
    pmra_pmdec_corr, parallax_pmra_corr, parallax_pmdec_corr, near, field, data, missing
        Likewise.
    mag, colour, mag_err, colour_err, mag_colour_corr, isochrones, mag_limit
        Likewise. Leave them out to use the astrometry alone.
    priors : dict, optional
        For `fraction`, `pmra`, `pmdec`, `pm_sd`, `distance`, `parallax_offset` and `parallax_sd`;
        with photometry also `log_age`, `metallicity`, `extinction`, `binary_fraction`,
        `mass_index`, `scatter`, `stray_fraction`, `mag_offset` and `colour_offset`.
    """

    references = ("van Dyk et al. 2009", "Bovy, Hogg & Roweis 2011")
    plate = "star"
    chosen = ("field",)
    generative = False  # the field has no prior, so `calibrate` stays near a fit

    def __init__(
        self,
        pmra: Any,
        pmdec: Any,
        parallax: Any,
        *,
        pmra_err: Any,
        pmdec_err: Any,
        parallax_err: Any,
        pmra_pmdec_corr: Any = None,
        parallax_pmra_corr: Any = None,
        parallax_pmdec_corr: Any = None,
        mag: Any = None,
        colour: Any = None,
        mag_err: Any = None,
        colour_err: Any = None,
        mag_colour_corr: Any = None,
        isochrones: Isochrones | None = None,
        mag_limit: float | None = None,
        near: Any = None,
        field: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        self.catalog = ClusterStars(
            pmra,
            pmdec,
            parallax,
            pmra_err=pmra_err,
            pmdec_err=pmdec_err,
            parallax_err=parallax_err,
            pmra_pmdec_corr=pmra_pmdec_corr,
            parallax_pmra_corr=parallax_pmra_corr,
            parallax_pmdec_corr=parallax_pmdec_corr,
            mag=mag,
            colour=colour,
            mag_err=mag_err,
            colour_err=colour_err,
            mag_colour_corr=mag_colour_corr,
            isochrones=isochrones,
            mag_limit=mag_limit,
            near=near,
            field=field,
            data=data,
            missing=missing,
        )
        parameters = self._astrometric()
        if isochrones is not None:
            parameters |= self._photometric(isochrones)
        self.set_priors(parameters, priors)
        components = int(np.count_nonzero(self.catalog.field.weight))
        self.notes = (
            f"The field is a mixture of {components} Gaussian{'s' * (components > 1)}, fitted "
            "beside the cluster and then held fixed.",
            *(isochrones.notes if isochrones else ()),
        )

    def __call__(self) -> None:
        def hints(site: dict[str, Any]) -> dict[str, Any]:
            if site["name"] not in self.priors:  # NumPyro's samplers add sites of their own
                return {}
            values = {name: earlier[name]["value"] for name in earlier}
            return self.catalog.hints(site["name"], values) | {"at_peak": self._searched()}

        with numpyro.handlers.trace() as earlier, numpyro.handlers.infer_config(config_fn=hints):
            values = self.sample()
        distance, sequence = values["distance"], self.sequence(values)
        parallax = numpyro.deterministic("parallax", 1000 / distance + values["parallax_offset"])
        if sequence is not None:
            numpyro.deterministic("reddening", values["extinction"] / R_V)
        rest = {n: values[n] for n in ("fraction", "pmra", "pmdec", "pm_sd", "parallax_sd")}
        self.observe(
            "measured", self.catalog.marginal(parallax=parallax, sequence=sequence, **rest)
        )

    def sequence(self, values: Mapping[str, Any]) -> Sequence | None:
        """Return the members' colour-magnitude diagram at one draw, if there is photometry."""
        grid = self.catalog.isochrones
        return grid and grid.sequence(**{name: values[name] for name in Sequence._fields[1:]})

    def units(self) -> dict[str, Any]:
        units = UNITS | {"pm_sd": UNITS["pmra"], "distance": "pc"}
        units |= dict.fromkeys(["parallax_sd", "parallax_offset"], UNITS["parallax"])
        if self.catalog.isochrones is not None:
            units |= dict.fromkeys(["extinction", "reddening", "scatter"], "mag")
            units |= dict.fromkeys(["mag_offset", "colour_offset"], "mag")
        return units

    def problems(self, fit: Fit) -> list[str]:
        if not self.catalog.blended:
            return []
        return [
            "The cluster blends into the field, so fraction, pm_sd and the probabilities depend on "
            "the field's shape by more than their errors allow. Sharpen the contrast: keep a "
            "smaller area or only the brighter stars, or add photometry."
        ]

    def doubts(self, fit: Fit) -> list[str]:
        found, catalog = [], self.catalog
        median = {name: float(np.median(fit[name])) for name in fit}
        if catalog.significance < MIN_SIGNIFICANCE - 2 * (catalog.near is not None):
            found.append(
                f"The clump of stars stands only {catalog.significance:.1f}σ above the field, so "
                "there may be no cluster."
                + " If you know where it is, give near=."
                * (catalog.near is None)
            )
        if (speed := KM_S * median["pm_sd"] * median["distance"] / 1000) > FIELD_SPEED:
            found.append(
                f"The members' velocities spread by {speed:.0f} km/s, which is like a field. "
                "Unless this is a massive globular cluster, check the errors or give near=."
            )
        if catalog.isochrones is None:
            return found
        if abs(offset := median["mag_offset"]) > MAX_MAG_OFFSET:
            found.append(
                f"The isochrones had to be shifted by {offset:+.2f} mag to fit, so doubt the age "
                "and the reddening. Check the bands, and widen the grid in age and metallicity."
            )
        axes = catalog.isochrones.ages, catalog.isochrones.metallicities
        for (name, most), axis in zip(MAX_GAPS.items(), axes, strict=True):
            low, high = np.quantile(fit[name], [0.05, 0.95])
            gaps = np.diff(axis)[(axis[1:] > low) & (axis[:-1] < high)]
            if gaps.max(initial=0) > most:
                found.append(
                    f"The isochrones are {gaps.max():.2g} dex apart in {name} where the posterior "
                    f"lies. That is too sparse to interpolate: use steps under {most} dex."
                )
        if median["stray_fraction"] > MAX_STRAYS or median["scatter"] > MAX_SCATTER:
            found.append(
                f"The isochrones fit poorly: {median['stray_fraction']:.0%} of members are off "
                f"them, and the rest scatter by {median['scatter']:.2f} mag. Check the bands and "
                "the grid's range, or cut the faintest stars."
            )
        return found

    def plot(self, fit: Fit, ax: "Axes", prob: float, view: str | None = None) -> None:
        """Draw the "photometry", which is the default if there is any, or the "motion"."""
        plot.plot(self, fit, ax, prob, view)

    def _astrometric(self) -> dict[str, Parameter]:
        start, err = self.catalog.start, self.catalog.typical_err
        motion, depth = np.hypot(start["pm_sd"], err[0]), np.hypot(start["parallax_sd"], err[2])
        # The priors on the centre say which clump is meant, and are far wider than its error.
        return {
            "fraction": Parameter(Prior("Uniform", 0, 1, absolute=True), low=0, high=1),
            "pmra": Parameter(Prior("Normal", start["pmra"], 3 * motion)),
            "pmdec": Parameter(Prior("Normal", start["pmdec"], 3 * motion)),
            "pm_sd": Parameter(Prior("HalfNormal", 3 * motion), low=0),
            "distance": Parameter(Prior("LogNormal", np.log(start["distance"]), 0.7), low=0),
            "parallax_offset": Parameter(_fixed_scale("Normal", 0, OFFSET_SD)),
            "parallax_sd": Parameter(Prior("HalfNormal", 3 * depth), low=0),
        }

    def _photometric(self, grid: Isochrones) -> dict[str, Parameter]:
        def within(axis: np.ndarray) -> Parameter:
            default: Any = Prior("Uniform", *axis[[0, -1]], absolute=True)
            return Parameter(default if len(axis) > 1 else axis[0], low=axis[0], high=axis[-1])

        return {
            "log_age": within(grid.ages),
            "metallicity": within(grid.metallicities),
            "extinction": Parameter(Prior("HalfNormal", 3, absolute=True), low=0),
            "binary_fraction": Parameter(_fixed_scale("Uniform", 0, 1), low=0, high=1),
            "mass_index": Parameter(_fixed_scale("Normal", -2, 1)),
            "scatter": Parameter(_fixed_scale("LogNormal", np.log(0.03), 0.7), low=0),
            "stray_fraction": Parameter(_fixed_scale("Beta", 2, 30), low=0, high=1),
            "mag_offset": Parameter(_fixed_scale("StudentT", MAG_OFFSET_DOF, 0, MAG_OFFSET_SCALE)),
            "colour_offset": Parameter(_fixed_scale("Normal", 0, COLOUR_OFFSET_SD)),
        }

    def _searched(self) -> bool:
        """Whether the catalog's search of the grid has assumed the same priors as this model."""
        if (grid := self.catalog.isochrones) is None:
            return False
        axes = {"log_age": grid.ages, "metallicity": grid.metallicities}
        names = [name for name, axis in axes.items() if len(axis) > 1]
        names += ["distance", "extinction", "mag_offset", "colour_offset", "parallax_offset"]
        return all(isinstance(self.priors[name], Prior) for name in names)


def _fixed_scale(family: str, *parameters: float) -> Prior:
    return Prior(family, *parameters, nuisance=True, absolute=True)
