"""What a block may add to `Marginal`'s contract, for sharper checks. Each part is optional.

`replicate(key, value)`
    Named columns, each as a `Replica`. By default, those of `value` and of `sample`.
`covariates(value)`
    Named quantities that `pointwise` conditions on, in which residuals should have no trend.
`residuals(value)`
    For correlated objects, their `normal.Residuals`, so that several can be held out together;
    or None if they turn out to be independent.
`rounds`
    An attribute that bounds the tries of a rejection sampler, which then gives NaN.
`measure`
    An attribute that names what `log_prob` is a density of, if that is not the observed value.
"""

from typing import Any, NamedTuple


class Replica(NamedTuple):
    """A column of a catalog, a simulation of it, and whether a mismatch can bias the fit.

    `simulated` may instead be a tuple with a method `draw(rng)`, to be finished in NumPy.
    """

    observed: Any
    simulated: Any
    matters: Any = True
