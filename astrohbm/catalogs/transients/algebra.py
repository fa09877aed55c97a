"""The likelihood of a light curve at given times of peak, with its linear parts integrated out.

Objects lie along the last axis of every array. Everything here runs in JAX for a fit, and in
NumPy, which compiles nothing, for the first alignment and for new objects.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.scipy.special
import numpy as np
import scipy.special

from ...cosmology.distances import backend

PEAK_DOF = 4.0  # rough peaks have heavy tails: the first measurement of a late find, for example


class Spline(NamedTuple):
    """Natural cubic splines through values at `knots`. They are straight beyond the ends."""

    knots: Any
    to_terms: Any  # from the values to the coefficients of |x − knot|³, 1 and x

    @classmethod
    def through(cls, knots: np.ndarray) -> "Spline":
        x = (knots - knots[0]) / np.ptp(knots)
        line = np.array([np.ones_like(x), x])
        system = np.block([[np.abs(x - x[:, None]) ** 3, line.T], [line, np.zeros((2, 2))]])
        return cls(knots, np.linalg.inv(system)[:, :-2].copy())

    def at(self, values: Any, phase: Any) -> Any:
        """Evaluate at `phase`. `values` has the knots on its first axis; the rest broadcast."""
        xp = backend(self, values, phase)
        terms = xp.tensordot(self.to_terms, values, 1)
        start, span = self.knots[0], self.knots[-1] - self.knots[0]
        x = (phase - start) / span
        total = terms[-2] + terms[-1] * x
        for k in range(len(self.knots)):
            gap = xp.abs(x - (self.knots[k] - start) / span)
            total = total + terms[k] * (gap * gap * gap)
        return total

    def basis(self, phase: np.ndarray) -> np.ndarray:
        """Return each knot's weight at `phase`, on a new last axis."""
        return self.at(np.eye(len(self.knots)), phase[..., None])


class Epochs(NamedTuple):
    """When and how well each object was seen, as (epoch, band, object) in order of time."""

    time: Any  # in the rest frame, since the given time of peak
    variance: Any
    used: Any  # 0 for padding


class Law(NamedTuple):
    """A population of light curves, spelled out for each object."""

    mean: Any  # (knot, band, object)
    modes: Any  # (knot, mode, band, 1)
    offsets: Any  # (term, band, object): what a unit normal adds to each band at all times
    residual_sd: Any  # (band, 1)
    timescale: Any
    jitter: Any
    peak_sd: Any  # (object,)
    peak_dof: Any = None  # of a Student's t for the shifts; without it they are normal
    dust: Any = None  # (band, object): what a unit exponential adds
    dust_mean: Any = None  # the A_V that this stands for


class Conditional(NamedTuple):
    """At each (shift, object): the joint density, and the posterior of some linear `probes`.

    Given the dust variable a, a probe is normal about `mean + slope * a`. Then a is normal with
    `dust_loc` and `dust_scale`, cut at zero.
    """

    log_density: Any
    chi2: Any  # with the dust at its best value
    mean: Any
    covariance: Any
    slope: Any = None
    dust_loc: Any = None
    dust_scale: Any = None


