"""Gets an item's answer from whichever kind of target the experiment has."""

import time
from typing import Any

from evalfleet_shared import templates
from evalfleet_shared.answers import Answer
from evalfleet_shared.conversation import as_messages
from evalfleet_shared.examples import Example
from evalfleet_shared.plain import as_text, dig, plain
from evalfleet_shared.spec import TargetSpec
from evalfleet_worker.calling.chat import chat
from evalfleet_worker.calling.faults import Fault
from evalfleet_worker.calling.services import FunctionFault, Services


def answer_from(value: Any, target: TargetSpec) -> Answer:
    """From what a function returned, or a column holds."""
    outputs = value if isinstance(value, dict) else {"output": value}
    if target.response:
        try:
            return Answer(outputs=outputs, response=as_text(dig(outputs, target.response)))
        except LookupError:
            raise Fault(f"the target's outputs have no {target.response!r}") from None
    key = next((key for key in ("answer", "output") if key in outputs), None)
    sole = next(iter(outputs.values())) if len(outputs) == 1 else outputs
    return Answer(outputs=outputs, response=as_text(outputs[key] if key else sole))


async def _ask_model(services: Services, target: TargetSpec, example: Example) -> Answer:
    spec, values = services.plan.spec.models[target.model or ""], example.target_values()
    messages = as_messages(templates.render(target.prompt, values) if target.prompt else example.query)
    if target.system:
        messages = [{"role": "system", "content": templates.render(target.system, values)}, *messages]
    reply = (await chat(services, spec, messages, spec.params)).value
    return Answer(
        response=reply.text,
        outputs={"output": reply.text},
        reasoning=reply.reasoning,
        refusal=reply.refusal,
        truncated=reply.truncated,
        model=reply.model,
    )


async def answer_item(services: Services, example: Example) -> Answer:
    """A target that fails gives an answer with an error."""
    target, started_at, began = services.plan.spec.target, time.time(), time.monotonic()
    try:
        if target.column is not None:
            return answer_from(example.recorded, target)
        if target.function is not None:
            function = services.code.function(target.function)
            answer = answer_from(plain(await services.run(function, target.timeout, plain(example.inputs))), target)
        else:
            answer = await _ask_model(services, target, example)
    except (Fault, ValueError) as error:
        trace = error.traceback if isinstance(error, FunctionFault) else None
        answer = Answer(outputs={"output": None}, error=str(error), traceback=trace)
    answer.started_at, answer.latency = started_at, time.monotonic() - began - services.waited
    answer.input_tokens, answer.output_tokens, answer.cost = services.totals()
    answer.calls = services.child_calls
    return answer
