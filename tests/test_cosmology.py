"""Distances, BAO and CMB summaries, and the Hubble diagram."""

import functools

import astropy.cosmology
import astropy.units as u
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import surveys
from astropy.table import Column
from helpers import assert_quantiles, grid_cdf
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy.integrate import quad
from scipy.stats import multivariate_normal, norm
from surveys import at

import astrohbm as ahb
from astrohbm import catalogs, zoo
from astrohbm.cosmology import BAODistances, CMBPriors, Cosmology, Redshifts, drag_horizon
from astrohbm.cosmology.blinding import hidden_shifts

# Chen, Huang & Wang (2019), Table 1, without its correlations.
PLANCK = {"mean": [1.7502, 301.471, 0.02236], "cov": np.diag([0.0046, 0.0895, 0.00015]) ** 2}
UNIVERSES = [
    {"Om0": 0.3},
    {"Om0": 0.05, "Ode0": 0.3},
    {"Om0": 0.4, "Ode0": 1.3},
    {"Om0": 0.9, "w0": -3.0},
    {"Om0": 0.3, "Ode0": 1.1, "w0": -0.6},
    {"Om0": 0.35, "w0": -0.4, "wa": -2.0},
    {"Om0": 0.3, "Ode0": 0.6, "Tcmb0": 2.7255},
]


def correlated(n=40):
    data = surveys.moduli(n)
    templates = 0.03 * np.column_stack([data["z"], np.sin(9 * data["z"])])
    return data, templates, np.diag(data["mu_err"] ** 2) + templates @ templates.T


@pytest.mark.parametrize("given", UNIVERSES, ids=str)
def test_distances_are_astropys(given):
    ours, z = Cosmology(H0=67, **given), np.geomspace(0.001, 20, 40)
    theirs = astropy.cosmology.w0waCDM(H0=67, **{"Ode0": 1 - given["Om0"]} | given)
    for name in (
        *("efunc", "comoving_distance", "comoving_transverse_distance", "luminosity_distance"),
        *("angular_diameter_distance", "differential_comoving_volume"),
    ):
        assert_allclose(getattr(ours, name)(z), np.asarray(getattr(theirs, name)(z)), rtol=2e-6)
    near = z[z <= 3.5]
    assert_allclose(ours.distmod(near), theirs.distmod(near).value, atol=1e-6, rtol=0)
    assert_allclose(Redshifts(near).distmod(ours), theirs.distmod(near).value, atol=1e-5, rtol=0)


def test_reference_moduli_and_quantities():
    found = Cosmology(H0=70_000 * u.m / u.s / u.Mpc).distmod([0.001, 0.01, 1, 2.3])
    assert_allclose(found, [28.160295, 33.175318, 44.100238, 46.327715], atol=1e-6, rtol=0)
    for wrong in {"H0": 0}, {"Om0": -0.1}, {"w0": np.nan}, {"Om0": "0.3"}:
        with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
            Cosmology(**wrong)


def test_curvature_is_smooth_through_zero():
    ode = 0.7 + np.array([-0.0169, -0.0168, -1e-9, 0, 1e-9, 0.0166, 0.0167])  # and the series' ends
    slope = jax.jit(jax.vmap(jax.grad(lambda o: Cosmology(Ode0=o).distmod(1.0))))(ode)
    up, down = (
        [astropy.cosmology.LambdaCDM(70, 0.3, o + h).distmod(1).value for o in ode]
        for h in (1e-4, -1e-4)
    )
    assert_allclose(slope, np.subtract(up, down) / 2e-4, rtol=1e-6)


def test_no_big_bang_has_no_probability_and_no_catalog():
    def outcome(block, value):
        def log_prob(cosmology):
            return block.catalog.marginal(cosmology, -19.3).log_prob(value)

        return jax.value_and_grad(log_prob)(block.cosmology), block.sample(jax.random.key(0))

    model = zoo.HubbleDiagram(**surveys.moduli(20), cosmology="lcdm")
    (value, slope), drawn = at(model, {"Om0": 0.1, "Ode0": 1.9, "offset": -19.3}, outcome)
    assert value == -np.inf and np.isfinite(jax.tree.leaves(slope)).all() and np.isnan(drawn).all()
    # For a cosmological constant the boundary is known: 1.7135 at Om0 = 0.3.
    assert Cosmology(Ode0=[1.71, 1.72]).has_big_bang.tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("cosmology", ["lcdm", "wcdm"])
