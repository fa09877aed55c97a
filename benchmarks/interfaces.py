"""Seconds taken by each call that a user makes: `python benchmarks/interfaces.py`.

Each row is a new process with no compilation cache, and each call is its first there, so the
times include compilation and the imports that the call triggers.
"""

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

STEPS = ("read_table", "fit", "card", "members", "predict", "plot", "save", "load")
SIZES = {"Regression": [100, 10_000, 1_000_000], "Counts": [100, 10_000, 1_000_000]}
SIZES |= dict.fromkeys(["Counts, measured background", "limits", "outliers"], (100, 10_000))
SIZES |= dict.fromkeys(
    ["selection", "Student-t", "polynomial", "power law", "10 groups"], (100, 1000)
)
SIZES |= {
    "PointProcess": [100, 10_000, 1_000_000],
    "PointProcess, Schechter": [100, 10_000],
    "Population": [100, 10_000, 1_000_000],
    "Population, histogram": [100, 10_000],
    "richness": [100],
    "OrthogonalRegression": [100, 10_000],
    "CorrelatedRegression": [100, 1000],
}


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
        "Population, histogram": populations.Histogram(np.linspace(0, 300, 21), prior="smooth"),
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
    return data, getattr(zoo, name, zoo.Regression), options.get(name, {})


def measure(name, size, folder):
    import astrohbm as ahb

    data, kind, options = job(name, size)
    np.savetxt(
        folder / "t.csv",
        np.transpose([*data.values()]),
        "%.9g",
        ",",
        header=",".join(data),
        comments="",
    )
    cells = []

    def timed(call):
        start = time.perf_counter()
        try:
            result = call()
        except NotImplementedError:
            return cells.append("")
        cells.append(f"{time.perf_counter() - start:.2f}")
        return result

    table = timed(lambda: ahb.read_table(folder / "t.csv"))
    fit = timed(lambda: ahb.fit(kind(**{key: key for key in data}, data=table, **options), seed=0))
    assert fit.converged, fit.problems
    timed(lambda: repr(fit))
    timed(fit.members)
    new = (
        {"exposure": np.ones(100)}
        if kind is ahb.zoo.Counts
        else {"x": np.abs(data.get("x", data.get("value")))[:100] + 1e-3}
    )
    timed(lambda: fit.predict(**new))
    timed(lambda: fit.plot().savefig(io.BytesIO()))
    timed(lambda: fit.save(folder / "fit.nc"))
    timed(lambda: ahb.load(folder / "fit.nc"))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )
    print(f"| {name} | {size:,} | {' | '.join(cells)} | {memory:.1f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[2].isdigit():
        with tempfile.TemporaryDirectory() as folder:
            measure(sys.argv[1], int(sys.argv[2]), Path(folder))
    else:
        print(
            f"| model | N | {' | '.join(STEPS)} | peak GB |\n|---|{'--:|' * (len(STEPS) + 2)}",
            flush=True,
        )
        for name in sys.argv[1:] or SIZES:
            for size in SIZES[name]:
                environment = os.environ | {"ASTROHBM_CACHE": "", "MPLBACKEND": "Agg"}
                subprocess.run(
                    [sys.executable, __file__, name, str(size)], env=environment, check=True
                )
