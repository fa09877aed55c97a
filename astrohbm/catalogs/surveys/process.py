"""Surveys as thinned Poisson processes: how many objects each found, and which."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ..._math import log_total
from ..counts import gamma_poisson as gp
from .survey import Survey
from .surveyed import Surveyed


class Count(dist.Distribution):
    """The number of detections in each survey. `fit` refines its `level` as it does a block's."""

    pytree_data_fields = ("blocks", "detected", "total")
    pytree_aux_fields = ("level",)
    level = 0

    def __init__(self, blocks: list[Surveyed], detected: Any, total: Any) -> None:
        self.blocks, self.detected, self.total = blocks, detected, total
        super().__init__((len(blocks),) * (len(blocks) > 1), validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return dist.constraints.nonnegative_integer

    @property
    def exact(self) -> bool:
        alone = len(self.blocks) == 1 and self.total is None
        return alone or all(block.exact and block.law.normalised for block in self.blocks)

    def rates(self) -> tuple[Array, Array]:
        """Return the real detections expected of each survey, and the total per unit exposure."""
        for block in self.blocks:
            block.level = self.level
        log_reach = jnp.stack([b.log_fraction() + jnp.log(b.catalog.exposure) for b in self.blocks])
        if self.total is not None:
            return self.total * jnp.exp(log_reach), self.total
        log_sum = log_total(log_reach, 1)
        shares = jnp.exp(log_reach - log_sum) if len(self.blocks) > 1 else jnp.ones(1)
        return self.detected * shares, self.detected * jnp.exp(-log_sum)

    @property
    def mean(self) -> Array:
        false = [b.catalog.background_total for b in self.blocks]
        return (self.rates()[0] + jnp.array([0.0 if n is None else n for n in false])).reshape(
            self.shape()
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        mean = jnp.maximum(self.mean, gp.TINY)
        return value * jnp.log(mean) - mean - gp.log_rising(1.0, value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return 1.0 * jax.random.poisson(key, self.mean, sample_shape + self.shape(), int)


def observe(
    surveys: Survey | Mapping[str, Survey],
    population: Any,
    *,
    detected: Any = None,
    total: Any = None,
    background: dist.Gamma | None = None,
    index: Any = 0.0,
    simulate: bool = False,
) -> Any:
    """Observe surveys inside a NumPyro program, and return the `total`.

    Each survey's objects are a site under their own plate: "measured", or its name in a mapping.
    Given a rate, the site "count" holds their numbers, and the other rate is recorded.

    Parameters
    ----------
    population : law or NumPyro distribution, or a dict with one per survey
    detected : float, optional
        The expected number of real detections in all the surveys. A prior on it leaves the
        population's shape alone.
    total : float, or a dict with one per survey, optional
        In place of `detected`: the expected number before selection, per unit exposure.
    background, index
        As for `Survey.marginal`.
    simulate : bool
        Leave the sites unobserved.
    """
    named = surveys if isinstance(surveys, Mapping) else {"measured": surveys}
    if not all(isinstance(survey, Survey) for survey in named.values()):
        raise TypeError(
            "observe takes a catalogs.Survey, or a dict of them, built outside the program."
        )
    if detected is not None and total is not None:
        raise ValueError("Give detected or total, not both.")
    # JAX sorts the keys of a dict that is passed to a program, so only names can pair things up.
    laws = [population[name] if isinstance(population, Mapping) else population for name in named]
    if isinstance(total, Mapping):
        total = jnp.stack([total[name] for name in named])
    elif total is not None and np.ndim(total):
        raise TypeError("total must be one number, or a dict by the surveys' names.")
    blocks = [
        s.marginal(law, background, index) for s, law in zip(named.values(), laws, strict=True)
    ]
    if detected is not None or total is not None:
        count = Count(blocks, detected, total)
        found = jnp.stack([survey.count for survey in named.values()]).reshape(count.shape())
        numpyro.sample("count", count, obs=None if simulate else found)
        signals, total = count.rates()
        other = ("detected", signals.sum()) if detected is None else ("total", total)
        numpyro.deterministic(*other)
        for block, signal in zip(blocks, signals, strict=True):
            block.signal = signal
    for (name, survey), block in zip(named.items(), blocks, strict=True):
        if len(survey):
            with numpyro.plate("object" if name == "measured" else f"{name}_object", len(survey)):
                numpyro.sample(name, block, obs=None if simulate else survey.observed)
    return total
