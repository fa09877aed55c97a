"""Catalogs of several quantities per object, with correlated Gaussian errors."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...tables import Columns, list_rows, plain_covariance, unknown
from ...tables.values import as_float, look_up
from ..base import Catalog
from ..normal import Factor, Matrix, dot
from ..relations import errors
from .expansion import Expansion, expand
from .mixture import VectorMixture
from .projected import Mixture, Rows

MAX_DIMENSIONS = 12  # the algebra is written out, so compiling it grows as the cube
MARGINALISE = ("marginalise", "marginalize")
KM_S_PER_AU_YR = 4.740470463533348


class NoisyVectors(Catalog):
    """Measured x = `projection` @ true + Normal(0, `cov`), for each object.

    Parameters
    ----------
    x : array, shape (object, M), or list of column names
    cov : array, shape (object, M, M) or (M, M), optional
        The errors' covariance, in the products of the units of `x`.
    x_err : array like `x`, shape (M,), scalar or list of column names, optional
        Independent standard errors, in place of `cov`. With neither, `x` is exact.
    projection : array, shape (object, M, D) or (M, D), optional
        Takes the D true values to the M measured ones, in the units of `x`.
    names : list of str, optional
        For the true values; by default those of the columns of `x`.
    data : table, optional
    missing : {"raise", "drop", "marginalise"}
        The last keeps a row with blanks in `x`, and uses the entries that it has.
    units : list, optional
        Convert the columns of `x` to these, as new objects are to those of a fitted catalog.
    """

    traced = ("observed", "present", "scale", "noise", "design", "expansion")
    static = ("names", "projected")
    peak: Mixture | None = None

    def __init__(
        self,
        x: Any,
        *,
        cov: Any = None,
        x_err: Any = None,
        projection: Any = None,
        names: Sequence[str] | None = None,
        data: Any = None,
        missing: str | None = None,
        units: Sequence[Any] | None = None,
    ) -> None:
        if missing not in (None, "raise", "drop", *MARGINALISE):
            raise ValueError(unknown("missing= option", missing, ["raise", "drop", MARGINALISE[0]]))
        if cov is not None and x_err is not None:
            raise ValueError("Give cov or x_err, not both.")
        partial = missing in MARGINALISE
        self.columns = columns = Columns(data, None if partial else missing)
        if units is not None and any(units):
            columns.units["x"] = list(units)
        columns.add("x", x, ndim=2, blanks=True)
        if "x" not in columns or not columns["x"].ndim:
            raise ValueError("x needs a row per object, as an array or a list of column names.")
        blank = np.isnan(columns["x"])
        size = _limited(blank[0].size, "x")
        if not partial:
            remedy = 'Pass missing="marginalise" to use the rest of those rows, correct them'
            columns.require("x", ~blank, "must not be masked, blank or NaN", remedy, show=False)
        if x_err is not None:
            _add_errors(columns, x_err, blank)
        blank = blank.reshape(-1, size)
        if cov is not None:
            _add_covariance(columns, look_up(data, cov) if isinstance(cov, str) else cov, blank)
        if projection is not None:
            given = look_up(data, projection) if isinstance(projection, str) else projection
            _add_projection(columns, given, blank)
        columns.finish()
        self.projected = projection is not None
        self._build(size)
        self.names = _names(names, columns.labels["x"], len(self.design[0]), self.projected)
        if self.projected:
            self._require_independent_rows()

    @property
    def dimensions(self) -> int:
        """The number of true values per object."""
        return len(self.names)

    def marginal(self, weights: Any, means: Any, covariances: Any) -> VectorMixture:
        """Return the distribution of the measurements, if true values follow a Gaussian mixture.

        The shapes are (K,), (K, D) and (K, D, D). The weights must sum to 1.
        """
        self._require_shapes(weights, means, covariances)
        return VectorMixture(self, weights, means, covariances)

    def near(self, weights: Any, means: Any, covariances: Any) -> Self:
        """Return this catalog, made quick to sum around its best fit if it is large.

        `fit` measures the error of that, and sums every object if it must.
        """
        self._require_shapes(weights, means, covariances)
        return self._about(Mixture(*(np.asarray(a, float) for a in (weights, means, covariances))))

    @functools.cached_property
    def expansion(self) -> Expansion | None:
        if self.peak is None:
            return None
        with np.errstate(all="ignore"):
            return expand(self.rows(self.observed), self.peak, self.log_stretch(np))

    @property
    def compressed(self) -> bool:  # type: ignore[override]
        return self.expansion is not None

    def with_observed(self, observed: np.ndarray) -> Self:
        return Catalog.with_observed(self._about(None), observed)

    def piece(self, rows: np.ndarray | slice) -> Catalog:
        return Catalog.piece(self._about(None), rows)

    def rows(self, value: Any) -> Rows:
        """Lay measurements out for the algebra, in NumPy or JAX."""
        scaled = [value[..., i] * self.present[i] / self.scale[i] for i in range(len(self.noise))]
        return Rows(scaled, self.noise, self.design)

    def log_scale(self, xp: Any) -> Any:
        """Return how much higher each object's log density is in `rows` than in its own units."""
        return dot(self.present, list(xp.log(self.scale)))

    def log_stretch(self, xp: Any) -> Any:
        """Return the sum of `log_scale` over the objects."""
        return xp.broadcast_to(self.log_scale(xp), (len(self),)).sum()

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"names": list(self.names), "missing": MARGINALISE[0]}

    def member_unit(self, name: str) -> Any:
        if self.projected or name not in self.names:
            return None
        return self.columns.units["x"][self.names.index(name)]

    def _about(self, peak: Mixture | None) -> Self:
        new = copy.copy(self)
        new.peak = peak
        vars(new).pop("expansion", None)
        return new

    def _require_shapes(self, weights: Any, means: Any, covariances: Any) -> None:
        count, size = np.size(weights), self.dimensions
        found = tuple(np.shape(part) for part in (weights, means, covariances))
        if found != (needed := ((count,), (count, size), (count, size, size))):
            raise ValueError(
                f"weights, means and covariances have shapes {found}; they need {needed}."
            )

    def _build(self, size: int) -> None:
        """Scale each column to about 1, since determinants multiply their variances together.

        A blank becomes a zero that measures nothing, with an error whose density there is 1.
        """
        columns = self.columns
        x = columns["x"].reshape(-1, size)
        have = ~np.isnan(x)
        self.observed = np.where(have, x, 0.0)
        self.present = [np.ones(()) if column.all() else 1.0 * column for column in have.T]
        noise: Matrix = [[np.zeros(())] * size for _ in range(size)]
        if "cov" in columns:
            noise = errors.nested(columns["cov"])
        elif "x_err" in columns:
            for i, err in enumerate(columns["x_err"].reshape(-1, size).T):
                noise[i][i] = err**2
        self.scale = scale = np.array(
            [_size(x[have[:, i], i], noise[i][i].max()) for i in range(size)]
        )
        self.noise = [
            [np.asarray(noise[i][j] / scale[i] / scale[j]) for j in range(i + 1)]
            for i in range(size)
        ]
        for i, present in enumerate(self.present):
            self.noise[i][i] = np.asarray(self.noise[i][i] + (1 - present) / (2 * np.pi))
        factors = [np.asarray(present / s) for present, s in zip(self.present, scale, strict=True)]
        if self.projected:
            matrix = columns["projection"].transpose(1, 2, 0)
            self.design: Matrix = [
                [entry * f for entry in row] for row, f in zip(matrix, factors, strict=True)
            ]
        else:
            self.design = [
                [f if i == j else None for j in range(size)] for i, f in enumerate(factors)
            ]
        if count := np.count_nonzero(~have):
            gaps = columns.rows[~have.all(axis=1)]
            columns.notes.append(f"Marginalised over {count:,} blanks, in {list_rows(gaps)}.")

    def _require_independent_rows(self) -> None:
        """Measurements with no errors have no density if one follows from the others."""
        design = np.array(self.design, float)
        design /= np.sqrt((design**2).mean(axis=(0, 2), keepdims=True)) + 1e-300
        gram = np.einsum("idn,jdn->ijn", design, design)
        total = [[gram[i, j] + e for j, e in enumerate(row)] for i, row in enumerate(self.noise)]
        with np.errstate(all="ignore"):
            pivots = Factor(total).pivots
        valid = np.all([pivot > 1e-14 * total[i][i] for i, pivot in enumerate(pivots)], axis=0)
        if not valid.all():
            raise ValueError(
                f"In {list_rows(self.columns.rows[~valid])}, the rows of projection depend on each "
                "other, and the errors are zero. Give errors, or leave a measurement out."
            )


