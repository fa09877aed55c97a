"""`calibrate`: fit catalogs whose truth is known, and see whether the intervals hold it."""

import dataclasses
import functools
import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import bdtr, kolmogorov

from ..inference import METHODS, Monitor, Program, scalars
from ..tables import unknown
from . import check_plots, report
from .discrepancy import normal_scores
from .fitting import Options, check_options, fit_call
from .model import Model
from .result import Fit
from .simulation import Simulator, bind, redrawn_note, require_count
from .sites import catalogs_by_site, data_sites, observed_values, on_new_data
from .terms import log_density

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

ESS = 400
RANKED_DRAWS = 199  # of each fit, spaced so as to be nearly independent
FILTERED_DRAWS = 50
MAX_QUANTITIES = 100
PROBS = (0.683, 0.95)
LEVEL = 0.01  # the chance that a calibrated model fails any test
SLACK = 0.1  # of the missing probability, which intervals at chosen truths need not hold exactly
MAX_FAILED = 0.1
LIKELIHOOD = "log likelihood"


class _Outcome(NamedTuple):
    ranks: dict[str, float]
    failure: str  # empty if the fit converged


def calibrate(
    model: Callable[..., Any] | Fit,
    *args: Any,
    runs: int = 200,
    truth: Mapping[str, Any] | Fit | None = None,
    simulator: Callable[..., Any] | None = None,
    seed: int | None = None,
    method: str | None = None,
    max_seconds: float = 60,
    progress: bool | None = None,
    **kwargs: Any,
) -> "Calibration":
    """Simulate catalogs with your errors, limits and selection, fit each, and rank the truths.

    With truths from the priors this is simulation-based calibration (Talts et al. 2018): the ranks
    are uniform if the likelihood and the sampler are right. Chosen truths give coverage.

    Parameters
    ----------
    model : zoo model, NumPyro program, or Fit
        Its priors stay as they are for every catalog. A fit stands for its model with `truth=fit`.
    *args, **kwargs
        Passed to a NumPyro program.
    runs : int
        The number of catalogs.
    truth : dict or Fit, optional
        Values for some parameters, or a fit to draw all of them from.
    simulator : zoo model or NumPyro program, optional
        Makes the catalogs in place of `model`. It has the same data sites and arguments.
    seed, method, progress
        As for `fit`.
    max_seconds : float
        The budget of each fit.
    """
    program, truth = bind(model, args, kwargs, truth, calibrate)
    seed = secrets.randbits(32) if seed is None else seed
    check_options(seed, max_seconds=max_seconds)
    require_count("runs", runs, 2)
    if method is not None and method not in (valid := [m for m in METHODS if m != "map"]):
        raise ValueError(unknown("method with intervals", method, valid))
    if not program.names("latent") or not data_sites(program):
        raise ValueError("There is nothing to calibrate: that needs free parameters and data.")
    options = Options(ess=ESS, max_seconds=max_seconds, progress=False, method=method or "auto")
    source, notes = program, []
    if simulator is not None:
        own = isinstance(simulator, Model | Fit)
        args, kwargs = ((), {}) if own else (program.args, program.kwargs)
        source, truth = bind(simulator, args, kwargs, truth, calibrate)
    if truth is None and not getattr(source.function, "generative", True):
        truth = fit_call(source.call, Options(seed, progress=False))
        notes.append("This model cannot place objects itself, so the truths come from its fit.")

    rng = np.random.default_rng(seed)
    with Monitor(progress=progress) as monitor:
        catalogs = _checked(Simulator(source, truth, rng), program, simulator is None)
        exact = not catalogs.truths
        run = _Runner(program, catalogs if exact and simulator is None else None, options)
        # A rule that looks only at the data leaves the ranks uniform.
        accept = getattr(program.function, "can_fit", None)
        jobs = zip(catalogs.catalogs(runs, accept), rng.spawn(runs), strict=True)
        outcomes = monitor.batch("calibrating", run, jobs, runs)
    if not any(outcome.ranks for outcome in outcomes):
        raise ValueError(f"No simulated catalog could be fitted and ranked. {outcomes[0].failure}")
    notes += [redrawn_note(catalogs)] if catalogs.failed else []
    title = repr(model) if isinstance(model, Model) else getattr(model, "__name__", "the model")
    return Calibration(title, outcomes, exact, notes, seed, monitor.seconds)


