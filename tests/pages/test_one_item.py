"""How `rows` and the pages show an item's trace, its claims, its approvals and its simulated user."""

import pytest

from evalfleet_collector.present import html, terminal
from evalfleet_collector.present.documents.rows import example_document, list_document
from evalfleet_collector.store.rows import ItemRow
from evalfleet_collector.store.search import RowFilter
from evalfleet_shared.records.answers import Answer, Approval, ChildCall, Simulation
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.metrics import Claim, MetricResult

MARKUP = "<script>alert(1)</script>[red]\x1b[2J"


def call(number, name, at, took, parent=None, kind="chain", **more):
    return ChildCall(name=name, kind=kind, number=number, parent=parent, started_at=100 + at, latency=took, **more)


USED = {"kind": "llm", "input_tokens": 10, "output_tokens": 5, "cost": 0.25}
CALLS = [
    call(0, "retrieve", 0, 1, inputs={"q": "refunds"}),
    call(1, "rewrite", 0, 0.25, 0, **USED),
    call(2, "search", 0.25, 0.5, 0, "tool", error="Timeout()", outputs={"note": MARKUP}),
    call(3, "rerank", 0.75, 0.25, 0, **USED),
    call(4, "refund", 1, 0, kind="tool", approval=Approval(approved=False, reason="Over the limit.")),
    call(5, MARKUP, 1, 1, kind="tool", approval=Approval(approved=True)),
]


def row_of(answer, **metrics):
    example = Example(id="one", query="From the row.")
    return ItemRow(item=0, repetition=0, example=example, done=True, answer=answer, metrics=metrics)


@pytest.fixture
def printed(project, capsys):
    project.run([{"query": "q", "said": "a"}], evaluators=["non_empty"])

    def show(row, brief=False):
        given = (project.stored(), RowFilter(), [row])
        capsys.readouterr()
        terminal.print_document(list_document(*given, 1, "") if brief else example_document(*given))
        return capsys.readouterr().out

    return show


def markup_of(row, limit=None):
    return str(html.environment().get_template("rows.html").module.detail(row, limit))


def test_the_terminal_shows_a_tree_with_times_usage_and_errors(printed):
    row = row_of(Answer(response="Done.", started_at=100, latency=2, cost=0.5, calls=CALLS))
    shown = printed(row)
    assert shown[shown.index("Trace") :].splitlines()[:8] == [
        "Trace: 6 calls, 1 failed, 1 denied",
        "     +0 ms   1.0 s  retrieve (chain, 20 tokens in and 10 out, cost $0.50)",
        "     +0 ms  250 ms  ├─ rewrite (llm, 10 tokens in and 5 out, cost $0.25)",
        "   +250 ms  500 ms  ├─ search (tool)",
        "                    │     error: Timeout()",
        "   +750 ms  250 ms  └─ rerank (llm, 10 tokens in and 5 out, cost $0.25)",
        "    +1.0 s    0 ms  refund (tool)",
        "                       denied: Over the limit.",
    ]
    assert '{"q": "refunds"}' in shown and "approved" in shown and "\x1b" not in shown
    assert "denied refund" in " ".join(printed(row, brief=True).split())


def test_a_call_in_the_conversation_is_marked_with_the_decision_on_it(printed):
    request = {"id": "1", "function": {"name": "refund", "arguments": "{}"}, "approval": {"approved": False}}
    row = row_of(Answer(messages=[Message({"role": "assistant", "tool_calls": [request]})]))
    assert all("refund({}) [denied]" in text for text in (printed(row), printed(row, brief=True), markup_of(row)))


