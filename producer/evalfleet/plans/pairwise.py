"""Derives an experiment that judges other experiments' answers against each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from evalfleet.datasets.spool import Entry, Spool
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.clusters import cluster_cell, paired_column
from evalfleet.plans.prepare import Prepared, Request
from evalfleet.plans.template_checks import criteria_file_problems
from evalfleet_collector.analysis.comparison.matching import Matching, match_examples, matched_items
from evalfleet_collector.store import rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import Query, reread
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.pairwise import Pair
from evalfleet_shared.records.parts import SYSTEM_ROLES
from evalfleet_shared.records.simulation import Scenario
from evalfleet_shared.spec.experiment import MAX_NAME_LENGTH, ExperimentSpec
from evalfleet_shared.spec.plan import LiveAnswers, PairedAnswers, Plan
from evalfleet_worker.targets.registry import configured_target

_NO_SETTINGS = Plan(spec=ExperimentSpec(name="imported"), answers=LiveAnswers())


def judge_entry(sides: Sequence[Experiment], judge: str, criteria: str | None) -> dict[str, Any]:
    """The entry under `evaluators` for a model as the judge."""
    options = {"key": "preference", "experiments": [side.id for side in sides], "judge": judge}
    return {"pairwise_judge": options | ({"criteria": criteria} if criteria else {})}


@dataclass(frozen=True, kw_only=True)
class PairwiseRequest(Request):
    sides: Sequence[Experiment]  # the base, and then the candidates

    @classmethod
    def of(cls, sides: Sequence[Experiment], keys: dict[str, Any], folder: Path | None = None) -> Self:
        """`keys` are an experiment file's, with the `evaluators`. The rest come from the first candidate."""
        for side in sides:
            if side.kind == "pairwise":
                raise Refused(
                    Problem(f"{side.id} holds pairwise judgements, not answers.", "Name those that it compares.")
                )
        # An archive must not choose where a key is sent, or which folder's code is run.
        base, candidate = (_NO_SETTINGS if side.imported else side.plan for side in sides[:2])
        values = {
            "name": shorten(" vs ".join(side.name for side in sides), MAX_NAME_LENGTH),
            **candidate.spec.model_dump(include={"priority", "retries", "patience", "max_errors"}),
            **{key: value for key, value in keys.items() if value is not None},
            "models": base.spec.models | candidate.spec.models | (keys.get("models") or {}),
            "repetitions": min(side.repetitions for side in sides),
            "cluster": paired_column(sides),
        }
        return cls(spec=ExperimentSpec.parse(values), folder=folder or Path(candidate.code_dir), sides=sides)

    def _answers(self, left_out: int = 0) -> PairedAnswers:
        base, *candidates = (side.id for side in self.sides)
        return PairedAnswers(base=base, candidates=candidates, left_out=left_out)

    def _builder(self, db: Database) -> PlanBuilder:
        return PlanBuilder(self.spec, self.folder, self._answers())

    def _fill(self, spool: Spool, builder: PlanBuilder, db: Database) -> list[Problem]:
        matchings = [match_examples(db, self.sides[0], side) for side in self.sides[1:]]
        builder.warnings += [Problem(note) for matching in matchings for note in matching.notes]
        spool.fill(self._paired_examples(db, matchings, any(evaluator.needs_query for evaluator in builder.evaluators)))
        if spool.count:
            return criteria_file_problems(builder)
        what = f"{' and '.join(side.id for side in self.sides)} have no answered example in common."
        return [Problem(what, "Run them on the same dataset, so that the ids and the queries line up.")]

    def _prepared(self, plan: Plan, spool: Spool, db: Database) -> Prepared:
        answers = self._answers(left_out=rows.count_distinct_examples(db, self.sides) - spool.count)
        return Prepared(plan.model_copy(update={"answers": answers}), spool)

    def _paired_examples(self, db: Database, matchings: list[Matching], needs_query: bool) -> Iterator[Entry]:
        """The examples that every side has answered, and that ask the same of each."""
        candidate, repetitions = self.sides[1], self.spec.repetitions
        is_recorded = configured_target(candidate.plan.spec).column is not None
        for by_side in matched_items(db, self.sides, matchings, repetitions):
            versions = [items[0].example for items in by_side]
            answers = [[item.answer for item in items if item.answer] for items in by_side]
            if any(len(given) < repetitions for given in answers) or not all(
                _same_question(versions[0], v) for v in versions
            ):
                continue
            example = versions[1]
            query = _query(example, answers[1][0], is_recorded)
            if needs_query and not (query or example.images) and not any(given[0].error for given in answers):
                what = f"The example {example.id!r} of {candidate.id} has no query to show the judge."
                raise Refused(Problem(what, "Name its column with `query:`, and run the experiments again."))
            changes = {
                "metadata": cluster_cell(self.spec.cluster, versions) | example.metadata | {"id": example.id},
                "query": query,
                "recorded": None,
                "own_contexts": {},
                "pair": Pair(contexts=_shared_contexts(candidate, example), answers=answers),
            }
            yield Entry(example.model_copy(update=changes), f"example {example.id}", has_own_id=True)


def _same_question(one: Example, other: Example) -> bool:
    """An id may outlive an edit to its question. Templates may also make two queries of the same inputs."""
    if [image.url for image in one.images or ()] != [image.url for image in other.images or ()]:
        return False
    if one.scenario and other.scenario and _wish(one.scenario) != _wish(other.scenario):
        return False
    if one.query is not None and one.query == other.query:
        return True
    common = one.inputs.keys() & other.inputs.keys()
    has_queries = one.query is not None and other.query is not None
    return all(one.inputs[name] == other.inputs[name] for name in common) and bool(common or not has_queries)


def _wish(scenario: Scenario) -> str:
    return scenario.instructions or "\n".join(scenario.script)


def _query(example: Example, answer: Answer, is_recorded: bool) -> Query | None:
    if example.scenario:  # each side has a conversation of its own
        return _wish(example.scenario) or example.query or "The user's request is in each conversation."
    history = [message for message in answer.history if message.role not in SYSTEM_ROLES]
    if is_recorded and any(message.role == "user" for message in history):
        return reread(history)  # the example's query may be only a column that was left over
    if query := example.query or answer.query or history:
        return reread(query) if isinstance(query, list) else query
    # Beside a recorded answer, the other columns may hold rival answers and people's labels.
    return None if is_recorded else as_text(example.inputs or None)


def _shared_contexts(side: Experiment, example: Example) -> dict[str, Any]:
    """Those that hold for any answer, and so are fair to both."""
    known = {name: source.value for name, source in side.plan.spec.contexts.items()} | example.contexts
    grounding = known.get("grounding") or known.get("chunks")
    return Contexts.of({"reference": known.get("reference"), "grounding": grounding}).to_dict()
