"""Seconds taken by each call that a user makes: `python benchmarks/interfaces.py`.

Each row is a new process with no compilation cache, and each call is its first there, so the
times include compilation and the imports that the call triggers. A row is stopped at `--limit`
seconds, and the call that was running is marked.
"""

import argparse
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from problems import simulate

STEPS = ("read_table", "fit", "floor", "card", "save", "load", "members", "predict", "plot")
STEPS += ("check", "calibrate")
RUNS = 4  # of calibrate
SIZES = dict.fromkeys(
    [
        *("Regression", "limits", "outliers", "selection", "Student-t", "polynomial", "10 groups"),
        *("OrthogonalRegression", "Counts", "Counts, measured background", "Candidates", "Beams"),
        *("HubbleDiagram", "Supernovae", "PointProcess", "PointProcess, Schechter", "Population"),
        "Population, histogram",
    ],
    (100, 10_000, 1_000_000),
)
SIZES |= dict.fromkeys(["power law", "richness", "CorrelatedRegression", "BAO"], (100, 1000))


def candle_job(name, size):
    from astropy.cosmology import FlatLambdaCDM

    from astrohbm import zoo

    rng, grid = np.random.default_rng(size), np.geomspace(0.01, 1.3, 2000)
    z, err = rng.uniform(0.02, 1.2, size), rng.uniform(0.12, 0.2, size)
    mu = rng.normal(np.interp(z, grid, FlatLambdaCDM(70, 0.3).distmod(grid).value), err)
    if name == "BAO":
        value = FlatLambdaCDM(70, 0.3).comoving_distance(z).value / 147 * rng.normal(1, 0.02, size)
        options = {"kind": ["DM"] * size, "cov": np.diag(0.02 * value) ** 2}
        return {"z": z, "value": value}, zoo.BAO, options
    if name == "HubbleDiagram":
        return {"z": z, "mu": mu, "mu_err": err}, zoo.HubbleDiagram, {}
    x1, c = rng.normal(0, [[1], [0.08]], (2, size))
    errors = rng.uniform(0.5, 1.5, (size, 3)) * [0.05, 0.3, 0.03]
    measured = rng.normal(np.transpose([mu - 19.3 - 0.14 * x1 + 3.1 * c, x1, c]), errors)
    data = {"z": z} | dict(zip(("mB", "x1", "c"), measured.T, strict=True))
    return data, zoo.Supernovae, {"cov": errors[:, None] ** 2 * np.eye(3)}


def population_job(name, size):
    from astrohbm import catalogs, populations, selection, zoo

    rng = np.random.default_rng(size)
    true = (
        3 * rng.random(8 * size) ** (-2 / 3)
        if name == "PointProcess"
        else rng.gamma(1, 20, 8 * size)
    )
    err = 2 ** rng.uniform(-1, 1, 8 * size)
    value = rng.normal(true, err)
    rows = np.flatnonzero((value < 1e3) & ((value > 5 * err) | name.startswith("Population")))[
        :size
    ]
    law = {
        "PointProcess": populations.PowerLaw(3, 1e3),
        "PointProcess, Schechter": populations.Schechter(0.01),
        "Population": populations.Gamma(),
        "Population, histogram": populations.Histogram(np.linspace(0, 400, 21), prior="smooth"),
    }[name]

    def build(value, err, data):
        catalog = catalogs.Gaussian(value, err, data=data)
        if name.startswith("Population"):
            return zoo.Population(catalog, law)
        return zoo.PointProcess(catalog, law, selection.Threshold(4.99999 * data[err], err))

    return {"value": value[rows], "err": err[rows]}, build, {}


def job(name, size):
    """Return the columns, and the model's class and other arguments."""
    from astrohbm import catalogs, selection, zoo

    rng = np.random.default_rng(size)
    if name.startswith("Po"):
        return population_job(name, size)
    if name in ("HubbleDiagram", "Supernovae", "BAO"):
        return candle_job(name, size)
    if name == "Candidates":
        background, flux = (
            rng.uniform(2, 4, size),
            (rng.random(size) < 0.15) * rng.gamma(3, 4, size),
        )
        return (
            {"counts": rng.poisson(flux + background), "background": background},
            zoo.Candidates,
            {},
        )
    problem = (
        "counts" if name.startswith("Counts") else "limits" if name == "limits" else "regression"
    )
    data = simulate(problem, size, 0)
    if name == "Counts, measured background":
        background = rng.gamma(9, 2 * data["exposure"])
        data |= {"counts": data["counts"] + rng.poisson(background)}
        return data | {"off_counts": rng.poisson(5 * background)}, zoo.Counts, {"off_ratio": 5}
    if name == "selection":
        data = simulate(problem, 2 * size, 0)
        data = {key: column[data["y"] > 0.5][:size] for key, column in data.items()}
    if name == "outliers":
        data["y"][::20] = rng.normal(1, 4, len(data["y"][::20]))
    if name == "Beams":
        data["prob"], _ = rng.beta(4, 1, size), data.pop("x_err")
        data["y"] += (rng.random(size) > data["prob"]) * rng.normal(2, 1.5, size)
    if name == "10 groups":
        data["y"] += np.resize(rng.normal(0, 0.3, 10), size)
    if name == "power law":
        true = 10 ** rng.normal(0, 0.4, size)
        data["x"] = rng.normal(true, data["x_err"])
        data["y"] = rng.normal(2 * true**1.5 * 10 ** rng.normal(0, 0.2, size), data["y_err"])
    if name == "richness":
        data["x"] = rng.poisson(10 ** (1.5 + 0.3 * data["x"]) + 10)
        del data["x_err"]
    if name == "CorrelatedRegression":
        cov = np.diag(data["y_err"] ** 2) + 0.01
        return {"x": data["x"], "y": data["y"]}, zoo.CorrelatedRegression, {"cov": cov}
    options = {
        "outliers": {"outliers": True},
        "Student-t": {"student_t": True},
        "selection": {"y_selection": selection.Threshold(0.5)},
        "polynomial": {"curve": zoo.curves.Polynomial(2)},
        "power law": {"curve": zoo.curves.PowerLaw()},
        "richness": {"x_err": catalogs.PoissonErrors(10)},
        "10 groups": {"group": np.arange(size) % 10},
    }
    return data, getattr(zoo, name if name in zoo.__all__ else "Regression"), options.get(name, {})


