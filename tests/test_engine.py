"""`fit` on plain NumPyro programs whose answers are known."""

import os
import signal
import subprocess
import sys

import arviz_base
import arviz_stats
import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from astropy.table import Table
from helpers import assert_quantiles, compilations, grid_cdf, run_python
from numpyro import sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import CircularReparam
from scipy import stats

import astrohbm as ahb
from astrohbm.inference import diagnose
from astrohbm.inference.independence import pareto_k

FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def normal_mean(y):
    sample("y", dist.Normal(sample("mean", dist.Normal(0.0, 10.0)), 1.0), obs=y)


def banana():
    x, y = sample("x", FLAT), sample("y", FLAT)
    numpyro.factor("shape", -0.5 * x**2 - 2 * (y - x**2) ** 2)


def schools(y, sigma):
    mu, tau = sample("mu", dist.Normal(0.0, 5.0)), sample("tau", dist.HalfCauchy(5.0))
    with numpyro.plate("school", len(y)):
        sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), sigma), obs=y)


def test_gaussian_posterior_takes_the_fast_path_and_has_the_right_tails():
    y = np.random.default_rng(0).normal(3, 1, 50)
    fit = ahb.fit(normal_mean, y, seed=0, ess=20000)
    assert fit.converged and fit.run.method == "independence Metropolis"
    assert_quantiles(fit["mean"], stats.norm(y.sum() / 50.01, 50.01**-0.5).cdf, 20000)


def test_banana():
    fit = ahb.fit(banana, seed=0, ess=4000)
    assert fit.converged and fit.run.method == "NUTS"
    assert_quantiles(fit["x"], stats.norm.cdf, 2000)
    assert_quantiles(fit["y"] - fit["x"] ** 2, stats.norm(0, 0.5).cdf, 2000)


def test_scale_near_zero():
    def model(y):
        sample("y", dist.Normal(0.0, jnp.hypot(sample("s", dist.HalfNormal(1.0)), 1.0)), obs=y)

    y, grid = np.random.default_rng(1).normal(size=400), np.linspace(0, 1.5, 3000)
    log_p = stats.norm.logpdf(y[:, None], 0, np.hypot(grid, 1)).sum(axis=0) - grid**2 / 2
    fit = ahb.fit(model, y, seed=0, ess=10000)
    assert fit.converged
    assert_quantiles(fit["s"], grid_cdf(grid, np.exp(log_p - log_p.max())), 6000)


def test_a_shoulder_that_the_proposal_would_miss_is_sampled():
    """A broad 1% component leaves the mode and curvature Gaussian; only the probes see it."""
    mixture = dist.MixtureSameFamily(
        dist.Categorical(jnp.array([0.99, 0.01])), dist.Normal(0.0, jnp.array([1.0, 5.0]))
    )
    fit = ahb.fit(lambda: sample("x", mixture), seed=0, ess=20000)
    assert fit.run.method != "independence Metropolis"
    assert np.mean(np.abs(fit["x"]) > 5) == pytest.approx(0.01 * 0.317, rel=0.5)


def test_funnel():
    def model():
        v = sample("v", dist.Normal(0.0, 3.0))
        with numpyro.plate("i", 9):
            sample("x", dist.Normal(0.0, jnp.exp(v / 2)))

    fit = ahb.fit(model, seed=0, ess=5000)
    assert fit.converged
    assert_quantiles(fit["v"], stats.norm(0, 3).cdf, 5000)
    assert_quantiles(fit["x"][:, 0] * np.exp(-fit["v"] / 2), stats.norm.cdf, 5000)


@pytest.mark.parametrize("noise", [1.0, 0.02], ids=["weak data", "strong data"])
def test_eight_schools_written_centred(noise):
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = noise * np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    grid = np.concatenate([[0], np.geomspace(1e-3, 200, 2000)])
    density = [stats.multivariate_normal.pdf(y, cov=25 + np.diag(sigma**2 + t**2)) for t in grid]
    fit = ahb.fit(schools, y, sigma, seed=0, ess=5000)
    assert fit.converged
    assert_quantiles(fit["tau"], grid_cdf(grid, density / (25 + grid**2)), 3000)
    assert fit.idata["posterior"]["theta"].dims == ("chain", "draw", "school")


