"""Upgrades the stores that release 0.1.0 wrote, some of them put in an odd state first."""

import json
from pathlib import Path

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, inspect, text

from decisions.recorded import run_matches
from evalfleet_collector.analysis.baselines import baseline_of
from evalfleet_collector.analysis.labels.drawing import draw, record
from evalfleet_collector.analysis.labels.questions import questions_of
from evalfleet_collector.analysis.labels.samples import labels_of
from evalfleet_collector.store import datasets, experiments, rows, search
from evalfleet_collector.store.database import REVISION, Database, alembic_config
from evalfleet_shared.records.examples import Example
from release import stores

RELEASE = Path(stores.__file__).parent / "released" / "0.1.0"
PAIRWISE, PAUSED_PAIRWISE, HIGHEST = 7, 26, 27  # primary keys in both dumps
PARTS = ("examples", "items", "scores", "usage", "receipts")


class Store:
    """Runs SQL on a store without upgrading it."""

    def __init__(self, url):
        self.url, self.engine = url, create_engine(url.replace("postgresql:", "postgresql+psycopg:"))

    def sql(self, statement, **values):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def contents(self):
        tables = inspect(self.engine).get_table_names()
        return {name: sorted(repr(row._asdict()) for row in self.sql(f"SELECT * FROM {name}")) for name in tables}

    def examples(self, pk):
        stored = self.sql("SELECT data FROM examples WHERE experiment = :pk ORDER BY position", pk=pk)
        return [json.loads(data) for (data,) in stored]

    def delete(self, experiment_id):
        [(pk,)] = self.sql("DELETE FROM experiments WHERE id = :id RETURNING pk", id=experiment_id)
        for part in PARTS:
            self.sql(f"DELETE FROM {part} WHERE experiment = :pk", pk=pk)

    def upgraded(self):
        with Database(self.url) as db:
            return {experiment.id: experiment for experiment in experiments.recent(db)}


@pytest.fixture
def store(project, any_store):
    stores.load(project, any_store, RELEASE)
    loaded = Store(any_store)
    yield loaded
    loaded.engine.dispose()


def references(upgraded, column):
    ids = {experiment.pk: experiment.id for experiment in upgraded.values()}
    return {each.id: ids[pk] for each in upgraded.values() if (pk := getattr(each, column)) is not None}


def test_an_upgraded_store_has_the_schema_of_a_new_one(store):
    with Database(store.url) as db, db.writing() as connection:
        config = alembic_config(connection)
        command.check(config)
        assert ScriptDirectory.from_config(config).get_current_head() == REVISION


def test_the_experiments_of_an_upgraded_store_can_be_labelled(store):
    finished = [each for each in store.upgraded().values() if each.status == "completed" and each.kind != "pairwise"]
    with Database(store.url) as db:
        questions = [question for each in finished for question in questions_of(db, each)[:1]]
        assert len(questions) > 5
        for question in questions:
            drawn = draw(db, question, 1)
            record(db, question, dict.fromkeys(drawn, "fail"))
            assert set(drawn) <= labels_of(db, question.experiment, question.key).random.keys() != set()


def test_each_experiment_gets_its_kind_stop_reason_parent_and_baseline(store):
    upgraded = store.upgraded()
    paused_pairwise, pairwise = (each.id for each in upgraded.values() if each.pk in (PAIRWISE, PAUSED_PAIRWISE))
    assert len(upgraded) == HIGHEST
    assert {each.id: each.kind for each in upgraded.values() if each.kind != "evaluation"} == {
        **dict.fromkeys(("rescored", "paused-rescore"), "rescore"),
        **dict.fromkeys((pairwise, paused_pairwise), "pairwise"),
    }
    assert all(each.kind == each.plan.answers.experiment_kind for each in upgraded.values())
    assert {each.id: each.stop_reason for each in upgraded.values() if each.stop_reason} == {
        **dict.fromkeys(("bad-key", "no-credit", "own-code", "paused-rescore", paused_pairwise), "setup"),
        **{name: name for name in ("cancelled", "budget", "interrupted")},
        "keyless": "cannot_serve",
        "patience": "provider_outage",
    }
    assert references(upgraded, "parent_pk") == {"rescored": "v1", "paused-rescore": "v2"}
    assert references(upgraded, "baseline_pk") == {"v1": "v0", "v2": "v1", "cut": "v1", "rescored": "v1"}
    assert (upgraded[pairwise].plan.answers.base, upgraded[pairwise].plan.answers.candidates) == ("v1", ["v2"])


