"""Every example of the zoo, on columns as users bring them and on finite nonsense."""

import contextlib
import warnings
from pathlib import Path

import astropy.units as u
import jax
import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn
from test_battery import EXAMPLES

import astrohbm as ahb
from astrohbm import catalogs

each_example = pytest.mark.parametrize("name", EXAMPLES)
SPOILT = [4, 17]


def taken_apart(name):
    """Return a function that builds the example from columns, and its own columns."""
    model = EXAMPLES[name][0](0, slice(None))
    kind, given = type(model), {k: v for k, v in model.given().items() if k != "missing"}
    if name == "XraySpectrum":  # it is stored in sparse parts, which have no rows to take
        given["response"] = model.catalog.response.toarray()
    if name in ("Population", "PointProcess"):
        (survey,) = given.pop("catalog").values()
        whole, law = survey.arguments(), given["population"]
        given = whole["catalog"].arguments()
        given["err"] = np.broadcast_to(given["err"], given["value"].shape)
        rest = [law, *[whole["selection"]] * (name == "PointProcess")]

        def build(priors=None, **columns):
            return kind(catalogs.Gaussian(**columns), *rest, priors=priors)

    elif name == "CrossMatch":
        others, given = given["others"], given["primary"].arguments()

        def build(priors=None, **columns):
            return kind(catalogs.SkyPositions(**columns), others, priors=priors)

    else:

        def build(**changed):
            return kind(**given | changed)

    arrays = {k: np.array(v) for k, v in given.items() if np.ndim(v)}
    count = len(next(iter(arrays.values())))
    return build, {k: v for k, v in arrays.items() if len(v) == count}


def numeric(columns):
    return [name for name, column in columns.items() if column.dtype.kind == "f"]


def errors(columns):
    return [name for name in columns if name.endswith("err")]


def rows_of(columns, rows):
    square = {name for name, v in columns.items() if v.shape == (len(v),) * 2}
    return {k: v[rows][:, rows] if k in square else v[rows] for k, v in columns.items()}


def assert_same(model, other, rtol=0.0):
    ours, theirs = jax.tree.leaves(model), jax.tree.leaves(other)
    for one, two in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, two, rtol=rtol, atol=rtol * 1e-3)


def shuffled_series(column):
    return pd.Series(column, index=np.random.default_rng(0).permutation(len(column)))


@each_example
def test_containers_do_not_matter(name):
    build, columns = taken_apart(name)
    plain, flat = build(**columns), [k for k in numeric(columns) if columns[k].ndim == 1]
    forms = [lambda v: v.astype(">f8"), np.ndarray.tolist, MaskedColumn]
    for form in forms:
        assert_same(build(**columns | {k: form(columns[k]) for k in numeric(columns)}), plain)
    for form in shuffled_series, lambda v: v[:, None]:
        assert_same(build(**columns | {k: form(columns[k]) for k in flat}), plain)
    single = {k: columns[k].astype(np.float32) for k in flat}
    assert_same(
        build(**columns | single), build(**columns | {k: v.tolist() for k, v in single.items()})
    )


@each_example
def test_a_blank_is_named_or_dropped(name):
    build, columns = taken_apart(name)
    first = numeric(columns)[0]
    column = columns[first]
    gap = np.zeros(column.shape, bool)
    gap[SPOILT] = True
    for spoilt in np.ma.array(np.where(gap, -99, column), mask=gap), np.where(gap, np.nan, column):
        with pytest.raises(ValueError, match=rf"{first}.*rows 4 and 17"):
            build(**columns | {first: spoilt})
    dropped = build(**columns | {first: spoilt}, missing="drop")
    assert_same(dropped, build(**rows_of(columns, np.delete(np.arange(len(gap)), SPOILT))), 1e-9)


@each_example
def test_mistakes_are_named(name):
    build, columns = taken_apart(name)
    first, count = numeric(columns)[0], len(next(iter(columns.values())))
    with pytest.raises(ValueError, match=rf"(?=.*\b{count - 3}\b)(?=.*\b{count}\b)"):
        build(**columns | {first: columns[first][:-3]})
    with pytest.raises(ValueError, match="no rows"):
        build(**rows_of(columns, np.arange(0)))
    with pytest.raises(ValueError, match=f"Did you mean '{first}'"):
        build(**columns | {first: f"{first}z"}, data=columns)
    prior = next(name for name in build(**columns).priors if name[0] != "_")
    with pytest.raises(ValueError, match=f"Did you mean '{prior}'"):
        build(**columns, priors={f"{prior}z": 1.0})
    with pytest.raises(TypeError, match="misspelt"):
        build(**columns, misspelt=1)
    for error in errors(columns):
        spoilt = columns[error].copy()
        spoilt[SPOILT] = -99
        with pytest.raises(ValueError, match=rf"{error}.*rows 4 and 17"):
            build(**columns | {error: spoilt})


# A unit for a value, and a thousandth of it for its error.
UNITS = {"parallax": (u.mas, u.uas), "pmra": (u.mas / u.yr, u.uas / u.yr), "mag": (u.mag, u.mmag)}
UNITS |= dict.fromkeys(("x", "y", "value"), (u.km, u.m))


