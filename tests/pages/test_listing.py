"""The list of experiments and the fleet, and the names that lead to an experiment."""

from urllib.parse import quote

from playwright.sync_api import expect

from decisions.recorded import matches, run_matches, run_scores
from evalfleet_collector.analysis.summary import summarize
from evalfleet_collector.store import experiments
from evalfleet_collector.web import pages
from release.serving import start_serving


def test_the_list_gives_every_score_and_the_true_state_without_reading_any_item(
    project, any_store, site, page, monkeypatch
):
    run_scores(project, [{"a": 0.25, "b": True}] * 2, "--id", "fine")
    run_scores(project, [{"a": 1.0}, "error"], "--id", "shaky")
    run_scores(project, ["error"] * 2, "--id", "broken", max_errors=1)
    run_matches(project, "+", "--id", "waiting", "--detach")
    monkeypatch.delattr(summarize, "compute_summary")
    page.goto(site())
    expect(page.locator("[data-label=Status]")).to_have_text(
        ["queued", "✕ all errored", "✕ too many errors", "completed"]
    )
    scores = ["", "! given not scored", "! a 1.000 (1/2 scored)", "a 0.250b 1.000"]
    expect(page.locator("[data-label=Scores]")).to_have_text(scores)

    lines = [line.split() for line in project.cli("list").stdout.splitlines()[2:]]
    assert [line[3] for line in lines] == ["queued", *["completed"] * 3]  # which a script may be waiting for
    assert [line[6] for line in lines[1:3]] == ["errored"] * 2
    assert lines[3][-4:] == ["0.250", "a", "b", "1.000"]
    _, _, shaky, fine = project.cli("list", "--json").json
    assert (shaky["status"], shaky["state"], shaky["scores"][0]["errored"]) == ("completed", "errored", 1)
    assert [(score["metric"], score["value"]) for score in fine["scores"]] == [("a", 0.25), ("b", 1)]


def test_ticks_are_kept_across_pages_and_can_be_seen_and_cleared(project, site, page, monkeypatch):
    for n in range(4):
        run_matches(project, "+", "--id", f"run{n}", "--detach")
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    address, bar = site(), page.get_by_role("group", name="Ticked experiments")
    page.goto(address)
    page.get_by_label("Compare run3").check()
    page.get_by_label("Compare run2").check()
    page.goto(f"{address}/?page=9")
    expect(page.get_by_text("Page 2 of 2")).to_be_visible()
    page.get_by_label("Compare run0").check()
    expect(bar.locator(".chip")).to_contain_text(["run3", "run2", "run0"])
    expect(bar).to_contain_text("3 ticked, of at most 2")
    expect(bar.get_by_role("button", name="Rank 3")).to_be_disabled()
    bar.get_by_label("Untick run2").click()
    bar.get_by_role("button", name="Compare").click()
    expect(page.locator(".facts")).to_contain_text("Base run0Candidate run3")

    page.go_back()
    expect(page.get_by_label("Compare run0")).not_to_be_checked()
    page.get_by_label("Compare run1").check()
    expect(bar.locator(".chip")).to_have_text(["run1 ✕"])
    bar.get_by_role("button", name="Clear").click()
    page.get_by_role("link", name="Previous").click()
    expect(bar.get_by_role("button", name="Compare")).to_be_disabled()
    expect(page.locator("input:checked")).to_have_count(0)


def test_without_redis_the_fleet_says_what_is_unknown_and_still_lists_every_paused_run(project, start_redis, page):
    run_matches(project, "+", "--id", "m", "--detach", matrix={"max_errors": [n / 100 for n in range(12)]})
    with project.store() as db:
        assert [experiments.change(db, each, status="paused") for each in experiments.recent(db)] == [True] * 12
    redis = start_redis(password="hunter2")
    _, port = start_serving(project, "--redis", redis.url)
    page.goto(f"http://127.0.0.1:{port}/fleet")
    paused, content = page.get_by_role("row").filter(has_text="paused"), page.locator("#content")
    expect(paused).to_have_count(12)
    expect(content).to_contain_text("No worker is alive")

    redis.process.kill()
    expect(content).to_contain_text("The workers and the quotas are unknown")
    expect(content).not_to_contain_text("No worker is alive")
    expect(paused).to_have_count(12)
    assert page.request.get(f"http://127.0.0.1:{port}/api/fleet").status == 503
    readable, as_json = (project.cli("status", "--redis", redis.url, *flags) for flags in ([], ["--json"]))
    assert (readable.code, readable.stdout.count("paused"), "are unknown" in readable.stdout) == (2, 12, True)
    assert (as_json.code, len(as_json.json["experiments"]), as_json.json["workers"]) == (2, 12, None)
    assert "Cannot use Redis" in as_json.json["redis_error"]
    assert "hunter2" not in page.content() + readable.stdout + readable.stderr + as_json.stdout

    redis.start()
    expect(content).to_contain_text("No worker is alive")


def test_any_name_leads_to_its_experiment(project, site, page):
    names = ["team", "team/bot", "team/rows", "a/b/c/d/e/f", "why? #1 100%", "a%2Fb", "v1.2/../x", "模型/甲", "/edge/"]
    file = project.experiment(matches("+", topic=["t"]), evaluators=["exact_match"])
    for n, name in enumerate(names):
        assert project.cli("run", file, "--id", f"run{n}", "--set", f"name='{name}'").code == 0
    address = site()
    for n, name in enumerate(names):
        path = f"/experiments/{quote(name, safe='')}"
        assert page.request.get(f"{address}/api{path}").json()["id"] == f"run{n}"
        assert page.request.get(f"{address}/api{path}/rows").json()["total"] == 1
        assert page.request.get(f"{address}/api{path}/slices?by=topic").json()["column"] == "topic"
        for tail in ("", "/rows", "/rows/0"):
            assert f">run{n}<" in page.request.get(address + path + tail).text(), (name, tail)

    page.goto(f"{address}/experiments/team/bot/rows/0")  # as a person types it
    expect(page.get_by_role("heading", level=1)).to_have_text("team/bot")
    page.goto(f"{address}/experiments/{quote(names[4])}")
    for tab in ("Trends", "History"):
        page.locator("main").get_by_role("link", name=tab).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(names[4])
    assert page.request.get(f"{address}/experiments/team/").url == f"{address}/experiments/team"
    assert "There is no experiment 'team/bit'" in page.request.get(f"{address}/api/experiments/team/bit").text()
