"""Makes archives, and edits them as a tool other than evalfleet might."""

import hashlib
import json
import os
import shutil
import zipfile

import sqlalchemy as sa

from evalfleet_collector.store import tables

DROP = [{"metric": "exact_match", "max_drop": 0.05}]


def rows(wrong=0, count=40):
    return [
        {"id": f"q{n}", "query": f"Say {n}", "reference": str(n), "said": "no" if n < wrong else str(n)}
        for n in range(count)
    ]


def ok(outcome):
    assert outcome.code == 0, outcome.stderr
    return outcome


def fresh_store(project):
    """Leaves the folder as a new checkout would be."""
    os.environ.pop("EVALFLEET_DB", None)
    shutil.rmtree(project.folder / ".evalfleet", ignore_errors=True)


def archive_of(project, given=None, *flags, file="main.evalfleet", **keys):
    """Runs an experiment with the id `main`, exports it, and deletes the store."""
    project.run(given or rows(), "--id", "main", *flags, **{"evaluators": ["exact_match"], **keys})
    ok(project.cli("export", "main", "-o", file))
    fresh_store(project)
    return project.folder / file


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in content.items():
            archive.writestr(name, data)


def edit(path, part, change):
    """Applies `change` to the manifest, or to the list of a part's records, and keeps the digests right."""
    content = members(path)
    manifest, name = json.loads(content["manifest.json"]), f"experiments/0/{part}.jsonl"
    if part == "manifest":
        change(manifest)
    else:
        records = [json.loads(line) for line in content.get(name, b"").splitlines()]
        change(records)
        content[name] = "".join(json.dumps(record) + "\n" for record in records).encode()
        manifest["experiments"][0][part] = hashlib.sha256(content[name]).hexdigest()
    pack(path, content | {"manifest.json": json.dumps(manifest)})


def in_document(field, change):
    """Returns a change to the JSON that a field of the first record holds."""

    def apply(records):
        change(document := json.loads(records[0][field]))
        records[0][field] = json.dumps(document)

    return apply


def row_counts(project):
    """Counts the rows of every table that has any, whether or not their experiment is visible."""
    with project.store() as db:
        counts = {
            name: db.fetch_column(sa.select(sa.func.count()).select_from(table))[0]
            for name, table in tables.metadata.tables.items()
        }
    return {name: count for name, count in counts.items() if count}
