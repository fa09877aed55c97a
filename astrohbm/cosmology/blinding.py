"""Blinding: hidden changes of the cosmological parameters, by which the data are moved."""

import hashlib
from collections.abc import Iterable

REACH = {"H0": 5.0, "Om0": 0.08, "Ode0": 0.15, "w0": 0.25, "wa": 0.6}


def hidden_shifts(phrase: str, names: Iterable[str]) -> dict[str, float]:
    """Return a shift of each named parameter, uniform within its `REACH` and set by `phrase`."""
    if not isinstance(phrase, str) or not phrase.strip():
        raise TypeError(
            "blind= takes a phrase of your choosing, so that every variant of one analysis gets "
            "the same hidden shift."
        )

    def uniform(name: str) -> float:
        digest = hashlib.sha256(f"{name}:{phrase}".encode()).digest()
        return int.from_bytes(digest[:6]) / 2**47 - 1

    return {name: REACH[name] * uniform(name) for name in names if name in REACH}
