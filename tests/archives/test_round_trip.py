import os
import subprocess
import uuid
from unittest import mock

from archives.archive_files import archive_of, fresh_store, members, ok, row_counts, rows
from evalfleet_collector.analysis.archives import format, writing
from evalfleet_collector.store import feedback, tables
from evalfleet_collector.store.database import StoreUnavailable
from evalfleet_collector.store.leases import Lease
from evalfleet_shared import secrets
from evalfleet_shared.once import once
from support.processes import EVALFLEET
from support.provider import failure

CHECKS = """
    def shape(outputs):
        return [{"key": "Zero", "score": -0.0}, {"key": "é", "value": "a\\x00b"}, {"key": "_small", "score": 1e-300}]

    def odd(inputs):
        return {"plain": float("inf"), "fails": 2**70}.get(inputs["query"], 1)

    def overall(outputs):
        return {"key": "count", "score": len(outputs)}
"""
MATRIX = {"target.column": ["said", "reference"]}


def test_export_import_and_export_give_the_same_bytes_between_sqlite_and_postgresql(project, provider, postgres_url):
    project.write("checks.py", CHECKS)
    texts = ["plain", "nul \x00 and \x01", "漢字 \u2028 🙂\r\n", "long " * 1000, "fails"]
    provider.reply = lambda call: failure(400, "No.") if call.text == "fails" else call.text
    given = [{"id": f"{n}\x01", "query": text, "reference": text} for n, text in enumerate(texts * 21)]
    keys = {
        "evaluators": ["exact_match", "bleu", {"function": "checks:shape"}, {"function": "checks:odd"}],
        "summary_evaluators": ["checks:overall"],
    }
    ran = project.run(given, "--id", "main", target={"model": "gpt-4o-mini"}, repetitions=2, max_errors=0.5, **keys)
    assert ran.json["items"] == {"total": 210, "done": 210, "errored": 84}
    notes = [
        feedback.FeedbackRecord(id=str(uuid.uuid4()), item=item, key="useful", score=1, created_at=n, modified_at=n)
        for n, item in enumerate([None, *range(210)])
    ]
    pk = project.stored("main").pk
    with project.store() as db:
        for note in notes:
            feedback.add(db, pk, note)
    items, first = project.export("main"), project.folder / "first.evalfleet"
    ok(project.cli("export", "main", "-o", first))
    source = first
    for number, url in enumerate([postgres_url, f"sqlite:///{project.folder}/other.db"]):
        os.environ["EVALFLEET_DB"] = url
        assert ok(project.cli("import", source, "--json")).json == {
            "id": "main",
            "name": "trial",
            "experiments": ["main"],
            "added": ["main"],
        }
        assert project.cli("show", "trial", "--json").json == ran.json
        assert project.export("main") == items
        with project.store() as db:
            assert list(feedback.of_experiment(db, project.stored("main").pk)) == notes
        ok(project.cli("report", "main"))
        ok(project.cli("export", "main", "-o", source := project.folder / f"{number}.evalfleet"))
        assert source.read_bytes() == first.read_bytes()


def test_importing_again_changes_nothing_and_a_namesake_is_not_overwritten(project, any_store):
    ok(project.run(rows(), "--id", "main", evaluators=["exact_match"]))
    ok(project.cli("export", "main", "-o", "main.evalfleet"))
    before = row_counts(project)
    assert ok(project.cli("import", "main.evalfleet", "--json")).json["added"] == []  # into the store that it came from
    assert row_counts(project) == before

    ok(project.cli("delete", "main"))
    ok(project.run(rows(wrong=10), "--id", "main", evaluators=["exact_match"]))
    refused = project.cli("import", "main.evalfleet")
    assert (refused.code, "a different experiment with the id 'main'" in refused.stderr) == (2, True)
    assert row_counts(project) == before
    assert "is the name of runs" in project.cli("import", "main.evalfleet", "--id", "trial").stderr
    assert "cannot be an id" in project.cli("import", "main.evalfleet", "--id", "a b").stderr

    assert [ok(project.cli("import", "main.evalfleet", "--id", "old", "--json")).json["added"] for _ in "12"] == [
        ["old"],
        [],
    ]
    shown = {id: project.cli("show", id, "--json").json for id in ("main", "old")}
    assert {each["id"]: each["metrics"]["exact_match"]["mean"] for each in shown.values()} == {"main": 0.75, "old": 1}


