"""Binary black holes of the first two LIGO-Virgo observing runs."""

import numpy as np

from . import files
from .dataset import Dataset

FOLDER = "point_process/gw_o1o2"
MAX_SPIN = 0.99


def black_holes() -> Dataset:
    """Posterior samples of the ten O1 and O2 black-hole mergers, and found injections.

    ``mass_1`` (source frame, solar masses), ``mass_ratio`` and ``redshift`` are lists with an
    array of samples per event, and ``prior`` is the sampling prior's density in those three, up
    to a constant. ``injections`` is a table of the same three and their normalised
    ``draw_density``, found among ``n_generated`` over ``observing_time`` years. ``Om0`` and ``H0``
    are those of Planck 2015, which the redshifts assume.

    Spins are taken to follow the sampling prior: isotropic, with uniform magnitudes.
    """
    import h5py
    from astropy.cosmology import Planck15
    from astropy.table import Table
    from scipy.interpolate import CubicSpline

    grid = np.linspace(0, 1.5, 301)
    distance = CubicSpline(grid, Planck15.luminosity_distance(grid).value)
    redshift = CubicSpline(distance(grid), grid)
    names = [name for name in files.registry() if name.startswith(f"{FOLDER}/GW")]
    events = []
    for name in names:
        with h5py.File(files.stream(name)) as file:
            z = redshift(file["luminosity_distance"][:])
            mass, ratio = file["mass_1"][:] / (1 + z), file["mass_2"][:] / file["mass_1"][:]
        # Flat in the two detector-frame masses, and proportional to the squared distance.
        prior = mass * (1 + z) ** 2 * distance(z) ** 2 * distance(z, 1)
        events.append((mass, ratio, z, prior / prior.mean()))
    keys = "mass_1", "mass_ratio", "redshift", "prior"
    rows = dict(zip(keys, map(list, zip(*events, strict=True)), strict=True))
    table = Table({"event": [name.split("/")[-1].split("_")[0] for name in names]})
    for key in keys[:3]:
        table[f"{key}_median"] = [np.median(samples) for samples in rows[key]]

    with h5py.File(files.stream(f"{FOLDER}/o1o2_bbhpop_siminj.hdf")) as file:
        found = {key: values[:] for key, values in file["injections"].items()}
        whole = {
            "n_generated": int(file.attrs["ndraw"]),
            "observing_time": float(file.attrs["analysis_time_yr"]),
        }
    ratio = found["q_rec"]
    chirp_per_mass = ratio**0.6 / (1 + ratio) ** 0.2
    # rec_pdf is a density in (chirp mass, ratio, both aligned spins, redshift). Dividing by the
    # population's spin density reweights the injections to it, and leaves three variables.
    spins = _aligned_density(found["s1z_rec"]) * _aligned_density(found["s2z_rec"])
    columns = found["mch_rec"] / chirp_per_mass, ratio, found["z_rec"]
    injections = Table(columns, names=keys[:3])
    injections["draw_density"] = found["rec_pdf"] * chirp_per_mass / spins
    return Dataset(
        "O1 and O2 binary black holes",
        "Abbott et al. 2019 (GWTC-1); Tiwari 2021, who repackaged the samples with injections",
        table,
        rows,
        whole={"injections": injections, **whole, "Om0": Planck15.Om0, "H0": Planck15.H0.value},
        notes=[
            "The injections are not the collaboration's. They cover chirp masses of 3 to 80, mass "
            "ratios above 0.1 and redshifts below 1; a population outside that counts as unseen."
        ],
    )


def _aligned_density(spin: np.ndarray) -> np.ndarray:
    """Density of one component of an isotropic spin whose magnitude is uniform."""
    return np.log(MAX_SPIN / np.abs(spin)) / (2 * MAX_SPIN)
