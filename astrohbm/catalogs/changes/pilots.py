"""Rough segmentations in NumPy, which settle once what the exact sums must hold fixed.

They give every knot the same prior weight: the knots gather where the rates are.
"""

from typing import Any, NamedTuple

import numpy as np

from .segment_sums import TINY

Groups = tuple[tuple[int, ...], ...]

SLOTS = (10, 16, 26, 42, 68, 110, 178, 288)  # by level
SLOTS_PER_PASS = 3
OWN = 0.1  # changes in one band, per shared change
POWER = 0.4  # on a pair's weight in the cost of merging it, since later bins may revive light slots
MAX_GROUPS = 11  # every one that four bands have
MAX_TRIED = 32
GAIN = 1.0  # in ln L, that earns a group its place. One too many costs only time


class Merges(NamedTuple):
    """The slot that is freed for a change, and the one that takes it in."""

    freed: Any
    kept: Any


class Plan(NamedTuple):
    """What happens to the slots on the way into each bin."""

    shared: Merges  # (bin,), for a change in every band
    grouped: Merges | None  # (bin, pass)
    parents: Any  # (bin, pass, slot): those that the pass's change may follow


def smoothed(likelihood: np.ndarray, chance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one band's probability of a change at each inner edge, and of each (bin, knot)."""
    before, after = np.empty((2, *likelihood.shape))
    law = 1 / likelihood.shape[1]
    for out, terms, chances in (
        (before, likelihood, chance),
        (after[::-1], likelihood[::-1], chance[::-1]),
    ):
        out[0] = law
        for i, p in enumerate(chances):
            seen = out[i] * terms[i]
            out[i + 1] = seen * ((1 - p) / seen.sum()) + p * law
    later = likelihood * after
    total = (before * later).sum(axis=1)
    return chance * later[1:].mean(axis=1) / total[1:], before * later / total[:, None]


def groups_seen(likelihood: np.ndarray, lapse: np.ndarray) -> Groups:
    """Return the sets of bands, short of all, that seem to change together."""
    bands = likelihood.shape[1]
    if bands < 3:
        return ()
    changes, lifts = np.empty((2, len(lapse) - 1, bands))
    for band in range(bands):
        count = np.sqrt(len(lapse))
        for _ in range(3):
            chance = np.clip(count * lapse[1:] / lapse.sum(), 1e-12, 0.5)
            changes[:, band] = smoothed(likelihood[:, band], chance)[0]
            count = 1 + changes[:, band].sum()
        lifts[:, band] = np.maximum(changes[:, band] / chance, 1e-12)
    weight = changes.max(axis=1)
    weight, lifts = weight[weight > 0.01], lifts[weight > 0.01]

    def height(kinds: list[tuple[int, ...]]) -> float:
        """Return the greatest ln L of the changes as a mixture of these kinds, by EM."""
        terms = np.column_stack([lifts[:, kind].prod(axis=1) for kind in kinds])
        shares = np.full(len(kinds), 1 / len(kinds))
        for _ in range(50):
            shares *= (weight / (terms @ shares)) @ terms / weight.sum()
        return weight @ np.log(terms @ shares)

    patterns, index = np.unique(np.vstack([lifts > 1, lifts > 5]), axis=0, return_inverse=True)
    patterns = patterns[np.argsort(-np.bincount(index.ravel(), np.tile(weight, 2)), kind="stable")]
    tried = [tuple(np.flatnonzero(row).tolist()) for row in patterns if 1 < row.sum() < bands]
    usual, found = [*((band,) for band in range(bands)), tuple(range(bands))], list[Any]()
    while tried and len(found) < MAX_GROUPS:
        heights = [height([*usual, *found, kind]) for kind in tried[:MAX_TRIED]]
        if max(heights) < height(usual + found) + GAIN:
            break
        found.append(tried.pop(np.argmax(heights)))
    return tuple(sorted(found))


def passes(groups: Groups, bands: int, level: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the group of each pass over the slots, and its bands as a mask.

    A pass pools its parents, and so loses any correlation between the bands that stay. If two or
    more stay, each level gives one more parent a pass to itself.
    """
    counts = [1 + level * (bands - len(group) > 1) for group in groups]
    index = np.repeat(np.arange(len(groups)), counts)
    return index, np.array([np.isin(range(bands), groups[i]) for i in index])


def slots(groups: Groups, bands: int, level: int, bins: int) -> int:
    count = len(passes(groups, bands, level)[0])
    return min(SLOTS[level], bins * (1 + count) + 1) + SLOTS_PER_PASS * count


def plans(likelihood: np.ndarray, lapse: np.ndarray, groups: Groups) -> list[Plan]:
    """Return the `Plan` of every level. Being fixed, it leaves ln L smooth in the parameters."""
    shared = np.clip(np.sqrt(len(lapse)) * lapse / lapse.sum(), 1e-12, 0.5) / (1 + len(groups))
    return [_plan(likelihood, shared, groups, level) for level in range(len(SLOTS))]


def _plan(likelihood: np.ndarray, shared: np.ndarray, groups: Groups, level: int) -> Plan:
    bins, bands, knots = likelihood.shape
    size, (index, inside) = slots(groups, bands, level, bins), passes(groups, bands, level)
    if size > bins and not groups:
        return Plan(Merges(np.arange(bins), np.arange(bins) + 1), None, None)
    state, everyone = _Slots(size, bands, knots), np.ones(size, bool)
    merges = np.zeros((2, bins, len(index) + 1), int)
    parents = np.zeros((bins, len(index), size), bool)
    for i, (terms, chance) in enumerate(zip(likelihood, shared, strict=True)):
        for j, group in enumerate(index):
            if not j or group != index[j - 1]:
                waiting = everyone.copy()
            freed, _ = merges[:, i, j] = state.merge(waiting)
            waiting[freed] = False
            last = j + 1 == len(index) or group != index[j + 1]
            parents[i, j] = waiting & (
                last | (np.arange(size) == np.argmax(state.weight * waiting))
            )
            state.change(freed, group, chance, parents[i, j], inside[j])
            waiting &= ~parents[i, j]
        freed, _ = merges[:, i, -1] = state.merge(everyone)
        state.change(freed, len(groups), chance, everyone, None)
        state.observe(terms, OWN * chance)
    grouped = (Merges(*merges[..., :-1]), parents) if groups else (None, None)
    return Plan(Merges(*merges[..., -1]), *grouped)


class _Slots:
    """The recursion's state. `order` lists the slots by the kind of their change, then its time."""

    def __init__(self, size: int, bands: int, knots: int) -> None:
        self.law, self.order, self.kinds = 1 / knots, list(range(size)), [0] * size
        self.rates, self.weight = np.full((size, bands, knots), self.law), np.full(size, TINY)
        self.roots = np.sqrt(self.rates)

    def merge(self, side: np.ndarray) -> tuple[int, int]:
        """Merge the neighbours on one `side` whose differences correlate the bands least."""
        order, weight, rates = np.array(self.order), self.weight, self.rates
        older, newer, root = order[:-1], order[1:], self.roots[order]
        apart = np.sqrt(np.maximum(1 - np.einsum("sbn,sbn->sb", root[:-1], root[1:]), 0) + 1e-12)
        pairs = apart.sum(axis=1) ** 2 - (apart**2).sum(axis=1)
        cost = pairs / (1 / weight[older] + 1 / weight[newer]) ** POWER
        i = int(np.argmin(np.where(side[older] == side[newer], cost, np.inf)))
        kept, freed, _ = self.order[i], self.order.pop(i + 1), self.kinds.pop(i + 1)
        weight[kept] += weight[freed]
        rates[kept] += weight[freed] / weight[kept] * (rates[freed] - rates[kept])
        self.roots[kept] = np.sqrt(np.maximum(rates[kept], 0))
        return freed, kept

    def change(self, slot: int, kind: int, chance: float, parents: Any, inside: Any) -> None:
        """Fill a freed slot with a change in the bands that are `inside`, or else in all."""
        place = np.searchsorted(self.kinds, kind, side="right")
        self.order.insert(place, slot)
        self.kinds.insert(place, kind)
        share, rates = self.weight * parents, self.law
        if inside is not None:
            pooled = np.tensordot(share / share.sum(), self.rates, 1)
            rates, chance_of_slot = np.where(inside[:, None], rates, pooled), chance * share.sum()
        else:
            chance_of_slot = chance
        self.weight -= chance * share
        self.rates[slot], self.weight[slot] = rates, chance_of_slot + TINY
        self.roots[slot] = np.sqrt(np.maximum(rates, 0))

    def observe(self, terms: np.ndarray, own: float) -> None:
        self.rates += own * self.law
        self.rates *= terms
        totals = self.rates.sum(axis=-1)
        self.rates /= totals[..., None]
        np.sqrt(self.rates, out=self.roots)
        weight = np.log(self.weight) + np.log(totals).sum(axis=-1)
        weight = np.exp(weight - weight.max()) + TINY
        self.weight = weight / weight.sum()
