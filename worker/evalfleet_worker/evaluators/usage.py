"""What a step's calls took, as a metric's metadata."""

from typing import Any

from evalfleet_worker.calling.services import Services


def usage_of(services: Services) -> dict[str, Any]:
    """Tokens that the server did not count are None. The duration, in seconds, leaves out waits for quota."""
    input_tokens, output_tokens, _ = services.totals()
    duration = round(sum(sent.latency for sent in services.served), 3)
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "duration": duration}
