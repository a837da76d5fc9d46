"""Feedback is kept, read back, and changes no score."""

import uuid

import pytest

from evalfleet import Client, Refused, evaluate, trace, traceable
from evalfleet_shared.secrets import register_secret

pytestmark = pytest.mark.usefixtures("project")

ROWS = [{"id": name, "inputs": {"q": name}} for name in ("a", "b\x00")]


def right(outputs):
    return {"score": outputs["output"] == "a", "comment": "Checked."}


def run_experiment(**options):
    gate = [{"metric": "right", "pass_rate": 1}]
    search = traceable(lambda text: text, name="search")
    return evaluate(lambda inputs: search(inputs["q"]), ROWS, [right], num_repetitions=2, gate=gate, **options)


def test_feedback_is_read_back_beside_the_scores_and_changes_none(project, any_store, capsys):
    results, client = run_experiment(id=(name := uuid.uuid4().hex)), Client()
    summary, runs = results.summary, [row["run"] for row in results]
    made = client.create_feedback(runs[3].id, "stars", score=4, comment="Good\x00.", correction={"a": 1})
    client.create_feedback(key="stars", trace_id=str(runs[0].id), score=2, session_id=runs[0].session_id)
    on_call = client.create_feedback(runs[3].child_runs[0].id, "stars", score=0, value="slow")
    client.create_feedback(key="overall", value="fine", project_id=results.experiment_id)
    assert "is a metric" not in capsys.readouterr().err
    client.create_feedback(runs[3].id, "right", score=True)
    assert f"'right' is a metric of {name}" in capsys.readouterr().err

    def listed(**filters):
        return [(each.key, each.score, each.feedback_source.type) for each in Client().list_feedback(**filters)]

    assert listed(run_ids=[runs[3].id]) == [("right", False, "model"), ("stars", 4, "api"), ("right", True, "api")]
    assert list(client.list_feedback(run_ids=[on_call.run_id])) == [on_call]
    assert (on_call.run_id, on_call.trace_id) == (runs[3].child_runs[0].id, runs[3].id)
    assert listed(feedback_key=["stars"], limit=2) == [("stars", 4, "api"), ("stars", 2, "api")]
    assert [each.run_id for each in client.list_feedback(feedback_source_type=["model"])] == [run.id for run in runs]
    assert client.read_feedback(made.id) == made
    assert (results.summary, summary.gate.verdict) == (summary, "fail")
    stats = client.read_project(project_name=name)
    assert {key: (each["n"], each["avg"]) for key, each in stats.feedback_stats.items()} == {
        "right": (4, 0.5),
        "stars": (2, 3),
    }
    assert stats.session_feedback_stats["overall"]["values"] == {"fine": 1}

    client.update_feedback(made.id, score=5, correction=None)
    changed = client.read_feedback(made.id)
    assert (changed.score, changed.comment, changed.correction) == (5, "Good\x00.", None)
    client.delete_feedback(made.id)
    assert len(listed(run_ids=[runs[3].id])) == 2
    with pytest.raises(Refused, match="score cannot be changed"):
        client.update_feedback(next(client.list_feedback(run_ids=[runs[3].id])).id, score=True)

    assert project.cli("delete", name).code == 0
    with pytest.raises(Refused, match="is not in this store"):
        client.create_feedback(runs[0].id, "stars", score=1)
    run_experiment(id=name)
    assert listed(feedback_source_type="api") == []
    with pytest.raises(Refused, match="There is no feedback"):
        client.read_feedback(on_call.id)


def test_an_id_that_the_release_exported_is_still_its_run_s_and_takes_feedback():
    exported = uuid.UUID("228a60ad-4d82-5da0-aa49-54a0ffa2a1f6")  # by 0.1.0, for this experiment and example
    client, rows = Client(), [{"id": "r0", "inputs": {"q": "a"}}]
    older, newer = (evaluate(lambda inputs: "a", rows, id=name).to_pandas()["id"][0] for name in ("one", "two"))
    assert older == exported
    made = [client.create_feedback(each, "stars", score=1) for each in (exported, newer, exported)]
    assert [(each.run_id, each.session_id) for each in made] == [(older, "one"), (newer, "two"), (older, "one")]


def test_feedback_on_a_run_outside_any_experiment_is_kept_and_bad_feedback_is_refused(any_store, monkeypatch):
    monkeypatch.setattr("evalfleet_collector.store.feedback._PAGE", 2)
    client, secret = Client(), register_secret("sk-" + uuid.uuid4().hex)
    with trace("chat") as run:
        made = [client.create_feedback(run.id, "turn", score=n, comment=f"Key {secret}") for n in range(5)]
    assert secret not in made[0].comment
    for arguments, message in [
        ({"score": float("nan")}, "finite number"),
        ({"score": "good"}, "Give a label as value="),
        ({"score": 6, "feedback_config": {"type": "continuous", "min": 0, "max": 5}}, "feedback_config allows"),
        ({"feedback_id": made[0].id}, "exists"),
        ({"feedback_source_type": "app"}, "feedback_source_type should be"),
        ({"run_id": "first"}, "run_id should be a UUID"),
        ({"run_id": None}, "needs a run_id"),
        ({"comment": "x" * 100_000}, "longer than"),
        ({"key": ""}, "key: "),
    ]:
        with pytest.raises(Refused, match=message):
            client.create_feedback(**{"run_id": run.id, "key": "turn"} | arguments)
    assert list(client.list_feedback(run_ids=[run.id])) == list(client.list_feedback()) == made
