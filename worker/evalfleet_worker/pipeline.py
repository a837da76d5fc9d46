"""One item from start to end: the target, then all evaluators at once. Each step is reported as it ends."""

import asyncio
from collections.abc import Callable

from evalfleet_shared.answers import Answer
from evalfleet_shared.logs import log
from evalfleet_shared.messages import Scores
from evalfleet_shared.metrics import MetricResult
from evalfleet_shared.plan import Plan, Step
from evalfleet_worker.calling.faults import Fault
from evalfleet_worker.calling.services import Equipment, Services
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.registry import evaluator_of
from evalfleet_worker.holds import Hold
from evalfleet_worker.resolvers import known_contexts, typed_for
from evalfleet_worker.targets.answering import answer_item
from evalfleet_worker.user_code import UserCode


class Pipeline:
    def __init__(self, plan: Plan, equipment: Equipment, code: UserCode) -> None:
        self._plan, self._equipment, self._code = plan, equipment, code
        self._evaluators = {step.key: evaluator_of(step) for step in plan.steps}

    async def run(self, hold: Hold, report: Callable[..., None]) -> None:
        """`report` takes fields of a Report. Raises Interrupted if the item is handed back unfinished."""
        answer = hold.task.answer
        if answer is None:
            answer = await answer_item(Services(self._equipment, self._code, hold, "target"), hold.task.example)
            if answer.error:
                log.info("the target failed", error=answer.error)
            report(answer=answer)
        answer_id = answer.identity()

        async def score(step: Step) -> None:
            metrics, reuse_key = await self._score(hold, step, answer)
            report(scores=[Scores(step=step.key, answer_id=answer_id, metrics=metrics, reuse_key=reuse_key)])

        steps = [step for step in self._plan.steps if step.key not in hold.task.done]
        # Every step runs to its end, even after another is interrupted: its call is already paid for.
        for outcome in await asyncio.gather(*map(score, steps), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _score(self, hold: Hold, step: Step, answer: Answer) -> tuple[list[MetricResult], str | None]:
        evaluator, task, used, reuse_key = self._evaluators[step.key], hold.task, {}, None
        try:
            if answer.error and not evaluator.sees_failed_answers:
                raise Fault("the target failed")
            contexts = typed_for(evaluator, known_contexts(self._plan, step, task.example))
            case = Case(task.example, task.repetition, answer, answer.response, contexts)
            found = await evaluator.evaluate(case, Services(self._equipment, self._code, hold, "judge"))
            used, reuse_key = contexts.plain(), evaluator.fingerprint(case, self._plan)
        except Exception as error:
            cause = str(error if isinstance(error, Fault) else Fault(repr(error)))
            log.info("an evaluator failed", evaluator=step.key, error=cause)
            found = evaluator.errored(cause)
        return [MetricResult.of(each, evaluator.info_for(each, step), used) for each in found], reuse_key
