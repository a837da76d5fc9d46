"""Turns an experiment's keys into a plan, refusing whatever can be seen to be wrong without the data."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalfleet.config.cron import schedule_problems
from evalfleet.config.text_files import text_of
from evalfleet.datasets.image_files import ImageFiles
from evalfleet.plans.figure_checks import figure_problems
from evalfleet_collector.analysis.gates.validation import SummaryKeys, gate_problems
from evalfleet_collector.analysis.summary.corrected_rules import label_notices
from evalfleet_shared.errors import KeyPath, Problem, Refused, closest, problems_in, suggest
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec, ModelSpec, SourceSpec
from evalfleet_shared.spec.plan import AnswerSource, Plan, Step
from evalfleet_worker.contexts.validation import source_problems
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.registry import evaluator_types
from evalfleet_worker.targets.registry import configured_target, target_of
from evalfleet_worker.workload import model_calls


def public_evaluators() -> dict[str, type[Evaluator]]:
    """Returns the evaluators that an experiment file can name."""
    return {name: kind for name, kind in sorted(evaluator_types().items()) if not kind.is_pairwise}


def evaluator_from(entry: Any, key_path: KeyPath) -> Evaluator:
    """Raises Refused."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        fix = "Indent its options under its name, as in `- bleu: {threshold: 0.3}`."
        raise Refused(Problem("should be a name, or one name with its options.", fix, key=key_path))
    [(name, options)] = entry.items()
    if (kind := evaluator_types().get(name)) is None:
        fix = f'For your own, write `- function: "{name}"`.' if ":" in name else suggest(name, public_evaluators())
        raise Refused(Problem(f"there is no evaluator {name!r}.", fix, key=key_path))
    try:
        return kind.model_validate({} if options is None else options)
    except ValidationError as error:
        raise Refused(*problems_in(error, kind, (*key_path, name))) from None


def keys_of(evaluator: Evaluator) -> set[str]:
    return {evaluator.key, *(info.key for info in evaluator.metrics())}


def functions_of(plan: Plan, evaluators: Iterable[Evaluator]) -> list[str]:
    """Returns every "module:name" that an item needs."""
    functions = [
        *target_of(plan.spec, plan.answers).functions(),
        plan.spec.split if ":" in plan.spec.split else None,
        *(source.function for source in plan.sources()),
        *(plan.spec.models[name].api_key_function for name in model_calls(plan)),
        *(path for evaluator in evaluators for path in evaluator.functions()),
    ]
    return list(dict.fromkeys(filter(None, functions)))


