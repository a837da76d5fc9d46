"""Checks the user's functions before a run. For a fleet nothing is imported, so only their source is read."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from evalfleet.plans.builder import PlanBuilder, keys_of
from evalfleet_shared.errors import Problem
from evalfleet_shared.records.contexts import ANY_CONTEXT
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import shared_key_message
from evalfleet_shared.spec.plan import TAKE_ANY_ANSWER
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.functions.function import EMPTY_WHERE_MISSING, Function
from evalfleet_worker.evaluators.functions.source import certain_keys, definition_of, uses_as_dict
from evalfleet_worker.targets.function import OF_A_TURN
from evalfleet_worker.user_code import UserCode

Examples = Callable[[], Iterable[Example]]

_SAMPLED_ROWS = 20
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_YIELDS_A_MESSAGE = re.compile(r"'role':|\brole=|Message\(|(?:message|msg)s?(?:\W*|'\]\[-1\]\))$")
_OF_A_CHAT = re.compile(r"(?:\w+_)?(?:messages?|msgs?|history|prompt|question|text)")
_PLAIN_TYPES = {"str", "int", "float", "bool", "bytes", "list", "List", "Sequence", "Literal"}
_WRAPPING_TYPES = {"Optional", "Union", "Annotated", "None", "typing"}


def function_problems(builder: PlanBuilder, code: UserCode, may_import: bool) -> list[Problem]:
    problems = [
        Problem(f"{evaluator.key} {error}", key=builder.key_paths[evaluator.key])
        for evaluator in _functions(builder)
        if (error := evaluator.signature_error(code, may_import))
    ]
    return problems + list(_shared_keys(builder, code))


def function_warnings(builder: PlanBuilder, code: UserCode, examples: Examples) -> list[Problem]:
    return [
        *_mistaken_parameter(builder, code, examples),
        *_streamed(builder, code),
        *_unfilled(builder, code, examples),
        *_unbudgeted(builder),
    ]


def _functions(builder: PlanBuilder) -> list[Function]:
    return [evaluator for evaluator in builder.evaluators if isinstance(evaluator, Function)]


def _shared_keys(builder: PlanBuilder, code: UserCode) -> Iterator[Problem]:
    """Finds those that are certain. The collector finds the rest as they come."""
    owners = {key: evaluator for evaluator in builder.evaluators for key in keys_of(evaluator)}
    for function in _functions(builder):
        definition, place = definition_of(code, function.path), builder.key_paths[function.key]
        for key, times in certain_keys(definition).items() if definition else ():
            if times > 1:
                what = f"{function.key} returns the key {key!r} more than once."
                yield Problem(what, "Give each result a key of its own.", key=place)
            if (owner := owners.setdefault(key, function)) is not function:
                yield Problem(shared_key_message(key, _name_and_path(owner), _name_and_path(function)), key=place)


def _name_and_path(evaluator: Evaluator) -> tuple[str, str | None]:
    return evaluator.key, evaluator.path if isinstance(evaluator, Function) else None


def _mistaken_parameter(builder: PlanBuilder, code: UserCode, examples: Examples) -> Iterator[Problem]:
    """A target is given the dict of inputs, unless its parameters name what a simulated user's turn offers."""
    if (path := builder.target.function) is None or (definition := definition_of(code, path)) is None:
        return
    arguments = definition.args
    parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    has_user, who = builder.spec.user is not None, f"The target {path.partition(':')[2]}"
    names = {parameter.arg for parameter in parameters}
    if has_user and not names.isdisjoint(OF_A_TURN):
        if names.isdisjoint(("inputs", "conversation", "conversation_id")):
            what = f"{who} is given only the latest message, and no id that is new for each conversation."
            yield Problem(what, "Take `conversation`, or `conversation_id` if it keeps the earlier turns itself.")
        return
    if not parameters or uses_as_dict(definition, name := parameters[0].arg):
        return
    columns = list(dict.fromkeys(column for each in islice(examples(), _SAMPLED_ROWS) for column in each.inputs))
    annotation = parameters[0].annotation
    names_a_value = (name in columns and name != "inputs") or (has_user and _OF_A_CHAT.fullmatch(name))
    if _is_plain(annotation) if annotation else names_a_value:
        column = name if name in columns or not columns else columns[0]
        yield Problem(
            f"{who} is given a dict of all the row's inputs, but its parameter {name!r} seems to expect one value.",
            "Take `conversation`, or `query` and `conversation_id`."
            if has_user
            else f"Take `inputs`, and read `inputs[{column!r}]`.",
        )


def _streamed(builder: PlanBuilder, code: UserCode) -> Iterator[Problem]:
    """A generator of messages is read as a conversation, and `response` picks one part of any other."""
    path, target = builder.target.function, builder.spec.target
    reads_text = any(not isinstance(each, Function) and each.name not in TAKE_ANY_ANSWER for each in builder.evaluators)
    if path and reads_text and not (target and target.response) and (definition := definition_of(code, path)):
        inner = [node for node in ast.walk(definition) if isinstance(node, _FUNCTIONS) and node is not definition]
        own = _yields(definition) - {node for function in inner for node in _yields(function)}
        if own and not any(_YIELDS_A_MESSAGE.search(ast.unparse(node)) for node in own):
            what = f"The target {path.partition(':')[2]} yields, so its answer is the list of its parts, as JSON."
            yield Problem(what, 'If it streams a text, return `"".join(...)` of it.')


def _yields(function: ast.AST) -> set[ast.AST]:
    return {node for node in ast.walk(function) if isinstance(node, ast.Yield | ast.YieldFrom)}


def _is_plain(annotation: ast.expr) -> bool:
    """Returns whether no dict has that type, as for `str`, `"str"` or `list[str] | None`."""
    names = [name for name in re.findall(r"\w+", ast.unparse(annotation)) if name not in _WRAPPING_TYPES]
    may_be_dict = {"dict", "Dict", "Mapping", "Any"} & set(names) and names[0] not in ("list", "List", "Sequence")
    return bool(names) and names[0] in _PLAIN_TYPES and not may_be_dict


def _unfilled(builder: PlanBuilder, code: UserCode, examples: Examples) -> Iterator[Problem]:
    """A test such as `expected_output in response` holds for every answer if no row has a reference."""
    for function in _functions(builder):
        sources, definition = builder.spec.contexts | function.contexts, definition_of(code, function.path)
        if definition is None or ANY_CONTEXT in sources:
            continue
        used = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
        required = definition.args.args[: len(definition.args.args) - len(definition.args.defaults)]
        for parameter in (each.arg for each in required if each.arg in used):
            name = EMPTY_WHERE_MISSING.get(parameter)
            if name and name not in sources and not any(name in example.contexts for example in examples()):
                yield Problem(
                    f"The function {function.key} is given an empty {parameter!r}, since no row has a {name!r}.",
                    f"Bind it, as in `contexts: {{{name}: COLUMN}}`.",
                )


def _unbudgeted(builder: PlanBuilder) -> Iterator[Problem]:
    if builder.spec.budget and builder.target.http_calls():
        yield Problem("The budget cannot count the calls to the HTTP target, whose cost is unknown.")
