"""An image is stored once, outlives its file, travels in an archive, and goes with the last experiment that uses it."""

import base64
import json
import shutil
import threading

import pytest
import sqlalchemy as sa

from archives.archive_files import edit, fresh_store, ok, row_counts
from evalfleet_collector.store import experiments, images, tables
from evalfleet_collector.store.experiments import NewExperiment
from evalfleet_shared.records.images import digest_of
from support.pictures import data_url, png, sent_images
from support.processes import wait_until

KEYS = {"target": {"column": "said", "images": "photo"}, "evaluators": ["has_image"]}
JUDGED = KEYS | {"evaluators": ["relevance"], "judge": "j"}


def rows(project, *seeds):
    for seed in seeds:
        project.write(f"pets/{seed}.png", png(seed))
    return [{"query": f"What is {n}?", "said": "A pet.", "photo": f"pets/{seed}.png"} for n, seed in enumerate(seeds)]


def test_an_image_is_stored_once_and_for_as_long_as_it_is_used(project, provider, any_store):
    ok(project.run(rows(project, 1, 1, 2, 9), "--id", "a", "--limit", 3, repetitions=2, **KEYS))
    ok(project.run(rows(project, 2, 3), "--id", "b", name="grid", matrix={"repetitions": [1, 2]}, **KEYS))
    assert row_counts(project)["images"] == 3
    shutil.rmtree(project.folder / "pets")
    ok(project.cli("rescore", "a", project.experiment([], **JUDGED), "--id", "again"))
    assert sent_images(provider.requests) == sorted([data_url(png(seed))] for seed in (1, 1, 2) * 2)
    ok(project.cli("delete", "a"))
    assert row_counts(project)["images"] == 3
    ok(project.cli("delete", "again"))
    assert row_counts(project)["images"] == 2
    for seed in (4, 5, 6):
        ok(project.run(rows(project, seed), name="nightly", keep=1, **KEYS))
    with project.store() as db:
        assert [seed for seed in range(10) if images.read(db, digest_of(png(seed)))] == [2, 3, 6]


def test_a_deletion_spares_an_image_whose_new_use_is_not_yet_committed(project, postgres_url, monkeypatch):
    monkeypatch.setenv("EVALFLEET_DB", postgres_url)
    ok(project.run(rows(project, 1), **KEYS))
    old, digest = project.stored(), digest_of(png(1))
    with project.store() as db, project.store() as other:
        deletion = threading.Thread(target=experiments.remove, args=[other, old])
        waiting = sa.select(sa.column("pid")).select_from(sa.table("pg_locks")).where(sa.text("NOT granted"))

        @sa.event.listens_for(db.engine, "after_cursor_execute")
        def delete_meanwhile(connection, cursor, statement, *_):
            if statement.startswith(f"INSERT INTO {tables.image_uses.name}"):
                deletion.start()
                wait_until(lambda: other.fetch(waiting) or not deletion.is_alive())

        experiments.create(db, NewExperiment("new", old.plan, (), images=[digest]))
        deletion.join()
        assert images.read(db, digest) == png(1) and experiments.by_pk(db, old.pk) is None


def test_a_file_that_changes_while_the_run_is_stored_leaves_nothing_behind(project, monkeypatch):
    given, add = rows(project, 1, 2), images.add
    monkeypatch.setattr(images, "add", lambda *args: (project.write("pets/2.png", png(3)), add(*args)))
    outcome = project.run(given, **KEYS)
    assert outcome.code == 2 and "2.png changed" in outcome.stderr and row_counts(project) == {}


def test_an_archive_carries_its_images(project, provider, any_store):
    ok(project.run(rows(project, 1, 2), "--id", "main", **KEYS))
    ok(project.cli("export", "main", "-o", "main.evalfleet"))
    assert ok(project.cli("import", "main.evalfleet", "--json")).json["added"] == []
    ok(project.cli("delete", "main"))
    ok(project.run(rows(project, 1, 2), "--id", "next", "--baseline", "main.evalfleet", **KEYS))
    assert row_counts(project)["images"] == 2
    fresh_store(project)
    shutil.rmtree(project.folder / "pets")
    ok(project.cli("import", "main.evalfleet"))
    ok(project.cli("rescore", "main", project.experiment([], **JUDGED)))
    assert sent_images(provider.requests) == sorted([data_url(png(seed))] for seed in (1, 2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda records: records.pop(), "image is missing"),
        (lambda records: records[0].update(data=base64.b64encode(png(3)).decode()), "not what a run could have"),
    ],
)
def test_an_archive_with_a_missing_or_another_image_is_refused_whole(project, change, cause):
    ok(project.run(rows(project, 1, 2), **KEYS))
    ok(project.cli("export", "trial", "-o", "main.evalfleet"))
    fresh_store(project)
    edit(project.folder / "main.evalfleet", "images", change)
    outcome = project.cli("import", "main.evalfleet")
    assert outcome.code == 2 and cause in " ".join(outcome.stderr.split()) and row_counts(project) == {}


def test_saved_examples_run_again_with_the_same_images(project, provider):
    given = [*rows(project, 1), {"query": "And this?", "said": "A pet.", "photo": data_url(png(2))}]
    ok(project.run(given, **KEYS))
    ok(project.cli("export", "trial", "--format", "dataset", "-o", "saved.jsonl"))
    ok(project.cli("export", "trial", "-o", "items.jsonl"))
    project.write("elsewhere/saved.jsonl", (project.folder / "saved.jsonl").read_text())

    def run(dataset):
        provider.requests.clear()
        return project.run([], dataset=dataset, **JUDGED | {"target": {"model": "w", "images": "photo"}})

    for dataset in ("items.jsonl", "elsewhere/saved.jsonl"):
        ok(run(dataset))
        assert sent_images(provider.requests_to("w")) == sorted([data_url(png(seed))] for seed in (1, 2))
    fresh_store(project)
    assert "cannot be read" in run("elsewhere/saved.jsonl").stderr
    project.write("pets/1.png", png(3))
    assert "1 file changed since these examples were saved" in json.dumps(ok(run("saved.jsonl")).json["warnings"])
    assert sent_images(provider.requests_to("w")) == sorted([data_url(png(seed))] for seed in (3, 2))
