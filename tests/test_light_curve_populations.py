"""Light curves as random functions, against dense Gaussian algebra and brute-force sums."""

import runpy

import astropy.units as u
import jax
import numpy as np
import pytest
import transients
from helpers import ROOT
from numpy.testing import assert_allclose
from scipy import stats
from transients import KNOTS, PASSBANDS, light_curves, objects, population, spline

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm.catalogs.transients import dust
from astrohbm.catalogs.transients.algebra import Likelihood
from astrohbm.catalogs.transients.peaks import integral, rule

DATA, TRUE = light_curves(200, 0, bands=2, supernovae=True, epochs=4)
OPTIONS = {"passbands": PASSBANDS, "knots": KNOTS}
FEW = objects(DATA, slice(14))
GENERAL = population(1)
# Every term is on, and nothing is symmetric.
ODD = population(supernovae=True) | {
    "residual_sd": np.array([0.03, 0.06]),
    "offset_corr": np.array([[1, 0], [0.6, 0.8]]),
    "k_correction": np.array([[[0.02, 0.01], [-0.03, 0.02]]]),
}


def within_coverage(hits, prob):
    return abs(np.mean(hits) - prob) < 3 * np.sqrt(prob * (1 - prob) / np.size(hits))


def dense(data, catalog, i, distance_sd=None):
    """Sum the textbook model over a grid of peaks and dust. Return ln L, and posterior moments."""
    own = objects(data, [i])
    y, b, z = own["mag"], (own["band"] == "z").astype(int), own["z"][0]
    t, x = (own["time"] - own["peak"]) / (1 + z), np.log1p(data["z"])
    trend = (2 * np.log1p(z) - x.min() - x.max()) / max(np.ptp(x), 0.03)
    mean = ODD["mean"] + trend * ODD["k_correction"][0] @ [np.ones(4), (KNOTS - 12.5) / 27.5]
    red = dust.per_av(dust.series(np.array([4800, 8700]) / (1 + z)), 2.5)[b]  # tested below
    speed = distance_sd or 5 / np.log(10) * 250 / 299_792.458 / z
    sd, tilt, rho = ODD["residual_sd"][b], 0.02 * (2 * b - 1), 0.6
    fixed = speed**2 + 0.1**2 + np.outer(tilt, tilt) + 0.1 * rho * (tilt + tilt[:, None])
    fixed += sd**2 * (b == b[:, None]) * np.exp(-np.abs(t - t[:, None]) / 8)
    fixed += np.diag(own["mag_err"] ** 2 + 0.02**2)
    edges = 6 * np.linspace(0, 1, 1501) ** 2  # a blue object's dust is pressed against zero
    shifts, av, each = np.linspace(-12, 12, 161), (edges[1:] + edges[:-1]) / 2, np.arange(len(y))
    log_p, mu, mu_var, score = [], [], [], []
    for shift in shifts:
        mode = spline(ODD["modes"][0], t - shift)[b, each]
        left = y - spline(mean, t - shift)[b, each] - catalog.distmod[i] - np.outer(av - 0.5, red)
        cov = fixed + np.outer(mode, mode)
        solved = np.linalg.solve(cov, left.T).T
        log_p.append(
            stats.t.logpdf(shift, 4, scale=0.7)
            + stats.expon.logpdf(av, scale=0.5)
            + np.log(np.diff(edges))
            - ((left * solved).sum(axis=1) + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
        )
        mu.append(catalog.distmod[i] + speed**2 * solved.sum(axis=1))
        mu_var.append([speed**2 - speed**4 * np.linalg.inv(cov).sum()])
        score.append(solved @ mode)
    total = np.logaddexp.reduce(log_p, axis=None)
    weight, peak = np.exp(log_p - total), own["peak"][0] + (1 + z) * shifts[:, None]
    found = {"ln L": total + np.log(0.15), "score1_mean": (weight * score).sum()}
    for name, value, var in ("mu", mu, mu_var), ("Av", av, 0), ("peak", peak, 0):
        found[f"{name}_mean"] = centre = (weight * value).sum()
        found[f"{name}_sd"] = np.sqrt((weight * ((value - centre) ** 2 + var)).sum())
    found["Av_hi"] = np.interp(0.9995, weight.sum(axis=0).cumsum(), edges[1:])
    found["mu_cdf"] = lambda at: (weight * stats.norm.cdf(at, mu, np.sqrt(mu_var))).sum()
    return found


@pytest.fixture(scope="module")
def known():
    """A fit with the whole population fixed, and its data, of which one object is far out."""
    data = FEW | {"mag": FEW["mag"] - 1.5 * (FEW["name"] == "o1") * (FEW["band"] == "g")}
    return ahb.fit(zoo.SupernovaLightCurves(**data, **OPTIONS, priors=ODD)), data


@pytest.fixture(scope="module")
def true_fit():
    priors = ODD | population(supernovae=True)  # the same shapes, so nothing is compiled again
    priors |= {"residual_sd": np.full(2, 0.04), "k_correction": np.zeros((1, 2, 2))}
    return ahb.fit(zoo.SupernovaLightCurves(**FEW, **OPTIONS, priors=priors))


def test_the_likelihood_is_that_of_the_dense_model(known):
    catalog = known[0].model.catalog
    block = catalog.marginal(**ODD)
    expected = [dense(known[1], catalog, i)["ln L"] for i in range(3)]
    likelihood = Likelihood(catalog.spline, catalog.epochs, block.law, catalog.observed.T)
    assert expected[1] < expected[0] - 30  # far bluer than any dust allows
    assert_allclose(
        integral(likelihood, rule(likelihood, catalog.start, 3))[:3], expected, 2e-4, 3e-3
    )


@pytest.mark.slow
def test_treating_the_hardest_objects_apart_keeps_their_order(known):
    catalog = known[0].model.catalog
    block = catalog.marginal(**ODD)
    likelihood = Likelihood(catalog.spline, catalog.epochs, block.law, catalog.observed.T)
    found = jax.jit(lambda block: block.log_prob(block.catalog.observed))(block)
    assert_allclose(found, integral(likelihood, rule(likelihood, catalog.start, 3)), atol=0.03)


@pytest.mark.slow
def test_an_object_has_one_likelihood_in_any_piece(known):
    catalog = known[0].model.catalog
    likelihood = Likelihood(catalog.spline, catalog.epochs, catalog.law(**ODD), catalog.observed.T)
    expected = integral(likelihood, rule(likelihood, catalog.start, 2))
    found = jax.jit(lambda piece: piece.marginal(**ODD).log_prob(piece.observed))
    for rows in slice(1, 14), np.arange(13) % 5 * 3:
        assert_allclose(found(catalog.piece(rows)), expected[rows], 1e-8)


def test_predictions_are_those_of_the_dense_model_with_a_flat_distance(known):
    fit, data = known
    table = fit.predict(**objects(data, [2, 0]), prob=0.999)
    assert list(table["name"]) == ["o2", "o0"] and table["mu_mean"].unit == "mag"
    for row, i in zip(table, [2, 0], strict=True):
        expected = dense(data, fit.model.catalog, i, 30.0)
        for name in expected.keys() - {"ln L", "mu_cdf"}:
            assert row[name] == pytest.approx(expected[name], abs=3e-3), name
        assert expected["mu_cdf"](row["mu_lo"]) == pytest.approx(0.0005, rel=0.1)
    with pytest.warns(UserWarning, match="does not describe o1"):
        fit.predict(**objects(data, [1]))
    assert any("does not describe o1" in warning for warning in fit.warnings)


def test_new_objects_intervals_cover(true_fit):
    table = true_fit.predict(**DATA, prob=0.9)
    for name in "mu", "Av", "peak", "score1":
        hits = (table[f"{name}_lo"] < TRUE[name]) & (TRUE[name] < table[f"{name}_hi"])
        assert within_coverage(hits, 0.9), name


def test_a_redshift_does_not_tell_a_new_objects_distance(true_fit):
    one = objects(DATA, [20])
    near, far = (true_fit.predict(**one | {"z": z}, z_helio=one["z"]) for z in (0.02, 0.08))
    assert far["mu_z"][0] - near["mu_z"][0] > 2.9
    assert far["mu_mean"][0] == pytest.approx(near["mu_mean"][0], abs=2e-3)


def test_milky_way_dust_fluxes_units_and_repeats_give_the_same_prediction(true_fit):
    one = objects(DATA, [3])
    local = 0.1 * 3.1 * dust.per_av(dust.series(np.where(one["band"] == "g", 4800.0, 8700)), 3.1)
    flux = 10 ** (-0.4 * (one["mag"] - 25))
    rest = {key: one[key] for key in ("name", "time", "band", "peak", "z")}
    twice = {key: np.repeat(column, 2) for key, column in one.items()}
    expected = true_fit.predict(**one)["mu_mean"][0]
    for variant in (
        one | {"mag": one["mag"] + local, "mwebv": 0.1},
        rest | {"flux": flux, "flux_err": flux * one["mag_err"] / 1.0857362, "zero_point": 25},
        one | {"time": one["time"] * 24 * u.hour, "z": {"o3": one["z"][0]}},
        twice | {"mag_err": twice["mag_err"] * np.sqrt(2)},
        {key: column[::-1] for key, column in one.items()},
    ):
        assert true_fit.predict(**variant)["mu_mean"][0] == pytest.approx(expected, abs=1e-5)


def test_the_dust_law_is_that_of_the_extinction_package():
    terms = dust.series(np.array([3000.0, 4000, 4866, 6215, 7545, 8679, 16000]))
    expected = {
        1.5: [3.055675, 1.879349, 1.341438, 0.649704, 0.425475, 0.358498, 0.188481],
        3.1: [1.796747, 1.423254, 1.164524, 0.824507, 0.609856, 0.481811, 0.172969],
    }
    for rv, values in expected.items():
        assert_allclose(dust.per_av(terms, rv), values, atol=2e-6)
    box = dust.passband("g", ([400.0, 500.0] * u.nm, [1, 1]))
    assert dust.nodes(box).mean() == pytest.approx(1000 / np.log(1.25), abs=0.5)


@pytest.mark.slow
def test_an_objects_curve_covers_a_measurement_that_it_has_not_seen():
    data = light_curves(60, 1, epochs=8)[0]
    held = np.arange(480) % 8 == 3
    seen = {key: column[~held] for key, column in data.items()}
    fit = ahb.fit(zoo.LightCurvePopulation(**seen, knots=KNOTS, priors=population(1)))
    pulls = []
    for name, time, mag, err in zip(
        *(data[k][held] for k in ("name", "time", "mag", "mag_err")), strict=True
    ):
        (row,) = fit.model.curve(fit, name, time)
        pulls.append((mag - row["mag_mean"]) / np.sqrt(row["mag_sd"] ** 2 + err**2 + 0.02**2))
    assert stats.kstest(pulls, "norm").pvalue > 0.01
    for options in {}, {"name": "o3"}:
        (ax,) = fit.plot(**options).axes
        assert ax.yaxis_inverted() and ax.get_legend()


@pytest.mark.slow
def test_simulations_follow_the_likelihood():
    catalog = catalogs.SupernovaPhotometry(**DATA, **OPTIONS)
    block = catalog.marginal(**population(supernovae=True) | {"k_correction": None})
    drawn = np.asarray(jax.jit(lambda block: block.sample(jax.random.key(0)))(block))
    pit = jax.jit(lambda block, value: block.cdf(value))
    for value in catalog.observed, drawn:
        assert stats.kstest(pit(block, value), "uniform").pvalue > 0.01
    spreads = [
        np.diff(value - catalog.observed.mean(axis=0), 2).std()
        for value in (catalog.observed, drawn)
    ]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.1)


