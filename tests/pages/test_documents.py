"""What is said is decided once, and every renderer lays all of it out."""

import html
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from decisions.recorded import matches, run_scores
from evalfleet_collector.present import console
from evalfleet_collector.present.documents import summary as summary_documents
from evalfleet_collector.present.documents.report import build_report
from evalfleet_collector.present.model import Line, Lines, Note, Table
from evalfleet_collector.present.text import Quoted, plain
from support.provider import completion, failure


def squeezed(text):
    return "".join(text.replace("`", "").split()).lower()


def visible(markup):
    return squeezed(html.unescape(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", "", markup, flags=re.S)))


@pytest.fixture
def layouts(project, client_for, monkeypatch):
    """Returns the text that a reader sees in each layout of the experiment `trial`."""
    monkeypatch.setattr(console, "_PIPE_WIDTH", 400)

    def render():
        markdown = project.cli("report", "trial", "--format", "markdown").stdout
        return {
            "terminal": squeezed(project.cli("show", "trial").stdout),
            "markdown": visible(MarkdownIt("commonmark").enable("table").render(markdown)),
            "report": visible(project.cli("report", "trial").stdout),
            "page": visible(client_for().get("/experiments/trial").text),
        }

    return render


def texts_of(document):
    verdict, lines = document.verdict, list(document.totals)
    yield from (verdict.headline, verdict.note, *verdict.problems)
    for rule in verdict.rules:
        yield from (rule.title, rule.message, *rule.offenders[:3])
    for block in (block for section in document.sections if section.id != "baseline" for block in section.blocks):
        if isinstance(block, Note):
            yield block.text
        elif isinstance(block, Lines):
            lines += block.lines
        elif isinstance(block, Table):
            yield from (text for row in block.rows for cell in row.values() for text in (cell.text, cell.note))
    for line in lines:
        yield from (line.label, line.text, line.detail)


def test_every_line_note_and_cell_of_a_summary_is_in_every_layout(project, provider, layouts):
    replies = {"q1": failure(400, "too *long*"), "q2": completion("ye", "length"), "q3": "no"}
    provider.reply = lambda request: replies.get(request.text, "yes")
    gate = [{"metric": "exact_match", "mean": 0.9}, {"metric": "chrf", "max_drop": 0}]
    project.run(matches("++++"), target={"model": "m"}, evaluators=["exact_match", "chrf"], repetitions=2, gate=gate)
    with project.store() as db:
        texts = [plain(text) for text in texts_of(build_report(db, project.stored(), None, detailed=False).document)]
    assert {"Gate: fail", "corpus", "answered by", "2 truncated", "2 errored"} <= set(texts)
    for name, shown in layouts().items():
        assert [text for text in texts if squeezed(text) not in shown] == [], name


def test_a_new_line_is_written_once_and_is_text_in_every_layout(project, layouts, monkeypatch):
    untrusted = "<b>[red]**main**</b> [a](http://b.test)"
    monkeypatch.setattr(summary_documents, "_details", lambda _: [Line("branch", Quoted(untrusted))])
    project.run(matches("+-"), evaluators=["exact_match"])
    for name, shown in layouts().items():
        assert re.search(f"branch:?{re.escape(squeezed(untrusted))}", shown), name


def test_every_layout_lists_the_same_worst_regressions_in_the_same_order(project):
    run_scores(project, [{"a": 1.0, "b": 1.0}] * 4, "--id", "old")
    worse = [(0.9, 1.0), (0.0, 1.0), (0.4, 0.4), (1.0, 0.0)]
    run_scores(project, [{"a": a, "b": b} for a, b in worse], "--id", "new")
    listed = [
        re.findall(r"^(e\d): ", project.cli("compare", "old", "new").stdout, re.M),
        re.findall(r"^`(e\d)`: ", project.cli("report", "new", "--format", "markdown").stdout, re.M),
        re.findall(r'"row regressed".*?<code title="(e\d)"', project.cli("report", "new").stdout, re.S),
    ]
    assert listed == [["e2", "e1", "e3", "e0"]] * 3


def test_the_list_keeps_its_columns_when_one_is_empty(project):
    project.run(matches("+-"), "--id", "first", evaluators=["exact_match"])
    headings, _, row = project.cli("list").stdout.splitlines()
    assert headings.split() == ["id", "created", "status", "done", "errored", "verdict", "name", "score", "metric"]
    assert re.fullmatch(r"first +[\d-]+ [\d:]+ +completed +2/2 +0 +trial +0.500 +exact_match", row)


def test_long_texts_that_start_alike_are_shown_from_where_they_differ():
    before, after = ("word " * 50 + end for end in ("old", "new"))
    assert Quoted(before, after).one_line(40) == "…word word old"
    assert Quoted(before).one_line(10) == "word word…"


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("--help", "numpy jinja2 pydantic sqlalchemy"), ("list", "numpy rapidfuzz"), ("show trial", "rapidfuzz scipy")],
)
def test_a_quick_command_loads_no_library_that_it_does_not_need(project, command, unwanted):
    project.run(matches("+-"), evaluators=["exact_match"])
    code = f"""
import sys
from evalfleet.cli.app import app
app({command.split()}, standalone_mode=False)
assert not set({unwanted.split()}) & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