@each_example
def test_errors_are_converted_to_their_values_units(name):
    build, columns = taken_apart(name)
    for error in errors(columns):
        if (value := error.removesuffix("err").removesuffix("_") or "value") not in UNITS:
            continue
        if value in columns:
            whole, part = UNITS[value]
            plain = columns | {value: columns[value] * whole}
            converted = build(**plain | {error: 1000 * columns[error] * part})
            assert_same(converted, build(**columns), 1e-6)
            with pytest.raises(ValueError, match="convert"):
                build(**plain | {error: columns[error] * u.K})


X, Y = 1e44, 1e-15
PAIRS = {"x": X, "x_err": X, "y": Y, "y_err": Y, "cov": Y**2}, {"slope": Y / X, "intercept": Y}
FLUX = {"exposure": Y}, {"flux_mean": 1 / Y, "flux_sd": 1 / Y}
# Factors on the columns, and on the parameters that follow. The other models have physical units.
RESCALED = dict.fromkeys(("Counts", "Counts with off_counts", "Candidates"), FLUX)
RESCALED |= dict.fromkeys(("Regression", "Regression with limits", "CorrelatedRegression"), PAIRS)
RESCALED |= {
    "Beams": (PAIRS[0], PAIRS[1] | {"contaminant_offset": Y}),
    # A distance at right angles to a line needs one unit on both axes.
    "OrthogonalRegression": (
        dict.fromkeys(("x", "y", "x_err", "y_err"), X),
        {"slope": 1, "intercept": X, "orthogonal_scatter": X},
    ),
    "Deconvolution": ({"x": [X, Y], "x_err": [X, Y]}, {"means": [X, Y], "weights": 1}),
    "Population": ({"value": X, "err": X}, {"log10_sd": 1}),
    "Segmentation": ({"time": 1e9}, {"change_rate": 1e-9, "rate_shape": 1}),
    "BAO": ({"value": 1.25, "cov": 1.25**2}, {"Om0": 1, "h_rd": 0.8}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESCALED)
def test_other_units_rescale_the_posterior(name):
    (build, columns), (factors, expected) = taken_apart(name), RESCALED[name]
    scaled = {k: v * factors[k] if k in factors else v for k, v in columns.items()}
    plain, fit = (ahb.fit(build(**data), seed=0) for data in (columns, scaled))
    assert fit.converged and fit.warnings == plain.warnings
    for parameter, factor in expected.items():
        ours, theirs = (
            np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
            for draws in (fit[parameter] / factor, plain[parameter])
        )
        assert np.all(np.abs(ours - theirs) < 0.25 * plain[parameter].std(axis=0)), parameter


def changing(which, change):
    def spoil(columns, rng):
        names = which(columns, rng)
        return columns | {name: change(columns[name], rng) for name in names}

    return spoil


def measured(columns, _=None):
    return [name for name in numeric(columns) if name not in (*errors(columns), "cov", "upper")]


def some(columns, rng):
    return [rng.choice(measured(columns))]


def every_error(columns, _):
    return errors(columns) + ["cov"] * ("cov" in columns) or ["exposure"] * ("exposure" in columns)


def one_wild(column, rng):
    column = column.copy()
    column[rng.integers(len(column))] = 1e30
    return column


NONSENSE = {
    "one row": lambda columns, _: rows_of(columns, np.arange(1)),
    "three rows": lambda columns, _: rows_of(columns, np.arange(3)),
    "one row repeated": lambda columns, _: rows_of(columns, np.zeros(150, int)),
    "zeros": changing(lambda columns, _: measured(columns)[:1], lambda v, _: 0 * v),
    "a constant": changing(some, lambda v, _: np.full_like(v, v.flat[0])),
    "a wild value": changing(some, one_wild),
    "a huge column": changing(some, lambda v, _: v * 1e12),
    "a tiny column": changing(some, lambda v, _: v * 1e-200),
    "a shuffled column": changing(some, lambda v, rng: rng.permutation(v)),
    "a wrong sign": changing(some, lambda v, _: -v),
    "no errors": changing(every_error, lambda v, _: 0 * v),
    "tiny errors": changing(every_error, lambda v, _: v * 1e-12),
    "huge errors": changing(every_error, lambda v, _: v * 1e12),
}


@contextlib.contextmanager
def or_a_clear_error():
    """Allow a ValueError that astrohbm itself raised, with its own message."""
    try:
        yield
    except ValueError as error:
        last = pytest.ExceptionInfo.from_exception(error).traceback[-1]
        if Path(ahb.__file__).parent not in last.path.parents or "raise" not in str(last.statement):
            raise


@pytest.mark.slow
@pytest.mark.parametrize("how", NONSENSE)
@each_example
def test_finite_nonsense_gives_a_fit_or_a_clear_error(name, how):
    build, columns = taken_apart(name)
    columns = NONSENSE[how](columns, np.random.default_rng(list(f"{name} {how}".encode())))
    with or_a_clear_error(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ahb.ConvergenceWarning)
        fit = ahb.fit(build(**columns), seed=0, ess=400, max_seconds=8)
        assert "nan" not in repr(fit).split() or not fit.converged
        assert all(np.isfinite(fit[parameter]).all() for parameter in fit)
        if fit.converged:
            table = fit.members()
            assert all(np.isfinite(c).all() for c in table.itercols() if c.dtype.kind == "f")
