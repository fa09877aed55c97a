"""A flux-limited power law, against gwpopulation: `python benchmarks/populations.py`.

Each row is a first fit in a new process with no compilation cache, timed after imports.
gwpopulation is entered if it is importable.
"""

import importlib.util
import os
import resource
import subprocess
import sys
import time

import numpy as np

LOW, HIGH, INDEX, LIMIT = 3.0, 1e3, -2.5, 5.0
SAMPLES, FOUND = 1000, 1_000_000  # about the fewest that keep the variance of ln L under 1
ROWS = [("Gaussian", size) for size in (1000, 100_000, 1_000_000)]
ROWS += [("Gaussian, depths differ", size) for size in (1000, 100_000, 1_000_000)]
ROWS += [("samples", 1000), ("gwpopulation", 1000)]


def detections(size, rng, spread=0.0):
    """Return true fluxes, measured ones, errors, and the number drawn to find `size`."""
    power = INDEX + 1
    true = rng.uniform(HIGH**power, LOW**power, 4 * size) ** (1 / power)
    err = 2 ** rng.uniform(-spread, spread, 4 * size)
    flux = rng.normal(true, err)
    rows = np.flatnonzero(flux > LIMIT * err)[:size]
    return true[rows], flux[rows], err[rows], rows[-1] + 1


def monte_carlo(flux, rng):
    """Return samples of each likelihood, and injections from the true law: the best case."""
    found, _, _, generated = detections(FOUND, rng)
    density = (INDEX + 1) * found**INDEX / (HIGH ** (INDEX + 1) - LOW ** (INDEX + 1))
    return rng.normal(flux[:, None], 1, (len(flux), SAMPLES)), found, density, generated


def ours(name, flux, err, rng):
    import astrohbm as ahb
    from astrohbm import catalogs, populations, selection, zoo

    samples, *injections = monte_carlo(flux, rng) if name == "samples" else [None]

    def fit():
        if name == "samples":
            catalog, cut = (
                catalogs.Samples(samples, prior="flat"),
                selection.Injections(*injections),
            )
        else:
            catalog, cut = catalogs.Gaussian(flux, err), selection.Threshold(LIMIT * err, err)
        found = ahb.fit(zoo.PointProcess(catalog, populations.PowerLaw(LOW, HIGH), cut), seed=0)
        assert found.converged, found.problems
        return found.run.values["index"]

    return fit


def rival(name, flux, err, rng):
    import numpyro

    numpyro.enable_x64()
    numpyro.set_host_device_count(2)
    import gwpopulation
    import jax
    import jax.numpy as jnp
    import pandas as pd
    from gwpopulation.hyperpe import HyperparameterLikelihood, Model
    from gwpopulation.utils import powerlaw
    from numpyro.infer import MCMC, NUTS, init_to_value

    gwpopulation.set_backend("jax")
    samples, found, density, generated = monte_carlo(flux, rng)

    def law(dataset, index):
        return powerlaw(dataset["flux"], alpha=index, low=LOW, high=HIGH)

    def fit():
        data = {
            "flux": jnp.asarray(found),
            "prior": jnp.asarray(density),
            "total_generated": generated,
        }
        selection = gwpopulation.vt.ResamplingVT(
            Model([law], cache=False), data, enforce_convergence=False
        )
        posteriors = [pd.DataFrame({"flux": row, "prior": 1.0}) for row in samples]
        likelihood = HyperparameterLikelihood(
            posteriors, Model([law], cache=False), selection_function=selection
        )

        def model():
            index = numpyro.sample("index", numpyro.distributions.StudentT(3, -1.5, 3))
            numpyro.factor("data", likelihood.ln_likelihood_and_variance({"index": index})[0])

        kernel = NUTS(model, init_strategy=init_to_value(values={"index": INDEX}))
        mcmc = MCMC(kernel, num_warmup=100, num_samples=1200, num_chains=2, progress_bar=False)
        mcmc.run(jax.random.key(0))
        return np.asarray(mcmc.get_samples(group_by_chain=True)["index"])

    return fit


def measure(name, size):
    rng = np.random.default_rng(size)
    _, flux, err, _ = detections(size, rng, spread="depths" in name)
    fit = (rival if name == "gwpopulation" else ours)(name, flux, err, rng)
    start = time.perf_counter()
    index = fit()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )

    from arviz_stats import ess

    result = f"{index.mean():.3f} ± {index.std():.3f} | {float(ess(index)):.0f}"
    print(f"| {name} | {size:,} | {seconds:.2f} | {peak:.1f} | {result} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        print(
            "| input | N | seconds | peak GB | index | ESS |\n|---|--:|--:|--:|--:|--:|", flush=True
        )
        for name, size in ROWS:
            if name != "gwpopulation" or importlib.util.find_spec(name):
                command = [sys.executable, __file__, name, str(size)]
                subprocess.run(command, env=os.environ | {"ASTROHBM_CACHE": ""}, check=True)
