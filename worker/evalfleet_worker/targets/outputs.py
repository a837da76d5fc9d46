"""Finds the answer in what a target returned, and sets aside what is not scored: reasoning and self-assessment."""

import re
from collections.abc import Callable
from typing import Any

from evalfleet_shared.json_values import as_text, get_path
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import (
    Message,
    answer_in,
    as_messages,
    assistant_text,
    conversation_in,
    full_conversation,
    listed_texts,
    parse_query,
    query_and_response,
    scripted_turns,
    tool_calls_in,
    with_replies,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.formats.envelopes import MESSAGE_KEYS, SYSTEM_KEYS, is_cut_off
from evalfleet_shared.spec.experiment import ExperimentSpec, TargetSpec
from evalfleet_worker.case import calls_beside, understood, understood_query
from evalfleet_worker.contexts.sets import paths_of_sets
from evalfleet_worker.errors import StepError, trace_behind
from evalfleet_worker.llm.providers import join_paragraphs
from evalfleet_worker.llm.reasoning_tags import split_reasoning
from evalfleet_worker.storable import map_strings, storable

ASK_FOR_ASSESSMENT = (
    "When your answer is complete, say briefly how accurate and complete you think it is, "
    "between <self_assessment> and </self_assessment>."
)

_TAGGED = re.compile(r"<self[-_ ]assessment>(.*?)(?:</self[-_ ]assessment>|\Z)", re.IGNORECASE | re.DOTALL)
_HEADED = re.compile(
    r"(?:^|(?<=[.!?] ))[#*_ ]{0,8}self[- ](?:assessment|evaluation)[*_ ]{0,3}(?::[*_]{0,2}|\r?$)",
    re.IGNORECASE | re.MULTILINE,
)


def split_assessment(text: str) -> tuple[str, str | None]:
    """Returns the answer, and an assessment that is between tags or runs from a heading to the end."""
    if tagged := _TAGGED.findall(text):
        return _TAGGED.sub("", text).strip(), join_paragraphs(*tagged)
    if headings := list(_HEADED.finditer(text)):
        answer = text[: headings[-1].start()].rstrip().removesuffix("\n---").rstrip()
        return answer, join_paragraphs(text[headings[-1].end() :])
    return text, None


def separate_unscored(answer: Answer, assesses_itself: bool) -> Answer:
    """Moves reasoning and any assessment out of the response, the messages and the outputs, into their fields."""
    texts = [message.text for message in answer.messages if message.role == "assistant"]
    is_joined = bool(texts) and answer.response == assistant_text(answer.messages)
    changes: dict[str, str] = {}

    def cleaned(text: str) -> str:
        return changes.get(text, text)

    for text in dict.fromkeys(texts if is_joined else [*texts, answer.response]):
        rest, reasoning = split_reasoning(text)
        rest, assessment = split_assessment(rest) if assesses_itself else (rest, None)
        if rest != text:
            changes[text] = rest
            answer.reasoning = join_paragraphs(answer.reasoning, reasoning)
            answer.self_assessment = join_paragraphs(answer.self_assessment, assessment)
    if changes:
        answer.messages = [_cleaned(message, cleaned) for message in answer.messages]
        if is_joined:
            changes[answer.response] = assistant_text(answer.messages)
        answer.outputs = map_strings(answer.outputs, cleaned)
        answer.response = cleaned(answer.response)
    return answer


def _cleaned(message: Message, clean: Callable[[str], str]) -> Message:
    changed = Message(map_strings(message.root, clean))
    is_over_blocks = message.role == "assistant" and changed.text != clean(message.text)
    return message.with_text(clean(message.text)) if is_over_blocks else changed


def answer_from(returned: object, target: TargetSpec, splitter: str, example: Example) -> Answer:
    """Builds the answer. Raises StepError if the value cannot be stored or read, or lacks the answer's path."""
    value = storable(returned, "the answer")
    outputs = value if isinstance(value, dict) else {"output": value}
    response, answer = _find_response(value, outputs, target), Answer(outputs=outputs)
    answer.sets = paths_of_sets(returned, "" if outputs is value else "output") or None
    response_messages = _messages_in(response) or _replies_in(response, example, target)
    if messages := response_messages or _messages_beside(outputs):
        # Where the answer is given apart, a speaker with a name of its own cannot hide it.
        messages = understood(messages, "the answer", any_role=not response_messages)
        conversation = full_conversation(example.query, messages)
        history, answer.messages = query_and_response(example.with_row_system(conversation), splitter)
        answer.history = [] if history == as_messages(example.query) else history
    elif isinstance(example.query, list) and (history := example.with_row_system(example.query)) != example.query:
        answer.history = history
    answer.response = assistant_text(answer.messages) if response_messages else as_text(response)
    if not tool_calls_in(answer.messages):
        try:
            answer.messages[:0] = calls_beside(outputs)
        except StepError:  # `Case.messages` raises it again, for only the evaluators that look at calls
            if answer.messages or not answer.response:
                raise
    if answer.response and answer.messages and not assistant_text(answer.messages):
        answer.messages.append(Message.of("assistant", answer.response))
    if response_messages and (said := [message for message in answer.messages if message.role == "assistant"]):
        answer.reasoning = join_paragraphs(*(part.text for message in said for part in message.reasoning))
        answer.refusal, answer.truncated = said[-1].refusal or None, is_cut_off(response) or is_cut_off(outputs)
    return separate_unscored(answer, target.self_assessment)


def _replies_in(response: object, example: Example, target: TargetSpec) -> list[Message] | None:
    """Returns the conversation that a list of answers, or a cell that holds one, makes with a list of turns."""
    may_be_list = isinstance(response, list) or target.column is not None
    if not (may_be_list and (turns := scripted_turns(example.query))):
        return None
    references = example.contexts.get("reference", ())
    expects_a_list = len(references) == 1 and references[0].lstrip().startswith("[")
    if expects_a_list or example.data_column:
        return None
    if (replies := listed_texts(response)) and len(replies) == len(turns):
        return with_replies(turns, replies)
    if replies and target.column is not None and len(turns) > 1:
        raise StepError("the query is a list of turns, and the list of answers has another length")
    return None


def _messages_beside(outputs: dict[str, Any]) -> list[Message] | None:
    if not any(isinstance(outputs.get(key), list | str) for key in MESSAGE_KEYS):
        return None
    return conversation_in({key: outputs[key] for key in (*MESSAGE_KEYS, *SYSTEM_KEYS) if key in outputs})


def _find_response(value: Any, outputs: dict[str, Any], target: TargetSpec) -> Any:
    if path := target.response:
        try:
            return get_path(value if isinstance(value, list) else outputs, path)
        except LookupError:
            raise StepError(f"the target's outputs have no {path!r}, only: {', '.join(outputs) or 'nothing'}") from None
    if outputs.get("object") == "response" and _messages_in(outputs):  # its `output` may hold no known item
        return outputs
    for key in ("answer", "output"):
        if key in outputs:
            return outputs[key]
    if _messages_in(outputs):
        return outputs
    others = [inner for key, inner in outputs.items() if key != "tool_calls"]
    return outputs if others[1:] else next(iter(others), None)


def _messages_in(value: object) -> list[Message] | None:
    return answer_in(value) if isinstance(value, dict | list) else None


def with_query(answer: Answer, spec: ExperimentSpec) -> Answer:
    """Fills in a query that is a part of the target's outputs. Raises StepError if that part is not there."""
    if spec.query and (path := spec.query.output) is not None:
        try:
            query = get_path(answer.outputs, path)
        except LookupError:
            raise StepError(f"the target's outputs have no {path!r}, the query") from None
        answer.query = parse_query(query)
        if isinstance(answer.query, list):
            understood_query(answer.query)
    return answer


def failed_answer(error: Exception) -> Answer:
    return Answer(outputs={"output": None}, error=str(StepError(str(error))), **trace_behind(error)._asdict())
