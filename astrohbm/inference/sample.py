"""Choose a sampler, and draw until the targets are met or the budget ends."""

import math
from collections.abc import Callable

import numpy as np

from . import tempering
from .adaptation import Hamiltonian
from .approximations import APPROXIMATIONS, approximate
from .diagnostics import MAX_R_HAT, diagnose
from .independence import Independence
from .mode import (
    MAX_SIZE,
    MAX_SIZE_BY_VALUES,
    Mode,
    abandoned,
    appreciable,
    distinct,
    explore,
    separate,
)
from .monitor import Monitor
from .outlook import Outlook
from .program import Program
from .run import CHAINS, Draws, Run
from .target import Target
from .tempering import Tempered

METHODS = ("auto", "nuts", "smc", *APPROXIMATIONS)
MAX_DRAWS_PER_ESS = 100
MAX_SIZES = {"smc": tempering.MAX_SIZE, "laplace": MAX_SIZE, "variational": MAX_SIZE}
MAX_STORED_NUMBERS = 2**28  # 2 GiB of draws
# Of the proposal at the mode, above which plain HMC is tried first: with few parameters, and many.
EASY_EFFICIENCY = 0.05, 0.4
MIN_HMC_ESS = 0.2  # per draw, below which NUTS takes over
MIN_SMC_ESS = 0.04  # per draw, below which gradients are added


