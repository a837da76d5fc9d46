"""JSON Lines and CSV."""

import csv
import io

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalfleet_collector.present.spreadsheet import MAX_CELL_LENGTH, MAX_COLUMNS, cell
from support.provider import failure

AWKWARD = ['北京，"首都"', "a,b\r\nc", "line\u2028end\x85", "nul\x00 \x1b[2J", "👩‍🔬", " padded "]


def exported_csv(project):
    assert project.cli("export", "trial", "--format", "csv", "-o", "out.csv").code == 0
    raw = (project.folder / "out.csv").read_bytes()
    return raw, list(csv.DictReader(io.StringIO(raw.decode("utf-8-sig"), newline="")))


def test_both_formats_give_every_item_and_its_text_unchanged(project, any_store):
    rows = [{"id": f"r{n}", "query": text, "reference": AWKWARD[0], "said": text} for n, text in enumerate(AWKWARD)]
    rows.append({"id": "absent", "query": "q", "reference": "r", "late": [1, "二"]})
    project.run(rows, evaluators=["exact_match"], repetitions=2)
    lines, (raw, table) = project.export(), exported_csv(project)
    assert [row["response"] for row in lines[::2]] == [*AWKWARD, None]
    assert [row["response"] for row in table[::2]] == [*AWKWARD, ""]
    assert [(row["example_id"], row["repetition"]) for row in table[:3]] == [("r0", "0"), ("r0", "1"), ("r1", "0")]
    assert lines[0]["metrics"]["exact_match"].keys() >= {"value", "outcome", "reason", "rating", "diagnostics"}
    assert lines[-1]["metrics"]["exact_match"]["diagnostics"][0]["severity"] == "error"
    scores = [(row["metrics.exact_match.value"], row["metrics.exact_match.outcome"]) for row in table]
    assert (scores[0], scores[2], scores[-1]) == (("true", "passed"), ("false", "failed"), ("", "errored"))
    assert (table[0]["inputs.late"], table[-1]["inputs.late"]) == ("", '[1, "二"]')
    assert raw.startswith(b"\xef\xbb\xbfexample_id,")
    assert pandas.read_csv(project.folder / "out.csv")["response"][0] == AWKWARD[0]


def test_items_that_have_not_run_are_there_and_marked(project, provider):
    provider.reply = lambda _: failure(401, "Incorrect API key")
    project.run([{"query": "a"}, {"query": "b"}], target={"model": "m"}, evaluators=["non_empty"])
    assert [(row["done"], row["response"], row["metrics"]) for row in project.export()] == [(False, None, {})] * 2
    assert [(row["done"], row["inputs.query"]) for row in exported_csv(project)[1]] == [("false", "a"), ("false", "b")]


def test_formulas_stay_text_and_many_output_keys_do_not_widen_the_sheet(project):
    said = {"answer": "=1+1", **{f"key {n}": n for n in range(MAX_COLUMNS + 1)}}
    project.run([{"id": "@me", "query": "+1+1", "said": said}])
    [row] = exported_csv(project)[1]
    assert (row["example_id"], row["inputs.query"], row["response"]) == ("'@me", "'+1+1", "'=1+1")
    assert row["outputs"] == '{"key 199": 199, "key 200": 200}'


@pytest.mark.parametrize("text", ["=A1", "-2+3", "+1", "@SUM(1)", "\t1", "\r1", " \n=1", "＝1", "\x00=1", "- a list"])
def test_what_a_spreadsheet_would_run_is_quoted(text):
    assert cell(text) == "'" + text


@pytest.mark.parametrize("value", [-1, -0.5, "-12.5", "a=b", "", None])
def test_numbers_and_plain_text_are_left_alone(value):
    assert cell(value) == value


@given(st.sampled_from("a汉😀"), st.integers(-2, 2), st.sampled_from([1, 2]))
def test_a_cell_is_cut_only_beyond_excels_limit_and_says_so(letter, beyond, share):
    text = letter * (MAX_CELL_LENGTH // share + beyond)
    fits = len(text.encode("utf-16-le")) <= 2 * MAX_CELL_LENGTH
    assert len(cell(text).encode("utf-16-le")) <= 2 * MAX_CELL_LENGTH
    assert cell(text) == text if fits else "cut" in cell(text)
