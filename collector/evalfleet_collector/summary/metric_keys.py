"""An experiment's metrics: those that its plan declares, and those that users' functions turned out to give."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.tables import scores
from evalfleet_shared.metrics import MetricInfo, MetricResult
from evalfleet_shared.plan import Step


@dataclass(frozen=True)
class Metric:
    info: MetricInfo  # of kind "unknown" where a user's function gives it
    step: str
    sample: MetricResult | None = None  # of a user's function: the first result with a value

    @property
    def key(self) -> str:
        return self.info.key


def is_open(step: Step) -> bool:
    """Whether its keys are known only once it has run."""
    return not step.metrics or any(info.kind == "unknown" for info in step.metrics)


def metrics_of(db: Database, experiment: Experiment) -> dict[str, Metric]:
    """In the order of the evaluators."""
    declared = {info.key: step.key for step in experiment.plan.steps if not is_open(step) for info in step.metrics}
    found: dict[str, Metric] = {}
    with db.reading() as connection:
        for step in experiment.plan.steps:
            known = [Metric(info, step.key) for info in step.metrics]
            for metric in _given_by(connection, experiment, step) if is_open(step) else known:
                if declared.get(metric.key, step.key) == step.key:
                    found.setdefault(metric.key, metric)
    return found


def _given_by(connection: Connection, experiment: Experiment, step: Step) -> list[Metric]:
    own = (scores.c.experiment == experiment.pk, scores.c.step == step.key)
    first = func.coalesce(
        func.min(scores.c.item).filter(scores.c.value.is_not(None)),
        func.min(scores.c.item).filter(scores.c.outcome != "errored"),
    )
    firsts = dict(sorted(connection.execute(select(scores.c.key, first).where(*own).group_by(scores.c.key)).all()))
    infos = {info.key: info for info in step.metrics}
    keys = list(dict.fromkeys([*infos, *firsts]))
    if firsts.get(step.key) is None:  # the step's own key then holds only the errors of the whole step
        keys = [key for key in keys if key != step.key] or [step.key]
    metrics = []
    for key in keys:
        info, sample = infos.get(key) or MetricInfo(key=key, kind="unknown"), None
        if firsts.get(key) is not None:
            data = select(scores.c.data).where(*own, scores.c.key == key, scores.c.item == firsts[key])
            sample = MetricResult.model_validate_json(connection.execute(data).scalar_one())
            info = info.model_copy(update={"higher_is_better": sample.higher_is_better, "threshold": sample.threshold})
        metrics.append(Metric(info, step.key, sample))
    return metrics
