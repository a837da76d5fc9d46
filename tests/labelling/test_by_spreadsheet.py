import json
from pathlib import Path

import openpyxl
import pytest

from evalfleet.datasets.resaved import could_become
from labelling.labelled import JUDGE, by_item, drawn_sheet, give, label, ok, read_csv, rows, run, stored, write_csv

TEXTS = ["good, café “x”", "good 漢字 🙂", 'bad\r\n"two" lines; ', "=1+1", "good " + "long " * 8000, "", "007", "true"]


def test_the_sheet_has_no_verdict_and_no_formula(project):
    run(project, [{"id": "=id", "query": "@query", "said": "+good"}])
    said = ok(label(project, "--to", "sheet.csv")).stderr
    assert Path("sheet.csv").read_bytes().decode() == (
        "\ufeffexample_id,repetition,query,response,label,metric\r\n'=id,0,'@query,'+good,,helpful\r\n"
    )
    assert "evalfleet label one --metric helpful --from sheet.csv" in said
    ok(give(project, [row | {"label": "pass"} for row in read_csv("sheet.csv")]))
    assert stored(project).random == {0: True}


def test_what_else_the_judge_had_is_in_a_last_column(project, provider):
    provider.reply = lambda _: json.dumps({"reasoning": "A secret reason.", "score": 5})
    turns = [("user", "First?"), ("assistant", "Earlier."), ("user", "Second?"), ("assistant", "Now.")]
    given = [{"said": [{"role": role, "content": text} for role, text in turns], "reference": "The truth."}]
    run(project, given, judge="m", evaluators=["completeness"])
    [row] = drawn_sheet(project, 1, metric="completeness")
    assert (row["query"], row["response"]) == ("Second?", "Now.")
    assert row["context"].startswith("reference: The truth.\n\nuser: First?\n\nassistant: Earlier.")
    assert "secret" not in str(row)


def test_only_a_blank_sheet_is_overwritten(project):
    run(project)
    sheet = drawn_sheet(project, 3)
    ok(label(project, "--count", 5, "--to", "blank.csv"))
    write_csv("filled.csv", sheet, "utf-16", delimiter=";")
    write_csv("notes.csv", [row | {"label": "", "note": "Ask about this."} for row in sheet])
    project.write("cases.csv", "query,reference\na,b\n")
    for name, why in {"filled.csv": "holds 3 labels", "notes.csv": "blank sheet", "cases.csv": "blank sheet"}.items():
        before, outcome = Path(name).read_bytes(), label(project, "--to", name)
        assert (outcome.code, Path(name).read_bytes()) == (2, before)
        assert why in outcome.stderr
    assert ".csv" in label(project, "--to", "sheet.xlsx").stderr


def as_workbook(path, sheet):
    book = openpyxl.Workbook()
    book.active.append(list(sheet[0]))
    for row in sheet:
        typed = {"repetition": 0, "label": row["label"] == "pass", "response": {"007": 7, "true": True}}
        typed["response"] = typed["response"].get(row["response"], row["response"])
        book.active.append(list((row | typed).values()))
    book.save(path)


def respelled(yes, no):
    return lambda path, sheet: write_csv(
        path, [row | {"label": yes if row["label"] == "pass" else no} for row in sheet]
    )


WAYS_TO_SAVE = {
    "bom.csv": lambda path, sheet: write_csv(path, sheet, "utf-8-sig"),
    "unicode.txt": lambda path, sheet: write_csv(path, sheet, "utf-16", delimiter="\t"),
    "windows.csv": lambda path, sheet: write_csv(path, sheet, "cp1252", delimiter=";"),
    "book.xlsx": as_workbook,
    "rearranged.csv": lambda path, sheet: write_csv(
        path, [{"Notes": "x", **{k.replace("_", " ").title(): v for k, v in reversed(row.items())}} for row in sheet]
    ),
    "bare.csv": lambda path, sheet: write_csv(path, [{k: row[k] for k in ("example_id", "label")} for row in sheet]),
    "repeated.csv": lambda path, sheet: write_csv(path, [*sheet[::-1], *sheet, sheet[0] | {"label": ""}]),
    "case.csv": respelled(" PASS ", "Fail"),
    "words.csv": respelled("Yes", "no"),
    "numbers.csv": respelled("1.0", "0"),
}


