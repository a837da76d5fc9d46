"""`target.images`: what a cell may hold, and what each kind of target and judge is sent."""

import json
import os
from pathlib import Path

import pytest

from evalfleet import Client, evaluate, traceable
from evalfleet_shared.records.images import MAX_IMAGE_BYTES, reference_to
from support.pictures import data_url, images_in, png, sent_images
from support.provider import Http

CAT, DOG = data_url(png(1)), data_url(png(2))
WEB = "https://images.invalid/bird.png"
MODEL = {"model": "w", "images": "photo"}
RECORDED = {"column": "said", "images": "photo"}


@pytest.fixture(autouse=True)
def _files(project):
    project.write("pets/cat.png", png(1))
    project.write("pets/dog.jpg", png(2))  # its content decides, and not its name


def ok(outcome):
    assert outcome.code == 0, outcome.stderr
    return outcome


def test_a_cell_as_people_type_it_names_the_same_images(project, provider):
    project.write("data/pets/cat.png", png(1))
    (project.folder / "data/link.png").symlink_to("pets/cat.png")
    cells = [" pets/cat.png ", "pets\\cat.png", "./pets/../pets/cat.png", "link.png", CAT]
    cells += [str(project.folder / "data/pets/cat.png"), "['pets/cat.png']"]
    both = json.dumps(["pets/cat.png", f" {WEB}"]).replace('"', '""')
    lines = [f'Q{n},"{cell}"' for n, cell in enumerate([*cells, both, "", "[]"])]
    project.write("data/rows.csv", "\ufeff" + "\r\n".join(["question, Photo", *lines]))
    outcome = ok(project.run([], dataset="data/rows.csv", target=MODEL, evaluators=["has_image"]))
    assert sent_images(provider.requests) == [[], [], *[[CAT]] * len(cells), [CAT, WEB]]
    (warning,) = outcome.json["warnings"]
    assert "'photo' is blank in 1 row" in warning and "rows.csv:10" in warning
    assert "iVBOR" not in json.dumps(project.export())


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("cow.png", "'cow.png' cannot be read (No such file"),
        ("../pets/cat.png", "outside the dataset's folder"),
        ("{project}/pets/cat.png", "outside the dataset's folder"),
        ("link.png", "outside the dataset's folder"),
        ("linked/cat.png", "outside the dataset's folder"),
        ("C:\\pets\\cat.png", "outside the dataset's folder"),
        (".", "is not a file"),
        ("notes.png", "not PNG, JPEG, GIF or WebP"),
        ("drawing.png", "is SVG"),
        ("huge.png", "over the limit of 20 MiB"),
        (["half.png", "half.png"], "together over the limit"),
        (["a.png"] * 101, "more than 100 images"),
        ("a.png; b.png", "dataset.lists"),
        (f"{WEB},{WEB}", "dataset.lists"),
        ('["a.png", "b.pn', "cut short"),
        (7, "not a path or a URL"),
        ("file:///pets/cat.png", "starts with file:"),
        ("https://me:hunter2@images.invalid/a.png", "holds a key or password"),
        ("https://images.invalid/a.png?api_key=hunter2", "holds a key or password"),
        ("data:image/svg+xml;base64,PHN2Zy8+", "is SVG"),
        (CAT[:-5], "not in base64"),
        (reference_to(png(9)), "not in this store"),
        (" ", "blank in every row"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_no_image_of_the_dataset_is_refused_by_its_cause(project, cell, cause):
    project.write("data/notes.png", "Remember the milk.")
    project.write("data/drawing.png", '<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg"/>')
    os.truncate(project.write("data/huge.png", png(1)), 2**36)
    os.truncate(project.write("data/half.png", png(1)), MAX_IMAGE_BYTES // 2 + 1)
    (project.folder / "data/link.png").symlink_to("../pets/cat.png")
    (project.folder / "data/linked").symlink_to("../pets")
    row = json.dumps({"query": "What?", "said": "A cat.", "photo": cell}).replace("{project}", str(project.folder))
    project.write("data/rows.jsonl", row)
    outcome = project.run([], dataset="data/rows.jsonl", target=RECORDED, evaluators=["has_image"])
    assert outcome.code == 2 and cause in " ".join(outcome.stderr.split()), outcome.stderr
    assert "hunter2" not in outcome.stderr + outcome.stdout and project.stored() is None


def test_a_target_that_would_not_see_the_images_is_refused(project, provider):
    project.write("bot.py", "def blind(inputs):\n    return 'A cat.'\n")
    for target, cause in [
        (MODEL | {"images": "fhoto"}, "Did you mean 'photo'?"),
        (MODEL | {"prompt": "{{ query }} {{ images }}"}, "cannot see images that are written into a text"),
        (MODEL | {"prompt": "{{ query }} {{ photo }}"}, "'photo' is undefined"),
        ({"function": "bot:blind", "images": "photo"}, "must take `attachments`"),
        ({"http": {"url": provider.url, "body": {"q": "{{ query }}"}}, "images": "photo"}, "leaves out the images"),
    ]:
        outcome = project.run([{"query": "What?", "photo": "pets/cat.png"}], target=target, evaluators=["has_image"])
        assert outcome.code == 2 and cause in " ".join(outcome.stderr.split()), outcome.stderr
    assert provider.requests == []


def test_images_that_no_model_is_shown_get_a_warning(project, provider):
    def warnings(rows, **keys):
        return " ".join(ok(project.run(rows, **{"evaluators": ["relevance"], "judge": "j"} | keys)).json["warnings"])

    for cell in (["pets/cat.png"], "['a.png', 'b.png']", "Scan 2 (1).JPG", f"{WEB}?w=300", CAT):
        rows = [{"query": "Open a.png", "photo": ""}, {"query": "What?", "photo": cell}]
        found = warnings(rows, target={"model": "w"})
        assert "'photo' names images, and the model is not shown them" in found and "'query'" not in found
    rows = [{"query": "What?", "said": "A cat.", "photo": "pets/cat.png"}]
    assert warnings(rows, evaluators=["fluency"]) == ""
    assert "'photo' names images, and the judge is not shown them" in warnings(rows)
    assert warnings(rows, target=RECORDED) == ""
    ok(project.cli("export", "trial", "--format", "dataset", "-o", "saved.jsonl"))
    assert "'photo' names images" in warnings([], dataset="saved.jsonl", target={"model": "w"})


def test_a_stray_name_or_an_image_in_the_messages_gets_no_warning(project, provider):
    cells = [("a.py", "The upload fails for logo.png"), ("logo.png", "I cannot log in."), ("b.md", "Thanks.")]
    mixed = [{"query": f"https://files.invalid/{file}", "file": file, "ticket": ticket} for file, ticket in cells]
    asked = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": CAT}}]}
    for rows, target in (
        (mixed, {"model": "w"}),
        ([{"query": [asked], "photo": "cat.png"}], {"model": "w"}),
        ([{"said": [asked, {"role": "assistant", "content": "A cat."}], "photo": "cat.png"}], {"column": "said"}),
    ):
        assert ok(project.run(rows, target=target, evaluators=["relevance"], judge="j")).json["warnings"] == []


@pytest.mark.parametrize("rest", [{"bytes": None}, {"question": "What is it?"}])
def test_a_name_within_a_column_reaches_no_model(project, provider, rest):
    keys = {"target": {"model": "w", "images": "image.path"}, "evaluators": ["relevance"], "judge": "j"}
    ok(project.run([{"image": rest | {"path": "pets/cat.png"}}], **keys))
    ok(project.cli("export", "trial", "--format", "dataset", "-o", "saved.jsonl"))
    ok(project.run([], dataset="saved.jsonl", **keys))
    assert sent_images(provider.requests_to("w")) == [[CAT]] * 2
    assert not any("pets" in request.text for request in provider.requests)
    assert all(("What is it?" in request.text) == ("question" in rest) for request in provider.requests)


def test_a_function_that_is_tried_again_reads_the_image_again(project):
    sizes = {}

    def read(name, attachments):
        with attachments["image_1"]["reader"] as reader:
            sizes.setdefault(name, []).append(len(reader.read()))
        if not sizes[name][1:]:
            raise ConnectionError
        return 1

    evaluators = [lambda attachments: read("own", attachments), lambda example: read("example", example.attachments)]
    target = {"function": lambda inputs, attachments: read("target", attachments), "images": "photo"}
    evaluate(target, data=[{"query": "What?", "photo": "pets/cat.png"}], evaluators=evaluators)
    assert sizes == dict.fromkeys(("target", "own", "example"), [len(png(1))] * 2)


def test_a_budget_and_a_token_limit_count_a_large_image_as_any_other(project, provider):
    project.write("big.png", png(1, 800))  # 640,000 tokens and $1.60 if its base64 were text
    rows = [{"query": f"What is {n}?", "photo": "big.png"} for n in range(3)]
    keys = {"target": MODEL, "evaluators": ["has_image"], "models": {"w": {"model": "gpt-4o", "tpm": 500_000}}}
    assert project.run(rows, budget=0.01, **keys).json["status"] == "paused" and provider.requests == []
    assert project.run(rows, budget=0.5, **keys).json["items"] == {"total": 3, "done": 3, "errored": 0}


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"question": "What is it?"}, {}),
        ({"question": "What is it?"}, {"prompt": "Briefly: {{ query }}", "system": "Be kind."}),
        ({"question": "What is it?"}, {"prompt": "{{ conversation }} {{ inputs }}"}),
        ({"size": "big", "mood": "calm"}, {"prompt": "Name this {{ size }} animal."}),
        ({}, {"prompt": "Name the animal."}),
        ({}, {"system": "Name the animal."}),
        ({"turns": ["Look at this.", "Now name it."]}, {}),
        ({"query": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "What is it?"}]}, {}),
    ],
)
def test_a_model_and_its_judges_see_each_image_once_and_never_its_name(project, provider, columns, keys):
    rows = [columns | {"photo": name} for name in ("pets/cat.png", "pets/dog.jpg")]
    outcome = ok(project.run(rows, target=MODEL | keys, evaluators=["relevance", "task_adherence"], judge="j"))
    assert (outcome.json["items"]["errored"], outcome.json["warnings"]) == (0, [])
    each = 4 if "turns" in columns else 3
    assert sent_images(provider.requests) == sorted([[CAT], [DOG]] * each)
    assert not any(word in request.text for request in provider.requests for word in ("pets", "sha256"))
    assert "[image: pets/cat.png]" in project.cli("rows", "trial", project.export()[0]["example_id"]).stdout
    assert "turns" in columns or "[image: pets/dog.jpg]" in project.cli("rows", "trial").stdout


