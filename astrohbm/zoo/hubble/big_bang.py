"""Sample curved universes right up to the boundary of those that had a big bang."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger

from ...cosmology import Cosmology
from ...cosmology.distances import HISTORY


class WithBigBang(Messenger):
    """Start the support of `Om0` where a big bang does, given the `Ode0` and `w0` before it.

    The density is unchanged. A sampler meets the boundary as the end of a coordinate, where a
    wall in the likelihood would make it diverge.
    """

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Any] = {}

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] == "Om0":
            empty = Cosmology(Om0=0.0, Ode0=self.values["Ode0"], w0=self.values.get("w0", -1.0))
            # Matter in place of curvature adds Om0 (1 + z)² z to the squared expansion rate.
            z = HISTORY[1:]
            msg["fn"] = _Above(msg["fn"], jnp.max(-empty.squared_efunc(z) / ((1 + z) ** 2 * z)))

    def postprocess_message(self, msg: dict[str, Any]) -> None:
        self.values[msg["name"]] = msg["value"]


class _Above(dist.Distribution):
    """`base_dist` above `low`, not renormalised: an evidence does that for the joint prior."""

    pytree_data_fields = ("base_dist", "low")

    def __init__(self, base_dist: Any, low: Any) -> None:
        self.base_dist, self.low = base_dist, jnp.maximum(low, base_dist.support.lower_bound)
        super().__init__(validate_args=False)

    @dist.constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:  # type: ignore[override]
        high = getattr(self.base_dist.support, "upper_bound", None)
        if high is None:
            return dist.constraints.greater_than(self.low)
        return dist.constraints.interval(jnp.minimum(self.low, 0.999 * high), high)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.base_dist.log_prob(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.base_dist.sample(key, sample_shape)  # a block simulates NaN under `low`
