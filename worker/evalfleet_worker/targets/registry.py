"""Chooses the class of an experiment's target."""

from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import AnswerSource, PairedAnswers, StoredAnswers
from evalfleet_worker.targets.base import ConfiguredTarget, LiveTarget, Target
from evalfleet_worker.targets.function import FunctionTarget
from evalfleet_worker.targets.http import HttpTarget
from evalfleet_worker.targets.model import ModelTarget
from evalfleet_worker.targets.recorded import ColumnTarget, PairedTarget, StoredTarget
from evalfleet_worker.targets.simulated import SimulatedConversation

_BY_KIND: dict[str, type[ConfiguredTarget]] = {
    "model": ModelTarget,
    "function": FunctionTarget,
    "http": HttpTarget,
    "column": ColumnTarget,
}


def configured_target(spec: ExperimentSpec) -> ConfiguredTarget:
    """Returns the target that the spec describes. A rescore's spec describes the one that gave its answers."""
    if spec.target is None:
        raise ValueError(f"{spec.name} has no target")
    target = _BY_KIND[spec.target.kind](spec.target, spec)
    return SimulatedConversation(target, spec) if spec.user and isinstance(target, LiveTarget) else target


def target_of(spec: ExperimentSpec, answers: AnswerSource) -> Target:
    """Returns what gives the experiment's items their answers."""
    if isinstance(answers, StoredAnswers):
        return StoredTarget()
    if isinstance(answers, PairedAnswers):
        return PairedTarget()
    return configured_target(spec)
