"""A conversation between a simulated user and a live target, which gives the item its answer."""

import uuid
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile
from typing import Any

from evalfleet_shared import templates
from evalfleet_shared.errors import Problem
from evalfleet_shared.json_values import digest
from evalfleet_shared.records.answers import Answer, Figure, Simulation
from evalfleet_shared.records.call_fields import tools_by_path, with_earlier_calls
from evalfleet_shared.records.conversation import (
    Message,
    as_messages,
    assistant_text,
    last_user_text,
    query_and_response,
    scripted_turns,
    to_chat_format,
    user_indexes,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.parts import SYSTEM_ROLES
from evalfleet_shared.records.simulation import USER_FAILED, Progress, Scenario, Turn
from evalfleet_shared.records.traces import continue_trace, next_number
from evalfleet_shared.spec.experiment import ExperimentSpec, HttpSpec
from evalfleet_worker.case import with_understood_query
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.meter import Meter
from evalfleet_worker.llm.providers import join_paragraphs
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.base import Attempt, ConfiguredTarget, LiveTarget, Target
from evalfleet_worker.targets.outputs import failed_answer
from evalfleet_worker.targets.users import user_of
from evalfleet_worker.user_code import UserCode

DEFAULT_MAX_TURNS = 10
_STAND_IN = "..."  # for what only the run can tell


class SimulatedConversation(ConfiguredTarget):
    """The target is called once for each of the user's messages, with the conversation so far as its query."""

    def __init__(self, responder: LiveTarget, spec: ExperimentSpec) -> None:
        super().__init__(responder.target, spec)
        self._responder = type(responder)(responder.target, spec.model_copy(update={"split": "last_turn"}))
        self._user = user_of(spec)
        self._user_functions = list(filter(None, [self._user.user.function]))
        self.model, self.max_model_calls = responder.model, responder.max_model_calls
        self.function, self.has_tools = responder.function, responder.has_tools
        self.user_model, self.default_concurrency = self._user.user.model, responder.default_concurrency

    @property
    def responder(self) -> Target:
        return self._responder

    async def answer(self, example: Example, attempt: Attempt) -> Answer:
        responder = self._responder
        try:
            example = with_understood_query(example)
            functions = attempt.clients("target", responder.functions()).functions
            keeps_state = self.target.stateful or not responder.sees_earlier_turns(functions)
        except StepError as error:
            return failed_answer(error)
        saved = attempt.progress
        progress = saved.model_copy(deep=True) if saved else Progress(id=uuid.uuid4().hex)
        progress.resumed = progress.answer is not None
        while True:
            take_turn = self._reply if progress.turns and progress.turns[-1].reply is None else self._ask
            if ending := await take_turn(example, progress, attempt):
                return self._answer_of(example, progress, ending)
            await attempt.save(None if keeps_state else progress.model_copy(deep=True))

    async def _ask(self, example: Example, progress: Progress, attempt: Attempt) -> Simulation | None:
        """Adds the user's next message, or returns how the conversation has ended."""
        given, before = _opening(example)
        if (number := len(progress.turns)) < len(given):
            progress.turns.append(Turn(said=given[number]))
            return None
        clients = attempt.clients("user", self._user_functions)
        before = before if number == 0 else []
        heard = progress.model_copy(update={"turns": [*progress.turns, Turn(said=before)]})
        try:
            text, is_last = await self._user.speak(example, heard, number - len(given), clients)
            if text is None and number == 0:
                raise StepError("it ended the conversation before it had said anything")
        except StepError as error:
            failure = failed_answer(error)
            failure.error = f"{USER_FAILED}: {failure.error}"
            _add_turn(progress, failure, Meter())
            return Simulation(user_failed=True)
        if text is None:
            return Simulation(ended="done")
        progress.turns.append(Turn(said=[*before, Message.of("user", text)], is_last=is_last))
        return None

    async def _reply(self, example: Example, progress: Progress, attempt: Attempt) -> Simulation | None:
        """Adds the target's reply, and returns how the conversation has ended, if it has."""
        clients, turn = attempt.clients("target", self._responder.functions()), progress.turns[-1]
        clients.meter.first_number = next_number(progress.answer) if progress.answer else 0
        conversation = _conversation(example, progress)
        answer = await self._responder.measured_call(self._asked(example, conversation, progress.id), clients)
        if not answer.error:
            reply = _reply_in(answer, conversation)
            try:
                storable(to_chat_format([*progress.conversation, *reply]), "the conversation")
                turn.reply = reply
            except StepError as error:
                answer = failed_answer(error)
        _add_turn(progress, answer, clients.meter)
        if not turn.reply:
            return Simulation()
        if self.model and turn.reply[-1].tool_calls:  # no API takes another turn after a call that has no result
            return Simulation(ended="tool_call")
        if turn.is_last:
            return Simulation(ended="done")
        return Simulation(ended="max_turns") if len(progress.turns) >= self.turn_count(example) else None

    def _asked(self, example: Example, conversation: list[Message], conversation_id: str) -> Example:
        """An input that held the opening now holds the latest turn, so that nothing answers the opening again."""
        now = last_user_text(conversation) if isinstance(example.query, str) else to_chat_format(conversation)
        stale = [example.scenario.query_column] if example.scenario else []
        inputs = {name: now if name in stale else value for name, value in example.inputs.items()}
        inputs = {name: value for name, value in inputs.items() if name != "conversation"}
        changes = {"query": conversation, "inputs": inputs | {"conversation_id": conversation_id}}
        return example.model_copy(update=changes)

    def _answer_of(self, example: Example, progress: Progress, simulation: Simulation) -> Answer:
        answer, conversation = progress.answer, _conversation(example, progress)
        assert answer is not None
        if not (conversation and conversation[0].role in SYSTEM_ROLES):
            conversation = [*_system_in(answer), *conversation]
        answer.history, answer.messages = query_and_response(conversation, self.spec.split)
        if self.spec.split == "full" and not answer.error:
            answer.response = assistant_text(answer.messages)
            answer.refusal = None if answer.response else answer.refusal
        answer.query, answer.simulation = None, simulation
        simulation.instructions = (example.scenario or Scenario()).instructions
        simulation.turns, simulation.resumed = len(progress.turns), progress.resumed
        simulation.repeats_calls = not self.model and _repeats_calls(progress.turns)
        answer.truncated |= simulation.ended == "tool_call"
        return answer

    def turn_count(self, example: Example) -> int:
        script = (example.scenario or Scenario()).script
        whole = len(_opening(example)[0]) + len(script) if script else None
        return min(filter(None, [whole, self._user.user.max_turns]), default=DEFAULT_MAX_TURNS)

    def reuse_key(self, example: Example, repetition: int) -> str | None:
        first = self._responder.reuse_key(self._first_turn(example), repetition)
        if first is None or (user := self._user.identity()) is None:
            return None
        scenario = (example.scenario or Scenario()).model_dump()
        asked = (to_chat_format(example.query), example.inputs, self.templates())
        return digest(first, user, scenario, self.turn_count(example), self.spec.split == "full", *asked)

    def _first_turn(self, example: Example) -> Example:
        given, before = _opening(example)
        return self._asked(example, given[0] if given else [*before, Message.of("user", _STAND_IN)], _STAND_IN)

    def template_values(self, example: Example) -> dict[str, Any]:
        return self._first_turn(example).target_values()

    def why_unknown(self, figure: Figure) -> str | None:
        return self._responder.why_unknown(figure)

    def http_calls(self) -> list[HttpSpec]:
        return self._responder.http_calls()

    def functions(self) -> list[str]:
        return [*self._responder.functions(), *self._user_functions]

    def templates(self) -> list[str]:
        return self._responder.templates()

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        yield from self._responder.code_problems(code)
        yield from self._user.code_problems(code)

    def problems(self) -> Iterator[Problem]:
        yield from self._responder.problems()
        if self.spec.split == "per_turn":
            what = "per_turn makes an item of each turn in the dataset, and a simulated user's turns are not there."
            yield Problem(what, "Use `full`, or `last_turn`.", key=("split",))
        if self.spec.query and self.spec.query.output is not None:
            yield Problem("is the user's opening message, so it cannot come from the outputs.", key=("query", "output"))
        instructions = self._user.user.instructions or ""
        if templates.takes_all_inputs(instructions) or "get" in templates.columns_in([instructions]):
            what = "names `inputs` as a whole, so it is not clear which columns to keep from the target."
            yield Problem(
                what,
                "Name each column, as in {{ goal }} or {{ mood | default('calm') }}.",
                key=("user", "instructions"),
            )
        sent = [self.target.prompt] if self.target.prompt else self.templates() if self.target.http else None
        if sent is not None and templates.columns_in(sent).isdisjoint(("query", "conversation")):
            fix = "Write {{ query }} for the latest message, or {{ conversation }} for them all."
            key = ("target", "http" if self.target.http else "prompt")
            yield Problem("leaves out what the simulated user says.", fix, key=key)

    def warning_for(self, example: Example) -> Problem | None:
        if self.target.http and templates.columns_in(self.templates()).isdisjoint(("conversation", "conversation_id")):
            what = "the service is sent only the latest message, and no id that is new for each conversation."
            fix = "Send {{ conversation }}, or {{ conversation_id }} if it keeps the earlier turns itself."
            return Problem(what, fix, key=("target", "http"))
        return None


def _opening(example: Example) -> tuple[list[list[Message]], list[Message]]:
    """Returns the turns that the query supplies or, if it does not end with the user's, what comes before the first."""
    if turns := scripted_turns(example.query):
        return [example.with_row_system(turns[0]), *turns[1:]], []
    messages = as_messages(example.query) if example.query else []
    if isinstance(example.query, list):
        messages = example.with_row_system(messages)
    return ([messages], []) if messages and messages[-1].role == "user" else ([], messages)


def _conversation(example: Example, progress: Progress) -> list[Message]:
    """The row's images stay with the first turn."""
    if not progress.turns:
        return []
    first = progress.turns[0].said
    return [*example.with_images(first), *progress.conversation[len(first) :]]


def _reply_in(answer: Answer, asked: list[Message]) -> list[Message]:
    """Returns what the target added, which ends with its answer even if that was given beside its messages."""
    reply = [*_own_steps(answer.history, asked), *answer.messages] if answer.messages else []
    if reply and answer.response.strip() in assistant_text(reply):
        return reply
    if reply and reply[-1].role == "assistant" and not reply[-1].tool_calls:  # a draft, which no user would see
        return [*reply[:-1], reply[-1].with_text(answer.response)]
    return [*reply, Message.of("assistant", answer.response or answer.refusal or "")]


def _own_steps(history: list[Message], asked: list[Message]) -> list[Message]:
    """An agent may put messages of its own in the user's role, and so what it did before them is in its history.

    The latest message may have been reworded, and an earlier one with the same text must not be taken for it.
    """
    *earlier, said = (asked[index].text for index in user_indexes(asked))
    indexes = user_indexes(history)
    if [history[index].text for index in indexes[: len(earlier)]] == earlier:
        indexes = indexes[len(earlier) :]
    ours = [index for index in indexes if history[index].text == said]
    return history[ours[-1] + 1 :] if ours else []


def _repeats_calls(turns: list[Turn]) -> bool:
    """An agent that keeps a session may report all of its calls so far. It may also have made them again."""
    made = (
        [(call.name, call.arguments) for message in turn.reply for call in message.tool_calls]
        for turn in turns
        if turn.reply
    )
    pairs = list(pairwise(dropwhile(lambda calls: not calls, made)))
    return bool(pairs) and all(later[: len(earlier)] == earlier for earlier, later in pairs)


def _system_in(answer: Answer) -> list[Message]:
    return list(takewhile(lambda message: message.role in SYSTEM_ROLES, answer.history))


def _add_turn(progress: Progress, answer: Answer, meter: Meter) -> None:
    """Makes this the conversation's answer, with what the earlier turns used and did."""
    has_usage = bool(meter.results or meter.has_uncounted_calls)
    if earlier := progress.answer:
        answer = continue_trace(earlier, answer)
        if progress.has_usage:
            for name in ("input_tokens", "output_tokens", "cost"):
                before, now = getattr(earlier, name), getattr(answer, name) if has_usage else 0
                setattr(answer, name, None if before is None or now is None else before + now)
            answer.unpriced = (answer.unpriced or earlier.unpriced) and answer.input_tokens is not None
        answer.started_at, answer.latency = earlier.started_at, (earlier.latency or 0) + (answer.latency or 0)
        answer.latency_inflated |= earlier.latency_inflated
        answer.truncated |= earlier.truncated
        answer.reasoning = join_paragraphs(earlier.reasoning, answer.reasoning)
        answer.metadata, answer.tags = earlier.metadata | answer.metadata, [*dict.fromkeys(earlier.tags + answer.tags)]
        answer.tools, answer.model = answer.tools or earlier.tools, answer.model or earlier.model
        answer.history = answer.history if _system_in(answer) else earlier.history
        answer.outputs = with_earlier_calls(answer.outputs, earlier.outputs)
        answer.earlier_tools = tools_by_path(earlier.outputs, earlier.earlier_tools) or None
    answer.history, answer.messages = _system_in(answer), []  # the turns hold the rest
    progress.answer, progress.has_usage = answer, progress.has_usage or has_usage
