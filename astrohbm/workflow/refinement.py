"""Sample a program, refining its quadrature and its weighted subset until both can be trusted."""

import contextlib
from collections.abc import Callable

import numpy as np

from ..inference import Outlook, Program, Run
from . import integration
from .integration import MAX_LEVEL, TOLERANCE
from .objects import EntangledError
from .reduction import IrreducibleError, Reduction
from .sources import Source
from .totals import OutOfTimeError

TYPICAL_DRAWS = 8  # beside those in the tails, at which the whole catalog is summed
PREVIEWED = 16, 1.5  # draws, and how many σ they reach


class _ChangedError(Exception):
    """The likelihood was improved before any sampling."""


class Refinement:
    """`draw` is `sample` with its options; `level` is that of the quadrature last used."""

    draw: Callable[..., Run]

    def __init__(self, source: Source) -> None:
        self.source, self.monitor, self.level = source, source.monitor, 0
        self.stand_in: Program | None = None  # the reduced program, once it has passed

    def of_source(self, reduction: Reduction | None) -> Run:
        """Sample the reduction, or the whole catalog if there is none that serves."""
        if reduction is not None:
            with contextlib.suppress(EntangledError, IrreducibleError):
                return self._of_reduction(reduction)
        return self.of_program(self.source.whole())

    def of_program(self, program: Program) -> Run:
        # With nothing to sample, the error cannot vary across the posterior.
        if not (integration.approximate_sites(program) and program.names("latent")):
            return self.draw(program)

        def preview(outlook: Outlook) -> None:
            if self._too_coarse(program, outlook):
                raise _ChangedError

        earlier = None
        while True:
            program = self._at_level(program)
            with contextlib.suppress(_ChangedError):
                run = self.draw(program, preview=preview, earlier=earlier)
                earlier = None if run.problems else run
                draws = integration.testing_draws(program, run)
                if self._accepts(run, integration.integration_error(program, draws)):
                    return run
            self.level += 1

    def _of_reduction(self, reduction: Reduction) -> Run:
        rough, earlier = bool(integration.approximate_sites(self.source.program)), None

        def refine() -> None:
            self.level += 1
            reduction.set_level(self.level)

        def preview(outlook: Outlook) -> None:
            ahead: Outlook | None
            changed, ahead = False, outlook
            with contextlib.suppress(OutOfTimeError):
                reduction.require_separate(outlook.summits())  # or the subset means nothing
                if rough and self._too_coarse(program, outlook):
                    refine()
                    raise _ChangedError
                # The mode moves with the weights. Following it is much cheaper than a new search.
                while ahead and not self.monitor.out_of_time and reduction.preview(ahead):
                    changed, ahead = True, ahead.follow(self._at_level(reduction.program))
            if changed:
                raise _ChangedError

        while True:
            program = self._at_level(reduction.program)
            try:
                run = self.draw(program, preview=preview, earlier=earlier)
                earlier = None if run.problems else run
                draws = integration.testing_draws(program, run, TYPICAL_DRAWS)
                # With twice the nodes, one comparison tests both approximations.
                error, finer = reduction.error(draws, self.level + rough)
                if error > TOLERANCE:
                    totals = self.source.sums(draws, self.level) if rough else finer
                    coarse = np.ptp(finer - totals) if np.isfinite(totals).all() else 0.0
                    if not coarse > TOLERANCE / 2:
                        reduction.mend(run, draws, totals)
                        continue
                    if not self._accepts(run, max(error, coarse)):
                        refine()
                        continue
                self.stand_in = program
                run.notes += [
                    f"{reduction.rows.count:,} weighted objects stood for all {self.source.count:,}"
                    f", within {error:.1g} in ln L.",
                    *self.source.precision_notes(),
                ]
            except _ChangedError:
                continue
            except OutOfTimeError:
                run.problems.append(
                    f"These draws rest on {reduction.rows.count:,} of the objects, and were not "
                    f"checked against the rest. {self.monitor.complaint}"
                )
            sites = self.source.program.sites
            run.values = {n: v for n, v in run.values.items() if v.shape[2:] == sites[n].shape}
            return run

    def _at_level(self, program: Program) -> Program:
        return integration.refined(program, self.level) if self.level else program

    @property
    def _is_last(self) -> bool:
        return self.level == MAX_LEVEL or self.monitor.out_of_time

    def _too_coarse(self, program: Program, outlook: Outlook) -> bool:
        # The real posterior reaches further than these draws, so leave a margin.
        return not self._is_last and (
            integration.integration_error(program, outlook.near(*PREVIEWED)) > TOLERANCE / 3
        )

    def _accepts(self, run: Run, error: float) -> bool:
        """Whether to stop refining. If that leaves too large an `error`, the run says so."""
        if error > TOLERANCE and self._is_last:
            run.problems.append(
                f"The integrals over true values are too rough: their error in ln L varies by "
                f"{error:.2g}, over {TOLERANCE}. Look for errors far smaller than the others, a "
                "scatter fixed at zero, or a curve with a jump."
            )
        return error <= TOLERANCE or self._is_last
