"""Asks a judge for a verdict as JSON, and finds it among prose, code fences and quotations."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import regex

from evalfleet_shared.json_values import encodable, shorten
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.metrics import Diagnostic
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.client import ModelClient
from evalfleet_worker.llm.replies import Reply

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
YES_OR_NO: Schema = {"type": "boolean"}

_MAX_LISTED = 11
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_BLANK = regex.compile(r"[\s\p{Default_Ignorable_Code_Point}]")


class UnusableReply(Exception):
    """A reply has no verdict. The message is the same for the same cause."""


def whole_number(low: int, high: int) -> Schema:
    """More servers take a list of values than a minimum and a maximum."""
    if high - low < _MAX_LISTED:
        return {"type": "integer", "enum": list(range(low, high + 1))}
    return {"type": "integer", "minimum": low, "maximum": high}


def number(low: float, high: float) -> Schema:
    return {"type": "number", "minimum": low, "maximum": high}


def label(choices: Collection[str]) -> Schema:
    return {"type": "string", "enum": list(choices)}


def record(**fields: Schema) -> Schema:
    """A record is valid without its `reason`, and only with all its other fields."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def list_of(entry: Schema) -> Schema:
    return {"type": "array", "items": entry}


class ReplyFormat:
    """The fields that a judge is asked for, in order, so put the reasoning first.

    A verdict is valid without its free text, and without the fields that are `optional`. The others are its scores.
    """

    extra_tokens = 0  # that the reply may take, beyond those of a score and its reasoning

    def __init__(self, fields: Mapping[str, Schema], optional: Collection[str] = ()) -> None:
        self._fields = dict(fields)
        self.names = list(fields)
        self.scores = [name for name, field in fields.items() if field != TEXT and name not in optional]
        self.schema = record(**fields)
        # It is stated in words too, since some servers refuse a schema and others silently ignore it.
        self.instruction = f"Reply with one JSON object only: {_outline(self.schema)}"

    def validate(self, reply: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the fields that are valid. Raises UnusableReply unless every score is."""
        if any(reply.get(name) is None for name in self.scores):
            raise UnusableReply("the judge's reply lacks a score")
        values = {name: _parse_value(reply.get(name), field) for name, field in self._fields.items()}
        if any(values[name] is None for name in self.scores):
            raise UnusableReply("the judge's score is off the scale")
        return {name: value for name, value in values.items() if value is not None}


class ItemisedFormat(ReplyFormat):
    """A verdict of one form on each of several numbered parts. It is whole only with exactly one for each."""

    def __init__(self, parts: Sequence[str], verdict: Schema, extra_tokens: int) -> None:
        super().__init__({"reasoning": TEXT, **dict.fromkeys(parts, verdict)})
        self.extra_tokens = extra_tokens
        outline = _outline(record(reasoning=TEXT, **{parts[0]: verdict})).removesuffix("}")
        others = "".join(f', "{name}": <likewise>' for name in parts[1:])
        self.instruction = f"Reply with one JSON object only: {outline}{others}}}"

    def validate(self, reply: Mapping[str, Any]) -> dict[str, Any]:
        if any(reply.get(name) is None for name in self.scores):
            raise UnusableReply("the judge gave too few verdicts")
        if any(name[-1:].isdigit() for name in reply.keys() - self.names):
            raise UnusableReply("the judge gave too many verdicts")
        try:
            return super().validate(reply)
        except UnusableReply:
            raise UnusableReply("one of the judge's verdicts is malformed") from None


def _bounds(field: Schema) -> tuple[float, float]:
    return (min(field["enum"]), max(field["enum"])) if "enum" in field else (field["minimum"], field["maximum"])


def _outline(field: Schema) -> str:
    if field["type"] == "array":
        return f"[{_outline(field['items'])}, ...]"
    if field["type"] == "object":
        return "{" + ", ".join(f'"{name}": {_outline(inner)}' for name, inner in field["properties"].items()) + "}"
    return f"<{_describe(field)}>"


def _describe(field: Schema) -> str:
    if field["type"] == "boolean":
        return "true or false"
    if field["type"] == "string":
        return " or ".join(json.dumps(choice, ensure_ascii=False) for choice in field.get("enum", ())) or "text"
    return "{} {:g} to {:g}".format(field["type"], *_bounds(field))


def _parse_value(raw: object, field: Schema) -> Any:
    """Returns None unless it is on the field's scale. Without a schema, judges write "4" for 4."""
    if field["type"] == "array":
        entries = [_parse_value(entry, field["items"]) for entry in raw] if isinstance(raw, list) else [None]
        return None if None in entries else entries
    if field["type"] == "object":
        given = raw if isinstance(raw, dict) else {}
        values = {name: _parse_value(given.get(name), inner) for name, inner in field["properties"].items()}
        return None if any(value is None for name, value in values.items() if name != "reason") else values
    if not isinstance(raw, str | int | float):
        return None
    word = str(raw).strip()
    if field["type"] == "boolean":
        return _BOOLEANS.get(_as_seen(word).lower())
    if field == TEXT:
        return word or None
    if field["type"] == "string":
        return _label_in(word, field["enum"])
    low, high = _bounds(field)
    with suppress(ValueError):
        # Whatever is between two digits leaves in doubt whether they are one number.
        if "_" not in word and low <= (value := float(_folded(_trimmed(word)))) <= high:
            return int(value) if value.is_integer() else value
    return None


def _label_in(word: str, choices: list[str]) -> str | None:
    """Compares ever more loosely until a label fits. A word that fits several is none of them."""
    for form in (str, str.casefold, _as_seen, lambda text: _as_seen(text).casefold()):
        wanted = form(word)
        if matches := [choice for choice in choices if form(choice) == wanted]:
            return matches[0] if wanted and len(matches) == 1 else None
    return None


def _trimmed(text: str) -> str:
    """Strips white space and invisible characters."""
    return text.strip() if text.isascii() else text.strip("".join(set(_BLANK.findall(text))))


def _folded(text: str) -> str:
    """Replaces compatibility characters, such as full-width ones. It leaves the likes of ², since 4² is not 42."""
    if text.isascii():
        return text
    plain = (each if unicodedata.category(each) == "No" else unicodedata.normalize("NFKC", each) for each in text)
    return unicodedata.normalize("NFC", "".join(plain)).replace("\N{MINUS SIGN}", "-")


def _as_seen(word: str) -> str:
    return word.strip() if word.isascii() else _folded(_INVISIBLE.sub("", word)).strip()


_OBJECT_START = re.compile(r'\{\s*"')
_LAYOUT = re.compile(r"""\\+[nrt]|[\s\\"']+""")
_MAX_OBJECTS = 100
_CONFLICTING = object()


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A quotation that the judge failed to escape can add a second score to its object."""
    members: dict[str, Any] = {}
    for written, raw in pairs:
        name, value = _trimmed(written), encodable(raw) if isinstance(raw, str) else raw
        members[name] = value if members.get(name, value) == value else _CONFLICTING
    return members


_decoder = json.JSONDecoder(object_pairs_hook=_members, strict=False)


def _objects(text: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Yields the outermost JSON objects, each with its source."""
    position = 0
    for _ in range(_MAX_OBJECTS):
        if not (opening := _OBJECT_START.search(text, position)):
            return
        try:
            fields, position = _decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            position = opening.end()
        else:
            yield fields, text[opening.start() : position]
    raise UnusableReply("the judge's reply holds several verdicts")


def _is_quoted(source: str, material: str) -> bool:
    return "{" in material and _without_layout(source) in _without_layout(material)


def _without_layout(text: str) -> str:
    return _LAYOUT.sub("", text if text.isascii() else _INVISIBLE.sub("", text))


def parse_verdict(reply: Reply, reply_format: ReplyFormat, material: str) -> dict[str, Any]:
    """Returns the verdict's fields, or raises UnusableReply. An object that is also in `material` is a quotation."""
    text = _trimmed(reply.text)
    if reply.refusal:
        raise UnusableReply("the judge refused")
    objects = list(_objects(text))
    bare = text.removeprefix("```json").strip("`").strip()
    if [source for _, source in objects] != [bare]:
        if reply.truncated:
            raise UnusableReply("the judge's reply was cut off")
        # Amid prose, a score with no reasoning is a thought along the way.
        objects = [(fields, source) for fields, source in objects if reply_format.names[0] in fields]
    if not objects:
        raise UnusableReply(
            "the judge's reply is not the JSON that was asked for" if text else "the judge's reply is empty"
        )
    verdicts = [fields for fields, source in objects if not _is_quoted(source, material)]
    if not verdicts:
        raise UnusableReply("the judge's reply only quotes the text under judgement")
    scores = [[fields.get(name) for name in reply_format.scores] for fields in verdicts]
    if _CONFLICTING in scores[0] or any(other != scores[0] for other in scores):
        raise UnusableReply("the judge's reply holds several verdicts")
    return reply_format.validate(verdicts[-1])


MAX_KEPT_LENGTH = 20_000  # characters of a raw reply or of a judge's hidden reasoning


@dataclass
class Verdict:
    fields: dict[str, Any] = field(default_factory=dict)
    error: str | None = None  # why there are no fields
    diagnostics: list[Diagnostic] = field(default_factory=list)
    model: str | None = None  # the one that really answered

    def note(self, message: str) -> None:
        self.diagnostics.append(Diagnostic(severity="info", message=shorten(message, MAX_KEPT_LENGTH)))

    def read(self, reply: Reply, reply_format: ReplyFormat, messages: list[Message]) -> bool:
        """Reads the reply, and returns whether it is usable. One that is not is kept as a diagnostic."""
        self.model = reply.model
        if reply.reasoning:
            self.note(f"The judge's reasoning: {reply.reasoning}")
        material = "\n".join(message.text for message in messages if message.role in ("user", "tool"))
        try:
            self.fields, self.error = parse_verdict(reply, reply_format, material), None
        except UnusableReply as cause:
            self.error = str(cause)
            self.note(f"Not used, since {cause}: {reply.refusal or reply.text}")
        return self.error is None


def with_format(messages: list[Message], reply_format: ReplyFormat, *advice: str) -> list[Message]:
    first, *rest = messages
    return [first.with_text("\n".join([first.text, *advice, reply_format.instruction])), *rest]


async def ask(client: ModelClient, model: str, messages: list[Message], reply_format: ReplyFormat) -> Verdict:
    """Sends `judge_messages`, and once more if the reply is unusable. Raises StepError if the first call fails."""
    verdict, messages = Verdict(), with_format(messages, reply_format)
    judge = partial(client.judge, model, schema=reply_format.schema, extra_tokens=reply_format.extra_tokens)
    first = await judge(messages)
    if verdict.read(first, reply_format, messages):
        return verdict
    *earlier, last = messages
    # At temperature 0 the same request would get the same reply.
    reminder = f"An earlier try failed: {verdict.error}. Keep the reasoning short. {reply_format.instruction}"
    retry_messages = [*earlier, last.with_text_around(after=f"\n{reminder}")]
    try:
        second = await judge(retry_messages, raise_cap=first.truncated)
    except StepError as error:
        verdict.note(f"Asking again failed: {error}")
        return verdict
    if verdict.read(second, reply_format, messages) and first.truncated and (first.reasoning or not first.text.strip()):
        client.expect_reasoning(model)
    return verdict
