"""Any catalog of likelihoods, any population and any selection."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro

from ...catalogs import Likelihoods, Survey, observe
from ...catalogs.likelihoods.base import require_alike
from ...populations import FromNumPyro, Law
from ...populations.law import Default, require_shares
from ...populations.standard import as_law
from ...workflow import Fit, Model, Prior
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from ..shared import background_parameters, gamma
from . import densities, doubts, plot

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

DETECTED = (0.01, 1e9)  # the range of the default prior on the expected number of detections


class Population(Model):
    """The distribution of true values behind a catalog, with no rate.

    p(data_i) = ∫ f(x) ℓ_i(x) dx, divided under a selection by the chance of detection.

    Parameters
    ----------
    catalog : likelihood catalog or `catalogs.Survey`, or a list or dict of them
    population : law from `populations`, or a NumPyro distribution
        Or a function, such as `dist.StudentT`, that builds a distribution from the parameters
        named in `priors`.
    selection : Threshold, Efficiency or Injections, or one per catalog, optional
    data : table, optional
        Where to look up column names in `selection`.
    missing : {"raise", "drop"}
        What to do with objects that the selection or the population's bounds rule out.
    priors : dict, optional
        NumPyro distributions or fixed numbers, for the parameters that the law leaves free.
    """

    references = ("Loredo 2004 (arXiv:astro-ph/0409387)",)
    traced = ("surveys", "law", "priors", "guesses")
    static = (*Model.static, "sites")

    def __init__(
        self,
        catalog: Any,
        population: Any,
        selection: Any = None,
        *,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        self._assemble(catalog, population, priors, selection=selection, data=data, missing=missing)

    @property
    def catalog(self) -> Survey:  # type: ignore[override]
        """The first survey with any objects."""
        return next(survey for survey in self.surveys if len(survey))

    @property
    def catalogs(self) -> dict[str, Any]:
        return dict(zip(self.sites, self.surveys, strict=True))

    @property
    def pure(self) -> bool:  # type: ignore[override]
        selections = (survey.selection for survey in self.surveys)
        return self.law.pure and not any(getattr(found, "function", None) for found in selections)

    def __call__(self) -> None:
        values = self.sample()
        law = self.law.bind(values)
        for name, value in law.derived().items():
            numpyro.deterministic(name, value)
        total = observe(
            self.catalogs,
            law,
            detected=values.get("detected"),
            total=values.get("total"),
            background=gamma(values, "background") if "background_mean" in values else None,
            index=values.get("background_index", 0.0),
            simulate=not self.observing,
        )
        if total is not None and law.has_amplitude:
            numpyro.deterministic("phi_star", total * jnp.exp(-law.log_norm()))

    def predict(
        self,
        fit: Fit,
        x: Any = None,
        *,
        edges: Any = None,
        dimension: int = -1,
        prob: float = ONE_SIGMA,
    ) -> "Table":
        """Return the population's `density` at true values `x`, of shape (point[, dimension]).

        With `edges` it is instead the average over each bin along one `dimension`, summed over the
        others. It integrates to 1, or for a `PointProcess` to `total`.
        """
        return densities.predict(self, fit, x, edges, dimension, prob)

    def with_observed(self, observed: Mapping[str, np.ndarray]) -> Self:
        surveys = [
            s.with_observed(observed[n]) if n in observed else s for n, s in self.catalogs.items()
        ]
        if "count" in observed:
            pairs = zip(surveys, np.ravel(observed["count"]), strict=True)
            surveys = [survey.with_count(count) for survey, count in pairs]
        return self.replace(surveys=surveys)

    def arguments(self) -> dict[str, Any]:
        return {"catalog": self.catalogs, "population": self.law, "priors": self.priors}

    def units(self) -> dict[str, Any]:
        return self.law.units(self.value_units)

    def problems(self, fit: Fit) -> list[str]:
        return doubts.efficiency(self, fit, grave=True)

    def doubts(self, fit: Fit) -> list[str]:
        return doubts.find(self, fit)

    def plot(self, fit: Fit, ax: "Axes", prob: float, dimension: int = -1) -> None:
        plot.plot(self, fit, ax, prob, dimension)

    def __repr__(self) -> str:
        objects = f"{sum(map(len, self.surveys)):,} objects"
        several = f" in {len(self.surveys)} surveys" * (len(self.surveys) > 1)
        return f"{type(self).__name__} ({self.law!r}) of {objects}{several}"

    def _rates(self, priors: Mapping[str, Any]) -> dict[str, Parameter]:
        if any(survey.background_total is not None or not len(survey) for survey in self.surveys):
            raise ValueError("A background, or an empty survey, needs a rate: use PointProcess.")
        return {}

    def _assemble(self, catalog: Any, population: Any, priors: Any, **options: Any) -> None:
        if not isinstance(priors, Mapping | None):
            raise TypeError("priors= must map parameter names to distributions or fixed numbers.")
        priors = dict(priors or {})
        law = _as_law(population, priors)
        given = _by_survey(catalog, options)
        self.sites = tuple(given)
        found = [
            one["catalog"] for one in given.values() if isinstance(one["catalog"], Likelihoods)
        ]
        self.value_units = require_alike(found) if found else [None] * law.dimensions
        if len(self.value_units) == law.dimensions:
            law = law.in_units(self.value_units)
        self.surveys = [
            Survey(**one, population=law, units=self.value_units) for one in given.values()
        ]
        if not found:
            raise ValueError("At least one survey must have objects.")

        free = law.free()
        for name in priors.keys() & {*law.parameter_names()} - free.keys():
            raise ValueError(f"{name!r} is fixed in the law. Give its prior there instead.")
        self.law = law.bind(dict.fromkeys(free))
        chosen = {name: prior for name, prior in free.items() if prior is not None} | priors
        others = self._rates(chosen)
        for part in (p for one in found for p in _leaves(one) if "off_counts" in p.columns):
            others |= background_parameters(part.columns)
        extents = max(self.surveys, key=len).extents()
        defaults = law.defaults(extents)
        self.set_priors({name: _parameter(defaults[name]) for name in free} | others, chosen)
        # Once checked, the user's priors may bear on the other defaults, as on a mixture's order.
        own = {name: self.priors[name] for name in free if not isinstance(self.priors[name], Prior)}
        for name, value in own.items():
            if defaults[name].family == "Dirichlet" and isinstance(value, np.ndarray):
                require_shares(name, value, defaults[name].shape[0])
        defaults |= law.bind(own).defaults(extents)
        self.set_priors({name: _parameter(defaults[name]) for name in free} | others, chosen)
        guesses = {name: defaults[name].guess for name in free}
        guesses["detected"] = sum(map(len, self.surveys)) if "detected" in self.priors else None
        self.guesses = {k: np.asarray(v, float) for k, v in guesses.items() if v is not None}


class PointProcess(Population):
    """A population with its absolute rate, seen through one or more surveys.

    ln L = −N_expected + Σ ln ∫ total × f(x) ℓ_i(x) dx, where N_expected = total × ∫ η f dx.

    Parameters
    ----------
    catalog, population, selection, data, missing
        As for `Population`. A survey that found nothing has None as its catalog.
    exposure, background, background_total : optional, or a list with one per catalog
        As for `catalogs.Survey`.
    priors : dict, optional
        Also for `detected`, the expected number of real detections, or in its place `total`.
    """

    def __init__(
        self,
        catalog: Any,
        population: Any,
        selection: Any = None,
        *,
        exposure: Any = None,
        background: Any = None,
        background_total: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        rates = {
            "exposure": exposure,
            "background": background,
            "background_total": background_total,
        }
        self._assemble(
            catalog, population, priors, selection=selection, data=data, missing=missing, **rates
        )

    def _rates(self, priors: Mapping[str, Any]) -> dict[str, Parameter]:
        if "total" in priors and "detected" in priors:
            raise ValueError("Give a prior on total or on detected, not both.")
        if "total" in priors:
            return {"total": Parameter(None, low=0)}
        return {"detected": Parameter(Prior("LogUniform", *DETECTED, absolute=True), low=0)}


def _parameter(default: Default) -> Parameter:
    prior = default.family and Prior(default.family, *default.parameters, **default.options)
    return Parameter(prior or None, default.shape, default.low, default.high)


def _as_law(population: Any, priors: dict[str, Any]) -> Law:
    """Return a law, taking a function's parameters out of `priors`."""
    is_law_class = isinstance(population, type) and issubclass(population, Law)
    if (
        not callable(population)
        or is_law_class
        or (hasattr(population, "batch_shape") and not isinstance(population, type))
    ):
        return as_law(population)
    own = [
        name
        for name in priors
        if name not in ("total", "detected") and not name.startswith("background_")
    ]
    try:
        return FromNumPyro(population, **{name: priors.pop(name) for name in own})
    except TypeError as error:
        raise TypeError(f"Name each argument of the population in priors=. {error}") from None


