"""Settles a baseline that is an archive before the run, so that what later happens to the file changes nothing."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from evalfleet.config.flags import Flag
from evalfleet_collector.analysis.archives.contents import Archived
from evalfleet_collector.analysis.archives.counterparts import counterpart_in
from evalfleet_collector.analysis.archives.importing import store_copy
from evalfleet_collector.analysis.archives.paths import archive_path, expanded
from evalfleet_collector.analysis.baselines import covers_half
from evalfleet_collector.store.database import Database
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.spec.experiment import BaselineFile, ExperimentSpec
from evalfleet_shared.spec.plan import Plan

_FIX = "Export a run of this experiment that can be compared or, to start afresh, run once with --baseline previous."


def baseline_value(choice: object) -> object:
    """Returns the value of the `baseline` key for an option or a keyword, whose path is relative to the working folder.

    Raises Refused for an empty one, which an unset variable gives.
    """
    if isinstance(choice, Mapping):
        is_file = choice.keys() == {"file"} and isinstance(choice["file"], str | os.PathLike)
        return baseline_value(expanded(os.fspath(choice["file"]))) if is_file else dict(choice)
    if choice == "":
        raise Refused(Problem("The baseline is empty.", "Give previous, pinned, an id, a name or an archive."))
    path = (
        Path(choice) if isinstance(choice, os.PathLike) else archive_path(choice) if isinstance(choice, str) else None
    )
    return {"file": str(path.absolute())} if path else choice


def baseline_overrides(choice: str | None) -> list[Flag]:
    """Returns `--baseline` as an override. The shell has had its turn, so no variable in it is filled in."""
    if choice is None:
        return []
    return [Flag("baseline", json.loads(json.dumps(baseline_value(choice)).replace("${", "$${")))]


def check_some_have_a_baseline(variants: Sequence[Plan]) -> None:
    """A new variant has no baseline yet. If none has one, the archive is wrong, and nothing would be checked."""
    if all(isinstance(plan.spec.baseline, BaselineFile) for plan in variants):
        what = f"{variants[0].spec.baseline} has none of these variants."
        raise Refused(Problem(what, _FIX, key=("baseline",)))


def with_archived_baseline(db: Database, plan: Plan, examples: int, folder: Path, stores_it: bool) -> Plan:
    """Returns the plan with the id of the stored baseline in place of the file. Raises Refused."""
    spec, warnings = plan.spec, list(plan.warnings)
    if not isinstance(spec.baseline, BaselineFile):
        return plan
    given = expanded(spec.baseline.file)
    path = folder / given
    try:
        with counterpart_in(path, plan.variant) as archived:
            if archived is None:
                warnings.append(f"{path.name} has no variant like {spec.name}, so it has no baseline.")
            elif faults := list(_faults(archived, spec, examples)):
                raise Refused(*(Problem(f"holds {archived.record.id}, {fault}.", _FIX, str(path)) for fault in faults))
            elif stores_it:
                spec = spec.model_copy(update={"baseline": store_copy(db, archived).id})
            else:
                archived.verify()
                spec = spec.model_copy(update={"baseline": archived.record.id})
    except Refused as refusal:
        if given.is_absolute():  # as that of an option is, which has no line in the file
            raise
        problems = (
            Problem(f"{each.where} {each.what}".strip(), each.fix, key=("baseline",)) for each in refusal.problems
        )
        raise Refused(*problems) from None
    if not spec.drop_rules:
        warnings.append(f"No rule of the gate has `max_drop`, so a drop from {path.name} cannot fail this run.")
    return plan.model_copy(update={"spec": spec, "warnings": warnings})


def _faults(archived: Archived, spec: ExperimentSpec, examples: int) -> Iterator[str]:
    """Yields what is already known to leave every `max_drop`, or one of them, without a verdict."""
    if not (keys := list(dict.fromkeys(rule.metric for rule in spec.drop_rules))):
        return
    if not covers_half(archived.example_count, examples):
        yield f"which has only {archived.example_count:,} examples to this run's {examples:,}"
    if (summary := archived.summary) is None:
        return
    if summary.items.errored == summary.items.total and not any(each.scored for each in summary.metrics.values()):
        yield "in which every item errored"
    elif not any(key in summary.metrics or key in summary.summary_metrics for key in keys):
        yield f"a run of {archived.plan.spec.name} that has no metric named {' or '.join(keys)}"
    else:
        for key in keys:
            if (metric := summary.metrics.get(key)) and metric.errored > metric.scored:
                yield f"in which {key} errored on {metric.errored:,} of {metric.errored + metric.scored:,} items"
