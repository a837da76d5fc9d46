"""The driver's account of the budget, which must hold even when Redis's ledger is lost."""

from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared import prices
from evalfleet_shared.fleet.backend import BudgetState
from evalfleet_shared.fleet.messages import Spend, Task

_INSTRUCTION_BYTES = 4000  # a judge's prompt and schema


class Spending:
    def __init__(self, experiment: Experiment, stored: list[Spend]) -> None:
        self._plan, self.budget, self.at_risk = experiment.plan, experiment.budget, experiment.at_risk
        self._total = Spend(role="target", model="")
        self._unrecorded = experiment.at_risk
        self.add(stored)
        spec = self._plan.spec
        self._fixed_bytes = _INSTRUCTION_BYTES + len(
            spec.model_dump_json(include={"target", "contexts", "evaluators"}).encode()
        )

    @property
    def cost(self) -> float | None:
        return None if self._total.unpriced_calls else self._total.cost

    def account(self, ledger_lost: bool) -> BudgetState:
        if self.budget is None:
            return BudgetState()
        most = self._total.charged + self.at_risk
        return BudgetState(self.budget, most, most if ledger_lost else self._total.charged)

    def add(self, spend: list[Spend]) -> None:
        for part in spend:
            self._total.add(part)

    def see_ledger(self, spent: float) -> None:
        self._unrecorded = max(0.0, spent - self._total.charged)

    def reckon(self, outstanding_worst: float) -> float:
        self.at_risk = self._unrecorded + outstanding_worst
        return self.at_risk

    def worst_cost(self, task: Task, items_done: int) -> float:
        """Of its calls, one attempt each. Calls that users' functions make are known only by the average so far."""
        if self.budget is None:
            return 0
        spec, worst = self._plan.spec, 0.0
        shown = self._fixed_bytes + len(task.model_dump_json(exclude_defaults=True).encode())
        names = (
            []
            if task.answer or not spec.target.model
            else [spec.target.model] * (spec.target.max_turns if spec.target.tools else 1)
        )
        answering = len(names)
        names += [name for step in self._plan.steps if step.key not in task.done for name in step.models]
        for place, name in enumerate(names):
            cap = prices.output_cap(spec.models[name].params) or prices.ASSUMED_OUTPUT_CAP
            worst += prices.cost(spec.models[name], shown, cap) or 0
            shown += cap * (place < answering)
        return max(worst, 2 * self._total.charged / items_done if items_done > 10 else 0)

    def why_it_is_spent(self, ledger: float) -> str:
        cost = self._total.cost
        aside = f", ${ledger - cost:.4g} is set aside for calls whose cost is unknown" if ledger - cost > 1e-9 else ""
        return (
            f"The budget of ${self.budget:g} is reached: ${cost:.4g} is spent{aside}, and the next call might pass it."
        )
