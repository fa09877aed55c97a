"""Photons that reach one detection cell within one frame, and count as one (Davis 2001)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .energy_bins import EnergyBins

LATTICE = 512
DAMPING = 8.0  # e-folds across the lattice, so that sums of energies cannot wrap around it


class Pileup(NamedTuple):
    """Pile-up of a point source on a CCD.

    Parameters
    ----------
    frame_time : float
        In seconds.
    alpha : float
        An event of p photons keeps a good grade with chance alpha^(p - 1).
    fraction : float
        The share of the extracted photons that fall in the core of the image, which piles.
    """

    frame_time: Any
    alpha: Any
    fraction: Any = 0.95

    def events(self, rate: Array, bins: EnergyBins, level: int = 0) -> Array:
        """Return the events per second in each bin, from the `rate` of detected photons."""
        core = self.fraction * self.frame_time * rate
        size = LATTICE << level
        step = bins.high[-1] / (size - 2)
        cells, tilt = step * (np.arange(size + 1) - 0.5), np.exp(-DAMPING * np.arange(size) / size)
        edges = jnp.append(bins.low[:1], bins.high)
        lattice = _rebinned(core, edges, cells)
        # Energies add, so every order of convolution sums to an exponential of the transform.
        alpha, none = jnp.maximum(self.alpha, 1e-6), jnp.exp(-core.sum())
        single = alpha * jnp.fft.rfft(lattice * tilt, 2 * size)
        several = (jnp.exp(single - core.sum()) - none * (1 + single)) / alpha
        piled = jnp.maximum(_rebinned(jnp.fft.irfft(several)[:size] / tilt, cells, edges), 0)
        return (1 - self.fraction) * rate + (none * core + piled) / self.frame_time


def _rebinned(counts: Array, old: Array, new: Array) -> Array:
    """Share counts between two sets of edges by overlap, whichever is the finer."""
    return jnp.diff(jnp.interp(new, old, jnp.append(0.0, jnp.cumsum(counts))))
