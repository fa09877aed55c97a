"""`fit_many`: many small fits as one batch, each with its own verdict."""

import dataclasses
import secrets
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..inference import Monitor, Program
from ..inference.target import Target
from ..tables import unknown
from . import report
from .fitting import ConvergenceWarning, Options, fit_call
from .model import Model
from .objects import EntangledError, Objects
from .result import ONE_SIGMA, Fit

if TYPE_CHECKING:
    from astropy.table import Table

SMALLEST, LARGEST = 256, 2**16  # of the sizes to which catalogs are padded
MAX_SHOWN = 30


def fit_many(
    models: Any,
    data: Mapping[Any, Any] | Sequence[Any] | None = None,
    *,
    seed: int | None = None,
    ess: float = 1000,
    progress: bool | None = None,
    max_seconds: float = 900,
    method: str = "auto",
) -> "Fits":
    """Fit many separate catalogs on all cores, sharing compiled code between their sizes.

    Parameters
    ----------
    models : dict or list of zoo models; or one NumPyro program
    data : dict or list, optional
        For a program, each fit's arguments: a tuple, a dict of keywords, or a single argument.
    seed, ess, progress, method
        As for `fit`.
    max_seconds : float
        The budget of each fit.

    Returns
    -------
    Fits
        With one `ConvergenceWarning` if any fit did not converge, or raised a `ValueError`.
    """
    calls = _calls(models, data)
    seed = secrets.randbits(32) if seed is None else seed
    options, padding = Options(seed, ess, False, max_seconds, method), _Padding()
    seeds = np.random.default_rng(seed).integers(2**32, size=len(calls)).tolist()

    def run(job: tuple[Any, int]) -> Fit | ValueError:
        try:
            return fit_call(job[0], dataclasses.replace(options, seed=job[1]), padded=padding)
        except ValueError as error:
            return error

    jobs = list(zip(calls.values(), seeds, strict=True))
    with Monitor(progress=progress) as monitor:
        outcomes: list[Any] = monitor.batch("fitting", run, iter(jobs), len(jobs))
    fits = Fits(dict(zip(calls, outcomes, strict=True)), int(seed), monitor.seconds)
    if not len(fits):
        raise ValueError(f"No catalog could be fitted. {outcomes[0]}") from outcomes[0]
    if problems := fits.problems:
        name, first = next(iter(problems.items()))
        message = f"{len(problems):,} of {len(jobs):,} fits failed. {name!r}: {first[0]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return fits