def _by_survey(catalog: Any, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each survey's arguments, by the name of its site."""
    several = isinstance(catalog, Mapping | list | tuple) and not hasattr(catalog, "citation")
    if not several:
        catalog, options = {"measured": catalog}, {name: [value] for name, value in options.items()}
    named = (
        catalog
        if isinstance(catalog, Mapping)
        else {f"survey{i}": c for i, c in enumerate(catalog)}
    )
    for name in {*named} & {"total", "detected", "count", "phi_star"}:
        raise ValueError(f"A survey cannot be named {name!r}, which is the name of a site.")
    given = {}
    for i, (site, one) in enumerate(named.items()):
        own = {name: _entry(name, value, i, list(named)) for name, value in options.items()}
        own = {name: value for name, value in own.items() if value is not None}
        given[str(site)] = (one.arguments() if isinstance(one, Survey) else {"catalog": one}) | own
    return given


def _entry(name: str, value: Any, number: int, sites: list[Any]) -> Any:
    """Return one survey's share of an argument that may hold one for each."""
    if isinstance(value, dict) and (name != "data" or value.keys() == set(sites)):
        if value.keys() - set(sites) or (
            name in ("selection", "exposure") and set(sites) - value.keys()
        ):
            raise ValueError(f"{name} names {list(value)}, but the catalogs are {sites}.")
        return value.get(sites[number])
    if (
        isinstance(value, Sequence | np.ndarray)
        and not isinstance(value, str)
        and np.ndim(value if isinstance(value, np.ndarray) else [0])
    ):
        if len(value) != len(sites):
            raise ValueError(f"{name} has {len(value)} entries for {len(sites)} catalogs.")
        return value[number]
    return value


def _leaves(catalog: Any) -> list[Any]:
    return (
        [leaf for part in catalog.parts for leaf in _leaves(part)]
        if hasattr(catalog, "parts")
        else [catalog]
    )
