"""Tells an endpoint that rejects every call, as for a parameter that a model refuses, from one that rejects some rows.

Rejections come back sooner than answers, and a sorted dataset can begin with its bad rows. So nothing is decided until
the calls in flight have ended, and a sample from the rest of the dataset has been tried.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from evalfleet.runs.triage.outcomes import endpoints_reached, form_of, outcomes_of
from evalfleet_shared.fleet.messages import Endpoint, Rejection, Report, Spend

ALIKE = 5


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
    def __init__(self, stored: Iterable[Spend], proven: set[str | None]) -> None:
        """`proven` has the steps with a stored result. After reuse, only the rows that failed are called."""
        self._proven = proven
        self._answered = {Endpoint(spend.role, spend.model) for spend in stored if spend.calls}
        self._streaks: dict[Endpoint, Streak] = {}

    def observe(self, worker: str | None, report: Report) -> None:
        reached = endpoints_reached(report)
        self._answered |= reached
        rejection = report.rejection
        steps = [outcome.step for outcome in outcomes_of(report)] if rejection else []
        is_new = rejection and rejection.endpoint not in self._answered and self._proven.isdisjoint(steps)
        if rejection and (rejection.is_refusal or is_new):
            streak = self._streaks.setdefault(rejection.endpoint, Streak())
            # A refusal can quote its request, and is no more the row's fault for that.
            form = "refusal" if rejection.is_refusal else form_of(rejection.cause)
            streak.counts[form] += 1
            streak.examples.setdefault(form, rejection)
            for step in steps:
                streak.steps.setdefault((worker, step), []).append(report.item)
        for endpoint in reached:
            self._streaks.pop(endpoint, None)

    def in_doubt(self) -> list[Streak]:
        """While there is any, only a sample is sent."""
        return [streak for streak in self._streaks.values() if streak.commonest[1] >= ALIKE]

    def verdict(self, errors_are_tolerable: bool) -> str | None:
        """Returns the cause, if an endpoint rejects everything. It is asked once no call is in flight."""
        for endpoint, streak in self._streaks.items():
            rejection, count = streak.commonest
            if not rejection.is_refusal:
                if count >= ALIKE:
                    fix = "If the cause is in the experiment file, correct it and start a new run."
                    return f"The first {count} calls all failed alike. {rejection.cause.rstrip('.')}. {fix}"
            elif errors_are_tolerable and self._proven.issuperset(step for _, step in streak.steps):
                continue
            elif endpoint not in self._answered or (count >= ALIKE and not errors_are_tolerable):
                return rejection.cause
        return None

    def streaks(self) -> list[Streak]:
        return list(self._streaks.values())

    def clear(self) -> None:
        self._streaks.clear()
