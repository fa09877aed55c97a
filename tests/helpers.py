"""Simulators and checks that several test files share."""

import contextlib
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy.stats import norm

ROOT = Path(__file__).parent.parent
BATTERY_SIZE = 150
LINE = {"intercept": 1.0, "slope": 0.8, "scatter": 0.4}


def pairs(n, seed=0, *, x_err=0.4, y_err=0.3, scatter=0.4, skewed=False, curve=None):
    """Simulate about LINE, with true x of mean 0 and sd 1 and errors that vary by ±30%."""
    rng = np.random.default_rng(seed)
    true = (rng.gamma(2, 1, n) - 2) / np.sqrt(2) if skewed else rng.normal(size=n)
    x_err, y_err = x_err * rng.uniform(0.7, 1.3, n), y_err * rng.uniform(0.7, 1.3, n)
    mean = curve(true) if curve else LINE["intercept"] + LINE["slope"] * true
    y = rng.normal(rng.normal(mean, scatter), y_err)
    return {"x": rng.normal(true, x_err), "y": y, "x_err": x_err, "y_err": y_err}


def censored(data, limit=None):
    """Turn every y below `limit`, by default the median, into an upper limit there."""
    limit = np.median(data["y"]) if limit is None else limit
    return data | {"y": np.maximum(data["y"], limit), "upper": data["y"] < limit}


def subset(data, rows):
    return {name: column[rows] for name, column in data.items()}


def sources(n, seed=0, *, mean=100.0, sd=30.0):
    """Return true fluxes, exposures that span a factor of 16, and counts."""
    rng = np.random.default_rng(seed)
    flux = rng.gamma((mean / sd) ** 2, sd**2 / mean, n)
    exposure = np.geomspace(0.025, 0.4, n)
    return flux, exposure, rng.poisson(flux * exposure)


def object_log_probs(model, values, level=0, *args):
    """Return a model's log likelihood per object at the given parameter values."""

    def evaluate(values):
        *_, site = handlers.trace(handlers.substitute(model, values)).get_trace(*args).values()
        site["fn"].level = level
        return site["fn"].log_prob(site["value"])

    return np.asarray(jax.jit(evaluate)(values))


def latent_draws(program, start):
    """Sample a textbook model with NumPyro alone. Draws have shape (1, draw, ...)."""
    kernel = NUTS(program, target_accept_prob=0.9, init_strategy=init_to_value(values=start))
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=8000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return jax.device_get(mcmc.get_samples(group_by_chain=True))


def assert_same_posterior(fit, draws, slack=0.0):
    """Five quantiles of each parameter must agree to 4 Monte Carlo errors, plus `slack` sd."""
    assert fit.converged, fit.problems
    shared = [name for name in fit if name in draws]
    assert len(shared) >= 3
    probs = np.array([0.025, 0.16, 0.5, 0.84, 0.975])[:, None]
    for name in shared:
        ours, theirs = (v.reshape(len(v), -1) for v in (fit[name], draws[name][0]))
        ess = 1 / (1 / np.minimum(effective_sample_size(theirs[None]), 4000) + 1 / 2000)
        below = np.mean(theirs[:, None] < np.quantile(ours, probs[:, 0], axis=0), axis=0)
        allowed = 4 * np.sqrt(probs * (1 - probs) / ess) + slack * norm.pdf(norm.ppf(probs))
        assert np.all(np.abs(below - probs) < allowed), (name, below.ravel())


def assert_quantiles(draws, cdf, ess, probs=(0.005, 0.05, 0.5, 0.95, 0.995)):
    """The exact CDF at the draws' quantiles must match to 4 Monte Carlo errors."""
    probs = np.array(probs)
    error = np.abs(cdf(np.quantile(draws, probs)) - probs) / np.sqrt(probs * (1 - probs) / ess)
    assert error.max() < 4, error


def grid_cdf(grid, density):
    steps = (density[1:] + density[:-1]) * np.diff(grid)
    return lambda x: np.interp(x, grid, np.concatenate([[0], np.cumsum(steps)]) / steps.sum())


def assert_covers(ranks):
    """Intervals cover if they do so within 3 binomial errors. A rank is P(draw < truth)."""
    for prob in (0.683, 0.95):
        covered = np.mean(np.abs(np.asarray(ranks) - 0.5) < prob / 2)
        assert abs(covered - prob) < 3 * np.sqrt(prob * (1 - prob) / len(ranks)), (prob, covered)


@contextlib.contextmanager
def compilations():
    """Collect one entry per function that JAX lowers for compilation."""
    events = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def run_python(code, *args, cwd=None):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def flux_limited(n, seed=0, *, index=-2.5, low=1.0, high=1e3, limit=3.0, err=(1.0, 1.0)):
    """Return n detections of a power law: true and measured flux, error, and the number drawn.

    Errors are log-uniform over `err`, and the threshold is `limit` times each error.
    """
    rng, found, drawn = np.random.default_rng(seed), np.empty((4, 0)), 0
    while found.shape[1] < n:
        size, power = min(20 * n, 10**6), index + 1
        true = rng.uniform(high**power, low**power, size) ** (1 / power)
        sd = err[0] * (err[1] / err[0]) ** rng.random(size)
        value = rng.normal(true, sd)
        rows = np.array([true, value, sd, drawn + 1 + np.arange(size)])
        found, drawn = np.hstack([found, rows[:, value > limit * sd]]), drawn + size
    return *found[:3, :n], found[3, n - 1]


def redshifts(n, seed):
    """Photo-z likelihoods of a two-peaked n(z), a tenth of them with an alias."""
    rng, grid = np.random.default_rng(seed), np.linspace(0, 2, 101)
    edges, shares = np.linspace(0, 2, 11), np.array([3, 12, 30, 8, 3, 5, 24, 9, 4, 2]) / 100
    true = edges[rng.choice(10, n, p=shares)] + rng.uniform(0, 0.2, n)
    measured = rng.normal(true + 0.6 * (rng.random(n) < 0.1), 0.15)[:, None]
    curves = 0.9 * norm.pdf(measured, grid, 0.15) + 0.1 * norm.pdf(measured, grid + 0.6, 0.15)
    return grid, curves, edges, shares
