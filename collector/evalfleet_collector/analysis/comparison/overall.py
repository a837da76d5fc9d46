"""Sets two experiments' summary metrics side by side. Each is one value, so no difference is tested."""

from pydantic import BaseModel

from evalfleet_collector.analysis.summary.models import Summary, SummaryMetric


class OverallComparison(BaseModel):
    """A side is None where it does not have the metric."""

    base: SummaryMetric | None = None
    candidate: SummaryMetric | None = None
    delta: float | None = None  # candidate minus base, where both are numbers


def overall_comparisons(base: Summary, candidate: Summary) -> dict[str, OverallComparison]:
    before, after = base.summary_metrics, candidate.summary_metrics
    return {key: _compared(before.get(key), after.get(key)) for key in after | before}


def _compared(before: SummaryMetric | None, after: SummaryMetric | None) -> OverallComparison:
    old, new = (None if side is None or side.error else side.value for side in (before, after))
    delta = new - old if isinstance(old, int | float) and isinstance(new, int | float) else None
    return OverallComparison(base=before, candidate=after, delta=delta)
