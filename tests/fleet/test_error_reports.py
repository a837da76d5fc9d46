"""A run's errors lead to their fix: the user's own line, one entry for each cause, and a hint."""

import html
import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalfleet import GateNotPassed, evaluate
from evalfleet_collector.analysis.summary.causes import form_of
from evalfleet_worker.errors import redact_code
from support.provider import failure

APP = """\
import json

def parse(text):
    return json.loads(text)

def answer(inputs):
    if inputs["n"] < 4:
        return parse(" " * inputs["n"])
    if inputs["n"] < 7:
        raise LookupError(f"<b>{object()}</b> @team has no row {inputs['n']}")
    if inputs["n"] < 9:
        raise RuntimeError(f"HTTP {401 if inputs['n'] == 7 else 403}")
    return "fine"

def check(outputs):
    return outputs["missing"]
"""
LOOPS = """\
import asyncio
import os

import aiohttp
from openai import AsyncOpenAI

async def new_session():
    return aiohttp.ClientSession()

client, lock = AsyncOpenAI(api_key="none", max_retries=0), asyncio.Lock()
other_loop = asyncio.new_event_loop()

async def ask():
    await client.chat.completions.create(model="small", messages=[{"role": "user", "content": "Hi"}])

async def contend():
    async def hold():
        async with lock:
            await asyncio.sleep(0)
    await asyncio.gather(hold(), hold())

def sdk():
    other_loop.run_until_complete(ask())
    try:
        asyncio.run(ask())
    finally:
        other_loop.run_until_complete(client.close())

def session():
    made = other_loop.run_until_complete(new_session())
    async def post():
        await made.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={})
    try:
        asyncio.run(post())
    finally:
        other_loop.run_until_complete(made.close())

def locked():
    asyncio.run(contend())
    asyncio.run(contend())

def no_loop():
    aiohttp.ClientSession()

def unrelated():
    raise RuntimeError("the loop over the rows is broken")

def answer(inputs):
    return globals()[inputs["query"]]()
"""
LEAKY = """\
import os

def connect(*args, **keys):
    raise PermissionError(f"refused: {args} {keys}")

def answer(inputs):
    try:
        connect(os.environ["SHOP_API_KEY"], "sk-written0into0the0code", password="hunter2-written")
    except PermissionError as error:
        raise RuntimeError(f"{error} at /shop?api_key=in0the0address", "hf_OnTheUsersOwnLine") from error
"""


def numbered(count):
    return [{"id": f"q{n}", "n": n} for n in range(count)]


def report(project, name):
    assert project.cli("report", "trial", "-o", name).code == 0
    return (project.folder / name).read_text()


def test_each_cause_is_counted_once_and_shown_at_the_users_own_line(project, mode):
    project.write("app.py", APP)
    keys = {"target": {"function": "app:answer"}, "evaluators": [{"function": "app:check"}]}
    errors = project.run(numbered(10), *mode, **keys).json["errors"]
    assert [(each["step"], each["count"], each["frame"]["line"], each["example_id"]) for each in errors] == [
        ("target", 4, 4, "q0"),
        ("target", 3, 10, "q4"),
        ("check", 1, 16, "q9"),
        ("target", 1, 12, "q7"),
        ("target", 1, 12, "q8"),
    ]
    assert [each["messages_differ"] for each in errors] == [True, True, False, False, False]
    terminal, markdown, page = project.cli("show", "trial").stdout, report(project, "a.md"), report(project, "a.html")
    for shown in (terminal, markdown, html.unescape(page)):
        assert "app.py:4 in parse: return json.loads(text)" in shown
        assert 'app.py:16 in check: return outputs["missing"]' in shown
    for example, frame in (("q0", "line 8, in answer"), ("q9", "line 16, in check")):
        assert frame in project.cli("rows", "trial", example).stdout
    assert "<b><object" not in page
    assert "@team" not in re.sub("`[^`]*`", "", markdown)


def test_python_prints_and_raises_with_the_line(project, capsys):
    def target(inputs):
        return json.loads(inputs["query"])

    results = evaluate(target, data=[{"query": "{"}], evaluators=["latency"])
    line = 'in target: return json.loads(inputs["query"])'
    assert line in capsys.readouterr().err
    assert results.summary.errors[0].frame.file == __file__
    with pytest.raises(GateNotPassed, match=re.escape(line)):
        results.raise_for_status()


def test_an_exception_that_cannot_describe_itself_errors_only_its_item(project):
    class Faulty(Exception):
        def __repr__(self):
            return self.missing

        __str__ = __repr__

    def target(inputs):
        raise Faulty

    [error] = evaluate(target, data=[{"query": "Hi"}], evaluators=["non_empty"]).summary.errors
    assert (error.cause, error.frame.source) == ("Faulty", "raise Faulty")