def floor(fit):
    """Return the time for the bare likelihood of every object, once per step of the kept draws."""
    from astrohbm.inference import Monitor
    from astrohbm.workflow.objects import Objects
    from astrohbm.workflow.totals import Totals

    draws = fit.run.subset(fit.run.spaced(2))
    with Monitor() as monitor:
        totals = Totals(Objects.of(fit.program), monitor, single=False)
        totals.sums(draws, fit.level)
        start = time.perf_counter()
        totals.sums(draws, fit.level)
    steps = fit.run.stats.get("n_steps", np.ones(fit.run.count)).sum()
    return (time.perf_counter() - start) / 2 * steps


def measure(name, size, steps, folder):
    """Run in the child process, printing each cell with the peak memory so far."""
    import astrohbm as ahb

    data, kind, options = job(name, size)
    if "read_table" in steps:
        columns, header = np.transpose([*data.values()]), ",".join(data)
        np.savetxt(folder / "t.csv", columns, "%.9g", ",", header=header, comments="")
    new = {"x": np.abs(data.get("x", data.get("value", [0])))[:100] + 1e-3}
    if name.startswith("Counts"):
        new = {"exposure": np.ones(100)}
    found = {"read_table": data}

    def fit():
        model = kind(**{key: key for key in data}, data=found["read_table"], **options)
        result = ahb.fit(model, seed=0)
        assert result.converged, result.problems
        return result

    calls = {
        "read_table": lambda: ahb.read_table(folder / "t.csv"),
        "fit": fit,
        "floor": lambda: floor(found["fit"]),
        "card": lambda: repr(found["fit"]),
        "save": lambda: found["fit"].save(folder / "fit.nc"),
        "load": lambda: ahb.load(folder / "fit.nc") and None,
        "members": lambda: len(found["fit"].members()),
        "predict": lambda: found["fit"].predict(**new),
        "plot": lambda: found["fit"].plot().savefig(io.BytesIO()),
        "check": lambda: found["fit"].check() and None,
        "calibrate": lambda: ahb.calibrate(found["fit"], runs=RUNS, seed=0),
    }
    predicts = getattr(kind, "__name__", "") in (
        "Regression",
        "Counts",
        "CorrelatedRegression",
        "build",
    )
    for step in steps:
        cell, start = "", time.perf_counter()
        if {"floor": size > 100_000 and name != "HubbleDiagram", "predict": predicts}.get(
            step, True
        ):
            found[step] = calls[step]()
            seconds = found[step] if step == "floor" else time.perf_counter() - start
            cell = f"{seconds:,.{2 if seconds < 1 else 1 if seconds < 20 else 0}f}"
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"{cell}|{memory / (2**30 if sys.platform == 'darwin' else 2**20):.1f}", flush=True)


def row(name, size, steps, limit):
    environment = os.environ | {"ASTROHBM_CACHE": "", "MPLBACKEND": "Agg"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, name, "--sizes", str(size), "--child", folder]
        child = subprocess.Popen(
            [*command, "--steps", *steps], env=environment, stdout=subprocess.PIPE, text=True
        )
        try:
            lines, ending = child.communicate(timeout=limit)[0], "failed"
        except subprocess.TimeoutExpired:
            child.kill()
            lines, ending = child.communicate()[0], "stopped"
    found = [line.split("|") for line in lines.splitlines()]
    cells = [*(cell for cell, _ in found), ending, *[""] * len(steps)][: len(steps)]
    print(
        f"| {name} | {size:,} | {' | '.join(cells)} | {found[-1][1] if found else ''} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SIZES))
    parser.add_argument("--sizes", nargs="+", type=int)
    parser.add_argument("--steps", nargs="+", default=STEPS, choices=STEPS)
    parser.add_argument("--limit", type=float, default=300)
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return measure(options.models[0], options.sizes[0], options.steps, options.child)
    print(f"| model | N | {' | '.join(options.steps)} | peak GB |")
    print(f"|---|{'--:|' * (len(options.steps) + 2)}", flush=True)
    for name in options.models:
        for size in options.sizes or SIZES[name]:
            row(name, size, options.steps, options.limit)
    return None


if __name__ == "__main__":
    main()