def test_the_other_sentences_of_the_release_become_stop_reasons(store):
    sentences = {
        "bad-key": ("Declined by 2 workers: x has failed for 3 s: no module", "declined"),
        "no-credit": ("Waiting for Redis: refused", "redis_outage"),
        "own-code": ("Waiting for the store: locked", "store_outage"),
        "budget": ("Its driver failed with KeyError.", "driver_failed"),
        "keyless": ("Another driver has taken over keyless.", "lease_lost"),
        "patience": (None, "setup"),
    }
    for experiment_id, (sentence, _) in sentences.items():
        store.sql("UPDATE experiments SET reason = :sentence WHERE id = :id", sentence=sentence, id=experiment_id)
    upgraded = store.upgraded()
    assert {id: (upgraded[id].reason, upgraded[id].stop_reason) for id in sentences} == sentences


def test_an_id_that_was_used_again_is_not_taken_for_the_deleted_parent_or_baseline(store):
    store.delete("v1")
    store.sql("UPDATE experiments SET id = 'v1' WHERE id = 'queued'")
    # As after `resume --retry-errors`, which keeps the baseline and clears the time at which the run finished.
    store.sql("UPDATE experiments SET status = 'paused', finished_at = NULL WHERE id = 'cut'")
    upgraded = store.upgraded()
    assert references(upgraded, "parent_pk") == {"paused-rescore": "v2"}
    assert references(upgraded, "baseline_pk") == {}


def test_a_baseline_is_kept_if_it_is_older_or_was_created_during_the_run(store):
    store.sql("UPDATE experiments SET status = 'paused', finished_at = NULL WHERE id = 'cut'")
    store.sql("UPDATE experiments SET baseline_id = 'errors', finished_at = finished_at + 3600 WHERE id = 'v2'")
    baselines = references(store.upgraded(), "baseline_pk")
    assert (baselines["cut"], baselines["v2"]) == ("v1", "errors")


def test_the_pairs_are_whole_whatever_their_number_and_text(store):
    awkward, [first, *_] = "nul \x00 \x01 \u2028 北京 🙂 %s :name ' \\", store.examples(PAIRWISE)
    first["metadata"]["_pair"]["answers"][0][0] |= {"response": awkward, "cost": 0.00002}
    for position in range(3, 450):
        data = json.dumps(first | {"id": f"e{position}"}, ensure_ascii=False)
        values = {"pk": PAIRWISE, "position": position, "id": f"e{position}", "data": data}
        store.sql("INSERT INTO examples VALUES (:pk, :position, :id, :data)", **values)
    store.sql("UPDATE examples SET data = :data WHERE experiment = :pk AND position = 0", pk=PAIRWISE, data=data)
    store.sql("UPDATE experiments SET total = 450 WHERE pk = :pk", pk=PAIRWISE)
    store.sql("UPDATE experiments SET plan = replace(plan, 'A history.', :text)", text="北京\\u0000🙂")
    before = {pk: store.examples(pk) for pk in (PAIRWISE, PAUSED_PAIRWISE)}
    with Database(store.url) as db:
        for pk, originals in before.items():
            for original, example in zip(originals, rows.all_examples(db, experiments.by_pk(db, pk)), strict=True):
                hidden = original["metadata"].pop("_pair")
                assert example == Example.model_validate(original | {"pair": hidden, "recorded": None})
                assert example.query == hidden["query"]
        for wanted in ("北京 🙂", "nul \x00"):
            assert 0 in search.find_items(db, experiments.by_pk(db, PAIRWISE), search.RowFilter(text=wanted), 5)
        assert experiments.by_id(db, "v0").plan.spec.description == "北京\x00🙂"
    assert '"cost":0.00002' in store.sql("SELECT data FROM examples WHERE experiment = :pk", pk=PAIRWISE)[0].data
    assert '"_pair' not in str(store.contents())


