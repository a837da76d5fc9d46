"""A leaderboard as a file, as a comment and as a served page; and the scores in the list."""

import pytest
from playwright.sync_api import expect

from decisions.recorded import matches, run_matches, run_scores
from exports.test_markdown import inline_parts
from pages.test_in_a_browser import fits_a_phone
from support.provider import failure


@pytest.fixture
def contest(project, provider, hostile):
    """`large` gets all but q0 right, `small` only those from q9 on, and `down` errors too often to be ranked."""

    def reply(request):
        model, number = request.body["model"], int(request.text.split()[1])
        if model == "down":
            return failure(400, f"no {hostile}") if number == 5 else "yes"
        return "yes" if number >= {"large": 1, "small": 9}[model] else f"{model} {hostile}"

    provider.reply = reply
    rows = [{"id": f"q{n}", "query": f"问题 {n} {hostile}", "reference": "yes"} for n in range(12)]
    prices = {"small": 1, "large": 10, "down": 1}
    keys = {
        "models": {name: {"model": name, "price": {"input": each, "output": each}} for name, each in prices.items()},
        "target": {"model": "small"},
        "matrix": {"target.model": {"small": "small", hostile: "large", "down": "down"}},
        "evaluators": [{"exact_match": {"key": hostile[:60]}}, "chrf"],
    }
    assert project.run(rows, "--id", "m", **keys).code == 3


def test_the_file_works_offline_and_shows_the_chart_and_the_answers_as_text(project, contest, page, hostile):
    assert project.cli("report", "m", "-o", "board.html").code == 0
    address, asked, complaints = (project.folder / "board.html").as_uri(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    expect(page.locator("#ranking tbody tr")).to_contain_text([hostile, "small", "not ranked"])
    expect(page.locator("#chart dd")).to_have_text([hostile, "small"])
    small, large = (dot.bounding_box() for dot in page.locator("#chart .dot").all())
    assert (large["x"] > small["x"], large["y"] < small["y"]) == (True, True)

    shown = page.locator("#answers .row:visible")
    expect(shown.locator("summary code")).to_have_text([f"q{n}" for n in (5, 1, 2, 3, 4, 6, 7, 8, 0, 9, 10, 11)])
    page.get_by_label("Search").fill("问题 5")
    shown.locator("summary").first.click()
    answers = shown.locator(".answers .assistant .text")
    expect(answers).to_have_text(["yes", f"small {hostile}"])
    assert answers.first.bounding_box()["y"] == answers.last.bounding_box()["y"]
    expect(shown.locator(".answers > .behind h3").first).to_have_text("small")
    expect(shown.locator(".answers > div").last).to_contain_text(f"no {hostile}")
    assert page.locator("img, script").count() == 1
    assert fits_a_phone(page)
    assert (asked, complaints) == ([address], [])


def test_the_comment_and_the_served_page_say_the_same_as_text(project, contest, client_for, hostile):
    comment = project.cli("leaderboard", "m", "--format", "markdown").stdout
    assert comment == project.cli("report", "trial", "--format", "markdown").stdout
    assert comment.startswith("## ⚠️ A clear winner")
    parts = [part for block in inline_parts(comment) for part in block]
    assert {part.type for part in parts if "alert" in part.content} == {"code_inline"}
    assert "--metric chrf" in project.cli("leaderboard", "m", "--metric", "chrf", "--format", "markdown").stdout
    for flags in (["-o", "m.xml"], ["--by", "id"], ["--baseline", "previous"]):
        assert "name one of its variants, such as m-1" in project.cli("report", "m", *flags).stderr
    assert project.cli("leaderboard", "m", "-o", "m.csv").code == 2

    client = client_for()
    page = client.get("/experiments/trial")
    assert (str(page.url), "A clear winner" in page.text) == ("http://localhost/leaderboard?id=m", True)
    assert "&lt;script&gt;alert(1)" in page.text
    assert (page.text.count("<script"), page.text.count("<img")) == (1, 0)
    assert "corpus " in client.get("/leaderboard?id=m&metric=chrf").text
    assert all('href="/leaderboard?id=m"' in client.get(path).text for path in ("/", "/experiments/m-1"))
    assert client.get("/api/leaderboard?id=m").json() == project.cli("leaderboard", "m", "--json").json
    ticked = [entry["id"] for entry in project.cli("list", "--json").json]
    assert client.get("/compare", params={"id": ticked}).url.path == "/leaderboard"
    for query, status in {"id=nothing": 404, "id=m&metric=x": 400, "id=m&page=99": 200, "": 422}.items():
        assert client.get(f"/leaderboard?{query}").status_code == status, query


def test_a_report_is_written_when_nothing_can_be_ranked(project):
    run_scores(project, ["error"] * 2, "--id", "broken")
    run_matches(project, "+-", "--id", "waiting", "--detach")
    run_matches(project, "+-", "--id", "alone")
    for ids in (["broken"], ["waiting"], ["alone"], ["broken", "waiting", "alone"]):
        assert "No ranking" in project.cli("leaderboard", *ids, "--format", "html").stdout


def test_the_list_gives_the_headline_score_and_a_run_that_errored_does_not_look_fine(project):
    run_scores(project, ["error"] * 2, "--id", "broken", max_errors=1)
    run_matches(project, "+???", "--id", "shaky")
    run_matches(project, "+--+", "--id", "gated", gate=[{"metric": "exact_match", "mean": 0.9}])
    rows = [row | {"said": "a b c d", "reference": "a b c d"} for row in matches("++")]
    project.run(rows, "--id", "corpus", evaluators=["bleu"])
    lines = [" ".join(line.split()[3:]) for line in project.cli("list").stdout.splitlines()[2:]]
    assert lines[:3] == [
        "completed 2/2 0 trial 100.0 bleu corpus",
        "completed 4/4 0 fail trial 0.500 exact_match",
        "completed 4/4 3 errored trial 1.000 exact_match",
    ]
    assert lines[3].startswith("completed 2/2 2 errored trial")
    listed = project.cli("list", "--json").json
    assert [entry["too_many_errors"] for entry in listed] == [False, False, True, True]
    assert listed[1]["score"] == {"metric": "exact_match", "measure": "mean", "value": 0.5, "higher_is_better": True}
