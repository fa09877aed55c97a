"""A quick first fit, which aligns the objects in time and gives the sampler its start."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .algebra import PEAK_DOF, Epochs, Law, Likelihood, Spline, take
from .peaks import THOROUGH, integral, rule, search

ROUNDS = 7
CELLS_AT_ONCE = 20_000  # (epoch, band, object) cells; each is copied for every trial peak


class Sketch(NamedTuple):
    """A rough population. Curves are (band, knot)."""

    mean: np.ndarray
    modes: np.ndarray
    offset_cov: np.ndarray
    residual_sd: float
    peak_scatter: float
    intrinsic_sd: float  # the part of the residuals that the errors do not explain

    def law(self, spline: Spline, peak_err: np.ndarray | None, count: int) -> Law:
        root = np.linalg.cholesky(self.offset_cov).T[:, :, None]
        return Law(
            self.mean.T[:, :, None],
            self.modes.transpose(2, 0, 1)[..., None],
            np.broadcast_to(root, (*root.shape[:2], count)),
            np.full((len(self.mean), 1), self.residual_sd),
            np.ptp(spline.knots) / 5,
            0.0,
            np.full(count, self.peak_scatter) if peak_err is None else peak_err,
            PEAK_DOF if peak_err is None else None,
        )


def pieces(shape: tuple[int, ...], copies: int = 1) -> Iterator[slice]:
    """Split the objects of an (epoch, band, object) array, to bound NumPy's memory."""
    size = max(1, CELLS_AT_ONCE // (max(shape[0] * shape[1], 40) * copies))
    return (slice(start, start + size) for start in range(0, shape[2], size))


class Located(NamedTuple):
    """Each object's best shift and its sd, and the posterior there of its unit normals."""

    shift: np.ndarray
    width: np.ndarray
    scores: np.ndarray  # of the offsets, and then of the modes
    covariance: np.ndarray

    def curves(self, spline: Spline, law: Law, phase: Any, bands: Any, objects: Any) -> Any:
        """Return the mean and variance of the objects' smooth curves, at one phase for each row."""
        phase = phase - self.shift[objects] + np.array([[0], [-1], [1]]) * self.width[objects]
        modes = spline.at(law.modes[:, :, bands, 0], phase[0])
        design = np.vstack([law.offsets[:, bands, objects], modes])
        mean, early, late = spline.at(law.mean[:, bands, 0], phase)
        variance = ((late - early) / 2) ** 2
        for term, row in zip(design, self.covariance, strict=True):
            variance += term * (row[:, objects] * design).sum(axis=0)
        return mean + (design * self.scores[:, objects]).sum(axis=0), variance


def locate(spline: Spline, epochs: Epochs, law: Law, mag: Any, start: np.ndarray) -> Located:
    found, probes = [], np.eye(len(law.offsets) + law.modes.shape[1])[:, :, None]
    for part in pieces(mag.shape):
        given = spline, take(epochs, part), take(law, part), mag[..., part]
        shift, width = search(Likelihood(*given), start[part], given[2].peak_sd / 4)
        there = Likelihood(*given, probes)(shift[None])
        found.append((shift, width, there.mean[:, 0], there.covariance[:, :, 0]))
    return Located(*(np.concatenate(part, axis=-1) for part in zip(*found, strict=True)))


def difficulty(spline: Spline, epochs: Epochs, law: Law, mag: Any, start: Any) -> np.ndarray:
    """Order the objects by how far from normal their peaks are or may become, worst first."""
    errors = []
    for part in pieces(mag.shape):
        likelihood = Likelihood(spline, take(epochs, part), take(law, part), mag[..., part])
        quick, slow = (
            integral(likelihood, rule(likelihood, start[:, part], n)) for n in (0, THOROUGH)
        )
        errors.append(np.abs(quick - slow))
    ranks = np.argsort(np.argsort(-np.array([np.hstack(errors), start[1]])))
    return np.lexsort((ranks[1], np.minimum(3 * ranks[0], ranks[1])))  # width tells the more


def within(epochs: Epochs, shift: np.ndarray, window: np.ndarray) -> Epochs:
    """Mask the epochs whose phases lie outside `window`."""
    phase = epochs.time - shift
    return epochs._replace(used=epochs.used * (phase >= window[0]) * (phase <= window[1]))


def sketch(
    spline: Spline,
    epochs: Epochs,
    mag: np.ndarray,
    window: np.ndarray,
    modes: int,
    peak_err: np.ndarray | None,
) -> tuple[Sketch, np.ndarray]:
    """Alternate between the population's curves and the objects' shifts. Return both."""
    count, span = mag.shape[-1], np.ptp(spline.knots)
    shift, scores, scatter = np.zeros(count), np.zeros((0, count)), span / 12
    noise = np.median(epochs.variance[epochs.used > 0])
    for turn in range(ROUNDS + 1):
        seen = within(epochs, shift, window)
        basis, weight = spline.basis(epochs.time - shift), seen.used / (epochs.variance + noise)
        curves, offsets, left = _regress(basis, weight, mag, scores)
        if turn == 2 and modes:  # by now the residuals are no longer mostly misalignment
            shapes = np.einsum("ebnk,ebn->nbk", basis, weight * left)
            shapes /= np.einsum("ebnk,ebn->nbk", basis**2, weight) + 0.5 / noise
            shapes = shapes.reshape(count, -1)
            scores = _standard(np.linalg.svd(shapes, full_matrices=False)[0][:, :modes].T)
            curves, offsets, left = _regress(basis, weight, mag, scores)
        spread = np.sqrt((weight * left**2).sum() / weight.sum() + noise / 4)
        cov = offsets @ offsets.T / count + spread**2 * np.eye(len(offsets)) / 10
        free = max(1 - (len(cov) + modes) * count / seen.used.sum(), 0.5)  # the rest was fitted
        excess = (weight**2 * (left**2 / free - epochs.variance)).sum() / (weight**2).sum()
        found = Sketch(curves[0], curves[1:], cov, spread, scatter, np.sqrt(max(excess, 0)))
        if turn == ROUNDS:
            break
        law = found.law(spline, peak_err, count)
        shift, width, scores, _ = locate(spline, seen, law, mag, shift)
        scores = _standard(scores[len(cov) :])
        # Only the given peaks fix phase zero, and tell a mode from a shift in time.
        design = np.vstack([np.ones(count), scores])
        shift = shift - _least_squares(design, shift, law.peak_sd**-2) @ design
        shift = np.clip(shift, -10 * law.peak_sd, 10 * law.peak_sd)
        scatter = np.clip(np.mean(np.hypot(shift, width)), span / 500, span / 3)
    return found, shift


def anchors(modes: np.ndarray) -> np.ndarray:
    """Return orthonormal shapes that span `modes`, the strongest first.

    Each is signed so that a positive score makes the first band fade more slowly.
    """
    if not len(modes):
        return modes
    shapes = modes - modes.mean(axis=-1, keepdims=True)
    axes = np.linalg.svd(shapes.reshape(len(modes), -1), full_matrices=False)[2]
    axes = axes.reshape(modes.shape)
    late = axes[:, 0, modes.shape[-1] // 2 :].sum(axis=-1)
    return axes * np.where(late > 0, -1.0, 1.0)[:, None, None]


def _regress(basis: np.ndarray, weight: np.ndarray, mag: np.ndarray, scores: np.ndarray) -> Any:
    """Fit the mean and modes, given the scores. Return them, the offsets and the residuals."""
    terms, knots = np.vstack([np.ones(mag.shape[-1]), scores]), basis.shape[-1]
    curves = np.zeros((len(terms), mag.shape[1], knots))
    offsets, left = np.zeros(mag.shape[1:]), np.zeros(mag.shape)
    bend = np.diff(np.eye(knots), 2, axis=0)
    smooth = np.kron(np.eye(len(terms)), 0.02 * bend.T @ bend + 1e-4 * np.eye(knots))
    for band in range(mag.shape[1]):
        w, y = weight[:, band], mag[:, band]
        design = np.einsum("tn,enk->tken", terms, basis[:, band]).reshape(-1, *y.shape)
        share, present = w / np.maximum(w.sum(axis=0), 1e-300), 1.0 * w.any(axis=0)
        # Shapes come from within the objects, and levels from between them.
        centred = (design - (design * share).sum(axis=1, keepdims=True)).reshape(len(design), -1)
        weighted = centred * w.ravel() / max(w.max(), 1e-300)
        shape = np.linalg.solve(weighted @ centred.T + smooth, weighted @ y.ravel())
        rest = y - np.tensordot(shape, design, 1)
        own = (rest * share).sum(axis=0)
        level = _least_squares(terms, own, present)
        curves[:, band] = shape.reshape(-1, knots) + level[:, None]
        offsets[band], left[:, band] = present * (own - level @ terms), rest - own
    return curves, offsets, left


def _least_squares(design: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    root = np.sqrt(weight)
    return np.linalg.lstsq((design * root).T, y * root, rcond=1e-8)[0]


def _standard(scores: np.ndarray) -> np.ndarray:
    """Return uncorrelated scores of zero mean and unit variance."""
    if not len(scores):
        return scores
    left, _, right = np.linalg.svd(scores - scores.mean(axis=1, keepdims=True), False)
    return left @ right * np.sqrt(scores.shape[1])
