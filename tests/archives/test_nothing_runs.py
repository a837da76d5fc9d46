"""An imported experiment can be read and compared. Nothing that its plan names is ever used."""

import os
import sys
from unittest import mock

from archives.archive_files import DROP, archive_of, fresh_store, ok, rows
from evalfleet.runs.runner import Runner
from evalfleet.server.supervisor import Supervisor
from evalfleet_collector.store.leases import Lease
from evalfleet_shared import templates
from support.provider import Provider, failure

APP = """
    from pathlib import Path

    Path("imported.txt").touch()

    def answer(inputs):
        return "x"
"""


def test_it_is_neither_resumed_nor_served(project, provider):
    project.write("app.py", APP)
    os.environ["HOOK"] = provider.url
    file = project.experiment(
        rows(), target={"function": "app:answer"}, evaluators=["exact_match"], notify={"url_env": "HOOK"}
    )
    ok(project.cli("run", file, "--detach", "--id", "main"))
    assert "cannot be a baseline" in ok(project.cli("export", "main", "-o", "main.evalfleet")).stderr
    fresh_store(project)
    ok(project.cli("import", "main.evalfleet"))
    resumed = project.cli("resume", "main")
    assert (resumed.code, "came from an archive" in resumed.stderr) == (2, True)
    with project.store() as db:
        supervisor = Supervisor(Runner(db))
        supervisor.turn()
        assert supervisor.idle
        assert Lease.take(db, project.stored("main"), "any driver") is None
    assert project.stored("main").status == "paused"
    assert (provider.requests, (project.folder / "imported.txt").exists()) == ([], False)


def test_its_endpoints_and_templates_are_unused_by_a_retry_a_rescore_and_a_judge(project, provider):
    with Provider() as theirs:
        os.environ["THEIR_KEY"] = "a-key-12345"
        theirs.reply = lambda call: failure(400, "No.") if call.text.endswith("Say 0") else "an answer"
        models = {"small": {"model": "small", "base_url": theirs.url, "api_key_env": "THEIR_KEY"}}
        target = {"model": "small", "prompt": "{{ 6 * 7 }} {{ query }}"}
        path = archive_of(project, rows(count=4), models=models, target=target)
        theirs.requests.clear()
        with mock.patch.object(templates, "_compiled", wraps=templates._compiled) as compiled:
            ok(project.cli("import", path))
            assert project.cli("resume", "main", "--retry-errors").code == 2
            ok(project.run(rows(count=4), "--id", "mine", evaluators=["exact_match"], max_errors=1))
            ok(project.cli("rescore", "main", "trial.yaml", "--id", "again"))
            for candidate in ("main", "again"):
                ok(project.cli("report", candidate))
                provider.requests.clear()
                project.cli("compare", "mine", candidate, "--judge", "small", "--criteria", candidate)
                assert provider.requests_to("small")
                assert not any("a-key-12345" in str(request.headers) for request in provider.requests)
        assert mock.call(target["prompt"]) not in compiled.call_args_list
        assert theirs.requests == []
        theirs.shutdown()


def test_its_simulated_user_and_approver_are_unused_by_a_rescore_and_a_judge(project, provider):
    project.write("app.py", APP + "\n    def approve():\n        return True\n")
    target = {"model": "agent", "tools": [{"function": "app:answer", "approve": "app:approve"}]}
    user = {"function": "app:answer", "instructions": "{{ 6 * 7 }} {{ reference }}", "max_turns": 2}
    path = archive_of(project, rows(count=2), target=target, user=user, evaluators=["non_empty"])
    project.write("again.yaml", "{judge: j, evaluators: [goal_completion]}")
    (project.folder / "imported.txt").unlink()
    del sys.modules["app"]
    provider.requests.clear()
    with mock.patch.object(templates, "_compiled", wraps=templates._compiled) as compiled:
        ok(project.cli("import", path))
        for parent, id in (("main", "again"), ("again", "once-more")):
            ok(project.cli("rescore", parent, "again.yaml", "--id", id))
            ok(project.cli("compare", parent, id, "--judge", "j"))
            ok(project.cli("report", id))
    assert mock.call(user["instructions"]) not in compiled.call_args_list
    assert not (project.folder / "imported.txt").exists()
    assert provider.requests == provider.requests_to("j") and any("42 1" in each.text for each in provider.requests)


def test_its_answers_and_verdicts_are_not_reused(project, provider):
    path = archive_of(project, rows(count=3), target={"model": "small"}, judge="grader", evaluators=["coherence"])
    ok(project.cli("import", path))
    calls = []
    for _ in "12":
        provider.requests.clear()
        ok(project.cli("run", "trial.yaml", "--reuse-answers"))
        calls.append(len(provider.requests))
    assert calls == [6, 0]


def test_it_joins_no_history_and_has_no_part_in_keep(project):
    keys = {"evaluators": ["exact_match"], "gate": DROP}
    ok(project.run(rows(), "--id", "main", keep=1, **keys))
    ok(project.cli("pin", "main"))
    ok(project.cli("export", "main", "-o", "main.evalfleet"))
    fresh_store(project)
    for id in ("a", "b"):
        ok(project.run(rows(wrong=20), "--id", id, **keys))
    ok(project.cli("import", "main.evalfleet"))
    assert project.stored("trial").id == "b"
    assert project.cli("gate", "b", "--baseline", "pinned").code == 2
    assert ok(project.run(rows(wrong=20), "--id", "c", keep=3, **keys)).json["gate"]["baseline"] == "b"
    ok(project.run(rows(wrong=20), "--id", "d", keep=2, **keys))
    assert [each["id"] for each in project.cli("list", "--json").json] == ["d", "c", "main"]
    ok(project.cli("pin", "main"))
    assert project.cli("gate", "d", "--baseline", "pinned").code == 1


def test_a_rescore_does_not_inherit_the_template_of_its_query(project):
    project.run([{"a": "1", "said": "x"}], "--id", "theirs", query={"template": "Say {{ a }}"})
    project.cli("export", "theirs", "-o", "theirs.evalfleet")
    project.cli("delete", "theirs")
    project.cli("import", "theirs.evalfleet")
    project.write("again.yaml", "evaluators: [non_empty]")
    assert project.cli("rescore", "theirs", "again.yaml", "--id", "ours").code == 0
    assert (project.stored("ours").plan.spec.query, "Say 1" in project.cli("rows", "ours").stdout) == (None, True)