def test_curved_posteriors_and_evidence_where_the_boundary_matters(cosmology):
    """Against draws from the prior, weighted by the likelihood."""
    rng, z, count = np.random.default_rng(0), np.geomspace(0.02, 0.5, 12), 400_000
    mu = rng.normal(surveys.distmod(z), 0.1)
    fit = ahb.fit(
        zoo.HubbleDiagram(z, mu, mu_err=0.1, cosmology=cosmology, priors={"offset": 0.0}),
        seed=0,
        ess=8000,
    )
    om, ode, w0 = rng.uniform([0, 0, -3], [1, 2, 0], (count, 3)).T
    w0 = w0 if cosmology == "wcdm" else -1.0

    def squared(z):
        return om * (1 + z) ** 3 + (1 - om - ode) * (1 + z) ** 2 + ode * (1 + z) ** (3 + 3 * w0)

    allowed, radial, log_like = np.ones(count, bool), 0.0, 0.0
    for past in np.geomspace(0.01, 8000, 150):
        allowed &= squared(past) > 0
    for near, far, measured in zip([0, *z], z, mu, strict=False):
        for t, weight in (0.1127, 5 / 18), (0.5, 8 / 18), (0.8873, 5 / 18):
            radial += (far - near) * weight / np.sqrt(np.abs(squared(near + t * (far - near))))
        across = radial * np.sinc(np.sqrt(om + ode - 1 + 0j) * radial / np.pi).real
        log_like += norm.logpdf(
            measured, 5 * np.log10(4282.749 * (1 + far) * abs(across)) + 25, 0.1
        )
    weights = np.where(allowed, np.exp(log_like), 0)
    assert fit.converged and allowed.mean() < 0.97
    for name, draws in {"Om0": om, "Ode0": ode}.items():
        order = np.argsort(draws)
        cdf = np.cumsum(weights[order]) / weights.sum()
        assert_quantiles(fit[name], functools.partial(np.interp, xp=draws[order], fp=cdf), 3000)
    assert ahb.evidence(fit).log_z == pytest.approx(np.log(weights[allowed].mean()), abs=0.04)


def test_bao_distances():
    data = surveys.acoustic(9)
    named = data | {"kind": [f"{kind}_over_rs" for kind in data["kind"]]}
    exact = np.sqrt(np.diag(data["cov"])) / 0.02
    assert_allclose(BAODistances(**named).predicted(Cosmology(H0=55), 100.0), exact, rtol=1e-7)
    assert BAODistances([0.5], [13.0], "D_M/r_d", [[0.1]]).arguments()["kind"] == ["DM"]
    for kind in "DA_over_rs", "DM_over_DH", "rs_over_DV":
        with pytest.raises(ValueError, match="Valid names: DM, DH, DV"):
            BAODistances([0.5], [13.0], [kind], [[0.1]])


def test_cmb_priors_hold_at_plancks_cosmology():
    found = CMBPriors(**PLANCK).predicted(Cosmology(H0=67.27, Om0=0.3166), 0.02236)
    assert np.all(np.abs(found - PLANCK["mean"]) < 0.3 * np.sqrt(np.diag(PLANCK["cov"])))
    assert drag_horizon(Cosmology(H0=67.27, Om0=0.3166), 0.02236) == pytest.approx(147.1, abs=0.15)

    radiation = 4e-5 * (2.7255 / 2.7) ** 4 / 0.6727**2
    loading = 31500 * (2.7 / 2.7255) ** 4 * 0.02236

    def per_a(a):
        return (radiation + 0.3166 * a + (1 - 0.3166 - radiation) * a**4) ** -0.5

    distance = quad(per_a, 1 / 1091, 1)[0]
    horizon = quad(lambda a: per_a(a) / np.sqrt(3 + 3 * loading * a), 0, 1 / 1091)[0]
    assert_allclose(found[:2], [np.sqrt(0.3166) * distance, np.pi * distance / horizon], rtol=5e-5)


