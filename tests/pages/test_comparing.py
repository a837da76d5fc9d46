"""A comparison says what it could not compare, lists new errors, and shows labels as labels."""

import re

from playwright.sync_api import expect

from decisions.recorded import matches, run_matches, run_scores

GRADES = """
def grade(inputs):
    return {"key": "grade", "value": inputs["grade"], "passed": inputs["grade"] in ("good", "fine")}
"""
FLAKY = """
seen = {}

def flaky(inputs):
    replies = inputs["replies"].split()
    seen[inputs["replies"]] = turn = seen.get(inputs["replies"], -1) + 1
    label = replies[turn % len(replies)]
    if label == "error":
        raise RuntimeError("no grade")
    return {"key": "grade", "value": label, "passed": label != "bad"}
"""


def open_report(project, page, *arguments):
    assert project.cli("report", *arguments, "-o", "report.html").code == 0
    page.goto((project.folder / "report.html").as_uri())


def texts(project, base, candidate):
    """Returns the terminal's and Markdown's words, without their markup."""
    markdown = project.cli("report", candidate, "--baseline", base, "--format", "markdown").stdout
    return [project.cli("compare", base, candidate).stdout, markdown.replace("`", "")]


def test_new_errors_are_counted_listed_and_filtered_and_unrelated_runs_are_not_called_unchanged(project, site, page):
    run_matches(project, "+" * 70, "--id", "old")
    run_matches(project, "?" * 60 + "-" + "+" * 9, "--id", "new")
    project.run([row | {"id": f"x{row['id']}"} for row in matches("++")], "--id", "other", evaluators=["exact_match"])
    address, rows = site(), page.locator("#changes .row:visible")

    page.goto(f"{address}/compare?base=old&candidate=new")
    expect(page.get_by_role("heading", name="Newly errored: 60 of 70 examples")).to_be_visible()
    expect(rows.first).to_contain_text("exact_match 1 → 0")
    page.get_by_role("link", name="See the errored examples").click()
    expect(page.locator("#changes output")).to_have_text("60 of 70 examples")
    expect(rows.locator("> summary .chip")).to_have_text(["! exact_match 1 → errored"] * 50)
    page.goto(f"{address}/compare?base=new&candidate=old&outcome=recovered&page=9")
    expect(page.get_by_text("Page 2 of 2")).to_be_visible()
    expect(rows.locator("> summary .chip")).to_have_text(["exact_match errored → 1"] * 10)

    open_report(project, page, "new", "--baseline", "old")
    page.locator("#changes").get_by_label("Outcome").select_option("errored")
    expect(page.locator("#changes output")).to_contain_text("60 of 61")
    for text in texts(project, "old", "new"):
        assert "e0: exact_match 1.000 → errored" in text
        assert re.search(r"Not shown: 5\d more that errored", text)

    page.goto(f"{address}/compare?base=old&candidate=other")
    expect(page.get_by_role("heading", name="No examples in common")).to_be_visible()
    expect(page.locator("#changes")).to_contain_text("No example can be compared")
    open_report(project, page, "other", "--baseline", "old")
    expect(page.locator("#changes")).to_contain_text("No example can be compared")
    assert all("no example id in common" in text for text in texts(project, "old", "other"))


def test_a_function_that_raises_on_every_item_or_stops_giving_a_key_is_not_called_unchanged(project, client_for):
    for id, scores in {"old": [{"a": 1.0}] * 2, "broken": ["error"] * 2, "renamed": [{"b": 1.0}] * 2}.items():
        run_scores(project, scores, "--id", id)
    run_scores(project, [{"a": 1.0}, {"b": 1.0}], "--id", "half")
    client = client_for()
    assert client.get("/api/compare?base=old&candidate=broken").json()["more_errors"] == 2
    assert client.get("/compare?base=old&candidate=broken").text.count("a 1 → errored") == 2
    assert "No metric has comparable scores" in client.get("/compare?base=old&candidate=renamed").text
    assert "Only 1 of the 2 examples in both" in client.get("/compare?base=old&candidate=half").text


