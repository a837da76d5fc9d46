"""Whether this process can run an experiment: its keys, its code and its evaluators' versions."""

import importlib
from collections.abc import Iterable

from evalfleet_shared import corpus, prices
from evalfleet_shared.errors import Problem
from evalfleet_shared.fleet.messages import Manifest
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.evaluators.registry import version_of
from evalfleet_worker.llm.connections import DEFAULT_KEY_VARIABLE, base_url, secret
from evalfleet_worker.targets.registry import target_of
from evalfleet_worker.user_code import CodeLoadError, UserCode
from evalfleet_worker.user_code.snapshot import RELEASE_SUFFIX
from evalfleet_worker.workload import http_calls, model_calls

_MAX_NAMED = 3  # modules in one message


def load_sdk() -> None:
    importlib.import_module("evalfleet_worker.llm.sdk")


def warm_up(plan: Plan) -> None:
    """Makes the slow imports first: on the loop they would stall it, and count in every call's latency."""
    if model_calls(plan) or http_calls(plan):
        load_sdk()
    for name in model_calls(plan):
        prices.cost(plan.spec.models[name], 1, 1)
    for info in plan.metrics.values():
        if info.corpus:
            corpus.warm_up(info.corpus)


def missing_settings(plan: Plan) -> list[Problem]:
    users: dict[str, str] = {}
    for name in model_calls(plan):
        model = plan.spec.models[name]
        is_openai = "api.openai.com" in (base_url(model) or "api.openai.com")
        if not model.api_key_function and (model.api_key_env or is_openai):
            users.setdefault(model.api_key_env or DEFAULT_KEY_VARIABLE, f"the model {name!r}")
    for http in http_calls(plan):
        for variable in filter(None, [http.bearer_env, *http.headers_env.values()]):
            users.setdefault(variable, http.url)
    problems = []
    for variable, user in users.items():
        if not (value := secret(variable)):
            problems.append(Problem(f"{variable} is not set, and {user} needs it.", "Export it, or put it in .env."))
        elif not (value.isascii() and value.isprintable()):
            problems.append(Problem(f"{variable} holds a character that no key has.", "Copy the key again."))
    return problems


def code_problems(plan: Plan, code: UserCode) -> list[Problem]:
    """Returns a problem for each function that cannot be loaded, or that the target cannot call."""
    return [*load_problems(plan.functions, code), *target_of(plan.spec, plan.answers).code_problems(code)]


def load_problems(paths: Iterable[str], code: UserCode) -> list[Problem]:
    problems: dict[str, Problem] = {}
    for path in paths:
        try:
            code.function(path)
        except CodeLoadError as error:
            problems.setdefault(str(error), Problem(f"Cannot load {path}: {error}"))
    return list(problems.values())


def obstacles(manifest: Manifest, code: UserCode) -> list[Problem]:
    """Returns whatever keeps this process from running it. Imports the user's modules, which may be slow."""
    problems = missing_settings(manifest.plan)
    for step in manifest.plan.steps:
        if version_of(step) != step.version:
            fix = "Run the same release of evalfleet everywhere."
            problems.append(Problem(f"Version {step.version} of {step.evaluator} is not in this release.", fix))
    plan = manifest.plan
    return problems + (
        _refusals(plan, code)
        or _version_problems(manifest, code)
        or load_problems(plan.functions, code)
        or code_problems(plan, code)
    )


def _refusals(plan: Plan, code: UserCode) -> list[Problem]:
    refused = {reason: path for path in reversed(plan.functions) if (reason := code.refusal(path))}
    return [Problem(f"Cannot load {path}: {reason}") for reason, path in reversed(refused.items())]


def _version_problems(manifest: Manifest, code: UserCode) -> list[Problem]:
    digests, fix = code.snapshot.digests, "Deploy the same code."
    if changed := [name for name, digest in manifest.code.items() if digests.get(name, digest) != digest]:
        return [Problem(_difference(name, digests[name], manifest.code[name]), fix) for name in changed[-_MAX_NAMED:]]
    missing = [name for name in manifest.code if name not in digests and not name.endswith(RELEASE_SUFFIX)]
    if manifest.plan.spec.code:
        fix = "Deploy the same code, and give `evalfleet worker` a --code for each folder."
    return [Problem(f"The module {module} is missing, and the driver has it.", fix) for module in missing[:_MAX_NAMED]]


def _difference(name: str, here: str, drivers: str) -> str:
    if name.endswith(RELEASE_SUFFIX):
        return f"The package {name.removesuffix(RELEASE_SUFFIX)} is at version {here}, and the driver's at {drivers}."
    return f"The module {name} differs from the driver's copy."
