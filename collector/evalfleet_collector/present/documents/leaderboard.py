"""What is said about a ranking of experiments."""

from collections.abc import Iterator

from evalfleet_collector.analysis.leaderboard import Leaderboard, LeaderboardEntry
from evalfleet_collector.analysis.status import Headline
from evalfleet_collector.formatting import MISSING, counted, figure, interval, money, per_thousand, seconds
from evalfleet_collector.present import links
from evalfleet_collector.present.documents.status import headline_figure, verdict_badge
from evalfleet_collector.present.model import Badge, Cell, Document, Note, Number, Section, Table, Tone, Verdict
from evalfleet_collector.present.text import Quoted, Text, join

_SEPARATOR = " / "
_MAX_OTHER_METRICS = 6
_MAX_NAMED = 3
_MAX_WARNINGS = 12


def leaderboard_document(board: Leaderboard) -> Document:
    names = names_of(board)
    details: list[Text] = [f"{len(board.entries):,} {'entry' if len(board.entries) == 1 else 'entries'}"]
    if board.entries and names[board.entries[0].id] != board.entries[0].id:
        details.append(("varying ", Quoted(_SEPARATOR.join(board.entries[0].variant))))
    if board.ranked:
        details += [("ranked by ", score_name(board)), counted(board.examples, "example")]
    if board.clusters:
        details.append(counted(board.clusters, "cluster"))
    sections = [_ranking(board, names), _other_metrics(board, names), _runs(board)]
    title: Text = ("Leaderboard of ", Quoted(board.id)) if board.id else "Leaderboard"
    return Document(title, details, sections=[each for each in sections if each.blocks], verdict=_verdict(board, names))


def names_of(board: Leaderboard) -> dict[str, str]:
    """Returns each entry's name by its id: its labels, if those tell all the entries apart."""
    labels = {entry.id: _SEPARATOR.join(entry.variant.values()) for entry in board.entries}
    are_distinct = all(labels.values()) and len(set(labels.values())) == len(labels)
    return (
        labels
        if are_distinct and len({tuple(each.variant) for each in board.entries}) == 1
        else {id: id for id in labels}
    )


def score_name(board: Leaderboard) -> Text:
    measure = {"mean": "mean ", "corpus": f"{board.corpus_name} ", "pass_rate": "the pass rate of "}[board.measure]
    return measure, Quoted(board.metric or ""), "" if board.higher_is_better else " (lower is better)"


def _name(entry: LeaderboardEntry, names: dict[str, str]) -> dict[str, Cell]:
    heading = "experiment" if names[entry.id] == entry.id else "variant"
    return {heading: Cell(Quoted(names[entry.id]), link=links.experiment(entry.id))}


def standing(board: Leaderboard, entry: LeaderboardEntry) -> Badge:
    if entry.rank is None:
        return Badge("not ranked", "unsure")
    if len(board.ranked) == 1:
        return Badge("alone")
    if not board.scored_alike:
        return Badge("not comparable", "unsure")
    return Badge("best" if entry.rank == 1 else "tied", "good") if entry.tied_with_best else Badge("worse")


def _ranking(board: Leaderboard, names: dict[str, str]) -> Section:
    level = max((abs(entry.score or 0) for entry in board.entries), default=0) or None
    has_costs = any(entry.cost_per_answer is not None for entry in board.entries)
    has_latencies = any(entry.latency_p50 for entry in board.entries)
    rows = []
    for entry in board.entries:
        row = _name(entry, names) | {
            "rank": Number(str(entry.rank or MISSING)),
            "score": Number(figure(entry.score, level), "strong"),
            "95% interval": Number(interval(entry.ci95, level)),
            "vs best": standing(board, entry),
            "verdict": verdict_badge(entry.verdict, entry.gate_skipped, entry.too_many_errors),
            "per 1,000 answers": Number(per_thousand(entry.cost_per_answer) if has_costs else ""),
            "pareto": Cell("yes" if entry.pareto else "", "good"),
            "latency": Number((seconds(entry.latency_p50) if entry.latency_p50 else MISSING) if has_latencies else ""),
        }
        next(iter(row.values())).note = entry.note or ""
        rows.append(row)
    legend = [Note(" ".join(sentences), "soft")] if (sentences := list(_legend(board))) else []
    return Section("ranking", "Ranking", [Table(rows, split_at="per 1,000 answers"), *legend] if rows else [])


def _legend(board: Leaderboard) -> Iterator[str]:
    if (ranked := len(board.ranked)) > 1 and board.scored_alike:
        yield f"Tied: not significantly worse than the best, in a paired test that is corrected for {ranked:,} entries."
    if any(entry.pareto for entry in board.entries):
        yield "Pareto: no entry beats it on both score and cost, of those whose cost is known."
    if any(entry.cost_per_answer is not None for entry in board.entries):
        yield "The cost of answers leaves out judges, and counts reused answers in full."
    if any(entry.latency_p50 for entry in board.entries):
        yield "Latency is the median."


