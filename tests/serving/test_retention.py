from sqlalchemy import select

from evalfleet_collector.store import tables

GATED = {"evaluators": ["exact_match"], "gate": [{"metric": "exact_match", "mean": 1}]}


def run(project, experiment_id, *flags, said="a", **keys):
    return project.run([{"query": "q", "reference": "a", "said": said}], "--id", experiment_id, *flags, **GATED, **keys)


def ids(project):
    return sorted(entry["id"] for entry in project.cli("list", "--json").json)


def test_keep_spares_the_newest_and_every_baseline_in_use(any_store, project):
    for experiment_id in ("pinned-one", "named", "old", "last-good"):
        run(project, experiment_id)
    assert project.cli("pin", "pinned-one").code == 0
    run(project, "other", name="other", baseline="named")
    run(project, "waiting", "--detach")
    for experiment_id in ("bad-1", "bad-2"):
        assert run(project, experiment_id, said="b", keep=1).code == 1
    assert ids(project) == ["bad-2", "last-good", "named", "other", "pinned-one", "waiting"]
    with project.store() as db, db.reading() as connection:
        assert len(connection.scalars(select(tables.examples.c.experiment)).all()) == 6


def test_resuming_an_old_run_does_not_bring_its_keep_back(project):
    run(project, "a", "--detach", keep=1)
    run(project, "b")
    run(project, "c")
    assert project.cli("resume", "a").code == 0
    assert ids(project) == ["a", "b", "c"]


def test_delete_refuses_a_baseline_until_nothing_is_measured_against_it(project):
    run(project, "good")
    run(project, "bad", said="b")
    refused = project.cli("delete", "good")
    assert refused.code == 2
    assert "good is the baseline of bad" in refused.stderr
    assert project.cli("delete", "bad", "--json").json == {"deleted": "bad"}
    project.cli("pin", "good")
    assert "pinned" in project.cli("delete", "good").stderr
    run(project, "better")
    assert project.cli("delete", "better").code == 0
    assert ids(project) == ["good"]
