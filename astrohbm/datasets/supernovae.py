"""Type Ia supernova samples."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tables import unknown
from . import files
from .dataset import Dataset, marked
from .salt2 import assemble, impossible, salt2_covariance

if TYPE_CHECKING:
    from astropy.table import Table

SNANA_SURVEYS = {
    1: "SDSS", 4: "SNLS", 5: "CSP", 10: "DES", 15: "PS1MD", 18: "CNIa0.02", 50: "LOWZ",
    51: "LOSS1", 56: "SOUSA", 57: "LOSS2", 61: "CFA1", 62: "CFA2", 63: "CFA3S", 64: "CFA3K",
    65: "CFA4p2", 66: "CFA4p3", 100: "HST", 101: "SNAP", 106: "CANDELS", 150: "FOUND",
}  # fmt: skip
JLA_SURVEYS = {1: "SNLS", 2: "SDSS", 3: "low-z", 4: "HST"}
LIGHTEST_HOST = 7.0  # log10 solar masses; where Pantheon+ puts hosts too faint to weigh
UNCORRECTED = "mB has no bias correction, and cov holds light-curve errors only, no systematics."


def pantheon_plus(calibrators: bool = False, form: str = "distances") -> Dataset:
    """Pantheon+ at z > 0.01.

    Parameters
    ----------
    calibrators : bool
        Add the SH0ES supernovae in Cepheid hosts and ``calibrator_mu``, which is NaN elsewhere.
    form : {"distances", "light_curves"}
        ``z, mu, z_helio, cov`` for `zoo.HubbleDiagram`, with a row per light curve and the total
        covariance; or ``z, mB, x1, c, cov, z_helio`` for `zoo.Supernovae`, a row per supernova.
    """
    _check_form(form, "distances", "light_curves")
    if not isinstance(calibrators, bool | np.bool_):
        raise ValueError(f"calibrators is True or False; got {calibrators!r}. Name form= in full.")
    if calibrators and form != "distances":
        raise ValueError(
            'calibrators=True needs form="distances": the errors of the Cepheid distances are '
            "published only within that covariance."
        )
    name = "Pantheon+SH0ES" if calibrators else "Pantheon+"
    citation = "Scolnic et al. 2022; Brout et al. 2022 (arXiv:2202.04077)"
    table = files.table("sn/pantheon_plus/Pantheon+SH0ES.dat")
    _mark(table, "bias_corrected", "m_b_corr", "MU_SH0ES")
    _add_hosts(table)
    calibrator = np.asarray(table["IS_CALIBRATOR"] == 1) & calibrators
    keep = np.asarray(table["zHD"] > 0.01) | calibrator
    table = table[keep]
    if form == "light_curves":
        notes = [
            UNCORRECTED,
            "Of several light curves of one supernova, the most precise is kept.",
            f"Where none is given, host_mass is {LIGHTEST_HOST:g} and host_mass_err is 0.",
        ]
        return _light_curves(name, citation, _one_per_supernova(table), {}, notes)
    rows = {"z": table["zHD"], "mu": table["m_b_corr"], "z_helio": table["zHEL"]}
    if calibrators:
        rows["calibrator_mu"] = np.where(calibrator[keep], table["CEPH_DIST"], np.nan)
        citation += "; Riess et al. 2022 (arXiv:2112.04510)"
    notes = [
        "mu is the standardised apparent magnitude, so its offset is the absolute magnitude.",
        "cov is statistical plus systematic. The table's _DIAG errors are for plotting only.",
    ]
    cov = _pantheon_covariance()[np.ix_(keep, keep)]
    return Dataset(name, citation, table, rows, cov=cov, notes=notes)


def des_dovekie(form: str = "distances") -> Dataset:
    """The DES five-year sample with the Dovekie calibration, low-redshift anchors included.

    Parameters
    ----------
    form : {"distances", "beams", "light_curves"}
        ``z, mu, z_helio, cov`` or ``z, mu, mu_err, prob, z_helio`` for `zoo.HubbleDiagram`; or
        ``z, mB, x1, c, cov, z_helio, prob`` for `zoo.Supernovae`. Rows are in the same order.
    """
    _check_form(form, "distances", "beams", "light_curves")
    name = "DES-Dovekie"
    citation = "Popovic et al. 2026 (arXiv:2511.07517); Vincenzi et al. 2024; Sanchez et al. 2024"
    diagram = files.table("sn/des_dovekie/DES-Dovekie_HD.csv")
    table = files.table("sn/des_dovekie/DES-Dovekie_Metadata.csv")
    position = {cid: i for i, cid in enumerate(table["CID"])}
    table = table[[position[cid] for cid in diagram["CID"]]]  # the covariance's order
    _mark(table, "bias_corrected", "MU")
    _mark(table, "beams_inflated", "MUERR_RENORM")
    _add_hosts(table)
    table["MUERR_SYS"] = diagram["MUERR_SYS"]
    table["prob"] = np.where(table["PROB_SNNV19"] == -9, 1.0, table["PROB_SNNV19"])
    table["prob_beams"] = 1 - table["PROBCC_BEAMS"]
    classes = (
        "prob is SuperNNova's, and 1 for the spectroscopic low-redshift samples. The table's "
        "prob_beams is the collaboration's posterior probability of type Ia."
    )
    if form == "light_curves":
        return _light_curves(name, citation, table, {"prob": table["prob"]}, [UNCORRECTED, classes])
    rows = {"z": table["zHD"], "mu": table["MU"], "z_helio": table["zHEL"]}
    if form == "beams":
        rows |= {"mu_err": table["MUERR"], "prob": table["prob"]}
        notes = ["mu_err is statistical only, and not inflated for contamination.", classes]
        return Dataset(name, citation, table, rows, notes=notes)
    notes = ["cov is statistical plus systematic, and already down-weights likely contaminants."]
    cov = marked(_des_covariance(), "beams_inflated")
    return Dataset(name, citation, table, rows, cov=cov, notes=notes)


def jla(binned: bool = False) -> Dataset:
    """The Joint Light-curve Analysis.

    Gives ``z, mB, x1, c, cov, z_helio`` of 740 supernovae for `zoo.Supernovae`, or with
    ``binned=True``, ``z, mu, cov`` of 31 bins for `zoo.HubbleDiagram`.
    """
    if not isinstance(binned, bool | np.bool_):
        raise ValueError(f"binned is True or False; got {binned!r}.")
    citation = "Betoule et al. 2014 (arXiv:1401.4064)"
    if binned:
        table = files.table("sn/jla/jla_mub.txt")
        return _binned("JLA, binned", citation, table, "sn/jla/jla_mub_covmatrix.dat")
    table = files.table("sn/jla/jla_lcparams.txt")
    _mark(table, "bias_corrected", "mb")
    table["survey"] = [JLA_SURVEYS[code] for code in table["set"]]
    table["host_mass"], table["host_mass_err"] = table["3rdvar"], table["d3rdvar"]
    terms = "dmb", "dx1", "dcolor", "cov_m_s", "cov_m_c", "cov_s_c"
    rows = {"z": table["zcmb"], "mB": table["mb"], "x1": table["x1"], "c": table["color"]}
    rows |= {"cov": assemble(*(table[term] for term in terms)), "z_helio": table["zhel"]}
    notes = [
        "cov has no systematics. Its mB term already holds the intrinsic, lensing and "
        "peculiar-velocity scatter, so a fitted scatter is an excess over those."
    ]
    return Dataset("JLA", citation, table, rows, notes=notes)


def union3() -> Dataset:
    """Union3 with UNITY1.5: ``z, mu, cov`` at 22 nodes, for `zoo.HubbleDiagram`."""
    table = files.table("sn/union3/lcparam_full.txt")["col2", "col5"]  # the header is misaligned
    table.rename_columns(table.colnames, ["z", "mu"])
    citation = "Rubin et al. (arXiv:2311.12098)"
    return _binned("Union3", citation, table, "sn/union3/mag_covmat.txt")


def _binned(name: str, citation: str, table: Table, matrix: str) -> Dataset:
    rows = {"z": table["z"], "mu": marked(table["mu"], "bias_corrected")}
    notes = ["mu has an arbitrary offset, and cov is statistical plus systematic."]
    return Dataset(name, citation, table, rows, cov=files.counted_matrix(matrix), notes=notes)


def _light_curves(
    name: str, citation: str, table: Table, extra: dict[str, Any], notes: list[str]
) -> Dataset:
    cov = salt2_covariance(table)
    table["cov_repaired"] = broken = impossible(cov)
    cov[broken] *= np.eye(3)
    repair = (
        f"{broken.sum()} published covariances are not positive definite. They keep their errors "
        "and lose their correlations; the table's cov_repaired marks them."
    )
    rows = {"z": table["zHD"], "mB": table["mB"], "x1": table["x1"], "c": table["c"]}
    rows |= {"cov": cov, "z_helio": table["zHEL"], **extra}
    return Dataset(name, citation, table, rows, notes=[*notes, repair])


def _one_per_supernova(table: Table) -> Table:
    """Keep the best light curve of each supernova, which surveys may list under different names."""
    from astropy.coordinates import angular_separation

    best_first = np.lexsort([table["m_b_corr_err_RAW"], impossible(salt2_covariance(table))])
    name, peak, ra, dec = (np.asarray(table[c])[best_first] for c in ("CID", "PKMJD", "RA", "DEC"))
    ra, dec = np.radians(ra), np.radians(dec)
    near = angular_separation(ra[:, None], dec[:, None], ra, dec) < np.radians(1 / 60)
    same = (name[:, None] == name) | (near & (np.abs(peak[:, None] - peak) < 10))
    return table[np.sort(best_first[~np.tril(same, -1).any(axis=1)])]


def _add_hosts(table: Table) -> None:
    table["survey"] = [SNANA_SURVEYS[code] for code in table["IDSURVEY"]]
    unweighed = table["HOST_LOGMASS"] < 5  # placeholders of -9 and 2
    table["host_mass"] = np.where(unweighed, LIGHTEST_HOST, table["HOST_LOGMASS"])
    table["host_mass_err"] = np.maximum(table["HOST_LOGMASS_ERR"], 0)


def _mark(table: Table, mark: str, *names: str) -> None:
    for name in names:
        table[name] = marked(table[name], mark)


def _check_form(form: str, *valid: str) -> None:
    if form not in valid:
        raise ValueError(unknown("form", form, valid))


@functools.cache  # seconds to parse, and fixed by its checksum
def _pantheon_covariance() -> np.ndarray:
    return files.counted_matrix("sn/pantheon_plus/Pantheon+SH0ES_STAT+SYS.cov")


@functools.cache
def _des_covariance() -> np.ndarray:
    """The file holds the upper triangle of the inverse."""
    with np.load(files.stream("sn/des_dovekie/STAT+SYS.npz")) as file:
        upper = np.zeros((file["nsn"][0],) * 2)
        upper[np.triu_indices(len(upper))] = file["cov"]
    cov = np.linalg.inv(upper + np.triu(upper, 1).T)
    return (cov + cov.T) / 2
