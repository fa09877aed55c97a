"""Template: the regression as textbooks write it, with a parameter for each true value.

It is slower than the form in `regression.py`, and suits up to a few thousand objects. Use it for
what cannot be integrated out: any NumPyro distribution may stand in any line.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import astrohbm as ahb


def model(x_err, y_err, x=None, y=None) -> None:
    # PRIORS
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 20.0))
    slope = numpyro.sample("slope", dist.Cauchy(0.0, 5.0))
    scatter = numpyro.sample("scatter", dist.HalfNormal(3.0))
    x_mean = numpyro.sample("x_mean", dist.Normal(0.0, 20.0))
    x_sd = numpyro.sample("x_sd", dist.Gamma(2.0, 1.0))

    with numpyro.plate("object", len(x_err)):
        # POPULATION. Write it centred like this; the sampler reparameterises it.
        true_x = numpyro.sample("true_x", dist.Normal(x_mean, x_sd))
        true_y = numpyro.sample("true_y", dist.Normal(intercept + slope * true_x, scatter))

        # MEASUREMENT. For heavy-tailed errors, try dist.StudentT(4, true_y, y_err).
        numpyro.sample("x", dist.Normal(true_x, x_err), obs=x)
        numpyro.sample("y", dist.Normal(true_y, y_err), obs=y)


def main() -> None:
    # DATA. From a file: table = ahb.read_table(path), then x = table["x"], and so on.
    rng = np.random.default_rng(1)
    true_x = rng.normal(0.0, 1.0, 50)
    x_err, y_err = rng.uniform(0.2, 0.5, (2, 50))
    x = rng.normal(true_x, x_err)
    y = rng.normal(1.0 + 2.0 * true_x + rng.normal(0.0, 1.5, 50), y_err)

    fit = ahb.fit(model, x_err, y_err, x, y, seed=0)
    members = fit.members()
    print(fit)
    print(members[:5])

    figure, ax = plt.subplots(layout="constrained")
    ax.plot([x, members["true_x_mean"]], [y, members["true_y_mean"]], color="0.7", lw=1)
    ax.plot(x, y, "x", color="0.4", label="measured")
    ax.plot(members["true_x_mean"], members["true_y_mean"], ".", label="posterior")
    ax.set(xlabel="x", ylabel="y")
    ax.legend()
    figure.savefig("latent_regression.png")


if __name__ == "__main__":
    main()
