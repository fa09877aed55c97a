"""A first fit of Gaussians to the true x alone, which chooses how many are needed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from ...catalogs import Pairs
from ...catalogs.normal import Conditioned
from ...catalogs.relations.axes import Axis, Counted, Nodes
from ...catalogs.relations.errors import errors_matter
from ...catalogs.relations.related import Cut
from .scales import Scales, rough_values, spread_out

MAX_COMPONENTS = 10
MAX_CHOSEN = 4
MAX_FITTED_ROWS = 2000
EM_STEPS = 60
LARGE = 1000  # objects, which show well enough what a cut on y has hidden

# From components' means and covariances to each object's ln L, and its true x's mean and variance.
Expectation = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Mixture(NamedTuple):
    """In units of x's spread, about its centre."""

    weight: np.ndarray
    mean: np.ndarray  # (component, P)
    cov: np.ndarray  # (component, P, P)
    log_likelihood: float
    spare: bool = False  # it fits the parent of a cut on y, which one Gaussian would too


class _Cut(NamedTuple):
    """A typical object is kept if `side` × (measured x − `limit`) is positive."""

    side: float
    limit: float
    err: float


def first_fit(catalog: Pairs, scales: Scales, components: Any, bent: bool) -> Mixture | None:
    """Fit `components` Gaussians, or as many as matter. Return None if that is one.

    A plain line is unbiased with one Gaussian whatever the true shape, and gains only some
    precision from more. A model with limits, selection or a `bent` relation is not.
    """
    size, cuts = catalog.predictors, sum(cut is not None for cut in (catalog.x_cut, catalog.y_cut))
    censored = catalog.side("x").any() or catalog.side("y").any()
    sensitive = bool(censored or cuts or bent)
    if components is not None and not (
        isinstance(components, int | np.integer)
        and 1 <= components <= min(MAX_COMPONENTS, len(catalog))
    ):
        raise ValueError(
            f"components must be a whole number from 1 to {MAX_COMPONENTS}, and no more than the "
            f"rows; got {components!r}."
        )
    if components == 1:
        return None
    x, err = rough_values(catalog, "x")
    rows = spread_out(x[:, 0], MAX_FITTED_ROWS)
    x, err = (x[rows] - scales.x_centre) / scales.x_spread, err[rows] / scales.x_spread
    normal = catalog.x_axis.is_normal or catalog.x_axis.exact
    # The shape enters only through the correction for x errors, which may be too small to matter.
    matters = catalog.side("x").any() or errors_matter((err**2).mean(axis=0).max(), len(catalog))
    penalty = (1 + size + size * (size + 1) / 2) * (1 if sensitive else np.log(len(x)) / 2)
    most = min(MAX_CHOSEN, len(x) // (15 * size)) if matters else 1
    # Skew that the errors hide from any test on x still biases a sensitive model.
    least = min(2, most) if sensitive else 1
    if components is not None:
        least = most = int(components)
    if most < 2 or (least < 2 and normal and _jarque_bera(x, err) < penalty):
        return None

    expect = _normal_step(x, err) if normal else _quadrature_step(catalog, rows, scales)
    if len(catalog) > LARGE and catalog.y_cut and cuts == size == 1 and not (censored or bent):
        through = _cut_through_y(catalog, rows, x[:, 0], err[:, 0], scales)
        one, more = (_deconvolve(x, expect, count, through) for count in (1, least))
        if more.log_likelihood < one.log_likelihood + penalty:
            return more._replace(spare=True)
    cut = _standard_cut(catalog, scales)
    best = _deconvolve(x, expect, least, cut)
    for count in range(least + 1, most + 1):
        trial = _deconvolve(x, expect, count, cut)
        if trial.log_likelihood < best.log_likelihood + penalty:  # AIC if sensitive, else BIC
            break
        best = trial
    return best if len(best.weight) > 1 else None


def _jarque_bera(x: np.ndarray, err: np.ndarray) -> float:
    """Return about twice the gain in ln L that a mixture could bring, without fitting one."""
    z = x / np.sqrt(np.maximum(x.var(axis=0) - (err**2).mean(axis=0), 0.05) + err**2)
    z = (z - z.mean(axis=0)) / np.maximum(z.std(axis=0), 1e-100)
    return len(x) * np.sum((z**3).mean(axis=0) ** 2 / 6 + ((z**4).mean(axis=0) - 3) ** 2 / 24)


def _normal_step(x: np.ndarray, err: np.ndarray) -> Expectation:
    size = x.shape[1]
    units, measured = [list(unit) for unit in np.eye(size)], list(x.T.copy())
    noise = [[err[:, i] ** 2 * (i == j) for j in range(size)] for i in range(size)]

    def expect(mean: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        blocks = [[cov[:, i, j, None] for j in range(size)] for i in range(size)]
        given = Conditioned(list(mean.T[..., None]), blocks, measured, noise)
        log_like = -0.5 * (given.chi2 + np.log(given.factor.pivots).sum(axis=0))
        true = np.array([given.mean(u) for u in units])
        return log_like, true, np.array([[given.cov(u, v) for v in units] for u in units])

    return expect


def _quadrature_step(catalog: Pairs, rows: np.ndarray, scales: Scales) -> Expectation:
    """Take expectations on fixed nodes, for one predictor with any kind of error."""
    axis = catalog.x_axis
    if catalog.off_ratio is not None:
        off, ratio = (catalog.columns.full(name) for name in ("off_counts", "off_ratio"))
        axis = Counted(off + 0.5, (off + 0.5) / ratio)
    axis = jax.tree.map(lambda leaf: leaf[rows] if np.ndim(leaf) else leaf, axis)
    nodes = _broad_nodes(axis, catalog.observed[rows, 0], scales.x_centre, scales.x_spread)
    point = (np.asarray(nodes.point) - scales.x_centre) / scales.x_spread
    log_like = np.asarray(nodes.log_weight) + 0.5 * point**2  # without the prior that placed them
    like = np.exp(log_like - log_like.max(axis=0))

    def expect(mean: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weight = like * np.exp(-0.5 * (point - mean[..., None]) ** 2 / cov) / np.sqrt(cov) + 1e-300
        total = weight.sum(axis=1)
        true = (weight * point).sum(axis=1) / total
        spread = (weight * point**2).sum(axis=1) / total - true**2
        return np.log(total), true[None], np.maximum(spread, 0)[None, None]

    return expect


@jax.jit
def _broad_nodes(axis: Axis, value: Any, centre: Any, spread: Any) -> Nodes:
    return axis.nodes(value, centre, spread**2, 0)


def _deconvolve(x: np.ndarray, expect: Expectation, components: int, cut: _Cut | None) -> Mixture:
    """Fit true values behind `x` by expectation-maximisation (Bovy, Hogg & Roweis 2011)."""
    n, size = x.shape
    along = x @ np.sign(x.T @ x[:, 0]) if size > 1 else x[:, 0]
    slices, eye = np.array_split(np.argsort(along), components), np.eye(size)
    weight = np.full(components, 1 / components)
    mean = np.array([x[rows].mean(axis=0) for rows in slices]) * 0.8
    cov = np.array([np.diag(x[rows].var(axis=0)) + 0.1 * eye for rows in slices])
    for _ in range(EM_STEPS if cut is None else 8 * EM_STEPS):  # hidden objects slow it down
        log_like, true, spread = expect(mean, cov)
        log_terms = np.log(weight)[:, None] + log_like
        peak = log_terms.max(axis=0)
        share = np.exp(log_terms - peak)
        log_likelihood = float(np.sum(peak + np.log(share.sum(axis=0))))
        share /= share.sum(axis=0)
        if cut is not None:  # add the objects that the threshold hides, as one weighted row
            lost, *moments = _hidden(mean[:, 0], cov[:, 0, 0], cut)
            kept = max(1 - weight @ lost, 0.02)
            log_likelihood -= n * np.log(kept)
            share = np.column_stack([share, n * weight * lost / kept])
            true = np.append(true, moments[0].reshape(1, -1, 1), axis=-1)
            spread = np.append(spread, moments[1].reshape(1, 1, -1, 1), axis=-1)
        total = share.sum(axis=1) + 1e-9
        mean = ((true * share).sum(axis=-1) / total).T
        offset = true - mean.T[..., None]
        moment = ((spread + offset * offset[:, None]) * share).sum(axis=-1).T
        # One imagined object per component keeps it from collapsing or emptying.
        cov = (moment + 0.1 * eye) / (total[:, None, None] + 1)
        weight = (total + 1) / (total + 1).sum()
    return Mixture(weight, mean, cov, log_likelihood)


def _standard_cut(catalog: Pairs, scales: Scales) -> _Cut | None:
    return catalog.x_cut and _typical(catalog.x_cut, float(scales.x_centre), float(scales.x_spread))


def _typical(cut: Cut, centre: float, spread: float) -> _Cut:
    limit, err = float(np.median(cut.limit)), float(np.median(cut.passing.low))
    if cut.passing.log:
        limit = max(limit, err, 1e-300)
        limit, err = np.log10(limit), err / limit / np.log(10)
    return _Cut(float(cut.passing.side), (limit - centre) / spread, err / spread)


def _cut_through_y(
    catalog: Pairs, rows: np.ndarray, x: np.ndarray, err: np.ndarray, scales: Scales
) -> _Cut:
    """Return the soft cut on x that a cut on y amounts to, from a truncated least-squares line."""
    from scipy.optimize import minimize

    assert catalog.y_cut is not None
    y = (rough_values(catalog, "y")[0][rows, 0] - scales.y_centre) / scales.y_spread
    side, limit, _ = _typical(catalog.y_cut, scales.y_centre, scales.y_spread)

    def misfit(line: np.ndarray) -> float:
        mean, sd = line[0] + line[1] * x, np.exp(line[2])
        kept = log_ndtr(side * (mean - limit) / sd)
        return float(np.mean(((y - mean) / sd) ** 2 / 2 + line[2] + kept))

    intercept, slope, log_sd = minimize(misfit, np.zeros(3), bounds=[(-4, 4)] * 3).x
    slope = np.copysign(max(abs(slope), 1e-3), slope)
    blur = np.hypot(np.median(err), np.exp(log_sd) / slope)
    return _Cut(side * np.sign(slope), (limit - intercept) / slope, blur)


def _hidden(mean: np.ndarray, variance: np.ndarray, cut: _Cut) -> tuple[np.ndarray, ...]:
    """Return each component's chance of failing the cut, and its true x's moments if it does."""
    sd = np.sqrt(variance + cut.err**2)
    z = cut.side * (cut.limit - mean) / sd
    hazard = np.sqrt(2 / np.pi) / erfcx(-np.clip(z, -30, 20) / np.sqrt(2))
    shrink = np.clip(hazard * (hazard + z), 0, 1) * variance / sd**2
    return ndtr(z), mean - cut.side * hazard * variance / sd, variance * (1 - shrink)
