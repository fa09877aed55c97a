"""A fitted Gaussian mixture of true values, to evaluate, sample and condition."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from ...catalogs import NoisyVectors
from ...catalogs.normal import LOG_2PI
from ...catalogs.vectors.projected import Projected
from ...tables import Columns, unknown
from ...workflow.export import MAX_PREDICTED_NUMBERS


class DeconvolvedDensity:
    """One mixture, or the average of a posterior's. It is free of measurement errors.

    Attributes
    ----------
    weights, means, covariances : array
        Of shapes (K,), (K, D) and (K, D, D), after an axis of draws if there are several. A draw
        of fewer components is filled out with weights of zero.
    draw_weights : array
        Each draw's share in the average. They are equal until `condition` favours some.
    names : tuple of str
        Of the dimensions, which methods take by name or by number.
    log_likelihood : float or None
        Of the catalog, for a best fit.
    """

    log_likelihood: float | None = None

    def __init__(
        self,
        weights: Any,
        means: Any,
        covariances: Any,
        *,
        names: Sequence[str] | None = None,
        units: Sequence[Any] | None = None,
        draw_weights: Any = None,
    ) -> None:
        self.weights, self.means, self.covariances = (
            np.asarray(part, float) for part in (weights, means, covariances)
        )
        shape, size = self.weights.shape, self.means.shape[-1]
        if self.means.shape != (*shape, size) or self.covariances.shape != (*shape, size, size):
            raise ValueError("weights, means and covariances need shapes (K,), (K, D), (K, D, D).")
        self.names = tuple(names or (f"x{i}" for i in range(size)))
        self.units = list(units or [None] * size)
        even = np.full(shape[:-1], shape[-1] / self.weights.size)
        self.draw_weights = even if draw_weights is None else draw_weights

    @property
    def mean(self) -> np.ndarray:
        """The mean of the whole density."""
        weights, means, _ = self._pooled()
        return weights @ means

    @property
    def cov(self) -> np.ndarray:
        """The covariance of the whole density."""
        weights, means, covs = self._pooled()
        offsets = means - self.mean
        return np.tensordot(weights, covs + offsets[:, :, None] * offsets[:, None], 1)

    def log_prob(self, x: Any, *, each_draw: bool = False, **given: Any) -> np.ndarray:
        """Return the natural log of the density at each row of `x`.

        With `cov`, `x_err`, `projection` or another argument of `catalogs.NoisyVectors`, it is the
        density of such measurements. `each_draw` adds a first axis, for the density's uncertainty.
        """
        size = len(self.names)
        plain = given.get("projection") is None and given.get("data") is None
        single = plain and not hasattr(x, "itercols") and np.ndim(x) == (size > 1)
        x = np.asanyarray(x)[None] if single else x
        units = self.units if given.get("projection") is None else None
        catalog = NoisyVectors(x, names=self.names, units=units, **given)
        draws, total = self.draw_weights.size, len(catalog)
        if each_draw and draws * total > MAX_PREDICTED_NUMBERS:
            raise ValueError(f"{draws:,} draws at {total:,} points are too many; go in parts.")
        pooled, means, covs = self._pooled()
        with np.errstate(divide="ignore"):
            log_weights = np.log(self.weights.ravel() if each_draw else pooled)[:, None]
        parts = []
        for _, rows in catalog.rows(catalog.observed).runs(len(means)):
            terms = log_weights + Projected(means, covs, rows).log_density(np)
            terms = terms.reshape(draws if each_draw else 1, -1, terms.shape[-1])
            peak = terms.max(axis=1)
            parts.append(peak + np.log(np.exp(np.maximum(terms - peak[:, None], -230)).sum(axis=1)))
        found = np.concatenate(parts, axis=1) - catalog.log_scale(np)
        found = found if each_draw else found[0]
        return found[..., 0][()] if single else found

    def sample(self, size: int, seed: int | None = None) -> np.ndarray:
        """Return true values of shape (size, D), each from a draw of its own."""
        most = MAX_PREDICTED_NUMBERS // len(self.names)
        if not (isinstance(size, numbers.Integral) and 0 <= size <= most):
            raise ValueError(f"size must be a whole number from 0 to {most:,}; got {size!r}.")
        rng, (weights, means, covs) = np.random.default_rng(seed), self._pooled()
        sds = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))[..., None] + 1e-150
        variances, axes = np.linalg.eigh(covs / sds / sds.mT)  # a covariance may be singular
        roots = sds * axes * np.sqrt(np.maximum(variances, 0))[:, None]
        chosen = rng.choice(len(weights), size, p=weights / weights.sum())
        found = means[chosen]
        for column in np.moveaxis(roots, -1, 0):
            found += column[chosen] * rng.standard_normal((size, 1))
        return found

    def marginal(self, dimensions: Any) -> "DeconvolvedDensity":
        """Return the density of these dimensions alone, in the order given."""
        return self._of(self.axes(dimensions), self.weights, self.means, self.covariances)

    def condition(
        self, values: Mapping[Any, Any], err: Mapping[Any, Any] | None = None
    ) -> "DeconvolvedDensity":
        """Return the density of the other dimensions, for an object with these `values`.

        `values` maps dimensions to numbers, and `err` gives their standard errors, if any.
        """
        if not isinstance(values, Mapping) or not isinstance(err, Mapping | None):
            raise TypeError("values and err must map dimensions to numbers, as in {'x0': 1.5}.")
        given = self.axes(list(values))
        noise = dict(zip(self.axes(list(err)), err.values(), strict=True)) if err else {}
        others = [i for i in range(len(self.names)) if i not in given]
        if not others or noise.keys() - set(given):
            raise ValueError("Leave a dimension out of values, and give err only for those in it.")
        log_weights, means, covs = np.log(self.weights + 1e-300), self.means, self.covariances
        for axis, value in zip(given, values.values(), strict=True):
            x, sd = self._number(axis, value, noise.get(axis, 0.0))
            variance, offset = covs[..., axis, axis] + sd**2, x - means[..., axis]
            log_weights = log_weights - 0.5 * (offset**2 / variance + np.log(variance) + LOG_2PI)
            gain = covs[..., axis] / variance[..., None]
            means = means + gain * offset[..., None]
            covs = covs - gain[..., None] * covs[..., None, axis, :]
        found = self._of(others, softmax(log_weights, axis=-1), means, covs)
        found.draw_weights = softmax(
            np.log(self.draw_weights + 1e-300) + logsumexp(log_weights, -1)
        )
        return found

    def axes(self, dimensions: Any) -> list[int]:
        """Return the positions of one dimension or several."""
        found = []
        for one in [dimensions] if isinstance(dimensions, str | numbers.Integral) else dimensions:
            if one not in (*self.names, *range(len(self.names))):
                raise ValueError(unknown("dimension", one, self.names))
            found.append(self.names.index(one) if isinstance(one, str) else int(one))
        if not found or len(set(found)) < len(found):
            raise ValueError(
                f"Name at least one dimension, and each only once; got {dimensions!r}."
            )
        return found

    def __repr__(self) -> str:
        draws = f", over {self.draw_weights.size:,} draws" * (self.weights.ndim > 1)
        return f"Mixture of {self.weights.shape[-1]} Gaussians in {', '.join(self.names)}{draws}"

    def _number(self, axis: int, value: Any, err: Any) -> tuple[np.ndarray, np.ndarray]:
        columns = Columns()
        columns.units["value"] = [self.units[axis]] if self.units[axis] else []
        if np.ndim(value) or np.ndim(err):
            raise ValueError("condition takes one object. For many, use fit.predict.")
        columns.add("value", value)
        columns.add("err", err, like="value", kind="difference")
        columns.require("err", columns["err"] >= 0, "must not be negative")
        return columns["value"], columns["err"]

    def _of(self, axes: list[int], weights: Any, means: Any, covs: Any) -> "DeconvolvedDensity":
        return DeconvolvedDensity(
            weights,
            means[..., axes],
            covs[..., axes, :][..., axes],
            names=[self.names[i] for i in axes],
            units=[self.units[i] for i in axes],
            draw_weights=self.draw_weights,
        )

    def _pooled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return all of the draws' components as one mixture."""
        size, weights = len(self.names), self.weights * np.asarray(self.draw_weights)[..., None]
        return (
            weights.ravel(),
            self.means.reshape(-1, size),
            self.covariances.reshape(-1, size, size),
        )
