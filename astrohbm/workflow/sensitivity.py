"""How far the posterior leans on the priors, by power-scaling (Kallioinen et al. 2024)."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..inference import is_reported, scalars
from .loo import Loo
from .model import Model
from .predictive import object_latents
from .priors import MAX_CHECKED

THRESHOLD = 0.05  # ArviZ's
POWERS = (1 / 1.01, 1.01)
MAX_PARAMETERS = 100


class Sensitivity(NamedTuple):
    """A parameter's sensitivity to each part of the posterior, and the prior that moves it most."""

    prior: float
    likelihood: float
    source: str
    nuisance: bool


def sensitivities(loo: Loo) -> dict[str, Sensitivity]:
    """Scale the top-level priors; those of groups and objects belong to the model."""
    from arviz_stats.base import array_stats

    fit, sites = loo.fit, loo.program.sites
    lower = object_latents(loo.program) + [
        name
        for name, dependent in loo.dependent.items()
        if sites[name].size > (1 if dependent else MAX_CHECKED) or not is_reported(name)
    ]
    priors = {name: loo.log_prior[name] for name in loo.log_prior if name not in lower}
    if not priors or len(loo.index) < 2:
        return {}
    given = fit.model.priors if isinstance(fit.model, Model) else {}
    draws = fit.run.subset(loo.index)
    shown = {n: draws[n][None] for n in fit if n not in lower and sites[n].size <= MAX_PARAMETERS}

    def sense(values: np.ndarray, log_density: np.ndarray) -> float:
        lower, upper = (softmax((power - 1) * log_density)[None] for power in POWERS)
        return float(array_stats.power_scale_sense(values, lower, upper, *POWERS))

    def pull(values: np.ndarray, log_density: np.ndarray) -> float:
        z = values[0]
        return float(np.hypot(z @ log_density, (z * z - 1) @ log_density / 2))

    found = {}
    for label, values in list(zip(*scalars(shown), strict=True))[:MAX_PARAMETERS]:
        if np.isfinite(values).all() and values.std() > 1e-14 * np.abs(values).max():
            values = (values - values.mean()) / values.std()
            found[label] = Sensitivity(
                sense(values, np.sum(list(priors.values()), axis=0)),
                sense(values, loo.log_likelihood),
                max((pull(values, log_prior), name) for name, log_prior in priors.items())[1],
                getattr(given.get(label.partition("[")[0]), "nuisance", False),
            )
    return found


def describe(found: dict[str, Sensitivity]) -> list[str]:
    """Say which parameters each prior sways."""
    swayed: dict[str, list[str]] = {}
    for label, sensitivity in found.items():
        if sensitivity.prior > THRESHOLD and not sensitivity.nuisance:
            swayed.setdefault(sensitivity.source, []).append(label)
    return [
        f"The prior on {source} sways {', '.join(labels[:6])}{' and others' * (len(labels) > 6)} "
        f"(sensitivity {max(found[label].prior for label in labels):.2f}, over {THRESHOLD}): "
        + (
            "it competes with the data, and may conflict with them."
            if any(found[label].likelihood > THRESHOLD for label in labels)
            else "the data add little to it."
        )
        for source, labels in swayed.items()
    ]
