"""Public data, downloaded once and returned in the form that the models take."""

from .dataset import Dataset
from .mergers import black_holes
from .neutrinos import Detector, sn1987a
from .outer_solar_system import ossos
from .probes import desi_bao, planck_distance_priors
from .relations import (
    fundamental_plane,
    globular_clusters,
    hogg,
    hubble_residuals,
    m_sigma,
    planck_clusters,
    tully_fisher,
)
from .salt2 import salt2_covariance
from .supernovae import des_dovekie, jla, pantheon_plus, union3
from .surveys import batse, boss_quasars, kepler, photoz

__all__ = [
    "Dataset",
    "Detector",
    "batse",
    "black_holes",
    "boss_quasars",
    "des_dovekie",
    "desi_bao",
    "fundamental_plane",
    "globular_clusters",
    "hogg",
    "hubble_residuals",
    "jla",
    "kepler",
    "m_sigma",
    "ossos",
    "pantheon_plus",
    "photoz",
    "planck_clusters",
    "planck_distance_priors",
    "salt2_covariance",
    "sn1987a",
    "tully_fisher",
    "union3",
]
