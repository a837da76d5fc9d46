"""What the page for labelling says around an item: the metrics on offer, the last verdict, and the progress."""

import shlex
from dataclasses import dataclass

from evalfleet_collector.analysis.calibration.progress import Progress
from evalfleet_collector.analysis.labels.cautions import cautions
from evalfleet_collector.analysis.labels.questions import Question
from evalfleet_collector.analysis.labels.samples import Labels
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.formatting import count, counted, percent
from evalfleet_collector.present import transcripts
from evalfleet_collector.present.documents import labelling
from evalfleet_collector.present.model import Line, Note, Tone
from evalfleet_collector.present.text import plain
from evalfleet_collector.store.labels import Choice
from evalfleet_collector.store.rows import ItemRow
from evalfleet_shared.json_values import shorten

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


def standing(progress: Progress, summary: Summary) -> Standing:
    report, labels = progress.report, progress.labels
    lines = [Line("Labels", count(report.labels), f"of {counted(labels.population, 'answer')}" if labels.all else "")]
    if compared := report.agreed + report.false_passes + report.false_fails:
        errors = (
            f"It passed {report.false_passes:,} that people fail, and failed {report.false_fails:,} that they pass."
        )
        agreed = f"{report.agreed:,} of {compared:,}." + (f" {errors}" if report.agreed < compared else "")
        lines.append(Line("The judge agrees", percent(report.agreed / compared), agreed))
    return Standing(lines, [Note(text, "unsure") for text in cautions(labels)])