class PlanBuilder:
    """Settles a spec's defaults and collects its problems. Its evaluators may still be fitted to the dataset."""

    def __init__(self, spec: ExperimentSpec, folder: Path, answers: AnswerSource | None = None) -> None:
        """`answers` is for a spec without a target."""
        self.spec, self.folder = spec, folder
        self.answers = answers or configured_target(spec).answer_source()
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []  # likely mistakes that do not stop the run
        self.evaluators: list[Evaluator] = []
        self.key_paths: dict[str, KeyPath] = {}  # of each evaluator in the file, by its key
        self.function_contexts: dict[str, list[str]] = {}  # that each user's function takes, by its key; "*" is all
        self.read_from_files: set[KeyPath] = set()  # the sources whose value is a file's text
        self.summary_keys: SummaryKeys | None = None  # once the summary evaluators' code has been read
        self.image_files: ImageFiles | None = None  # while the rows are read
        self._models = dict(spec.models)
        self._step_models: dict[str, list[str]] = {}
        for index, entry in enumerate(spec.evaluators):
            try:
                self._add_evaluator(entry, ("evaluators", index))
            except Refused as refusal:
                self.problems += refusal.problems
        target = target_of(spec, self.answers)
        for section, model in (("target", target.model), ("user", target.user_model)):
            if model:
                self._use_model(model, (section, "model"))
        settled = {
            "models": self._models,
            # Scored on its last reply alone, a conversation would pass whatever was said before it.
            "split": "full" if spec.user and "split" not in spec.model_fields_set else spec.split,
            "contexts": self._read_files(spec.contexts, ("contexts",)),
            "query": spec.query and self._without_file(spec.query, ("query",)),
        }
        self.spec = spec.model_copy(update=settled)
        self.target = target_of(self.spec, self.answers)
        self.problems += [*schedule_problems(spec.schedule), *_folder_problems(self.build())]
        self.problems += figure_problems(self.evaluators, self.key_paths, self.target)
        if len(self.evaluators) == len(spec.evaluators):  # else a gate would seem to name a metric that nothing gives
            plan = self.build()
            self.problems += [*self.target.problems(), *source_problems(plan), *self.gate_problems()]

    def sources(self) -> Iterator[tuple[KeyPath, SourceSpec]]:
        """Yields each source that the experiment names, with its key."""
        if self.spec.query:
            yield ("query",), self.spec.query
        yield from ((("contexts", name), source) for name, source in self.spec.contexts.items())
        for evaluator in self.evaluators:
            place = self.key_paths[evaluator.key]
            yield from (((*place, "contexts", name), source) for name, source in evaluator.contexts.items())

    def fit(self, examples: Callable[[], Iterable[Example]]) -> None:
        """Settles the options that depend on the dataset's references. Raises Refused."""
        awaiting = [evaluator for evaluator in self.evaluators if evaluator.awaits_metrics()]
        for evaluator in self.evaluators:
            evaluator.fit(self._references(evaluator, examples))
        for evaluator in awaiting:
            self._check_keys(evaluator, self.key_paths[evaluator.key])
        if awaiting and (problems := self.gate_problems()):
            raise Refused(*problems)

    def gate_problems(self) -> list[Problem]:
        """A rule on a metric that `fit` may add is left for `fit` to check."""
        awaited = tuple(f"{evaluator.key}_" for evaluator in self.evaluators if evaluator.awaits_metrics())
        waiting = [("gate", index) for index, rule in enumerate(self.spec.gate) if rule.metric.startswith(awaited)]
        return [each for each in gate_problems(self.build(), self.summary_keys) if each.key[:2] not in waiting]

    def build(self) -> Plan:
        steps = [
            Step(
                key=evaluator.key,
                evaluator=evaluator.name,
                options=evaluator.model_dump(mode="json", exclude_unset=True),
                version=evaluator.step_version(),
                metrics=evaluator.metrics(),
                models=self._step_models[evaluator.key],
                contexts=evaluator.contexts,
            )
            for evaluator in self.evaluators
        ]
        warnings = list(dict.fromkeys([*map(str, self.warnings), *label_notices(self.spec.gate)]))
        code_dir = str(self.folder.resolve())
        plan = Plan(spec=self.spec, answers=self.answers, steps=steps, code_dir=code_dir, warnings=warnings)
        return plan.model_copy(update={"functions": functions_of(plan, self.evaluators)})

    def _references(self, evaluator: Evaluator, examples: Callable[[], Iterable[Example]]) -> Iterator[str]:
        source = evaluator.contexts.get("reference") or self.spec.contexts.get("reference")
        if source and source.value is not None:
            yield str(source.value)
        for example in examples():
            yield from example.contexts_for(evaluator.key).get("reference", ())

    def _add_evaluator(self, entry: Any, key_path: KeyPath) -> None:
        evaluator = evaluator_from(entry, key_path)
        key_path = (*key_path, evaluator.name)
        self._check_keys(evaluator, key_path)
        try:
            models = evaluator.choose_models(self.spec)
        except ValueError as error:
            models = []
            if all(problem.what != str(error) for problem in self.problems):  # one missing judge is one problem
                self.problems.append(Problem(str(error), key=key_path))
        for model in models:
            self._use_model(
                model, {self.spec.embedder: ("embedder",), self.spec.judge: ("judge",)}.get(model, key_path)
            )
        evaluator.contexts.update(self._read_files(evaluator.contexts, (*key_path, "contexts")))
        self.evaluators.append(evaluator)
        self.key_paths[evaluator.key], self._step_models[evaluator.key] = key_path, models

    def _check_keys(self, evaluator: Evaluator, key_path: KeyPath) -> None:
        taken = {key for other in self.evaluators if other is not evaluator for key in keys_of(other)}
        if repeated := keys_of(evaluator) & taken:
            fix = "Give one of them its own `key`."
            raise Refused(Problem(f"two evaluators give {min(repeated)!r}.", fix, key=key_path))

    def _use_model(self, name: str, key_path: KeyPath) -> None:
        """A name that is not under `models` is a model's own, unless it looks like a typo."""
        models = self._models
        if name not in models:
            aliases = [alias for alias, model in models.items() if alias != model.model]
            if meant := closest(name, aliases):
                self.problems.append(Problem(f"there is no model {name!r}.", f"Did you mean {meant!r}?", key=key_path))
            models[name] = models[meant] if meant else ModelSpec(model=name)
        # Recorded, so that every worker and every resume reach the same endpoint.
        models[name] = models[name].model_copy(update={"base_url": models[name].base_url or self._default_address})

    @cached_property
    def _default_address(self) -> str | None:
        try:
            return ModelSpec(model="any", base_url=os.environ.get("OPENAI_BASE_URL") or None).base_url
        except ValidationError as error:
            self.problems += [Problem(p.what, where="OPENAI_BASE_URL") for p in problems_in(error, ())]
            return None

    def _read_files(self, sources: dict[str, SourceSpec], key_path: KeyPath) -> dict[str, SourceSpec]:
        return {name: self._without_file(source, (*key_path, name)) for name, source in sources.items()}

    def _without_file(self, source: SourceSpec, key_path: KeyPath) -> SourceSpec:
        if source.file is None:
            return source
        self.read_from_files.add(key_path)
        try:
            return SourceSpec(value=text_of(self.folder / source.file, key_path))
        except Refused as refusal:
            self.problems += refusal.problems
            return source


def _folder_problems(plan: Plan) -> Iterator[Problem]:
    for index, (given, folder) in enumerate(zip(plan.spec.code, plan.code_folders[1:], strict=True)):
        if not os.path.isdir(folder):  # noqa: PTH112 (Path raises for a long name)
            fix = f"Name the folder that holds your modules, relative to {plan.code_dir}."
            yield Problem(f"{given!r} is not a folder.", fix, key=("code", index))
