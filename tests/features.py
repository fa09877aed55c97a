"""One small catalog per regression feature, with the model written out in the textbook way.

`Case.measure` and `Case.relation` give densities for explicit true values (x, y), using nothing
from astrohbm. The tests integrate them on a grid, and sample them with NumPyro's own NUTS.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from helpers import LINE, censored, pairs, subset
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm, poisson, t

from astrohbm import zoo
from astrohbm.catalogs import Asymmetric, PoissonErrors
from astrohbm.selection import Threshold

N = 30
PRIORS = {
    "intercept": dist.Normal(1.0, 2.0),
    "slope": dist.Normal(0.0, 2.0),
    "scatter": dist.LogNormal(-0.9, 0.4),
    "x_mean": dist.Normal(0.0, 0.5),
    "x_sd": dist.LogNormal(0.0, 0.3),
}


def line(v, x):
    return v["intercept"] + v["slope"] * x


def normal_x(d, v, x):
    return norm.logpdf(d["x"], x, d["x_err"])


def normal_y(d, v, x, y):
    return norm.logpdf(d["y"], y, d["y_err"])


def normal_scatter(v, x, y, curve):
    return norm.logpdf(y, curve, v["scatter"])


@dataclass
class Case:
    data: dict
    options: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    priors: dict = field(default_factory=dict)
    curve: Callable = line
    scatter: Callable = normal_scatter
    x_like: Callable = normal_x
    y_like: Callable = normal_y
    log_detected: Callable = lambda d, v: 0.0

    def __post_init__(self):
        priors = PRIORS | self.priors
        self.priors = {name: prior for name, prior in priors.items() if prior is not None}
        values = LINE | {"x_mean": 0.0, "x_sd": 1.0} | self.values
        self.values = {name: values[name] for name in self.priors}

    def model(self, priors=None):
        arguments = self.data | {"components": 1} | self.options
        return zoo.Regression(**arguments, priors=priors or self.priors)

    def relation(self, v, x, y):
        return norm.logpdf(x, v["x_mean"], v["x_sd"]) + self.scatter(v, x, y, self.curve(v, x))

    def measure(self, d, v, x, y):
        return self.x_like(d, v, x) + self.y_like(d, v, x, y) - self.log_detected(d, v)


def limited(value, true, err, upper, lower):
    bounded = norm.logcdf(jnp.where(upper, 1, -1) * (value - true) / err)
    return jnp.where(upper | lower, bounded, norm.logpdf(value, true, err))


def split_normal(value, true, low, high):
    z = (true - value) / jnp.where(true > value, high, low)
    return norm.logpdf(z) - jnp.log((low + high) / 2)


def correlated_y(d, v, x, y):
    mean = y + 0.9 * d["y_err"] * (d["x"] - x) / d["x_err"]
    return limited(d["y"], mean, d["y_err"] * np.sqrt(1 - 0.81), d["upper"], False)


def y_detected(d, v, softness=0.0):
    variance = (v["slope"] * v["x_sd"]) ** 2 + v["scatter"] ** 2 + d["y_err"] ** 2 + softness**2
    return norm.logcdf((line(v, v["x_mean"]) - 0.5) / jnp.sqrt(variance))


def both_detected(d, v, curve=line):
    """P(measured x < 1 and measured y > 0.5), on a grid over the true x."""
    u = np.linspace(-6, 6, 121).reshape(-1, *[1] * np.ndim(d["x"]))
    x = v["x_mean"] + v["x_sd"] * u
    y_kept = norm.logcdf((curve(v, x) - 0.5) / jnp.hypot(v["scatter"], d["y_err"]))
    return logsumexp(norm.logpdf(u) + norm.logcdf((1 - x) / d["x_err"]) + y_kept, 0) + np.log(0.1)


def stray_or_not(v, x, y, curve):
    stray = jnp.log(v["outlier_fraction"]) + norm.logpdf(y, v["outlier_mean"], v["outlier_sd"])
    return jnp.logaddexp(stray, jnp.log1p(-v["outlier_fraction"]) + normal_scatter(v, x, y, curve))


def measured_background(d, v, x):
    """Counts and off counts, with the background integrated on a grid."""
    b = np.linspace(0.25, 29.75, 60).reshape(-1, *[1] * np.ndim(x + d["x"]))
    shape = (v["background_mean"] / v["background_sd"]) ** 2
    prior = dist.Gamma(shape, shape / v["background_mean"]).log_prob(b) + np.log(0.5)
    return logsumexp(
        prior + poisson.logpmf(d["x"], 10**x + b) + poisson.logpmf(jnp.take(OFF, d["row"]), 2 * b),
        0,
    )


def broken(v, x):
    return v["y_break"] + jnp.where(x < v["x_break"], v["slope_low"], v["slope_high"]) * (
        x - v["x_break"]
    )


def saturating(x, top, rate=1.0):
    return top * jnp.tanh(rate * x)


def kept(data, rows):
    return subset(data, np.flatnonzero(rows)[:N])


rng = np.random.default_rng(0)
PLAIN, PARENT = pairs(N), pairs(5 * N, seed=1)
SHIFTED = PLAIN | {"y": PLAIN["y"] + 3.0 * (np.arange(N) % 10 == 0)}
X_LIMITS = censored(PLAIN, 0.3) | {"x": np.clip(PLAIN["x"], -0.6, 1.2)}
X_LIMITS |= {"x_upper": PLAIN["x"] < -0.6, "x_lower": PLAIN["x"] > 1.2}
DEX = rng.normal(0, 0.4, N)
LINEAR = {
    "x": rng.normal(10**DEX, 0.3),
    "y": rng.normal(10 ** rng.normal(0.3 + 1.5 * DEX, 0.2), 1.5),
    "x_err": np.full(N, 0.3),
    "y_err": np.full(N, 1.5),
}
BACKGROUND = rng.gamma(9, 1, N)
OFF = rng.poisson(2 * BACKGROUND)
RICHNESS = {"x": rng.poisson(10 ** (1 + DEX) + BACKGROUND), "y": rng.normal(1.8 + 0.8 * DEX, 0.5)}
RICHNESS |= {"y_err": np.full(N, 0.3)}
NO_LINE = {"intercept": None, "slope": None}
IN_DEX = {"x_sd": dist.LogNormal(-0.9, 0.2)}
IN_COUNTS = {"values": {"x_mean": 1.0, "x_sd": 0.4, "background_mean": 9.0, "background_sd": 3.0}}
COUNT_PRIORS = IN_DEX | {"x_mean": dist.Normal(1.0, 0.3)}

CASES = {
    "plain": Case(PLAIN),
    "correlated errors with limits": Case(censored(PLAIN), {"xy_corr": 0.9}, y_like=correlated_y),
    "limits on y": Case(
        PLAIN
        | {"y": np.clip(PLAIN["y"], 0.7, 2), "upper": PLAIN["y"] < 0.7, "lower": PLAIN["y"] > 2},
        y_like=lambda d, v, x, y: limited(d["y"], y, d["y_err"], d["upper"], d["lower"]),
    ),
    "limits on x and y": Case(
        X_LIMITS,
        x_like=lambda d, v, x: limited(d["x"], x, d["x_err"], d["x_upper"], d["x_lower"]),
        y_like=lambda d, v, x, y: limited(d["y"], y, d["y_err"], d["upper"], False),
    ),
    "outliers": Case(
        SHIFTED,
        {"outliers": True},
        {"outlier_fraction": 0.1, "outlier_mean": 2.0, "outlier_sd": 1.5},
        {
            "outlier_fraction": dist.Beta(2.0, 12.0),
            "outlier_mean": dist.Normal(2.0, 0.5),
            "outlier_sd": dist.LogNormal(0.5, 0.2),
        },
        scatter=stray_or_not,
    ),
    "student t": Case(
        SHIFTED,
        {"student_t": True},
        {"dof": 3.0},
        {"dof": dist.LogNormal(1.2, 0.3)},
        scatter=lambda v, x, y, curve: t.logpdf(y, v["dof"], curve, v["scatter"]),
    ),
    "selection on y": Case(
        kept(PARENT, PARENT["y"] > 0.5), {"y_selection": Threshold(0.5)}, log_detected=y_detected
    ),
    "soft selection on y": Case(
        kept(PARENT, rng.normal(PARENT["y"], 0.4) > 0.5),
        {"y_selection": Threshold(0.5, softness=0.4)},
        log_detected=lambda d, v: y_detected(d, v, 0.4) - norm.logcdf((d["y"] - 0.5) / 0.4),
    ),
    "selection on x with limits on y": Case(
        censored(kept(PARENT, PARENT["x"] < 1), 0.3),
        {"x_selection": Threshold(1.0, keep="below")},
        y_like=lambda d, v, x, y: limited(d["y"], y, d["y_err"], d["upper"], False),
        log_detected=lambda d, v: norm.logcdf((1 - v["x_mean"]) / jnp.hypot(v["x_sd"], d["x_err"])),
    ),
    "selection on both": Case(
        kept(PARENT, (PARENT["x"] < 1) & (PARENT["y"] > 0.5)),
        {"x_selection": Threshold(1.0, keep="below"), "y_selection": Threshold(0.5)},
        log_detected=both_detected,
    ),
    "polynomial": Case(
        pairs(N, curve=lambda x: 0.5 * x**2),
        {"curve": zoo.curves.Polynomial(2)},
        {"c0": 0.0, "c1": 0.0, "c2": 0.5},
        NO_LINE | dict.fromkeys(["c0", "c1", "c2"], dist.Normal(0.0, 0.5)),
        curve=lambda v, x: v["c0"] + v["c1"] * x + v["c2"] * x**2,
    ),
    "broken line": Case(
        pairs(N, curve=abs),
        {"curve": zoo.curves.BrokenLine()},
        {"x_break": 0.0, "y_break": 0.0, "slope_low": -1.0, "slope_high": 1.0},
        NO_LINE
        | dict.fromkeys(["x_break", "y_break"], dist.Normal(0.0, 0.3))
        | dict.fromkeys(["slope_low", "slope_high"], dist.Normal(0.0, 1.0)),
        curve=broken,
    ),
    "custom curve with limits": Case(
        censored(pairs(N, curve=lambda x: 2 * np.tanh(x)), -1.0),
        {"curve": saturating},
        {"top": 2.0},
        NO_LINE | {"top": dist.Normal(2.0, 1.0)},
        curve=lambda v, x: v["top"] * jnp.tanh(x),
        y_like=lambda d, v, x, y: limited(d["y"], y, d["y_err"], d["upper"], False),
    ),
    "power law with linear errors": Case(
        LINEAR,
        {"curve": zoo.curves.PowerLaw()},
        {"log10_amplitude": 0.3, "index": 1.5, "scatter": 0.2, "x_sd": 0.4},
        NO_LINE
        | IN_DEX
        | {"log10_amplitude": dist.Normal(0.0, 1.0), "index": dist.Normal(1.0, 1.0)}
        | {"scatter": dist.LogNormal(-1.6, 0.3)},
        curve=lambda v, x: v["log10_amplitude"] + v["index"] * x,
        x_like=lambda d, v, x: norm.logpdf(d["x"], 10**x, d["x_err"]),
        y_like=lambda d, v, x, y: norm.logpdf(d["y"], 10**y, d["y_err"]),
    ),
    "asymmetric errors": Case(
        PLAIN,
        {"x_err": Asymmetric(0.5, 0.25), "y_err": Asymmetric(0.2, 0.6)},
        x_like=lambda d, v, x: split_normal(d["x"], x, 0.5, 0.25),
        y_like=lambda d, v, x, y: split_normal(d["y"], y, 0.2, 0.6),
    ),
    "counts over a known background": Case(
        RICHNESS,
        {"x_err": PoissonErrors(BACKGROUND)},
        priors=COUNT_PRIORS,
        x_like=lambda d, v, x: poisson.logpmf(d["x"], 10**x + jnp.take(BACKGROUND, d["row"])),
        **IN_COUNTS,
    ),
    "counts over a measured background": Case(
        RICHNESS,
        {"x_err": PoissonErrors(off_counts=OFF, off_ratio=2)},
        priors=COUNT_PRIORS
        | {"background_mean": dist.LogNormal(2.2, 0.2), "background_sd": dist.LogNormal(1.0, 0.2)},
        x_like=measured_background,
        **IN_COUNTS,
    ),
    "scatter that changes with x": Case(
        PLAIN,
        {"scatter_trend": True},
        {"scatter_slope": 0.2},
        {"scatter_slope": dist.Normal(0.0, 0.2)},
        scatter=lambda v, x, y, curve: norm.logpdf(
            y, curve, v["scatter"] * jnp.exp(v["scatter_slope"] * (x - PLAIN["x"].mean()))
        ),
    ),
}
