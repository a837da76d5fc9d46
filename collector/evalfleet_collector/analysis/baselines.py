"""Decides which experiment another is measured against."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from evalfleet_collector.analysis.archives.counterparts import counterpart_in
from evalfleet_collector.analysis.archives.importing import store_copy
from evalfleet_collector.analysis.archives.paths import archive_path
from evalfleet_collector.analysis.comparison.matching import match_examples
from evalfleet_collector.analysis.summary.current import current_verdict
from evalfleet_collector.store import experiments, history, matrices
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.spec.experiment import BaselineFile, ExperimentSpec

_MAX_UNRELATED = 20  # runs that are large enough to be looked into, and turn out to have other examples


def covers_half(shared: int, examples: int) -> bool:
    return 2 * shared >= examples


def passed_runs(db: Database, name: str, before: Experiment | None = None) -> Iterator[Experiment]:
    """Yields the full evaluations of the name that have no gate or have passed it by now, the newest first."""
    runs = history.unfailed_evaluations(db, name, before)
    return (run for run in runs if current_verdict(db, run) in (None, "pass"))


def baseline_of(db: Database, experiment: Experiment) -> Experiment | None:
    """Returns the baseline recorded at completion or, failing that, the one that the `baseline` key names."""
    if recorded := experiments.by_pk(db, experiment.baseline_pk):
        return recorded
    if experiment.imported:  # its key speaks of another store
        return None
    choice = experiment.plan.spec.baseline
    baseline = resolve(db, choice, experiment.name, experiment)
    # What the key named existed before the run. A later experiment has only taken over its id or its name.
    was_meant = choice == "pinned" or (experiment.status != "completed" and baseline and baseline.id != choice)
    return baseline if baseline and (was_meant or baseline.pk < experiment.pk) else None


def resolve(
    db: Database, choice: str | BaselineFile, name: str, experiment: Experiment | None = None
) -> Experiment | None:
    """Returns what `choice` means to this experiment, or to the next of this name. It is never its own baseline."""
    if isinstance(choice, BaselineFile):  # a stored plan still names a file only if that had no baseline for it
        return None
    own_pk = experiment.pk if experiment else None
    if choice == "pinned":
        pinned = history.pinned(db, name)
        return pinned if pinned and pinned.pk != own_pk else None
    if choice != "previous" and (named := experiments.by_id(db, choice)) and named.pk != own_pk:
        return named
    if experiment is None:
        return next(_history_of(db, choice, name), None)
    fitting = _newest_that_fits(db, _history_of(db, choice, name, experiment), experiment)
    return fitting or (None if choice in ("previous", name) else next(_history_of(db, choice, name), None))


def is_variant_of(matrix_name: str, name: str, labels: dict[str, str]) -> bool:
    """It goes by the name of the history, which a rescored variant keeps though it is in no matrix."""
    return bool(labels) and name.startswith(f"{matrix_name}@")


def choice_for_variant(db: Database, choice: str, name: str, labels: dict[str, str], by_id: bool = False) -> str:
    """Returns what `choice` means to the variant of this name, as an id, a name or `previous`. Raises Refused.

    Another matrix means its variant with the same labels: by name, that one's history, unless `by_id`. The name of its
    own matrix means the plain run that was `previous` before the file had one, and else its own history.
    """
    if choice in ("previous", "pinned") or experiments.by_id(db, choice):
        return choice
    matrix = matrices.lookup(db, choice)
    if is_variant_of(choice, name, labels) and not (matrix and matrix.id == choice):
        return next((plain.id for plain in passed_runs(db, choice)), "previous")
    if matrix is None:
        return choice
    variants = matrices.variants_of(db, matrix)
    if (same := next((each for each in variants if each.plan.variant == labels), None)) is None:
        fix = f"To compare every variant with one, name that, such as {variants[0].id}."
        raise Refused(Problem(f"{matrix.id} has no variant with the same labels.", fix, key=("baseline",)))
    return same.id if by_id or choice == matrix.id else same.name


def _history_of(db: Database, choice: str, name: str, before: Experiment | None = None) -> Iterator[Experiment]:
    if choice in ("previous", name):
        return passed_runs(db, name, before)
    return history.full_experiments(db, choice)


def _newest_that_fits(db: Database, runs: Iterable[Experiment], experiment: Experiment) -> Experiment | None:
    """Returns the newest run that has half of the experiment's examples.

    Failing that, a run of a like size whose ids do not line up is the baseline, so that the gate says so.
    """
    unrelated, examples = None, experiment.example_count
    for run in islice((run for run in runs if covers_half(run.example_count, examples)), _MAX_UNRELATED):
        if covers_half(shared := _shared_examples(db, run, experiment), examples):
            return run
        if unrelated is None and not covers_half(shared, run.example_count):
            unrelated = run
    return unrelated


def _shared_examples(db: Database, run: Experiment, experiment: Experiment) -> int:
    if run.dataset_digest and run.dataset_digest == experiment.dataset_digest:
        return experiment.example_count
    return len(match_examples(db, run, experiment).in_base)


def passed_over(
    db: Database, choice: str | BaselineFile, experiment: Experiment, baseline: Experiment | None
) -> str | None:
    """Returns a sentence about the newest run, if it had too few of the experiment's examples to be the baseline."""
    is_fixed = choice == "pinned" or (baseline and (baseline.id == choice or baseline.imported))
    if is_fixed or isinstance(choice, BaselineFile):
        return None
    newest, examples = next(_history_of(db, choice, experiment.name, experiment), None), experiment.example_count
    if newest is None or (baseline and newest.pk <= baseline.pk):
        return None
    if covers_half(shared := _shared_examples(db, newest, experiment), examples):
        return None
    return f"{newest.id} was passed over as the baseline: it has only {shared:,} of these {examples:,} examples."


