"""`zoo.Deconvolution` against SciPy, astropy, grids and the textbook latent model."""

import itertools
import math

import astropy.units as u
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table
from helpers import assert_covers, assert_quantiles, assert_same_posterior, grid_cdf, latent_draws
from scipy import optimize, special, stats

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm.catalogs.vectors import mixture
from astrohbm.catalogs.vectors.projected import Mixture
from astrohbm.zoo.deconvolution import DeconvolvedDensity, MixturePeaks
from astrohbm.zoo.deconvolution.ascent import Ascent

WEIGHTS = np.array([0.35, 0.65])
MEANS = np.array([[-3.0, 1.0, 0.0], [2.0, -1.0, 1.0]])
COVS = np.array(
    [[[1, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 0.6]], [[2, -0.6, 0], [-0.6, 1, 0], [0, 0, 1]]]
)
TRUTH = WEIGHTS, MEANS, COVS
PLANE = WEIGHTS, MEANS[:, :2], COVS[:, :2, :2]


def simulate(n, seed=0, truth=TRUTH, *, measured=None, blank=0.0, err=0.5):
    """Return a model's data arguments. `measured` is the number of random projections."""
    rng, (weights, means, covs) = np.random.default_rng(seed), truth
    which, size = rng.choice(len(weights), n, p=weights), means.shape[1]
    x = means[which, :, None] + np.linalg.cholesky(covs)[which] @ rng.normal(size=(n, size, 1))
    data = {"projection": rng.normal(size=(n, measured, size))} if measured else {}
    x, size = (data["projection"] @ x, measured) if measured else (x, size)
    root = err * rng.normal(size=(n, size, size + 2)) / np.sqrt(size + 2)
    x = (x + root @ rng.normal(size=(n, size + 2, 1)))[..., 0]
    x[rng.random(x.shape) < blank] = np.nan
    return data | {"x": x, "cov": root @ root.mT, "missing": "marginalise" if blank else None}


def by_hand(data, weights, means, covs):
    """Return each object's ln L, components' probabilities, and true values' mean and sd."""
    found = []
    for i, x in enumerate(data["x"]):
        has = ~np.isnan(x)
        matrix = (data["projection"][i] if "projection" in data else np.eye(len(x)))[has]
        total, offset = (
            matrix @ covs @ matrix.T + data["cov"][i][has][:, has],
            x[has] - means @ matrix.T,
        )
        terms = np.log(weights)
        if has.any():
            terms += [
                stats.multivariate_normal.logpdf(o, cov=t)
                for o, t in zip(offset, total, strict=True)
            ]
        share, gain = special.softmax(terms), covs @ matrix.T @ np.linalg.inv(total)
        true = means + (gain @ offset[..., None])[..., 0]
        within = np.diagonal(covs - gain @ matrix @ covs, axis1=1, axis2=2)
        sd = np.sqrt(share @ (within + (true - share @ true) ** 2))
        found.append((special.logsumexp(terms), share, share @ true, sd))
    return [np.array(column) for column in zip(*found, strict=True)]


def fixed(truth):
    return {
        "components": 2,
        "priors": dict(zip(["weights", "means", "covariances"], truth, strict=True)),
    }


@pytest.mark.parametrize("measured", [None, 2])
def test_likelihood_and_gradient_match_scipy(measured, monkeypatch):
    monkeypatch.setattr(mixture, "TERMS_AT_ONCE", 24)  # pieces that do not divide the rows
    data = simulate(41, measured=measured, blank=0.3)
    data["x"][0], data["x"][1] = np.nan, 80.0  # nothing measured, and far into the tail
    catalog = catalogs.NoisyVectors(**data)
    expected = by_hand(data, *TRUTH)[0]
    direction = np.array([0.1, -0.1]), MEANS[::-1] / 5, COVS[::-1] / 3

    @jax.jit
    def evaluate(truth):
        def total(*truth):
            return catalog.marginal(*truth).log_prob_sum(catalog.observed)

        return catalog.marginal(*truth).log_prob(catalog.observed), *jax.jvp(
            total, truth, direction
        )

    each, total, slope = evaluate(TRUTH)
    np.testing.assert_allclose(each, expected, rtol=1e-10, atol=1e-12)
    up, down = (
        by_hand(data, *(a + h * b for a, b in zip(TRUTH, direction, strict=True)))[0].sum()
        for h in (1e-5, -1e-5)
    )
    assert (total, slope) == pytest.approx((expected.sum(), (up - down) / 2e-5), rel=1e-7)
    density = DeconvolvedDensity(*TRUTH)
    np.testing.assert_allclose(density.log_prob(**data), expected, rtol=1e-10, atol=1e-12)


