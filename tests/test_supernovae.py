"""The hierarchical model of light-curve parameters, against brute force."""

import astropy.units as u
import jax
import mpmath
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import surveys
from astropy.table import Column
from helpers import assert_same_posterior, latent_draws
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid, simpson
from scipy.stats import ks_2samp, multivariate_normal, norm
from surveys import LIMIT, at, distmod

import astrohbm as ahb
from astrohbm import zoo
from astrohbm.catalogs.tails import log_mills, log_tailed_cdf
from astrohbm.cosmology import Cosmology
from astrohbm.selection import Threshold
from astrohbm.workflow.codec import Codec, NotPlainError
from astrohbm.workflow.storage import CLASSES

Z = np.array([0.03, 0.08, 0.7, 1.0])
SURVEY = np.array([1, 1, 0, 0])  # "deep" sorts before "near"
MIXING = np.array([[1, -0.14, 3.1], [0, 1, 0], [0, 0, 1]])
VALUES = {"Om0": 0.3, "offset": -19.3, "alpha": 0.14, "beta": 3.1, "scatter": 0.1}
VALUES |= {
    "mass_step": 0.2,
    "beta_dust": 4.2,
    "contaminant_offset": 0.8,
    "contaminant_scatter": 0.6,
}
VALUES |= {
    name: np.array(value)
    for name, value in {
        "x1_mean": [0.2, -0.3],
        "x1_sd": [0.9, 1.1],
        "c_mean": [-0.06, -0.04],
        "c_sd": [0.05, 0.06],
        "x1_drift": [1.0, -2.0],
        "c_drift": [-0.1, 0.3],
        "dust_mean": [0.07, 0.12],
        "limit_shift": [-0.2, 0.0],
        "shifts": [1.0, -0.5],
    }.items()
}


def four():
    rng = np.random.default_rng(0)
    data = {"z": Z, "mB": distmod(Z) - [19.2, 18.9, 19.3, 20.1], "x1": rng.normal(size=4)}
    data |= {"c": np.array([0.0, 0.2, -0.05, -0.1]), "cov": surveys.survey(4)[0]["cov"]}
    data |= {"prob": np.array([1.0, 0.7, 0.5, 0.8]), "survey": np.array(["deep", "near"])[SURVEY]}
    data |= {
        "host_mass": np.array([9, 10.1, 9.9, 10.3]),
        "host_mass_err": np.array([0, 0.2, 0.3, 1]),
    }
    return data | {"systematics": rng.normal(size=(4, 3, 2)) * [[0.03], [0.1], [0.01]]}


def textbook(data, i):
    """Return object i's components: (class, weight, mean, true covariance), without dust."""
    v = {name: value[SURVEY[i]] if np.ndim(value) else value for name, value in VALUES.items()}
    age = Z[i] - Z[SURVEY[i] == SURVEY].mean()
    massive = norm.sf(10, data["host_mass"][i], data["host_mass_err"][i] + 1e-9)
    means = [v["x1_mean"] + v["x1_drift"] * age, v["c_mean"] + v["c_drift"] * age]
    for kind, weight, offset, scatter in (
        (0, massive, -0.1, 0.1),
        (0, 1 - massive, 0.1, 0.1),
        (1, 1.0, 0.8, 0.6),
    ):
        root = MIXING * [scatter, v["x1_sd"], v["c_sd"]]
        yield kind, weight, MIXING @ [distmod(Z[i]) - 19.3 + offset, *means], root @ root.T


