"""The population of true predictors: one Gaussian, or a mixture chosen from the data."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import softmax
from scipy.special import logsumexp

from .._tree import Tree
from ..catalogs import Pairs
from ..catalogs.axes import Axis, Counted, Nodes
from ..catalogs.normal import Conditioned
from ..workflow import Prior
from ..workflow.model import Parameter
from .scales import Scales, rough_values

MAX_COMPONENTS = 10
MAX_CHOSEN = 4
MAX_FITTED_ROWS = 2000
EM_STEPS = 60

# From components' means and covariances to each object's ln L, and its true x's mean and covariance.
Expectation = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Predictors(Tree):
    """A Gaussian mixture with overall mean `x_mean` and standard deviation `x_sd`.

    Its shape is `anchor + basis @ _x_shape`: for each component a log weight, a mean and a
    Cholesky factor, which are then rescaled to mean 0 and sd 1. A prior around the `anchor`, a
    first fit to x alone, tells the components apart, so their labels do not switch.
    """

    traced = ("anchor", "basis")
    static = ("size",)

    def __init__(self, size: int, anchor: Any = None, basis: Any = None) -> None:
        self.size, self.anchor, self.basis = size, anchor, basis

    @property
    def components(self) -> int:
        return 1 if self.anchor is None else len(self.anchor)

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        shape = scales.x_centre.shape
        found = {
            "x_mean": Parameter(Prior("Normal", scales.x_centre, 3 * scales.x_spread), shape),
            # With no spread in the true x a slope means nothing, so the prior vanishes there.
            "x_sd": Parameter(Prior("Gamma", 2, 1 / scales.x_spread), shape, low=0),
        }
        if self.anchor is not None:
            found["_x_shape"] = Parameter(
                Prior("Normal", 0, 1, nuisance=True), self.basis.shape[-1:]
            )
        elif self.size > 1:
            found["_x_factor"] = Parameter(Prior("LKJCholesky", self.size, 1), (self.size,) * 2)
        return found

    def distribution(self, values: Mapping[str, Any]) -> dist.Distribution:
        size, mean, sd = self.size, values["x_mean"], values["x_sd"]
        if self.anchor is None:
            if size == 1:
                return dist.Normal(mean, sd, validate_args=False)
            factor = values["_x_factor"]
            numpyro.deterministic("x_corr", factor @ factor.T)
            return dist.MultivariateNormal(
                mean, scale_tril=sd[:, None] * factor, validate_args=False
            )

        raw = self.anchor + (self.basis * values["_x_shape"]).sum(axis=-1)
        logits, loc, log_diagonal, lower = jnp.split(raw, [1, 1 + size, 1 + 2 * size], axis=1)
        weight = softmax(logits, axis=0)
        factor = jnp.exp(log_diagonal)[..., None] * np.eye(size)
        if size > 1:
            factor = factor.at[(slice(None), *np.tril_indices(size, -1))].set(lower)
        loc -= (weight * loc).sum(axis=0)
        own_sd = jnp.sqrt((weight * (loc**2 + (factor**2).sum(axis=-1))).sum(axis=0))
        loc, factor = loc / own_sd, factor / own_sd[:, None]
        if size == 1:
            normal = dist.Normal(mean + sd * loc[:, 0], sd * factor[:, 0, 0], validate_args=False)
        else:
            moments = factor @ factor.mT + loc[:, :, None] * loc[:, None]
            numpyro.deterministic("x_corr", (weight[..., None] * moments).sum(axis=0))
            tril = sd[:, None] * factor
            normal = dist.MultivariateNormal(mean + sd * loc, scale_tril=tril, validate_args=False)
        mixing = dist.Categorical(logits=logits[:, 0], validate_args=False)
        return dist.MixtureSameFamily(mixing, normal, validate_args=False)


class _Mixture(NamedTuple):
    weight: np.ndarray
    mean: np.ndarray  # (component, P)
    cov: np.ndarray  # (component, P, P)
    log_likelihood: float


def choose(catalog: Pairs, scales: Scales, components: Any, sensitive: bool) -> Predictors:
    """Fit the shape of the predictors, with `components` Gaussians or as many as matter.

    A plain line is unbiased with one Gaussian whatever the true shape, and gains only some
    precision from more. A `sensitive` model (limits, selection, a curve) is not.
    """
    size = catalog.predictors
    if isinstance(components, Predictors):
        return components
    if components is not None and not (
        isinstance(components, numbers.Integral)
        and 1 <= components <= min(MAX_COMPONENTS, len(catalog))
    ):
        raise ValueError(
            f"components must be a whole number from 1 to {MAX_COMPONENTS}, and no more than the "
            f"rows; got {components!r}."
        )
    if components == 1:
        return Predictors(size)
    x, err = rough_values(catalog, "x")
    # Evenly spaced in x, a subset is the same however the rows are ordered.
    rows = np.argsort(x[:, 0])[np.linspace(0, len(x) - 1, min(len(x), MAX_FITTED_ROWS)).astype(int)]
    x, err = (x[rows] - scales.x_centre) / scales.x_spread, err[rows] / scales.x_spread
    normal = catalog.x_axis.is_normal or catalog.x_axis.exact
    # The shape enters only through the correction for x errors, which may be too small to matter.
    matters = catalog.side("x").any() or (err**2).mean(axis=0).max() * np.sqrt(len(catalog)) > 0.25
    penalty = (1 + size + size * (size + 1) / 2) * (1 if sensitive else np.log(len(x)) / 2)
    most = min(MAX_CHOSEN, len(x) // (15 * size)) if matters else 1
    # Skew that the errors hide from any test on x still biases a sensitive model.
    least = min(2, most) if sensitive else 1
    if components is not None:
        least = most = components
    if most < 2 or (least < 2 and normal and _jarque_bera(x, err) < penalty):
        return Predictors(size)

    expect = _normal_step(x, err) if normal else _quadrature_step(catalog, rows, scales)
    best = _deconvolve(x, expect, least)
    for count in range(least + 1, most + 1):
        trial = _deconvolve(x, expect, count)
        if trial.log_likelihood < best.log_likelihood + penalty:  # AIC if sensitive, else BIC
            break
        best = trial
    if len(best.weight) == 1:
        return Predictors(size)
    # Under selection, the detected x are only a rough guide to the parent population.
    floor = 0.5 if catalog.x_cut else 0.25 if catalog.y_cut else 0.0
    return _anchored(best, max(1.5 * len(catalog) ** -0.25, floor))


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


def _deconvolve(x: np.ndarray, expect: Expectation, components: int) -> _Mixture:
    """Fit true values behind `x` by expectation-maximisation (Bovy, Hogg & Roweis 2011)."""
    n, size = x.shape
    along = x @ np.sign(x.T @ x[:, 0]) if size > 1 else x[:, 0]
    slices, eye = np.array_split(np.argsort(along), components), np.eye(size)
    weight = np.full(components, 1 / components)
    mean = np.array([x[rows].mean(axis=0) for rows in slices]) * 0.8
    cov = np.array([np.diag(x[rows].var(axis=0)) + 0.1 * eye for rows in slices])
    for _ in range(EM_STEPS):
        log_like, true, spread = expect(mean, cov)
        log_terms = np.log(weight)[:, None] + log_like
        share = np.exp(log_terms - log_terms.max(axis=0))
        share /= share.sum(axis=0)
        total = share.sum(axis=1) + 1e-9
        mean = ((true * share).sum(axis=-1) / total).T
        offset = true - mean.T[..., None]
        moment = ((spread + offset * offset[:, None]) * share).sum(axis=-1).T
        # One imagined object per component keeps it from collapsing or emptying.
        cov = (moment + 0.1 * eye) / (total[:, None, None] + 1)
        weight = (total + 1) / (n + components)
    return _Mixture(weight, mean, cov, float(logsumexp(log_terms, axis=0).sum()))


def _anchored(mixture: _Mixture, width: float) -> Predictors:
    count, size = mixture.mean.shape
    factor = np.linalg.cholesky((mixture.cov + mixture.cov.mT) / 2)
    rows, columns = np.tril_indices(size, -1)
    log_diagonal, lower = np.log(np.diagonal(factor, axis1=1, axis2=2)), factor[:, rows, columns]
    anchor = np.column_stack([np.log(mixture.weight), mixture.mean, log_diagonal, lower])
    # Changes that renormalising undoes would be parameters that no data constrain: leave them out.
    idle = np.zeros((1 + 2 * size, *anchor.shape))
    idle[0, :, 0] = 1
    for i in range(size):
        idle[1 + i, :, 1 + i] = 1
        stretch = idle[1 + size + i]
        stretch[:, 1 + i], stretch[:, 1 + size + i] = mixture.mean[:, i], 1
        stretch[:, 1 + 2 * size :] = lower * (rows == i)
    basis = np.linalg.svd(idle.reshape(len(idle), -1))[2][len(idle) :]
    return Predictors(size, anchor, width * basis.T.reshape(count, anchor.shape[1], -1))
