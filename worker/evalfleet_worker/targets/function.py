"""A user's function as the target."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from evalfleet_shared.errors import Problem
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec, TargetSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.meter import RunNotes
from evalfleet_worker.storable import storable
from evalfleet_worker.targets.base import LiveTarget, TargetClients
from evalfleet_worker.targets.outputs import answer_from
from evalfleet_worker.user_code import CodeLoadError, UserCode
from evalfleet_worker.user_code.parameters import Wanted, bound, wanted_by

_NAMES = ("inputs", "metadata", "attachments")
OF_A_TURN = ("query", "conversation", "conversation_id")  # with a simulated user


class FunctionTarget(LiveTarget):
    default_concurrency = 32  # whatever the function calls is not rate-limited

    def __init__(self, target: TargetSpec, spec: ExperimentSpec) -> None:
        super().__init__(target, spec)
        assert target.function is not None
        self.function = self._path = target.function

    async def call(self, example: Example, clients: TargetClients) -> Answer:
        function = clients.functions.load(self._path)
        try:
            call = self._bind(function, clients.functions, example)
            returned = await clients.functions.run(call, self.target.timeout)
        except StepError as error:
            missing = error.__cause__.args if isinstance(error.__cause__, KeyError) else ()
            similar = [name for name in example.inputs if missing and _normalize(name) == _normalize(missing[0])]
            if similar and similar[0] != missing[0]:
                raise StepError(f"{error}. Did you mean the input {similar[0]!r}?") from error
            raise
        notes = clients.meter.root or RunNotes()
        if notes.error:
            raise StepError(f"the target ended its run with an error: {storable(str(notes.error), 'the error')}")
        if notes.outputs_are_final or (returned is None and notes.outputs):
            return answer_from(notes.outputs, self.target, self.spec.split, example)
        if notes.outputs and isinstance(returned, Mapping):
            return answer_from({**notes.outputs, **returned}, self.target, self.spec.split, example)
        answer = answer_from(returned, self.target, self.spec.split, example)
        if notes.outputs:  # added afterwards, so that none is taken for the response in place of what was returned
            answer.outputs = storable(notes.outputs, "the run's outputs") | answer.outputs
        return answer

    def _bind(self, function: Callable[..., Any], functions: FunctionRunner, example: Example) -> Callable[[], Any]:
        if not (self.spec.user or self.target.images):
            return _bind(function, functions.inspected(self._path, _parameters_of), example)
        named = example.target_values()
        turn = {name: named[name] for name in OF_A_TURN} if self.spec.user else {}
        values = functions.images.inlined(to_json_value(_available(example) | turn | {"inputs": example.inputs | turn}))
        values["attachments"] = functions.images.attachments(example)
        return bound(function, functions.inspected(self._path, self._wanted), values)

    def _wanted(self, function: Callable[..., Any]) -> Wanted:
        """Raises StepError, also for a function that would answer without the images."""
        wanted = wanted_by(function, (*_NAMES, *OF_A_TURN) if self.spec.user else _NAMES, "a target")
        if self.target.images and not any(name in ("attachments", "conversation") for _, name in wanted):
            raise StepError("to be given `target.images`, it must take `attachments`, as `f(inputs, attachments)` does")
        return wanted

    def sees_earlier_turns(self, functions: FunctionRunner) -> bool:
        return any(name in ("inputs", "conversation") for _, name in functions.inspected(self._path, self._wanted))

    def functions(self) -> list[str]:
        return [self._path]

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        try:
            with suppress(CodeLoadError):
                (self._wanted if self.spec.user or self.target.images else _parameters_of)(code.function(self._path))
        except StepError as error:
            yield Problem(f"{error}.", key=("target", "function"))


def _parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Returns the parameters to fill: one of any name, for the inputs, or several by name. Raises StepError."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return []
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named if p.default is p.empty]
    if not signature.parameters or (required[1:] and any(p.name not in _NAMES for p in required)):
        raise StepError(f"a target takes one parameter, the dict of inputs, or several named from: {', '.join(_NAMES)}")
    return required


def _available(example: Example) -> dict[str, Any]:
    """What a simulated user is told is among the metadata, and stays hidden."""
    hidden = example.scenario.columns if example.scenario else ()
    metadata = {name: value for name, value in example.metadata.items() if name not in hidden}
    return {"inputs": example.inputs, "metadata": metadata, "attachments": {}}


def _normalize(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).casefold()))


def _bind(function: Callable[..., Any], parameters: list[inspect.Parameter], example: Example) -> Callable[[], Any]:
    if len(parameters) > 1:
        available = _available(example)
        values = [(p, to_json_value(available[p.name])) for p in parameters]
    elif parameters:
        values = [(parameters[0], to_json_value(example.inputs))]
    else:
        return partial(function, to_json_value(example.inputs))
    positional = [value for p, value in values if p.kind is not p.KEYWORD_ONLY]
    return partial(function, *positional, **{p.name: value for p, value in values if p.kind is p.KEYWORD_ONLY})