@pytest.mark.parametrize("dust", [True, False])
def test_all_options_together_against_brute_force(dust):
    data, rng = four(), np.random.default_rng(1)
    errors = {"velocity_err": 3e5 * u.m / u.s, "lensing": 0.055, "z_err": 0.001}
    model = zoo.Supernovae(**data, **errors, dust=dust, selection={"deep": LIMIT}, limit_err=0.3)

    def everything(block, value):
        found = [method(value) for method in (block.log_prob, block.pointwise, block.cdf)]
        return *found, block.posterior(value), block.sample(jax.random.key(0), (5000,))

    log_prob, pointwise, cdf, posterior, draws = at(model, VALUES, everything)
    for i, z in enumerate(Z):
        slope = (distmod(z + 1e-3) - distmod(z - 1e-3)) / 2e-3
        velocity = (slope - 5 / np.log(10) / (1 + z)) * (1 + z) * 300 / 299792.458
        noise = data["cov"][i] + np.diag(
            [velocity**2 + (0.055 * z) ** 2 + (slope * 1e-3) ** 2, 0, 0]
        )
        moved, limit = data["systematics"][i] @ VALUES["shifts"], [23.8, 99][SURVEY[i]]
        scale = VALUES["dust_mean"][SURVEY[i]] * dust
        red = np.linspace(0, 14 * scale, 701) if dust else np.zeros(1)
        red_weight = simpson(np.diag(np.exp(-red / scale) / scale), x=red) if dust else np.ones(1)
        mB = data["mB"][i] + np.linspace(-5, 5, 2001)
        measured = np.column_stack(np.broadcast_arrays(mB, data["x1"][i], data["c"][i]))
        density, chance, moments = np.zeros((2, 2001)), np.zeros(2), np.zeros((2, 3, 3))
        simulated = [[], []]
        for kind, weight, mean, true in textbook(data, i):
            centres = mean + np.outer(red, [4.2, 0, 1])
            offsets = measured[:, None] - moved - centres
            joint = multivariate_normal(cov=true + noise).pdf(offsets).reshape(2001, -1)
            joint *= weight * red_weight
            density[kind] += joint.sum(axis=1) * norm.cdf(limit, mB, 0.25)
            sd = np.sqrt(true[0, 0] + noise[0, 0] + 0.25**2)
            chance[kind] += weight * red_weight @ norm.cdf(limit, centres[:, 0] + moved[0], sd)
            gain = true @ np.linalg.inv(true + noise)
            first = np.column_stack([(centres + offsets[1000] @ gain.T)[:, 1:], red])
            second = first**2 + [*np.diag(true - gain @ true)[1:], 0]
            moments[kind] += joint[1000] @ np.array([first**0, first, second])
            trial = rng.multivariate_normal(mean + moved, true + noise, int(weight * 200_000))
            trial += np.outer(rng.exponential(scale, len(trial)), [4.2, 0, 1])
            simulated[kind].append(trial[trial[:, 0] < rng.normal(limit, 0.25, len(trial))])

        prior = np.array([data["prob"][i], 1 - data["prob"][i]])
        density *= (prior / chance)[:, None]
        total = density.sum(axis=0)
        running = cumulative_trapezoid(total, mB, initial=0)
        assert log_prob[i] == pytest.approx(np.log(total[1000]), abs=1e-3)
        assert pointwise[i] == pytest.approx(np.log(total[1000] / running[-1]), abs=1e-3)
        assert cdf[i] == pytest.approx(running[1000] / running[-1], abs=1e-3)
        assert posterior["prob"][i] == pytest.approx(density[0, 1000] / total[1000], abs=1e-3)
        norm_, first, second = np.tensordot(prior / chance, moments, 1)
        expected = np.array([first / norm_, np.sqrt(second / norm_ - (first / norm_) ** 2)])
        for k, name in enumerate(["x1", "c", "dust"][: 2 + dust]):
            found = np.array(surveys.member_moments(posterior[name]))[:, i]
            assert_allclose(found, expected[:, k], atol=2e-3 * expected[1, k])
        kept = [rng.permutation(np.concatenate(rows)) for rows in simulated]
        size = min(len(rows) / (p + 1e-9) for rows, p in zip(kept, prior, strict=True))
        kept = np.concatenate([rows[: int(p * size)] for rows, p in zip(kept, prior, strict=True)])
        for axis in *np.eye(3), [1, 0.14, -3.1]:
            assert ks_2samp(draws[:, i] @ axis, kept @ axis).pvalue > 5e-4


