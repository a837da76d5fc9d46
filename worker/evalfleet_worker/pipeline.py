"""One item from start to end: the target, then all evaluators at once. Each step is reported as it ends."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from typing import Any

from evalfleet_shared.fleet.messages import TARGET_FAILED, Role, Scores
from evalfleet_shared.logs import log
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.metrics import Diagnostic, Measurement, MetricResult
from evalfleet_shared.records.simulation import USER_FAILED, Progress
from evalfleet_shared.spec.plan import Plan, Step
from evalfleet_worker.case import Case
from evalfleet_worker.claims import ClaimedItem
from evalfleet_worker.contexts.lookup import Lookup
from evalfleet_worker.contexts.resolver import Resolver, SourceClients, resolve_query
from evalfleet_worker.contexts.splitting import split, split_by_function
from evalfleet_worker.endpoints import EndpointClient
from evalfleet_worker.errors import StepError, error_message
from evalfleet_worker.evaluators.registry import evaluator_of
from evalfleet_worker.llm.caller import Caller
from evalfleet_worker.llm.client import ModelClient
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.resources import WorkerResources
from evalfleet_worker.targets.base import Attempt, TargetClients
from evalfleet_worker.targets.outputs import failed_answer
from evalfleet_worker.targets.registry import target_of
from evalfleet_worker.user_code import UserCode


class Pipeline:
    def __init__(self, plan: Plan, resources: WorkerResources, code: UserCode) -> None:
        self._plan, self._resources, self._code = plan, resources, code
        self._target = target_of(plan.spec, plan.answers)
        self._evaluators = {step.key: evaluator_of(step) for step in plan.steps}
        figures = {evaluator.reads_figure for evaluator in self._evaluators.values()}
        self._scores_figures = any(figures)
        self._judges_latency = "latency" in figures or bool(plan.variant)  # a leaderboard compares latencies
        self._source_functions = {plan.spec.split, *(source.function or "" for source in plan.sources())}

    async def run(self, claim: ClaimedItem, report: Callable[..., None]) -> None:
        """Runs the item, passing fields of a Report to `report`. Raises Interrupted if it is handed back."""
        task, spec = claim.task, self._plan.spec
        answer = task.answer or await self._answer(claim, report)
        if not (steps := [step for step in self._plan.steps if step.key not in task.done]):
            return
        answer_id = answer.identity()

        def report_scores(step: Step, metrics: list[MetricResult], reuse_key: str | None = None) -> None:
            scores = Scores(step=step.key, answer_id=answer_id, metrics=metrics, reuse_key=reuse_key)
            report(scores=[scores], rejection=claim.rejection("judge", step.key, scores.errored))

        new_source_clients = partial(self._source_clients, claim, "judge")
        case = Case(task.example, task.repetition, answer, answer.response)
        try:
            if ":" in spec.split:
                case = await split_by_function(case, spec, new_source_clients().functions)
            else:
                case = split(case, spec.split)
        except StepError as error:
            for step in steps:
                report_scores(step, self._errored(step, error))
            return
        resolver = Resolver(case, new_source_clients)

        async def score(step: Step) -> None:
            try:
                outcome = await self._score(step, case, resolver, claim)
            except Exception as error:
                outcome = self._errored(step, error), None
            report_scores(step, *outcome)

        if len(steps) == 1:  # spares a task
            await score(steps[0])
            return
        # Every step runs to its end, even after another is interrupted: its call is already paid for.
        for outcome in await asyncio.gather(*map(score, steps), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _answer(self, claim: ClaimedItem, report: Callable[..., None]) -> Answer:
        example, source, query = claim.task.example, self._plan.spec.query, None
        try:
            if source and source.is_fetched:
                # The source has clients of its own, so that it is not in the target's latency or cost.
                query = await resolve_query(
                    self._source_clients(claim, "target"), source, example, claim.task.repetition
                )
                example = example.model_copy(update={"query": query})
        except StepError as error:
            answer = failed_answer(error)
        else:
            with self._resources.admission.watching() if self._judges_latency else nullcontext():
                answer = await self._target.answer(example, self._attempt(claim))
            answer.query = answer.query or query
            answer.figures_scored = self._scores_figures
        if answer.error:
            log.info("the target failed", error=answer.error)
        reuse_key = None if answer.error else self._target.reuse_key(example, claim.task.repetition)
        rejection = claim.rejection("user" if answer.user_failed else "target", None, errored=bool(answer.error))
        report(answer=answer, answer_reuse_key=reuse_key, rejection=rejection)
        return answer

    async def _score(
        self, step: Step, case: Case, resolver: Resolver, claim: ClaimedItem
    ) -> tuple[list[MetricResult], str | None]:
        evaluator, lookup = self._evaluators[step.key], Lookup(self._plan, step, case, resolver.results)
        if case.answer.user_failed:  # which says nothing of the target, so no evaluator may score it
            raise StepError(USER_FAILED)
        if case.answer.error and not evaluator.sees_failed_answers:
            raise StepError(TARGET_FAILED)
        contexts = await resolver.resolve(partial(lookup.declared_by, evaluator))
        used = contexts.to_dict()

        async def fetch(names: tuple[str, ...]) -> Contexts:
            fetched = await resolver.resolve(partial(lookup.named, names))
            used.update(fetched.to_dict())
            return fetched

        case = Case(
            case.example, case.repetition, case.answer, case.response, contexts, fetch, claim.manifest.experiment
        )
        client = ModelClient(Caller(self._resources, self._code, claim, "judge", step.key), evaluator.functions())
        measurements = await evaluator.evaluate(case, client)
        for measurement in measurements if lookup.warning else ():
            measurement.diagnostics = [*measurement.diagnostics, Diagnostic(severity="warning", message=lookup.warning)]
        return self._results(step, measurements, used), evaluator.fingerprint(case, self._plan)

    def _attempt(self, claim: ClaimedItem) -> Attempt:
        has_begun = claim.task.progress is not None

        def clients(role: Role, functions: Collection[str]) -> TargetClients:
            caller = Caller(self._resources, self._code, claim, role)
            caller.has_begun = has_begun  # so that conversations are finished before new ones begin
            models = ModelClient(caller, functions)
            return TargetClients(models, models.functions, EndpointClient(caller), caller.meter)

        async def save(progress: Progress | None) -> None:
            nonlocal has_begun
            has_begun = True
            claim.report(progress=progress)
            await claim.wait(claim.reported())

        return Attempt(clients, claim.task.progress, save)

    def _source_clients(self, claim: ClaimedItem, role: Role) -> SourceClients:
        caller = Caller(self._resources, self._code, claim, role)
        return SourceClients(FunctionRunner(caller, self._source_functions), EndpointClient(caller))

    def _errored(self, step: Step, error: Exception) -> list[MetricResult]:
        log.info("an evaluator failed", evaluator=step.key, error=error_message(error))
        return self._results(step, self._evaluators[step.key].errored(error), {})

    def _results(self, step: Step, measurements: list[Measurement], used: dict[str, Any]) -> list[MetricResult]:
        evaluator = self._evaluators[step.key]
        return [
            MetricResult.of(measurement, evaluator.info_for(measurement, step), used) for measurement in measurements
        ]
