"""`zoo.XraySpectrum` on large simulated files: `python benchmarks/xray_responses.py ccd`.

Or `calorimeter`. It prints each call's CPU seconds. Set `ASTROHBM_CACHE=` to count compilation.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import ndtr

import astrohbm as ahb

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from xray_spectra import power_law, write, write_arf, write_pha

# Channels, energies, the greatest energy, the resolution's sd, and a shelf's share of the photons.
INSTRUMENTS = {"ccd": (4096, 2400, 12, 0.05, 0.03), "calorimeter": (60_000, 60_000, 30, 0.002, 0)}
BANDS = {"ccd": (0.3, 11), "calorimeter": (2, 12)}
COUNTS, BACKGROUND, OFF_RATIO = 20_000, 2000, 5.0


def simulate(folder, channels, energies, top, sd, shelf):
    bounds, edges = np.linspace(0, top, channels + 1), np.linspace(0.1, top, energies + 1)
    energy = (edges[1:] + edges[:-1]) / 2
    area = 500 * np.exp(-0.8 * np.log(energy / 2.5) ** 2)
    first = np.searchsorted(bounds, energy - 5 * sd) * (not shelf)
    last = np.minimum(np.searchsorted(bounds, energy + 5 * sd), channels)
    photons = area * power_law(1.8, 0.3)(energy)
    rows, mean = [], np.zeros(channels)
    for centre, start, stop, weight in zip(energy, first, last, photons, strict=True):
        row = np.diff(ndtr((bounds[start : stop + 1] - centre) / sd)) + shelf / (stop - start)
        rows.append(row.astype("f4"))
        mean[start:stop] += weight * row
    grid = {"ENERG_LO": edges[:-1], "ENERG_HI": edges[1:], "N_GRP": np.ones(energies, int)}
    grid |= {"F_CHAN": first + 1, "N_CHAN": last - first}
    grid["MATRIX"] = np.array(rows, object), "PE()", None
    write(folder / "ccd.rmf", "MATRIX", grid, TLMIN4=1)
    limits = {"CHANNEL": 1 + np.arange(channels), "E_MIN": bounds[:-1], "E_MAX": bounds[1:]}
    write(folder / "ccd.rmf", "EBOUNDS", limits)
    write_arf(folder / "ccd.arf", {"energy_lo": edges[:-1], "energy_hi": edges[1:], "area": area})
    rng, noise = np.random.default_rng(0), np.full(channels, BACKGROUND / channels)
    write_pha(folder / "off.pha", rng.poisson(OFF_RATIO * noise), BACKSCAL=OFF_RATIO)
    return write_pha(folder / "on.pha", rng.poisson(COUNTS * mean / mean.sum() + noise))


def timed(name, call):
    start = time.process_time()
    found = call()
    print(f"{name}: {time.process_time() - start:.1f} s", flush=True)
    return found


def main(name):
    with tempfile.TemporaryDirectory() as temporary:
        path = simulate(Path(temporary), *INSTRUMENTS[name])
        model = timed("read", lambda: ahb.zoo.XraySpectrum.from_ogip(path, band=BANDS[name]))
        fit = timed("fit", lambda: ahb.fit(model, seed=0))
        print(fit, f"level {fit.level}")
        timed("members", fit.members)
        print(timed("check", fit.check))
        timed("plot", lambda: fit.plot().canvas.draw())
        timed("save", lambda: fit.save(path.with_suffix(".nc")))
        timed("load", lambda: ahb.load(path.with_suffix(".nc")))


if __name__ == "__main__":
    main(sys.argv[1])
