"""The `astrohbm` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import zoo
from ._version import __version__
from .tables import unknown
from .workflow import fit

TRUTH = {"intercept": 8.3, "slope": 4.5, "scatter": 0.3}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="astrohbm", description="Hierarchical Bayesian models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("demo", help="fit a simulated catalog and draw the result")
    command.add_argument(
        "--output", type=Path, help="the figure (default: a new astrohbm_demo.png)"
    )
    command.add_argument("--seed", type=int, default=1, help="for the catalog and the fit")
    command = commands.add_parser("new", help="list the templates, or copy one to a new file")
    command.add_argument("name", nargs="?", help="a template")
    command.add_argument("file", nargs="?", type=Path, help="the copy (default: NAME.py)")
    options = parser.parse_args(argv)
    try:
        if options.command == "new":
            return new(options.name, options.file)
        return demo(options.output or _unused(Path("astrohbm_demo.png")), options.seed)
    except (OSError, ValueError) as error:
        parser.exit(2, f"astrohbm: {error}\n")


def new(name: str | None, file: Path | None) -> int:
    """List the templates, or copy one without overwriting anything."""
    package = Path(__file__).parent
    folder = package / "_models" if (package / "_models").is_dir() else package.parent / "models"
    paths = sorted(folder.rglob("*.py"), key=lambda path: (path.parent != folder, path.stem))
    templates = {path.stem: path for path in paths}
    if name is None:
        for own, path in templates.items():
            about = path.read_text("utf-8").splitlines()[0].strip('"').removeprefix("Template: ")
            print(f"{own:22} {'Real data: ' * (path.parent != folder)}{about}")
        print("\nCopy one with: astrohbm new NAME FILE")
        return 0
    source = templates.get(name.lower().removesuffix(".py").replace("-", "_"))
    if source is None:
        raise ValueError(unknown("template", name, templates))
    file = Path(source.name) if file is None else file
    try:
        with file.open("xb") as copy:
            copy.write(source.read_bytes())
    except FileExistsError:
        raise ValueError(f"{file} exists, and was left as it is. Choose another name.") from None
    print(f"Wrote {file}. Run it with: python {file}")
    return 0


def demo(output: Path, seed: int) -> int:
    """Fit a simulated M-sigma relation, and compare it with the truth and with least squares."""
    from matplotlib.figure import Figure

    rng, count = np.random.default_rng(seed), 300
    x = rng.normal(0.0, 0.15, count)
    y = TRUTH["intercept"] + TRUTH["slope"] * x + rng.normal(0, TRUTH["scatter"], count)
    x_err, y_err = rng.uniform(0.03, 0.09, count), rng.uniform(0.1, 0.3, count)
    x, y = rng.normal(x, x_err), rng.normal(y, y_err)
    table = {"log(σ / 200 km/s)": x, "log(black hole mass / solar mass)": y}
    x_name, y_name = table
    result = fit(zoo.Regression(x_name, y_name, x_err=x_err, y_err=y_err, data=table), seed=seed)

    print(result, "\n\nRecovered against the truth")
    for name, truth in TRUTH.items():
        mean, sd = result[name].mean(), result[name].std()
        print(
            f"  {name:9}  {mean:.3f} +/- {sd:.3f}  truth {truth}  ({(mean - truth) / sd:+.1f} sd)"
        )
    print(
        f"  Least squares ignores the x errors, and gives a slope of {np.polyfit(x, y, 1)[0]:.2f}."
    )

    figure = Figure(figsize=(6, 4.5), layout="constrained")
    ax = figure.subplots()
    result.plot(ax)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, TRUTH["intercept"] + TRUTH["slope"] * ends, "C1:", lw=2, label="truth", zorder=5)
    ax.legend(frameon=False)
    figure.savefig(output, dpi=130)
    print(f"\nFigure: {output}")
    return 0 if result.converged else 1


def _unused(path: Path) -> Path:
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}_{number}")
    return candidate
