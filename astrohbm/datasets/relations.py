"""Published scaling relations, as arguments of the regression and count models."""

import numpy as np

from . import files
from .dataset import Dataset

HYPERFIT = "as distributed with hyper-fit (Robotham & Obreschkow 2015)"


def hogg() -> Dataset:
    """Twenty teaching points for `zoo.Regression`: ``x, y, x_err, y_err, xy_corr``."""
    table = files.table("regression/hyperfit/Hogg.txt")
    rows = {key: table[key] for key in ("x", "y", "x_err", "y_err")} | {"xy_corr": table["corxy"]}
    notes = ["The paper's exercises without outliers use .cut(slice(4, None))."]
    citation = "Hogg, Bovy & Lang 2010 (arXiv:1008.4686), Table 1"
    return Dataset("Hogg, Bovy & Lang", citation, table, rows, notes=notes)


def planck_clusters() -> Dataset:
    """SZ against dynamical mass of 293 clusters, for `zoo.Regression`: ``x, y, x_err, y_err``."""
    table = files.table("regression/roxy/cluster_data.txt")
    table = table[np.isin(table["Flag"], (1, 2)) & (table["Beyond_PSZ2"] == 0)]
    rows = {}
    for axis, name in ("x", "Mdyn1p5"), ("y", "MSZ"):
        rows[axis] = np.log(table[name] * 5 / 3)
        rows[f"{axis}_err"] = table[f"err_{name}"] / table[name]
    notes = ["x and y are ln(mass × 5/3), so the mass bias 1 − b is exp(intercept)."]
    citation = "Bartlett & Desmond 2023 (arXiv:2309.00948), with the data of arXiv:2111.13071"
    return Dataset("Planck cluster masses", citation, table, rows, notes=notes)


def tully_fisher() -> Dataset:
    """M_K against log10 velocity of 55 galaxies, for `zoo.OrthogonalRegression`."""
    table = files.table("regression/hyperfit/TFR.txt")
    names = {"x": "logv", "y": "M_K", "x_err": "logv_err", "y_err": "M_K_err", "weights": "weights"}
    rows = {key: table[name] for key, name in names.items()}
    return Dataset("Tully-Fisher", f"Obreschkow & Meyer 2013, {HYPERFIT}", table, rows)


def fundamental_plane() -> Dataset:
    """log R_e against (log I_e, log σ) of 8,803 galaxies, for `zoo.OrthogonalRegression`."""
    table = files.table("regression/hyperfit/FP6dFGS.txt")
    names = "logIe_J", "logsigma", "logRe_J"
    values = np.column_stack([table[name] for name in names])
    sd = np.column_stack([table[f"{name}_err"] for name in names])
    cov = sd[:, :, None] * [[1, 0, -0.95], [0, 1, 0], [-0.95, 0, 1]] * sd[:, None]
    rows = {"x": values[:, :2], "y": values[:, 2], "cov": cov, "weights": table["weights"]}
    notes = ["cov adds hyper-fit's correlation of −0.95 between the errors of log I_e and log R_e."]
    citation = f"Campbell et al. 2014, {HYPERFIT}"
    return Dataset("6dFGS fundamental plane", citation, table, rows, notes=notes)


def m_sigma() -> Dataset:
    """Black-hole mass against velocity dispersion, with upper limits, for `zoo.Regression`."""
    name = "regression/msigma_upper_limits/BHcompilation_updated.csv"
    table = files.table(name, missing_values=[-1234])
    table = table[table["SELECTED"] == 1]
    upper = np.asarray(table["UPPERLIMIT"] == 1)
    listed = np.asarray(table["DSIG"])
    x_err = np.where(listed > 0.4, 10 ** (listed - table["SIG"]) / np.log(10), listed)
    rows = {
        "x": table["SIG"] - np.log10(200),
        "y": np.where(table["MBH"] == 0, table["DMBH"], table["MBH"]),
        "x_err": x_err,
        "y_err": np.where(upper, 0, table["DMBH"] / table["CONFLEVEL"]),
        "upper": upper,
    }
    notes = [
        "x is log10(σ / 200 km/s) and y is log10 solar masses. Errors are rescaled to 1σ.",
        "Five limits with MBH = 0 are taken from DMBH.",
        "Fourteen values of DSIG over 0.4 are read as log10 of an error in km/s.",
    ]
    return Dataset("M-σ", "Sasseville et al. (arXiv:2411.07242)", table, rows, notes=notes)


def hubble_residuals() -> Dataset:
    """Hubble residual against log10 host mass of 345 SDSS supernovae, for `zoo.Regression`."""
    table = files.table("regression/bmad/HR.csv")
    names = {"x": "LogMass", "y": "HR", "x_err": "e_LogMass", "y_err": "e_HR", "group": "Type"}
    rows = {key: table[name] for key, name in names.items()}
    notes = ["group is P for photometric and S for spectroscopic classification."]
    citation = "Wolf et al. 2016; Hilbe, de Souza & Ishida 2017"
    return Dataset("SDSS Hubble residuals", citation, table, rows, notes=notes)


def globular_clusters() -> Dataset:
    """Globular-cluster numbers against V magnitude of 420 galaxies, for `zoo.Counts`."""
    table = files.table("counts/GCs.csv")
    rows = {"counts": table["N_GC"], "covariates": table["MV_T"]}
    citation = "Harris, Harris & Alessi 2013; de Souza et al. 2015 (arXiv:1506.04792)"
    return Dataset("Globular-cluster counts", citation, table, rows)