def test_a_stored_dataset_keeps_its_rows_and_its_history_begins_with_the_upgrade(store):
    [(dataset_id, created_at)] = store.sql("SELECT id, created_at FROM datasets")
    awkward = "nul \x00 \x01 北京"
    for position in range(2, 450):
        data = json.dumps({"id": f"{awkward}{position}", "inputs": {"n": position}, "outputs": {}, "metadata": {}})
        store.sql("INSERT INTO dataset_rows VALUES (:id, :at, :data)", id=dataset_id, at=position, data=data)
    store.sql("INSERT INTO datasets VALUES ('none', 'empty', NULL, 1)")
    before = [json.loads(data) for (data,) in store.sql("SELECT data FROM dataset_rows ORDER BY position")]
    with Database(store.url) as db:
        dataset = datasets.find(db, "capitals")
        [first] = datasets.versions_of(db, dataset)
        assert list(datasets.rows_of(db, dataset)) == before
        example = next(datasets.examples_of(db, dataset))
        assert (example.created_at.timestamp(), example.modified_at) == (pytest.approx(created_at, abs=1e-3), None)
        datasets.revise(db, dataset, {f"{awkward}449": None})
        dataset = datasets.find(db, "capitals")
        assert list(datasets.rows_of(db, dataset)) == before[:-1]
        assert [each.values for each in datasets.examples_of(db, dataset, first.as_of)] == before
        assert datasets.find(db, "empty").example_count == 0


def test_the_key_of_a_deleted_experiment_is_not_used_again(store, project):
    store.delete("queued")
    assert run_matches(project, "+", "--id", "new").code == 0
    assert project.stored("new").pk == HIGHEST + 1


def test_a_failure_part_way_leaves_the_store_as_it_was_and_it_can_be_upgraded_later(store):
    last_pair = f"WHERE experiment = {PAUSED_PAIRWISE} AND position = 2"
    store.sql(f"UPDATE examples SET data = '?' || data {last_pair}")
    before = store.contents()
    with pytest.raises(json.JSONDecodeError):
        Database(store.url)
    assert store.contents() == before
    assert store.sql("SELECT version_num FROM evalfleet_version") == [("0001",)]
    store.sql(f"UPDATE examples SET data = substr(data, 2) {last_pair}")
    assert len(store.upgraded()) == HIGHEST


def test_half_created_and_half_deleted_experiments_stay_hidden_and_are_erased_later(store, project):
    half_created, half_deleted = (PAUSED_PAIRWISE, 25), (PAIRWISE, 3)  # with a rescore, and with v1
    hide = "UPDATE experiments SET ready = false, id = :hidden || key, lease_until = 0 WHERE pk = :pk"
    for pk in half_created + half_deleted:
        store.sql(hide, hidden="\n", pk=pk)
        store.sql("DELETE FROM examples WHERE experiment = :pk AND position >= :kept", pk=pk, kept=int(pk > PAIRWISE))
    store.sql(f"UPDATE experiments SET parent = NULL, total = 0, status = 'queued' WHERE pk IN {half_created}")
    upgraded = store.upgraded()
    assert len(upgraded) == HIGHEST - 4
    assert references(upgraded, "parent_pk") == references(upgraded, "baseline_pk") == {}
    assert run_matches(project, "+").code == 0
    assert store.sql(f"SELECT pk FROM experiments WHERE pk IN {half_created + half_deleted}") == []
    for part in PARTS:
        assert store.sql(f"SELECT * FROM {part} WHERE experiment IN {half_created + half_deleted}") == []


def test_a_recorded_baseline_does_not_become_a_later_experiment_with_the_same_id(any_store, project):
    for experiment_id in ("first", "second", "third"):
        run_matches(project, "+", "--id", experiment_id)
    with project.store() as db:
        assert baseline_of(db, project.stored("second")).id == "first"
        assert project.cli("delete", "first").code == 0
        run_matches(project, "-", "--id", "first")
        assert project.stored("second").baseline_pk != project.stored("first").pk
        assert baseline_of(db, project.stored("second")) is None
