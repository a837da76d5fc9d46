"""Stores a pairwise experiment: an ordinary one, whose rows hold other experiments' answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalfleet import preparing
from evalfleet.driving.leasing import store_and_lease
from evalfleet.experiment_file import parse_spec
from evalfleet.pairwise.rows import distinct_examples, paired_rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.pairwise import PAIR_COLUMN, Contest
from evalfleet_shared.plain import shorten

_LONGEST_NAME = 200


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
    live: preparing.LiveFunctions | None = None,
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
            "name": shorten(" vs ".join(side.name for side in sides), _LONGEST_NAME),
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
    with preparing.prepare(db, spec, folder, embedded=embedded, rows=rows, live=live) as prepared:
        left_out = distinct_examples(db, sides) - prepared.spool.count
        contest = Contest(base=base.id, candidates=[side.id for side in sides[1:]], left_out=left_out)
        prepared.plan.spec.metadata["pairwise"] = contest.model_dump()
        # One that has a parent is never anyone's `previous`, whatever it is named.
        return store_and_lease(db, prepared, parent=candidate.id)
