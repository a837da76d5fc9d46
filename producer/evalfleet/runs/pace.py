"""How fast items are being done."""

import time
from collections import deque

_SECONDS, _FEWEST_ITEMS = 5, 10


class Pace:
    """Over the last few seconds, or the last few items if those took longer."""

    def __init__(self, done: int) -> None:
        self._marks = deque([(time.monotonic(), done)])

    def mark(self, done: int) -> None:
        marks, now = self._marks, time.monotonic()
        if done != marks[-1][1]:
            marks.append((now, done))
        while len(marks) > 2 and marks[1][0] < now - _SECONDS and marks[1][1] <= done - _FEWEST_ITEMS:
            marks.popleft()

    @property
    def rate(self) -> float:
        (began, before), (_, done) = self._marks[0], self._marks[-1]
        return max(0, done - before) / max(time.monotonic() - began, 0.1)