def test_a_saved_fit_predicts_the_same(true_fit, tmp_path):
    true_fit.save(tmp_path / "fit.nc")
    loaded, new = ahb.load(tmp_path / "fit.nc"), objects(DATA, [30, 31])
    assert repr(loaded) == repr(true_fit)
    assert_allclose(loaded.predict(**new)["mu_mean"], true_fit.predict(**new)["mu_mean"], 1e-12)


@pytest.mark.slow
def test_too_few_knots_draw_a_warning():
    data = light_curves(100, modes=0)[0]
    data["mag"] += 0.4 * np.exp(-(((data["time"] - data["peak"] - 20) / 2) ** 2))
    priors = {k: v for k, v in population(1).items() if k != "modes"}
    fit = ahb.fit(zoo.LightCurvePopulation(**data, knots=KNOTS, modes=0, priors=priors))
    assert "between the phases 15 and 40. Add knots" in fit.warnings[-1]


def test_faint_fluxes_do_not_bias_the_alignment():
    data = light_curves(300, 2)[0]
    faint = transients.as_fluxes(data, 20)  # a signal-to-noise ratio of 1.6 at the last knot
    clean, noisy = (catalogs.Photometry(**given, knots=KNOTS) for given in (data, faint))
    assert np.mean(faint["flux"] < 5 * faint["flux_err"]) > 0.2
    assert noisy.epochs.used.mean() > 0.99
    assert_allclose(noisy.guesses["mean"], clean.guesses["mean"], atol=0.15)  # 1.0 if they are cut


