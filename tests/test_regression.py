import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import LINE, assert_quantiles, censored, grid_cdf, object_log_probs, pairs, subset
from scipy import special, stats

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.catalogs import Asymmetric, PoissonErrors
from astrohbm.catalogs.normal import log_ndtr
from astrohbm.selection import Threshold
from astrohbm.workflow import capacity, refinement

VALUES = LINE | {"x_mean": 0.0, "x_sd": 1.0}


def assert_recovers(fit, truth, sigmas=3.5):
    assert fit.converged, fit.problems
    for name, value in truth.items():
        assert np.all(np.abs(fit[name].mean(axis=0) - value) < sigmas * fit[name].std(axis=0)), name


@pytest.mark.parametrize("correlation", [0.0, 0.9, -1.0])
def test_likelihood_is_a_bivariate_normal(correlation):
    data = pairs(12)
    data["y"][0] += 30  # far into the tail
    expected, cov = [], []
    for x, y, x_err, y_err in zip(*data.values(), strict=True):
        cross = correlation * x_err * y_err
        cov.append(np.array([[x_err**2, cross], [cross, y_err**2]]))
        expected.append(
            stats.multivariate_normal.logpdf([x, y], [0, 1], cov[-1] + [[1, 0.8], [0.8, 0.8]])
        )
    for errors in {**data, "xy_corr": correlation}, {"x": data["x"], "y": data["y"], "cov": cov}:
        np.testing.assert_allclose(object_log_probs(zoo.Regression(**errors), VALUES), expected)


@pytest.mark.parametrize(
    ("count", "y_err", "scatter"), [(5, 0.3, 0), (5, 0, 0.4), (300, 0.3, 0), (2000, 0.3, 0.4)]
)
def test_exact_x_is_ordinary_bayesian_regression_with_the_right_tails(count, y_err, scatter):
    data = pairs(count, x_err=0, y_err=y_err, scatter=scatter)
    priors = {
        "intercept": dist.Normal(0, 5),
        "slope": dist.Normal(0, 5),
        "scatter": dist.HalfNormal(2),
    }
    fit = ahb.fit(zoo.Regression(**data, priors=priors), seed=0, ess=10000)
    assert fit.converged

    # The line integrates out in closed form at each scatter on a grid.
    grid, design = np.geomspace(1e-5, 10, 6000), np.column_stack([np.ones(count), data["x"]])
    weight = 1 / (grid[:, None] ** 2 + data["y_err"] ** 2)
    cov = np.linalg.inv(np.einsum("gn,ni,nj->gij", weight, design, design) + np.eye(2) / 25)
    mean = np.einsum("gij,gj->gi", cov, (weight * data["y"]) @ design)
    chi2 = (weight * (data["y"] - mean @ design.T) ** 2).sum(1) + (mean**2).sum(1) / 25
    log_p = 0.5 * (np.log(weight).sum(1) + np.linalg.slogdet(cov)[1] - chi2) - grid**2 / 8
    density = np.exp(log_p - log_p.max())
    assert_quantiles(fit["scatter"], grid_cdf(grid, density), 5000)
    slopes = stats.norm(mean[:, 1], np.sqrt(cov[:, 1, 1]))
    cdf = lambda b: np.average(slopes.cdf(b[:, None]), weights=density * grid, axis=1)  # noqa: E731
    assert_quantiles(fit["slope"], cdf, 4000)


@pytest.mark.parametrize(
    "errors", [{"x_err": 0}, {"y_err": 0}, {"x_err": 0, "y_err": 0}, {"scatter": 0}]
)
def test_zero_errors_or_scatter(errors):
    data = pairs(200, **errors)
    fit = ahb.fit(zoo.Regression(**data), seed=0)
    assert_recovers(fit, {"slope": 0.8, "intercept": 1.0})
    table = fit.members()
    for axis in "xy":
        if f"{axis}_err" in errors:
            np.testing.assert_allclose(table[f"{axis}_lo"], data[axis], atol=1e-9)


