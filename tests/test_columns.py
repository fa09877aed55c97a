"""Columns as users bring them. Every model reads its data through the same boundary."""

import astropy.units as u
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.masked import Masked
from helpers import pairs, subset

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.catalogs import Asymmetric
from astrohbm.selection import Threshold
from astrohbm.tables.covariance import symmetric
from astrohbm.tables.densities import density_at
from astrohbm.tables.values import placeholders

DATA = {name: np.round(8 * column) for name, column in pairs(40).items()}
NAMES = {name: name for name in DATA}
GAP = np.isin(np.arange(40), [4, 17])


def slopes(**arguments):
    return ahb.fit(zoo.Regression(**arguments), seed=0)["slope"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda v: v.astype(">f8"),
        lambda v: v.astype(np.float32),
        lambda v: v.astype(">i2"),
        lambda v: v.tolist(),
        lambda v: v[:, None],
        lambda v: v.astype(str),
        lambda v: pd.Series(v, index=np.random.default_rng().permutation(40)),
        lambda v: pd.Series(v).astype("Int64"),
        lambda v: MaskedColumn(v),
        lambda v: v * u.km,
        jnp.asarray,
    ],
)
def test_containers_give_the_same_draws(convert):
    np.testing.assert_array_equal(
        slopes(**{k: convert(v) for k, v in DATA.items()}), slopes(**DATA)
    )


@pytest.mark.parametrize("table", [dict, Table, pd.DataFrame, lambda d: Table(d).as_array()])
def test_tables_and_letter_case(table):
    upper = table({name.upper(): column for name, column in DATA.items()})
    np.testing.assert_array_equal(slopes(**NAMES, data=upper), slopes(**DATA))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda v: MaskedColumn(np.where(GAP, -99, v), mask=GAP),
        lambda v: np.ma.array(np.where(GAP, 0, v), mask=GAP),
        lambda v: Masked(v * u.km, mask=GAP),
        lambda v: np.where(GAP, np.nan, v),
        lambda v: np.where(GAP, np.inf, v),
        lambda v: np.where(GAP, "NA", v.astype(str)),
        lambda v: [None if gap else entry for gap, entry in zip(GAP, v, strict=True)],
        lambda v: pd.Series(v).astype("Int64").mask(GAP),
    ],
)
def test_missing_values_are_named_or_dropped(spoil):
    table = DATA | {"mass": spoil(DATA["y"])}
    with pytest.raises(ValueError, match=r"'mass'.*rows 4 and 17.*missing=\"drop\""):
        zoo.Regression(**NAMES | {"y": "mass"}, data=table)
    fit = ahb.fit(zoo.Regression(**NAMES | {"y": "mass"}, data=table, missing="drop"), seed=0)
    np.testing.assert_array_equal(fit["slope"], slopes(**subset(DATA, ~GAP)))
    assert fit.dropped_rows == [4, 17] and "Dropped rows 4 and 17" in repr(fit)
    np.testing.assert_array_equal(fit.members()["row"], np.flatnonzero(~GAP))


def test_missing_values_in_a_file(tmp_path):
    (tmp_path / "t.csv").write_text("n;t\n3;1\nNA;2\n5;--\n4;1\n")
    table = ahb.read_table(tmp_path / "t.csv")
    with pytest.raises(ValueError, match=r"'n'.*row 1"):
        zoo.Counts("n", exposure="t", data=table)
    assert list(zoo.Counts("n", exposure="t", data=table, missing="drop").catalog.observed) == [
        3,
        4,
    ]


def test_extreme_units_rescale_the_answer():
    scaled = {name: column * (1e44 if name[0] == "x" else 1e-15) for name, column in DATA.items()}
    plain, fit = (ahb.fit(zoo.Regression(**d), seed=0, ess=10000) for d in (DATA, scaled))
    for name, factor in {
        "slope": 1e-59,
        "intercept": 1e-15,
        "scatter": 1e-15,
        "x_sd": 1e44,
    }.items():
        ours, theirs = (
            np.quantile(v, [0.16, 0.5, 0.84]) for v in (fit[name] / factor, plain[name])
        )
        np.testing.assert_allclose(ours, theirs, atol=0.08 * plain[name].std())
    np.testing.assert_allclose(fit.members()["x_hi"] / 1e44, plain.members()["x_hi"], atol=0.2)