def test_non_detections_that_tell_nothing_or_cannot_be_right_are_noted():
    data = transients.as_fluxes(light_curves(30)[0], 22)
    data["flux"][1], data["flux_err"][8] = 0, 1e7
    notes = " ".join(catalogs.Photometry(**data, knots=KNOTS).columns.notes)
    for fate in "below their errors", "far higher":
        assert f"1 of 180 measurements are non-detections of fluxes expected {fate}" in notes


@pytest.mark.slow
def test_faint_fluxes_do_not_bias_the_population():
    data = transients.as_fluxes(light_curves(1000, 4)[0], 20)
    fit = ahb.fit(zoo.LightCurvePopulation(**data, knots=KNOTS), seed=0, ess=200)
    for name, value in GENERAL.items():
        pulls = (np.median(fit[name], axis=0) - value) / fit[name].std(axis=0)
        print(name, pulls.round(1))
        assert np.all(np.abs(pulls) < 3), name


def test_the_general_model_follows_the_units():
    data = light_curves(20)[0]
    plain = zoo.LightCurvePopulation(**data)
    scaled = {key: data[key] * 1e-15 for key in ("mag", "mag_err")}
    scaled |= {key: data[key] * 1e44 for key in ("time", "peak")}
    other = zoo.LightCurvePopulation(**data | scaled)
    assert_allclose(other.guesses["mean"], plain.guesses["mean"] * 1e-15, 1e-6)
    assert_allclose(other.catalog.start / 1e44, plain.catalog.start, atol=1e-5)


