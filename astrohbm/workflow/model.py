"""The base of every zoo model: a NumPyro program that carries its data and priors."""

import contextlib
import copy
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .._tree import Tree
from ..tables import unknown
from .priors import Prior

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

    from .result import Fit


class Parameter(NamedTuple):
    """A parameter's default prior (None if the user must give one), shape and allowed range."""

    default: Prior | None
    shape: tuple[int, ...] = ()
    low: float = -np.inf
    high: float = np.inf


class Model(Tree):
    """A catalog, priors and the program that joins them.

    A subclass builds `self.catalog`, calls `set_priors`, and defines `__call__` with `sample`
    and `observe`. Whatever else `__call__` reads must be listed in `traced` or `static`.
    """

    traced: tuple[str, ...] = ("catalog", "priors", "guesses")
    static: tuple[str, ...] = ("shapes", "observing")
    pure = True  # no user code inside, so equal structure means equal compiled code
    observing = True
    plate = "object"
    catalog: Any
    notes: tuple[str, ...] = ()
    references: tuple[str, ...] = ()  # the papers to cite
    chosen: tuple[str, ...] = ()  # keywords for which `arguments` holds a choice made from the data
    _asked: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        new = super().__new__(cls)
        new._asked = {name: kwargs[name] for name in cls.chosen if name in kwargs}
        return new

    @property
    def catalogs(self) -> dict[str, Any]:
        """The catalogs, by their sites if there are several."""
        return {"": self.catalog}

    def __call__(self) -> None:
        raise NotImplementedError

    def set_priors(self, parameters: dict[str, Parameter], given: Mapping[str, Any] | None) -> None:
        """Check the user's priors, and fill the gaps with defaults. Order is that of sampling."""
        if not isinstance(given, Mapping | None):
            raise TypeError("priors= must map parameter names to distributions or fixed numbers.")
        given = dict(given or {})
        for name in given.keys() - parameters.keys():
            valid = [valid for valid in parameters if not valid.startswith("_")]
            raise ValueError(unknown("prior", name, valid))
        self.priors: dict[str, Any] = {}
        self.guesses: dict[str, Any] = {}  # starts, where the priors' centres would mislead
        for name, parameter in parameters.items():
            if name not in given and parameter.default is None:
                raise ValueError(f"{name!r} has no default prior; give one in priors=.")
            self.priors[name] = _checked(name, given.get(name, parameter.default), parameter)
        self.shapes = tuple((name, parameter.shape) for name, parameter in parameters.items())

    def sample(self) -> dict[str, Any]:
        """Sample every parameter from its prior, or record its fixed value."""
        values: dict[str, Any] = {}
        for name, shape in self.shapes:
            prior = self.priors[name]
            if isinstance(prior, Prior):
                prior = prior.distribution(values, shape)
            if isinstance(prior, dist.Distribution):
                batch = shape[: len(shape) - prior.event_dim]
                prior = prior.expand(batch).to_event() if batch else prior
                infer = {"guess": self.guesses[name]} if name in self.guesses else None
                values[name] = numpyro.sample(name, prior, infer=infer)
            else:
                values[name] = numpyro.deterministic(name, jnp.broadcast_to(prior, shape))
        return values

    def observe(self, name: str, marginal: dist.Distribution) -> None:
        """Observe the catalog under one object plate, unless its objects are one joint event."""
        joint = marginal.event_dim and not marginal.batch_shape
        with contextlib.nullcontext() if joint else numpyro.plate(self.plate, len(self.catalog)):
            numpyro.sample(name, marginal, obs=self.catalog.observed if self.observing else None)

    def refuse(self, unsupported: Mapping[str, Any]) -> None:
        """Name an argument that a related model takes and this one does not."""
        valid = list(inspect.signature(type(self)).parameters)[:-1]
        for name in unsupported:
            raise TypeError(
                f"{type(self).__name__} does not support {name}=; it takes {', '.join(valid)}."
            )

    def unobserved(self) -> Self:
        """Return the program that simulates catalogs, for `numpyro.infer.Predictive`."""
        return self.replace(observing=False)

    def with_observed(self, observed: Mapping[str, np.ndarray]) -> Self:
        """Return this model, with its priors and design, on simulated values of its data sites."""
        (values,) = observed.values()
        return self.replace(catalog=self.catalog.with_observed(values))

    def replace(self, **attributes: Any) -> Self:
        new = copy.copy(self)
        vars(new).update(attributes)
        return new

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that build this model again, with the same priors."""
        return {**self.catalog.arguments(), "priors": self.priors}

    def given(self) -> dict[str, Any]:
        """Return `arguments` less what was chosen from the data, such as default priors."""
        priors = {name: one for name, one in self.priors.items() if not isinstance(one, Prior)}
        kept = {name: value for name, value in self.arguments().items() if name not in self.chosen}
        return kept | self._asked | {"priors": priors}

    def units(self) -> dict[str, Any]:
        """Return the unit of each parameter that has one."""
        return {}

    def index_names(self) -> dict[str, list[str]]:
        """Return names for the entries of vector parameters."""
        return {}

    def problems(self, fit: "Fit") -> list[str]:
        """Return reasons, known only to this model, why the draws must not be quoted."""
        return []

    def doubts(self, fit: "Fit") -> list[str]:
        """Return reasons, found in the data, to doubt this model."""
        return []

    def plot(self, fit: "Fit", ax: "Axes", prob: float) -> None:
        raise NotImplementedError

    def predict(self, fit: "Fit", *args: Any, **kwargs: Any) -> "Table":
        raise NotImplementedError(f"{type(self).__name__} does not predict new objects.")

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self.catalog):,} {self.plate}s"


def _checked(name: str, prior: Any, parameter: Parameter) -> Any:
    """Return `prior` with float64 NumPy leaves, if it suits the parameter."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, dist.Distribution):
        if prior.support.is_discrete:
            raise ValueError(f"The prior on {name!r} must be continuous.")
        prior = jax.tree.map(lambda leaf: np.asarray(leaf, float), prior)
        support, shape = prior.support, prior.shape()
        while hasattr(support, "base_constraint"):
            support = support.base_constraint
        low, high = (
            getattr(support, "lower_bound", -np.inf),
            getattr(support, "upper_bound", np.inf),
        )
        remedy = " Use a truncated, Half or Uniform distribution."
    else:
        if isinstance(prior, tuple):
            raise TypeError(f"For a range on {name!r} use dist.Uniform; for fixed values, a list.")
        if hasattr(prior, "unit") or np.asarray(prior).dtype.kind not in "iuf":
            raise TypeError(
                f"The prior on {name!r} must be a NumPyro distribution, or a plain number in the "
                f"data's units; got {prior!r}."
            )
        prior = low = high = np.asarray(prior, float)
        shape, remedy = prior.shape, ""
        if not np.isfinite(prior).all():
            raise ValueError(f"The fixed value of {name!r} must be finite.")
    if shape not in ((), parameter.shape):
        raise ValueError(f"The prior on {name!r} has shape {shape}; it needs {parameter.shape}.")
    if np.any(low < parameter.low) or np.any(high > parameter.high):
        raise ValueError(
            f"{name!r} must lie between {parameter.low:g} and {parameter.high:g}, but its prior "
            f"allows other values.{remedy}"
        )
    return prior
