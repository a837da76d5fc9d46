"""What is said about the gates of a matrix's variants, taken together."""

from collections import Counter
from collections.abc import Mapping

from evalfleet_collector.analysis.summary.models import GateResult
from evalfleet_collector.formatting import counted
from evalfleet_collector.present.documents.status import verdict_badge
from evalfleet_collector.present.model import TONES, Cell, Document, Section, Table, Verdict
from evalfleet_collector.present.text import Quoted
from evalfleet_collector.store.matrices import Matrix


def matrix_gate_document(matrix: Matrix, results: Mapping[str, GateResult], worst: GateResult) -> Document:
    """`results` is by each variant's id."""
    badges = {id: verdict_badge(result.verdict, result.skipped, False) for id, result in results.items()}
    rows = [{"variant": Cell(Quoted(id)), "verdict": badge} for id, badge in badges.items()]
    tally = ", ".join(f"{count:,} {state}" for state, count in Counter(badge.text for badge in badges.values()).items())
    verdict = Verdict(f"Gate: {worst.verdict}", TONES[worst.verdict], [f"Of {counted(len(rows), 'variant')}: {tally}."])
    if all(result.skipped for result in results.values()):
        verdict.headline, verdict.tone = "Gate: nothing was checked", "unsure"
    if deleted := matrix.size - len(results):
        verdict.warnings.append(f"Deleted, and so not judged: {deleted:,} of the {counted(matrix.size, 'variant')}.")
    return Document(Quoted(matrix.id), sections=[Section("variants", "Variants", [Table(rows)])], verdict=verdict)
