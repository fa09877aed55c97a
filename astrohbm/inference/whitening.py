"""Coordinates in which the posterior looks like a standard normal to NUTS."""

from typing import Any, NamedTuple

import numpy as np

KNEES = np.array([-2.0, -1.3, -0.7, 0.0, 0.7])  # to try, relative to a coordinate's median


class Whitening(NamedTuple):
    """A linear map `shift + frame @ w`, then a bend. A 1-D `frame` is a diagonal.

    The logarithm of a scale that may be zero has a long tail below and a wall above, which
    make NUTS slow and divergent. A `bent` coordinate is that logarithm below its `knee`, and
    linear in the scale above it.
    """

    shift: Any
    frame: Any
    knee: Any
    bent: Any

    def apply(self, w: Any, xp: Any) -> tuple[Any, Any]:
        """Return the target's coordinates and the bend's log Jacobian, in NumPy or JAX."""
        if self.frame.ndim == 1:
            v = self.shift + w * self.frame
        elif xp is np:
            v = self.shift + w @ self.frame.T
        else:
            v = self.shift + (self.frame * w).sum(axis=-1)  # fuses, where a product would not
        excess = xp.where(self.bent, xp.maximum(v - self.knee, -500), 0.0)
        softplus = xp.logaddexp(excess, 0.0)
        log_softplus = xp.log(softplus)
        log_jacobian = xp.where(self.bent, excess - softplus - log_softplus, 0.0).sum(axis=-1)
        return xp.where(self.bent, self.knee + log_softplus, v), log_jacobian

    def invert(self, z: np.ndarray) -> np.ndarray:
        v = z - self.shift
        v[..., self.bent] = _unbend(z[..., self.bent], self.knee[self.bent]) - self.shift[self.bent]
        return v / self.frame if self.frame.ndim == 1 else v @ np.linalg.inv(self.frame).T

    def forgotten(self) -> "Whitening":
        """Return this map without its frame, for points whose meaning has changed."""
        size = len(self.frame)
        return self._replace(frame=np.ones(size) if self.frame.ndim == 1 else np.eye(size))

    def fitted(self, points: np.ndarray, bendable: np.ndarray) -> tuple["Whitening", float]:
        """Whiten `points` (chain, draw, coordinate). Also return the largest change in ln scale."""
        new = self._rebent(points.reshape(-1, points.shape[-1]), bendable)
        w = new.invert(points)
        centre = w.mean(axis=(0, 1))
        w = (w - w.mean(axis=1, keepdims=True)).reshape(-1, len(centre))  # within chains
        if not np.abs(w).max() < 1e50:
            return self, 0.0  # an improper posterior has let the chains run away
        spread = np.sqrt((w**2).mean(axis=0)).clip(1e-3)  # lest a stuck chain collapse the frame
        if new.frame.ndim == 1:
            shift, frame, variances = new.frame * centre, new.frame * spread, spread**2
        else:
            covariance = shrunk_correlation(w / spread) * np.outer(spread, spread)
            shift, frame = new.frame @ centre, new.frame @ np.linalg.cholesky(covariance)
            variances = np.linalg.eigvalsh(covariance)
        change = np.abs(np.log(np.abs(variances))).max() / 2 if new is self else np.inf
        return new._replace(shift=new.shift + shift, frame=frame), change

    def _rebent(self, z: np.ndarray, bendable: np.ndarray) -> "Whitening":
        """Move the knee of each skewed coordinate to wherever it leaves the least skew."""
        knee, bent, frame = self.knee.copy(), self.bent.copy(), self.frame.copy()
        for i in np.flatnonzero(bendable)[:64]:
            now = _unbend(z[:, i], knee[i]) if bent[i] else z[:, i]
            if not (_skew(now) < -0.5 or (bent[i] and _skew(now) > 1.2)):
                continue
            knees = np.median(z[:, i]) + KNEES
            trials = _unbend(z[:, i, None], knees)
            best = np.argmin(np.abs(_skew(trials) - 0.2))  # a long tail is worse than a short one
            knee[i], bent[i] = knees[best], True
            frame[i] *= trials[:, best].std() / now.std()
        return self if np.array_equal(knee, self.knee) else Whitening(self.shift, frame, knee, bent)


def _unbend(z: np.ndarray, knee: Any) -> np.ndarray:
    scale = np.exp(np.clip(z - knee, -500, 50))
    return knee + scale + np.log(-np.expm1(-scale))


def _skew(x: np.ndarray) -> Any:
    offset = np.clip(x - x.mean(axis=0), -1e50, 1e50)
    return (offset**3).mean(axis=0) / np.maximum((offset**2).mean(axis=0), 1e-100) ** 1.5


def shrunk_correlation(standard: np.ndarray) -> np.ndarray:
    """Estimate a correlation matrix, shrunk by the share of its entries that is noise."""
    n, size = standard.shape
    off_diagonal = (standard.T @ standard / n) * (1 - np.eye(size))
    noise = size * (size - 1) * 2 / n  # draws are worth about half as many independent ones
    shrinkage = np.clip(noise / max((off_diagonal**2).sum(), 1e-12), 1e-3, 1)
    return np.eye(size) + (1 - shrinkage) * off_diagonal
