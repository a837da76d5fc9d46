"""Validates every variant of a matrix, before any of them is stored or paid for."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from evalfleet.plans.archived_baseline import check_some_have_a_baseline
from evalfleet.plans.prepare import EvaluationRequest, Prepared
from evalfleet.plans.rescore import RescoreRequest
from evalfleet.plans.variants import Variant, described, merged, relocated
from evalfleet_collector.analysis.baselines import choice_for_variant, is_variant_of, passed_runs
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import digest
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_worker.user_code import LiveFunctions
from evalfleet_worker.workload import model_calls


@dataclass(frozen=True)
class MatrixRequest:
    """What is asked for: a group of sibling experiments."""

    variants: Sequence[Variant]
    requests: Sequence[EvaluationRequest]

    @property
    def spec(self) -> ExperimentSpec:
        """For the keys that cannot vary, such as the name and the budget."""
        return self.variants[0].spec

    @contextmanager
    def prepare(
        self, db: Database, live: LiveFunctions, embedded: bool, detached: bool = False
    ) -> Iterator[list[Prepared]]:
        """Raises Refused, with all that is wrong with any variant."""
        with ExitStack() as stack:
            prepared, refusals = [], []
            for variant, request in zip(self.variants, self.requests, strict=True):
                problems: list[Problem] = []
                try:
                    own = replace(request, spec=_with_own_baseline(db, request.spec, variant.labels))
                    prepared.append(stack.enter_context(own.prepare(db, live, embedded, detached)))
                except Refused as refusal:
                    problems = relocated(refusal.problems, variant.places)
                refusals.append((variant.labels, problems))
            if problems := merged(refusals):
                raise Refused(*problems)
            _check_same_examples(prepared)
            check_some_have_a_baseline([each.plan for each in prepared])
            yield [_with_plain_run_noted(db, each, self.spec.name) for each in _with_twins_noted(prepared)]


def request_for(variants: Sequence[Variant], **fields: Any) -> EvaluationRequest | MatrixRequest:
    """`fields` are those of an EvaluationRequest."""
    if not variants[0].labels:
        return EvaluationRequest(spec=variants[0].spec, **fields)
    if fields.get("rows") is not None:
        if len({(each.spec.dataset.path, each.spec.dataset.name) for each in variants}) > 1:
            fix = "Leave out data= and upload_results=False."
            raise Refused(
                Problem("varies the dataset, but all the variants would get the same rows.", fix, key=("matrix",))
            )
        # Each variant reads them, and one more than its limit tells it whether that leaves any out.
        limit = fields["selection"].rows_to_read
        fields["rows"] = list(islice(fields["rows"], limit and limit + 1))
    requests = [EvaluationRequest(spec=each.own_spec, variant=each.labels, **fields) for each in variants]
    return MatrixRequest(variants, requests)


def rescore_request(db: Database, spec: ExperimentSpec, parent: Experiment, **fields: Any) -> RescoreRequest:
    """A variant that is rescored under its matrix's name or its own keeps its labels, its history and its baseline."""
    labels = parent.plan.variant
    if not (is_variant_of(spec.name, parent.name, labels) or (labels and spec.name == parent.name)):
        return RescoreRequest(spec=spec, parent=parent, **fields)
    own = _with_own_baseline(db, spec.model_copy(update={"name": parent.name}), labels)
    return RescoreRequest(spec=own, parent=parent, variant=labels, **fields)


def _with_own_baseline(db: Database, spec: ExperimentSpec, labels: dict[str, str]) -> ExperimentSpec:
    """The spec has the variant's own name. Raises Refused."""
    if not isinstance(spec.baseline, str):
        return spec
    return spec.model_copy(update={"baseline": choice_for_variant(db, spec.baseline, spec.name, labels)})


def _with_plain_run_noted(db: Database, prepared: Prepared, matrix_name: str) -> Prepared:
    """A file that has just been given a matrix leaves its history behind."""
    spec = prepared.plan.spec
    if spec.baseline != "previous" or not spec.drop_rules or any(passed_runs(db, spec.name)):
        return prepared
    if (plain := next(passed_runs(db, matrix_name), None)) is None:
        return prepared
    warning = f"A new variant has no baseline. To check it against the run with no matrix, use --baseline {plain.id}."
    return prepared.with_warning(warning)


def _check_same_examples(prepared: Sequence[Prepared]) -> None:
    """Examples are sampled and paired by their ids, so variants that disagree on those could not be ranked."""
    first_of: dict[str, Prepared] = {}
    for each in prepared:
        source = each.plan.spec.model_dump_json(include={"dataset", "split"}, exclude={"dataset": {"inputs"}})
        first = first_of.setdefault(source, each)
        if first is not each and list(first.examples.ids()) != list(each.examples.ids()):
            what = (
                f"the same rows get other ids with {described(each.plan.variant)} than with"
                f" {described(first.plan.variant)}, so the two could not be compared."
            )
            fix = "A row's id is made from its query or its inputs, unless it has an `id` column. Add one."
            raise Refused(Problem(what, fix, key=("matrix",)))


def _with_twins_noted(prepared: list[Prepared]) -> Iterator[Prepared]:
    """A key that reaches nothing, such as the temperature of a model that is not used, would look like a tie."""
    first_of: dict[str, dict[str, str]] = {}
    for each in prepared:
        plan = each.plan
        if (twin := first_of.setdefault(_effect(each), plan.variant)) != plan.variant:
            warning = (
                f"The variant {described(plan.variant)} is the same experiment as {described(twin)},"
                " so any difference between them is chance. Check that the key which varies is one that it uses."
            )
            yield each.with_warning(warning)
        else:
            yield each


def _effect(prepared: Prepared) -> str:
    plan = prepared.plan
    called = [plan.spec.models[name].model_dump(mode="json") for name in model_calls(plan)]
    unused: dict[str, Any] = dict.fromkeys(
        ("name", "models", "judge", "embedder", "description", "metadata", "baseline"), True
    )
    keys = plan.spec.model_dump(mode="json", exclude=unused | {"target": {"model"}, "user": {"model"}})
    return digest(keys, called, prepared.examples.digest)