def test_a_sheet_is_read_however_it_was_saved(project):
    given = [{"id": f"q{n}", "query": "Why?", "said": text} for n, text in enumerate(TEXTS)]
    run(project, given, max_errors=1)
    sheet = drawn_sheet(project, 10)
    assert len(sheet) >= 7
    for name, save in WAYS_TO_SAVE.items():
        sheet = [row | {"label": {"pass": "fail", "fail": "pass"}[row["label"]]} for row in sheet]
        save(name, sheet)
        said = ok(label(project, "--from", name)).stderr
        assert stored(project).random == by_item(sheet), name
        assert ("could not be checked" in said) == (name == "bare.csv")


def test_a_workbook_may_have_other_tabs_but_only_one_of_labels(project):
    run(project)
    as_workbook("book.xlsx", sheet := drawn_sheet(project, 5))
    book = openpyxl.load_workbook("book.xlsx")
    book.create_sheet("notes", 0).append(["label", "what it means"])
    book.save("notes.xlsx")
    book.copy_worksheet(book.worksheets[1])
    book.save("twice.xlsx")
    assert "has several sheets" in label(project, "--from", "twice.xlsx").stderr
    ok(label(project, "--from", "notes.xlsx"))
    assert stored(project).random == by_item(sheet)


def test_reading_a_sheet_twice_changes_nothing(project):
    run(project)
    sheet = drawn_sheet(project, 5)
    assert "4 new, 1 skipped" in ok(give(project, [*sheet[:4], sheet[4] | {"label": "skip"}])).stderr
    before = stored(project)
    assert "5 already stored" in ok(label(project, "--from", "filled.csv")).stderr
    said = ok(give(project, [sheet[0] | {"label": "skip"}, sheet[1] | {"label": ""}])).stderr
    assert ("1 ignored, 1 blank." in said, "To take a label back, write clear." in said) == (True, True)
    assert stored(project) == before


def test_a_wrong_import_can_be_taken_back(project, any_store):
    run(project)
    ok(give(project, drawn_sheet(project, 5)))
    sheet = drawn_sheet(project, 10)
    before = stored(project)
    ok(give(project, [row | {"label": "pass"} for row in sheet]))
    assert "10 taken back" in ok(give(project, [row | {"label": " Clear"} for row in sheet])).stderr
    assert "10 with nothing to clear" in ok(label(project, "--from", "filled.csv")).stderr
    assert (stored(project), drawn_sheet(project, 10)) == (before, sheet)


def test_failures_that_are_taken_back_become_gaps_even_at_the_end(project):
    run(project)
    sheet = drawn_sheet(project, 10)
    ok(give(project, [row | {"label": "fail" if n % 3 == 0 else "pass"} for n, row in enumerate(sheet)]))
    outcome = ok(give(project, [row | {"label": "clear"} for row in sheet[::3]]))
    assert stored(project).skipped == list(by_item(sheet[::3]))
    assert "cleared or left blank: 4 items" in outcome.stdout


def test_ids_that_a_spreadsheet_changed_are_recognised(project):
    changed = {"007": "7", "1234567890123456789": "1.23457E+18", "12e3": "1.20E+04", "3-4": "04-Mar", "1.10": "1,1"}
    changed |= {"7": "7", "true": "TRUE", "5": "5.0"}
    run(project, [{"id": id, "query": "Why?", "said": f"good {n}"} for n, id in enumerate(changed)])
    sheet = [row | {"example_id": changed[row["example_id"]]} for row in drawn_sheet(project, 8)]
    sheet = [row | {"label": "pass" if row["response"][-1] in "0246" else "fail"} for row in sheet]
    assert "'7' could be '007' or '7'" in give(project, [{"example_id": "7", "label": "pass"}]).stderr
    ok(give(project, sheet))
    assert stored(project).random == {item: item % 2 == 0 for item in range(8)}


@pytest.mark.parametrize(
    ("written", "saved", "is_same"),
    [
        *[("1.50", "1.5", True), ("1,000", "1000", True), ("3.14159265358979", "3.141592654", True)],
        *[
            ("2024-01-02", "02/01/2024", True),
            ("50%", "50.00%", True),
            ("'=A1", "=A1", True),
            ("a\r\nb ", "a\nb", True),
        ],
        *[("42", "43", False), ("1.54", "1.5", False), ("12345678901.4", "12345678902", False), ("-1", "1", False)],
        *[("2024-01-02", "2024-01-03", False), ("2024-01-02", "2024-02-01", False), ("$5", "$6", False)],
        *[("1/2", "1/3", False), ("1/2", "7", False), ("$5", "6", False), ("5%", "-5%", False), ("$5", "$6.50", False)],
        *[("Yes", "yes", False), ("true", "FALSE", False), ("漢字", "??", False), ("1e999", "1e998", False)],
    ],
)
def test_a_resaved_cell_is_told_from_another_answer(written, saved, is_same):
    assert could_become(written, saved) == is_same


