"""Keeps the arrays lately read from complete experiments, since one page or report asks for them several times."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from evalfleet_collector.store.experiments import Experiment

T = TypeVar("T")

MAX_ARRAYS, MAX_ITEMS = 64, 2_000_000  # about 24 MB

_kept: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()
_lock = threading.Lock()


def recall(experiment: Experiment, what: Hashable, read: Callable[[], T]) -> T:
    """The result is shared, so it must not be changed."""
    if experiment.status != "completed":
        return read()
    key = (experiment.key, experiment.lease_epoch, what)  # running it again takes a new lease
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return cast(T, _kept[key][1])
    found = read()
    with _lock:
        _kept[key] = (experiment.total, found)
        while len(_kept) > MAX_ARRAYS or sum(items for items, _ in _kept.values()) > MAX_ITEMS:
            _kept.popitem(last=False)
    return found