@pytest.mark.parametrize("heavy", [False, True], ids=["normal", "student"])
def test_200_correlated_dimensions(heavy):
    scale = np.geomspace(0.01, 100, 200)
    factor = scale[:, None] * np.linalg.cholesky(0.9 ** np.abs(np.subtract(*np.mgrid[:200, :200])))

    def model(whitener):
        z = whitener @ sample("x", FLAT.expand([200]).to_event())
        numpyro.factor("shape", (dist.StudentT(8.0) if heavy else dist.Normal()).log_prob(z).sum())

    fit = ahb.fit(model, np.linalg.inv(factor), seed=0)
    assert fit.converged
    np.testing.assert_allclose(fit["x"].mean(axis=0) / scale, 0, atol=0.16)
    np.testing.assert_allclose(
        fit["x"].std(axis=0) / scale, np.sqrt(8 / 6) if heavy else 1, rtol=0.12
    )


def test_priors_far_wider_than_the_posterior():
    def model(x, y):
        a, b = sample("a", dist.Normal(0.0, 1e6)), sample("b", dist.Uniform(-1e3, 1e3))
        sample("y", dist.Normal(a + b * x, 1e-3), obs=y)

    rng = np.random.default_rng(0)
    x = rng.normal(2000, 1, 500)
    y = 1e-3 * (x + rng.normal(size=500))
    fit = ahb.fit(model, x, y, seed=0)
    exact = stats.norm(np.polyfit(x, y, 1)[0], 1e-3 / np.sqrt(500) / x.std())
    assert_quantiles(fit["b"], exact.cdf, 1000, (0.05, 0.5, 0.95))


def test_latent_sites_inside_scan():
    def model(y):
        def step(previous, observed):
            z = sample("z", dist.Normal(previous, 1.0))
            sample("y", dist.Normal(z, 1.0), obs=observed)
            return z, None

        scan(step, 0.0, y)

    y, prior = np.array([1.0, 3.0, 2.0]), np.minimum(*np.mgrid[1:4, 1:4])
    fit = ahb.fit(model, y, seed=0)
    np.testing.assert_allclose(
        fit["z"].mean(0), prior @ np.linalg.solve(prior + np.eye(3), y), atol=0.1
    )


def test_simplex_dependent_support_and_deterministic_sites():
    def model(counts):
        p = sample("p", dist.Dirichlet(np.ones(3)))
        sample("counts", dist.Multinomial(10, p), obs=counts)
        numpyro.deterministic("twice", 2 * sample("u", dist.Uniform(0.0, p[0])))

    fit = ahb.fit(model, counts=np.array([6, 3, 1]), seed=0, ess=4000)
    assert_quantiles(fit["p"][:, 0], stats.beta(7, 6).cdf, 3000)
    assert_quantiles(fit["twice"] / 2 / fit["p"][:, 0], stats.uniform.cdf, 2000)


def test_the_highest_of_many_modes_is_found():
    def model(t, y):
        sample("y", dist.Normal(jnp.sin(sample("rate", dist.Uniform(0.1, 10.0)) * t), 0.5), obs=y)

    rng = np.random.default_rng(0)
    t = rng.uniform(0, 20, 100)
    for seed in range(10):
        fit = ahb.fit(model, t, rng.normal(np.sin(6.1 * t), 0.5), seed=seed)
        assert fit.converged and fit["rate"].mean() == pytest.approx(6.1, abs=0.03)


def test_separate_modes_fail_the_verdict_of_nuts():
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal(0.0, 10.0)) ** 2, 1.0), obs=25.0)

    with pytest.warns(ahb.ConvergenceWarning, match="separate modes.*Leave method out"):
        fit = ahb.fit(model, seed=0, method="nuts")
    assert not fit.converged and "NOT CONVERGED" in repr(fit)


def test_an_improper_posterior_ends_within_its_budget():
    with pytest.warns(ahb.ConvergenceWarning, match="[Tt]ry"):
        fit = ahb.fit(lambda: sample("x", FLAT), seed=0)
    assert not fit.converged and fit.run.count <= 100_000 and fit.warnings


def test_a_wall_is_retried_and_then_reported():
    def model():
        numpyro.factor("wall", jnp.where(sample("x", dist.Normal()) > -0.3, 0.0, -jnp.inf))

    with pytest.warns(ahb.ConvergenceWarning, match="diverged, even with the smallest steps"):
        assert not ahb.fit(model, seed=0).converged
    fit = ahb.fit(model, seed=0, method="smc", ess=5000)  # as the warning suggests
    assert fit.converged
    assert_quantiles(fit["x"], stats.truncnorm(-0.3, np.inf).cdf, 4000)


def test_the_time_budget_ends_a_fit():
    with pytest.warns(ahb.ConvergenceWarning, match="max_seconds"):
        assert not ahb.fit(banana, seed=0, max_seconds=1e-3).converged


