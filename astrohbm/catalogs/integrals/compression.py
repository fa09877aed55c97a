"""A few weighted rows that give the same total ln L as a whole catalog.

An object's ln L is a smooth function of a few features, such as its value and error. Within a
small cell of features it is nearly a polynomial, so any rows whose weighted moments match the
cell's give the same sum. Positive weights exist for as many rows as there are moments
(Carathéodory's theorem), and they keep the result a proper likelihood for any parameters.
"""

import heapq
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

DEGREES = (7, 5, 4, 3, 3)  # of the polynomials, by the number of features that vary
LEVELS = 6
CHEAP = 6000  # evaluations of a density, which are not worth saving
CANDIDATES = 12  # rows tried per moment
ROWS_AT_ONCE = 2**16


class Subset(NamedTuple):
    rows: np.ndarray
    weight: np.ndarray


def compress(
    features: list[np.ndarray] | None, count: int, cost: float, kinks: int = 0
) -> list[Subset]:
    """Return subsets that double in size; beyond the last, all rows are needed.

    Their sizes depend only on `count`, on how many features vary, and on the `cost` of a row, in
    evaluations of a density. No cell spans a whole number of the first feature below `kinks`.
    """
    if features is None:
        return []
    varying = [np.asarray(f) for f in features if np.size(f) > 1 and f.min() < f.max()]
    smooth = [f for f in varying if f.dtype != bool]
    if len(smooth) > len(DEGREES):
        return []
    points = np.array(smooth or [np.zeros(count)])
    powers = [
        p for p in itertools.product(range(DEGREES[len(points) - 1] + 1), repeat=len(points))
        if sum(p) <= DEGREES[len(points) - 1]
    ]  # fmt: skip
    first = math.ceil(max(1.1 * count**0.22 * len(points) ** 0.5, CHEAP / cost / len(powers)))
    first += kinks
    counts = [first << level for level in range(LEVELS)]
    counts = [
        cells
        for i, cells in enumerate(counts)
        if cells * len(powers) * (2 if i < 2 else 24) < count
    ]
    if not counts:
        return []
    kinds = sum(
        (f.astype(int) << i for i, f in enumerate(f for f in varying if f.dtype == bool)),
        np.clip(features[0], 0, kinks).astype(int) if kinks else np.zeros(count, int),
    )
    roots = [np.flatnonzero(kinds == kind) for kind in np.flatnonzero(np.bincount(kinds))]
    if len(roots) > first:
        return []
    cells, parents = _split(points, roots, counts[-1], len(powers))
    # Merging cells in the reverse order of their splits carries the moments to each coarser level.
    kept = {number: Subset(rows, np.ones(len(rows))) for number, rows in cells.items()}
    subsets = []
    for wanted in counts[::-1]:
        while len(kept) > wanted:
            parent, children = parents.pop()
            kept[parent] = Subset(*map(np.concatenate, zip(*map(kept.pop, children), strict=True)))
        kept = {number: _recombine(points, cell, np.array(powers)) for number, cell in kept.items()}
        index, weight = map(np.concatenate, zip(*kept.values(), strict=True))
        padding = (0, wanted * len(powers) - len(index))
        subsets.append(Subset(np.pad(index, padding, "edge"), np.pad(weight, padding)))
    return subsets[::-1]


def _split(
    points: np.ndarray, roots: list[np.ndarray], wanted: int, moments: int
) -> tuple[dict[int, np.ndarray], list[Any]]:
    """Halve the cell that a polynomial would fit worst, until there are `wanted` cells."""
    cells: dict[int, np.ndarray] = {}
    queue: list[Any] = []
    parents, numbers = [], itertools.count()

    def add(rows: np.ndarray, own: np.ndarray) -> int:
        number = next(numbers)
        cells[number], low, high = rows, own.min(axis=1), own.max(axis=1)
        widest = np.argmax(high - low)
        if (
            len(rows) > moments
            and low[widest] < (middle := (low + high)[widest] / 2) < high[widest]
        ):
            need = len(rows) * (high - low)[widest] ** 3
            heapq.heappush(queue, (-need, number, own, own[widest] < middle))
        return number

    for rows in roots:
        add(rows, points[:, rows])
    while queue and len(cells) < wanted:
        _, number, own, below = heapq.heappop(queue)
        rows = cells.pop(number)
        parents.append(
            (number, [add(rows[side], own.compress(side, 1)) for side in (below, ~below)])
        )
    return cells, parents


def _recombine(points: np.ndarray, cell: Subset, powers: np.ndarray) -> Subset:
    """Return at most one row per moment, with positive weights that keep the cell's moments."""
    from scipy.optimize import nnls

    count = len(cell.rows)
    if count <= len(powers):
        return cell
    own = points[:, cell.rows]
    low, high = own.min(axis=1, keepdims=True), own.max(axis=1, keepdims=True)
    own = (2 * own - low - high) / np.where(high > low, high - low, 1)

    def basis(rows: Any) -> np.ndarray:
        lines = np.polynomial.legendre.legvander(own[:, rows], powers.max()).transpose(0, 2, 1)
        return math.prod(line[power] for line, power in zip(lines, powers.T, strict=True))  # type: ignore[return-value]

    pieces = [slice(i, i + ROWS_AT_ONCE) for i in range(0, count, ROWS_AT_ONCE)]
    total = cell.weight.sum()
    moments = sum(basis(piece) @ cell.weight[piece] for piece in pieces) / total
    tried = np.unique(np.linspace(0, count - 1, CANDIDATES * len(powers)).astype(int))
    tried = np.union1d(tried, [own.argmin(axis=1), own.argmax(axis=1)])
    for _ in range(30):
        weight, miss = nnls(matrix := basis(tried), moments, maxiter=100 * len(powers))
        if miss < 1e-10 or len(tried) == count:
            break
        # Bring in the rows that would most reduce what is left.
        gain = np.concatenate([(moments - matrix @ weight) @ basis(piece) for piece in pieces])
        tried = np.union1d(tried, np.argpartition(-gain, len(powers))[: len(powers)])
    used = np.argsort(-weight)[: min(len(powers), np.count_nonzero(weight))]
    return Subset(cell.rows[tried[used]], weight[used] * total)
