"""Unconstrained coordinates in which each latent site's prior has about unit scale."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger

NO_DATA = -1e4  # a log precision that leaves any prior unchanged


class Centring(NamedTuple):
    """Per coordinate, a Gaussian stand-in for its likelihood.

    Standardising by prior × stand-in is non-centred where the prior is the narrower and centred
    where the data are, so it removes the funnel at both ends of a scale's range.
    """

    loc: Any
    log_precision: Any

    def blend(self, loc: Any, log_scale: Any, xp: Any) -> tuple[Any, Any]:
        """Combine with a prior's location and log scale, in NumPy or JAX."""
        narrowing = xp.logaddexp(0.0, self.log_precision + 2 * log_scale)
        return loc - xp.expm1(-narrowing) * (self.loc - loc), log_scale - narrowing / 2


def fit_centring(free: np.ndarray, loc: np.ndarray, log_scale: np.ndarray) -> Centring:
    """Return the centring that leaves these posterior draws the least tied to their priors' frames.

    That is the one for which a Gaussian in each coordinate alone has the least entropy.
    """
    prior, best = np.exp(-2 * log_scale), np.full((3, free.shape[1]), np.inf)
    for share in 0.0, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0, 3.0, 100.0:
        trial = Centring(free.mean(axis=0), np.full(free.shape[1], NO_DATA))
        if share:
            precision = share / (free.var(axis=0) + 1e-200)
            weight = precision / (precision + prior)  # of the likelihood, in the posterior's mean
            centre = (free - (1 - weight) * loc).sum(axis=0) / weight.sum(axis=0)
            trial = Centring(centre, np.log(precision))
        new_loc, new_log_scale = trial.blend(loc, log_scale, np)
        spread = ((free - new_loc) * np.exp(-new_log_scale)).std(axis=0)
        entropy = np.log(spread + 1e-100) + new_log_scale.mean(axis=0)
        best = np.where(entropy < best[0], (entropy, *trial), best)
    return Centring(best[1], best[2])


class Standardise(Messenger):
    """Give each latent site the value `biject(loc + scale * z)`, with its prior's loc and scale.

    This makes sampling independent of the user's units, and removes the funnel of a
    hierarchical prior. `take(name, shape)` supplies `z` and its `Centring`, if any. With `guess`,
    a site that offers `infer={"guess": value}` takes that value, and `z` is worked out from it.
    `infer={"pinned": (value, sd)}` says where the data hold an unbounded site, given the earlier
    ones. That straightens a curved ridge, and changes only the coordinates.
    """

    def __init__(
        self,
        fn: Callable[[], Any],
        take: Callable[[str, tuple[int, ...]], tuple[Array, Centring | None]],
        guess: bool = False,
    ) -> None:
        super().__init__(fn)
        self.take, self.guess = take, guess
        self.coordinates: dict[str, Array] = {}
        self.log_jacobian: Any = 0.0
        self.frames: dict[str, tuple[Array, Array]] = {}

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "plate" and msg["args"][1] not in (None, msg["args"][0]):
            raise ValueError(f"Plate {msg['name']!r} subsamples; a fit needs all of the data.")
        if msg["type"] != "sample" or msg["is_observed"]:
            return
        prior = msg["fn"]
        if prior.support.is_discrete or msg["value"] is not None:
            return
        transform = dist.biject_to(prior.support)
        shape = transform.inverse_shape(msg["kwargs"]["sample_shape"] + prior.shape())
        z, centring = self.take(msg["name"], shape)
        loc, log_scale = (jnp.broadcast_to(part, shape) for part in _frame(prior))
        if "pinned" in msg["infer"] and prior.support is dist.constraints.real:
            value, sd = msg["infer"]["pinned"]
            loc, log_scale = Centring(value, -2 * jnp.log(sd)).blend(loc, log_scale, jnp)
        self.frames[msg["name"]] = loc, log_scale
        if centring is not None:
            loc, log_scale = centring.blend(loc, log_scale, jnp)
        if self.guess and "guess" in msg["infer"]:
            guessed = (transform.inv(msg["infer"]["guess"]) - loc) * jnp.exp(-log_scale)
            z = jnp.where(jnp.isfinite(guessed), guessed, z)  # the prior may exclude the guess
        self.coordinates[msg["name"]] = z
        free = loc + jnp.exp(log_scale) * z
        msg["value"] = transform(free)
        stretch = transform.log_abs_det_jacobian(free, msg["value"])
        if msg["name"].endswith("_unobserved"):
            # `obs_mask` leaves the entries that were observed with no density at all. They get a
            # unit normal in `z`, which integrates to 1 whatever the other parameters are.
            event = tuple(range(-transform.domain.event_dim, 0))
            unit = -(z**2 + math.log(2 * math.pi)).sum(event) / 2
            own = stretch + log_scale.sum(event)
            self.log_jacobian += jnp.where(unmasked(prior), own, unit).sum()
        else:
            self.log_jacobian += stretch.sum() + log_scale.sum()


def innermost(prior: Any) -> Any:
    """Return the distribution under any plate, mask or event wrappers."""
    while isinstance(prior, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        prior = prior.base_dist
    return prior


def unmasked(fn: Any) -> Any:
    """Return which entries of a batch the masks leave in. NumPyro keeps a mask itself private."""
    if isinstance(fn, dist.ExpandedDistribution):
        return unmasked(fn.base_dist)
    if not isinstance(fn, dist.MaskedDistribution):
        return True
    probe = copy.copy(fn)
    probe.base_dist = dist.Normal().expand(fn.shape()).to_event(fn.event_dim)
    return (probe.log_prob(jnp.zeros(fn.shape())) != 0) & unmasked(fn.base_dist)


def is_proper(prior: Any) -> bool:
    """Whether a prior integrates to 1, as far as its type can tell."""
    while not isinstance(prior, dist.ImproperUniform | dist.MaskedDistribution):
        if (prior := getattr(prior, "base_dist", None)) is None:
            return True
    return False


def _frame(prior: Any) -> tuple[Any, Any]:
    """Return a prior's location and log scale in unconstrained space."""
    prior = innermost(prior)
    if isinstance(
        prior,
        dist.Normal | dist.Cauchy | dist.StudentT | dist.Laplace | dist.Logistic | dist.LogNormal,
    ):
        return prior.loc, jnp.log(prior.scale)
    if isinstance(prior, dist.MultivariateNormal):
        return prior.loc, jnp.log(jnp.diagonal(prior.scale_tril, axis1=-2, axis2=-1))
    if isinstance(prior, dist.HalfNormal | dist.HalfCauchy | dist.Weibull):
        return jnp.log(prior.scale), 0.0
    if isinstance(prior, dist.Gamma | dist.Exponential):
        return jnp.log(prior.mean), 0.0
    if isinstance(prior, dist.LeftTruncatedDistribution):
        return jnp.log(prior.base_dist.scale + jnp.maximum(prior.base_dist.loc - prior.low, 0)), 0.0
    if isinstance(prior, dist.RightTruncatedDistribution):
        return jnp.log(
            prior.base_dist.scale + jnp.maximum(prior.high - prior.base_dist.loc, 0)
        ), 0.0
    return 0.0, 0.0
