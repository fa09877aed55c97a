"""Objects' posteriors as a mixture over the population's draws, taken a few at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.special import gammaincinv, ndtri

from ..catalogs.members import Member
from ..inference import Monitor, Program, Run, innermost
from .densest import densest

BATCH_NUMBERS = 2**21  # held for one batch of draws, unless one draw alone needs more
KEPT_NUMBERS = 2**24  # held between passes over the draws
MIN_DRAWS = 16
MONTE_CARLO_ERROR = 0.02  # of a typical object's posterior sd, from using a subset of the draws
MAX_WORK = 3e7  # draws × objects, beyond which that goal gives way


def _posteriors(site: str, only: str | None) -> tuple[Any, Any]:
    """Return a name for the function that takes the posteriors from a trace, and that function."""

    def extract(trace: dict[str, Any]) -> dict[str, Any]:
        found = innermost(trace[site]["fn"]).posterior(trace[site]["value"])
        return {name: value for name, value in found.items() if name.startswith(only or "")}

    return ("members", site, only), extract


def posterior_shape(program: Program, site: str, run: Run, only: str | None) -> tuple[int, int]:
    """Return the number of objects, and of the numbers in their posteriors at one draw."""
    leaves = jax.tree.leaves(program.shapes(*_posteriors(site, only), run.subset(run.spaced(1))))
    return leaves[0].shape[-1], sum(leaf.size for leaf in leaves)


class Blend:
    """Streams over draws, so that memory holds a batch of them however many are used.

    `draws` are the least and the most to use; `total` counts the objects in all pieces.
    """

    def __init__(
        self,
        program: Program,
        site: str,
        run: Run,
        only: str | None,
        monitor: Monitor,
        draws: tuple[int, int],
        total: int,
    ) -> None:
        self._monitor, self._total, (least, most) = monitor, run.count, draws
        self._replay = functools.partial(program.replay, *_posteriors(site, only))
        self.objects, width = posterior_shape(program, site, run, only)
        pieces = max(1, total / self.objects)
        largest = 64 if least > 4 else 1  # a batch is computed whole, however few draws are needed
        self._batch = int(np.clip(2 ** np.floor(np.log2(BATCH_NUMBERS / width)), 1, largest))
        kept = max(0, KEPT_NUMBERS // (width * self._batch))
        self._draws = functools.lru_cache(kept)(
            lambda index: self._replay(run.subset(np.array(index)), self._batch)
        )
        self._first = self._draws(tuple(run.spaced(1)))
        self._centres = {name: _moments(value)[0][0] for name, value in self._first.items()}

        self.index = run.spaced(max(least, int(min(5e4 / self.objects, 4e6 / width) / pieces)))
        self.sums = self._average(self._moment_sums)
        wanted = max(map(self._draws_needed, self.sums))
        affordable = max(MAX_WORK / pieces / max(self.objects, width / 30), MIN_DRAWS)
        wanted = int(min(wanted, affordable, most))
        if wanted > 1.5 * len(self.index):
            self.index = run.spaced(wanted)
            self.sums = self._average(self._moment_sums)

    def release(self) -> None:
        """Free the kept draws now: they are in a cycle, which the collector is slow to find."""
        self._draws.cache_clear()

    def summary(self, name: str, levels: np.ndarray, kind: str) -> list[np.ndarray]:
        """Return the mean, sd and quantiles of a member, or the mean of a probability."""
        shift, square, within = self.sums[name][:3] / self.sums[name][3]
        mean = self._centres[name] + shift
        if not isinstance(self._first[name], Member):
            return [mean]
        sd = np.sqrt(np.maximum(square - shift**2, 0) + within)
        found = self._quantiles(name, levels[:, None], mean, sd)
        if kind == "eti":
            return [mean, sd, *found]
        low, high, mode = densest(
            lambda wanted: self._quantiles(name, wanted[:, None], mean, sd),
            functools.partial(self._density, name),
            levels[1] - levels[0],
        )
        return [mean, sd, low, high, *found[2:], mode]

    def _density(self, name: str, x: np.ndarray) -> np.ndarray:
        """Return the density at `x`, of shape (point, object), up to a constant per object."""
        positive = self._first[name].positive
        x = np.maximum(x, 1e-300) if positive else x
        at = np.log(x) if positive else x
        found = self._average(functools.partial(_cdf_sums, name, np.arange(self.objects), at))[1]
        return found / x if positive else found

    def _draws_needed(self, name: str) -> float:
        shift, square, within = self.sums[name][:3] / self.sums[name][3]
        between = np.maximum(square - shift**2, 0)
        if not isinstance(self._first[name], Member):
            within = 0.25 - between
        share = between / np.maximum(between + within, 1e-24 * self._centres[name] ** 2 + 1e-300)
        return float(np.quantile(share, 0.9)) / MONTE_CARLO_ERROR**2

    def _moment_sums(self, batch: dict[str, Any]) -> dict[str, np.ndarray]:
        sums = {}
        for name, value in batch.items():
            mean, variance = _moments(value)
            shift = mean - self._centres[name]
            chance = getattr(value, "chance", 1.0)  # of the condition under which it holds
            parts = shift, shift**2, variance, np.ones_like(shift)
            sums[name] = np.array([(chance * part).sum(axis=0) for part in parts])
        return sums

    def _average(self, work: Callable[[dict[str, Any]], dict[str, np.ndarray]]) -> Any:
        def share(index: np.ndarray) -> Any:
            total = None
            for piece in self._monitor.pieces(len(index), self._batch):
                part = work(self._draws(tuple(index[piece])))
                total = part if total is None else jax.tree.map(np.add, total, part)
            return total

        shares = self._monitor.map(share, np.array_split(self.index, min(4, len(self.index))))
        return jax.tree.map(lambda *parts: sum(parts) / len(self.index), *shares)

    def _cdf(self, name: str, active: np.ndarray, x: np.ndarray, steady: np.ndarray) -> np.ndarray:
        """Return the CDF and density of the `active` objects: at one draw, if they are `steady`."""
        found, value = np.empty((2, *x.shape)), self._first[name]

        def at_first(part: np.ndarray) -> None:
            chance = value.chance[0, active[part]] if hasattr(value, "chance") else 1.0
            found[..., part] = _cdf_sums(name, active[part], x[:, part], self._first) / chance

        self._monitor.map(at_first, filter(len, np.array_split(np.flatnonzero(steady), 4)))
        if len(rest := active[~steady]):
            sums = self._average(functools.partial(_cdf_sums, name, rest, x[:, ~steady]))
            found[..., ~steady] = sums / self.sums[name][3, rest]
        return found

    def _quantiles(self, name: str, levels: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> Any:
        varies = np.any(sd > 1e-12 * np.abs(mean)) and not hasattr(self._first[name], "chance")
        if varies and not self.sums[name][2].any():
            # Each draw fixes the value, so the CDF is a staircase with no slope to follow.
            batches = np.split(self.index, range(self._batch, len(self.index), self._batch))
            values = [_moments(self._draws(tuple(batch))[name])[0] for batch in batches]
            return np.quantile(np.concatenate(values), levels[:, 0], axis=0, overwrite_input=True)
        # In a large catalog, most objects' posteriors are the same at every draw.
        first, variance = (moment[0] for moment in _moments(self._first[name]))
        steady = np.abs(first - mean) + np.abs(np.sqrt(variance) - sd) < MONTE_CARLO_ERROR / 2 * sd
        steady &= self._batch == 1
        # The last step leaves about the square of this error, less than a subset of draws does.
        tolerance = 3e-3 if len(self.index) == self._total else 0.05

        def cdf_at(active: np.ndarray, x: np.ndarray) -> np.ndarray:
            return self._cdf(name, active, x, steady[active])

        return _solve(cdf_at, levels, mean, sd, self._first[name].positive, tolerance)


def summarised(member: Member, levels: np.ndarray) -> list[np.ndarray]:
    """Return the mean, sd and quantiles of a member whose draws are all in memory."""
    means, variances = member.moments()
    mean, sd = means.mean(axis=0), np.sqrt(means.var(axis=0) + variances.mean(axis=0))

    def cdf_at(active: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _cdf_sums("", active, x, {"": member}) / len(means)

    return [mean, sd, *_solve(cdf_at, levels[:, None], mean, sd, member.positive, 0.02)]


def _solve(
    cdf_at: Callable[[np.ndarray, np.ndarray], np.ndarray],
    levels: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    positive: bool,
    tolerance: float,
) -> np.ndarray:
    """Solve for quantiles by Newton's method on the probit of the CDF, kept in a bracket."""
    target, known = ndtri(levels), sd <= 1e-12 * np.abs(mean)
    sd = np.where(known, np.abs(mean) + 1e-100, sd)
    # Cantelli's inequality brackets any quantile by the mean and sd.
    low, high = mean - sd * np.sqrt(1 / levels - 1), mean + sd * np.sqrt(levels / (1 - levels))
    x = mean + sd * target
    if positive:
        shape = np.maximum(mean / sd, 1e-3) ** 2
        x = mean / shape * gammaincinv(shape, levels)
        x, low, high = (np.log(np.maximum(v, 1e-300)) for v in (x, low, high))
    active = np.flatnonzero(~known)
    for _ in range(60):
        if not active.size:
            break
        here = x[:, active]
        cdf, density = cdf_at(active, here)
        probit = ndtri(np.clip(cdf, 1e-15, 1 - 1e-15))
        below = np.where(probit < target, here, low[:, active])
        above = np.where(probit < target, high[:, active], here)
        with np.errstate(all="ignore"):
            new = here + (target - probit) * np.exp(-0.5 * probit**2) / np.sqrt(2 * np.pi) / density
        inside = (new >= below) & (new <= above)
        x[:, active] = np.where(inside, new, (below + above) / 2)
        low[:, active], high[:, active] = below, above
        narrow = above - below < 1e-6 * (sd / mean if positive else sd)[active]
        active = active[~(inside & (np.abs(target - probit) < tolerance) | narrow).all(axis=0)]
    return np.where(known, mean, np.exp(x) if positive else x)


def _moments(value: Any) -> tuple[np.ndarray, np.ndarray]:
    return value.moments() if isinstance(value, Member) else (value, np.zeros_like(value))


def _cdf_sums(name: str, active: np.ndarray, x: np.ndarray, batch: dict[str, Any]) -> Any:
    member = jax.tree.map(lambda leaf: leaf.take(active, axis=-1), batch[name])
    return np.stack([np.sum(member.cdf(row), axis=1) for row in x], axis=1)
