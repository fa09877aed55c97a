"""Which of many candidates are real sources."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import xlogy

from ..._tree import swapped
from ...catalogs.counts.candidates import CandidateCounts
from ...catalogs.counts.gamma_poisson import TINY
from ...workflow import Fit, Model, Prior
from ...workflow.members import catalog_of, interval, members
from ...workflow.model import Parameter
from ...workflow.plots import MAX_POINTS
from ...workflow.result import ONE_SIGMA
from ..shared import background_parameters, backgrounds, gamma
from .detection import require_background

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.axes import Axes

FDR = 0.05


class Candidates(Model):
    """counts ~ Poisson(exposure × flux + background), where only a `fraction` have any flux.

    Real candidates have flux ~ Gamma(flux_mean, flux_sd). Learning the fraction corrects each
    candidate's probability for the number searched (Scott & Berger 2006).

    Parameters
    ----------
    counts, exposure, background, off_counts, off_ratio, data, missing
        As for `catalogs.Poisson`, for every position searched. A background is required.
    priors : dict, optional
        NumPyro distributions or fixed numbers for `fraction`, `flux_mean` and `flux_sd`; and for
        `background_mean`, `background_sd` and `background_index` with `off_counts`.
    """

    references = ("Scott & Berger 2006 (J. Stat. Plan. Inference 136, 2144)",)
    traced = (*Model.traced, "typical_exposure")
    plate = "candidate"

    def __init__(
        self,
        counts: Any,
        *,
        exposure: Any = 1,
        background: Any = None,
        off_counts: Any = None,
        off_ratio: Any = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        require_background(background, off_counts)
        self.catalog = CandidateCounts(
            counts,
            exposure=exposure,
            background=background,
            off_counts=off_counts,
            off_ratio=off_ratio,
            data=data,
            missing=missing,
        )
        columns = self.catalog.columns
        exposure = columns.full("exposure")
        if not exposure.any():
            raise ValueError("Every exposure is zero, so the counts say nothing about sources.")
        self.typical_exposure = self.catalog.typical_exposure
        # A population piled up at zero flux is the same as no sources, and would let any fraction
        # fit. So the mean is kept off zero, and the sd below the mean.
        parameters = {
            "fraction": Parameter(Prior("Uniform", 0, 1, absolute=True), low=0, high=1),
            "flux_mean": Parameter(Prior("InverseGamma", 1, 2 * self._noise()), low=0),
            "flux_sd": Parameter(
                Prior("Uniform", 0, 1, per="flux_mean", nuisance=True, absolute=True), low=0
            ),
        }
        if "off_counts" in columns:
            parameters |= background_parameters(columns)
        self.set_priors(parameters, priors)

    def __call__(self) -> None:
        values, catalog = self.sample(), self.catalog
        background = backgrounds(values, catalog.exposure, self.typical_exposure)
        self.observe(
            "counts", catalog.marginal(values["fraction"], gamma(values, "flux"), background)
        )

    @staticmethod
    def probabilities(fit: Fit) -> "Table":
        """Return only `row`, `prob` and `fdr` of `fit.members()`, which is much quicker."""
        catalog = _catalog(fit)
        table = members(fit.program, fit.run, fit.level, ONE_SIGMA, only="prob")
        catalog.add_members(table)
        return table

    @staticmethod
    def discoveries(fit: Fit, fdr: float = FDR) -> "Table":
        """Return the longest list whose expected false share is at most `fdr`, best first.

        It has the columns of `fit.members()`.
        """
        if not 0 < fdr < 1:
            raise ValueError(f"fdr must be between 0 and 1, such as 0.05; got {fdr!r}.")
        table = Candidates.probabilities(fit)
        listed = np.flatnonzero(table["fdr"] <= fdr)
        table, fluxes = table[listed], _fluxes(fit, listed)
        table.add_columns([c for c in fluxes.itercols() if c.name != "row"], [1] * 4)
        return table[np.lexsort([-table["flux_if_real_mean"], -table["prob"]])]

    def doubts(self, fit: Fit) -> list[str]:
        found = []
        sigma = self._significance()
        if len(sigma) >= 10 and np.mean(sigma <= 0) < 0.01:
            found.append(
                "Nearly every candidate exceeds its background. If they were picked for their "
                "counts, noise peaks pass as real here: fit every position that was searched."
            )
        if np.median(fit["flux_mean"]) < 1.5 * self._noise() and np.median(fit["fraction"]) > 0.3:
            found.append(
                "The fit finds many sources, each about as faint as the noise. A background that "
                "is understated or uneven looks the same, and the priors then lead the fraction."
            )
        spread = np.median(fit["flux_sd"] / (fit["flux_mean"] + TINY))
        if isinstance(self.priors["flux_sd"], Prior) and spread > 0.95:
            found.append(
                "The fluxes spread more widely than the population allows, as a power law does. "
                "The list is then cautious: fraction and the probabilities of faint candidates "
                "are too low. A wider prior on flux_sd would let noise into the list."
            )
        return found

    def units(self) -> dict[str, Any]:
        return dict.fromkeys(("flux_mean", "flux_sd"), self.catalog.member_unit("flux"))

    def plot(self, fit: Fit, ax: "Axes", prob: float) -> None:
        """Draw each candidate's probability against the significance that it would have alone."""
        table = self.probabilities(fit)
        sigma, real = self._significance(), np.asarray(table["prob"])
        listed = np.asarray(table["fdr"] <= FDR)
        groups = {"others": (~listed, "0.55"), f"listed at {FDR:.0%} FDR": (listed, "C0")}
        for label, (chosen, colour) in groups.items():
            shown = np.flatnonzero(chosen)[:: 1 + chosen.sum() // MAX_POINTS]
            style = {"s": np.clip(6000 / len(real), 4, 20), "lw": 0, "rasterized": len(real) > 2000}
            label += f" ({chosen.sum():,})"
            ax.scatter(sigma[shown], real[shown], color=colour, label=label, **style)
        ax.axhspan(*np.quantile(fit["fraction"], interval(prob)), color="C1", alpha=0.2, lw=0)
        ax.axhline(np.median(fit["fraction"]), color="C1", label="fraction real")
        if sigma.max() > 15:
            ax.set_xscale("symlog", linthresh=5, linscale=2)
        ax.set(xlabel="significance alone [σ]", ylabel="probability real", ylim=(-0.03, 1.03))
        ax.legend(frameon=False, loc="best" if len(real) < 2000 else "upper left")

    def __repr__(self) -> str:
        return f"Candidates at {len(self.catalog):,} position{'s' * (len(self.catalog) > 1)}"

    def _background(self) -> np.ndarray:
        columns = self.catalog.columns
        if "off_counts" in columns:
            return columns.full("off_counts") / columns["off_ratio"]
        return columns.full("background")

    def _noise(self) -> float:
        """Return the flux that stands one sd above a typical candidate's background."""
        exposure = self.catalog.columns.full("exposure")
        seen = exposure > 0
        return float(np.median(np.sqrt(1 + self._background()[seen]) / exposure[seen]))

    def _significance(self) -> np.ndarray:
        """Return the signed root of the likelihood-ratio statistic (Li & Ma 1983, if measured)."""
        columns, background = self.catalog.columns, self._background()
        on, expected, log_ratio = columns.full("counts"), background, 0.0
        if "off_counts" in columns:
            off, ratio = columns["off_counts"], columns["off_ratio"]
            expected = (on + off) / (1 + ratio)
            log_ratio = _log_ratio(off, expected * ratio)
        return np.sign(on - background) * np.sqrt(2 * (log_ratio + _log_ratio(on, expected)))


def _catalog(fit: Fit) -> CandidateCounts:
    if not isinstance(catalog := catalog_of(fit.program), CandidateCounts):
        raise ValueError("This needs a fit of zoo.Candidates or catalogs.CandidateCounts.")
    return catalog


def _fluxes(fit: Fit, rows: np.ndarray) -> "Table":
    """Return the fluxes of some candidates, without the cost of all the others'."""
    whole, program = _catalog(fit), fit.program
    padded = np.resize(rows, 4 ** int(np.ceil(np.log2(max(len(rows), 64)) / 2)))  # to compile less
    program = program.rebound(swapped(program.call, [whole], [whole.piece(padded)]))
    return members(program, fit.run, fit.level, ONE_SIGMA, only="flux")[: len(rows)]


def _log_ratio(counts: Any, expected: Any) -> Any:
    expected = np.maximum(expected, 1e-10)
    return np.maximum(xlogy(counts, counts / expected) - counts + expected, 0)
