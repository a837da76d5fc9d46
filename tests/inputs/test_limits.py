"""Past a limit comes a refusal; within them, memory does not grow with the file."""

import gzip
import json
import tracemalloc
import zipfile
from collections import deque
from pathlib import Path

import pytest

from evalfleet.datasets.readers import read_rows, rows_from
from evalfleet_shared.errors import Refused
from evalfleet_shared.json_values import MAX_ROW_BYTES
from evalfleet_shared.spec.experiment import DatasetSpec

MIB = 2**20
ALIASES = "- a0: &a0 [x, x]\n" + "".join(f"  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def peak_of_reading(path):
    """In bytes, with the refusal if there was one."""
    tracemalloc.start()
    try:
        deque(read_rows(path, DatasetSpec()), maxlen=0)
        refusal = ""
    except Refused as error:
        refusal = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak, refusal


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", '{"a": "'), ("a.json", '[{"a": "'), ("a.csv", 'a,b\n1,"'), ("a.yaml", "- a: ")]
)
def test_one_endless_line_is_refused_without_being_read(tmp_path, name, start):
    with (tmp_path / name).open("w") as file:
        file.write(start + "x" * (2 * MAX_ROW_BYTES + MIB))
        file.truncate(2048 * MIB)
    peak, refusal = peak_of_reading(tmp_path / name)
    assert "this row is larger than 8 MiB" in refusal
    assert peak < 100 * MIB


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"a": ' + "[" * 100_000, "a.jsonl:1: this is nested more than 64"),
        ("a.jsonl", '{"a": ' + "[" * 70 + "]" * 70 + "}", "a.jsonl:1: this row is nested more than 64"),
        ("a.jsonl", '{"a": ' + "9" * 10_000 + "}", "a.jsonl:1: a number here has too many digits"),
        ("a.yaml", "- a: " + "[" * 100_000, "a.yaml:1: this is nested more than 64"),
        ("a.yaml", ALIASES, "too large, with any aliases written out"),
        ("a.yaml", "- &a {a: *a}", "a.yaml:1: this alias names nothing"),
    ],
    ids=["endless JSON", "deep JSON", "digits", "deep YAML", "aliases", "cycle"],
)
def test_depth_and_aliases_are_bounded(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    peak, refusal = peak_of_reading(tmp_path / name)
    assert message in refusal
    assert peak < 10 * MIB


def test_a_gzip_bomb_is_refused_though_each_row_is_small(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(json.dumps({"a": "x" * MIB}).encode()) * 5000)
    assert "unpacks to more than 300 times its size" in peak_of_reading(tmp_path / "a.jsonl.gz")[1]


def test_an_xlsx_bomb_is_refused_unopened(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 16 * MIB)
    peak, refusal = peak_of_reading(tmp_path / "a.xlsx")
    assert "unpacks to more than 300 times its size" in refusal
    assert peak < MIB


def test_a_parquet_bomb_is_refused_unopened(tmp_path):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table({"a": ["x" * 9 * MIB]}), tmp_path / "a.parquet", compression="zstd")
    assert "unpacks to more than 8 MiB a row" in peak_of_reading(tmp_path / "a.parquet")[1]


def test_parquet_cannot_stand_for_endless_rows(tmp_path):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table({"a": pyarrow.nulls(11_000_000)}), tmp_path / "a.parquet")
    assert "unpacks to more than 1,000 times its size" in peak_of_reading(tmp_path / "a.parquet")[1]


def test_python_rows_have_the_same_limits():
    cycle = {}
    cycle["self"] = cycle
    for row, message in [({"a": "x" * (MAX_ROW_BYTES + 1)}, "larger than 8 MiB"), (cycle, "nested more than 64")]:
        with pytest.raises(Refused, match=message):
            list(rows_from([row]))


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [
        ("a.json", "[", '{"a": "%s"},', '{"a": ""}]'),
        ("a.jsonl", "", '{"a": "%s"}\n', ""),
        ("a.csv", "a,b\n", "1,%s\n", ""),
        ("a.yaml", "", "- a: %s\n", ""),
    ],
)
def test_a_large_file_is_never_held_whole(tmp_path, name, start, row, end):
    path = Path(tmp_path, name)
    path.write_text(start + row % ("x" * 20_000) * 1000 + end)
    peak, refusal = peak_of_reading(path)
    assert refusal == ""
    assert peak < path.stat().st_size / 5
