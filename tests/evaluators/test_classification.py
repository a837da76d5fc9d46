"""What `classification` takes for a label, and what gates, comparisons and pages make of its macro-F1."""

import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

from evalfleet import evaluate
from evalfleet_collector.present import console
from evalfleet_collector.stats.bootstrap import Corpus
from evalfleet_collector.store import scans
from evalfleet_shared.classes import MacroF1
from evalfleet_shared.records.corpora import BlockPage, Unscored
from support.provider import Http, completion

EXAMPLE = Path(__file__).parents[2] / "examples/classifier/classifier.yaml"
TARGET = "def say(inputs):\n    assert inputs['said'] != 'ERROR'\n    return inputs['said']\n"


def rows_of(pairs):
    return [{"id": index, "reference": reference, "said": said} for index, (reference, said) in enumerate(pairs)]


@pytest.fixture
def classify(project):
    project.write("model.py", TARGET)

    def run(pairs, *flags, options=None, **keys):
        keys = {"evaluators": [{"classification": options}], "target": {"function": "model:say"}, **keys}
        return project.run(rows_of(pairs), *flags, **keys)

    return run


def corpus_of(outcome):
    return outcome.json["metrics"]["classification"]["corpus"]


def test_spellings_of_a_label_are_one_class_and_other_labels_are_not(project, classify):
    same = [
        *(("spam", said) for said in ("SPAM", " Spam.\r\n", '"spam".', "“spam.”", "**spam**", "`spam`", "\ufeffspam")),
        *((1, "1"), ("1", 1.0), (1.0, "+1"), (-1, "\N{MINUS SIGN}1."), (0, 0), (True, "TRUE"), ("false", False)),
        *(("top up", "top\N{NO-BREAK SPACE} up"), ("U.S.", "u.s"), ("垃圾", "「垃圾」。"), (["ham"], "ham")),
        *((mark, mark) for mark in (".", "...", "''", "*", "(other)")),
    ]
    different = [
        *(("C++", "C"), ("C#", "C"), ("-1", "1"), ("1.1", "1.10"), ("01", "1"), ("10", "1.0"), (True, 1), (".5", "5")),
        *(("A+", "A-"), ("spam", "not spam"), (".", "..."), ("*", "**"), ("(other)", "I would not like to say")),
    ]
    corpus = corpus_of(classify(same + different))
    values = [row["metrics"]["classification"]["value"] for row in project.export()]
    assert values == [True] * len(same) + [False] * len(different)
    assert corpus["confusion"]["spam"] == {"spam": 7, "not spam": 1}
    assert corpus["confusion"]["1"] == {"1": 3}
    assert corpus["confusion"]["(other)"] == {"(other)": 1, "((other))": 1}


def test_case_can_tell_classes_apart_and_is_warned_of_where_it_might(classify):
    pairs = [("US", "us"), ("us", "us"), (True, "True")]
    assert "'US' and 'us' are taken as one class" in classify(pairs).json["warnings"][0]
    kept = classify(pairs, options={"ignore_case": False})
    assert corpus_of(kept)["confusion"] == {"true": {"true": 1}, "US": {"us": 1}, "us": {"us": 1}}
    assert kept.json["warnings"] == []


def test_a_table_and_python_give_what_json_lines_give(project, classify):
    pairs = [(1, 1), (0, 1), (0, 0), (-1, -1), (-1, "")]
    expected = corpus_of(classify(pairs, options={"classes": [1, 0, -1]}))
    project.write("saved.csv", "\ufeffid,reference,said\r\n0,1.0,1\r\n1, 0,1.0\r\n2,0.0,0\r\n3,-1,-1 \r\n4,-1.0,\r\n")
    saved = classify(pairs, options={"classes": ["-1", "0", "1"]}, dataset="saved.csv")
    assert corpus_of(saved) == expected
    results = evaluate(lambda inputs: inputs["said"], data=rows_of(pairs), evaluators=["classification"])
    assert results.summary.metrics["classification"].corpus.model_dump() == expected


