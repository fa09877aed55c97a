"""A cosmology from baryon acoustic oscillations alone."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...catalogs import Catalog
from ...catalogs.joint import JointNormal, Noise
from ...catalogs.supernovae.moduli import OnCosmology
from ...cosmology import BAODistances, Cosmology
from ...cosmology.summaries import acoustic_distances
from ...workflow import Fit
from ...workflow.members import interval
from ..beams import plot as classes_plot
from ..draws import draws
from .universe import Cosmological

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DRAWS = 400
# Each kind's label, and the power of z that brings the three onto one scale.
SHOWN = (
    (r"$D_M / (r_d \sqrt{z})$", -0.5),
    (r"$D_H \sqrt{z} / r_d$", 0.5),
    (r"$D_V / (r_d \sqrt{z})$", -0.5),
)


class BAO(Cosmological):
    """value ~ Normal(distance / r_d, cov), with the sound horizon free as `h_rd`, in Mpc.

    Parameters
    ----------
    z, value, kind, cov, data, missing
        As for `cosmology.BAODistances`.
    cosmology, priors
        As for `HubbleDiagram`.
    external : CMB data, optional
        It calibrates the sound horizon, so that `H0` and `omega_b` replace `h_rd`.
    """

    plural = "distances"

    def __init__(
        self,
        z: Any,
        value: Any,
        kind: Any,
        cov: Any,
        *,
        cosmology: str = "flat_lcdm",
        external: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        self.catalog = _Measurements(BAODistances(z, value, kind, cov, data=data, missing=missing))
        self.set_universe(cosmology, external, {}, priors, acoustic=True)
        if "bao" in self.external:
            raise ValueError("Give all of the BAO data as the model's own, and none as external=.")

    def __call__(self) -> None:
        values, catalog = self.sample(), self.catalog
        marginal = _Acoustic(catalog, self.universe(values), self.h_rd(values))
        self.observe("measured", marginal)
        self.observe_external(values)

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        catalog, summary = self.catalog, self.catalog.summary
        grid = np.linspace(0.8 * summary.z.min(), 1.05 * summary.z.max(), 60)
        chosen = [(self.universe(values), self.h_rd(values)) for values in draws(fit, DRAWS)]
        for kind in np.unique(summary.kind):
            (label, power), rows = SHOWN[kind], summary.kind == kind
            curves = np.array([acoustic_distances(*pair, grid, kind) for pair in chosen])
            classes_plot.band(
                ax, grid, curves * grid**power, interval(prob), "-", f"C{kind}", label
            )
            z, err = summary.z[rows], np.sqrt(catalog.noise.diagonal[rows])
            shown = catalog.observed[rows] * z**power, err * z**power
            ax.errorbar(z, *shown, fmt="o", ms=3, lw=1, color=f"C{kind}", mec="k", zorder=5)
        ax.set(xlabel="redshift", ylabel="distance over the sound horizon")
        ax.legend(frameon=False)


class _Measurements(Catalog):
    """A BAO summary as a model's own catalog, so that its rows have members and checks."""

    traced = ("observed", "summary", "noise")

    def __init__(self, summary: BAODistances) -> None:
        self.summary, self.observed, self.columns = summary, summary.observed, summary.columns
        self.noise = Noise(summary.cov, summary.columns.rows)

    def arguments(self) -> dict[str, Any]:
        return self.summary.arguments()


class _Acoustic(OnCosmology, JointNormal):
    pytree_data_fields = ("cosmology", "h_rd")
    exact = True

    def __init__(self, catalog: _Measurements, cosmology: Cosmology, h_rd: Any) -> None:
        self.cosmology, self.h_rd = cosmology, h_rd
        super().__init__(catalog)

    def covariates(self, value: Any) -> dict[str, Any]:
        return {"z": self.catalog.summary.z}

    def curve(self) -> Any:
        return self.catalog.summary.predicted(self.cosmology, self.h_rd)
