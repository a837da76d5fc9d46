"""Checks that an archive's experiments are what a run could have stored, so that nothing later trips over them."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evalfleet_collector.analysis.archives import format
from evalfleet_collector.analysis.archives.format import ExperimentRecord, Part
from evalfleet_collector.analysis.archives.reading import Archive, Damaged
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.store.feedback import FeedbackRecord
from evalfleet_shared.corpus import scorer_of
from evalfleet_shared.fleet.messages import Spend
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.images import MAX_IMAGE_BYTES, digest_of, media_type_of
from evalfleet_shared.records.metrics import MetricResult
from evalfleet_shared.records.packing import REPEATS, unpack
from evalfleet_shared.records.traces import calls_of
from evalfleet_shared.records.workers import SICK_WORKERS
from evalfleet_shared.spec.plan import Plan

_FLAG = (False, True)
# Those of BLEU and chrF reach sacrebleu, some of whose other tokenizers download a model.
_CORPUS_OPTIONS: dict[str, dict[str, tuple[object, ...]]] = {
    "bleu": {"tokenize": (None, "13a", "zh", "char", "intl", "none", "ja-mecab", "ko-mecab"), "lowercase": _FLAG},
    "chrf": {"word_order": tuple(range(10)), "lowercase": _FLAG},
    "macro_f1": {"ignore_case": _FLAG, "listed": _FLAG},
}


@dataclass(frozen=True)
class Archived:
    """One experiment of an open archive."""

    archive: Archive
    index: int
    record: ExperimentRecord
    plan: Plan
    summary: Summary | None

    @property
    def digest(self) -> str:
        return format.content_digest(self.archive.manifest.experiments[self.index])

    @property
    def example_count(self) -> int:
        return self.record.total // self.plan.spec.repetitions

    def rows(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields each row with the name of its part. Raises Refused, possibly after the last."""
        checks = _Checks(self)
        for part in format.PARTS:
            with self.archive.refusing(format.member_name(self.index, part.name)):
                for record in self.archive.records(self.index, part):
                    checks.add(part, record)
                    yield part.name, record
        for record in self.labels():
            with self.archive.refusing(format.member_name(self.index, format.LABELS.name)):
                checks.label(record)
        with self.archive.refusing(self.record.id):
            checks.finish()

    def labels(self) -> Iterator[dict[str, Any]]:
        """Yields people's labels, which `rows` checks and does not yield. Raises Refused."""
        with self.archive.refusing(format.member_name(self.index, format.LABELS.name)):
            yield from self.archive.records(self.index, format.LABELS)

    def verify(self) -> None:
        """Reads all of it. Raises Refused."""
        for _ in self.rows():
            pass


def experiments_in(archive: Archive) -> list[Archived]:
    """Raises Refused. Their examples and results are not yet read."""
    found = [_experiment(archive, index) for index in range(len(archive.manifest.experiments))]
    with archive.refusing(format.MANIFEST):
        if len({each.record.id for each in found}) < len(found):
            raise Damaged("two experiments have one id")
    return found


def _experiment(archive: Archive, index: int) -> Archived:
    with archive.refusing(format.member_name(index, format.EXPERIMENT.name)):
        records = archive.records(index, format.EXPERIMENT)
        if (fields := next(records, None)) is None or next(records, None):
            raise Damaged("it should have one record")
        record = ExperimentRecord(**fields)
        plan = Plan.model_validate_json(record.plan)
        summary = None if record.summary is None else Summary.model_validate_json(record.summary)
        SICK_WORKERS.validate_json(record.sick_workers or "[]")
        if record.kind != plan.answers.experiment_kind or record.total % plan.spec.repetitions:
            raise Damaged("it does not fit its plan")
        if record.status == "completed" and record.done != record.total:
            raise Damaged("it is marked as complete, and is not")
        if summary and (summary.id, summary.items.total) != (record.id, record.total):
            raise Damaged("its summary is another experiment's")
        for corpus in (info.corpus for step in plan.steps for info in step.metrics if info.corpus):
            known = _CORPUS_OPTIONS[corpus.metric]
            if odd := [name for name, value in corpus.options.items() if value not in known.get(name, ())]:
                raise Damaged(f"no evaluator gives a corpus score with that {odd[0]!r}")
    return Archived(archive, index, record, plan, summary)


