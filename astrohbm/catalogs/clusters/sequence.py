"""The density of members in the colour-magnitude diagram, with their masses integrated out.

An isochrone is a chain of straight segments, and so is the curve of its binaries at each mass
ratio. A Gaussian integrates along a segment in closed form, however small the errors are.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import roots_jacobi

from . import segments, sweep

MASS_WIDTH = 0.677 * np.log(10)  # of the log-normal mass function in ln mass, as in BASE-9
LAW_COLOURS = (-0.06, 2.5)  # within which the Gaia extinction law was fitted
FADING = 5.0  # mag per e-fold of mass, for companions below the grid
PER_MAG = 0.4 * np.log(10)
TINY = 1e-200
GROUPS = 4  # which divides every count of mass ratios


class Sequence(NamedTuple):
    """The parameters that set the members' photometry."""

    isochrones: Any
    log_age: Any
    metallicity: Any
    distance: Any
    extinction: Any
    binary_fraction: Any
    mass_index: Any
    scatter: Any
    stray_fraction: Any
    mag_offset: Any = 0.0
    colour_offset: Any = 0.0

    def track(self) -> tuple[Array, Array]:
        """Return ln mass and the three apparent magnitudes at each node."""
        grid = self.isochrones
        table = _between(grid.ages, grid.table, self.log_age)
        table = _between(grid.metallicities, table, self.metallicity)
        x, a = jnp.clip(table[2] - table[3], *LAW_COLOURS), self.extinction
        powers = 1, x, x**2, x**3, a, a**2, a**3, x * a, x**2 * a, x * a**2
        ratio = sum(grid.law[:, i, None] * power for i, power in enumerate(powers))
        shift = 5 * jnp.log10(self.distance / 10) + self.mag_offset
        shift = shift + self.colour_offset * np.array([[0.0], [0.5], [-0.5]])
        return table[0], table[1:] + shift + a * ratio

    def colour_at(self, centre: Any, width: Any) -> Array:
        """Return the colour at one magnitude, of a line fitted to the main sequence about it."""
        log_mass, (mag, blue, red) = self.track()
        x, y = ((a[1:] + a[:-1]) / 2 for a in (mag - centre, blue - red))
        weight = jnp.diff(log_mass) / (1 + (x / width) ** 2 / 8) ** 4
        count, a, b, aa, ab = (weight * jnp.stack([x**0, x, y, x * x, x * y])).sum(axis=1)
        return (b * aa - a * ab) / (count * aa - a * a + TINY)

    def loci(self, ratios: int, limit: Any, limit_err: Any) -> "Loci":
        """Return the curves of single stars and of binaries, for a catalog cut at `limit`."""
        log_mass, bands = lax.optimization_barrier(self.track())
        share: Any
        ratio, share = mass_ratios(ratios)
        wanted = log_mass + np.log(ratio)[:, None]
        index = jnp.clip(_count_below(log_mass, wanted) - 1, 0, len(log_mass) - 2)
        slopes = jnp.diff(bands) / (jnp.diff(log_mass) + 1e-9)
        below = jnp.vstack([log_mass[:-1], bands[:, :-1], slopes]).T[index]
        start, value, slope = jnp.split(jnp.moveaxis(below, -1, 0), [1, 4])
        companion = value + jnp.where(wanted < start, -FADING, slope) * (wanted - start)
        light = jnp.log1p(jnp.exp(PER_MAG * (bands[:, None] - companion))) / PER_MAG
        mag, blue, red = bands[:, None] - jnp.pad(light, ((0, 0), (1, 0), (0, 0)))
        mag, colour = lax.optimization_barrier((mag, blue - red))

        middle = (log_mass[1:] + log_mass[:-1]) / 2
        stars = jnp.exp((self.mass_index + 1) * middle - middle**2 / (2 * MASS_WIDTH**2))
        share = jnp.append(1 - self.binary_fraction, self.binary_fraction * share)
        weight = share[:, None] * stars * jnp.diff(log_mass)
        kept = segments.mean_cdf((limit - mag) / jnp.sqrt(limit_err**2 + self.scatter**2))
        # If nearly nothing passes the limit, rounding must not pass for a density.
        total = (weight * kept).sum() + 1e-9 * weight.sum()
        return Loci(log_mass, mag, colour, lax.optimization_barrier(weight / total))


class Stars(NamedTuple):
    """Measured magnitudes and colours, and their variances with any scatter included."""

    mag: Any
    colour: Any
    mag_variance: Any
    colour_variance: Any
    covariance: Any

    def widened(self, scatter: Any) -> "Stars":
        return self._replace(
            mag_variance=self.mag_variance + scatter**2,
            colour_variance=self.colour_variance + scatter**2,
        )

    def grouped(self) -> tuple[Array, Array]:
        """Return the groups of stars that `sweep` takes, and each star's peak density."""
        slope = self.covariance / self.mag_variance
        down = lax.rsqrt(self.mag_variance)
        across = lax.rsqrt(self.colour_variance - slope * self.covariance)
        rows = jnp.stack([self.mag, self.colour, down, across, slope * across / down], axis=-1)
        padding = jnp.broadcast_to(lax.stop_gradient(rows[-1]), (-len(rows) % sweep.GROUP, 5))
        return jnp.vstack([rows, padding]).reshape(-1, sweep.GROUP, 5), across * down / (2 * np.pi)

    def take(self, rows: Any) -> "Stars":
        return Stars(*(column[rows] for column in self))


