"""Parts of a prior that a program states outside its sample sites, and their normalisation."""

import math
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import Unit

from ..inference import Call, Program
from ..inference.mixture import log_sum

DRAWS = 2**16
MIN_EFFECTIVE = 25


def log_prior_mass(program: Program, seed: int) -> tuple[float, float]:
    """Return ln of the prior's integral, and its standard error, from draws of the latent sites.

    It is zero unless a `numpyro.factor` named `..._prior` reshapes the prior or excludes a region.
    """
    factors = [n for n, s in program.sites.items() if s.family is Unit and n.endswith("_prior")]
    if not factors:
        return 0.0, 0.0

    def simulate(call: Call, seed: Any) -> Any:
        def one(key: Any) -> Any:
            trace = handlers.trace(handlers.seed(call, key)).get_trace()
            return sum(trace[name]["fn"].log_prob(trace[name]["value"]).sum() for name in factors)

        return jax.lax.map(one, jax.random.split(jax.random.key(seed), DRAWS))

    log_weights = np.array(program.compiled("prior mass", simulate, seed)(seed))
    log_weights[np.isnan(log_weights)] = -np.inf
    total = float(log_sum(log_weights))
    squares = np.exp(2 * (log_weights - total)).sum() if total > -np.inf else np.inf
    if not squares < 1 / MIN_EFFECTIVE:
        raise ValueError(
            f"{', '.join(factors)} leaves too little of the prior to measure how much. "
            "Put that constraint in the parameters' own priors."
        )
    return total - math.log(DRAWS), math.sqrt(max(squares - 1 / DRAWS, 0))