def test_members_and_predictions_match_gaussian_conditioning():
    data = simulate(40, measured=2, blank=0.2) | {"names": ["U", "V", "W"]}
    fit = ahb.fit(zoo.Deconvolution(**data, **fixed(TRUTH)), seed=0)
    new = simulate(40, 1, measured=2, blank=0.2)
    for table, given in (fit.members(), data), (fit.predict(**new), new):
        _, share, mean, sd = by_hand(given, *TRUTH)
        np.testing.assert_allclose(table["component_1"], share[:, 1], atol=1e-10)
        for i, name in enumerate("UVW"):
            np.testing.assert_allclose(table[f"{name}_mean"], mean[:, i], atol=1e-9)
            np.testing.assert_allclose(table[f"{name}_sd"], sd[:, i], atol=1e-9)
    with pytest.raises(ValueError, match="fitted through a projection"):
        fit.predict(new["x"])
    assert fit.plot(dimensions=["W", 0]).axes[0].get_xlabel() == "W"
    assert fit.plot(dimensions="V").axes[0].get_ylabel() == "density"


def test_the_cdf_is_uniform_on_independent_simulations_and_on_the_blocks_own():
    catalog = catalogs.NoisyVectors(**simulate(4000, measured=2, blank=0.2))

    @jax.jit
    def ranks(catalog):
        block = catalog.marginal(*TRUTH)
        return block.cdf(catalog.observed), block.cdf(block.sample(jax.random.key(0)))

    for found in ranks(catalog):
        assert stats.kstest(np.asarray(found)[sum(catalog.present) > 0], "uniform").pvalue > 0.01


def test_the_best_fit_is_the_maximum_of_scipys_likelihood():
    data = simulate(120, truth=PLANE, blank=0.15)
    best = zoo.Deconvolution(**data, components=2).best_fit()
    found = best.weights, best.means, best.covariances
    assert best.log_likelihood == pytest.approx(by_hand(data, *found)[0].sum(), abs=1e-8)
    i, j = np.tril_indices(2)

    def depth(p):
        root = np.zeros((2, 2, 2))
        root[:, i, j] = p[5:].reshape(2, 3)
        trial = DeconvolvedDensity(special.softmax([p[0], 0]), p[1:5].reshape(2, 2), root @ root.mT)
        return -trial.log_prob(**data).sum()

    start = np.hstack([0, PLANE[1].ravel(), np.linalg.cholesky(PLANE[2])[:, i, j].ravel()])
    assert best.log_likelihood == pytest.approx(-optimize.minimize(depth, start).fun, abs=1e-4)


def test_the_search_finds_a_faint_clump_inside_a_disc_and_halo():
    means = np.array([[0.0, 0.0], [0.0, 0.0], [1.0, 1.0]])
    covs = np.multiply.outer([1.0, 16.0, 0.05**2], np.eye(2))
    data = simulate(5000, truth=([0.69, 0.3, 0.01], means, covs), err=0.05)
    model = zoo.Deconvolution(**data)
    best = model.best_fit()
    assert model.components == 3 and model.component_probabilities[3] > 0.9
    assert (
        best.log_likelihood
        > DeconvolvedDensity([0.69, 0.3, 0.01], means, covs).log_prob(**data).sum()
    )
    np.testing.assert_allclose(best.means[2], 1, atol=0.05)
    shuffled = zoo.Deconvolution(data["x"][::-1], cov=data["cov"][::-1], components=3).best_fit()
    np.testing.assert_allclose(shuffled.weights, best.weights, atol=1e-4)


@pytest.mark.slow
def test_errors_of_mixed_sizes_are_not_taken_for_components():
    rng = np.random.default_rng(0)
    err = rng.choice([0.1, 3.0], 600)
    x = rng.normal(rng.normal(size=600), err)
    assert zoo.Deconvolution(x, x_err=err).components == 1
    assert zoo.Deconvolution(x, cov=err**2).components == 1
    assert zoo.Deconvolution(x).components == 2
    assert zoo.Deconvolution(x, max_components=1).components == 1
    plain, eager = (zoo.Deconvolution(x, x_err=err, concentration=c).peaks.numbers for c in (1, 3))
    assert eager[1] / eager[0] == pytest.approx(3 * plain[1] / plain[0])


