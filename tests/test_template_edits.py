"""Edits that an astronomer makes to a copy of a template, each fitted to simulated data."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import astrohbm as ahb
from astrohbm import catalogs, populations, selection

LOW, HIGH = 1.0, 1e3
HALF, SOFTNESS = 6.0, 1.0  # the measured flux of 50% completeness, and the roll-off's width


def assert_recovered(fit, **truths):
    """Each truth lies within 3 sd of a posterior that is narrow enough to mean something."""
    assert fit.converged
    for name, truth in truths.items():
        draws = fit[name]
        assert abs(np.median(draws) - truth) < 3 * draws.std(), name
        assert draws.std() < 0.5 * abs(truth), name


def assert_members_cover(fit, name, true):
    members = fit.members()
    inside = (members[f"{name}_lo"] < true) & (true < members[f"{name}_hi"])
    assert abs(np.mean(inside) - 0.683) < 3 * np.sqrt(0.683 * 0.317 / len(true))


def incomplete_catalog():
    """Return the true and measured fluxes of those of 4,000 sources that a soft cut keeps."""
    rng = np.random.default_rng(3)
    true = LOW * (1 + rng.pareto(1.5, 4000))
    true = true[true < HIGH]
    flux = rng.normal(true, 1.0)
    kept = flux > rng.normal(HALF, SOFTNESS, len(flux))
    return true[kept], flux[kept]


@pytest.mark.slow
def test_point_process_with_an_exponential_cut_off():
    def model(survey):
        index = numpyro.sample("index", dist.Normal(-2.0, 2.0))
        cutoff = numpyro.sample("cutoff", dist.LogUniform(3.0, 300.0))
        detected = numpyro.sample("detected", dist.LogUniform(1.0, 1e8))
        law = populations.Custom(lambda x: index * jnp.log(x) - x / cutoff, LOW, HIGH)
        catalogs.observe(survey, law, detected=detected)

    rng = np.random.default_rng(1)
    true = LOW * (1 + rng.pareto(0.5, 1500))
    true = true[(rng.random(len(true)) < np.exp(-true / 40)) & (true < HIGH)]
    flux = rng.normal(true, 1.0)
    kept = flux > 5
    survey = catalogs.Survey(catalogs.Gaussian(flux[kept], 1.0), selection.Threshold(5.0, err=1.0))

    fit = ahb.fit(model, survey, seed=0)
    assert_recovered(fit, index=-1.5, cutoff=40, total=len(true))
    assert_members_cover(fit, "value", true[kept])
    assert fit.check().passed


@pytest.mark.slow
def test_counts_with_a_covariate():
    def model(catalog):
        flux_mean = numpyro.sample("flux_mean", dist.HalfCauchy(300.0))
        flux_sd = numpyro.sample("flux_sd", dist.HalfNormal(3.0 * flux_mean))
        slope = numpyro.sample("slope", dist.Normal(0.0, 2.0))
        shape = (flux_mean / flux_sd) ** 2
        flux = dist.Gamma(shape, shape / (flux_mean * jnp.exp(slope * catalog.covariates)))
        with numpyro.plate("source", len(catalog)):
            numpyro.sample("counts", catalog.marginal(flux), obs=catalog.observed)

    rng = np.random.default_rng(2)
    log_mass, exposure = rng.normal(0, 1, 100), np.geomspace(0.025, 0.4, 100)
    true = rng.gamma((100 / 30) ** 2, 30**2 / 100, 100) * np.exp(0.6 * log_mass)
    catalog = catalogs.Poisson(rng.poisson(exposure * true), exposure=exposure, covariates=log_mass)

    fit = ahb.fit(model, catalog, seed=0)
    assert_recovered(fit, flux_mean=100, flux_sd=30, slope=0.6)
    assert_members_cover(fit, "flux", true)
    assert fit.check().passed


@pytest.mark.slow
def test_point_process_with_a_known_completeness_curve():
    def model(survey):
        index = numpyro.sample("index", dist.Normal(-2.0, 2.0))
        detected = numpyro.sample("detected", dist.LogUniform(1.0, 1e8))
        catalogs.observe(survey, populations.PowerLaw(LOW, HIGH, index=index), detected=detected)

    true, flux = incomplete_catalog()
    cut = selection.Threshold(HALF, err=1.0, softness=SOFTNESS)

    fit = ahb.fit(model, catalogs.Survey(catalogs.Gaussian(flux, 1.0), cut), seed=0)
    assert_recovered(fit, index=-2.5, total=4000)
    assert_members_cover(fit, "value", true)
    assert fit.check().passed
    assert ahb.calibrate(fit, runs=20, seed=0).passed


@pytest.mark.slow
def test_point_process_with_a_free_completeness_flux():
    def model(survey):
        index = numpyro.sample("index", dist.Normal(-2.0, 2.0))
        half = numpyro.sample("half", dist.Uniform(3.0, 12.0))
        detected = numpyro.sample("detected", dist.LogUniform(1.0, 1e8))
        survey = survey.with_threshold(half, SOFTNESS)
        catalogs.observe(survey, populations.PowerLaw(LOW, HIGH, index=index), detected=detected)

    true, flux = incomplete_catalog()

    cut = selection.Threshold(3.0, err=1.0, softness=SOFTNESS)
    fit = ahb.fit(model, catalogs.Survey(catalogs.Gaussian(flux, 1.0), cut), seed=0)
    assert_recovered(fit, index=-2.5, half=HALF, total=4000)
    assert_members_cover(fit, "value", true)
    assert fit.check().passed
