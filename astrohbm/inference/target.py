"""A program's posterior density as a function of one flat vector."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import handlers
from numpyro.distributions import biject_to

from .coordinates import NO_DATA, Centring, Standardise, fit_centring
from .diagnostics import is_reported
from .joint import traced_log_density
from .journal import Entry
from .monitor import CORES, Monitor
from .program import Call, Program

MAX_DETERMINISTIC = 10_000  # larger sites are per-object results, which are not kept per draw
THREADED_WORK = 500_000  # data elements × points below which starting threads costs more


class Target:
    """The log density of `program` in standardised coordinates, evaluated in batches."""

    def __init__(self, program: Program, monitor: Monitor) -> None:
        self.program, self.monitor = program, monitor
        for name in program.names("discrete"):
            raise ValueError(
                f"Site {name!r} is discrete and not observed. Give it obs=, or sum it out, "
                "for example with numpyro.distributions.Mixture."
            )
        self.centring: Centring | None = None
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, site in program.sites.items():
            if site.kind == "latent":
                self.slices[name] = slice(self.size, self.size + math.prod(site.free_shape))
                self.size = self.slices[name].stop
        self.reported = np.ones(self.size, bool)
        self.bounded, self.capped = np.zeros((2, self.size), bool)
        for name, part in self.slices.items():
            self.reported[part] = is_reported(name)
            self.bounded[part] = program.sites[name].bounded
            self.capped[part] = program.sites[name].capped
        self.kept = [
            name
            for name, site in program.sites.items()
            if site.kind == "latent"
            or (site.kind == "deterministic" and site.size <= MAX_DETERMINISTIC)
        ]
        self._batch = max(1, min(512, 2**20 // max(self.size, 1)))
        # Every fit needs both, so they compile side by side.
        self._kernels: dict[tuple[str, bool], Any] = {}
        self._density_kernel()
        self._sites_kernel()

    def evaluate(
        self, call: Call, z: Array, centring: Centring | None, jacobian: bool = True
    ) -> tuple[Array, Any, Any]:
        """Trace the program at `z`. Return its log density, its trace and its priors' frames."""
        take = functools.partial(self._take, (z, centring))
        given, log_jacobian = {}, 0.0
        for name, site in self.program.sites.items():
            if site.support is not None:
                transform, free = biject_to(site.support), take(name, site.free_shape)[0]
                given[name] = transform(free)
                log_jacobian += transform.log_abs_det_jacobian(free, given[name]).sum()
        standardised = Standardise(handlers.substitute(call, given), take)
        total, trace = traced_log_density(standardised)
        if jacobian:
            total = total + log_jacobian + standardised.log_jacobian
        return total, trace, standardised.frames

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density at each row of `points`, with -inf where it is undefined."""
        values = self._over(self._density_kernel(), points, "density", self.centring)
        return np.where(np.isfinite(values), values, -np.inf)

    def gradient(self, points: np.ndarray, centred: bool = True) -> np.ndarray:
        """Return the gradient at each row of `points`, ignoring `centring` unless `centred`."""
        centring = self.centring if centred else None
        kernel = self._looped("gradient", jax.grad, (self.size,), centring)
        return self._over(kernel, points, "gradient", centring)

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return the latent and deterministic sites at each row of `points`."""
        sites = [self.program.sites[name] for name in self.kept]
        edges = 2 * self.size + np.cumsum([0, *(site.size for site in sites)])
        flat = self._sites(points)
        return {
            name: flat[:, start:stop].reshape(len(points), *site.shape).astype(site.dtype)
            for name, site, start, stop in zip(self.kept, sites, edges, edges[1:], strict=False)
        }

    def locate(self, values: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Invert `values`, with NaN outside the support. Also return the density of the values."""
        supports = {name: self.program.sites[name].support for name in self.slices}

        def invert(call: Call, rows: dict[str, Array], centring: Centring | None) -> Array:
            def one(row: dict[str, Array]) -> Array:
                given = {name: row[name] for name in row if supports[name] is not None}
                hinted = handlers.infer_config(
                    handlers.substitute(call, given),
                    lambda site: {"guess": row[site["name"]]} if site["name"] in row else {},
                )
                take = functools.partial(self._take, (np.full(self.size, np.nan), centring))
                standardised = Standardise(hinted, take, guess=True)
                total = traced_log_density(standardised)[0]
                found = {name: biject_to(supports[name]).inv(row[name]) for name in given}
                found |= standardised.coordinates
                return jnp.hstack([*(found[name].ravel() for name in self.slices), total])

            return lax.map(one, rows)

        count, parts = len(values[next(iter(self.slices))]), []
        for piece in self.monitor.pieces(count, 64):
            index = np.minimum(piece.start + np.arange(64), count - 1)
            inputs = {name: values[name][index] for name in self.slices}, self.centring
            parts.append(self.program.compiled("locate", invert, *inputs)(*inputs))
        flat = np.concatenate(parts)[:count]
        return flat[:, :-1], flat[:, -1]

    def frames(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each coordinate's prior location and log scale at each row of `points`."""
        flat = self._sites(points)
        return flat[:, : self.size], flat[:, self.size : 2 * self.size]

    @functools.cached_property
    def dependent(self) -> np.ndarray:
        """Flag coordinates whose prior makes a funnel, or ties a whole plate to one location."""
        loc, log_scale = self.frames(np.sin(np.arange(2.0 * self.size)).reshape(2, -1))
        dependent = log_scale[0] != log_scale[1]
        for part in self.slices.values():
            if part.stop - part.start > 1:
                dependent[part] |= loc[0, part] != loc[1, part]
        return dependent

    def recentre(self, points: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Set `centring` from these `rows` of non-centred draws, and return all of them in it."""
        loc, log_scale = self.frames(points)
        free = loc + np.exp(log_scale) * points
        fitted = fit_centring(free[rows], loc[rows], log_scale[rows])
        self.centring = Centring(*np.where(self.dependent, fitted, [[0.0], [NO_DATA]]))
        loc, log_scale = self.centring.blend(loc, log_scale, np)
        return (free - loc) * np.exp(-log_scale)

    def bendable(self, points: np.ndarray) -> np.ndarray:
        """Flag logarithms. A logit is one only far below its cap, whose tail a bend makes heavy."""
        return self.bounded & ~(self.capped & (points.max(axis=(0, 1)) > 1))

    def guess(self) -> np.ndarray:
        """Return the point where each site takes its own guess, or else its prior's centre."""

        def locate(call: Call) -> Array:
            call = Standardise(call, lambda _, shape: (jnp.zeros(shape), None), guess=True)
            handlers.seed(call, 0)()
            found = (
                call.coordinates.get(n, jnp.zeros(s.stop - s.start)) for n, s in self.slices.items()
            )
            return jnp.hstack([*map(jnp.ravel, found)])

        if not any(site.guessed for site in self.program.sites.values()):
            return np.zeros(self.size)
        return np.asarray(self.program.compiled("guess", locate)())

    def undefined_sites(self, point: np.ndarray) -> list[str]:
        """Name the sites whose log probability at `point` is not finite."""

        def finite(call: Call, z: Array) -> dict[str, Array]:
            trace = self.evaluate(call, z, None)[1]
            samples = (site for site in trace.values() if site["type"] == "sample")
            return {s["name"]: jnp.isfinite(s["fn"].log_prob(s["value"])).all() for s in samples}

        found = self.program.compiled("finite", finite, point)(point)
        return [name for name, ok in found.items() if not ok]

    def entry(self, *inputs: Any) -> Entry:
        """Return the checkpoint's record of a calculation on this program."""
        return Entry(self.monitor.journal, lambda: [self.program.digest, *jax.tree.leaves(inputs)])

    def _take(self, vectors: Any, name: str, shape: tuple[int, ...]) -> Any:
        return jax.tree.map(lambda v: v[self.slices[name]].reshape(shape), vectors)

    def _density_kernel(self) -> Any:
        return self._looped("density", lambda density: density, (), self.centring)

    def _sites_kernel(self) -> Any:
        def sites(call: Call, points: Array, centring: Centring | None) -> Any:
            def one(z: Array) -> Any:
                _, trace, frames = self.evaluate(call, z, centring)
                found = [
                    frames.get(n, np.zeros((2, s.stop - s.start))) for n, s in self.slices.items()
                ]
                parts = [frame[i] for i in (0, 1) for frame in found]
                parts += [trace[name]["value"] for name in self.kept]
                return jnp.hstack(
                    [np.zeros(0), *map(jnp.ravel, parts)]
                )  # one array compiles faster

            return lax.map(one, points)

        return self.program.compiled("sites", sites, self._padded(), self.centring)

    def _sites(self, points: np.ndarray) -> np.ndarray:
        kernel = self._sites_kernel()
        batches = (
            self._padded(points[i : i + self._batch]) for i in range(0, len(points), self._batch)
        )
        return np.concatenate([kernel(batch, self.centring) for batch in batches])[: len(points)]

    def _looped(self, name: str, derive: Any, shape: tuple[int, ...], centring: Any) -> Any:
        # A loop with a run-time length serves every batch size from one compilation. Unlike
        # vmap, it also keeps memory at that of one evaluation.
        def loop(call: Call, points: Array, count: Array, centring: Any) -> Array:
            function = derive(lambda z: self.evaluate(call, z, centring)[0])

            def step(i: Array, out: Array) -> Array:
                value = function(lax.dynamic_index_in_dim(points, i, keepdims=False))
                return lax.dynamic_update_index_in_dim(out, value, i, 0)

            return lax.fori_loop(0, count, step, jnp.zeros((len(points), *shape)))

        if (key := (name, centring is None)) not in self._kernels:
            self._kernels[key] = self.program.compiled(name, loop, self._padded(), 0, centring)
        return lambda points, count: self._kernels[key](points, count, centring)

    def _over(self, kernel: Any, points: np.ndarray, *name: Any) -> np.ndarray:
        first = max(1, THREADED_WORK * 4 // max(self.program.data_size, 1000))

        def share(job: tuple[int, np.ndarray]) -> np.ndarray:
            rows, entry = job[1], self.entry(job, *name)  # numbered, as two shares may be equal
            out = list(entry.earlier)
            for piece in self.monitor.pieces(len(rows), self._batch, first, sum(map(len, out))):
                count = piece.stop - piece.start
                out.append(entry.add(np.asarray(kernel(self._padded(rows[piece]), count))[:count]))
            return np.concatenate(out)

        if len(points) * self.program.data_size < THREADED_WORK:
            return share((0, points))
        shares = np.array_split(points, min(CORES, len(points)))
        return np.concatenate(self.monitor.map(share, enumerate(shares)))

    def _padded(self, points: np.ndarray | None = None) -> np.ndarray:
        batch = np.zeros((self._batch, self.size))
        if points is not None:
            batch[: len(points)] = points
        return batch