def test_the_odds_on_one_or_two_components_match_a_sum_over_partitions():
    x = np.array([-2.9, -2.5, -2.2, -1.8, -1.6, -1.1, 0.9, 1.3, 1.8, 2.0, 2.4, 3.0])
    model = zoo.Deconvolution(x, x_err=0.3, max_components=2)
    width = 3 * x.std()
    mean, sd = np.meshgrid(np.linspace(-6, 6, 41), np.arange(0.1, 7, 0.2))
    log_prior = stats.norm.logpdf(mean, x.mean(), width) + stats.halfnorm.logpdf(sd, scale=width)
    terms = stats.norm.logpdf(x[:, None], mean.ravel(), np.hypot(sd, 0.3).ravel())
    groups = np.array(list(itertools.product([0, 1], repeat=len(x))))[1:]
    weight = np.exp(groups @ terms + log_prior.ravel()).sum(axis=1) * 0.06
    sizes = groups.sum(axis=1)
    weight *= special.gamma(sizes)
    share = stats.beta(sizes[:-1], 12 - sizes[:-1])
    counted = share.cdf(8.5 / 12) - share.cdf(3.5 / 12)  # a weight of fewer objects does not count
    two = (counted * weight[:-1]) @ weight[-2::-1] / 2  # each group with its complement
    chances = model.component_probabilities
    print(odds := math.log(chances[2] / chances[1]), exact := math.log(two / weight[-1]))
    assert odds == pytest.approx(exact, abs=0.3)


def test_the_search_climbs_the_programs_own_posterior():
    model = zoo.Deconvolution(**simulate(60), components=2)
    rows, frame = model.frame.standard_rows(model.catalog), model.frame
    density = jax.jit(lambda values: numpyro.infer.util.log_density(model, (), {}, values)[0])
    gaps = []
    for weights, scale in ([0.3, 0.7], np.eye(3)), ([0.6, 0.4], np.tri(3)):
        standard = Mixture(np.array(weights), MEANS / 3, scale @ COVS @ scale.T, 0)
        _, means, covs, _ = frame.restore(standard)
        sds = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
        factor = np.linalg.cholesky(covs) / sds[..., None]
        values = {"weights": standard.weight, "means": means, "sds": sds, "_corr_factor": factor}
        diagonal = np.diagonal(factor, axis1=1, axis2=2)
        jacobian = np.log(weights).sum() + np.log(sds).sum() + (np.log(diagonal) @ [2, 3, 4]).sum()
        gaps.append(Ascent(rows, standard).height - float(density(values)) - jacobian)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-8)


def test_draws_are_ordered_even_if_components_share_a_mean():
    covs = np.multiply.outer([1.0, 25.0], np.eye(2))
    model = zoo.Deconvolution(**simulate(300, truth=(WEIGHTS, 0 * PLANE[1], covs)), components=2)
    best, rng = model.best_fit(), np.random.default_rng(0)
    order = rng.permuted(np.tile([0, 1], (50, 1)), axis=1)
    draws = {"weights": best.weights[order], "covariances": best.covariances[order]}
    found = model.relabel(draws | {"means": rng.normal(0, 0.2, (50, 2, 2))})
    np.testing.assert_array_equal(found["weights"], np.tile(best.weights, (50, 1)))


def test_priors_that_differ_between_components_set_their_order():
    data = simulate(100, truth=PLANE)
    backwards = dist.Normal(PLANE[1][::-1], 0.5)
    model = zoo.Deconvolution(**data, components=2, priors={"means": backwards})
    assert not model.exchangeable and model.guesses["means"][0, 0] > 0
    shared = {"means": dist.Normal(PLANE[1][0], 9), "covariances": np.eye(2)}
    assert zoo.Deconvolution(**data, components=2, priors=shared).exchangeable
    with pytest.raises(ValueError, match="need components="):
        zoo.Deconvolution(**data, priors={"means": backwards})


