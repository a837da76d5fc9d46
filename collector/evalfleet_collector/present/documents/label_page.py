"""What the page for labelling says around an item: the metrics on offer, the last verdict, and the progress."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from evalfleet_collector.analysis.calibration.progress import Progress
from evalfleet_collector.analysis.labels.cautions import cautions
from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.analysis.labels.samples import Labels
from evalfleet_collector.analysis.summary.models import RuleResult, Summary
from evalfleet_collector.formatting import count, counted, percent
from evalfleet_collector.present import transcripts
from evalfleet_collector.present.documents import labelling
from evalfleet_collector.present.documents.corrected import rates_of
from evalfleet_collector.present.model import TONES, Line, Note, Tone
from evalfleet_collector.present.text import plain
from evalfleet_collector.store.labels import Choice
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.json_values import shorten

ROUND = 50  # labels, where no gate says how many it needs
NO_METRIC = (
    "No metric has passed or failed an answer, so there is no verdict to check. Give an evaluator a `threshold` or"
    " `passing` labels, and apply that with `evalfleet rescore`."
)
STALE = "The experiment no longer has the answer or the question that you were shown, so your choice was not saved."


@dataclass(frozen=True)
class Offer:
    """A metric that can be labelled."""

    key: str
    asks: str
    count: str
    command: str


@dataclass(frozen=True)
class Outcome:
    """What came of the last choice."""

    query: str
    headline: str
    tone: Tone = ""
    reason: str = ""


@dataclass(frozen=True)
class Standing:
    """How far the labelling has come."""

    labels: int
    until: int  # how many there will be when this round, or the next, ends
    lines: list[Line]
    notes: list[Note]


def offer(question: Question, labels: Labels) -> Offer:
    command = shlex.join(["evalfleet", "label", question.experiment.id, "--metric", question.key])
    return Offer(question.key, labelling.asked_by(question), f"{counted(len(labels.all), 'label')} so far", command)


def outcome(question: Question, row: ItemRow, choice: Choice) -> Outcome:
    query = shorten(transcripts.question(row), 120)
    if not (lines := labelling.revealed(question, row, choice)):
        return Outcome(query, "You skipped it. Its verdict stays hidden, since it can still be labelled.")
    verdict, *reasons = lines
    return Outcome(query, plain(verdict.text), verdict.tone, "\n".join(plain(line.text) for line in reasons))


def conflict(stored: str) -> str:
    return (
        f"Your choice was not saved: this answer was labelled {stored} meanwhile, in another tab or by someone else."
        " Choose again to replace that label, or skip to leave it."
    )


def within_round(progress: Progress, until: int) -> Standing:
    """Leaves out the corrected rate. Whoever stops as soon as it clears a bar gets too many passes by chance."""
    labels = progress.report.labels
    lines = [Line("Labels", count(labels), f"{max(0, until - labels):,} more in this round"), *_agreement(progress)]
    note = Note("The corrected pass rate is shown when the round ends. Stopping at a good figure would bias it.")
    return Standing(labels, until, lines, [note, *_cautions(progress)])


def between_rounds(progress: Progress, summary: Summary) -> Standing:
    """The next round is as long as the gate is expected to need."""
    labels, key = progress.report.labels, progress.report.metric
    rules = [rule for rule in (summary.gate.rules if summary.gate else ()) if rule.metric == key and rule.corrected]
    size = max((rule.labels_needed for rule in rules if rule.labels_needed), default=ROUND)
    metric = summary.metrics[key]
    answers = progress.labels.population or metric.scored + metric.errored
    lines = [Line("Labels", count(labels)), *_agreement(progress), *_corrected(summary, key), *map(_rule, rules)]
    return Standing(labels, min(labels + size, answers), lines, _cautions(progress))


def _agreement(progress: Progress) -> Iterator[Line]:
    report = progress.report
    if compared := report.agreed + report.false_passes + report.false_fails:
        errors = (
            f" It passed {report.false_passes:,} that people fail, and failed {report.false_fails:,} that they pass."
        )
        detail = f"{report.agreed:,} of {compared:,}.{errors if report.agreed < compared else ''}"
        yield Line("The judge agrees", percent(report.agreed / compared), detail)


def _corrected(summary: Summary, key: str) -> Iterator[Line]:
    if corrected := summary.metrics[key].corrected:
        judge, rate, low, high = rates_of(summary, key, corrected)
        yield Line("Corrected pass rate", rate, f"95% interval {low} to {high}. The judge passed {judge}.")


def _rule(rule: RuleResult) -> Line:
    if rule.labels_needed and rule.observed is None:
        detail = f"It needs at least {counted(rule.labels_needed, 'label')}."
    elif rule.labels_needed:
        detail = f"About {counted(rule.labels_needed, 'more label')} may settle it."
    else:
        detail = rule.message if rule.verdict == "inconclusive" else ""
    return Line(rule.title, rule.verdict, detail, TONES[rule.verdict])


def _cautions(progress: Progress) -> list[Note]:
    return [Note(text, "unsure") for text in cautions(progress.labels)]
