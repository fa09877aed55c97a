"""The columns of a comparison, and what must hold for each to mean something."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpyro.primitives import Messenger

from ..catalogs import Catalog
from ..inference import Call, Monitor, Program, is_reported
from ..inference.approximations import approximate
from ..inference.mode import Mode
from ..inference.target import Target
from ..tables import list_rows
from .evidence import log_evidence, scaled_priors
from .fitting import ConvergenceWarning
from .integration import Refined
from .loo import Loo, latents
from .predictive import object_latents
from .result import Fit

MAX_BIC_PARAMETERS = 100


def require_same_data(loos: Mapping[str, Loo]) -> None:
    """Refuse fits whose likelihoods are of different numbers. The sites' names may differ."""
    (name, first), *others = loos.items()
    if not first.observed:
        raise ValueError(
            f"{name} observes no data with obs=, so nothing shows what it was fitted to."
        )
    for other, loo in others:
        if difference := _difference(first, loo):
            raise ValueError(f"{name} and {other} are fits of different data: {difference}.")


def _difference(first: Loo, second: Loo) -> str:
    shapes = [[value.shape for value in loo.observed.values()] for loo in (first, second)]
    if shapes[0] != shapes[1]:
        return f"their observed values have shapes {shapes[0]} and {shapes[1]}"
    for sites in zip(first.observed, second.observed, strict=True):
        ours, theirs = (
            loo.observed[site] for loo, site in zip((first, second), sites, strict=True)
        )
        differs = np.atleast_1d(~np.isclose(ours, theirs, rtol=1e-12, atol=0, equal_nan=True))
        if differs.any():
            rows = np.flatnonzero(differs.reshape(len(differs), -1).any(axis=1))
            return f"{sites[0]} differs in {list_rows(rows)}; rows and units must match"
        catalogs = first.catalogs.get(sites[0]), second.catalogs.get(sites[1])
        if not _equal(*map(_limits, catalogs)):
            return "different rows are limits"
        # Where a catalog is a table of likelihoods, the observed value only holds its place.
        if ours.size > 1 and np.ptp(1.0 * ours) == 0 and not _equal(*map(_sources, catalogs)):
            return f"the catalogs behind {sites[0]} differ"
        families = first.program.sites[sites[0]].family, second.program.sites[sites[1]].family
        measures = [getattr(family, "measure", "the measured values") for family in families]
        if measures[0] != measures[1]:
            return f"one likelihood is of {measures[0]}, and the other of {measures[1]}"
    return ""


def _sources(value: Any) -> Any:
    """Return the arrays that a catalog was built from, without any survey's own options."""
    if isinstance(value, Catalog):
        given = value.arguments()
        return _sources(given.get("catalog", given))
    if isinstance(value, Mapping):
        return {name: _sources(item) for name, item in value.items()}
    return [*map(_sources, value)] if isinstance(value, list | tuple) else value


def _limits(catalog: Any) -> dict[str, np.ndarray]:
    given = _sources(catalog) or {}
    flags = {name: given[name] for name in given if name.endswith(("upper", "lower"))}
    return {name: np.flatnonzero(flag) for name, flag in flags.items() if np.any(flag)}


