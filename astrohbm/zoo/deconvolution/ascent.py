"""Climb the likelihood of a deconvolved mixture in NumPy, so that a best fit compiles nothing.

True values are standardised. A point has a row per component: its log weight, its mean, and the
lower triangle of a Cholesky factor diag(d) U, with ln d in place of U's unit diagonal.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from ...catalogs.normal import LOG_2PI
from ...catalogs.vectors.projected import NUMPY_TERMS, Mixture, Projected, Rows, Shared, symmetric

PRIOR_WIDTH = 3.0  # of the default priors on means and sds, in units of the data's spread
SMALLEST_SD = 1e-7
MAX_STEPS = 300
MAX_CURVATURE_WORK = 2e7  # objects × components × parameters
MAX_SAMPLING_WORK = 24_000_000  # objects × parameters × draws
MAX_DRAWS, KEPT_DRAWS = 40_000, 200
RATIO_ERROR = 0.05


def sum_over(rows: Rows, mixture: Mixture, information: bool = False) -> tuple[Any, Any, Any]:
    """Return ln L, the summed `Shared.scores` and, if asked, their outer product."""
    height = sums = outer = np.zeros(())
    for _, part in rows.runs(len(mixture.weight)):
        shared = Shared(mixture, part)
        height = height + shared.log_like.sum()
        if not information:
            sums = sums + shared.summed()
            continue
        scores = shared.scores()
        sums = sums + scores.sum(axis=-1)
        scores[:, 0] -= mixture.weight[:, None]
        scores = scores.reshape(sums.size, -1)
        outer = outer + scores @ scores.T
    return height, sums, outer


def _log_likelihoods(rows: Rows, mixtures: Mixture) -> np.ndarray:
    """Return ln L for many mixtures, which lie along a further first axis."""
    count, components, size = mixtures.mean.shape
    step, found = max(1, NUMPY_TERMS // components // len(rows.value[0])), np.zeros(count)
    for start, (_, part) in itertools.product(range(0, count, step), rows.runs(components)):
        weight, mean, cov = (array[start : start + step] for array in mixtures[:3])
        seen = Projected(mean.reshape(-1, size), cov.reshape(-1, size, size), part)
        terms = seen.log_density(np).reshape(*weight.shape, -1) + np.log(weight)[..., None]
        peak = terms.max(axis=1)
        total = np.exp(np.maximum(terms - peak[:, None], -230)).sum(axis=1)  # no subnormals
        found[start : start + step] += (peak + np.log(total)).sum(axis=1)
    return found


def resampled(weights: np.ndarray, count: int) -> np.ndarray:
    """Index `count` draws of equal weight."""
    edges = weights.cumsum()
    return edges.searchsorted((np.arange(count) + 0.5) / count * edges[-1])


def expect_maximise(rows: Rows, mixture: Mixture, steps: int) -> Mixture:
    """Take steps of expectation-maximisation. The ln L returned is from before the last."""
    size = mixture.mean.shape[1]
    for _ in range(steps):
        log_likelihood, slopes, _ = sum_over(rows, mixture)
        # One imagined object holds each component where it is, so that none empties.
        counts, cov = slopes[:, 0] + 1, mixture.cov
        slopes = slopes / counts[:, None]
        excess = symmetric(slopes[:, 1 + size :], size)
        shift = cov @ slopes[:, 1 : 1 + size, None]
        cov = cov + cov @ excess @ cov - shift * shift.mT
        cov = (cov + cov.mT) / 2 + SMALLEST_SD**2 * np.eye(size)
        mixture = Mixture(counts / counts.sum(), mixture.mean + shift[..., 0], cov, log_likelihood)
    return mixture


class Ascent:
    """The posterior under the default priors or, with no `prior`, the likelihood."""

    def __init__(self, rows: Rows, start: Mixture, prior: bool = True) -> None:
        self.rows, self.prior = rows, prior
        self.size = start.mean.shape[1]
        self.lower = i, j = np.tril_indices(self.size)
        root = np.linalg.cholesky(start.cov)
        d = np.diagonal(root, axis1=1, axis2=2)
        logits = np.log(start.weight)
        triangle = np.where(i == j, np.log(d)[:, i], root[:, i, j] / d[:, i])
        self.point = np.column_stack([logits - logits.mean(), start.mean, triangle])
        self.height, self.slope, self.mixture, self.precision = self._at(self.point, True)

    def climb(self, tolerance: float, steps: int = MAX_STEPS) -> "Ascent":
        """Rise until under `tolerance` is left to gain, by BFGS.

        The scores' outer product starts it at nearly the true curvature, so a few steps do what
        takes expectation-maximisation hundreds.
        """
        inverse, fresh = np.linalg.inv(self.precision), True
        for _ in range(steps):
            step = inverse @ self.slope
            if not step @ self.slope > 2 * tolerance:
                break
            step /= max(1.0, np.abs(step).max())
            for _ in range(8):
                point = self.point + step.reshape(self.point.shape)
                height, slope, mixture, _ = self._at(point)
                if height > self.height:
                    break
                step /= 4
            else:
                if fresh:
                    break
                inverse, fresh = np.linalg.inv(self._at(self.point, True)[3]), True
                continue
            if (bend := step @ (change := self.slope - slope)) > 0:
                turn = np.eye(len(step)) - np.outer(step, change) / bend
                inverse = turn @ inverse @ turn.T + np.outer(step, step) / bend
            self.point, self.height, self.slope, self.mixture = point, height, slope, mixture
            fresh = False
        return self

    @functools.cached_property
    def frame(self) -> np.ndarray:
        """Rows that step one standard deviation from the peak. Read it only after `climb`."""
        count = len(self.point)
        frame = np.linalg.inv(np.linalg.cholesky(self._at(self.point, True)[3]))
        # The outer product is the curvature only for components that hold many objects.
        if len(self.rows.value[0]) * count * self.point.size > MAX_CURVATURE_WORK:
            return frame
        moved = [self._at(self.point + 0.02 * a.reshape(count, -1))[1] for a in frame]
        curvature = (self.slope - np.array(moved)) @ frame.T / 0.02
        values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        return (axes / np.sqrt(np.maximum(np.abs(values), 0.03))).T @ frame

    def sampled(
        self, factor: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
    ) -> tuple[list[Mixture], float]:
        """Return draws from prior × L × `factor` of the weights, and ln of its integral.

        It stops at an error of `RATIO_ERROR`, or when the work allowed for it is spent. A weak
        component has much of its mass far from the peak, which takes many heavy-tailed draws.
        """
        size, dof = self.point.size, 2
        most = np.clip(MAX_SAMPLING_WORK // len(self.rows.value[0]) // size, 200, MAX_DRAWS)
        constant = gammaln((dof + size) / 2) - gammaln(dof / 2) - size / 2 * np.log(dof / 2)
        points, ratios, batch = np.zeros((0, *self.point.shape)), np.zeros(0), max(100, most // 10)
        while len(ratios) < most:
            offset = rng.standard_normal((batch, size))
            offset /= np.sqrt(rng.chisquare(dof, (batch, 1)) / dof)
            new = self.point + (offset @ self.frame).reshape(batch, *self.point.shape)
            proposal = constant - (dof + size) / 2 * np.log1p(np.vecdot(offset, offset) / dof)
            with np.errstate(all="ignore"):
                mixtures, log_prior, *_ = self._unpacked(new)
                height = log_prior + _log_likelihoods(self.rows, mixtures)
                found = np.exp(height - self.height - proposal) * factor(mixtures.weight)
            points = np.concatenate([points, new])
            ratios = np.append(ratios, np.where(np.isfinite(found), found, 0.0))
            if ratios.std() < RATIO_ERROR * ratios.mean() * np.sqrt(len(ratios)):
                break
        kept = self._unpacked(points[resampled(ratios, KEPT_DRAWS)])[0]
        return [*map(Mixture, *kept[:3])], self.log_mass() + np.log(ratios.mean() + 1e-300)

    def log_mass(self) -> float:
        """Return ln ∫ prior × likelihood around this peak, by Laplace's method.

        It is for one order of the components, and a unit prior density on the weights' simplex.
        """
        count, total = len(self.point), self.point.size
        log_volume = np.linalg.slogdet(self.frame)[1]
        j = np.arange(1, self.size)
        correlations = j @ (j * np.log(2) + betaln((j + 1) / 2, (j + 1) / 2))  # LKJ's volume
        constant = self.size * (np.log(2) - LOG_2PI - 2 * np.log(PRIOR_WIDTH)) - correlations
        gauge = np.log(count) - LOG_2PI / 2  # undoes the term that fixes the log weights' sum
        return self.height + count * constant + gauge + total * LOG_2PI / 2 + log_volume

    def _unpacked(self, point: np.ndarray) -> tuple[Mixture, Any, np.ndarray, np.ndarray]:
        """Return the mixture, its ln prior, d and U. `point` may have further leading axes."""
        size, (i, j) = self.size, self.lower
        logits, mean, triangle = point[..., 0], point[..., 1 : 1 + size], point[..., 1 + size :]
        weight = np.exp(logits - logits.max(axis=-1, keepdims=True))
        weight /= weight.sum(axis=-1, keepdims=True)
        d, unit = np.exp(triangle[..., i == j]), np.zeros((*mean.shape, size))
        unit[..., i, j] = np.where(i == j, 1.0, triangle)
        root, log_prior = d[..., None] * unit, -(logits.sum(axis=-1) ** 2) / 2
        if self.prior:  # Dirichlet, Normal, HalfNormal and LKJ, with these coordinates' Jacobians
            lengths = (unit**2).sum(axis=-1)
            squares = (mean**2 + d**2 * lengths) / PRIOR_WIDTH**2
            each = np.log(d) - size / 2 * np.log(lengths) - squares / 2
            log_prior += (np.log(weight) + each.sum(axis=-1)).sum(axis=-1)
        cov = root @ root.mT + SMALLEST_SD**2 * np.eye(size)
        return Mixture(weight, mean, cov), log_prior, d, unit

    def _at(
        self, point: np.ndarray, curvature: bool = False
    ) -> tuple[float, np.ndarray, Mixture, np.ndarray]:
        """Return the height, its gradient, the mixture and, if asked, a rough precision."""
        size, (i, j), eye = self.size, self.lower, np.eye(self.size)
        logits, mean, triangle = point[:, 0], point[:, 1 : 1 + size], point[:, 1 + size :]
        mixture, log_prior, d, unit = self._unpacked(point)
        weight, root = mixture.weight, d[..., None] * unit
        cov = root @ root.mT
        with np.errstate(all="ignore"):
            height, slopes, information = sum_over(self.rows, mixture, curvature)
        mixture = mixture._replace(log_likelihood=height)
        slopes[:, 0] -= weight * len(self.rows.value[0])

        # Each coordinate of the triangle changes one row and column of the covariance.
        along = np.where((i == j)[:, None], cov[:, i], d[:, i, None] * root.mT[:, j])
        change = eye[i][:, i] * along[..., j] + eye[i][:, j] * along[..., i]
        chain = np.tile(np.eye(point.shape[1]), (len(point), 1, 1))
        chain[:, 1 + size :, 1 + size :] = change * np.where(i == j, 0.5, 1.0)
        slope = (chain @ slopes[..., None])[..., 0]
        height += log_prior
        slope[:, 0] -= logits.sum()
        lengths = (unit**2).sum(axis=-1)
        if self.prior:
            pressure = d**2 * lengths / PRIOR_WIDTH**2
            tilt = -((size + pressure) / lengths)[:, i] * triangle
            triangle_slope = np.where(i == j, 1 - pressure[:, i], tilt)
            slope += np.column_stack(
                [1 - len(point) * weight, -mean / PRIOR_WIDTH**2, triangle_slope]
            )
        if curvature:
            blocks = information.reshape(*point.shape, *point.shape)
            information = np.einsum("kab,kblc,ldc->kald", chain, blocks, chain, optimize=True)
            information[:, 0, :, 0] += 1
            floor = np.full(point.shape, PRIOR_WIDTH**-2)
            floor[:, 1 + size :] = np.where(i == j, 1.0, size / lengths[:, i])
            information = information.reshape(point.size, -1) + np.diag(floor.ravel())
        return height, slope.ravel(), mixture, information