def test_the_images_stay_in_the_first_turn_with_a_simulated_user(project, provider):
    project.write(
        "bot.py", "def answer(conversation):\n    return conversation[0]['content'][1]['image_url']['url'][:26]"
    )
    rows = [{"script": ["Look.", "Name it."], "photo": name} for name in ("pets/cat.png", "pets/dog.jpg")]
    keys = {"user": {"script": "script"}, "evaluators": ["relevance", "task_adherence"], "judge": "j"}
    ok(project.run(rows, target=MODEL, **keys))
    assert sent_images(provider.requests) == sorted([[CAT], [DOG]] * 4)
    assert all(images_in(request.body["messages"][:1]) for request in provider.requests_to("w"))
    ok(project.run(rows, target={"function": "bot:answer", "images": "photo"}, **keys))
    assert [row["response"][-26:] for row in project.export()] == [CAT[:26]] * 2


def test_the_responses_api_and_an_http_service_are_sent_the_data(project, provider):
    rows, keys = [{"query": "What?", "photo": ["pets/cat.png", WEB]}], {"evaluators": ["has_image"]}
    ok(project.run(rows, target=MODEL, models={"w": {"model": "w", "api": "responses"}}, **keys))
    assert [block.get("image_url") for block in provider.requests[0].body["input"][0]["content"]] == [None, CAT, WEB]

    provider.reply = lambda request: Http(body={"answer": "A cat.", "echo": request.body})
    apart = {"all": "{{ images }}", "bare": "{{ images[0].split(',')[1] }}", "messages": "{{ conversation }}"}
    for body in (apart, {"messages": "{{ conversation }}"}):
        ok(project.run(rows, target={"http": {"url": provider.url, "body": body}, "images": "photo"}, **keys))
    first, second = (request.body for request in provider.requests[1:])
    assert (first["all"], first["bare"], images_in(first["messages"])) == ([CAT, WEB], CAT.split(",")[1], [])
    assert images_in(second["messages"]) == [CAT, WEB]
    assert "iVBOR" not in json.dumps(project.export())


