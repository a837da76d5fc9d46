"""What the page for labelling shows and stores, request by request."""

import html
import os
import re
import shlex

import psycopg
import pytest

from evalfleet_collector.analysis.labels.samples import Labels
from evalfleet_collector.formatting import percent
from support.labelling import RUBRIC, order, run_judged, stored
from support.pictures import png

TOKEN = "a token of the test's own making"
START = "/experiments/trial/label"
UNGATED = {"bleu": {"threshold": None}}


@pytest.fixture
def client(client_for):
    client = client_for(TOKEN)
    client.post("/", data={"token": TOKEN})
    return client


def text_of(page):
    return html.unescape(re.sub(r"<[^>]+>", "", page.text.partition("<main")[2].partition("</main>")[0]))


def shown(page):
    return int(re.search(r"answer (\d+)", page.text.partition("<article")[2])[1])


def choose(client, page, choice, **changes):
    """Presses a button of the page."""
    [form] = [each for each in re.findall(r"<form.*?</form>", page.text, re.DOTALL) if f'value="{choice}" aria' in each]
    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form)) | {"choice": choice} | changes
    return client.post(html.unescape(re.search(r'action="(.*?)"', form)[1]), data=fields)


def test_looking_writes_nothing_and_shows_the_same_whatever_the_judge_said(project, provider, client):
    pages = []
    for name, verdict in (("yes", True), ("not", False)):
        run_judged(project, provider, "--id", name, passes=lambda _, verdict=verdict: verdict, judge=name)
        first = order(project, name)[0]
        for query in ("", f"?last={first}", "?skipped=0", "?last=99"):
            page = client.get(f"/experiments/{name}/label{query}")
            assert (shown(page), "reason for" in page.text) == (first, False)
            pages.append(page.text.partition('<section id="label"')[2].replace(f"/{name}", ""))
        assert stored(project, name) == Labels()
    assert len(set(pages)) == 1


@pytest.mark.usefixtures("any_store")
def test_each_choice_is_stored_in_the_random_sample_and_only_then_is_its_verdict_shown(project, provider, client):
    run_judged(project, provider)
    a, b, c, d = order(project)
    page = choose(client, client.get(START), "pass")
    assert re.findall(r"reason for (\d+)", page.text) == [str(a)]
    assert f"the judge {'failed' if a % 2 else 'passed'} it" in page.text
    page = choose(client, page, "skip")
    assert (shown(page), "reason for" in page.text) == (c, False)
    page = choose(client, choose(client, page, "skip"), "fail")
    assert "Only skipped answers are left" in page.text
    assert (stored(project).random, stored(project).skipped) == ({a: True, d: False}, [b, c])
    assert f"{(a % 2 == 0) + (d % 2 == 1)} of 2" in text_of(page)

    low, high = sorted([b, c])
    page = client.get(html.unescape(re.search(r'href="([^"]+)">Go through the skipped', page.text)[1]))
    assert shown(page) == low
    page = choose(client, page, "skip")
    assert shown(page) == high
    page = choose(client, choose(client, page, "pass"), "undo")
    assert shown(page) == high
    assert "Only skipped" in choose(client, page, "fail").text
    assert "Every answer has a label" in choose(client, client.get(f"{START}?skipped=0"), "pass").text
    assert stored(project).random == {a: True, d: False, low: True, high: False}


def test_a_round_is_as_long_as_the_gate_needs_and_the_corrected_rate_waits_for_its_end(project, provider, client):
    gate = [{"metric": "kind", "pass_rate": 0.62, "corrected": True}]
    run_judged(project, provider, count=120, passes=lambda number: number % 4, gate=gate)
    page = client.get(START)
    assert "It needs at least 20 labels" in text_of(page)
    for count in range(20):
        assert (f"{count} of 20" in text_of(page), "95% interval" in page.text) == (True, False)
        page = choose(client, page, "pass" if shown(page) % 4 else "fail")
    summary = project.cli("show", "trial", "--json").json
    corrected, [rule] = summary["metrics"]["kind"]["corrected"], summary["gate"]["rules"]
    rate, low, high = map(percent, (corrected["pass_rate"], *corrected["ci95"]))
    for each in (page, client.get(START)):
        assert f"{rate}95% interval {low} to {high}. The judge passed {percent(0.75)}" in text_of(each)
        assert f"About {rule['labels_needed']} more labels may settle it" in text_of(each)
    assert ("<article" in page.text, f'name="until" value="{20 + rule["labels_needed"]}"' in page.text) == (False, True)
    assert "19 of 20" in text_of(choose(client, page, "undo"))


def test_a_store_that_cannot_be_written_says_so_and_takes_the_choice_later(project, provider, postgres_url, client_for):
    os.environ["EVALFLEET_DB"] = postgres_url
    run_judged(project, provider)
    client, name = client_for(TOKEN), postgres_url.rpartition("/")[2]
    page = client.post(START, data={"token": TOKEN})
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        standby = client_for(TOKEN)
        standby.cookies = client.cookies
        reply = choose(standby, page, "fail")
        admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert (reply.status_code, "may not have been saved" in reply.text, stored(project).all) == (503, True, {})
    choose(standby, page, "fail")
    assert stored(project).random == {shown(page): False}


def test_a_second_tab_replaces_no_label_unasked_and_labels_no_other_item(project, provider, client):
    run_judged(project, provider)
    a, b, *_ = order(project)
    tab = client.get(START)
    after = choose(client, tab, "pass")
    assert [shown(choose(client, tab, choice)) for choice in ("pass", "skip")] == [b, b]
    conflict = choose(client, tab, "fail")
    assert (conflict.status_code, shown(conflict), "reason for" in conflict.text) == (409, a, False)
    assert "was labelled pass meanwhile" in conflict.text
    assert (stored(project).all, stored(project).skipped) == ({a: True}, [])

    assert shown(choose(client, conflict, "fail")) == b
    assert choose(client, after, "undo").status_code == 409  # it would take back the other tab's label
    assert stored(project).random == {a: False}


