"""Each `method=` and `evidence`, on typical posteriors: `python benchmarks/methods.py`.

Every row is a new process with no compilation cache. "first" is after imports, and "refit" is
on a new catalog of the same size. `--cpu` gives CPU seconds, for a machine that is busy.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro import sample
from problems import simulate

import astrohbm as ahb

METHODS = ["auto", "nuts", "smc", "laplace", "variational", "map"]
GRID = np.linspace(-1, 1.5, 128)  # of log10 luminosity


def regression(rng):
    wide = dist.Normal(0.0, 5.0)
    priors = dict.fromkeys(["intercept", "slope", "x_mean"], wide)
    priors |= dict.fromkeys(["scatter", "x_sd"], dist.HalfNormal(5.0))
    data = simulate("regression", 1000, rng.integers(1000))
    return (ahb.zoo.Regression(**data, components=1, priors=priors),)


def schechter_model(x):
    knee, index = sample("knee", dist.Uniform(-1.0, 2.0)), sample("index", dist.Normal(-1.0, 1.0))
    level = sample("level", dist.Normal(3.0, 3.0))

    def log_rate(x):
        return level + np.log(10) * (index + 1) * (x - knee) - 10 ** (x - knee)

    expected = jnp.exp(logsumexp(log_rate(GRID))) * (GRID[1] - GRID[0])
    numpyro.factor("objects", log_rate(x).sum() - expected)


def schechter(rng):
    density = 10 ** (-0.3 * GRID) * np.exp(-(10 ** (GRID - 0.3)))
    return schechter_model, rng.choice(GRID, 100, p=density / density.sum())


def histogram_model(counts):
    step, level = sample("step", dist.HalfNormal(0.5)), sample("level", dist.Normal(2.0, 2.0))
    walk = sample("walk", dist.Normal().expand([len(counts)]).to_event())
    sample("counts", dist.Poisson(jnp.exp(level + step * jnp.cumsum(walk))), obs=counts)


def histogram(rng):
    return histogram_model, rng.poisson(20 * np.exp(-(np.linspace(-2, 2, 50) ** 2)))


def modes_model(y):
    x = sample("x", dist.Normal(1.0, 3.0).expand([2]).to_event())
    sample("y", dist.Normal(jnp.array([x[0] ** 2, x[1]]), 1.0), obs=y)


def modes(rng):
    return modes_model, rng.normal([16.0, 0.0], 1.0, (10, 2))


PROBLEMS = {
    "regression of 1,000": regression,
    "Schechter function of 100": schechter,
    "histogram of 50 bins": histogram,
    "two modes": modes,
}


def measure(problem, method, cpu):
    """Run in the child process."""
    warnings.simplefilter("ignore", ahb.ConvergenceWarning)
    clock, seconds = time.process_time if cpu else time.perf_counter, []
    for seed in range(2):
        arguments, start = PROBLEMS[problem](np.random.default_rng(seed)), clock()
        fit = ahb.fit(*arguments, seed=seed, method=method)
        seconds.append(clock() - start)
    start = clock()
    evidence = ahb.evidence(fit)
    k = f"{fit.pareto_k:.2f}" if fit.approximate else ""
    times = [f"{value:.2f}" for value in (*seconds, clock() - start)]
    verdict = "yes" if fit.converged else "no"
    return [fit.method, verdict, k, *times, f"{evidence.log_z:.3f} ± {evidence.error:.3f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=list(PROBLEMS))
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(*json.loads(options.child))))
        return
    print("| problem | method | by | converged | k | first (s) | refit (s) | evidence (s) | ln Z |")
    print("|---|---|---|---|--:|--:|--:|--:|--:|")
    environment = os.environ | {"ASTROHBM_CACHE": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    for problem in options.problems:
        for method in options.methods:
            job = json.dumps([problem, method, options.cpu])
            command = [sys.executable, __file__, "--child", job]
            done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
            cells = [problem, method, *json.loads(done.stdout.splitlines()[-1])]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
