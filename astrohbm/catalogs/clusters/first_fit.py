"""The best fit of the cluster and its field together, by expectation-maximisation in NumPy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ..normal import LOG_2PI, Matrix, Vector, dot
from .field import BLOCKS, Mixture

BROADER = 2.5  # than the cluster in proper motion, so that the field cannot mimic it
MAX_STEPS = 40
NEAREST, THINNED = 5000, 10_000  # stars fitted: all of those by the cluster, and some of the rest
# Simulated intervals stop covering where a free field would widen them by this much, and this
# share of the members could as well be field stars.
MAX_WIDENING, MAX_OVERLAP = 1.08, 0.15
CHUNK = 12_000  # components × stars, so that the work stays in the processor's cache


class FirstFit(NamedTuple):
    """The two classes at their best fit, and each star's chance of membership there.

    `significance` is √(2 Δ ln L) over the field alone. `blended` says that the field's shape
    matters too much to be held at this fit.
    """

    cluster: Mixture
    field: Mixture
    prob: np.ndarray
    significance: float
    blended: bool


class _Trial(NamedTuple):
    cluster: Mixture
    field: Mixture
    log_likelihood: float


def fit_field(
    x: np.ndarray, noise: np.ndarray, seed: Mixture, log_photometry: Any, most: int, spare: bool
) -> FirstFit:
    """Fit both classes, starting with the cluster at `seed`.

    `log_photometry` is each star's density in the second block, if it is a member. A `spare`
    astrometric field has twice the components that the data demand, and is fitted more closely.
    """
    near = -seed.log_terms(x, noise, BLOCKS[:1])[0]
    order, stride = np.argsort(near), 1 + max(len(near) - NEAREST, 0) // THINNED
    rows = np.concatenate([order[:NEAREST], order[NEAREST::stride]])
    counts = np.where(np.arange(len(rows)) < NEAREST, 1.0, stride)
    log_photometry = np.broadcast_to(log_photometry, near.shape)
    fitter = _Fitter(x[:, rows], noise[..., rows], log_photometry[rows], counts, seed)
    fitter.spare = spare

    best = fitter.grow(seed, most)
    member = best.cluster.log_terms(x, noise, BLOCKS[:1])[0] + log_photometry
    other = scipy.special.logsumexp(best.field.log_terms(x, noise, fitter.blocks), axis=0)
    field = best.field._replace(weight=best.field.weight / best.field.weight.sum())
    prob = scipy.special.expit(member - other)
    blended = prob @ (1 - prob) > MAX_OVERLAP * prob.sum() and fitter.widening(best) > MAX_WIDENING
    fitter.log_photometry = np.full(len(rows), -1e4)  # no star is then a member
    gain = best.log_likelihood - fitter.run(best.cluster, best.field, held=True).log_likelihood
    return FirstFit(best.cluster, field, prob, np.sqrt(2 * max(gain, 0)), bool(blended))


class _Fitter:
    """Extreme deconvolution (Bovy, Hogg & Roweis 2011), with one component for the cluster."""

    spare: bool

    def __init__(self, x: Any, noise: Any, log_photometry: Any, counts: Any, seed: Mixture) -> None:
        self.x, self.noise = np.ascontiguousarray(x), np.ascontiguousarray(noise)
        self.log_photometry, self.counts = log_photometry, counts
        self.blocks = BLOCKS[: 1 + (len(x) > 3)]
        self.pairs = np.array([(i, j) for b in self.blocks for i in b for j in b if j <= i]).T
        self.errors = np.median(np.diagonal(noise), axis=0)
        # One imagined star of each class keeps components from collapsing or emptying.
        self.narrow = seed.cov[0]
        spread = np.subtract(*np.quantile(x, [0.84, 0.16], axis=1)) / 2
        self.broad = np.diag(spread**2 + self.errors + 1e-6)
        self.broad[:3, :3] += BROADER**2 * self.narrow

    def grow(self, seed: Mixture, most: int) -> _Trial:
        """Double the field's components until that raises the `cost`, and then free the cluster.

        Freed any sooner, it would swell to make up for a field that is still too simple.
        """
        centre = np.median(self.x, axis=1)[None]
        best = self.run(seed, Mixture(1 - seed.weight, centre, 4 * self.broad[None]), True)
        while 2 * len(best.field.weight) <= most:
            trial = self.run(best.cluster, _split(best.field), True)
            enough = self.cost(trial) > self.cost(best)
            # The Bayesian criterion's own choice leaves `pm_sd` and `fraction` too low.
            best = best if enough and (len(self.blocks) > 1 or not self.spare) else trial
            if enough:
                break
        return self.run(best.cluster, best.field)

    def cost(self, fit: _Trial) -> float:
        """Return half of the Bayesian information criterion or, with photometry, of Akaike's.

        There the Bayesian one charges so much for a component that `check` finds the field wanting.
        """
        each = 1 + len(self.x) + self.pairs.shape[1]
        price = 1.0 if len(self.blocks) > 1 else np.log(len(self.counts)) / 2
        return len(fit.field.weight) * each * price - fit.log_likelihood / self.counts.mean()

    def run(self, cluster: Mixture, field: Mixture, held: bool = False) -> _Trial:
        height = -np.inf
        for step in range(MAX_STEPS):
            both, before, height = self._joined(cluster, field), height, 0.0
            sums: Any = 0.0
            for counts, log_density, share, scores in self._expect(both):
                height += counts @ log_density
                share *= counts
                sums += np.array([share.sum(axis=1), *(np.vecdot(share, s) for s in scores)])
            gain = 1e-5 if self.spare and not held else 5e-5
            if step > 8 and height - before < 0.02 + gain * self.counts.sum():
                break
            weight, mean, cov = self._maximise(both, np.transpose(sums))
            a, b, depth = np.diag(cov[0])[:3]
            moved = mean[:1, :3], np.diag([(a + b) / 2, (a + b) / 2, depth])[None]
            cluster = Mixture(weight[:1], *(cluster[1:] if held else moved))
            field = self._apart(Mixture(weight[1:], mean[1:], cov[1:]), cluster)
        return _Trial(cluster, field, height)

    def widening(self, fit: _Trial) -> float:
        """Return the most by which a free field widens one of the cluster's Fisher errors."""
        both, (i, j), size = self._joined(fit.cluster, fit.field), self.pairs, len(self.x)
        # In these units an imagined star, of which each component has one, gives about 1.
        sd = np.sqrt(np.diagonal(both.cov, axis1=1, axis2=2) + self.errors).T
        units = np.vstack([sd, sd[i] * sd[j] / np.where(i == j, 2**0.5, 1)[:, None]])[..., None]
        information: Any = 0.0
        for counts, _, share, scores in self._expect(both):
            shapes = units * share * scores
            own = shapes[size:, 0][i == j]
            ours = [share[0] - both.weight[0], *shapes[:3, 0], own[0] + own[1], own[2]]
            weights = share[1:] - (1 - share[0]) * both.weight[1:, None] / both.weight[1:].sum()
            every = np.vstack([*ours, weights, *shapes[:, 1:]])
            information += every * counts @ every.T
        information += np.eye(len(information))
        free, held = (np.diag(np.linalg.inv(a))[:6] for a in (information, information[:6, :6]))
        return float(np.sqrt((free / held).max()))

    def _joined(self, cluster: Mixture, field: Mixture) -> Mixture:
        """Put the cluster first. In the photometry it is a placeholder, which nothing reads."""
        mean, cov = field.mean[:1].copy(), self.broad[None].copy()
        mean[:, :3], cov[:, :3, :3] = cluster[1:]
        return Mixture(*map(np.concatenate, zip((cluster.weight, mean, cov), field, strict=True)))

    def _expect(self, both: Mixture) -> Iterator[tuple[Any, Any, Any, list[Any]]]:
        """For some stars at a time, give their counts, ln density, and each component's share.

        Last come each component's slopes of ln density in its mean and, doubled, its covariance.
        """
        stride = CHUNK // len(both.weight)
        for rows in (slice(i, i + stride) for i in range(0, len(self.counts), stride)):
            x, noise = self.x[:, rows], self.noise[..., rows]
            parts = [_gaussian(*both.residuals(x, noise, block)) for block in self.blocks]
            log_terms = parts[0][0] + np.log(both.weight)[:, None]
            log_terms[0] += self.log_photometry[rows]
            for log_density, *_ in parts[1:]:
                log_terms[1:] += log_density[1:]
            peak = log_terms.max(axis=0)
            share = np.exp(np.maximum(log_terms - peak, -200))
            total, scores = share.sum(axis=0), [s for k in (1, 2) for p in parts for s in p[k]]
            yield self.counts[rows], peak + np.log(total), share / total, scores

    def _maximise(self, old: Mixture, sums: np.ndarray) -> Mixture:
        (i, j), size, count = self.pairs, len(self.x), sums[:, 0] + 1e-12
        shift, excess = sums[:, 1 : 1 + size] / count[:, None], np.zeros_like(old.cov)
        spread = sums[:, 1 + size :] - count[:, None] * shift[:, i] * shift[:, j]
        excess[:, i, j] = excess[:, j, i] = spread
        prior = np.tile(self.broad, (len(count), 1, 1))
        prior[0, :3, :3] = self.narrow
        n = count[:, None, None]
        cov = n * old.cov + old.cov @ excess @ old.cov
        cov = ((cov + cov.mT) / 2 + prior) / (n + 1)
        mean = old.mean + (old.cov @ shift[..., None])[..., 0]
        return Mixture((count + 0.5) / self.counts.sum(), mean, cov)

    def _apart(self, field: Mixture, cluster: Mixture) -> Mixture:
        """Widen the proper motions of components that the parallaxes do not set apart."""
        floor = BROADER**2 * cluster.cov[0, 0, 0] + self.errors[:2].mean()
        depth = BROADER**2 * (cluster.cov[0, 2, 2] + self.errors[2])
        offset = field.mean[:, :3] - cluster.mean
        near = (offset**2 / [4 * floor, 4 * floor, depth]).sum(axis=1) < 1
        near &= field.cov[:, 2, 2] + self.errors[2] < 4 * depth
        variances, axes = np.linalg.eigh(field.cov[:, :2, :2])
        lack = np.maximum(floor - variances, 0) * near[:, None]
        field.cov[:, :2, :2] += axes * lack[:, None] @ axes.mT
        return field


