"""Summaries as astropy Tables and LaTeX."""

import copy

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from helpers import pairs

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.workflow.check_plots import _band
from astrohbm.workflow.paper import _estimate


@pytest.fixture(scope="module")
def fit():
    data = pairs(2000, x_err=0)
    other = np.random.default_rng(1).normal(size=2000)
    table = Table({"<b>x</b>": data["x"], "$M_*": other, "L": 1e44 * data["y"] * u.erg / u.s})
    return ahb.fit(zoo.Regression(["<b>x</b>", "$M_*"], "L", data=table, components=1), seed=0)


def test_the_table_holds_the_summary_with_names_and_units(fit, tmp_path):
    fit.table(["scatter", "slope"], prob=0.9).write(tmp_path / "a.ecsv")
    table = Table.read(tmp_path / "a.ecsv")
    assert table["parameter"].tolist() == ["scatter", "slope[<b>x</b>]", "slope[$M_*]"]
    assert table["unit"][0] == "erg / s" and table.meta["prob"] == 0.9
    assert table["lo"][0] == pytest.approx(np.quantile(fit["scatter"], 0.05))
    fit.table().write(tmp_path / "a.csv")
    assert Table.read(tmp_path / "a.csv")["median"][0] == fit.summary()["median"].iloc[0]
    with pytest.raises(ValueError, match="Did you mean 'slope'"):
        fit.table(["slop"])


def test_latex_keeps_names_as_text_and_labels_as_given(fit):
    text = fit.latex({"slope": r"$\beta$", "scatter": r"$\sigma$"})
    assert r"$\beta$[\textless{}b\textgreater{}x" in text and r"[\$M\_*]" in text
    assert "\n{}[Fe/H] & " in fit.latex({"slope[1]": "[Fe/H]"})
    assert r"\times 10^{43}$ & $\mathrm{erg\,s^{-1}}$ \\" in text and r"x\_mean" in fit.latex()
    assert "Kelly 2007" in fit.references[0] and "NumPyro" in fit.references[-1]


def test_names_that_are_numbers_are_not_taken_for_indices(fit):
    fit = copy.copy(fit)
    fit.account = fit.account._replace(index_names={"slope": ["1", "σ"]})
    first = np.median(fit["slope"][:, 0])
    assert fit.table(["slope[1]"])["median"].tolist() == [first]
    assert fit.summary().loc["slope[1]", "median"] == first
    assert r"slope[$\sigma$]" in fit.latex()


def test_spreads_of_logarithms_are_in_dex():
    data, unit = pairs(30, x_err=0), u.dex(u.solMass)
    model = zoo.Regression(data["x"] * u.ABmag, data["y"] * unit, group=[0, 1, 2] * 10)
    units = model.units()
    assert (units["intercept"], units["scatter"], units["x_mean_sd"]) == (unit, u.dex, u.mag)


def test_only_the_methods_used_are_cited():
    columns = {"z": [0.1, 0.5, 1], "mu": [38.3, 42.3, 44.1], "mu_err": 0.1}
    assert not zoo.HubbleDiagram(**columns).references
    assert zoo.HubbleDiagram(**columns, prob=[1, 0.9, 0.5]).references[0].startswith("Kunz")


@pytest.mark.parametrize(
    ("low", "median", "high", "text"),
    [
        (0.3141, 0.33216, 0.3503, r"$0.332 \pm 0.018$"),
        (-1.304, -0.9012, -0.676, r"$-0.90^{+0.23}_{-0.40}$"),
        (3340.0, 3512.0, 3689.0, r"$3510^{+180}_{-170}$"),
        (2.5e53, 3.51e53, 4.52e53, r"$(3.5 \pm 1.0) \times 10^{53}$"),
        (-2.1e-7, -1e-10, 2.1e-7, r"$(0.0 \pm 2.1) \times 10^{-7}$"),
        (1e-15, 1e-15, 1e-15, r"$1 \times 10^{-15}$"),
    ],
)
def test_rounding(low, median, high, text):
    assert _estimate({"lo": low, "median": median, "hi": high, "ess_bulk": 1000}) == text


@pytest.mark.parametrize("size", [10, 100])
def test_the_band_of_a_pit_plot_holds_most_uniform_samples_whole(size):
    points, low, high = _band(size)
    cdf = (np.random.default_rng(1).random((2000, size, 1)) <= points).mean(axis=1)
    assert 0.98 < ((cdf > low - 1e-9) & (cdf < high + 1e-9)).all(axis=1).mean() < 0.998


@pytest.mark.slow
def test_groups_too_many_to_colour_keep_their_lines():
    data, group = pairs(120, x_err=0), np.arange(120) % 10
    model = zoo.Regression(data["x"], data["y"] + group, group=group, priors={"slope_sd": 0})
    lines = ahb.fit(model, seed=0).plot().axes[0].lines[:10]
    heights = [np.interp(np.median(data["x"]), *line.get_data()) for line in lines]
    np.testing.assert_allclose(np.diff(heights), 1, atol=0.6)
    assert lines[0].get_label() == "each group"
