"""Tells an endpoint that rejects every call, as for a parameter that a model refuses, from one that rejects some rows.

Rejections come back sooner than answers, and a sorted dataset can begin with its bad rows. So nothing is decided until
the calls in flight have ended, and a sample from the rest of the dataset has been tried.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from evalfleet.runs.triage.outcomes import endpoints_reached, outcomes_of
from evalfleet_shared.fleet.messages import Endpoint, Rejection, Report, Spend

ALIKE = 5
_PARTICULARS = re.compile(r"[-\w]*\d[-\w]*")  # numbers, and the ids of requests


@dataclass
class Streak:
    """An endpoint's rejections since it last answered."""

    steps: dict[tuple[str | None, str | None], list[int]] = field(default_factory=dict)  # items, by worker and step
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Rejection] = field(default_factory=dict)
    is_sampled: bool = False

    @property
    def commonest(self) -> tuple[Rejection, int]:
        [(form, count)] = self.counts.most_common(1)
        return self.examples[form], count


class Rejections:
    def __init__(self, stored: Iterable[Spend]) -> None:
        self._answered = {Endpoint(spend.role, spend.model) for spend in stored if spend.calls}
        self._streaks: dict[Endpoint, Streak] = {}

    def observe(self, worker: str | None, report: Report) -> None:
        reached = endpoints_reached(report)
        self._answered |= reached
        rejection = report.rejection
        if rejection and (rejection.is_refusal or rejection.endpoint not in self._answered):
            streak = self._streaks.setdefault(rejection.endpoint, Streak())
            # A refusal can quote its request, and is no more the row's fault for that.
            form = "refusal" if rejection.is_refusal else _PARTICULARS.sub("", rejection.cause)
            streak.counts[form] += 1
            streak.examples.setdefault(form, rejection)
            for outcome in outcomes_of(report):
                streak.steps.setdefault((worker, outcome.step), []).append(report.item)
        for endpoint in reached:
            self._streaks.pop(endpoint, None)

    def in_doubt(self) -> list[Streak]:
        """While there is any, only a sample is sent."""
        return [streak for streak in self._streaks.values() if streak.commonest[1] >= ALIKE]

    def verdict(self, errors_are_tolerable: bool) -> tuple[str, Streak] | None:
        """Returns the cause, if an endpoint rejects everything. It is asked once no call is in flight."""
        for endpoint, streak in self._streaks.items():
            rejection, count = streak.commonest
            if not rejection.is_refusal:
                if count >= ALIKE:
                    fix = "If the cause is in the experiment file, correct it and start a new run."
                    return f"The first {count} calls all failed alike. {rejection.cause.rstrip('.')}. {fix}", streak
            elif endpoint not in self._answered or (count >= ALIKE and not errors_are_tolerable):
                return rejection.cause, streak
        return None

    def clear(self) -> None:
        self._streaks.clear()