def test_functions_get_the_images_of_rows_in_memory_and_of_a_stored_dataset(project):
    @traceable
    def size_of(image):
        return len(image["presigned_url"])

    def target(inputs, metadata, extra=None, attachments=None):
        local, remote = attachments.values()
        assert size_of(local) == len(CAT)
        assert (local["reader"].read(), local["mime_type"], "photo" in inputs) == (png(1), "image/png", False)
        assert (remote["presigned_url"], remote["reader"]) == (WEB, None)
        content = [{"type": "image_url", "image_url": {"url": local["presigned_url"]}}]
        return [{"role": "user", "content": content}, {"role": "assistant", "content": "A cat."}]

    def sees(attachments, example, conversation):
        urls = [[each["presigned_url"] for each in given.values()] for given in (attachments, example.attachments)]
        return urls == [[CAT, WEB]] * 2 and images_in(conversation) == [CAT, WEB]

    inputs = {"query": "What?", "photo": [Path("pets/cat.png"), WEB]}
    client = Client()
    client.create_examples(dataset_id=client.create_dataset("pets").id, examples=[{"inputs": inputs}])
    for data in ([inputs], "pets"):
        evaluate({"function": target, "images": "photo"}, data=data, evaluators=[sees], name="trial")
        (row,) = project.export()
        assert (row["error"], row["metrics"]["sees"]["value"]) == (None, True)
        assert "iVBOR" not in json.dumps(row) and "sha256" in str(row["target"]["calls"][0]["inputs"])


