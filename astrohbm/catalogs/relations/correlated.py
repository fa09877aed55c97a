"""Pairs whose errors are correlated between objects."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular

from ...populations import Relation
from ...tables import Columns, plain_covariance
from ..base import Catalog, Marginal
from ..members import NormalMixture
from ..normal import LOG_2PI, Residuals
from ..replicas import Replica

MAX_OBJECTS = 5000  # with exact x, when the covariance is diagonalised once
MAX_DENSE = 2000  # rows of a matrix that must be factorised at every evaluation


class CorrelatedPairs(Catalog):
    """One x and y per object, with a covariance between the objects' errors.

    Parameters
    ----------
    x, y : array, shape (object,)
    cov : array, shape (N, N) or (2N, 2N)
        The total covariance of the y errors; or that of all errors, ordered (x₁…x_N, y₁…y_N).
    x_err : array or float
        Independent errors on x, with an (N, N) `cov`.
    data, missing
        As for `catalogs.Poisson`. Dropping a row drops it from `cov` too.
    """

    traced = ("observed", "cov", "x_variance", "spectrum", "rotation", "rotated")

    cov: Any
    spectrum: Any
    rotation: Any
    rotated: Any

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        cov: Any,
        x_err: Any = 0,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        self.columns = columns = Columns(data, missing)
        columns.add("x", x)
        columns.add("y", y)
        columns.add("x_err", x_err, like="x", kind="difference")
        columns.require("x_err", ~(columns["x_err"] < 0), "must not be negative")
        count = columns.length
        columns.finish()
        if np.shape(cov) not in ((count, count), (2 * count, 2 * count)):
            raise ValueError(
                f"cov has shape {np.shape(cov)}; {count} rows need {(count,) * 2} for y alone, or "
                f"{(2 * count,) * 2} for x and y."
            )
        joint, noisy = len(cov) > count, bool(np.any(columns["x_err"]))
        cov = plain_covariance(cov, columns.units["x"] * joint + columns.units["y"])
        if joint and noisy:
            raise ValueError("A (2N, 2N) cov holds the x errors; leave out x_err.")
        if len(cov) > (most := MAX_DENSE if joint or noisy else MAX_OBJECTS):
            raise ValueError(f"cov has {len(cov):,} rows; the limit for these errors is {most:,}.")
        kept = np.concatenate([columns.rows, columns.rows + count]) if joint else columns.rows
        self.matrix = _checked(
            np.ma.filled(np.ma.asarray(cov, float), np.nan)[np.ix_(kept, kept)], kept
        )

        self.observed = np.column_stack([columns.full("x"), columns.full("y")])
        self.x_variance = columns.full("x_err") ** 2 if noisy else None
        self.cov = self.matrix if joint or noisy else None
        self.spectrum = self.rotation = self.rotated = None
        if self.cov is None:
            spectrum, self.rotation = np.linalg.eigh(self.matrix)
            self.spectrum = np.maximum(spectrum, 0)
            self._rotate()

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        if self.cov is None:
            new._rotate()
        return new

    def _rotate(self) -> None:
        self.rotated = np.column_stack([self.observed, np.ones(len(self))]).T @ self.rotation

    def marginal(self, relation: Relation) -> "Correlated":
        """Return the joint distribution of all rows. Observe it outside any plate."""
        extras = (relation.dof, relation.outliers, relation.x_shift)
        if (
            not (relation.is_linear and isinstance(relation.x, dist.Normal))
            or extras != (None,) * 3
        ):
            raise ValueError("Correlated objects need a line, a Normal x and Gaussian scatter.")
        return Correlated(self, relation)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"cov": self.matrix}

    def member_unit(self, name: str) -> Any:
        return self.columns.units[name][0]


class Correlated(Marginal):
    """All rows of (x, y) as one multivariate normal."""

    support = dist.constraints.real_matrix
    pytree_data_fields = ("relation",)

    def __init__(self, catalog: CorrelatedPairs, relation: Relation) -> None:
        self.catalog, self.relation = catalog, relation
        super().__init__((), catalog.observed.shape, validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        catalog, relation = self.catalog, self.relation
        if jnp.ndim(value) > 2:
            return jax.lax.map(self.log_prob, value)
        if catalog.cov is None:
            rotated = catalog.rotated
            if value is not catalog.observed:
                rotated = jnp.concatenate([value.T @ catalog.rotation, rotated[2:]])
            (x, y, ones), (intercept, slope) = rotated, relation.curve  # type: ignore[misc]
            sd = jnp.sqrt(self._spectrum)
            log_y = dist.Normal(intercept * ones + slope * x, sd, validate_args=False).log_prob(y)
            return log_y.sum() + relation.x.log_prob(value[:, 0]).sum()
        log_x, offset, noise, true = self._reduced(value)
        factor = jnp.linalg.cholesky(noise + true)
        white = solve_triangular(factor, offset, lower=True)
        return (
            log_x - 0.5 * (white @ white + len(white) * LOG_2PI) - jnp.log(jnp.diag(factor)).sum()
        )

    def pointwise(self, value: Array) -> Array:
        return self.residuals(value).log_prob()

    def cdf(self, value: Any) -> Array:
        return self.residuals(value).cdf()

    def residuals(self, value: Array) -> Residuals:
        """Return the y about their means given every measured x."""
        catalog, count = self.catalog, len(self.catalog)
        if catalog.cov is None:
            offset = value[:, 1] - self.relation.mean_y([value[:, 0]])
            return Residuals(offset, catalog.rotation, 1 / self._spectrum)
        offset, factor = self._given_x(value)
        return Residuals(offset, solve_triangular(factor, np.eye(count), lower=True).T)

    def covariates(self, value: Array) -> dict[str, Array]:
        return {"x": value[:, 0]}

    def replicate(self, key: Array, value: Array) -> dict[str, Replica]:
        """Redraw y at the measured x."""
        white = jax.random.normal(key, (len(value),))
        if self.catalog.cov is None:
            offset = self.residuals(value).offset
            new = self.catalog.rotation @ (jnp.sqrt(self._spectrum) * white)
        else:
            offset, factor = self._given_x(value)
            new = factor @ white
        return {"y": Replica(value[:, 1], value[:, 1] - offset + new)}

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        catalog, keys, count = self.catalog, jax.random.split(key), len(self.catalog)
        true = self.relation.sample(keys[0], (*sample_shape, count))
        if catalog.cov is None:
            white = jax.random.normal(keys[1], (*sample_shape, count))
            return true.at[..., 1].add(white * jnp.sqrt(catalog.spectrum) @ catalog.rotation.T)
        noise = jax.random.multivariate_normal(
            keys[1], jnp.zeros(2 * count), self._full_noise(), sample_shape, method="svd"
        )
        return true + noise.reshape(*sample_shape, 2, count).mT

    def posterior(self, value: Array) -> dict[str, Any]:
        catalog, count = self.catalog, len(self.catalog)
        if catalog.cov is None:
            scatter, curve = self.relation.scatter**2, self.relation.mean_y([value[:, 0]])
            gain = scatter / self._spectrum
            pull = catalog.rotation @ (gain * ((value[:, 1] - curve) @ catalog.rotation))
            means = value[:, 0], curve + pull
            variances = jnp.zeros(count), catalog.rotation**2 @ (gain * catalog.spectrum)
        else:
            noise, (offset, true) = self._full_noise(), self._joint(value)
            gain = jnp.linalg.solve(noise + true, noise)
            means = (value.T.ravel() - offset @ gain).reshape(2, count)
            variances = (true * gain.T).sum(axis=1).reshape(2, count)
        return {
            name: NormalMixture(jnp.ones((1, count)), mean[None], jnp.maximum(variance, 0)[None])
            for name, mean, variance in zip("xy", means, variances, strict=True)
        }

    @property
    def _spectrum(self) -> Array:
        return self.catalog.spectrum + self.relation.scatter**2

    def _given_x(self, value: Array) -> tuple[Array, Array]:
        """Return the offsets of y from their means given all x, and their Cholesky factor."""
        _, offset, noise, true = self._reduced(value)
        factor, y = jnp.linalg.cholesky(noise + true), slice(-len(value), None)
        return factor[y, y] @ solve_triangular(factor, offset, lower=True)[y], factor[y, y]

    def _joint(self, value: Array) -> tuple[Array, Array]:
        """Return the offsets from the mean and the true values' covariance, ordered like `cov`."""
        relation, slope = self.relation, self.relation.slopes[0]
        mean, variance = relation.x.loc, relation.x.scale**2
        offset = (value - jnp.array([mean, relation.mean_y([mean])])).T.ravel()
        cross = slope * variance
        pair = jnp.array([[variance, cross], [cross, slope * cross + relation.scatter**2]])
        return offset, jnp.kron(pair, np.eye(len(value)))

    def _reduced(self, value: Array) -> tuple[Any, Array, Array, Array]:
        """Return ln p of any independent x, and the offsets and covariances of what remains."""
        catalog, relation = self.catalog, self.relation
        if catalog.x_variance is None:
            offset, true = self._joint(value)
            return 0.0, offset, catalog.cov, true
        x, mean, variance = value[:, 0], relation.x.loc, relation.x.scale**2
        total = variance + catalog.x_variance
        log_x = dist.Normal(mean, jnp.sqrt(total), validate_args=False).log_prob(x).sum()
        offset = value[:, 1] - relation.mean_y([mean + variance / total * (x - mean)])
        rest = relation.scatter**2 + relation.slopes[0] ** 2 * variance * catalog.x_variance / total
        return log_x, offset, catalog.cov, jnp.diag(rest)

    def _full_noise(self) -> Array:
        catalog = self.catalog
        if catalog.x_variance is None:
            return catalog.cov
        return jax.scipy.linalg.block_diag(jnp.diag(catalog.x_variance), catalog.cov)


def _checked(cov: np.ndarray, rows: np.ndarray) -> np.ndarray:
    sd = np.sqrt(np.abs(np.diag(cov)))
    correlation = cov / np.maximum(np.outer(sd, sd), 1e-300)
    for wrong, rule in (
        (~np.isfinite(cov), "finite and unmasked"),
        (np.abs(correlation - correlation.T) > 1e-4, "symmetric"),
    ):
        if wrong.any():
            i, j = rows[np.argwhere(wrong)[0]]
            raise ValueError(f"cov must be {rule}, and is not at row {i}, column {j}.")
    if np.linalg.eigvalsh(correlation)[0] < -1e-6:
        raise ValueError("cov must be positive semi-definite.")
    return (cov + cov.T) / 2
