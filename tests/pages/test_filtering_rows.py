"""Filters of rows: by a pending outcome, by a slice, and across the browser's history."""

import json
import re
import threading

from playwright.sync_api import expect

from evalfleet_collector.store import experiments
from evalfleet_collector.store.search import RowFilter, count_items
from pages.rows_views import both_views, listed
from support.processes import wait_until

LONG = "x" * 400
COLUMN = "a=b <i>%41\n!"
CELLS = [
    "</script>'\"",
    "TRUE",
    "true",
    "a&b=c#d+%20",
    "two\nlines\0",
    " padded ",
    f"{LONG}1",
    f"{LONG}2",
    "(none)",
    "",
]


def pause_half_scored(project, provider, rows):
    """Only the first row's judge answers before the run is killed."""
    ended, verdict = threading.Event(), json.dumps({"reasoning": "Fine.", "score": 5})
    provider.reply = lambda request: ("the-first" in request.text or ended.wait(120)) and verdict
    running = project.start("run", project.experiment(rows, judge="grader", evaluators=["exact_match", "relevance"]))
    wait_until(project.done)
    with project.store() as db:
        wait_until(lambda: count_items(db, project.stored(), RowFilter(metric="exact_match")) == len(rows))
        running.kill()
        experiments.change(db, project.stored(), lease_until=0)
    ended.set()


def test_a_half_scored_row_is_pending_and_never_passed(project, provider, site, page):
    rows = [{"id": "first", "query": "the-first", "said": "a"}, {"id": "wrong", "query": "q", "said": "b"}]
    rows += [{"id": f"half{n}", "query": f"q{n}", "said": "a"} for n in range(2)]
    pause_half_scored(project, provider, [row | {"reference": "a"} for row in rows])
    pending = sorted(row["id"] for row in rows[1:])
    expected = {"passed": ["first"], "failed": ["wrong"], "errored": [], "pending": pending}
    assert {outcome: listed(project, "--outcome", outcome) for outcome in expected} == expected
    assert "not scored yet as not passed" in project.cli("show", "trial").stdout
    assert "half0 · pending" in project.cli("rows", "trial").stdout
    for view in both_views(project, site, page):
        assert view.row("half0").locator("summary .chip").all_inner_texts() == ["pending", "✓ exact_match true"]
        expect(view.open("half0").locator(".score").last).to_have_text("relevance pending")
        assert {outcome: sorted(view.filter(outcome=outcome)) for outcome in expected} == expected
        expect(view.section.locator("output")).to_contain_text("3 of 4")
        assert sorted(view.filter(metric="relevance")) == pending
        assert view.filter(metric="exact_match") == []


def test_answers_are_listed_as_they_come_though_no_item_is_done(project, provider, client_for):
    may_answer, may_judge = threading.Event(), threading.Event()
    verdict = json.dumps({"reasoning": "Fine.", "score": 5})
    replies = {"m": lambda: may_answer.wait(120) and "a", "grader": lambda: may_judge.wait(120) and verdict}
    provider.reply = lambda request: replies[request.body["model"]]()
    file = project.experiment([{"query": "q"}], target={"model": "m"}, judge="grader", evaluators=["relevance"])
    running = project.start("run", file)
    try:
        wait_until(lambda: provider.requests)
        client = client_for()
        assert "No item has been run" in client.get("/experiments/trial/rows").text
        may_answer.set()
        with project.store() as db:
            wait_until(lambda: count_items(db, project.stored(), RowFilter()))
        assert "1 of 1 item" in client.get("/experiments/trial/rows").text
    finally:
        may_answer.set()
        may_judge.set()
    assert running.wait() == 0


def test_slices_come_worst_first_by_the_metric_that_failed_and_their_json_keeps_its_order(project, client_for):
    project.write("checks.py", "def delay(outputs):\n    return float(outputs['output'])\n")
    said = {"quick": ["1"] * 4, "slow": ["9"] * 2, "fair": ["5"] * 3, "broken": ["?"]}
    rows = [{"query": f"{topic}{n}", "topic": topic, "said": s} for topic in said for n, s in enumerate(said[topic])]
    delay = {"function": {"path": "checks:delay", "metrics": {"delay": {"higher_is_better": False}}}}
    project.run(rows, evaluators=["non_empty", delay], gate=[{"metric": "delay", "mean": 2}], max_errors=0.5)
    shown = project.cli("show", "trial", "--by", "topic").stdout
    assert sorted(said, key=shown.index) == ["broken", "slow", "fair", "quick"]
    slices = client_for().get("/api/experiments/trial/slices?by=topic").json()["slices"]
    assert [part["value"] for part in slices] == ["quick", "fair", "slow", "broken"]
    assert "key" not in slices[0]


