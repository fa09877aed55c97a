"""Which entries of other catalogs are each source's counterparts."""

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...catalogs.sky import SkyNeighbours, SkyPositions
from ...catalogs.sky.geometry import ARCSEC
from ...workflow import Fit, Model, Prior
from ...workflow.model import Parameter
from . import results

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

MAX_LOST = 0.01  # of counterparts, beyond the search radius
MAX_CONTESTED = 0.05  # of secure counterparts, claimed twice
MAX_PARTIAL = 0.05  # of sources, covered by only some of the catalogs


class CrossMatch(Model):
    """A `fraction` of the sources have a counterpart, among objects that are there by chance.

    A counterpart's separation has covariance error_scale² × the stated one + error_floor². The
    Bayes factors are those of Budavári & Szalay (2008), for errors of any size.

    Parameters
    ----------
    primary, others, bins, reach, independent
        As for `catalogs.SkyNeighbours`. Each catalog is a `catalogs.SkyPositions`, which takes
        `data=` and `missing=`.
    priors : dict, optional
        For `fraction` and `trend`, its change with the errors; `error_scale`, `error_floor` (in
        arcsec) and `error_tail`; and `shares`, which divides the counterparts among
        `catalog.kinds` if there are magnitudes or several other catalogs. Fixing `fraction` leaves
        out the trend, and fixing `error_scale` the floor and tail, unless they are given too.
    """

    references = ("Budavári & Szalay 2008 (ApJ 679, 301)",)
    plate = "source"

    def __init__(
        self,
        primary: SkyPositions,
        others: Any,
        *,
        bins: int | None = None,
        reach: float = 6.0,
        independent: bool = False,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        self.catalog = catalog = SkyNeighbours(
            primary, others, bins=bins, reach=reach, independent=independent
        )
        pilot, error = catalog.pilot, catalog.typical_error
        floor = pilot.floor / ARCSEC
        # Light tails matter: errors without bound would let any fraction fit an unrelated sky.
        # The stated errors are part of the design, so a prior in their terms can be in an evidence.
        spread = Prior("HalfNormal", max(error, floor) / 2, nuisance=True, absolute=floor <= error)
        parameters = {
            "fraction": Parameter(Prior("Uniform", 0, 1, absolute=True), low=0, high=1),
            "error_scale": Parameter(Prior("LogNormal", 0, 0.5, absolute=True), low=0),
            "error_floor": Parameter(spread, low=0),
        }
        if (count := len(catalog.kinds)) > 1:
            flat = Prior("Dirichlet", np.ones(count), absolute=True)
            parameters["shares"] = Parameter(flat, (count,), 0, 1)
        given = priors if isinstance(priors, Mapping) else {}
        # Whoever fixes the errors or the fraction means them to hold for every source.
        fixed = {k for k, prior in given.items() if isinstance(prior, numbers.Real | np.ndarray)}
        if "error_tail" in given or "error_scale" not in fixed:
            tail = Prior("Beta", 1, 9, nuisance=True, absolute=True)
            parameters["error_tail"] = Parameter(tail, low=0, high=1)
        # Faint sources have larger errors, and fewer counterparts.
        ranked = np.ptp(catalog.rings["score"][:-1]) > 1
        if "trend" in given or (ranked and "fraction" not in fixed):
            trend = Prior("Normal", 0, [1, 0.5], nuisance=True, absolute=True)
            parameters["trend"] = Parameter(trend, (2,))
        # Among like errors, a floor would be a second scale.
        if (not catalog.varied or "error_scale" in fixed) and isinstance(priors, Mapping | None):
            priors = {"error_floor": 0.0, **given}
        self.set_priors(parameters, priors)
        self._require_possible()
        starts = pilot.fraction, pilot.scale, max(floor, 0.1 * error)
        for name, start in zip(parameters, starts, strict=False):
            if isinstance(self.priors[name], Prior):
                self.guesses[name] = np.float64(start)

    def __call__(self) -> None:
        self.observe("neighbours", self.catalog.marginal(**self.sample()))

    @staticmethod
    def matches(fit: Fit, *, best: bool = True) -> "Table":
        """Return each source's likeliest counterpart or, with `best=False`, all its candidates.

        Returns
        -------
        astropy.table.Table
            `row`, the source's position in its input; one such column for each other catalog,
            masked if the counterpart is not in it; `separation`; `log10_bayes`, from the positions
            alone; `prob`, that this is the counterpart; and `prob_any`, that some candidate is.
            Sources without a candidate have no row.
        """
        return results.matches(fit, best)

    def doubts(self, fit: Fit) -> list[str]:
        found, catalog = [], self.catalog
        prob, _, lost = results.averages(fit, most=8)
        low, median = np.quantile(fit["fraction"], [0.05, 0.5])
        if lost > MAX_LOST and low > median / 2:
            found.append(
                f"About {lost:.0%} of the counterparts lie beyond the search radius, and are in no "
                "list. Raise reach."
            )
        claimed = catalog.entries[prob > 0.9]
        twice = len(claimed) - len(np.unique(claimed, axis=0))
        if twice > 2 + MAX_CONTESTED * len(claimed):
            found.append(
                f"{twice:,} of {len(claimed):,} secure counterparts also belong to another source. "
                "If each can have only one, remove repeated sources, or swap the catalogs."
            )
        partial = np.mean(catalog.coverage.any(axis=0) & ~catalog.coverage.all(axis=0))
        if partial > MAX_PARTIAL:
            found.append(
                f"{partial:.0%} of the sources lie outside some of the other catalogs, which mixes "
                "up the shares. Match each region to the catalogs that cover it."
            )
        return found

    def units(self) -> dict[str, Any]:
        return {"error_floor": "arcsec"}

    def index_names(self) -> dict[str, list[str]]:
        return {"shares": self.catalog.kinds}

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        results.plot(fit, ax, prob)

    def _require_possible(self) -> None:
        fixed = {k: v for k, v in self.priors.items() if isinstance(v, np.ndarray)}
        if fixed.get("error_scale") == 0:
            raise ValueError("error_scale must be above zero.")
        if "shares" in fixed:
            total = np.broadcast_to(fixed["shares"], len(self.catalog.kinds)).sum()
            if abs(total - 1) > 1e-6:
                raise ValueError(f"shares must add up to 1 over {self.catalog.kinds}.")
        elif getattr(self.priors.get("shares"), "event_dim", 1) == 0:
            raise ValueError("The prior on shares must keep their sum at 1, as a Dirichlet does.")
