"""Reasons to doubt a `Population` or `PointProcess` fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...catalogs import Survey
from ...inference import Program, joint_log_density
from ...selection import Threshold
from ...tables import list_rows
from ...workflow import Fit
from ...workflow.integration import Refined
from .densities import over_draws

if TYPE_CHECKING:
    from .model import Population

FAR_OUTSIDE = 6  # errors
SHIFT = 0.5  # of a posterior sd
DRAWS = 200
MAX_UNSEEN = 0.05  # of the objects; published maps leave a percent or two at zero efficiency
MISPLACED = (
    "The objects' true values do not lie where the efficiency says that they should: there it "
    "averages {:.2g}. Either the law fits badly, or the efficiency is not one of the true value, "
    'averaged over the noise. If detection does not depend on this noise, pass on="true".'
)
UNSEEN = (
    "{:.1%} of the objects lie where the efficiency is zero. They count as part of the "
    "population, and bias it. Cut them, or mend the efficiency."
)


def find(model: "Population", fit: Fit) -> list[str]:
    doubts = []
    for site, survey in model.catalogs.items():
        where = f" of {site!r}" * (len(model.surveys) > 1)
        if len(survey) and survey.background is None and np.any(survey.outside > FAR_OUTSIDE):
            rows = list_rows(survey.columns.rows[survey.outside > FAR_OUTSIDE])
            doubts.append(
                f"The values in {rows}{where} lie over {FAR_OUTSIDE} errors outside the "
                "population's bounds. Widen the bounds, or check those rows."
            )
        if len(survey) and survey.detectability and survey.detectability.foreign:
            doubts.append(
                f"The threshold's err{where} is unlike any error in the catalog. It must be the "
                "error of the measurement that was cut, in dex if the catalog's are."
            )
        if _errors_follow_values(survey):
            doubts.append(
                f"The threshold's errors{where} grow with the values, but are taken as each "
                "object's depth. If that is photon noise, give the error at the limit instead."
            )
    return doubts + efficiency(model, fit, grave=False) + _faint_bound(model, fit)


def _errors_follow_values(survey: Survey) -> bool:
    cut: Any = survey.selection
    if (
        not isinstance(cut, Threshold)
        or not np.ndim(cut.err)
        or np.ptp(cut.limit)
        or len(survey) < 10
    ):
        return False
    ranks = [
        np.argsort(np.argsort(column)) for column in (survey.cut_values(survey.observed), cut.err)
    ]
    return bool(np.ptp(cut.err) and abs(np.corrcoef(ranks)[0, 1]) > 0.8)


def efficiency(model: "Population", fit: Fit, grave: bool) -> list[str]:
    """If an efficiency allows for the noise, objects' posteriors lie where it says they should.

    Return the `grave` faults, which fail the verdict, or else the others.
    """

    def suspect(survey: Any) -> bool:
        found = survey.detectability
        return found is not None and found.factor is not None and not found.thinned

    def compare(blocks: list[Any]) -> Any:
        return [block.efficiencies() for block in blocks if suspect(block.catalog)]

    surveys = [survey for survey in model.surveys if len(survey) and suspect(survey)]
    found: Any = over_draws(fit, "efficiencies", compare, 8) if surveys else []
    faults, unseen = [], list(map(_between_tiles, model.surveys))
    for survey, (own, expected) in zip(surveys, found, strict=True):
        own, expected = own.mean(axis=0), expected.mean()
        allowed = max(4 * own.std() / np.sqrt(len(own)), 0.03 * expected)
        # At worst, the fit puts the whole population where the efficiency is all but zero.
        if _is_noisy(survey) and (abs(own.mean() - expected) > allowed or expected < 1e-9):
            faults.append((MISPLACED.format(own.mean()), expected < 1e-9))
        unseen.append(np.mean(own == 0))
    if share := max(unseen):
        faults.append((UNSEEN.format(share), share > MAX_UNSEEN))
    return [text for text, is_grave in faults if is_grave == grave]


def _between_tiles(survey: Survey) -> float:
    """Return the share of some exact objects that lie on no tile with any efficiency."""
    found = survey.detectability
    if not (len(survey) and survey.parts.exact and found and found.log_tiles is not None):
        return 0.0
    values = survey.objects.estimates()[0][:: 1 + len(survey) * found.rows.count // 10**7]
    inside = True
    for x, axis in zip(values.T[..., None], found.rows.axes, strict=True):
        slack = 0.02 * (axis.high - axis.low)  # published tiles are rounded
        inside &= (x >= axis.low - slack) & (x <= axis.high + slack)
    return float(1 - np.any(inside, axis=1).mean())


def _is_noisy(survey: Survey) -> bool:
    return bool(len(survey)) and any(extent.noise for extent in survey.extents())


def _faint_bound(model: "Population", fit: Fit) -> list[str]:
    """Noise lifts objects from near a steep law's faint bound into the catalog."""
    moved = model.law.faint_bound()
    noisy = any(survey.selection is not None and _is_noisy(survey) for survey in model.surveys)
    if not moved or fit.run.count < DRAWS or not noisy:
        return []
    draws = fit.run.subset(fit.run.spaced(DRAWS))
    here, there = (
        Program(one, handler=Refined(fit.level)).replay("joint", joint_log_density, draws, DRAWS)
        for one in (model, model.replace(law=model.law.bind(moved)))
    )
    change = np.nan_to_num(there - here)
    # To first order, a mean moves by its covariance with the change in the log density.
    shifts = {
        name: np.cov(draws[name], change)[0, 1] / draws[name].std()
        for name in model.law.free()
        if name in fit and draws[name].ndim == 1 and np.ptp(draws[name]) > 0
    }
    name = max(shifts, key=lambda name: abs(shifts[name]), default=None)
    if name is None or abs(shifts[name]) < SHIFT:
        return []
    return [
        f"The shape depends on the population's faint bound: were it half as bright, {name} would "
        f"move by about {shifts[name]:+.1f} sd. The survey reaches objects that faint. "
        "Unless the bound is known, give it a prior or raise the threshold."
    ]