def velocity_projection(ra: Any, dec: Any, *, parallax: Any = None, radial: bool = False) -> Any:
    """Return the `projection` from Galactic velocities (U, V, W), in km/s, to motions on the sky.

    U points to the Galactic centre, V along the rotation, and W to the north Galactic pole.

    Parameters
    ----------
    ra, dec : array, shape (object,)
        ICRS positions, in degrees unless they have units.
    parallax : array, optional
        In mas unless it has units, and taken as exact. With it the rows give the proper motions
        μ_α cos δ and μ_δ in mas/yr; without it, the same two velocities in km/s.
    radial : bool
        Add a third row, for the radial velocity in km/s.

    Returns
    -------
    array, shape (object, 2 or 3, 3)
    """
    from astropy import units
    from astropy.coordinates import ICRS, CartesianRepresentation, Galactic

    columns = Columns()
    columns.units.update(ra=[units.deg], dec=[units.deg], parallax=[units.mas])
    for name, value in ("ra", ra), ("dec", dec), ("parallax", parallax):
        columns.add(name, value)
    columns.require("dec", np.abs(columns["dec"]) <= 90, "must be within ±90°", droppable=False)
    if parallax is not None:
        columns.require("parallax", columns["parallax"] > 0, "must be positive", droppable=False)
    columns.finish()
    a, d = np.radians(columns.full("ra")), np.radians(columns.full("dec"))
    east = [-np.sin(a), np.cos(a), 0 * a]
    north = [-np.sin(d) * np.cos(a), -np.sin(d) * np.sin(a), np.cos(d)]
    away = [np.cos(d) * np.cos(a), np.cos(d) * np.sin(a), np.sin(d)]
    axes = Galactic(CartesianRepresentation(np.eye(3))).transform_to(ICRS()).cartesian.xyz.value
    rows = np.array([east, north, away][: 2 + bool(radial)]).transpose(2, 0, 1) @ axes
    if parallax is not None:
        rows[:, :2] *= columns.full("parallax")[:, None, None] / KM_S_PER_AU_YR
    return rows


