"""`check`: one example goes through the real pipeline, with one call to each model, and the rest is forecast."""

import asyncio
import tempfile
from collections.abc import Iterable, Sequence
from itertools import islice

from pydantic import BaseModel

from evalfleet.datasets.spool import Entry, Spool
from evalfleet.plans.forecast import Forecast, budget_needed, forecast, size_of, summed
from evalfleet.plans.matrix import MatrixRequest
from evalfleet.plans.prepare import EvaluationRequest, Prepared
from evalfleet.plans.variants import merged
from evalfleet.runs.control import Control
from evalfleet.runs.embedded import local_quotas, own_loop, slots_for
from evalfleet.runs.ids import id_stem
from evalfleet.runs.runner import Runner
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_shared.errors import Problem
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.connection import connect, observe
from evalfleet_shared.fleet.messages import Spend
from evalfleet_shared.fleet.quotas import Quota
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.evaluators.judges.itemised import ItemisedJudge
from evalfleet_worker.evaluators.registry import evaluator_of
from evalfleet_worker.targets.registry import target_of
from evalfleet_worker.workload import answering_models, model_calls

PROBE_PATIENCE = 5


class Probe(BaseModel):
    model: str
    answered: bool
    seconds: float | None


class Check(BaseModel):
    ok: bool
    examples: int
    items: int
    problems: list[str]
    warnings: list[str]
    probes: list[Probe]
    forecast: Forecast | None
    variants: list[dict[str, str]] = []  # the labels of each, in a matrix


def check_experiment(db: Database, request: EvaluationRequest | MatrixRequest, redis_url: str | None) -> Check:
    """Probes on the fleet if it has workers, since the keys may be theirs alone. Nothing is added to the store."""
    fleet_slots = _fleet(redis_url).slots if redis_url else 0
    redis_url = redis_url if fleet_slots else None
    with request.prepare(db, {}, embedded=not redis_url) as prepared, own_loop() as loop:
        variants = prepared if isinstance(prepared, list) else [prepared]
        checks, costs = zip(*(_check(each, redis_url, fleet_slots, loop) for each in variants), strict=True)
    check = _together(checks, [each.plan.variant for each in variants])
    if check.forecast and (budget := request.spec.budget) and sum(costs) > budget:
        check.warnings.append(f"The forecast is above the budget of ${budget:g}, at which the run would pause.")
    return check


def _together(checks: Sequence[Check], labels: Sequence[dict[str, str]]) -> Check:
    def said(sentences: Iterable[list[str]]) -> list[str]:
        problems = ([*map(Problem, own)] for own in sentences)
        return [each.what for each in merged(list(zip(labels, problems, strict=True)))]

    forecasts = [check.forecast for check in checks if check.forecast]
    probes = sorted((probe for check in checks for probe in check.probes), key=lambda probe: probe.answered)
    best = {probe.model: probe for probe in probes}
    return Check(
        ok=all(check.ok for check in checks),
        examples=max(check.examples for check in checks),
        items=sum(check.items for check in checks),
        variants=[each for each in labels if each],
        problems=said(check.problems for check in checks),
        warnings=said(check.warnings for check in checks),
        probes=[best[model] for model in dict.fromkeys(probe.model for check in checks for probe in check.probes)],
        forecast=summed(forecasts) if len(forecasts) == len(checks) else None,
    )


def _check(
    prepared: Prepared, redis_url: str | None, fleet_slots: int, loop: asyncio.AbstractEventLoop
) -> tuple[Check, float]:
    """Also returns what a budget would count."""
    plan, spool = prepared.plan, prepared.examples
    sample = max(islice(spool.examples(), 100), key=lambda example: (bool(example.images), len(example.contexts)))
    extra_size = sum(map(size_of, spool.examples())) / spool.count - size_of(sample)
    turns_of = target_of(plan.spec, plan.answers).turn_count
    turns_ratio = sum(map(turns_of, spool.examples())) / spool.count / turns_of(sample)
    summary, spend, answer = _probe(prepared, sample, redis_url, loop)
    problems = [summary.reason] if summary.reason else []
    problems += [f"{error.step}, on example {sample.id}: {error}" for error in summary.errors]
    models = {name: plan.spec.models[name] for name in model_calls(plan)}
    names = [Quota.of(model).name for model in models.values()]
    quotas = _fleet(redis_url).quotas if redis_url else local_quotas().describe(names)
    served = {part.model: part for part in spend if part.calls}
    probes = [
        Probe(
            model=name,
            answered=name in served,
            seconds=served[name].seconds / served[name].calls if name in served else None,
        )
        for name in dict.fromkeys(model.model for model in models.values())
    ]
    items, slots = spool.count * plan.spec.repetitions, fleet_slots or slots_for(plan)
    expected = None if problems else forecast(plan, items, spend, answer, extra_size, turns_ratio, quotas, slots)
    check = Check(
        ok=not problems,
        examples=spool.count,
        items=items,
        problems=problems,
        warnings=[*plan.warnings, *summary.warnings],
        probes=probes,
        forecast=expected,
    )
    return check, budget_needed(plan, items, spend, extra_size, turns_ratio) if expected else 0


def _fleet(redis_url: str) -> FleetView:
    with connect(redis_url) as client:
        return observe(client)


def _probing_plan(plan: Plan) -> Plan:
    models, steps = plan.spec.models, []
    probed = {Quota.of(models[name]).name for name in answering_models(plan).values()}
    # A list of verdicts is far longer than a score, so where a judge gives one, no call can stand for another.
    calls_differ = any(isinstance(evaluator_of(step), ItemisedJudge) for step in plan.steps)
    for step in plan.steps:
        called = {Quota.of(models[name]).name for name in step.models}
        if calls_differ or not called or called - probed:
            steps.append(step)
            probed |= called
    changes = {"repetitions": 1, "retries": 2, "patience": PROBE_PATIENCE, "priority": 1, "gate": [], "budget": None}
    spec = plan.spec.model_copy(update=changes | {"baseline": "previous", "summary_evaluators": []})
    return plan.model_copy(update={"spec": spec, "steps": steps, "warnings": []})


def _probe(
    prepared: Prepared, sample: Example, redis_url: str | None, loop: asyncio.AbstractEventLoop
) -> tuple[Summary, list[Spend], Answer]:
    """Returns the trial's summary, what was spent, and the answer."""
    with tempfile.TemporaryDirectory() as folder, Database(f"sqlite:///{folder}/probe.db") as scratch, Spool() as spool:
        spool.fill([Entry(sample, sample.id, has_own_id=True)])
        runner = Runner(scratch, redis_url, loop=loop)
        trial_run = Prepared(_probing_plan(prepared.plan), spool, load_image=prepared.load_image)
        lease = runner.start_prepared(trial_run, f"check-{id_stem(prepared.plan.spec.name)}")
        trial = runner.drive(lease, Control())
        answer = rows.rows_of(scratch, trial, [0])[0].answer
        return summary_of(scratch, trial), rows.spend_of(scratch, trial), answer or Answer()
