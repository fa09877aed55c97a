"""What a fit says in words: its priors, doubts and notes."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..inference import is_reported
from . import integration, members, priors
from .model import Model

if TYPE_CHECKING:
    from .result import Fit


class Account(NamedTuple):
    """It is saved with the fit, so that a file shows its card without the model."""

    title: str
    priors: dict[str, str]
    warnings: list[str]
    notes: list[str]
    units: dict[str, str]
    index_names: dict[str, list[str]]
    dropped_rows: list[int]


def describe(fit: "Fit") -> Account:
    model, program, catalog = fit.model, fit.program, members.catalog_of(fit.program)
    draws = {name: fit.run.pooled(name) for name in fit.run.values}
    account = Account(getattr(model, "__name__", "NumPyro program"), {}, [], [], {}, {}, [])
    catalogs = integration.catalogs_of(program)
    for i, one in enumerate(catalogs):
        which = f"Catalog {i}: " * (len(catalogs) > 1)
        account.notes.extend(which + note for note in one.columns.notes)
    if catalog is not None:
        account.dropped_rows.extend(catalog.columns.dropped.tolist())
    account.notes.extend(fit.run.notes)
    if fit.noise:
        parts = " and ".join(f"{part:.2g} from the {source}" for source, part in fit.noise.items())
        account.notes.append(f"The Monte Carlo variance of ln L is {parts}.")
    if isinstance(model, Model):
        account = account._replace(title=repr(model))
        reviews = {name: priors.review(name, prior, draws) for name, prior in model.priors.items()}
        account.warnings.extend(model.doubts(fit))
        account.notes.extend(model.notes)
        account.units.update(
            {k: str(unit) for k, unit in model.units().items() if unit and k in fit}
        )
        account.index_names.update({k: v for k, v in model.index_names().items() if k in fit})
    else:
        reviews = priors.review_program(program, fit.run)

    account.priors.update({name: text for name, (text, _) in reviews.items() if is_reported(name)})
    account.warnings.extend(doubt for _, doubt in reviews.values() if doubt)
    for name in program.names("param"):
        account.warnings.append(
            f"{name} is a numpyro.param, held at its initial value. Give it a prior."
        )
    for name in program.names("deterministic"):
        if name not in fit:
            account.notes.append(f"{name} is too large to keep for every draw; use predict().")
        elif undefined := np.count_nonzero(~np.isfinite(draws[name])):
            account.warnings.append(f"{name} is NaN or infinite in {undefined:,} of its values.")
    return account
