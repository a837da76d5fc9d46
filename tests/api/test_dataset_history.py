"""Changes to stored datasets, and what they mean for experiments."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from evalfleet import Client, Refused, evaluators
from support.provider import simulated

pytestmark = pytest.mark.usefixtures("project")


def capitals(name="capitals"):
    client = Client()
    client.create_dataset(name, metadata={"team": name})
    rows = [
        {"id": country, "inputs": {"question": country}, "reference_outputs": {"answer": city}, "split": "test"}
        for country, city in [("France", "Paris"), ("Australia", "Sydney"), ("Peru", "Lima")]
    ]
    return client, client.create_examples(dataset_name=name, examples=rows)["as_of"]


def answers(client, **filters):
    return [each.outputs["answer"] for each in client.list_examples(dataset_name="capitals", **filters)]


def test_every_version_can_be_read_by_its_time_or_its_tag(any_store, capsys):
    client, first = capitals()
    before = datetime.now(UTC)
    client.update_example("Australia", outputs={"answer": "Canberra"}, metadata={"checked": True})
    between = datetime.now(UTC)
    client.delete_example("France")
    client.create_example({"question": "France"}, None, "capitals", None, {"answer": "Again"}, example_id="France")
    client.update_dataset_tag(dataset_name="capitals", as_of=between, tag="prod")
    client.update_dataset_tag(dataset_name="capitals", as_of=first, tag="prod")

    for as_of in (first, before, before.isoformat(), "prod"):
        assert answers(client, as_of=as_of) == ["Paris", "Sydney", "Lima"]
    assert answers(client, as_of=between) == ["Paris", "Canberra", "Lima"]
    assert answers(client) == answers(client, as_of="latest") == ["Canberra", "Lima", "Again"]
    assert answers(client, splits=["test"], offset=1) == ["Lima"]
    assert answers(client, metadata={"checked": True}) == ["Canberra"]
    assert answers(client, example_ids=["France", "Peru"], as_of="prod") == ["Paris", "Lima"]
    assert answers(client, example_ids=[]) == []
    assert answers(client, example_ids=["Peru", *map(str, range(300))]) == ["Lima"]
    assert "found nothing for 300 of its example_ids" in capsys.readouterr().err
    [updated] = client.list_examples(example_ids=["Australia"])
    assert updated.created_at <= before < updated.modified_at <= between
    assert client.read_example("Australia", as_of="prod").outputs == {"answer": "Sydney"}
    versions = list(client.list_dataset_versions(dataset_name="capitals"))
    assert [each.tags for each in versions] == [["latest"], [], [], ["prod"], []]
    assert client.read_dataset_version(dataset_name="capitals", as_of=between) == versions[2]
    assert client.read_dataset(dataset_name="capitals").modified_at == versions[0].as_of
    for as_of, message in [("prodd", "Did you mean 'prod'"), ("2020-01-01", "history begins at"), (5, "of type int")]:
        with pytest.raises(Refused, match=message):
            answers(client, as_of=as_of)


def test_a_time_without_a_zone_is_refused_where_the_zone_would_matter(monkeypatch):
    client, _ = capitals()
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        now = datetime.now(UTC).replace(tzinfo=None)
        try:
            assert len(answers(client, as_of=now + timedelta(days=1))) == 3
            with pytest.raises(Refused, match="no time zone"):
                answers(client, as_of=now)
        finally:
            patch.undo()
            time.tzset()


def test_a_change_is_made_whole_or_not_at_all_and_never_to_a_guessed_dataset(any_store):
    client, _ = capitals()
    good = {"id": "Peru", "outputs": {"answer": "Cusco"}}
    for updates, message in [
        ([good, {"id": "Chad", "inputs": {}}], "no example 'Chad'"),
        ([good, good], "a different one"),
        ([good, {"id": "France", "output": {}}], "Did you mean 'outputs'"),
        ([good, {"id": "France", "attachments": {"a": 1}}], "'attachments' is not supported"),
    ]:
        with pytest.raises(Refused, match=message):
            client.update_examples(updates=updates)
    with pytest.raises(Refused, match="no example 'Chad'"):
        client.delete_examples(["Peru", "Chad"])
    capitals("Other capitals")
    with pytest.raises(Refused, match="in several datasets"):
        client.delete_example("Peru")
    client.delete_example("Peru", dataset_name="Other capitals")
    assert answers(client) == ["Paris", "Sydney", "Lima"]
    assert len(list(client.list_dataset_versions(dataset_name="capitals"))) == 2

    def sizes(**filters):
        return [each.example_count for each in client.list_datasets(**filters)]

    assert sizes() == sizes(dataset_name_contains="CAPITAL", data_type="kv") == [2, 3]
    assert sizes(dataset_name="capitals") == sizes(metadata={"team": "capitals"}) == [3]
    assert sizes(limit=1) == sizes(dataset_ids=[next(client.list_datasets()).id]) == [2]


def test_a_reader_keeps_to_one_version_while_the_dataset_changes():
    client = Client()
    dataset = client.create_dataset("numbers")
    client.create_examples(dataset_id=dataset.id, inputs=[{"n": n} for n in range(450)], ids=range(450))
    reader = client.list_examples(dataset.id)
    next(reader)
    client.update_examples(example_ids=range(450), inputs=[{"n": -1}] * 450)
    assert [each.inputs["n"] for each in reader] == list(range(1, 450))


def test_a_changed_example_is_asked_and_judged_again_and_the_past_stands(project, provider):
    def run(id):
        options = {"judge": "judge", "reuse_answers": True, "id": id}
        return client.evaluate({"model": "m"}, "capitals", ["exact_match", evaluators.equivalence()], **options)

    client, _ = capitals()
    provider.reply = lambda request: "Sydney" if request.body["model"] == "m" else simulated(request)
    first = run("first")
    summary, rows, asked = first.summary, list(first), len(provider.requests)
    client.update_example("Australia", outputs={"answer": "Canberra"})
    client.update_example("Peru", inputs={"question": "Chile"})
    second = run("second")
    again = sorted(
        (each.body["model"], "Chile" in each.text, "Canberra" in each.text) for each in provider.requests[asked:]
    )
    assert again == [("judge", False, True), ("judge", True, False), ("m", True, False)]
    client.delete_example("France")
    assert (first.summary, list(first)) == (summary, rows)
    assert (summary.metrics["exact_match"].mean, second.summary.metrics["exact_match"].mean) == (1 / 3, 0)
    assert "2 examples (Australia, Peru)" in " ".join(project.cli("compare", "first", "second").stdout.split())


@pytest.mark.parametrize(
    "change",
    [
        {"outputs": {"city": "Paris", "river": "Loire"}},
        {"outputs": {"city": "Paris"}},
        {"inputs": {"query": "France", "language": "de"}},
    ],
)
def test_a_comparison_tells_of_a_change_to_a_field_that_only_code_reads(project, change):
    client = Client()
    dataset = client.create_dataset("places")
    inputs, outputs = {"query": "France", "language": "en"}, {"city": "Paris", "river": "Seine"}
    client.create_example(inputs, dataset.id, outputs=outputs, example_id="France")
    for id in ("first", "second"):
        client.evaluate(str, "places", [lambda reference_outputs: "Seine" in reference_outputs.values()], id=id)
        client.update_example("France", **change)
    assert "1 example (France)" in " ".join(project.cli("compare", "first", "second").stdout.split())
