"""`simulate`: catalogs that a model expects, before any fit or after one."""

import functools
import numbers
import secrets
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from ..inference import Call, Program, is_reported
from ..inference.program import trace_at
from ..tables import unknown
from . import check_plots, predictive, report
from .export import MAX_PREDICTED_NUMBERS
from .fitting import check_options
from .integration import Refined
from .model import Model
from .result import Fit
from .sites import Redraw, Sweep, data_sites, factors, observed_values
from .terms import log_density

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TRIES = 20  # per catalog wanted, on average
PILOT = 100
ROUNDS = 2000  # of a rejection sampler, which then reaches selections that keep about 1 in 300


def simulate(
    model: Callable[..., Any] | Fit,
    *args: Any,
    draws: int = 100,
    truth: Mapping[str, Any] | Fit | None = None,
    seed: int | None = None,
    **kwargs: Any,
) -> "Simulation":
    """Draw parameters from the priors, and from each a catalog with your errors and selection.

    Parameters
    ----------
    model : zoo model, NumPyro program, or Fit
        A fit stands for its model with `truth=fit`: posterior predictive simulation.
    *args, **kwargs
        Passed to a NumPyro program. Its observed values are replaced by simulated ones.
    draws : int
        The number of catalogs.
    truth : dict or Fit, optional
        Values for some parameters, or a fit to draw all of them from.
    seed : int, optional
    """
    program, truth = bind(model, args, kwargs, truth, simulate)
    seed = secrets.randbits(32) if seed is None else seed
    check_options(seed)
    require_count("draws", draws, 1)
    size = sum(site.size for site in program.sites.values())
    if size * draws > MAX_PREDICTED_NUMBERS:
        raise ValueError(f"{draws:,} draws of {size:,} values are too many; simulate in parts.")
    simulator = Simulator(program, truth, np.random.default_rng(seed))
    rows = list(simulator.catalogs(draws))
    if simulator.weighted:
        warnings.warn(f"The simulation ignores {simulator.weighted}.", stacklevel=2)
    values = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Simulation(values, simulator, seed)


def bind(model: Any, args: Any, kwargs: Any, truth: Any, caller: Any) -> tuple[Program, Any]:
    """Return the program that a `caller`'s first arguments stand for, and its source of truths."""
    if not (isinstance(model, Fit) or callable(model)) or isinstance(model, type):
        raise TypeError(f"model must be a zoo model, a NumPyro program or a fit; got {model!r}.")
    if isinstance(model, Model | Fit):
        for name in kwargs:
            raise TypeError(unknown("option", name, caller.__kwdefaults__))
        if args:
            raise TypeError("This model holds its own data; give the options by keyword.")
    if isinstance(model, Fit):
        return model.program, model if truth is None else truth
    return Program(model, args, kwargs, Refined(0)), truth


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")


