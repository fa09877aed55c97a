"""`Population` and `PointProcess`, against posteriors on grids and simulated truths."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_quantiles, flux_limited, grid_cdf, redshifts
from scipy import stats
from scipy.special import logsumexp, ndtr

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm import populations as pop
from astrohbm.selection import Efficiency, Injections, Threshold

LAW = pop.PowerLaw(1, 1e3)
X = np.geomspace(1, 1e3, 6001)
INDEX = np.linspace(-4.5, -1.2, 331)
FLAT = {"index": dist.Uniform(INDEX[0], INDEX[-1])}


def integrals(functions):
    """Return ∫ f g dx for each index of a normalised power law f, and each row g on X."""
    law = X ** (INDEX[:, None] + 1)
    law[:, [0, -1]] /= 2
    return law / law.sum(axis=1, keepdims=True) @ np.atleast_2d(functions).T


def check_index(fit, log_posterior):
    assert fit.converged, fit.problems
    assert_quantiles(
        fit["index"], grid_cdf(INDEX, np.exp(log_posterior - log_posterior.max())), 1000
    )


def within(fit, truth, sds=3.5):
    assert fit.converged, fit.problems
    for name, value in truth.items():
        assert np.all(np.abs(fit[name].mean(0) - value) < sds * fit[name].std(0)), name


@pytest.fixture(scope="module")
def faint():
    """A 3σ survey in which depths differ by a factor of 4, with its exact likelihood."""
    true, flux, err, drawn = flux_limited(1200, err=(0.5, 2))
    fit = ahb.fit(
        zoo.PointProcess(catalogs.Gaussian(flux, err), LAW, Threshold(3 * err, err), priors=FLAT),
        seed=0,
    )
    likelihood = stats.norm.pdf(X, flux[:, None], err[:, None])
    log_l = np.log(integrals(likelihood) / integrals(ndtr(X / err[:, None] - 3))).sum(axis=1)
    return fit, true, drawn, likelihood, log_l


def test_per_object_depths_match_the_exact_posterior_from_a_compressed_catalog(faint):
    fit, _, drawn, _, log_l = faint
    assert len(fit.model.catalog.summed[0].subsets[0].rows) < 200
    check_index(fit, log_l)
    within(fit, {"index": -2.5, "total": drawn})
    assert "faint bound" in fit.warnings[0]


def test_members_are_eddington_corrected(faint):
    fit, true, _, likelihood, log_l = faint
    members, weight = fit.members(prob=0.9), np.exp(log_l - logsumexp(log_l))
    for row in np.argsort(fit.model.catalog.observed)[[0, 300, 900, 1150]]:
        density = X ** INDEX[:, None] * likelihood[row]
        density = weight @ (density / np.trapezoid(density, X)[:, None])
        found = members[row]
        np.testing.assert_allclose(
            grid_cdf(X, density)([found["value_lo"], found["value_hi"]]), [0.05, 0.95], atol=0.005
        )
        assert found["value_mean"] == pytest.approx(
            np.trapezoid(X * density, X), abs=0.03 * found["value_sd"]
        )
    assert (
        abs(np.mean(members["value_mean"] - true))
        < 0.08
        < 0.4
        < np.mean(fit.model.catalog.observed - true)
    )


def test_members_come_the_same_in_pieces(faint, monkeypatch):
    whole = faint[0].members()
    monkeypatch.setattr(catalogs.surveys.survey, "PIECE", 500 * 108)
    pieces = faint[0].members()
    assert len(pieces) == 1200 and np.all(
        np.abs(pieces["value_lo"] - whole["value_lo"]) < 0.05 * whole["value_sd"]
    )


def test_predicted_densities(faint):
    fit = faint[0]
    power = fit["index"] + 1
    expected = fit["total"] * power * 5 ** fit["index"] / (1e3**power - 1)
    at, binned = fit.predict([5.0, 2e3]), fit.predict(edges=[4.99, 5.01])
    assert at["density_mean"][0] == pytest.approx(expected.mean(), abs=0.2 * expected.std())
    assert at["density_mean"][1] == 0 and binned["density_mean"][0] == pytest.approx(
        at["density_mean"][0], 1e-4
    )


@pytest.mark.slow
def test_surveys_share_a_rate_with_a_background_and_an_empty_field():
    _, deep, _, _ = flux_limited(25, 1)
    wide, false = flux_limited(12, 2, limit=20)[1], 3 + np.random.default_rng(0).exponential(1, 6)
    deep = np.concatenate([deep, false])
    rate = 6 * np.exp(3 - deep)
    model = zoo.PointProcess(
        {"deep": catalogs.Gaussian(deep, 1.0), "wide": catalogs.Exact(wide), "none": None},
        LAW,
        {
            "deep": Threshold(3),
            "wide": Efficiency(lambda x: 0.9 * (x > 20)),
            "none": Threshold(90, 5),
        },
        exposure=[1, 10, 30],
        background={"deep": rate},
        background_total={"deep": 6},
        priors=FLAT | {"total": dist.LogUniform(10, 1e3)},
    )
    fit, total = ahb.fit(model, seed=0), np.geomspace(10, 1e3, 400)[:, None]
    reach = integrals(ndtr(X - 3) + 9 * (X > 20) + 30 * ndtr((X - 90) / 5))[:, 0]
    signal = total[..., None] * integrals(stats.norm.pdf(X, deep[:, None]))
    law = (INDEX + 1) / (1e3 ** (INDEX + 1) - 1)
    log_l = (
        np.log(signal + rate).sum(-1)
        + 12 * np.log(total * law)
        + INDEX * np.log(wide).sum()
        - total * reach
    )
    check_index(fit, logsumexp(log_l, axis=0))
    weight = np.exp(log_l - logsumexp(log_l))
    assert_quantiles(np.log(fit["total"]), grid_cdf(np.log(total[:, 0]), weight.sum(axis=1)), 1000)
    real = np.tensordot(weight, signal / (signal + rate), 2)
    np.testing.assert_allclose(fit.members(site="deep")["prob"], real, atol=0.02)


def sampled(n, injections, seed):
    _, flux, _, _ = flux_limited(n, 0, limit=5)
    rng = np.random.default_rng(seed)
    true = stats.loguniform(1, 1e3).rvs(injections, rng)
    found = np.resize(true[rng.normal(true) > 5], int(0.7 * injections))  # one shape for every seed
    generated = np.searchsorted(np.cumsum(np.isin(true, found)), len(found)) + 1
    catalog = catalogs.Samples(rng.normal(flux[:, None], 1, (n, 400)), prior="flat")
    return flux, zoo.PointProcess(
        catalog, LAW, Injections(found, stats.loguniform(1, 1e3), generated), priors=FLAT
    )


def test_samples_with_injections_and_a_verdict_on_their_noise():
    flux, model = sampled(30, 40_000, 0)
    fit = ahb.fit(model, seed=0)
    check_index(
        fit, np.log(integrals(stats.norm.pdf(X, flux[:, None])) / integrals(ndtr(X - 5))).sum(1)
    )
    assert 0 < fit.monte_carlo_variance < 1 and "from the injections" in repr(fit)
    members = fit.members()
    np.testing.assert_allclose(
        members["value_hi"] - members["value_lo"], 2 * members["value_sd"], 0.25
    )
    with pytest.warns(ahb.ConvergenceWarning, match=r"about \d+ times as many injections"):
        assert not ahb.fit(sampled(30, 600, 0)[1], seed=0).converged


def test_the_reported_variance_matches_the_scatter_over_fresh_samples_and_injections():
    @jax.jit
    def evaluate(survey):
        block = survey.marginal(pop.PowerLaw(1, 1e3, index=-2.5))
        return block.log_prob_sum(survey.observed), sum(block.noise(survey.observed).values())

    log_l, variance = np.transpose(
        [evaluate(sampled(30, 6000, seed)[1].catalog) for seed in range(200)]
    )
    assert log_l.var() == pytest.approx(variance.mean(), rel=0.3)


def test_a_redshift_distribution_that_stacking_gets_wrong(tmp_path):
    grid, curves, edges, shares = redshifts(2000, 0)
    prior = 0.2 + grid * np.exp(-grid)
    fit = ahb.fit(
        zoo.Population(catalogs.Grid(grid, curves * prior, prior=prior), pop.Histogram(edges)),
        seed=0,
    )
    within(fit, {"fractions": shares})
    stacked = (curves / curves.sum(axis=1, keepdims=True)).mean(axis=0)
    assert shares[2] - stacked[20:30].sum() > 4 * fit["fractions"][:, 2].std()
    fit.save(tmp_path / "fit.nc")
    assert repr(ahb.load(tmp_path / "fit.nc").model) == repr(fit.model)


@pytest.mark.parametrize(
    ("catalog", "selection"),
    [
        (
            lambda v: catalogs.Gaussian(v + 6, np.resize([1, 2], len(v))),
            lambda n: Threshold(5, np.resize([1, 2], n)),
        ),
        (lambda v: catalogs.Gaussian(v + 2, 1.5, upper=v == 0), lambda n: None),
        (lambda v: catalogs.Poisson(v + 4, exposure=0.7, background=1), lambda n: Threshold(4)),
    ],
    ids=["depths", "limits", "counts"],
)
def test_simulated_objects_follow_the_cdf(catalog, selection):
    survey = catalogs.Survey(catalog(np.arange(4000) % 3), selection(4000))

    @jax.jit
    def simulate(survey):
        block = survey.marginal(pop.PowerLaw(1, 1e3, index=-2.0))
        value = block.sample(jax.random.key(0))
        return block.cdf(value), block.atom(value)

    cdf, atom = map(np.asarray, simulate(survey))
    assert (
        stats.kstest(cdf - atom * np.random.default_rng(0).random(4000), "uniform").pvalue > 0.003
    )


def test_a_closed_form_population_at_any_scale():
    rng = np.random.default_rng(0)
    value = rng.normal(5, np.hypot(2, 1), 40)
    small, large = (
        ahb.fit(zoo.Population(catalogs.Gaussian(value * s, s), pop.Normal()), seed=0)
        for s in (1e-15, 1e44)
    )
    for name in "mean", "sd":
        assert large[name].mean() / 1e44 == pytest.approx(small[name].mean() / 1e-15, abs=0.03)
    within(large, {"mean": 5e44, "sd": 2e44})


def recovery_cases():
    """Each gives a model of simulated data, and the truth."""
    rng, key = np.random.default_rng(0), jax.random.key(0)

    def draw(law, n=1500):
        return np.asarray(jax.jit(lambda: law.sample(key, (n,)))())

    def noisy(law, err, n=1500):
        return catalogs.Gaussian(rng.normal(draw(law, n), err), err)

    def schechter():
        catalog = noisy(pop.Schechter(0.5, index=-1.2, knee=20), 1.0, 8000)
        return zoo.PointProcess(catalog[catalog.observed > 3], pop.Schechter(0.5), Threshold(3)), {
            "index": -1.2,
            "knee": 20,
            "total": 8000,
        }

    def double_schechter():
        truth = {"index": -0.35, "index_steep": -1.5, "ratio": 0.2, "knee": 10.7}
        catalog = noisy(pop.DoubleSchechter(8, scale="log10", **truth), 0.1, 20_000)
        return zoo.PointProcess(
            catalog[catalog.observed > 8.5], pop.DoubleSchechter(8, scale="log10"), Threshold(8.5)
        ), truth

    def broken():
        truth = {"index_low": -1.0, "index_high": -3.0, "knee": 10.0}
        catalog = noisy(pop.BrokenPowerLaw(1, 1e3, **truth), 0.5, 30_000)
        return zoo.Population(catalog, pop.BrokenPowerLaw(1, 1e3)), truth

    def smoothly_broken():
        truth = {"index_low": -0.5, "index_high": -2.5, "knee": 10.0, "width": 0.3}
        catalog = catalogs.Gaussian(
            draw(pop.SmoothlyBrokenPowerLaw(0.1, 1e4, **truth)) * 10 ** rng.normal(0, 0.1, 1500),
            0.1,
            log=True,
        )
        return zoo.Population(catalog, pop.SmoothlyBrokenPowerLaw(0.1, 1e4)), truth

    def free_edge():
        catalog = noisy(pop.PowerLaw(5, 45, index=-1.3), 2.0, 400)
        return zoo.Population(catalog, pop.PowerLaw(5, dist.Uniform(20, 100))), {
            "index": -1.3,
            "high": 45,
        }

    def mixture():
        catalog = noisy(
            pop.Mixture([pop.Normal(0, 1), pop.Normal(4, 0.5)], weights=[0.7, 0.3]), 0.7, 600
        )
        truth = {"mean_0": 0, "mean_1": 4, "sd_0": 1, "sd_1": 0.5, "weights": [0.7, 0.3]}
        return zoo.Population(catalog, pop.Mixture([pop.Normal(), pop.Normal()])), truth

    def student():
        priors = {"df": 3.0, "loc": dist.Normal(0, 5), "scale": dist.HalfNormal(3)}
        catalog = catalogs.Gaussian(rng.normal(1 + rng.standard_t(3, 500), 1), 1.0)
        return zoo.Population(catalog, dist.StudentT, priors=priors), {"loc": 1, "scale": 1}

    def off_counts():
        noise = rng.gamma(9, 0.5, 300)
        counts = rng.poisson(draw(pop.LogNormal(0.7, 0.3), 300) + noise)
        catalog = catalogs.Poisson(counts, off_counts=rng.poisson(5 * noise), off_ratio=5)
        return zoo.Population(catalog, pop.LogNormal()), {
            "log10_mean": 0.7,
            "log10_sd": 0.3,
            "background_mean": 4.5,
        }

    def monotone():
        edges = np.linspace(0, 5, 9)
        truth = np.diff(stats.expon.cdf(edges)) / stats.expon.cdf(5)
        return zoo.Population(
            noisy(pop.Histogram(edges, fractions=truth), 0.4),
            pop.Histogram(edges, prior="decreasing"),
        ), {"fractions": truth}

    def smooth():
        edges = np.linspace(-3, 3, 21)
        truth = np.diff(ndtr(edges)) / (2 * ndtr(3) - 1)
        return zoo.Population(
            noisy(pop.Histogram(edges, fractions=truth), 0.5), pop.Histogram(edges, prior="smooth")
        ), {"fractions": truth}

    def product():
        law = pop.Product({"mass": pop.PowerLaw(1, 50, index=-2), "spin": pop.Gamma(2, 1)})
        cov = np.array([[0.3, 0.1], [0.1, 0.2]])
        catalog = catalogs.Gaussian(
            draw(law, 300) + rng.multivariate_normal([0, 0], cov, 300), cov=cov
        )
        free = pop.Product({"mass": pop.PowerLaw(1, 50), "spin": pop.Gamma()})
        return zoo.Population(catalog, free), {"mass_index": -2, "spin_mean": 2, "spin_sd": 1}

    def evolving():
        def law(index=None, knee=None, evolution=None):
            shape = pop.Schechter(high=-18, index=index, knee=knee, scale="mag")
            return pop.LuminosityFunction(
                shape, (0.05, 1), area=1, apparent=True, luminosity_evolution=evolution
            )

        true = draw(law(-1.1, -21.0, 2.0), 40_000)
        measured = rng.normal(true, [0, 0.1])
        catalog = catalogs.Gaussian(measured[measured[:, 1] < 22], [0, 0.1])
        model = zoo.PointProcess(catalog, law(), Threshold(22, keep="below", dimension=1))
        return model, {"index": -1.1, "knee": -21, "luminosity_evolution": 2, "total": 40_000}

    return [
        schechter,
        double_schechter,
        broken,
        smoothly_broken,
        free_edge,
        mixture,
        student,
        off_counts,
        monotone,
        smooth,
        product,
        evolving,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("case", range(12), ids=[case.__name__ for case in recovery_cases()])
def test_each_law_recovers_its_truth_and_serves_the_whole_workflow(case, tmp_path):
    model, truth = recovery_cases()[case]()
    fit = ahb.fit(model, seed=0)
    print(fit, fit.level)
    within(fit, truth, sds=4)
    members = fit.members()
    assert np.isfinite(members.as_array().tolist()).all()
    fit.plot().savefig(tmp_path / "plot.png")
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc", None if model.pure else model)
    np.testing.assert_allclose(
        loaded.predict(edges=[1, 2])["density_mean"], fit.predict(edges=[1, 2])["density_mean"]
    )


@pytest.mark.slow
def test_an_efficiency_that_ignores_the_noise_draws_a_warning():
    catalog = catalogs.Gaussian(flux_limited(400)[1], 1.0)
    right, wrong = (
        ahb.fit(zoo.Population(catalog, LAW, Efficiency(function)), seed=0)
        for function in (lambda x: ndtr(x - 3), lambda x: ndtr(10 * (x - 3)))
    )
    within(right, {"index": -2.5})
    assert "where the efficiency says" in str(wrong.warnings), wrong.warnings
    assert "efficiency" not in str(right.warnings)


def test_objects_that_the_efficiency_rules_out_fail_the_verdict():
    values = 1 + 9 * np.random.default_rng(0).random(200)
    model = zoo.Population(
        catalogs.Exact(values), pop.PowerLaw(1, 10), Efficiency([3, 6, 10], [1, 1])
    )
    with pytest.warns(ahb.ConvergenceWarning, match=f"{np.mean(values < 3):.1%} of the objects"):
        assert not ahb.fit(model, seed=0).converged


@pytest.mark.parametrize("err", [(0.01, 0.05), (0.5, 2)])
def test_a_compressed_histogram_has_the_likelihood_of_the_whole(err):
    rng, edges = np.random.default_rng(0), np.geomspace(1, 20, 9)
    err = rng.uniform(*err, 20_000)
    true = np.exp(rng.uniform(0, np.log(20), len(err)))
    value, law = rng.normal(true, err), pop.Histogram(edges)
    survey = catalogs.Survey(catalogs.Gaussian(value, err), population=law)
    assert len(survey.summed[0].subsets[0].rows) < len(err) / 2
    below = ndtr((edges[:, None] - value) / err)
    in_bins = np.diff(below, axis=0) / np.diff(edges)[:, None]
    total = jax.jit(lambda s, f: s.marginal(law.bind({"fractions": f})).log_prob_sum(s.observed))
    for fractions in rng.dirichlet(np.full(8, 300), 3):  # several posterior sd from the truth
        assert total(survey, fractions) == pytest.approx(
            np.log(fractions @ in_bins).sum(), abs=0.05
        )


def test_a_compressed_survey_has_the_likelihood_of_the_whole_across_the_posterior():
    _, flux, err, _ = flux_limited(50_000, err=(0.5, 2))
    survey = catalogs.Survey(catalogs.Gaussian(flux, err), Threshold(3 * err, err))

    @jax.jit
    def error(survey, index):
        block, finer = (survey.marginal(LAW.bind({"index": index})) for _ in range(2))
        finer.level = 1
        return block.log_prob_sum(survey.observed) - finer.log_prob(survey.observed).sum()

    assert len(survey.summed[0].subsets[0].rows) < 500
    assert np.ptp([error(survey, index) for index in (-2.53, -2.47)]) < 0.1  # ±4 posterior sd