def test_blank_refused_and_chatty_answers_are_misses_and_no_classes(project, provider):
    replies = {"_": "", "REFUSE": Http(body=completion(refusal="No."))}
    provider.reply = lambda request: replies.get(request.text, request.text)
    chatty = [("b", f"I think that number {number} is b") for number in range(30)]
    pairs = [("a", "a"), ("a", "_"), ("a", "REFUSE"), ("b", "b"), ("b", "b " * 500), *chatty]
    keys = {"target": {"model": "m"}, "query": "said"}
    outcome = project.run(rows_of(pairs), evaluators=["classification"], **keys)
    assert outcome.json["answers"] == {"empty": 1, "refused": 1, "truncated": 0}
    assert corpus_of(outcome)["confusion"] == {"a": {"a": 1, "(no answer)": 2}, "b": {"b": 1, "(other)": 31}}
    expected = f1_score(*zip(*pairs, strict=True), labels=["a", "b"], average="macro")
    assert corpus_of(outcome)["score"] == pytest.approx(expected)
    assert "no class in 31 of 35 items" in outcome.json["warnings"][0]
    picked = project.run(
        rows_of(pairs), evaluators=[{"classification": {"extract": {"response": r"\b([ab])$"}}}], **keys
    )
    assert corpus_of(picked)["confusion"]["b"] == {"b": 31, "(no answer)": 1}