class _Checks:
    """Each method raises ValueError for what no run could have stored."""

    def __init__(self, experiment: Archived) -> None:
        self._experiment, self._counts = experiment, Counter[str]()
        self._steps = {step.key for step in experiment.plan.steps}
        metrics = (info for step in experiment.plan.steps for info in step.metrics)
        self._scorers = {info.key: scorer_of(info) for info in metrics if info.corpus}
        self._answered, self._failed = bytearray(experiment.record.total), bytearray(experiment.record.total)
        self._images: dict[str, int] = {}  # the size of each that an example refers to, and that has not yet come

    def add(self, part: Part, record: dict[str, Any]) -> None:
        if part.name == "examples":
            self._example(record)
        elif part.name == "items":
            self._item(record)
        elif part.name == "scores":
            self._score(record)
        elif part.name == "feedback":
            self._feedback(record)
        elif part.name == "images":
            self._image(record["digest"], record["data"])
        else:
            Spend.model_validate(record)

    def label(self, record: dict[str, Any]) -> None:
        if (item := record["item"]) >= len(self._answered) or not self._answered[item] or self._failed[item]:
            raise Damaged("a label has no answer")
        if record["choice"] and not record["chosen_at"]:
            raise Damaged("a label has no time")

    def finish(self) -> None:
        record = self._experiment.record
        stated = {"examples": self._experiment.example_count, "items done": record.done}
        for what, count in stated.items():
            if self._counts[what] != count:
                raise Damaged(f"it has {self._counts[what]:,} {what}, and states {count:,}")
        if self._images:
            raise Damaged("an example's image is missing")

    def _count_repeats(self, document: str) -> None:
        self._counts["repeated"] += _restored_size(document) - len(document)
        if self._counts["repeated"] > format.MAX_UNPACKED_BYTES:
            raise Damaged(f"its repeated texts are over the limit of {format.size_text(format.MAX_UNPACKED_BYTES)}")

    def _example(self, record: dict[str, Any]) -> None:
        self._count_repeats(record["data"])
        example = Example.model_validate_json(record["data"])
        self._images |= example.stored_images
        if record["position"] != self._counts["examples"] or example.id != record["id"]:
            raise Damaged("an example is missing, or has another's id")
        self._counts["examples"] += 1

    def _image(self, digest: str, data: bytes) -> None:
        """Other experiments will share it, so it must be what its digest says."""
        if digest_of(data) != digest or not media_type_of(data) or len(data) > MAX_IMAGE_BYTES:
            raise Damaged("an image is not what a run could have stored")
        if self._images.pop(digest, None) != len(data):
            raise Damaged("an image has no example")

    def _item(self, record: dict[str, Any]) -> None:
        if record["item"] >= len(self._answered):
            raise Damaged("an answer has no example")
        self._count_repeats(record["answer"])
        answer = Answer.model_validate_json(record["answer"])
        tokens = (count for call in calls_of(answer) for count in (call.input_tokens, call.output_tokens))
        if any(abs(count or 0) >= 2**63 for count in (answer.input_tokens, answer.output_tokens, *tokens)):
            raise Damaged("a count of tokens is impossibly large")
        self._answered[record["item"]], self._failed[record["item"]] = True, record["error"] is not None
        self._counts["items done"] += record["done"]

    def _score(self, record: dict[str, Any]) -> None:
        if record["item"] >= len(self._answered) or not self._answered[record["item"]]:
            raise Damaged("a score has no answer")
        if record["step"] not in self._steps:
            raise Damaged("a score has no evaluator")
        result = MetricResult.model_validate_json(record["data"])
        statistics = json.loads(record["statistics"] or "null")
        if (result.key, result.outcome, result.statistics or None) != (record["key"], record["outcome"], statistics):
            raise Damaged("a score disagrees with itself")
        if statistics and (scorer := self._scorers.get(result.key)) and not scorer.fits(statistics):
            raise Damaged("a score's statistics do not fit its metric")

    def _feedback(self, record: dict[str, Any]) -> None:
        given = FeedbackRecord.model_validate_json(record["data"])
        subject = None if given.item is None else str(given.item)
        if (given.id, subject, given.created_at) != (record["id"], record["subject"], record["created_at"]):
            raise Damaged("a record disagrees with itself")
        if given.run_id is not None or (given.item or 0) >= len(self._answered):
            raise Damaged("feedback is about a run that the experiment lacks")


def _restored_size(document: str) -> int:
    """A small record could otherwise list so many copies of a text that reading it fills the memory."""
    if REPEATS not in document and "\\u00" not in document:  # an escape could spell the key
        return len(document)
    fields = json.loads(document)
    size = _size_with_repeats(fields, len(document))
    for answers in (unpack(fields).get("pair") or {}).get("answers", ()):
        for answer in answers:
            size = _size_with_repeats(answer, size)
    return size


def _size_with_repeats(fields: dict[str, Any], size: int) -> int:
    for _, _, start, end, *_ in fields.get(REPEATS, ()):
        if not 0 <= start <= end or (size := size + end - start) > 2 * format.MAX_RECORD_BYTES:
            raise Damaged(f"a record would unpack to over {format.size_text(2 * format.MAX_RECORD_BYTES)}")
    return size