def test_a_matrix_travels_whole(project):
    path = archive_of(project, rows(wrong=20), matrix=MATRIX)
    assert ok(project.cli("import", path, "--json")).json["added"] == ["main-said", "main-reference"]
    entries = project.cli("leaderboard", "trial", "--json").json["entries"]
    assert [each["variant"]["target.column"] for each in entries] == ["reference", "said"]
    ok(project.cli("export", "main", "-o", "again.evalfleet"))
    assert (project.folder / "again.evalfleet").read_bytes() == path.read_bytes()

    ok(project.cli("delete", "main-said"))
    assert ok(project.cli("import", path, "--json")).json["added"] == ["main-said"]
    assert ok(project.cli("import", path, "--id", "b", "--json")).json["added"] == ["b-said", "b-reference"]
    assert row_counts(project)["matrices"] == 2

    fresh_store(project)
    ok(project.run(rows(), "--id", "main", evaluators=["exact_match"]))
    assert "a different experiment" in project.cli("import", path).stderr
    assert "matrices" not in row_counts(project)


def test_standard_output_gets_the_same_archive(project):
    path = archive_of(project)
    ok(project.cli("import", path))
    piped = subprocess.run([*EVALFLEET, "export", "main", "--format", "archive"], capture_output=True, check=True)
    assert piped.stdout == path.read_bytes()


def test_a_failed_export_leaves_the_earlier_file(project):
    path = archive_of(project)
    before = path.read_bytes()
    assert project.cli("export", "nothing", "-o", path).code == 2
    ok(project.cli("run", "trial.yaml", "--detach", "--id", "next"))
    with mock.patch.object(writing.archives, "pages", side_effect=StoreUnavailable("The store failed.")):
        assert project.cli("export", "next", "-o", path).code == 3
    with mock.patch.object(format, "MAX_UNPACKED_BYTES", format.MAX_MANIFEST_BYTES + 100):
        assert "holds at most" in project.cli("export", "next", "-o", path).stderr
    with project.store() as db:
        Lease.take(db, project.stored("next"), "another process")
    assert "still running" in project.cli("export", "next", "-o", path).stderr
    assert path.read_bytes() == before
    assert not list(project.folder.glob(".export*"))
    assert "cannot be written" in project.cli("export", "next", "-o", path / "inner.evalfleet").stderr


def test_no_secret_and_no_local_folder_travels(project, provider, monkeypatch):
    key, other = "sk-" + "a1" * 12, 'pass"word-2468'
    os.environ |= {"GATEWAY": key, "DB_PASSWORD": other}
    provider.reply = lambda call: call.text
    given = [{"query": f"{'long ' * 1000}{other} end", "note": key, "reference": "x"}]
    keys = {"models": {"m": {"model": "m", "api_key_env": "GATEWAY"}}, "target": {"model": "m"}}
    project.run(given, "--id", "main", evaluators=["exact_match"], **keys)
    monkeypatch.setattr(secrets, "_known_secrets", once(secrets._known_secrets.__wrapped__))  # as in a new process
    assert "was masked" in ok(project.cli("export", "main", "-o", "main.evalfleet")).stderr
    content = b"".join(members(project.folder / "main.evalfleet").values()).decode()
    assert [text for text in (key, "word-2468", str(project.folder)) if text in content] == []
    fresh_store(project)
    ok(project.cli("import", "main.evalfleet"))
    assert f"long {'*' * len(other)} end" in str(project.export("main"))


# What an archive does not carry, and why. A new table or column goes here or into `archives/format.py`.
LEFT_OUT = {
    **dict.fromkeys(["datasets", "dataset_versions", "dataset_tags", "dataset_examples"], "not a run's"),
    **dict.fromkeys(["slots", "notices", "receipts", "conversations"], "a driver's or a server's own state"),
    **dict.fromkeys(["items.reuse_key", "scores.reuse_key"], "an archive is not a cache"),
    **dict.fromkeys(["experiments.pinned", "experiments.imported"], "each store decides"),
    **{f"experiments.{name}": "a key of one store" for name in ("pk", "key", "parent_pk", "baseline_pk", "matrix_pk")},
    **{f"{name}.experiment": "a key of one store" for name in ("examples", "items", "scores", "usage", "feedback")},
    **{f"labels.{name}": "follows from the item" for name in ("subject", "example_id", "repetition", "answer_id")},
    "labels.version": "a count of one store's",
    "image_uses": "follows from the images that an experiment's part holds",
    **dict.fromkeys(["matrices.pk", "experiments.owner_pk"], "a key of one store"),
    **{
        f"experiments.{name}": "a driver's own state"
        for name in ("ready", "note", "lease_epoch", "lease_owner", "lease_until", "cancel_requested", "turn_epoch")
    },
}


def test_every_table_and_column_is_carried_or_deliberately_left_out():
    records = {"experiments": format.ExperimentRecord, "matrices": format.MatrixRecord}
    records |= {part.name: part.record for part in (*format.PARTS, format.LABELS)}
    carried = {f"{table}.{field}" for table, record in records.items() for field in record.model_fields}
    carried.remove("labels.item")
    columns = {f"{name}.{column.name}" for name, table in tables.metadata.tables.items() for column in table.c}
    left_out = {column for column in columns if column in LEFT_OUT or column.partition(".")[0] in LEFT_OUT}
    assert columns - left_out == carried
