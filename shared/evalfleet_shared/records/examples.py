"""A dataset row as it is stored and sent."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import Field

from evalfleet_shared.cells import parse_cell
from evalfleet_shared.records.contexts import as_texts
from evalfleet_shared.records.conversation import (
    Message,
    Query,
    as_messages,
    last_user_text,
    listed_texts,
    media_in,
    scripted_turns,
    to_chat_format,
    user_indexes,
)
from evalfleet_shared.records.formats.envelopes import MESSAGE_KEYS, system_in
from evalfleet_shared.records.images import RowImage
from evalfleet_shared.records.packing import Packable
from evalfleet_shared.records.pairwise import Pair
from evalfleet_shared.records.parts import SCRIPTED, SYSTEM_ROLES, Image, blocks_in, text_block
from evalfleet_shared.records.simulation import Scenario

_NAMES_TURNS = re.compile("turn|message|conversation|dialog|chat|utterance|quer|question|prompt", re.IGNORECASE)

_Keys = tuple[str, ...]


class Example(Packable):
    kept_whole = ("id", "inputs", "outputs", "metadata", "query", "contexts", "own_contexts", "scenario", "images")

    id: str
    inputs: dict[str, Any] = Field(default_factory=dict)
    outputs: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    query: Query | None = None
    recorded: Any = None  # the answer, for a column target; None if the row lacks it
    # the contexts that come from the row, in the form of `Contexts.to_dict`
    contexts: dict[str, Any] = Field(default_factory=dict)
    # likewise, by step, for evaluators with sources of their own
    own_contexts: dict[str, dict[str, Any]] = Field(default_factory=dict)
    pair: Pair | None = None  # the answers to compare, in a pairwise experiment
    scenario: Scenario | None = None  # for a simulated user
    images: list[RowImage] | None = None  # None unless the experiment has `target.images`

    @property
    def columns(self) -> dict[str, Any]:
        return {**self.metadata, **self.outputs, **self.inputs}

    @property
    def query_text(self) -> str:
        return last_user_text(self.query)

    def contexts_for(self, step: str) -> dict[str, Any]:
        """Returns the row's contexts, with those that the step binds for itself in their place."""
        return self.contexts | self.own_contexts.get(step, {})

    @property
    def stored_images(self) -> dict[str, int]:
        """Returns the bytes of each, by its digest."""
        return {digest: image.size for image in self.images or () if (digest := image.digest)}

    def images_missing_from(self, media: Iterable[object]) -> list[Image]:
        held = {part.url for part in media if isinstance(part, Image)}
        return [image.part for image in self.images or () if image.url not in held]

    def with_images(self, messages: list[Message]) -> list[Message]:
        """Adds the row's images that the messages lack: to the first of a list of turns, else the user's last one."""
        if not (self.images and (missing := self.images_missing_from(media_in(messages)))):
            return messages
        end = next((index for index, message in enumerate(messages, 1) if message.is_scripted), len(messages))
        if not (users := user_indexes(messages[:end])):
            messages, users = [*messages[:end], Message.of("user", None), *messages[end:]], [end]
        said = messages[users[-1]].root
        blocks = [
            text_block(each) if isinstance(each, str) else each for each in blocks_in(said.get("content") or None)
        ]
        shown = Message(said | {"content": [*blocks, *(part.raw for part in missing)]})
        return [*messages[: users[-1]], shown, *messages[users[-1] + 1 :]]

    def with_row_system(self, messages: list[Message]) -> list[Message]:
        """Gives a conversation that has no system message the one that the row keeps in a column beside it."""
        if self.columns.keys().isdisjoint(MESSAGE_KEYS) or any(message.role in SYSTEM_ROLES for message in messages):
            return messages
        return [*map(Message, system_in(self.inputs)), *messages]

    @property
    def data_column(self) -> str | None:
        """Returns the input that the query's turns came from, if its name suggests data, as `documents` does."""
        if not (turns := [turn[-1].text for turn in scripted_turns(self.query)]):
            return None
        names = [name for name, value in self.inputs.items() if listed_texts(value) == turns]
        return None if any(map(_NAMES_TURNS.search, names)) else next(iter(names), None)

    def for_turn(self, index: int) -> Self:
        """Where a list of references has an entry for each of the query's turns, keeps only this turn's."""
        count, example = len(scripted_turns(self.query)), self
        for part in ("outputs", "metadata") if count > 1 else ():
            for keys, entries in _lists_in(getattr(self, part)):
                if len(entries) == count:
                    example = example._with_entry(part, keys, entries, index)
        return example

    def _with_entry(self, part: str, keys: _Keys, entries: list[Any], index: int) -> Self:
        """The column changes too, since a rescore binds the reference again."""

        def narrowed(contexts: dict[str, Any]) -> dict[str, Any]:
            if contexts.get("reference") != as_texts(entries):
                return contexts
            own = as_texts(entries[index])
            return contexts | {"reference": own} if own else {k: v for k, v in contexts.items() if k != "reference"}

        contexts, own_contexts = narrowed(self.contexts), {key: narrowed(own) for key, own in self.own_contexts.items()}
        if (contexts, own_contexts) == (self.contexts, self.own_contexts):
            return self
        columns = _replaced(getattr(self, part), keys, entries[index])
        return self.model_copy(update={"contexts": contexts, "own_contexts": own_contexts, part: columns})

    def row_values(self) -> dict[str, Any]:
        """Returns what a source's path or template can name."""
        columns = self.columns
        return {"inputs": columns, "outputs": self.outputs, "metadata": self.metadata, **columns}

    def target_values(self) -> dict[str, Any]:
        """Returns what a target's templates can name, which never includes the reference."""
        conversation = to_chat_format([m.without(SCRIPTED) if m.is_scripted else m for m in as_messages(self.query)])
        images = {} if self.images is None else {"images": [image.url for image in self.images]}
        return {"inputs": self.inputs, "conversation": conversation, **self.inputs, **images, "query": self.query_text}


def _lists_in(cell: Any, keys: _Keys = ()) -> Iterator[tuple[_Keys, list[Any]]]:
    """Yields the list that a cell holds, or else the lists inside its objects, each with the keys that lead to it."""
    value = parse_cell(cell)
    if isinstance(value, list):
        yield keys, value
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from _lists_in(inner, (*keys, key))


def _replaced(cell: Any, keys: _Keys, entry: Any) -> Any:
    if not keys:
        return entry
    fields = parse_cell(cell)
    return fields | {keys[0]: _replaced(fields[keys[0]], keys[1:], entry)}
