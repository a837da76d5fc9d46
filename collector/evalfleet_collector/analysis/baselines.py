"""Which experiment another is measured against."""

from dataclasses import replace

from sqlalchemy import ColumnElement, func, select, update

from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import experiments as table
from evalfleet_shared.errors import Problem, Refused, suggest

_WHOLE = (table.c.status == "completed") & ~table.c.partial
_CAN_BE_PREVIOUS = _WHOLE & (table.c.kind == "evaluation") & (table.c.verdict.is_(None) | (table.c.verdict == "pass"))


def baseline_of(db: Database, experiment: Experiment) -> Experiment | None:
    """The one recorded when it was completed; failing that, what its `baseline` key names now."""
    if recorded := experiments.by_pk(db, experiment.baseline_pk):
        return recorded
    return resolve(db, experiment.plan.spec.baseline, experiment.name, experiment)


def resolve(db: Database, choice: str, name: str, experiment: Experiment | None = None) -> Experiment | None:
    """What `choice` means to an experiment of this name, or to the next one. None is its own baseline."""
    others = [table.c.pk != experiment.pk] if experiment else []
    if choice == "pinned":
        return _latest(db, table.c.name == name, table.c.pinned, *others)
    if choice != "previous" and (found := _latest(db, table.c.id == choice, *others)):
        return found
    if choice in ("previous", name):
        earlier = [table.c.pk < experiment.pk] if experiment else []
        return _latest(db, table.c.name == name, _CAN_BE_PREVIOUS, *earlier)
    return _latest(db, table.c.name == choice, _WHOLE)


def baseline_problems(db: Database, choice: str, name: str) -> list[Problem]:
    """A first run has no `previous` or `pinned`, but a baseline that is named must exist."""
    if choice in ("previous", "pinned", name):
        return []
    if found := resolve(db, choice, name):
        return [replace(problem, key=("baseline",)) for problem in _unfit(found)]
    if experiments.lookup(db, choice):
        what, fix = f"no experiment named {choice!r} is complete and whole.", "Finish one, or give an id."
    else:
        recent = (known for other in experiments.where(db, limit=20) for known in (other.name, other.id))
        what, fix = (
            f"there is no experiment {choice!r}.",
            suggest(choice, dict.fromkeys(["previous", "pinned", *recent])),
        )
    return [Problem(what, fix, key=("baseline",))]


def chosen(db: Database, experiment: Experiment, choice: str) -> Experiment:
    """What `--baseline` names. Raises Refused if that is none."""
    found = resolve(db, choice, experiment.name, experiment)
    problems = _unfit(found) if found else baseline_problems(db, choice, experiment.name)
    if found and not problems:
        return found
    problem = problems[0] if problems else Problem(f"{choice!r} stands for no other experiment.", "Give an id.")
    raise Refused(Problem(problem.what, problem.fix, "--baseline"))


def baselines_in_use(db: Database) -> set[str]:
    """The ids that a run to come, or one under way, would be measured against."""

    def newest_of_each_name(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
        return table.c.pk.in_(select(func.max(table.c.pk)).where(table.c.ready, *conditions).group_by(table.c.name))

    used: list[Experiment | None] = [*experiments.where(db, table.c.pinned | newest_of_each_name(_CAN_BE_PREVIOUS))]
    for newest in experiments.where(db, newest_of_each_name(table.c.kind == "evaluation")):
        used.append(resolve(db, newest.plan.spec.baseline, newest.name))
    for unfinished in experiments.where(db, table.c.status.in_(("queued", "running", "paused"))):
        used.append(baseline_of(db, unfinished))
    return {experiment.id for experiment in used if experiment}


def pin(db: Database, experiment: Experiment) -> None:
    """Makes it the one pinned experiment of its name."""
    if problems := _unfit(experiment):
        raise Refused(*problems)
    if experiment.status != "completed":
        raise Refused(Problem(f"{experiment.id} is not complete, so it cannot be a baseline.", "Resume it first."))
    with db.writing() as connection:
        connection.execute(
            update(table).where(table.c.name == experiment.name).values(pinned=table.c.pk == experiment.pk)
        )


def unpin(db: Database, experiment: Experiment) -> None:
    """Leaves its name with no pinned experiment."""
    with db.writing() as connection:
        connection.execute(update(table).where(table.c.name == experiment.name).values(pinned=False))


def _unfit(baseline: Experiment) -> list[Problem]:
    """A pairwise experiment has none of the metrics, so every `max_drop` would be skipped, and pass."""
    if baseline.kind != "pairwise":
        return []
    return [Problem(f"{baseline.id} holds pairwise judgements, not answers.", "Name one of those that it compares.")]


def _latest(db: Database, *conditions: ColumnElement[bool]) -> Experiment | None:
    return next(iter(experiments.where(db, *conditions, limit=1)), None)
