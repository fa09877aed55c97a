"""A cosmology from distance moduli."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...catalogs.supernovae.moduli import Moduli
from ...workflow import Prior
from ...workflow.model import Parameter
from .standard_candles import SCATTER, StandardCandles


class HubbleDiagram(StandardCandles):
    """mu ~ Normal(distance modulus + offset, cov), or a mixture with contaminants.

    Parameters
    ----------
    z, mu, mu_err, cov, systematics, z_helio, prob, calibrator_mu, data, missing
        As for `catalogs.Moduli`. Calibrators make H0 a parameter.
    cosmology : {"flat_lcdm", "lcdm", "flat_wcdm", "wcdm", "flat_w0wa"}
    external : BAO or CMB data, or a list of both
        Such as `datasets.desi_bao()`, or a `cosmology.BAODistances` or `cosmology.CMBPriors`.
    scatter : bool
        Fits a `scatter` on top of the errors. A prior on it does the same.
    offset_degree, recalibrate
        As for `Beams`.
    blind : str, optional
        A phrase that sets a hidden shift of the cosmological parameters.
    priors : dict, optional
        For the cosmology's parameters under astropy's names, `offset`, and any of the others.
    """

    def __init__(
        self,
        z: Any,
        mu: Any,
        *,
        mu_err: Any = None,
        cov: Any = None,
        systematics: Any = None,
        z_helio: Any = None,
        prob: Any = None,
        cosmology: str = "flat_lcdm",
        calibrator_mu: Any = None,
        external: Any = None,
        scatter: bool = False,
        offset_degree: int = 0,
        recalibrate: bool = False,
        blind: str | None = None,
        data: Any = None,
        missing: str | None = None,
        priors: Mapping[str, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        self.refuse(unsupported)
        self.catalog = Moduli(
            z,
            mu,
            mu_err=mu_err,
            cov=cov,
            systematics=systematics,
            z_helio=z_helio,
            prob=prob,
            calibrator_mu=calibrator_mu,
            scatter=scatter or (isinstance(priors, Mapping) and "scatter" in priors),
            data=data,
            missing=missing,
        )
        own = {"offset": Parameter(Prior("Cauchy", 0, 20, nuisance=True, absolute=True))}
        self.set_candles(
            own | ({"scatter": SCATTER} if self.catalog.scatter else {}),
            priors,
            cosmology=cosmology,
            external=external,
            offset_degree=offset_degree,
            recalibrate=recalibrate,
            blind=blind,
        )

    def block(self, values: Mapping[str, Any]) -> Any:
        return self.catalog.marginal(
            self.universe(values), values["offset"], values.get("scatter"), **self.classes(values)
        )

    def standardised(self) -> np.ndarray:
        return self.catalog.observed