class Loci(NamedTuple):
    """`mag` and `colour` by curve and node, and each segment's `weight` among detected stars."""

    log_mass: Array
    mag: Array
    colour: Array
    weight: Array

    def density(self, stars: Stars) -> Array:
        """Return the density of each star's photometry. It is fastest in order of magnitude."""
        grouped, scale = stars.grouped()
        return jnp.maximum(sweep.density(self._table(), grouped).ravel()[: len(scale)], 0) * scale

    def masses(self, stars: Stars) -> Array:
        """Return the weight, mean and variance of log10 mass for single stars, and for binaries.

        The binaries are in `GROUPS` ranges of mass ratio, along the second axis.
        """

        def moments(batch: sweep.Batch) -> Array:
            weight = jnp.maximum(batch.terms(), 0).astype(float)
            place, spread = lax.optimization_barrier(segments.places(*batch.whitened()))
            start, step = (column.astype(float) for column in batch.table[5:])
            x = start + step * place
            sums = jnp.stack([weight * v for v in (1, x, x**2 + step**2 * spread)])
            binaries = sums[:, 1:].reshape(3, GROUPS, -1, *x.shape[1:]).sum(axis=2)
            return jnp.concatenate([sums[:, :1], binaries], axis=1)

        log_mass = jnp.broadcast_to(self.log_mass / np.log(10), self.mag.shape)
        table = self._table(log_mass[:, :-1], jnp.diff(log_mass))
        sums = sweep.total(moments, (GROUPS + 1, 3), table, stars.grouped()[0])
        share, mean, square = sums.reshape(-1, GROUPS + 1, 3)[: len(stars.mag)].T + TINY
        variance = jnp.maximum(square / share - (mean / share) ** 2, 1e-12)
        return jnp.stack([share / share.sum(axis=0), mean / share, variance])

    def _table(self, *extras: Array) -> Array:
        starts, steps = [a[:, :-1] for a in self[1:3]], [jnp.diff(a) for a in self[1:3]]
        return jnp.stack([*starts, *steps, self.weight, *extras], axis=-1)

    def sample(self, key: Array, stars: Stars, limit: Any) -> Array:
        """Draw a measured magnitude and colour with each star's errors; NaN if none passes."""
        sd = jnp.sqrt(stars.mag_variance)
        lean = stars.covariance / sd
        ends = jnp.stack([jnp.stack([a[:, :-1], a[:, 1:]]).reshape(2, -1) for a in self[1:3]])
        chance = self.weight.ravel() * (ends[0].min(axis=0) < limit + 5 * jnp.quantile(sd, 0.99))
        cumulative = jnp.cumsum(chance)

        def attempt(state: Any) -> Any:
            count, found = state
            u = jax.random.uniform(jax.random.fold_in(key, count), (4, len(sd)), minval=1e-16)
            start, end = ends[..., jnp.searchsorted(cumulative, u[0] * cumulative[-1])].swapaxes(
                0, 1
            )
            a, b = jax.scipy.special.ndtri(u[2:])
            noise = jnp.stack([sd * a, lean * a + jnp.sqrt(stars.colour_variance - lean**2) * b])
            new = start + u[1] * (end - start) + noise
            return count + 1, jnp.where(jnp.isnan(found) & (new[0] < limit), new, found)

        def unfinished(state: Any) -> Array:
            return (state[0] < 200) & jnp.isnan(state[1]).any()

        return lax.while_loop(unfinished, attempt, (0, jnp.full((2, len(sd)), jnp.nan)))[1]


def mass_ratios(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a Gauss rule for uniform ratios q. It is in q³, which a companion's light follows."""
    nodes, weights = roots_jacobi(count, 0, -2 / 3)
    return np.cbrt((nodes + 1) / 2), weights / weights.sum()


def _count_below(rising: Array, values: Array) -> Array:
    return jnp.searchsorted(*lax.stop_gradient((rising, values)), method="scan_unrolled")


def _between(axis: Any, table: Any, value: Any) -> Array:
    """Interpolate linearly along the first axis of `table`."""
    if len(axis) == 1:
        return table[0]
    index = jnp.sum(axis[1:-1] <= value)
    (left, right), (low, high) = (lax.dynamic_slice_in_dim(a, index, 2) for a in (axis, table))
    return low + (value - left) / (right - left) * (high - low)
