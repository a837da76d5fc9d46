"""Checks references that are class labels, before any call is paid for."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from evalfleet.plans.builder import PlanBuilder
from evalfleet_shared.classes import MAX_CLASSES, quoted
from evalfleet_shared.errors import KeyPath, Problem, Refused
from evalfleet_shared.records.examples import Example
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.checks.classification import Classification
from evalfleet_worker.evaluators.similarity.overlap import F1

_SAMPLED_ROWS, _FEWEST_ROWS = 2000, 4
_LABEL_WORDS, _LABEL_LENGTH = 5, 60
_REPEATED_SHARE = 0.8
_SEPARATOR = re.compile("[,;|]")


def check_labels(builder: PlanBuilder, examples: Callable[[], Iterable[Example]]) -> list[Problem]:
    """Returns warnings. Raises Refused for references that `classification` cannot score."""
    warnings: list[Problem] = []
    is_classified = any(isinstance(each, Classification) for each in builder.evaluators)
    for evaluator in builder.evaluators:
        source = evaluator.contexts.get("reference")
        if (evaluator.extract and evaluator.extract.reference) or (source and not source.from_row):
            continue  # the rows' references are not the ones that it scores
        place, references = builder.key_paths[evaluator.key], _references(evaluator, examples)
        if isinstance(evaluator, Classification):
            warnings += _about_classes(evaluator, _spellings(evaluator, references, place), place)
        elif isinstance(evaluator, F1) and not is_classified and (labels := _likely_labels(references)):
            what = f"f1 is the overlap of an answer's tokens, and the references look like classes ({quoted(labels)})."
            warnings.append(Problem(what, "For precision, recall and macro-F1, use `classification`.", key=place))
    return warnings


def _references(evaluator: Evaluator, examples: Callable[[], Iterable[Example]]) -> Iterator[tuple[str, list[str]]]:
    """Yields the id and the references of each example that has some in its row."""
    for example in examples():
        if references := example.contexts_for(evaluator.key).get("reference"):
            yield example.id, references


def _spellings(
    evaluator: Classification, references: Iterable[tuple[str, list[str]]], place: KeyPath
) -> dict[str, set[str]]:
    """Returns how the references spell each class. Raises Refused."""
    spellings: dict[str, set[str]] = {}
    seen: set[tuple[str, ...]] = set()
    for example_id, texts in references:
        if tuple(texts) in seen:
            continue
        seen.add(tuple(texts))
        try:
            label = evaluator.label_in(texts)
        except StepError as error:
            raise Refused(Problem(f"in the example {example_id}, {error}.", _fix_for(texts), key=place)) from None
        spellings.setdefault(evaluator.class_of(label), set()).add(label)
        if len(spellings) > MAX_CLASSES:
            what = f"the references have more than {MAX_CLASSES:,} classes, which is the limit."
            raise Refused(Problem(what, "If they are answers and not labels, use `exact_match`.", key=place))
    return spellings


def _fix_for(references: list[str]) -> str:
    if len(references) > 1:
        return "For several classes to a row, score each as a yes or no. To accept any one, use `exact_match`."
    return "Correct the row, or the evaluator."


def _about_classes(evaluator: Classification, spellings: dict[str, set[str]], place: KeyPath) -> Iterator[Problem]:
    if merged := next((sorted(texts) for texts in spellings.values() if len(texts) > 1), None):
        fix = "If they are two, set `ignore_case: false` or rename one."
        yield Problem(f"the references {merged[0]!r} and {merged[1]!r} are taken as one class.", fix, key=place)
    for texts in () if evaluator.classes else spellings.values():
        parts = _SEPARATOR.split(label := min(texts))
        if len(parts) > 1 and any(evaluator.class_of(part) in spellings for part in parts):
            what = f"the reference {label!r} looks like several labels, and is taken as a class of its own."
            yield Problem(what, "If it is one, list the `classes`.", key=place)
            break
    if spellings and (
        unused := [each for each in evaluator.classes or () if evaluator.class_of(each) not in spellings]
    ):
        yield Problem(f"no reference has {quoted(unused)}, so macro-F1 says nothing of recall there.", key=place)


def _likely_labels(references: Iterable[tuple[str, list[str]]]) -> list[str]:
    """Returns the references, the commonest first, if they are short and nearly all of them recur."""
    counts = Counter[str]()
    for _, texts in islice(references, _SAMPLED_ROWS):
        if len(texts) > 1 or len(texts[0]) > _LABEL_LENGTH or len(texts[0].split()) > _LABEL_WORDS:
            return []
        counts[texts[0].strip()] += 1
    repeated = sum(count for count in counts.values() if count > 1)
    is_likely = len(counts) > 1 and repeated >= max(_FEWEST_ROWS, _REPEATED_SHARE * counts.total())
    return [label for label, _ in counts.most_common()] if is_likely else []
