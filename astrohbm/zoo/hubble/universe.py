"""The cosmological parameters of a model, and the BAO and CMB data that may join it."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro

from ...cosmology import BAODistances, CMBPriors, Cosmology, drag_horizon
from ...cosmology.summaries import NEFF, TCMB, Summary
from ...tables import unknown
from ...workflow import Model, Prior
from ...workflow.model import Parameter
from .big_bang import WithBigBang

# In the order of sampling: with curvature, the range of Om0 depends on the others.
COSMOLOGIES = {
    "flat_lcdm": ("Om0",),
    "lcdm": ("Ode0", "Om0"),
    "flat_wcdm": ("Om0", "w0"),
    "wcdm": ("Ode0", "w0", "Om0"),
    "flat_w0wa": ("Om0", "w0", "wa"),
}
# Each parameter's default uniform prior, and a starting value.
RANGES = {
    "H0": (20, 150, 68.0),
    "Om0": (0, 1, 0.31),
    "Ode0": (0, 2, 0.69),
    "w0": (-3, 0, -1.0),
    "wa": (-3, 2, 0.0),
    "h_rd": (10, 1000, 100.0),
    "omega_b": (0.005, 0.1, 0.02236),
}
NAMES = ("H0", "Om0", "Ode0", "w0", "wa")
SUMMARIES: dict[str, Any] = {"bao": BAODistances, "cmb": CMBPriors}


class Cosmological(Model):
    """A model whose parameters include a cosmology's.

    A subclass calls `set_universe` in place of `set_priors`, and `observe_external` after it
    has observed its own catalog.
    """

    traced = (*Model.traced, "external")
    static = (*Model.static, "cosmology")
    plural = "supernovae"

    def set_universe(
        self,
        cosmology: str,
        external: Any,
        own: dict[str, Parameter],
        priors: Mapping[str, Any] | None,
        *,
        calibrated: bool = False,
        acoustic: bool = False,
    ) -> None:
        """`calibrated` says that the catalog measures H0, and `acoustic` that it needs h_rd."""
        if not isinstance(cosmology, str) or cosmology not in COSMOLOGIES:
            raise ValueError(unknown("cosmology", cosmology, COSMOLOGIES))
        self.cosmology, self.external = cosmology, _summaries(external)
        if cmb := "cmb" in self.external:
            self.references += ("Chen, Huang & Wang 2019 (arXiv:1808.05724)",)
        if not (calibrated or cmb) and isinstance(priors, Mapping) and "H0" in priors:
            raise ValueError("These data say nothing about H0: that takes calibrators or the CMB.")
        names = ["H0"] * (calibrated or cmb) + list(COSMOLOGIES[cosmology])
        names += ["omega_b"] if cmb else ["h_rd"] * (acoustic or "bao" in self.external)
        parameters = {}
        for name in names:
            low, high, _ = RANGES[name]
            if name == "w0" and "wa" in names:
                high = 1
            least = -np.inf if name in ("Ode0", "w0", "wa") else 0
            parameters[name] = Parameter(Prior("Uniform", low, high, absolute=True), low=least)
        self.set_priors(parameters | own, priors)
        self.guesses = {name: np.asarray(RANGES[name][2]) for name in names}

    def sample(self) -> dict[str, Any]:
        if "Ode0" not in self.priors:
            return super().sample()
        with WithBigBang():
            return super().sample()

    def universe(self, values: Mapping[str, Any]) -> Cosmology:
        """Return the cosmology of one draw. Where H0 is not a parameter, it is 70."""
        radiation = {"Tcmb0": TCMB, "Neff": NEFF} if "cmb" in self.external else {}
        return Cosmology(**{name: values[name] for name in NAMES if name in values}, **radiation)

    def h_rd(self, values: Mapping[str, Any]) -> Any:
        """Return h × the sound horizon, which the CMB calibrates."""
        if "cmb" not in self.external:
            return values["h_rd"]
        return values["H0"] / 100 * drag_horizon(self.universe(values), values["omega_b"])

    def nuisance(self, name: str, values: Mapping[str, Any]) -> Any:
        """Return what the external data `name` depend on, besides the cosmology."""
        return values["omega_b"] if name == "cmb" else self.h_rd(values)

    def observe_external(self, values: Mapping[str, Any]) -> None:
        """Observe any BAO and CMB data, and state which universes the prior leaves out."""
        for name, summary in self.external.items():
            likelihood = summary.likelihood(self.universe(values), self.nuisance(name, values))
            numpyro.sample(name, likelihood, obs=summary.observed if self.observing else None)
        if "Ode0" in values:  # by this name, an evidence renormalises the prior
            log_allowed = jnp.where(self.universe(values).has_big_bang, 0.0, -jnp.inf)
            numpyro.factor("_big_bang_prior", log_allowed)

    def with_observed(self, observed: Mapping[str, np.ndarray]) -> Self:
        new = super().with_observed({"measured": observed["measured"]})
        new.external = {
            name: summary.with_observed(observed.get(name, summary.observed))
            for name, summary in self.external.items()
        }
        return new

    def arguments(self) -> dict[str, Any]:
        external = [summary.arguments() for summary in self.external.values()]
        return super().arguments() | {"cosmology": self.cosmology, "external": external}

    def units(self) -> dict[str, Any]:
        return {"H0": "km / (Mpc s)", "h_rd": "Mpc"}

    def __repr__(self) -> str:
        joined = "".join(f" + {name.upper()}" for name in self.external)
        objects = f"{len(self.catalog):,} {self.plural}"
        return f"{type(self).__name__} of {objects}{joined}, {self.cosmology}"


def _summaries(external: Any) -> dict[str, Summary]:
    found: dict[str, Summary] = {}
    for item in (
        external if isinstance(external, list | tuple) else [external] * (external is not None)
    ):
        if isinstance(item, Mapping) and ("kind" in item or "mean" in item):
            item = SUMMARIES["bao" if "kind" in item else "cmb"](**item)
        names = [name for name, kind in SUMMARIES.items() if isinstance(item, kind)]
        if not names:
            raise TypeError(
                "external= takes BAO and CMB data, such as datasets.desi_bao() and "
                f"datasets.planck_distance_priors(); got {type(item).__name__}."
            )
        if names[0] in found:
            raise ValueError(
                f"external= holds two sets of {names[0].upper()} data. If they are independent, "
                "join their rows and covariances into one."
            )
        found[names[0]] = item
    return dict(sorted(found.items()))
