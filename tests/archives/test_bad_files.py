import gzip
import json
import random
import struct
import zipfile
from unittest import mock

from archives.archive_files import archive_of, edit, in_document, members, ok, pack, row_counts, rows
from evalfleet_collector.analysis.archives import format

SCORES = "experiments/0/scores.jsonl"


def stating_a_size(path, size):
    """Changes the unpacked size that the table of contents gives for its first two members."""
    content = bytearray(path.read_bytes())
    first = content.index(b"PK\x01\x02")
    for start in (first, content.index(b"PK\x01\x02", first + 4)):
        struct.pack_into("<I", content, start + 24, size)
    path.write_bytes(content)


def editing(part, change):
    return lambda path: edit(path, part, change)


def first(part, **fields):
    return editing(part, lambda records: records[0].update(fields))


def document(part, field, change):
    return editing(part, in_document(field, change))


def many_copies(answer, count=200):
    answer.clear()
    answer.update(response="x" * 2**20, reasoning="x", repeats=[[[1], [0], 1, 2**20, 0]] * count)


def bleu_options(**options):
    return document(
        "experiment", "plan", lambda plan: plan["steps"][1]["metrics"][0]["corpus"]["options"].update(options)
    )


def statistics(key, given):
    def change(records):
        record = next(record for record in records if record["key"] == key)
        record.update(statistics=json.dumps(given), data=json.dumps(json.loads(record["data"]) | {"statistics": given}))

    return editing("scores", change)


def in_summary(change):
    return document("experiment", "summary", change)


SPOILED = [
    ("No such file", lambda path: path.unlink()),
    ("is empty", lambda path: path.write_bytes(b"")),
    ("Git LFS pointer", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")),
    ("holds JSON", lambda path: path.write_text('{"example_id": "q0"}\n')),
    ("holds HTML", lambda path: path.write_text("\n<html>Sign in</html>")),
    ("not an evalfleet archive", lambda path: path.write_text("name: trial\n")),
    ("with gzip", lambda path: path.write_bytes(gzip.compress(path.read_bytes()))),
    ("around the archive 'main.evalfleet'", lambda path: pack(path, {path.name: path.read_bytes()})),
    ("a zip file, but not", lambda path: pack(path, {"manifest.json": "{}"})),
    ("cut short", lambda path: path.write_bytes(path.read_bytes()[:-200])),
    ("another method", lambda path: pack(path, members(path), zipfile.ZIP_BZIP2)),
    ("over the limit of 4 GiB", lambda path: stating_a_size(path, 3 * 2**30)),
    ("Bad CRC", lambda path: stating_a_size(path, 10)),
    ("over the limit of 1 MiB", editing("manifest", lambda manifest: manifest.update(written_by=" " * 2**20))),
    ("version 2, which is newer", editing("manifest", lambda manifest: manifest.update(version=2, experiments=None))),
    ("'sketches', which this release does not know", editing("sketches", lambda records: records.append({}))),
    ("'trace', which this release does not know", first("items", trace="x")),
    ("'spec.later', which this release", document("experiment", "plan", lambda plan: plan["spec"].update(later=1))),
    ("is missing", lambda path: pack(path, {name: data for name, data in members(path).items() if name != SCORES})),
    ("is not listed", lambda path: pack(path, members(path) | {"../extra": "x"})),
    ("match its digest", lambda path: pack(path, members(path) | {SCORES: members(path)[SCORES].partition(b"\n")[2]})),
    ("status: Input should be", first("experiment", status="queued")),
    ("total: Input should be less", first("experiment", total=10**12)),
    ("marked as complete", first("experiment", done=1)),
    ("has 39 examples, and states 40", editing("examples", list.pop)),
    ("has 39 items done", first("items", done=False)),
    ("repeated or out of order", editing("scores", lambda records: records.append(records[-1]))),
    ("has no evaluator", first("scores", step="other")),
    ("disagrees with itself", first("scores", statistics="[1]")),
    ("Invalid JSON", first("items", answer="{")),
    ("would unpack to over 128 MiB", document("items", "answer", many_copies)),
    ("with that 'tokenize'", bleu_options(tokenize="unheard-of")),
    ("with that 'listed'", bleu_options(listed=True)),
    *(("do not fit its metric", statistics("bleu", given)) for given in ([1], ["1"] * 11, [-1] * 11)),
    *(
        ("do not fit its metric", statistics("classification", given))
        for given in (["a"], [1, 2], [None, "a"], ["1" * 5000, "a"])
    ),
    ("finite number", in_summary(lambda summary: summary["clusters"].update(effective=float("nan")))),
    (
        "impossibly large",
        document("items", "answer", lambda a: a.update(calls=[{"name": "m", "input_tokens": 10**400}])),
    ),
]


def test_each_wrong_file_is_refused_with_its_cause_and_leaves_nothing(project):
    path = archive_of(project, rows(wrong=2), evaluators=["exact_match", "bleu", "classification"], cluster="said")
    whole = path.read_bytes()
    for cause, spoil in SPOILED:
        path.write_bytes(whole)
        spoil(path)
        outcome = project.cli("import", path.name)
        assert (outcome.code, cause in outcome.stderr, path.name in outcome.stderr) == (2, True, True), outcome.stderr
        assert row_counts(project) == {}, cause


def test_every_kind_of_statistics_is_accepted_and_a_missing_chance_is_shown_as_missing(project):
    evaluators = ["bleu", "chrf", {"chrf": {"key": "plus", "word_order": 2}}, "classification"]
    given = [row | {"said": said} for row, said in zip(rows(count=3), ("", "1", "long " * 99), strict=True)]
    path = archive_of(project, given, evaluators=evaluators, repetitions=3)
    in_summary(lambda summary: summary["metrics"]["classification"].update(pass_at={"2": 0.125}))(path)
    ok(project.cli("import", path))
    assert "12.5%" in ok(project.cli("show", "main")).stdout


def test_a_record_or_repeated_texts_over_the_limit_are_refused(project):
    path = archive_of(project)
    with mock.patch.object(format, "MAX_RECORD_BYTES", 1000):
        assert "a record is over the limit" in project.cli("import", path).stderr
    edit(path, "items", in_document("answer", lambda answer: many_copies(answer, 20)))
    with mock.patch.object(format, "MAX_UNPACKED_BYTES", 10 * 2**20):
        assert "repeated texts are over the limit of 10 MiB" in project.cli("import", path).stderr


def test_a_fault_in_the_last_variant_leaves_none_of_a_matrix(project, any_store):
    ok(project.run(rows(), "--id", "main", evaluators=["exact_match"], matrix={"target.column": ["said", "query"]}))
    ok(project.cli("export", "main", "-o", path := project.folder / "main.evalfleet"))
    before = row_counts(project)
    pack(path, members(path) | {"experiments/1/scores.jsonl": b"{"})
    assert "damaged in experiments/1/scores.jsonl" in project.cli("import", path, "--id", "copy").stderr
    assert row_counts(project) == before


def test_a_changed_byte_is_refused_or_changes_nothing(project):
    path, seeded = archive_of(project, rows(count=3)), random.Random(0)
    whole, content, refused = path.read_bytes(), members(path), 0
    for position in [*seeded.sample(range(len(whole)), 40), *seeded.sample(range(len(whole) - 400, len(whole)), 40)]:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ seeded.randrange(1, 256)]) + whole[position + 1 :])
        outcome = project.cli("import", path)
        assert outcome.code == 2 or (outcome.code == 0 and members(path) == content), outcome.stderr
        refused += outcome.code == 2
    assert refused > 40
