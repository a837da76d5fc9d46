"""Explains a run whose gate has not passed, before it is completed. Nothing that goes wrong here hides the verdict."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from evalfleet.runs.control import Control, Progress
from evalfleet.runs.progress import at_rest
from evalfleet.runs.rejudging import Obstacles, Rejudging
from evalfleet_collector.analysis.explanation.explain import check_explainable
from evalfleet_collector.analysis.explanation.stored import explain_afresh
from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.errors import EvalfleetError, Refused
from evalfleet_shared.logs import log
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_shared.secrets import redact


@dataclass(frozen=True)
class Explainer:
    """The run's lease is held meanwhile, so a driver that takes over from a dead one goes on with the re-judging."""

    db: Database
    control: Control  # the run's
    obstacles: Obstacles
    has_other_code: Callable[[Experiment], bool]
    drive: Callable[[Lease, Control], object]

    def __call__(self, base: Experiment, candidate: Experiment) -> Explanation | None:
        """Raises StoreUnavailable, and is safe to repeat."""
        try:
            check_explainable(base, candidate)
            warnings = self._rejudge(base, candidate)
            explanation = explain_afresh(self.db, base, candidate)
        except StoreUnavailable:
            raise
        except Refused as refusal:
            log.warning("could not explain the verdict", cause=str(refusal))
            return None
        except Exception:
            log.exception("could not explain the verdict")
            return None
        explanation.warnings += warnings
        return explanation

    def _rejudge(self, base: Experiment, candidate: Experiment) -> list[str]:
        """Returns warnings."""
        spec = candidate.plan.spec
        if spec.explain is None or self.control.requested or self._only_awaits_labels(candidate):
            return []
        rejudging = Rejudging(self.db, base, candidate, spec.explain.rejudge)
        try:
            if lease := rejudging.start(self.obstacles, self.has_other_code(candidate)):
                log.info(rejudging.announcement(lease))
                self.drive(lease, self._control_of_rejudging(candidate))
        except StoreUnavailable:
            raise
        except EvalfleetError as error:
            return [redact(f"The baseline's answers could not be judged again. {error}")]
        return []

    def _only_awaits_labels(self, candidate: Experiment) -> bool:
        """Every new run under a corrected rule does, and that is no reason to pay for anything."""
        gate = summary_of(self.db, candidate).gate
        if gate is None or gate.reason:
            return False
        return all(r.verdict in ("pass", "skipped") or (r.corrected and r.verdict != "fail") for r in gate.rules)

    def _control_of_rejudging(self, candidate: Experiment) -> Control:
        """It stops with the run. It also stops without workers, for which a run itself would wait."""
        control, patience, finished = self.control.follower(), candidate.plan.spec.patience, at_rest(self.db, candidate)

        def report(progress: Progress) -> None:
            if progress.seconds_without_worker > patience:
                control.stop(Stop(StopReason.SETUP, cause=f"No worker was alive for {patience:g} s."), grace=0)
            counts = f"{progress.done:,}/{progress.total:,}"
            self.control.note = f"Judging the baseline's answers again ({counts}). {progress.note}"
            cost = None if finished.cost is None or progress.cost is None else finished.cost + progress.cost
            self.control.on_progress(replace(finished, cost=cost, note=self.control.note))

        control.on_progress = report
        return control
