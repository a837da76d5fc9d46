"""The form in which a record is sent and stored, where a long text that it holds several times is written once.

Each further copy is blanked, and listed under the record's own key `repeats`. So no value of a user's is ever read as a
marker, and a record without that key is already whole.
"""

import json
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, SerializerFunctionWrapHandler, WrapSerializer, model_validator
from pydantic_core import to_json

REPEATS = "repeats"
LONG = 2048  # characters; a shorter text is left where it is
_SEARCHED = 8  # only the longest texts are looked for inside each other, since that takes a scan for each pair

_Path = tuple[int, ...]  # positions, and not keys, which a search of the store would match


class _Repeat(NamedTuple):
    """The value at `path` is a slice of the text at `source`, or is what that slice says in JSON."""

    path: _Path
    source: _Path
    start: int
    end: int
    is_json: int = 0


class Packable(BaseModel):
    """A record that is read from either form. Only `packed_json` and `PACKED` write the packed one."""

    kept_whole: ClassVar[tuple[str, ...]] = ()  # the fields that are read straight from the stored JSON

    def packed_json(self) -> str:
        whole = self.model_dump_json(exclude_defaults=True)
        if len(whole) < 2 * LONG:
            return whole
        return to_json(_pack(self.model_dump(mode="json", exclude_defaults=True), self.kept_whole)).decode()

    @model_validator(mode="before")
    @classmethod
    def _unpacked(cls, fields: Any) -> Any:
        return unpack(fields) if type(fields) is dict and REPEATS in fields else fields


def _serialize(record: Packable, handler: SerializerFunctionWrapHandler) -> Any:
    return _pack(handler(record), record.kept_whole)


PACKED = WrapSerializer(_serialize, when_used="json")  # annotates a message's field


def unpack(fields: dict[str, Any]) -> dict[str, Any]:
    """Restores, in place, the parsed JSON of a record."""
    for path, source, start, end, is_json in reversed(fields.pop(REPEATS, ())):  # a source may itself be a repeat
        holder, key = _locate(fields, source)
        text = holder[key][start:end]
        holder, key = _locate(fields, path)
        holder[key] = json.loads(text) if is_json else text
    return fields


def _pack(fields: dict[str, Any], kept_whole: tuple[str, ...]) -> dict[str, Any]:
    if not _has_long_text(fields):
        return fields
    repeats = _blanked(fields, list(_rendered_in_response(fields)))
    kept = {position for position, name in enumerate(fields) if name in kept_whole}
    repeats += _blanked(fields, list(_repeated_texts(fields, kept)))
    return fields | {REPEATS: repeats} if repeats else fields


def _blanked(fields: dict[str, Any], repeats: list[_Repeat]) -> list[_Repeat]:
    """A text keeps its first character, by which the store finds the answers that are objects."""
    for repeat in repeats:
        holder, key = _locate(fields, repeat.path)
        holder[key] = holder[key][:1] if isinstance(holder[key], str) else None
    return repeats


def _rendered_in_response(fields: dict[str, Any]) -> Iterator[_Repeat]:
    """Where a target returns an object, the response is the JSON of its outputs, or of a part of them."""
    response, names = fields.get("response", ""), list(fields)
    if len(response) < LONG or response[0] not in "{[" or "outputs" not in fields:
        return
    source = (names.index("response"),)
    pending: list[tuple[_Path, dict[str, Any]]] = [((names.index("outputs"),), fields["outputs"])]
    while pending:
        parent, values = pending.pop()
        for position, value in enumerate(values.values()):
            path = (*parent, position)
            if len(text := json.dumps(value, ensure_ascii=False)) < LONG:
                continue
            if (start := response.find(text)) >= 0:
                yield _Repeat(path, source, start, start + len(text), is_json=1)
            elif isinstance(value, dict):
                pending.append((path, value))


def _repeated_texts(fields: dict[str, Any], kept: set[int]) -> Iterator[_Repeat]:
    found = sorted(_long_texts(fields, ()), key=lambda entry: (-len(entry[1]), entry[0][0] not in kept))
    places: dict[str, tuple[_Path, int]] = {}  # where each text can be read: the path of a whole one, and the offset
    searched: list[tuple[_Path, str]] = []
    for path, text in found:
        if text not in places:
            places[text] = path, 0
            if len(places) <= _SEARCHED:
                inside = ((source, start) for source, longer in searched if (start := longer.find(text)) >= 0)
                places[text] = next(inside, (path, 0))
                searched.append((path, text))
        source, start = places[text]
        if source != path and path[0] not in kept:
            yield _Repeat(path, source, start, start + len(text))


def _has_long_text(container: Any) -> bool:
    for value in container.values() if type(container) is dict else container:
        kind = type(value)
        if len(value) >= LONG if kind is str else (kind is dict or kind is list) and _has_long_text(value):
            return True
    return False


def _long_texts(value: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    if isinstance(value, str) and len(value) >= LONG:
        yield path, value
    elif isinstance(value, dict | list):
        for position, inner in enumerate(value.values() if isinstance(value, dict) else value):
            yield from _long_texts(inner, (*path, position))


def _locate(fields: dict[str, Any], path: _Path) -> tuple[Any, Any]:
    """Returns the object or list that holds the value, and its key or index there."""
    holder: Any = [fields]
    key: Any = 0
    for position in path:
        holder = holder[key]
        key = list(holder)[position] if isinstance(holder, dict) else position
    return holder, key