@pytest.mark.parametrize("scatter", [None, 0.07])
def test_the_block_is_the_dense_normal(scatter):
    data, _, cov = correlated()
    z, mu, helio = data["z"], data["mu"], data["z"] + 0.002
    known = np.where(np.arange(40) < 3, mu + 19.3, np.nan)
    given = {"z_helio": helio, "calibrator_mu": known, "scatter": bool(scatter)}
    model = zoo.HubbleDiagram(z, mu * 0, cov=cov, cosmology="flat_wcdm", **given)
    model = model.with_observed({"measured": mu})
    values = {"H0": 63.0, "Om0": 0.2, "w0": -0.8, "offset": -19.2, "scatter": scatter}

    def everything(block, value):
        draws = block.sample(jax.random.key(0), (4000,))
        parts = block.log_prob(value), block.log_prob(value + 0), block.pointwise(value)
        return *parts, block.cdf(value), block.posterior(value)["mu"], draws

    projected, direct, pointwise, cdf, true, draws = at(model, values, everything)
    flow = surveys.distmod(z, 0.2, -0.8) + 5 * np.log10((1 + helio) / (1 + z) * 70 / 63)
    mean, extra = np.where(np.isnan(known), flow, known) - 19.2, (scatter or 0) ** 2
    total = cov + extra * np.eye(40)
    assert_allclose([projected, direct], multivariate_normal.logpdf(mu, mean, total), atol=1e-4)
    for i in 0, 17:
        rest = np.arange(40) != i
        gain = np.linalg.solve(total[rest][:, rest], total[rest, i])
        given = norm(
            mean[i] + gain @ (mu - mean)[rest], np.sqrt(total[i, i] - gain @ total[rest, i])
        )
        assert_allclose([pointwise[i], cdf[i]], [given.logpdf(mu[i]), given.cdf(mu[i])], atol=1e-5)
    gain = extra * np.linalg.inv(total)
    expected = mean + gain @ (mu - mean), np.sqrt(extra * (1 - np.diag(gain)))
    assert_allclose(surveys.member_moments(true), expected, atol=1e-6)
    white = np.linalg.solve(np.linalg.cholesky(total), (draws - mean).T)
    assert np.abs(white @ white.T / 4000 - np.eye(40)).max() < 0.08


def test_every_way_to_give_systematics_agrees():
    data, templates, cov = correlated()
    mean = surveys.distmod(data["z"]) - 19.3
    model = zoo.HubbleDiagram(**data, systematics=templates @ templates.T)
    assert_allclose(model.catalog.cov, cov)
    mixture = zoo.HubbleDiagram(**data, systematics=templates @ templates.T, prob=0.9)
    (modes,) = mixture.catalog.templates
    assert modes.shape == (40, 2)
    assert_allclose(modes @ modes.T, templates @ templates.T, atol=1e-12)
    values = {"Om0": 0.3, "offset": -19.3, "shifts": np.array([1.0, -2.0])}
    found = at(zoo.HubbleDiagram(**data, systematics=templates), values, lambda b, v: b.log_prob(v))
    expected = norm.logpdf(data["mu"], mean + templates @ [1, -2], data["mu_err"]).sum()
    assert found == pytest.approx(expected, abs=1e-4)


