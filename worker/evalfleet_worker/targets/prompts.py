"""The messages that a model target is asked with: the query, under the target's `prompt` and `system`."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from evalfleet_shared import templates
from evalfleet_shared.errors import Problem
from evalfleet_shared.records.conversation import (
    Message,
    as_messages,
    media_in,
    scripted_turns,
    to_chat_format,
    user_indexes,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.envelopes import SYSTEM_KEYS
from evalfleet_shared.spec.experiment import TargetSpec


class Prompt:
    """Its methods raise ValueError if a template cannot be filled in."""

    def __init__(self, target: TargetSpec) -> None:
        self._prompt, self._system, self._has_images = target.prompt, target.system, bool(target.images)

    @cached_property
    def _named(self) -> set[str]:
        """It is found late, since an imported experiment's target is only described, and its prompt never compiled."""
        return templates.columns(self._prompt) if self._prompt and templates.is_well_formed(self._prompt) else set()

    @cached_property
    def _takes_row_system(self) -> bool:
        return not self._system and self._named.isdisjoint(SYSTEM_KEYS)

    @cached_property
    def replaces_query(self) -> bool:
        """A prompt that uses the query rewords a turn, and the rest stays. Any other replaces the whole query."""
        return bool(self._prompt) and not (self._named and "query" in templates.variables(self._prompt or ""))

    def turns(self, example: Example) -> list[list[Message]]:
        """Returns what is added to the conversation before each of the model's answers."""
        turns = [as_messages(example.query)]
        if self.replaces_query:
            turns = [[self._in_place_of(example)]]
        elif isinstance(example.query, list):
            turns = [self._reworded(turn, example) for turn in scripted_turns(example.query) or turns]
            turns[0] = example.with_row_system(turns[0]) if self._takes_row_system else turns[0]
        elif self._prompt:
            turns = [[Message.of("user", templates.render(self._prompt, example.target_values()))]]
        turns[0] = example.with_images(turns[0])
        if self._system:
            turns[0] = [Message.of("system", templates.render(self._system, _values(example))), *turns[0]]
        return turns

    def problems(self) -> Iterator[Problem]:
        for key, template in (("prompt", self._prompt), ("system", self._system)):
            if self._has_images and template and "images" in templates.variables(template):
                fix = "Remove it. They are sent after the user's text."
                yield Problem("a model cannot see images that are written into a text.", fix, key=("target", key))

    def leaves_out_messages(self, example: Example) -> bool:
        """Returns whether the model sees nothing of a message that comes before the user's last one."""
        if not (self.replaces_query and isinstance(example.query, list)) or scripted_turns(example.query):
            return False
        try:
            sent = "\n".join(message.text for message in self.turns(example)[0])
        except templates.TemplateError:  # which is reported as a problem of its own
            return False
        texts = (message.text.strip() for message in _asked(example.query)[:-1])
        return any(text not in sent and json.dumps(text, ensure_ascii=False)[1:-1] not in sent for text in texts)

    def _in_place_of(self, example: Example) -> Message:
        text = templates.render(self._prompt or "", _values(example))
        media = media_in(_asked(example.query)) if isinstance(example.query, list) else []
        return Message.of("user", None).with_text(text, media)

    def _reworded(self, messages: list[Message], example: Example) -> list[Message]:
        if not self._prompt:
            return messages
        last = next(reversed(user_indexes(messages)), len(messages))
        said = messages[last] if last < len(messages) else Message.of("user", "")
        text = templates.render(self._prompt, _values(example) | {"query": said.text})
        return [*messages[:last], Message.of("user", None).with_text(text, said.media), *messages[last + 1 :]]


def _asked(messages: list[Message]) -> list[Message]:
    """Returns the messages up to the user's last."""
    return messages[: next(reversed(user_indexes(messages)), len(messages)) + 1]


def _values(example: Example) -> dict[str, Any]:
    """Media are sent beside a prompt's text, so `conversation` only notes where they are."""
    values = example.target_values()
    if isinstance(example.query, list) and media_in(example.query) and "conversation" not in example.inputs:
        noted = [Message(m.root | {"content": m.readable_text}) if m.media else m for m in example.query]
        values["conversation"] = to_chat_format(noted)
    return values
