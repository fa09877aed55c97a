"""One fit over several devices or processes, resumed after a kill; and many fits as a batch."""

import collections
import os
import pickle
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import flux_limited, run_python
from spread_jobs import JOBS, funnel

import astrohbm as ahb
from astrohbm import catalogs, populations, selection, zoo
from astrohbm.inference import cache, devices, program

SCRIPT = str(Path(__file__).with_name("spread_jobs.py"))


def launch(*arguments, **environment):
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment)


def results(folder, processes):
    try:
        assert [process.wait(timeout=600) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / f"{i}.pickle").read_bytes()) for i in range(len(processes))]


def on_two_hosts(folder, *jobs):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return results(folder, [launch("host", folder, address, i, *jobs) for i in (0, 1)])


def assert_like_one_process(name, found):
    fit = ahb.fit(*JOBS[name](slice(None)), seed=1)
    assert found["converged"]
    for key in fit:
        draws, sd = found["draws"][key], fit[key].std(axis=0)
        assert np.all(np.abs(draws.mean(axis=0) - fit[key].mean(axis=0)) <= 0.16 * sd), (name, key)
        assert draws.std(axis=0) == pytest.approx(sd, rel=0.15), (name, key)
    return fit


def test_two_processes_give_the_posterior_of_one(tmp_path):
    first, second = on_two_hosts(tmp_path, "regression", "unequal")
    fit = assert_like_one_process("regression", first["regression"])
    for key in ("draws", "priors"):
        np.testing.assert_equal(first["regression"][key], second["regression"][key])
    assert "came from 2 processes. This fit holds only its own" in second["regression"]["card"]
    assert "needs all of the objects" in first["regression"]["check"]
    members, expected = first["regression"]["members"], fit.members()
    joined = np.append(members["y_mean"], second["regression"]["members"]["y_mean"])
    assert np.all(np.abs(joined - expected["y_mean"]) < 0.1 * expected["y_sd"])
    assert all("'x_err' differs between process 0 and" in one["unequal"] for one in (first, second))


@pytest.mark.slow
def test_other_programs_on_two_processes(tmp_path):
    names = [name for name in JOBS if name not in ("regression", "unequal")]
    for found in on_two_hosts(tmp_path, *names):
        for name in names:
            assert_like_one_process(name, found[name])
            assert ("only its own" in found[name]["card"]) == (name in ("template", "counts")), name


@pytest.mark.parametrize(
    "names",
    [
        ["regression", "centred"],
        pytest.param(["survey", "counts"], marks=pytest.mark.slow),
    ],
)
def test_three_devices_give_the_posterior_of_one(names, tmp_path):
    (found,) = results(tmp_path, [launch("devices", tmp_path, *names, JAX_NUM_CPU_DEVICES="3")])
    for name in names:
        assert found[name]["devices"] == 3
        assert_like_one_process(name, found[name])


@pytest.mark.slow
def test_a_small_program_stays_on_the_host_when_another_device_is_the_default():
    """A second CPU device stands for the accelerator."""
    code = """
        import jax
        jax.config.update("jax_num_cpu_devices", 2)
        jax.config.update("jax_default_device", jax.devices()[1])
        import astrohbm as ahb, numpyro, numpyro.distributions as dist
        x = jax.numpy.arange(20.0)
        fit = ahb.fit(ahb.zoo.Regression(x, x + jax.numpy.sin(x), y_err=0.3), seed=0)
        no_data = lambda: numpyro.sample("a", dist.Gamma(2.0))
        others = [ahb.fit(no_data, seed=0, method="nuts"), fit.check(), fit.members()]
        print(fit.converged, others[0].converged, fit.program.data.arrays[0].device.id)
    """
    assert run_python(textwrap.dedent(code)) == "True True 0\n"


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX has no GPU")
@pytest.mark.parametrize(("least", "platform"), [(0, "gpu"), (np.inf, "cpu")])
def test_a_gpu_gives_the_posterior_of_a_cpu(least, platform, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "MIN_ACCELERATED", least)
    monkeypatch.setattr(cache, "_compiled", collections.OrderedDict())
    names = ["regression", "template", "centred", "survey", "counts"]
    (on_cpu,) = results(tmp_path, [launch("devices", tmp_path, *names)])
    for name in names:
        arrays = assert_like_one_process(name, on_cpu[name]).program.data.arrays
        assert all(device.platform == platform for device in arrays[0].devices())


