"""The likelihood of one source's expected counts, and integrals over it, in logarithms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from . import gamma_poisson as gp

ABSCISSAE, WEIGHTS = np.polynomial.legendre.leggauss(3)
EVEN_PANELS, GEOMETRIC_PANELS = 3000, 500


class OnOff(NamedTuple):
    """Counts over a known `background`, or over one measured as `off_counts`."""

    counts: float
    background: float = 0.0
    off_counts: float | None = None
    off_ratio: float = 1.0

    @property
    def expected_background(self) -> float:
        """Its posterior mean under a flat prior, if it was measured."""
        if self.off_counts is None:
            return self.background
        return (self.off_counts + 1) / self.off_ratio

    def log_likelihood(self, signal: np.ndarray, power: float = 0.0) -> np.ndarray:
        """Return ln L up to a constant, with a measured background integrated out.

        Each Poisson mean is weighted by itself to the `power`: −1/2 gives Jeffreys's prior.
        """
        n = self.counts + power
        if self.off_counts is not None:
            shape = self.off_counts + power + 1
            return np.asarray(_log_measured(n, signal, shape, shape / self.off_ratio))
        if self.background > 1:  # this form does not cancel under a large background
            return n * np.log1p(signal / self.background) - signal
        return special.xlogy(n, signal + self.background) - signal

    def log_p_value(self) -> float:
        """Return ln P(at least these counts | no source); if measured, given the total counts."""
        n, b, off, ratio = self
        if n == 0:
            return 0.0
        if off is None and n <= b:
            return float(np.log(special.gammainc(n, b)))
        if off is not None and n * ratio <= off:
            return float(np.log(special.betainc(n, off + 1, 1 / (1 + ratio))))
        # Sum the tail term by term: the incomplete functions underflow on strong sources.
        more = np.arange(1, 10 * np.sqrt(n) + 100)
        if off is None:
            first, steps = special.xlogy(n, b) - b, b / (n + more)
        else:
            first = special.gammaln(n + off + 1) - special.gammaln(off + 1)
            first -= n * np.log1p(ratio) + off * np.log1p(1 / ratio)
            steps = np.maximum(off + 1 - more, 0) / (n + more) / ratio
        return float(first - special.gammaln(n + 1) + np.log1p(np.cumprod(steps).sum()))


@jax.jit
def _log_measured(n: Any, signal: Any, shape: Any, mean: Any) -> Any:
    return gp.split(n, (gp.MAX_SHAPE, signal), (shape, mean), 3).log_kernel()


class Integral:
    """∫ exp(log_f) over signals from zero, for a function with one peak or falling from zero.

    Geometric panels cover every scale, and even panels close in on wherever the mass lies.
    `breaks` are further panel edges, for where the function jumps or is narrow.
    """

    def __init__(self, log_f: Callable[[np.ndarray], np.ndarray], breaks: Any = ()) -> None:
        fixed = np.r_[0, np.geomspace(1e-30, 1e12, GEOMETRIC_PANELS), breaks]
        low, high = 0.0, 1.0
        for _ in range(3):
            self.edges = np.sort(np.r_[fixed, np.linspace(low, high, EVEN_PANELS)])
            half = np.diff(self.edges)[:, None] / 2
            self.nodes = np.maximum(self.edges[:-1, None] + half * (1 + ABSCISSAE), 1e-300)
            self.log_values = log_f(self.nodes)
            with np.errstate(divide="ignore"):
                log_mass = self.log_values + np.log(half * WEIGHTS)
            self.log_total = float(special.logsumexp(log_mass))
            if not np.isfinite(self.log_total):
                raise ValueError("The prior gives no signal that could explain these counts.")
            self.mass = np.exp(log_mass - self.log_total)
            held = np.flatnonzero(self.mass.max(axis=1) > 1e-14)
            low, high = self.edges.take([held[0] - 2, held[-1] + 3], mode="clip")
        self.cdf = np.r_[0, np.cumsum(self.mass.sum(axis=1))]

    def log_best_average(self) -> float:
        """Return the greatest average of the function over any range that starts at zero."""
        wide = self.edges > 0
        return self.log_total + float(np.log(np.max(self.cdf[wide] / self.edges[wide])))
