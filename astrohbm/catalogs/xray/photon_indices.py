"""Many faint X-ray spectra, as likelihoods to integrate against a population of photon indices."""

import os
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import erfc

from ...tables import Columns
from ...tables.values import look_up
from ..base import Catalog, Marginal
from ..members import NormalMixture
from .counts import XrayCounts
from .index_tables import Events, tabulate

MAX_SPECTRA = 10_000
HARMONICS = 8


class _Table(NamedTuple):
    """Likelihoods over their peaks, of shape (source, index, column), and their axes."""

    values: Any
    axes: tuple[Any, ...]


class PhotonIndices(Catalog):
    """Each source's likelihood for an absorbed power law. `from_spectra` tabulates them.

    Parameters
    ----------
    log_likelihood : array, shape (source, index, column)
    photon_index : array, shape (source, index)
        Evenly spaced, at an odd number of points.
    log10_nH : array, shape (source, column), or None
        Likewise, with nH in cm⁻². None if the columns are known, and the last axis has length 1.
    counts : array, shape (source,)
    """

    traced = ("observed", "tables", "peak")

    def __init__(self, log_likelihood: Any, photon_index: Any, log10_nH: Any, counts: Any) -> None:
        self.columns = Columns()
        self.columns.add("counts", counts)
        self.columns.finish()
        self.observed, self.log_likelihood = self.columns.full("counts"), log_likelihood
        self.photon_index, self.log10_nH = photon_index, log10_nH
        self.peak = log_likelihood.max(axis=(1, 2))
        values = np.exp(np.maximum(log_likelihood - self.peak[:, None, None], -200))
        axes = [axis for axis in (photon_index, log10_nH) if axis is not None]
        self.tables = [
            _Table(values[:, ::step, ::step].copy(), tuple(a[:, ::step] for a in axes))
            for step in (2, 1)
        ]

    @classmethod
    def from_spectra(
        cls,
        spectra: Any,
        *,
        band: Any = None,
        redshift: Any = 0,
        galactic_nH: Any = 0,
        nH: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> Self:
        """Tabulate each spectrum's likelihood. See `zoo.XraySpectrum.population`."""
        if isinstance(spectra, str) and data is not None:
            spectra = look_up(data, spectra)
        if isinstance(spectra, str | os.PathLike | XrayCounts):
            raise TypeError("spectra must be a list of PHA files or of catalogs.XrayCounts.")
        spectra = list(spectra)
        if not 2 <= len(spectra) <= MAX_SPECTRA:
            raise ValueError(
                f"A population takes 2 to {MAX_SPECTRA:,} spectra; got {len(spectra)}."
            )
        columns = Columns(data, missing)
        columns.add("spectra", np.zeros(len(spectra)))
        for name, value in ("redshift", redshift), ("galactic_nH", galactic_nH), ("nH", nH):
            columns.add(name, value)
            if value is None:
                continue
            if name != "redshift" and (unit := columns.units[name][0]):
                columns.arrays[name] = columns[name] * unit.to("1e22 cm-2")
            rule = "must lie between 0 and 1000" + ", in 10²² cm⁻²" * (name != "redshift")
            columns.require(name, (columns[name] >= 0) & (columns[name] <= 1e3), rule)
        columns.finish()
        events, last = [], dict[Any, Any]()
        for row in columns.rows:
            one = spectra[row]
            if not isinstance(one, XrayCounts):
                one = XrayCounts.from_ogip(one, band=band, responses=last)
            elif band is not None:
                raise ValueError("band= is for files. Catalogs already have their channels.")
            columns.notes += [f"Spectrum {row}: {note}" for note in one.columns.notes]
            events.append(Events.of(one))
        known = None if nH is None else columns.full("nH")
        new = cls(**tabulate(events, columns.full("redshift"), columns.full("galactic_nH"), known))
        notes = columns.notes
        new.columns.dropped = columns.dropped
        new.columns.notes = notes[:12] + [f"And {len(notes) - 12} more notes."] * (len(notes) > 12)
        return new

    def marginal(self, photon_index: dist.Normal, log10_nH: dist.Normal | None = None) -> Marginal:
        """Return the spectra's likelihoods under Normal populations of index and of log column."""
        laws = [law for law in (photon_index, log10_nH) if law is not None]
        if len(laws) != len(self.tables[0].axes):
            raise ValueError("Give a population of log10_nH exactly when the columns are free.")
        if not all(isinstance(law, dist.Normal) for law in laws):
            raise TypeError("Each population must be a Normal, whose mean may differ by source.")
        return SharedIndices(self, laws)

    def arguments(self) -> dict[str, Any]:
        names = "log_likelihood", "photon_index", "log10_nH"
        return super().arguments() | {name: getattr(self, name) for name in names}


class SharedIndices(Marginal):
    """The probability of each source's photon energies, given their number.

    Level 0 takes every other point of the tables, and level 1 all. Nothing finer exists, so
    each further level repeats Richardson's estimate of the error, for the verdict to see.
    """

    support = dist.constraints.nonnegative
    pytree_data_fields = ("laws",)
    measure = "photon energies"

    def __init__(self, catalog: PhotonIndices, laws: list[dist.Normal]) -> None:
        self.catalog, self.laws = catalog, laws
        super().__init__((len(catalog),), validate_args=False)

    @property
    def exact(self) -> bool:
        return False

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        found = self._log_prob(min(self.level, 1))
        if self.level > 1:
            found += (self.level - 1) * (found - self._log_prob(0)) / 7  # third order
        return found + self.catalog.peak

    def posterior(self, value: Array) -> dict[str, Any]:
        table = self.catalog.tables[1]
        weights, found = self._weights(table), {}
        names = "photon_index", "log10_nH"
        for i, (axis, law) in enumerate(zip(table.axes, self.laws, strict=True)):
            others = jnp.expand_dims(weights[1 - i][1], 1 + i)
            values = (table.values * others).sum(axis=2 - i)
            values -= jnp.pad(jnp.diff(values, 2), [(0, 0), (1, 1)]) * _sag(axis, law)
            found[names[i]] = _member(axis, law, jnp.maximum(values, 1e-200))
        return found

    def _weights(self, table: _Table) -> list[tuple[Array, Array]]:
        """Return each axis's weights for linear interpolation, then with its bias taken out."""
        found = []
        for axis, law in zip(table.axes, self.laws, strict=True):
            weight = _hats(axis, law)[0]
            bend = jnp.diff(jnp.pad(weight[:, 1:-1], [(0, 0), (2, 2)]), 2)
            found.append((weight, weight - _sag(axis, law) * bend))
        return [*found, (jnp.ones((1, 1)),) * 2]  # type: ignore[list-item]

    def _log_prob(self, which: int) -> Array:
        table = self.catalog.tables[which]
        index, column, *_ = (jnp.stack(pair, axis=1) for pair in self._weights(table))
        # The barrier keeps XLA from working out the weights again for each point of a table.
        index, column = lax.optimization_barrier((index, column))
        linear, corrected = (index @ table.values * column).sum(axis=2).T
        return jnp.log(jnp.maximum(corrected, linear / 4))  # on a cliff it could turn negative


def _hats(axis: Array, law: dist.Normal) -> tuple[Array, Array, Array]:
    """Return a Normal's weight on each point of a function that is linear between them.

    The function is constant beyond its ends. Also return each point in sd, and the tail past it.
    """
    loc, scale = (jnp.reshape(part, (-1, 1)) for part in (law.loc, law.scale))
    scale = jnp.maximum(scale, 1e-9)
    z, step = (axis - loc) / scale, (axis[:, 1:2] - axis[:, :1]) / scale
    size = jnp.where(z < 0, -z, z)
    tail = erfc(size / np.sqrt(2)) / 2
    # The CDF's integral is this bump plus a ramp. Differenced apart, neither loses the tails.
    bump = jnp.exp(-z * z / 2) / np.sqrt(2 * np.pi) - size * tail
    ramp = jnp.where(z[:, :-1] >= 0, 1.0, jnp.where(z[:, 1:] >= 0, z[:, 1:] / step, 0.0))
    smooth = jnp.diff(jnp.pad(jnp.diff(bump) / step, [(0, 0), (1, 1)]))
    sharp = jnp.diff(jnp.pad(ramp, [(0, 0), (1, 1)], constant_values=[(0, 0), (0, 1)]))
    return smooth + sharp, z, tail


def _sag(axis: Array, law: dist.Normal) -> Array:
    """Return the mean gap between a parabola and its chords, per unit of second difference."""
    loc, scale = (jnp.reshape(part, (-1, 1)) for part in (law.loc, law.scale))
    k, step = np.pi * np.arange(1, HARMONICS + 1), axis[:, 1:2] - axis[:, :1]
    waves = jnp.cos(2 * k * (loc - axis[:, :1]) / step) * jnp.exp(-2 * (k * scale / step) ** 2)
    return 1 / 12 - (waves / (2 * k**2)).sum(axis=1, keepdims=True)


def _member(axis: Array, law: dist.Normal, values: Array) -> NormalMixture:
    """Return the posterior, with each point and each end's tail as a Normal of its moments."""
    weight, z, tail = _hats(axis, law)
    loc, scale = (jnp.reshape(part, (-1, 1)) for part in (law.loc, law.scale))
    kernel = (axis[:, 1:2] - axis[:, :1]) ** 2 / 6
    pull = scale**2 / (scale**2 + kernel)
    mean, variance = loc + pull * (axis - loc), jnp.broadcast_to(pull * kernel, axis.shape)
    ends, outward = np.array([0, -1]), np.array([-1.0, 1.0])
    far = jnp.clip(z[:, ends] * outward, -30, 30)
    beyond = jnp.where(far > 0, tail[:, ends], 1 - tail[:, ends])
    hazard = jnp.exp(-far * far / 2) * np.sqrt(2 / np.pi) / erfc(far / np.sqrt(2))
    weight = jnp.hstack([weight.at[:, ends].add(-beyond) * values, beyond * values[:, ends]])
    weight = jnp.maximum(weight, 0)
    mean = jnp.hstack([mean, loc + outward * scale * hazard])
    variance = jnp.hstack([variance, scale**2 * jnp.maximum(1 + far * hazard - hazard**2, 0)])
    return NormalMixture((weight / weight.sum(axis=1, keepdims=True)).T, mean.T, variance.T)
