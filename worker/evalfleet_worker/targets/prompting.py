"""What a model target is sent for an example."""

from evalfleet_shared import templates
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import Message, as_messages, text_of, user_places
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.tools import ToolDefinition
from evalfleet_shared.spec.experiment import ExperimentSpec, TargetSpec
from evalfleet_worker.targets.asides import ASK_FOR_ASSESSMENT


def opening(target: TargetSpec, example: Example) -> list[Message]:
    """Raises ValueError if a template cannot be filled in."""
    messages = as_messages(example.query)
    if not (target.prompt or target.system):
        return messages
    values = example.target_values()
    if target.prompt:
        prompt = {"role": "user", "content": templates.render(target.prompt, values)}
        places = user_places(messages) if isinstance(example.query, list) else []
        if places and "query" in templates.variables(target.prompt):  # it rewords the last turn, and the rest stays
            messages = [*messages[: places[-1]], prompt, *messages[places[-1] + 1 :]]
        else:
            messages = [prompt]
    if target.system:
        messages = [{"role": "system", "content": templates.render(target.system, values)}, *messages]
    return messages


def asking_for_assessment(messages: list[Message]) -> list[Message]:
    if messages and messages[0]["role"] == "system":
        return [{"role": "system", "content": f"{text_of(messages[0])}\n\n{ASK_FOR_ASSESSMENT}"}, *messages[1:]]
    return [{"role": "system", "content": ASK_FOR_ASSESSMENT}, *messages]


def bare_query(spec: ExperimentSpec, example: Example) -> str | None:
    """What judges should take for the query, where a prompt was built round one that the user named."""
    is_named = spec.query is not None or "query" in example.inputs
    return example.query_text if spec.target.prompt and is_named else None


def described_tools(spec: ExperimentSpec, example: Example) -> list[ToolDefinition]:
    """The `tools` context, where it is known before the answer. Raises ValueError if it is malformed."""
    source = spec.contexts.get("tools")
    value = source.value if source and not source.from_row else example.contexts.get("tools")
    return (Contexts.of({"tools": value}).tools or []) if value else []
