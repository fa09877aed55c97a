"""Programs whose evidence is known. Each entry of KNOWN gives a program, its arguments and ln Z."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from scipy import integrate, stats
from scipy.special import gammaln, logsumexp


def linear(design, y):
    b = sample("b", dist.Normal(0.0, 2.0).expand([design.shape[1]]).to_event())
    sample("y", dist.Normal(design @ b, 0.5), obs=y)


def linear_case(size):
    rng = np.random.default_rng(size)
    design = rng.normal(size=(80, size)) + rng.normal(size=(80, 1))
    y = rng.normal(design @ rng.normal(size=size), 0.5)
    cov = 4 * design @ design.T + 0.25 * np.eye(80)
    return linear, (design, y), stats.multivariate_normal.logpdf(y, cov=cov)


def curved(y):
    a, b = sample("a", dist.Normal()), sample("b", dist.Uniform(-1.0, 6.0))
    sample("y", dist.Normal(b - a**2, 0.2), obs=y)


def curved_density(a):
    return stats.norm.pdf(a) * (stats.norm.cdf(6, a**2, 0.2) - stats.norm.cdf(-1, a**2, 0.2)) / 7


def curved_case():
    return curved, (np.zeros(()),), np.log(integrate.quad(curved_density, -4, 4)[0])


def histogram(counts):
    p = sample("p", dist.Dirichlet(np.ones(len(counts))))
    sample("counts", dist.Multinomial(counts.sum(), p, total_count_max=1), obs=counts)


def histogram_case(bins):
    counts = np.random.default_rng(bins).poisson(np.geomspace(30, 0.2, bins))
    total = counts.sum()
    return histogram, (counts,), gammaln(total + 1) + gammaln(bins) - gammaln(total + bins)


def schools(y, sigma):
    mu, tau = sample("mu", dist.Normal(0.0, 5.0)), sample("tau", dist.HalfCauchy(5.0))
    with numpyro.plate("school", len(y)):
        sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), sigma), obs=y)


def schools_case(noise):
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = noise * np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    tau = np.concatenate([[0], np.geomspace(1e-3, 500, 2000)])
    density = [stats.multivariate_normal.pdf(y, cov=25 + np.diag(sigma**2 + t**2)) for t in tau]
    return schools, (y, sigma), np.log(np.trapezoid(density * stats.halfcauchy.pdf(tau, 0, 5), tau))


def two_modes(centres, widths):
    """30% of the likelihood's mass lies in the first mode, and 70% in the second."""
    x = sample("x", dist.Uniform(-20.0, 20.0).expand([centres.shape[1]]).to_event())
    parts = dist.Normal(centres, widths).log_prob(x).sum(axis=1) + np.log([0.3, 0.7])
    numpyro.factor("shape", jnp.logaddexp(*parts))


def two_modes_case(size):
    centres, widths = np.outer([-6.0, 5.0], np.ones(size)), np.array([[0.25], [0.4]])
    return two_modes, (centres, widths), -size * np.log(40)


def clusters(y, concentration):
    weights = sample("weights", dist.Dirichlet(concentration))
    means = sample("means", dist.Normal(0.0, 10.0).expand(concentration.shape).to_event())
    mixture = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, 0.3))
    sample("y", mixture, obs=y)


def clusters_case(count):
    """Clusters so far apart that only their K! labellings contribute."""
    rng, sizes = np.random.default_rng(count), 10 + 4 * np.arange(count)
    groups = [rng.normal(5.0 * (k - count / 2), 0.3, n) for k, n in enumerate(sizes)]
    log_z = gammaln(count + 1) + gammaln(count) + gammaln(sizes + 1).sum()
    log_z -= gammaln(sizes.sum() + count)
    for y in groups:
        log_z += stats.multivariate_normal.logpdf(y, cov=100 + 0.09 * np.eye(len(y)))
    return clusters, (np.concatenate(groups), np.ones(count)), log_z


def overlapping_case():
    """Two clusters that trade labels at times, summed over every assignment of the points."""
    y, terms = np.array([-0.9, -0.6, -0.5, -0.3, 0.2, 0.4, 0.5, 0.8]), []
    for labels in map(np.array, itertools.product([0, 1], repeat=len(y))):
        cov = 100 * (labels[:, None] == labels) + 0.09 * np.eye(len(y))
        prior = gammaln(labels.sum() + 1) + gammaln(len(y) - labels.sum() + 1) - gammaln(len(y) + 2)
        terms.append(prior + stats.multivariate_normal.logpdf(y, cov=cov))
    return clusters, (y, np.ones(2)), logsumexp(terms)


KNOWN = {
    "linear, 3": lambda: linear_case(3),
    "linear, 50": lambda: linear_case(50),
    "curved and bounded": curved_case,
    "histogram, 50": lambda: histogram_case(50),
    "eight schools": lambda: schools_case(1.0),
    "eight precise schools": lambda: schools_case(0.02),
    "two modes, 2": lambda: two_modes_case(2),
    "two modes, 10": lambda: two_modes_case(10),
    "2 overlapping clusters": overlapping_case,
    "4 clusters": lambda: clusters_case(4),
}
