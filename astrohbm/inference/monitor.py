"""Threads, the progress bar, the clock, the checkpoint and Ctrl-C, shared by a fit's stages."""

import itertools
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from .journal import Journal

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PIECE_SECONDS = 0.2  # compiled code cannot be interrupted, so it runs in pieces about this long


class Monitor:
    """Runs work on threads in short pieces. Use it as a context manager.

    Compiled JAX code releases the GIL, so threads use every core without extra JAX devices,
    whatever was imported first.
    """

    def __init__(
        self,
        max_seconds: float = float("inf"),
        progress: bool | None = False,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.max_seconds = max_seconds
        self.journal = None if checkpoint is None else Journal(checkpoint)
        self._start = time.perf_counter()
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(min(CORES, 8))
        self._bar: Any = None
        self._bar_lock = threading.Lock()
        self._stage = ("", 0)
        self._done = 0
        interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._bar_after = 0.0 if progress else 2.0 if progress is None and interactive else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)
        if self.journal is not None:
            self.journal.close()
        if self._bar is not None:
            self._bar.close()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def out_of_time(self) -> bool:
        return self.seconds > self.max_seconds

    @property
    def complaint(self) -> str:
        return f"The budget of {self.max_seconds:g} s ended. Try a larger max_seconds=."

    def map[T](self, work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Return `work(item)` for every item, computed on all cores."""
        return list(self._pool.map(work, items))

    def batch[T](
        self, label: str, work: Callable[[Any], T], jobs: Iterator[Any], total: int
    ) -> list[T]:
        """Like `map`, with progress. The first job runs alone, and compiles for the rest."""
        self.stage(label, total)
        results: list[T] = []
        for piece in self.pieces(total, 16 * CORES, first=1):
            results += self.map(work, itertools.islice(jobs, piece.stop - piece.start))
        return results

    def stage(self, label: str, total: int) -> None:
        """Start counting towards `total` under a new label."""
        self._stage, self._done = (label, total), 0
        if self._bar is not None:
            self._bar.set_description_str(label, refresh=False)
            self._bar.reset(total or None)

    def pieces(
        self, total: int, largest: int, first: int | None = None, done: int = 0
    ) -> Iterator[slice]:
        """Cut `range(done, total)` into slices of the `largest` size, stopping at Ctrl-C.

        Given a `first` size, later ones adapt so that each takes about `PIECE_SECONDS`.
        """
        size = min(first or largest, largest)
        self._advance(done)
        while done < total:
            if self._stop.is_set():
                raise KeyboardInterrupt
            size = min(size, total - done)
            start = time.perf_counter()
            yield slice(done, done + size)
            done += size
            self._advance(size)
            if first:
                pace = (time.perf_counter() - start) / size
                size = max(1, min(largest, 16 * size, int(PIECE_SECONDS / pace)))

    def _advance(self, count: int) -> None:
        if self._bar_after is None:
            return
        with self._bar_lock:
            self._done += count
            if self._bar is None and self.seconds >= self._bar_after:
                label, total = self._stage
                with warnings.catch_warnings(action="ignore"):  # of a notebook without widgets
                    from tqdm.auto import tqdm
                self._bar = tqdm(desc=label, total=total or None, leave=False, unit="")
            if self._bar is not None:
                self._bar.update(self._done - self._bar.n)
