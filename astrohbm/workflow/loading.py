"""`load`: a saved file back to a `Fit`."""

import os
from collections.abc import Callable
from typing import Any

from ..inference import Program
from . import storage
from .account import Account
from .codec import Codec
from .integration import Refined
from .model import Model
from .result import Fit


def load(
    path: str | os.PathLike[str], model: Callable[..., Any] | None = None, *args: Any, **kwargs: Any
) -> Fit:
    """Open a fit written by `Fit.save`. Nothing in the file is run as code.

    Parameters
    ----------
    path : path
    model : callable, optional
        The model, if it holds user code: a NumPyro program, or a zoo model with a custom curve
        or prior. Without it such a fit has its draws, summary and verdict only. It must give the
        log densities stored in the file.
    *args, **kwargs
        The program's arguments, if they were not plain data that the file could hold.
    """
    tree, record, arrays, run = storage.read(path)
    codec, given, program = Codec(storage.CLASSES, arrays), model is not None, None
    if not given and (args or kwargs):
        raise TypeError("Arguments for the program need model= as well.")
    try:
        if not given:
            model = codec.decode(record["model"])
        elif not (args or kwargs or isinstance(model, Model)):
            if record["arguments"] is None:
                raise ValueError("it does not hold the program's arguments; pass them after model")
            args, kwargs = codec.decode(record["arguments"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot rebuild the model in {path}: {error}.") from None
    if model is not None:
        program = Program(model, args, kwargs, Refined(record["level"]))
        if given:
            storage.verify(program, run, record["log_densities"])
    fit = Fit(run, program, **{key: record[key] for key in ("seed", "ess", "seconds", "level")})
    fit.idata, fit.account, fit.stored = tree, Account(**record["account"]), (record, arrays)
    return fit
