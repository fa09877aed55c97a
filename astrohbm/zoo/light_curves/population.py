"""A population of light curves: a mean, modes of variation and residuals."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpyro
from numpyro.distributions import Distribution

from ...catalogs import Photometry
from ...tables import unknown
from ...workflow import Fit, Model, Prior
from ...workflow.model import Parameter
from . import objects as light_curve_objects
from . import plot

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

FITTED = {"knots", "modes", "passbands", "cosmology", "z_range", "like"}
MAX_ABSENT = 0.02  # the share of measurements that may be unexplained non-detections


class LightCurvePopulation(Model):
    """Each object's light curve is a random function, seen with errors around an uncertain peak.

    mag = mean(phase) + Σ score × mode(phase) + offset + residual(time) + noise, in each band.
    The objects' own quantities are integrated out (after Mandel, Narayan & Kirshner 2011).

    Parameters
    ----------
    name, time, mag, **photometry
        As for `catalogs.Photometry`: `mag_err`, or `flux` and `flux_err`; `band`, `peak`,
        `peak_err`, `z`, `knots`, `modes`, `data` and `missing`.
    priors : dict, optional
        For `mean`, `modes`, `scatter`, `colour_scatter`, `residual_sd`, `timescale`, `jitter` and
        `peak_scatter`.
    """

    references: tuple[str, ...] = ("Mandel, Narayan & Kirshner 2011",)
    generative = False  # the priors' curves have no peak to align, so `calibrate` stays near a fit
    kind: Any = Photometry

    def __init__(
        self,
        name: Any,
        time: Any,
        mag: Any = None,
        *,
        priors: Mapping[str, Any] | None = None,
        **photometry: Any,
    ) -> None:
        valid = [key for key in inspect.signature(self.kind).parameters if key != "like"]
        for key in photometry.keys() - set(valid):
            raise TypeError(unknown("option", key, [*valid, "priors"]))
        self.catalog = self.kind(name, time, mag, **photometry)
        parameters = self.parameters()
        if isinstance(priors, Mapping):  # the modes are sampled before they are oriented
            names = {key.lstrip("_"): key for key in parameters}
            for key in priors.keys() - names.keys() - parameters.keys():
                raise ValueError(unknown("prior", key, names))
            priors = {names.get(key, key): prior for key, prior in priors.items()}
        self.set_priors(parameters, priors)
        self.notes = tuple(
            f"The prior on {key[1:]} is {prior.describe(key)}, default."
            for key, prior in self.priors.items()
            if key.startswith("_") and isinstance(prior, Prior)
        )
        guesses = self.catalog.guesses | {"_modes": self.catalog.guesses["modes"]}
        self.guesses = {key: np.asarray(guesses[key]) for key in parameters if key in guesses}

    def parameters(self) -> dict[str, Parameter]:
        """Return the parameters, with priors that follow the data's scales."""
        catalog = self.catalog
        used = catalog.epochs.used > 0
        mag = (catalog.observed.T - catalog.baseline)[used]
        spread = np.sqrt(mag.var() + np.median(catalog.epochs.variance[used]))
        return self._curves(mag.mean(), 3 * spread, spread, spread, absolute=False)

    def __call__(self) -> None:
        # Curves drawn from the priors have no peak to align, so climbs from them lead nowhere.
        values = numpyro.handlers.infer_config(self.sample, lambda _: {"at_peak": True})()
        if "_modes" in values:
            modes = values.pop("_modes")
            sampled = isinstance(self.priors["_modes"], Prior | Distribution)
            values["modes"] = self.catalog.oriented(modes) if sampled else modes
            numpyro.deterministic("modes", values["modes"])
        values = {name.lstrip("_"): value for name, value in values.items()}
        self.observe("photometry", self.catalog.marginal(**values))

    def population(self, fit: Fit, index: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arguments of the catalog's `law` at some draws, on the first axis."""
        names = ("modes" if name == "_modes" else name for name, _ in self.shapes)
        return {name.lstrip("_"): fit.run.pooled(name)[index] for name in names}

    def members(self, fit: Fit, prob: float, quantiles: Sequence[float]) -> "Table":
        """Return the table of `Fit.members`, by a way that compiles nothing."""
        table = light_curve_objects.summarise(self, fit, self.catalog, prob, quantiles)
        del table["chi2"]
        self.catalog.add_members(table)
        return table

    def predict(self, fit: Fit, *args: Any, prob: float = 0.683, **photometry: Any) -> "Table":
        """Return a table like that of `members` for new objects, given as to the model.

        It also has each one's `chi2` and number of `measurements`.
        """
        for key in photometry.keys() & FITTED:
            raise TypeError(f"New objects share the fitted model's {key}; leave it out.")
        catalog = self._new(*args, **photometry)
        return light_curve_objects.predict(self, fit, catalog, prob)

    def curve(self, fit: Fit, name: Any, time: Any, prob: float = 0.683) -> "Table":
        """Return a fitted object's true light curve at `time`, in each band."""
        return light_curve_objects.curve(self, fit, name, time, prob)

    def units(self) -> dict[str, Any]:
        mag, time = self.catalog.member_unit("offset"), self.catalog.member_unit("peak")
        found = {name.lstrip("_"): mag for name, _ in self.shapes if name != "_offset_corr"}
        return found | {"timescale": time, "peak_scatter": time}

    def index_names(self) -> dict[str, list[str]]:
        return {"residual_sd": self.catalog.bands}

    def doubts(self, fit: Fit) -> list[str]:
        found = light_curve_objects.doubts(self, fit)
        if self.catalog.absent > MAX_ABSENT * self.catalog.epochs.used.sum():
            found.append(
                f"{self.catalog.absent:,} fluxes are non-detections where the curves are clearly "
                "detectable, and were not used. Look for failed photometry, or add knots there."
            )
        return found

    def plot(self, fit: Fit, ax: "Axes", prob: float, name: Any = None) -> None:
        """Draw the population, or the object called `name`."""
        if name is None:
            plot.population(self, fit, ax, prob)
        else:
            plot.one(self, fit, ax, prob, name)

    def _new(self, *args: Any, **photometry: Any) -> Any:
        return self.kind(*args, **photometry, like=self.catalog)

    def _curves(
        self, level: float, reach: float, mode: float, spread: float, absolute: bool
    ) -> dict[str, Parameter]:
        (modes, bands, knots), span = self.catalog.shape, np.ptp(self.catalog.knots)

        def prior(family: str, *numbers: float, nuisance: bool = True) -> Prior:
            return Prior(family, *numbers, nuisance=nuisance, absolute=absolute)

        found = {
            "scatter": Parameter(prior("HalfNormal", 3 * spread, nuisance=False), low=0),
            "residual_sd": Parameter(prior("HalfNormal", spread), (bands,), low=0),
            "timescale": Parameter(prior("LogNormal", np.log(span / 5), 0.75), low=0),
            "jitter": Parameter(prior("HalfNormal", spread), low=0),
        }
        if self.catalog.peak_err is None:
            found["peak_scatter"] = Parameter(prior("LogNormal", np.log(span / 20), 1), low=0)
        if bands > 1:
            found["colour_scatter"] = Parameter(prior("HalfNormal", spread), (bands - 1,), low=0)
            found["_offset_corr"] = Parameter(prior("LKJCholesky", bands, 2), (bands, bands))
        found["mean"] = Parameter(prior("Normal", level, reach), (bands, knots))
        if modes:
            found["_modes"] = Parameter(prior("Normal", 0, mode), (modes, bands, knots))
        return found
