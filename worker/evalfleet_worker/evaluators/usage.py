"""What is recorded of the model that an evaluator calls."""

from typing import Any

from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.llm.services import Services


def usage_of(services: Services) -> dict[str, Any]:
    """Tokens that the server did not count are None. The duration, in seconds, leaves out waits for quota."""
    input_tokens, output_tokens, _ = services.totals()
    duration = round(sum(sent.latency for sent in services.served), 3)
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "duration": duration}


def endpoint_of(spec: ModelSpec) -> object:
    """What decides a model's reply, beside the request. Limits, prices and keys do not."""
    return spec.base_url, spec.model, spec.api, spec.params
