"""Field stars, as a Gaussian mixture that is fitted once, beside the cluster.

The coordinates are (pmra, pmdec, parallax) and, with photometry, (a normal score of the
magnitude, colour). Within a component the two sets are independent. Stars are on the last axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from ..normal import LOG_2PI, Factor, Matrix, Vector

MAX_COMPONENTS = 16
BLOCKS = (range(3), range(3, 5))


class Depth(NamedTuple):
    """Turns magnitudes into scores that are unit normal if counts rise exponentially to `limit`."""

    limit: Any
    scale: Any

    def score(self, mag: Any, xp: Any = np) -> tuple[Any, Any]:
        """Return the scores, and the logarithm of their derivative."""
        log_cdf = xp.clip((mag - self.limit) / self.scale, -600, -1e-5)
        score = (scipy if xp is np else jax.scipy).special.ndtri(xp.exp(log_cdf))
        return score, log_cdf - xp.log(self.scale) + (score**2 + LOG_2PI) / 2

    def mag(self, score: Any) -> Any:
        return self.limit + self.scale * jax.scipy.special.log_ndtr(score)


class Mixture(NamedTuple):
    weight: Any
    mean: Any  # (component, D)
    cov: Any  # (component, D, D)

    def log_terms(self, x: Any, noise: Any, blocks: Any, xp: Any = np) -> Any:
        """Return ln(weight × density) by component and star, over these `blocks` of `x`."""
        total = xp.log(xp.maximum(self.weight, 1e-300))[:, None]
        for block in blocks:
            total = total + log_normal(*self.residuals(x, noise, block), xp)
        return total

    def residuals(self, x: Any, noise: Any, block: range) -> tuple[Vector, Matrix]:
        lower = {
            (i, j): self.cov[:, i, j, None] + noise[i, j] for i in block for j in block if j <= i
        }
        total = [[lower[max(i, j), min(i, j)] for j in block] for i in block]
        return [x[i] - self.mean[:, i, None] for i in block], total

    def true_parallax(self, x: Any, noise: Any, share: Any, xp: Any) -> tuple[Any, Any]:
        """Return its mean and variance for each star, given each component's `share`."""
        offset, total = self.residuals(x, noise, BLOCKS[0])
        factor, row = Factor(total), list(noise[2, :3])
        shift = -factor.form(row, offset)
        mean = (share * shift).sum(axis=0)
        spread = xp.maximum(row[2] - factor.form(row, row), 0) + (shift - mean) ** 2
        return x[2] + mean, (share * spread).sum(axis=0)

    def padded(self) -> "Mixture":
        """Add components of no weight, so that every field runs the same compiled code."""
        index = np.minimum(np.arange(MAX_COMPONENTS), len(self.weight) - 1)
        weight = np.pad(self.weight, (0, MAX_COMPONENTS - len(self.weight)))
        return Mixture(weight, self.mean[index], self.cov[index])


def log_normal(offset: Vector, cov: Matrix, xp: Any) -> Any:
    factor, volume = Factor(cov), 1.0
    for pivot in factor.pivots:
        volume = volume * pivot
    return -0.5 * (factor.form(offset, offset) + xp.log(volume) + len(offset) * LOG_2PI)


def sample_mixture(key: Any, mixture: Mixture, count: int) -> Any:
    """Return true values, of shape (D, star)."""
    pick, scatter = jax.random.split(key)
    index = jax.random.choice(pick, len(mixture.weight), (count,), p=mixture.weight)
    z = jax.random.normal(scatter, (count, 1, mixture.mean.shape[1]))
    return (
        jnp.asarray(mixture.mean)[index] + (jnp.linalg.cholesky(mixture.cov)[index] * z).sum(-1)
    ).T
