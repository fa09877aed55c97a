"""The SALT2 light-curve parameters of type Ia supernovae."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from ...cosmology import Cosmology, Redshifts
from ...cosmology.distances import LIGHT_SPEED
from ...cosmology.redshifts import add_redshifts
from ...selection import Threshold
from ...tables import Columns, unknown
from ...tables.units import convert
from .. import systematics as shared
from ..base import Catalog
from ..classes import LOG_ZERO, Contaminant, Recalibration, add_probabilities, log_probabilities
from ..classified import add_error, member_unit, refuse_second_correction
from ..relations import errors
from ..tails import Limit
from .candles import Candles, Standardised

MAGS_PER_LN = 2.5 / np.log(10)
STEP_MASS = 10.0  # log10 of the host mass that divides the two sides of the step
NO_LIMIT = 99.0
# A population narrower than any real one, against which a systematic is judged negligible.
_MIXING = np.array([[1, -0.14, 3.1], [0, 1, 0], [0, 0, 1]]) * [0.04, 0.5, 0.03]


class _Unsaved(Threshold):
    """Blinded limits show the shift to anyone who knows that they were constant.

    A saved fit holds no model that contains a class it does not know.
    """


class Salt2Fits(Catalog):
    """Peak magnitude, stretch and colour per supernova, with their covariance.

    Parameters
    ----------
    z, mB, x1, c : array, shape (object,)
    cov : array, shape (object, 3, 3)
        Of (mB, x1, c); or of (x0, x1, c), if `x0` is given.
    z_helio, prob, calibrator_mu
        As for `Moduli`. `calibrator_err` is the error of `calibrator_mu`, and is needed with it.
    survey : array of names or numbers
    host_mass, host_mass_err : array
        log10 of the host's stellar mass in solar masses, and its error.
    velocity_err : array or float
        The error of the peculiar velocity, in km/s.
    lensing : float
        The scatter from lensing, in magnitudes per unit redshift.
    z_err : array or float
        The error of a spectroscopic redshift.
    systematics : array
        A covariance of mB, (N, N), or of (mB₁, x1₁, c₁, mB₂, …), (3N, 3N); or how far each of S
        systematics moves mB, (N, S), or all three, (N, 3, S), at 1σ.
    selection : selection.Threshold, or a dict of them by survey
        A limit on the measured mB, with `keep="below"`. Surveys that are not named are complete.
    data, missing
        As for `catalogs.Poisson`.
    """

    traced = (
        *("observed", "redshifts", "noise", "log_prior", "templates", "limit"),
        *("z", "survey", "host_side", "log_host"),
    )

    def __init__(
        self,
        z: Any,
        mB: Any,
        x1: Any,
        c: Any,
        *,
        cov: Any = None,
        x0: Any = None,
        z_helio: Any = None,
        prob: Any = None,
        survey: Any = None,
        host_mass: Any = None,
        host_mass_err: Any = None,
        velocity_err: Any = None,
        lensing: Any = None,
        z_err: Any = None,
        systematics: Any = None,
        selection: Threshold | Mapping[Any, Threshold] | None = None,
        calibrator_mu: Any = None,
        calibrator_err: Any = None,
        data: Any = None,
        missing: str | None = None,
    ) -> None:
        refuse_second_correction(data, mB, selection, [cov, systematics], prob)
        if cov is None:
            raise TypeError("cov= is needed: the (N, 3, 3) covariances of mB, x1 and c.")
        if host_mass is None and host_mass_err is not None:
            raise ValueError("host_mass_err= needs host_mass=.")
        if (calibrator_mu is None) != (calibrator_err is None):
            raise ValueError("Give calibrator_mu= and its error, calibrator_err=, together.")
        self.columns = columns = Columns(data, missing)
        add_redshifts(columns, z, z_helio, calibrator_mu)
        columns.add("mB", mB)
        columns.add("x1", x1, kind="number")
        columns.add("c", c)
        for name, most in ("x1", 20), ("c", 5):
            rule, remedy = f"must be within ±{most}", "Check the order z, mB, x1, c; mask blanks"
            columns.require(name, ~(np.abs(columns[name]) > most), rule, remedy)
        errors.add_covariance(columns, cov, 3, [*columns.units["mB"], None, *columns.units["c"]])
        _to_magnitudes(columns, x0)
        add_probabilities(columns, prob)
        columns.add_categories("survey", survey)
        _add_hosts(columns, host_mass, host_mass_err)
        _add_distance_errors(columns, velocity_err, lensing, z_err, calibrator_err)
        errors.add_threshold(columns, "mB", _one_threshold(columns, selection))
        between = shared.add_systematics(columns, systematics, "mB", 3)
        columns.finish()

        self.z, self.redshifts = columns.full("z"), Redshifts.of(columns)
        self.observed = np.column_stack([columns.full(name) for name in ("mB", "x1", "c")])
        self.survey, self.log_prior = columns.arrays.get("survey"), log_probabilities(columns)
        self.limit = None if selection is None else Limit.of(columns, "mB", "below")
        self.host_side, self.log_host = _host_sides(columns)
        self._kind = _Unsaved if isinstance(selection, _Unsaved) else Threshold
        total = columns["cov"].copy()
        total[:, 0, 0] += _distance_variance(columns, self.redshifts)
        self.noise = errors.nested(total)
        self.templates = shared.templates(columns, between, total + _MIXING @ _MIXING.T)

    def marginal(
        self,
        cosmology: Cosmology,
        candles: Candles,
        contaminants: Contaminant | Sequence[Contaminant] = (),
        *,
        recalibration: Recalibration | None = None,
        shifts: Any = None,
        limit_shift: Any = None,
    ) -> Standardised:
        """Return the distribution of each detected object's (mB, x1, c).

        `limit_shift`, a scalar or one per object, makes the magnitude limit fainter.
        """
        if (candles.mass_step is None) != (self.host_side is None):
            raise ValueError("Give a mass_step exactly when the catalog has host_mass=.")
        if limit_shift is not None and self.limit is None:
            raise ValueError("limit_shift needs a catalog with selection=.")
        limit = (
            self.limit.moved(limit_shift) if self.limit and limit_shift is not None else self.limit
        )
        return Standardised(self, cosmology, candles, contaminants, recalibration, shifts, limit)

    def blind(self, shift: np.ndarray) -> None:
        """Add `shift` to the magnitudes and their limits."""
        self.observed[:, 0] = self.columns.arrays["mB"] = self.observed[:, 0] + shift
        if self.limit is not None:
            self.limit, self._kind = self.limit.moved(shift), _Unsaved

    def arguments(self) -> dict[str, Any]:
        found = {k: v for k, v in super().arguments().items() if not k.startswith("mB_")}
        return found | {"selection": self.limit and self.limit.threshold(self._kind)}

    def member_unit(self, name: str) -> Any:
        return member_unit(name, self.columns.units["mB"][0])


def _to_magnitudes(columns: Columns, x0: Any) -> None:
    """Convert a covariance in x0, and refuse one that plainly is or is not."""
    if x0 is not None:
        columns.add("x0", x0)
        columns.require("x0", ~(columns["x0"] <= 0), "must be positive")
        x0, scale = columns.arrays.pop("x0"), np.ones((len(columns["cov"]), 3))
        scale[:, 0] = -MAGS_PER_LN / np.where(x0 > 0, x0, np.nan)
        columns.arrays["cov"] = columns["cov"] * scale[:, :, None] * scale[:, None, :]
    mB_var, x1_var = np.nanmedian(np.diagonal(columns["cov"], axis1=1, axis2=2), axis=0)[:2]
    if x0 is None and 0 < mB_var < 1e-6 and x1_var > 1e-4:
        raise ValueError("The errors of mB in cov are under 0.001. If they are of x0, give x0=.")
    if x0 is not None and mB_var > 1:
        raise ValueError("With x0=, cov must be that of (x0, x1, c). This one seems to be in mB.")


def _add_hosts(columns: Columns, mass: Any, err: Any) -> None:
    if mass is None:
        return
    columns.add("host_mass", mass)
    remedy = f"For an unknown mass give {STEP_MASS:g}, which counts half on each side of the step"
    valid = ~((columns["host_mass"] <= 0) | (columns["host_mass"] > 16))
    columns.require("host_mass", valid, "must be log10 of the mass in solar masses", remedy)
    add_error(columns, "host_mass_err", err)


def _host_sides(columns: Columns) -> tuple[Any, Any]:
    """Return ±1/2 for the sides of the step, and their ln probabilities if they are uncertain."""
    if "host_mass" not in columns:
        return None, None
    excess = columns.full("host_mass") - STEP_MASS
    if not np.any(err := columns.arrays.get("host_mass_err", 0)):
        return np.sign(excess)[None] / 2, None
    score = excess / np.maximum(err, 1e-12)
    return np.array([[0.5], [-0.5]]), np.maximum(log_ndtr(np.stack([score, -score])), LOG_ZERO)


def _add_distance_errors(
    columns: Columns, velocity_err: Any, lensing: Any, z_err: Any, calibrator_err: Any
) -> None:
    if isinstance(lensing, bool):
        raise TypeError("lensing= is the scatter in magnitudes per unit redshift, such as 0.055.")
    for name, value in ("velocity_err", velocity_err), ("lensing", lensing), ("z_err", z_err):
        add_error(columns, name, value)
    if velocity_err is not None and (unit := columns.units["velocity_err"][0]):
        from astropy.units import km, s

        speed = convert(columns["velocity_err"], unit, km / s, "velocity_err", True)
        columns.arrays["velocity_err"], columns.units["velocity_err"] = np.asarray(speed), [km / s]
    if calibrator_err is not None:
        columns.add("calibrator_err", calibrator_err, kind="difference", blanks=True)
        valid = (columns["calibrator_err"] >= 0) | np.isnan(columns["calibrator_mu"])
        columns.require("calibrator_err", valid, "must be given, and not negative, for calibrators")


def _distance_variance(columns: Columns, redshifts: Redshifts) -> np.ndarray:
    """Return the variance of each modulus, to first order and in a reference cosmology."""
    z, reference = redshifts.z, Cosmology()
    velocity, lensing, z_err, known = (
        columns.arrays.get(name, 0.0)
        for name in ("velocity_err", "lensing", "z_err", "calibrator_err")
    )
    slope = reference.hubble_distance / (reference.efunc(z) * reference.comoving_distance(z))
    # A velocity changes only the comoving distance; a wrong redshift changes 1 + z_helio too.
    relative = (slope * (1 + z) * velocity / LIGHT_SPEED) ** 2 + (
        (slope + 1 / (1 + z)) * z_err
    ) ** 2
    return np.where(
        redshifts.flow, (2 * MAGS_PER_LN) ** 2 * relative + (lensing * z) ** 2, known**2
    )


def _one_threshold(columns: Columns, selection: Any) -> Threshold | None:
    """Return the limits of all surveys as one threshold, with an entry per object."""
    if selection is None:
        return None
    several = isinstance(selection, Mapping)
    for threshold in selection.values() if several else [selection]:
        if not isinstance(threshold, Threshold) or threshold.keep != "below":
            raise ValueError(
                'selection= takes Threshold(limit, keep="below", softness=...), or a dict of '
                "them by survey: a magnitude limit keeps the smaller magnitudes."
            )
    if not several:
        return selection
    if "survey" not in columns:
        raise ValueError("Limits by survey need survey=.")
    names, (limit, softness) = columns.levels["survey"], np.ones((2, columns.length))
    limit *= NO_LIMIT
    for name, threshold in selection.items():
        if str(name) not in names:
            raise ValueError(unknown("survey", name, names))
        rows = columns["survey"] == names.index(str(name))
        for out, value in (limit, threshold.limit), (softness, threshold.softness):
            columns.add("mB_limit", value, blanks=True)
            out[:] = np.where(rows, columns["mB_limit"], out)
    return Threshold(limit, keep="below", softness=softness)
