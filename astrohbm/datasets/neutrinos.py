"""The neutrinos of SN 1987A, and the three detectors that saw them."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from . import files
from .dataset import Dataset

FOLDER = "point_process/sn1987a"
WINDOW = 30.0  # seconds; Kamiokande's background is tabulated as counts in this time
# The spreadsheet's columns of time, energy and error.
CELLS = {"Kamiokande II": "BCD", "IMB": "IJK", "Baksan": "OPQ"}


@dataclass(frozen=True, eq=False)
class Detector:
    """A detector's response, after Vissani 2015. Energies are the positron's, in MeV.

    `efficiency` is the intrinsic one, before the `threshold` on the measured energy.
    `background_rate`, per second and MeV, is tabulated at the measured `background_energy`.
    """

    protons: float
    threshold: float
    resolution_terms: tuple[float, float]
    efficiency: Callable[[Any], Any] = field(repr=False)
    background_energy: np.ndarray = field(repr=False)
    background_rate: np.ndarray = field(repr=False)

    def resolution(self, energy: Any) -> Any:
        """Return the standard deviation of the measured energy."""
        root, linear = self.resolution_terms
        return root * jnp.sqrt(jnp.asarray(energy) / 10) + linear * jnp.asarray(energy) / 10

    def total_efficiency(self, energy: Any) -> Any:
        """Return the chance that a positron is seen, and measured above the threshold."""
        passes = ndtr((jnp.asarray(energy) - self.threshold) / self.resolution(energy))
        return self.efficiency(energy) * passes

    @property
    def background_total(self) -> float:
        """Background events per second above the threshold."""
        return float(np.trapezoid(self.background_rate, self.background_energy))


def sn1987a() -> Dataset:
    """The 29 events of Kamiokande II, IMB and Baksan.

    Gives each event's ``detector``; ``time`` in seconds; the positron's ``energy, energy_err`` in
    MeV; and ``background``, the rate per second and MeV at that energy. ``detectors`` maps names
    to `Detector` objects, and ``window`` is the time searched.
    """
    from astropy.table import Table

    detectors = {
        "Kamiokande II": Detector(
            1.43e32, 4.5, (1.27, 1.0), _kamiokande, *_kamiokande_background()
        ),
        "IMB": Detector(4.55e32, 15.0, (3.0, 0.4), _imb, np.array([15.0, 60.0]), np.zeros(2)),
        "Baksan": Detector(1.88e31, 10.0, (0.0, 2.0), _baksan, *_baksan_background()),
    }
    with zipfile.ZipFile(files.stream(f"{FOLDER}/Data_SN1987A.xlsx")) as book:
        sheet = ElementTree.fromstring(book.read("xl/worksheets/sheet1.xml"))
    cells = {cell.get("r"): cell.findtext("{*}v") for cell in sheet.iterfind(".//{*}c")}
    events = []
    for name, detector in detectors.items():
        for row in range(3, 19):
            texts = [cells.get(f"{column}{row}") for column in CELLS[name]]
            if all(texts):
                time, energy, error = np.array(texts, float)
                rate = np.interp(energy, detector.background_energy, detector.background_rate)
                events.append((name, time, energy, error, rate))
    table = Table(rows=events, names=["detector", "time", "energy", "energy_err", "background"])
    return Dataset(
        "SN 1987A neutrinos",
        "Hirata et al. 1988; Bratton et al. 1988; Alexeyev et al. 1988; "
        "Vissani 2015 (arXiv:1409.4710) for the detectors",
        table,
        table.columns,
        whole={"detectors": detectors, "window": WINDOW},
        notes=["Times count from each detector's own first event, so each has an unknown offset."],
    )


def _kamiokande(energy: Any) -> Any:
    above = jnp.maximum(jnp.asarray(energy), 2.6)
    return jnp.maximum(0.93 * (1 - 0.2 / above - (2.5 / above) ** 2), 0)


def _imb(energy: Any) -> Any:
    u = jnp.asarray(energy) / 15 - 1
    return jnp.clip(0.369 * u - 6e-4 * u**4 + 1e-4 * u**5, 0, 1)


def _baksan(energy: Any) -> Any:
    return jnp.ones_like(jnp.asarray(energy, float))


def _kamiokande_background() -> tuple[np.ndarray, np.ndarray]:
    """Differentiate the cumulative counts; the file's spectrum is per uneven step, not per MeV."""
    table = files.table(f"{FOLDER}/energy_k2.csv")
    energy = np.r_[np.arange(4.5, 10.1, 0.25), 11.0, 13.0, 15.0, 60.0]
    half = np.where(energy < 9, 0.15, np.minimum(energy - 8.7, 2))  # wider where counts are few
    low, high = (np.interp(energy + d, table["Emeas[MeV]"], table["Cumul"]) for d in (-half, half))
    return energy, (high - low) / (2 * half * WINDOW)


def _baksan_background() -> tuple[np.ndarray, np.ndarray]:
    table = files.table(f"{FOLDER}/energy_bk.csv")
    energy = np.arange(10, 60.1, 0.25)
    return energy, np.interp(energy, table["Emeas[MeV]"], table["DiffRate[s-1MeV-1]"])