def test_tails_keep_their_accuracy():
    mpmath.mp.dps = 60
    t = np.array([-1e7, -40.0, -25.1, -24.9, -3.0, 0.0, 30.0])
    exact = [lambda x: x * x / 2 + mpmath.log(mpmath.ncdf(x))]
    exact.append(lambda x: x + mpmath.npdf(x) / mpmath.ncdf(x))
    found = jax.jit(jax.vmap(jax.value_and_grad(log_mills)))(t)
    assert_allclose(found, [[float(f(mpmath.mpf(x))) for x in t] for f in exact], rtol=1e-8)

    u_, tail = np.array([[-40, -40, 0, 3, 1e4, 1], [0.5, 1e-7, 1, 30, 0.5, 1e-7]])
    expected = [
        mpmath.log(mpmath.ncdf(x) - mpmath.exp(1 / (2 * k * k) - x / k) * mpmath.ncdf(x - 1 / k))
        for x, k in zip(map(mpmath.mpf, u_), map(mpmath.mpf, tail), strict=True)
    ]
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log_tailed_cdf, (0, 1))))(u_, tail)
    assert_allclose(value, np.array(expected, float), atol=1e-9)
    assert np.isfinite(slope).all()


def test_a_systematic_covariance_becomes_shifts():
    data = surveys.survey(60, systematics=3)[0]
    templates = 30 * data.pop("systematics")
    for given in templates[:, 0], templates.reshape(180, 3):
        model = zoo.Supernovae(**data, systematics=given @ given.T)
        modes = model.catalog.templates.transpose(1, 0, 2).reshape(len(given), -1)
        assert_allclose(modes @ modes.T, given @ given.T, atol=1e-4 * np.abs(given).max() ** 2)
        again = zoo.Supernovae(**model.arguments())
        assert np.array_equal(again.catalog.templates, model.catalog.templates)


def test_covariances_in_x0_are_converted_or_refused():
    data = surveys.survey(30)[0]
    x0 = 10 ** (-0.4 * (data["mB"] - 10.635))
    scale = np.column_stack([-0.4 * np.log(10) * x0, np.ones((30, 2))])
    in_x0 = data | {"cov": data["cov"] * scale[:, :, None] * scale[:, None]}
    assert_allclose(zoo.Supernovae(**in_x0, x0=x0).arguments()["cov"], data["cov"])
    with pytest.raises(ValueError, match="give x0="):
        zoo.Supernovae(**in_x0)
    with pytest.raises(ValueError, match="seems to be in mB"):
        zoo.Supernovae(**data, x0=x0)


def test_calibrators_take_their_own_distance_and_error():
    data, known = surveys.survey(30)[0], np.where(np.arange(30) < 2, 32.0, np.nan)
    given = {"calibrator_mu": known, "calibrator_err": known * 0 + 0.05, "velocity_err": 300}
    model = zoo.Supernovae(**data, **given)
    assert "H0" in model.priors
    assert_allclose(model.catalog.redshifts.distmod(Cosmology(H0=50))[:2], 32)
    assert_allclose(model.catalog.noise[0][0][:2], data["cov"][:2, 0, 0] + 0.05**2)


def test_a_model_survives_its_file_with_every_option():
    model = zoo.Supernovae(
        **four(),
        dust=True,
        selection={"deep": LIMIT},
        limit_err=0.3,
        recalibrate=True,
        lensing=0.05,
    )
    codec = Codec(CLASSES)
    again = codec.decode(codec.encode(model))
    assert jax.tree.structure(again) == jax.tree.structure(model)
    assert all(map(np.array_equal, jax.tree.leaves(again), jax.tree.leaves(model)))
    assert again.index_names()["c_mean"] == ["deep", "near"]


def test_blinding_moves_the_limit_too_and_keeps_it_out_of_files():
    data = surveys.survey(30, limit=LIMIT)[0]
    before, model = data["mB"].copy(), zoo.Supernovae(**data, selection=LIMIT, blind="heron")
    shift = model.catalog.observed[:, 0] - before
    assert np.abs(shift).max() > 0.01 and np.array_equal(data["mB"], before)
    assert_allclose(model.catalog.limit.value, 24 + shift)
    with pytest.raises(NotPlainError):
        Codec(CLASSES).encode(model)


