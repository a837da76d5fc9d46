"""Stores a pairwise experiment: an ordinary one, whose rows hold other experiments' answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from evalfleet.datasets.rows import Row
from evalfleet.plans import prepare
from evalfleet.plans.experiment_file import parse_spec
from evalfleet.runs.leases import store_and_lease
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_collector.store.rows import ItemRow, rows_of
from evalfleet_collector.store.tables import examples
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.contexts import Contexts
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.pairwise import PAIR_COLUMN, Contest, Pair

_PAGE_ITEMS = 200


def distinct_examples(db: Database, sides: Sequence[Experiment]) -> int:
    query = select(func.count(examples.c.id.distinct())).where(examples.c.experiment.in_([side.pk for side in sides]))
    with db.reading() as connection:
        return connection.execute(query).scalar_one()


def paired_rows(db: Database, sides: Sequence[Experiment], repetitions: int, needs_query: bool) -> Iterator[Row]:
    """The examples that every side has answered, and which ask the same of each. The base is the first side."""
    found = False
    for by_side in _shared_examples(db, sides, repetitions):
        versions = [rows[0].example for rows in by_side]
        answers = [[row.answer for row in rows if row.answer] for rows in by_side]
        if any(len(given) < repetitions for given in answers) or not all(_alike(versions[0], v) for v in versions):
            continue
        example, found = versions[1], True
        pair = Pair(
            query=_query(sides[1], example, answers[1][0]), contexts=_contexts(sides[1], example), answers=answers
        )
        if needs_query and not pair.query and not any(given[0].error for given in answers):
            what = f"The example {example.id!r} of {sides[1].id} has no query to show the judge."
            raise Refused(Problem(what, "Name its column with `query:`, and run the experiments again."))
        column = {**pair.model_dump(exclude_defaults=True), "query": pair.query, "shown": _shown(answers)}
        parts = {
            "inputs": example.inputs,
            "outputs": example.outputs,
            "metadata": example.metadata | {PAIR_COLUMN: column},
        }
        yield Row(f"example {example.id}", {"id": example.id, **parts})
    if not found:
        what = f"{' and '.join(side.id for side in sides)} have no answered example in common."
        raise Refused(Problem(what, "Run them on the same dataset, so that the ids and the queries line up."))


def _shared_examples(db: Database, sides: Sequence[Experiment], repetitions: int) -> Iterator[list[list[ItemRow]]]:
    """For each example, its first repetitions on each side."""
    base, size = sides[0], max(1, _PAGE_ITEMS // repetitions)
    located = select(*examples.c["id", "position"])
    for start in range(0, base.total // base.repetitions, size):
        page = (examples.c.experiment == base.pk, examples.c.position.between(start, start + size - 1))
        with db.reading() as connection:
            places: list[dict[str, int]] = [
                dict(connection.execute(located.where(*page).order_by(examples.c.position)).all())
            ]
            for side in sides[1:]:
                same_ids = located.where(examples.c.experiment == side.pk, examples.c.id.in_(places[0]))
                places.append(dict(connection.execute(same_ids).all()))
        shared = [id for id in places[0] if all(id in positions for positions in places)]
        rows = [
            rows_of(db, side, [positions[id] * side.repetitions + n for id in shared for n in range(repetitions)])
            for side, positions in zip(sides, places, strict=True)
        ]
        for first in range(0, len(shared) * repetitions, repetitions):
            yield [of_side[first : first + repetitions] for of_side in rows]


def _alike(one: Example, other: Example) -> bool:
    """An id may outlive an edit to its question. Templates may also make two queries of the same inputs."""
    if one.query is not None and one.query == other.query:
        return True
    common = one.inputs.keys() & other.inputs.keys()
    has_queries = one.query is not None and other.query is not None
    return all(one.inputs[name] == other.inputs[name] for name in common) and bool(common or not has_queries)


def _query(side: Experiment, example: Example, answer: Answer) -> str | list[Message] | None:
    if query := example.query or answer.query or [m for m in answer.history if m["role"] != "system"]:
        return query
    # Beside a recorded answer, the other columns may hold its rivals and people's labels.
    return None if side.plan.spec.target.column else as_text(example.inputs or None)


def _contexts(side: Experiment, example: Example) -> dict[str, Any]:
    """Those that hold for any answer, and so are fair to both."""
    known = {name: source.value for name, source in side.plan.spec.contexts.items()} | example.contexts
    grounding = known.get("grounding") or known.get("chunks")
    return Contexts.of({"reference": known.get("reference"), "grounding": grounding}).plain()


def _shown(answers: list[list[Answer]]) -> dict[str, Any]:
    """What exports and reports give as the item's outputs: each side's answer, or a list of its repetitions."""
    names = ["base", "candidate", *(f"candidate_{place}" for place in range(2, len(answers)))]
    texts = [[answer.response for answer in given] for given in answers]
    return {name: said if said[1:] else said[0] for name, said in zip(names, texts, strict=True)}


_MAX_NAME_LENGTH = 200


def judge_entry(sides: Sequence[Experiment], judge: str, criteria: str | None) -> dict[str, Any]:
    """The entry under `evaluators` for a model as the judge."""
    options = {"key": "preference", "experiments": [side.id for side in sides], "judge": judge}
    return {"pairwise_judge": options | ({"criteria": criteria} if criteria else {})}


def start_pairwise(
    db: Database,
    sides: Sequence[Experiment],
    keys: dict[str, Any],
    folder: Path,
    *,
    embedded: bool,
    live: prepare.LiveFunctions | None = None,
) -> Lease:
    """`sides` start with the base. `keys` are an experiment file's, with the `evaluators`. Raises Refused."""
    for side in sides:
        if Contest.of(side.plan):
            raise Refused(Problem(f"{side.id} holds pairwise judgements, not answers.", "Name those that it compares."))
    base, candidate = sides[:2]
    repetitions = min(side.repetitions for side in sides)
    inherited = candidate.plan.spec.model_dump(include={"priority", "retries", "patience", "max_errors"})
    spec = parse_spec(
        {
            "name": shorten(" vs ".join(side.name for side in sides), _MAX_NAME_LENGTH),
            **inherited,
            **{key: value for key, value in keys.items() if value is not None},
            "models": base.plan.spec.models | candidate.plan.spec.models | (keys.get("models") or {}),
            "dataset": {},
            "query": f"{PAIR_COLUMN}.query",
            "target": {"column": f"{PAIR_COLUMN}.shown", "response": "candidate"},
            "repetitions": repetitions,
        }
    )
    rows = paired_rows(db, sides, repetitions, needs_query=any("pairwise_judge" in entry for entry in spec.evaluators))
    with prepare.prepare(db, spec, folder, embedded=embedded, rows=rows, live=live) as prepared:
        left_out = distinct_examples(db, sides) - prepared.spool.count
        contest = Contest(base=base.id, candidates=[side.id for side in sides[1:]], left_out=left_out)
        prepared.plan.spec.metadata["pairwise"] = contest.model_dump()
        # One that has a parent is never anyone's `previous`, whatever it is named.
        return store_and_lease(db, prepared, parent=candidate.id)
