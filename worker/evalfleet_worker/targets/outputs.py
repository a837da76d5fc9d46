"""Finds the answer, and any conversation, in what a function, an endpoint or a column gave."""

from typing import Any

from evalfleet_shared.json_values import as_text, get_path
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import (
    Message,
    as_messages,
    assistant_text,
    continued,
    conversation_in,
    halves,
    parse_calls,
    parse_query,
)
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec, TargetSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.unscored import separate_unscored


def answer_from(returned: object, target: TargetSpec, splitter: str, example: Example) -> Answer:
    """Builds the answer. Raises StepError if the value cannot be stored, or has nothing at the answer's path."""
    value = storable(returned, "the answer")
    outputs = value if isinstance(value, dict) else {"output": value}
    response, answer = _find_response(value, outputs, target), Answer(outputs=outputs)
    response_messages = _messages_in(response)
    if messages := response_messages or _messages_in(outputs.get("messages")):
        history, answer.messages = halves(continued(example.query, messages), splitter)
        answer.history = [] if history == as_messages(example.query) else history
    answer.response = assistant_text(answer.messages) if response_messages else as_text(response)
    if not answer.messages and (calls := parse_calls(outputs.get("tool_calls"))):
        answer.messages = [Message.of("assistant", None, calls)]
    if answer.response and answer.messages and not assistant_text(answer.messages):
        answer.messages.append(Message.of("assistant", answer.response))
    return separate_unscored(answer, target.self_assessment)


def _find_response(value: Any, outputs: dict[str, Any], target: TargetSpec) -> Any:
    if path := target.response:
        try:
            return get_path(value if isinstance(value, list) else outputs, path)
        except LookupError:
            raise StepError(f"the target's outputs have no {path!r}, only: {', '.join(outputs) or 'nothing'}") from None
    for key in ("answer", "output"):
        if key in outputs:
            return outputs[key]
    if _messages_in(outputs):
        return outputs
    if _messages_in(outputs.get("messages")):
        return outputs["messages"]
    others = [inner for key, inner in outputs.items() if key != "tool_calls"]
    return outputs if others[1:] else next(iter(others), None)


def _messages_in(value: object) -> list[Message] | None:
    return conversation_in([value] if isinstance(value, dict) else value) if isinstance(value, dict | list) else None


def with_query(answer: Answer, spec: ExperimentSpec) -> Answer:
    """Fills in a query that is a part of the target's outputs. Raises StepError if that part is not there."""
    if spec.query and (path := spec.query.output) is not None:
        try:
            query = get_path(answer.outputs, path)
        except LookupError:
            raise StepError(f"the target's outputs have no {path!r}, the query") from None
        answer.query = parse_query(query)
    return answer


def failed_answer(error: Exception) -> Answer:
    trace = getattr(error, "traceback", None) or getattr(error.__cause__, "traceback", None)
    return Answer(outputs={"output": None}, error=str(StepError(str(error))), traceback=trace)
