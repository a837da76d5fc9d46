"""Computes macro-F1, each class's figures and the confusion table.

An item's statistics are two texts: its reference and its answer. So they mean the same in any experiment, and their
size does not depend on the number of classes. The answer is empty if there was none, and None if it can be no class.
"""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from evalfleet_shared.json_values import digest, shorten
from evalfleet_shared.records.corpora import BlockPage, BlockSums, ClassScores, CorpusScore, Unscored

if TYPE_CHECKING:  # NumPy is slow to import
    from numpy.typing import NDArray

MAX_CLASSES, MAX_LABEL_LENGTH = 1000, 200
NO_ANSWER, OTHER = "(no answer)", "(other)"

_SHORT_WORDS, _SHORT_LENGTH = 3, 40
_WRAPPED = re.compile(r"""(\*\*|["'`*])(?!\1)(.+)\1|「(.+)」|«(.+)»""")
_FULL_STOP = re.compile(r"(?<=[^.。])[.。]$")
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?([0-9]+)(?:\.0+)?")

Pair = tuple[str, str | None]  # a reference and an answer


def class_of(label: str, ignore_case: bool = True) -> str:
    """Returns what all spellings of a label share. Other marks stay, since C++ is not C, nor -1 1."""
    while (bare := _unwrapped(label)) and bare != label:
        label = bare
    if number := _WHOLE_NUMBER.fullmatch(label):
        return (number[1] or "") + number[2]
    return label.casefold() if ignore_case or label.casefold() in ("true", "false") else label


def _unwrapped(label: str) -> str:
    wrapped = _WRAPPED.fullmatch(label)
    return (wrapped[wrapped.lastindex or 0] if wrapped else _FULL_STOP.sub("", label)).strip()


def column_name(name: str, classes: Mapping[str, object]) -> str:
    """Returns the name of NO_ANSWER or OTHER in a confusion table, where a class may have taken it."""
    return column_name(f"({name})", classes) if name in classes else name


def quoted(labels: list[str]) -> str:
    return ", ".join(repr(shorten(label, 40)) for label in labels[:3]) + (", …" if len(labels) > 3 else "")


class MacroF1:
    """The mean of the classes' F1. If the classes are `listed`, the evaluator has already set other answers aside."""

    name, span = "macro-F1", 1.0
    dtype: type = object

    def __init__(self, ignore_case: bool = True, listed: bool = False) -> None:
        self._ignore_case, self._listed = ignore_case, listed
        self._pairs = Counter[Pair]()

    def fits(self, statistics: Sequence[object]) -> bool:
        match statistics:
            case [str(reference), str() | None as answer]:
                return len(reference + (answer or "")) <= 20 * MAX_LABEL_LENGTH  # normalizing lengthens some labels
        return False

    def add(self, statistics: "NDArray[Any]") -> None:
        self._pairs.update(map(tuple, statistics.tolist()))

    def score(self) -> CorpusScore | None:
        if not self._pairs:
            return None
        names = self._class_names(self._pairs)
        ordered = dict.fromkeys(sorted(set(names.values()), key=_natural_order))
        no_answer, other = column_name(NO_ANSWER, ordered), column_name(OTHER, ordered)
        rows = defaultdict[str, Counter[str]](Counter)
        for (reference, answer), count in self._pairs.items():
            rows[names[reference]][no_answer if answer == "" else names.get(answer, other)] += count
        places = {name: place for place, name in enumerate([*ordered, other, no_answer])}
        confusion = {
            name: {answer: rows[name][answer] for answer in sorted(rows[name], key=places.__getitem__)}
            for name in ordered
            if name in rows
        }
        predicted = _predicted(confusion)
        classes = {name: _class_scores(rows[name][name], predicted[name], rows[name].total()) for name in ordered}
        return CorpusScore(
            score=_mean(each.f1 for each in classes.values()),
            signature=f"classes:{len(classes)}|case:{'ignored' if self._ignore_case else 'kept'}",
            name=self.name,
            classes=classes,
            confusion=confusion,
        )

    def _class_names(self, pairs: Mapping[Pair, int]) -> dict[str | None, str]:
        """Returns the class of each text that has one. A class is named as its references most often spell it."""
        references, answers = Counter[str](), Counter[str]()
        for (reference, answer), count in pairs.items():
            references[reference] += count
            if answer:
                answers[answer] += count
        keys = {text: class_of(text, self._ignore_case) for text in {*references, *answers}}
        names: dict[str, str] = {}
        for text in _commonest_first(references):
            names.setdefault(keys[text], text)
        words = max(_SHORT_WORDS, *(len(key.split()) for key in names))
        length, limit = max(_SHORT_LENGTH, *map(len, names)), len(names) + MAX_CLASSES
        for text in _commonest_first(answers):
            is_like_a_label = len(keys[text].split()) <= words and len(keys[text]) <= length
            if (self._listed or is_like_a_label) and len(names) < limit:
                names.setdefault(keys[text], text)
        return {text: names[key] for text, key in keys.items() if key in names}

    def block_sums(self, pages: Iterable[BlockPage], blocks: int) -> BlockSums | None:
        """Returns each block's influence on the score, so that resampling them gives the jackknife's variance.

        Resampling the counts would understate it where classes have only an item or two.
        """
        import numpy as np

        indexes: dict[Pair, int] = {}
        entries = [
            (weights, rows, np.array([indexes.setdefault(tuple(each), len(indexes)) for each in texts.tolist()], int))
            for texts, rows, weights in pages
        ]
        if not indexes:
            return None
        weights, rows, pairs = map(np.concatenate, zip(*entries, strict=True))
        names = self._class_names(dict(zip(indexes, np.bincount(pairs).tolist(), strict=True)))
        numbers = {name: number for number, name in enumerate(sorted(set(names.values())))}
        classes = np.array([[numbers[names[text]] if text in names else -1 for text in pair] for pair in indexes])
        score, influences = _jackknife(classes[pairs], rows, weights, blocks)
        keys = [class_of(name, self._ignore_case) for name in numbers]
        hashes = np.array([int(digest(key)[:8], 16) for key in [*keys, ""]], float)[classes]
        fingerprints = np.bincount(rows, weights * (hashes @ [1, math.pi])[pairs], blocks)
        return BlockSums(influences[:, None], lambda summed: round(score + summed[0], 12), fingerprints[:, None])

    def bounds(self, observed: CorpusScore, unscored: Unscored) -> tuple[float, float]:
        """The errored items go where they would matter most, since a rare class weighs as much as a common one."""
        predicted, items, new = _predicted(observed.confusion), unscored.items, unscored.new_references
        fractions = {
            name: (2 * observed.confusion.get(name, {}).get(name, 0), each.support + predicted[name])
            for name, each in observed.classes.items()
        }
        expected = [fractions[name] for name, each in observed.classes.items() if each.support or new]
        # A wrong answer counts against two classes: its reference's and its own.
        loss = _greatest_change(fractions.values(), lambda hits, total: (hits, total + 1), 2 * items, items)
        gain = _greatest_change(expected, lambda hits, total: (hits + 2, total + 2), items, items)
        summed, count = math.fsum(each.f1 for each in observed.classes.values()), len(fractions) + new
        return max(0.0, (summed - loss) / count), min(1.0, (summed + gain + new) / count)

    def warnings(self, key: str, observed: CorpusScore) -> Iterator[str]:
        classes, predicted = observed.classes, _predicted(observed.confusion)
        items = f"{predicted.total():,} items"
        if strays := _commonest_first({name: predicted[name] for name, each in classes.items() if not each.support}):
            without = _mean(each.f1 for each in classes.values() if each.support)
            yield (
                f"{key}: the answer is a label that no reference has ({quoted(strays)}) in"
                f" {sum(predicted[name] for name in strays):,} of {items}. Each such label is a class with an F1 of 0,"
                f" so macro-F1 is {observed.score:.3f}, and {without:.3f} over only the classes of the references."
                + ("" if self._listed else " To count any that is no class only as a miss, list the `classes`.")
            )
        if others := predicted[column_name(OTHER, classes)]:
            yield (
                f"{key}: the answer is no class in {others:,} of {items}, which count as misses."
                " If those answers hold a label among other words, pick it out with `extract`."
            )
        if (count := len(observed.confusion)) > MAX_CLASSES:
            yield f"{key}: the references have {count:,} classes, which is over the limit of {MAX_CLASSES:,}."