def test_the_density_evaluates_samples_and_conditions_like_a_grid():
    draws = [
        np.array(pair) for pair in zip(PLANE, ([0.8, 0.2], PLANE[1] + 1, 2 * PLANE[2]), strict=True)
    ]
    density = DeconvolvedDensity(*draws, names=["a", "b"], units=[u.km, None])
    line = np.linspace(-14, 14, 281)
    grid = np.stack(np.meshgrid(line, line, indexing="ij"), axis=-1)
    parts = zip(draws[0].ravel(), draws[1].reshape(-1, 2), draws[2].reshape(-1, 2, 2), strict=True)
    joint = sum(w / 2 * stats.multivariate_normal.pdf(grid, m, c) for w, m, c in parts)
    each = np.exp(density.log_prob(grid.reshape(-1, 2), each_draw=True))
    np.testing.assert_allclose(each.mean(axis=0), joint.ravel(), rtol=1e-9)
    assert density.log_prob([0, 0]) == pytest.approx(np.log(joint[140, 140]))
    marginal = np.exp(density.marginal("b").log_prob(line))
    np.testing.assert_allclose(marginal, joint.sum(axis=0) / 10, atol=1e-8)
    blurred = stats.norm.pdf(line, -1, 0.7) @ joint
    for err, expected in (None, joint[130]), ({0: 700 * u.m}, blurred):
        given = density.condition({"a": -1000 * u.m}, err)
        expected = 10 * expected / expected.sum()
        np.testing.assert_allclose(np.exp(given.log_prob(line)), expected, atol=1e-8)
        assert given.mean == pytest.approx(expected @ line / 10)
        assert stats.kstest(given.sample(4000, 0)[:, 0], grid_cdf(line, expected)).pvalue > 0.01
    np.testing.assert_allclose(np.cov(density.sample(10**5, 0).T), density.cov, rtol=0.03)
    for values, message in ({"c": 1}, "Valid names: a, b"), ({"a": 1, "b": 1}, "Leave a dimension"):
        with pytest.raises(ValueError, match=message):
            density.condition(values)


def test_velocity_projection_matches_astropy():
    rng = np.random.default_rng(0)
    ra, dec, parallax = (
        np.array([0, 67, 200, 359.9]),
        np.array([90, 16, -50, -90]),
        rng.uniform(1, 20, 4),
    )
    motion = rng.normal(0, 30, (3, 4))
    stars = SkyCoord(
        *(ra * u.deg, dec * u.deg, 1000 / parallax * u.pc),
        pm_ra_cosdec=motion[0] * u.mas / u.yr,
        pm_dec=motion[1] * u.mas / u.yr,
        radial_velocity=motion[2] * u.km / u.s,
    )
    velocity = stars.galactic.velocity.d_xyz.to_value("km/s").T
    matrix = catalogs.velocity_projection(
        (ra * u.deg).to("rad"), dec, parallax=parallax, radial=True
    )
    np.testing.assert_allclose((matrix @ velocity[..., None])[..., 0], motion.T, atol=1e-6)
    with pytest.raises(ValueError, match="must be positive"):
        catalogs.velocity_projection(ra, dec, parallax=-parallax)


def test_tables_units_and_extreme_scales_give_the_same_fit():
    x = simulate(80, truth=PLANE)["x"]
    x[3, 1], scale = np.nan, np.array([1e44, 1e-15])
    plain = zoo.Deconvolution(x, x_err=[0.3, 0.4], components=2, missing="marginalize").best_fit()
    table = Table({"L": (x[:, 0] * 1e44).astype(">f8") * u.W, "e_L": np.full(80, 3e40) * u.kW})
    table["f"] = MaskedColumn(np.nan_to_num(x[:, 1] * 1e-15, nan=-99), mask=np.isnan(x[:, 1]))
    table["e_f"] = np.where(np.isnan(x[:, 1]), -99, 4e-16)
    given = {"x": ["L", "f"], "x_err": ["e_L", "e_f"], "data": table, "components": 2}
    model = zoo.Deconvolution(**given, missing="marginalise")
    np.testing.assert_allclose(model.best_fit().means, plain.means * scale, rtol=1e-6)
    assert model.catalog.member_unit("L") == u.W and "row 3" in model.catalog.columns.notes[0]
    with pytest.raises(ValueError, match=r"'f' must not be masked.*row 3.*marginalise"):
        zoo.Deconvolution(**given)
    assert zoo.Deconvolution(**given, missing="drop").catalog.columns.dropped.tolist() == [3]


