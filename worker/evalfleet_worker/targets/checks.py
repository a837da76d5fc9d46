"""What can be seen to be wrong with a target, a source or a splitter before anything is called."""

import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urlsplit

from evalfleet_shared import templates
from evalfleet_shared.errors import KeyPath, Problem, suggest
from evalfleet_shared.records.contexts import ANY_CONTEXT, Contexts
from evalfleet_shared.records.conversation import SPLITTERS
from evalfleet_shared.spec.experiment import ExperimentSpec, HttpSpec, SourceSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.tool_definitions import python_tool, tool_name
from evalfleet_worker.targets.function import parameters_of
from evalfleet_worker.user_code import CodeLoadError, UserCode

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^`|~\w]+", re.ASCII)
_NOT_PARAMS = {
    "stream": "Answers are read whole.",
    "messages": "Use the target's `system` and `prompt`.",
    "input": "Use the target's `system` and `prompt`.",
}


def target_problems(plan: Plan) -> list[Problem]:
    spec = plan.spec
    problems = list(_of_target(spec))
    if spec.split not in SPLITTERS and not all(spec.split.partition(":")):
        fix = f'{suggest(spec.split, SPLITTERS)} Your own is named as "module:name".'
        problems.append(Problem(f"there is no splitter {spec.split!r}.", fix, key=("split",)))
    if spec.query and spec.query.http:
        problems += _of_http(spec.query.http, ("query", "http"))
    problems += _of_contexts(spec.contexts, ("contexts",))
    for place, step in enumerate(plan.steps):
        problems += _of_contexts(step.contexts, ("evaluators", place, step.evaluator, "contexts"))
    return problems


def _of_target(spec: ExperimentSpec) -> Iterator[Problem]:
    target = spec.target
    if target.http:
        yield from _of_http(target.http, ("target", "http"))
    if target.model is None:
        return
    if spec.query and spec.query.output is not None:
        fix = "Take it from a column, a template, a function or an HTTP call."
        yield Problem("a model needs its query before it has any outputs.", fix, key=("query", "output"))
    if target.response:
        fix = "Remove it. An evaluator's `extract` scores a part of the text."
        yield Problem("a model has only one output, its text.", fix, key=("target", "response"))
    for name, count in Counter(map(tool_name, target.tools)).items():
        if count > 1:
            yield Problem(f"two tools are called {name!r}.", "Rename one.", key=("target", "tools"))
    params = spec.models[target.model].params if target.model in spec.models else {}
    for name in (name for name in _NOT_PARAMS if params.get(name)):
        yield Problem("cannot be set.", _NOT_PARAMS[name], key=("models", target.model, "params", name))


def _of_contexts(sources: dict[str, SourceSpec], place: KeyPath) -> Iterator[Problem]:
    for name, source in sources.items():
        if source.http:
            yield from _of_http(source.http, (*place, name, "http"))
        if name == ANY_CONTEXT and not (source.function or source.http):
            fix = "Give it a function or an HTTP call that returns them by name."
            yield Problem("stands for several contexts.", fix, key=(*place, name))
        elif source.value is not None:
            try:
                Contexts.of({name: source.value})
            except ValueError as error:
                yield Problem(f"{error}.", key=(*place, name))


def _of_http(http: HttpSpec, place: KeyPath) -> Iterator[Problem]:
    if "{" in urlsplit(http.url).netloc:
        fix = "Put values in its path or its query only, after a / or a ?. For the host, use ${VARIABLE}."
        yield Problem("a row may not choose the host.", fix, key=(*place, "url"))
    for key, names in (("headers", http.headers), ("headers_env", http.headers_env)):
        for name in (name for name in names if not _HEADER_NAME.fullmatch(name)):
            yield Problem(f"{name!r} cannot be the name of a header.", key=(*place, key))
    for key, part in (("headers", http.headers), ("body", http.body)):
        try:
            for source in templates.strings_in(part):
                templates.checked(source)
        except ValueError as error:
            yield Problem(f"{error}.", key=(*place, key))


def signature_problems(plan: Plan, code: UserCode) -> list[Problem]:
    """Of the target's function and tools. Those that cannot be loaded are reported elsewhere."""
    target, problems = plan.spec.target, []
    for path in filter(None, [target.function, *target.tools] if plan.calls_target else []):
        try:
            function = code.function(path)
            parameters_of(function) if target.function else python_tool(path, function)
        except StepError as fault:
            problems.append(Problem(f"{fault}.", key=("target", "function" if target.function else "tools")))
        except CodeLoadError:
            continue
    return problems
