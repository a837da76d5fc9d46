"""What is said about the examples that changed between two experiments."""

from collections.abc import Callable

from evalfleet_collector.analysis.comparison.changes import ChangedExample, Changes, Move, changed_examples
from evalfleet_collector.analysis.comparison.moves import Reading
from evalfleet_collector.formatting import apart, counted, figure, percent, score
from evalfleet_collector.present.model import TONES, Badge, Line, Lines, Note, Section
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.texts import exact_response_of, query_of, response_of
from evalfleet_shared.json_values import shorten

_MAX_MOVES = 5
_MAX_LABEL_LENGTH = 60
_LISTED = {"regressed": "worst regressions", "errored": "new errors"}


def move_badge(move: Move) -> Badge:
    return Badge(_move(move, score), TONES.get(move.direction, ""))


def _move(move: Move, written: Callable[[float], str]) -> Text:
    before, after = move.before, move.after
    if move.direction == "errored":
        sides = _reading(before, written), _errored(after)
    elif move.direction == "recovered":
        sides = _errored(before), _reading(after, written)
    elif before.label is None and after.label is None and before.mean is not None and after.mean is not None:
        return Quoted(move.metric), " ", " → ".join(apart(before.mean, after.mean, written))
    else:
        sides = _reading(before, written), _reading(after, written)
    return Quoted(move.metric), " ", join(sides, " → ")


def _reading(side: Reading, written: Callable[[float], str]) -> Text:
    if side.label is None:
        return "scored" if side.mean is None else written(side.mean)
    return label_name(side.label), "" if side.mean in (None, 0, 1) else f" ({percent(side.mean)} passed)"


def _errored(side: Reading) -> Text:
    return "errored" if side.mean is None else "partly errored"


def label_name(label: str) -> Quoted:
    return Quoted(shorten(label, _MAX_LABEL_LENGTH))


def nothing_changed(changes: Changes) -> Note:
    """Says why no example is listed. That none changed is said only of those that could be compared."""
    if not changes.shared:
        return Note("The two experiments have no example id in common.", title="No example can be compared")
    if not changes.compared:
        return Note("No metric has comparable scores on both sides.", title="No example can be compared")
    if changes.compared < changes.shared:
        scored = f"{changes.compared:,} of the {counted(changes.shared, 'example')} in both"
        return Note(f"Only {scored} have scores on both sides.", title="No change where both are scored")
    return Note("Every score that both experiments have is the same.", title="No example changed")


def regressions_section(db: Database, changes: Changes, count: int) -> Section:
    """Lists the first `count` regressions and as many new errors, in the order of the pages' changed examples."""
    listed = [direction for direction in changes.directions if direction in _LISTED]
    section = Section("regressions", " and ".join(map(_LISTED.__getitem__, listed)).capitalize())
    for direction in listed:
        positions = changes.matching(direction)
        section.blocks += map(_example, changed_examples(db, changes, positions[:count], direction=direction))
        if 0 < count < len(positions):
            section.blocks.append(Note(f"Not shown: {len(positions) - count:,} more that {direction}.", "soft"))
    return section


def _example(example: ChangedExample) -> Lines:
    moves = sorted((move for move in example.moves if move.direction == example.direction), key=lambda move: -move.size)
    scores = join(_move(move, figure) for move in moves[:_MAX_MOVES])
    more = f", and {len(moves) - _MAX_MOVES:,} more" if len(moves) > _MAX_MOVES else ""
    before, after, results = response_of(example.before), response_of(example.after), example.after.metrics
    if before == after:  # they may still differ by their escapes
        before, after = exact_response_of(example.before), exact_response_of(example.after)
    failure = example.after.answer.error if example.after.answer else None
    lines = [
        Line("query", Quoted(query_of(example.after))),
        Line("base", Quoted(before, after) if before else "(empty)"),
        Line("candidate", Quoted(after, before) if after else "(no answer)" if failure else "(empty)", tone="bad"),
    ]
    reasons = [results[move.metric].reason for move in moves if move.metric in results]
    if example.direction == "errored":
        reasons = [failure, *reasons, *(result.error for result in results.values())]
    if reason := next(filter(None, reasons), None):
        lines.append(Line("error" if example.direction == "errored" else "reason", Quoted(reason)))
    return Lines(lines, (Quoted(example.after.example.id), ": ", scores, more))