def test_five_noisy_points_converge():
    assert all(
        ahb.fit(zoo.Regression(**pairs(5, seed, scatter=0)), seed=seed).converged
        for seed in range(20)
    )


def test_several_predictors_by_name():
    rng = np.random.default_rng(0)
    true = rng.multivariate_normal([0, 5], [[1, 1.2], [1.2, 4]], 2000)
    table = dict(zip("ab", rng.normal(true, [0.3, 0.5]).T, strict=True))
    table |= {"y": rng.normal(3 + true @ [1, -0.5], 0.6), "e_b": np.full(2000, 0.5)}
    fit = ahb.fit(zoo.Regression(["a", "b"], "y", x_err=[0.3, "e_b"], data=table), seed=0)
    assert_recovers(fit, {"slope": [1, -0.5], "intercept": 3, "scatter": 0.6, "x_sd": [1, 2]})
    assert fit["x_corr"][:, 0, 1].mean() == pytest.approx(0.6, abs=0.05)
    assert "slope[b]" in repr(fit) and fit.predict([[1.0, 4.0]])["y_mean"][0] == pytest.approx(
        2, abs=0.1
    )


def test_the_default_intercept_prior_sits_at_the_data_and_a_users_at_zero():
    data = pairs(100)
    far = data | {"x": data["x"] + 2.45e6}
    near, fit = (ahb.fit(zoo.Regression(**d), seed=0) for d in (data, far))
    assert (fit["intercept"] + 2.45e6 * fit["slope"]).mean() == pytest.approx(
        near["intercept"].mean(), abs=0.02
    )
    pinned = zoo.Regression(
        **data | {"x": data["x"] + 5}, priors={"intercept": dist.Normal(-3, 0.001)}
    )
    assert ahb.fit(pinned, seed=0)["intercept"].mean() == pytest.approx(-3, abs=0.001)


@pytest.mark.parametrize(("sigmas", "expected"), [(10, -53.2313), (40, -804.6084)])
def test_a_limit_far_into_the_tail(sigmas, expected):
    def log_prob(intercept):
        values = VALUES | {"slope": 0.0, "intercept": intercept, "scatter": 1.0}
        model = zoo.Regression([0.0], [0.0], upper=[True], priors=values | {"intercept": 0.0})
        return model.replace(priors=model.priors | {"intercept": intercept})

    found = object_log_probs(log_prob(np.asarray(float(sigmas))), {})[0] - stats.norm.logpdf(0)
    assert found == pytest.approx(expected, abs=1e-4)
    assert jax.grad(log_ndtr)(-float(sigmas)) == pytest.approx(sigmas + 1 / sigmas, rel=1e-3)