def test_a_killed_fit_resumes_to_the_same_draws(tmp_path, monkeypatch):
    path = tmp_path / "fit.checkpoint"
    process = launch("stall", path)
    try:
        while not path.with_suffix(".stalled").exists():
            assert process.poll() is None
            time.sleep(0.05)
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()

    transitions, compiled = [], program.Program.compiled

    def counting(self, name, *rest):
        kernel = compiled(self, name, *rest)
        if not callable(name):
            return kernel
        return lambda *arguments: transitions.append(arguments[2]) or kernel(*arguments)

    monkeypatch.setattr(program.Program, "compiled", counting)
    resumed = ahb.fit(funnel, np.arange(6.0), checkpoint=path)
    left, transitions[:] = sum(transitions), []
    straight = ahb.fit(funnel, np.arange(6.0), seed=resumed.seed)
    assert 0 < left < sum(transitions) - 300
    np.testing.assert_equal(resumed.run.values, straight.run.values)
    # Other data find nothing of theirs in it.
    other, expected = (
        ahb.fit(funnel, np.arange(1, 7.0), seed=resumed.seed, checkpoint=one)
        for one in (path, None)
    )
    np.testing.assert_equal(other.run.values, expected.run.values)


def test_a_checkpoint_overwrites_nothing(tmp_path):
    path = tmp_path / "catalog.csv"
    path.write_text(text := "counts\n1\n2\n" * 100)
    with pytest.raises(ValueError, match="Cannot use .* as a checkpoint"):
        ahb.fit(zoo.Counts([1, 2]), checkpoint=path)
    assert path.read_text() == text


def mean_of(y):
    level = numpyro.sample("level", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(level, 1), obs=y)


def test_many_fits_share_their_code_and_have_their_own_verdicts(monkeypatch):
    rng, compilations, compile_for = np.random.default_rng(0), [], cache.compile_for
    monkeypatch.setattr(
        program, "compile_for", lambda *a: compilations.append(1) or compile_for(*a)
    )
    data = {f"bin {n}": rng.normal(n / 10, 1, n) for n in range(3, 23)}
    with pytest.warns(ahb.ConvergenceWarning, match="1 of 21 fits failed"):
        fits = ahb.fit_many(mean_of, data | {"bad": np.array([1.0, np.nan])}, seed=0)
    assert len(compilations) < 12 and list(fits) == list(data) and not fits.converged
    table = fits.table()
    assert list(table["converged"]) == [True] * 20 + [False] and "not finite" in repr(fits)
    for row, y in zip(table, data.values(), strict=False):
        sd = (len(y) + 1) ** -0.5
        assert abs(row["level_median"] - y.sum() * sd**2) < 0.15 * sd
        assert row["level_sd"] == pytest.approx(sd, rel=0.1)
    with pytest.raises(KeyError, match="gave no fit"):
        fits["bad"]


def test_many_fits_do_not_pad_a_program_that_mixes_rows():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal(y.mean(), 0.01))), obs=y)

    data = [np.ones(5), np.array([9.0, 0, 0])]  # the first does not show it
    fits = ahb.fit_many(model, data, seed=0)
    assert [fit["m"].mean() for fit in fits.values()] == pytest.approx([1, 3], abs=0.002)


@pytest.mark.slow
def test_a_population_per_field():
    def field(size):
        flux = flux_limited(size, size, limit=12, err=(0.5, 0.5))[1]
        law, cut = populations.PowerLaw(1, 1e3), selection.Threshold(6, 0.5)
        return zoo.PointProcess(catalogs.Gaussian(flux, 0.5), law, cut)

    models = [field(size) for size in (60, 95, 130)]
    for fit, model in zip(ahb.fit_many(models, seed=0).values(), models, strict=True):
        alone = ahb.fit(model, seed=1)
        assert len(fit.members()) == len(model.catalog)
        for name in alone:
            assert abs(np.median(fit[name]) - np.median(alone[name])) < 0.2 * alone[name].std()