def _equal(first: Any, second: Any) -> bool:
    (ours, shape), (theirs, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return shape == other and all(map(np.array_equal, ours, theirs))  # type: ignore[operator]


def doubts(loos: Mapping[str, Loo]) -> list[str]:
    found = []
    for name, loo in loos.items():
        if not loo.fit.converged:
            found.append(f"The fit of {name} has not converged, so its row cannot be relied on.")
        if left := np.count_nonzero(loo.influential & ~loo.refitted):
            found.append(
                f"{left:,} influential objects make the elpd of {name} too high; try folds=10."
            )
        if names := loo.factors:
            found.append(f"The elpd of {name} leaves out the factor {', '.join(names)}.")
        found += [f"For {name}: {doubt}" for doubt in loo.doubts]
    return found


def cross_validation(loos: Mapping[str, Loo]) -> dict[str, np.ndarray]:
    """Return each model's elpd and its difference from the best, and its stacking weight."""
    present = [loo.weight > 0 for loo in loos.values()]
    if not all(np.array_equal(present[0], other) for other in present):
        raise ValueError(
            "These are fits of different data: they mask or group the objects differently."
        )
    elpd, error, effective = np.transpose([loo.totals() for loo in loos.values()])
    pointwise = np.array([loo.elpd[present[0]] for loo in loos.values()])
    count = pointwise.shape[1]
    difference = pointwise - pointwise[np.argmax(elpd)]
    return {
        "elpd": elpd,
        "elpd_se": error,
        "elpd_diff": difference.sum(axis=1),
        "diff_se": np.sqrt(count * difference.var(axis=1, ddof=count > 1)),
        "p_loo": effective,
        "stacking": _stacking(pointwise),
    }


def _stacking(elpd: np.ndarray) -> np.ndarray:
    """Return the mixture of models that predicts best (Yao et al. 2018).

    The weights are ArviZ's, whose `compare` takes precomputed terms in no stable form.
    """
    from scipy.optimize import minimize

    density = np.exp(np.maximum(elpd - elpd.max(axis=0), -300))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ density  # the last term makes them sum to one at the minimum
        return weights.sum() - np.log(mixed).mean(), 1 - (density / mixed).mean(axis=1)

    start, options = np.full(len(elpd), 1 / len(elpd)), {"ftol": 1e-15, "gtol": 1e-12}
    found = minimize(loss, start, jac=True, bounds=[(1e-12, 1)] * len(elpd), options=options).x
    return found / found.sum()


def bayes_factors(fits: Mapping[str, Fit], notes: list[str]) -> dict[str, np.ndarray]:
    """Return ln Z and ln Bayes factors, or NaN with the reason added to `notes`."""
    log_z, error = np.full((2, len(fits)), np.nan)
    scaled = {name: scaled_priors(fit) for name, fit in fits.items()}
    if reason := _unshared(fits, scaled):
        notes.append(f"No Bayes factors: {reason}")
    else:
        for i, (name, fit) in enumerate(fits.items()):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    found = log_evidence(fit)
            except ValueError as refusal:
                notes.append(f"No Bayes factors, because of {name}. {refusal}")
                break
            log_z[i], error[i] = found.log_z, found.error
            notes += [f"The evidence of {name} is not reliable. {p}" for p in found.problems]
    factor = log_z - log_z.max()
    if (shared := next(iter(scaled.values()))) and np.isfinite(factor).all():
        names = ", ".join(filter(is_reported, shared)) or "the population's shape"
        notes.append(
            f"The priors on {names} were scaled from the data. All models share them, so the Bayes "
            "factors hold, but ln Z itself is left out."
        )
        log_z = log_z + np.nan
    return {"log_z": log_z, "log_z_error": error, "log_bayes_factor": factor}


def _unshared(fits: Mapping[str, Fit], scaled: Mapping[str, Mapping[str, Any]]) -> str:
    """Name the priors that were scaled from the data and are not the same in every model."""

    def same(parameter: str) -> bool:
        found = [
            (
                priors.get(parameter),
                np.array(getattr(fit.program.sites.get(parameter), "shape", ())),
            )
            for priors, fit in zip(scaled.values(), fits.values(), strict=True)
        ]
        return all(_equal(found[0], other) for other in found)

    own = {name: [p for p in priors if not same(p)] for name, priors in scaled.items()}
    remedies = [
        f"{', '.join(named)} for {name}"
        for name, parameters in own.items()
        if (named := list(filter(is_reported, parameters)))
    ]
    if not any(own.values()):
        return ""
    reason = "default priors that were scaled from the data differ between the models."
    if remedies:
        reason += f" In priors=, set {'; '.join(remedies)}."
    if not all(is_reported(p) for parameters in own.values() for p in parameters):
        reason += " Give every model the same components=."
    return reason


class _Flatten(Messenger):
    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and not msg["is_observed"]:
            msg["fn"] = msg["fn"].mask(False)


@dataclass(frozen=True)
class _WithoutPriors(Refined):
    def __call__(self, call: Call) -> Call:
        return _Flatten(super().__call__(call))


def bic(name: str, loo: Loo, notes: list[str]) -> float:
    """Return k ln n − 2 ln L at the likelihood's maximum within the priors' support."""
    fit, program, best = loo.fit, loo.program, float(loo.log_likelihood.max())
    with Monitor(60 + fit.seconds) as monitor:
        target = Target(program, monitor)
        pooled = [n for n, tied in loo.dependent.items() if tied and program.sites[n].size > 1]
        if pooled or object_latents(program) or target.size > MAX_BIC_PARAMETERS:
            notes.append(
                f"No BIC for {name}: it has too many parameters, or pooled ones, to count."
            )
            return np.nan
        if target.size:
            points = target.locate(latents(fit, fit.run, loo.index))[0]
            start, points = (
                points[np.argmax(loo.log_likelihood)],
                points[np.isfinite(points).all(1)],
            )
            cov = np.atleast_2d(np.cov(points.T))
            home = Mode(start, np.linalg.cholesky(cov + 1e-9 * np.diag(np.diag(cov))), 0.0)
            flat = Program(
                program.function, program.args, program.kwargs, _WithoutPriors(fit.level)
            )
            found = approximate("map", Target(flat, monitor), [home], points, 0, loo.rng)
            best = float(np.fmax(best, found.stats["lp"].item()))
    return target.size * np.log(np.count_nonzero(loo.weight)) - 2 * best