def test_log_ndtr():
    z = np.concatenate([-np.geomspace(1e6, 1e-3, 300), np.linspace(0, 40, 100)])
    np.testing.assert_allclose(log_ndtr(z), special.log_ndtr(z), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("limit_error", [0.0, np.nan])
def test_limits_with_no_error_are_still_limits(limit_error):
    data = censored(pairs(400, y_err=0.05))
    data["y_err"] = np.where(data["upper"], limit_error, data["y_err"])
    fit = ahb.fit(zoo.Regression(**data), seed=0)
    assert_recovers(fit, LINE)
    assert ("detections' median" in " ".join(repr(fit).split())) == np.isnan(limit_error)


def test_limits_on_the_true_value_bound_the_members():
    data = censored(pairs(60))
    fit = ahb.fit(zoo.Regression(**data, limits="true", priors=VALUES))
    assert np.all(fit.members(prob=0.98)["y_hi"][data["upper"]] < data["y"].min() + 0.002)


def test_the_data_choose_the_components():
    assert zoo.Regression(**pairs(2000)).components == 1
    assert zoo.Regression(**pairs(2000, skewed=True)).components > 1
    assert zoo.Regression(**pairs(2000, skewed=True, x_err=0.01)).components == 1  # no effect
    assert zoo.Regression(**censored(pairs(200))).components > 1


def test_spare_components_do_not_fail_the_verdict():
    for seed in range(5):
        assert_recovers(ahb.fit(zoo.Regression(**pairs(150, seed), components=3), seed=seed), LINE)


@pytest.mark.parametrize("seed", range(3))
def test_outliers_are_named_and_then_absorbed(seed):
    data, strays = pairs(100, seed, x_err=0.1), np.arange(3, 100, 10)
    data["y"][strays] += 20 * 0.5
    (warning,) = ahb.fit(zoo.Regression(**data), seed=0).warnings
    assert "rows 3, 13, 23, 33, 43, 53, 63, 73, 83 and 93" in warning and "outliers=True" in warning
    fit = ahb.fit(zoo.Regression(**data, outliers=True), seed=0)
    assert_recovers(fit, LINE)
    np.testing.assert_array_equal(np.flatnonzero(fit.members()["outlier_prob"] > 0.5), strays)


@pytest.mark.slow
def test_a_tight_clump_of_outliers_is_never_taken_for_the_relation():
    for seed in range(25):
        data = pairs(200, seed)
        data["y"][:: 4 + seed % 7] += 10
        fit = ahb.fit(zoo.Regression(**data, outliers=True, components=1), seed=seed)
        assert_recovers(fit, LINE, sigmas=4.5)


def test_outliers_with_leverage_are_named():
    data = pairs(50, x_err=0.1)
    data["x"][:8] += 12
    assert "rows 0, 1, 2, 3, 4, 5, 6 and 7 " in ahb.fit(zoo.Regression(**data), seed=0).warnings[0]


@pytest.mark.slow
def test_clean_catalogs_seldom_draw_a_warning():
    fits = (
        ahb.fit(zoo.Regression(**pairs(100, seed), components=1), seed=0) for seed in range(100)
    )
    assert sum(bool(fit.warnings) for fit in fits) <= 4


def test_selection_at_exact_x_with_a_depth_per_object():
    data = pairs(3000, x_err=0, skewed=True)
    data["depth"] = np.where(np.arange(3000) % 2, 0.5, 1.8)
    table = subset(data, data["y"] > data["depth"])
    fit = ahb.fit(
        zoo.Regression("x", "y", y_err="y_err", y_selection=Threshold("depth"), data=table), seed=0
    )
    assert_recovers(fit, LINE)
    assert np.polyfit(table["x"], table["y"], 1)[0] < 0.8 - 5 * fit["slope"].std()


def test_power_law_with_negative_measurements():
    rng = np.random.default_rng(0)
    x = 10 ** rng.normal(0, 0.4, 600)
    y = rng.normal(2 * x**1.5 * 10 ** rng.normal(0, 0.15, 600), 1.5)
    assert np.mean(y < 0) > 0.1
    fit = ahb.fit(zoo.Regression(x, y, y_err=1.5, curve=zoo.curves.PowerLaw()), seed=0)
    assert_recovers(fit, {"index": 1.5, "log10_amplitude": np.log10(2), "scatter": 0.15})


def test_broken_power_law():
    rng = np.random.default_rng(0)
    x = 10 ** rng.uniform(0, 2, 400)
    y = rng.normal(
        5 * np.where(x < 10, x / 10, (x / 10) ** -0.5) * 10 ** rng.normal(0, 0.1, 400), 0.3
    )
    fit = ahb.fit(zoo.Regression(x, y, y_err=0.3, curve=zoo.curves.BrokenPowerLaw()), seed=0)
    assert_recovers(fit, {"log10_x_break": 1, "index_low": 1, "index_high": -0.5, "scatter": 0.1})


@pytest.mark.slow
def test_quadrature_refines_itself_or_fails_the_verdict(monkeypatch):
    data = pairs(60, x_err=0.5, y_err=0.1, scatter=0.1, curve=lambda x: x**2)
    model = zoo.Regression(**data, curve=zoo.curves.Polynomial(2), components=1)
    fit = ahb.fit(model, seed=0)
    assert fit.level > 0
    assert_recovers(fit, {"c2": 1.0})
    monkeypatch.setattr(refinement, "MAX_LEVEL", 0)
    with pytest.warns(ahb.ConvergenceWarning, match="integrals over true values"):
        assert not ahb.fit(model, seed=0, max_seconds=5).converged


def test_quadrature_that_cannot_fit_in_time_or_memory_is_refused(monkeypatch):
    monkeypatch.setattr(capacity, "CORES", 2)
    model = zoo.Regression(**pairs(2_000_000), log="xy", student_t=True, components=1)
    with pytest.raises(ValueError, match=r"needs over [\d,]+ s"):
        ahb.fit(model)
    with pytest.raises(ValueError, match=r"needs [\d.]+ GiB"):
        ahb.fit(model, method="laplace", max_seconds=1e9)


def test_predict_in_both_directions_matches_the_conditional_normal():
    fit = ahb.fit(zoo.Regression(**pairs(15)), seed=0)
    a, b, s, m, w = (fit[name] for name in VALUES)
    x_gain, y_gain = w**2 / (w**2 + 0.25), b * w**2 / ((b * w) ** 2 + s**2 + 0.09)
    expected = {
        "y": stats.norm(a + b * (m + x_gain * (2 - m)), np.sqrt(s**2 + b**2 * x_gain * 0.25)),
        "x": stats.norm(m + y_gain * (3 - a - b * m), w * np.sqrt(1 - y_gain * b)),
    }
    for name, table in ("y", fit.predict(2.0, x_err=0.5)), ("x", fit.predict(y=[3.0], y_err=0.3)):
        each = expected[name]
        assert table[f"{name}_mean"][0] == pytest.approx(each.mean().mean())
        assert table[f"{name}_sd"][0] == pytest.approx(
            np.sqrt(each.var().mean() + each.mean().var())
        )
        assert each.cdf(table[f"{name}_lo"][0]).mean() == pytest.approx(0.1585, abs=1e-4)


def test_predict_richness_from_mass_and_back():
    priors = {"intercept": 13.0, "slope": 1.0, "scatter": 0.05, "x_mean": 1.5, "x_sd": 0.4}
    fit = ahb.fit(zoo.Regression([20, 50], [14.2, 14.7], x_err=PoissonErrors(5), priors=priors))
    richness = fit.predict(y=15.0)[0]
    gain = 0.16 / (0.16 + 0.05**2)
    ends = 10 ** (1.5 + 0.5 * gain + np.array([-1, 1]) * 0.05 * np.sqrt(gain))
    np.testing.assert_allclose([richness["x_lo"], richness["x_hi"]], ends, rtol=0.01)
    grid = np.linspace(-1, 3, 2000)
    weight = stats.norm.pdf(grid, 1.5, 0.4) * stats.poisson.pmf(12, 10**grid + 8)
    mass = fit.predict(12, x_err=PoissonErrors(8))[0]
    assert mass["y_mean"] == pytest.approx(13 + np.average(grid, weights=weight), abs=0.003)


def test_groups_are_recovered_and_predicted():
    data, code = pairs(600, x_err=0.1), np.arange(600) % 6
    offsets = np.array([-1.0, -0.5, 0, 0, 0.5, 1.0])
    data["y"] += offsets[code]
    fit = ahb.fit(
        zoo.Regression(**data, group=np.array(list("abcdef"))[code], priors={"slope_sd": 0}), seed=0
    )
    assert_recovers(fit, {"group_intercept": 1 + offsets, "slope": 0.8, "scatter": 0.4})
    known, new = fit.predict([0.0, 0.0], group=["f", "a"]), fit.predict(0.0)
    np.testing.assert_allclose(known["y_mean"], [2, 0], atol=0.15)
    assert new["y_sd"][0] > 2 * known["y_sd"][0] and "group_intercept[f]" in repr(fit)
    with pytest.raises(ValueError, match="no group 'z'"):
        fit.predict([0.0], group=["z"])


@pytest.mark.slow
def test_groups_selection_limits_and_outliers_together():
    data = pairs(300) | {"group": np.arange(300.0) % 5}
    data = censored(subset(data, data["x"] > -1), 0.6)
    shared = {"slope_sd": 0, "x_mean_sd": 0.1}
    fit = ahb.fit(
        zoo.Regression(**data, x_selection=Threshold(-1), outliers=True, priors=shared), seed=0
    )
    assert_recovers(fit, LINE)
    assert fit.predict(0.0, group=1)["y_mean"][0] == pytest.approx(1, abs=0.2)


SOME = np.arange(30) < 5
TWO = {"x": np.random.default_rng(0).normal(size=(30, 2)), "x_err": 0.1}
LOW = Threshold(-20)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"upper": np.ones(30)}, "Every y is a limit"),
        ({"x": np.ones(30)}, "constant"),
        (pairs(2), "2 detections do not constrain the slope"),
        ({"x": TWO["x"][:, [0, 0]], "x_err": 0}, "linearly dependent"),
        ({"y_selection": Threshold(1.0)}, "above the limit of its selection.*rows"),
        ({"log": "y", "y_err": 0}, "must be positive, or have an error"),
        ({"log": "y", "upper": np.arange(30) > 3, "limits": "true"}, "must be positive, or have"),
        ({"curve": lambda x, a: a * x}, "'a' has no default prior"),
        ({"curve": lambda x, scatter: x, "priors": {"scatter": 1}}, "rename it"),
        ({"group": np.zeros(30)}, "from 2 to"),
        (TWO | {"curve": zoo.curves.Polynomial(2)}, "Several predictors together with a curve"),
        (TWO | {"scatter_trend": True}, "Several predictors together with scatter_trend"),
        (TWO | {"x_upper": SOME}, "Several predictors together with limits on x"),
        (TWO | {"x_selection": LOW}, "Several predictors together with x_selection"),
        ({"xy_corr": 0.5, "y_err": Asymmetric(1, 2)}, "Correlated errors together with asymmetric"),
        ({"xy_corr": 0.5, "log": "y"}, "Correlated errors together with log axes"),
        ({"upper": SOME, "y_selection": LOW}, "y_selection together with limits on y"),
        ({"x": np.arange(30), "x_err": PoissonErrors(), "x_selection": LOW}, "with Poisson errors"),
        ({"y_err": PoissonErrors()}, "Poisson errors on y"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        zoo.Regression(**pairs(30) | change)


def test_related_models_refuse_what_they_lack():
    data = pairs(30)
    with pytest.raises(TypeError, match="OrthogonalRegression does not support upper="):
        zoo.OrthogonalRegression(**data, upper=SOME)
    with pytest.raises(ValueError, match="Orthogonal scatter together with"):
        zoo.OrthogonalRegression(**data | {"y_err": Asymmetric(1, 2)})
    for cov, message in (
        (np.eye(29), "30 rows need"),
        (np.tri(30), "symmetric"),
        (-np.eye(30), "semi"),
    ):
        with pytest.raises(ValueError, match=message):
            zoo.CorrelatedRegression(data["x"], data["y"], cov=cov)


def test_dropping_a_row_cuts_the_covariance_too():
    data, cov = pairs(30), 0.1 * np.eye(30) + np.outer(*[np.linspace(0, 1, 30)] * 2)
    y = np.where(np.arange(30) == 0, np.nan, data["y"])
    dropped = zoo.CorrelatedRegression(data["x"], y, cov=cov, missing="drop")
    cut = zoo.CorrelatedRegression(data["x"][1:], y[1:], cov=cov[1:, 1:])
    assert object_log_probs(dropped, VALUES) == object_log_probs(cut, VALUES)