def test_bad_rows_are_numbered_as_in_a_spreadsheet_and_nothing_is_stored(project):
    run(project, [row | {"query": "Several\n\nlines"} for row in rows()], repetitions=2)
    sheet = drawn_sheet(project, 80)[:7]
    faults = [{"label": "mabye"}, {"example_id": "q99"}, {"repetition": "2"}, {"repetition": ""}, {"example_id": ""}]
    bad = [sheet[0], *(row | fault for row, fault in zip(sheet[1:], faults, strict=False))]
    outcome = give(project, [*bad, sheet[0] | {"label": "skip"}])
    expected = ["'mabye' is not a label", "no example 'q99'", "from 0 to 1", "several answers", "no example_id"]
    lines = outcome.stderr.splitlines()
    for number, text in enumerate([*expected, "filled.csv: row 2 says"], 3):
        assert f"filled.csv: row {number}: " in lines[number - 3]
        assert text in lines[number - 3]
    assert (outcome.code, stored(project).all) == (2, {})


@pytest.mark.parametrize("change", [{"said": "good, but otherwise"}, {"query": "Another question"}], ids=str)
def test_a_sheet_from_another_run_is_refused(project, change):
    run(project, rows(5))
    sheet = drawn_sheet(project, 5)
    run(project, [*rows(4), rows(5)[4] | change], id="two")
    outcome = give(project, sheet, id="two")
    assert (outcome.code, stored(project, "two").all) == (2, {})
    assert "is not the one that two has for 'q4'" in outcome.stderr


def test_a_sheet_from_a_run_that_said_the_same_after_another_conversation_is_refused(project):
    def conversation(earlier):
        turns = [("user", "First?"), ("assistant", earlier), ("user", "And?"), ("assistant", "good")]
        return [{"id": "q0", "said": [{"role": role, "content": text} for role, text in turns]}]

    run(project, conversation("I have refunded you."))
    sheet = drawn_sheet(project, 1)
    run(project, conversation("I have closed your account."), id="two")
    outcome = give(project, sheet, id="two")
    assert (outcome.code, stored(project, "two").all) == (2, {})
    assert "the context is not the one that two has" in outcome.stderr
    ok(give(project, [sheet[0] | {"context": "A note."}]))


def test_a_sheet_for_another_metric_is_refused(project):
    run(project, evaluators=[JUDGE, {"contains": {"key": "safe", "text": "o"}}])
    sheet = drawn_sheet(project, 5)
    assert list(sheet[0]) == ["example_id", "repetition", "query", "response", "label", "metric"]
    ok(label(project, "--to", "blank.csv", metric="safe"))
    outcome = give(project, sheet, metric="safe")
    assert (outcome.code, stored(project, metric="safe").all) == (2, {})
    assert "is for the metric 'helpful', and not for 'safe'" in outcome.stderr
    assert "names no metric" not in ok(give(project, sheet)).stderr
    assert "names no metric" in ok(give(project, [row | {"metric": ""} for row in sheet])).stderr
    assert stored(project).random == by_item(sheet)


def test_so_is_one_that_was_drawn_when_its_metric_was_the_only_one(project):
    run(project)
    sheet = drawn_sheet(project, 5)
    run(project, id="two", evaluators=[{"contains": {"key": "safe", "text": "o"}}])
    for name in WAYS_TO_SAVE.keys() - {"bare.csv"}:
        WAYS_TO_SAVE[name](name, sheet)
        assert "is for the metric 'helpful'" in label(project, "--from", name, id="two", metric="safe").stderr, name
    assert stored(project, "two", "safe").all == {}


def test_a_file_that_is_no_sheet_of_labels_is_refused_with_the_cause(project):
    run(project)
    drawn_sheet(project, 3)
    project.write("other.csv", "id,verdict\nq1,pass\n")
    project.write("ragged.csv", "example_id,label\nq1,pass\nq2,pass,x\n")
    causes = {"blank.csv": "has no label", "other.csv": "no column 'example_id'", "ragged.csv": "ragged.csv:3"}
    for name, cause in (causes | {"blnak.csv": "Did you mean 'blank.csv'"}).items():
        outcome = label(project, "--from", name)
        assert outcome.code == 2
        assert cause in outcome.stderr
        assert "dataset" not in outcome.stderr
    assert label(project, "--from", "blank.csv", "--to", "x.csv").code == 2
