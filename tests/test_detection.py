"""One source over a background, against closed forms and SciPy quadrature."""

import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import astrohbm as ahb

LEVELS = np.array([0.001, 0.05, 0.5, 0.95, 0.999])


def test_the_textbook_figures():
    found = ahb.detection(5, background=0.8)
    assert (round(found.p_value, 5), round(found.bound_any, 4)) == (0.00141, 0.0070)
    assert (round(found.bound_non_increasing, 4), round(found.bound_from_p, 4)) == (0.0108, 0.0252)
    found = ahb.detection(5, background=0.5)
    assert (round(found.p_value, 6), round(found.bound_non_increasing, 5)) == (0.000172, 0.00146)
    assert round(found.bound_from_p, 4) == 0.0041


@pytest.mark.parametrize(
    ("n", "b", "points"),
    [
        (0, 0, [0.0513, 0.6931, 2.9957]),
        (0, 1e9, [0.0513, 0.6931, 2.9957]),
        (91, 0, [76.812, 91.667, 108.325]),
        (160, 154.543, [1.177, 11.271, 30.305]),
        (10**6, 10, [998346.7, 999990.7, 1001636.4]),
    ],
)
def test_flat_prior_quantiles(n, b, points):
    found = ahb.detection(n, b)
    assert_allclose(found.quantile([0.05, 0.5, 0.95]), points, atol=1e-4 * found.sd, rtol=0)
    assert_allclose(found.interval(0.9), points[::2], atol=1e-4 * found.sd, rtol=0)


@pytest.mark.parametrize(
    ("n", "b"), [(0, 0), (0, 3), (5, 0.8), (2, 1e-8), (40, 90), (10**5, 99_000)]
)
@pytest.mark.parametrize(("prior", "extra"), [("flat", 1), ("reference", 0.5)])
def test_the_posterior_is_a_truncated_gamma(n, b, prior, extra):
    found, total = ahb.detection(n, b, prior=prior), stats.gamma(n + extra)
    assert_allclose(1 - total.sf(found.quantile(LEVELS) + b) / total.sf(b), LEVELS, atol=1e-4)
    mean = (n + extra) * special.gammaincc(n + extra + 1, b) / total.sf(b) - b
    assert found.mean == pytest.approx(mean, rel=1e-6)


@pytest.mark.parametrize(
    ("n", "b"), [(5, 0.8), (7, 1.2), (1, 0.01), (3, 9), (1000, 1), (10_200, 10_000), (2, 1e-12)]
)
def test_a_known_background_in_closed_form(n, b):
    found = ahb.detection(n, b)
    intrinsic = (n - 1) * np.log(b) - b - mpmath.log(mpmath.gammainc(n - 1, b))
    assert found.log["bayes_factor"] == pytest.approx(float(intrinsic), abs=1e-6)
    tail = mpmath.log(mpmath.gammainc(n, 0, b, regularized=True))
    assert found.log["p_value"] == pytest.approx(float(tail), abs=1e-8)
    assert found.log["bound_any"] == pytest.approx((n * np.log(b / n) + n - b) * (n > b), abs=1e-4)
    order = [found.log[name] for name in ("bound_any", "bound_non_increasing", "bayes_factor")]
    assert np.diff(order).min() > -1e-12