def _limited(size: int, name: str) -> int:
    if size > MAX_DIMENSIONS:
        raise ValueError(
            f"{name} has {size:,} dimensions; the limit is {MAX_DIMENSIONS}. "
            "Objects go on the first axis."
        )
    return size


def _add_errors(columns: Columns, x_err: Any, blank: np.ndarray) -> None:
    columns.add("x_err", x_err, ndim=2, like="x", kind="difference", blanks=True)
    err = columns.arrays["x_err"] = np.where(blank, 0.0, columns["x_err"])
    columns.require_present("x_err")
    columns.require("x_err", ~(err < 0), "must not be negative")


def _add_covariance(columns: Columns, cov: Any, blank: np.ndarray) -> None:
    count, size = blank.shape
    cov = as_float(plain_covariance(cov, columns.units["x"]), "cov")
    if size == 1 and cov.shape in ((), (count,), (count, 1)):
        cov = cov.reshape(*cov.shape[:1], 1, 1)
    if cov.shape not in ((size, size), (count, size, size)):
        raise ValueError(
            f"cov has shape {cov.shape}; it needs {(count, size, size)} or {(size, size)}. "
            "Give independent standard errors as x_err=."
        )
    unused = blank[:, :, None] | blank[:, None]
    errors.add_covariance(columns, np.where(unused, 0.0, cov), size, [None])


def _add_projection(columns: Columns, projection: Any, blank: np.ndarray) -> None:
    if getattr(projection, "unit", None):
        raise ValueError("Give projection as plain numbers that lead to the units of x.")
    (count, size), matrix = blank.shape, as_float(projection, "projection")
    if matrix.shape[:-1] not in ((size,), (count, size)):
        raise ValueError(
            f"projection has shape {matrix.shape}; for D true values it needs "
            f"({count}, {size}, D) or ({size}, D)."
        )
    _limited(matrix.shape[-1], "projection")
    columns.add("projection", np.where(blank[..., None], 0.0, matrix), ndim=3)


def _size(values: np.ndarray, variance: float) -> float:
    if not values.size:
        return 1.0
    return float(values.std() or np.sqrt(variance) or np.abs(values).max() or 1.0)


def _names(given: Any, labels: list[str], size: int, projected: bool) -> tuple[str, ...]:
    if given is None:
        own = not projected and len(set(labels)) == size and not labels[0].endswith("[0]")
        return tuple(labels if own else (f"x{i}" for i in range(size)))
    names = (given,) if isinstance(given, str) else tuple(map(str, given))
    if len(names) != size or len(set(names)) != size:
        raise ValueError(f"There are {size} true values per object, but the names are {names}.")
    return names
