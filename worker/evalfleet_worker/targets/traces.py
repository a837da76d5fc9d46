"""Gives an answer the trace that its meter holds."""

import time

from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.meter import Meter
from evalfleet_worker.storable import storable, storable_tags, storable_values


def add_trace(answer: Answer, meter: Meter) -> None:
    if meter.own_calls:
        listed = {call.number for call in answer.calls}
        answer.own_calls = _storable_calls([call for call in meter.own_calls if call.number not in listed]) or None
    if calls := [*answer.calls, *meter.child_calls]:
        answer.calls = _storable_calls(sorted(calls, key=lambda call: call.started_at))
    if meter.omitted_calls or meter.has_untraced_threads:
        answer.omitted_calls, answer.untraced_threads = meter.omitted_calls or None, meter.has_untraced_threads or None
    if meter.root:
        answer.metadata, answer.tags = storable_values(meter.root.metadata), storable_tags(meter.root.tags)


def _storable_calls(calls: list[ChildCall]) -> list[ChildCall]:
    """A record that is too large loses its texts, and the answer stands."""
    now = time.time()
    fields = [dict(call) | ({"latency": now - call.started_at} if call.unfinished else {}) for call in calls]
    try:
        return [ChildCall(**call) for call in storable(fields, "the calls")]
    except StepError:
        no_texts: dict[str, object] = {"inputs": {}, "outputs": None, "metadata": {}}
        return [ChildCall(**storable(call | no_texts, "a call")) for call in fields]
