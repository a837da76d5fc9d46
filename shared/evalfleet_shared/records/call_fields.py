"""Finds the fields that hold tool calls by their names or types, whether or not their form is one that is read."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evalfleet_shared.cells import parse_cell
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.contexts import is_empty

ANY_ENTRY = "*"  # in a path, stands for the entries of a list

_NAMES_CALLS = re.compile(
    r"(actual.?)?(tool.?(calls?|invocations)|tools.?(called|used)|function.?calls?|intermediate.?steps)", re.IGNORECASE
)
_NAMES_A_TOOL = re.compile(r"(tool.?|function.?)?name|tool|function|action", re.IGNORECASE)
_CALL_TYPES = ("tool-call", "tool_call", "tool_use", "function_call")  # of a block, in the usual SDKs
_SEPARATOR = re.compile(r"[,;|\n]")
_WORD = re.compile(r"\w+(?:[.:/-]+\w+)*")
_SAYS_NONE = ("0", "0.0", "false", "none", "null", "{}", "auto")  # as a table's cell or a request spells it


def holds_calls(name: object, value: object) -> bool:
    return bool(_NAMES_CALLS.fullmatch(str(name))) and not _says_none(value)


def tool_stem(name: str) -> str:
    """Returns a tool's name without its namespace, case and separators."""
    return re.sub(r"[-_\s]", "", re.split(r"[:./]|__", name)[-1].casefold())


def may_name(text: str, tools: Iterable[str]) -> bool:
    """Returns whether the text, or a word of it, is one of the tools' names, however that is spelt."""
    return not set(map(tool_stem, tools)).isdisjoint(map(tool_stem, [text, *_WORD.findall(text)]))


def tools_by_path(outputs: Mapping[str, Any], known: Mapping[str, list[str]] | None = None) -> dict[str, list[str]]:
    """Returns the dotted path of each such field at any depth, and the tools that it names, after those `known`."""
    found = dict(known or {})
    for path, value in _fields_in(outputs, ()):
        found[path] = sorted({*found.get(path, ()), *_tools_in(value)})
    return found


def with_earlier_calls(outputs: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Puts an earlier turn's calls before these. Nested fields are left alone, since they may be a session's state."""
    calls = {name: _joined(before, outputs.get(name)) for name, before in earlier.items() if holds_calls(name, before)}
    return {**outputs, **calls}


def _says_none(value: object) -> bool:
    if isinstance(value, dict) and all(map(_says_none, value.values())):
        return True
    return is_empty(value) or str(value).strip().lower() in _SAYS_NONE


def _fields_in(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for entry in value:
            yield from _fields_in(entry, (*path, ANY_ENTRY))
    elif isinstance(value, Mapping):
        if path and value.get("type", value.get("part_kind")) in _CALL_TYPES:
            yield ".".join(path), value
        for name, inner in value.items():
            if holds_calls(name.rpartition(".")[2], inner):  # a table's column may have a dotted name
                yield ".".join((*path, name)), inner
            else:
                yield from _fields_in(inner, (*path, name))


def _tools_in(value: object) -> Iterator[str]:
    """A call's arguments are passed over, since one may be a word that is also a tool's name."""
    if isinstance(value := parse_cell(value), str):
        yield from filter(None, map(str.strip, _SEPARATOR.split(value)))
    elif isinstance(value, list):
        for entry in value:  # a list within it is a call and its arguments or its result
            yield from _tools_in(entry[:1] if isinstance(entry, list) else entry)
    elif isinstance(value, dict):
        named = [inner for key, inner in value.items() if _NAMES_A_TOOL.fullmatch(key) or holds_calls(key, inner)]
        yield from _tools_in(named or [key for key, inner in value.items() if not _says_none(inner)])


def _joined(before: Any, now: Any) -> Any:
    """It keeps the type that the target gave wherever it can, since the user's evaluators expect that."""
    if _says_none(now):
        return before
    match parse_cell(before), parse_cell(now):
        case bool(), bool():
            return True
        case int() | float(), int() | float():
            return before + now
        case str(), str():
            return f"{before}, {now}"
        case _ if _are_counts(before) and _are_counts(now):
            return {tool: before.get(tool, 0) + now.get(tool, 0) for tool in before | now}
        case parts:
            calls = [call for part in parts for call in (part if isinstance(part, list) else [part])]
            return as_text(calls) if isinstance(now, str) else calls


def _are_counts(value: object) -> bool:
    return isinstance(value, dict) and all(type(count) is int for count in value.values())
