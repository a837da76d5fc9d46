"""What is said about a classifier: each class's figures, and which classes it confuses."""

from collections.abc import Iterator, Sequence

from evalfleet_collector.analysis.summary.models import Slices, Summary
from evalfleet_collector.formatting import counted, figure, percent
from evalfleet_collector.present.model import Cell, Note, Number, Section, Table
from evalfleet_collector.present.text import Quoted, Text
from evalfleet_shared.records.corpora import CorpusScore

_MAX_GRID = 20  # classes
_MAX_HEADINGS = 80  # characters, in all
_BRIEF_CLASSES, _BRIEF_CONFUSIONS, _MAX_CONFUSIONS = 15, 10, 100
_CORNER = "reference ↓ answer →"


def classes_sections(summary: Summary) -> Iterator[Section]:
    found = [(key, each, each.corpus) for key, each in summary.metrics.items() if each.corpus and each.corpus.classes]
    for number, (key, metric, corpus) in enumerate(found, 1):
        suffix = f"-{number}" if found[1:] else ""  # the report's menu shows the ids
        legend = f"Macro-F1, {figure(corpus.score, 1)}, is the mean F1 of the classes."
        legend += f" Accuracy, {figure(metric.mean, 1)}, is the metric's mean."
        if len(corpus.classes) > _MAX_GRID:
            legend += " The worst classes come first."
        if summary.repetitions > 1:
            legend += " Each repetition counts as an item."
        if metric.errored:
            legend += f" Left out here and below: {counted(metric.errored, 'errored item')}."
        if summary.partial:
            legend += " This is a part of the dataset, and any class that it lacks is left out."
        yield Section(f"classes{suffix}", ("Classes of ", Quoted(key)), [_classes(corpus), Note(legend, "soft")])
        yield _confusion_section(f"confusion{suffix}", key, corpus)


def slices_notes(slicings: Sequence[Slices]) -> list[Note]:
    corpora = (metric.corpus for slices in slicings for part in slices.slices for metric in part.metrics.values())
    if all(scores.support for corpus in corpora if corpus for scores in corpus.classes.values()):
        return []
    what = "Some slices have answers of a class that none of their references has. Its F1 of 0 lowers their macro-F1."
    return [Note(what, "soft")]


def _classes(corpus: CorpusScore) -> Table:
    """Where there are many, the worst come first, each with its commonest mistake."""
    names, are_many = list(corpus.classes), len(corpus.classes) > _MAX_GRID
    if are_many:
        names.sort(key=lambda name: (corpus.classes[name].f1, -corpus.classes[name].support))
    rows = [
        {
            "class": Cell(Quoted(name)),
            "precision": Number(figure(scores.precision, 1)),
            "recall": Number(figure(scores.recall, 1)),
            "F1": Number(figure(scores.f1, 1), "strong"),
            "support": Number(f"{scores.support:,}", "" if scores.support else "unsure"),
            "most often taken for": Cell(_commonest_mistake(corpus, name) if are_many else ""),
        }
        for name in names
        for scores in [corpus.classes[name]]
    ]
    return Table(rows, optional=["most often taken for"], brief=_BRIEF_CLASSES) if are_many else Table(rows)


def _commonest_mistake(corpus: CorpusScore, name: str) -> Text:
    mistakes = {answer: count for answer, count in corpus.confusion.get(name, {}).items() if answer != name}
    if not mistakes:
        return ""
    answer = max(mistakes, key=mistakes.__getitem__)
    return Quoted(answer), f" ({mistakes[answer]:,})"


def _confusion_section(section_id: str, key: str, corpus: CorpusScore) -> Section:
    title, mistakes = ("Confusion of ", Quoted(key)), _mistakes(corpus)
    if len(corpus.classes) <= _MAX_GRID:
        named, numbered = _grid(corpus, numbered=False), _grid(corpus, numbered=True)
        named.narrower, numbered.narrower = numbered, mistakes if mistakes.rows else None
        fits_a_page = sum(map(len, corpus.classes)) <= _MAX_HEADINGS
        return Section(section_id, title, [named if fits_a_page else numbered])
    if not mistakes.rows:
        return Section(section_id, title, [Note("No class was taken for another.", "soft")])
    note = "The commonest mistakes come first. A share is of the items with that reference."
    if (count := len(mistakes.rows)) > _MAX_CONFUSIONS:
        note += f" The list ends at {_MAX_CONFUSIONS} of {count:,}, and the JSON has them all."
        del mistakes.rows[_MAX_CONFUSIONS:]
    return Section(section_id, title, [mistakes, Note(note, "soft")])


def _classless(corpus: CorpusScore) -> list[str]:
    """Returns the columns of the answers that are blank, refused or no class."""
    return sorted({answer for row in corpus.confusion.values() for answer in row} - corpus.classes.keys())


def _grid(corpus: CorpusScore, numbered: bool) -> Table:
    """A `numbered` grid heads each class's column with the number of its row."""
    numbers = {name: str(number) for number, name in enumerate(corpus.classes, 1) if numbered}
    answers, rows = [*corpus.classes, *_classless(corpus)], []
    for name in corpus.classes if numbered else corpus.confusion:
        row = {_CORNER: Cell((f"{numbers[name]:>2} ", Quoted(name)) if numbered else Quoted(name))}
        for answer in answers:
            count = corpus.confusion.get(name, {}).get(answer)
            cell = Number(f"{count:,}", "good" if answer == name else "bad") if count else Number("·", "soft")
            row[f"{numbers.get(answer, answer)} "] = cell  # the space keeps a label from being taken for our heading
        rows.append(row)
    return Table(rows, is_grid=True)


def _mistakes(corpus: CorpusScore) -> Table:
    """The answers that are no class are added up and come first, so that no cut hides them."""
    items = sum(scores.support for scores in corpus.classes.values())
    totals = [
        (Cell("any", "soft"), answer, sum(row.get(answer, 0) for row in corpus.confusion.values()), items)
        for answer in _classless(corpus)
    ]
    pairs = [
        (Cell(Quoted(name)), answer, count, corpus.classes[name].support)
        for name, row in corpus.confusion.items()
        for answer, count in row.items()
        if answer != name and answer in corpus.classes
    ]
    rows = [
        {
            "reference": reference,
            "answer": Cell(Quoted(answer)),
            "items": Number(f"{count:,}"),
            "share": Number(percent(count / support)),
        }
        for reference, answer, count, support in [*totals, *sorted(pairs, key=lambda pair: -pair[2])]
    ]
    return Table(rows, brief=_BRIEF_CONFUSIONS)
