"""Whole fits of clusters: coverage, calibrated probabilities, ages, and the Gaia catalogs."""

import runpy

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import ROOT, assert_covers
from numpyro.infer.util import log_density
from star_clusters import ASTROMETRY, LIMIT, PHOTOMETRY, gaia, simulate, toy_grid

import astrohbm as ahb
from astrohbm import zoo

pytestmark = pytest.mark.slow


def report(ranks, pulls):
    for name in ranks:
        covered = [np.mean(np.abs(np.array(ranks[name]) - 0.5) < p / 2) for p in (0.683, 0.95)]
        print(f"{name}: covers {np.round(covered, 2)}; bias {np.mean(pulls[name]):+.2f} sd")
    for name in ranks:
        assert_covers(ranks[name])
        assert abs(np.mean(pulls[name])) < 0.15 + 2 / np.sqrt(len(pulls[name])), name


def record(fit, truth, ranks, pulls):
    assert fit.converged, fit.problems
    for name, value in truth.items():
        ranks.setdefault(name, []).append(np.mean(fit[name] < value))
        pulls.setdefault(name, []).append((fit[name].mean() - value) / fit[name].std())


def assert_calibrated(prob, truth):
    prob, truth = np.concatenate(prob), np.concatenate(truth)
    for low, high in (0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1):
        inside = (prob > low) & (prob <= high)
        said, found, count = prob[inside].mean(), truth[inside].mean(), inside.sum()
        print(f"{low} to {high}: {count} stars, mean {said:.3f}, true {found:.3f}")
        assert abs(said - found) < 0.03 + 3 * np.sqrt(said * (1 - said) / count)


def test_astrometric_intervals_cover_and_probabilities_are_calibrated():
    """The cluster lies on the field's peak, where holding the field fixed matters most."""
    ranks, pulls, prob, member = {}, {}, [], []
    truth = {"fraction": 0.1, "pmra": -0.7, "pmdec": 0.2, "pm_sd": 0.12, "distance": 2000.0}
    for seed in range(100):
        offset = np.random.default_rng([seed, 1]).normal(0, 0.02)
        data, stars = simulate(1000, seed, offset=offset, **truth)
        fit = ahb.fit(zoo.Cluster(**data), seed=seed, ess=400)
        record(fit, truth, ranks, pulls)
        if seed < 30:
            prob.append(fit.members()["prob"].value)
            member.append(stars["member"])
    try:
        report(ranks, pulls)
    finally:
        assert_calibrated(prob, member)


def test_a_cluster_that_blends_into_its_field_fails_the_verdict():
    data = simulate(1000, fraction=0.1, pmra=-0.7, pmdec=0.2, pm_sd=0.3, distance=2000.0)[0]
    with pytest.warns(ahb.ConvergenceWarning, match="blends into the field"):
        assert not ahb.fit(zoo.Cluster(**data), seed=0, ess=400).converged


def aged(seed):
    """Return a model of about 100 members and its truth, with offsets drawn from their priors."""
    rng = np.random.default_rng([seed, 2])
    truth = {"log_age": rng.uniform(8.8, 9.2), "extinction": rng.uniform(0.2, 1)}
    truth |= {"metallicity": rng.uniform(-0.2, 0), "binary_fraction": 0.35, "distance": 1000.0}
    truth |= {"mag_offset": 0.1 * rng.standard_t(4), "colour_offset": rng.normal(0, 0.02)}
    data = simulate(128, seed, fraction=0.8, photometry=True, offset=rng.normal(0, 0.02), **truth)
    truth["reddening"] = truth.pop("extinction") / 3.1
    grid = toy_grid(metallicities=(-0.2, 0))
    return zoo.Cluster(**data[0], isochrones=grid, mag_limit=LIMIT), truth


def test_photometric_intervals_cover():
    ranks, pulls = {}, {}
    for seed, (model, truth) in enumerate(map(aged, range(20))):
        record(fit := ahb.fit(model, seed=seed, ess=400), truth, ranks, pulls)
        print(seed, fit.run.method, f"{fit.seconds:.1f} s", f"{fit['log_age'].std():.3f} dex")
    report(ranks, pulls)


