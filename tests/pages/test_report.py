"""The `report` and `export` commands, and what the HTML report contains."""

import re

from hypothesis import given
from hypothesis import strategies as st

from evalfleet_collector.analysis.comparison.changes import changed_examples, changes_between
from evalfleet_collector.analysis.distributions import distributions_of
from evalfleet_collector.present import html
from support.provider import completion, failure

SCORES = """
    def gain(outputs):
        return float(outputs["output"].split()[0])

    def loss(outputs):
        return float(outputs["output"].split()[1])
"""
SCORED = [
    {"function": "scores:gain"},
    {"function": {"path": "scores:loss", "metrics": {"loss": {"higher_is_better": False}}}},
]


def ids_in(report, section):
    return re.findall(
        r'<code title="(\w+)"', report.partition(f'<section id="{section}"')[2].partition("</section>")[0]
    )


def test_the_format_follows_the_suffix_unless_it_is_given(project, two_nights):
    starts = {
        ("report", "r.HTML"): "<!doctype html>",
        ("report", "r.md"): "## ",
        ("report", "out/r.xml"): "<?xml",
        ("report", "r.csv", "--format", "markdown"): "## ",
        ("export", "r.csv"): "\ufeffexample_id",
        ("export", "r.txt"): '{"example_id"',
    }
    for (command, name, *flags), start in starts.items():
        outcome = project.cli(command, "new", "-o", name, *flags)
        assert (outcome.code, outcome.stdout, outcome.stderr) == (0, "", f"Wrote {name}\n")
        assert (project.folder / name).read_text(encoding="utf-8").startswith(start)

    for flags, says in {
        ("-o", "r.csv"): "Use `evalfleet export`",
        ("-o", "r.HTML", "--by", "nothing"): "has no column",
        ("-o", "r.HTML", "--baseline", "pinned"): "--baseline",
        ("--format", "junit", "--baseline", "old"): "no comparison",
    }.items():
        outcome = project.cli("report", "new", *flags)
        assert (outcome.code, says in outcome.stderr) == (2, True), outcome.stderr
    assert "Gate: fail" in (project.folder / "r.HTML").read_text(encoding="utf-8")
    assert ids_in(project.cli("report", "old", "--baseline", "new").stdout, "changes")[0] == "q8"


def test_a_report_that_cannot_fit_every_row_keeps_some_of_each_kind_and_says_so(project, provider, monkeypatch):
    replies = {"q30": failure(400, "too long"), "q31": "x" * 5000, "q32": completion(None, refusal="I will not")}
    provider.reply = lambda request: replies.get(request.text, "yes")
    rows = [{"id": f"q{n}", "query": f"q{n}", "reference": "yes"} for n in range(33)]
    project.run(rows, target={"model": "writer"}, evaluators=["exact_match"])
    whole = project.cli("report", "trial").stdout
    assert all(part in whole for part in ("all 33 items", "[1,000 more characters left out]", "I will not", "32/33"))

    monkeypatch.setattr(html, "MAX_ROWS", 5)
    cut = project.cli("report", "trial").stdout
    assert ids_in(cut, "rows") == ["q0", "q1", "q30", "q31", "q32"]
    assert "5 of 33 items" in cut
    monkeypatch.setattr(html, "MAX_BYTES", 1)
    assert ids_in(project.cli("report", "trial").stdout, "rows") == ["q30"]


def test_a_report_of_what_has_not_run_gives_no_verdict(project):
    rows = [{"query": "q", "said": "a", "reference": "a"}]
    project.run(rows, "--detach", evaluators=["exact_match"], gate=[{"metric": "exact_match", "mean": 0}])
    report = project.cli("report", "trial").stdout
    assert "Queued: no verdict yet" in report
    assert "No item has been run" in report


def test_changes_follow_each_metrics_direction_and_scale_and_bins_their_edges(project):
    project.write("scores.py", SCORES)
    for id, said in {
        "old": {"same": "0.3 10", "slower": "0.3 10", "mixed": "1 100", "better": "0 10", "gone": "1 0"},
        "new": {"better": "0.7 10", "mixed": "0.3 0", "slower": "0.3 20", "same": "0.3 10"},
    }.items():
        rows = [{"id": name, "query": "q", "said": text} for name, text in said.items()]
        assert project.run(rows, "--id", id, repetitions=2, evaluators=SCORED).code == 0
    with project.store() as db:
        changes = changes_between(db, project.stored("old"), project.stored("new"))
        bins = distributions_of(db, project.stored("new"))["gain"]

        def listed(direction, metric):
            pairs = changed_examples(db, changes, changes.matching(direction, metric), metric)
            assert all(pair.before.example.id == pair.after.example.id for pair in pairs)
            return [f"{pair.after.example.id} {pair.direction}" for pair in pairs]

        assert listed(None, None) == ["mixed regressed", "slower regressed", "better improved"]
        assert listed(None, "loss") == ["slower regressed", "mixed improved"]
        assert listed("improved", "gain") == ["better improved"]
    assert {(bin.low, bin.high): bin.count for bin in bins if bin.count} == {(0.3, 0.4): 6, (0.7, 0.8): 2}


@given(st.text("ab 三。\n\r"), st.text("ab 三。\n\r"))
def test_marking_differences_loses_no_character(text, other):
    assert "".join(piece for piece, _ in html.differences(text, text + other[:2])) == text
    assert "".join(piece for piece, _ in html.differences(text, other)) == text


def test_chinese_is_marked_by_the_character_and_unrelated_texts_not_at_all():
    assert html.differences("七天内退货", "十天内退货") == [("七", True), ("天内退货", False)]
    assert html.differences("I cannot say", "It ships on Friday") == [("I cannot say", False)]
