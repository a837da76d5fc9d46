"""Finds what differs between two experiments besides their scores: the dataset, the target, a judge, a rubric."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from evalfleet_collector.analysis.comparison.edits import edits_of
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.summary.judges import judges_of
from evalfleet_collector.analysis.summary.values import is_open
from evalfleet_collector.formatting import counted
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.rows import commonest_models, examples_at, samples_of_step
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.contexts import ANY_CONTEXT, hidden_contexts
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_shared.spec.plan import Plan, Provenance

_CHANGES_ANSWERS = {"model", "base_url", "api", "params"}  # of a model's keys
_CHANGES_NOTHING = ("timeout", "rpm", "max_in_flight", "quota")
_MAX_VALUE_LENGTH = 2000

Part = Literal["dataset", "target", "judge", "evaluator", "contexts", "repetitions", "code"]


class _Setting(NamedTuple):
    part: Part
    what: str
    step: str | None = None


_Settings = dict[_Setting, Any]


class SetupChange(BaseModel):
    """Something besides the scores that differs between the two."""

    part: Part
    what: str  # such as "target.prompt" or "tone.criteria"
    base: str | None = None
    candidate: str | None = None
    step: str | None = Field(default=None, exclude=True)  # the evaluator whose setting it is


def setup_changes(pairing: Pairing) -> list[SetupChange]:
    base, candidate = pairing.base, pairing.candidate
    changes = _setting_changes(pairing.db, base, candidate)
    return [*_dataset_changes(pairing), *changes, *_code_changes(base.plan, candidate.plan)]


def scoring_changes(pairing: Pairing, step: str) -> list[str]:
    """Names the settings that differ in how an evaluator scored. `edits_of` finds what differs in the rows."""
    return [change.what for change in _scoring_changes(pairing, step)]


def scoring_differences(pairing: Pairing, step: str) -> list[str]:
    """Returns the same for a sentence. The model that really judged is no setting, so it is told in words."""
    return [
        f"the model that judged ({change.base} there, {change.candidate} here)"
        if change.what == f"{step} judged by"
        else change.what
        for change in _scoring_changes(pairing, step)
    ]


def _scoring_changes(pairing: Pairing, step: str) -> list[SetupChange]:
    db, sides = pairing.db, (pairing.base, pairing.candidate)
    changes = _setting_changes(db, *sides)
    found = [change for change in changes if change.step == step]
    if of_contexts := [change for change in changes if change.part == "contexts"]:
        prefixes = tuple(f"contexts.{name}." for side in sides for name in _answer_keys(db, side, step))
        found += [change for change in of_contexts if change.what.startswith(prefixes)]
    return found


def _answer_keys(db: Database, experiment: Experiment, step: str) -> Iterator[str]:
    """Yields the sources, by name, that told the evaluator what is right and whose values are not in the rows."""
    plan, samples = experiment.plan, samples_of_step(db, experiment, step).values()
    is_function = any(each.key == step and is_open(each) for each in plan.steps)  # which does not say what it read
    in_rows = {name for example in examples_at(db, experiment, [0]) for name in example.contexts}
    for name in hidden_contexts(plan.spec.evaluators):
        if name not in in_rows and any(sample and name in sample.context for sample in samples):
            yield name if name in plan.spec.contexts else ANY_CONTEXT
        elif is_function and name in plan.spec.contexts and not plan.spec.contexts[name].from_row:
            yield name


def _setting_changes(db: Database, base: Experiment, candidate: Experiment) -> list[SetupChange]:
    """Returns the changes to all but the dataset and the code."""
    shared = {step.key for step in base.plan.steps} & {step.key for step in candidate.plan.steps}
    before, after = (_settings(side.plan, shared) | _answering_models(db, side) for side in (base, candidate))
    changes = [
        SetupChange(**setting._asdict(), base=_text(before.get(setting)), candidate=_text(after.get(setting)))
        for setting in before | after
        if before.get(setting) != after.get(setting)
    ]
    listed = {(change.step, change.base, change.candidate) for change in changes}
    judges = _judge_changes(db, base, candidate)
    return changes + [each for each in judges if (each.step, each.base, each.candidate) not in listed]


def _text(value: object) -> str | None:
    return None if value is None else shorten(as_text(value), _MAX_VALUE_LENGTH)


def _settings(plan: Plan, steps: set[str]) -> _Settings:
    spec = plan.spec

    def settings_of(model: ModelSpec) -> dict[str, Any]:
        return model.model_dump(mode="json", include=_CHANGES_ANSWERS, exclude_defaults=True)

    keys = spec.model_dump(mode="json", include={"target", "user", "query", "contexts", "split"}, exclude_defaults=True)
    target = keys.pop("target", {}) | (settings_of(spec.target_model) if spec.target_model else {})
    if spec.user_model:
        keys["user"] |= settings_of(spec.user_model)
    sections: _Settings = {
        _Setting("target", "target"): target,
        **{_Setting("contexts", name): section for name, section in keys.items()},
        _Setting("repetitions", "repetitions"): spec.repetitions,
    }
    for step in (step for step in plan.steps if step.key in steps):
        options = {name: value for name, value in step.options.items() if name not in ("key", "judge", "embedder")}
        identity = {"evaluator": step.evaluator, "version": step.version}
        sections[_Setting("evaluator", step.key, step.key)] = identity | options
        for number, name in enumerate(dict.fromkeys(step.models), 1):
            judge = "judge" if number == 1 else f"judge{number}"
            sections[_Setting("judge", f"{step.key}.{judge}", step.key)] = settings_of(spec.models[name])
    return {
        setting._replace(what=path): value
        for setting, section in sections.items()
        for path, value in _leaves(setting.what, section)
    }


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield path, value
        return
    for name, inner in value.items():
        if name not in _CHANGES_NOTHING:
            yield from _leaves(f"{path}.{name}", inner)


def _answering_models(db: Database, experiment: Experiment) -> _Settings:
    """A provider can change the model behind a name."""
    names = json.loads(experiment.summary).get("models", ()) if experiment.summary else commonest_models(db, experiment)
    return {_Setting("target", "answered by"): ", ".join(sorted(names)) or None}


def _judge_changes(db: Database, base: Experiment, candidate: Experiment) -> Iterator[SetupChange]:
    """Yields the evaluators for which another model really answered."""
    before, after = (judges_of(db, side) for side in (base, candidate))
    for step in (step for step in after if step in before):
        old, new = (", ".join(sorted(side[step].models)) for side in (before, after))
        if old and new and old != new:
            yield SetupChange(part="judge", what=f"{step} judged by", base=old, candidate=new, step=step)


def _code_changes(base: Plan, candidate: Plan) -> Iterator[SetupChange]:
    """What one side did not record is not known to differ."""
    before, after = (plan.provenance or Provenance() for plan in (base, candidate))
    for what, old, new in (("commit", before.commit, after.commit), ("code", before.code_digest, after.code_digest)):
        if old and new and old != new:
            yield SetupChange(part="code", what=what, base=old, candidate=new)


def _dataset_changes(pairing: Pairing) -> list[SetupChange]:
    base, candidate = pairing.base, pairing.candidate
    if base.dataset_digest and base.dataset_digest == candidate.dataset_digest:
        return []
    changes = []
    before, after = (_dataset(side) for side in (base, candidate))
    if before != after or len(pairing.in_base) < base.example_count:
        changes.append(SetupChange(part="dataset", what="dataset", base=before, candidate=after))
    if (edits := edits_of(pairing)).count:
        changes.append(SetupChange(part="dataset", what=str(edits)))
    return changes


def _dataset(experiment: Experiment) -> str:
    dataset = experiment.plan.spec.dataset
    size = counted(experiment.example_count, "example")
    return f"{origin} ({size})" if (origin := dataset.path or dataset.name) else size
