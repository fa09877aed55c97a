"""`evidence`: the probability of the data under a model, with every constant."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..inference import Monitor, Run, is_reported, sample, tempering
from ..inference.bridge import GOAL, Integral, integrate
from ..inference.mixture import log_sum
from ..inference.mode import appreciable, explore
from ..inference.target import Target
from . import card, integration
from .exclusions import log_prior_mass
from .fitting import ConvergenceWarning, check_options
from .model import Model
from .priors import Prior
from .result import Fit

MAX_SIZE = 1000
MIN_ESS = 1000  # of draws made here, when the fit's own will not do
STARTS = 12  # three times a fit's, since a mode that it missed is missing from the evidence
CORRECTED_DRAWS = 32


@dataclass(frozen=True, repr=False)
class Evidence:
    """ln Z, the log probability of the data in their own units, and its standard error.

    `problems` is empty when that error can be trusted.
    """

    log_z: float
    error: float
    problems: tuple[str, ...] = ()

    def __repr__(self) -> str:
        value, error = card.rounded([self.log_z, self.error], self.error)
        return "\n".join([f"ln Z = {value} ± {error}", *self.problems])


def evidence(
    fit: Fit, *, seed: int | None = None, max_seconds: float = 900, progress: bool | None = None
) -> Evidence:
    """Return the log evidence of a fitted model, by bridge sampling.

    Parameters
    ----------
    fit : Fit
        By any method. If it is approximate or has not converged, exact draws are made first.
    seed : int, optional
        By default the fit's, so that a fit always gives the same answer.
    max_seconds : float
        Stop drawing after this long.
    progress : bool, optional
        As for `fit`.

    Returns
    -------
    Evidence
        `.log_z` and `.error`, with a `ConvergenceWarning` if that error cannot be trusted.

    Raises
    ------
    ValueError
        If a prior is improper, or is a default that was scaled from the data.
    """
    if scaled := scaled_priors(fit):
        named = [name for name in scaled if is_reported(name)]
        remedies = [f"Set {', '.join(named)} in priors=, from what you knew before these data."]
        if len(named) < len(scaled):
            remedies.append(
                "The shape of a population was also fitted to the data beforehand: "
                "for a regression, pass components=1."
            )
        raise ValueError(
            "Default priors that are scaled from the data make the evidence meaningless. "
            + " ".join(remedies[not named :])
        )
    return log_evidence(fit, seed=seed, max_seconds=max_seconds, progress=progress)


def scaled_priors(fit: Fit) -> dict[str, Prior]:
    """Return the default priors of a zoo model whose numbers came from the data."""
    if not isinstance(fit, Fit):
        raise TypeError(f"The evidence needs the result of astrohbm.fit; got {fit!r}.")
    priors = fit.model.priors if isinstance(fit.model, Model) else {}
    return {n: p for n, p in priors.items() if isinstance(p, Prior) and not p.absolute}


def log_evidence(
    fit: Fit, *, seed: int | None = None, max_seconds: float = 900, progress: bool | None = None
) -> Evidence:
    """As `evidence`, but accepting scaled priors, which cancel between models that share them."""
    fit.require_whole("The evidence")
    program = fit.program
    seed = fit.seed if seed is None else seed
    check_options(seed, max_seconds=max_seconds)
    if improper := [name for name in program.names("latent") if not program.sites[name].proper]:
        raise ValueError(
            f"The prior on {', '.join(improper)} is improper, so there is no evidence. Give it "
            "one that integrates to 1, such as dist.Uniform or dist.Normal."
        )
    log_mass, mass_error = log_prior_mass(program, seed)
    rng = np.random.default_rng([seed, 1])  # not the stream that made the draws
    with Monitor(max_seconds, progress) as monitor:
        target = Target(program, monitor)
        if target.size > MAX_SIZE:
            raise ValueError(
                f"The model has {target.size:,} parameters, and the evidence is limited to "
                f"{MAX_SIZE:,}. Integrate per-object parameters out with a catalog block."
            )
        run, (log_z, error, problems) = _integral(target, fit, rng)
        shift, uncertainty = _quadrature(target, run, fit.level)
    noise = math.sqrt(fit.monte_carlo_variance)
    if problems:
        message = " ".join(["The evidence is not reliable.", *problems])
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return Evidence(
        log_z + shift - log_mass, math.hypot(error, uncertainty, noise, mass_error), tuple(problems)
    )


def _integral(target: Target, fit: Fit, rng: np.random.Generator) -> tuple[Run, Integral]:
    """Integrate with the fit's own draws, or with better ones until nothing is amiss."""
    if not target.size:
        return fit.run, Integral(float(target.log_density(np.zeros((1, 0)))[0]), 0.0, [])
    modes = appreciable(explore(target, rng, STARTS)[0])
    for run in _runs(target, fit, rng):
        found = integrate(target, run, modes, rng)
        found.problems.extend(run.problems if run is not fit.run else [])
        if not found.problems or target.monitor.out_of_time:
            break
    return run, found


def _runs(target: Target, fit: Fit, rng: np.random.Generator) -> Iterator[Run]:
    if fit.converged and not fit.approximate:
        yield fit.run
    for method in ["auto", "smc"][: 1 + (target.size <= tempering.MAX_SIZE)]:
        seed, ess = int(rng.integers(2**32)), max(fit.ess, MIN_ESS)
        yield sample(target.program, seed=seed, ess=ess, monitor=target.monitor, method=method)


def _quadrature(target: Target, run: Run, level: int) -> tuple[float, float]:
    """Return how finer integrals over true values change ln Z, and the error that remains.

    An offset in ln L that is the same everywhere leaves a fit alone, but enters the evidence.
    """
    if not integration.approximate_sites(target.program):
        return 0.0, 0.0
    points, target.centring = np.zeros((1, 0)), None
    if target.size:
        points = target.locate(run.subset(run.spaced(CORRECTED_DRAWS)))[0]
        points = points[np.isfinite(points).all(axis=1)]
    first = last = target.log_density(points)
    while True:
        level += 1
        finer = Target(integration.refined(target.program, level), target.monitor)
        heights = finer.log_density(points)
        change, last = np.mean(heights - last), heights
        if abs(change) < 2 * GOAL or level > integration.MAX_LEVEL:
            error = math.hypot(change / 2, np.std(last - first) / math.sqrt(len(points)))
            return float(log_sum(last - first)) - math.log(len(points)), error
