"""A population of photon indices behind many faint X-ray spectra."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpyro.distributions as dist

from ...catalogs import PhotonIndices
from ...workflow import Fit, Model, Prior
from ...workflow.members import interval
from ...workflow.model import Parameter

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class XrayPopulation(Model):
    """Absorbed power laws with photon_index ~ Normal, and log10 nH ~ Normal unless it is known.

    `XraySpectrum.population` builds it. Every source's own parameters are integrated out.
    """

    references = (
        "van Dyk, Connors, Kashyap & Siemiginowska 2001",
        "Morrison & McCammon 1983, for absorption",
    )
    plate = "source"

    def __init__(self, catalog: PhotonIndices, priors: Mapping[str, Any] | None = None) -> None:
        self.catalog = catalog
        parameters = {
            "photon_index_mean": Parameter(Prior("Normal", 2, 2, absolute=True)),
            "photon_index_sd": Parameter(Prior("HalfNormal", 1, absolute=True), low=0),
        }
        if catalog.log10_nH is not None:
            parameters["log10_nH_mean"] = Parameter(Prior("Normal", 21.5, 1.5, absolute=True))
            parameters["log10_nH_sd"] = Parameter(Prior("HalfNormal", 1.5, absolute=True), low=0)
        self.set_priors(parameters, priors)

    @staticmethod
    def from_spectra(
        spectra: Any,
        *,
        band: Any = None,
        redshift: Any = 0,
        galactic_nH: Any = 0,
        nH: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> "XrayPopulation":
        """Return the model in which many spectra share a population of photon indices.

        Parameters
        ----------
        spectra : list of paths or of `catalogs.XrayCounts`, or a column of paths
        band : pair of energies
            In keV, for files.
        redshift, galactic_nH : float, array or column name
            For each source. Columns are in 10²² cm⁻².
        nH : float, array or column name, optional
            Each source's own column, if it is known. Otherwise these have a population too.
        data, missing
            As for every model.
        priors : dict, optional
            For `photon_index_mean`, `photon_index_sd`, `log10_nH_mean` and `log10_nH_sd`.
        """
        known = {"redshift": redshift, "galactic_nH": galactic_nH, "nH": nH}
        catalog = PhotonIndices.from_spectra(
            spectra, band=band, data=data, missing=missing, **known
        )
        return XrayPopulation(catalog, priors)

    def __call__(self) -> None:
        values = self.sample()
        laws = [
            dist.Normal(values[f"{name}_mean"], values[f"{name}_sd"], validate_args=False)
            for name in ("photon_index", "log10_nH")
            if f"{name}_mean" in values
        ]
        self.observe("spectra", self.catalog.marginal(*laws))

    def arguments(self) -> dict[str, Any]:
        return {"catalog": self.catalog, "priors": self.priors}

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        catalog = self.catalog
        best = catalog.log_likelihood.max(axis=2).argmax(axis=1)
        alone = catalog.photon_index[np.arange(len(catalog)), best]
        index = fit.run.spaced(1000)
        mean, sd = (fit[f"photon_index_{name}"][index, None] for name in ("mean", "sd"))
        sd = np.maximum(sd, 1e-3)
        low, high = np.quantile(np.concatenate([alone, *(mean + 4 * sd * [-1, 1]).T]), [0.01, 0.99])
        x = np.linspace(min(low, alone.min()), max(high, alone.max()), 500)
        density = np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
        ax.hist(alone, "sqrt", density=True, color="0.8", label="each spectrum's best fit")
        ax.fill_between(x, *np.quantile(density, interval(prob), axis=0), alpha=0.3, lw=0)
        ax.plot(x, np.median(density, axis=0), label="population")
        ax.set(xlabel="photon index", ylabel="density")
        ax.legend(fontsize="small")
