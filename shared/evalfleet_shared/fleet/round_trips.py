"""Measures how far away Redis is."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_NEGLIGIBLE_SECONDS = 0.003
_SAMPLES = 8


class RoundTrips:
    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_SAMPLES)

    @property
    def seconds(self) -> float:
        """The quickest recent one, since the others include a busy process's own delays. It is 0 for a near Redis."""
        quickest = min(self._recent, default=0)
        return quickest if quickest > _NEGLIGIBLE_SECONDS else 0

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._recent.append(time.monotonic() - began)
