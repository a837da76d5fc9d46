"""An answer's calls as one trace: a tree, with tokens and cost summed up it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from evalfleet_shared.records.answers import Answer, ChildCall

MAX_CALLS = 200  # that are kept of the user's code, for one answer or one turn of a simulated conversation
CANCELLED = "the call was cancelled"  # the error of such a call

# What an evaluator is warned of. The summary finds each among the stored scores by its text.
READ_AS_A_TREE = (
    "read the `child_runs` of a call in `run.child_runs`. That list is flat, so the call seemed to have made no others."
    " Walk `run.tree()` instead."
)
READ_INCOMPLETE = (
    f"read a trace that lacks some calls: those after the first {MAX_CALLS}, or those in a thread that was started"
    " without `contextvars.copy_context().run`."
)
READ_WITHOUT_POOLS = (
    "read `run.child_runs`, which leaves out some calls, such as those in a thread pool. Walk `run.tree()` instead."
)
CAUTIONS = (READ_AS_A_TREE, READ_INCOMPLETE, READ_WITHOUT_POOLS)


class Totals(NamedTuple):
    """What some calls to models used. A figure is None unless it is known of them all."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


@dataclass(eq=False)
class Span:
    """A call in its place in the tree."""

    call: ChildCall
    number: int
    parent: "Span | None" = field(default=None, repr=False)
    children: list["Span"] = field(default_factory=list, repr=False)
    depth: int = 0
    totals: Totals | None = None  # of the call and those inside it, or None if none of them called a model


def calls_of(answer: Answer) -> list[ChildCall]:
    return [*answer.calls, *(answer.own_calls or ())]


def next_number(answer: Answer) -> int:
    """Returns the first number that follows those of its calls."""
    return max((call.number + 1 for call in calls_of(answer) if call.number is not None), default=0)


def spans_of(answer: Answer) -> list[Span]:
    """Returns a span for each of `calls_of(answer)`, in that order.

    A call is made after its parent, so a parent that is missing or no earlier is dropped, and there is never a cycle.
    """
    spare = count(next_number(answer))  # for the calls that have no number
    spans = [Span(call, next(spare) if call.number is None else call.number) for call in calls_of(answer)]
    by_number, parents_first = {span.number: span for span in spans}, sorted(spans, key=lambda span: span.number)
    for span in parents_first:
        if span.call.parent in by_number and (parent := by_number[span.call.parent]).number < span.number:
            span.parent, span.depth = parent, parent.depth + 1
            parent.children.append(span)
    for span in reversed(parents_first):
        span.totals = _totals(span, has_uncounted_calls=answer.cost is None and not answer.unpriced)
    return spans


def depth_first(spans: Iterable[Span]) -> list[Span]:
    """Returns each span before those inside it, and siblings in the order in which they began."""
    ordered: list[Span] = []
    pending = _latest_first(span for span in spans if span.parent is None)
    while pending:
        ordered.append(span := pending.pop())
        pending += _latest_first(span.children)
    return ordered


def _latest_first(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.call.started_at, span.number), reverse=True)


def _totals(span: Span, has_uncounted_calls: bool) -> Totals | None:
    call, parts = span.call, [child.totals for child in span.children if child.totals]
    own = Totals(call.input_tokens, call.output_tokens, call.cost)
    # A function of the type "llm" may only wrap the call that is counted, and a call that fails uses nothing.
    if own != Totals() or (call.kind == "llm" and not parts and not call.error):
        if not parts and not call.omitted_calls:
            return own
        parts.append(own)
    if call.omitted_calls:
        return Totals()
    if not parts:
        return None
    totals = Totals(*(None if None in figures else sum(figures) for figures in zip(*parts, strict=True)))
    return totals._replace(cost=None) if has_uncounted_calls else totals


def continue_trace(earlier: Answer, turn: Answer) -> Answer:
    """Returns the answer to a turn, with the calls of the earlier turns before its own.

    A turn whose meter began at `next_number(earlier)` keeps its numbers, and so the ids that the user's code saw.
    """
    first = min((call.number for call in calls_of(turn) if call.number is not None), default=0)
    shift = max(0, next_number(earlier) - first)

    def renumbered(call: ChildCall) -> ChildCall:
        numbers = {"number": call.number, "parent": call.parent}
        return call.model_copy(update={name: old + shift for name, old in numbers.items() if old is not None})

    trace = {
        "calls": [*earlier.calls, *map(renumbered, turn.calls)],
        "own_calls": [*(earlier.own_calls or ()), *map(renumbered, turn.own_calls or ())] or None,
        "omitted_calls": (earlier.omitted_calls or 0) + (turn.omitted_calls or 0) or None,
        "untraced_threads": earlier.untraced_threads or turn.untraced_threads,
    }
    return turn.model_copy(update=trace)
