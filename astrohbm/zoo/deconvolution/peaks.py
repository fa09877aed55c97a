"""The peaks that a search found, against which a mixture's draws are ordered and checked."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from ...catalogs.vectors.projected import Mixture
from ...inference import Run
from ...inference.relabelling import Labels
from .ascent import SMALLEST_SD, Ascent
from .search import Frame, mismatch

SITES = ("weights", "means", "sds", "_corr_factor", "covariances")
MATRICES_AT_ONCE = 2**14
MAX_UNVISITED = 0.05  # of the posterior


class MixturePeaks:
    """Standardised mixtures on the first axis, by falling `shares` of the posterior.

    If the number of components was chosen, `numbers` holds the probabilities of 1, 2, ..., and
    `rivals` any draws of the likely numbers that lost: weights, means and covariances.
    """

    def __init__(
        self,
        weights: Any,
        means: Any,
        covariances: Any,
        shares: Any,
        numbers: Any,
        rivals: Any = (),
    ) -> None:
        self.weights, self.means, self.covariances = weights, means, covariances
        self.shares, self.numbers, self.rivals = shares, numbers, rivals

    @classmethod
    def of(cls, peaks: list[Ascent], numbers: Any = (), rivals: Sequence[Mixture] = ()) -> Self:
        shares = softmax([peak.log_mass() for peak in peaks]) if len(peaks) > 1 else np.ones(1)
        ranked = np.argsort(-shares)
        mixtures = [peaks[i].mixture for i in ranked]
        ordered = [[part[np.argsort(m.mean[:, 0])] for part in m[:3]] for m in mixtures]
        weights, means, covariances = map(np.array, zip(*ordered, strict=True))
        numbers = np.array(numbers, float)
        return cls(weights, means, covariances, shares[ranked], numbers, stacked(rivals))

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))

    def mixtures(self) -> list[Mixture]:
        parts = zip(self.weights, self.means, self.covariances, strict=True)
        return [Mixture(*part) for part in parts]

    def relabel(self, values: Mapping[str, np.ndarray], frame: Frame) -> dict[str, np.ndarray]:
        """Match each draw's components to the best peak's.

        Sorting by one parameter would instead mix up components that share it, as a disc and a
        halo share a mean.
        """
        order = _match(values, frame, self.mixtures()[0])[0]
        labels = Labels({name: 1 for name in SITES if name in values}, order.shape[1])
        return labels.permuted({name: np.asarray(v) for name, v in values.items()}, order)

    def unvisited(self, run: Run, frame: Frame) -> float:
        """Return the share of the posterior in peaks to which no draw is nearest, if it matters."""
        if self.shares[1:].sum() < MAX_UNVISITED or run.count == 1:
            return 0.0
        values = run.subset(run.spaced(1000))
        nearest = np.argmin([_match(values, frame, peak)[1] for peak in self.mixtures()], axis=0)
        lost = self.shares[np.bincount(nearest, minlength=len(self.shares)) == 0].sum()
        return float(lost) if lost >= MAX_UNVISITED else 0.0


def stacked(mixtures: Sequence[Mixture]) -> list[np.ndarray]:
    """Return the weights, means and covariances, filled out with components of no weight."""
    index = np.arange(max((len(mixture.weight) for mixture in mixtures), default=0))
    filled = [
        (np.pad(weight, (0, len(index) - len(weight))), *(a[index % len(a)] for a in (mean, cov)))
        for weight, mean, cov, _ in mixtures
    ]
    return list(map(np.array, zip(*filled, strict=True)))


def _match(values: Mapping[str, Any], frame: Frame, peak: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of each draw's components that is nearest to `peak`, and how near."""
    count, size = peak.mean.shape
    means = (np.asarray(values["means"]) - frame.centre) / frame.spread
    covs = np.asarray(values["covariances"]) / np.outer(frame.spread, frame.spread)
    covs += SMALLEST_SD**2 * np.eye(size)
    step = max(1, MATRICES_AT_ONCE // count**2)
    costs = np.concatenate(
        [
            mismatch(means[i : i + step], covs[i : i + step], peak)
            for i in range(0, len(means), step)
        ]
    )
    order = costs.argmin(axis=1)
    for draw in np.flatnonzero((np.sort(order, axis=1) != np.arange(count)).any(axis=1)):
        from scipy.optimize import linear_sum_assignment

        order[draw] = linear_sum_assignment(costs[draw].T)[1]
    return order, np.take_along_axis(costs, order[:, None], axis=1).sum(axis=(1, 2))
