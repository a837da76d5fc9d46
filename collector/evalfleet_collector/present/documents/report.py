"""What every report format is given: an experiment's summary, and its comparison with a base."""

from dataclasses import dataclass, replace

from evalfleet_collector.analysis.comparison.changes import Changes, changes_between
from evalfleet_collector.analysis.comparison.compare import compare
from evalfleet_collector.analysis.distributions import distributions_of
from evalfleet_collector.analysis.explanation.stored import explanation_if_any
from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.analysis.summary.models import Slices
from evalfleet_collector.analysis.summary.slices import columns_to_slice, slices_of
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.present.documents.changes import regressions_section
from evalfleet_collector.present.documents.comparison import comparison_sections
from evalfleet_collector.present.documents.explanation import beside_comparison, lead_of
from evalfleet_collector.present.documents.summary import summary_document
from evalfleet_collector.present.model import Document, Note, Section
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

MAX_SLICINGS = 3
MAX_REGRESSIONS = 10


@dataclass(frozen=True)
class Report:
    """A format that lists single items reads them from the store, since they need not fit in memory."""

    document: Document
    db: Database
    experiment: Experiment
    metrics: list[str]
    changes: Changes | None
    slicings: list[Slices]


def build_report(
    db: Database, experiment: Experiment, base: Experiment | None, detailed: bool, by: list[str] | None = None
) -> Report:
    """A `detailed` report has slices and histograms, and lists the changed examples itself. Raises Refused."""
    summary = summary_of(db, experiment)
    if summary.pairwise and not detailed:
        base = None  # its win rates are already a comparison
    changes = changes_between(db, base, experiment) if base else None
    explanation = explanation_if_any(db, base, experiment) if base else summary.explanation
    columns = (by or _columns_to_show(db, experiment, explanation)) if detailed else []
    slicings = [slices_of(db, experiment, column) for column in columns]
    document = summary_document(experiment, summary, slicings, distributions_of(db, experiment) if detailed else {})
    compared = comparison_sections(compare(db, base, [experiment], regressions=0).comparisons[0]) if base else []
    if explanation:
        compared = beside_comparison(explanation, compared, {part.key for each in slicings for part in each.slices})
        document.verdict = document.verdict and replace(document.verdict, lead=lead_of(explanation))
    elif not (base or summary.pairwise):
        compared = [Section("baseline", "", [Note("There is no baseline to compare with.", "soft")])]
    document.sections[:0] = compared
    if changes and not detailed:
        document.sections.append(regressions_section(db, changes, MAX_REGRESSIONS))
    return Report(document, db, experiment, list(summary.metrics), changes, slicings)


def _columns_to_show(db: Database, experiment: Experiment, explanation: Explanation | None) -> list[str]:
    """Those in which the change is concentrated come first."""
    named = {each.column for metric in explanation.metrics.values() for each in metric.slices} if explanation else ()
    return sorted(columns_to_slice(db, experiment), key=lambda column: column not in named)[:MAX_SLICINGS]
