"""Derives an experiment that scores another's stored answers with new evaluators."""

from dataclasses import dataclass
from pathlib import Path

from evalfleet.datasets.formats.files import format_of
from evalfleet.datasets.spool import Spool
from evalfleet.plans.binding import Binder
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.figure_checks import figure_problems
from evalfleet.plans.prepare import Prepared, Request
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.records.conversation import SPLITTERS
from evalfleet_shared.spec.experiment import DatasetSpec, ExperimentSpec, ModelSpec
from evalfleet_shared.spec.plan import Plan, StoredAnswers
from evalfleet_worker.targets.registry import configured_target
from evalfleet_worker.workload import model_calls

_TABLE_FORMATS = (".csv", ".tsv", ".xlsx")


@dataclass(frozen=True, kw_only=True)
class RescoreRequest(Request):
    """The spec's dataset, query, target, user and repetitions give way to the parent's. So does an unset `cluster`."""

    parent: Experiment

    def _builder(self, db: Database) -> PlanBuilder:
        warnings = self._check_parent(db)
        spec, original = self.spec, self.parent.plan.spec
        if spec.split == "per_turn" and original.split != "per_turn":
            what = f"per_turn makes items of its own, and {self.parent.id} was not split that way."
            raise Refused(Problem(what, "Run it again from its dataset.", key=("split",)))
        inherits_split = "split" not in spec.model_fields_set and original.split in SPLITTERS
        changes = {
            "dataset": DatasetSpec(lists=spec.dataset.lists),
            "repetitions": original.repetitions,
            "user": original.user,
            "split": original.split if inherits_split else spec.split,
            "cluster": spec.cluster or original.cluster,
            **dict.fromkeys(("query", "target", "schedule")),
        }
        builder = PlanBuilder(spec.model_copy(update=changes), self.folder, StoredAnswers(parent=self.parent.id))
        builder.warnings += warnings
        builder.problems += figure_problems(builder.evaluators, builder.key_paths, configured_target(original))
        return builder

    def _origin(self) -> ExperimentSpec:
        return self.parent.plan.spec

    def _check_parent(self, db: Database) -> list[Problem]:
        """Returns warnings. Raises Refused if its answers cannot be scored."""
        parent = self.parent
        if parent.leased:
            raise Refused(Problem(f"{parent.id} is still running.", "Let it finish, or cancel it."))
        if parent.kind == "pairwise":
            raise Refused(Problem(f"{parent.id} is a comparison.", "Rescore the experiments that it compares."))
        answered = rows.count_answers(db, parent)["answered"]
        if not answered:
            raise Refused(Problem(f"{parent.id} has no answers to score.", "Resume it first."))
        if answered == parent.total:
            return []
        return [Problem(f"{parent.id} answered only {answered:,} of {parent.total:,} items; the rest are errored.")]

    def _fill(self, spool: Spool, builder: PlanBuilder, db: Database) -> list[Problem]:
        original, binder = self.parent.plan.spec, Binder(builder)
        binder.coverage.has_tools = configured_target(original).has_tools
        text_only = bool(original.dataset.delimiter) or format_of(Path(original.dataset.path or "")) in _TABLE_FORMATS
        spool.fill(binder.rebind(rows.all_examples(db, self.parent), self.parent.id, text_only, original.dataset.lists))
        spool.partial = self.parent.partial
        return binder.problems()

    def _prepared(self, plan: Plan, spool: Spool, db: Database) -> Prepared:
        """The spec describes the parent's target, so that reports and comparisons say whose answers these are."""
        spec, original = plan.spec, self.parent.plan.spec
        if self.parent.imported:
            original = _without_endpoints(original)
        speakers, models = {"target": original.target, "user": original.user}, dict(spec.models)
        for role, speaker in list(speakers.items()):
            if speaker and (name := speaker.model):
                is_taken = name in model_calls(plan) and spec.models[name] != original.models[name]  # by a judge
                free_name = f"{name} ({role})" if is_taken else name
                speakers[role] = speaker.model_copy(update={"model": free_name})
                models[free_name] = original.models[name]
        changes = {
            **speakers,
            "models": models,
            "dataset": original.dataset.model_copy(update={"lists": original.dataset.lists | spec.dataset.lists}),
            "query": None if original.query and original.query.is_fetched else original.query,
        }
        return Prepared(plan.model_copy(update={"spec": spec.model_copy(update=changes)}), spool, self.parent)


def _without_endpoints(spec: ExperimentSpec) -> ExperimentSpec:
    """A pairwise judge may be any model of a plan that was made here, so such a plan takes no address from outside.

    Nor does it take the query's template, which an export of its examples would render.
    """
    models = {name: ModelSpec(model=model.model) for name, model in spec.models.items()}
    return spec.model_copy(
        update={"models": models, "query": None if spec.query and spec.query.template else spec.query}
    )
