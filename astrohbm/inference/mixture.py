"""Student-t mixtures that stand in for a posterior, fitted to points drawn from it."""

import numpy as np
from scipy.special import gammaln

from .whitening import shrunk_correlation

MAX_COMPONENTS = 48
MAX_FITTED = 2048  # points; more would cost time and gain little
SPLIT_STEPS = 6
BLOCK = 2**16  # numbers in a temporary array


class Mixture:
    """Components `centre + frame @ t`, with `dof` degrees of freedom and the given weights."""

    def __init__(
        self, weights: np.ndarray, centres: np.ndarray, frames: np.ndarray, dof: float
    ) -> None:
        self.weights, self.centres, self.frames = weights / weights.sum(), centres, frames
        self.dof, self.size = dof, centres.shape[1]
        self._inverses = np.linalg.inv(frames)
        norm = gammaln((dof + self.size) / 2) - gammaln(dof / 2)
        norm -= self.size / 2 * np.log(dof * np.pi)
        self._log_peaks = np.log(self.weights) - np.linalg.slogdet(frames)[1] + norm

    def plus(self, share: float, other: "Mixture") -> "Mixture":
        """Return this mixture with `share` of its weight given to the components of `other`."""
        weights = np.append((1 - share) * self.weights, share * other.weights)
        centres, frames = np.vstack([self.centres, other.centres]), [*self.frames, *other.frames]
        return Mixture(weights, centres, np.array(frames), self.dof)

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """Return each component's weighted log density, of shape (component, point)."""
        squares, step = np.empty((len(self.centres), len(points))), 1 + BLOCK // points.size
        for start in range(0, len(squares), step):
            some = slice(start, start + step)
            offsets = (points - self.centres[some, None]) @ self._inverses[some].mT
            squares[some] = np.einsum("kni,kni->kn", offsets, offsets)
        return self._log_peaks[:, None] - (self.dof + self.size) / 2 * np.log1p(squares / self.dof)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return log_sum(self.log_parts(points))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        offsets = rng.standard_normal((count, self.size))
        offsets /= np.sqrt(rng.chisquare(self.dof, (count, 1)) / self.dof)
        labels = rng.choice(len(self.weights), count, p=self.weights)
        return self.centres[labels] + per_label(self.frames, labels, offsets)

    def offsets(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each point in the standard coordinates of the component that it is given to."""
        return per_label(self._inverses, labels, points - self.centres[labels])


def per_label(matrices: np.ndarray, labels: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return `matrices[label] @ vector` for each row."""
    if vectors.size * vectors.shape[1] <= BLOCK:
        return np.einsum("nij,nj->ni", matrices[labels], vectors)
    out = np.empty_like(vectors)
    for label in np.unique(labels):
        rows = labels == label
        out[rows] = vectors[rows] @ matrices[label].T
    return out


def log_sum(terms: np.ndarray) -> np.ndarray:
    """Return ln Σ exp over the first axis. SciPy's takes five times as long on small arrays."""
    top = np.maximum(terms.max(axis=0), -1e300)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(terms - top).sum(axis=0))


def fit_mixture(points: np.ndarray, dof: float) -> Mixture:
    """Split `points` in two for as long as that pays, and give each part a component.

    Each part is split in its own standard coordinates, so modes of any width and distance are
    resolved, and a curved ridge becomes a chain of components.
    """
    stride = 1 + (len(points) - 1) // max(MAX_FITTED, 100 * points.shape[1])
    waiting = [points[::stride]]
    parts: list[np.ndarray] = []
    while waiting:
        part = waiting.pop(0)
        room = len(waiting) + len(parts) + 2 <= MAX_COMPONENTS
        if room and (side := _split(part)) is not None:
            waiting += [part[side], part[~side]]
        else:
            parts.append(part)
    centres, frames = map(np.array, zip(*map(moments, parts), strict=True))
    return Mixture(np.array([len(part) for part in parts], float), centres, frames, dof)


def moments(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and a frame for the covariance with its noise shrunk away."""
    centre = points.mean(axis=0)
    spread = np.maximum(points.std(axis=0), 1e-14 * np.abs(centre) + 1e-100)
    standard, frame = (points - centre) / spread, np.diag(spread)
    # Shrinking fattens a thin ridge, so each further pass takes up what the last one left.
    for _ in range(4 if len(points) > 4 * len(centre) else 1):
        correlation = shrunk_correlation(standard)
        factor = np.linalg.cholesky(correlation)
        standard = standard @ np.linalg.inv(factor).T
        spread = np.maximum(standard.std(axis=0), 1e-2)
        standard, frame = standard / spread, frame @ factor * spread
        if spread.min() > 0.9:
            break
    return centre, frame


def _split(points: np.ndarray) -> np.ndarray | None:
    """Return which points form one of two Gaussians, if two beat one by more than chance."""
    count, size = points.shape
    fewest = 2 * size + 8
    if len(np.unique(points[:, 0])) < 2 * fewest:
        return None
    centre, frame = moments(points)
    white = (points - centre) @ np.linalg.inv(frame).T
    # Separate clumps show as low kurtosis, and a bend as skewness along some direction.
    squares = (white**2).sum(axis=1)
    axes = np.linalg.eigh((white.T * squares) @ white)[1]
    views = np.column_stack([points - centre, white @ axes, white @ (squares @ white)])
    views /= views.std(axis=0) + 1e-300
    clumped = np.argsort((views**4).mean(axis=0) - (views**3).mean(axis=0) ** 2)
    cuts = [_best_cut(views[:, i]) for i in {*clumped[:2], 2 * size - 1, 2 * size}]
    shares = np.array(cuts, float)[:, None] * [[1], [-1]] + [[0], [1]]  # (try, side, point)
    for _ in range(SPLIT_STEPS):
        totals = shares.sum(axis=-1, keepdims=True) + 1e-9
        offsets = white - (shares @ white / totals)[:, :, None]
        cov = (offsets.mT * shares[:, :, None]) @ offsets / totals[..., None]
        factor = np.linalg.cholesky(cov + 1e-9 * np.eye(size))
        offsets = offsets @ np.linalg.inv(factor).mT
        log_p = np.log(totals / count) - np.einsum("tsni,tsni->tsn", offsets, offsets) / 2
        log_p -= np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
        total = np.logaddexp(log_p[:, 0], log_p[:, 1])
        shares = np.exp(log_p - total[:, None])
    sides = shares[:, 0] > 0.5
    single = -count / 2 * (size + np.linalg.slogdet(white.T @ white / count)[1])
    distinct = np.append(True, np.diff(points[:, 0]) != 0)  # a rejected move repeats its point
    smaller = np.minimum((sides & distinct).sum(axis=1), (~sides & distinct).sum(axis=1))
    gains = np.where(smaller >= fewest, total.sum(axis=1) - single, -np.inf)
    chance = (size + 1) * (size + 2) / 2 * count / distinct.sum()
    return sides[gains.argmax()] if gains.max() > 8 + 1.5 * chance else None


def _best_cut(values: np.ndarray) -> np.ndarray:
    """Split numbers of mean zero where that leaves the least variance within the two sides."""
    ordered, below = np.sort(values), np.arange(1, len(values))
    return values > ordered[np.argmax(np.cumsum(ordered)[:-1] ** 2 / (below * below[::-1]))]
