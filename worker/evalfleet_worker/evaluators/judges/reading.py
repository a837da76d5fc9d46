"""Finds the verdict in a judge's reply, among prose, code fences and quotations."""

import json
import re
from collections.abc import Iterator
from typing import Any

from evalfleet_shared.json_values import encodable
from evalfleet_worker.evaluators.judges.forms import Form, Unusable
from evalfleet_worker.llm.replies import Reply

_OBJECT_START = re.compile(r'\{\s*"')
_LAYOUT = re.compile(r"""\\+[nrt]|[\s\\"']+""")
_MAX_OBJECTS = 100
_CONFLICTING = object()


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A quotation that the judge failed to escape can add a second score to its object."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        value = encodable(value) if isinstance(value, str) else value
        members[name] = value if members.get(name, value) == value else _CONFLICTING
    return members


_decoder = json.JSONDecoder(object_pairs_hook=_members, strict=False)


def _objects(text: str) -> Iterator[tuple[dict[str, Any], str]]:
    """The outermost JSON objects, each with its source."""
    position = 0
    for _ in range(_MAX_OBJECTS):
        if not (opening := _OBJECT_START.search(text, position)):
            return
        try:
            found, position = _decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            position = opening.end()
        else:
            yield found, text[opening.start() : position]
    raise Unusable("the judge's reply holds several verdicts")


def _is_quoted(source: str, material: str) -> bool:
    return "{" in material and _LAYOUT.sub("", source) in _LAYOUT.sub("", material)


def verdict_in(reply: Reply, form: Form, material: str) -> dict[str, Any]:
    """`material` is what the judge was shown: an object that also stands there is a quotation. Raises Unusable."""
    text = reply.text.strip()
    if reply.refusal:
        raise Unusable("the judge refused")
    objects = list(_objects(text))
    bare = text.removeprefix("```json").strip("`").strip()
    if [source for _, source in objects] != [bare]:
        if reply.truncated:
            raise Unusable("the judge's reply was cut off")
        # Amid prose, a score with no reasoning is a thought along the way.
        objects = [(found, source) for found, source in objects if form.names[0] in found]
    if not objects:
        raise Unusable("the judge's reply is not the JSON that was asked for" if text else "the judge's reply is empty")
    own = [found for found, source in objects if not _is_quoted(source, material)]
    if not own:
        raise Unusable("the judge's reply only quotes the text under judgement")
    scores = [[found.get(name) for name in form.scores] for found in own]
    if _CONFLICTING in scores[0] or any(other != scores[0] for other in scores):
        raise Unusable("the judge's reply holds several verdicts")
    return form.checked(own[-1])
