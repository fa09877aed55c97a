"""Where to start: the cluster's place in the astrometry, and a first isochrone through it."""

import itertools
from typing import Any

import jax
import numpy as np
from scipy.special import xlogy

from .field import Mixture
from .first_fit import FirstFit, fit_field
from .sequence import Sequence, Stars

KM_S = 4.74047  # per (mas/yr) / mas
COLD, WARM = (0.4, 1.2), (3.6, 9.0)  # km/s: the dispersions to look for
FIELD_SPEED = 7.0  # km/s, which among clusters only massive globulars pass
MIN_SIGNIFICANCE = 5.5  # which the best of the many clumps in a bare field seldom reaches
DEPTH = 0.005  # kpc
MAX_SEEDS = 1000  # per slab of parallax
RING = 2.5  # the outer radius of the background, over the inner
BATCH = 96  # stars in the first isochrone's fit
SEARCH_RATIOS = 3
MAX_EXTINCTION = 10.0
# The default Student-t of the isochrones' zero point. Its heavy tails leave the distance to the
# parallaxes where the two conflict, as a Gaussian would not.
MAG_OFFSET_DOF, MAG_OFFSET_SCALE = 4.0, 0.1


def find_cluster(
    x: np.ndarray, noise: np.ndarray, near: np.ndarray | None, most: int, spare: bool
) -> FirstFit:
    """Fit the astrometry about a cold clump or, if that is not real, about a warm one.

    The cold one comes first because the field's own peak is often the most significant warm one.
    """
    err = np.sqrt(np.diagonal(noise).T)
    cold = fit_field(x, noise, _peak(x, err, near, COLD), 0.0, most, spare)
    if cold.significance > MIN_SIGNIFICANCE:
        return cold
    warm = fit_field(x, noise, _peak(x, err, near, WARM), 0.0, most, spare)
    slow = KM_S * np.sqrt(warm.cluster.cov[0, 0, 0]) < FIELD_SPEED * warm.cluster.mean[0, 2]
    like_cluster = slow or warm.prob.mean() > 0.8
    return warm if like_cluster and warm.significance > cold.significance else cold


