"""The judges of claims and of chunks: what they are shown, and how their verdicts become a score."""

import csv
import io
import json
import re

import pytest

from evalfleet import Client, evaluate
from support.provider import completion, failure

JUDGES = ["faithfulness", "context_recall", "context_precision"]
ROW = {
    "query": "THE-QUERY",
    "said": "It is true. It is false.\n- It is TRUE! Thanks.",
    "reference": "One true fact. One false fact. Two false facts. Two true facts.",
    "chunks": ["Noise.", "A true chunk.", "a  true chunk.", "More that is true."],
}


def parts_in(request):
    return dict(re.findall(r"<(\w+_part_\d+|chunk_\d+)-\w{8}>\n(.*?)\n</\1-", request.text, re.DOTALL))


def verdicts(request):
    """A sentence that says true or false is a claim, and a chunk that says true is useful."""
    found = {"reasoning": "Because."}
    for name, text in parts_in(request).items():
        if "_part_" in name:
            claims = re.findall(r"\w[^.!\n]*(?:true|false)[^.!]*[.!]", text, re.IGNORECASE)
            found[name] = [{"claim": each, "reason": "Seen.", "supported": "true" in each.lower()} for each in claims]
        elif '"useful"' in request.text:
            found[name] = {"reason": "Seen.", "useful": "true" in text}
    return found


@pytest.fixture
def judge(provider):
    provider.reply = lambda request: json.dumps(verdicts(request))
    return provider


def test_scores_and_claims_are_kept_exported_and_reused_on_a_fleet(project, judge, redis_server):
    project.workers(redis_server)
    chosen = [{name: {"judge": name}} for name in JUDGES]
    for flags in (["--redis", redis_server.url], []):
        assert project.run([ROW], *flags, evaluators=chosen).json["warnings"] == []
        metrics = project.export()[0]["metrics"]
        assert [metrics[name]["value"] for name in JUDGES] == [0.5, 0.5, 0.5]
        assert metrics["faithfulness"]["reason"] == 'Supported claims: 1 of 2. Not supported: "It is false."'
        assert metrics["faithfulness"]["claims"] == [
            {"text": "It is true.", "supported": True, "reason": "Seen."},
            {"text": "It is false.", "supported": False, "reason": "Seen."},
        ]
        assert [chunk["rank"] for chunk in metrics["context_precision"]["metadata"]["chunks"]] == [1, 2, 4]
    [sheet] = csv.DictReader(io.StringIO(project.cli("export", "trial", "--format", "csv").stdout))
    assert json.loads(sheet["metrics.context_recall.claims"]) == metrics["context_recall"]["claims"]
    for name in JUDGES:
        [request] = judge.requests_to(name)
        instructions, data = (message["content"] for message in request.body["messages"])
        seen = [text in data for text in ("THE-QUERY", "Noise.", "It is false.", "One true fact.")]
        assert seen == [True, True, name == "faithfulness", name != "faithfulness"]
        assert "Noise." not in instructions
    project.run([ROW | {"chunks": ROW["chunks"][:2] + ROW["chunks"][3:]}], evaluators=chosen[2:])
    assert project.export()[0]["metrics"]["context_precision"]["value"] == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_python_is_given_the_claims(project, judge):
    data = [{name: ROW[name] for name in ("query", "chunks")}]
    [row] = evaluate(lambda inputs: "It is false.", data, ["faithfulness"], judge="j")
    [result], [feedback] = row["evaluation_results"]["results"], Client().list_feedback(run_ids=[row["run"].id])
    claims = [{"text": "It is false.", "supported": False, "reason": "Seen."}]
    assert result.metadata["claims"] == feedback.feedback_source.metadata["claims"] == claims


def test_passages_are_not_taken_for_the_answers_own_claims(project, judge):
    passages = [['A "true" one.\nIt is true.', "Also true."], [{"id": 1, "text": "It is true."}]]
    rows = [{"query": "q", "said": {"remark": "It is false.", "hits": each}} for each in passages]
    keys = {"judge": "j", "evaluators": ["faithfulness"], "contexts": {"chunks": {"output": "hits"}}}
    project.run(rows, **keys)
    assert ["name the answer" in row["metrics"]["faithfulness"]["reason"] for row in project.export()] == [True] * 2
    named = project.run(rows, target={"column": "said", "response": "remark"}, **keys).json["metrics"]["faithfulness"]
    assert (named["mean"], named["scored"]) == (0, 2)


