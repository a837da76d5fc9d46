"""Tracks the budget in the driver, since it must hold even when Redis's ledger is lost, or the driver is."""

import math
import secrets
from collections.abc import Callable

from pydantic_core import to_json

from evalfleet.runs.ledger import LedgerKeeper
from evalfleet.runs.turns import BudgetShare
from evalfleet.runs.window import items_in_transit
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared import prices
from evalfleet_shared.fleet.backend import FleetView
from evalfleet_shared.fleet.ledger import NOTHING, BudgetState, Correction, LedgerState, kind_of_call
from evalfleet_shared.fleet.messages import BUDGET, Spend, Task
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_worker.llm.sizing import text_size
from evalfleet_worker.targets.registry import target_of

_INSTRUCTION_BYTES = 4000  # a judge's prompt and schema
_ITEMS_FOR_A_MEAN = 10
_MAX_MARGIN = 2  # times an item's mean cost; the more items, the nearer to it they come together
_FIRST_ITEMS, _WAITING_ITEMS = 32, 8
_WAITING_SECONDS = 2  # for which the budget counts as the limit, after a call was seen to wait for it


def mean_outputs(stored: list[Spend]) -> dict[str, int]:
    return {kind_of_call(part.role, part.model): part.output_tokens // part.calls for part in stored if part.calls}


class BudgetTracker:
    def __init__(self, experiment: Experiment, stored: list[Spend], share: BudgetShare | None = None) -> None:
        self._share = share  # of its matrix's budget
        self._plan, self.limit, self.at_risk = experiment.plan, experiment.budget, experiment.at_risk
        self._total = Spend(role="target", model="")
        self._unrecorded = experiment.at_risk
        self._keeper = LedgerKeeper()
        self._sized, self._sizes = 0, 0.0  # the tasks that have been sized, and the sum of their worst costs
        self.is_settling = False  # what a lost ledger held is still to come back
        self._key, self._waited_at = experiment.key, -math.inf
        self.add(stored)
        spec = self._plan.spec
        target = self._target = target_of(spec, self._plan.answers)
        self._target_calls = list(filter(None, [target.user_model, *[target.model] * target.max_model_calls]))
        self._fixed_bytes = _INSTRUCTION_BYTES + text_size(
            spec.model_dump_json(include={"target", "contexts", "evaluators"})
        )

    @property
    def cost(self) -> float | None:
        return None if self._total.unpriced_calls else self._total.cost

    @property
    def may_grow(self) -> bool:
        return self._share is not None and not self._share.is_all_that_is_left

    def adjust_share(self, view: FleetView, set_limit: Callable[[float], float]) -> bool:
        """Returns whether the limit has grown."""
        if self._share is None or self.is_settling:
            return False
        before = self._share.limit
        try:
            self._share.adjust(view.ledger, set_limit)
        finally:
            self.limit = self._share.limit
        return self.limit > before + NOTHING

    def opening_state(self, ledger_lost: bool) -> BudgetState:
        if self.limit is None:
            return BudgetState()
        if ledger_lost:
            self._keeper.note_loss()
        charged = self._total.charged
        return BudgetState(self.limit, charged + self.at_risk, charged, secrets.token_hex(6), rebuilt=ledger_lost)

    def add(self, spend: list[Spend]) -> None:
        for part in spend:
            self._total.add(part)

    def replace(self, stored: list[Spend]) -> None:
        self._total = Spend(role="target", model="")
        self.add(stored)

    def reconcile(self, view: FleetView, now: float, correct: Callable[[Correction], LedgerState | None]) -> None:
        """Puts the view's ledger right, which takes a round trip only at the start, or after a loss or a death."""
        if self.limit is None:
            return
        if (correction := self._keeper.correction(view, now)) and (corrected := correct(correction)):
            self._keeper.corrected(correction, corrected)
            view.ledger = corrected
        ledger = view.ledger
        self.is_settling = ledger.closed or ledger.prior_held > NOTHING
        if not ledger.closed:
            self._unrecorded = max(0.0, ledger.spent - ledger.held - self._total.charged)

    def usable_slots(self, view: FleetView, rate: float, now: float) -> float:
        """Items that would only wait for the budget take others' slots, and are at risk if this driver dies."""
        if self.limit is None:
            return math.inf
        waiting = view.waiting(self._key)
        self._waited_at = now if waiting[BUDGET] else self._waited_at
        busy, in_transit = view.running(self._key) + waiting.total() - waiting[BUDGET], items_in_transit(view, rate)
        if now - self._waited_at < _WAITING_SECONDS:
            return 1.25 * busy + in_transit + _WAITING_ITEMS
        return 3 * (busy + in_transit) + _FIRST_ITEMS

    def risk(self, outstanding: list[float], items_done: int) -> float:
        """Returns what may be billed beyond what the store has, given the worst cost of each outstanding item.

        With enough items done, their mean is a better guide. One that waits for the budget may start at any moment.
        """
        worst, charged = sum(outstanding), self._total.charged
        margin = min(_MAX_MARGIN, 1 + 3 / math.sqrt(min(items_done, len(outstanding)) or 1))
        usual = margin * charged / items_done * len(outstanding) if items_done else 0
        if items_done > _ITEMS_FOR_A_MEAN and charged:
            worst = min(worst, usual * worst / len(outstanding) / (self._sizes / self._sized)) if worst else 0
        unspent = max(0.0, (self.limit or 0) - charged - self._unrecorded)
        return self._unrecorded + min(unspent, max(worst, usual))

    def worst_cost(self, task: Task) -> float:
        """Returns the most that one attempt at each call costs, but for functions' calls and very long outputs."""
        if self.limit is None:
            return 0
        spec, worst = self._plan.spec, 0.0
        text = to_json(task.model_dump(exclude_defaults=True)).decode()
        shown = self._fixed_bytes + text_size(text, len(task.example.images or ()))
        names = [] if task.answer else self._target_calls * self._target.turn_count(task.example)
        answering = len(names)
        names += [name for step in self._plan.steps if step.key not in task.done for name in step.models]
        for index, name in enumerate(names):
            cap = prices.output_cap(spec.models[name].params) or prices.ASSUMED_OUTPUT_CAP
            worst += prices.budgeted(spec.models[name], prices.Usage(shown, cap)) or 0
            if index < answering:  # later calls are shown this one's output
                shown += cap
        self._sized, self._sizes = self._sized + 1, self._sizes + worst
        return worst

    def stop(self, ledger: float) -> Stop:
        """Says that the budget is reached, given what the ledger counts as spent."""
        if self._share is None:
            return Stop(StopReason.BUDGET, budget=self.limit, spent=self._describe(ledger))
        spent = f"${ledger + self._share.others_spent:.4g} counts as spent by the variants of its matrix"
        if (aside := self._unrecorded + self._share.others_at_risk) > NOTHING:
            spent += f", of which ${aside:.4g} is set aside for calls whose cost is unknown"
        return Stop(StopReason.BUDGET, budget=self._share.budget, spent=spent)

    def _describe(self, ledger: float) -> str:
        """Says what is spent, and what else the ledger counts."""
        if (cost := self.cost) is None:
            return f"the cost is unknown, an estimate of ${ledger:.4g} counts as spent"
        unknown = ledger - cost
        aside = f", ${unknown:.4g} is set aside for calls whose cost is unknown" if unknown > NOTHING else ""
        return f"${cost:.4g} is spent{aside}"