class Likelihood:
    """Call it with shifts of the peak, as (shift, object), for a `Conditional`.

    Residuals are a damped random walk in each band, so a Kalman filter whitens them in time
    proportional to the epochs. Its gains, and the integral over the offsets, do not depend on the
    peak, and are worked out once. `probes` is (probe, latent, object or 1), over the law's offsets
    and then its modes.
    """

    def __init__(
        self, spline: Spline, epochs: Epochs, law: Law, mag: Any, probes: Any = None
    ) -> None:
        xp = backend(spline, epochs, law, mag)
        self.spline, self.epochs, self.law, self.mag = spline, epochs, law, mag
        self.decay, walk = decay_of(epochs, law), law.residual_sd**2

        def step(state: Any, row: Any) -> Any:
            (known, level), (decay, noise, used) = state, row
            known, left = walk + decay**2 * (known - walk), 1 - decay * level
            precision = 1 / (known + noise)
            gain = used * known * precision
            return (known * (1 - gain), 1 - left + gain * left), (gain, precision, left)

        rows, zero = (self.decay, epochs.variance + law.jitter**2, epochs.used), 0 * epochs.used[0]
        self.gain, precision, left = scan(step, (walk + zero, zero), rows)[1]
        self.root = epochs.used * xp.sqrt(precision)
        self.level = self.root * left  # a constant of 1, whitened

        # Inner products of the offsets, dust and probes, and of a stand-in for each band: those
        # with any other column follow from its own product with `level` in each band.
        (terms, bands, count), modes = law.offsets.shape, law.modes.shape[1]
        probes = (np.zeros((0, terms + modes, 1)) if probes is None else probes) + np.zeros(count)
        steady = law.offsets if law.dust is None else xp.concatenate([law.offsets, law.dust[None]])
        dust, others = len(steady) - terms, len(probes) + bands
        first = (steady[:, None] * steady * (self.level**2).sum(axis=0)).sum(axis=2)
        side = xp.pad(probes[:, :terms], ((0, 0), (0, dust), (0, 0))).swapaxes(0, 1)
        gram = _blocks(first, xp.hstack([side, steady]), np.zeros((others, others, count)))
        self.gram, log_det = _integrated(gram, terms)
        self.probed = xp.pad(probes[:, terms:], ((dust, 0), (0, 1), (0, 0)))[:, :, None]
        log_det -= (epochs.used * xp.log(precision / (2 * np.pi))).sum(axis=(0, 1))
        self.constant = -log_det / 2 - xp.log(law.peak_sd)
        if (dof := law.peak_dof) is None:
            self.constant -= np.log(2 * np.pi) / 2
        else:
            self.constant -= special(xp).betaln(dof / 2, 0.5) + xp.log(dof) / 2

    @property
    def xp(self) -> Any:
        return backend(self.constant, self.mag, self.law)

    def frozen(self) -> "Likelihood":
        """Return a copy through which no gradient passes."""
        new = copy.copy(self)
        vars(new).update(jax.lax.stop_gradient(vars(self)))
        return new

    def __call__(self, shift: Any) -> Conditional:
        xp, law, fixed = self.xp, self.law, len(self.probed)
        phase = self.epochs.time[:, None, None] - shift[:, None]  # (epoch, 1, shift, band, object)
        modes = self.spline.at(law.modes[:, :, None], phase)
        residual = self.mag[:, None, None] - self.spline.at(law.mean, phase)
        varying = self._whiten(xp.concatenate([modes, residual], axis=1))

        # Inner products of the modes, the residual, the dust and the probes, less the offsets'.
        by_band = (varying * self.level[:, None, None]).sum(axis=0)
        mixed = (self.gram[:, None, None, fixed:] * by_band).sum(axis=3)
        own = (varying[:, :, None] * varying[:, None]).sum(axis=0)
        own = (own + xp.moveaxis(mixed[fixed:], 0, 2)[:, None] * by_band).sum(axis=3)
        last = xp.broadcast_to(self.gram[:fixed, :fixed, None], (fixed, fixed, *shift.shape))
        gram = _blocks(own, (mixed[:fixed] + self.probed).swapaxes(0, 1), last)
        gram, log_det = _integrated(gram, modes.shape[1])

        surprise, chi2 = (shift / law.peak_sd) ** 2, gram[0, 0]
        if (dof := law.peak_dof) is not None:
            surprise = (dof + 1) * xp.log1p(surprise / dof)
        total = self.constant - (log_det + chi2 + surprise) / 2
        probes = slice(1 + (law.dust is not None), None)
        mean, covariance = -gram[probes, 0], -gram[probes, probes]
        if law.dust is None:
            return Conditional(total, chi2, mean, covariance)
        scale = 1 / xp.sqrt(xp.maximum(gram[1, 1], 1e-4))
        height = (gram[0, 1] - 1) * scale
        total = total + height**2 / 2 + special(xp).log_ndtr(height)
        total = total + xp.log(np.sqrt(2 * np.pi) * scale)
        chi2 = chi2 - xp.maximum(gram[0, 1] * scale, 0) ** 2
        return Conditional(total, chi2, mean, covariance, gram[2:, 1], height * scale, scale)

    def _whiten(self, columns: Any) -> Any:
        def step(state: Any, row: Any) -> Any:
            value, decay, gain, root = row
            surprise = value - decay * state
            return decay * state + gain * surprise, root * surprise

        rows = columns, self.decay, self.gain, self.root
        return scan(step, self.xp.zeros(columns.shape[1:]), rows)[1]


def decay_of(epochs: Epochs, law: Law) -> Any:
    """Return the residuals' correlation between each epoch and the one before it."""
    xp = backend(epochs, law)
    return xp.exp(-xp.diff(epochs.time, axis=0, prepend=epochs.time[:1]) / law.timescale)


def take(tree: Any, objects: Any) -> Any:
    """Return `Epochs` or a `Law` for some objects. An axis of length 1 is shared by all."""
    cut = (a[..., objects] if np.shape(a)[-1:] > (1,) else a for a in tree)
    return type(tree)(*cut)


def scan(step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
    """`jax.lax.scan`, or the same as a Python loop for NumPy arrays."""
    if backend(state, rows) is not np:
        return jax.lax.scan(step, state, rows)
    found = []
    for row in zip(*rows, strict=True) if isinstance(rows, tuple) else rows:
        state, out = step(state, row)
        found.append(out)
    if isinstance(found[0], tuple):
        return state, tuple(map(np.array, zip(*found, strict=True)))
    return state, np.array(found)


def special(xp: Any) -> Any:
    return scipy.special if xp is np else jax.scipy.special


def _blocks(first: Any, cross: Any, last: Any) -> Any:
    xp = backend(first, cross, last)
    rows = [first, cross], [cross.swapaxes(0, 1), last]
    return xp.concatenate([xp.concatenate(row, axis=1) for row in rows])


def _integrated(gram: Any, count: int) -> tuple[Any, Any]:
    """Integrate out the first `count` columns' unit normals. Return the rest, and the log det."""
    xp, log_det = backend(gram), 0.0
    for _ in range(count):
        pivot, column = 1 + gram[0, 0], gram[1:, 0]
        log_det = log_det + xp.log(pivot)
        gram = gram[1:, 1:] - column[:, None] * (column / pivot)
    return gram, log_det
