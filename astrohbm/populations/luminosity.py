"""A luminosity function over redshift."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial

from ..cosmology import Cosmology
from .law import Default, Extent, Law
from .power_laws import STRETCH, Scaled
from .quadrature import Axis

DEGREE = 12  # of the polynomials in ln(1 + z) that stand for volume and distance
MAX_REDSHIFT = 20
SQUARE_DEGREE = (np.pi / 180) ** 2
MPC = 3.0856775814913673e24  # cm
EVOLUTION = Default("StudentT", (3, 0, 4), {"absolute": True})


class LuminosityFunction(Law):
    """The two-dimensional law of (redshift, luminosity) in a comoving volume.

    dN = (dV/dz) dz × g^density_evolution × φ(L; knee × g^luminosity_evolution) dL, with
    g = (1 + z) / (1 + z_pivot).

    Parameters
    ----------
    law : power law or Schechter function
        φ at `z_pivot`. Its bounds do not evolve.
    z : (float, float)
        The range of redshift.
    area : float or Quantity
        In square degrees. `phi_star` is then per comoving Mpc³.
    cosmology : cosmology.Cosmology or an astropy cosmology
        By default flat, with H0 = 70 and Om0 = 0.3.
    density_evolution, luminosity_evolution : number, prior, or None for the default prior
    z_pivot : float
        By default the middle of the range.
    apparent : bool
        The catalog's second dimension is apparent magnitude, or flux, so that a `Threshold` can
        act on it. `law` still describes absolute magnitude, or luminosity in cgs units.
    k_correction : callable, optional
        K(z) in magnitudes, a smooth function, with m = M + DM + K.
    """

    pytree_data_fields = ("values", "law", "z", "z_pivot", "log_volume", "log_dimming", "log_unit")
    like_values = ()

    def __init__(
        self,
        law: Scaled,
        z: Sequence[float],
        *,
        area: Any,
        cosmology: Any = None,
        density_evolution: Any = 0.0,
        luminosity_evolution: Any = 0.0,
        z_pivot: float | None = None,
        apparent: bool = False,
        k_correction: Any = None,
    ) -> None:
        if not isinstance(law, Scaled):
            raise TypeError(f"law must be a power law or Schechter function; got {law!r}.")
        self.law, self.z = law, np.asarray(z, float)
        if self.z.shape != (2,) or not 0 <= self.z[0] < self.z[1] <= MAX_REDSHIFT:
            raise ValueError(f"z must be an increasing pair from 0 to {MAX_REDSHIFT}; got {z!r}.")
        area = float(area.to_value("deg2") if hasattr(area, "unit") else area)
        if not 0 < area <= 41_253:
            raise ValueError(f"area must be in square degrees, up to 41,253; got {area:g}.")
        evolution = {"density_evolution": density_evolution}
        super().__init__(evolution | {"luminosity_evolution": luminosity_evolution}, 2)
        if "knee" not in law.values and self.fixed("luminosity_evolution") != 0:
            raise ValueError("For a power law, luminosity evolution is density evolution.")
        if k_correction is not None and not apparent:
            raise ValueError("k_correction needs apparent=True.")
        self.z_pivot = np.asarray(self.z.mean() if z_pivot is None else z_pivot, float)
        cosmology = Cosmology() if cosmology is None else cosmology
        if callable(k_correction):
            k_correction = self._fitted(k_correction, "k_correction")
        self._given = {"area": area, "cosmology": cosmology, "apparent": apparent}
        self._given["k_correction"] = k_correction

        def plain(method: str, z: np.ndarray) -> np.ndarray:
            return np.asarray(getattr(cosmology, method)(z))

        # Both go as z² at low redshift, and are smooth once that is taken out.
        self.log_volume = self._fitted(
            lambda z: np.log(plain("differential_comoving_volume", z) * area * SQUARE_DEGREE / z**2)
        )
        self.log_dimming, self.log_unit = None, np.zeros(())
        if apparent:
            unit = 1e5 if law.scale == "mag" else MPC * np.sqrt(4 * np.pi)
            self.log_dimming = self._fitted(
                lambda z: 2 * np.log(plain("luminosity_distance", z) * unit / z)
            )
            if k_correction is not None:
                self.log_dimming -= STRETCH["mag"] * np.asarray(k_correction)

    @property
    def has_amplitude(self) -> bool:
        return self.law.has_amplitude

    def axis(self, dimension: int, previous: Sequence[Array]) -> Axis:
        if dimension:
            return self._at(previous[0]).axis(0, [])
        # Nearly all that a flux limit sees of faint objects is at low redshift.
        first = jnp.maximum(self.z[0], 1e-5 * self.z[1])
        span = jnp.log(self.z[1] / first)
        depth = jnp.minimum(
            span * np.array([1, 0.8, 0.6, 0.4, 0.2, 0]), np.array([99, 5, 2.5, 1.2, 0.5, 0])
        )
        return Axis(jnp.log(self.z[1]) - depth, self.z[0], self.z[1], log=True)

    def log_shape(self, x: Sequence[Array]) -> Array:
        z = x[0]
        density = self.values["density_evolution"] * self._growth(z)
        return self._smooth(self.log_volume, z) + density + self._at(z).log_shape(x[1:])

    def bounds(self) -> list[tuple[float, float]]:
        absolute = self.log_dimming is None
        return [tuple(self.z), self.law.bounds()[0] if absolute else (-np.inf, np.inf)]

    def parameter_names(self) -> list[str]:
        return [*self.law.values, *self.values]

    def free(self) -> dict[str, Any]:
        return self.law.free() | super().free()

    def bind(self, values: Mapping[str, Any]) -> Self:
        new = super().bind(values)
        new.law = self.law.bind(values)
        return new

    def defaults(self, extents: Sequence[Extent]) -> dict[str, Default]:
        extent = extents[1]
        if self.log_dimming is not None:
            # Without the pairs, spread the typical apparent value over the range of distances.
            z = np.maximum(extents[0].quantiles, max(self.z[0], 1e-3 * self.z[1]))
            t = self._dimming(np.minimum(z, self.z[1]), np)
            if self.law.scale == "linear":
                extent = Extent(np.exp(extent.logarithmic().centre + t), 0.0)
            else:
                extent = Extent(np.sort(extent.centre + t / STRETCH[self.law.scale]), extent.noise)
        return self.law.defaults([extent]) | dict.fromkeys(self.values, EVOLUTION)

    def units(self, units: Sequence[Any]) -> dict[str, Any]:
        return self.law.units(units) if self.log_dimming is None else {}

    def in_units(self, units: Sequence[Any]) -> Self:
        new = copy.copy(self)
        if self.log_dimming is None or self.law.scale == "mag":
            new.law = self.law.in_units(units if self.log_dimming is None else [None])
            return new
        # Luminosities are in cgs units, whatever the fluxes are in.
        new.law = self.law.bind(
            {k: np.asarray(v.cgs.value) for k, v in self.law.values.items() if hasattr(v, "unit")}
        )
        if units[1] is not None:
            one = getattr(units[1], "physical_unit", units[1])
            new.log_unit = np.asarray(np.log((1 * one).cgs.value))
        return new

    def faint_bound(self) -> dict[str, Any]:
        return self.law.faint_bound()

    def arguments(self) -> dict[str, Any]:
        return {"law": self.law, "z": self.z, "z_pivot": self.z_pivot, **self.values, **self._given}

    def _at(self, z: Array) -> Scaled:
        """Return the law of the second dimension at these redshifts."""
        law = self.law
        law = law.bind(law.shifted(["knee"], self.values["luminosity_evolution"] * self._growth(z)))
        if self.log_dimming is None:
            return law
        return law.bind(law.shifted(law.like_values, -self._dimming(z)))

    def _dimming(self, z: Any, xp: Any = jnp) -> Any:
        """Return ln(luminosity / flux)."""
        return self._smooth(self.log_dimming, z, xp) + self.log_unit

    def _growth(self, z: Array) -> Array:
        return jnp.log1p(z) - jnp.log1p(self.z_pivot)

    def _smooth(self, coefficients: Any, z: Any, xp: Any = jnp) -> Any:
        first, last = xp.log1p(self.z)
        place = (2 * xp.log1p(z) - first - last) / (last - first)
        total = 0.0
        for power in range(DEGREE, -1, -1):
            total = total * place + coefficients[power]
        return total + 2 * xp.log(z)

    def _fitted(self, function: Callable[[np.ndarray], Any], name: str = "cosmology") -> np.ndarray:
        def of_log(u: np.ndarray) -> np.ndarray:
            return np.asarray(function(np.expm1(u)), float) + 0 * u

        domain = np.log1p(self.z)
        found = Chebyshev.interpolate(of_log, DEGREE, domain)
        between = np.linspace(domain[0], domain[1], 101)[1:]
        if not np.abs(found(between) - of_log(between)).max() < (
            1e-4 if name == "cosmology" else 0.01
        ):
            raise ValueError(
                f"{name} must be finite and smooth from z = {self.z[0]:g} to {self.z[1]:g}."
            )
        powers = found.convert(domain, Polynomial).coef
        return np.pad(powers, (0, DEGREE + 1 - len(powers)))
