"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021).

The numbers are ArviZ's, and the tests hold them equal. They are computed here for all
parameters at once because importing and calling ArviZ takes longer than a small fit.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

MAX_R_HAT = 1.01
MIN_TAIL_ESS = 400
BLOCK = 2**20  # draws × parameters handled at a time


class Diagnostics(NamedTuple):
    """One entry per scalar parameter; NaN for those that never vary."""

    labels: list[str]
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    def shortfall(self, ess: float) -> float:
        """Return about how many times the present draws are needed; at most 1 if these do."""
        with np.errstate(divide="ignore"):
            needs = (ess / self.ess_bulk, MIN_TAIL_ESS / self.ess_tail)
        mixing = (self.r_hat - 1) / (MAX_R_HAT - 1) + 1e-9
        return float(np.nanmax(np.concatenate([*needs, mixing, [0.0]])))

    def failures(self, ess: float) -> list[str]:
        """Describe each missed target by its worst parameter."""
        found = []
        if np.any(self.r_hat >= MAX_R_HAT):
            i = np.nanargmax(self.r_hat)
            found.append(f"R-hat is {self.r_hat[i]:.3f} for {self.labels[i]}, over {MAX_R_HAT}.")
        for kind, sizes, goal in (
            ("Bulk", self.ess_bulk, ess),
            ("Tail", self.ess_tail, MIN_TAIL_ESS),
        ):
            if np.any(sizes < goal):
                i = np.nanargmin(sizes)
                found.append(f"{kind} ESS is {sizes[i]:.0f} for {self.labels[i]}, under {goal:g}.")
        return found


def is_reported(name: str) -> bool:
    """Whether a site counts in the verdict. NumPyro's unwrapped angles drift freely by design."""
    return not (name.startswith("_") or name.endswith("_unwrapped"))


def scalars(values: Mapping[str, np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """Split reported sites into labelled (chain, draw) arrays."""
    labels, arrays = [], []
    for name, draws in values.items():
        if is_reported(name):
            for index in np.ndindex(draws.shape[2:]):
                labels.append(f"{name}[{', '.join(map(str, index))}]" if index else name)
                arrays.append(draws[(..., *index)])
    return labels, arrays


def diagnose(values: Mapping[str, np.ndarray]) -> Diagnostics:
    """Diagnose sites whose draws have shape (chain, draw, ...)."""
    labels, arrays = scalars(values)
    out = np.full((3, len(labels)), np.nan)
    step = max(1, BLOCK // arrays[0].size) if arrays else 1
    for start in range(0, len(arrays), step):
        block = np.array(arrays[start : start + step], float)
        # Rounding alone moves entries such as the diagonal of a correlation matrix.
        low, high = block.min(axis=(1, 2)), block.max(axis=(1, 2))
        varies = np.flatnonzero(high - low > 1e-15 * np.minimum(abs(low), abs(high)))
        if varies.size:
            with np.errstate(all="ignore"):
                out[:, start + varies] = _diagnose(block[varies])
    return Diagnostics(labels, *out)


def effective_size(chains: np.ndarray) -> float:
    """Return the ESS for the mean of one quantity, of shape (chain, draw)."""
    with np.errstate(all="ignore"):
        return float(_ess(chains[None])[0])


def _diagnose(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return R-hat, bulk ESS and tail ESS for draws of shape (parameter, chain, draw)."""
    half = x.shape[2] // 2
    split = np.concatenate([x[..., :half], x[..., -half:]], axis=1)
    low, median, high = np.quantile(x, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
    scores = _normal_scores(split)
    r_hat = np.fmax(_r_hat(scores), _r_hat(_normal_scores(np.abs(split - median))))
    bulk, lower, upper = _ess(np.concatenate([scores, split <= low, split <= high])).reshape(3, -1)
    return r_hat, bulk, np.minimum(lower, upper)


def _normal_scores(x: np.ndarray) -> np.ndarray:
    """Replace each parameter's draws by the normal quantiles of their ranks, averaging ties."""
    n = x[0].size
    table = ndtri((np.arange(2, 2 * n + 1) / 2 - 0.375) / (n + 0.25))
    scores = np.empty((len(x), n))
    for out, row in zip(scores, x.reshape(-1, n), strict=True):
        order = row.argsort()
        ordered = row[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        out[order] = np.repeat(table[edges[:-1] + edges[1:] - 1], edges[1:] - edges[:-1])
    return scores.reshape(x.shape)


def _r_hat(x: np.ndarray) -> np.ndarray:
    within = x.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(x.mean(axis=2).var(axis=1, ddof=1) / within + 1 - 1 / x.shape[2])


def _ess(x: np.ndarray) -> np.ndarray:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    _, chains, n = x.shape
    means = x.mean(axis=2, keepdims=True)
    length = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(x - means, length)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :n] / n
    total = covariance[:, :1] + means.var(axis=1, ddof=1)
    rho = 1 - (covariance[:, :1] * n / (n - 1) - covariance) / total
    rho[:, 0] = 1
    last = (n - 3) // 2
    pairs = rho[:, 0 : 2 * last + 1 : 2] + rho[:, 1 : 2 * last + 2 : 2]
    kept = np.logical_and.accumulate(pairs[:, :last] > 0, axis=1)
    following = rho[np.arange(len(x)), 2 * kept.sum(axis=1)]
    tau = 2 * (np.minimum.accumulate(pairs[:, :last], axis=1) * kept).sum(axis=1) - 1
    tau = np.maximum(tau + np.maximum(following, 0), 1 / np.log10(chains * n))
    return chains * n / np.where(total[:, 0] > 0, tau, 1.0)