class Fits(Mapping[Any, Fit]):
    """The result of `fit_many`: each `Fit`, under its key or its place in the list.

    Attributes
    ----------
    errors : dict of ValueError
        For the catalogs that gave no fit. Asking for one of those raises its error.
    """

    def __init__(self, outcomes: dict[Any, Any], seed: int, seconds: float) -> None:
        self._outcomes, self.seed, self.seconds = outcomes, seed, seconds
        self._fits = {name: one for name, one in outcomes.items() if isinstance(one, Fit)}
        self.errors = {name: one for name, one in outcomes.items() if name not in self._fits}

    def __getitem__(self, name: Any) -> Fit:
        if name not in self._outcomes:
            raise KeyError(unknown("fit", str(name), list(map(str, self._outcomes))))
        if name in self.errors:
            raise KeyError(f"{name!r} gave no fit. {self.errors[name]}")
        return self._fits[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def converged(self) -> bool:
        """Whether every catalog gave a fit that converged."""
        return not self.problems

    @property
    def problems(self) -> dict[Any, list[str]]:
        """Why each of the others did not."""
        found = {
            name: [str(one)] if name in self.errors else one.problems
            for name, one in self._outcomes.items()
        }
        return {name: problems for name, problems in found.items() if problems}

    def table(self, prob: float = ONE_SIGMA) -> "Table":
        """Return a row per catalog: `name`, `converged`, `warnings`, and each parameter.

        A parameter has the columns `<name>_median`, `_sd`, `_lo` and `_hi`; NaN without a fit.
        """
        from astropy.table import Table

        problems, rows = self.problems, []
        for name, one in self._outcomes.items():
            said = problems[name] if name in self.errors else one.warnings
            row = {"name": name, "converged": name not in problems, "warnings": " ".join(said)}
            labels, found = ([], dict[str, Any]()) if name in self.errors else one.statistics(prob)
            for i, label in enumerate(labels):
                row |= {f"{label}_{k}": found[k][i] for k in ("median", "sd", "lo", "hi")}
            rows.append(row if np.isscalar(name) else row | {"name": str(name)})
        names = dict.fromkeys(column for row in rows for column in row)
        table = Table({column: [row.get(column, np.nan) for row in rows] for column in names})
        for column in table.colnames[3:]:
            parameter = column.rpartition("_")[0].partition("[")[0]
            units = {one.units.get(parameter) for one in self.values() if parameter in one}
            if len(units) > 1:
                raise ValueError(f"The fits give {parameter} in different units: {units}.")
            table[column].unit = units.pop() if units else None
        return table

    def __repr__(self) -> str:
        problems, total = self.problems, len(self._outcomes)
        doubts = {name: one.warnings for name, one in self.items() if name not in problems}
        verdict = f"{len(problems):,} FAILED" if problems else "all converged"
        heading = f"{report.counted(total, 'fit')}: {verdict}, in {self.seconds:.1f} s"
        sections = {
            title: [f"{name}: {text}" for name, texts in found.items() for text in texts][
                :MAX_SHOWN
            ]
            for title, found in (("Problems", problems), ("Warnings", doubts))
        }
        return report.text([f"{heading}, seed {self.seed}"], [], sections)


class _Padding:
    """Repeats a catalog's first row, with no weight, up to a size that other catalogs share."""

    def __init__(self) -> None:
        self._draws: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, program: Program) -> Program:
        objects = Objects.of(program)
        if not objects or objects.count >= LARGEST or not program.names("latent"):
            return program
        size = SMALLEST << 2 * int(np.ceil(np.log2(max((objects.count + 1) / SMALLEST, 1)) / 2))
        weight = np.arange(size) < objects.count
        try:
            padded = objects.take(np.arange(size) * weight)
        except EntangledError:
            return program
        weighted = padded.weighted(1.0 * weight)

        def alike(other: Objects, draw: Any) -> bool:
            padded.evaluator(0)  # it compiles meanwhile
            found = other.evaluate(draw, 0)
            return padded.confirms(draw, 0, found.terms[0, : objects.count], found.rest)

        with self._lock:
            if padded.program.key not in self._draws:
                # Only the first is compiled at its own size, which shows any use of its length.
                with Monitor() as monitor:
                    target = Target(weighted, monitor)
                    draw = target.values(target.guess()[None] + 0.1)
                self._draws[padded.program.key] = draw if alike(objects, draw) else None
        if (draw := self._draws[padded.program.key]) is None:
            return program
        if isinstance(program.function, Model):
            return weighted
        # Other padding shows a program that mixes rows, perhaps only in this catalog.
        other = objects.take(np.minimum(np.arange(size), objects.count - 1), like=padded.program)
        return weighted if alike(other, draw) else program


def _calls(models: Any, data: Any) -> dict[Any, Any]:
    given = models if data is None else data
    if callable(models) == (data is None) or isinstance(models, Model):
        raise TypeError("Give a dict or list of zoo models, or one NumPyro program and its data.")
    if not isinstance(given, Mapping | list | tuple) or not len(given):
        raise TypeError(f"fit_many needs a dict or list with an entry for each fit; got {given!r}.")
    named = dict(given if isinstance(given, Mapping) else enumerate(given))
    return {
        name: (one, (), {}) if data is None else _call(models, one) for name, one in named.items()
    }


def _call(program: Callable[..., Any], arguments: Any) -> Any:
    if isinstance(arguments, dict):
        return program, (), arguments
    return program, arguments if isinstance(arguments, tuple) else (arguments,), {}
