"""`zoo.Cluster` against its peers: `python benchmarks/cluster_membership.py` prints Markdown rows.

Each figure is the time from arrays to membership probabilities, in a new process with no
compilation cache, after imports. "best fit" is our `ClusterStars.prob`, with no sampling. The
NumPyro rival samples the same mixture with its field free, from that fit, in two chains of 1,000
draws. `--asteca PYTHON` adds ASteCA's fastMP, run by that interpreter; it also reads sky
positions, and gives no posterior.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

NAMES = "pmra", "pmdec", "parallax"
SHOWN = "fraction", "pm_sd"
LARGEST_FOR_NUMPYRO = 1000
DRAWS = 1000


def catalog(size):
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from star_clusters import simulate

    data, stars = simulate(size, 7, fraction=0.1, pmra=-0.7, pmdec=0.2, distance=2000.0)
    rng = np.random.default_rng(0)
    sky = np.where(
        stars["member"], rng.normal(0, 0.06, (2, size)), rng.uniform(-0.3, 0.3, (2, size))
    )
    return data | {"ra": 30 + sky[0], "dec": sky[1], "member": stars["member"]}


def astrometry(data):
    return {name: data[name] for name in data if name.startswith(NAMES)}


def ours(data):
    import astrohbm as ahb

    def run():
        fit = ahb.fit(ahb.zoo.Cluster(**astrometry(data)), seed=0)
        assert fit.converged
        return fit.members()["prob"], fit.run.values

    return run


def best_fit(data):
    from astrohbm import catalogs

    return lambda: (catalogs.ClusterStars(**astrometry(data)).prob, None)


def numpyro_rival(data):
    import plain_numpyro  # sets 64 bits and two devices
    from plain_numpyro import MCMC, NUTS, dist, factor, init_to_value, jax, jnp, logsumexp, sample

    from astrohbm import catalogs
    from astrohbm.catalogs.clusters.field import log_normal

    found = catalogs.ClusterStars(**astrometry(data))
    weight, mean, cov = (part[found.field.weight > 0] for part in found.field)
    sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    start = found.start | {"weight": weight, "mean": mean, "sd": sd}
    start["root"] = np.linalg.cholesky(cov / sd[:, None] / sd[..., None])
    y, noise, count = jnp.asarray(found.observed.T), jnp.asarray(found.noise), len(weight)

    def log_terms(v):
        root = v["sd"][..., None] * v["root"]
        spread = jnp.diag(jnp.array([v["pm_sd"], v["pm_sd"], v["parallax_sd"]]) ** 2)
        covs = jnp.vstack([spread[None], root @ root.mT])[..., None]
        means = jnp.vstack([jnp.array([v[name] for name in NAMES]), v["mean"]])[..., None]
        total = [[covs[:, i, j] + noise[i, j] for j in range(3)] for i in range(3)]
        shares = jnp.append(v["fraction"], (1 - v["fraction"]) * v["weight"])[:, None]
        return jnp.log(shares) + log_normal([y[i] - means[:, i] for i in range(3)], total, jnp)

    def model():
        priors = {name: dist.Normal(start[name], 0.5) for name in NAMES}
        priors |= {"pm_sd": dist.HalfNormal(0.5), "parallax_sd": dist.HalfNormal(0.2)}
        priors |= {"fraction": dist.Uniform(0, 1), "weight": dist.Dirichlet(np.ones(count))}
        priors |= {"mean": dist.Normal(mean, sd), "sd": dist.LogNormal(np.log(sd), 0.5)}
        priors |= {"root": dist.LKJCholesky(3).expand((count,))}
        values = {name: sample(name, prior) for name, prior in priors.items()}
        factor("stars", logsumexp(jax.lax.optimization_barrier(log_terms(values)), axis=0).sum())

    def run():
        kernel = NUTS(model, init_strategy=init_to_value(values=jax.device_put(start)))
        options = {"num_warmup": plain_numpyro.WARM_UP, "num_chains": 2, "progress_bar": False}
        mcmc = MCMC(kernel, num_samples=DRAWS, **options)
        mcmc.run(jax.random.key(0))
        few = {name: jnp.asarray(draws[::20]) for name, draws in mcmc.get_samples().items()}
        prob = jax.lax.map(lambda v: jax.nn.softmax(log_terms(v), axis=0)[0], few).mean(axis=0)
        return prob, mcmc.get_samples(True)

    return run


def fastmp(data):
    import asteca

    def run():
        names = {"pmra": "pmra", "pmde": "pmdec", "plx": "parallax"}
        columns = {theirs: data[name] for theirs, name in names.items()}
        columns |= {f"e_{theirs}": data[f"{name}_err"] for theirs, name in names.items()}
        field = asteca.Cluster(ra=data["ra"], dec=data["dec"], **columns, verbose=0)
        field.get_center()
        field.get_nmembers()
        asteca.Membership(field).fastmp(seed=0)
        return field.probs, None

    return run


CONTENDERS = {"astrohbm": ours, "best fit": best_fit, "NumPyro": numpyro_rival, "fastMP": fastmp}


def measure(contender, path):
    data = dict(np.load(path))
    run = CONTENDERS[contender](data)
    start = time.perf_counter()
    prob, draws = run()
    prob = np.asarray(prob)
    cells = [f"{time.perf_counter() - start:.1f} s", f"{np.mean((prob - data['member']) ** 2):.4f}"]
    if draws is None:
        return [*cells, "", "", ""]

    from arviz_stats import ess

    least = min(float(ess(np.asarray(draws[name]))) for name in (*NAMES, *SHOWN, "parallax_sd"))
    shown = [f"{np.mean(draws[name]):.4f} ± {np.std(draws[name]):.4f}" for name in SHOWN]
    return [*cells, f"{least:.0f}", *shown]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--asteca", metavar="PYTHON")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(measure(*options.job)))
        return
    print("| Stars | Program | Time | Brier score | ESS | `fraction` | `pm_sd` |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for size in options.sizes:
        pythons = dict.fromkeys(CONTENDERS, sys.executable) | {"fastMP": options.asteca}
        pythons["NumPyro"] = size <= LARGEST_FOR_NUMPYRO and sys.executable
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder) / "stars.npz", **catalog(size))
            for name in filter(pythons.get, pythons):
                command = [pythons[name], __file__, "--job", name, path]
                printed = subprocess.check_output(command, env=os.environ | {"ASTROHBM_CACHE": ""})
                cells = json.loads(printed.splitlines()[-1])
                print(f"| {size:,} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
