"""Decides on the calls of a model target's tools that wait for approval."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Parameter
from typing import Any

from evalfleet_shared.errors import Problem, suggest
from evalfleet_shared.json_values import shorten, to_json_value
from evalfleet_shared.records.answers import Approval
from evalfleet_shared.records.conversation import Message, to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import TargetSpec, ToolSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.tools import Approver, tool_name
from evalfleet_worker.storable import storable
from evalfleet_worker.user_code import CodeLoadError, UserCode
from evalfleet_worker.user_code.parameters import Wanted, bound, by_name, signature_of

_PARAMETERS = ("tool", "arguments", "conversation", "inputs", "metadata")


class Approvals:
    def __init__(self, target: TargetSpec) -> None:
        self._rules = {tool_name(tool.function): tool.approve for tool in target.tools if isinstance(tool, ToolSpec)}
        self._timeout = target.timeout

    def functions(self) -> list[str]:
        return list(dict.fromkeys(rule for rule in self._rules.values() if isinstance(rule, str)))

    def code_problems(self, code: UserCode) -> Iterator[Problem]:
        for path in self.functions():
            try:
                with suppress(CodeLoadError):
                    _wanted(code.function(path))
            except StepError as error:
                yield Problem(f"the approval function {path} cannot be called: {error}", key=("target", "tools"))

    def approvers(self, example: Example, earlier: list[Message], functions: FunctionRunner) -> dict[str, Approver]:
        """Returns the approver of each tool that has one, for the turn that follows the earlier messages."""

        async def approve(tool: str, arguments: dict[str, Any], added: list[Message]) -> Approval:
            if isinstance(rule := self._rules[tool], bool):
                return Approval(approved=rule)
            function, conversation = functions.load(rule), to_chat_format([*earlier, *added])
            plain = {"conversation": conversation, "inputs": example.inputs, "metadata": example.metadata}
            values = {"tool": tool, "arguments": arguments, **to_json_value(plain)}
            try:
                call = bound(function, functions.inspected(rule, _wanted), values)
                return _decision(storable(await functions.run_apart(call, self._timeout), "its result"))
            except StepError as error:
                raise StepError(f"the approval function {rule} failed: {error}") from error

        return dict.fromkeys(self._rules, approve)


def _wanted(function: Callable[..., Any]) -> Wanted:
    """Only names count, since a value that was given by position could approve a call by mistake. Raises StepError."""
    signature = signature_of(function)
    wanted, unknown = by_name(signature, _PARAMETERS)
    if unknown:
        raise StepError(f"nothing fills its parameter {unknown[0].name!r}. {suggest(unknown[0].name, _PARAMETERS)}")
    if any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        wanted += [
            (Parameter(name, Parameter.KEYWORD_ONLY), name) for name in _PARAMETERS if name not in signature.parameters
        ]
    return wanted


def _decision(result: object) -> Approval:
    match result:
        case bool():
            return Approval(approved=result)
        case [bool() as approved, str() | None as reason]:
            return Approval(approved=approved, reason=reason or None)
    raise StepError(f"it returned {shorten(repr(result), 60)}. Return True or False, or a pair of that and a reason")
