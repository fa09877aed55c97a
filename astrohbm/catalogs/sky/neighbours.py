"""Each source of one catalog with its candidate counterparts in the others."""

import copy
import numbers
import zlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from ..._math import bucket
from ...tables import list_rows
from ..base import Catalog
from . import geometry, search
from .counterparts import NODES, RINGS, Counterparts, pair_density, ring_fractions
from .geometry import ARCSEC, DEGREE, LEAST_VARIANCE, Points
from .kinds import classify
from .merging import merged
from .objects import Objects, link
from .positions import SkyPositions

MAX_OTHERS = 4
MAX_BINS = 30
SIDES: Any = "left", "right"
WIDE = 0.1 * DEGREE  # below this error, the sphere changes a density by under 1e-4 within 5 sd


class SkyNeighbours(Catalog):
    """The sources of `primary`, each with the entries of `others` that could be its counterpart.

    Parameters
    ----------
    primary : SkyPositions
        The sources whose counterparts are wanted.
    others : SkyPositions, or a list or dict of up to 4
        The keys of a dict name the catalogs in the results.
    bins : int, optional
        The number of magnitude bins: 6 for one other catalog, and 3 for more.
    reach : float
        The search radius, in standard deviations of each pair's separation. It grows by itself
        if the nearest neighbours show that the errors are understated.
    independent : bool
        Take unrelated entries of different `others` never to be the same object, as NWAY does.

    Attributes
    ----------
    kinds : list of str
        The kinds of counterpart, by catalogs and magnitude, that `shares` runs over.
    observed : array, shape (source, 4)
        The distance to the first other catalog's nearest entry, in search radii and at most 1.
        A simulation adds the counterpart's offset along the error's axes, and its kind from 1.
        The likelihood reads every candidate, which only `with_observed` can replace.
    """

    traced = ("observed", "pairs", "merged", "busy", "rings", "sources", "nodes", "in_first")
    coupled = True
    static = ("wide",)

    def __init__(
        self,
        primary: SkyPositions,
        others: Any,
        *,
        bins: int | None = None,
        reach: float = 6.0,
        independent: bool = False,
    ) -> None:
        self.primary, self.others = primary, _named(primary, others)
        _require_options(bins, reach, independent)
        self.options: Any = {"bins": bins, "reach": reach, "independent": independent}
        self.columns = copy.copy(primary.columns)
        self.columns.notes = notes = list(primary.columns.notes)
        sources = primary.points()
        objects, near, first, pilot = self._survey(sources, reach, independent)
        i, j = search.pairs_within(sources, objects.points, pilot, reach)
        ours, theirs = sources[i], objects.points[j]
        elliptical = sources.elliptical or objects.points.elliptical
        self.wide = not elliptical and max(sources.major.max(), first.major.max()) > WIDE**2
        pairs = geometry.separations(ours, theirs, elliptical)
        if np.count_nonzero(pairs["square"] < LEAST_VARIANCE) > max(5, 0.2 * len(np.unique(i))):
            raise ValueError(
                "Many sources have exactly the position of an entry in another catalog, so these "
                "are not two measurements. Join such catalogs by position or name instead."
            )
        if self.wide:
            pairs |= {"first": ours.variance, "second": theirs.variance}

        self.densities = densities = np.array([one.density for one in near])
        ratio = objects.chance[j] * pair_density(pairs, pilot.scale, pilot.floor, xp=np)
        odds = pilot.fraction / (1 - pilot.fraction) * ratio / densities.max(axis=0)[i]
        likely = odds / (1 + np.bincount(i, odds, len(primary))[i])
        bins = bins or (6 if len(near) == 1 else 3)
        kinds = classify(objects, self.others, j, likely, bins, independent)
        self.kinds, self.home, self.abundance = kinds.names, kinds.home, kinds.abundance
        field = densities[kinds.home[kinds.of_pair], i] * kinds.abundance[kinds.of_pair]
        pairs |= {"weight": kinds.weight / field, "kind": kinds.of_pair}
        self.entries, self.log_bayes, self.pilot = objects.entries[j], objects.log_bayes[j], pilot
        self.nearest, self.in_first = near[0].distance, 1.0 * (kinds.home == 0)
        self.coverage = np.array([one.covered for one in near])
        covered = self.coverage.any(axis=0)
        covered[i] = True
        if not covered.any():
            raise ValueError(
                "The catalogs do not overlap on the sky. Check their frames and units."
            )
        if not covered.all():
            notes.append(
                f"No other catalog covers {list_rows(self.columns.rows[~covered])}, so fraction "
                "is that of the remaining sources."
            )
        self._describe(sources, first, near[0], covered)
        self._hold(i, pairs, near[0].distance)

    def marginal(
        self,
        fraction: Any,
        error_scale: Any = 1.0,
        error_floor: Any = 0.0,
        *,
        error_tail: Any = None,
        trend: Any = None,
        shares: Any = None,
    ) -> Counterparts:
        """Return the likelihood of the neighbours when a `fraction` of sources has a counterpart.

        A separation has covariance `error_scale`² × the stated one + `error_floor`², in arcsec.
        A share `error_tail` of them is twice as wide as the rest, within that total covariance.
        `shares` divides the counterparts among `kinds`, if there are several. With a `trend`,
        `fraction` is the mean of chances whose log odds change by trend[0] z + trend[1] z² / 2,
        where z is the normal score of the source's error.
        """
        count = len(self.in_first)
        if np.shape(shares) != (count,) and not (shares is None and count == 1):
            raise ValueError(f"shares needs one entry for each of the catalog's {count} kinds.")
        if any(map(np.ndim, (fraction, error_scale, error_floor, error_tail))):
            raise ValueError("The fraction and each error term must be one number for all sources.")
        if trend is not None and np.shape(trend) != (2,):
            raise ValueError("trend needs two entries: a slope and a bend.")
        shares = np.ones(1) if shares is None else shares
        return Counterparts(
            self,
            ring_fractions(self.rings, fraction, trend),
            error_scale,
            error_floor * ARCSEC,
            error_tail,
            shares,
        )

    def arguments(self) -> dict[str, Any]:
        return {"primary": self.primary, "others": self.others, **self.options}

    def add_members(self, table: Any) -> None:
        """Add the distance to the first other catalog's `nearest` entry, and count `candidates`."""
        table["nearest"] = geometry.arcsec(self.nearest)
        table["nearest"].unit = "arcsec"
        table["candidates"] = np.bincount(self.source, minlength=len(self))

    def with_observed(self, observed: np.ndarray) -> Self:
        """Return these sources with simulated counterparts, each in a new unrelated field."""
        observed, sources = np.ascontiguousarray(observed, float), self.sources
        rng, radius = np.random.default_rng(zlib.crc32(observed.tobytes())), sources["radius"]
        area = np.pi * radius**2 * sources["covered"]
        counts = rng.poisson(self.densities[self.home] * self.abundance[:, None] * area)
        kind, i = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(self))
        offset = np.sqrt(rng.random(len(i))) * np.exp(2j * np.pi * rng.random(len(i)))
        own = observed[:, 1] + 1j * observed[:, 2]
        seen = np.flatnonzero((observed[:, 3] > 0) & (np.abs(own) < 1))
        order = np.argsort(np.append(i, seen), kind="stable")
        i, kind = (
            np.append(i, seen)[order],
            np.append(kind, observed[seen, 3] - 1)[order].astype(int),
        )
        offset = np.append(offset, own[seen])[order] * radius[i]
        variance, shear = sources["variance"][i] + self.nodes.mean(), sources["shear"][i]
        pairs = {"square": np.abs(offset) ** 2, "variance": variance, "kind": kind}
        pairs |= {"shear": shear, "along": shear * (offset**2).real}
        pairs |= {"first": variance, "second": np.full(len(i), LEAST_VARIANCE)}
        pairs["weight"] = 1 / (self.densities[self.home[kind], i] * self.abundance[kind])
        new, first = copy.copy(self), self.home[kind] == 0
        new.nearest, new.log_bayes = radius.copy(), np.zeros(len(i))
        new.entries = np.full((len(i), len(self.others)), -1)  # they are in no real catalog
        np.minimum.at(new.nearest, i[first], np.abs(offset[first]))
        new._hold(i, {name: pairs[name] for name in self.pairs if name != "slot"}, new.nearest)
        return new

    def _survey(
        self, sources: Points, reach: float, independent: bool
    ) -> tuple[Objects, list[search.Surroundings], Points, search.Pilot]:
        """Return the others' objects, their surroundings, the first's points, and a first look."""
        near, pilots, notes = [], [], self.columns.notes
        for k, (name, other) in enumerate(self.others.items()):
            points, known = other.points(), other.density()
            notes += [f"In {name}: {note}" for note in other.columns.notes]
            near.append(search.surroundings(sources, points, known, reach))
            pilots.append(search.first_look(sources, points, near[-1]))
            if not k:
                objects, first = Objects.of(points), points
                continue
            objects, found = link(objects, points, known, reach, independent)
            if found != search.Pilot():
                notes.append(
                    f"{name} is linked to {' and '.join(list(self.others)[:k])} with their errors "
                    f"times {found.scale:.2f}, and a floor of {found.floor / ARCSEC:.2g} arcsec."
                )
        typical = np.median(sources.variance)
        pilot = max(pilots, key=lambda p: (p != search.Pilot(), p.scale**2 * typical + p.floor**2))
        return objects, near, first, pilot

    def _describe(
        self, sources: Points, first: Points, near: search.Surroundings, covered: np.ndarray
    ) -> None:
        """Keep each source's design, and group the sources into rings of like errors."""
        sample = first.variance[:: 1 + len(first) // 100_000]
        self.nodes = np.quantile(sample, (np.arange(NODES) * 7 % NODES + 0.5) / NODES)
        variance, shear = sources.variance + self.nodes.mean(), np.abs(sources.shear)
        radius = self.pilot.radius(variance + shear, self.options["reach"])
        self.typical_error = np.sqrt(np.median(variance)) / ARCSEC
        self.varied = search.varied(sources.variance + first.variance[near.nearest])
        # Rounding keeps the last digits of equal errors from ranking them.
        size = np.round(np.log(variance), 4)
        ranks = (np.searchsorted(np.sort(size[covered]), size, side) for side in SIDES)
        score = ndtri((sum(ranks) + 1) / (2 * covered.sum() + 2))
        ring = np.clip((score / 6 + 0.5) * RINGS, 0, RINGS - 1).astype(int)
        ring = np.where(covered, ring, RINGS)  # the last has no radius, so it says nothing
        counts = np.maximum(np.bincount(ring, minlength=RINGS + 1), 1)
        means = {"variance": variance, "shear": shear, "square": radius**2 * covered}
        means["score"] = score
        self.rings = {k: np.bincount(ring, v, RINGS + 1) / counts for k, v in means.items()}
        self.rings["count"] = 1.0 * np.bincount(ring, minlength=RINGS + 1)
        self.rings["variance"] += LEAST_VARIANCE
        self.rings["share"] = np.bincount(ring, covered, RINGS + 1) / covered.sum()
        self.sources = {"variance": np.array(sources.variance), "shear": shear, "radius": radius}
        self.sources |= {"density": near.density, "counted": near.counted}
        self.sources |= {"ring": ring, "covered": covered}

    def _hold(self, source: np.ndarray, pairs: dict[str, Any], nearest: np.ndarray) -> None:
        """Store pairs, sorted by source, so that sources without any cost nothing."""
        self.source, ring = source, self.sources["ring"]
        busy, slot = np.unique(source, return_inverse=True)
        pairs, slots = pairs | {"slot": slot}, bucket(len(busy) + 1, 4, 512)
        short = merged(pairs, self.pilot)
        self.pairs, self.merged = _padded(pairs, slots), short and _padded(short, slots)
        self.busy = np.pad(ring[busy], (0, slots - len(busy)), constant_values=RINGS)
        place = np.full(len(ring), slots - 1)
        place[busy] = np.arange(len(busy))
        self.sources = self.sources | {"slot": place}
        self.observed = np.zeros((len(ring), 4))
        self.observed[:, 0] = np.minimum(nearest / self.sources["radius"], 1)


def _padded(pairs: dict[str, np.ndarray], slots: int) -> dict[str, np.ndarray]:
    extra = bucket(len(pairs["slot"]), 4, 512) - len(pairs["slot"])
    blank = {"variance": 1.0, "first": 1.0, "second": 1.0, "slot": slots - 1}
    return {k: np.pad(v, (0, extra), constant_values=blank.get(k, 0)) for k, v in pairs.items()}


def _named(primary: Any, others: Any) -> dict[str, SkyPositions]:
    if isinstance(others, list | tuple) and len(others) > 1:
        others = {f"match_{k}": other for k, other in enumerate(others, 1)}
    elif not isinstance(others, Mapping):
        others = {"match": others[0] if isinstance(others, list | tuple) and others else others}
    for catalog in primary, *others.values():
        if not isinstance(catalog, SkyPositions):
            raise TypeError(
                "Each catalog must be a catalogs.SkyPositions(ra, dec, err, data=table); got "
                f"{type(catalog).__name__}."
            )
    if not 1 <= len(others) <= MAX_OTHERS:
        raise ValueError(f"Give 1 to {MAX_OTHERS} other catalogs; got {len(others)}.")
    for name in {"mag", "weight"} & primary.columns.arrays.keys():
        raise ValueError(f"{name} tells counterparts apart, so it belongs to the other catalogs.")
    return {str(name): other for name, other in others.items()}


def _require_options(bins: Any, reach: Any, independent: Any) -> None:
    if bins is not None and not (isinstance(bins, numbers.Integral) and 2 <= int(bins) <= MAX_BINS):
        raise ValueError(f"bins must be a whole number from 2 to {MAX_BINS}; got {bins!r}.")
    if not (isinstance(reach, numbers.Real) and 4 <= float(reach) <= 1000):
        raise ValueError(f"reach must be 4 to 1,000 standard deviations; got {reach!r}.")
    if not isinstance(independent, bool | np.bool_):
        raise TypeError(f"independent must be True or False; got {independent!r}.")