def test_seeds():
    first = ahb.fit(banana)
    np.testing.assert_array_equal(ahb.fit(banana, seed=first.seed)["x"], first["x"])
    assert ahb.fit(banana, seed=first.seed + 1)["x"][0] != first["x"][0]


def test_new_data_compile_nothing_but_a_changed_global_does():
    ahb.fit(normal_mean, np.zeros(7), seed=0)
    with compilations() as compiled:
        assert ahb.fit(normal_mean, np.ones(7), seed=0)["mean"].mean() == pytest.approx(1, abs=0.05)
    assert not compiled

    def model():
        normal_mean(y)

    y = np.random.default_rng(0).normal(size=20000)
    for value in (0.0, 20000.0):
        y[12345] = value  # deep inside an array too long to print
        assert ahb.fit(model, seed=0)["mean"].mean() == pytest.approx(y.mean(), abs=0.002)

    for shift in np.zeros(100), np.ones(100):  # a constant inside the user's own jit
        centre = jax.jit(lambda mean, shift=shift: mean + shift)

        def nested(centre=centre):
            sample("y", dist.Normal(centre(sample("mean", dist.Normal(0.0, 10.0))), 1.0), obs=0.0)

        assert ahb.fit(nested, seed=0)["mean"].mean() == pytest.approx(-shift[0], abs=0.02)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame,
        Table,
        lambda d: {"y": pd.Series(d["y"])},
        lambda d: {"y": np.array(d["y"], ">f8")},
        dict,
    ],
)
def test_a_program_may_read_columns_from_a_table(table):
    fit = ahb.fit(lambda data: normal_mean(data["y"]), table({"y": [1, 2.5, 2.5]}), seed=0)
    assert fit["mean"].mean() == pytest.approx(2, abs=0.1)


def test_numpyro_idioms():
    def model(y):
        angle = sample("angle", dist.VonMises(0.0, 2.0))
        noise = dist.Normal(sample("draw", dist.Normal(0.0, 10.0)), numpyro.param("sd", 1.0))
        with numpyro.plate("row", 3):
            sample("y", noise, obs=jnp.nan_to_num(y), obs_mask=~jnp.isnan(y))
        numpyro.deterministic("root", jnp.sqrt(angle))

    wrapped = numpyro.handlers.reparam(model, {"angle": CircularReparam()})
    fit = ahb.fit(wrapped, np.array([1.0, np.nan, 3.0]), seed=0)
    assert fit.converged and fit["y"][:, 1].std() == pytest.approx(np.sqrt(1.5), rel=0.1)
    assert "sd is a numpyro.param" in fit.warnings[0] and "root is NaN" in fit.warnings[1]
    np.testing.assert_array_equal(fit.idata["posterior"]["draw_"].values.ravel(), fit["draw"])


def test_missing_observations_may_be_uniform_or_vectors():
    def model(seen):
        centre = sample("mean", dist.Normal(0.0, 1.0)) * jnp.ones(2)
        with numpyro.plate("row", 3):
            sample("share", dist.Uniform(0.0, 1.0), obs=np.full(3, 0.5), obs_mask=seen)
            sample("pair", dist.Normal(centre).to_event(1), obs=np.ones((3, 2)), obs_mask=seen)

    fit = ahb.fit(model, np.array([True, False, True]), seed=0)
    assert fit.converged and fit["share"][:, 1].std() == pytest.approx(12**-0.5, rel=0.08)
    assert (fit["mean"].mean(), fit["mean"].std()) == pytest.approx((0.8, 5**-0.5), rel=0.08)


def test_a_program_may_use_numpy_on_its_data():
    def model(y):
        normal_mean(y[np.isfinite(y)] - np.nanmin(y))

    fit = ahb.fit(model, np.array([2.0, np.nan, 4.0]), seed=0)
    assert fit["mean"].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("model", "args", "message"),
    [
        (normal_mean, (np.array([1.0, np.nan]),), "'y' is not finite|Out-of-support"),
        (normal_mean, (np.ma.array([1.0, -99], mask=[0, 1]),), "masked in row 1"),
        (lambda y, err: None, ([1] * u.Jy, 5 * u.mJy), "in Jy and Argument 2 in mJy"),
        (lambda: sample("k", dist.Bernoulli(0.5)), (), "'k' is discrete"),
        (
            lambda: numpyro.factor("f", jnp.sqrt(0 * sample("s", dist.HalfNormal(1.0)))),
            (),
            "gradient of the log density is not finite",
        ),
    ],
)
def test_programs_that_cannot_be_fitted(model, args, message):
    with pytest.raises(ValueError, match=message):
        ahb.fit(model, *args, seed=0)