def test_a_failed_call_has_no_frame_and_is_grouped_by_its_status(project, provider):
    provider.reply = lambda request: failure(400 if request.body["n"] in "12" else 422, f"row {request.body['n']}")
    target = {"http": {"url": provider.url, "body": {"n": "{{ n }}"}}}
    errors = project.run(numbered(3), target=target, evaluators=["latency"]).json["errors"]
    assert [(each["count"], each["example_id"], each["frame"]) for each in errors] == [(2, "q1", None), (1, "q0", None)]


def test_an_import_that_fails_names_the_line(project):
    project.write("app.py", "import json\n\nSETTINGS = json.loads('')\n\ndef answer(inputs): ...\n")
    outcome = project.run(numbered(1), target={"function": "app:answer"}, evaluators=["latency"])
    assert (outcome.code, "at app.py:3 in <module>: SETTINGS = json.loads('')" in outcome.stderr) == (2, True)


def test_a_real_client_on_another_event_loop_gets_a_hint(project, provider):
    """In a process of its own, since such clients leave sockets and loops open."""
    project.write("app.py", LOOPS)
    rows = [{"id": case, "query": case} for case in ("sdk", "session", "locked", "no_loop", "unrelated")]
    keys = {"target": {"function": "app:answer", "timeout": 30}, "evaluators": ["latency"], "concurrency": 1}
    project.start("run", project.experiment(rows, retries=0, **keys)).popen.wait()
    errors = project.cli("show", "trial", "--json").json["errors"]
    hints = {each["example_id"]: each["hint"] for each in errors}
    assert hints["sdk"] == hints["session"] == hints["locked"]
    assert "an event loop that it does not belong to" in hints["sdk"]
    assert "needs a running event loop" in hints["no_loop"]
    assert hints["unrelated"] is None
    assert project.cli("show", "trial").stdout.count(hints["sdk"]) == 1


def test_no_key_in_a_traceback_is_stored_or_shown(project):
    project.write("app.py", LEAKY)
    file = project.experiment(numbered(1), target={"function": "app:answer"}, evaluators=["latency"])
    run = project.start("run", file, env=os.environ | {"SHOP_API_KEY": "from-the-environment"})
    run.popen.wait()
    stored = b"".join(path.read_bytes() for path in project.folder.rglob("*.db*")).decode(errors="replace")
    assert "line 8, in answer" in stored
    assert "app.py:10 in answer" in run.stdout
    for key in ("from-the-environment", "written0into", "hunter2", "in0the0address", "OnTheUsersOwnLine"):
        assert key not in stored + run.stdout + run.stderr


@pytest.mark.parametrize("text", ["unexpected token: '<'", "Bearer authentication failed", "hf_hub_download_file(x)"])
def test_what_is_no_key_is_kept(text):
    assert redact_code(text) == text


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("<app.Row object at 0x7fea0f2c5ed0>", "<app.Row object at 0x7f11aabbccdd>"),
        ("cannot reach 10.0.0.1:8080", "cannot reach 192.168.1.20:443"),
        ("cannot reach [::1]:80", "cannot reach [fe80::1a2b]:8080"),
        ("HTTP 429: try again in 1.2s (req_abc123XYZ)", "HTTP 429: try again in 340ms (req_zzzqqqRRR)"),
        ("no 550e8400-e29b-41d4-a716-446655440000", "no abcdefab-e89b-12d3-aaaa-426614174000"),
        ("9000 tokens at 2026-01-02T10:00:00Z", "12,345 tokens at 2026-11-02T11:01:59Z"),
        ("cannot open /tmp/tmpab_cdefg/1.txt", "cannot open /tmp/tmpzzzzzzzz/22.txt"),
        ("KeyError(404)", "KeyError(500)"),
        ("row 401 is bad", "row 500 is bad"),
        ("expected 3, got 401", "expected 3, got 7"),
        ("got 500 rows", "got 5 rows"),
    ],
)
def test_messages_that_differ_by_an_address_an_id_or_a_number_have_one_cause(one, other):
    assert form_of(one) == form_of(other)


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        *((text, 401, 500) for text in ("HTTP {}: no", "Error code: {} - no", "<HTTPError {}: 'no'>", "status={}")),
        *((text, 401, 500) for text in ("<Response [{}]>", "statusCode: {}", "Request failed ({})", "ApiError('{}')")),
        ("HTTP {}", 520, 529),
        ("CalledProcessError({}, ['convert'])", 1, 137),
        ("OperationalError({}, 'no')", 1045, 2003),
        ("KeyError('{}')", "decade", "facade"),
        ("KeyError('{}')", "userAccountId", "userProfileId"),
        ("expected {}", "float32", "int32"),
    ],
)
def test_messages_that_differ_in_meaning_do_not(template, one, other):
    assert form_of(template.format(one)) != form_of(template.format(other))


@given(st.integers(0, 10**12), st.integers(2**40, 2**48), st.uuids(), st.ip_addresses(v=4))
def test_any_number_address_or_id_leaves_the_cause_the_same(number, address, uuid, host):
    template = "HTTP 502: item {} of <Row at {:#x}> ({}) from {}"
    assert form_of(template.format(number, address, uuid, host)) == form_of(template.format(1, 1, 1, 1))
