"""Supernova cosmology on the public surveys, and on many simulated ones."""

import numpy as np
import numpyro.distributions as dist
import pytest
import surveys
from helpers import assert_covers, subset
from scipy.optimize import least_squares
from surveys import LIMIT

import astrohbm as ahb
from astrohbm import datasets, zoo
from astrohbm.selection import Threshold

PUBLISHED = {
    "Pantheon+": (lambda: zoo.HubbleDiagram(**datasets.pantheon_plus()), "Om0", 0.332, 0.018),
    "SH0ES": (lambda: zoo.HubbleDiagram(**datasets.pantheon_plus(True)), "H0", 73.5, 1.0),
    "DES": (lambda: zoo.HubbleDiagram(**datasets.des_dovekie()), "Om0", 0.331, 0.015),
    "JLA": (lambda: zoo.HubbleDiagram(**datasets.jla(binned=True)), "Om0", 0.295, 0.034),
    "DESI": (lambda: zoo.BAO(**datasets.desi_bao()), "Om0", 0.2975, 0.0086),
}
SURVEYS, SIZE = 200, 600


def show(label, fit, *names):
    print(label, *(f"{n} = {fit[n].mean():.4f} ± {fit[n].std():.4f}" for n in names), sep=" | ")


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_results(real_data, name):
    make, parameter, mean, sd = PUBLISHED[name]
    fit = ahb.fit(make(), seed=0, ess=10_000)
    show(name, fit, parameter)
    assert fit.converged and not fit.warnings
    assert fit[parameter].mean() == pytest.approx(mean, abs=0.2 * sd)
    assert fit[parameter].std() == pytest.approx(sd, rel=0.1)


def test_pantheon_wcdm_has_the_exact_tails(real_data):
    model = zoo.HubbleDiagram(**datasets.pantheon_plus(), cosmology="flat_wcdm")
    fit, probs = ahb.fit(model, seed=0, ess=20_000), np.array([0.005, 0.05, 0.5, 0.95, 0.995])
    exact = {
        "Om0": [0.064, 0.156, 0.292, 0.392, 0.438],
        "w0": [-1.356, -1.176, -0.901, -0.676, -0.575],
    }
    assert fit.converged
    for name, points in exact.items():
        print(name, np.quantile(fit[name], probs).round(3))
        ess = fit.summary().loc[name, ["ess_bulk", "ess_tail"]].min()
        error = 3.5 * np.sqrt(probs * (1 - probs) / ess)
        low, high = np.quantile(fit[name], [probs - error, probs + error])
        assert np.all((low - 5e-4 < points) & (points < high + 5e-4))


@pytest.mark.slow
def test_beams_on_des_tracks_the_collaborations_classes(real_data):
    data = datasets.des_dovekie(form="beams")
    fit, theirs = ahb.fit(zoo.HubbleDiagram(**data), seed=0), data.table["prob_beams"]
    ours = fit.members()["prob"]
    found, before = (np.corrcoef(prob, theirs)[0, 1] for prob in (ours, data["prob"]))
    agree = np.mean((ours > 0.5) == (theirs > 0.5))
    show(f"r = {found:.3f}, classifier {before:.3f}, same class {agree:.1%}", fit, "Om0")
    assert fit.converged and found > max(0.97, before) and agree > 0.99


def test_released_corrections_are_not_made_twice(real_data):
    with pytest.raises(ValueError, match="already inflated"):
        zoo.HubbleDiagram(**datasets.des_dovekie(), prob=0.9)
    with pytest.raises(ValueError, match="already corrected"):
        zoo.Supernovae(**datasets.jla(), selection=Threshold(27, keep="below"))


@pytest.mark.slow
def test_bao_and_the_cmb_join_in(real_data):
    external = [datasets.desi_bao(), datasets.planck_distance_priors()]
    model = zoo.HubbleDiagram(**datasets.pantheon_plus(), cosmology="flat_w0wa", external=external)
    fit = ahb.fit(model, seed=0, ess=5000)
    show("Pantheon+, DESI, Planck", fit, "H0", "Om0", "w0", "wa")
    assert fit.converged and not fit.warnings
    assert fit["H0"].std() < 0.7 and -1 < fit["w0"].mean() < -0.7 and fit["wa"].mean() < 0


