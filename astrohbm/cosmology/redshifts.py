"""Distance moduli of many objects, as a short series."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from .._tree import Tree
from ..tables import Columns
from .distances import Cosmology, backend

TERMS = 16
MAX_REDSHIFT = 30.0
_POINTS = chebyshev.chebpts1(TERMS)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS, TERMS - 1))


class Redshifts(Tree):
    """Fixed redshifts, at which the distance moduli are `base + basis @ series(cosmology)`.

    μ less its low-redshift logarithm is smooth in ln(1 + z), so a few Chebyshev terms carry it.
    Where `known` is not NaN it is the modulus, whatever the cosmology.
    """

    traced = ("z", "flow", "nodes", "base", "basis")

    def __init__(self, z: np.ndarray, z_helio: Any = None, known: Any = np.nan) -> None:
        self.flow = np.broadcast_to(np.isnan(known), z.shape).copy()
        self.z = np.where(self.flow, z, z.max(where=self.flow, initial=1e-3))
        observed = self.z if z_helio is None else np.where(self.flow, z_helio, 0.0)
        span = np.log1p(self.z.max())
        self.nodes = np.expm1(span * (_POINTS + 1) / 2)
        self.base = np.where(self.flow, 5 * np.log10((1 + observed) * self.z) + 25, known)
        terms = chebyshev.chebvander(2 * np.log1p(self.z) / span - 1, TERMS - 1)
        self.basis = np.ascontiguousarray(terms * self.flow[:, None])

    @classmethod
    def of(cls, columns: Columns) -> "Redshifts":
        """Return those of the columns that `add_redshifts` read."""
        given = columns.arrays
        return cls(columns.full("z"), given.get("z_helio"), given.get("calibrator_mu", np.nan))

    def series(self, cosmology: Cosmology) -> Any:
        return _TO_SERIES @ _smooth(cosmology, self.nodes)

    def distmod(self, cosmology: Cosmology, direct: bool = False) -> Any:
        """Return the distance moduli; if `direct`, from an integral for each object."""
        if direct:
            return self.base + self.flow * _smooth(cosmology, self.z)
        return self.base + self.basis @ self.series(cosmology)


def add_redshifts(columns: Columns, z: Any, z_helio: Any = None, calibrator_mu: Any = None) -> None:
    """Read the redshifts. Calibrators, whose distance is known, may have any."""
    columns.add("z", z, kind="number")
    columns.add("z_helio", z_helio, kind="number")
    columns.add("calibrator_mu", calibrator_mu, blanks=True)
    known = columns.arrays.get("calibrator_mu", np.nan)
    flow, z = np.isnan(known), columns["z"]
    rule = f"must be above 0 and at most {MAX_REDSHIFT:g}"
    remedy = "Give redshifts, not velocities; if these mean 'missing', mask them"
    columns.require("z", ~(flow & ((z <= 0) | (z > MAX_REDSHIFT))), rule, remedy)
    if z_helio is not None:
        far = np.abs(columns["z_helio"] - z) > 0.1 * (1 + np.abs(z))
        columns.require("z_helio", ~far, "must be close to z", remedy)
    if calibrator_mu is not None:
        remedy = "Give NaN for objects that are not calibrators"
        columns.require("calibrator_mu", ~(known <= 0), "must be a distance modulus", remedy)


def _smooth(cosmology: Cosmology, z: Any) -> Any:
    distance = cosmology.comoving_transverse_distance(z)
    xp = backend(distance)
    return 5 * xp.log10(xp.abs(distance) / z)
