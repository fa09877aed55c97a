"""Distance moduli at known redshifts: the data of a Hubble diagram."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...cosmology import Cosmology, Redshifts
from ...cosmology.redshifts import add_redshifts
from ...tables import Columns, plain_covariance
from ...tables.covariance import symmetric
from .. import systematics as shared
from ..base import Catalog
from ..classes import Contaminant, Recalibration, add_probabilities, log_probabilities
from ..classified import Responses, add_error, member_unit, refuse_second_correction
from ..joint import JointNormal, Noise
from ..normal import LOG_2PI

LEAST_ERROR = 0.01  # mag; the independent error against which a systematic is negligible


class Moduli(Catalog):
    """Distance moduli, up to a constant, with their errors.

    Parameters
    ----------
    z, mu : array, shape (object,)
        The redshift that sets the comoving distance, and the modulus.
    cov : array, shape (N, N)
        The total covariance. Give either this or `mu_err`.
    mu_err : array or float
        Independent errors.
    systematics : array, shape (N, N) or (N, S)
        With `mu_err`: a covariance to add, or how far each of S systematics moves `mu` at 1σ.
    z_helio : array
        The redshift in d_L = (1 + z_helio) × the transverse comoving distance; `z` by default.
    prob : array, shape (object,) or (object, class)
        As for `Classified`. It needs `mu_err`.
    calibrator_mu : array
        The true modulus of each calibrator, and NaN for the rest. Its errors belong in the others.
    scatter : bool
        Whether `marginal` will be given a scatter.
    data, missing
        As for `catalogs.Poisson`. Dropping a row drops it from the matrices too.
    """

    traced = (
        *("observed", "redshifts", "templates", "variance", "log_prior", "limit"),
        *("noise", "reduced", "projected", "log_norm"),
    )
    static = ("scatter",)
    limit = None
    variance: Any
    noise: Any
    reduced: Any
    projected: Any
    log_norm: Any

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
        calibrator_mu: Any = None,
        scatter: bool = False,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        refuse_second_correction(data, mu, None, [mu_err, cov, systematics], prob)
        _require_errors(mu_err, cov, systematics, prob, scatter)
        self.scatter, self.columns = bool(scatter), Columns(data, missing)
        columns = self.columns
        add_redshifts(columns, z, z_helio, calibrator_mu)
        columns.add("mu", mu)
        if cov is None:
            add_error(columns, "mu_err", 0 if mu_err is None else mu_err, "mu")
            if not scatter:
                columns.require("mu_err", columns["mu_err"] != 0, "must be positive")
        add_probabilities(columns, prob)
        between = shared.add_systematics(columns, systematics, "mu")
        count = max(columns.length, 1)
        columns.finish()

        self.observed, self.redshifts = columns.full("mu"), Redshifts.of(columns)
        self.log_prior, self.cov = log_probabilities(columns), None
        self.variance = columns.full("mu_err") ** 2 if cov is None else None
        if cov is not None:
            self.cov = symmetric(plain_covariance(cov, columns.units["mu"]), columns.rows, count)
        elif between is not None and prob is None:
            self.cov = shared.kept_covariance(columns, between) + np.diag(
                columns.full("mu_err") ** 2
            )
            between = self.variance = None
            del columns.arrays["mu_err"]
        least = np.maximum(0 if between is None else self.variance, LEAST_ERROR**2)
        self.templates = shared.templates(columns, between, least.reshape(-1, 1, 1))
        self.noise = self.reduced = self.projected = self.log_norm = None
        if prob is None:
            self.noise = Noise(
                self.variance if self.cov is None else self.cov, columns.rows, scatter
            )
        self._project()

    def marginal(
        self,
        cosmology: Cosmology,
        offset: Any,
        scatter: Any = None,
        contaminants: Contaminant | Sequence[Contaminant] = (),
        *,
        recalibration: Recalibration | None = None,
        shifts: Any = None,
    ) -> "Projected | ClassifiedModuli":
        """Return the distribution of mu = the distance modulus + a scalar `offset`.

        Without `prob` it is joint over the objects, so observe it outside any plate.
        """
        if (scatter is not None) != self.scatter:
            raise ValueError("Give a scatter exactly when the catalog was built with scatter=True.")
        if self.noise is None:
            sd = 0.0 if scatter is None else scatter
            block = ClassifiedModuli(self, offset, sd, contaminants, recalibration, shifts)
            block.cosmology = cosmology
            return block
        if contaminants or recalibration:
            raise ValueError("Contaminants need a catalog with prob=.")
        return Projected(self, cosmology, offset, scatter, shifts)

    def with_observed(self, observed: np.ndarray) -> Self:
        new = super().with_observed(observed)
        new._project()
        return new

    def blind(self, shift: np.ndarray) -> None:
        """Add `shift` to the moduli, and keep no trace of it."""
        self.columns.arrays["mu"] = self.observed = self.observed + shift
        self._project()

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"cov": self.cov, "scatter": self.scatter}

    def member_unit(self, name: str) -> Any:
        return member_unit(name, self.columns.units["mu"][0])

    def _project(self) -> None:
        """Write the residuals as a matrix times (1, −series, −offset, −shifts), and shrink it."""
        if self.noise is None:
            return
        shifts = () if self.templates is None else self.templates
        left = self.observed - self.redshifts.base
        design = np.column_stack([left, self.redshifts.basis, np.ones(len(self)), *shifts])
        self.reduced = self.noise.reduce(design)
        if not self.scatter:
            # The triangle of a QR factorisation keeps every sum of squares, the residual's too.
            variance = self.noise.variance
            self.projected = np.linalg.qr(self.reduced / np.sqrt(variance)[:, None], mode="r")
            self.log_norm = np.asarray(-0.5 * np.sum(np.log(variance) + LOG_2PI))


class OnCosmology:
    """Makes a block depend on distances: by series at level 0, and by direct integrals above."""

    exact = False
    catalog: Any
    cosmology: Cosmology
    level: int

    def distmod(self) -> Any:
        return self.catalog.redshifts.distmod(self.cosmology, direct=self.level > 0)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return jnp.where(self.cosmology.has_big_bang, self.log_likelihood(value), -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        draws = super().sample(key, sample_shape)  # type: ignore[misc]
        return jnp.where(self.cosmology.has_big_bang, draws, jnp.nan)

    def covariates(self, value: Array) -> dict[str, Array]:
        return {"z": self.catalog.redshifts.z}

    def log_likelihood(self, value: Any) -> Array:
        return super().log_prob(value)  # type: ignore[misc]


class Projected(OnCosmology, JointNormal):
    """Correlated moduli. With no scatter, their likelihood costs the same at any N."""

    pytree_data_fields = ("cosmology", "offset", "shifts")
    member = "mu"

    def __init__(
        self, catalog: Moduli, cosmology: Cosmology, offset: Any, scatter: Any, shifts: Any
    ) -> None:
        if np.ndim(offset):
            raise ValueError("offset must be a scalar; give other terms as systematics templates.")
        self.cosmology, self.offset, self.shifts = cosmology, offset, shifts
        super().__init__(catalog, scatter)

    def curve(self) -> Any:
        return self.distmod() + self.offset

    def moved(self) -> Any:
        return shared.moves(self.catalog.templates, self.shifts)[0]

    def reduced(self, value: Array) -> Array:
        if self.level or value is not self.catalog.observed:
            return super().reduced(value)
        return self.catalog.reduced @ self._coefficients()

    def log_likelihood(self, value: Any) -> Array:
        catalog = self.catalog
        if self.level or value is not catalog.observed or catalog.scatter:
            return super().log_likelihood(value)
        return catalog.log_norm - 0.5 * jnp.sum((catalog.projected @ self._coefficients()) ** 2)

    def _coefficients(self) -> Array:
        self.moved()  # for its check; the product is never computed
        shifts = () if self.shifts is None else (self.shifts,)
        series = self.catalog.redshifts.series(self.cosmology)
        return -jnp.hstack([-1.0, series, self.offset, *shifts])


class ClassifiedModuli(OnCosmology, Responses):
    """Independent moduli of uncertain class."""

    pytree_data_fields = ("cosmology",)
    member = "mu"

    def curve(self) -> Any:
        return self.distmod() + self.centre


def _require_errors(mu_err: Any, cov: Any, systematics: Any, prob: Any, scatter: Any) -> None:
    if not isinstance(scatter, bool | np.bool_):
        raise TypeError('scatter= is true or false; fix its value with priors={"scatter": ...}.')
    if cov is None and mu_err is None and not scatter:
        raise ValueError("Give the total cov=, or mu_err= with any systematics=.")
    if cov is not None and (mu_err is not None or systematics is not None):
        raise ValueError(
            "cov= is the total covariance, so mu_err= or systematics= would count errors twice. "
            "Give cov alone; or mu_err, with a covariance of the systematics alone as systematics."
        )
    if cov is not None and prob is not None:
        raise ValueError(
            "prob= needs each object's own error: give mu_err= and any systematics=, not cov=."
        )
