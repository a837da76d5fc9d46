"""Turns a request into a validated plan and its examples, before anything is stored or paid for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from evalfleet.config.yaml_traps import respelling_of
from evalfleet.datasets.image_files import ImageFiles
from evalfleet.datasets.readers import columns_without_table, read_rows
from evalfleet.datasets.rows import COLUMNS_KEY, Row
from evalfleet.datasets.spool import Spool
from evalfleet.plans.agent_checks import AgentChecks
from evalfleet.plans.archived_baseline import with_archived_baseline
from evalfleet.plans.binding import Binder
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.clusters import with_checked_clusters
from evalfleet.plans.context_checks import function_contexts
from evalfleet.plans.figure_checks import figure_warnings
from evalfleet.plans.function_checks import function_problems, function_warnings
from evalfleet.plans.label_checks import check_labels
from evalfleet.plans.provenance import provenance_of
from evalfleet.plans.selection import Selection
from evalfleet.plans.summary_checks import planning_problems
from evalfleet_collector.analysis.baselines import baseline_problems
from evalfleet_collector.store import datasets, experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared import prices
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.runtime.readiness import code_problems, missing_settings
from evalfleet_worker.runtime.stamps import answers_use_code
from evalfleet_worker.user_code import LiveFunctions, UserCode
from evalfleet_worker.workload import model_calls

_NOTHING_TO_EXPLAIN = Problem(
    "is for a gate that does not pass, and there is no gate.", "Add one, or use `evalfleet explain`.", key=("explain",)
)


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    examples: Spool
    parent: Experiment | None = None
    load_image: Callable[[str], bytes] = dict[str, bytes]().__getitem__  # by its digest

    def with_warning(self, warning: str) -> "Prepared":
        return replace(self, plan=self.plan.model_copy(update={"warnings": [*self.plan.warnings, warning]}))


@dataclass(frozen=True, kw_only=True)
class Request(ABC):
    """What is asked for: a new experiment. There is one subclass for each kind of experiment."""

    spec: ExperimentSpec
    folder: Path  # which paths in the spec are relative to, and which holds the user's code
    variant: dict[str, str] = field(default_factory=dict)  # its labels, in a matrix
    reuse_judgements: bool = True
    reuse_answers: bool = False
    live_folder: Path | None = None  # from which the functions that were passed in Python can be imported
    stores_baseline: bool = True  # one that is an archive; `check` only reads it

    @contextmanager
    def prepare(self, db: Database, live: LiveFunctions, embedded: bool, detached: bool = False) -> Iterator[Prepared]:
        """Raises Refused, with all that is wrong. On a fleet, keys and code are the workers' to have.

        Summary evaluators are this process's to have, unless the experiment is `detached` for another to drive.
        """
        builder = self._builder(db)
        problems = builder.problems + baseline_problems(db, self.spec)
        functions = builder.build().functions
        folder = self.live_folder if self.live_folder and live.keys() >= set(functions) else self.folder
        folders = builder.build().model_copy(update={"code_dir": str(folder)}).code_folders
        with (
            UserCode(folders, live, functions) as code,
            UserCode(folders, live, self.spec.summary_evaluators) as summary_code,
            Spool() as spool,
            ImageFiles(db, _dataset_folder(self.spec, self.folder)) as builder.image_files,
        ):
            problems += _code_and_key_problems(builder, code, embedded)
            problems += planning_problems(builder, summary_code, may_import=not detached)
            try:
                problems += self._fill(spool, builder, db)
                problems += AgentChecks(builder, self._origin(), spool.examples).problems()
            except Refused as refusal:
                problems += refusal.problems
            if problems:
                problems += [warning for warning in builder.warnings if warning.key == COLUMNS_KEY]  # the likely cause
                raise Refused(*dict.fromkeys(problems))
            builder.fit(spool.examples)
            builder.warnings += check_labels(builder, spool.examples)
            builder.warnings += function_warnings(builder, code, spool.examples)
            builder.warnings += _import_warnings(code) if embedded else []
            builder.warnings += [] if detached else _import_warnings(summary_code)
            builder.warnings += figure_warnings(builder.evaluators, builder.spec, builder.target, embedded)
            builder.warnings += _lost_history_warnings(db, self.spec.name)
            builder.warnings += [_NOTHING_TO_EXPLAIN] if self.spec.explain and not self.spec.gate else []
            builder.warnings += check_budget(builder.build()) if self.spec.budget else []
            plan = builder.build()
            changes: dict[str, object] = {
                "reuse_judgements": self.reuse_judgements,
                "reuse_answers": self.reuse_answers,
                "variant": self.variant,
                "code_dir": str(folder.resolve()),
                "provenance": provenance_of(code.snapshot),
            }
            prepared = _with_parents_warning(self._prepared(plan.model_copy(update=changes), spool, db))
            plan = with_checked_clusters(prepared.plan, prepared.examples)
            plan = with_archived_baseline(db, plan, prepared.examples.count, self.folder, self.stores_baseline)
            yield replace(prepared, plan=plan, load_image=builder.image_files.load)

    @abstractmethod
    def _builder(self, db: Database) -> PlanBuilder: ...

    @abstractmethod
    def _fill(self, spool: Spool, builder: PlanBuilder, db: Database) -> list[Problem]:
        """Adds the examples, and returns what the plan needs that none of them has. Raises Refused for bad rows."""

    def _origin(self) -> ExperimentSpec:
        """Returns the spec whose target gives the answers."""
        return self.spec

    def _prepared(self, plan: Plan, spool: Spool, db: Database) -> Prepared:
        return Prepared(plan, spool)


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest(Request):
    """Runs a target on a dataset."""

    rows: Iterable[Row] | None = None  # in place of the spec's dataset
    selection: Selection = field(default_factory=Selection)

    def _builder(self, db: Database) -> PlanBuilder:
        return PlanBuilder(self.spec, self.folder)

    def _fill(self, spool: Spool, builder: PlanBuilder, db: Database) -> list[Problem]:
        if self.spec.dataset.columns and self.spec.dataset.path is None:
            raise columns_without_table()
        rows = iter(dataset_rows(db, self.spec, self.folder) if self.rows is None else self.rows)
        binder = Binder(builder)
        spool.fill(binder.bind(islice(rows, self.selection.rows_to_read)))
        spool.partial = next(rows, None) is not None
        return binder.problems() if spool.count else [Problem("has no rows.", key=("dataset",))]

    def _prepared(self, plan: Plan, spool: Spool, db: Database) -> Prepared:
        """The part is chosen last, so that it has the ids and the evaluators' options that the whole would have."""
        warnings = [*plan.warnings, *self.selection.apply(spool, db)]
        selection = str(self.selection) if spool.partial else None
        changes = {"selection": selection, "warnings": warnings}
        return Prepared(plan.model_copy(update=changes), spool)


