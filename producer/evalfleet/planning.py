"""Turns an experiment's keys into a plan, refusing whatever can be seen to be wrong without the data."""

import difflib
import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalfleet_shared import prices
from evalfleet_shared.errors import KeyPath, Problem, Refused, problems_in, suggest
from evalfleet_shared.plain import MAX_ROW_BYTES
from evalfleet_shared.plan import Plan, Step
from evalfleet_shared.spec import ExperimentSpec, ModelSpec, SourceSpec
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.registry import evaluator_types


class Draft:
    """A plan in the making. Evaluators may still be fitted to the dataset."""

    def __init__(self, spec: ExperimentSpec, folder: Path) -> None:
        self.spec, self.folder = spec.model_copy(deep=True), folder
        self.problems: list[Problem] = []
        self.evaluators: list[Evaluator] = []
        self.places: dict[str, KeyPath] = {}  # of each evaluator in the file, by key
        self._models: dict[str, list[str]] = {}
        for place, entry in enumerate(self.spec.evaluators):
            self._add_evaluator(entry, ("evaluators", place))
        if self.spec.target.model:
            self._use_model(self.spec.target.model, ("target", "model"))
        self._read_files(self.spec.contexts, ("contexts",))
        if self.spec.query:
            self.spec.query = self._without_file(self.spec.query, ("query",))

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
        if isinstance(entry, str):
            entry = {entry: None}
        if not isinstance(entry, dict) or len(entry) != 1:
            fix = "Indent its options under its name, as in `- bleu: {threshold: 0.3}`."
            return self.problems.append(Problem("should be a name, or one name with its options.", fix, key=place))
        [(name, options)] = entry.items()
        if (kind := evaluator_types().get(name)) is None:
            fix = suggest(name, sorted(evaluator_types()))
            return self.problems.append(Problem(f"there is no evaluator {name!r}.", fix, key=place))
        place = (*place, name)
        try:
            evaluator = kind.model_validate({} if options is None else options)
            models = evaluator.choose_models(self.spec)
        except ValidationError as error:
            return self.problems.extend(problems_in(error, kind.model_fields, place))
        except ValueError as error:
            return self.problems.append(Problem(str(error), key=place))
        taken = {key for other in self.evaluators for key in (other.key, *(info.key for info in other.metrics()))}
        if repeated := taken & {evaluator.key, *(info.key for info in evaluator.metrics())}:
            fix = "Give one of them its own `key`."
            return self.problems.append(Problem(f"two evaluators give {min(repeated)!r}.", fix, key=place))
        for model in models:
            self._use_model(model, ("judge",) if model == self.spec.judge else place)
        self._read_files(evaluator.contexts, (*place, "contexts"))
        self.evaluators.append(evaluator)
        self.places[evaluator.key], self._models[evaluator.key] = place, models
        return None

    def _use_model(self, name: str, place: KeyPath) -> None:
        """A name that is not under `models` is a model's own, unless it looks like a slip."""
        models = self.spec.models
        if name not in models:
            aliases = [alias for alias, model in models.items() if alias != model.model]
            if close := difflib.get_close_matches(name, aliases, n=1, cutoff=0.8):
                self.problems.append(Problem(f"there is no model {name!r}.", f"Did you mean {close[0]!r}?", key=place))
            models[name] = ModelSpec(model=name)
        if models[name].base_url is None and (address := os.environ.get("OPENAI_BASE_URL")):
            try:  # recorded, so that every worker and every resume reach the same endpoint
                models[name].base_url = ModelSpec(model=name, base_url=address).base_url
            except ValidationError as error:
                self.problems += [Problem(p.what, where="OPENAI_BASE_URL") for p in problems_in(error, ())]

    def _read_files(self, sources: dict[str, SourceSpec], place: KeyPath) -> None:
        for name, source in sources.items():
            sources[name] = self._without_file(source, (*place, name))

    def _without_file(self, source: SourceSpec, place: KeyPath) -> SourceSpec:
        if source.file is None:
            return source
        path = self.folder / source.file
        try:
            if path.stat().st_size <= MAX_ROW_BYTES:
                return SourceSpec(value=path.read_text(encoding="utf-8-sig"))
            cause = f"it is larger than {MAX_ROW_BYTES >> 20} MiB"
        except OSError as error:
            cause = str(error.strerror)
        except UnicodeError:
            cause = "it is not UTF-8"
        self.problems.append(Problem(f"cannot read {path} ({cause}).", key=place))
        return source


def check_budget(plan: Plan) -> None:
    unpriced = [name for name in dict.fromkeys(plan.model_calls()) if prices.cost(plan.spec.models[name], 1, 1) is None]
    fix = "Give it `price: {input: ..., output: ...}` under `models`, in USD per million tokens."
    if unpriced:
        raise Refused(*(Problem(f"the model {name!r} has no known price.", fix, key=("budget",)) for name in unpriced))
