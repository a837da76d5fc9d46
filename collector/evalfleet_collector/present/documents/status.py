"""What is said about the list of experiments, and about the fleet."""

from dataclasses import replace

from evalfleet_collector.analysis.status import Entry, FleetStatus, Headline, QuotaStatus, WorkerStatus
from evalfleet_collector.formatting import count, counted, figure, percent
from evalfleet_collector.present import links
from evalfleet_collector.present.model import (
    Badge,
    Badges,
    Block,
    Cell,
    Document,
    Note,
    Number,
    Progress,
    Section,
    Table,
    Tone,
    Verdict,
)
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_shared.json_values import shorten

_MAX_SCORES = 4

NO_EXPERIMENTS = Note(
    "Write one with `evalfleet init`, and start it with `evalfleet run` on the same store.", title="No experiments yet"
)


def list_document(entries: list[Entry]) -> Document:
    """Scripts read this list by line and by column, so nothing follows its rows."""
    table = _plain_table(entries)
    for row in table.rows:
        for cell in row.values():
            cell.note = ""
    return Document(sections=[Section("experiments", "Experiments", [table])])


def _plain_table(entries: list[Entry]) -> Table:
    """Later columns are added at the end, where they move none that a script reads."""
    rows = [_experiment(entry) | _score(entry) for entry in entries]
    if any(entry.partial for entry in entries):
        for row, entry in zip(rows, entries, strict=True):
            row["partial"] = Cell(_selection(entry) if entry.partial else "", "unsure")
    if any(len(entry.scores) > 1 for entry in entries):
        for row, entry in zip(rows, entries, strict=True):
            row["other scores"] = Cell(join(badge.text for badge in _score_badges(entry)[1:]), "soft")
    return Table(rows, optional=["other scores", "name", "metric", "created"], keep_empty=True)


def experiments_table(entries: list[Entry]) -> Table:
    """A page has room for several scores, and puts them beside the verdict."""
    rows = []
    for entry in entries:
        cells, states = _experiment(entry), [_state(entry)]
        if entry.partial:
            states.append(Badge(("only ", _selection(entry)), "unsure"))
        cells["name"].note = entry.created_at
        if entry.items.errored:
            cells["done"].note = f"{entry.items.errored:,} errored"
            cells["done"].tone = cells["errored"].tone
        verdict = verdict_badge(entry.verdict, entry.gate_skipped, too_many_errors=False)
        verdict.note = "on the corrected rate" if entry.settled_by_labels else ""
        figures = {"status": Badges.of(states), "verdict": verdict, "scores": Badges.of(_score_badges(entry))}
        rows.append({"id": cells["id"], **figures, "done": cells["done"], "name": cells["name"]})
    return Table(rows)


def _state(entry: Entry) -> Badge:
    if entry.state != "errored":
        return Badge.of(entry.state)
    return Badge("all errored" if entry.items.errored == entry.items.total else "too many errors", "bad")


def _selection(entry: Entry) -> Quoted:
    return Quoted(shorten(entry.selection or "--limit", 24))


def headline_figure(score: Headline) -> str:
    return percent(score.value) if score.measure == "pass_rate" else figure(score.value)


def _score_name(score: Headline) -> Text:
    measure = f" {score.corpus_name}" if score.measure == "corpus" else ""
    return Quoted(score.metric), measure, "" if score.higher_is_better else " ↓"


def _score(entry: Entry) -> dict[str, Cell]:
    if (score := entry.score) is None:
        return {"score": Number(), "metric": Cell()}
    shown = Number(headline_figure(score), "bad" if entry.too_many_errors else "strong")
    return {"score": shown, "metric": Cell(_score_name(score), "soft")}


def _score_badges(entry: Entry) -> list[Badge]:
    """A figure that rests on only some of the items says so."""
    badges = []
    for score in entry.scores[:_MAX_SCORES]:
        part = f" ({score.scored:,}/{entry.items.total:,} scored)" if score.scored < entry.items.total else ""
        shown = f" {headline_figure(score)}{part}" if score.scored else " not scored"
        badges.append(Badge((_score_name(score), shown), "unsure" if score.errored else "strong"))
    more = len(entry.scores) - _MAX_SCORES
    return [*badges, Badge(f"and {more:,} more")] if more > 0 else badges


