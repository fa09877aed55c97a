"""Small pieces that several zoo models use."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..catalogs import Pairs
from ..catalogs.counts.gamma_poisson import MAX_SHAPE, TINY
from ..tables import Columns, quotient
from ..workflow import Prior
from ..workflow.model import Parameter


def gamma_shape(values: Mapping[str, Any], name: str) -> Any:
    """Return the shape of the Gamma with `<name>_mean` and `<name>_sd`, finite at zero sd."""
    return 1 / ((values[f"{name}_sd"] / (values[f"{name}_mean"] + TINY)) ** 2 + 1 / MAX_SHAPE)


def gamma(values: Mapping[str, Any], name: str, factor: Any = 1.0) -> dist.Gamma:
    """Return the Gamma with `<name>_mean` and `<name>_sd`, each multiplied by `factor`."""
    shape = gamma_shape(values, name)
    return dist.Gamma(shape, shape / (values[f"{name}_mean"] * factor + TINY), validate_args=False)


def background_parameters(columns: Columns) -> dict[str, Parameter]:
    """Return the population that measured backgrounds share, in counts per source region."""
    off, ratio = columns.full("off_counts"), columns.full("off_ratio")
    scale = max(off.mean(), 1) / ratio.mean()
    spread = Prior("HalfNormal", 2, per="background_mean", nuisance=True, absolute=True)
    found = {
        "background_mean": Parameter(Prior("HalfCauchy", 3 * scale, nuisance=True), low=0),
        "background_sd": Parameter(spread, low=0),
    }
    # Backgrounds may or may not grow with exposure; assuming either would bias the flux.
    exposure = np.ravel(columns.arrays.get("exposure", 1.0))
    if len(np.unique(exposure[exposure > 0])) > 1:
        found["background_index"] = Parameter(Prior("Normal", 0.5, 1, nuisance=True, absolute=True))
    return found


def backgrounds(values: Mapping[str, Any], exposure: Any, typical: Any) -> dist.Gamma | None:
    """Return the population of measured backgrounds at each exposure, if there is one."""
    if "background_mean" not in values:
        return None
    relative = jnp.where(exposure > 0, exposure / typical, 1)
    return gamma(values, "background", relative ** values.get("background_index", 0))


def require_spread(x: np.ndarray, labels: list[str]) -> None:
    """Refuse predictors that cannot determine a slope."""
    x = x.reshape(len(x), -1)
    for label, column in zip(labels, x.T, strict=False):
        if np.ptp(column) <= 1e-14 * np.abs(column).max():
            raise ValueError(
                f"Column {label!r} is constant, so the data do not constrain its slope."
            )
    if x.shape[1] > 1 and np.linalg.eigvalsh(np.corrcoef(x.T))[0] < 1e-12:
        raise ValueError(
            f"Columns {', '.join(map(repr, labels))} are linearly dependent, so the data do not "
            "constrain their slopes. Leave one out."
        )


def line_units(catalog: Pairs) -> dict[str, Any]:
    """Return the units of a relation's parameters. A log axis is in dex of its column's unit."""
    x, (y,) = ([None] if axis in catalog.log else catalog.columns.units[axis] for axis in "xy")
    x_unit = x[0] if all(unit == x[0] for unit in x) else None
    y_spreads = ("scatter", "intercept_sd", "group_offset", "outlier_sd")
    return (  # a spread of mag(AB) or dex(solMass) is in plain mag or dex
        dict.fromkeys(("intercept", "group_intercept", "outlier_mean", "c0", "y_break"), y)
        | dict.fromkeys(y_spreads, quotient(y, None))
        | dict.fromkeys(
            ("slope", "slope_sd", "group_slope", "slope_low", "slope_high"), unit_ratio(y, x)
        )
        | dict.fromkeys(("x_mean", "x_break"), x_unit)
        | dict.fromkeys(("x_sd", "x_mean_sd"), quotient(x_unit, None))
        | {"scatter_slope": unit_ratio(None, x)}
    )


def unit_ratio(top: Any, bottoms: list[Any] | None) -> Any:
    """Return the unit of a slope, if the columns in `bottoms` share one and astropy can divide."""
    if not bottoms or any(unit != bottoms[0] for unit in bottoms):
        return None
    return quotient(top, bottoms[0])