def test_a_page_shows_a_tree_that_folds_with_no_script_and_a_timeline(page):
    style = html.environment().globals["style"]
    row = row_of(Answer(response="Done.", started_at=100, latency=2, calls=CALLS))
    page.set_content(f"<style>{style}</style>{markup_of(row)}")
    tracks, bars = ([each.bounding_box() for each in page.locator(part).all()] for part in (".head svg", ".head rect"))
    assert len({(track["x"], track["width"]) for track in tracks}) == 1
    search = [(bars[2]["x"] - tracks[0]["x"]) / tracks[0]["width"], bars[2]["width"] / tracks[0]["width"]]
    assert search == pytest.approx([0.125, 0.25], abs=0.01)
    assert page.locator(".remark").all_inner_texts()[:2] == ["✕ error Timeout()", "! denied Over the limit."]
    page.get_by_text("retrieve", exact=True).click()
    assert [name.is_visible() for name in page.locator(".head b").all()] == [True, False, False, False, True, True]
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize(
    "parent",
    [lambda n: None, lambda n: n - 1, lambda n: (n + 1) % 10_000, lambda n: n, lambda n: 20_000],
    ids=["long", "deep", "cyclic", "its own", "missing"],
)
def test_no_trace_breaks_or_swamps_a_page_or_the_terminal(printed, parent):
    calls = [call(n, f"step{n}", n, 1, parent(n), inputs={"text": "x" * 200}) for n in range(10_000)]
    calls[1].latency, calls[2].started_at, calls[30].error, calls[-1].error = (
        float("nan"),
        float("inf"),
        "Early.",
        "Late.",
    )
    row = row_of(Answer(response="Done.", calls=calls))
    shown, whole, listed = printed(row), markup_of(row), markup_of(row, html.MAX_TEXT_LENGTH)
    for text in (shown, whole, listed):
        assert "10,000 calls, 2 failed" in text and "Early." in text and "Not shown: 9," in text
        assert "Late." in text or parent(5) == 4
    assert len(shown.splitlines()) < 800 and len(whole) < 600_000 and len(listed) < 50_000


def test_claims_are_shown_with_their_verdicts_and_the_list_names_the_unsupported(printed):
    claims = [Claim(text="It opens at nine.", supported=True, reason="The first chunk says so.")]
    claims += [Claim(text=f"Made up {n}.", supported=False, reason=MARKUP) for n in range(5)]
    row = row_of(Answer(response="Done."), f=MetricResult(key="f", value=0.2, outcome="scored", claims=claims))
    full, brief = (" ".join(printed(row, brief).split()) for brief in (False, True))
    assert "unsupported Made up 4." in full and " supported It opens at nine. (The first chunk says so.)" in full
    assert "unsupported Made up 2. (f) and 2 more" in brief and "nine" not in brief
    markup = markup_of(row)
    assert (markup.count("✕ unsupported"), markup.count("✓ supported"), markup.count("<script>")) == (5, 1, 0)


@pytest.mark.parametrize(
    ("simulation", "error", "said"),
    [
        ({"ended": "done"}, None, ["the simulated user was done"]),
        ({"ended": "max_turns"}, None, ["After 2 turns, user.max_turns was reached"]),
        ({"ended": "tool_call", "resumed": True}, None, ["a tool call that has no result", "was interrupted"]),
        ({"user_failed": True}, "the simulated user failed: Boom.", ["After 2 turns, the simulated user failed."]),
        ({}, "Boom.", ["After 2 turns, the target failed."]),
    ],
)
def test_a_simulated_conversation_says_what_the_target_never_saw_and_how_it_ended(printed, simulation, error, said):
    history = [Message.of("user", "Opening."), Message.of("assistant", "Which?"), Message.of("user", "The second.")]
    simulation = Simulation(instructions="Want a refund.", turns=2, **simulation)
    row = row_of(Answer(response="Done.", history=history, error=error, simulation=simulation))
    brief = " ".join(printed(row, brief=True).split())
    assert "query Opening." in brief and said[0] in brief
    assert brief.count("failed:") == bool(error)
    for text in (printed(row), markup_of(row)):
        assert all(each in text for each in ("hidden from the target", "Want a refund.", "The second.", *said))
        assert not simulation.user_failed or "target failed" not in text + brief
