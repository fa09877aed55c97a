"""Piecewise-constant Poisson rates in one band or several, which may change together."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpyro.distributions as dist

from ...catalogs import CountSeries
from ...catalogs.changes.segmented import LEAST_LOG_LAW
from ...tables import Columns, list_rows, quotient
from ...workflow import Fit, Model, Prior
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from . import plot
from .shares import Share, Shares

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes


class Segmentation(Model):
    """counts ~ Poisson(exposure × rate + background), with a rate that is constant between changes.

    Changes come at random, `change_rate` per unit of time. A share `together` of them affects every
    band, and each of the others one band or one of the `groups`, chosen by `band_share`. A band
    that changes draws its new rate from a Gamma of mean `rate_mean` and shape `rate_shape`. The
    changes and the rates are summed out by recursion.

    Parameters
    ----------
    counts, time, width, exposure, background, groups, data, missing
        As for `catalogs.CountSeries`. `counts` may also be such a catalog.
    priors : dict, optional
        NumPyro distributions or fixed numbers for `change_rate`, `rate_mean` and `rate_shape`;
        with several bands, also for `together` and `band_share`.
    """

    references = ("Dobigeon, Tourneret & Scargle 2007",)
    plate = "bin"
    chosen = ("groups",)

    def __init__(
        self,
        counts: Any,
        *,
        time: Any = None,
        width: Any = None,
        exposure: Any = None,
        background: Any = None,
        groups: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        given = {"time": time, "width": width, "exposure": exposure, "background": background}
        given |= {"data": data, "missing": missing}
        if not isinstance(counts, CountSeries):
            counts = CountSeries(counts, **given, groups=_groups(groups, priors))
        elif any(value is not None for value in (*given.values(), groups)):
            raise TypeError("A CountSeries holds its own columns; give only priors= beside it.")
        self.catalog = catalog = counts
        total = catalog.observed.reshape(len(catalog), -1).sum(axis=0)
        background = 0 if catalog.background is None else catalog.background.sum(axis=0)
        # With few net counts, the scale is the rate that the light curve could have hidden.
        scale = np.maximum(total - background, np.sqrt(1 + background)) / catalog.exposure.sum(0)
        shape = catalog.observed.shape[1:]
        # A light curve with no change says little about any of these, and that is no fault.
        changes = Prior("LogNormal", np.log(2 / catalog.lapse.sum()), 2, nuisance=True)
        mean = Prior("LogNormal", np.log(scale).reshape(shape), 2, nuisance=True)
        parameters = {
            "change_rate": Parameter(changes, low=0),
            "rate_mean": Parameter(mean, shape, low=0),
            "rate_shape": Parameter(
                Prior("LogNormal", 0.5, 1, nuisance=True, absolute=True), low=0
            ),
        }
        parts = (len(catalog.parts),)
        if shape:
            shares = Prior("Dirichlet", np.ones(parts), nuisance=True, absolute=True)
            together = Prior("Uniform", 0, 1, absolute=True)
            parameters["together"] = Parameter(together, low=0, high=1)
            parameters["band_share"] = Parameter(shares, parts)
        self.set_priors(parameters, priors)
        self._check_priors(parts)

    @classmethod
    def from_arrivals(
        cls,
        time: Any,
        *,
        band: Any = None,
        good_times: Any = None,
        background: Any = 0,
        groups: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> Self:
        """Segment a list of photons. The arguments are those of `CountSeries.from_arrivals`."""
        catalog = CountSeries.from_arrivals(
            time,
            band=band,
            good_times=good_times,
            background=background,
            groups=_groups(groups, priors),
            data=data,
            missing=missing,
        )
        return cls(catalog, priors=priors)

    def __call__(self) -> None:
        priors = dict(self.priors)
        for name, family in ("together", Share), ("band_share", Shares):
            if isinstance(prior := priors.get(name), Prior):
                priors[name] = family(*prior.parameters, validate_args=False)
        values = self.replace(priors=priors).sample()
        law = dist.Gamma(values["rate_shape"], values["rate_shape"] / values["rate_mean"])
        shared = values["change_rate"] * values.get("together", 0.0)
        own = (values["change_rate"] - shared) * values.get("band_share", 1.0)
        self.observe("counts", self.catalog.marginal(law, own, shared))

    def predict(self, fit: Fit, time: Any, *, data: Any = None, prob: float = ONE_SIGMA) -> "Table":
        """Return the rate at each `time`: that of the bin which holds it."""
        columns = Columns(data, reference=self.catalog.columns)
        columns.add("time", time)
        columns.finish()
        start, stop = (edge[self.catalog.order] for edge in self.catalog.edges())
        times, slack = columns.full("time"), 1e-6 * (stop - start) + 4 * np.spacing(np.abs(stop))
        bins = np.searchsorted(start - slack, times, side="right") - 1
        inside = (bins >= 0) & (times <= (stop + slack)[bins])
        remedy = "For the rate in a gap, fit with a bin of zero exposure there"
        columns.require("time", inside, "must lie in a bin", remedy, droppable=False)
        members = fit.members(prob=prob)
        table = members[[name for name in members.colnames if name.startswith("rate")]]
        table = table[self.catalog.order[bins]]
        table.add_column(columns.rows, 0, "row")
        return table

    def doubts(self, fit: Fit) -> list[str]:
        """Name the bins whose rates are so far out that the floor on the law's weights decides."""
        catalog = self.catalog
        shape, mean = (np.median(fit[name], axis=0) for name in ("rate_shape", "rate_mean"))
        ratio = catalog.knots - np.log(mean)[..., None]
        log_law = shape * (1 + ratio - np.exp(ratio))
        reach = np.where(log_law > 0.8 * LEAST_LOG_LAW, catalog.at_knots(), 0).max(axis=-1)
        if not (far := np.flatnonzero((reach < 1e-20).any(axis=1))).size:
            return []
        return [
            f"The rate in {list_rows(np.sort(catalog.columns.rows[catalog.order[far]]))} lies far "
            "outside the Gamma law of the others, and is fitted as an outlier. Check those counts, "
            "their exposures, and any prior on rate_mean or rate_shape."
        ]

    def units(self) -> dict[str, Any]:
        per_time = quotient(None, self.catalog.columns.units["time"][0])
        return {"change_rate": per_time, "rate_mean": self.catalog.member_unit("rate")}

    def index_names(self) -> dict[str, list[str]]:
        names = {"rate_mean": self.catalog.band_names, "band_share": self.catalog.parts}
        return names if self.catalog.bands > 1 else {}

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        plot.plot(self.catalog, fit.members(prob=prob), ax)

    def _check_priors(self, shape: tuple[int, ...]) -> None:
        for name in "change_rate", "rate_mean", "rate_shape":
            if isinstance(fixed := self.priors[name], np.ndarray) and not np.all(fixed > 0):
                hint = " The probability of no change is in members().meta['constant']."
                raise ValueError(f"{name!r} must be above zero." + hint * (name == "change_rate"))
        share = self.priors.get("band_share")
        if isinstance(share, np.ndarray):
            valid = share.min() >= 0 and abs(np.full(shape, share).sum() - 1) < 1e-6
        else:
            valid = not isinstance(share, dist.Distribution) or isinstance(share, dist.Dirichlet)
        if not valid:
            raise ValueError("'band_share' must sum to 1: give a dist.Dirichlet, or fixed shares.")


def _groups(groups: Any, priors: Any) -> Any:
    """Look for no groups if the priors leave no share of the changes for them."""
    if groups is not None or not isinstance(priors, Mapping):
        return groups
    settled = any(np.array_equal(priors.get("together", np.nan), end) for end in (0, 1))
    return () if settled or "band_share" in priors else None
