"""What is said about one item: what was asked, what was answered, and how it ended."""

from dataclasses import replace
from typing import Any

from evalfleet_collector.formatting import counted, threshold
from evalfleet_collector.present.gallery import with_named_images
from evalfleet_collector.present.pairs import sides
from evalfleet_collector.present.traces import Remark, Trace, trace_of
from evalfleet_collector.present.turns import Turn, turns_of
from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.texts import query_of, response_of, unescaped, user_message
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import (
    Message,
    answer_in,
    as_messages,
    assistant_text,
    reread,
    to_chat_format,
)
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.simulation import USER_FAILED


def _query(row: ItemRow) -> list[Message]:
    return as_messages((row.answer and row.answer.query) or row.example.query)


def question(row: ItemRow) -> str:
    """Returns the query with a note for each image or attachment."""
    if (said := user_message(row)) is None or (row.example.images and not (row.answer and row.answer.simulation)):
        given = _query(row) or ([said] if said else as_messages(as_text(row.example.inputs or None)))
        said = next((m for m in reversed(with_named_images(row.example, given)) if m.role == "user"), None)
    return unescaped(said.readable_text if said else "") or query_of(row)


def instructions(row: ItemRow) -> Turn | None:
    """Returns a simulated user's instructions, which come before the conversation."""
    text = row.answer and row.answer.simulation and row.answer.simulation.instructions
    return Turn("The simulated user's instructions, hidden from the target", text) if text else None


def ending(row: ItemRow) -> str | None:
    """Says how long a simulated conversation was, and how it ended."""
    if not (row.answer and (simulation := row.answer.simulation)):
        return None
    match simulation.ended:
        case "done":
            how = "the simulated user was done"
        case "max_turns":
            how = "user.max_turns was reached before the user was done"
        case "tool_call":
            how = "the target stopped at a tool call that has no result"
        case None:
            how = failure(row.answer)[0]
    resumed = " The conversation was interrupted, and went on from its stored turns." if simulation.resumed else ""
    return f"After {counted(simulation.turns, 'turn')}, {how}.{resumed}"


def failure(answer: Answer) -> tuple[str, str]:
    """Returns who failed, in words, and the error without those."""
    what = USER_FAILED if answer.user_failed else "the target failed"
    return what, (answer.error or "").removeprefix(f"{what}: ")


def asked(row: ItemRow) -> list[Turn]:
    return turns_of(with_named_images(row.example, (row.answer and row.answer.history) or _query(row)))


def answered(row: ItemRow) -> list[Turn]:
    """Returns the answer's turns, which always hold the text that was scored."""
    if (answer := row.answer) is None:
        return []
    if row.example.pair:
        return [Turn(side.role, response_of(side.row)) for side in sides(row)]
    shown = answer.reasoning or ""  # under the answer
    turns = [replace(turn, reasoning="") if turn.reasoning in shown else turn for turn in turns_of(answer.messages)]
    messages = reread(answer.messages)
    said = ["", assistant_text(messages), *(message.text for message in messages if message.role == "assistant")]
    return turns if answer.response in said else [*turns, Turn("assistant", unescaped(answer.response))]


def gist(row: ItemRow) -> str:
    """Returns what to show of an answer in one line. An agent's starts alike in every row, so its last words stand."""
    messages = reread(row.answer.messages) if row.answer else []
    said = [message.text for message in messages if message.role == "assistant" and message.text]
    is_joined = len(said) > 1 and row.answer and row.answer.response.endswith(f" {said[-1]}")
    return f"… {unescaped(said[-1])}" if is_joined else response_of(row)


def escapes(row: ItemRow) -> str | None:
    """Says where letters are not shown as they were scored, since two texts that look equal may then differ."""
    references = row.example.contexts.get("reference")
    places = {
        "the answer": [row.answer and row.answer.response],
        "the reference": references if isinstance(references, list) else [references],
    }
    found = [place for place, texts in places.items() if any(isinstance(t, str) and unescaped(t) != t for t in texts)]
    return f"The \\u escapes in {' and '.join(found)} are shown as letters." if found else None


def contexts(row: ItemRow) -> dict[str, Any]:
    """Returns the example's contexts and the evaluators'. One that differs is named with its metric."""
    merged = dict(row.example.contexts)
    for key, metric in row.metrics.items():
        for name, value in metric.context.items():
            if merged.setdefault(name, value) != value:
                merged[f"{name} ({key})"] = value
    return merged


def other_columns(row: ItemRow) -> dict[str, Any]:
    """Returns the columns that are not the source of the id, the query, the answer or a context.

    Another column may happen to have the same value as one of those, so the name must agree too.
    """
    example, plan = row.example, row.plan
    recorded = [] if row.answer and row.answer.error else [example.recorded]  # one that was not read is shown here
    shown = [example.id, to_chat_format(example.query), *recorded, *example.contexts.values()]
    shown += [context[0] for context in example.contexts.values() if isinstance(context, list) and len(context) == 1]
    texts = set(map(as_text, shown)) - {""}
    bound = {"id", "query", *example.contexts, *([plan.spec.dataset.id or "id", *plan.bound_columns()] if plan else ())}
    bound = {name.lower() for path in bound for name in (path, path.partition(".")[2])}
    free = [name for name in example.inputs if name.lower() not in bound]
    if len(free) == 1 and "query" not in map(str.lower, example.columns) and not (plan and plan.spec.query):
        bound.add(free[0].lower())  # a lone input is the query
    columns = example.columns.items()
    return {name: value for name, value in columns if name.lower() not in bound or as_text(value) not in texts}


def other_outputs(row: ItemRow) -> dict[str, Any]:
    """Returns the outputs but for the one that is shown as the answer, where it is clear which that is."""
    if row.answer is None or row.example.pair:
        return {}
    outputs, response = row.answer.outputs, row.answer.response
    same = [name for name, value in outputs.items() if value == response]
    source = [name for name in ("answer", "output") if name in same][:1] or (same if len(same) == 1 else [])
    if row.answer.messages and outputs.keys() == {"output"} and isinstance(outputs["output"], list):
        source = ["output"] if answer_in(outputs["output"]) else source  # the conversation, which is shown whole
    return {name: value for name, value in outputs.items() if name not in source}


def trace(row: ItemRow, limit: int | None = None) -> Trace | None:
    return trace_of(row.answer, limit)


def claims(metric: MetricResult) -> list[tuple[Remark, str]]:
    """Returns each claim under its verdict, with the reason for that. The unsupported ones come first."""
    verdicts = {True: Remark("supported", tone="good"), False: Remark("unsupported", tone="bad")}
    return [
        (verdicts[claim.supported]._replace(text=claim.text), claim.reason or "")
        for claim in sorted(metric.claims or (), key=lambda claim: claim.supported)
    ]


def failures(row: ItemRow) -> list[MetricResult]:
    return [metric for outcome in ("failed", "errored") for metric in row.metrics.values() if metric.outcome == outcome]


def finding(metric: MetricResult) -> str:
    if metric.outcome == "errored":
        return f"{metric.key} errored: {metric.error}"
    if not isinstance(metric.value, float):
        value = shorten(as_text(metric.value), 100)
    elif float(value := f"{metric.value:.6g}") == metric.threshold != metric.value:
        value = repr(metric.value)
    bar = "" if metric.threshold is None else f" (threshold {threshold(metric.threshold)})"
    return f"{metric.key} is {value}{bar}"