def test_a_reference_to_an_image_that_the_row_lacks_reaches_no_model(project, provider):
    query = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": reference_to(png(1))}}]}]
    project.run([{"query": query}], target={"model": "w"}, evaluators=["has_image"])
    assert "not among this row's `target.images`" in project.export()[0]["error"] and provider.requests == []


def test_content_and_not_a_name_decides_what_is_reused_and_compared(project, provider):
    rows = [{"id": name, "query": "What?", "photo": f"pets/{name}"} for name in ("cat.png", "dog.jpg")]
    keys = {"target": MODEL, "evaluators": ["relevance"], "judge": "j"}
    ok(project.run(rows, "--id", "old", **keys))
    project.write("pets/dog.jpg", png(3))
    provider.requests.clear()
    provider.reply, usual = lambda request: "Other." if request.body["model"] == "w" else usual(request), provider.reply
    ok(project.run(rows, "--id", "new", "--reuse-answers", **keys))
    assert sent_images(provider.requests) == [[data_url(png(3))]] * 2
    assert (
        "the images, query or contexts of 1 example (dog.jpg)" in project.cli("compare", "old", "new", "--json").stdout
    )

    ok(project.run(rows, "--id", "third", **keys))
    provider.requests.clear()
    ok(project.cli("compare", "old", "third", "--judge", "j"))
    assert sent_images(provider.requests) == [[CAT]] * 2

    ids = []
    for seed in (3, 4):
        project.write("pets/dog.jpg", png(seed))
        ok(project.run([{"query": "What?", "photo": row["photo"]} for row in rows], **keys))
        ids.append([row["example_id"] for row in project.export()])
    assert ids[0][0] == ids[1][0] and len({*ids[0], *ids[1]}) == 3 and "-" not in ids[0][1]


def test_check_sends_an_image_and_counts_those_of_the_other_rows(project, provider):
    def forecast(count):
        rows = [{"query": "What?", "photo": "pets/cat.png"}, {"query": "What?", "photo": ["pets/cat.png"] * count}]
        file = project.experiment(rows, target=MODEL, evaluators=["has_image"])
        return ok(project.cli("check", file, "--json")).json["forecast"]["input_tokens"]

    assert forecast(3) - forecast(1) == 2 * 1500
    assert sent_images(provider.requests) == [[CAT]] * 2
