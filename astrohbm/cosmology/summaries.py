"""Gaussian summaries of baryon acoustic oscillations and of the microwave background."""

import copy
import re
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from .._tree import Tree
from ..tables import Columns, unknown
from ..tables.covariance import cholesky, symmetric
from .distances import LIGHT_SPEED, NEUTRINOS, NODES, PHOTONS, WEIGHTS, Cosmology, backend
from .redshifts import add_redshifts

KINDS = ("DM", "DH", "DV")
TCMB = 2.7255
# The distance priors count massive neutrinos as matter, and set z_eq = 2.5e4 Ωm h² (2.7 K / T)⁴.
# That much radiation equals this many massless species.
NEFF = (1 / (2.5e4 * 2.7**4 * PHOTONS) - 1) / NEUTRINOS
BARYON_LOADING = 31_500 * (2.7 / TCMB) ** 4  # 3 ρ_b / 4 ρ_γ today, over Ωb h²
MASSIVE_NEUTRINO = 0.06 / 93.14  # its share of Ωm h²


class Summary(Tree):
    """Measured numbers with a covariance. Pass `observed` as `obs=` of `likelihood(...)`."""

    traced: tuple[str, ...] = ("observed", "root")
    observed: Any
    root: Any

    def predicted(self, cosmology: Cosmology, nuisance: Any) -> Any:
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def likelihood(self, cosmology: Cosmology, nuisance: Any) -> dist.Distribution:
        """Return the distribution of the measurements, with the arguments of `predicted`."""
        mean = self.predicted(cosmology, nuisance)
        return dist.MultivariateNormal(mean, scale_tril=self.root, validate_args=False)

    def with_observed(self, observed: Any) -> Self:
        new = copy.copy(self)
        new.observed = np.array(observed, float)
        return new


class BAODistances(Summary):
    """Distances in units of the sound horizon r_d.

    Parameters
    ----------
    z, value : array, shape (N,)
    kind : sequence of str
        "DM" (transverse), "DH" (c / H) or "DV" (their volume average). A suffix, as in
        "DM_over_rs" or "DM/rd", is ignored.
    cov : array, shape (N, N)
    data, missing
        As for every model. Dropping a row drops it from `cov` too.
    """

    traced = (*Summary.traced, "z", "kind")

    def __init__(
        self, z: Any, value: Any, kind: Any, cov: Any, *, data: Any = None, missing: Any = None
    ) -> None:
        self.columns = columns = Columns(data, missing)
        add_redshifts(columns, z)
        columns.add("value", value, kind="number")
        columns.require("value", ~(columns["value"] <= 0), "must be positive")
        named = isinstance(kind, str) and _stem(kind) in KINDS
        columns.add_categories("kind", np.array(kind) if named else kind)
        count = max(columns.length, 1)
        columns.finish()
        for name in columns.levels["kind"]:
            if _stem(name) not in KINDS:
                raise ValueError(unknown("kind of BAO distance", name, KINDS))
        codes = np.array([KINDS.index(_stem(name)) for name in columns.levels["kind"]])
        self.z, self.kind = columns.full("z"), codes[columns["kind"]]
        self.observed, self.cov = columns.full("value"), symmetric(cov, columns.rows, count)
        self.root = cholesky(self.cov, columns.rows)

    def predicted(self, cosmology: Cosmology, h_rd: Any) -> Any:
        """Return each distance over r_d, given h × r_d in Mpc."""
        return acoustic_distances(cosmology, h_rd, self.z, self.kind)

    def arguments(self) -> dict[str, Any]:
        kinds = [KINDS[code] for code in self.kind]
        return {"z": self.z, "value": self.observed, "kind": kinds, "cov": self.cov}


class CMBPriors(Summary):
    """The distance priors (R, l_A, Ωb h²), as Chen, Huang & Wang (2019) define them.

    Parameters
    ----------
    mean : array, shape (3,)
    cov : array, shape (3, 3)
    """

    def __init__(self, mean: Any, cov: Any) -> None:
        self.observed = mean = np.array(mean, float)
        if mean.shape != (3,) or not np.all(np.abs(mean / [1.75, 301.5, 0.0224] - 1) < 0.9):
            raise ValueError(f"mean must be (R, l_A, Ωb h²), near (1.75, 301, 0.022); got {mean}.")
        self.cov = symmetric(cov, np.arange(3), 3)
        self.root = cholesky(self.cov, np.arange(3))

    def predicted(self, cosmology: Cosmology, omega_b: Any) -> Any:
        """Return (R, l_A, Ωb h²), with the priors' own radiation in place of the cosmology's."""
        cosmology, xp = copy.copy(cosmology), backend(cosmology, omega_b)
        cosmology.Tcmb0, cosmology.Neff = TCMB, NEFF
        omega_m = cosmology.Om0 * (cosmology.H0 / 100) ** 2
        z = _last_scattering(omega_b, omega_m)
        a = NODES / (1 + z)
        speed = 1 / xp.sqrt(3 * (1 + BARYON_LOADING * omega_b * a))
        horizon = (WEIGHTS * speed / (a**2 * cosmology.efunc(1 / a - 1))).sum() / (1 + z)
        distance = cosmology.comoving_transverse_distance(z) / cosmology.hubble_distance
        return xp.stack([xp.sqrt(cosmology.Om0) * distance, np.pi * distance / horizon, omega_b])

    def arguments(self) -> dict[str, Any]:
        return {"mean": self.observed, "cov": self.cov}


def acoustic_distances(cosmology: Cosmology, h_rd: Any, z: Any, kind: Any) -> Any:
    """Return distances over r_d. `kind` indexes `KINDS`."""
    across = cosmology.comoving_transverse_distance(z) / cosmology.hubble_distance
    along, xp = 1 / cosmology.efunc(z), backend(across, kind)
    chosen = xp.where(kind == 0, across, xp.where(kind == 1, along, xp.cbrt(z * across**2 * along)))
    return LIGHT_SPEED / 100 / h_rd * chosen


def drag_horizon(cosmology: Cosmology, omega_b: Any) -> Any:
    """Return r_d in Mpc for standard early physics, by the scaling that DESI DR2 uses."""
    cold = cosmology.Om0 * (cosmology.H0 / 100) ** 2 - MASSIVE_NEUTRINO
    cold = backend(cold).maximum(cold, 1e-6)
    return 147.05 * (omega_b / 0.02236) ** -0.13 * (cold / 0.1432) ** -0.23


def _last_scattering(omega_b: Any, omega_m: Any) -> Any:
    """Return z* by the fit of Hu & Sugiyama (1996), scaled to Planck's value."""
    factor = 0.0783 * omega_b**-0.238 / (1 + 39.5 * omega_b**0.763)
    power = 0.560 / (1 + 21.1 * omega_b**1.81)
    fitted = 1048 * (1 + 0.00124 * omega_b**-0.738) * (1 + factor * omega_m**power)
    return fitted * 1089.94 / 1091.91  # unscaled, l_A would miss Planck's own cosmology by 4σ


def _stem(kind: str) -> str:
    """Return a kind without its division by the sound horizon."""
    return re.sub(r"(_OVER_|[_/])R_?[SD]\w*$|_", "", kind.upper())