X, COV = (simulate(30, truth=PLANE)[name] for name in ("x", "cov"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"cov": np.where(np.arange(30)[:, None, None] == 7, [[1, 2], [2, 1]], COV)},
            "semi.*row 7",
        ),
        ({"cov": np.where(np.arange(30)[:, None, None] == 7, np.nan, COV)}, "NaN.*row 7"),
        ({"cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"cov": X**2}, "as x_err"),
        ({"cov": COV, "x_err": 1}, "not both"),
        ({"x_err": -1}, "must not be negative"),
        ({"x_err": np.ones((29, 2))}, "x has 30, x_err has 29"),
        ({"x": X.T}, "limit is 12"),
        ({"x": X[:2]}, "cannot show a spread"),
        ({"x": X[:0]}, "no rows"),
        ({"x": X * [1, 0]}, "no spread and no errors"),
        ({"x": X[:, [0, 0]]}, "exactly on a line"),
        ({"x": np.where(np.arange(30) < 9, -99, X[:, 0])}, "placeholders"),
        ({"x": X * [1, np.nan], "missing": "marginalise"}, "No object measures x1"),
        ({"projection": np.ones((30, 3, 2))}, r"needs \(30, 2, D\)"),
        ({"projection": np.ones((2, 2))}, "depend on each other"),
        ({"projection": [[1, 0, 0], [0, 1, 1]]}, "a combination of x1, x2"),
        ({"names": ["a", "a"]}, "the names are"),
        ({"components": 31}, "from 1 to 30"),
        ({"components": 2, "concentration": 1}, "leave out either"),
        ({"concentration": 0}, "positive number"),
        ({"missing": "ignore"}, "marginalise"),
        ({"components": 2, "priors": {"mean": 0}}, "Did you mean 'means'"),
        ({"components": 2, "priors": {"weights": [0.5, 0.6]}}, "sum to 1"),
        ({"components": 2, "priors": {"weights": dist.Uniform()}}, "Dirichlet"),
        ({"components": 2, "priors": {"covariances": [[1, 2], [2, 1]]}}, "semi-definite"),
        ({"components": 2, "priors": {"covariances": np.eye(2), "sds": 1}}, "not both"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        zoo.Deconvolution(**{"x": X} | given)


@pytest.mark.slow
def test_a_peak_that_no_chain_visits_fails_the_verdict():
    # Two components for three like clumps: the middle one may join either neighbour.
    clump = stats.norm.ppf(np.arange(0.5, 150) / 150)
    model = zoo.Deconvolution(
        np.concatenate([clump - 9, clump, clump + 9]), x_err=0.3, components=2
    )
    assert isinstance(model.peaks, MixturePeaks) and model.peaks.shares[1] > 0.3
    with pytest.warns(ahb.ConvergenceWarning, match="about 50% of the posterior"):
        ahb.fit(model, seed=0)


@pytest.mark.slow
def test_a_spread_hidden_by_the_errors_has_the_tails_of_a_grid():
    rng = np.random.default_rng(0)
    err = rng.uniform(0.5, 2, 12)
    x = rng.normal(5, err)
    fit = ahb.fit(zoo.Deconvolution(x, x_err=err, components=1), seed=0, ess=4000)
    centre, width = fit.model.priors["means"].parameters
    mean, sd = np.linspace(0, 10, 400), np.linspace(0, 6, 600)[:, None]
    log_p = stats.norm.logpdf(x, mean[:, None], np.hypot(sd[..., None], err)).sum(axis=-1)
    joint = np.exp(log_p - ((mean - centre) ** 2 + sd**2) / width**2 / 2)
    assert fit.converged
    assert_quantiles(fit["sds"].ravel(), grid_cdf(sd[:, 0], joint.sum(axis=1)), 2000)
    assert_quantiles(fit["means"].ravel(), grid_cdf(mean, joint.sum(axis=0)), 2000)


@pytest.mark.slow
def test_agrees_with_the_latent_model():
    data = simulate(80, truth=(WEIGHTS, 2 * PLANE[1], PLANE[2]))
    fit = ahb.fit(zoo.Deconvolution(**data, components=2), seed=0, ess=2000)
    centre, width = fit.model.priors["means"].parameters

    def latent():
        weights = numpyro.sample("weights", dist.Dirichlet(np.ones(2)))
        with numpyro.plate("component", 2):
            means = numpyro.sample("means", dist.Normal(centre, width).to_event())
            sds = numpyro.sample("sds", dist.HalfNormal(width).to_event())
            root = sds[..., None] * numpyro.sample("_corr_factor", dist.LKJCholesky(2))
        parts = dist.MultivariateNormal(means, scale_tril=root)
        with numpyro.plate("object", 80):
            true = numpyro.sample("true", dist.MixtureSameFamily(dist.Categorical(weights), parts))
        offset = data["x"] - true
        numpyro.factor(
            "x", -(offset[:, None] * np.linalg.inv(data["cov"]) * offset[..., None]).sum() / 2
        )

    assert_same_posterior(fit, latent_draws(latent, fit.model.guesses | {"true": data["x"]}))


@pytest.mark.slow
def test_intervals_cover_with_projections_and_blanks():
    ranks, chosen = [], []
    for seed in range(60):
        model = zoo.Deconvolution(
            **simulate(400, seed, PLANE, measured=2, blank=0.3), max_components=3
        )
        chosen.append(model.components)
        if model.components == 2:
            fit = ahb.fit(model, seed=seed, ess=400)
            assert fit.converged
            below = [
                (fit[n] < t).mean(axis=0)
                for n, t in zip(fixed(PLANE)["priors"], PLANE, strict=True)
            ]
            ranks.append(
                np.hstack(
                    [below[0][0], below[1].ravel(), below[2][:, [0, 1, 1], [0, 0, 1]].ravel()]
                )
            )
    distance = np.abs(np.array(ranks) - 0.5)
    print(np.bincount(chosen), (distance < 0.683 / 2).mean(), (distance < 0.475).mean())
    assert len(ranks) >= 57
    for column in np.transpose(ranks):
        assert_covers(column)


def from_the_process(n, err):
    """Yield mixtures of one or two components from the default priors of data with unit spread."""
    rng, size, reach = np.random.default_rng(0), 200_000, special.logit(1 - 3.5 / n)
    first = special.expit(rng.uniform(-reach, reach, size))  # a density ∝ 1 / (w₁ w₂)
    first[rng.random(size) < 1 / (1 + reach)] = 1.0
    weights, (means, sds) = np.column_stack([first, 1 - first]), rng.normal(0, 3, (2, size, 2))
    centre = np.vecdot(weights, means)
    spread = np.sqrt(np.vecdot(weights, means**2 + sds**2) - centre**2 + err**2)
    for i in np.flatnonzero((np.abs(centre) < 0.3) & (np.abs(spread - 1) < 0.15)):
        yield weights[i], means[i, :, None], sds[i, :, None, None] ** 2


def tempered_odds(x, variance, rng, count=1200):
    """Return the ln odds on two components, by tempering, against one on a grid."""
    centre, width, reach = x.mean(), 3 * x.std(), special.logit(1 - 3.5 / len(x))

    def like(mean, sd):
        total = variance + sd[:, None] ** 2
        return np.exp(np.maximum(-((x - mean[:, None]) ** 2) / total / 2, -300)) / np.sqrt(total)

    def log_like(p):  # the smaller weight's logit, then each mean and sd in the priors' units
        weight, (first, second) = special.expit(p[:, :1]), width * p[:, 1:].T.reshape(2, 2, -1)
        both = weight * like(centre + first[0], first[1])
        return np.log(both + (1 - weight) * like(centre + second[0], second[1])).sum(axis=1)

    p = np.column_stack([rng.uniform(-reach, 0, count), rng.normal(size=(count, 4))])
    height, two = log_like(p), np.log(reach)
    for before, heat in itertools.pairwise([0, *np.geomspace(0.003, 1, 14)]):
        two += special.logsumexp(gain := (heat - before) * height) - np.log(count)
        kept = special.softmax(gain).cumsum().searchsorted((np.arange(count) + 0.5) / count)
        p, height = p[kept], height[kept]
        for _ in range(8):
            p[:, 2::2] = np.abs(p[:, 2::2])
            stride = rng.choice([0.15, 0.4, 0.9], (count, 1)) * (rng.random(p.shape) < 0.7)
            new = p + stride * (rng.permutation(p) - rng.permutation(p))
            allowed = (np.abs(new[:, 0] + reach / 2) < reach / 2) & (new[:, 2::2] > 0).all(axis=1)
            reached = np.full(count, -np.inf)
            reached[allowed] = log_like(new[allowed])
            gain = heat * (reached - height) + (p**2 - new**2)[:, 1:].sum(axis=1) / 2
            moved = gain > -rng.exponential(size=count)
            p[moved], height[moved] = new[moved], reached[moved]
    mean, sd = np.mgrid[-0.2:0.2:0.005, 0.15:0.5:0.005].reshape(2, -1)
    one = np.log(like(centre + width * mean, width * sd)).sum(axis=1) - (mean**2 + sd**2) / 2
    return two - special.logsumexp(one, b=0.005**2 / np.pi)


@pytest.mark.slow
def test_close_odds_include_a_weak_component_far_from_any_peak():
    errors, rng = [], np.random.default_rng(0)
    for seed, truth in enumerate(from_the_process(100, 0.3)):
        data = simulate(100, seed, truth, err=0.3)
        one, two = zoo.Deconvolution(**data, max_components=2).peaks.numbers
        if max(one, two) < 0.8:
            exact = tempered_odds(data["x"].ravel(), data["cov"].ravel(), rng)
            errors.append(np.log(two / one) - exact)
        if len(errors) == 12:
            break
    print(f"ln odds off by {np.mean(errors):+.2f}, with an sd of {np.std(errors):.2f}")
    assert abs(np.mean(errors)) < 0.3 and np.abs(errors).max() < 1


@pytest.mark.slow
def test_the_density_covers_when_the_number_of_components_is_in_doubt():
    ranks, x = [], np.linspace(-3, 3, 13)
    for seed, truth in enumerate(from_the_process(100, 0.3)):
        model = zoo.Deconvolution(**simulate(100, seed, truth, err=0.3), max_components=2)
        if model.peaks.numbers.max() < 0.8:
            fit = ahb.fit(model, seed=seed, ess=400)
            assert any("density() allows for that" in warning for warning in fit.warnings)
            both = (
                model.density(fit, draws=1000),
                DeconvolvedDensity(*map(fit.__getitem__, fixed(truth)["priors"])),
            )
            true = DeconvolvedDensity(*truth).log_prob(x)
            ranks.append([(one.log_prob(x, each_draw=True) < true).mean(axis=0) for one in both])
        if len(ranks) == 50:
            break
    covered = np.array(
        [np.mean(np.abs(np.array(ranks) - 0.5) < p / 2, (0, 2)) for p in (0.683, 0.95)]
    )
    print(f"Of {seed + 1} catalogs, with and without the other number:", covered.T)
    for column in np.array(ranks)[:, 0].T:
        assert_covers(column)
    assert len(ranks) == 50 and covered[1, 0] > covered[1, 1]


@pytest.mark.slow
def test_a_large_catalog_is_summed_from_its_expansion():
    data = simulate(60_000, truth=PLANE, blank=0.1)
    fit = ahb.fit(model := zoo.Deconvolution(**data, components=2), seed=0)
    assert fit.converged and fit.level == 0 and len(model.catalog.expansion.weight) < 10_000

    @jax.jit
    def totals(catalog, *mixture):
        block = catalog.marginal(*mixture)
        return block.log_prob_sum(catalog.observed), block.log_prob(catalog.observed).sum()

    draws = list(zip(*(fit[name][::50] for name in fixed(PLANE)["priors"]), strict=True))
    few, whole = np.transpose([totals(model.catalog, *draw) for draw in draws])
    assert 1e-6 < np.abs(few - whole).max() < 0.05
    swapped = totals(model.catalog, *(part[::-1] for part in draws[0]))
    assert swapped[0] == pytest.approx(few[0], abs=1e-7)
    few, whole = np.array(totals(model.catalog, PLANE[0], PLANE[1] + 0.3, PLANE[2]))
    assert few == pytest.approx(whole, abs=1e-6)  # far from the peak, every object counts
    assert len(fit.members()) == 60_000


@pytest.mark.slow
def test_an_expansion_gives_the_whole_catalogs_posterior_or_gives_way_to_it():
    model = zoo.Deconvolution(**simulate(20_000, truth=PLANE), components=2)
    quick = ahb.fit(model, seed=0, ess=10_000)
    few = model.catalog.expansion
    # A slope that would move the posterior by about 1 sd must be noticed.
    model.catalog.expansion = few._replace(slope=few.slope + np.diag(few.information) ** 0.5 / 3)
    whole = ahb.fit(model, seed=1, ess=10_000)
    assert quick.converged and whole.converged and (quick.level, whole.level) == (0, 1)
    for name in "weights", "means", "covariances":
        ours, theirs = (fit[name].reshape(len(fit[name]), -1).T for fit in (quick, whole))
        for draws, reference in zip(ours, theirs, strict=True):
            cdf = stats.ecdf(reference).cdf.evaluate
            assert_quantiles(draws, cdf, 5000, (0.002, 0.025, 0.16, 0.5, 0.84, 0.975, 0.998))


@pytest.mark.slow
def test_the_evidence_counts_both_orders_and_confirms_the_odds():
    data = simulate(200, truth=PLANE)
    chooser, log_z = zoo.Deconvolution(**data, max_components=2), []
    centre, width = chooser.priors["means"].parameters
    priors = {"means": dist.Normal(centre, width), "sds": dist.HalfNormal(width)}
    for k in 1, 2:
        fit = ahb.fit(zoo.Deconvolution(**data, components=k, priors=priors), seed=0)
        process = np.mean(1 / fit["weights"].prod(axis=1)) / math.factorial(k) / math.gamma(k)
        log_z.append(ahb.evidence(fit).log_z + np.log(process))
    odds = np.log(chooser.peaks.numbers[1] / chooser.peaks.numbers[0])
    print(odds, log_z[1] - log_z[0])
    assert odds == pytest.approx(log_z[1] - log_z[0], abs=0.25)


def hipparcos(real_data):
    """Tangential velocities. The file has no proper-motion errors, so 1 mas/yr stands for them."""
    stars = ahb.read_table(real_data / "stars/HIP.tab.gz")
    per_mas = 4.74047 / np.asarray(stars["Plx"])[:, None]
    x = np.column_stack([stars["pmRA"], stars["pmDE"]]) * per_mas
    stretch = x * np.asarray(stars["e_Plx"] / stars["Plx"])[:, None]
    cov = stretch[:, None] * stretch[..., None] + per_mas[..., None] ** 2 * np.eye(2)
    projection = catalogs.velocity_projection(stars["RA"], stars["Dec"])
    return stars, {"x": x, "cov": cov, "projection": projection, "names": ["U", "V", "W"]}


def test_the_hyades_emerge_from_proper_motions_alone(real_data):
    stars, data = hipparcos(real_data)
    best = zoo.Deconvolution(**data, components=3).best_fit()
    k = np.linalg.det(best.covariances).argmin()
    # The convergent point, by clipped least squares on the stars in that part of the sky.
    near = chosen = np.hypot(stars["RA"] - 67, stars["Dec"] - 16) < 10
    for _ in range(10):
        matrix, x = data["projection"][chosen].reshape(-1, 3), data["x"][chosen].ravel()
        velocity = np.linalg.lstsq(matrix, x)[0]
        off = np.linalg.norm(data["x"] - data["projection"] @ velocity, axis=1)
        chosen = near & (off < 2.5 * np.median(off[chosen]))
    print(
        best.weights,
        best.means,
        np.sqrt(np.diagonal(best.covariances, 0, 1, 2)),
        velocity,
        chosen.sum(),
    )
    assert (
        np.linalg.norm(best.means[k] - velocity) < 3 and best.weights[k] * len(stars) > chosen.sum()
    )


@pytest.mark.slow
def test_own_priors_blanks_and_units_survive_a_fit_and_a_file(tmp_path):
    data = simulate(200, truth=PLANE, blank=0.1)
    table = Table(data["x"], names=["$a", "b"], units=["km/s"] * 2)
    given = {"x": table, "cov": data["cov"], "missing": "marginalise", "components": 2}
    priors = {"means": dist.Uniform(-20, 20), "covariances": PLANE[2][::-1]}
    fit = ahb.fit(zoo.Deconvolution(**given, priors=priors), seed=0)
    assert fit.converged and fit.units["covariances"] == "(km / s)2"
    np.testing.assert_allclose(fit["means"].mean(axis=0), PLANE[1][::-1], atol=0.4)
    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and loaded.members()["$a_mean"].unit == "km/s"
    there = loaded.model.density(loaded).log_prob([-3000, 1000] * u.m / u.s)
    assert there == pytest.approx(fit.model.density(fit).log_prob([-3, 1]))
    loaded.plot().canvas.draw()
    model = zoo.Deconvolution(**given, priors={"covariances": dist.Wishart(3, np.eye(2))})
    peak = ahb.fit(model, method="map", seed=0)
    np.testing.assert_allclose(peak["means"][0], model.best_fit().means, atol=0.05)
