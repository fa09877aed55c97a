"""`zoo.Distances` against NumPyro and SciPy: `python benchmarks/distances.py` prints Markdown rows.

Each figure runs from arrays to every star's distance and interval, in a new process with no
compilation cache, after imports. The NumPyro rivals start at the truth. Their chains are doubled
until the length scale reaches our bulk ESS of 1,000, and only the last trial is charged.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

LENGTH_SCALE = 1000.0
LEVELS = np.array([0.1585, 0.8415])
LARGEST = dict.fromkeys(["latent", "grid", "scipy"], 5000)
MOST_DRAWS = 16_000
CONTENDERS = "learned", "latent", "grid", "fixed", "scipy"


def simulate(size):
    rng = np.random.default_rng(0)
    true, err = rng.gamma(3, LENGTH_SCALE, size), 0.02 * 50 ** rng.random(size)
    return true, rng.normal(1000 / true, err), err


def ours(contender, _):
    import astropy.table  # noqa: F401  (imports are not timed)

    import astrohbm as ahb

    def run(true, parallax, err):
        priors = {"length_scale": LENGTH_SCALE} if contender == "fixed" else None
        fit = ahb.fit(ahb.zoo.Distances(parallax, parallax_err=err, priors=priors), seed=0)
        assert fit.converged
        table = fit.members()
        return table["distance_lo"].value, table["distance_hi"].value, None

    return run


def on_grid(parallax, err):
    """Return distances 1% apart, and each star's likelihood times their spacing."""
    r = np.geomspace(10, 3e4, 800)
    return r, r * np.exp(-0.5 * ((parallax[:, None] - 1000 / r) / err[:, None]) ** 2)


def with_numpyro(contender, draws):
    import plain_numpyro  # sets 64 bits and two devices
    from plain_numpyro import MCMC, NUTS, dist, factor, init_to_value, jax, jnp, sample

    def latent(parallax, err):
        scale = sample("scale", dist.LogNormal(7, 1.5))
        r = sample("r", dist.Gamma(3, 1 / scale).expand(parallax.shape))
        sample("parallax", dist.Normal(1000 / r, err), obs=parallax)

    def grid(r, like):
        scale = sample("scale", dist.LogNormal(7, 1.5))
        factor("parallax", jnp.log(like @ (r**2 * jnp.exp(-r / scale) / scale**3)).sum())

    def run(true, parallax, err):
        model, data = (
            (latent, (parallax, err)) if contender == "latent" else (grid, on_grid(parallax, err))
        )
        mcmc = MCMC(
            NUTS(model, init_strategy=init_to_value(values={"scale": LENGTH_SCALE, "r": true})),
            num_warmup=plain_numpyro.WARM_UP,
            num_samples=draws,
            num_chains=2,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(0), *data)
        found = jax.device_get(mcmc.get_samples(True))
        if contender == "latent":
            return *np.quantile(found["r"], LEVELS, axis=(0, 1)), found["scale"]
        r, like = data
        cdf = np.cumsum(like * r**2 * np.exp(-r / found["scale"].mean()), axis=1)
        return *(r[(cdf < level * cdf[:, -1:]).sum(axis=1)] for level in LEVELS), found["scale"]

    return run


def with_scipy(*_):
    from scipy.integrate import quad
    from scipy.optimize import brentq

    def star(parallax, err):
        def density(r):
            return r * r * np.exp(-r / LENGTH_SCALE - 0.5 * ((parallax - 1000 / r) / err) ** 2)

        near = 1000 / (max(parallax, 0) + 7 * err)
        far = 1000 / max(parallax - 7 * err, 1 / 30)
        total = quad(density, near, far)[0]
        return [
            brentq(lambda r, p: quad(density, near, r)[0] - p * total, near, far, (p,), rtol=1e-4)
            for p in LEVELS
        ]

    return lambda true, parallax, err: (*np.transpose([*map(star, parallax, err)]), None)


def measure(contender, size, draws):
    makers = {"learned": ours, "fixed": ours, "scipy": with_scipy}
    run, data = makers.get(contender, with_numpyro)(contender, draws), simulate(size)
    start = time.perf_counter()
    low, high, chains = run(*data)
    seconds = time.perf_counter() - start
    assert abs(np.mean((low < data[0]) & (data[0] < high)) - 0.683) < 0.02 + 2 / np.sqrt(size)
    if chains is None:
        return seconds, 1000

    from arviz_stats import ess

    return seconds, float(ess(chains))


def cell(contender, size):
    draws, effective, text = 2000, 0, ""
    while size <= LARGEST.get(contender, np.inf) and effective < 1000 and draws <= MOST_DRAWS:
        command = [sys.executable, __file__, "--job", json.dumps([contender, size, draws])]
        output = subprocess.check_output(command, env=os.environ | {"ASTROHBM_CACHE": ""})
        seconds, effective = json.loads(output)
        text, draws = f"{seconds:.1f} s" + f" (ESS {effective:.0f})" * (effective < 1000), 2 * draws
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 5000, 100_000])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(measure(*json.loads(options.job))))
        return
    print("| Stars | astrohbm | NumPyro, latent | NumPyro, grid | astrohbm, fixed | SciPy, fixed |")
    print("|--:|--:|--:|--:|--:|--:|")
    for size in options.sizes:
        cells = [cell(name, size) if name in options.only else "" for name in CONTENDERS]
        print(f"| {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
