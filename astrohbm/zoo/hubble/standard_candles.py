"""What the two supernova models share: an offset, contaminants, blinding and their plot."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...cosmology import Cosmology, Redshifts
from ...cosmology.blinding import hidden_shifts
from ...cosmology.redshifts import add_redshifts
from ...tables import Columns
from ...workflow import Fit, Prior
from ...workflow.members import interval
from ...workflow.model import Parameter
from ...workflow.result import ONE_SIGMA
from ..beams.contamination import Contamination, misfits, robust_centre, shift_parameters
from ..draws import draws
from . import plot
from .universe import RANGES, Cosmological

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

SCATTER = Parameter(Prior("HalfNormal", 0.5, absolute=True), low=0)
CONTAMINANT_SCALE = 2.0  # mag
PREDICTED_DRAWS = 2000


class StandardCandles(Cosmological):
    """A subclass builds `catalog`, calls `set_candles`, and defines `block` and `standardised`."""

    traced = (*Cosmological.traced, "contamination")
    plate = "supernova"

    def block(self, values: Mapping[str, Any]) -> Any:
        """Return the catalog's distribution at one draw."""
        raise NotImplementedError

    def standardised(self) -> np.ndarray:
        """Return rough distance moduli, up to the offset, for starting values."""
        raise NotImplementedError

    def set_candles(
        self,
        own: dict[str, Parameter],
        priors: Mapping[str, Any] | None,
        *,
        cosmology: str,
        external: Any,
        offset_degree: int,
        recalibrate: bool,
        blind: str | None,
    ) -> None:
        catalog, flow = self.catalog, self.catalog.redshifts.flow
        if not flow.any():
            raise ValueError("Every row is a calibrator. calibrator_mu must be NaN for the others.")
        self.contamination = Contamination(catalog, catalog.redshifts.z, offset_degree, recalibrate)
        if self.contamination.count and not np.exp(catalog.log_prior[0]).any():
            raise ValueError("prob is that of being a type Ia supernova, and is zero in every row.")
        own = own | self.contamination.parameters(
            CONTAMINANT_SCALE, 1.0, "scatter" in own, absolute=True, nuisance=True
        )
        own |= shift_parameters(catalog)
        self.set_universe(cosmology, external, own, priors, calibrated=not flow.all())
        if self.contamination.count:
            self.references += ("Kunz, Bassett & Hlozek 2007",)
        if blind is not None and blind is not False:
            self._blind(blind)
        self._guess()
        self.notes = self.contamination.notes("z")

    def __call__(self) -> None:
        values = self.sample()
        self.observe("measured", self.block(values))
        self.observe_external(values)

    def classes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments of the catalog's `marginal` that both models have."""
        found = self.contamination.at(values, self.catalog.redshifts.z)
        return found | {"shifts": values.get("shifts")}

    def residuals(self, fit: Fit) -> tuple[Any, Any]:
        """Return each object's Hubble residual and its sd, averaged over a few draws."""
        found = [self.block(values).residual(self.catalog.observed) for values in draws(fit, 32)]
        residual, variance = np.mean([np.broadcast_arrays(*pair) for pair in found], axis=0)
        return residual, np.sqrt(variance)

    def curves(self, fit: Fit, redshifts: Redshifts, count: int) -> np.ndarray:
        """Return the series of μ + offset for some draws, as (draw, term)."""
        chosen = draws(fit, count)
        series = np.array([redshifts.series(self.universe(values)) for values in chosen])
        series[:, 0] += [values["offset"] for values in chosen]
        return series

    def predict(
        self, fit: Fit, z: Any, *, z_helio: Any = None, data: Any = None, prob: float = ONE_SIGMA
    ) -> "Table":
        """Return the Hubble diagram's curve at `z`: `mu`, the distance modulus plus `offset`."""
        from astropy.table import Table

        columns, levels = Columns(data), interval(prob)
        add_redshifts(columns, z, z_helio)
        columns.finish()
        redshifts, parts = Redshifts.of(columns), []
        series = self.curves(fit, redshifts, PREDICTED_DRAWS)
        for start in range(0, columns.length, 1024):
            rows = slice(start, start + 1024)
            mu = redshifts.base[rows] + series @ redshifts.basis[rows].T
            parts.append([mu.mean(axis=0), mu.std(axis=0), *np.quantile(mu, levels, axis=0)])
        table = Table({"row": columns.rows})
        for suffix, column in zip(("mean", "sd", "lo", "hi"), np.hstack(parts), strict=True):
            table[f"mu_{suffix}"] = column
            table[f"mu_{suffix}"].unit = self.catalog.member_unit("mu")
        return table

    def with_observed(self, observed: Mapping[str, np.ndarray]) -> Self:
        new = super().with_observed(observed)
        new._guess()
        return new

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.contamination.arguments()

    def units(self) -> dict[str, Any]:
        spreads = ["contaminant_offset", "contaminant_scatter"]
        unit = self.catalog.member_unit("residual")
        return super().units() | dict.fromkeys(["offset", "scatter", "mass_step", *spreads], unit)

    def index_names(self) -> dict[str, list[str]]:
        return self.contamination.index_names()

    def doubts(self, fit: Fit) -> list[str]:
        return misfits(self.catalog, *self.residuals(fit), "scatter" in self.priors)

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        plot.plot(self, fit, ax, prob)

    def _guess(self) -> None:
        catalog = self.catalog
        residual = self.standardised() - catalog.redshifts.distmod(Cosmology())
        offset, spread = robust_centre(residual, catalog.log_prior)
        found = {"offset": offset, "scatter": np.clip(spread / 2, 0.02, 1)}
        found |= self.contamination.guesses(catalog.log_prior, residual - offset, found["scatter"])
        found = {name: np.asarray(value) for name, value in found.items() if name in self.priors}
        self.guesses = self.guesses | found

    def _blind(self, phrase: str) -> None:
        """Move all of the data as a hidden change of the free cosmological parameters would."""
        priors = {name: self.priors[name] for name in RANGES if name in self.priors}
        fixed = {name: prior for name, prior in priors.items() if isinstance(prior, np.ndarray)}
        reference = {name: fixed.get(name, RANGES[name][2]) for name in priors}
        shifts = hidden_shifts(phrase, [name for name in priors if name not in fixed])
        if not shifts:
            raise ValueError("Every cosmological parameter is fixed, so there is nothing to blind.")
        hidden = {name: value + shifts.get(name, 0) for name, value in reference.items()}

        def change(quantity: Any) -> Any:
            return quantity(hidden) - quantity(reference)

        self.catalog.blind(change(lambda at: self.catalog.redshifts.distmod(self.universe(at))))
        for name, summary in self.external.items():
            moved = change(
                lambda at, s=summary, n=name: s.predicted(self.universe(at), self.nuisance(n, at))
            )
            self.external[name] = summary.with_observed(summary.observed + moved)
        self.catalog.columns.notes.append(
            f"BLINDED: the data were moved by a hidden change of {', '.join(shifts)}. To unblind, "
            "fit the original data without blind=."
        )