def sample(
    program: Program,
    *,
    seed: int,
    ess: float,
    monitor: Monitor,
    method: str = "auto",
    preview: Callable[[Outlook], None] | None = None,
    earlier: Run | None = None,
) -> Run:
    """Draw from the posterior of `program` until its bulk ESS reaches `ess` everywhere.

    `method` is one of `METHODS`. `preview` is shown the modes, if there are any, before
    sampling starts. It may raise to save the cost of sampling. Without modes, chains start
    from an `earlier` run of a posterior much like this one.
    """
    rng = np.random.default_rng(seed)
    target = Target(program, monitor)
    width = max(1, target.size + sum(program.sites[name].size for name in target.kept))
    if width * _first_count(ess) * CHAINS > MAX_STORED_NUMBERS:
        raise ValueError(
            f"{target.size:,} parameters at ess={ess:g} need over {MAX_STORED_NUMBERS >> 27} GiB "
            "of draws. Integrate per-object parameters out with a catalog block, or lower ess."
        )
    most = int(min(MAX_DRAWS_PER_ESS * max(ess, 1000), MAX_STORED_NUMBERS // width))
    if target.size > (limit := MAX_SIZES.get(method, math.inf)):
        raise ValueError(
            f"method={method!r} is limited to {limit} parameters, and this model has "
            f"{target.size:,}. Leave method out."
        )

    monitor.stage("finding the mode", 0)
    found, starts = explore(target, rng, CHAINS, insist=method in APPROXIMATIONS)
    summits = appreciable(found)
    modes = distinct(target, summits)
    if target.size == 0:
        values = {name: value[None] for name, value in target.values(starts[:1]).items()}
        stats = {"lp": target.log_density(starts[:1])[None], "diverging": np.zeros((1, 1), bool)}
        return Run(values, stats, diagnose(values), "nothing to sample")

    if found and preview:
        preview(Outlook(target, distinct(target, found), seed))
    if method in APPROXIMATIONS:
        return approximate(method, target, summits, starts, ess, rng)

    def tempered() -> Run:
        return _finish(Tempered(target, summits, starts, rng), ess, most)

    def hamiltonian() -> Run:
        target.centring = None  # tempering may have had its turn
        if earlier is not None and not modes:
            near = target.locate(earlier.subset(np.linspace(0, earlier.count - 1, 512, dtype=int)))[
                0
            ]
            if np.isfinite(target.log_density(near)).all():
                return _finish(Hamiltonian(target, [], near, False, rng, warm=True), ess, most)
        return _direct(target, modes, starts, rng, ess, most, method == "nuts")

    if method == "smc":
        return tempered()
    if method == "nuts" or len(modes) < 2 or target.size > tempering.MAX_SIZE:
        return hamiltonian()
    # Summits on one ridge suit gradients better. Either guess may be wrong, so both get a turn.
    first, second = (tempered, hamiltonian) if separate(target, modes) else (hamiltonian, tempered)
    if not (run := first()).problems or monitor.out_of_time:
        return run
    if run.stats["diverging"].any() and not _unmixed(run):
        return run  # a neck that diverges is one that steps without gradients might never see
    return min(run, second(), key=lambda r: (bool(r.problems), r.diagnostics.shortfall(ess)))


def _direct(
    target: Target,
    modes: list[Mode],
    starts: np.ndarray,
    rng: np.random.Generator,
    ess: float,
    most: int,
    nuts: bool,
) -> Run:
    """Sample without tempering: by `nuts`, or else by the cheapest sampler that is safe."""
    easy = False
    if len(modes) == 1:
        fast = Independence(target, modes[0], rng)
        if (
            not nuts
            and fast.trustworthy()
            and fast.covers_tails()
            and (run := _draw(fast, ess, most))
        ):
            return run
        easy = not nuts and fast.efficiency > EASY_EFFICIENCY[target.size > MAX_SIZE_BY_VALUES]
        lower, upper = np.quantile(np.maximum(fast.log_weights, -1e300), [0.25, 0.75])
        if target.size > MAX_SIZE_BY_VALUES and upper - lower > target.size / 4:
            modes = []  # with many coordinates, a poor curvature is a worse start than none

    run = _finish(Hamiltonian(target, modes, starts, easy, rng), ess, most)
    target.centring = None
    # Chains that all leave a mode during warm-up agree with each other, and are wrong.
    if len(modes) > 1 and (
        _unmixed(run) or abandoned(modes, target.locate(run.subset(run.spaced(1024)))[0])
    ):
        run.problems.append(
            f"The posterior has at least {len(modes)} separate modes, and chains do not cross "
            f"between them. {'Leave method out, c' if nuts else 'C'}hoose one with a prior, or "
            "order exchangeable components."
        )
    return run


def _unmixed(run: Run) -> bool:
    return bool(np.any(run.diagnostics.r_hat >= MAX_R_HAT))


def _finish(sampler: Hamiltonian | Tempered, ess: float, most: int) -> Run:
    while (run := _draw(sampler, ess, most)) is None:
        pass
    return run


def _first_count(ess: float, paths: int = CHAINS) -> int:
    return 2 * math.ceil(0.8 * max(ess, 600) / paths)


def _draw(sampler: Independence | Hamiltonian | Tempered, ess: float, most: int) -> Run | None:
    """Extend the chains until they converge. Return None if these draws must be discarded."""
    target = sampler.target
    parts: list[tuple[dict[str, np.ndarray], dict[str, np.ndarray]]] = []
    total, count, most = 0, _first_count(ess, sampler.paths), most // sampler.paths
    while True:
        draws = sampler.advance(count)
        late = target.monitor.out_of_time
        diverged = draws.stats["diverging"].any()
        if isinstance(sampler, Independence) and not sampler.trustworthy():
            return None
        if isinstance(sampler, Hamiltonian) and diverged and not late and sampler.retry(draws):
            return None
        parts.append((_values(target, draws), draws.stats))
        values, stats = (
            {name: np.concatenate([part[name] for part in group], axis=1) for name in group[0]}
            for group in zip(*parts, strict=True)
        )
        parts, total = [(values, stats)], total + draws.points.shape[1]
        run = Run(values, stats, diagnose(values), sampler.name)
        shortfall = run.diagnostics.shortfall(ess)
        if any(np.ptp(chain, axis=0).min() == 0 for chain in draws.points):
            shortfall = math.inf  # a parameter that never moved has no diagnostics to fail
        worst = np.fmin(run.diagnostics.ess_bulk, run.diagnostics.ess_tail)
        slow = shortfall == math.inf or np.any(worst < MIN_HMC_ESS * run.count)
        if isinstance(sampler, Hamiltonian) and sampler.name == "HMC" and slow and not late:
            sampler.upgrade(draws)
            return None
        if isinstance(sampler, Tempered) and shortfall > 1 and not late:
            crawling = total > 400 and np.any(worst < MIN_SMC_ESS * run.count)
            if crawling and sampler.upgrade():
                return None
        # An early estimate is rough, so give up only when the budget is clearly too small.
        hopeless = total >= most / 16 and total * shortfall > 4 * most
        if shortfall <= 1 or diverged or late or total >= most or hopeless:
            run.problems = _problems(run, ess, shortfall, target.monitor if late else None)
            return run
        count = 2 * math.ceil(min(total * np.clip(1.1 * shortfall - 1, 0.2, 2), most - total) / 2)


def _values(target: Target, draws: Draws) -> dict[str, np.ndarray]:
    values = target.values(draws.points.reshape(-1, target.size))
    values = getattr(target.program.function, "relabel", dict)(values)  # a mixture's components
    return {name: v.reshape(*draws.points.shape[:2], *v.shape[1:]) for name, v in values.items()}


def _problems(run: Run, ess: float, shortfall: float, expired: Monitor | None) -> list[str]:
    problems = run.diagnostics.failures(ess)
    if divergences := int(run.stats["diverging"].sum()):
        problems.append(
            f"{divergences} of {run.count} transitions diverged"
            f"{'' if expired else ', even with the smallest steps'}. The posterior has a funnel or "
            "a wall: try tighter priors on scales, and put bounds in priors, not in the likelihood."
            " For a wall that must stay, use method='smc'."
        )
    if shortfall > 1 and expired:
        problems.append(expired.complaint)
    elif shortfall > 1 and not divergences:
        problems.append(
            f"The chains mix too slowly to converge within {MAX_DRAWS_PER_ESS} draws per effective "
            "draw. Look at fit.plot_trace(), and try tighter priors or fewer parameters."
        )
    return problems
