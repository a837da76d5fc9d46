"""A large answer is sent once and stored once, and is read back whole."""

import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest

from evalfleet_collector.store import search
from evalfleet_shared.settings import db_url
from support.provider import completion

SIZE = 2**20
MAKE = f"""'The "needle"\\nis here, é. ' + 'lorem ipsum ' * {SIZE // 12} + 'end'"""
TEXT = eval(MAKE)
APP = f"""
    import openai
    from evalfleet.wrappers import wrap_openai

    TEXT = {MAKE}

    def text(inputs):
        return TEXT

    def keyed(inputs):
        return {{"answer": TEXT, "sources": ["a"]}}

    def whole_object(inputs):
        return {{"answer": {{"summary": TEXT, "sources": ["a"]}}}}

    def conversation(inputs):
        return {{"messages": [{{"role": "user", "content": "q"}}, {{"role": "assistant", "content": TEXT}}]}}

    def wrapped(inputs):
        with wrap_openai(openai.OpenAI(api_key="none")) as client:
            reply = client.chat.completions.create(model="m", messages=[{{"role": "user", "content": "q"}}])
        return reply.choices[0].message.content

    def lookup(word: str) -> str:
        "Looks a word up."
        return "found"
"""
CALL = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": '{"word": "a"}'}}
EVALUATORS = ["non_empty", "exact_match", {"regex": {"pattern": "needle"}}]
ROW = {"query": "q", "reference": "r"}


def reply(request):
    if request.body.get("tools") and len(request.body["messages"]) == 1:
        return completion(tool_calls=[CALL], finish_reason="tool_calls")
    return f"<think>Hmm.</think>{TEXT}" if request.body.get("model") == "m" else {"answer": TEXT}


def stored_copies():
    with closing(sqlite3.connect(db_url().removeprefix("sqlite:///"))) as store:
        columns = [("data", "examples"), ("answer", "items"), ("data", "scores")]
        sizes = [store.execute(f"SELECT sum(length({column})) FROM {table}").fetchone()[0] for column, table in columns]
    return round(sum(sizes) / SIZE)


def test_each_kind_of_target_sends_and_stores_one_copy(project, provider, redis_server):
    provider.reply = reply
    project.write("app.py", APP)
    project.workers(redis_server)
    functions = ["text", "keyed", "whole_object", "conversation", "wrapped"]
    targets = {name: {"function": f"app:{name}"} for name in functions} | {
        "model": {"model": "m"},
        "tools": {"model": "m", "tools": ["app:lookup"]},
        "http": {"http": {"url": f"{provider.url}/app", "body": {"q": "{{ query }}"}}},
        "column": {"column": "said"},
    }
    copies = {}
    with redis_server.client() as client:
        for name, target in targets.items():
            row = ROW | ({"said": TEXT} if name == "column" else {})
            before = client.info()["total_net_input_bytes"]
            outcome = project.run([row], "--redis", redis_server.url, name=name, target=target, evaluators=EVALUATORS)
            assert outcome.code == 0, outcome.stderr
            copies[name] = round((client.info()["total_net_input_bytes"] - before) / SIZE), stored_copies()
            [exported] = project.export(name)
            whole = json.dumps({"summary": TEXT, "sources": ["a"]}, ensure_ascii=False)
            assert exported["response"] == (whole if name == "whole_object" else TEXT)
            assert json.dumps(TEXT)[1:-1] in json.dumps(exported["outputs"])
            assert "repeats" not in json.dumps(exported)
            assert project.cli("delete", project.stored(name).id).code == 0
    # A recorded answer is both a cell of the dataset and an answer.
    assert copies == dict.fromkeys(targets, (1, 1)) | {"column": (2, 2)}


@pytest.mark.parametrize("function", ["text", "whole_object", "conversation"])
def test_search_sheets_and_rescores_see_the_whole_answer(project, function):
    project.write("app.py", APP)
    summary = project.run([ROW], target={"function": f"app:{function}"}, evaluators=EVALUATORS).json
    assert any("scored whole" in warning for warning in summary["warnings"]) == (function == "whole_object")
    with project.store() as db:
        texts = ['"needle"\nis here, é', "ipsum end", "repeats", "outputs", "absent"]
        assert [search.count_items(db, project.stored(), search.RowFilter(text)) for text in texts] == [1, 1, 0, 0, 0]
    headings = next(csv.reader(io.StringIO(project.cli("export", "trial", "--format", "csv").stdout)))
    expected = {"text": [], "whole_object": ["answer"], "conversation": ["messages"]}[function]
    assert [name.removeprefix("outputs.") for name in headings if name.startswith("outputs.")] == expected
    [first] = project.export()
    again = project.cli("rescore", "trial", "trial.yaml", "--json").json
    [second] = project.export(again["id"])
    assert [second[key] for key in ("response", "outputs", "metrics")] == [
        first[key] for key in ("response", "outputs", "metrics")
    ]
