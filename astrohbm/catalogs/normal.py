"""Normal-distribution algebra for many small problems at once.

Matrices are nested lists of arrays, in JAX or NumPy. Written out like this, a few dimensions
compile to one loop over the objects, where batched LAPACK calls would be 100 times slower.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

LOG_2PI = float(np.log(2 * np.pi))
Vector = list[Any]
Matrix = list[list[Any]]


@jax.custom_jvp
def log_ndtr(z: Array) -> Array:
    """Return ln Φ(z), with full accuracy in the lower tail, at a third of JAX's cost."""
    far = z < -30
    r = 1 / jnp.minimum(z, -30.0)
    r2 = r * r
    mills = -r * (1 - r2 * (1 - 3 * r2 * (1 - 5 * r2 * (1 - 7 * r2)))) / np.sqrt(2 * np.pi)
    near = 0.5 * lax.erfc(-z / np.sqrt(2))
    return jnp.log(jnp.where(far, mills, near)) - jnp.where(far, 0.5 * z * z, 0.0)


@log_ndtr.defjvp
def _log_ndtr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), value = primals, log_ndtr(*primals)
    slope = jnp.where(z < -1e4, -z, jnp.exp(-0.5 * (z * z + LOG_2PI) - value))
    return value, slope * tangents[0]


def dot(u: Vector, v: Vector) -> Any:
    terms = [a * b for a, b in zip(u, v, strict=True)]
    return sum(terms[1:], terms[0])


class Factor:
    """The LDLᵀ factorisation of a symmetric matrix."""

    def __init__(self, matrix: Matrix) -> None:
        self.lower: Matrix = []
        self.pivots: Vector = []
        self.inverse: Vector = []
        for i, row in enumerate(matrix):
            scaled = self.reduce(row[:i])
            self.lower.append(
                [s * inverse for s, inverse in zip(scaled, self.inverse, strict=True)]
            )
            self.pivots.append(row[i] - dot(scaled, self.lower[i]) if i else row[i])
            self.inverse.append(1 / self.pivots[i])

    def reduce(self, vector: Vector) -> Vector:
        """Return L⁻¹ vector."""
        out: Vector = []
        for entry, row in zip(vector, self.lower, strict=False):
            out.append(entry - dot(row, out) if out else entry)
        return out

    def form(self, u: Vector, v: Vector) -> Any:
        """Return uᵀ M⁻¹ v."""
        weighted = [a * b for a, b in zip(self.reduce(u), self.inverse, strict=False)]
        return dot(weighted, self.reduce(v))


class Conditioned:
    """True values ξ ~ Normal(mean, cov), given `measured` ~ Normal(ξ, noise).

    `mean(u)` and `cov(u, v)` describe the projections u·ξ and v·ξ. Zero noise is exact.
    """

    def __init__(self, mean: Vector, cov: Matrix, measured: Vector, noise: Matrix) -> None:
        self._cov, self._noise, self._measured = cov, noise, measured
        total = [
            [a + b for a, b in zip(*rows, strict=True)] for rows in zip(cov, noise, strict=True)
        ]
        self.factor = Factor(total)
        self._offset = [x - m for x, m in zip(measured, mean, strict=True)]
        self.chi2 = self.factor.form(self._offset, self._offset)

    def mean(self, u: Vector) -> Any:
        pull = self.factor.form([dot(row, u) for row in self._noise], self._offset)
        return dot(u, self._measured) - pull

    def cov(self, u: Vector, v: Vector) -> Any:
        return self.factor.form([dot(r, u) for r in self._cov], [dot(r, v) for r in self._noise])


class Unconditioned:
    """The same interface for true values that were not measured."""

    def __init__(self, mean: Vector, cov: Matrix) -> None:
        self._mean, self._cov = mean, cov

    def mean(self, u: Vector) -> Any:
        return dot(u, self._mean)

    def cov(self, u: Vector, v: Vector) -> Any:
        return dot(u, [dot(row, v) for row in self._cov])


class Residuals(NamedTuple):
    """Correlated normal `offset`s of zero mean, whose precision is `root` diag(`weight`) `root`ᵀ.

    `log_prob` and `cdf` are each object's given all of the others. Those whose rows are listed in
    `held`, which may be padded with -1, are instead given only the objects that are not.
    """

    offset: Any
    root: Any
    weight: Any = 1.0

    def log_prob(self, held: Any = None) -> Array:
        z, precision = self._standard(held)
        return -0.5 * (z * z - jnp.log(precision) + LOG_2PI)

    def cdf(self, held: Any = None) -> Array:
        return jnp.exp(log_ndtr(self._standard(held)[0]))

    def log_held(self, held: Any) -> Array:
        """Return the joint log density of the `held` objects, given the rest."""
        factor, pull = self._held(held)
        white = solve_triangular(factor, pull, lower=True)
        return jnp.log(jnp.diag(factor)).sum() - 0.5 * (white @ white + (held >= 0).sum() * LOG_2PI)

    @property
    def _pull(self) -> Array:
        return jnp.asarray(self.root @ (self.weight * (self.offset @ self.root)))

    def _held(self, held: Any) -> tuple[Array, Array]:
        """Return the Cholesky factor of the held objects' precision, and their pull."""
        rows = jnp.asarray(self.root)[held] * (held >= 0)[:, None]
        precision = rows * self.weight @ rows.T + jnp.diag(1.0 * (held < 0))
        return jnp.linalg.cholesky(precision), self._pull[held] * (held >= 0)

    def _standard(self, held: Any) -> tuple[Array, Array]:
        precision = jnp.sum(self.root**2 * self.weight, axis=1)
        shift = self._pull / precision
        if held is not None:
            (factor, pull), rows = self._held(held), jnp.where(held < 0, len(shift), held)
            cov = cho_solve((factor, True), np.eye(len(held)))
            shift = shift.at[rows].set(cov @ pull, mode="drop")
            precision = precision.at[rows].set(1 / jnp.diag(cov), mode="drop")
        return shift * jnp.sqrt(precision), precision
