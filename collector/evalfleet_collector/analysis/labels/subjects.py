"""Ties labels to an experiment's items, and puts those items in a random order that never changes."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from evalfleet_collector.store import labels, rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.labels import Label, Subject
from evalfleet_shared.errors import Refused
from evalfleet_shared.json_values import digest
from evalfleet_shared.records.conversation import to_chat_format
from evalfleet_shared.records.examples import Example

Order = NDArray[np.int32]

_PAGE = 200
_MAX_ORDERS, _MAX_ITEMS = 32, 4_000_000  # 16 MB

_orders: OrderedDict[tuple[str, int, str], Order] = OrderedDict()
_orders_lock = threading.Lock()


def _subject(example: Example, repetition: int, answer_id: str) -> Subject:
    """Stored labels depend on this digest, so it must never change. A rescore binds contexts, so they are left out."""
    content = (example.columns, to_chat_format(example.query), [image.url for image in example.images or ()])
    return Subject(digest(example.id, *content, repetition, answer_id), example.id, repetition, answer_id)


def subjects_of(db: Database, experiment: Experiment, numbers: Iterable[int]) -> dict[int, Subject]:
    """Returns the subjects by item, leaving out any item that has no answer, or an error for one."""
    subjects, remaining = {}, iter(sorted(set(numbers)))
    while page := list(islice(remaining, _PAGE)):
        answers = labels.answer_ids(db, experiment, page)
        examples = rows.examples_at(db, experiment, [number // experiment.repetitions for number in answers])
        if len(examples) < len(answers):
            raise Refused(f"{experiment.id} has been deleted.")
        for (number, answer_id), example in zip(answers.items(), examples, strict=True):
            subjects[number] = _subject(example, number % experiment.repetitions, answer_id)
    return subjects


def stored_labels(db: Database, experiment: Experiment, metric: str) -> dict[int, Label]:
    """Returns, by item, what is stored of the experiment's answers, including those that were only drawn."""
    candidates = labels.candidates(db, experiment, metric)
    subjects = subjects_of(db, experiment, (number for number, _ in candidates))
    found = {n: label for n, label in candidates if n in subjects and subjects[n].subject == label.subject}
    return dict(sorted(found.items()))


def rank(example_id: str, repetition: int, answer_id: str) -> bytes:
    """Returns what the random order sorts by. Stored samples depend on it, so it must never change."""
    return hashlib.blake2b(f"{answer_id} {repetition} {example_id}".encode(), digest_size=8).digest()


def random_order(db: Database, experiment: Experiment, metric: str) -> Order:
    """Returns the items that can be labelled, in order of a hash of each one's id, repetition and answer.

    Two experiments therefore put the answers that they share in the same order. The array must not be changed.
    """
    if experiment.status != "completed":
        return _read_order(db, experiment, metric)
    key = (experiment.key, experiment.lease_epoch, metric)  # running it again takes a new lease
    with _orders_lock:
        if key in _orders:
            _orders.move_to_end(key)
            return _orders[key]
    order = _read_order(db, experiment, metric)
    with _orders_lock:
        _orders[key] = order
        while len(_orders) > _MAX_ORDERS or sum(map(len, _orders.values())) > max(_MAX_ITEMS, len(order)):
            _orders.popitem(last=False)
    return order


def _read_order(db: Database, experiment: Experiment, metric: str) -> Order:
    numbers, hashes, count = np.empty(experiment.total, np.int32), np.empty(experiment.total, np.uint64), 0
    repetitions = experiment.repetitions
    for page in labels.answer_pages(db, experiment, metric):
        digests = b"".join(rank(name, number % repetitions, answer_id) for number, name, answer_id in page)
        numbers[count : count + len(page)] = [number for number, _, _ in page]
        hashes[count : count + len(page)] = np.frombuffer(digests, ">u8")
        count += len(page)
    return numbers[np.argsort(hashes[:count], kind="stable")]