def test_the_workflow_with_isochrones(tmp_path):
    data, stars = simulate(400, photometry=True)
    model = zoo.Cluster(**data, isochrones=toy_grid())
    fit = ahb.fit(model, seed=0)
    print(fit)
    assert fit.converged and not fit.warnings, fit
    for name, value in (ASTROMETRY | PHOTOMETRY).items():
        assert abs(fit[name].mean() - value) < 3.5 * fit[name].std(), name

    table = fit.members()
    wrong = [np.sum((table[p] - stars["member"]) ** 2) for p in ("prob", "prob_astrometry")]
    sure = stars["member"] & (table["prob"] - table["prob_stray"] > 0.9)
    inside = (table["mass_lo"] < stars["mass"]) & (stars["mass"] < table["mass_hi"])
    print(wrong, inside[sure].mean(), table["prob_binary"].sum(), stars["binary"][sure].sum())
    assert wrong[0] <= wrong[1] + 1 and 0.5 < inside[sure].mean() < 0.9
    assert stars["binary"][table["prob_binary"] > 0.9].mean() > 0.8
    assert np.isnan(table["mass_mean"][table["prob"] < 0.01]).all()

    fit.save(tmp_path / "fit.nc")
    loaded = ahb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    np.testing.assert_allclose(loaded.members()["prob"], table["prob"], atol=1e-6)
    for view in "photometry", "motion":
        assert fit.plot(view=view).axes[0].lines
    check = fit.check(folds=0)
    print(check)
    assert not check.problems and {"mag", "colour"} <= set(check.predictions["measured"].columns)

    simulated = ahb.simulate(fit, draws=1, seed=0)
    again = model.with_observed({"measured": simulated["measured"][0]}).catalog
    assert again.start["log_age"] == pytest.approx(simulated["log_age"][0], abs=0.15)

    template = runpy.run_path(str(ROOT / "models/cluster.py"))["model"]
    values = {name: fit[name][0] for name in fit.program.names("latent")}
    traces = (
        log_density(f, a, {}, values)[1] for f, a in [(template, (model.catalog,)), (model, ())]
    )
    np.testing.assert_allclose(
        *(t["measured"]["fn"].log_prob(t["measured"]["value"]) for t in traces)
    )
    with pytest.raises(ValueError, match="'log_age' must lie between 8.6 and 9.4"):
        zoo.Cluster(**data, isochrones=toy_grid(), priors={"log_age": dist.Normal(9, 0.1)})


def test_the_template_gives_the_same_age():
    model = aged(1)[0]
    template = runpy.run_path(str(ROOT / "models/cluster.py"))["model"]
    ours, theirs = (
        ahb.fit(*call, seed=1, ess=400) for call in [[model], [template, model.catalog]]
    )
    assert theirs.converged
    for name in "log_age", "extinction", "distance":
        assert abs(theirs[name].mean() - ours[name].mean()) < 0.25 * ours[name].std(), name


def test_a_pinned_offset_leaves_the_posterior_unchanged():
    def program():
        x = numpyro.sample("x", dist.Normal(0.5, 0.4))
        offset = numpyro.sample("offset", dist.Normal(0, 1), infer={"pinned": (2 - x**3, 0.01)})
        numpyro.sample("y", dist.Normal(x**3 + offset, 0.01), obs=2.0)

    grid = np.linspace(-2, 3, 5001)
    cdf = np.cumsum(np.exp(-((grid - 0.5) ** 2) / 0.32 - (2 - grid**3) ** 2 / 2.0002))
    fit = ahb.fit(program, seed=0, ess=4000)
    levels = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
    found = np.interp(np.quantile(fit["x"], levels), grid, cdf / cdf[-1])
    assert fit.converged and np.all(abs(found - levels) < 4 * np.sqrt(levels * (1 - levels) / 4000))


def test_a_bare_field_draws_a_warning():
    fit = ahb.fit(zoo.Cluster(**simulate(1000, fraction=0)[0]), seed=0)
    assert any("may be no cluster" in warning for warning in fit.warnings)


def test_the_members_of_ngc_103_gather_on_the_sky(real_data):
    """The model never sees positions, so they are an independent test."""
    model, table = gaia(real_data, "field")
    fit = ahb.fit(model, seed=0)
    members = fit.members()
    ra, dec = (table[name][members["row"]].value for name in ("RA_ICRS", "DE_ICRS"))
    central = np.hypot((ra - 6.32) * np.cos(np.radians(61.33)), dec - 61.33) < 5 / 60
    likely = members["prob"] > 0.5
    print(fit, likely.sum(), central[likely].mean(), central[~likely].mean())
    assert fit.converged and central[likely].mean() > 5 * central[~likely].mean()


def test_ngc_2516_lies_at_its_listed_members_parallax(real_data):
    model, table = gaia(real_data, "cluster")
    fit = ahb.fit(model, seed=0)
    likely = np.mean(fit.members()["prob"] > 0.5)
    print(fit, likely)
    assert fit.converged and likely > 0.85
    assert fit["distance"].mean() == pytest.approx(1000 / np.median(table["Plx"].value), rel=0.03)


def test_an_isochrone_does_not_overrule_the_parallaxes_of_ngc_2516(real_data):
    """This one is 0.2 mag too faint for the cluster, which is worth 35 pc."""
    model, table = gaia(real_data, "cluster", ages=[300], limit=15)
    fit = ahb.fit(model, seed=0, ess=400)
    print(fit)
    assert fit.converged and not fit.warnings
    expected = 1000 / np.median(table["Plx"].value)
    assert abs(fit["distance"].mean() - expected) < fit["distance"].std()
    assert fit["distance"].std() == pytest.approx(0.02 * expected**2 / 1000, rel=0.2)


def test_the_field_of_ngc_103_converges_with_an_isochrone(real_data):
    fit = ahb.fit(gaia(real_data, "field", ages=[40])[0], seed=0, ess=400)
    print(fit)
    assert fit.converged and abs(fit["parallax_offset"].mean()) < 3 * 0.02


def test_doubts_name_a_shifted_isochrone_and_a_poor_fit():
    model = zoo.Cluster(**simulate(128, photometry=True)[0], isochrones=toy_grid())
    draws = {name: np.full(4, value) for name, value in model.catalog.start.items()}
    assert model.doubts(draws) == []
    shifted, poor = model.doubts(draws | {"mag_offset": [-0.5], "scatter": [0.2]})
    assert "shifted by -0.50 mag" in shifted and "fit poorly" in poor
