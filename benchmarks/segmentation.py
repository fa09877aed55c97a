"""`zoo.Segmentation` beside astropy's Bayesian blocks and a Gibbs sampler. It prints Markdown rows.

    python benchmarks/segmentation.py speed COUP_var.tab.gz | bands COUP_var.tab.gz
    python benchmarks/segmentation.py bright | accuracy | sizes

Times are CPU seconds.
`speed` times each fit as the first of a new process, after imports and with no compilation cache.
The Gibbs sampler is NumPyro's, on our bins and priors, with the segments' rates in closed form.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np

SWEEPS = 2000  # of the Gibbs sampler, after a fifth as many of warm-up


def coup(path, source):
    import astrohbm as ahb

    table = ahb.read_table(path)
    return table[table["Source"] == f"COUP.{source}"]


def simulate(seed, bins, bands, mean, changes):
    """Return counts and their rates. Four fifths of the changes are in every band."""
    rng = np.random.default_rng(seed)
    changed = rng.random((bins, 1)) < 0.8 * changes / bins
    changed = changed | (rng.random((bins, bands)) < 0.2 * changes / bins / bands)
    last = np.maximum.accumulate(changed * np.arange(bins)[:, None])
    rate = np.take_along_axis(rng.gamma(2, mean / 2, (bins, bands)), last, 0)
    return rng.poisson(rate), rate


def ours(photons):
    import astrohbm as ahb

    start = time.process_time()
    fit = ahb.fit(ahb.zoo.Segmentation.from_arrivals(photons["Time"]), seed=0)
    fitted = time.process_time()
    members = fit.members()
    assert fit.converged
    return {
        "bins": len(members),
        "fit": fitted - start,
        "members": time.process_time() - fitted,
        "changes": members["change"].sum(),
        "constant": members.meta["constant"],
    }


def blocks(photons):
    from astropy.stats import bayesian_blocks

    start = time.process_time()
    edges = bayesian_blocks(np.array(photons["Time"], float), fitness="events")
    return {"fit": time.process_time() - start, "changes": len(edges) - 2}


def gibbs(photons):
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax.scipy.special import gammaln
    from numpyro.diagnostics import effective_sample_size
    from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs

    import astrohbm as ahb

    ours = ahb.zoo.Segmentation.from_arrivals(photons["Time"])
    catalog = ours.catalog

    def model():
        values = ours.sample()
        shape, rate = values["rate_shape"], values["rate_shape"] / values["rate_mean"]
        chance = -jnp.expm1(-values["change_rate"] * catalog.lapse[1:])
        label = jnp.append(0, numpyro.sample("changed", dist.Bernoulli(chance))).cumsum()
        n, e = (
            jax.ops.segment_sum(column, label, len(catalog))
            for column in (catalog.observed, catalog.exposure[:, 0])
        )
        terms = gammaln(shape + n) - gammaln(shape) - (shape + n) * jnp.log(rate + e)
        numpyro.factor("counts", jnp.sum(terms + shape * jnp.log(rate)))

    start = time.process_time()
    kernel = DiscreteHMCGibbs(NUTS(model), modified=True)
    mcmc = MCMC(kernel, num_warmup=SWEEPS // 5, num_samples=SWEEPS, progress_bar=False)
    mcmc.run(jax.random.key(0))
    draws = jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))
    seconds = time.process_time() - start
    ess = min(effective_sample_size(np.log(draws[name])) for name in ours.priors)
    return {"fit": seconds, "ess": ess, "changes": draws["changed"].sum(axis=-1).mean()}


def speed(path, *sources):
    for source in sources or (263, 551, 554):
        we, they, sampler = (
            json.loads(
                subprocess.check_output(
                    [sys.executable, __file__, "one", path, str(source), name],
                    env=os.environ | {"ASTROHBM_CACHE": ""},
                )
            )
            for name in ("ours", "blocks", "gibbs")
        )
        print(
            f"| {source} | {we['bins']:.0f} | {we['constant']:.2g} | {we['changes']:.1f} "
            f"| {they['changes']:.0f} | {we['fit']:.1f} + {we['members']:.1f} s "
            f"| {they['fit']:.3f} s | {sampler['fit']:.0f} s, ESS {sampler['ess']:.0f} |",
            flush=True,
        )


def one(path, source, name):
    found = {"ours": ours, "blocks": blocks, "gibbs": gibbs}[name](coup(path, source))
    print(json.dumps({key: float(value) for key, value in found.items()}))


def bright(photons=50_000):
    """Time both on more photons than any COUP source has, in 30 segments."""
    rng = np.random.default_rng(0)
    edges, shares = np.append(0, rng.exponential(1, 30).cumsum()), rng.gamma(2, 1, 30)
    due = np.append(0, np.cumsum(shares * np.diff(edges)))
    table = {"Time": np.interp(rng.uniform(0, due[-1], photons), due, edges)}
    print(ours(table), blocks(table))


def accuracy(runs=8, bins=200):
    """Print the root mean square error of each method's rate, in units of the mean rate."""
    from astropy.stats import bayesian_blocks

    import astrohbm as ahb

    for mean in 1, 10:
        errors = []
        for seed in range(runs):
            counts, rate = (column[:, 0] for column in simulate(seed, bins, 1, mean, 10))
            rng = np.random.default_rng(seed)
            times = np.repeat(np.arange(bins), counts) + rng.random(counts.sum())
            members = ahb.fit(ahb.zoo.Segmentation(counts), seed=0).members()
            edges = bayesian_blocks(times, fitness="events")
            cumulative = np.append(0, np.histogram(times, edges)[0].cumsum())
            theirs = np.diff(np.interp(np.arange(bins + 1), edges, cumulative))
            inside = (members["rate_lo"] < rate) & (rate < members["rate_hi"])
            errors.append([(members["rate_mean"] - rate) ** 2, (theirs - rate) ** 2, inside])
        we, they, inside = np.mean(errors, axis=(0, 2))
        print(
            f"| {mean} | {we**0.5 / mean:.2f} | {they**0.5 / mean:.2f} | {inside:.0%} |", flush=True
        )


def sizes(*shapes):
    """Time simulated counts, in shapes such as 200x2."""
    from astrohbm import zoo

    for shape in shapes or ("5000x1", "200x2", "100x4"):
        bins, bands = map(int, shape.split("x"))
        timed(zoo.Segmentation, simulate(0, bins, bands, 20, bins / 10)[0])


def bands(path, *sources):
    """Time COUP's photons, split at 2 keV."""
    from astrohbm import zoo

    for source in sources or (551, 554):
        photons = coup(path, source)
        timed(zoo.Segmentation.from_arrivals, photons["Time"], band=photons["Ener"] > 2)


def timed(build, *args, **kwargs):
    """Print the CPU seconds of `fit`, with the model's construction, and of `members`."""
    import astrohbm as ahb

    start = time.process_time()
    fit = ahb.fit(build(*args, **kwargs), seed=0)
    fitted, catalog = time.process_time(), fit.model.catalog
    fit.members()
    seconds = f"{fitted - start:.1f} s | {time.process_time() - fitted:.1f} s"
    details = fit.method, fit.converged, fit.level, catalog.knots.shape
    print(f"| {len(catalog):,} | {catalog.bands} | {seconds} |", *details, flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (speed, one, bands, bright, accuracy, sizes)}
    jobs[sys.argv[1]](*sys.argv[2:])
