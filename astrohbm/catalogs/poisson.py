"""Photon or object counts, with exposures and a known or measured background."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ..tables import Columns, quotient
from . import gamma_poisson as gp
from .base import Catalog, Marginal
from .members import Gamma, SplitGamma

MAX_COUNTS = 1e9  # beyond this, rounding in n ln(mean) starts to show in the likelihood
RAW_COUNTS = "Give raw counts, with their background as background= or off_counts="


def add_counts(
    columns: Columns, on: str, counts: Any, background: Any, off_counts: Any, off_ratio: Any
) -> None:
    """Read and check the argument `on`, which holds counts, and its background."""
    if (off_counts is None) != (off_ratio is None):
        raise ValueError("off_counts and off_ratio (off-region over on-region size) go together.")
    for name, value in (on, counts), ("off_counts", off_counts):
        columns.add(name, value, kind="value" if name == on else "number")
        if name in columns:
            n = columns[name]
            columns.require(name, ~(n < 0), "must not be negative", RAW_COUNTS)
            # Dropping rows would not mend a column of net counts or rates.
            whole = ~(np.abs(n - np.round(n)) > 1e-6)
            columns.require(name, whole, "must be whole numbers", RAW_COUNTS, droppable=False)
            columns.require(name, ~(n > MAX_COUNTS), f"must be at most {MAX_COUNTS:g}")
            columns.arrays[name] = np.round(n)
    columns.add("background", 0 if background is None else background, kind="number")
    columns.require("background", columns["background"] >= 0, "must not be negative")
    if off_counts is not None:
        if np.any(columns["background"] > 0):
            raise ValueError("Give a known background= or a measured off_counts=, not both.")
        columns.add("off_ratio", off_ratio, kind="number")
        columns.require("off_ratio", columns["off_ratio"] > 0, "must be positive")


class Poisson(Catalog):
    """Counts with mean `exposure × flux + background`.

    Parameters
    ----------
    counts : array, shape (object,)
        Raw counts, with nothing subtracted.
    exposure : array or float
        Anything that multiplies the flux, such as time × effective area.
    background : array or float
        The known expected background counts in the source region.
    off_counts, off_ratio : array or float, optional
        Counts in a source-free region, and its size over that of the source region.
    covariates : array, shape (object,) or (object, P), optional
        Exactly known properties, kept in line with the rows as `catalog.covariates`.
    data : table, optional
        Where to look up arguments that are column names.
    missing : {"raise", "drop"}
        What to do with masked, NaN or impossible rows.
    like : Catalog, optional
        A catalog whose units to convert to.
    """

    traced = ("observed", "exposure", "background", "off_ratio", "covariates", "distinct", "index")

    covariates: Any

    def __init__(
        self,
        counts: Any,
        *,
        exposure: Any = 1,
        background: Any = 0,
        off_counts: Any = None,
        off_ratio: Any = None,
        covariates: Any = None,
        data: Any = None,
        missing: str | None = None,
        like: Catalog | None = None,
    ) -> None:
        self.columns = columns = Columns(data, missing, None if like is None else like.columns)
        add_counts(columns, "counts", counts, background, off_counts, off_ratio)
        columns.add("exposure", 1 if exposure is None else exposure)
        columns.add("covariates", covariates, ndim=2)
        columns.require("exposure", columns["exposure"] >= 0, "must not be negative")
        if off_counts is None:
            possible = (columns["counts"] == 0) | (columns["exposure"] + columns["background"] > 0)
            columns.require("counts", possible, "must be 0 where exposure and background are 0")
        columns.finish()

        self.observed = columns.full("counts")
        self.exposure = columns["exposure"]
        self.background = columns["background"] if np.any(columns["background"]) else None
        self.off_ratio = columns.arrays.get("off_ratio")
        self.covariates = None if covariates is None else columns.full("covariates")
        if off_counts is not None:
            self.observed = np.stack([self.observed, columns.full("off_counts")], axis=-1)
        # Much of the likelihood is needed only once per distinct row of counts. Their number is
        # padded, so that new data seldom change the shapes.
        rows = self.observed if off_counts is None else self.observed.view(complex)[:, 0]
        distinct, index = np.unique(rows, return_inverse=True)
        bucket = 256 * 4 ** max(0, int(np.ceil(np.log2(len(distinct) / 256) / 2)))
        distinct = np.pad(distinct, (0, min(bucket, len(rows)) - len(distinct)))
        self.distinct = distinct.view(float).reshape(-1, *self.observed.shape[1:])
        self.index = index.astype(np.uint32)

    def marginal(self, flux: dist.Gamma, background: dist.Gamma | None = None) -> "PoissonGamma":
        """Return the distribution of the counts when the fluxes are drawn from `flux`.

        With `off_counts`, `background` is the population of expected background counts in the
        source regions.
        """
        if not isinstance(flux, dist.Gamma):
            raise TypeError(f"The flux population must be a Gamma, not {type(flux).__name__}.")
        if isinstance(background, dist.Gamma) != (self.off_ratio is not None):
            raise TypeError("Give a Gamma background population exactly when there are off_counts.")
        return PoissonGamma(self, flux, background)

    def add_members(self, table: Any) -> None:
        """Add Louis's (1984) ensemble estimates, whose spread matches that of the true fluxes.

        Posterior means are stretched about their average until their variance is the posterior
        expectation of the true fluxes' variance. None is let below zero.
        """
        mean, variance = np.asarray(table["flux_mean"]), np.asarray(table["flux_sd"]) ** 2
        wanted = mean.var() + variance.mean() * (1 - 1 / len(mean))
        ensemble = mean
        for _ in range(100 if np.ptp(mean) > 1e-9 * mean.mean() else 0):
            stretched = mean.mean() + (ensemble - ensemble.mean()) * np.sqrt(
                wanted / ensemble.var()
            )
            ensemble = np.maximum(stretched, 0)
            if stretched.min() >= -1e-9 * mean.mean():
                break
        table["flux_ensemble"] = ensemble
        table["flux_ensemble"].unit = table["flux_mean"].unit

    def member_unit(self, name: str) -> Any:
        return quotient(self.columns.units["counts"][0], self.columns.units["exposure"][0])


class PoissonGamma(Marginal):
    """Counts, or (counts, off_counts), with fluxes and backgrounds integrated out."""

    pytree_data_fields = ("flux", "background")

    def __init__(self, catalog: Poisson, flux: dist.Gamma, background: dist.Gamma | None) -> None:
        self.catalog, self.flux, self.background = catalog, flux, background
        super().__init__((len(catalog),), catalog.observed.shape[1:], validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return dist.constraints.independent(dist.constraints.nonnegative_integer, self.event_dim)

    @property
    def exact(self) -> bool:
        return self.background is None and self.catalog.background is None

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        catalog = self.catalog
        shapes = [gamma.concentration for gamma in (self.flux, self.background) if gamma]
        others = [self._source[1], catalog.background, catalog.off_ratio]
        others += [self.background and self.background.rate]

        def once_per_row(term: Any, inputs: list[Any]) -> Array:
            if value is not catalog.observed or any(
                jnp.size(v) > 1 for v in inputs if v is not None
            ):
                return term(value)
            table = lax.optimization_barrier(term(catalog.distinct))  # or XLA redoes it per object
            return table.at[catalog.index].get(mode="promise_in_bounds")

        return once_per_row(self._log_coefficient, shapes) + once_per_row(
            self._log_kernel, shapes + others
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys, size = jax.random.split(key, 3), sample_shape + self.batch_shape
        shape, mean = self._source
        rate = mean / shape * jax.random.gamma(keys[0], shape, size)
        if self.background is not None:
            shape, mean = gamma_parameters(self.background)
            noise = mean / shape * jax.random.gamma(keys[1], shape, size)
            rate = jnp.stack([rate + noise, noise * self.catalog.off_ratio], axis=-1)
        elif self.catalog.background is not None:
            rate += self.catalog.background
        return jax.random.poisson(keys[2], rate).astype(float)

    def posterior(self, value: Array) -> dict[str, Any]:
        shape, mean = gamma_parameters(self.flux)
        rate = shape / jnp.maximum(mean, gp.TINY) + self.catalog.exposure
        if self.exact:
            return {"flux": Gamma(*jnp.broadcast_arrays(shape + value, rate))}
        counts = value if self.background is None else value[..., 0]
        other_shape, other_mean = self._background(value)
        expected, spread, first, last = self._split(value, self.level + 1).first_counts(counts)
        source = jnp.maximum(self.catalog.exposure / rate, gp.TINY)
        fields = {
            "shape": shape,
            "rate": rate,
            "counts": counts,
            "other_shape": other_shape,
            "odds": source * (1 + other_shape / jnp.maximum(other_mean, gp.TINY)),
            "first": first,
            "last": last,
            "mean": (shape + expected) / rate,
            "variance": (shape + expected + spread) / rate**2,
        }
        full = {name: jnp.broadcast_to(field, counts.shape) for name, field in fields.items()}
        return {"flux": SplitGamma(**full)}

    @property
    def _source(self) -> tuple[Any, Any]:
        shape, mean = gamma_parameters(self.flux)
        return shape, mean * self.catalog.exposure

    def _background(self, value: Array) -> tuple[Any, Any]:
        if self.background is None:
            return gp.MAX_SHAPE, self.catalog.background
        return given_off_counts(self.background, value[..., 1], self.catalog.off_ratio)

    def _split(self, value: Array, level: int | None = None) -> gp.Split:
        counts = value if self.background is None else value[..., 0]
        level = self.level if level is None else level
        return gp.split(counts, self._source, self._background(value), level)

    def _log_coefficient(self, value: Array) -> Array:
        """The part of the log probability that depends only on the counts and the shapes."""
        log_factorial = gp.log_rising(1.0, value)
        if self.exact:
            return gp.log_rising(self._source[0], value) - log_factorial
        if self.background is None:
            return -log_factorial
        shape = gamma_parameters(self.background)[0]
        return gp.log_rising(shape, value[..., 1]) - log_factorial.sum(axis=-1)

    def _log_kernel(self, value: Array) -> Array:
        if self.exact:
            return gp.log_kernel(value, *self._source)
        log_kernel = self._split(value).log_kernel()
        if self.background is None:
            return log_kernel
        shape, mean = gamma_parameters(self.background)
        return log_kernel + gp.log_kernel(value[..., 1], shape, mean * self.catalog.off_ratio)


def gamma_parameters(population: dist.Gamma) -> tuple[Any, Any]:
    """Return a Gamma's shape and mean."""
    shape = population.concentration
    return jnp.minimum(shape, gp.MAX_SHAPE), shape / population.rate


def given_off_counts(background: dist.Gamma, off_counts: Any, off_ratio: Any) -> tuple[Any, Any]:
    """Return the shape and mean of the background once its off-region counts are known."""
    shape, mean = gamma_parameters(background)
    return shape + off_counts, mean * (shape + off_counts) / (shape + mean * off_ratio)
