"""Memory over many fits in one process: `python benchmarks/memory.py`.

Every catalog has another size, so every fit compiles. It needs Linux.
"""

import argparse
import os
from pathlib import Path

os.environ["ASTROHBM_CACHE"] = ""

from problems import simulate

import astrohbm as ahb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200)
    print("| Fits | Resident GB | Memory maps |\n|--:|--:|--:|")
    for number in range(1, parser.parse_args().fits + 1):
        size = 200 + 13 * number
        if number % 2:
            model = ahb.zoo.Regression(**simulate("regression", size, number))
        else:
            model = ahb.zoo.Counts(**simulate("counts", size, number))
        fit = ahb.fit(model, seed=number)
        assert fit.converged and repr(fit) and len(fit.members()) == size
        if number == 1 or number % 25 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            maps = Path("/proc/self/maps").read_text().count("\n")
            print(
                f"| {number} | {pages * os.sysconf('SC_PAGE_SIZE') / 2**30:.2f} | {maps:,} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
