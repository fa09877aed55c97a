"""The tables in the docs on checking, as Markdown: `python benchmarks/checks.py speed`.

speed        `check` against `fit`, each case in a new process with no compilation cache
faults       how often `check` flags planted faults and clean catalogs
calibration  `calibrate` on every example of the zoo
"""

import argparse
import os
import resource
import runpy
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import astrohbm as ahb
from astrohbm import zoo

TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS))
from faults import CLEAN, FAULTS  # noqa: E402
from helpers import pairs, sources  # noqa: E402


def counts(size, seed):
    _, exposure, counts = sources(size, seed)
    return zoo.Counts(counts, exposure=exposure)


MODELS = {"Regression": lambda size, seed: zoo.Regression(**pairs(size, seed)), "Counts": counts}


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def timed(work, *args, **kwargs):
    start = time.perf_counter()
    return work(*args, **kwargs), f"{time.perf_counter() - start:.2f} s"


def measure(name, size):
    """Run in the child process."""
    cells = []
    for seed in 0, 1:
        fit, fitting = timed(ahb.fit, MODELS[name](size, seed), seed=0)
        cells += [fitting, timed(fit.check)[1]]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    row(
        name,
        f"{size:,}",
        *cells,
        f"{memory / 2 ** (30 if sys.platform == 'darwin' else 20):.1f} GB",
    )


def speed(options):
    header("Model", "Objects", "First fit", "First check", "Next fit", "Next check", "Peak memory")
    for name in MODELS:
        for size in 100, 1000, 100_000:
            command = [sys.executable, __file__, "speed", "--child", name, str(size)]
            subprocess.run(command, env=os.environ | {"ASTROHBM_CACHE": ""}, check=True)
    os.environ["ASTROHBM_CACHE"], start = "", time.process_time()
    result, seconds = timed(ahb.calibrate, MODELS["Regression"](100, 0), runs=1000, seed=0)
    print(
        f"\n1,000 regressions of 100 objects: {seconds}, {time.process_time() - start:.0f} s of CPU"
    )
    print(result)


def faults(options):
    warnings.simplefilter("ignore", ahb.ConvergenceWarning)
    for title, designs in ("Planted fault", FAULTS), ("Clean catalog", CLEAN):
        header(title, f"Flagged, of {options.runs}")
        for name in chosen(designs, options):
            fits = (ahb.fit(designs[name](seed), seed=seed) for seed in range(options.runs))
            row(name, f"{np.mean([not fit.check().passed for fit in fits]):.0%}")
        print()


def calibration(options):
    examples = {}
    for path in sorted((TESTS / "examples").glob("*.py")):
        examples |= runpy.run_path(str(path))["EXAMPLES"]
    header("Model", "Runs", "Failed fits", "In 68.3%", "In 95%", "Largest bias", "Verdict")
    for name in chosen(examples, options):
        try:
            result = ahb.calibrate(examples[name][0](0, slice(None)), runs=options.runs, seed=0)
        except ValueError as refusal:
            row(name, *"-----", str(refusal).partition(",")[0])
            continue
        table = result.summary().drop("log likelihood", errors="ignore")
        spans = (f"{table[c].min():.0%} to {table[c].max():.0%}" for c in table.columns[:2])
        verdict = "passed" if result.passed else " ".join(result.problems)
        source = "" if result.exact else ", truths from its fit"
        row(
            name + source,
            result.runs,
            result.failed,
            *spans,
            f"{table['bias'].abs().max():.2f}σ",
            verdict,
        )


def chosen(names, options):
    return [name for name in names if not options.only or any(w in name for w in options.only)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tables = {table.__name__: table for table in (speed, faults, calibration)}
    parser.add_argument("table", choices=tables)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", nargs="+", help="rows whose names contain any of these words")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.child[0], int(options.child[1]))
    else:
        tables[options.table](options)