@pytest.mark.parametrize(
    ("references", "options", "message"),
    [
        (["a", ["a", "b"]], {}, "in the example 1, the reference is a list of labels"),
        (["a", "[1, 2]"], {}, "the reference is a list of labels"),
        (["a", "word " * 50], {}, "over 200 characters long"),
        (["a", "c"], {"classes": ["a", "b"]}, "'c' is not one of the `classes`"),
        (["a"], {"classes": ["a", "A."]}, "spellings of one label"),
        (["a"], {"threshold": 0.8}, "Gate macro-F1 with `corpus: true`"),
        (range(1001), {}, "more than 1,000 classes"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_the_run(classify, references, options, message):
    outcome = classify([(reference, "a") for reference in references], options=options)
    assert outcome.code == 2
    assert message in outcome.stdout + outcome.stderr


def test_a_list_from_a_function_is_errored_and_labels_in_one_text_are_warned_of(project, classify):
    assert "'a; b' looks like several labels" in classify([("a", "a"), ("a; b", "a")]).json["warnings"][0]
    project.write("labels.py", "def of(example):\n    return ['a', 'b']\n")
    summary = classify([("a", "a")], contexts={"reference": {"function": "labels:of"}}).json
    assert (summary["metrics"]["classification"]["scored"], summary["metrics"]["classification"]["corpus"]) == (0, None)
    assert "a list of labels" in summary["errors"][0]["cause"]


def test_f1_on_class_labels_suggests_classification(project):
    def warnings(references, *evaluators):
        return project.run(rows_of((each, "x") for each in references), evaluators=["f1", *evaluators]).json["warnings"]

    [warning] = warnings(["spam", "not spam"] * 3)
    assert "use `classification`" in warning
    assert warnings(["Paris", "Lima", "Tokyo", "Paris", "Oslo", "Lima", "Rome"]) == []
    assert not any("f1 is" in each for each in warnings(["spam", "not spam"] * 3, "classification"))


def test_gates_use_the_scale_of_macro_f1(classify):
    pairs = [("a", "a")] * 18 + [("b", "a")] * 2

    def gate(**rule):
        return classify(pairs, gate=[{"metric": "classification", "corpus": True, **rule}])

    failed, passed = gate(mean=0.8), gate(mean=0.4)
    assert (failed.code, passed.code, passed.json["gate"]["warnings"]) == (1, 0, [])
    [rule] = failed.json["gate"]["rules"]
    assert (rule["title"], rule["observed"]) == ("classification: macro-F1 score at least 0.8", pytest.approx(9 / 19))
    assert [each["example_id"] for each in rule["offenders"]] == ["18", "19"]
    assert "It runs from 0 to 1" in gate(mean=80).stderr
    assert "can never fail: a macro-F1 score runs from 0 to 1" in gate(max_drop=2).json["gate"]["warnings"][0]


def test_a_rare_class_that_errors_cannot_pass_a_gate(classify):
    common, gate = [("a", "a"), ("b", "b")] * 50, [{"metric": "classification", "mean": 0.9, "corpus": True}]
    assert classify([*common, ("a", "ERROR")], gate=gate).code == 0
    assert classify([*common, ("rare", "rare")], "--id", "base", gate=gate).code == 0
    gate[0]["max_drop"] = 0.1
    lost = classify([*common, ("rare", "ERROR")], gate=gate, baseline="base")
    assert corpus_of(lost)["score"] == 1
    assert [rule["verdict"] for rule in lost.json["gate"]["rules"]] == ["inconclusive"] * 2


def test_the_bounds_hold_whatever_the_errored_items_would_have_been():
    def score(pairs):
        (scorer := MacroF1()).add(np.array(pairs, object))
        return scorer.score()

    generator = np.random.default_rng(0)
    for new in (0, 1) * 8:
        scored = [("a", "a"), ("b", "a"), *generator.choice(list("aabc"), (6, 2)).tolist()]
        references = sorted({reference for reference, _ in scored})
        low, high = MacroF1().bounds(score(scored), Unscored(items=2, share=0.2, new_references=new))
        known = references + ["new"] * new
        fills = itertools.product(itertools.product(known, [*known, ""]), repeat=2)
        scores = [score([*scored, *fill]).score for fill in fills]
        assert low - 1e-12 <= min(scores) <= max(scores) <= high + 1e-12
        assert new or high == pytest.approx(max(scores))


def test_the_standard_error_is_the_jackknifes_where_classes_are_rare():
    generator = np.random.default_rng(1)
    pairs = generator.integers(25, size=(60, 2)).astype(str).astype(object)
    pairs[::2, 1], pairs[1::10, 1], blocks = pairs[::2, 0], "", np.arange(60) // 2

    def score(kept):
        return f1_score(*kept.T, labels=sorted(set(kept.flat) - {""}), average="macro")

    summed = MacroF1().block_sums([BlockPage(pairs, blocks, np.full(60, 0.5))], 30)
    corpus = Corpus(summed.sums, summed.scorer, 30, span=1)
    error = np.std([score(pairs[blocks != block]) for block in range(30)]) * 29**0.5
    assert corpus.score == pytest.approx(score(pairs))
    assert np.ptp(corpus.interval(corpus.score)) / 2 == pytest.approx(2.045 * error, rel=0.05)


def test_experiments_with_other_classes_are_compared_class_by_class(project, classify):
    truth = list("bcd") * 40
    base = [(each, "b" if index % 10 == 0 else each) for index, each in enumerate(truth)]
    worse = [(each, "c" if index % 2 else each) for index, each in enumerate(truth)]
    gate = [{"metric": "classification", "max_drop": 0.05, "corpus": True}]
    classify(base, "--id", "base")
    classify([*((each.upper(), said) for each, said in base), ("a", "a")], "--id", "same")
    dropped = classify([*worse, ("a", "e")], "--id", "worse", gate=gate, baseline="base")
    before, after = (f1_score(*zip(*pairs, strict=True), average="macro") for pairs in (base, worse))
    assert (dropped.code, dropped.json["gate"]["rules"][0]["observed"]) == (1, pytest.approx(before - after))

    comparisons = project.cli("compare", "base", "same", "worse", "--json").json["comparisons"]
    same, fell = (each["metrics"]["classification"]["corpus"] for each in comparisons)
    assert (same["delta"], same["p_value"], fell["change"]) == (0, 1, "worse")
    assert -0.05 < same["ci95"][0] < 0 and -1 < fell["ci95"][0] < after - before < fell["ci95"][1] < 0
    assert "classification macro-F1" in project.cli("compare", "base", "worse").stdout

    entries = project.cli("leaderboard", "worse", "base", "--json").json["entries"]
    assert [(each["score"], each["tied_with_best"]) for each in entries] == [
        (pytest.approx(before), True),
        (pytest.approx(after), False),
    ]
    assert 0.8 < entries[0]["ci95"][0] < before < entries[0]["ci95"][1] <= 1
    assert "macro-F1" in project.cli("leaderboard", "worse", "base").stdout


def test_a_stray_label_is_warned_of_in_a_run_and_in_its_successor(classify):
    pairs, gate = [("a", "a"), ("b", "b")] * 20, [{"metric": "classification", "max_drop": 0.05, "corpus": True}]
    [warning] = classify([*pairs, ("a", "maybe")], gate=gate).json["warnings"]
    assert all(part in warning for part in ("('maybe') in 1 of 41", "is 0.659, and 0.988", "list the `classes`"))
    caution = classify([*pairs, ("a", "b")], gate=gate).json["gate"]["warnings"][0]
    assert caution.startswith("In the baseline") and caution.endswith(warning)


def test_a_thousand_classes_cost_an_item_two_labels(project, classify):
    pairs = [(f"c{number}", f"c{number - number % 2}") for number in range(1000)]
    assert len(corpus_of(classify(pairs, target={"column": "said"}))["classes"]) == 1000
    with project.store() as db:
        assert next(scans.statistics_pages(db, project.stored(), "classification"))[7] == (7, '["c7", "c6"]')
    assert "Confusion of" in project.cli("report", "trial", "--format", "markdown").stdout


def test_the_tables_fit_a_terminal_and_keep_every_miss(project, classify, monkeypatch):
    monkeypatch.setattr(console, "_PIPE_WIDTH", 80)

    def shown(classes):
        names = [f"a_rather_long_name_{number}" for number in range(classes)]
        classify([*zip(names, names, strict=True), *[(names[0], names[1])] * 2, (names[2], "")])
        text = project.cli("show", "trial").stdout
        confusion = text[text.index("Confusion of") : text.index("items done")].splitlines()
        assert max(len(line) for line in confusion if "commonest" not in line) <= 80
        return [line.split() for line in confusion], text

    grid, _ = shown(5)
    assert grid[1][-7:] == ["1", "2", "3", "4", "5", "(no", "answer)"]
    assert grid[3] == ["1", "a_rather_long_name_0", "1", "2", "·", "·", "·", "·"]
    for classes in (20, 77):
        listed, text = shown(classes)
        assert listed[3][:4] == ["any", "(no", "answer)", "1"]
        assert listed[4] == ["a_rather_long_name_0", "a_rather_long_name_1", "2", "66.7%"]
    assert re.search(r"─\na_rather_long_name_0 +1.000 +0.333 +0.500 +3", text)
    assert "and 62 more" in text


def test_labels_stay_text_in_markdown_and_the_report(project, classify):
    labels = ["<b>x</b>", "@team|[a](b)", "spam"]
    classify([*zip(labels, labels, strict=True), ("spam", "")])
    markdown = project.cli("report", "trial", "--format", "markdown").stdout
    assert "| `spam` | · | · | 1 | 1 |" in markdown
    assert not re.search("<b>|@team", re.sub("`[^`]*`", "", markdown))
    assert project.cli("report", "trial", "-o", "report.html").code == 0
    page = (project.folder / "report.html").read_text()
    assert "<b>x" not in page
    headings = re.findall(r'<th scope="col" class="figure">([^<]*) </th>', page)
    assert headings == ["&lt;b&gt;x&lt;/b&gt;", "@team|[a](b)", "spam", "(no answer)"]


def test_the_example_passes_and_its_weaker_router_fails_on_macro_f1_alone(project):
    assert project.cli("run", EXAMPLE).code == 0
    os.environ["ROUTER"] = "route_without_account"
    weaker = project.cli("run", EXAMPLE, "--json")
    assert [rule["verdict"] for rule in weaker.json["gate"]["rules"]] == ["pass", "fail"]
    assert corpus_of(weaker)["confusion"]["account"] == {"shipping": 6}
