"""The expansion history and distances of a homogeneous universe."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._tree import Tree

LIGHT_SPEED = 299_792.458  # km/s
PHOTONS = 4.481_620_089e-7  # Ω h² of black-body radiation at 1 K
NEUTRINOS = 7 / 8 * (4 / 11) ** (4 / 3)  # one massless species, relative to the photons
_x, _w = np.polynomial.legendre.leggauss(24)
NODES, WEIGHTS = (_x + 1) / 2, _w / 2
HISTORY = np.expm1(np.linspace(0, 3, 97) ** 2)  # redshifts at which to look for a bounce


class Cosmology(Tree):
    """Matter, curvature, radiation and dark energy with w(a) = w0 + wa (1 − a).

    Names and conventions are astropy's, with plain numbers for quantities. The methods take
    redshifts of any shape. They work in NumPy, unless a parameter or `z` is a JAX array.
    Override `de_density_scale` for another dark energy.

    Parameters
    ----------
    H0 : float
        In km/s/Mpc.
    Om0, Ode0 : float
        The densities of matter and dark energy today. Without `Ode0` the universe is flat.
    w0, wa : float
    Tcmb0, Neff : float
        The CMB's temperature in K, and the number of massless neutrino species. Without `Tcmb0`
        there is no radiation.
    """

    traced: tuple[str, ...] = ("H0", "Om0", "Ode0", "w0", "wa", "Tcmb0", "Neff")

    def __init__(
        self,
        H0: Any = 70.0,
        Om0: Any = 0.3,
        Ode0: Any = None,
        w0: Any = -1.0,
        wa: Any = 0.0,
        Tcmb0: Any = None,
        Neff: Any = 3.04,
    ) -> None:
        self.H0, self.Om0 = _number("H0", H0, "km/(s Mpc)", 1e-300), _number("Om0", Om0, low=0)
        self.Ode0 = None if Ode0 is None else _number("Ode0", Ode0)
        self.w0, self.wa = _number("w0", w0), _number("wa", wa)
        self.Tcmb0 = None if Tcmb0 is None else _number("Tcmb0", Tcmb0, "K", 0)
        self.Neff = _number("Neff", Neff, low=0)

    @property
    def hubble_distance(self) -> Any:
        """c / H0 in Mpc."""
        return LIGHT_SPEED / self.H0

    @property
    def Or0(self) -> Any:
        """The density of photons and neutrinos today."""
        if self.Tcmb0 is None:
            return 0.0
        return PHOTONS * self.Tcmb0**4 * (1 + NEUTRINOS * self.Neff) / (self.H0 / 100) ** 2

    @property
    def Ok0(self) -> Any:
        return 0.0 if self.Ode0 is None else 1 - self.Om0 - self.Ode0 - self.Or0

    @property
    def has_big_bang(self) -> Any:
        """Whether the universe has always expanded. If not, its distances are meaningless."""
        if self.Ode0 is None:
            return True
        history = HISTORY.reshape(-1, *[1] * max(map(np.ndim, jax.tree.leaves(self))))
        return (self.squared_efunc(history) > 0).all(axis=0)

    def de_density_scale(self, z: Any) -> Any:
        """Return the density of dark energy over that of today."""
        xp, z = self._backend(z)
        return xp.exp(3 * (1 + self.w0 + self.wa) * xp.log1p(z) - 3 * self.wa * z / (1 + z))

    def squared_efunc(self, z: Any) -> Any:
        """Return (H(z) / H0)², which is negative at redshifts that were never reached."""
        z = self._backend(z)[1]
        dark = 1 - self.Om0 - self.Or0 if self.Ode0 is None else self.Ode0
        others = (1 + z) ** 2 * (self.Ok0 + (1 + z) * (self.Om0 + (1 + z) * self.Or0))
        return others + dark * self.de_density_scale(z)

    def efunc(self, z: Any) -> Any:
        """Return H(z) / H0."""
        xp, z = self._backend(z)
        # The floor keeps values and gradients finite where `has_big_bang` is false.
        return xp.sqrt(xp.maximum(self.squared_efunc(z), 1e-12))

    def comoving_distance(self, z: Any) -> Any:
        """Return the line-of-sight comoving distance in Mpc."""
        xp, z = self._backend(z)
        span = xp.log1p(z)
        stretch = xp.exp(span[..., None] * NODES)
        mean = (WEIGHTS * stretch / self.efunc(stretch - 1)).sum(axis=-1)
        return self.hubble_distance * span * mean

    def comoving_transverse_distance(self, z: Any) -> Any:
        """Return the transverse comoving distance in Mpc, smooth through zero curvature."""
        (xp, _), radial = self._backend(z), self.comoving_distance(z)
        if self.Ode0 is None:
            return radial
        return radial * _sinhc(self.Ok0 * (radial / self.hubble_distance) ** 2, xp)

    def angular_diameter_distance(self, z: Any) -> Any:
        """Return the angular diameter distance in Mpc."""
        return self.comoving_transverse_distance(z) / (1 + self._backend(z)[1])

    def luminosity_distance(self, z: Any, z_helio: Any = None) -> Any:
        """Return (1 + `z_helio`) × the transverse comoving distance at `z`, in Mpc."""
        observed = self._backend(z if z_helio is None else z_helio)[1]
        return (1 + observed) * self.comoving_transverse_distance(z)

    def distmod(self, z: Any, z_helio: Any = None) -> Any:
        """Return the distance modulus in magnitudes."""
        xp, distance = self._backend(self.luminosity_distance(z, z_helio))
        return 5 * xp.log10(xp.abs(distance)) + 25

    def differential_comoving_volume(self, z: Any) -> Any:
        """Return dV / dz per solid angle, in Mpc³/sr."""
        return self.hubble_distance * self.comoving_transverse_distance(z) ** 2 / self.efunc(z)

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that build this cosmology again."""
        return {name: getattr(self, name) for name in self.traced}

    def __repr__(self) -> str:
        given = (f"{name}={value}" for name, value in self.arguments().items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def _backend(self, z: Any) -> tuple[Any, Any]:
        z = z if isinstance(z, jax.Array) else np.asarray(z, float)
        return backend(self, z), z


def backend(*values: Any) -> Any:
    """Return JAX if any value holds a JAX array, or else NumPy, which compiles nothing."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)) else np


def _sinhc(square: Any, xp: Any) -> Any:
    """Return sinh(x) / x from x², which is negative for closed universes."""
    small = xp.abs(square) < 0.01
    x = xp.sqrt(xp.where(small, 1.0, xp.abs(square)))
    series = sum(square**k / math.factorial(2 * k + 1) for k in range(5))
    curved = xp.where(square > 0, xp.sinh(xp.minimum(x, 100.0)), xp.sin(x)) / x
    return xp.where(small, series, curved)


def _number(name: str, value: Any, unit: str = "", low: float = -np.inf) -> Any:
    """Return a parameter as a float64 array, checked unless it is being traced."""
    if isinstance(value, jax.Array):
        return value
    array = np.asarray(value.to_value(unit) if hasattr(value, "to_value") else value)
    if array.dtype.kind not in "iuf" or not np.all(np.isfinite(array) & (array >= low)):
        rule = "positive" if low > 0 else "non-negative" if low == 0 else "finite"
        raise ValueError(f"{name} must be a {rule} number; got {value!r}.")
    return array.astype(float)