def test_labels_are_shown_as_labels_with_the_worst_and_commonest_change_first(project, site, page):
    project.write("grades.py", GRADES)
    pairs = ["bad good", "good fine", "fine awful", "good bad", "good good", "good bad"]
    for side, id in enumerate(["old", "new"]):
        rows = [{"id": f"e{n}", "query": "q", "said": "a", "grade": pair.split()[side]} for n, pair in enumerate(pairs)]
        project.run(rows, "--id", id, evaluators=[{"function": "grades:grade"}])
    page.goto(f"{site()}/compare?base=old&candidate=new")
    changes = ["good → bad", "fine → awful", "good → fine", "bad → good"]
    expect(page.locator("#transitions tbody th")).to_have_text(changes)
    expect(page.locator("#transitions tbody .figure")).to_have_text(["2", "1", "1", "1"])
    expect(page.locator("#transitions .chip")).to_contain_text(["regressed", "regressed", "relabelled", "improved"])
    chips = page.locator("#changes .row > summary .chip")
    expect(chips).to_contain_text([changes[0], *changes])
    open_report(project, page, "new", "--baseline", "old")
    expect(chips).to_contain_text([changes[0], *changes])
    for text in texts(project, "old", "new"):
        assert re.findall(r"^(e\d): grade (.*)", text, re.M) == [
            ("e3", changes[0]),
            ("e5", changes[0]),
            ("e2", changes[1]),
        ]
    [compared] = project.cli("compare", "old", "new", "--json").json["comparisons"]
    worst = compared["metrics"]["grade"]["regressions"][0]
    assert [worst[key] for key in ("base", "candidate", "base_label", "candidate_label")] == [1, 0, "fine", "awful"]


def test_labels_that_neither_pass_nor_fail_are_still_listed(project, client_for):
    run_scores(project, [{"tone": "calm"}, {"tone": "calm"}, {"tone": "curt"}], "--id", "old")
    run_scores(project, [{"tone": "rude"}, "error", {"tone": "curt"}], "--id", "new")
    listed = client_for().get("/compare?base=old&candidate=new").text
    assert re.findall(r"tone (\w+ → \w+)", listed) == ["calm → errored", "calm → rude"]


def test_repetitions_are_compared_by_their_commonest_label_and_their_share_of_errors(project, client_for):
    project.write("grades.py", FLAKY)
    for id, replies in {
        "old": ["good", "good", "good good fine", "good"],
        "new": ["good bad bad", "good error good", "fine good good", "fine good fine"],
    }.items():
        rows = [{"id": f"e{n}", "query": "q", "said": "a", "replies": each} for n, each in enumerate(replies)]
        project.run(rows, "--id", id, repetitions=3, evaluators=[{"function": "grades:flaky"}])
    listed = client_for().get("/compare?base=old&candidate=new").text
    assert re.findall(r"grade (\w+ → [^<]+)", listed) == [
        "good → bad (33.3% passed)",
        "good → partly errored",
        "good → fine",
    ]
    assert "errored on more repetitions of 1 example" in listed


def test_the_explanation_is_on_the_comparison_or_else_on_the_overview(project, two_nights, client_for):
    client, headline = client_for(), project.cli("show", "new", "--json").json["explanation"]["headline"]
    compared, overview = (client.get(path).text for path in ("/compare?base=old&candidate=new", "/experiments/new"))
    assert headline.replace("`", "") in re.sub("<[^>]+>", "", compared)
    assert ("Why the scores moved" in compared, "Why the scores moved" in overview) == (True, False)
    assert "See why, and what changed" in overview
    for command in ("export new --format archive -o new.evalfleet", "delete new", "delete old", "import new.evalfleet"):
        assert project.cli(*command.split()).code == 0
    assert "Why the scores moved" in client.get("/experiments/new").text
