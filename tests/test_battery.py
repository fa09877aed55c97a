"""What every zoo model must do. A new model needs one entry in a file of `examples/`."""

import runpy

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from helpers import BATTERY_SIZE as N
from helpers import LINE, ROOT, compilations, pairs
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm.workflow import card

# Each maps a seed and a row order to a model of N objects, and names the truth behind its data.
EXAMPLES = {
    name: example
    for path in sorted((ROOT / "tests" / "examples").glob("*.py"))
    for name, example in runpy.run_path(str(path))["EXAMPLES"].items()
}
# Their own files test these by default; the battery would double that cost.
COSTLY = ("CrossMatch", "Deconvolution", "Segmentation", "XraySpectrum")
COSTLY += ("LightCurvePopulation", "SupernovaLightCurves", "Cluster", "Candidates", "Distances")
COSTLY += ("Counts with off_counts", "Regression with limits", "Population", "Supernovae")


def cases(names):
    slow = {name.lower().replace("_", "") for name in COSTLY}
    return [
        pytest.param(n, marks=[pytest.mark.slow] * (n.lower().replace("_", "") in slow))
        for n in names
    ]


TEMPLATES = {path.stem for path in (ROOT / "models").glob("*.py")}


@pytest.fixture(scope="module", params=cases(EXAMPLES))
def example(request):
    make, truth = EXAMPLES[request.param]
    return make, truth, ahb.fit(make(0, slice(None)), seed=0)


def test_every_zoo_model_has_an_example():
    assert {name for name in zoo.__all__ if name != "curves"} <= set(EXAMPLES)


def test_recovers_the_truth_with_a_verdict_that_arviz_confirms(example):
    _, truth, fit = example
    assert fit.converged and not fit.warnings, fit.warnings
    for name, value in truth.items():
        assert abs(fit[name].mean() - value) < 3.5 * fit[name].std()
    theirs = arviz_stats.summary(fit.idata, var_names=fit.keys(), round_to="none")
    assert theirs["r_hat"].max() < 1.01 and theirs["ess_bulk"].min() >= 1000
    labels = [
        named if named in theirs.index else numbered
        for named, numbered in zip(card.named_labels(fit), fit.summary().index, strict=True)
    ]
    ours, fixed = (
        fit.summary(),
        [k for k, v in fit.model.priors.items() if isinstance(v, np.ndarray)],
    )
    free = ~ours.index.isin(fixed)  # a fixed value has no diagnostics
    for column in "mean", "sd", "ess_bulk", "r_hat":
        np.testing.assert_allclose(ours[column][free], theirs.loc[labels, column][free], 1e-7)
    assert set(fit.idata.children) == {"posterior", "sample_stats", "observed_data"}


def test_the_seed_repeats_the_fit_and_new_data_compile_nothing(example):
    make, truth, fit = example
    name = next(iter(truth))
    np.testing.assert_array_equal(ahb.fit(make(0, slice(None)), seed=0)[name], fit[name])
    ahb.fit(make(1, slice(None)), seed=0)  # these data may call for another sampler
    with compilations() as compiled:
        other = ahb.fit(make(1, slice(None, None, -1)), seed=0)
    assert not compiled and other[name].mean() != fit[name].mean()


def test_row_order_does_not_matter(example):
    make, truth, fit = example
    order = np.random.default_rng(0).permutation(N)
    shuffled = ahb.fit(make(0, order), seed=0)
    for name in truth:
        assert shuffled[name].mean() == pytest.approx(fit[name].mean(), abs=0.2 * fit[name].std())
    ours, theirs = fit.members()[order], shuffled.members()
    spread = ours.columns[2] + 1e-9
    assert np.all(np.abs(ours.columns[1] - theirs.columns[1]) < 0.2 * spread)


def test_members_are_ordered_intervals(example):
    table = example[2].members(prob=0.9)
    assert len(table) == N
    for name in (column[:-5] for column in table.colnames if column.endswith("_mean")):
        mean, sd, low, high = (np.asarray(table[f"{name}_{s}"]) for s in ("mean", "sd", "lo", "hi"))
        assert np.all((low <= mean) & (mean <= high))
        np.testing.assert_allclose(high - low, 3.29 * sd, rtol=0.15, atol=1e-9)


