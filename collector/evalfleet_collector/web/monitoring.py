"""Prometheus metrics, read from the store and Redis at each scrape, so that every copy of `serve` agrees."""

from collections.abc import Callable, Iterable
from typing import get_args

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from evalfleet_collector.analysis.summary.models import Verdict
from evalfleet_collector.analysis.summary.summarize import summary_of
from evalfleet_collector.store import history, outbox, rejudgings, rows, schedules
from evalfleet_collector.store.database import Database, StoreUnavailable
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.fleet.backend import RedisUnavailable
from evalfleet_shared.fleet.connection import client_for, observe

MAX_NAMES = 100

# A name that ends in _total is a counter; the others are gauges.
HELP_TEXTS = {
    "store_up": "Whether the store answered.",
    "items_outstanding": "Items that an unfinished experiment still lacks.",
    "items_done_total": "Items done.",
    "items_errored": "Items with a step that could not be measured.",
    "experiment_status": "1 for the experiment's status.",
    "calls_total": "Calls that were answered.",
    "retries_total": "Calls that were tried again.",
    "throttled_total": "Calls that the provider refused for their rate.",
    "quota_wait_seconds_total": "Time that calls spent waiting for quota.",
    "input_tokens_total": "Input tokens.",
    "output_tokens_total": "Output tokens.",
    "cost_usd_total": "Cost. Absent where any call's cost is unknown.",
    "latest_finished_timestamp_seconds": "When a name's latest full run was completed.",
    "latest_verdict": "1 for that run's verdict, 0 for the others.",
    "latest_rules_skipped": "That run's gate rules that had no baseline, and so checked nothing.",
    "latest_mean": "That run's mean, over what was scored.",
    "latest_scored_ratio": "The share of its items that were scored.",
    "latest_pass_rate": "The share of all its items that passed.",
    "latest_corrected_pass_rate": "That share, corrected by people's labels. Absent without a random sample.",
    "schedule_failing": "Whether a schedule's latest slot could not start.",
    "notifications_failing": "Webhook messages that wait for another attempt.",
    "redis_up": "Whether Redis answered.",
    "workers": "Live workers.",
    "worker_slots": "Items that the workers can hold.",
    "worker_items": "Items that the workers hold.",
    "quota_calls_per_second": "A quota's recent rate.",
    "quota_in_flight": "A quota's calls in flight.",
}


class _Samples:
    def __init__(self) -> None:
        self.families: dict[str, Metric] = {}

    def add(self, name: str, value: float | None, /, **labels: str) -> None:
        """What is unknown is left out, never shown as 0."""
        if value is not None:
            stem = name.removesuffix("_total")
            family = Metric(f"evalfleet_{stem}", HELP_TEXTS[name], "gauge" if stem == name else "counter")
            self.families.setdefault(name, family).add_sample(f"evalfleet_{name}", labels, value)


class Monitor(Collector):
    """`scheduled` gives the names whose schedules this copy runs."""

    def __init__(self, db: Database, redis_url: str | None, scheduled: Callable[[], list[str]]) -> None:
        self._db, self._redis_url, self._scheduled = db, redis_url, scheduled

    def collect(self) -> Iterable[Metric]:
        samples = _Samples()
        try:
            self._add_store(samples)
            samples.add("store_up", 1)
        except StoreUnavailable:
            samples.add("store_up", 0)
        if self._redis_url:
            _add_fleet(samples, self._redis_url)
        return samples.families.values()

    def _add_store(self, samples: _Samples) -> None:
        for experiment in [*history.active_or_newest(self._db, MAX_NAMES), *rejudgings.running(self._db)]:
            self._add_progress(samples, experiment)
        for experiment in history.newest_full_evaluations(self._db, MAX_NAMES):
            self._add_scores(samples, experiment)
        for cursor in schedules.cursors(self._db, *self._scheduled()):
            samples.add("schedule_failing", cursor.failure is not None, name=cursor.name)
        samples.add("notifications_failing", outbox.count_failing(self._db))

    def _add_progress(self, samples: _Samples, experiment: Experiment) -> None:
        labels = {"name": experiment.name, "experiment": experiment.id}
        samples.add("experiment_status", 1, **labels, status=experiment.shown_status[0])
        outstanding = 0 if experiment.status == "cancelled" else experiment.total - experiment.done
        samples.add("items_outstanding", outstanding, **labels)
        samples.add("items_done_total", experiment.done, **labels)
        samples.add("items_errored", experiment.errored, **labels)
        for spend in rows.spend_of(self._db, experiment):
            spend_labels = {**labels, "role": spend.role, "model": spend.model}
            for counter in ("calls", "retries", "throttled", "input_tokens", "output_tokens"):
                samples.add(f"{counter}_total", getattr(spend, counter), **spend_labels)
            samples.add("quota_wait_seconds_total", spend.waited, **spend_labels)
            samples.add("cost_usd_total", None if spend.unpriced_calls else spend.cost, **spend_labels)

    def _add_scores(self, samples: _Samples, experiment: Experiment) -> None:
        name = experiment.name
        samples.add("latest_finished_timestamp_seconds", experiment.finished_at, name=name)
        summary = summary_of(self._db, experiment)
        if summary.gate:
            for verdict in get_args(Verdict):
                samples.add("latest_verdict", verdict == summary.gate.verdict, name=name, verdict=verdict)
            samples.add(
                "latest_rules_skipped", sum(rule.verdict == "skipped" for rule in summary.gate.rules), name=name
            )
        for key, metric in summary.metrics.items():
            samples.add("latest_mean", metric.mean, name=name, metric=key)
            samples.add("latest_scored_ratio", metric.scored / experiment.total, name=name, metric=key)
            samples.add("latest_pass_rate", metric.pass_rate, name=name, metric=key)
            if metric.corrected:
                samples.add("latest_corrected_pass_rate", metric.corrected.pass_rate, name=name, metric=key)


def _add_fleet(samples: _Samples, redis_url: str) -> None:
    try:
        with client_for(redis_url) as client:
            view = observe(client)
    except RedisUnavailable:
        return samples.add("redis_up", 0)
    samples.add("workers", len(view.workers))
    samples.add("worker_slots", view.slots)
    samples.add("worker_items", sum(worker.held for worker in view.workers))
    for quota in view.quotas.values():
        samples.add("quota_calls_per_second", quota.recent, quota=quota.name)
        samples.add("quota_in_flight", quota.in_flight, quota=quota.name)
    return samples.add("redis_up", 1)