@pytest.mark.slow
def test_light_curves_of_jla(real_data):
    data = datasets.jla()
    hosts = {"survey": "survey", "host_mass": "host_mass", "host_mass_err": "host_mass_err"}
    fit = ahb.fit(zoo.Supernovae(**data, **hosts, data=data.table), seed=0)
    show("JLA", fit, "Om0", "alpha", "beta", "scatter", "mass_step")
    assert fit.converged and fit["Om0"].mean() == pytest.approx(0.295, abs=0.034)
    assert fit["mass_step"].mean() > 2 * fit["mass_step"].std()


@pytest.mark.slow
def test_light_curves_of_des(real_data):
    data = datasets.des_dovekie(form="light_curves")
    model = zoo.Supernovae(
        **data,
        survey=np.where(data.table["survey"] == "DES", "DES", "nearby"),
        host_mass=data.table["host_mass"],
        dust=True,
        velocity_err=250,
        lensing=0.055,
        selection={"DES": Threshold(24.0, keep="below", softness=0.5)},
        limit_err=1.0,
        offset_degree=1,
    )
    fit = ahb.fit(model, seed=0)
    show("DES", fit, "Om0", "alpha", "beta", "beta_dust", "scatter", "mass_step")
    print(fit)
    assert fit.converged and fit["alpha"].mean() == pytest.approx(0.169, abs=0.02)
    assert np.corrcoef(fit.members()["prob"], data.table["prob_beams"])[0, 1] > 0.9


def chi_square(data, Om0):
    """The usual fit: prob > 0.5, 4σ clipping, and a scatter that makes χ² per degree one."""
    data = subset(data, data["prob"] > 0.5)
    measured, kept = np.column_stack([data[name] for name in ("mB", "x1", "c")]), True

    def pulls(p, scatter):
        tripp = np.array([1, p[3], -p[4]])
        residual = measured @ tripp - surveys.distmod(data["z"], p[0], p[1]) - p[2]
        return residual / np.sqrt(data["cov"] @ tripp @ tripp + scatter**2)

    p, scatter = [0.3, -1, -19.3, 0.14, 3.1], 0.12
    for _ in range(6):
        kept = np.abs(pulls(p, scatter)) < 4
        best = least_squares(
            lambda p, s, rows: np.append(pulls(p, s)[rows], (p[0] - Om0) / 0.01),
            p,
            args=(scatter, kept),
        )
        p, grid = best.x, np.linspace(0.3, 0, 61)
        chi2 = [np.sum(pulls(p, s)[kept] ** 2) for s in grid]
        scatter = np.interp(kept.sum() - 4, chi2, grid)
    return p[1], np.sqrt(np.linalg.inv(best.jac.T @ best.jac)[1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["full", "no selection", "prob > 0.5", "prob > 0.9", "χ²"])
def test_w0_over_simulated_surveys(method):
    """Each survey has 20% contaminants, a magnitude limit, and an outside Om0 good to 0.01."""
    errors, sds, ranks, failed = [], [], [], 0
    for seed in range(SURVEYS):
        data, rng = (
            surveys.survey(SIZE, seed, share=0.2, limit=LIMIT)[0],
            np.random.default_rng([1, seed]),
        )
        Om0 = rng.normal(0.3, 0.01)
        if method == "χ²":
            w0 = rng.normal(*chi_square(data, Om0), 20_000)
        else:
            if method.startswith("prob"):  # sizes in tens, so that little is compiled
                chosen = np.flatnonzero(data.pop("prob") > float(method[-3:]))
                data = subset(data, np.sort(rng.permutation(chosen)[: len(chosen) // 10 * 10]))
            model = zoo.Supernovae(
                **data,
                cosmology="flat_wcdm",
                selection=None if method == "no selection" else LIMIT,
                priors={"Om0": dist.TruncatedNormal(Om0, 0.01, low=0.0, high=1.0)},
            )
            fit = ahb.fit(model, seed=seed)
            w0, failed = fit["w0"], failed + (not fit.converged)
        errors.append(w0.mean() + 1), sds.append(w0.std()), ranks.append(np.mean(w0 < -1))
    bias, error, sd = np.mean(errors), np.std(errors) / np.sqrt(SURVEYS), np.mean(sds)
    covered = [f"{np.mean(np.abs(np.array(ranks) - 0.5) < p / 2):.0%}" for p in (0.683, 0.95)]
    print("", method, f"{bias:+.3f} ± {error:.3f}", f"{sd:.3f}", *covered, failed, "", sep=" | ")
    if method == "full":
        assert_covers(ranks)
        assert abs(bias) < 0.15 * sd + 2 * error and not failed
    else:
        assert np.isfinite(bias)
