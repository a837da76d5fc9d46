"""Finds what is wrong with a plan's sources or its splitter, before anything is called."""

from collections.abc import Iterator

from evalfleet_shared.errors import KeyPath, Problem, suggest
from evalfleet_shared.records.contexts import ANY_CONTEXT, Contexts
from evalfleet_shared.records.conversation import SPLITTERS
from evalfleet_shared.spec.experiment import SourceSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.endpoints import http_problems


def source_problems(plan: Plan) -> list[Problem]:
    spec = plan.spec
    problems: list[Problem] = []
    if spec.split not in SPLITTERS and not all(spec.split.partition(":")):
        fix = f'{suggest(spec.split, SPLITTERS)} Your own is named as "module:name".'
        problems.append(Problem(f"there is no splitter {spec.split!r}.", fix, key=("split",)))
    if spec.query and spec.query.http:
        problems += http_problems(spec.query.http, ("query", "http"))
    problems += _context_problems(spec.contexts, ("contexts",))
    for index, step in enumerate(plan.steps):
        problems += _context_problems(step.contexts, ("evaluators", index, step.evaluator, "contexts"))
    return problems


def _context_problems(sources: dict[str, SourceSpec], key_path: KeyPath) -> Iterator[Problem]:
    for name, source in sources.items():
        if source.http:
            yield from http_problems(source.http, (*key_path, name, "http"))
        if name == ANY_CONTEXT and not source.is_fetched:
            fix = "Give it a function or an HTTP call that returns them by name."
            yield Problem("stands for several contexts.", fix, key=(*key_path, name))
        elif source.value is not None:
            try:
                Contexts.of({name: source.value})
            except ValueError as error:
                yield Problem(f"{error}.", key=(*key_path, name))