def _import_warnings(code: UserCode) -> list[Problem]:
    warnings = list(map(Problem, code.warnings()))
    if stale := code.stale_modules():
        what = f"This process imported {', '.join(stale)} before the last edit, and runs the code as it was then."
        warnings.append(Problem(what, "Restart it, or use importlib.reload."))
    return warnings


def _lost_history_warnings(db: Database, name: str) -> list[Problem]:
    """A store may hold the runs of a file that says `name: 1.10` under the number's spelling, 1.1."""
    stored = respelling_of(name)
    if not stored or experiments.recent(db, name, limit=1) or not experiments.recent(db, stored, limit=1):
        return []
    what = f"{name!r} starts a history of its own, apart from the runs that are stored as {stored!r}."
    return [Problem(what, f'If those are this file\'s, write `name: "{stored}"`.', key=("name",))]


def _with_parents_warning(prepared: Prepared) -> Prepared:
    """Scoring answers again does not undo a mix of the versions that gave them."""
    parent = prepared.parent
    if parent is None or (count := len(parent.plan.code_versions)) < 2 or not answers_use_code(parent.plan):
        return prepared
    warning = f"The answers are those of {parent.id}, in which {count} versions of your code took part."
    return prepared.with_warning(warning)


def dataset_rows(db: Database, spec: ExperimentSpec, folder: Path) -> Iterable[Row]:
    if (name := spec.dataset.name) is not None:
        stored = datasets.rows_of(db, datasets.find(db, name))
        return (Row(f"{name}: row {number}", values) for number, values in enumerate(stored, 1))
    if spec.dataset.path is None:
        raise Refused(Problem("needs a path, or the name of a stored dataset.", key=("dataset",)))
    return read_rows(_dataset_file(spec.dataset.path, folder), spec.dataset)


def _dataset_file(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path raises for a name such as ~$cases.xlsx)


def _dataset_folder(spec: ExperimentSpec, folder: Path) -> Path:
    """Rows that come from no file have the experiment's own folder."""
    return _dataset_file(spec.dataset.path, folder).parent if spec.dataset.path else folder


def _code_and_key_problems(builder: PlanBuilder, code: UserCode, embedded: bool) -> list[Problem]:
    """For a fleet nothing is imported and no key is needed here, so only evaluators' signatures are read."""
    builder.function_contexts = function_contexts(builder, code, may_import=embedded)
    problems = []
    if embedded:
        plan = builder.build()
        problems += missing_settings(plan) + code_problems(plan, code)
    return problems + function_problems(builder, code, may_import=embedded)


def check_budget(plan: Plan) -> list[Problem]:
    """Raises Refused if a model has no price, since a budget could not count its calls. Returns warnings."""
    problems, warnings = [], []
    for name in dict.fromkeys(model_calls(plan)):
        model = plan.spec.models[name]
        usage = prices.Usage(1, 1, service_tier=as_text(model.params.get("service_tier")) or None)
        if prices.budgeted(model, usage) is None:
            problems.append(Problem(f"the model {name!r} has no known price.", prices.HOW_TO_PRICE, key=("budget",)))
        elif model.base_url and prices.billed(model, usage) is None:
            what = f"the model {name!r} has no known price at its endpoint, so it is counted at its maker's list price."
            warnings.append(Problem(what, prices.HOW_TO_PRICE, key=("budget",)))
    if problems:
        raise Refused(*problems)
    return warnings