def _jackknife(
    classes: "NDArray[Any]", rows: "NDArray[Any]", weights: "NDArray[Any]", blocks: int
) -> tuple[float, "NDArray[Any]"]:
    """Returns macro-F1, and what each block adds to it. An item has a reference's class, and an answer's or -1."""
    import numpy as np

    items, sides = np.nonzero(classes >= 0)
    count, is_right = classes.max() + 1, classes[:, 0] == classes[:, 1]
    cells, cell_of = np.unique(rows[items] * count + classes[items, sides], return_inverse=True)
    cell_blocks, cell_classes = np.divmod(cells, count)
    cell_hits, cell_totals = (np.bincount(cell_of, each[items]) for each in (weights * is_right, weights))
    hits, totals = np.bincount(cell_classes, cell_hits), np.bincount(cell_classes, cell_totals)
    f1, is_alone = hits / totals, np.bincount(cell_classes)[cell_classes] == 1  # its class goes with its block
    f1_without = (hits[cell_classes] - cell_hits) / np.where(is_alone, 1, totals[cell_classes] - cell_totals)
    sums_without = f1.sum() + np.bincount(cell_blocks, f1_without - f1[cell_classes], blocks)
    without = sums_without / (count - np.bincount(cell_blocks, is_alone, blocks)).clip(min=1)
    return float(f1.mean()), (without.mean() - without) * (blocks - 1) / blocks


def _class_scores(hits: int, predicted: int, support: int) -> ClassScores:
    """A share of nothing is 0, as in scikit-learn."""
    precision, recall, f1 = hits / (predicted or 1), hits / (support or 1), 2 * hits / (predicted + support)
    return ClassScores(precision=precision, recall=recall, f1=f1, support=support)


def _predicted(confusion: Mapping[str, Mapping[str, int]]) -> Counter[str]:
    counts = Counter[str]()
    for row in confusion.values():
        counts.update(row)
    return counts


def _greatest_change(
    fractions: Iterable[tuple[int, int]], step: Callable[[int, int], tuple[int, int]], steps: int, most_each: int
) -> float:
    """Returns how far so many steps can move the sum. Each step of a fraction moves it less, so greed is best."""

    def next_step(hits: int, total: int, taken: int) -> tuple[float, int, int, int]:
        after = step(hits, total)
        return -abs(after[0] / after[1] - hits / total) if taken < most_each else 0.0, *after, taken + 1

    heap, change = sorted(next_step(*fraction, 0) for fraction in fractions), 0.0
    for _ in range(steps):
        change -= heapq.heapreplace(heap, next_step(*heap[0][1:]))[0]
    return change


def _mean(values: Iterable[float]) -> float:
    listed = list(values)
    return math.fsum(listed) / len(listed)


def _commonest_first(counts: Mapping[str, int]) -> list[str]:
    """Ties go by the text, so that the order of the items changes nothing."""
    return sorted(counts, key=lambda text: (-counts[text], text))


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts -2 before -1, and class 2 before class 10."""
    parts = re.split(r"((?:^-)?[0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
