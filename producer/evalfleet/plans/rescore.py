"""Prepares an experiment that scores another's stored answers afresh."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import func, select

from evalfleet.datasets.rows import Row
from evalfleet.plans import prepare
from evalfleet.plans.binding import Binder
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.prepare import LiveFunctions, Prepared
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import examples, items
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.logs import log
from evalfleet_shared.records.conversation import SPLITTERS
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import DatasetSpec, ExperimentSpec, TargetSpec
from evalfleet_shared.spec.plan import Plan

_PAGE = 200
_FORMATS_WITHOUT_LISTS = (".csv", ".tsv", ".xlsx")


class _Rebinder(Binder):
    """Binds the contexts anew, and leaves the rest of each example as the target met it."""

    def __init__(self, draft: PlanBuilder, parent: Experiment, originals: dict[str, Example]) -> None:
        super().__init__(draft)
        self._originals = originals
        self.coverage.paths.add(draft.spec.target.column)
        if parent.plan.spec.target.tools:
            self.coverage.contexts.add((None, "tools"))

    def example(self, row: Row) -> tuple[Example, bool]:
        original, (bound, _) = self._originals.pop(row.where), super().example(row)
        original.contexts, original.own_contexts = bound.contexts, bound.own_contexts
        return original, True

    def turns(self, example: Example) -> list[Example]:
        return [example]


@contextmanager
def prepare_rescore(
    db: Database,
    parent: Experiment,
    spec: ExperimentSpec,
    folder: Path,
    *,
    embedded: bool,
    live: LiveFunctions | None = None,
) -> Iterator[Prepared]:
    """The spec's dataset, query, target and repetitions give way to the parent's. Store it with `parent=`."""
    _check_parent(db, parent)
    originals: dict[str, Example] = {}
    with prepare.prepare(
        db,
        _for_binding(spec, parent),
        folder,
        embedded=embedded,
        rows=_rows(db, parent, originals),
        live=live,
        binding=lambda draft: _Rebinder(draft, parent, originals),
    ) as prepared:
        _credit_the_target(prepared.plan, parent)
        prepared.partial = parent.partial
        yield prepared


def _check_parent(db: Database, parent: Experiment) -> None:
    if parent.driven:
        raise Refused(Problem(f"{parent.id} is still running.", "Let it finish, or cancel it."))
    if any(step.evaluator.startswith("pairwise_") for step in parent.plan.steps):
        raise Refused(Problem(f"{parent.id} is a comparison.", "Re-score the experiments that it compares."))
    with db.reading() as connection:
        answered = connection.execute(select(func.count()).where(items.c.experiment == parent.pk)).scalar_one()
    if not answered:
        raise Refused(Problem(f"{parent.id} has no answers to score.", "Resume it first."))
    if answered < parent.total:
        log.warning(f"{parent.id} answered only {answered:,} of {parent.total:,} items; the rest will count as errored")


def _for_binding(spec: ExperimentSpec, parent: Experiment) -> ExperimentSpec:
    """With a target that needs no key, code or column."""
    was = parent.plan.spec
    inherits_split = "split" not in spec.model_fields_set and was.split in SPLITTERS
    if spec.split == "per_turn" and was.split != "per_turn":
        what = f"per_turn makes items of its own, and {parent.id} was not split so."
        raise Refused(Problem(what, "Run it afresh.", key=("split",)))
    changes = {
        "dataset": DatasetSpec(lists=spec.dataset.lists),
        "query": None,
        "target": TargetSpec(column=was.target.column or "stored answer"),
        "repetitions": was.repetitions,
        "split": was.split if inherits_split else spec.split,
        "schedule": None,
    }
    return spec.model_copy(update=changes)


def _rows(db: Database, parent: Experiment, originals: dict[str, Example]) -> Iterator[Row]:
    text_only = (parent.plan.spec.dataset.path or "").lower().endswith(_FORMATS_WITHOUT_LISTS)
    for start in range(0, parent.total // parent.repetitions, _PAGE):
        page = (examples.c.experiment == parent.pk, examples.c.position.between(start, start + _PAGE - 1))
        with db.reading() as connection:
            stored = connection.scalars(select(examples.c.data).where(*page).order_by(examples.c.position)).all()
        if not stored:
            raise Refused(f"{parent.id} has been deleted.")
        for example in map(Example.model_validate_json, stored):
            values = example.model_dump(include={"id", "inputs", "outputs", "metadata"})
            if "reference" not in example.columns:  # unless it is bound anew, the reference stays what it was
                values["reference"] = example.contexts.get("reference")
            originals[where := f"{parent.id}: example {example.id}"] = example
            yield Row(where, values, text_only)


def _credit_the_target(plan: Plan, parent: Experiment) -> None:
    """So that reports and comparisons say whose answers these are."""
    spec, was = plan.spec, parent.plan.spec
    plan.calls_target = False
    spec.target = was.target.model_copy()
    spec.dataset = was.dataset.model_copy(update={"lists": was.dataset.lists | spec.dataset.lists})
    spec.query = None if was.query and (was.query.function or was.query.http) else was.query
    if name := was.target.model:
        if name in plan.model_calls() and spec.models[name] != was.models[name]:  # the name is now a judge's
            spec.target.model = f"{name} (target)"
        spec.models[spec.target.model or name] = was.models[name]
