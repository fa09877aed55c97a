"""`evidence` against closed forms and grids."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import censored, compilations, flux_limited, pairs, sources
from known import KNOWN
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import logsumexp

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.workflow import Prior
from astrohbm.workflow.evidence import log_evidence, scaled_priors

pytestmark = pytest.mark.filterwarnings("error:The evidence is not reliable")
X = {"x_mean": 0.0, "x_sd": 1.0}
LINE = {"intercept": dist.Normal(0.0, 2.0), "slope": dist.Normal(0.0, 2.0)}


def assert_evidence(fit, exact):
    found = ahb.evidence(fit)
    assert abs(found.log_z - exact) < min(0.05, 4 * found.error + 1e-3), (found, exact)
    assert found.error < 0.025 and not found.problems


@pytest.mark.parametrize("name", sorted(KNOWN.keys() - {"histogram, 50", "two modes, 10"}))
def test_known_evidence(name):
    program, args, exact = KNOWN[name]()
    assert_evidence(ahb.fit(program, *args, seed=0), exact)


def pulls(name, seeds):
    program, args, exact = KNOWN[name]()
    found = [ahb.evidence(ahb.fit(program, *args, seed=seed)) for seed in range(seeds)]
    return np.array([(f.log_z - exact, f.error) for f in found]).T


@pytest.mark.parametrize("name", ["linear, 3", "eight schools"])
def test_the_error_is_the_scatter_over_seeds(name):
    miss, error = pulls(name, 20)
    assert 0.6 < np.sqrt(np.mean((miss / error) ** 2)) < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("name", KNOWN)
def test_the_error_is_the_scatter_over_many_seeds(name):
    miss, error = pulls(name, 15 if name == "4 clusters" else 50)  # it has 24 modes to weigh
    rms, ratio = np.sqrt(np.mean(miss**2)), np.sqrt(np.mean((miss / error) ** 2))
    print(f"\n| {name} | {miss.mean():+.4f} | {rms:.4f} | {error.mean():.4f} | {ratio:.2f} |")
    assert np.abs(miss).max() < 0.05 and 0.6 < ratio < 1.35


@pytest.mark.filterwarnings("ignore:The fit")
@pytest.mark.parametrize("method", ["map", "laplace", "variational", "nuts", "smc"])
def test_every_method_gives_the_evidence_of_both_modes(method):
    program, args, exact = KNOWN["two modes, 2"]()
    assert_evidence(ahb.fit(program, *args, seed=0, method=method), exact)


@pytest.mark.parametrize("name", ["two modes, 2", "4 clusters"])
def test_draws_that_keep_to_one_mode_lose_nothing(name):
    program, args, exact = KNOWN[name]()
    fit = ahb.fit(program, *args, seed=0)
    values = fit.run.values
    if "x" in values:
        values["x"] = np.resize(fit["x"][fit["x"][:, 0] > 0], values["x"].shape)
    else:
        order = values["means"].argsort(axis=-1)
        values.update({k: np.take_along_axis(v, order, axis=-1) for k, v in values.items()})
    assert_evidence(fit, exact)


def test_priors_alone_have_evidence_one():
    def model():
        low = sample("low", dist.TruncatedNormal(1e6, 1e4, low=0.0))
        sample("within", dist.Uniform(low, 2 * low))
        sample("tiny", dist.LogUniform(1e-20, 1e-10))
        sample("factor", dist.LKJCholesky(3, 2.0))
        sample("both", dist.MultivariateNormal(0.0, np.array([[4, 1.9], [1.9, 1]])))
        ordered = dist.transforms.OrderedTransform()
        sample("ordered", dist.TransformedDistribution(dist.Normal().expand([2]), ordered))
        scan(lambda last, _: (sample("walk", dist.Normal(last, 1.0)), None), 0.0, None, length=2)

    assert_evidence(ahb.fit(model, seed=0, method="smc"), 0.0)


def test_missing_observations_add_nothing():
    def model(y):
        noise = dist.Normal(0.0, jnp.sqrt(sample("variance", dist.InverseGamma(3.0, 6.0))))
        with numpyro.plate("row", len(y)):
            sample("y", noise, obs=jnp.nan_to_num(y), obs_mask=~jnp.isnan(y))

    fit = ahb.fit(model, np.array([1.0, np.nan, -3.0, 0.5]), seed=0)
    assert np.median(fit["variance"]) == pytest.approx(
        stats.invgamma(4.5, 0, 11.125).median(), 0.07
    )
    assert_evidence(fit, stats.multivariate_t(shape=2 * np.eye(3), df=6).logpdf([1, -3, 0.5]))


def test_a_factor_that_is_part_of_the_prior_is_renormalised():
    def model(low):
        mean = sample("mean", dist.Uniform(low, 5.0))
        numpyro.factor("positive_prior", jnp.where(mean > 0, 0.0, -jnp.inf))
        sample("y", dist.Normal(mean, 0.3), obs=2.5)

    assert_evidence(ahb.fit(model, np.array(-15.0), seed=0, method="smc"), -np.log(5))
    fit = ahb.fit(model, np.array(-1e5), seed=0, method="smc")
    with pytest.raises(ValueError, match="positive_prior leaves too little"):
        ahb.evidence(fit)


def line_evidence(data, cov):
    """The exact x have their own density, and the line integrates out of y's."""
    design = np.column_stack([np.ones(len(cov)), data["x"]])
    log_y = stats.multivariate_normal.logpdf(data["y"], cov=cov + 4 * design @ design.T)
    return log_y + stats.norm.logpdf(data["x"]).sum()