def test_external_data_add_their_likelihoods():
    data, bao = surveys.moduli(20), surveys.acoustic(6)
    model = zoo.HubbleDiagram(**data, external=[PLANCK, BAODistances(**bao)])
    assert list(model.priors) == ["H0", "Om0", "omega_b", "offset"]
    assert list(zoo.HubbleDiagram(**data, external=bao).priors) == ["Om0", "h_rd", "offset"]
    values = {"H0": 68.0, "Om0": 0.3, "omega_b": 0.0224, "offset": -19.3}

    def sites(model):
        trace = log_density(model, (), {}, values)[1]
        return [trace[name]["fn"].log_prob(trace[name]["value"]) for name in ("bao", "cmb")]

    universe = Cosmology(H0=68.0, Om0=0.3)
    acoustic = BAODistances(**bao).predicted(universe, 0.68 * drag_horizon(universe, 0.0224))
    expected = [
        multivariate_normal.logpdf(bao["value"], acoustic, bao["cov"]),
        multivariate_normal.logpdf(CMBPriors(**PLANCK).predicted(universe, 0.0224), **PLANCK),
    ]
    assert_allclose(jax.jit(sites)(model), expected, atol=0.05)
    again = zoo.HubbleDiagram(**model.arguments())
    assert_allclose(again.external["cmb"].observed, PLANCK["mean"])
    simulated = model.with_observed({"measured": data["mu"], "bao": acoustic})
    assert_allclose(simulated.external["bao"].observed, acoustic)


@pytest.fixture(scope="module")
def battery_like():
    """The shapes of the battery's example, whose compiled code this shares."""
    data = surveys.moduli(150, 3)
    return {"z": data["z"], "mu": data["mu"], "cov": np.diag(data["mu_err"] ** 2) + 0.02**2}


def test_the_posterior_is_the_exact_one_at_any_offset(battery_like):
    z, mu, cov = battery_like.values()
    grid, precision = np.linspace(0.1, 0.6, 200), np.linalg.inv(cov)
    precision -= np.outer(precision.sum(0), precision.sum(0)) / precision.sum()  # a flat offset
    chi2 = np.array([(r := mu - surveys.distmod(z, om)) @ precision @ r for om in grid])
    for offset in 0, 19.3, -1000:
        fit = ahb.fit(zoo.HubbleDiagram(z, mu + offset, cov=cov), seed=0, ess=10_000)
        assert fit.converged and not fit.warnings
        assert_quantiles(fit["Om0"], grid_cdf(grid, np.exp((chi2.min() - chi2) / 2)), 10_000)
    curve = fit.predict([0.5, 2.0])
    assert_allclose(curve["mu_mean"], surveys.distmod(np.array([0.5, 2])) - 1019.3, atol=0.1)


def test_contaminants_and_small_errors_are_named(battery_like):
    mu = battery_like["mu"] + 2.0 * (np.arange(150) % 50 == 7)
    (warning,) = ahb.fit(zoo.HubbleDiagram(**battery_like | {"mu": mu}), seed=0).warnings
    assert "rows 7, 57 and 107" in warning and "prob=" in warning
    tight = battery_like | {"cov": battery_like["cov"] / 4}
    (warning,) = ahb.fit(zoo.HubbleDiagram(**tight), seed=0).warnings
    assert "scatter=True" in warning


def test_blinding_shifts_the_answer_and_leaves_no_trace(battery_like, tmp_path):
    phrase, path = "grey heron", tmp_path / "fit.nc"
    shift = hidden_shifts(phrase, ["Om0"])["Om0"]
    plain = ahb.fit(zoo.HubbleDiagram(**battery_like), seed=0)
    blind = ahb.fit(zoo.HubbleDiagram(**battery_like, blind=phrase), seed=0)
    assert abs(shift) > 0.02
    assert blind["Om0"].mean() - plain["Om0"].mean() == pytest.approx(shift, abs=0.006)
    blind.save(path)
    loaded = ahb.load(path)
    assert "BLINDED" in repr(loaded) and phrase.encode() not in path.read_bytes()
    assert battery_like["mu"].tobytes()[-64:] not in path.read_bytes()
    again = ahb.fit(loaded.model, seed=0)
    assert "BLINDED" in repr(again) and np.array_equal(again["Om0"], blind["Om0"])
    with pytest.raises(TypeError, match="phrase"):
        zoo.HubbleDiagram(**battery_like, blind=True)


