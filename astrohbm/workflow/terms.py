"""One observed site of a trace, seen as a list of objects: for blocks and plain distributions."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro import handlers

from ..catalogs import Marginal
from ..catalogs.normal import Residuals
from ..catalogs.replicas import Replica
from ..inference import innermost
from ..inference.coordinates import unmasked
from ..inference.joint import joint_log_density
from .sites import Wrapped, limit_rounds, redraw

MAX_COLUMNS = 12  # of a site whose objects are vectors, in predictive checks


class Terms:
    """Every method gives one entry per object. `held` lists correlated objects left out together.

    Methods that the site's distribution cannot serve raise `NotImplementedError`.
    """

    def __init__(self, site: Mapping[str, Any], held: Any = None) -> None:
        self.site, self.fn, self.value, self.held = site, site["fn"], site["value"], held
        self.base = base = innermost(self.fn)
        self.block = isinstance(base, Marginal)
        batch = np.broadcast_shapes(self.fn.shape(), jnp.shape(self.value))
        whole = np.prod(batch[: len(batch) - self.fn.event_dim]) == 1
        # A site that is one event is taken apart into objects, where its distribution allows.
        self.event_dim = base.event_dim if whole else self.fn.event_dim
        self.shape = batch[: len(batch) - self.event_dim]
        self.correlated = not self.shape and (
            self.block or isinstance(base, dist.MultivariateNormal)
        )
        if self.correlated:
            self.shape = jnp.shape(self._log_prob(None))
            self.correlated = not hasattr(base, "residuals") or self.residuals() is not None

    def log_prob(self) -> Array:
        return jnp.where(self.weight() > 0, self._flat(self._log_prob(self.held)), 0.0)

    def weight(self) -> Array:
        """Return the power of each object's likelihood: its `scale`, or 0 if it is masked."""
        fn, scale = self.fn, self.site["scale"]
        weight = self._aligned(1.0 if scale is None else scale, fn)
        while fn is not self.base:
            if isinstance(fn, dist.MaskedDistribution) and fn.event_dim >= self.event_dim:
                weight = weight * self._aligned(unmasked(fn), fn)
            fn = fn.base_dist
        return self._flat(weight * 1.0)

    def cdf(self) -> tuple[Array, Array]:
        """Return the chance of a value at or below each object's, and that of the value itself."""
        base, value = self.base, self.value
        atom: Any
        if self.correlated and (self.held is not None or not self.block):
            cdf, atom = self.residuals().cdf(self.held), 0.0
        elif self.block:
            cdf, atom = base.cdf(value), base.atom(value)
        elif self.event_dim:
            raise NotImplementedError
        else:
            cdf = base.cdf(value)
            atom = jnp.exp(base.log_prob(value)) if base.support.is_discrete else 0.0
        return self._flat(cdf), self._flat(atom)

    def replicate(self, key: Array, rounds: int) -> dict[str, Replica]:
        """Return each column of the data beside a simulation of it."""
        if hasattr(self.base, "replicate"):
            return limit_rounds(self.fn, rounds).replicate(key, self.value)
        new = redraw(self.fn, self.value, key, rounds)
        old, count = jnp.broadcast_to(self.value, new.shape), int(np.prod(self.shape))
        old, new = (1.0 * rows.reshape(count, -1).T for rows in (old, new))
        name = self.site["name"]
        names = [name] if len(old) == 1 else [f"{name}[{i}]" for i in range(len(old))]
        return dict(zip(names[:MAX_COLUMNS], map(Replica, old, new), strict=False))

    def covariates(self) -> dict[str, Array]:
        found = self.base.covariates(self.value) if hasattr(self.base, "covariates") else {}
        return {name: self._flat(column) for name, column in found.items()}

    def residuals(self) -> Residuals:
        if hasattr(self.base, "residuals"):
            return self.base.residuals(self.value)
        if self.block:
            raise ValueError(
                f"The objects of {self.site['name']!r} are correlated, and can be left out only "
                "one at a time. Leave folds out."
            )
        root = solve_triangular(self.base.scale_tril, np.eye(len(self.value)), lower=True).T
        return Residuals(self.value - self.base.loc, root)

    def _log_prob(self, held: Any) -> Array:
        if self.correlated and (held is not None or not self.block):
            return self.residuals().log_prob(held)
        if self.block:
            return self.base.pointwise(self.value)
        return (self.fn if self.event_dim == self.fn.event_dim else self.base).log_prob(self.value)

    def _aligned(self, array: Any, fn: Any) -> Array:
        """Line up an array over the batch of `fn` with the objects."""
        return jnp.reshape(array, jnp.shape(array) + (1,) * (fn.event_dim - self.event_dim))

    def _flat(self, array: Any) -> Array:
        return jnp.broadcast_to(array, self.shape).ravel()


class HeldOut(Wrapped):
    """A program less the terms of some objects, given by site as a mask.

    Correlated objects that leave together are instead listed, as for `Residuals`.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        trace, total = handlers.trace(self.function).get_trace(*args, **kwargs), jnp.zeros(())
        for name, held in self.arrays.items():
            terms = Terms(trace[name])
            if held.dtype == bool:
                total += jnp.where(held, terms.weight() * terms.log_prob(), 0.0).sum()
            else:
                total += terms.weight()[0] * terms.residuals().log_held(held)
        numpyro.factor("_held_out", -total)


def log_density(trace: Mapping[str, Any], names: Iterable[str]) -> Array:
    """Return what these sites add to the log density."""
    return joint_log_density({name: trace[name] for name in names})
