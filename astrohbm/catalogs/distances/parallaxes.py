"""Stars with parallaxes, and perhaps the magnitudes of a standard candle."""

import copy
import functools
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist

from ...populations.standard import as_law
from ...tables import Columns
from ..base import Catalog
from ..integrals.compression import Subset
from .located import Located
from .subsets import star_subsets

PIECE = 4096  # stars in one pass of `members`
FIELDS = (
    *("parallax_err", "zero_point", "parallax_limit", "scale"),
    *("mag_err", "extinction", "mag_limit", "covariates"),
)


class Parallaxes(Catalog):
    """Measured parallaxes, negative ones included, with Gaussian errors.

    Parameters
    ----------
    parallax, parallax_err : array, Quantity or column name
        In mas, unless they carry a unit. Distances are in pc.
    zero_point : float, array or column name
        What the survey measures for a star at infinity. It is subtracted from `parallax`.
    parallax_limit : float, array or column name, optional
        Only stars whose `parallax`, as given, was above this are in the catalog.
    scale : float, array or column name
        The population is that of distance / `scale`, so that it can differ from star to star.
    mag, mag_err : array or column name, optional
        Apparent magnitudes of a standard candle.
    extinction : float, array or column name
        It is subtracted from `mag`.
    mag_limit : float, array or column name, optional
        Only stars whose `mag`, as given, was brighter than this are in the catalog.
    covariates : array, shape (star,) or (star, P), or column names, optional
        Exactly known properties, such as log period, on which the absolute magnitude depends.
    data, missing, like
        As for `catalogs.Poisson`.
    """

    traced = ("observed", *FIELDS, "subsets")
    piece_size = PIECE
    parallax_err: Any
    zero_point: Any
    parallax_limit: Any
    scale: Any
    mag_err: Any
    extinction: Any
    mag_limit: Any
    covariates: Any

    def __init__(
        self,
        parallax: Any,
        parallax_err: Any,
        *,
        zero_point: Any = 0,
        parallax_limit: Any = None,
        scale: Any = 1,
        mag: Any = None,
        mag_err: Any = None,
        extinction: Any = None,
        mag_limit: Any = None,
        covariates: Any = None,
        data: Any = None,
        missing: str | None = None,
        like: "Parallaxes | None" = None,
    ) -> None:
        if parallax is None or parallax_err is None:
            raise ValueError("Distances need both parallax and parallax_err.")
        self.columns = columns = Columns(data, missing, None if like is None else like.columns)
        columns.units |= {"parallax": ["mas"], "scale": ["pc"]}
        columns.add("parallax", parallax)
        columns.add("parallax_err", parallax_err, like="parallax")
        columns.add("zero_point", 0 if zero_point is None else zero_point, like="parallax")
        columns.add("parallax_limit", parallax_limit, like="parallax")
        columns.add("scale", 1 if scale is None else scale)
        for name in "parallax_err", "scale":
            columns.require(name, ~(columns[name] <= 0), "must be positive")
        photometry = {
            "mag_err": mag_err,
            "extinction": extinction,
            "mag_limit": mag_limit,
            "covariates": covariates,
        }
        if mag is not None:
            self._add_photometry(mag, **photometry)
        elif given := [name for name, value in photometry.items() if value is not None]:
            raise ValueError(f"{given[0]}= describes a standard candle, so it needs mag=.")
        for name, sign, side in ("parallax", 1, "above"), ("mag", -1, "brighter than"):
            if f"{name}_limit" in columns:
                passed = ~(sign * (columns[name] - columns[f"{name}_limit"]) < 0)
                if passed.ndim > columns[name].ndim:
                    columns.arrays[name] = columns.full(name)
                columns.require(name, passed, f"must be {side} {name}_limit", "Check the limit")
        columns.finish()
        vars(self).update({name: columns.arrays.get(name) for name in FIELDS})
        self.observed = columns.full("parallax")
        if covariates is not None:
            self.covariates = columns.full("covariates")
        if mag is not None:
            self.observed = np.column_stack([self.observed, columns.full("mag")])

    def marginal(
        self, population: Any, absolute_magnitude: dist.Normal | None = None, offset: Any = 0.0
    ) -> Located:
        """Return the distribution of each detected star's data, with its distance integrated out.

        Parameters
        ----------
        population : law from `populations`, or a NumPyro distribution
            That of distances before any cut. Any part of it below zero is left out.
        absolute_magnitude : Normal, optional
            The candle's, with scalar or per-star parameters.
        offset : float
            A further zero point that all stars share, in mas.
        """
        law = as_law(population)
        law.require_values()
        if law.dimensions != 1:
            raise ValueError("A population of distances has one dimension.")
        if not isinstance(absolute_magnitude, dist.Normal if self.has_magnitudes else type(None)):
            raise TypeError("Give a Normal absolute_magnitude exactly when there are magnitudes.")
        return Located(self, law, absolute_magnitude, offset)

    @property
    def has_magnitudes(self) -> bool:
        return self.observed.ndim == 2

    @property
    def corrected(self) -> np.ndarray:
        """The parallaxes less their zero points."""
        return self.observed.reshape(len(self), -1)[:, 0] - self.zero_point

    @functools.cached_property
    def subsets(self) -> list[Subset]:
        return star_subsets(self)

    @property
    def compressed(self) -> bool:  # type: ignore[override]
        return bool(self.subsets)

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        vars(new).pop("subsets", None)
        return new

    def piece(self, rows: np.ndarray | slice) -> Catalog:
        whole = copy.copy(self)
        whole.subsets = []
        return Catalog.piece(whole, rows)

    def member_unit(self, name: str) -> Any:
        return "pc"

    def _add_photometry(
        self,
        mag: Any,
        mag_err: Any,
        extinction: Any,
        mag_limit: Any,
        covariates: Any,
    ) -> None:
        columns = self.columns
        columns.add("mag", mag)
        for name, value in ("mag_err", mag_err), ("extinction", extinction):
            columns.add(name, 0 if value is None else value, like="mag", kind="difference")
        columns.require("mag_err", ~(columns["mag_err"] < 0), "must not be negative")
        # Catalogs write 99 or -99 for a magnitude that they lack.
        columns.require("mag", ~(np.abs(columns["mag"]) > 50), "must be within ±50")
        columns.add("mag_limit", mag_limit, like="mag")
        columns.add("covariates", covariates, ndim=2)
