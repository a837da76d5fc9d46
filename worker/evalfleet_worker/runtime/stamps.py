"""Marks a worker's reports with the versions that gave them, so that a driver can tell when those differ."""

from evalfleet_shared.fleet.messages import Report
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.evaluators.registry import evaluator_of
from evalfleet_worker.targets.registry import target_of
from evalfleet_worker.user_code import UserCode


def answers_use_code(plan: Plan) -> bool:
    query = plan.spec.query
    return bool(target_of(plan.spec, plan.answers).functions() or (query and query.function))


class Stamp:
    """The code's digest goes only on results in which the user's code can have had a part. An error is no result."""

    def __init__(self, plan: Plan, code: UserCode) -> None:
        spec, self._code = plan.spec, code
        splits = ":" in spec.split
        self._in_answers = answers_use_code(plan)
        self._in_steps = {
            step.key
            for step in plan.steps
            if splits
            or evaluator_of(step).functions()
            or any(source.function for source in (spec.contexts | step.contexts).values())
        }
        self._upgraded = {step.key: step.version for step in plan.steps if step.upgraded}

    def apply(self, report: Report) -> Report:
        if self._in_answers and (report.progress or (report.answer and not report.answer.error)):
            report.code = self._code.running_digest
        for scores in report.scores:
            if scores.step in self._in_steps and any(metric.outcome != "errored" for metric in scores.metrics):
                report.code = self._code.running_digest
            if scores.step in self._upgraded:
                scores.version = self._upgraded[scores.step]
        return report
