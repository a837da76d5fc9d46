"""What can be told of a user's function from its source, without running it."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

_RESULT_FIELDS = {"score", "scores", "value", "passed", "comment"}


def literal_keys(function: Callable[..., Any]) -> list[str]:
    """The metric keys that it spells out, as in `{"key": "tone", "score": 1}` or `EvaluationResult(key="tone")`."""
    if getattr(function, "__name__", None) == "<lambda>":  # its source is a whole line, with any others on it
        return []
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return []
    keys = []
    for node in ast.walk(tree):
        fields: dict[object, ast.expr] = {}
        if isinstance(node, ast.Dict):
            fields = {k.value: v for k, v in zip(node.keys, node.values, strict=True) if isinstance(k, ast.Constant)}
        elif isinstance(node, ast.Call):
            fields = {keyword.arg: keyword.value for keyword in node.keywords}
        key = fields.get("key")
        if isinstance(key, ast.Constant) and key.value and fields.keys() & _RESULT_FIELDS:
            keys.append(str(key.value))
    return list(dict.fromkeys(keys))


def signature_in(file: Path, name: str) -> Signature | None:
    """None unless the file plainly defines the function, with no decorator."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in reversed(ast.parse(file.read_bytes()).body):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
                return None if node.decorator_list else _signature(node.args)
    return None


def _signature(arguments: ast.arguments) -> Signature:
    def parameter(argument: ast.arg, kind: Any, default: ast.expr | None = None) -> Parameter:
        return Parameter(argument.arg, kind, default=Parameter.empty if default is None else None)

    leading: list[tuple[ast.arg, Any]] = [(argument, Parameter.POSITIONAL_ONLY) for argument in arguments.posonlyargs]
    leading += [(argument, Parameter.POSITIONAL_OR_KEYWORD) for argument in arguments.args]
    defaults = [*[None] * (len(leading) - len(arguments.defaults)), *arguments.defaults]
    parameters = [parameter(*pair, default) for pair, default in zip(leading, defaults, strict=True)]
    if arguments.vararg:
        parameters.append(parameter(arguments.vararg, Parameter.VAR_POSITIONAL))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(parameter(argument, Parameter.KEYWORD_ONLY, default))
    return Signature(parameters)