def status_document(status: FleetStatus, brief: bool = False) -> Document:
    """A `brief` one leaves room for whole ids, and does not mention a fleet where there is none."""
    idle = Note("Nothing is running, queued or paused.", title="Idle")
    table = (
        replace(_plain_table(status.experiments), keep_empty=False) if brief else experiments_table(status.experiments)
    )
    sick = [
        Note((Quoted(entry.id), ": ", Quoted(worker.message)), "unsure")
        for entry in status.experiments
        for worker in entry.sick_workers
    ]
    sections = [Section("experiments", "Unfinished experiments", [table if table.rows else idle, *sick])]
    if status.redis_error:
        unknown = "The workers and the quotas are unknown. The experiments are as the store last recorded them."
        cause = [] if brief else [Quoted(status.redis_error)]  # the command gives it as its error
        return Document(sections=sections, verdict=Verdict("Redis cannot be reached", "unsure", [unknown, *cause]))
    if status.workers is not None or not brief:
        sections.append(Section("workers", "Workers", _workers(status.workers)))
    if status.quotas:
        source = Note("Limits are configured, or learned from the provider.", "soft")
        sections.append(Section("quotas", "Quotas", [Table([_quota(quota) for quota in status.quotas]), source]))
    elif status.quotas is not None:
        unused = Note("One appears here once a worker calls its model.", title="No quota is in use")
        sections.append(Section("quotas", "Quotas", [unused]))
    return Document(sections=sections)


def verdict_badge(verdict: str | None, gate_skipped: bool, too_many_errors: bool) -> Badge:
    """A run with too many errors must not look like one that merely has no gate."""
    if too_many_errors and verdict is None:
        return Badge("errored", "bad")
    return Badge.of("unchecked" if gate_skipped else verdict or "")


def _experiment(entry: Entry) -> dict[str, Cell]:
    items, note = entry.items, entry.limited_by or entry.reason or ""
    progress = None if entry.status == "completed" else Progress(items.done, items.total)
    mark = " (pinned)" if entry.pinned else " (imported)" if entry.imported else ""
    errors_tone: Tone = "bad" if entry.too_many_errors else "unsure" if items.errored else ""
    return {
        "id": Cell((Quoted(entry.id), mark), note=note, link=links.experiment(entry.id)),
        "created": Cell(entry.created_at, "soft"),
        "status": Badge.of(entry.status),
        "done": Number(f"{items.done:,}/{items.total:,}", chart=progress),
        "errored": Number(f"{items.errored:,}", errors_tone),
        "verdict": verdict_badge(entry.verdict, entry.gate_skipped, entry.too_many_errors),
        "name": Cell(Quoted(entry.name), "soft", link=links.to("/", name=entry.name)),
    }


def _workers(workers: list[WorkerStatus] | None) -> list[Block]:
    if workers is None:
        alone = "This server has no `--redis`. It runs experiments itself, and cannot see any workers."
        return [Note(alone, title="There is no fleet")]
    if not workers:
        return [Note("Start one with `evalfleet worker`, on the same Redis.", title="No worker is alive")]
    rows = [
        {
            "worker": Cell(Quoted(worker.id), "bad" if worker.taken_out_of else "", note=_taken_out(worker)),
            "items": Number(count(worker.items)),
            "slots": Number(count(worker.slots)),
            "load": Cell(chart=Progress(worker.items, worker.slots)) if worker.slots else Badge.of("stopping"),
        }
        for worker in workers
    ]
    items, slots = sum(worker.items for worker in workers), sum(worker.slots for worker in workers)
    return [Table(rows), Note(f"{counted(items, 'item')} in {counted(slots, 'slot')}.", "soft")]


def _taken_out(worker: WorkerStatus) -> str:
    return f"Taken out of {', '.join(worker.taken_out_of)}." if worker.taken_out_of else ""


def _quota(quota: QuotaStatus) -> dict[str, Cell]:
    return {
        "quota": Cell(Quoted(quota.name), "bad" if quota.trouble else "", note=quota.trouble or quota.overruled or ""),
        "calls/min": Number(count(quota.calls_per_minute)),
        "rpm": Number(count(quota.rpm)),
        "tpm": Number(count(quota.tpm)),
        "in flight": Number(count(quota.in_flight) + (f"/{count(quota.max_in_flight)}" if quota.max_in_flight else "")),
        "use of rpm": Cell(chart=Progress(quota.calls_per_minute, quota.rpm) if quota.rpm else None),
    }
