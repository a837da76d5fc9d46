"""Starts or continues the re-judging of a baseline's answers, within what is left of the budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from evalfleet.plans.prepare import check_budget
from evalfleet.plans.rejudge import rejudged_examples, rejudging_plan
from evalfleet.runs import leases
from evalfleet_collector.analysis.explanation.sampling import examples_to_rejudge
from evalfleet_collector.analysis.summary.judges import judges_of
from evalfleet_collector.formatting import money
from evalfleet_collector.store import experiments, matrices, rejudgings, rows, work
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment, NewExperiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.fleet.ledger import NOTHING
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.plan import Plan

Obstacles = Callable[[Experiment], list[Problem]]


@dataclass(frozen=True)
class Rejudging:
    """Asks for `count` of the baseline's answers in all. Those that are already re-judged are not paid for again."""

    db: Database
    base: Experiment
    candidate: Experiment
    count: int
    budget: float | None = None  # in place of what is left of the candidate's

    def start(self, obstacles: Obstacles, has_other_code: bool) -> Lease | None:
        """Returns None where nothing is left to judge. Raises Refused.

        A function that may have been edited since the candidate ran says nothing of its scores, so it is not run.
        """
        db, base, candidate = self.db, self.base, self.candidate
        begun = rejudgings.of(db, candidate, base)
        plan = begun.plan if begun else rejudging_plan(base, candidate)
        if not (self.count and plan.steps):
            return None
        wanted = rejudged_examples(db, base, candidate, examples_to_rejudge(db, base, candidate, self.count))
        is_left = begun is not None and (begun.status != "completed" or begun.errored > 0)
        if not (is_left or self._missing(wanted, begun)):
            return None
        if has_other_code and any(step.evaluator == "function" for step in plan.steps):
            plan = rejudging_plan(base, candidate, with_functions=False)
            if begun or not plan.steps:
                what = f"Your code has changed since {candidate.id} ran, so its functions may score differently now."
                raise Refused(Problem(what, f"Go back to the code that it ran, which `show {candidate.id}` names."))
        if problems := obstacles(replace(candidate, plan_json=plan.model_dump_json())):
            raise Refused(*problems)
        allowance = self._allowance(plan)
        if begun is None:
            return self._create(plan, wanted, allowance)
        lease = leases.wait_for_lease(db, begun)
        lease.reset_for_resume(allowance and allowance + rejudgings.spent_by(db, [begun]))
        work.forget_errors(lease)
        added = self._missing(wanted, begun)
        rejudgings.extend(lease, _stored_form(added), _digests(added))
        return Lease(db, experiments.refreshed(db, lease.experiment))

    def announcement(self, lease: Lease) -> str:
        """Says what is about to be judged, and what the candidate's or the baseline's judging cost for as many."""
        left = lease.experiment.total - lease.experiment.done
        what = f"Judging {left:,} of the answers of {self.base.id} again"
        for side in (self.candidate, self.base):
            spend = [part for part in rows.spend_of(self.db, side) if part.role == "judge" and part.calls]
            judged = side.done - min((each.reused for each in judges_of(self.db, side).values()), default=0)
            if any(part.unpriced_calls for part in spend):
                return f"{what}. The judge's price is unknown."
            if spend and judged > 0:
                return f"{what}, for about {money(left * sum(part.cost for part in spend) / judged)}."
        return f"{what}."

    def why_nothing_is_left(self) -> str:
        if begun := rejudgings.of(self.db, self.candidate, self.base):
            return f"{begun.total:,} of the answers of {self.base.id} have already been judged again, and are used."
        if not rejudging_plan(self.base, self.candidate).steps:
            return "Nothing is judged again: the evaluators that both runs have call no model, and have not changed."
        return "Nothing is judged again: each example was edited, lacks a score, or has the same answer judged afresh."

    def _missing(self, wanted: list[Example], begun: Experiment | None) -> list[Example]:
        held = rejudgings.example_ids(self.db, begun) if begun else set()
        return [example for example in wanted if example.id not in held]

    def _allowance(self, plan: Plan) -> float | None:
        """Returns what may still be spent. A variant that is running has only its share of its matrix's budget."""
        if self.budget is not None:
            check_budget(plan)
            return self.budget
        current = experiments.refreshed(self.db, self.candidate)
        budget, spenders = current.budget, [current]
        if not current.leased and (matrix := matrices.of(self.db, current)):
            budget, spenders = matrix.budget, matrices.variants_of(self.db, matrix)
        if budget is None:
            return None
        if (left := budget - rejudgings.spent_by(self.db, spenders)) <= NOTHING:
            raise Refused(Problem(f"Nothing is left of the budget of {current.id}.", "Give `explain` a --budget."))
        return left

    def _create(self, plan: Plan, examples: list[Example], budget: float | None) -> Lease:
        """The id is the same for every command, so that of two which start together only one pays."""
        new = NewExperiment(
            f"{self.candidate.id}-rejudged-{self.candidate.key[:6]}{self.base.key[:6]}",
            plan,
            _stored_form(examples),
            partial=True,
            parent=self.base,
            images=_digests(examples),
            columns={"owner_pk": self.candidate.pk, "budget": budget},
        )
        try:
            return Lease(self.db, experiments.create(self.db, new, leases.this_process()))
        except Refused:
            if rejudgings.of(self.db, self.candidate, self.base) is None:
                raise
            what = f"The answers of {self.base.id} are already being judged again for {self.candidate.id}."
            raise Refused(Problem(what, "Repeat the command when that has ended.")) from None


def _stored_form(examples: list[Example]) -> list[tuple[str, str]]:
    return [(example.id, example.packed_json()) for example in examples]


def _digests(examples: list[Example]) -> list[str]:
    return sorted({digest for example in examples for digest in example.stored_images})