def _peak(x: np.ndarray, err: np.ndarray, near: np.ndarray | None, speeds: Any) -> Mixture:
    """Return the most significant clump with one of these `speeds`, or that at `near`.

    In slabs of parallax, the stars within a circle of proper motion are held against a ring.
    """
    from scipy.spatial import KDTree

    order = np.lexsort(x)
    motion, parallax = x[:2, order].T, x[2, order]
    motion_err, parallax_err = np.median(err[:2]), np.median(err[2])
    best: Any = (-1.0,)
    centre = parallax[0] if near is None or len(near) < 3 else near[2]
    while centre <= parallax[-1]:
        ahead = max(centre, 0.02)
        width = np.hypot(parallax_err, min(DEPTH * ahead**2, 0.1 * ahead) + 0.002)
        first, last = np.searchsorted(parallax, [centre - 2 * width, centre + 2 * width])
        tree = KDTree(slab := motion[first:last])
        for speed in speeds if len(slab) else ():
            sd = np.hypot(motion_err, speed * ahead / KM_S)
            seeds = slab[:: 1 + len(slab) // MAX_SEEDS] if near is None else near[None, :2]
            inner, outer = (
                tree.query_ball_point(seeds, 2 * sd * r, return_length=True) for r in (1, RING)
            )
            # A seed that is a star must not count as its own excess.
            score = _excess(inner - (near is None), outer - inner)
            if score.max() > best[0]:
                i = score.argmax()
                best = score[i], inner[i], [*seeds[i], centre], [sd, sd, width]
        if (near is not None and len(near) == 3) or (after := centre + width) > parallax[-1]:
            break
        # Empty stretches are skipped, so that a few nearby stars cost little.
        centre = max(after, parallax[np.searchsorted(parallax, after - width, "right")])
    if len(best) == 1 or best[1] == 0:
        raise ValueError(
            f"No star lies near {near}. Give near= in mas/yr, with any parallax in mas."
        )
    _, count, mean, sd = best
    share = np.array([min(count / len(parallax), 0.9)])
    return Mixture(share, np.array([mean]), np.diag(np.square(sd) / 2)[None])


def _excess(on: np.ndarray, off: np.ndarray) -> np.ndarray:
    """Return the log likelihood ratio of an excess in the circle (Li & Ma 1983)."""
    share, total = RING**-2, np.maximum(on + off, 1)
    ratio = xlogy(on, on / (share * total)) + xlogy(off, off / ((1 - share) * total))
    return np.where(on > share * total, ratio, 0.0)


@jax.jit
def _density(sequence: Sequence, stars: Stars, limit: Any, limit_err: Any) -> Any:
    loci = sequence.loci(SEARCH_RATIOS, limit, limit_err)
    return loci.density(stars.widened(sequence.scatter))


def densities(sequence: Sequence, stars: Stars, cut: tuple[Any, Any]) -> np.ndarray:
    """Return the sequence's rough density at any number of stars, from one compiled function."""
    count = len(stars.mag)
    batches = np.arange(-(-count // BATCH) * BATCH).reshape(-1, BATCH) % count
    return np.concatenate([_density(sequence, stars.take(b), *cut) for b in batches])[:count]


def first_isochrone(
    grid: Any, stars: Stars, prob: Any, stray: Any, parallax: tuple[float, float], cut: Any
) -> Sequence:
    """Fit the likely members by a scan over the grid, and then a simplex from its best points.

    `stray` is each star's density if it is off the sequence; `parallax` is the cluster's, with
    its error.
    """
    from scipy.optimize import minimize

    likely = np.flatnonzero(prob >= min(0.5, np.sort(prob)[-min(20, len(prob))]))
    likely = likely[np.argsort(stars.mag[likely])]
    # The brightest stars set the age, so they are all kept; the others stand for their like.
    index = np.arange(len(likely))
    if len(likely) > BATCH:
        index = np.append(index[:24], np.linspace(24, len(likely) - 1, BATCH - 24).astype(int))
    rows = likely[index]
    counts = np.diff(index, append=len(likely)) * min(1, 2 * BATCH / len(likely))
    chosen, share, floor = stars.take(rows), 0.9 * prob[rows], stray[rows]
    low, high = np.array(
        [
            grid.ages[[0, -1]],
            grid.metallicities[[0, -1]],
            np.log([10.0, 2e5]),
            [0.0, MAX_EXTINCTION],
            np.log([0.005, 0.2]),
        ]
    ).T

    def build(point: np.ndarray) -> tuple[Sequence, float]:
        age, metallicity, log_apparent, extinction, log_scatter = np.clip(point, low, high)
        distance, offset, tension = _reconciled(np.exp(log_apparent), *parallax)
        rest = np.array([0.3, -2.0, np.exp(log_scatter), 0.05, offset, 0.0])
        return Sequence(grid, age, metallicity, distance, extinction, *rest), tension

    def cost(point: np.ndarray) -> float:
        sequence, tension = build(point)
        density = share * densities(sequence, chosen, cut) + (1 - share) * floor
        outside = point - np.clip(point, low, high)
        return tension + 100 * outside @ outside - counts @ np.log(density + 1e-300)

    shifts = [0] if parallax[0] > 20 * parallax[1] else [-1.5, 0, 1.5]
    distances = np.log(1000 / np.maximum(parallax[0] + parallax[1] * np.array(shifts), 0.01))
    ages = np.linspace(low[0], high[0], 1 + min(int(np.ceil((high[0] - low[0]) / 0.2)), 16))
    scan = [
        np.array([age, np.clip(0, low[1], high[1]), distance, extinction, np.log(0.08)])
        for age, distance, extinction in itertools.product(
            ages, distances, [0.05, 0.3, 0.6, 0.9, 1.2, 1.6, 2.0, 2.5, 3.0, 3.6, 4.3, 5, 6, 7.5]
        )
    ]

    def simplex(start: np.ndarray, evaluations: int) -> Any:
        steps = np.vstack([np.zeros(5), np.diag([0.1, 0.1, 0.04, 0.15, -0.7])])
        options = {"initial_simplex": start + steps, "maxfev": evaluations}
        return minimize(
            cost, start, method="Nelder-Mead", options=options | {"xatol": 0.01, "fatol": 0.2}
        )

    best = min((simplex(start, 70) for start in sorted(scan, key=cost)[:3]), key=lambda r: r.fun)
    return build(simplex(best.x, 200).x)[0]


def _reconciled(apparent: float, parallax: float, err: float) -> tuple[Any, Any, float]:
    """Split the distance that the photometry suggests into the true one and a `mag_offset`.

    Also return the cost of that split, as minus ln of its probability.
    """
    true = np.maximum(parallax + err * np.linspace(-5, 5, 501), 1e-3)
    true = np.append(true, 1000 / apparent)
    offset = 5 * np.log10(apparent * true / 1000)
    cost = (MAG_OFFSET_DOF + 1) * np.log1p((offset / MAG_OFFSET_SCALE) ** 2 / MAG_OFFSET_DOF)
    cost += ((true - parallax) / err) ** 2
    best = cost.argmin()
    return 1000 / true[best], offset[best], cost[best] / 2
