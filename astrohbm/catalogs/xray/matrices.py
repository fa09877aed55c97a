"""A response as matrices that are quick to multiply by: thinned, and without their zeros."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .energy_bins import EnergyBins

NODES = 384  # energies at which the coarsest copy of the response is held
ROWS = 2  # channels at which a copy is held, for each of its energies
COPIES = 4
TILE = 32
TILE_COST = 2  # of an element in a tile, over that of one in a dense matrix
MAX_ELEMENTS = 2**27  # as held, in tiles or whole
PARTS = "data", "indices", "indptr"


class Tiles(NamedTuple):
    """The squares of a matrix that are not all zero, in order of row."""

    values: Any
    row: Any
    column: Any


class Matrix(NamedTuple):
    """A response. If it is thinned, each bin's photons are shared between two of its energies.

    Each channel's rate may likewise be a sum of two of its `rows`, with `weights`.
    """

    values: Any  # dense, or `Tiles`
    index: Any = None
    share: Any = None
    rows: Any = None
    weights: Any = None

    def fold(self, rate: Array, channels: int) -> Array:
        """Return the rate in each channel, from that in each energy bin."""
        tiled = isinstance(self.values, Tiles)
        if self.index is not None:
            size = len(rate) if tiled else self.values.shape[1]
            parts = jnp.stack([rate * (1 - self.share), rate * self.share], axis=-1)
            sums = jax.ops.segment_sum(parts, self.index, size, True)
            rate = sums[:, 0] + jnp.roll(sums[:, 1], 1)
        if self.rows is not None:
            return (self.weights * (self.values @ rate)[self.rows]).sum(axis=0)
        if not tiled:
            return self.values @ rate
        values, row, column = self.values
        rate = jnp.pad(rate, (0, -len(rate) % TILE)).reshape(-1, TILE)
        parts = jnp.einsum("tij,tj->ti", values, rate[column])
        return jax.ops.segment_sum(parts, row, -(-channels // TILE), True).ravel()[:channels]


def checked(response: Any, shape: tuple[int, int]) -> Any:
    """Return a dense or sparse response, or the saved `PARTS` of one, as a `csr_array`."""
    from scipy import sparse

    if isinstance(response, Mapping):
        response = sparse.csr_array(tuple(response[part] for part in PARTS), shape=shape)
        response.check_format()
    if np.shape(response) != shape:
        raise ValueError(f"response has shape {np.shape(response)}; it needs {shape}.")
    if not sparse.issparse(response):
        response = np.ma.filled(np.ma.asarray(response, float), np.nan)
    response = sparse.csr_array(response, dtype=float, copy=True)
    response.sum_duplicates()
    if not np.all((response.data >= 0) & (response.data < np.inf)):
        raise ValueError("response must be finite, unmasked and not negative.")
    return response


def copies(response: Any, bins: EnergyBins, area: np.ndarray, energy: np.ndarray) -> list[Matrix]:
    """Return ever finer copies of a response whose channels lie at `energy`, and then all of it.

    Each is exact for a power law of index 2.
    """
    from scipy.sparse import csr_array

    root, found, whole = np.sqrt(bins.centre), [], _packed(response)
    weight = np.maximum(area, 1e-9 * area.max()) * (1 / bins.low - 1 / bins.high)
    for size in NODES << np.arange(COPIES):
        if 1.5 * size > len(root):
            break
        place = (root - root[0]) / (root[-1] - root[0]) * (size - 1)
        index = np.minimum(place.astype(int), size - 2)
        share, rows = place - index, np.tile(np.arange(len(root)), 2)
        parts = np.concatenate([weight * (1 - share), weight * share])
        nodes = np.append(index, index + 1)
        parts /= np.maximum(np.bincount(nodes, parts), 1e-300)[nodes]
        thinned = _packed(response @ csr_array((parts, (rows, nodes)), shape=(len(root), size)))
        # A narrow response gains little, and shows every edge that a thinned one would blur.
        if isinstance(whole, Tiles) and 4 * _cost(thinned) > _cost(whole):
            break
        copy = Matrix(thinned, index, share)
        if not isinstance(thinned, Tiles) and 1.5 * ROWS * size < len(energy):
            copy = _with_fewer_rows(copy, int(ROWS * size), np.sqrt(energy), response @ weight)
        found.append(copy)
    return [*found, Matrix(whole)]


def _with_fewer_rows(matrix: Matrix, size: int, root: np.ndarray, usual: np.ndarray) -> Matrix:
    """Keep `size` channels, and interpolate between them each rate over its `usual` value."""
    live = np.flatnonzero(usual > 1e-100 * usual.max())
    live = live[np.argsort(root[live], kind="stable")]
    kept = live[np.searchsorted(root[live], np.linspace(root[live[0]], root[live[-1]], size))]
    below = (np.searchsorted(root[kept], root, side="right") - 1).clip(0, size - 2)
    rows = np.stack([below, below + 1])
    low, high = root[kept][rows]
    share = ((root - low) / np.maximum(high - low, 1e-100)).clip(0, 1)
    weights = usual * np.stack([1 - share, share]) / usual[kept][rows]
    return matrix._replace(values=matrix.values[kept], rows=rows, weights=weights)


def _packed(matrix: Any) -> Any:
    """Return a sparse matrix as `Tiles`, unless it is quicker dense."""
    entries, across = matrix.tocoo(), -(-matrix.shape[1] // TILE)
    square = (entries.row // TILE).astype(int) * across + entries.col // TILE
    used = np.unique(square[np.diff(square, prepend=-1) != 0])
    whole, tiled = matrix.shape[0] * matrix.shape[1], len(used) * TILE**2
    if min(whole, tiled) > MAX_ELEMENTS:
        raise ValueError(
            f"The response needs {min(whole, tiled):,} elements, and the limit is "
            f"{MAX_ELEMENTS:,}. Narrow the band."
        )
    if whole <= min(2 * TILE_COST * tiled, MAX_ELEMENTS):
        return matrix.toarray()
    values = np.zeros((len(used), TILE, TILE))
    values[np.searchsorted(used, square), entries.row % TILE, entries.col % TILE] = entries.data
    return Tiles(values, *np.divmod(used, across))


def _cost(values: Any) -> int:
    return TILE_COST * values.values.size if isinstance(values, Tiles) else values.size