def test_a_target_that_claims_nothing_scores_zero_and_is_warned_of(project, judge):
    rows = [ROW | {"query": said, "said": said} for said in ("I don't know.", "It is true.", "")]
    summary = project.run(rows, judge="j", evaluators=["faithfulness"]).json
    assert [row["metrics"]["faithfulness"]["value"] for row in project.export()] == [0, 1, 0]
    assert ["1 answer with no claim" in each and "checked is 1.000" in each for each in summary["warnings"]] == [True]


def test_a_pure_retriever_an_empty_retrieval_and_several_references(project, judge):
    rows = [
        ROW | {"said": {"ids": [1], "scores": [2]}, "reference": ["It is false.", "A true one. A false one."]},
        ROW | {"query": "empty", "chunks": []},
        ROW | {"query": "no claim", "said": "", "reference": "Unknown.", "chunks": ["Noise."]},
    ]
    project.run(rows, judge="j", evaluators=JUDGES[1:])
    values = [[row["metrics"][name]["value"] for name in JUDGES[1:]] for row in project.export()]
    assert (values, len(judge.requests)) == ([[0.5, 0.5], [0, 0], [None, 0]], 4)
    [warning] = project.run([ROW | {"chunks": [ROW["chunks"]]}], judge="j", evaluators=JUDGES[2:]).json["warnings"]
    assert "more than one chunk" in warning


def test_a_reply_that_is_not_whole_is_asked_for_again_and_then_errored(project, provider):
    def reply(request):
        found, fault = verdicts(request), re.search(r"FAULT-(\w+)", request.text)[1]
        *_, (name, last) = found.items()
        if fault == "few" or (fault == "once" and "An earlier try" not in request.text):
            del found[name]
        elif fault == "many":
            found[f"{name}0"] = last
        elif fault == "undecided":
            found[name] = [{"claim": "It is true."}] if isinstance(last, list) else {"useful": "maybe"}
        return completion(json.dumps(found)[:-9], "length") if fault == "cut" else json.dumps(found)

    provider.reply = reply
    causes = {"few": "too few", "many": "too many", "undecided": "malformed", "cut": "cut off"}
    project.run([ROW | {"query": f"FAULT-{fault}"} for fault in (*causes, "once")], judge="j", evaluators=JUDGES)
    *faulty, mended = project.export()
    for cause, row in zip(causes.values(), faulty, strict=True):
        assert {(each["outcome"], cause in each["reason"]) for each in row["metrics"].values()} == {("errored", True)}
    assert ([each["value"] for each in mended["metrics"].values()], len(provider.requests)) == ([0.5] * 3, 30)


def test_a_long_answer_is_judged_whole_with_room_for_its_claims_and_without_a_schema(project, provider):
    def reply(request):
        if request.body["response_format"]["type"] == "json_schema":
            return failure(400, "This response_format type is unavailable.")
        assert all(f'"{name}": ' in request.body["messages"][0]["content"] for name in parts_in(request))
        text = f"```json\n{json.dumps(verdicts(request), indent=2)}\n```"
        return text if len(text) / 4 < request.body["max_tokens"] else completion("", "length")

    provider.reply = reply
    said = " ".join(f"Fact number {n} is {n % 10 > 0}." for n in range(10, 110))
    project.run([ROW | {"said": said}], judge="j", evaluators=["faithfulness"])
    result = project.export()[0]["metrics"]["faithfulness"]
    assert (result["value"], len(result["claims"]), len(provider.requests)) == (0.9, 100, 2)
    assert len(parts_in(provider.requests[-1])) == 20


def test_the_simulator_gives_claims_and_check_forecasts_their_length(project, provider):
    rows = [ROW | {"query": f"q{n}"} for n in range(20)]
    file = project.experiment(rows, judge="j", evaluators=["fluency", *JUDGES])
    forecast = project.cli("check", file, "--json").json["forecast"]
    summary = project.cli("run", file, "--json").json
    assert (summary["items"]["errored"], summary["warnings"], forecast["calls"]) == (0, [], 80)
    assert all(0.2 < summary["metrics"][name]["mean"] < 0.8 for name in JUDGES)
    assert forecast["output_tokens"] == pytest.approx(summary["usage"]["output_tokens"], rel=0.4)
