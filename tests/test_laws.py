"""Population laws, and their integrals against each kind of likelihood, checked with SciPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

from astrohbm import catalogs
from astrohbm import populations as pop
from astrohbm.selection import Efficiency, Injections, Threshold

EDGES, SHARES = np.array([0.1, 1, 2.5, 8, 60]), np.array([0.5, 0.3, 0.15, 0.05])


def luminosity(m):
    return 10 ** (-0.4 * (m - 3))


# Each is a law, its density up to a constant, and its bounds and bends in order.
LAWS = {
    "steep": (pop.PowerLaw(1e-3, 1e3, index=-2.5), lambda x: x**-2.5, [1e-3, 1e3]),
    "broken": (
        pop.BrokenPowerLaw(0.1, 1e3, index_low=-0.5, index_high=-3, knee=4),
        lambda x: (x / 4) ** (-0.5 if x < 4 else -3),
        [0.1, 4, 1e3],
    ),
    "smoothly broken": (
        pop.SmoothlyBrokenPowerLaw(0.1, 1e3, index_low=-1, index_high=-3, knee=4, width=0.2),
        lambda x: (1 + (x / 4) ** 5) ** -0.4 / x,
        [0.1, 4, 1e3],
    ),
    "Schechter": (
        pop.Schechter(0.01, index=-1.4, knee=6),
        lambda x: x**-1.4 * np.exp(-x / 6),
        [0.01, 600],
    ),
    "double Schechter": (
        pop.DoubleSchechter(0.05, index=-0.3, index_steep=-1.6, ratio=0.2, knee=6),
        lambda x: ((x / 6) ** -0.3 + 0.2 * (x / 6) ** -1.6) * np.exp(-x / 6),
        [0.05, 600],
    ),
    "Schechter in magnitudes": (
        pop.Schechter(high=45, index=-0.95, knee=3, scale="mag"),
        lambda m: luminosity(m) ** 0.05 * np.exp(-luminosity(m)),
        [-4, 45],
    ),
    "double power law": (
        pop.DoublePowerLaw(-9, 45, index_low=-1.1, index_high=-3, knee=3, scale="mag"),
        lambda m: 1 / (luminosity(m) ** 0.1 + luminosity(m) ** 2),
        [-9, 45],
    ),
    "normal": (pop.Normal(4, 6), stats.norm(4, 6).pdf, [-100, 100]),
    "log-normal": (pop.LogNormal(0.5, 0.4), stats.lognorm(0.921034, 0, 10**0.5).pdf, [1e-5, 1e6]),
    "gamma": (pop.Gamma(3, 5), stats.gamma(0.36, scale=25 / 3).pdf, [1e-30, 600]),
    "Student": (pop.FromNumPyro(dist.StudentT(3, 2, 0.3)), stats.t(3, 2, 0.3).pdf, [-1e4, 2, 1e4]),
    "mixture": (
        pop.Mixture([pop.PowerLaw(0.5, 50, index=-2), pop.Normal(6, 0.05)], weights=[0.9, 0.1]),
        lambda x: 0.9 * x**-2 / 1.98 + 0.1 * stats.norm.pdf(x, 6, 0.05),
        [0.5, 5.5, 6, 6.5, 50],
    ),
    "histogram": (
        pop.Histogram(EDGES, fractions=SHARES, log=True),
        lambda x: (SHARES / np.diff(np.log(EDGES)))[np.searchsorted(EDGES[1:-1], x)] / x,
        EDGES,
    ),
    "custom": (
        pop.Custom(
            lambda x, cut: jnp.where(x < cut, 0, -2) - x / 9, -3, 50, breaks=["cut"], cut=3.3
        ),
        lambda x: np.exp(-2 * (x >= 3.3) - x / 9),
        [-3, 3.3, 50],
    ),
}
VALUE, ERR = np.array([-2.0, 0.7, 3.0, 4.1, 6.2, 40.0]), np.array([1.0, 0.5, 1.0, 0.01, 0.3, 1.0])


def quad(function, bends, near=()):
    low, high = bends[0], bends[-1]
    decades = 10.0 ** np.arange(-30, 7)
    points = np.unique(np.clip([*bends, *near, *decades, *-decades[30:]], low, high))
    pieces = itertools.pairwise(points)
    return sum(integrate.quad(function, a, b, epsabs=0, epsrel=1e-9)[0] for a, b in pieces)


def log_prob(survey, law, level=1, **options):
    def evaluate(survey, law):
        block = survey.marginal(law, **options)
        block.level = level
        return block.log_prob(survey.observed)

    return np.asarray(jax.jit(evaluate)(survey, law))


def reference(name, likelihoods, centres, widths, efficiency=lambda x: 1.0):
    _, density, bends = LAWS[name]
    found = [
        quad(lambda x, like=like: density(x) * like(x), bends, centre + width * np.arange(-8, 9, 4))
        for like, centre, width in zip(likelihoods, centres, widths, strict=True)
    ]
    return np.log(found) - np.log(quad(lambda x: density(x) * efficiency(x), bends, [2, 3, 5]))


def normal(value, err):
    return lambda x: np.exp(-0.5 * ((x - value) / err) ** 2) / err / np.sqrt(2 * np.pi)


@pytest.mark.parametrize("name", LAWS)
def test_gaussian_errors(name):
    expected = reference(name, map(normal, VALUE, ERR), VALUE, ERR)
    found = log_prob(catalogs.Survey(catalogs.Gaussian(VALUE, ERR)), LAWS[name][0])
    np.testing.assert_allclose(found, expected, atol=3e-5)


@pytest.mark.parametrize("name", ["steep", "Schechter in magnitudes", "mixture", "histogram"])
def test_a_law_is_a_normalised_distribution_that_can_be_sampled(name):
    law, density, bends = LAWS[name]
    x, total = np.array([0.7, 3.0, 6.02]), quad(density, bends)
    found, drawn = jax.jit(lambda: (law.log_prob(x), law.sample(jax.random.key(0), (40_000,))))()
    np.testing.assert_allclose(found, np.log([density(v) / total for v in x]), atol=1e-7)
    for share in 0.01, 0.3, 0.9, 0.999:
        below = quad(
            density,
            [*(b for b in bends if b < np.quantile(drawn, share)), np.quantile(drawn, share)],
        )
        assert below / total == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 40_000))


@pytest.mark.parametrize("offset", [0, 1e-9, -1e-9, 1e-3])
def test_power_law_normalisation_at_an_index_of_minus_one(offset):
    value, slope = jax.value_and_grad(lambda a: pop.PowerLaw(1, 10, index=a).log_norm())(
        offset - 1.0
    )
    assert value == pytest.approx(0.834032 + 1.151293 * offset, abs=1e-6)
    assert slope == pytest.approx(1.151293, abs=1e-6 + abs(offset))


def test_schechter_normalisation_through_the_poles_of_gamma():
    norm = jax.jit(
        jax.value_and_grad(lambda a: jnp.exp(pop.Schechter(0.5, index=a - 1, knee=1).log_norm()))
    )
    for a, expected in (0.0, 0.5597736), (-1.0, 0.6532877), (-1.2, 0.6875956), (-2.0, 0.8864175):
        value, slope = norm(a)
        assert value == pytest.approx(expected, abs=1e-7)
        assert slope == pytest.approx(float(norm(a + 1e-5)[0] - norm(a - 1e-5)[0]) / 2e-5, abs=1e-7)


def test_moving_bounds_and_knees_have_the_right_gradient():
    survey = catalogs.Survey(catalogs.Gaussian(VALUE, ERR + 0.1))

    def total(p):
        law = pop.BrokenPowerLaw(p[0], p[1], index_low=p[2], index_high=-3.0, knee=p[3])
        return survey.marginal(law).log_prob(survey.observed).sum()

    at, steps, both = (
        np.array([0.4, 39.0, -1.0, 4.0]),
        1e-6 * np.eye(4),
        jax.jit(jax.value_and_grad(total)),
    )
    numeric = [(both(at + step)[0] - both(at - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(both(at)[1], numeric, rtol=1e-4)


GRID = np.linspace(0, 12, 49)
CURVES = np.array([normal(2, 1)(GRID) + 0.3 * normal(8, 0.4)(GRID), np.exp(-GRID / 3)])


def mixed_catalog():
    """One object of each kind, with its likelihood and where that lies."""
    parts = [
        catalogs.Gaussian(
            [3.0, 5.0, 2.0, 4.0], [1, 0.5, 0, 1], upper=[1, 0, 1, 0], lower=[0, 1, 0, 0]
        ),
        catalogs.Gaussian([7.0], 0.3, log=True),
        catalogs.Poisson([0, 7, 300], exposure=[2, 1.5, 10], background=[0.5, 4, 0]),
        catalogs.Grid(GRID, CURVES * stats.expon(0, 5).pdf(GRID), prior=dist.Exponential(0.2)),
    ]
    likelihoods = [
        (stats.norm(3, 1).sf, 3, 1),
        (stats.norm(5, 0.5).cdf, 5, 1),
        (lambda x: 1.0 * (x < 2), 2, 1),
        (normal(4, 1), 4, 1),
        (lambda x: stats.lognorm.pdf(7, 0.3 * np.log(10), 0, x), 7, 1),
        (lambda x: stats.poisson.pmf(0, 2 * x + 0.5), 0, 1),
        (lambda x: stats.poisson.pmf(7, 1.5 * x + 4), 2, 1),
        (lambda x: stats.poisson.pmf(300, 10 * x), 30, 2),
        *((lambda x, curve=curve: np.interp(x, GRID, curve, 0, 0), 4, 1) for curve in CURVES),
    ]
    return catalogs.Mixed(parts), *zip(*likelihoods, strict=True)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("name", ["broken", "histogram"])
def test_every_kind_of_likelihood_in_one_catalog(name):
    catalog, *likelihoods = mixed_catalog()
    law, order = LAWS[name][0], np.random.default_rng(0).permutation(len(catalog))
    found = log_prob(catalogs.Survey(catalog[order], population=law), law)
    np.testing.assert_allclose(found, reference(name, *likelihoods)[order], atol=1e-4)


def test_samples_and_injections_agree_with_quadrature_within_their_stated_noise():
    rng, law = np.random.default_rng(0), LAWS["broken"][0]
    prior = stats.norm(3, 4)
    centre, sd = (np.array([2.0, 6.0]) + 3 / 16) / (17 / 16), np.sqrt(16 / 17)
    samples = catalogs.Samples(
        [rng.normal(c, sd, n) for c, n in zip(centre, (50_000, 4000), strict=True)], prior=prior
    )
    drawn = stats.loguniform(0.1, 1e3)
    true = drawn.rvs(200_000, rng)
    injections = Injections(true[rng.normal(true, 1) > 3], drawn, len(true))
    found = log_prob(catalogs.Survey(samples, injections), law)
    expected = reference(
        "broken", [normal(2, 1), normal(6, 1)], [2, 6], [1, 1], stats.norm(3, 1).cdf
    )
    evidence = stats.norm(3, np.sqrt(17)).logpdf([2, 6])  # which samples cannot know
    np.testing.assert_allclose(found + evidence, expected, atol=0.04)


def logistic(x):
    return 0.8 / (1 + np.exp(-3 * (x - 3)))


TABLE = np.array([1, 2, 3, 5, 8.0]), np.array([0, 0.1, 0.6, 0.9, 0.9])


@pytest.mark.parametrize(
    ("selection", "efficiency", "inside"),
    [
        (Threshold(2.5, 1.0), stats.norm(2.5, 1).cdf, False),
        (Threshold(9, 0.5, keep="below"), stats.norm(9, 0.5).sf, False),
        (Efficiency(logistic), logistic, False),
        (Efficiency(logistic, on="true"), logistic, True),
        (Efficiency(lambda x: np.where(x > 3, 1.0, 0.0)), lambda x: 1.0 * (x > 3), False),
        (Efficiency(stats.norm(3, 0.6).cdf, err=0.8), stats.norm(3, 1).cdf, False),
        (Efficiency(TABLE), lambda x: np.interp(x, *TABLE), False),
        (Efficiency([2, 3, 5], [0.2, 0.7]), lambda x: 0.2 * (2 < x < 3) + 0.7 * (3 < x < 5), False),
    ],
)
def test_selections(selection, efficiency, inside):
    value, err, law = VALUE[2:5], ERR[2:5], LAWS["broken"][0]
    found = log_prob(catalogs.Survey(catalogs.Gaussian(value, err), selection, population=law), law)
    likelihoods = [
        lambda x, v=v, e=e: normal(v, e)(x) * efficiency(x) ** inside
        for v, e in zip(value, err, strict=True)
    ]
    np.testing.assert_allclose(
        found, reference("broken", likelihoods, value, err, efficiency), atol=5e-5
    )


@pytest.mark.parametrize("kind", ["soft", "counts", "log"])
def test_a_threshold_leaves_a_normalised_density_of_the_data(kind):
    x = (
        np.arange(4, 400.0)
        if kind == "counts"
        else np.geomspace(3 if kind == "log" else 0.2, 300, 3000)
    )
    catalog, cut = {
        "soft": (catalogs.Gaussian(x, 1.0), Threshold(3, softness=0.5)),
        "counts": (catalogs.Poisson(np.round(x), exposure=1.5, background=0.7), Threshold(3.5)),
        "log": (catalogs.Gaussian(x, 0.1, log=True), Threshold(3, 0.1)),
    }[kind]
    density = np.exp(log_prob(catalogs.Survey(catalog, cut), LAWS["Schechter"][0]))
    total = density.sum() if kind == "counts" else integrate.simpson(density, x=x)
    assert total == pytest.approx(1, abs=1e-5)


def test_measured_backgrounds_match_the_counts_model():
    catalog = catalogs.Poisson([0, 5, 40], exposure=[1, 2, 3], off_counts=[3, 0, 50], off_ratio=4)
    flux, background = dist.Gamma(2.0, 0.5), dist.Gamma(3.0, 1.0)
    expected = jax.jit(lambda: catalog.marginal(flux, background).log_prob(catalog.observed))()
    found = log_prob(catalogs.Survey(catalog), flux, background=background)
    np.testing.assert_allclose(found, expected, atol=2e-4)


COV = np.array([[0.5, 0.3, 0.1], [0.3, 0.4, -0.1], [0.1, -0.1, 0.6]])


@pytest.mark.parametrize("size", [2, 3])
def test_correlated_errors_by_quadrature_and_in_closed_form(size):
    value, cov = np.array([[0.5, 1.0, -1.0], [2.0, -1.0, 0.3]])[:, :size], COV[:size, :size]
    spread = 1.5 * np.eye(size) + 0.4
    survey = catalogs.Survey(catalogs.Gaussian(value, cov=cov))
    expected = stats.multivariate_normal(np.zeros(size), cov + spread).logpdf(value)
    closed = dist.MultivariateNormal(np.zeros(size), spread)
    precision = np.linalg.inv(spread)

    def log_intensity(*x):
        return -0.5 * sum(precision[i, j] * x[i] * x[j] for i in range(size) for j in range(size))

    np.testing.assert_allclose(log_prob(survey, closed), expected, atol=1e-9)
    np.testing.assert_allclose(
        log_prob(survey, pop.Custom(log_intensity, [-9] * size, [9] * size)), expected, atol=1e-5
    )


def test_a_product_over_a_grid_and_a_noisy_value_and_a_grid_in_two_dimensions():
    law = pop.Product([LAWS["histogram"][0], LAWS["normal"][0]])
    joint = catalogs.Joint(
        [catalogs.Grid(GRID, CURVES, prior="flat"), catalogs.Gaussian([1.0, 5.0], 2.0)]
    )
    first = log_prob(catalogs.Survey(joint.parts[0]), law.parts[0])
    expected = first + stats.norm(4, np.sqrt(40)).logpdf([1, 5])
    np.testing.assert_allclose(log_prob(catalogs.Survey(joint), law), expected, atol=1e-6)
    y = np.linspace(-12, 18, 200)
    values = CURVES[:, :, None] * np.array([normal(v, 2)(y) for v in (1, 5)])[:, None]
    survey = catalogs.Survey(catalogs.Grid([GRID, y], values, prior="flat"))
    np.testing.assert_allclose(log_prob(survey, law, 0), expected, atol=2e-4)


def test_a_luminosity_function_against_astropy():
    from astropy.cosmology import FlatLambdaCDM

    cosmology, z = FlatLambdaCDM(70, 0.3), np.linspace(1e-4, 1.5, 3001)[:, None]
    shape = pop.Schechter(high=-15, index=-1.2, knee=-21, scale="mag")
    evolution = {"density_evolution": -1.0, "luminosity_evolution": 2.0, "z_pivot": 0.0}
    law = pop.LuminosityFunction(
        shape, (0, 1.5), area=3, apparent=True, k_correction=lambda z: 0.5 * z, **evolution
    )
    volume = cosmology.differential_comoving_volume(z).value * 3 * (np.pi / 180) ** 2
    absolute = np.linspace(-28, -15, 2601)
    ratio = 10 ** (-0.4 * (absolute + 21)) / (1 + z) ** 2
    intensity = volume / (1 + z) * 0.4 * np.log(10) * ratio**-0.2 * np.exp(-ratio)
    apparent = absolute + cosmology.distmod(z).value + 0.5 * z

    def total(weight):
        return integrate.simpson(integrate.simpson(intensity * weight, x=absolute), x=z[:, 0])

    assert jax.jit(law.log_norm)() == pytest.approx(np.log(total(1)), abs=1e-5)
    survey = catalogs.Survey(
        catalogs.Gaussian([[z[800, 0], 21.0]], [0, 0.1]), Threshold(22, keep="below", dimension=1)
    )
    seen = integrate.simpson(intensity[800] * normal(21, 0.1)(apparent[800]), x=absolute)
    assert log_prob(survey, law)[0] == pytest.approx(
        np.log(seen / total(stats.norm.cdf(22, apparent, 0.1))), abs=1e-4
    )


def test_a_threshold_can_be_replaced_inside_a_program_that_holds_its_survey_as_a_constant():
    catalog, law = catalogs.Gaussian(VALUE[2:], 1.0), LAWS["steep"][0]
    survey, other = (catalogs.Survey(catalog, Threshold(at, softness=at / 4)) for at in (2, 3))
    tabled = catalogs.Survey(catalog, Efficiency(TABLE), population=law)

    @jax.jit
    def totals(limit, index):
        moved = survey.with_threshold(limit, limit / 4)
        blocks = (one.marginal(law.bind({"index": index})) for one in (moved, other, tabled))
        return [block.log_prob_sum(block.catalog.observed) for block in blocks]

    moved, expected, finite = totals(3.0, -2.0)
    assert moved == pytest.approx(float(expected), abs=1e-9) and np.isfinite(finite)
