"""Priors as plain numbers: to build, to show, and to hold against the posterior."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy import special

from .._tree import Tree
from ..inference import Program, Run, innermost

# The standard priors, with the attributes that their constructors take in order.
FAMILIES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Normal", "LogNormal", "Cauchy", "Laplace", "Logistic"], ("loc", "scale")),
    **dict.fromkeys(["HalfNormal", "HalfCauchy"], ("scale",)),
    **dict.fromkeys(["Uniform", "LogUniform"], ("low", "high")),
    **dict.fromkeys(["Gamma", "InverseGamma"], ("concentration", "rate")),
    "StudentT": ("df", "loc", "scale"),
    "Exponential": ("rate",),
    "Chi2": ("df",),
    "Beta": ("concentration1", "concentration0"),
    "Weibull": ("scale", "concentration"),
    "Pareto": ("scale", "alpha"),
    "Dirichlet": ("concentration",),
    "LKJCholesky": ("dimension", "concentration"),
    "MultivariateNormal": ("loc", "covariance_matrix"),
    "LeftTruncatedDistribution": ("base_dist", "low"),
    "RightTruncatedDistribution": ("base_dist", "high"),
    "TwoSidedTruncatedDistribution": ("base_dist", "low", "high"),
}
_CDFS: dict[str, Callable[..., Any]] = {
    "Normal": lambda x, loc, scale: special.ndtr((x - loc) / scale),
    "LogNormal": lambda x, loc, scale: special.ndtr((np.log(x) - loc) / scale),
    "Cauchy": lambda x, loc, scale: special.stdtr(1, (x - loc) / scale),
    "StudentT": lambda x, df, loc, scale: special.stdtr(df, (x - loc) / scale),
    "HalfNormal": lambda x, scale: special.erf(x / scale / np.sqrt(2)),
    "HalfCauchy": lambda x, scale: 2 / np.pi * np.arctan(x / scale),
    "Exponential": lambda x, rate: -np.expm1(-rate * x),
    "Gamma": lambda x, shape, rate: special.gammainc(shape, rate * x),
    "Beta": lambda x, a, b: special.betainc(a, b, x),
    "Uniform": lambda x, low, high: (x - low) / (high - low),
    "LogUniform": lambda x, low, high: np.log(x / low) / np.log(high / low),
}
_FROM_ZERO = ("HalfNormal", "HalfCauchy", "Exponential", "Gamma", "Beta")
MAX_CHECKED = 10  # among more values than this, some lie in a prior's tail by chance


class Prior(Tree):
    """A NumPyro distribution by name and numbers, which costs no JAX call until it is used.

    Parameters
    ----------
    family : str
        A key of `FAMILIES`.
    slope, pivot : str and array, optional
        The prior is for the parameter plus `slope` · `pivot`: an intercept at the data's centre.
    per : str, optional
        The prior is for the parameter divided by this other one.
    above : str, optional
        The prior, a HalfNormal, is for the parameter less this other one.
    nuisance : bool
        The data need not constrain the parameter, so it draws no warning.
    absolute : bool
        Its numbers do not come from the data, so it can stand in an evidence.
    """

    traced = ("parameters", "pivot")
    static = ("family", "slope", "per", "above", "nuisance", "absolute")

    def __init__(
        self,
        family: str,
        *parameters: Any,
        slope: str | None = None,
        pivot: Any = None,
        per: str | None = None,
        above: str | None = None,
        nuisance: bool = False,
        absolute: bool = False,
    ) -> None:
        if family not in FAMILIES:
            raise ValueError(f"{family!r} is not a standard prior.")
        self.family, self.slope, self.per, self.nuisance = family, slope, per, nuisance
        self.above, self.absolute = above, absolute
        self.parameters = [np.asarray(value, float) for value in parameters]
        self.pivot = None if pivot is None else np.asarray(pivot, float)

    def distribution(self, values: Mapping[str, Any], shape: tuple[int, ...]) -> dist.Distribution:
        """Build the prior, given the `values` of the parameters that come before it."""
        parameters = self._given(values)
        if self.above:
            floor = values[self.above]
            return dist.TruncatedNormal(floor, parameters[0], low=floor, validate_args=False)
        if self.family == "LKJCholesky":
            parameters[0] = shape[-1]  # a size, so it cannot be a traced number
        return getattr(dist, self.family)(*parameters, validate_args=False)

    def doubt(self, name: str, draws: Mapping[str, np.ndarray], default: bool) -> str | None:
        """Say so if the posterior presses against this prior or, for a default, repeats it."""
        if self.nuisance or self.family not in _CDFS or draws[name][0].size > MAX_CHECKED:
            return None
        with np.errstate(all="ignore"):
            value = draws[name] - draws[self.above] if self.above else draws[name]
            place = _CDFS[self.family](value, *self._given(draws))
        bounded = self.family in ("Uniform", "LogUniform")
        # A tail of an informative prior is allowed to hold some of the posterior.
        tail, share = (0.02, 0.08) if default or bounded else (0.001, 0.5)
        low, high = (place < tail).mean(axis=0) > share, (place > 1 - tail).mean(axis=0) > share
        low &= self.family not in _FROM_ZERO
        if bounded:  # zero, and the ends of a fraction or correlation, are physical bounds
            first, last = self.parameters
            unit = np.isin(first, (0, -1)) & (last == 1)
            low, high = low & (first != 0) & ~unit, high & (last != 0) & ~unit
        whose = f"its {'default ' * default}prior, {self.describe(name)}"
        if np.any(low | high):
            return f"{name} is pressed against {whose}. Widen the prior unless you mean that limit."
        if default and np.any(np.subtract(*np.quantile(place, [0.95, 0.05], axis=0)) > 0.6):
            return f"The data say little about {name}: its posterior is led by {whose}."
        return None

    def describe(self, name: str) -> str:
        text = f"{self.family}({', '.join(map(_numbers, self.parameters))})"
        if self.above:
            return f"{text} on {name} − {self.above}"
        if self.slope:
            return f"{text} on {name} + {self.slope} × {_numbers(self.pivot)}"
        return f"{text} on {name} / {self.per}" if self.per else text

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.traced + self.static}

    def _given(self, values: Mapping[str, Any]) -> list[Any]:
        parameters = list(self.parameters)
        if self.slope and self.pivot is not None:
            shift = values[self.slope] * self.pivot
            parameters[0] = parameters[0] - (shift.sum(axis=-1) if self.pivot.ndim else shift)
        if self.per:
            parameters[-1] = parameters[-1] * values[self.per]
        return parameters


def parts(prior: Any) -> dict[str, Any] | None:
    """Return the constructor arguments of a standard NumPyro distribution, or None."""
    family = type(prior).__name__
    if family not in FAMILIES or type(prior) is not getattr(dist, family):
        return None
    return {name: getattr(prior, name) for name in FAMILIES[family]}


def review(name: str, prior: Any, draws: Mapping[str, np.ndarray]) -> tuple[str, str | None]:
    """Return a description of a default prior, a distribution or a fixed value, and any doubt."""
    if isinstance(prior, Prior):
        return f"{prior.describe(name)}, default", prior.doubt(name, draws, default=True)
    if not isinstance(prior, dist.Distribution):
        return f"fixed at {_numbers(prior)}", None
    prior = innermost(prior)
    found = parts(prior)
    if found is None:
        return type(prior).__name__, None
    if "base_dist" in found:
        low, high = (
            _numbers(found.get(end, sign * np.inf)) for end, sign in (("low", -1), ("high", 1))
        )
        return f"{review(name, found['base_dist'], draws)[0]} from {low} to {high}", None
    plain = Prior(type(prior).__name__, *found.values())
    return plain.describe(name), plain.doubt(name, draws, default=False)


def review_program(program: Program, run: Run) -> dict[str, tuple[str, str | None]]:
    """Review the priors of a plain NumPyro program, by tracing it at two draws."""
    names = program.names("latent")

    def extract(trace: dict[str, Any]) -> dict[str, list[Any]]:
        found = {name: parts(innermost(trace[name]["fn"])) or {} for name in names}
        return {name: list(p.values()) * ("base_dist" not in p) for name, p in found.items()}

    parameters = program.replay("priors", extract, run.subset(np.array([0, -1])), 2)
    draws = {name: run.pooled(name) for name in names}
    reviews: dict[str, tuple[str, str | None]] = {}
    for name in names:
        family = getattr(program.sites[name].family, "__name__", "")
        if any(np.any(first != last) for first, last in parameters[name]):
            reviews[name] = f"{family}, depending on other parameters", None
        elif not parameters[name]:
            reviews[name] = family, None
        else:
            prior = Prior(family, *(first for first, _ in parameters[name]))
            reviews[name] = prior.describe(name), prior.doubt(name, draws, default=False)
    return reviews


def _numbers(value: Any) -> str:
    flat = np.ravel(value)
    if np.all(flat == flat[0]):
        return f"{flat[0]:.4g}"
    return f"[{', '.join(f'{v:.4g}' for v in flat[:6])}{', ...' * (len(flat) > 6)}]"
