"""A deconvolution's priors, and where they and the best fit tell the sampler to start."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from ...catalogs.vectors.projected import Mixture
from ...inference import innermost
from ...workflow import Prior
from ...workflow.model import Parameter
from .ascent import PRIOR_WIDTH
from .search import Frame

SUPPORTS = {
    "weights": (constraints.simplex, "dist.Dirichlet"),
    "covariances": (constraints.positive_definite, "dist.Wishart"),
}


def defaults(frame: Frame, count: int, given: Any) -> dict[str, Parameter]:
    """Keep sds apart from correlations: an inverse Wishart would widen narrow components."""
    size, width = len(frame.centre), PRIOR_WIDTH * frame.spread
    even: Any = Prior("Dirichlet", np.ones(count), absolute=True) if count > 1 else np.ones(1)
    found = {
        "weights": Parameter(even, (count,)),
        "means": Parameter(Prior("Normal", frame.centre, width), (count, size)),
    }
    if isinstance(given, Mapping) and "covariances" in given:
        if "sds" in given:
            raise ValueError("Give a prior on sds or on covariances, not both.")
        return found | {"covariances": Parameter(None, (count, size, size))}
    found["sds"] = Parameter(Prior("HalfNormal", width), (count, size), low=0)
    if size > 1:
        uniform = Prior("LKJCholesky", size, 1, absolute=True)
        found["_corr_factor"] = Parameter(uniform, (count, size, size))
    return found


def broadcast(given: Any, parameters: Mapping[str, Parameter]) -> Any:
    """Repeat a prior that is given for one component, and check those with constraints."""
    if not isinstance(given, Mapping):
        return given
    found = dict(given)
    for name in given.keys() & parameters.keys():
        prior, shape = given[name], parameters[name].shape
        if isinstance(prior, dist.Distribution):
            prior = innermost(prior)
            if name in SUPPORTS and prior.support is not SUPPORTS[name][0]:
                raise ValueError(f"The prior on {name!r} must be one such as {SUPPORTS[name][1]}.")
            if prior.event_dim <= len(shape) and _fits(prior.shape(), shape):
                batch = shape[: len(shape) - prior.event_dim]
                found[name] = prior if prior.batch_shape == batch else prior.expand(batch)
        elif not isinstance(prior, Prior | tuple) and not hasattr(prior, "unit"):
            value = np.asarray(prior)
            if value.dtype.kind in "iuf" and _fits(value.shape, shape):
                found[name] = _checked(name, np.broadcast_to(value, shape).astype(float))
    return found


def guesses(priors: Mapping[str, Any], best: Mixture) -> tuple[dict[str, Any], bool]:
    """Return `best` in the order that suits the priors, and whether every order does."""
    sds = np.sqrt(np.diagonal(best.cov, axis1=1, axis2=2))
    values = {"weights": best.weight, "means": best.mean, "sds": sds, "covariances": best.cov}
    values["_corr_factor"] = np.linalg.cholesky(best.cov / sds[:, :, None] / sds[:, None])
    fits = [_suits(name, prior, values[name], sds) for name, prior in priors.items()]
    if any(np.ptp(fit, axis=0).any() for fit in fits):
        from scipy.optimize import linear_sum_assignment

        order = linear_sum_assignment(sum(fits), maximize=True)[1]
        return {name: values[name][order] for name in priors}, False
    return {name: values[name] for name in priors}, True


def _suits(name: str, prior: Any, value: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Return how well each component's prior, by rows, suits each component of `value`."""
    count = len(value)
    if isinstance(prior, Prior):
        return np.zeros((count, count))
    if name == "weights":
        expected = getattr(prior, "concentration", getattr(prior, "mean", prior))
        return np.outer(prior if isinstance(prior, np.ndarray) else expected, np.log(value))
    if isinstance(prior, np.ndarray):
        scale = sds[:, :, None] * sds[:, None] if value.ndim == 3 else sds
        scores = -(((prior[:, None] - value) / scale) ** 2)
    else:
        trials = np.repeat(value[:, None], count, axis=1)
        scores = np.swapaxes(prior.log_prob(trials), 0, 1)
    scores = np.maximum(np.nan_to_num(scores, nan=-np.inf), -1e12)
    return scores.reshape(count, count, -1).sum(axis=-1)


def _fits(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(own[::-1], shape[::-1], strict=False)
    return len(own) <= len(shape) and all(a in (1, b) for a, b in pairs)


def _checked(name: str, value: np.ndarray) -> np.ndarray:
    if name == "weights" and not (value.min() > 0 and abs(value.sum() - 1) < 1e-6):
        raise ValueError(f"Fixed weights must be positive and sum to 1; got {value}.")
    if name == "covariances" and np.isfinite(value).all():
        sds = np.sqrt(np.abs(np.diagonal(value, axis1=1, axis2=2))) + 1e-150
        corr = value / sds[:, :, None] / sds[:, None]
        if not (np.allclose(corr, corr.mT) and np.linalg.eigvalsh(corr).min() > -1e-9):
            raise ValueError("Fixed covariances must be symmetric and positive semi-definite.")
    return value
