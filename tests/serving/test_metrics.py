from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from evalfleet_collector.web.monitoring import Monitor
from support.processes import free_port

NAME = 'a "quoted" \\ name'


def scrape(project, redis_url=None):
    with project.store() as db:
        families = text_string_to_metric_families(generate_latest(Monitor(db, redis_url, list)).decode())
    samples = [sample for family in families for sample in family.samples]

    def values(metric, /, **labels):
        named = [sample for sample in samples if sample.name == f"evalfleet_{metric}"]
        return [sample.value for sample in named if labels.items() <= sample.labels.items()]

    return values


def test_metrics_show_work_spend_and_the_latest_whole_runs_scores(any_store, project, provider):
    provider.reply = lambda _: "a"
    rows = [{"query": f"q{n}", "reference": reference} for n, reference in enumerate("abbb")]
    keys = {"target": {"model": "writer"}, "evaluators": ["exact_match"]}
    priced = {"writer": {"model": "writer", "price": {"input": 1000, "output": 2000}}}
    project.run(rows, "--id", "whole", models=priced, gate=[{"metric": "exact_match", "mean": 0.5}], **keys)
    project.run(rows, "--set", f"name='{NAME}'", "--limit", 1, **keys)
    project.run(rows, "--detach", name="later", **keys)
    values = scrape(project)
    assert values("items_outstanding", name="later") == values("items_done_total", experiment="whole") == [4]
    assert values("input_tokens_total", name="trial", role="target") == [40]
    assert values("calls_total", name=NAME) == [1]
    assert values("cost_usd_total") == [0.08]
    assert values("latest_mean", metric="exact_match") == [0.25]
    assert (values("latest_verdict", verdict="fail"), values("latest_verdict", verdict="pass")) == ([1], [0])


def test_a_lost_redis_is_a_metric_and_not_a_failed_scrape(project):
    values = scrape(project, f"redis://127.0.0.1:{free_port()}")
    assert (values("redis_up"), values("workers"), values("store_up")) == ([0], [], [1])