def _split(field: Mixture) -> Mixture:
    """Make two of each component: a core and a halo, a little apart in every coordinate."""
    signs = np.where(np.arange(field.mean.shape[1]) == len(field.weight) % 5, -1, 1)
    step = 0.25 * signs * np.sqrt(np.diagonal(field.cov, axis1=1, axis2=2))
    return Mixture(
        np.tile(field.weight / 2, 2),
        np.concatenate([field.mean - step, field.mean + step]),
        np.concatenate([0.4 * field.cov, 1.5 * field.cov]),
    )


def _gaussian(offset: Vector, cov: Matrix) -> tuple[Any, Vector, Vector]:
    """Return ln density, and the two kinds of slope that `_expect` gives."""
    size = len(offset)

    def cofactor(i: int, j: int) -> Any:
        if size == 2:
            return cov[1 - i][1 - j] * (-1) ** (i + j)
        a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
        return cov[a][c] * cov[b][d] - cov[a][d] * cov[b][c]

    lower = {(i, j): cofactor(i, j) for i in range(size) for j in range(i + 1)}
    inverse = 1 / dot(cov[-1], list(lower.values())[-size:])
    for entry in lower.values():
        entry *= inverse
    pull = [dot([lower[max(i, j), min(i, j)] for j in range(size)], offset) for i in range(size)]
    log_density = (np.log(inverse) - dot(pull, offset) - size * LOG_2PI) / 2
    return log_density, pull, [pull[i] * pull[j] - entry for (i, j), entry in lower.items()]
