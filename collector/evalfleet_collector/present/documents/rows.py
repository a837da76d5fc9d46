"""What `rows` says: a list of items in brief, or one example in full."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalfleet_collector.formatting import counted, score, seconds, threshold
from evalfleet_collector.present import outcomes, transcripts
from evalfleet_collector.present.matches import first_match
from evalfleet_collector.present.model import TONES, Badge, Block, Document, Line, Lines, Note, Section, Tone
from evalfleet_collector.present.pairs import choices, result_of
from evalfleet_collector.present.text import Quoted, Text, join
from evalfleet_collector.present.traces import Entry, is_denied, usage
from evalfleet_collector.present.turns import Turn
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.search import RowFilter
from evalfleet_collector.store.texts import readable, unescaped
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.answers import Answer, ChildCall
from evalfleet_shared.records.conversation import to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.traces import Totals, calls_of

_MAX_FINDINGS = 4
_MAX_CLAIMS = 3  # of one metric, in a list of items
_MAX_OPENED = 40  # calls whose inputs and outputs are printed
_MAX_LABEL = 20
_MAX_REPEATED = 200  # characters of a column that is also a context


def list_document(
    experiment: Experiment, wanted: RowFilter, rows: Sequence[ItemRow], total: int, command: str
) -> Document:
    """`command` shows the first of the rows in full."""
    blocks: list[Block] = [
        Lines([*_brief(row, wanted.metric), *_found(row, wanted.text)], _heading(experiment, row)) for row in rows
    ]
    ending = [Note(caution, "unsure") for caution in cautions(experiment, wanted, total)]
    if not rows:
        ending.append(Note(nothing_matches(wanted)))
    elif more := total - len(rows):
        ending.append(Note(f"{more:,} more (see --limit). One in full: {command}"))
    else:
        ending.append(Note(f"No more. One in full: {command}"))
    details = [f"{total:,} of {counted(experiment.total, 'item')}", *_described(wanted)]
    if total > 1:
        details.append("the worst first")
    sections = [Section("rows", "", blocks), Section("ending", "", list(ending))]
    return Document(experiment.id, [Quoted(detail) for detail in details], _badges(experiment), sections)


def example_document(experiment: Experiment, wanted: RowFilter, rows: Sequence[ItemRow]) -> Document:
    """The rows are the repetitions of one example."""
    if not rows:
        return Document(experiment.id, sections=[Section("ending", "", [Note(nothing_matches(wanted))])])
    example = rows[0].example
    others = {name: value for name, value in example.metadata.items() if (name, value) != ("id", example.id)}
    columns = {"Inputs": example.inputs, "Hidden from the target": example.outputs, "Other columns": others}
    shared: list[Block] = [
        Lines(list(_fields({name: _unless_shown_below(value, example) for name, value in values.items()})), title)
        for title, values in columns.items()
        if values
    ]
    sections = [Section("example", ("Example ", Quoted(example.id)), shared)]
    sections += [Section(f"item-{row.item}", _heading(experiment, row), list(_full(row))) for row in rows]
    return Document(experiment.id, badges=_badges(experiment), sections=sections)


def _unless_shown_below(value: Any, example: Example) -> Any:
    if isinstance(example.query, list) and value == to_chat_format(example.query):
        return "(the conversation below)"
    name = next((name for name, context in example.contexts.items() if context in (value, [value])), None)
    return f"(the context {name} below)" if name and len(as_text(value)) > _MAX_REPEATED else value


def nothing_matches(wanted: RowFilter) -> str:
    described = ", ".join(_described(wanted))
    return f"No item matches ({described})." if described else "No item has been run."


def cautions(experiment: Experiment, wanted: RowFilter, total: int) -> Iterator[str]:
    """Says what a filter cannot see, so that a short list is not taken for a good result."""
    if unfinished := experiment.total - experiment.done:
        yield f"Unfinished: {unfinished:,} of {counted(experiment.total, 'item')}, which may yet fail."
    if experiment.errored and wanted.outcome != "errored" and (wanted.outcome or wanted.metric):
        yield f"{counted(experiment.errored, 'item')} errored: see --outcome errored."
    metrics = [info for key, info in experiment.plan.metrics.items() if wanted.metric in (None, key)]
    can_fail = not metrics or any(info.can_pass for info in metrics)
    if wanted.outcome in ("failed", "passed") and not total and not can_fail:
        yield "Without a threshold, nothing passes or fails. Leave out --outcome to get the worst."


def _described(wanted: RowFilter) -> Iterator[str]:
    if wanted.outcome or wanted.metric:
        yield " ".join(filter(None, [wanted.outcome or "by", wanted.metric]))
    if wanted.where:
        yield f"where {wanted.where}"
    if wanted.text:
        yield f"containing {wanted.text!r}"


def _badges(experiment: Experiment) -> list[Badge]:
    status, _ = experiment.shown_status
    return [] if status == "completed" else [Badge.of(status)]


def _heading(experiment: Experiment, row: ItemRow) -> Text:
    states = outcomes.outcomes(row) if row.answer else ["not run"]
    parts: list[Text] = [Quoted(row.example.id)]
    if experiment.repetitions > 1:
        parts.append(f"repetition {row.repetition + 1} of {experiment.repetitions}")
    return join([*parts, ", ".join(states) or "scored"], " · ")


def _brief(row: ItemRow, key: str | None) -> Iterator[Line]:
    answer = row.answer or Answer()
    if answer.error:
        yield Line("errored", Quoted(": ".join(transcripts.failure(answer))), tone="unsure")
        yield from _leads(answer)
    # Where the target failed, each metric only repeats that.
    scores = [each for each in outcomes.scores(row) if not (answer.error and each.metric and each.metric.error)]
    metrics = [each.metric for each in scores if each.metric]
    findings = [metric for metric in metrics if metric.key == key]
    findings += [metric for metric in transcripts.failures(row) if metric in metrics and metric.key != key]
    findings = findings[:_MAX_FINDINGS] or [metric for metric in metrics if metric.reason][:1]
    for metric in findings:
        reason = f": {metric.reason}" if metric.reason and metric.reason != metric.error else ""
        yield Line(metric.outcome, Quoted(_finding(row, metric) + reason), tone=TONES.get(metric.outcome, ""))
        yield from _leads(metric)
    if others := [each for each in scores if each.metric not in findings]:
        yield Line("scores", Quoted(", ".join(map(_in_short, others))), tone="soft")
    yield from (line for metric in metrics for line in _unsupported(metric))
    yield Line("query", Quoted(transcripts.question(row)))
    if ending := transcripts.ending(row):
        yield Line("ending", ending)
    reference = " | ".join(map(readable, _references(row)))
    if row.example.pair:
        yield from (Line(turn.role, Quoted(turn.text)) for turn in transcripts.answered(row))
    elif not answer.error:
        calls = [call.text for turn in transcripts.answered(row) for call in turn.calls]
        said = unescaped(answer.response).strip() or answer.refusal or ""
        yield Line("answer", Quoted(said, reference), ", ".join(_flags(answer)))
        if calls:
            yield Line("calls", Quoted(", ".join(calls)))
    if denied := [call.name for call in calls_of(answer) if is_denied(call)]:
        yield Line("denied", Quoted(", ".join(denied)), tone="unsure")
    if reference:
        yield Line("reference", Quoted(reference, unescaped(answer.response)))
    if escapes := transcripts.escapes(row):
        yield Line("note", escapes, tone="soft")


def _found(row: ItemRow, text: str) -> Iterator[Line]:
    if match := first_match(row, text):
        yield Line("found in", (Quoted(match.place), ": ", Quoted(match.excerpt)), tone="soft")


def _unsupported(metric: MetricResult) -> Iterator[Line]:
    claims = [claim for claim in metric.claims or () if not claim.supported]
    yield from (Line("unsupported", Quoted(claim.text), Quoted(metric.key), "bad") for claim in claims[:_MAX_CLAIMS])
    if len(claims) > _MAX_CLAIMS:
        yield Line("", f"and {len(claims) - _MAX_CLAIMS:,} more", tone="soft")


def _leads(failure: Answer | ChildCall | MetricResult) -> Iterator[Line]:
    if failure.frame:
        yield Line("at", Quoted(str(failure.frame)))
    if failure.hint:
        yield Line("hint", failure.hint)


def _error(failure: Answer | ChildCall) -> Iterator[Line]:
    if failure.error:
        yield Line("error", failure.error.rstrip(), tone="bad")
    yield from _leads(failure)
    if failure.traceback:
        yield Line("traceback", failure.traceback.rstrip())


def _references(row: ItemRow) -> list[Any]:
    found = transcripts.contexts(row).get("reference") or []
    return found if isinstance(found, list) else [found]


def _flags(answer: Answer) -> Iterator[str]:
    flags = {"empty": answer.empty, "refused": answer.refusal, "cut off at the token limit": answer.truncated}
    return (flag for flag, applies in flags.items() if applies)


def _finding(row: ItemRow, metric: MetricResult) -> str:
    if metric.outcome == "errored":
        return f"{metric.key}: {metric.error}"
    if result := result_of(row, metric):
        return f"{metric.key} is a {result}" + ("" if result == "tie" else " for the candidate")
    finding = f"{metric.key} is {score(metric.value, metric.threshold)}"
    if metric.threshold is None or isinstance(metric.value, bool):
        return finding
    return f"{finding} (passes at {'≥' if metric.higher_is_better else '≤'} {threshold(metric.threshold)})"


def _in_short(each: outcomes.Score) -> str:
    failed = each.metric and each.metric.outcome == "failed"
    return f"{each.key} {shorten(each.value, 30)}" + (" (failed)" if failed else "")


def _full(row: ItemRow) -> Iterator[Block]:
    answer = row.answer
    outputs = {name: value for name, value in transcripts.other_outputs(row).items() if value is not None}
    before = {
        **_aside(transcripts.instructions(row)),
        "Conversation": list(turn_lines(transcripts.asked(row))),
        "Answer": list(_answer(row, answer)) if answer else [Line("answer", "The target has not been asked.")],
        "Other outputs": list(_fields(outputs)),
    }
    after = {
        "Contexts": list(_fields(transcripts.contexts(row))),
        "Scores": [line for each in outcomes.scores(row) for line in _score(row, each)],
        "Usage": list(_usage(row, answer)) if answer else [],
    }
    blocks = [*before.items(), *_trace(row), *after.items()]
    yield from (Lines(lines, title) for title, lines in blocks if lines)


def _aside(turn: Turn | None) -> dict[str, list[Line]]:
    return {turn.role: [Line("", turn.text)]} if turn else {}


def turn_lines(turns: Sequence[Turn]) -> Iterator[Line]:
    return (line for turn in turns for line in _turn(turn))


def _turn(turn: Turn) -> Iterator[Line]:
    if turn.reasoning:
        yield Line("reasoning", turn.reasoning, tone="soft")
    if turn.text or not turn.calls:
        yield _labelled(turn.role, turn.text)
    for call in turn.calls:
        yield Line("tool call", call.text)
        if call.result:
            yield Line(f"└ {call.result.role}", call.result.text, tone="bad" if call.result.failed else "")


def _answer(row: ItemRow, answer: Answer) -> Iterator[Line]:
    if answer.reasoning:
        yield Line("reasoning", answer.reasoning, tone="soft")
    yield from turn_lines(transcripts.answered(row))
    notes: list[tuple[str, str | None, Tone]] = [
        ("assessment", answer.self_assessment, "soft"),
        ("refusal", answer.refusal, "unsure"),
        ("note", "The answer is empty." if answer.empty else None, "unsure"),
        ("note", "The answer was cut off at the token limit." if answer.truncated else None, "unsure"),
        ("note", transcripts.escapes(row), "soft"),
        ("ending", transcripts.ending(row), ""),
    ]
    yield from (Line(label, text.rstrip(), tone=tone) for label, text, tone in notes if text)
    yield from _error(answer)


def _trace(row: ItemRow) -> Iterator[tuple[Text, list[Line]]]:
    """Yields the tree, and then for each call what the tree has no room for."""
    trace, opened = transcripts.trace(row), transcripts.trace(row, _MAX_OPENED)
    if not (trace and opened):
        return
    notes = list(trace.notes)
    if len(opened.entries) < len(trace.entries):
        notes.append(f"The inputs and outputs of {len(opened.entries)} calls follow. --json has them all.")
    tree = [line for entry in trace.top for line in _branch(entry, "", "")]
    yield f"Trace: {trace.headline}", [*tree, *(Line("", note, tone="unsure") for note in notes)]
    for entry in opened.entries:
        values = [Line(name, readable(value)) for name, value in entry.values.items()]
        yield ("Call of ", Quoted(entry.call.name), f" at {entry.start}"), [*values, *_error(entry.call)]


def _branch(entry: Entry, twig: str, indent: str) -> Iterator[Line]:
    times = f"{entry.start:>8} {seconds(entry.duration):>7}"
    yield Line(times, (twig, Quoted(entry.call.name)), Quoted(", ".join(entry.details)), entry.tone)
    for label, text, tone in entry.remarks:
        under = indent + ("│  " if entry.children else "   ")
        yield Line("", (under, label, ": " if text else "", Quoted(text)), tone=tone)
    for child in entry.children:
        twig, stem = ("└─ ", "   ") if child is entry.children[-1] else ("├─ ", "│  ")
        yield from _branch(child, indent + twig, indent + stem)


def _score(row: ItemRow, each: outcomes.Score) -> Iterator[Line]:
    if (metric := each.metric) is None:
        yield Line("pending", each.key, tone=each.tone)
        return
    yield Line(metric.outcome, _finding(row, metric), tone=TONES.get(metric.outcome, ""))
    if metric.reason and metric.reason != metric.error:
        yield Line("", metric.reason)
    for claim, reason in transcripts.claims(metric):
        yield Line(claim.label, claim.text, reason, claim.tone if claim.tone == "bad" else "")
    yield from _leads(metric)
    notes = (note for note in metric.diagnostics if note.message not in (metric.reason, metric.error))
    yield from (Line("", note.message.rstrip(), tone="" if note.severity == "info" else "unsure") for note in notes)
    if details := choices(metric) if row.example.pair else metric.metadata:
        yield Line("", readable(details), tone="soft")


def _usage(row: ItemRow, answer: Answer) -> Iterator[Line]:
    if measures := [*filter(None, [answer.model]), *_measures(answer)]:
        yield Line("target", ", ".join(measures), "reused from an earlier experiment" if answer.reused else "")
    if row.answered_by:
        yield Line("worker", row.answered_by)


def _measures(answer: Answer) -> Iterator[str]:
    if answer.latency is not None:
        yield seconds(answer.latency)
    yield from usage(Totals(answer.input_tokens, answer.output_tokens, answer.cost))


def _fields(values: dict[str, Any]) -> Iterator[Line]:
    for name, value in values.items():
        if isinstance(value, list) and len(value) == 1:
            yield _labelled(name, _readable(value[0]))
        elif isinstance(value, list) and value:
            yield _labelled(name, "\n".join(f"{number}. {readable(entry)}" for number, entry in enumerate(value, 1)))
        else:
            yield _labelled(name, _readable(value))


def _readable(value: Any) -> str:
    text = readable(value)
    return readable(value, indent=2) if isinstance(value, dict) and len(text) > 60 else text


def _labelled(name: str, text: str, detail: str = "") -> Line:
    """A long name would leave no room for the text, so it is cut, and repeated whole above the text."""
    label = shorten("".join(char if char.isprintable() else " " for char in name), _MAX_LABEL)
    return Line(label, text if label == name else f"{name}:\n{text}", detail)