def test_a_click_on_any_slice_lists_just_its_rows(project, site, page):
    cells = {f"r{n}": cell for n, cell in enumerate(CELLS)} | {"listed": ["TRUE", "true"], "null": None}
    rows = [{"id": id, "query": id, "said": "a", "reference": "a", COLUMN: cell} for id, cell in cells.items()]
    rows.append({"id": "absent", "query": "q", "said": "b", "reference": "a"})
    project.run(rows, repetitions=2, evaluators=["exact_match"])
    expected = [
        ["r9", "null", "absent"],
        ["r1", "listed"],
        ["r2", "listed"],
        *([f"r{n}"] for n in (0, 3, 4, 5, 6, 7, 8)),
    ]
    for view in both_views(project, site, page, by=COLUMN):
        for index, ids in enumerate(expected):
            part = page.locator("#slices tbody tr").nth(index)
            expect(part).to_contain_text(f"{2 * len(ids)}/{2 * len(ids)}")
            part.get_by_role("link").click()
            expect(view.rows.locator("> summary code")).to_have_text([id for id in ids for _ in range(2)])
            expect(view.section.locator("output")).to_be_in_viewport()
            if "\n" in str(cells.get(ids[0])):  # the slice outlasts a change to the rest of the form
                assert view.filter(outcome="passed") == ids * 2
                if view.is_served:
                    page.go_back()
            page.go_back()


def test_a_reports_slice_leads_to_its_rows_a_second_time(project, site, page):
    project.run([{"query": "q", "said": "a", "topic": topic} for topic in "ab"], evaluators=["non_empty"])
    page.set_viewport_size({"width": 800, "height": 300})
    view = next(both_views(project, site, page, by="topic"))
    for _ in range(2):
        page.locator("#slices tbody a").first.click()
        expect(view.section).to_be_focused()
        expect(view.rows).to_have_count(1)


def test_the_slice_that_an_explanation_names_leads_to_its_rows_in_a_report(project, page):
    columns = [{"a": n % 2, "b": n % 3, "c": n % 7, "topic": f"t{n % 5}"} for n in range(100)]
    for night in ("old", "new"):
        rows = [
            {"query": f"q{n}", "reference": "a", "said": "b" if night == "new" and n % 5 == 0 else "a", **cells}
            for n, cells in enumerate(columns)
        ]
        project.run(rows, "--id", night, evaluators=["exact_match"])
    project.cli("report", "new", "--output", "report.html")
    page.goto((project.folder / "report.html").as_uri())
    page.locator("#explanation-slices").get_by_role("link", name="topic = t0").click()
    expect(page.locator("#rows output")).to_have_text("20 of 100 match")


def test_a_served_form_agrees_with_its_rows_after_back(project, two_nights, site, page):
    *_, view = both_views(project, site, page, "new")
    assert view.filter("weeks", outcome="failed") == [f"q{n}" for n in range(6, -1, -1)]
    assert page.url.endswith("?q=weeks&outcome=failed&metric=")
    view.field("Outcome").select_option("passed")  # and not sent
    view.open("q0").get_by_role("link", name="Open this row in full").click()
    expect(page.get_by_role("link", name="Next")).to_have_count(0)  # it is the last that matches
    page.go_back()
    expect(view.field("Outcome")).to_have_value("failed")
    expect(view.row("q0").locator(".detail")).to_be_visible()
    assert len(view.ids()) == 7
    page.go_back()
    expect(view.field("Outcome")).to_have_value("")
    expect(view.field("Search")).to_have_value("")
    assert len(view.ids()) == 12


def test_a_reports_address_holds_its_filters(project, two_nights, site, page):
    view = next(both_views(project, site, page, "new"))
    found = view.filter("问题 1", outcome="passed")
    assert found == ["q11", "q10"]
    page.locator("#changes").get_by_label("Outcome").select_option("improved")
    page.get_by_role("link", name="Metrics").click()
    page.wait_for_url("**#metrics?*")
    shared = page.url
    for arrive in (page.go_back, page.reload, lambda: (page.goto("about:blank"), page.goto(shared))):
        arrive()
        expect(view.field("Search")).to_have_value("问题 1")
        expect(view.field("Outcome")).to_have_value("passed")
        assert view.ids() == found
        expect(page.locator("#changes .row:visible summary code")).to_have_text(["q8"])

    page.goto(shared.partition("#")[0] + "#rows?rows.outcome=nonsense")
    expect(view.rows).to_have_count(12)


def test_a_page_past_the_end_is_the_last_and_rows_open_by_the_keyboard(project, site, page):
    project.run([{"id": f"q{n}", "query": "q", "said": "a"} for n in range(60)], evaluators=["non_empty"])
    for view in both_views(project, site, page):
        if view.is_served:
            page.goto(f"{page.url}?page=9")
            expect(page.locator(".pager")).to_contain_text("Page 2 of 2")
            page.get_by_role("button", name="Filter").focus()
            page.keyboard.press("Tab")
        else:
            page.get_by_role("button", name="Show more").press("Enter")
        page.keyboard.press("Enter")
        expect(view.row("q50").locator(".detail")).to_be_visible()


def test_the_items_that_fail_a_rule_lead_to_their_rows(two_nights, client_for):
    client = client_for()
    verdict = client.get("/experiments/new").text.partition("count against it")[2].partition("</details>")[0]
    *offenders, (to_all, _) = re.findall(r'href="(.*?)">(?:<span.*?>(q\d+):)?', verdict)
    assert len(offenders) == 5
    for address, id in offenders:
        assert f"<title>{id} in new" in client.get(address).text
    assert "12 of 12 items, the worst first" in client.get(to_all).text