def test_errors_are_converted_and_results_carry_units():
    table = QTable({"x": DATA["x"] * u.km, "x_err": DATA["x_err"] * 1000 * u.m})
    table["y"], table["y_err"] = DATA["y"] * u.ABmag, DATA["y_err"] * 1000 * u.mmag
    fit = ahb.fit(zoo.Regression(**NAMES, data=table), seed=0)
    np.testing.assert_allclose(fit["slope"], slopes(**DATA), atol=1e-6)
    assert fit.units["slope"] == "mag / km" and fit.members()["x_mean"].unit == u.km
    assert fit.predict([3000.0] * u.m)["y_mean"][0] == pytest.approx(fit.predict(3.0)["y_mean"][0])
    with pytest.raises(ValueError, match="'s', which cannot be converted to 'km'"):
        zoo.Regression(**NAMES | {"x_err": 1 * u.s}, data=table)


def test_logarithmic_units_keep_their_zero_point():
    dex = {"x": DATA["x"] / 8 * u.dex(u.Msun), "y": DATA["y"] / 8 * u.dex(u.Jy)}
    model = zoo.Regression(**dex, y_err=0.3 * u.dex, y_selection=Threshold(-8 * u.dex(u.kJy)))
    assert model.catalog.y_cut.limit == pytest.approx(-5)
    fit, mass = ahb.fit(model, seed=0), 1 * u.dex(u.Msun)
    assert fit.predict(mass.to(u.dex(u.kg)))["y_mean"][0] == pytest.approx(
        fit.predict(mass)["y_mean"][0]
    )


def test_every_argument_minds_its_unit():
    x, y = DATA["x"] * u.km, DATA["y"] * u.km
    assert zoo.Regression(x, y, cov=np.eye(2) * 4e4 * u.m**2).catalog.y_err[0] == pytest.approx(0.2)
    between = zoo.CorrelatedRegression(x, y, cov=np.eye(40) * 1e6 * u.m**2)
    assert between.catalog.matrix[0, 0] == pytest.approx(1)
    lopsided = zoo.Regression(**DATA | {"y_err": Asymmetric(0.1 * u.Jy, 200 * u.mJy)})
    assert lopsided.catalog.y_axis.high == pytest.approx(0.2)
    areas = 1 * u.arcmin**2 / (360 * u.arcsec**2)
    assert zoo.Counts(
        [3] * u.ct, off_counts=[4] * u.ct, off_ratio=areas
    ).catalog.off_ratio == pytest.approx(10)
    with pytest.raises(ValueError, match="Multiply a rate"):
        zoo.Counts([3], exposure=10 * u.s, background=0.1 * u.ct / u.s)
    with pytest.raises(ValueError, match="cov as plain numbers"):
        zoo.Regression(x, DATA["y"] * u.s, cov=np.eye(2) * u.km**2)


def test_a_table_of_predictors_keeps_its_names_and_units():
    predictors = QTable({"radius": DATA["x"] * u.km, "age": DATA["x_err"] * u.yr})
    columns = zoo.Regression(predictors, DATA["y"]).catalog.columns
    assert columns.labels["x"] == ["radius", "age"] and columns.units["x"] == [u.km, u.yr]


def test_later_changes_to_the_users_arrays_do_not_reach_the_model():
    counts = np.array([3.0, 4.0])
    model = zoo.Counts(counts)
    counts[:] = 0
    assert list(model.catalog.observed) == [3, 4]


