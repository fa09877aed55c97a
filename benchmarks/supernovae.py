"""Time to a bulk ESS of 1,000 for supernova cosmology: `python benchmarks/supernovae.py`.

Every measurement is a new process with no compilation cache, timed from data in memory to draws,
so factorising the covariance and compiling both count. "refit" repeats it in the same process.
A rival's chain length is found by untimed trials, and its chains start at the answer.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

GRID = 512  # points of the rivals' distance integral, uniform in ln(1 + z)
START = {"Om0": 0.29, "w0": -0.9, "offset": -19.35}
WALKERS, BURN_IN, WARM_UP = 32, 100, 300
# Each job's problem and contender; a rival also has its first guess of the draws per chain.
JOBS = {
    "pantheon": {"astrohbm": 0, "emcee": 2000, "NumPyro": 1500},
    "full": {"astrohbm": 0},
    "richest": {"astrohbm": 0},
}
TITLES = {
    "pantheon": "Pantheon+, flat wCDM",
    "full": "2,000 SNe, contaminants, a limit, 30 systematics, flat wCDM",
    "richest": "the same with dust and an uncertain host-mass step",
}


def load(problem, seed):
    if problem == "pantheon":
        from astrohbm import datasets

        return {name: np.array(value) for name, value in datasets.pantheon_plus().items()}
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from surveys import LIMIT, survey

    extras = {"dust": 0.07, "step": 0.06} if problem == "richest" else {}
    data = survey(2000, seed, share=0.2, limit=LIMIT, systematics=30, **extras)[0]
    return data | {"selection": LIMIT, "dust": bool(extras)}


def moduli(data, xp):
    """Return μ(Om0, w0), for parameters with any leading axes, as a rival would write it."""
    u = np.linspace(0, np.log1p(data["z"].max()) * (1 + 1e-9), GRID)
    cell, part = np.divmod(np.log1p(data["z"]) / u[1], 1)
    cell, stretch = cell.astype(int), np.exp(u)
    base = 5 * np.log10((1 + data["z_helio"]) * 299792.458 / 70 * u[1]) + 25

    def distmod(Om0, w0):
        f = stretch / xp.sqrt(Om0 * stretch**3 + (1 - Om0) * xp.exp(3 * (1 + w0) * u))
        total = xp.cumsum(f, axis=-1) - (f + f[..., :1]) / 2
        return base + 5 * xp.log10(total[..., cell] * (1 - part) + total[..., cell + 1] * part)

    return distmod


def with_astrohbm(_):
    import astrohbm as ahb

    def run(data, seed):
        kind = ahb.zoo.HubbleDiagram if "mu" in data else ahb.zoo.Supernovae
        fit = ahb.fit(kind(**data, cosmology="flat_wcdm"), seed=seed)
        assert fit.converged, fit.problems
        return fit.run.values

    return run


def with_emcee(draws):
    """Every half-ensemble is one matrix product, and the offset is integrated out."""
    import emcee

    def run(data, seed):
        precision, distmod = np.linalg.inv(data["cov"]), moduli(data, np)
        precision -= np.outer(precision.sum(axis=0), precision.sum(axis=0)) / precision.sum()

        def log_prob(points):
            inside = np.all((points > [0, -3]) & (points < [1, 0]), axis=1)
            residual = data["mu"] - distmod(*points[inside].T[..., None])
            out = np.full(len(points), -np.inf)
            out[inside] = -0.5 * np.sum(residual @ precision * residual, axis=1)
            return out

        start = np.random.default_rng(seed).normal([START["Om0"], START["w0"]], 0.02, (WALKERS, 2))
        sampler = emcee.EnsembleSampler(WALKERS, 2, log_prob, vectorize=True)
        sampler.random_state = np.random.RandomState(seed).get_state()
        sampler.run_mcmc(start, BURN_IN + draws)
        return dict(zip(("Om0", "w0"), sampler.get_chain(discard=BURN_IN).T, strict=True))

    return run


def with_numpyro(draws):
    """Two parallel NUTS chains with a dense mass, on the dense covariance factorised once."""
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    numpyro.enable_x64()
    numpyro.set_host_device_count(2)

    def run(data, seed):
        distmod = moduli(data, jax.numpy)

        def model(root):
            Om0 = numpyro.sample("Om0", dist.Uniform(0, 1))
            mean = distmod(Om0, numpyro.sample("w0", dist.Uniform(-3, 0)))
            mean += numpyro.sample("offset", dist.Cauchy(0, 20))
            normal = dist.MultivariateNormal(mean, scale_tril=root, validate_args=False)
            numpyro.sample("mu", normal, obs=data["mu"])

        kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=START))
        mcmc = MCMC(kernel, num_warmup=WARM_UP, num_samples=draws, num_chains=2, progress_bar=False)
        mcmc.run(jax.random.key(seed), np.linalg.cholesky(data["cov"]))
        return jax.device_get(mcmc.get_samples(group_by_chain=True))

    return run


def measure(problem, contender, draws, seed, repeats):
    """Run in the child process."""
    run, times = globals()[f"with_{contender.lower()}"](draws), []
    for again in range(repeats):
        data = load(problem, seed + again)
        wall, cpu = time.perf_counter(), time.process_time()
        found = run(data, seed + again)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))

    from arviz_stats import ess

    worst = min(float(ess(np.asarray(found[name]))) for name in ("Om0", "w0"))
    return {"first": times[0][0], "cpu": times[0][1], "refit": times[-1][0], "ess": worst}


def launch(*job):
    environment = os.environ | {"ASTROHBM_CACHE": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, __file__, "--child", json.dumps(job)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{job} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(JOBS), choices=list(JOBS))
    parser.add_argument("--contenders", nargs="+", default=list(JOBS["pantheon"]))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(*json.loads(options.child))))
        return
    print("| problem | contender | first (s) | its CPU (s) | refit (s) | ESS |")
    print("|---|---|--:|--:|--:|--:|")
    for problem in options.problems:
        for contender, draws in JOBS[problem].items():
            if contender not in options.contenders:
                continue
            found = launch(problem, contender, draws, options.seed, 1 if draws else 2)
            for _ in range(3 if draws else 0):
                if 900 < found["ess"] < 1400:  # a rival is let off 10% short of the goal
                    break
                draws = int(draws * 1050 / found["ess"])
                found = launch(problem, contender, draws, options.seed, 1)
            refit = "" if draws else f"{found['refit']:.2f}"
            cells = f"{found['first']:.1f} | {found['cpu']:.1f} | {refit} | {found['ess']:.0f}"
            print(f"| {TITLES[problem]} | {contender} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
