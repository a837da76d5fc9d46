"""Decides which experiment another is measured against."""

from dataclasses import replace

from evalfleet_collector.store import experiments, history
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused, suggest


def baseline_of(db: Database, experiment: Experiment) -> Experiment | None:
    """Returns the baseline recorded at completion or, failing that, the one that the `baseline` key names."""
    if recorded := experiments.by_pk(db, experiment.baseline_pk):
        return recorded
    return resolve(db, experiment.plan.spec.baseline, experiment.name, experiment)


def resolve(db: Database, choice: str, name: str, experiment: Experiment | None = None) -> Experiment | None:
    """Returns what `choice` means to this experiment, or to the next of this name. It is never its own baseline."""
    own_pk = experiment.pk if experiment else None
    if choice == "pinned":
        pinned = history.pinned(db, name)
        return pinned if pinned and pinned.pk != own_pk else None
    if choice != "previous" and (named := experiments.by_id(db, choice)) and named.pk != own_pk:
        return named
    if choice in ("previous", name):
        return history.previous(db, name, before=experiment)
    return history.newest_full(db, choice)


def baseline_problems(db: Database, choice: str, name: str) -> list[Problem]:
    """A first run has no `previous` or `pinned`, but a baseline that is named must exist."""
    if choice in ("previous", "pinned", name):
        return []
    if baseline := resolve(db, choice, name):
        return [replace(problem, key=("baseline",)) for problem in _kind_problems(baseline)]
    if experiments.lookup(db, choice):
        what, fix = f"no experiment named {choice!r} has been completed without --limit.", "Finish one, or give an id."
    else:
        known = dict.fromkeys(["previous", "pinned", *experiments.recent_names_and_ids(db)])
        what, fix = f"there is no experiment {choice!r}.", suggest(choice, known)
    return [Problem(what, fix, key=("baseline",))]


def chosen(db: Database, experiment: Experiment, choice: str) -> Experiment:
    """Returns the experiment that `--baseline` names. Raises Refused if there is none."""
    baseline = resolve(db, choice, experiment.name, experiment)
    problems = _kind_problems(baseline) if baseline else baseline_problems(db, choice, experiment.name)
    if baseline and not problems:
        return baseline
    problem = problems[0] if problems else Problem(f"{choice!r} stands for no other experiment.", "Give an id.")
    raise Refused(Problem(problem.what, problem.fix, "--baseline"))


def baselines_in_use(db: Database) -> set[str]:
    """Returns the ids that a future or an unfinished run would be measured against."""
    upcoming = [resolve(db, newest.plan.spec.baseline, newest.name) for newest in history.newest_evaluations(db)]
    current = [baseline_of(db, experiment) for experiment in history.unfinished(db)]
    return {baseline.id for baseline in (*history.pinned_or_previous(db), *upcoming, *current) if baseline}


def pin(db: Database, experiment: Experiment) -> None:
    """Makes this the only pinned experiment of its name."""
    if problems := _kind_problems(experiment):
        raise Refused(*problems)
    if experiment.status != "completed":
        raise Refused(Problem(f"{experiment.id} is not complete, so it cannot be a baseline.", "Resume it first."))
    history.set_pinned(db, experiment.name, experiment)


def unpin(db: Database, experiment: Experiment) -> None:
    """Leaves the experiment's name with no pinned experiment."""
    history.set_pinned(db, experiment.name, None)


def _kind_problems(baseline: Experiment) -> list[Problem]:
    """A pairwise experiment has none of the metrics, so every `max_drop` would be skipped, and pass."""
    if baseline.kind != "pairwise":
        return []
    return [Problem(f"{baseline.id} holds pairwise judgements, not answers.", "Name one of those that it compares.")]