def _checked(simulator: Simulator, program: Program, own: bool) -> Simulator:
    remedy = "Give a program that makes such data as simulator=."
    for name in data_sites(program):
        made = simulator.program.sites.get(name)
        if name in simulator.skipped:
            raise ValueError(f"{name} cannot be simulated, so there is no calibration. {remedy}")
        if made is None or made.shape != program.sites[name].shape:
            raise ValueError(
                f"The simulator needs a site {name!r} of shape {program.sites[name].shape}."
            )
    if simulator.weighted:
        raise ValueError(f"A simulation cannot follow {simulator.weighted}. " + remedy * own)
    return simulator


class _Runner:
    """Fits one simulated catalog. `prior` is the simulator, if it draws from the model itself."""

    def __init__(self, program: Program, prior: Simulator | None, options: Options) -> None:
        self.program, self.prior, self.options = program, prior, options
        self.catalogs = catalogs_by_site(program, observed_values(program))

    def __call__(self, job: tuple[dict[str, np.ndarray], np.random.Generator]) -> _Outcome:
        true, rng = job
        data = {name: true[name] for name in data_sites(self.program)}
        try:
            options = dataclasses.replace(self.options, seed=int(rng.integers(2**32)))
            result = fit_call(on_new_data(self.program, self.catalogs, data), options)
        except ValueError as error:
            return _Outcome({}, str(error))
        draws = result.run.subset(result.run.spaced(RANKED_DRAWS))
        if self.prior is not None and self.prior.may_fail:
            # The rule that replaced some truths has changed the prior, so it must thin these too.
            few = {name: draws[name][:FILTERED_DRAWS] for name in self.program.names("latent")}
            kept = np.flatnonzero(self.prior.possible(few, rng))
            draws = {name: values[kept] for name, values in draws.items()}
        shared = [n for n in draws if n in true and true[n].shape == draws[n].shape[1:]]
        values = {name: np.concatenate([true[name][None], draws[name]]) for name in shared}
        values = getattr(result.model, "relabel", dict)(values)  # the truth takes the draws' order
        quantities = dict(zip(*scalars({n: v[None] for n, v in values.items()}), strict=True))
        quantities = dict(itertools.islice(quantities.items(), MAX_QUANTITIES))
        if self.prior is not None:  # parameters alone would pass a fit that returned its prior
            quantities[LIKELIHOOD] = _log_likelihood(result.program, values)[None]
        ranks = {
            label: _rank(row[0], row[1:], rng)
            for label, (row,) in quantities.items()
            if len(row) == 1 or np.ptp(1.0 * row) > 1e-13 * np.abs(row).max()  # or it is fixed
        }
        return _Outcome(ranks, " ".join(result.problems))


def _log_likelihood(program: Program, values: Mapping[str, np.ndarray]) -> np.ndarray:
    def total(trace: dict[str, Any]) -> Any:
        return log_density(trace, program.names("observed"))

    return program.replay("log_likelihood", total, values, RANKED_DRAWS + 1)


def _rank(true: float, draws: np.ndarray, rng: np.random.Generator) -> float:
    """Return the share of draws below the truth, randomised so as to be exactly uniform."""
    ties = np.count_nonzero(draws == true)
    return (np.count_nonzero(draws < true) + rng.random() * (ties + 1)) / (len(draws) + 1)


