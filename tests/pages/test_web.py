"""The pages' routes and the JSON API."""

import re
import threading

import pytest

from evalfleet_collector.web import reader, row_pages
from evalfleet_collector.web.cache import Cache, Pending
from support.processes import wait_until

CHECKS = """
    def length(outputs):
        if outputs["output"] == "boom":
            raise ValueError("cannot measure <b>this</b>")
        return len(outputs["output"])
"""


def ids_on(page):
    return re.findall(r'<code title="(\w+)"', page.text)


def test_every_page_shows_users_text_as_text_and_the_api_agrees_with_the_commands(
    project, two_nights, client_for, hostile
):
    client = client_for()
    for path, query in {
        "/": {"name": hostile},
        "/experiments/new": {"by": hostile},
        "/experiments/new/rows": {"q": hostile},
        "/experiments/new/rows/4": {},
        "/compare": {"base": "old", "candidate": "new"},
        "/trends": {"name": hostile},
    }.items():
        page = client.get(path, params=query)
        assert page.status_code == 200
        assert "&lt;script&gt;alert(1)" in page.text
        assert (page.text.count("<script"), page.text.count("<img")) == (1, 0)

    assert client.get("/api/experiments/trial").json() == project.cli("show", "new", "--json").json
    [compared] = project.cli("compare", "old", "new", "--json", "--regressions", 5).json["comparisons"]
    assert client.get("/api/compare?base=old&candidate=new").json() == compared
    assert client.get("/api/experiments/new/rows?offset=11").json()["rows"] == [{"item": 11, **project.export()[11]}]
    assert [entry["id"] for entry in client.get("/api/experiments?limit=1&offset=1").json()["experiments"]] == ["old"]
    assert len(client.get("/api/experiments/new/slices", params={"by": hostile}).json()["slices"]) == 2
    paths = client.get("/openapi.json").json()["paths"]
    assert {(path[:5], *methods) for path, methods in paths.items()} == {("/api/", "get")}

    assert project.cli("run", "trial.yaml", "--limit", 2).code in (0, 1)
    points = client.get("/api/trends?name=trial").json()["metrics"]["exact_match"]["points"]
    assert [(point["id"], round(point["mean"] * 12), point["failed"], point["new_dataset"]) for point in points] == [
        ("old", 11, False, False),
        ("new", 4, True, True),
    ]
    assert re.search(r"latest 0\.333 \[.+\], 12/12 scored", client.get("/trends").text)

    for path, (status, says) in {
        "/experiments/trail": (404, "Did you mean"),
        "/experiments/new/rows/12": (404, "has no item 12"),
        "/experiments/new/rows?page=0": (422, "page: "),
        "/experiments/new/rows?page=9999": (200, "12 of 12 items"),
        "/experiments/new/rows?metric=exact": (400, "has no metric"),
        "/experiments/new/rows?q=nowhere": (200, "System prompts are not searched"),
        "/trends?name=nothing": (200, "No evaluation of this name"),
        "/experiments/new?by=nothing": (400, "has no column"),
        "/compare?id=old": (400, "Tick two or more"),
        "/compare?base=old&candidate=old": (200, "Every score that both experiments have is the same"),
        "/api/experiments/%00": (404, '{"detail":"There is no experiment'),
        f"/api/experiments?offset={2**70}": (422, "offset"),
    }.items():
        reply = client.get(path)
        assert (reply.status_code, says in reply.text) == (status, True), path


