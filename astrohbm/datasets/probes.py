"""Baryon acoustic oscillations and the compressed CMB."""

import numpy as np

from ..tables import unknown
from . import files
from .dataset import Dataset

DESI = {
    1: ("desi_2024_gaussian_bao", "DESI Collaboration 2024, DESI 2024 VI (arXiv:2404.03002)"),
    2: ("desi_bao_dr2/desi_gaussian_bao", "DESI Collaboration 2025, DR2 II (arXiv:2503.14738)"),
}


def desi_bao(release: int = 2) -> Dataset:
    """DESI's BAO distances, release 1 or 2: ``z, value, kind, cov``.

    `kind` is ``DM_over_rs``, ``DH_over_rs`` or ``DV_over_rs``, in no fixed order.
    """
    if release not in DESI:
        raise ValueError(unknown("DESI release", release, DESI))
    stem, citation = DESI[release]
    table = files.table(f"bao_cmb/{stem}_ALL_GCcomb_mean.txt", names=["z", "value", "kind"])
    cov = np.loadtxt(files.stream(f"bao_cmb/{stem}_ALL_GCcomb_cov.txt"))
    return Dataset(f"DESI DR{release} BAO", citation, table, table.columns, cov=cov)


def planck_distance_priors() -> Dataset:
    """Planck 2018 compressed to (R, l_A, Ω_b h²): ``mean, cov``."""
    table = files.table("bao_cmb/planck2018_distance_prior.txt", names=["name", "mean", "sd"])
    return Dataset(
        "Planck 2018 distance priors",
        "Chen, Huang & Wang 2019 (arXiv:1808.05724), Table 1; Planck Collaboration 2020",
        table,
        {"mean": table["mean"]},
        cov=np.loadtxt(files.stream("bao_cmb/planck2018_distance_prior_cov.txt")),
        notes=["In the order R, l_A, Ω_b h². From TT,TE,EE+lowE, assuming ΛCDM."],
    )
