"""Turns an experiment's keys into a plan, refusing whatever can be seen to be wrong without the data."""

import difflib
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalfleet.config.cron import schedule_problems
from evalfleet_collector.analysis.gates.validation import gate_problems
from evalfleet_shared import prices
from evalfleet_shared.errors import KeyPath, Problem, Refused, problems_in, suggest, unreadable
from evalfleet_shared.json_values import MAX_ROW_BYTES
from evalfleet_shared.spec.experiment import ExperimentSpec, ModelSpec, SourceSpec
from evalfleet_shared.spec.plan import Plan, Step
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.registry import evaluator_types
from evalfleet_worker.targets.checks import target_problems


def public_evaluators() -> dict[str, type[Evaluator]]:
    """Without those that only a comparison makes."""
    return {name: kind for name, kind in sorted(evaluator_types().items()) if not name.startswith("pairwise_")}


def evaluator_from(entry: Any, place: KeyPath) -> Evaluator:
    """Raises Refused."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        fix = "Indent its options under its name, as in `- bleu: {threshold: 0.3}`."
        raise Refused(Problem("should be a name, or one name with its options.", fix, key=place))
    [(name, options)] = entry.items()
    if (kind := evaluator_types().get(name)) is None:
        fix = f'For your own, write `- function: "{name}"`.' if ":" in name else suggest(name, public_evaluators())
        raise Refused(Problem(f"there is no evaluator {name!r}.", fix, key=place))
    try:
        return kind.model_validate({} if options is None else options)
    except ValidationError as error:
        raise Refused(*problems_in(error, kind, (*place, name))) from None


def keys_of(evaluator: Evaluator) -> set[str]:
    return {evaluator.key, *(info.key for info in evaluator.metrics())}


class PlanBuilder:
    """A plan in the making. Evaluators may still be fitted to the dataset."""

    def __init__(self, spec: ExperimentSpec, folder: Path) -> None:
        self.spec, self.folder = spec.model_copy(deep=True), folder
        self.problems: list[Problem] = []
        self.evaluators: list[Evaluator] = []
        self.places: dict[str, KeyPath] = {}  # of each evaluator in the file, by key
        self._models: dict[str, list[str]] = {}
        for place, entry in enumerate(self.spec.evaluators):
            try:
                self._add_evaluator(entry, ("evaluators", place))
            except Refused as refusal:
                self.problems += refusal.problems
        evaluators_are_whole = len(self.evaluators) == len(self.spec.evaluators)
        if self.spec.target.model:
            self._use_model(self.spec.target.model, ("target", "model"))
        self._read_files(self.spec.contexts, ("contexts",))
        if self.spec.query:
            self.spec.query = self._without_file(self.spec.query, ("query",))
        self.problems += schedule_problems(self.spec.schedule)
        if evaluators_are_whole:  # else a gate would seem to name a metric that nothing gives
            plan = self.plan()
            self.problems += target_problems(plan) + gate_problems(plan)

    def plan(self) -> Plan:
        steps = [
            Step(
                key=evaluator.key,
                evaluator=evaluator.name,
                options=evaluator.model_dump(mode="json", exclude_unset=True),
                version=evaluator.version,
                metrics=evaluator.metrics(),
                models=self._models[evaluator.key],
                contexts=evaluator.contexts,
            )
            for evaluator in self.evaluators
        ]
        plan, target = Plan(spec=self.spec, steps=steps, code_dir=str(self.folder.resolve())), self.spec.target
        functions = [
            target.function,
            *target.tools,
            self.spec.split if ":" in self.spec.split else None,
            *(source.function for source in plan.sources()),
            *(self.spec.models[name].api_key_function for name in plan.model_calls()),
            *(path for evaluator in self.evaluators for path in evaluator.functions()),
        ]
        plan.functions = list(dict.fromkeys(filter(None, functions)))
        return plan

    def _add_evaluator(self, entry: Any, place: KeyPath) -> None:
        evaluator = evaluator_from(entry, place)
        place = (*place, evaluator.name)
        if repeated := keys_of(evaluator) & {key for other in self.evaluators for key in keys_of(other)}:
            fix = "Give one of them its own `key`."
            raise Refused(Problem(f"two evaluators give {min(repeated)!r}.", fix, key=place))
        try:
            models = evaluator.choose_models(self.spec)
        except ValueError as error:
            models = []
            if all(problem.what != str(error) for problem in self.problems):  # one missing judge is one problem
                self.problems.append(Problem(str(error), key=place))
        for model in models:
            self._use_model(model, {self.spec.embedder: ("embedder",), self.spec.judge: ("judge",)}.get(model, place))
        self._read_files(evaluator.contexts, (*place, "contexts"))
        self.evaluators.append(evaluator)
        self.places[evaluator.key], self._models[evaluator.key] = place, models

    def _use_model(self, name: str, place: KeyPath) -> None:
        """A name that is not under `models` is a model's own, unless it looks like a slip."""
        models = self.spec.models
        if name not in models:
            aliases = [alias for alias, model in models.items() if alias != model.model]
            close = difflib.get_close_matches(name, aliases, n=1, cutoff=0.8)
            if close:
                self.problems.append(Problem(f"there is no model {name!r}.", f"Did you mean {close[0]!r}?", key=place))
            models[name] = models[close[0]] if close else ModelSpec(model=name)
        # Recorded, so that every worker and every resume reach the same endpoint.
        models[name].base_url = models[name].base_url or self._default_address

    @cached_property
    def _default_address(self) -> str | None:
        try:
            return ModelSpec(model="any", base_url=os.environ.get("OPENAI_BASE_URL") or None).base_url
        except ValidationError as error:
            self.problems += [Problem(p.what, where="OPENAI_BASE_URL") for p in problems_in(error, ())]
            return None

    def _read_files(self, sources: dict[str, SourceSpec], place: KeyPath) -> None:
        for name, source in sources.items():
            sources[name] = self._without_file(source, (*place, name))

    def _without_file(self, source: SourceSpec, place: KeyPath) -> SourceSpec:
        if source.file is None:
            return source
        try:
            return SourceSpec(value=_text_of(self.folder / source.file, place))
        except Refused as refusal:
            self.problems += refusal.problems
            return source


def _text_of(path: Path, place: KeyPath) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_ROW_BYTES + 1)
    except OSError as error:
        raise Refused(unreadable(path, error, place)) from None
    except ValueError:
        raise Refused(Problem(f"{path} is not UTF-8 text.", "Save it as UTF-8.", key=place)) from None
    if len(text) > MAX_ROW_BYTES:
        fix = "Fetch the part that each item needs with a function."
        raise Refused(Problem(f"{path} is larger than {MAX_ROW_BYTES >> 20} MiB.", fix, key=place))
    return text


def check_budget(plan: Plan) -> None:
    unpriced = [name for name in dict.fromkeys(plan.model_calls()) if prices.cost(plan.spec.models[name], 1, 1) is None]
    fix = "Give it `price: {input: ..., output: ...}` under `models`, in USD per million tokens."
    if unpriced:
        raise Refused(*(Problem(f"the model {name!r} has no known price.", fix, key=("budget",)) for name in unpriced))
