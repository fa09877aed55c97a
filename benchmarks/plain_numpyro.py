"""The same models as an experienced NumPyro user would write them, latent and integrated out."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln, log_ndtr, logsumexp
from numpyro import deterministic, factor, sample
from numpyro.infer import MCMC, NUTS, init_to_value

numpyro.enable_x64()
numpyro.set_host_device_count(2)
numpyro.enable_validation(False)

# Chains start at the truth, which a real user would not know.
START = {"intercept": 1.0, "slope": 0.8, "scatter": 0.5, "x_mean": 0.0, "x_sd": 1.0}
START |= {"flux_mean": 100.0, "flux_sd": 30.0}
START |= {"means": np.array([-0.7, 0.2, 1.6]), "sds": np.array([0.4, 0.6, 1.1])}
START |= {"weights": np.array([0.45, 0.4, 0.15])}
WARM_UP = 300
# The options that astrohbm compiles with. They make this rival faster too.
XLA_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_experimental_ynn_fusion_type": ""}


def line():
    intercept, slope = sample("intercept", dist.Normal(1, 10)), sample("slope", dist.Cauchy(0, 2.5))
    return intercept, slope, sample("scatter", dist.HalfNormal(3))


def regression(latent, x, y, x_err, y_err):
    intercept, slope, scatter = line()
    mean, sd = sample("x_mean", dist.Normal(0, 3)), sample("x_sd", dist.Gamma(2, 1))
    if latent:
        true = sample("true", dist.Normal(mean, sd).expand(x.shape))
        sample("x", dist.Normal(true, x_err), obs=x)
        sample("y", dist.Normal(intercept + slope * true, jnp.sqrt(scatter**2 + y_err**2)), obs=y)
        return
    xx, xy = sd**2 + x_err**2, slope * sd**2
    yy, dx, dy = slope * xy + scatter**2 + y_err**2, x - mean, y - intercept - slope * mean
    det = xx * yy - xy**2
    factor(
        "data", -0.5 * jnp.sum(jnp.log(det) + (dx**2 * yy - 2 * dx * dy * xy + dy**2 * xx) / det)
    )


def limits(latent, x, y, x_err, y_err, upper):
    intercept, slope, scatter = line()
    # Priors centred on separate components stop label switching, as ours do.
    weights = sample("weights", dist.Dirichlet(10 * START["weights"]))
    means = sample("means", dist.Normal(START["means"], 0.5))
    sds = sample("sds", dist.LogNormal(np.log(START["sds"]), 0.4))
    mean = deterministic("x_mean", weights @ means)
    deterministic("x_sd", jnp.sqrt(weights @ (sds**2 + (means - mean) ** 2)))

    def log_y(centre, variance):
        z = (y - centre) / jnp.sqrt(variance)
        return jnp.where(upper, log_ndtr(z), -0.5 * (z**2 + jnp.log(variance)))

    if latent:
        mixture = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sds))
        true = sample("true", mixture.expand(x.shape))
        sample("x", dist.Normal(true, x_err), obs=x)
        factor("y", log_y(intercept + slope * true, scatter**2 + y_err**2).sum())
        return
    weights, means, variances = weights[:, None], means[:, None], sds[:, None] ** 2
    total = variances + x_err**2
    log_x = jnp.log(weights) - 0.5 * ((x - means) ** 2 / total + jnp.log(total))
    centre = intercept + slope * (means + variances / total * (x - means))
    variance = scatter**2 + y_err**2 + slope**2 * variances * x_err**2 / total
    factor("data", logsumexp(log_x + log_y(centre, variance), axis=0).sum())


def counts(latent, counts, exposure):
    mean = sample("flux_mean", dist.HalfCauchy(300))
    shape = (mean / sample("flux_sd", dist.HalfNormal(3 * mean))) ** 2
    if latent:
        flux = sample("true", dist.Gamma(shape, shape / mean).expand(counts.shape))
        factor("data", jnp.sum(counts * jnp.log(flux) - flux * exposure))
        return
    odds = mean * exposure / shape
    terms = gammaln(counts + shape) + counts * jnp.log(odds) - (counts + shape) * jnp.log1p(odds)
    factor("data", terms.sum() - len(counts) * gammaln(shape))


def sampler(problem, latent, draws, chains):
    def model(data):
        {"regression": regression, "limits": limits, "counts": counts}[problem](latent, **data)

    kernel = NUTS(model, dense_mass=not latent, init_strategy=init_to_value(values=START))
    return MCMC(
        kernel, num_warmup=WARM_UP, num_samples=draws, num_chains=chains, progress_bar=False
    )


def documented(problem, latent, draws):
    """`MCMC.run` with two parallel chains. It compiles again for every catalog."""
    mcmc = sampler(problem, latent, draws, 2)

    def fit(data, seed):
        mcmc.run(jax.random.key(seed), jax.device_put(data))
        return jax.device_get(mcmc.get_samples(group_by_chain=True))

    return fit


def jitted(problem, latent, draws):
    """A whole chain inside one `jax.jit`, on two threads. It compiles once for all catalogs."""

    @functools.partial(jax.jit, compiler_options=XLA_OPTIONS)
    def chain(data, seed):
        mcmc = sampler(problem, latent, draws, 1)
        mcmc.run(jax.random.key(seed), data)
        return {name: v for name, v in mcmc.get_samples().items() if name != "true"}

    def fit(data, seed):
        data = jax.device_put(data)
        compiled = chain.lower(data, seed).compile()
        with ThreadPoolExecutor(2) as pool:
            runs = list(pool.map(lambda i: jax.device_get(compiled(data, 2 * seed + i)), (0, 1)))
        return {name: np.stack([run[name] for run in runs]) for name in runs[0]}

    return fit