def test_regression_fresh_loaded_and_in_other_units(tmp_path):
    data, scatter = pairs(30, x_err=0), np.linspace(0, 2, 400)
    terms = [line_evidence(data, np.diag(data["y_err"] ** 2 + s**2)) for s in scatter]
    exact = np.log(np.trapezoid(np.exp(terms) * stats.halfnorm.pdf(scatter), scatter))

    def fit(unit):
        priors = dict.fromkeys(LINE, dist.Normal(0.0, 2 * unit)) | {
            "scatter": dist.HalfNormal(unit)
        }
        scaled = data | {name: unit * data[name] for name in ("y", "y_err")}
        return ahb.fit(zoo.Regression(**scaled, components=1, priors=priors | X), seed=0)

    assert_evidence(fresh := fit(1.0), exact)
    with compilations() as compiled:
        assert_evidence(fit(1e20), exact - 30 * np.log(1e20))
    assert not compiled
    fresh.save(tmp_path / "fit.nc")
    assert ahb.evidence(ahb.load(tmp_path / "fit.nc")) == ahb.evidence(fresh)
    assert ahb.evidence(fresh, seed=1) != ahb.evidence(fresh)
    assert repr(ahb.evidence(fresh)).startswith(f"ln Z = {int(exact)}.")


def test_correlated_regression():
    data = pairs(20, x_err=0)
    cov, priors = np.diag(data["y_err"] ** 2) + 0.02, LINE | X | {"scatter": 0.4}
    fit = ahb.fit(zoo.CorrelatedRegression(data["x"], data["y"], cov=cov, priors=priors), seed=0)
    assert_evidence(fit, line_evidence(data, cov + 0.16 * np.eye(20)))


def test_counts():
    _, exposure, counts = sources(20)
    priors = {"flux_mean": dist.Uniform(50.0, 150.0), "flux_sd": dist.Uniform(5.0, 80.0)}
    mean, sd = np.meshgrid(np.arange(50.25, 150, 0.5), np.arange(5.25, 80, 0.5))
    chance = 1 / (1 + exposure * (sd**2 / mean)[..., None])
    terms = stats.nbinom.logpmf(counts, (mean / sd)[..., None] ** 2, chance).sum(axis=-1)
    fit = ahb.fit(zoo.Counts(counts, exposure=exposure, priors=priors), seed=0, method="smc")
    assert_evidence(fit, logsumexp(terms) - np.log(terms.size))


