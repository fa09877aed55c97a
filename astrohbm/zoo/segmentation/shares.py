"""NumPyro's Uniform(0, 1) and Dirichlet, with probits in place of logits for a sampler to move in.

In logits their tails are exponential, and reach into the funnel where `together` is 1 and
`band_share` no longer matters. Chains then need several times as many gradients.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtri
from numpyro.distributions import constraints, transforms

from ...catalogs.normal import LOG_2PI, log_ndtr


class _ProbitToLogit(transforms.ParameterFreeTransform):
    domain = codomain = constraints.real

    def __call__(self, z: Any) -> Array:
        return log_ndtr(z) - log_ndtr(-z)

    def inv(self, logit: Any) -> Array:
        return jnp.where(logit < 0, 1, -1) * ndtri(jax.nn.sigmoid(-jnp.abs(logit)))

    def log_abs_det_jacobian(self, z: Any, logit: Any, intermediates: Any = None) -> Array:
        return -(z**2 + LOG_2PI) / 2 - log_ndtr(z) - log_ndtr(-z)


class _Interval(constraints.ParameterFreeConstraint):
    plain: Any = constraints.unit_interval

    def __call__(self, x: Any) -> Any:
        return self.plain(x)

    def feasible_like(self, prototype: Any) -> Any:
        return self.plain.feasible_like(prototype)


class _Simplex(_Interval):
    plain, event_dim = constraints.simplex, 1


@dist.biject_to.register(_Interval)
@dist.biject_to.register(_Simplex)
def _from_probits(support: _Interval) -> transforms.Transform:
    return transforms.ComposeTransform([_ProbitToLogit(), dist.biject_to(support.plain)])


class Share(dist.Uniform):
    support: Any = _Interval()


class Shares(dist.Dirichlet):
    support: Any = _Simplex()