def _other_metrics(board: Leaderboard, names: dict[str, str]) -> Section:
    metrics = {key: metric for entry in board.entries for key, metric in entry.metrics.items() if key != board.metric}
    keys = [key for key in metrics if any(_own_score(entry, key) != MISSING for entry in board.entries)]
    section, shown = Section("metrics", "Other metrics"), keys[:_MAX_OTHER_METRICS]
    if keys:
        # The space keeps a metric from replacing a column of ours that has the same name.
        headings = {key: f"{key} " if metrics[key].higher_is_better else f"{key} ↓" for key in shown}
        rows = [
            _name(entry, names) | {heading: Number(_own_score(entry, key)) for key, heading in headings.items()}
            for entry in board.entries
        ]
        more = f" Not shown: {len(keys) - len(shown):,} more." if len(keys) > len(shown) else ""
        legend = f"Each is over the entry's own scored items, and is not tested. `--metric` ranks by one.{more}"
        section.blocks += [Table(rows, split_at=headings[shown[len(shown) // 2]]), Note(legend, "soft")]
    return section


def _own_score(entry: LeaderboardEntry, key: str) -> str:
    metric = entry.metrics.get(key)
    if metric is None or not metric.scored:
        return MISSING
    return headline_figure(Headline.of(key, metric))


def _runs(board: Leaderboard) -> Section:
    has_errors = any(entry.items.errored for entry in board.entries)
    has_unfinished = any(entry.status != "completed" for entry in board.entries)
    rows = [
        {
            "id": Cell(Quoted(entry.id), link=links.experiment(entry.id)),
            "status": Badge.of(entry.status if has_unfinished else ""),
            "done": Number(f"{entry.items.done:,}/{entry.items.total:,}"),
            "errored": Number(
                f"{entry.items.errored:,}" if has_errors else "", "unsure" if entry.items.errored else ""
            ),
            "spent": Number(money(entry.cost)),
        }
        for entry in board.entries
    ]
    return Section("runs", "Runs", [Table(rows)] if rows else [])


def _listed(entries: list[LeaderboardEntry], names: dict[str, str]) -> Text:
    shown = join((Quoted(names[entry.id]) for entry in entries[:_MAX_NAMED]), "; ")
    return shown, f"; and {len(entries) - _MAX_NAMED:,} more" if len(entries) > _MAX_NAMED else ""


def _verdict(board: Leaderboard, names: dict[str, str]) -> Verdict:
    headline, tone, finding = _finding(board, names)
    verdict = Verdict(headline, tone, [finding], warnings=board.warnings[:_MAX_WARNINGS])
    if len(board.warnings) > _MAX_WARNINGS:
        verdict.warnings.append(f"Not shown: {len(board.warnings) - _MAX_WARNINGS:,} more. `--json` lists them all.")
    troubles = {
        "Not ranked": [entry for entry in board.entries if entry.rank is None and board.ranked],
        "Too many errors": [entry for entry in board.entries if entry.too_many_errors],
        "The gate was inconclusive for": [entry for entry in board.entries if entry.verdict == "inconclusive"],
        "The gate checked nothing for": [entry for entry in board.entries if entry.gate_skipped],
        "The gate failed for": [entry for entry in board.entries if entry.verdict == "fail"],
    }
    for label, entries in troubles.items():
        if entries:
            verdict.problems.append((f"{label}: ", _listed(entries, names), "."))
            verdict.tone = "unsure"
    if failed := len(troubles["The gate failed for"]):
        verdict.headline, verdict.tone = f"{headline}; {failed:,} of {len(board.entries):,} failed the gate", "bad"
    return verdict


def _finding(board: Leaderboard, names: dict[str, str]) -> tuple[str, Tone, Text]:
    """The headline holds no text of a user's, since layouts do not escape it."""
    ranked = board.ranked
    if len(ranked) < 2:
        return "No ranking", "unsure", "It takes two entries that can be compared."
    leaders = _listed([entry for entry in ranked if entry.rank == 1], names)
    if not board.scored_alike:
        return "No winner", "unsure", "Scores that were given differently cannot say whose answers are better."
    if any(entry.status != "completed" for entry in ranked):
        return "No winner yet", "unsure", ("Ahead so far: ", leaders, ".")
    tied = [entry for entry in ranked if entry.tied_with_best]
    if len(tied) == 1:
        better = " is significantly better than every other ranked entry, on "
        return "A clear winner", "good", (leaders, better, Quoted(board.metric or ""), ".")
    finding: Text = ("First: ", leaders, f". Of the {len(ranked):,} ranked entries, {len(tied):,} could be the best.")
    costs = [entry.cost_per_answer for entry in tied if entry.cost_per_answer is not None]
    if len(costs) == len(tied) and min(costs) < costs[0]:
        finding = finding, " The cheapest of those is ", Quoted(names[tied[costs.index(min(costs))].id]), "."
    return "No clear winner", "", finding