def test_with_every_parameter_fixed_it_is_the_likelihood_with_its_quadrature_refined():
    data, true = censored(pairs(200)), np.linspace(-7, 7, 3001)[:, None]
    priors = {"c0": 1.0, "c1": 0.8, "c2": 0.3, "scatter": 0.1} | X
    model = zoo.Regression(**data, curve=zoo.curves.Polynomial(2), components=1, priors=priors)
    y = stats.norm(1 + 0.8 * true + 0.3 * true**2, np.hypot(0.1, data["y_err"]))
    joint = stats.norm.pdf(true) * stats.norm.pdf(data["x"], true, data["x_err"])
    joint *= np.where(data["upper"], y.cdf(data["y"]), y.pdf(data["y"]))
    assert_evidence(ahb.fit(model, seed=0), np.log(np.trapezoid(joint, true, axis=0)).sum())


def test_scaled_priors_are_refused_by_name():
    data = pairs(30, x_err=0)
    fit = ahb.fit(zoo.Regression(**data, components=1, priors=LINE | X), seed=0, method="smc")
    with pytest.raises(ValueError, match="scaled from the data.*Set scatter in priors="):
        ahb.evidence(fit)
    assert scaled_priors(fit) == {"scatter": fit.model.priors["scatter"]}
    estimate = log_evidence(fit)
    fit.model.priors["scatter"].absolute = True
    assert ahb.evidence(fit) == estimate
    fit.model.priors["_x_shape"] = Prior("Normal", 0, 1)
    with pytest.raises(ValueError, match=r"meaningless\. The shape.*components=1"):
        ahb.evidence(fit)


@pytest.mark.parametrize(
    "flat", [dist.ImproperUniform(dist.constraints.real, (), ()), dist.Normal().mask(False)]
)
def test_improper_priors_are_refused_by_name(flat):
    fit = ahb.fit(lambda: sample("y", dist.Normal(sample("level", flat), 1.0), obs=0.0), seed=0)
    for estimate in ahb.evidence, log_evidence:
        with pytest.raises(ValueError, match="prior on level is improper"):
            estimate(fit)


def test_bad_arguments_and_an_ended_budget(tmp_path):
    program, args, _ = KNOWN["curved and bounded"]()
    with pytest.warns(ahb.ConvergenceWarning):
        fit = ahb.fit(program, *args, seed=0, max_seconds=1e-3)
    with pytest.warns(ahb.ConvergenceWarning, match="not reliable.*max_seconds"):
        assert ahb.evidence(fit, max_seconds=1e-3).problems
    with pytest.raises(TypeError, match="result of astrohbm.fit"):
        ahb.evidence(program)
    with pytest.raises(ValueError, match="seed"):
        ahb.evidence(fit, seed=-1)
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"load\(path, model="):
        ahb.evidence(ahb.load(tmp_path / "fit.nc"))


def test_a_point_process_has_every_constant():
    flux = flux_limited(40, limit=5)[1]
    catalog, cut = ahb.catalogs.Gaussian(flux, 1.0), ahb.selection.Threshold(5)
    law = ahb.populations.PowerLaw(1, 1e3, index=dist.Uniform(-4, -1.5))
    found = ahb.evidence(ahb.fit(zoo.PointProcess(catalog, law, cut), seed=0))
    x, index = np.geomspace(1, 1e3, 4001), np.linspace(-4, -1.5, 201)
    shape = x ** (index[:, None] + 1)
    shape[:, [0, -1]] /= 2
    own = shape @ stats.norm.pdf(x[:, None], flux) / (shape @ stats.norm.cdf(x - 5))[:, None]
    # Under a log-uniform prior on its mean, a Poisson count n has probability 1 / (n × its range).
    expected = np.trapezoid(own.prod(axis=1), index) / 2.5 / (40 * np.log(1e11))
    assert found.log_z == pytest.approx(np.log(expected), abs=0.05)