def behind_small_runs(db: Database, name: str) -> set[str]:
    """Returns the ids that `previous` would mean to a run too large for every later one."""
    ids, largest = set(), 0
    for run in passed_runs(db, name):
        if not covers_half(largest, run.example_count):
            ids.add(run.id)
            largest = run.example_count
    return ids


def baseline_problems(db: Database, spec: ExperimentSpec) -> list[Problem]:
    """A first run has no `previous` or `pinned`, but a baseline that is named must exist and be usable."""
    if isinstance(spec.baseline, BaselineFile) or spec.baseline in ("previous", "pinned", spec.name):
        return []
    baseline = resolve(db, spec.baseline, spec.name)
    problems = _kind_problems(baseline) if baseline else [_missing(db, spec.baseline)]
    if baseline and baseline.shown_status[0] in ("paused", "cancelled") and spec.drop_rules:
        what = f"{baseline.id} is {baseline.shown_status[0]}, with {baseline.done:,}/{baseline.total:,} items done."
        problems.append(Problem(what, "Resume it first, or name a complete experiment."))
    return [replace(problem, key=("baseline",)) for problem in problems]


def _missing(db: Database, choice: str) -> Problem:
    if archive_path(choice):
        return Problem(f"there is no experiment {choice!r}.", f"For an archive, write {{file: {choice}}}.")
    if variant := experiments.variant_meant_by(db, choice):
        return Problem(f"{choice} is a matrix.", f"Name one of its variants, such as {variant.id}.")
    if (latest := experiments.lookup(db, choice)) and latest.imported:
        return Problem(f"{choice!r} names only imported experiments.", f"Give an id, such as {latest.id}.")
    if latest:
        return Problem(
            f"no experiment named {choice!r} has been completed on its whole dataset.", "Finish one, or give an id."
        )
    known = dict.fromkeys(["previous", "pinned", *experiments.recent_names_and_ids(db)])
    return Problem(f"there is no experiment {choice!r}.", suggest(choice, known))


def chosen(db: Database, experiment: Experiment, choice: str) -> Experiment:
    """Returns the experiment that `--baseline` names. That of an archive is stored first. Raises Refused."""
    if (path := archive_path(choice)) and not experiments.by_id(db, choice):
        return _archived(db, experiment, path)
    if labels := experiment.plan.variant:
        choice = choice_for_variant(db, choice, experiment.name, labels, by_id=True)
    if baseline := resolve(db, choice, experiment.name, experiment):
        if not (problems := _kind_problems(baseline)):
            return baseline
    elif choice in ("previous", "pinned", experiment.name, experiment.id):
        fix = f"{passed_over(db, choice, experiment, None) or ''} Give an id.".strip()
        problems = [Problem(f"{choice!r} stands for no other experiment.", fix)]
    else:
        problems = [_missing(db, choice)]
    raise Refused(replace(problems[0], where="--baseline"))


def _archived(db: Database, experiment: Experiment, path: Path) -> Experiment:
    with counterpart_in(path, experiment.plan.variant) as archived:
        if archived is None:
            fix = "Name the variants that it has, one at a time."
            raise Refused(Problem(f"has no variant like {experiment.id}.", fix, str(path)))
        return store_copy(db, archived)


def baselines_in_use(db: Database) -> set[str]:
    """Returns the ids that a future or an unfinished run would be measured against."""
    latest = history.newest_evaluations(db)
    upcoming = [resolve(db, newest.plan.spec.baseline, newest.name) for newest in latest]
    # The store does not know of a pass that labels gave.
    labelled = (newest for newest in latest if any(rule.corrected for rule in newest.plan.spec.gate))
    upcoming += [next(passed_runs(db, newest.name), None) for newest in labelled]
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