def test_a_form_labels_only_the_answer_and_the_question_that_it_showed(project, provider, client):
    run_judged(project, provider, "--id", "one")
    page = client.get(START)
    for changes, status in [
        ({"item": (shown(page) + 1) % 4}, 409),
        ({"item": 99}, 409),
        ({"answer": "\0"}, 409),
        ({"item": 2**70}, 422),
        ({"item": "first"}, 422),
        ({"was": "maybe"}, 422),
    ]:
        reply = choose(client, page, "pass", **changes)
        assert (reply.status_code, "Nothing was changed" in reply.text) == (status, True)

    run_judged(project, provider, "--id", "two", said="a newer answer")
    choose(client, page, "pass")  # the name now stands for `two`
    assert (len(stored(project, "one").random), stored(project, "two").all) == (1, {})

    page = client.get("/experiments/two/label")
    another_question = [{"rubric": {"key": "kind", "criteria": "Is it rude?"}}]
    for keys in ({"said": "another answer"}, {"said": "a newer answer", "evaluators": another_question}):
        assert project.cli("delete", "two").code == 0
        reply = choose(client, page, "pass")
        assert (reply.status_code, "two has been deleted, so your choice was not saved" in reply.text) == (404, True)
        run_judged(project, provider, "--id", "two", **keys)
        reply = choose(client, page, "pass")
        assert (reply.status_code, "was not saved" in reply.text, stored(project, "two").all) == (409, True, {})


def test_an_item_is_shown_whole_and_as_text(project, provider, client, hostile):
    project.write("cat.png", png(1))
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": '{"order": "订单 7"}'}}
    said = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "It has shipped."},
        {"role": "assistant", "content": f"{hostile} {'word ' * 2000}the very end"},
    ]
    row = {"id": hostile, "query": "Where is it?", "photo": "cat.png", "reference": "On its way.", "said": said}
    rubric = {
        "rubric": {"key": "rude", "criteria": "Is it <b>rude</b>?", "scale": "boolean", "higher_is_better": False}
    }
    project.run([row], judge="grader", target={"column": "said", "images": "photo"}, evaluators=[rubric])
    page = client.get(START)
    wanted = ["Where is it?", "look_up", "订单 7", "It has shipped.", hostile, "the very end", "On its way."]
    assert [text for text in [*wanted, "Is it <b>rude</b>?", "pass if NO"] if text not in text_of(page)] == []
    assert (page.text.count("<script"), page.text.count("<img"), page.text.count('<img src="/images/')) == (1, 1, 1)


def test_only_metrics_that_pass_or_fail_are_offered_and_without_a_token_the_terminal_is(
    project, provider, client, client_for
):
    run_judged(project, provider, "--id", "one", evaluators=[RUBRIC, "exact_match", UNGATED])
    offered = re.findall(r'href="/experiments/one/label\?metric=(\w+)', client.get(START).text)
    assert offered == ["kind", "exact_match"]
    page = client_for().get(f"{START}?metric=kind")
    assert ("EVALFLEET_TOKEN" in page.text, "<form" in page.text) == (True, False)
    [command] = re.findall(r"evalfleet label .*", text_of(page))
    assert shlex.split(command) == ["evalfleet", "label", "one", "--metric", "kind"]


def test_what_cannot_be_labelled_says_why(project, provider, client):
    run_judged(project, provider, "--id", "scored", evaluators=[UNGATED])
    run_judged(project, provider, "--id", "bare", evaluators=[], said="another answer")
    assert project.cli("run", project.experiment([{"query": "q", "said": "a"}]), "--detach", "--id", "later").code == 0
    provider.reply = lambda _: '{"reasoning": "Alike.", "score": "tie"}'
    pair = project.cli("compare", "scored", "bare", "--judge", "grader", "--json").json["comparisons"][0]["pairwise"]
    for path, (status, says) in {
        "scored/label": (200, "No metric has passed or failed an answer"),
        "scored/label?metric=bleu": (400, "'bleu' neither passes nor fails"),
        "scored/label?metric=blue": (400, "has no metric 'blue'"),
        "scored/label?metric=%00": (400, "has no metric"),
        "bare/label": (200, "No metric has passed or failed an answer"),
        "later/label": (200, "later is unfinished"),
        f"{pair['id']}/label": (200, "Label one of the experiments that it compares"),
        "absent/label": (404, "There is no experiment"),
    }.items():
        page = client.get(f"/experiments/{path}")
        assert (page.status_code, says in text_of(page), 'name="choice"' in page.text) == (status, True, False), path


def test_an_id_that_an_address_must_encode_can_be_labelled(project, provider, client):
    run_judged(project, provider, "--id", "夜:1@v2+rc")
    assert choose(client, client.get(START), "pass").status_code == 200
    assert stored(project).random == {order(project)[0]: True}


def test_the_list_says_when_a_verdict_rests_on_labels_and_not_on_the_score_beside_it(project, provider, client):
    gate = [{"metric": "kind", "pass_rate": 0.9, "corrected": True}]
    run_judged(project, provider, passes=lambda _: True, gate=gate)
    assert "corrected" not in text_of(client.get("/"))
    for _ in range(4):
        choose(client, client.get(START), "fail")
    assert re.search(r"fail\s*on the corrected rate", text_of(client.get("/")))
