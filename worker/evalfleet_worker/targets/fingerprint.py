"""Tells when a stored answer can stand for a new one."""

from evalfleet_shared.json_values import digest, to_json_value
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.endpoints import request_of
from evalfleet_worker.errors import StepError
from evalfleet_worker.targets.prompting import bare_query, described_tools, opening


def answer_fingerprint(plan: Plan, example: Example, repetition: int) -> str | None:
    """Equal for the same rendered request, endpoint and repetition. None where users' code has a part in the answer."""
    spec = plan.spec
    target, source = spec.target, spec.query
    if target.tools or (source and (source.function or source.http)):
        return None
    common = (repetition, target.self_assessment, source and source.output)
    try:
        if target.model is not None:
            model = spec.models[target.model]
            endpoint = (model.base_url, model.api, model.model, to_json_value(model.params))
            tools = [definition.model_dump() for definition in described_tools(spec, example)]
            return digest(*common, *endpoint, opening(target, example), bare_query(spec, example), tools)
        if (http := target.http) is not None:
            reading = (target.response or http.response, spec.split == "full", example.query)
            identity = (http.bearer_env, http.headers_env)  # another key may be another tenant
            return digest(*common, *reading, *identity, request_of(http, example.target_values()))
    except (StepError, ValueError):
        return None
    return None
