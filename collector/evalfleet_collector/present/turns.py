"""A conversation as people read it: each tool's result under its call, and a long one without its middle."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeVar

from evalfleet_collector.store.texts import unescaped
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.conversation import Image, Message, ToolCall, reread

T = TypeVar("T")

_DECISIONS = {None: "", True: " [approved]", False: " [denied]"}


@dataclass
class Call:
    text: str  # name(arguments), with any decision on it
    request: ToolCall = field(repr=False, compare=False)  # two calls that differ only by their ids read alike
    result: "Turn | None" = None

    @classmethod
    def of(cls, request: ToolCall) -> "Call":
        return cls(f"{request.name}({unescaped(request.arguments_text)}){_DECISIONS[request.approved]}", request)


@dataclass(frozen=True)
class Turn:
    role: str
    text: str
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    images: list[Image] = field(default_factory=list)
    failed: bool = False

    @classmethod
    def of(cls, message: Message, role: str | None = None) -> "Turn":
        role = (role or message.role) + (" (failed)" if message.is_error else "")
        reasoning = "\n\n".join(part.text for part in message.reasoning)
        calls, images = list(map(Call.of, message.tool_calls)), [p for p in message.media if isinstance(p, Image)]
        return cls(role, unescaped(message.readable_text), calls, reasoning, images, message.is_error)


@dataclass(frozen=True)
class Gap:
    size: int  # how many entries are left out here


def turns_of(messages: list[Message]) -> list[Turn]:
    """A result whose call cannot be told stays a turn of its own, and says so."""
    turns: list[Turn] = []
    waiting: dict[str, list[Call]] = {}  # by id, since agents use one again; the next to be answered is last
    for are_results, group in groupby(reread(messages), lambda message: message.role == "tool"):
        if are_results:
            unmatched = _attach(list(group), turns[-1].calls if turns else [], waiting)
            turns += [Turn.of(result, "tool result, with no matching call") for result in unmatched]
            continue
        for turn in map(Turn.of, group):
            turns.append(turn)
            for call in reversed(turn.calls):
                waiting.setdefault(call.request.id, []).append(call)
    return turns


def _attach(results: list[Message], latest: list[Call], waiting: dict[str, list[Call]]) -> list[Message]:
    """Goes by ids and, where a side has none, by the tool's name or the order. Returns the results that are left."""
    unnamed, unmatched = [], []
    for result in results:
        call_id = _id_of(result)
        calls = waiting.get(call_id, []) if call_id else []
        while calls and calls[-1].result:
            calls.pop()
        if calls:
            calls.pop().result = Turn.of(result, "result")
        else:
            unnamed.append(result)
    for result in unnamed:
        free = (call for call in latest if not (call.result or (call.request.id and _id_of(result))))
        if call := next((call for call in free if result.root.get("name") in (None, "", call.request.name)), None):
            call.result = Turn.of(result, "result")
        else:
            unmatched.append(result)
    return unmatched


def _id_of(result: Message) -> str:
    return as_text(result.root.get("tool_call_id"))


def abridged(entries: Sequence[T], most: int | None, needed: Collection[int] = ()) -> list[T | Gap]:
    """Keeps the first quarter of `most`, the rest from the end, and those at the `needed` indexes."""
    if most is None or len(entries) <= most:
        return list(entries)
    middle = range(most // 4, len(entries) - (most - most // 4))
    shown: list[T | Gap] = []
    for is_cut, indexes in groupby(range(len(entries)), lambda index: index in middle and index not in needed):
        run = [entries[index] for index in indexes]
        shown += [Gap(len(run))] if is_cut else run
    return shown


def abridged_turns(turns: Sequence[Turn], most: int | None) -> list[Turn | Gap]:
    """The last that each side said is kept, however many tool calls follow it."""
    last_said = {turn.role: index for index, turn in enumerate(turns) if turn.text}
    return abridged(turns, most, [last_said[role] for role in ("user", "assistant") if role in last_said])