class Calibration:
    """The result of `calibrate`. Print it, or read its parts.

    Attributes
    ----------
    ranks : dict of array
        Per run, the posterior probability below the truth; NaN where the fit raised an error.
    failed : int
        Fits that did not converge or raised an error. The former keep their ranks, and the latter
        count as intervals that missed.
    problems : list of str
        `passed` means that there are none.
    """

    def __init__(
        self,
        title: str,
        outcomes: list[_Outcome],
        exact: bool,
        notes: list[str],
        seed: int,
        seconds: float,
    ) -> None:
        self.title, self.exact, self.notes = title, exact, notes
        self.runs, self.seed, self.seconds = len(outcomes), seed, seconds
        labels = dict.fromkeys(label for outcome in outcomes for label in outcome.ranks)
        self.ranks = {k: np.array([o.ranks.get(k, np.nan) for o in outcomes]) for k in labels}
        self._rows = {label: self._row(ranks) for label, ranks in self.ranks.items()}
        self.problems = list(self._miscalibrated())
        failures = [outcome.failure for outcome in outcomes if outcome.failure]
        self.failed = len(failures)
        if failures:
            (self.problems if self.failed > MAX_FAILED * self.runs else self.notes).append(
                f"{self.failed:,} of {self.runs:,} fits failed. The first said: {failures[0]}"
            )

    @property
    def passed(self) -> bool:
        return not self.problems

    def summary(self) -> "pd.DataFrame":
        """Return a row per quantity: coverage, bias in posterior σ, and the tests' p-value."""
        import pandas as pd

        columns = ["coverage_68", "coverage_95", "bias", "p_value"]
        return pd.DataFrame(list(self._rows.values()), list(self._rows), columns)

    def plot(self) -> "Figure":
        """Draw each quantity's ranks against uniform, worst first if there are too many."""
        worst = sorted(self._rows, key=lambda k: self._rows[k][-1])[: check_plots.MAX_PANELS]
        return check_plots.figure_of(
            [
                functools.partial(
                    check_plots.ranks, ranks, label, self._rows[label][-1] < self._threshold
                )
                for label, ranks in self.ranks.items()
                if label in worst
            ]
        )

    def __repr__(self) -> str:
        source = "the priors" if self.exact else "the given values"
        errors = [f"± {np.sqrt(p * (1 - p) / self.runs):.1%}" for p in PROBS]
        rows = [["", *(f"in {p:.1%}" for p in PROBS), "bias [σ]", ""]]
        for label, (narrow, wide, bias, p) in list(self._rows.items())[:30]:
            rows.append([label, f"{narrow:.1%}", f"{wide:.1%}", f"{bias:+z.2f}", report.p_value(p)])
        rows.append(["sampling error", *errors, f"± {self.runs**-0.5:.2f}", ""])
        heading = [
            f"Calibration of {self.title}: {'passed' if self.passed else 'FAILED'}",
            f"{self.runs:,} catalogs with truths from {source}, {self.failed:,} of whose fits "
            f"failed, in {self.seconds:.1f} s, seed {self.seed}",
        ]
        return report.text(heading, rows, {"Problems": self.problems, "Notes": self.notes})

    @property
    def _threshold(self) -> float:
        return LEVEL / len(self.ranks)

    def _row(self, ranks: np.ndarray) -> tuple[float, ...]:
        known = np.sort(ranks[np.isfinite(ranks)])
        count, tails = len(known), []
        inside = [np.count_nonzero(np.abs(known - 0.5) < prob / 2) for prob in PROBS]
        for hits, prob in zip(inside, PROBS, strict=True):
            if self.exact:
                tails += [2 * bdtr(hits, count, prob), 2 * bdtr(count - hits, count, 1 - prob)]
            else:
                tails.append(bdtr(hits, count, prob - SLACK * (1 - prob)))
        if self.exact:
            gap = np.abs(known - np.arange(0.5, count) / count).max() + 0.5 / count
            tails.append(kolmogorov(gap * np.sqrt(count)))
        p_value = min(1.0, min(tails) * (len(PROBS) + self.exact))
        return *(hits / self.runs for hits in inside), -normal_scores(known).mean(), p_value

    def _miscalibrated(self) -> Iterator[str]:
        for label, (narrow, wide, bias, p) in self._rows.items():
            if p >= self._threshold:
                continue
            scores = normal_scores(self.ranks[label][np.isfinite(self.ranks[label])])
            fault = f"its intervals are too {'narrow' if scores.std() > 1 else 'wide'}"
            if label == LIKELIHOOD:
                fault = "the likelihood does not match the simulated data"
            elif abs(bias) > np.sqrt(2) * abs(np.log(scores.std())):
                size = f"{abs(bias):.1f}σ" if abs(bias) < 2 else "over 2σ"  # ranks reach no further
                fault = f"it comes out too {'high' if bias > 0 else 'low'}, by {size}"
            yield (
                f"{label}: {fault} ({report.p_value(p)}). The 68.3% and 95% intervals hold the "
                f"truth in {narrow:.0%} and {wide:.0%} of runs."
            )
