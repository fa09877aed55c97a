"""The population of true predictors: one Gaussian, or a mixture around a first fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.nn import softmax

from ..._tree import Tree
from ...workflow import Prior
from ...workflow.model import Parameter
from .mixture_fit import Mixture
from .scales import Scales


class Predictors(Tree):
    """A Gaussian mixture whose overall mean and standard deviation are `x_mean` and `x_sd`.

    Each row of `anchor + basis @ _x_shape` is a component: a log weight, a mean and a Cholesky
    factor. The prior keeps it near the `anchor`, a first fit to x alone, so labels do not switch.
    The mixture is then rescaled to `x_mean` and `x_sd`.

    Under selection, the data see only part of the parent. Weak priors on its mean and sd would put
    most of their volume on parents hidden below the threshold, and bias the slope. So if there is
    a `frame` (x's centre and spread), each component is set by its log density and gradient at
    the anchor's mean, among the detected objects, and `x_mean` and `x_sd` are derived.
    """

    traced = ("anchor", "basis", "frame")
    static = ("size",)

    def __init__(self, size: int, anchor: Any = None, basis: Any = None, frame: Any = None) -> None:
        self.size, self.anchor, self.basis, self.frame = size, anchor, basis, frame

    @property
    def components(self) -> int:
        return 1 if self.anchor is None else len(self.anchor)

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))

    def parameters(self, scales: Scales) -> dict[str, Parameter]:
        shape, found = scales.x_centre.shape, {}
        if self.frame is None:
            found["x_mean"] = Parameter(
                Prior("Normal", scales.x_centre, 3 * scales.x_spread), shape
            )
            # With no spread in the true x a slope means nothing, so the prior vanishes there.
            found["x_sd"] = Parameter(Prior("Gamma", 2, 1 / scales.x_spread), shape, low=0)
        if self.anchor is not None:
            found["_x_shape"] = Parameter(
                Prior("Normal", 0, 1, nuisance=True), self.basis.shape[-1:]
            )
        elif self.size > 1:
            found["_x_factor"] = Parameter(
                Prior("LKJCholesky", self.size, 1, absolute=True), (self.size,) * 2
            )
        return found

    def distribution(self, values: dict[str, Any]) -> dist.Distribution:
        """Return the population for one draw, and add `x_mean` to `values` if it is derived."""
        if self.anchor is None:
            factor = values.get("_x_factor")
            if factor is not None:
                numpyro.deterministic("x_corr", factor @ factor.T)
            return self._normal(values["x_mean"], values["x_sd"], factor)

        logits, loc, factor = self._unpack(values["_x_shape"])
        weight = softmax(logits)[:, None]
        own_mean = (weight * loc).sum(axis=0)
        loc -= own_mean
        own_sd = jnp.sqrt((weight * (loc**2 + (factor**2).sum(axis=-1))).sum(axis=0))
        loc, factor = loc / own_sd, factor / own_sd[:, None]
        if self.frame is None:
            mean, sd = values["x_mean"], values["x_sd"]
        else:
            (centre, spread), shape = self.frame, self.frame.shape[1:]
            mean = numpyro.deterministic("x_mean", centre + spread * own_mean.reshape(shape))
            values["x_mean"] = mean
            sd = numpyro.deterministic("x_sd", spread * own_sd.reshape(shape))
        if self.size == 1:
            normal = self._normal(mean + sd * loc[:, 0], sd * factor[:, 0, 0], None)
        else:
            moments = factor @ factor.mT + loc[:, :, None] * loc[:, None]
            numpyro.deterministic("x_corr", (weight[..., None] * moments).sum(axis=0))
            normal = self._normal(mean + sd * loc, sd, factor)
        mixing = dist.Categorical(logits=logits, validate_args=False)
        return dist.MixtureSameFamily(mixing, normal, validate_args=False)

    def _normal(self, mean: Any, sd: Any, factor: Any) -> dist.Distribution:
        if factor is None:
            return dist.Normal(mean, sd, validate_args=False)
        return dist.MultivariateNormal(mean, scale_tril=sd[:, None] * factor, validate_args=False)

    def _unpack(self, shape: Array) -> tuple[Array, Array, Array]:
        """Return the components' logits, means and Cholesky factors."""
        size, raw = self.size, self.anchor + (self.basis * shape).sum(axis=-1)
        logits, loc, log_diagonal, lower = jnp.split(raw, [1, 1 + size, 1 + 2 * size], axis=1)
        factor = jnp.exp(log_diagonal)[..., None] * np.eye(size)
        if size > 1:
            factor = factor.at[(slice(None), *np.tril_indices(size, -1))].set(lower)
        if self.frame is None:
            return logits[:, 0], loc, factor
        home, home_log_diagonal = jnp.split(self.anchor[:, 1 : 1 + 2 * size], 2, axis=1)
        pull = (factor * (loc - home)[..., None]).sum(axis=1)  # the gradient, in the factor's units
        growth = (0.5 * pull**2 + log_diagonal - home_log_diagonal).sum(axis=1)
        return logits[:, 0] + growth, home + (factor * pull[:, None]).sum(axis=-1), factor


def around(mixture: Mixture | None, scales: Scales, count: int, selected: bool) -> Predictors:
    """Return the population anchored at a first fit to `count` objects."""
    if mixture is None:
        return Predictors(scales.x_centre.size)
    components, size = mixture.mean.shape
    factor = np.linalg.cholesky((mixture.cov + mixture.cov.mT) / 2)
    rows, columns = np.tril_indices(size, -1)
    diagonal, lower = np.diagonal(factor, axis1=1, axis2=2), factor[:, rows, columns]
    anchor = np.column_stack([np.log(mixture.weight), mixture.mean, np.log(diagonal), lower])
    # Changes that normalising undoes would be parameters that no data constrain: leave them out.
    idle = np.zeros((1 if selected else 1 + 2 * size, *anchor.shape))
    idle[0, :, 0] = 1
    for i in range(0 if selected else size):
        idle[1 + i, :, 1 + i] = 1
        stretch = idle[1 + size + i]
        stretch[:, 1 + i], stretch[:, 1 + size + i] = mixture.mean[:, i], 1
        stretch[:, 1 + 2 * size :] = lower * (rows == i)
    free = np.linalg.svd(idle.reshape(len(idle), -1))[2][len(idle) :].T.reshape(*anchor.shape, -1)
    # Priors that go as count^-¼ are wide against the data's precision, which goes as count^-½, but
    # narrow enough to straighten the ridges along which different mixtures look alike.
    if not selected:
        return Predictors(size, anchor, 1.5 * count**-0.25 * free)
    widths = np.full(anchor.shape, 0.2)
    widths[:, 0], widths[:, 1 : 1 + size] = 0.4, 0.3 / diagonal
    if mixture.spare:
        widths *= (count / 200) ** -0.25
    # Selection multiplies the parent by roughly exp(αx + βx²/2), so those changes must be free.
    tilts = np.zeros((*anchor.shape, 2, size))
    for i, (home, variance) in enumerate(zip(mixture.mean.T, diagonal.T**2, strict=True)):
        typical = mixture.weight @ variance
        tilts[:, 0, :, i] = np.column_stack([home, home**2 / 2])
        tilts[:, 1 + i, :, i] = np.column_stack([np.ones(components), home])
        tilts[:, 1 + size + i, 1, i] = variance / 2
        tilts[..., i] *= [0.5 / np.sqrt(typical), 0.4 / typical]
    free = free.reshape(anchor.size, -1)
    spread = free.T @ np.column_stack([np.diag(widths.ravel()), tilts.reshape(anchor.size, -1)])
    basis = (free @ np.linalg.cholesky(spread @ spread.T)).reshape(*anchor.shape, -1)
    return Predictors(size, anchor, basis, np.array([scales.x_centre, scales.x_spread]))