@pytest.mark.parametrize(("n", "off", "ratio"), [(16, 9, 2), (0, 0, 1), (3, 40, 0.5)])
def test_a_measured_background(n, off, ratio):
    def likelihood(s):  # counts from the background are negative binomial
        k = np.arange(n + 1)
        return stats.poisson.pmf(n - k, s) @ stats.nbinom.pmf(k, off + 1, ratio / (1 + ratio))

    def area(high, weight=lambda s: 1):
        return integrate.quad(lambda s: likelihood(s) * weight(s), 0, high)[0]

    found, b = ahb.detection(n, off_counts=off, off_ratio=ratio), (off + 1) / ratio
    assert found.p_value == pytest.approx(stats.binom.sf(n - 1, n + off, 1 / (1 + ratio)))
    assert_allclose([area(q) / area(150) for q in found.quantile(LEVELS)], LEVELS, atol=1e-4)
    assert found.bayes_factor == pytest.approx(
        likelihood(0) / area(150, lambda s: b / (s + b) ** 2)
    )
    for bound, cost in {
        found.bound_any: lambda s: -likelihood(s),
        found.bound_non_increasing: lambda s: -area(s) / s,
    }.items():
        best = optimize.minimize_scalar(cost, bounds=(1e-9, 60))
        assert bound == pytest.approx(-likelihood(0) / best.fun, rel=1e-4)

    # Under Jeffreys's prior the two means are independent Gammas, of which the first is the larger.
    total, background = stats.gamma(n + 0.5), stats.gamma(off + 0.5, scale=1 / ratio)
    root = np.arange(0.5, 5000) / 400
    x, weight = root**2, root * background.pdf(root**2)
    found = ahb.detection(n, off_counts=off, off_ratio=ratio, prior="reference")
    above = [total.sf(q + x) @ weight / (total.sf(x) @ weight) for q in found.quantile(LEVELS)]
    assert_allclose(above, 1 - LEVELS, atol=3e-4)


def test_a_well_measured_background_is_a_known_one():
    measured, known = (
        ahb.detection(1200, off_counts=10**9, off_ratio=1e6),
        ahb.detection(1200, 1000),
    )
    assert_allclose(list(measured.log.values()), list(known.log.values()), atol=1e-3)


@pytest.mark.parametrize(
    ("prior", "same"),
    [
        (dist.Uniform(2, 10), stats.uniform(2, 8)),
        (dist.LogNormal(2, 1e-3), stats.lognorm(1e-3, 0, np.exp(2))),
    ],
    ids=["edges", "narrow"],
)
def test_a_proper_prior(prior, same):
    found, s = ahb.detection(5, 0.8, prior=prior), same.ppf(np.arange(0.5, 5000) / 5000)
    likelihood = stats.poisson.pmf(5, s + 0.8)
    assert found.bayes_factor == pytest.approx(stats.poisson.pmf(5, 0.8) / likelihood.mean())
    assert found.mean == pytest.approx(np.average(s, weights=likelihood))
    assert found.prob_real(0.01) == pytest.approx(1 / (1 + 99 * found.bayes_factor))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n", "b"), [(5, 0.8), (0, 0), (3, 0), (1, 5000), (10**9, 1e-3)])
def test_the_card(n, b):
    found = ahb.detection(n, b)
    assert "nan" not in repr(found) and "inf" not in repr(found)
    assert "<td" in found._repr_html_() and 0 <= found.bound_from_p <= 1
    assert ("10^-" in repr(found)) == (n == 10**9)


def test_plot():
    (ax,) = ahb.detection(0, 0, prior="reference").plot().axes
    signal, density = ax.lines[0].get_data()
    assert density.sum() * np.diff(signal)[0] == pytest.approx(1, abs=0.01) and ax.get_legend()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"background": None}, "known background"),
        ({"counts": 4.2}, "whole numbers"),
        ({"counts": -1}, "negative"),
        ({"counts": np.nan}, "NaN"),
        ({"counts": None}, "counts"),
        ({"counts": [5, 3]}, "zoo.Candidates"),
        ({"background": -1}, "negative"),
        ({"off_counts": 3}, "go together"),
        ({"off_counts": 3, "off_ratio": 2}, "not both"),
        ({"prior": "refrence"}, "Did you mean 'reference'"),
        ({"prior": 3.0}, "NumPyro distribution"),
        ({"prior": dist.Normal(3, 1)}, "0 or more"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ahb.detection(**{"counts": 5, "background": 0.8} | arguments)
