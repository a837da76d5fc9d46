"""What a metric asks of an answer, and whether people can be asked the same."""

from dataclasses import dataclass

from evalfleet_collector.store import labels, rows
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import digest
from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.spec.plan import Step


@dataclass(frozen=True)
class Question:
    """A metric of an experiment, which passes or fails its answers."""

    experiment: Experiment
    info: MetricInfo
    step: Step

    @property
    def key(self) -> str:
        return self.info.key

    @property
    def digest(self) -> str:
        """Changes with what is asked and which labels pass, and not with the judge or its threshold."""
        asked = (self.step.options.get(name) for name in ("criteria", "path"))
        passing = sorted(self.info.passing_labels or ())
        return digest(self.step.evaluator, *asked, self.info.higher_is_better, *passing)


def find_question(db: Database, experiment: Experiment, key: str) -> Question | None:
    """Returns None unless the metric has passed or failed an answer."""
    planned = experiment.plan.metrics.get(key)
    if experiment.kind == "pairwise" or not (verdict := labels.first_verdict(db, experiment, key)):
        return None
    step_key, result = verdict
    info = planned or MetricInfo(key=key, kind="unknown")
    if info.kind == "unknown":  # a user's function says these with each result
        kind = "boolean" if isinstance(result.value, bool) else "label" if isinstance(result.value, str) else "number"
        changes = {"kind": kind, "threshold": result.threshold, "higher_is_better": result.higher_is_better}
        info = info.model_copy(update=changes)
    return Question(experiment, info, next(step for step in experiment.plan.steps if step.key == step_key))


def _keys(db: Database, experiment: Experiment) -> list[str]:
    return list(dict.fromkeys([*experiment.plan.metrics, *rows.metric_keys(db, experiment)]))


def questions_of(db: Database, experiment: Experiment) -> list[Question]:
    """Returns the metrics that people can label. Raises Refused for a comparison, or an unfinished experiment."""
    _check(experiment)
    return [question for key in _keys(db, experiment) if (question := find_question(db, experiment, key))]


def _check(experiment: Experiment) -> None:
    name = experiment.id
    if experiment.kind == "pairwise":
        fix = "Label one of the experiments that it compares."
        raise Refused(Problem(f"{name} is a comparison, and a label is a pass or a fail of one answer.", fix))
    if experiment.status != "completed":
        is_active = experiment.leased or experiment.status == "queued"
        fix = "Let it finish first." if is_active else f"Finish it first, with `evalfleet resume {name}`."
        raise Refused(Problem(f"{name} is unfinished, so a sample of it would miss some of its answers.", fix))


def question_of(db: Database, experiment: Experiment, key: str) -> Question:
    """Raises Refused, with the reason, if people cannot label this metric of this experiment."""
    _check(experiment)
    if question := find_question(db, experiment, key):
        return question
    name, keys = experiment.id, _keys(db, experiment)
    if key not in keys:
        raise Refused(Problem(f"{name} has no metric {key!r}.", suggest(key, keys)))
    results = rows.first_results(db, experiment, key, 100)
    if results and all(result.outcome == "errored" for result in results):
        raise Refused(Problem(f"{key!r} errored, and gave no verdict to check.", f"See `evalfleet show {name}`."))
    fix = "Give its evaluator a `threshold` (or `passing` labels), and apply that with `evalfleet rescore`."
    raise Refused(Problem(f"{key!r} neither passes nor fails any answer of {name}.", fix))