CORRECTED = Column(np.full(30, 20.0), meta={"bias_corrected": True})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cov": None}, "cov= is needed"),
        ({"cov": np.eye(30)}, r"needs \(30, 3, 3\)"),
        ({"cov": np.ones((30, 3, 3)) - 0.5 * np.eye(3)}, "semi-definite.*rows 0, 1"),
        ({"c": np.full(30, -9.0)}, "within ±5"),
        ({"mB": CORRECTED, "selection": LIMIT}, "already corrected"),
        ({"selection": Threshold(24)}, 'keep="below"'),
        ({"selection": 24}, 'keep="below"'),
        ({"selection": Threshold(20, keep="below")}, "below the limit"),
        ({"selection": {"DES": LIMIT}}, "need survey="),
        ({"selection": {"DES": LIMIT}, "survey": ["des"] * 30}, "Did you mean 'des'"),
        ({"limit_err": 0.3}, "needs selection="),
        ({"host_mass": np.full(30, 1e10)}, "log10"),
        ({"host_mass_err": 0.1}, "needs host_mass="),
        ({"lensing": True}, "such as 0.055"),
        ({"velocity_err": 300 * u.kg}, "cannot be converted"),
        ({"calibrator_mu": np.full(30, np.nan)}, "calibrator_err="),
        ({"systematics": np.zeros((30, 2, 4))}, r"\(object, 3, shift\)"),
        ({"systematics": np.zeros((30, 3))}, "ambiguous"),
        ({"dust": "yes"}, "True or False"),
        ({"prob": 0.0}, "zero in every row"),
        ({"priors": {"mass_step": 0.05}}, "no prior 'mass_step'"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        zoo.Supernovae(**surveys.survey(30)[0] | change)


@pytest.mark.slow
def test_against_the_latent_model():
    data = surveys.survey(120, dust=0.08)[0]
    model = zoo.Supernovae(**data, dust=True, drift=False)

    def latent():
        v = model.sample()
        with numpyro.plate("supernova", 120):
            red = v["dust_mean"] * numpyro.sample("red", dist.Exponential(1.0))
            x1 = numpyro.sample("x1", dist.Normal(v["x1_mean"], v["x1_sd"]))
            c = numpyro.sample("c", dist.Normal(v["c_mean"], v["c_sd"]))
            mB = Cosmology(Om0=v["Om0"]).distmod(data["z"]) + v["offset"] - v["alpha"] * x1
            true = jax.numpy.stack([mB + v["beta"] * c + v["beta_dust"] * red, x1, c + red], axis=1)
            cov = data["cov"] + np.diag([1, 0, 0]) * v["scatter"] ** 2
            numpyro.sample("data", dist.MultivariateNormal(true, cov), obs=model.catalog.observed)

    fit = ahb.fit(model, seed=0, ess=4000)
    draws = latent_draws(latent, {name: np.median(fit[name]) for name in fit})
    assert_same_posterior(fit, draws)
    red, members = draws["dust_mean"][0][:, None] * draws["red"][0], fit.members()
    for name, true in {"x1": draws["x1"][0], "c": draws["c"][0] + red, "dust": red}.items():
        ends = np.quantile(true, [0.1585, 0.8415], axis=0)
        error = (np.array([members[f"{name}_lo"], members[f"{name}_hi"]]) - ends) / true.std(axis=0)
        assert np.abs(error).max() < 0.25 and np.abs(error.mean()) < 0.03


@pytest.mark.slow
def test_photometric_redshifts_fail_the_verdict():
    data = surveys.survey(150, 0)[0]
    with pytest.warns(ahb.ConvergenceWarning, match="z_err is typically 5% of z"):
        assert not ahb.fit(zoo.Supernovae(**data, z_err=0.05 * data["z"]), seed=0).converged