def test_blinding_moves_external_data_with_the_supernovae():
    bao = BAODistances(**surveys.acoustic(6))
    before = bao.observed.copy()
    priors = {"Om0": 0.31}
    model = zoo.HubbleDiagram(
        **surveys.moduli(20), cosmology="flat_wcdm", external=bao, blind="a", priors=priors
    )
    w0 = -1 + hidden_shifts("a", ["w0"])["w0"]
    hidden, reference = (bao.predicted(Cosmology(Om0=0.31, w0=w), 100) for w in (w0, -1))
    assert_allclose(model.external["bao"].observed - before, hidden - reference)
    assert np.array_equal(bao.observed, before)


def test_the_series_gives_way_to_direct_integrals_when_it_is_too_rough():
    class Kinked(Cosmology):
        def comoving_transverse_distance(self, z):
            return (1 + 0.1 * self.Om0 * abs(z - 0.5)) * super().comoving_transverse_distance(z)

    def program(catalog):
        universe = Kinked(Om0=numpyro.sample("Om0", dist.Uniform(0, 1)))
        numpyro.sample("mu", catalog.marginal(universe, 0.0), obs=catalog.observed)

    z = np.linspace(0.4, 0.6, 30)
    z[[0, -1]] = 0.01, 2
    fit = ahb.fit(program, catalogs.Moduli(z, Kinked().distmod(z), mu_err=1e-3), seed=0)
    assert fit.converged and fit.level == 1
    assert fit["Om0"].mean() == pytest.approx(0.3, abs=0.2 * fit["Om0"].std())


def test_dropped_rows_leave_the_matrices_too():
    data, templates, cov = correlated()
    mu, kept = np.where(np.arange(40) == 4, np.nan, data["mu"]), np.arange(40) != 4
    rough = cov + 1e-8 * np.triu(np.ones((40, 40)))
    model = zoo.HubbleDiagram(data["z"], mu, cov=rough, missing="drop")
    assert_allclose(model.catalog.cov, cov[kept][:, kept], atol=1e-8)
    model = zoo.HubbleDiagram(**data | {"mu": mu}, systematics=templates, missing="drop")
    assert_allclose(model.catalog.templates[0], templates[kept])


INFLATED = Column(np.full(40, 0.1), meta={"beams_inflated": True})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mu_err": None}, "Give the total cov"),
        ({"cov": np.eye(40)}, "count errors twice"),
        ({"mu_err": None, "cov": np.eye(40), "prob": 0.9}, "give mu_err="),
        ({"mu_err": None, "cov": np.eye(39)}, r"40 rows need \(40, 40\)"),
        ({"mu_err": None, "cov": np.ones((40, 40))}, "positive definite, and stops .* row 1"),
        ({"mu_err": None, "cov": np.tri(40)}, "symmetric"),
        ({"mu_err": 0.0}, "must be positive"),
        ({"mu_err": INFLATED, "prob": 0.9}, "already inflated"),
        ({"mu_err": "e", "data": {"e": INFLATED}, "prob": 0.9}, "already inflated"),
        ({"z": np.arange(40) * 300.0}, "not velocities"),
        ({"z_helio": np.full(40, -9.0)}, "close to z"),
        ({"calibrator_mu": np.full(40, -9.0)}, "Give NaN"),
        ({"calibrator_mu": np.full(40, 32.0)}, "Every row is a calibrator"),
        ({"cosmology": "wCDM_flat"}, "Valid names: flat_lcdm"),
        ({"priors": {"H0": 70}}, "calibrators or the CMB"),
        ({"priors": {"w0": -1}}, "no prior 'w0'"),
        ({"priors": {"Om0": dist.Normal(0.3, 0.01)}}, "truncated"),
        ({"recalibrate": True}, "give prob="),
        ({"external": [PLANCK, PLANCK]}, "two sets of CMB"),
        ({"external": "desi"}, "takes BAO and CMB data"),
        ({"systematics": -np.eye(40), "prob": 0.9}, "semi-definite"),
        ({"selection": surveys.LIMIT}, "does not support selection="),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        zoo.HubbleDiagram(**surveys.moduli(40) | change)
