"""A NumPyro program bound to its arguments, compiled with the data as inputs."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import log_density

from .._version import __version__
from .arguments import PlainObservations, prepare
from .cache import TRACING, compile_for, cost, fingerprint, remembered
from .coordinates import Standardise, innermost, is_proper
from .devices import Placement
from .journal import digest

Call = Callable[[], Any]


class Site(NamedTuple):
    """What is known of a sample or deterministic site before anything is computed."""

    kind: str  # "latent", "discrete" (and latent), "observed", "deterministic" or "param"
    shape: tuple[int, ...]
    dtype: Any
    plates: dict[int, str]  # axis -> plate name
    family: type | None
    exact: bool = True  # False where the distribution says that its density is approximate
    objects: int = 0  # the length of an observed site's first axis, if its entries are independent
    free_shape: tuple[int, ...] = ()  # of a latent site's unconstrained coordinates
    bounded: bool = False  # from below, so that its coordinate ends in a logarithm
    guessed: bool = False  # it offers a starting value
    support: Any = None  # only for latent sites inside control flow, which handlers cannot reach
    proper: bool = True  # False for a latent site whose prior does not integrate to 1
    at_peak: bool = False  # the program has searched for modes itself, and its guess is the best
    capped: bool = False  # bounded from above too

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Program:
    """`function(*args, **kwargs)`, ready to be compiled into any calculation.

    Parameters
    ----------
    function : callable
        A NumPyro program. If it is a pytree whose `pure` attribute is true, its structure
        identifies its code. Any other is traced afresh, since it may read a global that has
        changed since the last fit.
    handler : hashable callable, optional
        Wraps the bound program.
    like : Program, optional
        The same code on other data, which need not be traced again if their shapes agree.
    placement : type
        How the data are held on the devices.

    Attributes
    ----------
    key : hashable
        Changes whenever the compiled code would.
    work, width : int
        The cost of one evaluation in additions, and the size of its largest step.
    separable : bool or None
        Whether each object's ln L is the same among any others, once that has been tested.
    """

    separable: bool | None = None

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
        handler: Callable[[Call], Call] | None = None,
        like: "Program | None" = None,
        placement: type[Placement] = Placement,
    ) -> None:
        if not jax.config.values["jax_enable_x64"]:
            raise RuntimeError("astrohbm needs JAX's 64-bit mode, and something has turned it off.")
        self.function = function
        self.args, self.kwargs = prepare(args, dict(kwargs or {}))
        self.handler = handler
        self._leaves, self._structure = jax.tree.flatten((function, self.args, self.kwargs))
        self._inputs = [i for i, leaf in enumerate(self._leaves) if _is_data(leaf)]
        self.data = placement([self._leaves[i] for i in self._inputs])
        self.data_size: int = sum(np.size(self._leaves[i]) for i in self._inputs)
        self.key: Hashable
        self.sites: dict[str, Site]
        self.work: int
        self.width: int
        if like is not None and like._layout == self._layout:
            self.key, self.sites = like.key, like.sites
            self.work, self.width = like.work, like.width
        else:
            try:
                self._identify()
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                # The program applies NumPy or `if` to its data, which must then be constants.
                self._inputs, self.data = [], placement([])
                self._identify()
        self.data.put(self.work)

    @functools.cached_property
    def digest(self) -> bytes:
        """Identifies the code and the data, in any process."""
        code = fingerprint(self._survey()[-1].jaxpr), __version__, jax.__version__
        return digest([*code, repr(self.data.key), *(self._leaves[i] for i in self._inputs)])

    def compiled(self, name: Hashable, build: Callable[..., Any], *example: Any) -> Any:
        """Return `build(call, *arguments)` compiled, as a function of the arguments alone.

        `call()` runs the program. `name` must identify `build` and whatever it closes over.
        """
        leaves, structure = jax.tree.flatten(example)
        key = (self.key, name, structure, tuple(np.shape(leaf) for leaf in leaves))
        device, inputs = self.data.devices[0], (self.data.arrays, *example)
        executable = remembered(key, lambda: compile_for(device, self.traceable(build), *inputs))
        return lambda *arguments: self.data.call(executable.result(), *arguments)

    def traceable(self, build: Callable[..., Any]) -> Callable[..., Any]:
        """Return what `compiled` compiles: a function of `data.arrays` and the arguments."""
        return self.data.restore(lambda data, *arguments: build(self._bind(data), *arguments))

    def on(self, *args: Any, **kwargs: Any) -> "Program":
        """Return the same function bound to other arguments."""
        return self.rebound((self.function, args, kwargs))

    @property
    def call(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        return self.function, self.args, self.kwargs

    def rebound(self, call: Any, **options: Any) -> "Program":
        """Return the program of another `call`, under the same handler unless one is given."""
        return Program(*call, **{"handler": self.handler, **options})

    def names(self, kind: str) -> list[str]:
        return [name for name, site in self.sites.items() if site.kind == kind]

    def replay(
        self,
        name: Hashable,
        extract: Callable[..., Any],
        draws: Mapping[str, np.ndarray],
        batch: int,
        *inputs: Any,
    ) -> Any:
        """Return `extract(trace, *inputs)` at each draw of the latent sites, stacked in NumPy.

        Every array in `draws` has the draws on its first axis; there must be at least one array.
        `name` must identify `extract`. Compiled code takes `batch` draws at a time.
        """

        def over(call: Call, latents: dict[str, Any], index: Any, *inputs: Any) -> Any:
            def one(row: Any) -> Any:
                return extract(trace_at(call, row[0]), *inputs)

            return jax.lax.map(one, (latents, index))

        count, parts = len(next(iter(draws.values()))), []
        for start in range(0, count, batch):
            index = np.minimum(np.arange(start, start + batch), count - 1)
            latents = {site: draws[site][index] for site in self.names("latent")}
            out = self.compiled(name, over, latents, index, *inputs)(latents, index, *inputs)
            parts.append(jax.tree.map(np.asarray, out))
        if len(parts) == 1:
            return jax.tree.map(lambda part: part[:count], parts[0])
        return jax.tree.map(lambda *part: np.concatenate(part)[:count], *parts)

    def shapes(self, name: Hashable, extract: Callable[..., Any], draws: Mapping[str, Any]) -> Any:
        """Return the shapes of what `replay` gives for one draw, computing nothing."""
        latents = {site: draws[site][0] for site in self.names("latent")}

        def found() -> Any:
            with TRACING:
                return jax.eval_shape(
                    lambda d, v: extract(trace_at(self._bind(d), v)), self.data.types, latents
                )

        return remembered((self.key, "shapes", name), found)

    def _bind(self, data: list[Any]) -> Call:
        leaves = list(self._leaves)
        for i, array in zip(self._inputs, data, strict=True):
            leaves[i] = array
        function, args, kwargs = jax.tree.unflatten(self._structure, leaves)
        call = PlainObservations(functools.partial(function, *args, **kwargs))
        return self.handler(call) if self.handler else call

    @property
    def _layout(self) -> Hashable:
        return self._structure, self.data.key, self.handler

    def _identify(self) -> None:
        """Find the sites, and a key that changes whenever the compiled code would."""
        if getattr(self.function, "pure", False) and len(self._inputs) == len(self._leaves):
            self.key = self._layout
            self.sites, self.work, self.width = remembered(self.key, lambda: self._survey()[:3])
        else:
            self.sites, self.work, self.width, traced = self._survey()
            self.key = (fingerprint(traced.jaxpr), tuple(self.sites), self.data.key, self.handler)

    def _survey(self) -> tuple[dict[str, Site], int, int, Any]:
        sites: dict[str, Site] = {}

        def survey(data: list[Any]) -> Any:
            call = Standardise(self._bind(data), lambda _, shape: (jnp.zeros(shape), None))
            total, trace = log_density(handlers.seed(call, 0), (), {}, {})
            for name, site in trace.items():
                if site["type"] == "param":
                    sites[name] = Site("param", (), float, {}, None)
                elif site["type"] in ("sample", "deterministic"):
                    sites[name] = _describe(site, reached=name in call.frames)
            return total, call.log_jacobian, [trace[name]["value"] for name in sites]

        with TRACING:
            traced = jax.jit(survey, keep_unused=True).trace(self.data.types)
        return sites, *cost(traced.jaxpr), traced


def trace_at(call: Call, latents: Mapping[str, Any]) -> dict[str, Any]:
    return handlers.trace(handlers.substitute(call, dict(latents))).get_trace()


def _is_data(leaf: Any) -> bool:
    """Whether `leaf` is numeric data, rather than a size, flag or label that shapes the code."""
    return isinstance(leaf, np.ndarray | np.floating | jax.Array) and leaf.dtype.kind in "biuf"


def _describe(site: dict[str, Any], reached: bool) -> Site:
    value = jnp.asarray(site["value"])
    shape, dtype = value.shape, value.dtype
    if site["type"] == "deterministic":
        stack = site.get("cond_indep_stack", [])
        plates = {f.dim: f.name for f in stack if shape[f.dim :][:1] == (f.size,)}
        return Site("deterministic", shape, dtype, plates if len(shape) == len(stack) else {}, None)
    fn = site["fn"]
    family = type(innermost(fn))
    plates = {frame.dim - fn.event_dim: frame.name for frame in site["cond_indep_stack"]}
    if site["is_observed"]:
        batch = np.broadcast_shapes(fn.batch_shape, shape[: len(shape) - fn.event_dim])
        exact = getattr(innermost(fn), "exact", True)
        return Site("observed", shape, dtype, plates, family, exact, batch[0] if batch else 0)
    if fn.support.is_discrete:
        return Site("discrete", shape, dtype, plates, family)
    free_shape = biject_to(fn.support).inverse_shape(shape)
    base = getattr(fn.support, "base_constraint", fn.support)
    bounded, capped = hasattr(base, "lower_bound"), hasattr(base, "upper_bound")
    guessed = "guess" in site["infer"]
    support = None if reached else fn.support
    proper = is_proper(innermost(fn) if site["name"].endswith("_unobserved") else fn)
    free = free_shape, bounded, guessed, support, proper, site["infer"].get("at_peak", False)
    return Site("latent", shape, dtype, plates, family, True, 0, *free, capped)
