"""Measure the quadrature error of a program's blocks, and refine them."""

import copy
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpyro.primitives import Messenger

from ..catalogs import Catalog, Marginal
from ..inference import Call, Program, Run, innermost

TOLERANCE = 0.1  # how far the error in ln L may vary across the posterior; a constant is harmless
MAX_LEVEL = 5
CHECKED_DRAWS = 16
MAX_VARIANCE = 1.0  # of ln L, from Monte Carlo sums


class _SetLevel(Messenger):
    def __init__(self, fn: Call, level: int) -> None:
        super().__init__(fn)
        self.level = level

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and hasattr(block := innermost(msg["fn"]), "level"):
            block.level = self.level


@dataclass(frozen=True)
class Refined:
    """A `Program` handler that runs every block with 2**level times its usual nodes."""

    level: int

    def __call__(self, call: Call) -> Call:
        return _SetLevel(call, self.level)


def level_of(program: Program) -> int:
    return getattr(program.handler, "level", 0)


def refined(program: Program, level: int) -> Program:
    return program.rebound(program.call, handler=Refined(level))


def catalogs_of(program: Program) -> list[Catalog]:
    """Return the catalogs that a zoo model holds, or that a program is given."""
    return catalogs_in(program.call)


def catalogs_in(call: Any) -> list[Catalog]:
    given = [*getattr(call[0], "catalogs", {}).values(), *call[1:]]
    leaves = jax.tree.leaves(given, is_leaf=lambda node: isinstance(node, Catalog))
    return [leaf for leaf in leaves if isinstance(leaf, Catalog)]


def approximate_sites(program: Program) -> list[str]:
    return [name for name, site in program.sites.items() if not site.exact]


def _finer_by(program: Program, draws: dict[str, np.ndarray], summed: bool) -> np.ndarray:
    """Return how twice the nodes change ln L at each draw: in total, or for the worst object."""
    names = approximate_sites(program)

    def change(trace: dict[str, Any]) -> Any:
        total = 0.0
        for name in names:
            block, value = innermost(trace[name]["fn"]), trace[name]["value"]
            finer = copy.copy(block)
            finer.level += 1
            scale = trace[name]["scale"] if summed else None
            if summed and hasattr(block, "log_prob_sum") and scale is None:
                total += finer.log_prob_sum(value) - block.log_prob_sum(value)
            elif summed or isinstance(block, Marginal):
                found = finer.log_prob(value) - block.log_prob(value)
                found = found if scale is None else scale * found
                total += found.sum() if summed else abs(found).max()
        return total

    batch = 4 if summed else 1
    return np.nan_to_num(program.replay(("finer", summed), change, draws, batch), nan=1e30)


def integration_error(program: Program, draws: dict[str, np.ndarray]) -> float:
    """Return the range over `draws` of the error in ln L."""
    found = _finer_by(program, draws, summed=True)
    return 1e30 if np.abs(found).max() >= 1e30 else float(np.ptp(found))


def object_error(program: Program, draws: dict[str, np.ndarray]) -> float:
    """Return the largest error in any one object's ln L."""
    return float(_finer_by(program, draws, summed=False).max())


def testing_draws(
    program: Program, run: Run, typical: int = CHECKED_DRAWS
) -> dict[str, np.ndarray]:
    """Return typical draws, and those in the tails of the first few parameters."""
    index = list(run.spaced(typical))
    for name in program.names("latent")[:CHECKED_DRAWS]:
        order = np.argsort(run.pooled(name).reshape(run.count, -1)[:, 0])
        index += [order[run.count // 200], order[-1 - run.count // 200]]
    return run.subset(np.array(index))


def noise(program: Program, run: Run) -> dict[str, float]:
    """Return the Monte Carlo variance of ln L by source, at the posterior's 90th percentile."""
    sites = program.sites.items()
    names = [name for name, site in sites if site.family and issubclass(site.family, Marginal)]

    def variances(trace: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in names:
            for source, part in innermost(trace[name]["fn"]).noise(trace[name]["value"]).items():
                found[source] = found.get(source, 0.0) + part
        return found

    if not any(catalog.sampled for catalog in catalogs_of(program)):
        return {}
    found = program.replay("noise", variances, run.subset(run.spaced(32)), 32)
    return {k: float(np.quantile(np.nan_to_num(v, nan=1e30), 0.9)) for k, v in found.items()}


def noise_problems(parts: dict[str, float]) -> list[str]:
    """Say so if samples or injections are too few."""
    if (total := sum(parts.values())) < MAX_VARIANCE:
        return []
    needed = " and ".join(
        f"about {np.ceil(2 * part / MAX_VARIANCE):,.0f} times as many {source}"
        for source, part in parts.items()
        if part > MAX_VARIANCE / 2
    )
    found = f"The Monte Carlo variance of ln L is {total:.2g}, over {MAX_VARIANCE:g}."
    return [f"{found} It needs {needed}."]