def test_rows_are_filtered_ordered_and_paged_on_either_database(project, any_store, client_for, monkeypatch):
    project.write("checks.py", CHECKS)
    said = {"a": "yes", "b": '100% "No"\nthanks', "c": "boom", "d": "好", "e": "the answer\0"}
    rows = [{"id": id, "query": "ask", "reference": "yes", "said": text} for id, text in said.items()]
    length = {"path": "checks:length", "metrics": {"length": {"higher_is_better": False}}}
    project.run(rows, repetitions=2, evaluators=["exact_match", {"function": length}])
    client = client_for()

    def found(**query):
        reply = client.get("/api/experiments/trial/rows", params=query).json()
        assert reply["total"] == len(reply["rows"])
        return "".join(row["example_id"] for row in reply["rows"] if row["repetition"] == 1)

    assert [found(outcome=outcome) for outcome in ("", "passed", "failed", "errored")] == ["abcde", "a", "bcde", "c"]
    assert found(metric="length") == "beadc"
    assert found(metric="exact_match", outcome="failed", q="THANKS") == "b"
    searches = {'"no"': "b", "%": "b", "y_s": "", "好": "d", "answer": "e", "query": "", "\0": "e", "ask": "abcde"}
    assert {text: found(q=text) for text in searches} == searches

    monkeypatch.setattr(row_pages, "PAGE_SIZE", 3)
    second = client.get("/experiments/trial/rows?outcome=failed&page=2")
    assert ids_on(second) == ["c", "d", "d"]
    assert 'href="/experiments/trial-' in second.text
    assert "/rows?outcome=failed&amp;page=3" in second.text
    overview = client.get("/experiments/trial").text
    assert "cannot measure &lt;b&gt;" in overview
    assert "<title>0: 8 items, 8 failed</title>" in overview
    assert "8/10" in overview


def test_a_large_comparison_answers_at_once_and_is_computed_once(two_nights, client_for, monkeypatch):
    client, go_on, calls, compare = client_for(), threading.Event(), [], reader.compare

    def slow_compare(*arguments):
        calls.append(go_on.wait(60))
        return compare(*arguments)

    monkeypatch.setattr(reader, "LARGE", 12)
    monkeypatch.setattr(reader, "compare", slow_compare)
    address = "/compare?base=old&candidate=new"
    waiting = client.get(address)
    go_on.set()
    assert (waiting.status_code, '<div id="content" data-live>' in waiting.text) == (202, True)
    wait_until(lambda: client.get(address).status_code == 200)
    assert ids_on(client.get(f"{address}&outcome=improved")) == ["q8"]
    assert calls == [True]


def test_cached_figures_follow_their_source_and_a_failure_is_not_cached():
    cache, go_on = Cache(), threading.Event()
    with pytest.raises(ZeroDivisionError):
        cache.get("key", 1, lambda: 1 / 0)
    assert [cache.get("key", version, lambda n=n: n) for n, version in enumerate([1, 1, 2])] == [0, 0, 2]
    assert cache.get("key", 3, lambda: go_on.wait(60), changing=True, timeout=0) == 2
    with pytest.raises(Pending):
        cache.get("key", 4, lambda: go_on.wait(60), timeout=0)
    go_on.set()


def test_a_failure_that_outlasts_its_caller_is_raised_to_the_next():
    cache, go_on = Cache(), threading.Event()
    with pytest.raises(Pending):
        cache.get("key", 1, lambda: go_on.wait(60) / 0, timeout=0)
    go_on.set()
    wait_until(lambda: all(thread.name != "evalfleet-figures" for thread in threading.enumerate()))
    with pytest.raises(ZeroDivisionError):
        cache.get("key", 1, lambda: "again")


def test_the_fleet_page_shows_workers_and_quotas_and_says_when_redis_is_gone(
    project, provider, redis_server, client_for
):
    assert "No experiments yet" in client_for().get("/").text
    assert "There is no fleet" in client_for().get("/fleet").text
    client = client_for(redis_url=redis_server.url)
    assert "No worker is alive" in client.get("/fleet").text
    project.workers(redis_server, "--concurrency", 7)
    keys = {"models": {"writer": {"model": "writer", "rpm": 4321}}, "target": {"model": "writer"}}
    assert (
        project.run(
            [{"query": "q", "reference": "a"}], "--redis", redis_server.url, evaluators=["exact_match"], **keys
        ).code
        == 0
    )
    page = client.get("/fleet").text
    assert "in 7 slots" in page
    assert "4,321" in page
    assert re.search(r"Cost</dt><dd[^>]*>unknown", client.get("/experiments/trial").text)
    redis_server.process.kill()
    assert "Redis cannot be reached" in client.get("/fleet").text