@pytest.mark.parametrize("option", [{"seed": -1}, {"seed": 0.5}, {"ess": 0}, {"max_seconds": "1"}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        ahb.fit(banana, **option)


def test_a_posterior_at_the_edge_of_a_uniform_prior_warns_unless_the_edge_is_zero():
    def model(y):
        sample("y", dist.Normal(sample("mean", dist.Uniform(0.0, 2.0)), 1.0), obs=y)

    assert "mean is pressed" in ahb.fit(model, np.full(100, 2.2), seed=0).warnings[0]
    assert not ahb.fit(model, np.full(100, -0.2), seed=0).warnings


def test_predict_runs_the_program_on_new_arguments():
    fit = ahb.fit(normal_mean, np.full(3, 4.0), seed=0)
    assert fit.predict(None)["y"].std() == pytest.approx(np.sqrt(1 + 1 / 3), rel=0.07)
    with pytest.raises(ValueError, match="catalog.marginal"):
        fit.members()


@pytest.mark.parametrize("memory", [-0.5, 0.0, 0.9])
def test_diagnostics_equal_arviz(memory):
    noise = np.random.default_rng(0).standard_t(3, (4, 300, 2))
    for i in range(1, 300):
        noise[:, i] += memory * noise[:, i - 1]
    values = {"x": np.repeat(noise, [1, 2] * 150, axis=1)}  # ties, as from rejections
    ours, tree = diagnose(values), arviz_base.from_dict({"posterior": values})
    np.testing.assert_allclose(ours.r_hat, arviz_stats.rhat(tree)["x"])
    np.testing.assert_allclose(ours.ess_bulk, arviz_stats.ess(tree)["x"])
    tail = arviz_stats.ess(tree, method="tail", prob=(0.05, 0.95))["x"]
    np.testing.assert_allclose(ours.ess_tail, tail)


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.8])
def test_pareto_k(shape):
    weights = 1 + stats.genpareto(shape).rvs(200_000, random_state=0)
    assert pareto_k(np.log(weights)) == pytest.approx(shape, abs=0.1)


def test_progress_bar_changes_nothing(capsys):
    quiet = ahb.fit(banana, seed=0)
    assert not capsys.readouterr().err
    np.testing.assert_array_equal(ahb.fit(banana, seed=0, progress=True)["x"], quiet["x"])
    assert "sampling" in capsys.readouterr().err


def test_chains_overlap_on_threads_when_jax_was_used_first():
    code = """if True:
        import jax.numpy as jnp
        jnp.ones(3).sum()
        import multiprocessing, threading, numpyro, astrohbm as ahb
        from astrohbm.inference import monitor
        meeting = threading.Barrier(min(2, monitor.CORES), timeout=60)
        pieces = monitor.Monitor.pieces
        def together(*args):
            if threading.current_thread() is not threading.main_thread():
                meeting.wait()
            return pieces(*args)
        monitor.Monitor.pieces = together
        fit = ahb.fit(lambda: numpyro.sample("s", numpyro.distributions.Exponential(1.0)), seed=0)
        print(fit.converged, fit.run.method, fit["s"].dtype, multiprocessing.active_children())
    """
    assert run_python(code).split() in (["True", m, "float64", "[]"] for m in ("HMC", "NUTS"))


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_long_fit():
    code = """if True:
        import signal, numpy as np, astrohbm as ahb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.random.default_rng(0).normal(size=(2, 300_000))
        ahb.fit(ahb.zoo.Regression(*x, x_err=0.01, y_err=1.1), ess=1e6, progress=True)
    """
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as process:
        seen = b""
        while b"sampling" not in seen and process.poll() is None:
            seen += process.stderr.read1()
        process.send_signal(signal.SIGINT)
        try:
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


def test_importing_loads_no_heavy_library():
    heavy = "{'matplotlib', 'astropy', 'pandas', 'xarray', 'arviz_base', 'scipy.stats'}"
    assert run_python(f"import sys, astrohbm; print({heavy} & set(sys.modules))").strip() == "set()"


def test_the_disk_cache_loses_its_oldest_entries(tmp_path, monkeypatch):
    from astrohbm.inference import cache

    for age, name in enumerate(["new-cache", "recent-cache", "old-cache", "notes"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age, 0))
    monkeypatch.setattr(cache, "MAX_DISK_BYTES", 250)
    cache._prune(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"new-cache", "recent-cache", "notes"}
