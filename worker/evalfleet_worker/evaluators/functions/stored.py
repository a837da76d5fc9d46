"""A stored metric, in the form in which a user's evaluator may return one."""

from evalfleet_shared.records.metrics import MetricResult
from evalfleet_worker.evaluators.functions.results import KEPT_IN_METADATA
from evalfleet_worker.evaluators.functions.types import EvaluationResult


def evaluation_result(metric: MetricResult) -> EvaluationResult:
    metadata = dict(metric.metadata)
    if metric.claims is not None:
        metadata["claims"] = [claim.model_dump() for claim in metric.claims]
    fields = {name: metadata.pop(name) for name in (*KEPT_IN_METADATA, "value") if name in metadata}
    if isinstance(metric.value, str):
        fields.setdefault("value", metric.value)
    else:
        fields["score"] = metric.value
    if metric.outcome == "errored":
        fields["extra"] = {"error": True}
    passed = None if metric.outcome == "scored" else metric.outcome == "passed"
    return EvaluationResult.model_construct(
        key=metric.key, comment=metric.reason, passed=passed, metadata=metadata or None, **fields
    )
