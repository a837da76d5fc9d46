"""The kinds of simulated user: a model, a script and a function."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from evalfleet_shared.errors import Problem
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.conversation import Message, assistant_text, media_in, to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.simulation import Progress, Scenario
from evalfleet_shared.spec.experiment import ExperimentSpec, UserSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.base import TargetClients
from evalfleet_worker.user_code import CodeLoadError, UserCode
from evalfleet_worker.user_code.parameters import Wanted, bound, wanted_by

PROMPT_VERSION = 1  # raised whenever a model is asked in another way
END = "<end_of_conversation>"

_ENDING = re.compile(r"[`*]{0,3}(?:</?end[ _]of[ _]conversation ?/?>|end_of_conversation)[`*]{0,3}", re.IGNORECASE)
_OPENING = "(The assistant is waiting. Write your first message.)"
_SILENCE = "(The assistant's reply is empty.)"
_PARAMETERS = ("conversation", "conversation_id", "instructions", "inputs")
_ROLE = f"""You play a person who is chatting with an assistant, so that the assistant can be tested.

- Write only that person's next message, as briefly as a person would type it. Never write the assistant's part.
- The assistant has not seen your brief. Do not quote or mention it. Give a detail when it is asked for or needed.
- Make nothing up. If you are asked for a fact that your brief lacks, say that you do not have it.
- Do not do the assistant's work, and do not settle for less than your brief asks.
- An offer, or a request for your consent, is not yet the deed. Answer it, and wait for the result.
- When the assistant has done all that you came for, or clearly will not, reply with {END} alone.

Your brief:
"""
_SWAPPED = {"user": "assistant", "assistant": "user"}


class Utterance(NamedTuple):
    text: str | None  # None if the user has no more to say
    is_last: bool = False


class User(ABC):
    def __init__(self, spec: ExperimentSpec) -> None:
        assert spec.user is not None
        self.user: UserSpec = spec.user
        self._spec = spec

    @abstractmethod
    async def speak(self, example: Example, progress: Progress, turn: int, clients: TargetClients) -> Utterance:
        """`turn` counts from the first message that the example's query does not supply. Raises StepError."""

    def identity(self) -> object:
        """Returns what decides its messages besides the scenario, or None if the user's code has a part in them."""
        return None

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        yield from ()


class ScriptedUser(User):
    async def speak(self, example: Example, progress: Progress, turn: int, clients: TargetClients) -> Utterance:
        script = _scenario(example).script
        return Utterance(script[turn], is_last=turn + 1 == len(script))

    def identity(self) -> object:
        return "script"


class ModelUser(User):
    async def speak(self, example: Example, progress: Progress, turn: int, clients: TargetClients) -> Utterance:
        assert self.user.model is not None
        swapped = [(_SWAPPED[role], text or _SILENCE) for role, text in _heard(progress)]
        if not swapped or swapped[0][0] == "assistant":  # many servers want the user to speak first
            swapped.insert(0, ("user", _OPENING))
        messages = [Message.of("system", f"{_ROLE}{_scenario(example).instructions}")]
        messages += [Message.of(role, text) for role, text in swapped]
        reply = await clients.models.chat(self.user.model, messages, self._spec.models[self.user.model].params)
        if reply.refusal:
            raise StepError(f"its model refused: {storable(reply.refusal, 'the refusal')}")
        if reply.truncated:
            raise StepError("its message was cut off at the model's output cap")
        if not reply.text.strip():
            raise StepError("its model gave an empty message")
        return _utterance(reply.text.strip())

    def identity(self) -> object:
        model = self._spec.user_model
        return model and (PROMPT_VERSION, model.base_url, model.api, model.model, to_json_value(model.params))


class FunctionUser(User):
    async def speak(self, example: Example, progress: Progress, turn: int, clients: TargetClients) -> Utterance:
        path, functions = self.user.function or "", clients.functions
        values = {
            "conversation": to_chat_format([Message.of(role, text) for role, text in _heard(progress)]),
            "conversation_id": progress.id,
            "instructions": _scenario(example).instructions,
            "inputs": to_json_value(example.columns),
        }
        function = functions.load(path)
        said = await functions.run(bound(function, functions.inspected(path, _wanted), values), self.user.timeout)
        if said is None:
            return Utterance(None)
        if not (isinstance(said, str) and said.strip()):
            given = "a blank text" if isinstance(said, str) else f"a value of type {type(said).__name__}"
            raise StepError(f"{path} returned {given}. Return the next message, or None to end the conversation")
        return _utterance(said)

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        try:
            with suppress(CodeLoadError):
                _wanted(code.function(self.user.function or ""))
        except StepError as error:
            yield Problem(f"{error}.", key=("user", "function"))


def user_of(spec: ExperimentSpec) -> User:
    assert spec.user is not None
    kinds: dict[str, type[User]] = {"model": ModelUser, "script": ScriptedUser, "function": FunctionUser}
    return kinds[spec.user.kind](spec)


def _utterance(said: str) -> Utterance:
    """Words beside the marker, such as a last "yes", are still answered, or the target could never act on them."""
    text, endings = _ENDING.subn("", storable(said, "its message"))
    if not endings:
        return Utterance(text)
    return Utterance(text.strip() if any(map(str.isalnum, text)) else None, is_last=True)


def _scenario(example: Example) -> Scenario:
    return example.scenario or Scenario()


def _wanted(function: Callable[..., Any]) -> Wanted:
    return wanted_by(function, _PARAMETERS, "a user's function")


def _heard(progress: Progress) -> list[tuple[str, str]]:
    """Returns who said what, as a person would see it: with no system message, reasoning or tool traffic."""
    spoken = []
    for turn in progress.turns:
        for is_user, run in groupby(turn.said, key=lambda message: message.role == "user"):
            if is_user:
                spoken.append(("user", "\n\n".join(message.readable_text for message in run)))
            elif text := _shown(list(run)):
                spoken.append(("assistant", text))
        if turn.reply is not None:
            spoken.append(("assistant", _shown(turn.reply)))
    return spoken


def _shown(messages: list[Message]) -> str:
    said = [message for message in messages if message.role == "assistant"]
    marks = Message.of("assistant", None).with_text("", media).readable_text if (media := media_in(said)) else ""
    return f"{assistant_text(said) or ' '.join(message.refusal for message in said)} {marks}".strip()
