"""What is said of an answer's trace: which calls are shown, where they go, and how each ended."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evalfleet_collector.formatting import count, counted, money, seconds
from evalfleet_collector.present.model import Tone
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.traces import MAX_CALLS, Span, Totals, depth_first, spans_of

MAX_SHOWN = 500
MAX_INDENT = 10  # levels; a deeper call is set at this one, and says how deep it is


class Remark(NamedTuple):
    label: str
    text: str = ""
    tone: Tone = ""


@dataclass(eq=False)
class Entry:
    call: ChildCall
    offset: float  # in seconds from the start of the trace
    duration: float
    details: list[str]  # its type, and what it and the calls inside it used
    remarks: list[Remark]
    children: list["Entry"] = field(default_factory=list)

    @property
    def start(self) -> str:
        return f"+{seconds(self.offset)}"

    @property
    def tone(self) -> Tone:
        return "bad" if self.call.error else "unsure" if _stands_out(self.call) else ""

    @property
    def values(self) -> dict[str, Any]:
        call = self.call
        values = {"in": call.inputs, "out": call.outputs, "metadata": call.metadata, "tags": ", ".join(call.tags)}
        return {name: value for name, value in values.items() if value}


@dataclass
class Trace:
    headline: str
    top: list[Entry]
    entries: list[Entry]  # all that are shown, each before those inside it
    duration: float
    notes: list[str]  # of what is missing
    stands_out: bool  # a call failed, was denied or did not end


def trace_of(answer: Answer | None, limit: int | None = None) -> Trace | None:
    """Returns None if there is nothing to say. `limit` is the most calls to show."""
    if answer is None or not ((spans := depth_first(spans_of(answer))) or answer.untraced_threads):
        return None
    starts = [span.call.started_at for span in spans]
    began = min(filter(_seconds, [answer.started_at or 0, *starts]), default=0)
    shown = _chosen(spans, limit or MAX_SHOWN)
    has_costs = any(span.call.cost is not None for span in spans)
    entries = {span: _entry(span, began, has_costs) for span in spans if span in shown}
    top: list[Entry] = []
    for span, entry in entries.items():
        holder = span.parent
        while holder and holder.depth >= MAX_INDENT:
            holder = holder.parent
        (entries[holder].children if holder else top).append(entry)
    ends = (_seconds(span.call.started_at - began) + _seconds(span.call.latency) for span in spans)
    return Trace(
        ", ".join(_headline([span.call for span in spans])),
        top,
        list(entries.values()),
        max([_seconds(answer.latency or 0), *ends]),
        list(_notes(answer, len(spans) - len(shown))),
        any(_stands_out(span.call) for span in spans),
    )


def usage(totals: Totals, with_cost: bool = True) -> Iterator[str]:
    has_tokens = totals.input_tokens is not None or totals.output_tokens is not None
    if has_tokens:
        yield f"{count(totals.input_tokens)} tokens in and {count(totals.output_tokens)} out"
    if with_cost and (has_tokens or totals.cost is not None):
        yield f"cost {money(totals.cost)}"


def is_denied(call: ChildCall) -> bool:
    return call.approval is not None and not call.approval.approved


def _stands_out(call: ChildCall) -> bool:
    return bool(call.error or call.unfinished or is_denied(call))


def _seconds(value: float) -> float:
    """An archive may hold any number."""
    return value if math.isfinite(value) and value > 0 else 0


def _chosen(spans: list[Span], limit: int) -> set[Span]:
    """Takes the calls that stand out and then the first, each with the calls that it was made in."""
    chosen: set[Span] = set()
    for span in sorted(spans, key=lambda span: not _stands_out(span.call)):
        path: list[Span] = []
        step: Span | None = span
        while step and step not in chosen and len(chosen) + len(path) <= limit:
            path.append(step)
            step = step.parent
        if len(chosen) + len(path) <= limit:
            chosen.update(path)
    return chosen


def _entry(span: Span, began: float, has_costs: bool) -> Entry:
    """A cost is said to be unknown only beside others that are known."""
    call, details = span.call, [span.call.kind]
    if span.depth > MAX_INDENT:
        details.append(f"level {span.depth + 1:,}")
    if span.totals:
        details += list(usage(span.totals, has_costs)) or ["tokens unknown"]
    return Entry(call, _seconds(call.started_at - began), _seconds(call.latency), details, list(_remarks(call)))


def _remarks(call: ChildCall) -> Iterator[Remark]:
    if approval := call.approval:
        reason = approval.reason or ""
        yield Remark("approved", reason, "good") if approval.approved else Remark("denied", reason, "unsure")
    if call.error:
        yield Remark("error", call.error.rstrip(), "bad")
    if call.unfinished:
        yield Remark("unfinished", "It was still running when the answer was recorded.", "unsure")
    if call.omitted_calls:
        yield Remark("not kept", f"{counted(call.omitted_calls, 'more call')} made in it")


def _headline(calls: list[ChildCall]) -> Iterator[str]:
    yield counted(len(calls), "call")
    counts = {
        "failed": sum(bool(call.error) for call in calls),
        "denied": sum(map(is_denied, calls)),
        "unfinished": sum(bool(call.unfinished) for call in calls),
    }
    yield from (f"{number:,} {state}" for state, number in counts.items() if number)


def _notes(answer: Answer, not_shown: int) -> Iterator[str]:
    if not_shown:
        yield f"Not shown: {counted(not_shown, 'call')}. An export has them all."
    if answer.omitted_calls:
        yield f"Not kept: {counted(answer.omitted_calls, 'call')} after the first {MAX_CALLS}."
    if answer.untraced_threads:
        yield "Calls are missing that were made in a thread. Start it with contextvars.copy_context().run."
