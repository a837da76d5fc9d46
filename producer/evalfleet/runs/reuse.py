"""Fills in, from the store, the answers and verdicts that need not be paid for again."""

from itertools import islice

from evalfleet.runs.control import STARTING, Control, Progress
from evalfleet_collector.store import experiments, reuse, rows, work
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.results import collect
from evalfleet_shared.fleet.messages import Batch, Report, Scores, Task
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.spec.plan import LiveAnswers, Step, StoredAnswers
from evalfleet_worker.contexts.lookup import known_case
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.registry import evaluator_of, version_of
from evalfleet_worker.targets.registry import target_of

_PAGE = 200
_NOTE = "Copying the stored results that can be reused."


def prefill(lease: Lease, control: Control) -> bool:
    """Runs before anything is sent, at every start, and touches only what is missing. False if it was stopped."""
    return _Prefill(lease).run(control)


class _Prefill:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._db, self._plan = lease, lease.db, lease.experiment.plan
        self._target = target_of(self._plan.spec, self._plan.answers)
        self._parent = experiments.by_pk(lease.db, lease.experiment.parent_pk)

    def run(self, control: Control) -> bool:
        db, experiment, source = self._db, self._lease.experiment, self._plan.answers
        reuses_answers = self._plan.reuse_answers and reuse.has_answers(db)
        # A verdict can be looked up only for an answer that is known before the run.
        judges = self._judges() if reuses_answers or not isinstance(source, LiveAnswers) else []
        if not (judges or reuses_answers or isinstance(source, StoredAnswers)):
            return True
        unfinished = work.unfinished_items(db, experiment)
        stored = experiments.refreshed(db, experiment)
        done, errored, control.note = stored.done, stored.errored, _NOTE
        while numbers := list(islice(unfinished, _PAGE)):
            if control.requested:
                return False
            tasks = work.tasks_for(db, experiment, numbers)
            unanswered = [task for task in tasks if task.answer is None]
            if isinstance(source, StoredAnswers):
                reports = self._parents_answers(unanswered, source.parent)
            else:
                reports = self._earlier_answers(unanswered) if reuses_answers else []
            if reports := reports + self._earlier_verdicts(tasks, judges):
                collected = collect(self._lease, [Batch(reports=reports)])
                done, errored = done + collected.newly_done, errored + collected.newly_errored
            control.on_progress(Progress(experiment.total, done, errored, rate=0, cost=None, note=_NOTE))
        control.note = STARTING
        return True

    def _judges(self) -> list[tuple[Step, Evaluator]]:
        """The steps that call a model, where the store may hold their verdicts."""
        judges = [
            (step, evaluator_of(step))
            for step in self._plan.steps
            if step.models and self._plan.reuse_judgements and version_of(step) == step.version
        ]
        return judges if judges and reuse.has_scores(self._db) else []

    def _parents_answers(self, tasks: list[Task], parent_id: str) -> list[Report]:
        """Every item gets an answer, if only an error, so that no worker is asked for one."""
        stored = self._answers_of(self._parent, tasks) if self._parent else {}
        cause = f"{parent_id} {'never answered this item' if self._parent else 'has been deleted'}"
        reports = []
        for task in tasks:
            # Its steps are errored too: a user's evaluator would take it for the target's failure, and might score it.
            found = stored.get(task.item)
            reports.append(Report(item=task.item, answer=found) if found else Report.errored(task, self._plan, cause))
            task.answer = reports[-1].answer
        return reports

    def _answers_of(self, parent: Experiment, tasks: list[Task]) -> dict[int, Answer]:
        """Returns them by the tasks' items. A rescore has its parent's numbers, and a re-judging only its ids."""
        if self._lease.experiment.owner_pk is None:
            return rows.stored_answers(self._db, parent, [task.item for task in tasks])
        positions = rows.positions_of(self._db, parent, [task.example.id for task in tasks])
        known = (task for task in tasks if task.example.id in positions)
        items = {positions[task.example.id] * parent.repetitions + task.repetition: task.item for task in known}
        return {items[item]: answer for item, answer in rows.stored_answers(self._db, parent, list(items)).items()}

    def _earlier_answers(self, tasks: list[Task]) -> list[Report]:
        keys = {task.item: key for task in tasks if (key := self._target.reuse_key(task.example, task.repetition))}
        found, reports = reuse.answers(self._db, keys), []
        for task in tasks:
            if task.item in found:
                task.answer = found[task.item].model_copy(update={"reused": True})
                reports.append(Report(item=task.item, answer=task.answer, answer_reuse_key=keys[task.item]))
        return reports

    def _earlier_verdicts(self, tasks: list[Task], judges: list[tuple[Step, Evaluator]]) -> list[Report]:
        keys, cases = {}, {}
        for task in tasks if judges else ():
            if (answer := task.answer or self._target.known_answer(task.example)) is None:
                continue
            for step, evaluator in judges:
                if step.key in task.done:
                    continue
                case = known_case(self._plan, step, evaluator, task.example, task.repetition, answer)
                if case and (key := evaluator.fingerprint(case, self._plan)):
                    keys[task.item, step.key], cases[task.item, step.key] = key, (answer, evaluator, case)
        reports = []
        for (item, step_key), stored in reuse.scores(self._db, keys, self._parent).items():
            answer, evaluator, case = cases[item, step_key]
            if metrics := evaluator.reuse(stored, case):
                reused = Scores(
                    step=step_key, answer_id=answer.identity(), metrics=metrics, reuse_key=keys[item, step_key]
                )
                reports.append(Report(item=item, answer=answer, scores=[reused]))
        return reports
