"""Forecasts a run's calls, cost and time, from one example's calls and the size of the other examples."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from pydantic import BaseModel

from evalfleet_shared import prices
from evalfleet_shared.fleet.messages import Spend
from evalfleet_shared.fleet.quotas import Quota, QuotaState
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.llm.sizing import BYTES_PER_TOKEN, text_size
from evalfleet_worker.workload import answering_models, http_calls, model_calls

_INSTRUCTION_TOKENS, _VERDICT_TOKENS = 400, 100  # of a judge whose model was probed only as the target


class Forecast(BaseModel):
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    seconds: float
    limited_by: str


class _Call(NamedTuple):
    """One item's calls to one model, on average."""

    model: ModelSpec
    times: float
    input_tokens: float
    output_tokens: float
    seconds: float
    cost: float | None


def size_of(example: Example) -> int:
    return text_size(as_text(example.inputs), len(example.images or ())) + text_size(as_text(example.recorded))


def _calls(plan: Plan, spend: list[Spend], extra_size: float, turns_ratio: float) -> Iterator[_Call]:
    seen: dict[tuple[str, str], Spend] = {(part.role, part.model): part for part in spend if part.calls}
    roles = chain(answering_models(plan), repeat("judge"))
    for name, role in zip(model_calls(plan), roles, strict=False):
        model = plan.spec.models[name]
        own, *others = (seen.get((each, model.model)) for each in (role, "target", "user"))
        part = own or next(filter(None, others), Spend(role="judge", model=model.model, calls=1))
        input_tokens, output_tokens = part.input_tokens / part.calls, part.output_tokens / part.calls
        if own is None:
            input_tokens, output_tokens = input_tokens + output_tokens + _INSTRUCTION_TOKENS, _VERDICT_TOKENS
        input_tokens = max(1, input_tokens + extra_size / BYTES_PER_TOKEN)
        times = 1 if role == "judge" else part.calls * turns_ratio
        cost = _cost(model, part, input_tokens, output_tokens)
        yield _Call(model, times, input_tokens, output_tokens, part.seconds / part.calls, cost)


def _cost(model: ModelSpec, probed: Spend, input_tokens: float, output_tokens: float) -> float | None:
    """Scales to what the probe was billed, which a service tier or the provider's own figure may have decided."""
    listed = prices.cost(model, round(input_tokens), round(output_tokens))
    if model.price or not probed.cost:
        return listed
    given, made = probed.input_tokens / probed.calls, probed.output_tokens / probed.calls
    if listed and (probe_listed := prices.cost(model, round(given), round(made))):
        return probed.cost / probed.calls * listed / probe_listed
    return probed.cost / probed.calls * (input_tokens + output_tokens) / max(1, given + made)


def budget_needed(plan: Plan, items: int, spend: list[Spend], extra_size: float, turns_ratio: float) -> float:
    """Returns what a budget would count, which is known even at an endpoint whose own price is not."""
    total = 0.0
    for call in _calls(plan, spend, extra_size, turns_ratio):
        usage = prices.Usage(round(call.input_tokens), round(call.output_tokens))
        total += items * call.times * (call.cost or prices.budgeted(call.model, usage) or 0)
    return total


def forecast(
    plan: Plan,
    items: int,
    spend: list[Spend],
    answer: Answer,
    extra_size: float,
    turns_ratio: float,
    quotas: dict[str, QuotaState],
    slots: int,
) -> Forecast:
    """The average example has `extra_size` more bytes than the probed one, and `turns_ratio` times its turns."""
    calls = list(_calls(plan, spend, extra_size, turns_ratio))
    judging = max((call.seconds for call in calls[len(answering_models(plan)) :]), default=0)
    latency = (answer.latency or 0) + sum(part.seconds for part in spend if part.role == "user")
    slots = min(slots, items, plan.spec.concurrency or slots)
    seconds = defaultdict(float, {f"{slots:,} items in flight": items * (latency * turns_ratio + judging) / slots})
    for call in calls:
        quota, count = Quota.of(call.model), items * call.times
        known = quotas.get(quota.name) or quota
        if known.rpm:
            seconds[f"{quota.name}'s {known.rpm:,.0f} requests a minute"] += 60 * count / known.rpm
        if known.tpm:
            tokens = call.input_tokens + (prices.output_cap(call.model.params) or call.output_tokens)
            seconds[f"{quota.name}'s {known.tpm:,.0f} tokens a minute"] += 60 * count * tokens / known.tpm
        if known.max_in_flight:
            seconds[f"{quota.name}'s {known.max_in_flight:,.0f} calls in flight"] += (
                count * call.seconds / known.max_in_flight
            )
    requests = Counter(map(Quota.of, http_calls(plan)))
    if plan.spec.user and plan.spec.target and (http := plan.spec.target.http):
        requests[Quota.of(http)] += round((answer.simulation.turns if answer.simulation else 1) * turns_ratio) - 1
    for quota, each in requests.items():
        if quota.rpm:
            seconds[f"{quota.name}'s {quota.rpm:,.0f} requests a minute"] += 60 * items * each / quota.rpm
    unknown = any(call.cost is None for call in calls) or any(part.unpriced_calls for part in spend)
    limited_by = max(seconds, key=seconds.__getitem__)
    return Forecast(
        calls=round(items * (sum(call.times for call in calls) + requests.total())),
        input_tokens=round(items * sum(call.times * call.input_tokens for call in calls)),
        output_tokens=round(items * sum(call.times * call.output_tokens for call in calls)),
        cost=None if unknown else items * sum(call.times * (call.cost or 0) for call in calls),
        seconds=round(seconds[limited_by], 1),
        limited_by=limited_by,
    )


def summed(forecasts: Sequence[Forecast]) -> Forecast:
    """Runs that have the same limit wait for each other, and the others may overlap."""
    seconds = defaultdict[str, float](float)
    for each in forecasts:
        seconds[each.limited_by] += each.seconds
    costs, limited_by = (
        [each.cost for each in forecasts if each.cost is not None],
        max(seconds, key=seconds.__getitem__),
    )
    return Forecast(
        calls=sum(each.calls for each in forecasts),
        input_tokens=sum(each.input_tokens for each in forecasts),
        output_tokens=sum(each.output_tokens for each in forecasts),
        cost=sum(costs) if len(costs) == len(forecasts) else None,
        seconds=round(seconds[limited_by], 1),
        limited_by=limited_by,
    )