def test_orienting_modes_fixes_their_signs_and_rotation():
    catalog = catalogs.Photometry(**light_curves(30, bands=2)[0], knots=KNOTS, modes=2)
    modes = np.random.default_rng(0).normal(size=catalog.shape)
    assert_allclose(catalog.oriented(-modes), catalog.oriented(modes))
    along = np.einsum("mbk,nbk->mn", catalog.oriented(modes), catalog.anchors)
    assert abs(along[1, 0]) < 1e-12 and np.all(np.diag(along) > 0)


def test_what_is_left_out_is_noted():
    data = FEW | {"time": FEW["time"] + 100 * (np.arange(112) == 7)}
    data["mag"] = np.ma.masked_array(FEW["mag"], np.arange(112) == 9)
    with pytest.raises(ValueError, match="'mag' must not be masked.*row 9"):
        zoo.SupernovaLightCurves(**data, **OPTIONS)
    catalog = zoo.SupernovaLightCurves(**data, **OPTIONS, missing="drop").catalog
    assert catalog.epochs.used.sum() == 110 and list(catalog.columns.dropped) == [9]
    assert "1 of 111 measurements lie outside" in catalog.columns.notes[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mag_err": 0}, "mag_err must be positive"),
        ({"mag_err": None}, "either mag and mag_err"),
        ({"mag": np.where(np.arange(112) == 4, 99, FEW["mag"])}, "from 0 to 40.*row 4"),
        ({"z": FEW["z"] * 3e5}, "must be from"),
        ({"z": FEW["z"] + 1e-3 * (np.arange(112) == 9)}, "changes within o1"),
        ({"z": {"o0": 0.03}}, "no entry for o1"),
        ({"z": FEW["z"] + 0.4 * (FEW["name"] == "o1")}, "K-corrections"),
        ({"peak": FEW["peak"] - 50000}, "one scale"),
        ({"passbands": {"g": 4800}}, "no passband for the band 'z'"),
        ({"passbands": {"g": 480, "z": 870}}, "Is it in Å"),
        ({"passbands": {"g": "g.txt", "z": 8700}}, "must be a wavelength"),
        ({"knots": [0, 10, 5]}, "increasing phases"),
        ({"modes": 9}, "modes must be"),
        ({"priors": {"RV": 3.1}}, "Did you mean 'Rv'"),
        ({"mod": 2}, "Did you mean 'modes'"),
        (objects(DATA, [0, 1]), "at least 6 objects"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        zoo.SupernovaLightCurves(**FEW | OPTIONS | change)


def test_new_objects_must_suit_the_fit(true_fit):
    one = objects(DATA, [0])
    with pytest.raises(ValueError, match="do not reach o0"):
        true_fit.predict(**one | {"z": 0.2})
    with pytest.raises(ValueError, match="no fitted band 'V'"):
        true_fit.predict(**one | {"band": ["V"] * 8})


def test_members_are_those_of_the_dense_model(known):
    row, expected = known[0].members(prob=0.999)[2], dense(known[1], known[0].model.catalog, 2)
    for name in expected.keys() - {"ln L", "mu_cdf"}:
        assert row[name] == pytest.approx(expected[name], abs=3e-3), name


def general_case(seed):
    model = zoo.LightCurvePopulation(**light_curves(60, seed)[0], knots=KNOTS)
    return model, GENERAL


def supernova_case(seed):
    data = light_curves(60, seed, bands=2, modes=0, supernovae=True, epochs=4)[0]
    model = zoo.SupernovaLightCurves(**data, **OPTIONS, modes=0)
    return model, transients.DUST | transients.TRUTH | {"mean": transients.MEAN}


@pytest.mark.slow
@pytest.mark.parametrize("case", [general_case, supernova_case])
def test_population_intervals_cover(case):
    places, pulls = [], []
    for seed in range(20):
        model, truth = case(100 + seed)
        fit = ahb.fit(model, seed=seed, ess=200)
        assert fit.converged
        places.append({n: (fit[n] < value).mean(axis=0) for n, value in truth.items()})
        pulls.append({n: (np.median(fit[n], 0) - v) / fit[n].std(0) for n, v in truth.items()})
    probs, found = np.array([0.683, 0.95]), {}
    for name in truth:
        gaps, own = np.abs([p[name] - 0.5 for p in places]), np.array([p[name] for p in pulls])
        found[name] = np.array([np.mean(gaps < prob / 2) for prob in probs])
        print(name, "coverage", found[name].round(2), "bias", own.mean(axis=0).round(2).ravel())
    for name, share in found.items():
        assert np.all(np.abs(share - probs) < 3 * np.sqrt(probs * (1 - probs) / len(places))), name


@pytest.mark.slow
def test_foundation_distances_are_no_worse_than_tripps(real_data):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "light_curves.py"))
    found = benchmark["scatters"](*benchmark["foundation"](real_data))
    print(found)
    ours = found.pop("light curves")[0]
    assert all(ours <= theirs[0] for theirs in found.values())