BAD_COV = np.tile(np.eye(2), (40, 1, 1))
BAD_COV[7] = [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": DATA["y"][:30]}, "x has 40, y has 30"),
        ({"x": [], "y": []}, "no rows"),
        ({"y": "mas", "data": {"mass": 1, "z": 2}}, "Did you mean 'mass'.*mass, z"),
        ({"y": "mass"}, "no table was given"),
        ({"y": np.where(GAP, "<3", "1"), "missing": "drop"}, "'<3' in rows 4 and 17"),
        ({"y": DATA["y"] + 1j}, "real numbers"),
        ({"y": np.ones((40, 2))}, "one value per row"),
        ({"x": np.ones((2, 40))}, "one row per object"),
        ({"y_err": np.where(GAP, -99, 1)}, "'y_err' must not be negative.*rows 4 and 17.*-99"),
        ({"x_err": -1}, "x_err must not be negative"),
        ({"y_err": 5 * u.percent}, "percent"),
        ({"xy_corr": np.where(GAP, 1.2, 0)}, "between -1 and 1.*rows 4 and 17"),
        ({"cov": BAD_COV, "x_err": 0, "y_err": 0}, "positive semi-definite.*row 7"),
        ({"cov": np.eye(2)}, "leave out x_err"),
        ({"cov": np.ones((40, 3, 3)), "x_err": 0, "y_err": 0}, r"needs \(40, 2, 2\)"),
        ({"upper": np.arange(40)}, "true or false"),
        ({"upper": GAP, "lower": GAP}, "together with lower"),
        ({"missing": "skip"}, "raise, drop"),
        ({"y": np.full(40, np.nan), "missing": "drop"}, "No rows are left"),
        ({"priors": {"slop": 1}}, "Did you mean 'slope'.*intercept, scatter"),
        ({"priors": {"scatter": dist.Normal(0, 1)}}, "'scatter' must lie between 0"),
        ({"priors": {"scatter": -1}}, "'scatter' must lie between 0"),
        ({"priors": {"slope": np.ones(2)}}, "shape"),
        ({"components": 0}, "components must be"),
        ({"outliers": "no"}, "True or False"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(ValueError, match=message):
        zoo.Regression(**DATA | change)


def test_a_misspelt_option_of_fit_lists_the_valid_ones():
    with pytest.raises(TypeError, match="Did you mean 'seed'"):
        ahb.fit(zoo.Counts([1, 2]), sead=1)


def test_a_covariance_may_be_a_table():
    matrix = np.eye(3) + 0.1
    np.testing.assert_array_equal(symmetric(Table(matrix), np.arange(3), 3), matrix)


@pytest.mark.parametrize("density", [lambda x: x[:, None], lambda x: x[:2], lambda x, y: x])
def test_a_density_of_the_wrong_shape_is_named(density):
    with pytest.raises(ValueError, match="one density at each of 5 points"):
        density_at(density, np.ones(5))


@pytest.mark.parametrize("placeholder", [-99, 99, -9, np.float32(-999.9)])
def test_a_placeholder_in_a_table_is_not_a_measurement(placeholder):
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    table = Table({"x": x, "mag": np.where(GAP, placeholder, y)})
    with pytest.raises(ValueError, match="'mag' must not hold placeholders.*rows 4 and 17"):
        zoo.Regression("x", "mag", data=table)
    with pytest.raises(ValueError, match="'mag' must not hold placeholders"):
        zoo.Regression(["x", "mag"], y, data=table)
    assert len(zoo.Regression("x", table["mag"], data=table, missing="drop").catalog) == 38
    assert len(zoo.Regression(x, np.array(table["mag"])).catalog) == 40


@pytest.mark.parametrize("values", [[0, 1, 3, 2, 5, 99], np.linspace(-99, 99.9, 30)])
def test_nines_that_could_be_measurements_are_kept(values):
    assert not placeholders(np.array(values, float)).any()


def test_names_that_look_alike_are_one_group():
    names = ["Bie\u0308", "Bi\xeb", "NGC\xa01", "NGC 1", "M31"] * 8
    levels = zoo.Regression(**DATA, group=names).catalog.columns.levels
    assert levels["group"] == ["Bie\u0308", "M31", "NGC 1"]
