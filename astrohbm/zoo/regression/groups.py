"""Partial pooling: each group departs from the shared relation by a learned amount."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist

from ...populations import Line
from ...workflow import Prior
from ...workflow.model import Parameter
from .scales import Scales

MAX_GROUPS = 2000
KINDS = ("intercept", "slope", "x_mean")


class Groups(NamedTuple):
    """How many groups there are, and which of `KINDS` vary between them."""

    size: int
    kinds: tuple[str, ...]

    def sample(self, values: dict[str, Any], level: Any) -> None:
        """Add each group's offsets to `values`, given the shared curve's `level` at the centre."""
        for kind in self.kinds:
            mean = level if kind == "intercept" else values[kind]
            # The data measure a group's own value, not its offset, so that is what to sample.
            prior = dist.Normal(mean, values[f"{kind}_sd"], validate_args=False)
            own = numpyro.sample(
                f"_{kind}_own", prior.expand((self.size, *np.shape(mean))).to_event()
            )
            values[f"_{kind}_offset"] = numpyro.deterministic(f"_{kind}_offset", own - mean)

    def with_new(self, values: Mapping[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
        """Append a group that has no data to draws of shape (chain, draw, ...)."""
        rng, extended = np.random.default_rng(seed), dict(values)
        for kind in self.kinds:
            own, sd = values[f"_{kind}_own"], values[f"{kind}_sd"]
            new = (own - values[f"_{kind}_offset"])[:, :, 0] + sd * rng.standard_normal(sd.shape)
            extended[f"_{kind}_own"] = np.concatenate([own, new[:, :, None]], axis=2)
        return extended


def parameters(count: int, scales: Scales, slopes: bool, noisy_x: bool) -> dict[str, Parameter]:
    """Return `<kind>_sd`, the spread between groups, for each kind that can vary."""
    if not 2 <= count <= MAX_GROUPS:
        raise ValueError(f"group must have from 2 to {MAX_GROUPS} distinct values; got {count}.")
    widths: dict[str, Any] = {"intercept": scales.y_spread}
    if slopes:
        widths["slope"] = scales.slope
    if noisy_x:  # or the errors would pull every group's x towards one common mean
        widths["x_mean"] = scales.x_spread
    return {
        f"{kind}_sd": Parameter(
            Prior("HalfNormal", width, nuisance=kind == "x_mean"), np.shape(width), low=0
        )
        for kind, width in widths.items()
    }


def varying(priors: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the kinds whose spread between groups is not absent or fixed at zero."""
    spreads = {kind: priors.get(f"{kind}_sd", np.zeros(())) for kind in KINDS}
    return tuple(k for k, sd in spreads.items() if not isinstance(sd, np.ndarray) or sd.any())


def curves(values: Mapping[str, Any], curve: Any, group: Any, centre: Any, record: bool) -> Any:
    """Return each object's own curve. Lines pivot at `centre`, where their offsets are defined."""
    level: Any = values.get("_intercept_offset")
    tilt: Any = values.get("_slope_offset")
    if "slope_sd" not in values:
        if level is None:
            return curve
        if record:
            numpyro.deterministic("group_offset", level)
        if isinstance(curve, Line):
            return Line(curve.intercept + level[group], curve.slope)
        return lambda x: curve(x) + level[group]
    if level is None and tilt is None:
        return curve
    level = 0 * tilt.reshape(len(tilt), -1)[:, 0] if level is None else level
    tilt = np.zeros((len(level), *np.shape(centre))) if tilt is None else tilt
    intercept = curve.intercept + level - (tilt * centre).reshape(len(level), -1).sum(axis=1)
    slope = curve.slope + tilt
    if record:
        numpyro.deterministic("group_intercept", intercept)
        numpyro.deterministic("group_slope", slope)
    return Line(intercept[group], slope[group])
