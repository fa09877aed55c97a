"""Cards, plots and files."""

import json
import os
import stat

import astropy.units as u
import h5py
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from astropy.table import Table
from features import CASES
from helpers import ROOT, pairs, run_python

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm.workflow import blending, card

ODD = "<b>x</b>", "$M_*", "a/b $^$"


@pytest.fixture(scope="module")
def fit():
    data = pairs(80)
    data["y"][5] = np.nan
    table = Table({ODD[0]: data["x"] * u.km, ODD[1]: data["y"] * u.s})
    priors = {"scatter": dist.TruncatedNormal(0.4, 1.0, low=0.0), "x_mean": 0.0}
    model = zoo.Regression(
        *ODD[:2], x_err=0.4, y_err=0.3, data=table, missing="drop", priors=priors
    )
    return ahb.fit(model, seed=0)


def program(y, scale=1.0):
    with numpyro.handlers.scope(prefix="a"):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 10)), scale), obs=y)


def test_card(fit):
    text = repr(fit)
    for words in (
        "79 objects: converged",
        "seed 0",
        "68.3%",
        "s / km",
        "Dropped row 5",
        "fixed at 0",
    ):
        assert words in text
    assert fit.priors["slope"].endswith("default")
    assert fit.priors["scatter"] == "Normal(0.4, 1) from 0 to inf"
    row = fit.summary(prob=0.9).loc["slope"]
    assert (row["lo"], row["hi"]) == pytest.approx(np.quantile(fit["slope"], [0.05, 0.95]))
    with pytest.raises(KeyError, match="Did you mean 'slope'"):
        fit["slop"]
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.summary(prob=95)


@pytest.mark.parametrize(
    ("values", "error", "expected"),
    [
        ([2.2399, -0.001], 0.11, ["2.24", "0.00"]),
        ([34.05], 18, ["34"]),
        ([1.2345e44], 3e42, ["1.234e+44"]),
        ([1.5e-15], 2e-16, ["1.50e-15"]),
        ([0.25], 0, ["0.25"]),
    ],
)
def test_rounding(values, error, expected):
    assert card.rounded(values, error) == expected


def test_users_text_stays_text(fit):
    assert "<b>x</b>" not in fit._repr_html_()
    grouped = ahb.fit(
        zoo.Regression(**pairs(90, x_err=0), group=ODD * 30, priors={"slope_sd": 0}), seed=0
    )
    assert "&lt;b&gt;x&lt;/b&gt;" in grouped._repr_html_() and "<b>x" not in grouped._repr_html_()
    for figure in fit.plot(), grouped.plot(), grouped.plot_corner(["group_intercept"]):
        figure.canvas.draw()  # "$^$" would raise if it were read as mathematics
    assert fit.plot().axes[0].get_ylabel() == r"\$M_* [s]"


def test_plots(fit):
    ax = plt.subplots()[1]
    assert fit.plot(ax) is ax.figure and ax.lines
    assert len([ax for ax in fit.plot_corner().axes if ax.has_data()]) == 10
    assert len(fit.plot_trace(["slope", "scatter"]).axes) == 2
    assert ahb.fit(program, np.ones(3), seed=0).plot().axes[0].has_data()
    with pytest.raises(ValueError, match="no parameter 'slop'"):
        fit.plot_corner(["slop"])


