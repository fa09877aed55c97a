"""The joint log density of a traced program."""

from typing import Any

import jax.numpy as jnp
from numpyro import handlers


def joint_log_density(trace: dict[str, Any]) -> Any:
    """Sum the log probabilities of a trace's sites.

    A distribution may offer `log_prob_sum(value)`, a faster way to its sum over objects.
    """
    total = jnp.zeros(())
    for site in trace.values():
        if site["type"] != "sample":
            continue
        fn, value, scale = site["fn"], site["value"], site["scale"]
        if hasattr(fn, "log_prob_sum") and scale is None:
            total += fn.log_prob_sum(value)
        else:
            intermediates = [site["intermediates"]] if site["intermediates"] else []
            log_prob = fn.log_prob(value, *intermediates)
            total += jnp.sum(log_prob if scale is None else scale * log_prob)
    return total


def traced_log_density(call: Any) -> tuple[Any, dict[str, Any]]:
    """Run a program whose latent sites all have values. Return its log density and its trace."""
    trace = handlers.trace(call).get_trace()
    return joint_log_density(trace), trace
