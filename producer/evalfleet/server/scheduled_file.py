"""An experiment file with a schedule, as it now is on disk."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evalfleet.config.cron import schedule_problems
from evalfleet.plans import experiment_file
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.experiment_file import ExperimentFile
from evalfleet.plans.summary_checks import planning_problems
from evalfleet.plans.variants import Variant, merged, relocated
from evalfleet.runs.notifications import notify_problems
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.logs import log
from evalfleet_worker.runtime.readiness import missing_settings
from evalfleet_worker.user_code import UserCode


class ScheduledFile:
    """While an edit leaves it broken, its last valid schedule and `notify` stand, so that the failure is reported."""

    def __init__(self, path: Path, overrides: Sequence[str] = ()) -> None:
        self.path, self._overrides = path, overrides
        self._content = self._read()
        self.loaded = self._load()

    def current(self) -> ExperimentFile:
        """Reads it again, since the prompts in other files may have changed. Raises Refused."""
        return self._load()

    def refresh(self) -> None:
        if (content := self._read()) == self._content:
            return
        self._content = content
        try:
            self.loaded = self._load()
            log.info("read the changed file", file=str(self.path), scheduled=bool(self.loaded.spec.schedule))
        except Refused as refusal:
            log.error("the changed file cannot run", file=str(self.path), cause=str(refusal))

    def _read(self) -> bytes | None:
        with suppress(OSError), self.path.open("rb") as file:
            return file.read(experiment_file.MAX_FILE_BYTES + 1)
        return None

    def _load(self) -> ExperimentFile:
        loaded = experiment_file.load(self.path, self._overrides)
        schedule, notify = loaded.spec.schedule, loaded.spec.notify
        with loaded.locating():
            if schedule and (problems := schedule_problems(schedule) + notify_problems(notify)):
                raise Refused(*problems)
        return loaded


def scheduled_files(paths: Sequence[Path], overrides: Sequence[str], embedded: bool) -> list[ScheduledFile]:
    """Refuses now what would otherwise fail at night. The dataset is left out: it may be written by then."""
    files: list[ScheduledFile] = []
    by_name: dict[str, ScheduledFile] = {}
    problems: list[Problem] = []
    for path in {path.resolve(): path for path in paths}.values():
        try:
            files.append(file := ScheduledFile(path, overrides))
            if file.loaded.spec.schedule is None:  # not refused: else taking one out would stop the next restart
                log.warning("has no `schedule`, so it does not run until it is given one", file=str(path))
                continue
            with file.loaded.locating():
                found = merged([(each.labels, _problems(each, file, embedded)) for each in file.loaded.variants])
                if (first := by_name.setdefault(file.loaded.spec.name, file)) is not file:
                    found.append(Problem(f"is also that of {first.path}.", "Give each its own.", key=("name",)))
                if found:
                    raise Refused(*found)
        except Refused as refusal:
            problems += refusal.problems
    if problems:
        raise Refused(*dict.fromkeys(problems))
    return files


def _problems(variant: Variant, file: ScheduledFile, embedded: bool) -> list[Problem]:
    builder = PlanBuilder(variant.spec, file.loaded.folder)
    plan = builder.build()
    with UserCode(plan.code_folders, functions=plan.spec.summary_evaluators) as code:
        problems = builder.problems + planning_problems(builder, code, may_import=False)
    return relocated([*problems, *(missing_settings(plan) if embedded else ())], variant.places)
