"""What is said about one item: what was asked, what was answered, and how it ended."""

from dataclasses import dataclass, field, replace
from typing import Any

from evalfleet_collector.formatting import counted
from evalfleet_collector.present.gallery import with_named_images
from evalfleet_collector.present.traces import Remark, Trace, trace_of
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Image, Message, as_messages, reread, to_chat_format
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.simulation import USER_FAILED

_DECISIONS = {None: "", True: " [approved]", False: " [denied]"}


@dataclass(frozen=True)
class Turn:
    role: str
    text: str
    calls: list[str]  # of tools, each as name(arguments) with any decision on it
    reasoning: str = ""
    images: list[Image] = field(default_factory=list)

    @classmethod
    def of(cls, message: Message) -> "Turn":
        calls = [f"{call.name}({call.arguments_text}){_DECISIONS[call.approved]}" for call in message.tool_calls]
        role = f"{message.role} (failed)" if message.is_error else message.role
        reasoning = "\n\n".join(part.text for part in message.reasoning)
        return cls(role, message.readable_text, calls, reasoning, [p for p in message.media if isinstance(p, Image)])


def _turns(messages: list[Message]) -> list[Turn]:
    return list(map(Turn.of, reread(messages)))


def _query(row: ItemRow) -> list[Message]:
    return as_messages((row.answer and row.answer.query) or row.example.query)


def question(row: ItemRow) -> str:
    """Returns the last that the user said, or the first of a simulated conversation."""
    query = with_named_images(row.example, _query(row) or as_messages(as_text(row.example.inputs or None)))
    turns = asked(row) if row.answer and row.answer.simulation else reversed(_turns(query))
    return next((turn.text for turn in turns if turn.role == "user"), "") or as_text(row.example.inputs)


def instructions(row: ItemRow) -> Turn | None:
    """Returns a simulated user's instructions, which come before the conversation."""
    text = row.answer and row.answer.simulation and row.answer.simulation.instructions
    return Turn("The simulated user's instructions, hidden from the target", text, []) if text else None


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
    return _turns(with_named_images(row.example, (row.answer and row.answer.history) or _query(row)))


def answered(row: ItemRow) -> list[Turn]:
    if row.answer is None:
        return []
    if row.example.pair:
        return [Turn(side, as_text(text), []) for side, text in row.answer.outputs.items()]
    shown = row.answer.reasoning or ""  # under the answer
    turns = [replace(turn, reasoning="") if turn.reasoning in shown else turn for turn in _turns(row.answer.messages)]
    return turns or ([Turn("assistant", row.answer.response, [])] if row.answer.response else [])


def contexts(row: ItemRow) -> dict[str, Any]:
    """Returns the example's contexts and the evaluators'. One that differs is named with its metric."""
    merged = dict(row.example.contexts)
    for key, metric in row.metrics.items():
        for name, value in metric.context.items():
            if merged.setdefault(name, value) != value:
                merged[f"{name} ({key})"] = value
    return merged


def other_columns(row: ItemRow) -> dict[str, Any]:
    """Returns the columns that are not already shown as the id, the query, the answer or a context."""
    recorded = [] if row.answer and row.answer.error else [row.example.recorded]  # one that was not read is shown here
    shown = [row.example.id, to_chat_format(row.example.query), *recorded, *row.example.contexts.values()]
    return {name: value for name, value in row.example.columns.items() if value not in shown and [value] not in shown}


def other_outputs(row: ItemRow) -> dict[str, Any]:
    if row.answer is None:
        return {}
    shown = [row.answer.response, *(turn.text for turn in answered(row))]
    return {name: value for name, value in row.answer.outputs.items() if value not in shown}


def trace(row: ItemRow, limit: int | None = None) -> Trace | None:
    return trace_of(row.answer, limit)


def claims(metric: MetricResult) -> list[tuple[Remark, str]]:
    """Returns each claim under its verdict, with the reason for that. The unsupported ones come first."""
    verdicts = {True: Remark("supported", tone="good"), False: Remark("unsupported", tone="bad")}
    return [
        (verdicts[claim.supported]._replace(text=claim.text), claim.reason or "")
        for claim in sorted(metric.claims or (), key=lambda claim: claim.supported)
    ]


def outcomes(row: ItemRow) -> list[str]:
    """Returns the item's outcomes as `RowFilter` means them: it can both fail one metric and error on another."""
    seen = {metric.outcome for metric in row.metrics.values()}
    if row.answer and row.answer.error:
        seen.add("errored")
    problems: list[str] = [outcome for outcome in ("errored", "failed") if outcome in seen]
    return problems or (["passed"] if row.done and "passed" in seen else [])


def tags(row: ItemRow) -> list[str]:
    """Returns each "outcome:metric" filter that the item matches. Either part can be blank, for any."""
    of_metrics = [f"{outcome}:{key}" for key, metric in row.metrics.items() for outcome in ("", metric.outcome)]
    return [":", *(f"{outcome}:" for outcome in outcomes(row)), *of_metrics]


def failures(row: ItemRow) -> list[MetricResult]:
    return [metric for outcome in ("failed", "errored") for metric in row.metrics.values() if metric.outcome == outcome]


def finding(metric: MetricResult) -> str:
    if metric.outcome == "errored":
        return f"{metric.key} errored: {metric.error}"
    value = f"{metric.value:.6g}" if isinstance(metric.value, float) else shorten(as_text(metric.value), 100)
    return f"{metric.key} is {value}" + ("" if metric.threshold is None else f" (threshold {metric.threshold:g})")
