"""`zoo.Candidates` against plain NumPyro: `python benchmarks/candidates.py` prints Markdown rows.

Each figure is the first fit of a new process with no compilation cache, after imports. The rival
samples a flux per candidate, sums over which are real, and starts at the truth. Its chains are
doubled until they reach our bulk ESS of 1,000, and only the last trial is charged.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np

NAMES = "fraction", "flux_mean", "flux_sd"
LARGEST_FOR_RIVAL = 1000
MOST_DRAWS = 32_000


def simulate(size, common):
    rng = np.random.default_rng(0)
    background = 3.0 if common else rng.uniform(2, 4, size)
    return rng.poisson((rng.random(size) < 0.15) * rng.gamma(3, 4, size) + background), background


def ours(_):
    import astrohbm as ahb

    def fit(counts, background):
        result = ahb.fit(ahb.zoo.Candidates(counts, background=background), seed=0)
        assert result.converged
        return result.run.values

    return fit


def rival(draws):
    import plain_numpyro  # sets 64 bits and two devices
    from plain_numpyro import MCMC, NUTS, dist, factor, init_to_value, jax, jnp, sample

    def model(counts, background):
        fraction = sample("fraction", dist.Uniform(0, 1))
        mean = sample("flux_mean", dist.InverseGamma(1, 4))
        sd = sample("flux_sd", dist.Uniform(0, mean))
        flux = sample("flux", dist.Gamma((mean / sd) ** 2, mean / sd**2).expand(counts.shape))
        real = jnp.log(fraction) + counts * jnp.log(flux + background) - flux
        factor(
            "data", jnp.logaddexp(real, jnp.log1p(-fraction) + counts * jnp.log(background)).sum()
        )

    def fit(counts, background):
        start = init_to_value(values=dict(zip(NAMES, (0.15, 12.0, 6.9), strict=True)))
        mcmc = MCMC(
            NUTS(model, init_strategy=start),
            num_warmup=plain_numpyro.WARM_UP,
            num_samples=draws,
            num_chains=2,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(0), counts, background)
        return {name: np.asarray(mcmc.get_samples(True)[name]) for name in NAMES}

    return fit


def measure(contender, size, common, draws):
    fit, data = {"ours": ours, "rival": rival}[contender](draws), simulate(size, common)
    start = time.perf_counter()
    found = fit(*data)
    seconds = time.perf_counter() - start

    from arviz_stats import ess

    return seconds, min(float(ess(found[name])) for name in NAMES)


def in_new_process(*job):
    command = [sys.executable, __file__, "--job", json.dumps(job)]
    environment = os.environ | {"ASTROHBM_CACHE": ""}
    return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(measure(*json.loads(options.job))))
        return
    print("| Candidates | astrohbm, one background | astrohbm, one each | NumPyro, latent fluxes |")
    print("|--:|--:|--:|--:|")
    for size in options.sizes:
        cells = [f"{in_new_process('ours', size, common, 0)[0]:.1f} s" for common in (True, False)]
        draws, effective, cell = 1000, 0, ""
        while size <= LARGEST_FOR_RIVAL and effective < 1000 and draws <= MOST_DRAWS:
            seconds, effective = in_new_process("rival", size, False, draws)
            cell = f"{seconds:.1f} s" + f" (ESS {effective:.0f})" * (effective < 1000)
            draws *= 2
        print(f"| {size:,} | {' | '.join([*cells, cell])} |", flush=True)


if __name__ == "__main__":
    main()
