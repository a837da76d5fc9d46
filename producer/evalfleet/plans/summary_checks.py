"""Checks the summary evaluators, and the gate's rules on their metrics, before a run."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Signature
from typing import Any

from evalfleet.plans.builder import PlanBuilder
from evalfleet_collector.analysis.gates.validation import SummaryKeys
from evalfleet_shared.errors import Problem
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.evaluators.functions.signatures import ArgumentPlan, argument_plan, signature_in
from evalfleet_worker.evaluators.functions.source import Definition, definition_of, result_key
from evalfleet_worker.user_code import CodeLoadError, UserCode, name_of, numbered

_PARAMETERS = ("runs", "examples", "inputs", "outputs", "reference_outputs")
_GIVE_A_NUMBER = ("len", "round", "float", "int", "bool", "all", "any", "abs")


def call_plan(function: Callable[..., Any] | Signature) -> ArgumentPlan:
    """Raises ValueError if the function cannot be called."""
    return argument_plan(function, _PARAMETERS, ("runs", "examples"))


def default_key(code: UserCode, path: str) -> str:
    """Returns the key of a result that has none of its own."""
    return name_of(code.function(path)) if code.is_live(path) else path.rpartition(":")[2].rpartition(".")[2]


def summary_problems(plan: Plan, code: UserCode, may_import: bool = True) -> Iterator[Problem]:
    """The process that drives a run calls them. Any other can only read what source it has."""
    for index, path in enumerate(plan.spec.summary_evaluators):
        key = ("summary_evaluators", index)
        try:
            if may_import:
                call_plan(code.function(path))
            elif (file := code.file_of(path)) and (signature := signature_in(file, path.partition(":")[2])):
                call_plan(signature)
        except CodeLoadError as error:
            where = "" if code.file_of(path) else "A summary evaluator runs in this process, and never on a worker."
            yield Problem(f"Cannot load {path}: {error}", where, key=key)
        except ValueError as error:
            yield Problem(f"The summary evaluator {default_key(code, path)} {error}", key=key)


def planning_problems(builder: PlanBuilder, code: UserCode, may_import: bool) -> list[Problem]:
    """Also checks the gate against the keys that they give, which the builder cannot know."""
    plan = builder.build()
    problems = list(summary_problems(plan, code, may_import))
    if problems or builder.problems or not plan.spec.summary_evaluators:
        return problems
    builder.summary_keys = _summary_keys(plan, code)
    return builder.gate_problems()


def _summary_keys(plan: Plan, code: UserCode) -> SummaryKeys:
    """Returns what their source shows of the keys that they give."""
    names, spelled, is_open = [], list[str](), False
    for path in plan.spec.summary_evaluators:
        name, definition, keys = default_key(code, path), None, list[str | None]()
        with suppress(CodeLoadError):
            definition = definition_of(code, path)
        for value in (list(_returned(definition)) or [ast.Constant(None)]) if definition else [ast.Name("unknown")]:
            keys += _keys_in(value, name)
        if None in keys:
            is_open = True
            names.append(name)
            keys += map(result_key, ast.walk(definition)) if definition else ()
        else:
            names += filter(None, keys)
        for key in dict.fromkeys(filter(None, keys)):
            spelled.append(numbered(key, spelled))
    return SummaryKeys(spelled, names, is_open)


def _returned(node: Definition | ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Lambda):
        yield node.body
        return
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value or ast.Constant(None)
        elif not isinstance(child, Definition | ast.ClassDef | ast.expr):
            yield from _returned(child)


def _keys_in(value: ast.expr, default: str) -> list[str | None]:
    """None stands for any key at all."""
    match value:
        case ast.Constant() | ast.Compare() | ast.UnaryOp() | ast.BinOp(op=ast.Div() | ast.Sub()):
            return [default]
        case ast.Call(ast.Name(function)) if function in _GIVE_A_NUMBER:
            return [default]
        case ast.IfExp(_, first, second):
            return [*_keys_in(first, default), *_keys_in(second, default)]
        case ast.List(entries) | ast.Tuple(entries):
            return [key for entry in entries for key in _keys_in(entry, default)]
        case ast.Dict([ast.Constant("results")], [results]):
            return _keys_in(results, default)
        case ast.Dict(fields) if all(isinstance(field, ast.Constant) for field in fields):
            has_key = any(getattr(field, "value", None) in ("key", "check_name", "results") for field in fields)
            return [result_key(value) if has_key else default]
        case ast.Call(ast.Name("dict" | "EvaluationResult")):
            return [result_key(value)]
    return [None]