class Simulator:
    """Draws parameters and data together.

    Attributes
    ----------
    skipped : list of str
        Data sites that cannot be simulated.
    weighted : str
        Names any factor that changes with the parameters, which no simulation can follow.
    tried, failed : int
        Draws so far, and those that the model excludes or for which nothing is detected.
    """

    def __init__(self, program: Program, truth: Any, rng: np.random.Generator) -> None:
        self.program, self.rng, self.tried, self.failed = program, rng, 0, 0
        self.truths = _truths(program, truth)
        free = [name for name in program.names("latent") if name not in self.truths]
        if improper := [name for name in free if not program.sites[name].proper]:
            raise ValueError(
                f"The prior on {', '.join(improper)} is improper, so it cannot be drawn from. "
                "Give a proper prior, or values as truth=."
            )
        self._sweep = self._prepare(self.truths)
        self._pilot = self._draw(min(PILOT, 4 * self._sweep.batch))
        self.skipped = [name for name in data_sites(program) if name not in self._pilot[0]]
        _, log_weight, possible = self._pilot
        self.may_fail = not possible.all()
        varies = possible.any() and np.ptp(log_weight[possible]) > 1e-6
        self.weighted = f"the factor {', '.join(factors(program))}" if varies else ""

    def catalogs(self, count: int, accept: Any = None) -> Iterator[dict[str, np.ndarray]]:
        """Yield every site's value for each of `count` possible catalogs that pass `accept`."""
        values, _, possible = self._pilot
        while True:
            for i, ok in enumerate(possible):
                row = {name: values[name][i] for name in self.program.sites if name in values}
                ok = ok and (accept is None or accept(row))
                self.tried, self.failed = self.tried + 1, self.failed + (not ok)
                if ok:
                    yield row
                if self.tried - self.failed == count:
                    return
            if self.tried > MAX_TRIES * (self.tried - self.failed + 10):
                raise ValueError(
                    f"{self.failed:,} of {self.tried:,} simulations gave no catalog: too little is "
                    "detected, or the values are not finite. Use tighter priors, or truth=."
                )
            values, _, possible = self._draw(self._sweep.batch)

    def possible(self, draws: Mapping[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Flag the `draws` of all parameters at which a simulation succeeds."""
        count = len(next(iter(draws.values())))
        return np.concatenate([batch[2] for batch in self._prepare(draws)(draws, count, rng)])

    def _draw(self, count: int) -> Any:
        size = len(next(iter(self.truths.values()), [0]))
        index = self.rng.integers(size, size=count)
        return self._sweep.stacked({k: v[index] for k, v in self.truths.items()}, count, self.rng)

    def _prepare(self, like: Mapping[str, np.ndarray]) -> Sweep:
        program = self.program
        names = [n for n, site in program.sites.items() if site.size and site.kind != "param"]

        def extract(call: Call, given: dict[str, Any], key: Any) -> Any:
            data_key, prior_key = jax.random.split(key)
            redrawn = Redraw(call, data_key, ROUNDS)
            trace = trace_at(handlers.seed(redrawn, prior_key), given)
            values = {n: trace[n]["value"] for n in names if n not in redrawn.skipped}
            log_weight = log_density(trace, factors(program))
            data = [values[name] for name in data_sites(program) if name in values]
            finite = [jnp.isfinite(part).all() for part in (log_weight, *data)]
            return values, log_weight, jnp.stack(finite).all()

        return Sweep(program, "simulate", extract, like)


def _truths(program: Program, truth: Any) -> dict[str, np.ndarray]:
    """Return the given parameters, with the values to choose among on the first axis."""
    names = program.names("latent")
    if isinstance(truth, Fit):
        given = {name: truth.run.pooled(name) for name in names if name in truth}
        if names and not given:
            raise ValueError("The fit given as truth= has none of this model's parameters.")
    elif isinstance(truth, Mapping | None):
        given = {}
        for name, value in (truth or {}).items():
            if name not in names:
                raise ValueError(unknown("free parameter", name, filter(is_reported, names)))
            if hasattr(value, "unit") or not np.isfinite(value := np.asarray(value, float)).all():
                raise ValueError(f"The true {name} must be finite, and plain in the data's units.")
            given[name] = np.full((1, *(value.shape or program.sites[name].shape)), value)
    else:
        raise TypeError(f"truth must map parameter names to values, or be a fit; got {truth!r}.")
    for name, values in given.items():
        if values.shape[1:] != (shape := program.sites[name].shape):
            raise ValueError(f"The true {name} has shape {values.shape[1:]}; it needs {shape}.")
    return given


class Simulation(Mapping[str, np.ndarray]):
    """Simulated parameters and data by site name, each with the draws on its first axis."""

    def __init__(self, values: dict[str, np.ndarray], simulator: Simulator, seed: int) -> None:
        self._values, self._simulator, self.seed = values, simulator, seed
        self.skipped = simulator.skipped
        self.notes = [f"{name} cannot be simulated." for name in self.skipped]
        if simulator.failed:
            self.notes.append(redrawn_note(simulator))

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._values:
            raise KeyError(unknown("site", name, self))
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return filter(is_reported, self._values)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def plot(self) -> "Figure":
        """Draw the distribution of each observed column over those of the simulated catalogs."""
        program = self._simulator.program
        panels: list[check_plots.Panel] = []
        for name, (observed, simulated) in self._columns().items():
            column = predictive.Column.of(observed)
            column.add(simulated)
            panels.append(functools.partial(check_plots.catalogs, column=column, name=name))
        if not panels:
            raise ValueError(f"There are no observed data to draw among {list(program.sites)}.")
        return check_plots.figure_of(panels[: check_plots.MAX_PANELS])

    def __repr__(self) -> str:
        data = data_sites(self._simulator.program)
        rows = [["", "5%", "median", "95%", "observed"]]
        spreads = {name: (self[name], "") for name in self if name not in data}
        for name, (observed, simulated) in self._columns().items():
            spreads[f"median of {name}"] = (
                np.median(simulated, axis=1),
                f"{np.median(observed):.4g}",
            )
        for name, (values, seen) in list(spreads.items())[:30]:
            rows.append(
                [name, *(f"{q:.4g}" for q in np.quantile(1.0 * values, [0.05, 0.5, 0.95])), seen]
            )
        count = self._simulator.tried - self._simulator.failed
        heading = f"{report.counted(count, 'simulated catalog')}, seed {self.seed}"
        return report.text([heading], rows, {"Notes": self.notes})

    def _columns(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        program, found = self._simulator.program, {}
        for name, observed in observed_values(program).items():
            if name in self._values:
                width = observed.shape[1] if observed.ndim == 2 and observed.shape[1] < 14 else 1
                simulated = self[name].reshape(len(self[name]), -1, width)
                for i, column in enumerate(observed.reshape(-1, width).T):
                    label = f"{name}[:, {i}]" if width > 1 else name
                    found[label] = (
                        1.0 * column[np.isfinite(column)],
                        simulated[:, np.isfinite(column), i],
                    )
        return found


def redrawn_note(simulator: Simulator) -> str:
    return (
        f"{simulator.failed:,} of {simulator.tried:,} parameter draws were replaced, because the "
        "model excludes them or almost nothing would be detected."
    )
