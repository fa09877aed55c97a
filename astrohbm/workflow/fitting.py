"""`fit`: check the options, and sample a program wherever its objects are."""

import functools
import inspect
import numbers
import os
import secrets
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import jax
from numpyro.primitives import Messenger

from ..inference import METHODS, Monitor, Program, Run, sample
from ..inference.approximations import APPROXIMATIONS
from ..inference.devices import has_fast_float64
from ..tables import unknown
from . import capacity, hosts, integration
from .model import Model
from .reduction import Reduction
from .refinement import Refinement
from .result import Fit
from .sources import Source

PRECISIONS = ("auto", "float64", "float32")


class ConvergenceWarning(UserWarning):
    """A fit ended without meeting its convergence targets."""


@dataclass
class Options:
    """Those of `fit`, checked."""

    seed: Any = None
    ess: float = 1000
    progress: bool | None = None
    max_seconds: float = 900
    method: Any = "auto"
    precision: Any = "auto"
    checkpoint: Any = None

    def __post_init__(self) -> None:
        for name, valid in ("method", METHODS), ("precision", PRECISIONS):
            if (value := str(getattr(self, name)).lower()) not in valid:
                raise ValueError(unknown(name, str(getattr(self, name)), valid))
            setattr(self, name, value)
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be the path of a file; got {self.checkpoint!r}.")
        seed = 0 if self.seed is None else self.seed
        check_options(seed, ess=self.ess, max_seconds=self.max_seconds)

    @property
    def single(self) -> bool:
        return self.precision == "float32" or (self.precision == "auto" and not has_fast_float64())


def fit(
    model: Callable[..., Any],
    *args: Any,
    seed: int | None = None,
    ess: float = 1000,
    progress: bool | None = None,
    max_seconds: float = 900,
    method: str | None = None,
    precision: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **kwargs: Any,
) -> Fit:
    """Sample the posterior of a zoo model or any NumPyro program, with no tuning.

    It uses every device that JAX has. Under `jax.distributed`, each process calls it with its own
    rows. A program that has its own argument `method`, `precision` or `checkpoint` is given these.

    Parameters
    ----------
    model : zoo model or callable
    *args, **kwargs
        Passed to a NumPyro program.
    seed : int, optional
        The same seed gives the same draws. By default one is drawn, and kept as `Fit.seed`.
    ess : float
        The bulk effective sample size that every parameter must reach.
    progress : bool, optional
        Show a progress bar. By default one appears after 2 s, in a terminal or notebook.
    max_seconds : float
        Stop sampling after this long, converged or not.
    method : {"auto", "nuts", "smc", "laplace", "variational", "map"}
        The first three are exact, and "auto" takes the fastest sampler that is safe. The others
        are approximate.
    precision : {"auto", "float64", "float32"}
        That of the sums over a large catalog. Float32 is checked against float64, and "auto" takes
        it only where the device has no fast float64.
    checkpoint : path, optional
        A file that records the work, so that the same call resumes after a kill.

    Returns
    -------
    Fit
        With a `ConvergenceWarning` if `Fit.converged` is false.
    """
    given = {"method": method, "precision": precision, "checkpoint": checkpoint}
    given = {name: value for name, value in given.items() if value is not None}
    for name in [name for name in given if _is_for(model, len(args), name, given[name])]:
        kwargs[name] = given.pop(name)
    options = Options(seed, ess, progress, max_seconds, **given)
    result = fit_call((model, args, kwargs), options, shared=jax.process_count() > 1)
    if problems := result.problems[result.is_point :]:  # whoever asks for a point knows it is one
        opening = "The fit is not exact." if result.approximate else "The fit did not converge."
        warnings.warn(" ".join([opening, *problems]), ConvergenceWarning, stacklevel=2)
    return result


def fit_call(
    call: Any,
    options: Options,
    shared: bool = False,
    padded: Callable[[Program], Program] | None = None,
) -> Fit:
    """Fit a function with its arguments, silently. They are `shared` if other hosts hold more rows.

    `padded` may offer another program with the same posterior, to be sampled in its place.
    """
    checkpoint = None if shared and jax.process_index() else options.checkpoint
    with Monitor(options.max_seconds, options.progress, checkpoint) as monitor:
        program = bound(*call)

        source = (hosts.Hosts if shared else Source)(program, monitor, options.single)
        refinement = Refinement(source)

        def work() -> tuple[Run, int, int]:
            if not any(catalog.compressed for catalog in integration.catalogs_of(program)):
                capacity.require_time(program.work, options.max_seconds)
            seed = secrets.randbits(32) if options.seed is None else int(options.seed)
            seed = monitor.journal.seed(seed) if monitor.journal and options.seed is None else seed
            refinement.draw = functools.partial(
                sample, seed=seed, ess=options.ess, monitor=monitor, method=options.method
            )
            if padded and (other := padded(program)) is not program:
                return refinement.of_program(other), refinement.level, seed
            exact = options.method not in APPROXIMATIONS
            reduction = Reduction.of(source, seed, options.single or shared) if exact else None
            return refinement.of_source(reduction), refinement.level, seed

        run, level, seed = source.lead(work)
    program = integration.refined(source.program, level) if level else source.program
    if options.precision == "float32" and not any("loat32" in note for note in run.notes):
        run.notes.append("This fit made no sums over a large catalog, so it was all in float64.")
    if refinement.stand_in:
        program.separable = True
    found = {"seconds": monitor.seconds, "level": level, "stand_in": refinement.stand_in}
    result = Fit(run, program, seed=seed, ess=options.ess, **found)
    run.problems += integration.noise_problems(result.noise)
    if isinstance(program.function, Model):
        run.problems += program.function.problems(result)
    return result


def bound(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program:
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"model must be a zoo model or a NumPyro program; got {model!r}.")
    if isinstance(model, Model):
        for name in kwargs:
            raise TypeError(unknown("option", name, [option.name for option in fields(Options)]))
        if args:
            raise TypeError("A zoo model holds its own data; give fit's options by keyword.")
    size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves((model, args, kwargs)))
    capacity.require_memory(
        capacity.FIT_FACTOR * size, "This fit", "Spread its rows over several hosts."
    )
    return Program(model, args, kwargs, integration.Refined(0))


def check_options(seed: Any, **positive: Any) -> None:
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**63:
        raise ValueError(f"seed must be a non-negative integer; got {seed!r}.")
    for name, value in positive.items():
        if not (isinstance(value, numbers.Real) and float(value) > 0):
            raise ValueError(f"{name} must be a positive number; got {value!r}.")


def _is_for(program: Any, positional: int, name: str, value: Any) -> bool:
    """Whether an option is meant for the program: it has that argument, and still needs it."""
    while isinstance(program, Messenger):
        program = program.fn
    try:
        given = inspect.signature(program).bind_partial(*[None] * positional, **{name: value})
    except (TypeError, ValueError):
        return False
    preset = isinstance(program, functools.partial) and name in program.keywords
    if name in given.arguments and not preset:
        return True
    try:  # one that takes any keyword gets those that mean nothing to `fit`
        Options(**{name: value})
    except (TypeError, ValueError):
        return True
    return False
