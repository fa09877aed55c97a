"""Bins of photon energy, and the emission and absorption of X-rays within them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erf

ERG_PER_KEV = 1.602176634e-9
FLUX_BINS = 1024
# Morrison & McCammon 1983, table 2. From each energy in keV up to the next, the cross-section per
# hydrogen atom is (c0 + c1 E + c2 E²) / E³ × 10⁻²⁴ cm².
CROSS_SECTION = np.array(
    [
        [0.030, 17.3, 608.1, -2150.0],
        [0.100, 34.6, 267.9, -476.1],
        [0.284, 78.1, 18.8, 4.3],
        [0.400, 71.4, 66.8, -51.4],
        [0.532, 95.5, 145.8, -61.1],
        [0.707, 308.9, -380.6, 294.0],
        [0.867, 120.6, 169.3, -47.7],
        [1.303, 141.3, 146.8, -31.5],
        [1.840, 202.7, 104.7, -17.0],
        [2.471, 342.7, 18.7, 0.0],
        [3.210, 352.2, 18.7, 0.0],
        [4.038, 433.9, -2.4, 0.75],
        [7.111, 629.0, 30.9, 0.0],
        [8.331, 701.2, 25.2, 0.0],
    ]
)


class EnergyBins(NamedTuple):
    """Observed photon energies in keV. Emission is in photons per cm² per s in each bin.

    A spectrum is a function of these bins, such as
    ``lambda bins: norm * bins.power_law(2.0) * bins.transmission(0.1)``.
    """

    low: Any
    high: Any
    whole_width: Any = None  # of the bin that each is a part of, after `split`

    @classmethod
    def across(cls, low: Any, high: Any) -> "EnergyBins":
        """Return fine logarithmic bins that fill a band."""
        edges = low * (high / low) ** np.linspace(0, 1, FLUX_BINS + 1)
        return cls(edges[:-1], edges[1:])

    @property
    def centre(self) -> Array:
        """The geometric mean, at which a power law of index 0 or 2 takes its average."""
        return (self.low * self.high) ** 0.5

    def split(self, parts: Any) -> "EnergyBins":
        """Return each bin as `parts` equal ones. That is a number, or one for each bin."""
        if np.ndim(parts):
            place = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
        elif parts == 1:
            return self
        else:
            place = np.tile(np.arange(parts), len(self.low))
        width = self.high - self.low
        whole = width if self.whole_width is None else self.whole_width
        low, step, whole = (array.repeat(parts) for array in (self.low, width / parts, whole))
        return EnergyBins(low + step * place, low + step * (place + 1), whole)

    def integrate(self, density: Callable[[Array], Array]) -> Array:
        """Return the emission of `density(energy)`, in photons per cm² per s per keV."""
        return density(self.centre) * (self.high - self.low)

    def power_law(self, photon_index: Any) -> Array:
        """Return E^-photon_index, which is 1 per keV at 1 keV."""
        return self.integrate(lambda energy: jnp.exp(-photon_index * jnp.log(energy)))

    def blackbody(self, kT: Any, redshift: Any = 0.0) -> Array:
        """Return XSPEC's `bbody`, 10³⁹ erg/s seen from 10 kpc. `kT` is in the rest frame."""
        kT = kT / (1 + redshift)

        def planck(energy: Array) -> Array:
            x = energy / kT
            return 8.0525 * (x / kT) ** 2 * jnp.exp(-x) / -jnp.expm1(-x)

        return self.integrate(planck)

    def line(self, energy: Any, width: Any = 0.0, redshift: Any = 0.0) -> Array:
        """Return a Gaussian of one photon in all, with rest-frame centre and sd in keV."""
        energy, width = energy / (1 + redshift), width / (1 + redshift)
        # Half a bin is added in quadrature, or a narrow line would move from bin to bin in jumps.
        whole = self.high - self.low if self.whole_width is None else self.whole_width
        local = jnp.interp(energy, self.centre, whole)
        scale = jnp.sqrt(2 * width**2 + local**2 / 2)
        return (erf((self.high - energy) / scale) - erf((self.low - energy) / scale)) / 2

    def optical_depth(self, redshift: Any = 0.0, xp: Any = jnp) -> Any:
        """Return the photoelectric depth of 10²² hydrogen atoms per cm², averaged over each bin."""
        share, below, above = self._across_edge(redshift, xp)
        return share * below + (1 - share) * above

    def transmission(self, nH: Any, redshift: Any = 0.0) -> Array:
        """Return the share that passes cold gas of solar abundance, with `nH` in 10²² cm⁻²."""
        share, below, above = self._across_edge(redshift, jnp)
        return share * jnp.exp(-nH * below) + (1 - share) * jnp.exp(-nH * above)

    def energy_flux(self, photons: Array) -> Array:
        """Return the flux of this emission over all the bins, in erg per cm² per s."""
        return ERG_PER_KEV * (photons * self.centre).sum(axis=-1)

    def _across_edge(self, redshift: Any, xp: Any) -> tuple[Any, Any, Any]:
        """Return the share of each bin below an absorption edge, and the mean depth on each side.

        Averaging over the edge would err by as much in a narrow bin as in a wide one.
        """
        low, high = self.low * (1 + redshift), self.high * (1 + redshift)
        piece = sum((low >= edge) * 1 for edge in CROSS_SECTION[1:, 0])
        table = xp.asarray(np.vstack([CROSS_SECTION, [np.inf, 0, 0, 0]]))
        edge = xp.minimum(table[piece + 1, 0], high)

        def depth(piece: Any, low: Any, high: Any) -> Any:
            low, high = (xp.maximum(end, CROSS_SECTION[0, 0]) for end in (low, high))
            c0, c1, c2 = (table[piece, i] for i in (1, 2, 3))
            middle, inverse = (low + high) / 2, 1 / (low * high)
            logarithmic = (middle + 2 * xp.sqrt(low * high)) / 3  # the mean, to fourth order
            return 0.01 * ((c0 * middle * inverse + c1) * inverse + c2 / logarithmic)

        return (edge - low) / (high - low), depth(piece, low, edge), depth(piece + 1, edge, high)
