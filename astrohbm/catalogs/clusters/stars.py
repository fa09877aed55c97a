"""A catalog of stars towards a cluster."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from scipy.special import expit

from ...tables import Columns
from ..base import Catalog
from . import search
from .field import BLOCKS, MAX_COMPONENTS, Depth, Mixture
from .first_fit import FirstFit, fit_field
from .isochrones import Isochrones
from .membership import NAMES, Backgrounds, Membership, Plan
from .sequence import Sequence, Stars

UNITS = {"pmra": "mas / yr", "pmdec": "mas / yr", "parallax": "mas"}
PAIRS = {
    "pmra_pmdec_corr": (0, 1),
    "parallax_pmra_corr": (0, 2),
    "parallax_pmdec_corr": (1, 2),
    "mag_colour_corr": (3, 4),
}
MIN_STARS, MAX_STARS = 5, 2_000_000
OFFSET_SD = 0.02  # mas: the default uncertainty of the parallaxes' zero point
STRAY_SD = 0.3  # mag, added to the members' own spread in colour
LEFT_OUT = 0.002  # the expected number of members among stars that skip the mass integral
GROWTH = 1.4  # in the number of the others, at each level


class ClusterStars(Catalog):
    """Proper motions, parallaxes and perhaps photometry, of one cluster and its field.

    Building it finds the cluster and fits the field's shape, which `marginal` then holds fixed.

    Parameters
    ----------
    pmra, pmdec, parallax, pmra_err, pmdec_err, parallax_err : array or column name
        In mas/yr and mas, unless they have units. `pmra` includes cos(dec).
    pmra_pmdec_corr, parallax_pmra_corr, parallax_pmdec_corr : array or column name, optional
        The correlations of those errors.
    mag, colour, mag_err, colour_err, mag_colour_corr : array or column name, optional
        Apparent photometry, in the bands of `isochrones`.
    isochrones : catalogs.Isochrones, optional
        Needed with photometry.
    mag_limit : float, optional
        The catalog holds the stars measured brighter than this. By default, its faintest.
    near : (pmra, pmdec) or (pmra, pmdec, parallax), optional
        Which cluster is meant. By default, the most significant clump.
    field : dict or "fewest", optional
        The field's Gaussians, as a saved fit holds them; or a fit of as few as the data demand.
    data, missing
        As for every model.

    Attributes
    ----------
    start : dict
        Rough values of the parameters, from which a fit should start.
    significance : float
        √(2 Δ ln L) of the astrometry's best fit over that of a field alone.
    prob : array
        Each star's probability of membership at the best fit, which needs no sampling.
    blended : bool
        Whether the cluster is so like the field that holding the field fixed misleads.
    """

    traced = (
        *("observed", "noise", "field", "stray", "depth", "limit_err", "isochrones"),
        *("backgrounds", "rows", "start", "pins"),
    )
    static = ("plan",)
    depth: Any
    stray: Any

    def __init__(
        self,
        pmra: Any,
        pmdec: Any,
        parallax: Any,
        *,
        pmra_err: Any,
        pmdec_err: Any,
        parallax_err: Any,
        pmra_pmdec_corr: Any = None,
        parallax_pmra_corr: Any = None,
        parallax_pmdec_corr: Any = None,
        mag: Any = None,
        colour: Any = None,
        mag_err: Any = None,
        colour_err: Any = None,
        mag_colour_corr: Any = None,
        isochrones: Isochrones | None = None,
        mag_limit: float | None = None,
        near: Any = None,
        field: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        needed = {"mag": mag, "colour": colour, "mag_err": mag_err, "colour_err": colour_err}
        _require_whole(needed | {"isochrones": isochrones}, mag_limit, mag_colour_corr)
        self.isochrones, self.mag_limit, self.near = isochrones, mag_limit, _checked_near(near)
        self.names = NAMES[: 3 if isochrones is None else 5]
        values = (pmra, pmdec, parallax, mag, colour)
        errors = (pmra_err, pmdec_err, parallax_err, mag_err, colour_err)
        correlations = (pmra_pmdec_corr, parallax_pmra_corr, parallax_pmdec_corr, mag_colour_corr)

        self.columns = columns = Columns(data, missing)
        columns.units.update({name: [unit] for name, unit in UNITS.items()})
        for name, value, err in zip(self.names, values, errors, strict=False):
            if value is None or err is None:
                raise ValueError(f"{name} and {name}_err are both needed.")
            columns.add(name, value)
            columns.add(f"{name}_err", err, like=name, kind="difference")
            columns.require(f"{name}_err", columns[f"{name}_err"] >= 0, "must not be negative")
        for name, value in zip(PAIRS, correlations, strict=True):
            columns.add(name, value, kind="number")
            if name in columns:
                columns.require(name, np.abs(columns[name]) < 1, "must lie between -1 and 1")
        if given := [name for name in list(PAIRS)[:3] if name in columns]:
            a, b, c = (columns.arrays.get(name, 0.0) for name in list(PAIRS)[:3])
            possible = 1 + 2 * a * b * c > a * a + b * b + c * c
            name = max(given, key=lambda name: columns[name].ndim)
            columns.require(name, possible, "must make a covariance with the other correlations")
        if isochrones is not None:
            for name, low, high in ("mag", -5, 40), ("colour", -5, 15):
                usual = (columns[name] > low) & (columns[name] < high)
                columns.require(name, usual, f"must be from {low} to {high} mag, not a placeholder")
        if mag_limit is not None:
            self.mag_limit = mag_limit = _checked_limit(mag_limit)
            columns.require("mag", columns["mag"] <= mag_limit, "must not be beyond mag_limit")
        columns.finish()
        if not MIN_STARS <= columns.length <= MAX_STARS:
            raise ValueError(
                f"A cluster needs {MIN_STARS} to {MAX_STARS:,} stars; got {columns.length:,}."
            )

        err = np.array([columns.full(f"{name}_err") for name in self.names])
        self.noise = np.eye(len(err))[..., None] * err**2
        for name, (i, j) in PAIRS.items():
            if name in columns:
                self.noise[i, j] = self.noise[j, i] = columns[name] * err[i] * err[j]
        self.observed = np.column_stack([columns.full(name) for name in self.names])
        self.depth = self.limit_err = self.stray = None
        self.rows: list[np.ndarray] = []
        self.plan: Plan | None = None
        if not (field is None or field == "fewest" or isinstance(field, Mapping)):
            raise ValueError('field must be "fewest", or that of a catalog\'s arguments().')
        self._prepare(mag_limit, field)
        if isochrones is not None:
            self.member_draws = int(np.clip(2e5 / len(self), 48, 256))

    def marginal(
        self,
        *,
        fraction: Any,
        pmra: Any,
        pmdec: Any,
        pm_sd: Any,
        parallax: Any,
        parallax_sd: Any,
        sequence: Sequence | None = None,
    ) -> Membership:
        """Return the distribution of each star's data, as a member or a field star.

        `parallax` is the members' mean as measured, with any zero point in it. With photometry,
        `sequence` comes from `catalog.isochrones.sequence(...)`.
        """
        if (sequence is None) != (self.isochrones is None):
            raise ValueError("Give sequence= if the catalog has photometry, and not otherwise.")
        return Membership(self, fraction, (pmra, pmdec, parallax), (pm_sd, parallax_sd), sequence)

    def hints(self, name: str, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `infer=` of one of `zoo.Cluster`'s parameters, given the `earlier` ones.

        A cluster is a needle in its priors, so a fit starts at `start`. The data fix only the sum
        of each offset and its model's value, so the offsets are sampled as those sums.
        """
        found: dict[str, Any] = {"guess": self.start[name]}
        if name == "parallax_offset":
            found["pinned"] = self.start["parallax"] - 1000 / earlier["distance"], self.pins[0]
        if name == "colour_offset":
            values = self.start | dict(earlier)
            sequence = Sequence(self.isochrones, *(values[n] for n in Sequence._fields[1:-1]))
            *window, colour, err = self.pins[1:]
            found["pinned"] = colour - sequence.colour_at(*window), err
        return found

    def photometry(self, value: Any) -> Stars:
        return Stars(value[:, 3], value[:, 4], self.noise[3, 3], self.noise[4, 4], self.noise[3, 4])

    def scored(self, value: Any, xp: Any = np) -> tuple[Any, Any, Any]:
        """Return the field's coordinates, their noise, and ln of their Jacobian."""
        if self.depth is None:
            return value.T, self.noise, 0.0
        score, log_jacobian = self.depth.score(value[:, 3], xp)
        # The scores' own errors are part of the field's shape.
        kept = np.outer(*[np.arange(5) != 3] * 2)[..., None]
        return xp.vstack([value.T[:3], score, value[:, 4]]), self.noise * kept, log_jacobian

    def backgrounds_at(self, value: Any, xp: Any = np) -> Backgrounds:
        x, noise, log_jacobian = self.scored(value, xp)
        astrometric = self.field.log_terms(x, noise, BLOCKS[:1], xp)
        terms = astrometric if self.stray is None else self.field.log_terms(x, noise, BLOCKS, xp)
        field = xp.logaddexp.reduce(terms, axis=0)
        true = self.field.true_parallax(x, noise, xp.exp(terms - field), xp)
        if self.stray is None:
            return Backgrounds(field, true)
        stray = xp.exp(self.stray.log_terms(x, noise, BLOCKS[1:], xp)[0] + log_jacobian)
        return Backgrounds(field + log_jacobian, true, xp.logaddexp.reduce(astrometric), stray)

    def with_observed(self, observed: np.ndarray) -> Self:
        """Return the same errors and limit with new measurements, and the field fitted to them."""
        new = super().with_observed(observed)
        new._prepare(self.depth and self.depth.limit)
        return new

    def arguments(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("isochrones", "mag_limit", "near")}
        return super().arguments() | options | {"field": self._field}

    def add_members(self, table: Any) -> None:
        """Blank the masses of stars that are not on the cluster's sequence."""
        for name in (name for name in table.colnames if name.startswith("mass_")):
            table[name][table["prob"] - table["prob_stray"] < 0.01] = np.nan

    def member_unit(self, name: str) -> Any:
        return {"parallax": "mas", "mass": "solMass"}.get(name)

    def _prepare(self, limit: Any, field: Any = None) -> None:
        x, noise = self.observed.T[:3], self.noise[:3, :3]
        most = MAX_COMPONENTS if self.isochrones is None else MAX_COMPONENTS // 2
        spare = field != "fewest"
        first = search.find_cluster(x, noise, self.near, most, spare)
        self.significance = first.significance
        start: dict[str, Any] = {}
        if self.isochrones is not None:
            first, sequence = self._with_photometry(first, limit, spare)
            start = dict(zip(sequence._fields[1:], sequence[1:], strict=True))
        if isinstance(field, Mapping):
            first = first._replace(field=Mixture(**field))
        self._field = first.field._asdict()
        self.field, self.prob, self.blended = first.field, first.prob, first.blended
        self.backgrounds = self.backgrounds_at(self.observed)
        self.field = first.field.padded()
        (pmra, pmdec, parallax), sd = first.cluster.mean[0], np.diag(first.cluster.cov[0]) ** 0.5
        start = {"distance": 1000 / max(parallax, OFFSET_SD)} | start
        start |= {"fraction": np.clip(first.prob.mean(), 0.5 / len(self), 1 - 0.5 / len(self))}
        start |= {"pmra": pmra, "pmdec": pmdec, "pm_sd": sd[0], "parallax_sd": sd[2]}
        start |= {"parallax": parallax, "parallax_offset": parallax - 1000 / start["distance"]}
        self.start = {name: np.asarray(value, float) for name, value in start.items()}
        weight = first.prob + 1e-12
        self.typical_err = np.average(np.diagonal(noise) ** 0.5, axis=0, weights=weight)
        self.pins = np.array([(weight @ (1 / (noise[2, 2] + sd[2] ** 2))) ** -0.5])
        if self.isochrones is not None:
            self._plan(first, sequence)
            stars = self.photometry(self.observed).widened(sequence.scatter)
            weight = weight / stars.colour_variance
            centre = np.average(stars.mag, weights=weight)
            window = centre, np.sqrt(np.cov(stars.mag, aweights=weight, bias=True) + 0.25)
            colour = jax.jit(Sequence.colour_at)(sequence, *window)
            self.pins = np.array([*self.pins, *window, colour, weight.sum() ** -0.5])

    @property
    def coupled(self) -> bool:  # type: ignore[override]
        """The mass integrals are planned for these very rows."""
        return self.isochrones is not None

    def _with_photometry(
        self, first: FirstFit, limit: Any, spare: bool
    ) -> tuple[FirstFit, Sequence]:
        stars = self.photometry(self.observed)
        order = np.argsort(stars.mag)
        faintest = order[-max(MIN_STARS, len(order) // 20) :]
        if limit is None:  # the expected gap beyond the faintest star
            limit = stars.mag.max() + np.diff(stars.mag[faintest]).mean()
        self.depth = Depth(np.asarray(limit, float), np.asarray(limit - stars.mag.mean() + 1e-3))
        self.limit_err = np.sqrt(np.median(stars.mag_variance[faintest]))
        cut, prob = (self.depth.limit, self.limit_err), first.prob + 1e-12

        x, noise, log_jacobian = self.scored(self.observed)
        cov = np.eye(5)
        cov[3:, 3:] = np.cov(x[3:], aweights=prob, bias=True) + np.diag([0.25, STRAY_SD**2])
        self.stray = Mixture(np.ones(1), np.average(x, axis=1, weights=prob)[None], cov[None])
        stray = np.exp(self.stray.log_terms(x, noise, BLOCKS[1:])[0] + log_jacobian)

        precision = prob @ (1 / (self.noise[2, 2] + first.cluster.cov[0, 2, 2]))
        parallax = first.cluster.mean[0, 2], np.sqrt(OFFSET_SD**2 + 1 / precision)
        sequence = search.first_isochrone(self.isochrones, stars, prob, stray, parallax, cut)
        # The search's few mass ratios need a little more scatter to blend into a band.
        blended = sequence._replace(scatter=np.hypot(sequence.scatter, 0.015))
        density, rows = stray.copy(), np.flatnonzero(prob >= min(1e-4, prob.max()))
        density[rows] = 0.1 * stray[rows] + 0.9 * search.densities(blended, stars.take(rows), cut)
        log_density = np.log(density + 1e-300) - log_jacobian
        return fit_field(x, noise, first.cluster, log_density, MAX_COMPONENTS, spare), sequence

    def _plan(self, first: FirstFit, sequence: Sequence) -> None:
        """Choose how much of the mass integral each star needs. `fit` checks the choice."""
        stars, cluster = self.photometry(self.observed), first.cluster
        wider = cluster._replace(cov=1.5 * cluster.cov)
        odds = wider.log_terms(self.observed.T, self.noise, BLOCKS[:1])[0]
        odds += np.log(self.backgrounds.stray + 1e-300) - self.backgrounds.field
        prob = expit(odds - np.log(1 - self.start["fraction"]))
        order = np.argsort(-odds)
        count = np.sum(np.cumsum(prob[order][::-1]) > LEFT_OUT)
        self.plan = Plan.choose(stars.widened(sequence.scatter), count, first.prob, self.plan)
        # Each level's candidates, brightest first, until they are all of the stars.
        levels = range(1 + int(np.ceil(np.log(len(self) / self.plan.candidates) / np.log(GROWTH))))
        chosen = (order[: int(self.plan.candidates * GROWTH**level)] for level in levels)
        self.rows = [rows[np.argsort(stars.mag[rows])] for rows in chosen]


def _require_whole(photometry: dict[str, Any], *options: Any) -> None:
    absent = [name for name, value in photometry.items() if value is None]
    if absent and (len(absent) < len(photometry) or any(o is not None for o in options)):
        raise ValueError(
            f"Photometry also needs {', '.join(absent)}. For astrometry alone, leave out all of it."
        )
    if not isinstance(photometry["isochrones"], Isochrones | None):
        raise TypeError("isochrones must be a catalogs.Isochrones, built from your table.")


def _checked_limit(limit: Any) -> float:
    plain = np.asarray(limit)
    if plain.ndim or plain.dtype.kind not in "iuf" or not np.isfinite(plain):
        raise ValueError(f"mag_limit must be one finite magnitude; got {limit!r}.")
    return float(plain)


def _checked_near(near: Any) -> np.ndarray | None:
    if near is None:
        return None
    parts: Any = near if np.iterable(near) else ()
    plain = [
        part.to_value(unit) if hasattr(part, "unit") else part
        for part, unit in zip(parts, UNITS.values(), strict=False)
    ]
    place = np.asarray(plain)
    if len(parts) not in (2, 3) or place.dtype.kind not in "iuf" or not np.isfinite(place).all():
        raise ValueError(f"near must be (pmra, pmdec) or (pmra, pmdec, parallax); got {near!r}.")
    return place.astype(float)