def test_prior_draws_simulate_catalogs_and_have_finite_gradients(example):
    model = example[2].model
    draws = Predictive(model.unobserved(), num_samples=20)(jax.random.key(0))
    simulated = draws.pop(example[2].program.names("observed")[-1])
    assert simulated.shape == (20, *model.catalog.observed.shape) and np.isfinite(simulated).all()
    assert np.all(simulated[0] != simulated[1], where=simulated[0] % 1 != 0)
    latents = {name: draws[name] for name in example[2].program.names("latent")}
    density = jax.value_and_grad(lambda values: log_density(model, (), {}, values)[0])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.lax.map(density, latents)))


@pytest.mark.slow
def test_plain_numpyro_runs_the_model(example):
    _, truth, fit = example
    first = {k: jnp.asarray(fit.run.pooled(k)[0]) for k in fit.run.values}
    start = numpyro.infer.init_to_value(values=first)

    @jax.jit
    def run(model):
        mcmc = MCMC(
            NUTS(model, init_strategy=start), num_warmup=200, num_samples=400, progress_bar=False
        )
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples()

    draws = run(fit.model)
    for name in truth:
        assert draws[name].mean() == pytest.approx(fit[name].mean(), abs=0.5 * fit[name].std())


@pytest.mark.slow
def test_numpyro_works_with_its_own_defaults():
    model = zoo.Regression(**pairs(N))
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0))
    svi = SVI(model, autoguide.AutoDelta(model), numpyro.optim.Adam(0.02), Trace_ELBO())
    best = svi.run(jax.random.key(0), 2000, progress_bar=False).params["slope_auto_loc"]
    assert (mcmc.get_samples()["slope"].mean(), best) == pytest.approx((0.8, 0.8), abs=0.15)


def test_a_saved_fit_does_all_that_a_fresh_one_does(example, tmp_path):
    fit = example[2]
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and loaded.summary().equals(fit.summary())
    np.testing.assert_array_equal(loaded.members().as_array(), fit.members().as_array())
    name = fit.keys()[0]
    np.testing.assert_array_equal(ahb.fit(loaded.model, seed=loaded.seed)[name], fit[name])


def test_plot(example):
    figure = example[2].plot()
    figure.canvas.draw()
    (ax,) = figure.axes
    assert ax.get_xlabel() and ax.get_ylabel() and ax.lines and ax.get_legend()


def test_the_latent_template_integrates_to_the_regression_template():
    latent, blocks = (
        runpy.run_path(str(ROOT / "models" / f"{name}.py"))["model"]
        for name in ("latent_regression", "regression")
    )
    data, values = pairs(5), LINE | {"x_mean": 0.3, "x_sd": 1.2}

    @jax.jit
    def both(true):
        def joint(true):
            return log_density(latent, (), data, values | {"true_x": true[:5], "true_y": true[5:]})[
                0
            ]

        # The joint density is Gaussian in the true values, so Laplace's formula is exact.
        slope, precision = jax.grad(joint)(true), -jax.hessian(joint)(true)
        peak = joint(true) + slope @ jnp.linalg.solve(precision, slope) / 2
        total = peak - jnp.linalg.slogdet(precision / (2 * np.pi))[1] / 2
        return total, log_density(blocks, (catalogs.Pairs(**data),), {}, values)[0]

    np.testing.assert_allclose(*both(np.zeros(10)), atol=1e-8)


@pytest.mark.parametrize("name", cases(sorted(TEMPLATES - {"latent_regression"})))
def test_a_template_has_its_zoo_models_density_and_members(name):
    template = runpy.run_path(str(ROOT / "models" / f"{name}.py"))["model"]
    make = EXAMPLES[name.title().replace("_", "")][0]
    model = make(0, slice(None))
    catalog = type(model.catalog)(**model.catalog.arguments())
    assert isinstance(catalog, catalogs.Catalog)
    fit = ahb.fit(template, catalog, seed=0)
    values = {name: fit[name][0] for name in fit.program.names("latent")}
    total, trace = log_density(template, (catalog,), {}, values)
    priors = {name: trace[name]["fn"] for name in values}
    twin = type(model)(**model.arguments() | {"priors": priors})
    assert log_density(twin, (), {}, values)[0] == pytest.approx(float(total), abs=1e-8)
    with compilations() as compiled:
        ahb.fit(template, type(catalog)(**catalog.arguments()), seed=0)
    assert not compiled
    fixes = any(isinstance(prior, np.ndarray) for prior in model.given()["priors"].values())
    ours, theirs = fit.members(), ahb.fit(twin if fixes else model, seed=0).members()
    assert ours.colnames == theirs.colnames
    assert np.all(np.abs(ours.columns[1] - theirs.columns[1]) <= 0.2 * theirs.columns[2] + 1e-9)
    assert len(fit.members(make(1, slice(7)).catalog)) == 7
