"""What the driver makes of tasks: messages for workers, or errors where it gives up."""

import uuid

from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.messages import Batch, Report, Scores, Task
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import Measurement, MetricInfo, MetricResult
from evalfleet_shared.spec.plan import Plan

MAX_TASKS_A_MESSAGE = 32
_MESSAGES_A_SECOND = 6  # to each worker, at high rates


def grouped(tasks: list[Task], view: FleetView, rate: float, embedded: bool) -> list[list[Task]]:
    """A message costs a worker milliseconds, but a large one would leave other workers idle."""
    slots = [worker.slots for worker in view.workers if worker.slots] or [1]
    size = min(MAX_TASKS_A_MESSAGE, min(slots) // 2, 1 + int(rate / len(slots) / _MESSAGES_A_SECOND))
    size = len(tasks) if embedded else max(1, size)
    together = [task for task in tasks if not task.alone]
    return [together[start : start + size] for start in range(0, len(together), size)] + [[t] for t in tasks if t.alone]


def given_up(plan: Plan, tasks: list[Task], cause: str) -> Batch:
    """Errors every step that the tasks lack."""
    reports = []
    for task in tasks:
        answer = task.answer or Answer(outputs={"output": None}, error=cause)
        report = Report(item=task.item, answer=answer)
        for step in plan.steps:
            infos = step.metrics or [MetricInfo(key=step.key)]
            metrics = [MetricResult.of(Measurement(key=info.key, error=cause), info, {}) for info in infos]
            report.scores.append(Scores(step=step.key, answer_id=answer.identity(), metrics=metrics))
        reports.append(report)
    return Batch(id=uuid.uuid4().hex, reports=reports)