def test_members_do_not_depend_on_the_batch_size(fit, monkeypatch):
    whole = fit.members()
    monkeypatch.setattr(blending, "BATCH_NUMBERS", 2000)
    monkeypatch.setattr(blending, "KEPT_NUMBERS", 0)
    for ours, theirs in zip(fit.members().itercols(), whole.itercols(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_load_in_a_new_process_reads_no_pickle(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    code = """if True:
        import sys, astrohbm as ahb, xarray, astropy.table
        sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("pickle"))
        fit = ahb.load(sys.argv[1])
        print(ascii([repr(fit), fit["slope"].sum(), fit.members()[7], fit.predict(1.0)]))
    """
    expected = ascii([repr(fit), fit["slope"].sum(), fit.members()[7], fit.predict(1.0)])
    assert run_python(code, tmp_path / "fit.nc").strip() == expected


def test_the_file_is_an_arviz_tree_with_a_json_record(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        np.testing.assert_array_equal(tree["posterior"]["slope"].values.ravel(), fit["slope"])
        record = json.loads(tree.attrs["astrohbm"])
        assert tree.attrs["astrohbm_format"] == 3
    assert record["seed"] == 0 and record["versions"]["numpyro"] == numpyro.__version__
    assert record["model"]["class"] == "Regression" and record["account"]["priors"] == fit.priors


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"custom curve with limits"}))
def test_every_regression_feature_is_rebuilt(name):
    from astrohbm.workflow.codec import Codec
    from astrohbm.workflow.storage import CLASSES

    model, codec = CASES[name].model(), Codec(CLASSES)
    rebuilt = codec.decode(json.loads(json.dumps(codec.encode(model))))
    (ours, shape), (theirs, original) = (jax.tree.flatten(m) for m in (rebuilt, model))
    assert shape == original
    for pair in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(*pair)


def test_user_code_is_not_stored_but_can_be_given_back(tmp_path):
    path, fit = tmp_path / "fit.nc", ahb.fit(program, np.arange(100.0), scale=30.0, seed=0)
    fit.save(path)
    ahb.load(path).save(path)  # resaving without the model loses nothing
    bare = ahb.load(path)
    assert repr(bare) == repr(fit) and bare.converged and bare.plot_trace().axes
    with pytest.raises(ValueError, match=r"load\(path, model="):
        bare.predict(None)
    np.testing.assert_array_equal(
        ahb.load(path, model=program).predict(None)["a/y"], fit.predict(None)["a/y"]
    )
    with pytest.raises(ValueError, match="log density differs"):
        ahb.load(path, model=lambda y, scale: program(y, 1.001 * scale))
    with pytest.raises(ValueError, match="log density differs"):
        ahb.load(path, program, np.arange(100.0) + 1, scale=30.0)


def test_a_templates_catalog_is_stored(tmp_path):
    def model(catalog):
        flux = dist.Gamma(2.0, numpyro.sample("rate", dist.Exponential(1.0)))
        numpyro.sample("counts", catalog.marginal(flux), obs=catalog.observed)

    fit = ahb.fit(model, catalogs.Poisson([3, np.nan, 8], missing="drop"), seed=0)
    fit.save(tmp_path / "fit.nc")
    table = ahb.load(tmp_path / "fit.nc", model=model).members()
    assert list(table["row"]) == [0, 2] and np.all(table == fit.members())


def test_a_custom_curve_needs_its_model(tmp_path):
    def make():
        return zoo.Regression(
            **pairs(30, x_err=0), curve=lambda x, a: 1 + a * x, priors={"a": dist.Normal()}
        )

    ahb.fit(make(), seed=0).save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="needs the model"):
        ahb.load(tmp_path / "fit.nc").members()
    assert len(ahb.load(tmp_path / "fit.nc", model=make()).members()) == 30


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_older_file(fit, tmp_path, monkeypatch, failure):
    def fail(self, path, **_):
        path.write_bytes(b"half")
        raise failure

    path = tmp_path / "fit.nc"
    path.write_bytes(b"older")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(failure):
        fit.save(path)
    assert path.read_bytes() == b"older" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_saving_over_a_private_file_keeps_it_private(fit, tmp_path):
    (tmp_path / "fit.nc").touch(mode=0o600)
    fit.save(tmp_path / "fit.nc")
    assert stat.S_IMODE((tmp_path / "fit.nc").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"class": "Regression"', '"class": "os.system"', "'os.system' is not part of"),
        ('"distribution": "Normal"', '"distribution": "util"', "not a standard prior"),
        ('"family": "Cauchy"', '"family": "util"', "not a standard prior"),
    ],
)
def test_only_listed_names_are_rebuilt(fit, tmp_path, old, new, message):
    fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file.attrs["astrohbm"] = np.ravel(file.attrs["astrohbm"]).astype(str)[0].replace(old, new)
        del file.attrs["astrohbm_crc32"]
    with pytest.raises(ValueError, match=message):
        ahb.load(tmp_path / "fit.nc")


def test_other_files_are_explained(fit, tmp_path):
    path = tmp_path / "fit.nc"
    fit.save(path)
    with h5py.File(path, "r+") as file:
        file.attrs["astrohbm_format"] = 99
    with pytest.raises(ValueError, match="Upgrade astrohbm"):
        ahb.load(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ValueError, match="damaged"):
        ahb.load(path)
    fit.idata.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not saved by astrohbm"):
        ahb.load(path)


COSTLY_FILES = "format3_cluster", "format3_light_curve_population", "format3_supernova_light_curves"


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem in COSTLY_FILES))
        for path in sorted((ROOT / "tests/saved").glob("*.nc"))
    ],
)
def test_files_from_released_formats_open_whole(path):
    """These files are never regenerated: a release that cannot open them needs a migration."""
    fit = ahb.load(path)
    ahb.load(path, model=fit.model)  # the rebuilt model gives the stored log densities
    assert fit.converged and len(fit.members()) == len(fit.model.catalog) and fit.plot().axes
