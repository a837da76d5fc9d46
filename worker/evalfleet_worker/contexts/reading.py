"""Reads an answered item whole before it is scored, since an earlier release may have stored its answer unread."""

from dataclasses import replace

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.conversation import (
    Message,
    answer_in,
    assistant_text,
    full_conversation,
    query_and_response,
    scripted_turns,
    user_indexes,
)
from evalfleet_worker.case import Case, understood, understood_query
from evalfleet_worker.llm.reasoning_tags import split_reasoning
from evalfleet_worker.storable import map_strings


def read_whole(case: Case) -> Case:
    """Raises StepError if the item holds something unknown."""
    if case.answer.error or case.example.pair:  # each side of a pair is read by itself
        return case
    case = _without_commentary(_with_parts_read(_with_conversation_read(case)))
    return _with_own_reference(_without_reasoning(case))


def with_split(case: Case, query: list[Message], response: list[Message]) -> Case:
    if (query, response) == (case.history, case.messages):
        return case
    changes = {"history": query, "messages": response, "response": assistant_text(response), "query": None}
    answer = case.answer.model_copy(update=changes)
    return replace(case, answer=answer, response=answer.response)


def _with_conversation_read(case: Case) -> Case:
    """A conversation in a format that was not known was stored as its JSON."""
    answer, example = case.answer, case.example
    if answer.messages or not answer.response.lstrip().startswith(("[", "{")):
        return case
    returned = [value for value in (answer.outputs, *answer.outputs.values()) if isinstance(value, dict | list)]
    source = next((value for value in (*returned, example.recorded) if as_text(value) == answer.response), None)
    if not (messages := answer_in(source)):
        return case
    conversation = full_conversation(example.query, understood(messages, "the answer"))
    return with_split(case, *query_and_response(example.with_row_system(conversation), "last_turn"))


def _with_parts_read(case: Case) -> Case:
    answer = case.answer
    if not (answer.messages or answer.history or isinstance(answer.query or case.example.query, list)):
        return case
    history = understood_query(case.history)
    messages = understood(case.messages, "the answer", any_role=bool(answer.response))
    if messages == case.messages and history == case.history:
        return case
    if messages != case.messages or user_indexes(history) != user_indexes(case.history):
        return with_split(case, *query_and_response(history + messages, "last_turn"))
    return replace(case, answer=answer.model_copy(update={"history": history}))


def _without_commentary(case: Case) -> Case:
    answer = case.answer
    if not any(message.is_commentary for message in answer.messages):
        return case
    if answer.response != assistant_text(answer.messages, with_commentary=True):
        return case
    final = assistant_text(answer.messages)
    return replace(case, answer=answer.model_copy(update={"response": final}), response=final)


def _without_reasoning(case: Case) -> Case:
    answer = case.answer
    rest, reasoning = (answer.response, None) if answer.reasoning else split_reasoning(answer.response)
    if rest == answer.response:
        return case

    def cleaned(text: str) -> str:
        return rest if text == answer.response else text

    changes = {
        "response": rest,
        "reasoning": reasoning,
        "outputs": map_strings(answer.outputs, cleaned),
        "messages": [Message(map_strings(message.root, cleaned)) for message in answer.messages],
    }
    return replace(case, answer=answer.model_copy(update=changes), response=rest)


def _with_own_reference(case: Case) -> Case:
    """The answer is to the last of a list of turns, unless a prompt picked another, or it answers the whole list."""
    turns = [turn[-1].text for turn in scripted_turns(case.example.query)]
    is_one_turn = len(turns) < 2 or "turn" in case.example.metadata  # `per_turn` gave it its reference
    if is_one_turn or case.response.lstrip().startswith("["):
        return case
    asked = [message.text for message in case.history if message.role == "user"]
    picked = [index for index, turn in enumerate(turns) if turn in asked[0]] if len(asked) == 1 else [-1]
    return replace(case, example=case.example.for_turn(picked[0])) if len(picked) == 1 else case
