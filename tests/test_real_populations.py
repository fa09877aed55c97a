"""The examples in models/real_data, against published results."""

import runpy

import numpy as np
import pytest
from helpers import ROOT

import astrohbm as ahb

# Kulkarni et al. 2019: log φ*, M*, the bright slope and the faint slope, each with its error.
QUASARS = {
    (2.2, 2.4): [(-6.16, 0.065), (-25.50, 0.115), (-3.34, 0.115), (-1.61, 0.04)],
    (2.4, 2.5): [(-6.40, 0.08), (-25.86, 0.135), (-3.61, 0.215), (-1.60, 0.045)],
    (2.6, 2.7): [(-5.98, 0.055), (-25.16, 0.13), (-3.13, 0.115), (-1.05, 0.08)],
    (3.0, 3.1): [(-6.77, 0.075), (-26.48, 0.105), (-4.72, 0.47), (-1.70, 0.055)],
}
slow = pytest.mark.slow


@pytest.fixture
def example(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "models" / "real_data" / f"{name}.py"))


@pytest.mark.parametrize("z", [pytest.param(z, marks=[slow] * (z[0] > 2.2)) for z in QUASARS])
def test_boss_quasars(example, z):
    fit = ahb.fit(example("boss_quasars")["luminosity_function"](z), seed=0)
    assert fit.converged
    ours = np.log10(fit["phi_star"]), fit["knee"], fit["index_high"], fit["index_low"]
    print("\n", z, [f"{np.median(draws):.2f} ± {draws.std():.2f}" for draws in ours])
    for draws, (value, error) in zip(ours, QUASARS[z], strict=True):
        assert np.median(draws) == pytest.approx(value, abs=0.5 * error)


@slow
def test_batse(example):
    fit, binned = example("batse")["main"](), ahb.datasets.batse()["binned"][2:]
    edges = np.append(binned["low"], binned["high"][-1])
    ours = fit.predict(edges=edges)["density_mean"] * np.diff(edges)
    chi2 = np.sum(((ours - binned["count"]) / binned["count_err"]) ** 2)
    print(f"\n{ours.sum():.0f} against {binned['count'].sum():.0f}; chi2 {chi2:.1f} in {len(ours)}")
    assert fit.converged and chi2 < 2 * len(ours)
    assert ours.sum() == pytest.approx(binned["count"].sum(), rel=0.06)


@slow
def test_kepler(example):
    script = example("kepler")
    fit = script["main"]()
    planets = script["occurrence"](fit)[:, :4, 1:5].sum(axis=-1)
    assert fit.converged
    assert np.all(np.abs(planets.mean(0) - [0.089, 0.137, 0.158, 0.152]) < 1.5 * planets.std(0))


@slow
def test_ossos_against_a_direct_sum(example):
    fit, data = example("ossos")["main"](), ahb.datasets.ossos()
    mag = np.concatenate([survey.observed for survey in fit.model.surveys])
    grid, alpha = np.linspace(21, 25.5, 4501), np.linspace(0.4, 1, 601)
    area = sum(
        s.exposure * data["efficiency"](grid, block) for block, s in fit.model.catalogs.items()
    )
    log_l = np.log(10) * alpha * mag.sum() - len(mag) * np.log(10 ** (alpha[:, None] * grid) @ area)
    assert fit.converged
    assert -0.4 * (fit["index"].mean() + 1) == pytest.approx(alpha[log_l.argmax()], abs=0.01)


@slow
def test_black_holes(example):
    fit = example("black_holes")["main"]()
    assert fit.converged and fit.monte_carlo_variance < 0.3
    assert np.median(fit["m_max"]) == pytest.approx(41, abs=3)  # Roulet et al. 2020
    assert np.median(fit["detected"]) == pytest.approx(9.7, abs=0.5)  # of a Gamma(10)


@slow
def test_sn1987a(example):
    """No published fit has these detector responses, so this holds the figures in the docs."""
    fit = example("sn1987a")["main"]()
    assert fit.converged
    for name, value in ("temperature", 4.3), ("tau", 4.8), ("binding_energy", 3.5e53):
        assert np.median(fit[name]) == pytest.approx(value, abs=0.3 * fit[name].std())
    real = fit.members(site="Kamiokande II")["prob"]
    assert real[0] > 0.99 and real[-3:].max() < 0.3
