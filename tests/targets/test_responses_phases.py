"""The Responses API: commentary is kept and not scored, and reasoning goes back to the model."""

import pytest

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.examples import Example
from evalfleet_worker.case import Case
from evalfleet_worker.contexts.reading import read_whole
from support.provider import failure

MODELS = {"m": {"model": "m", "api": "responses"}}
ROW = {"query": "The capital of France?", "reference": "Paris"}
INCLUDE = ["reasoning.encrypted_content"]


def said(text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": f"msg_{len(text)}", "role": "assistant", "content": content, "phase": phase}


def thought(name, **fields):
    return {"type": "reasoning", "id": f"rs_{name}", "summary": [], **fields}


def response(*output):
    return {"object": "response", "status": "completed", "output": list(output)}


REMARK, FINAL = said("Maybe Lyon. I will check.", "commentary"), said("Paris", "final_answer")
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "capital", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "call_1", "output": "Paris"}
PLAIN_REMARK = {"type": "message", "role": "assistant", "content": "Maybe Lyon. I will check.", "phase": "commentary"}


def scored(project, rows, **keys):
    outcome = project.run(rows, evaluators=["exact_match"], **{"models": MODELS, **keys})
    assert outcome.json["items"]["errored"] == 0, project.export()
    return outcome.json["metrics"]["exact_match"]["mean"], project.export()[0]


def as_agent(project, provider, first, rows=(ROW,), **keys):
    project.write("atlas.py", "def capital():\n    return 'Paris'\n")
    provider.reply = lambda request: response(FINAL) if RESULT in request.body["input"] else first(request)
    return scored(project, rows, target={"model": "m", "tools": ["atlas:capital"]}, **keys)


@pytest.mark.parametrize(("output", "answer"), [([REMARK, FINAL], "Paris"), ([said("Paris", "commentary")], "")])
@pytest.mark.parametrize("source", ["model", "function", "whole reply", "items", "langchain"])
def test_only_the_final_answer_is_scored_and_commentary_is_kept(project, provider, source, output, answer):
    provider.reply = lambda _: response(*output)
    project.write("app.py", f"def answer(query):\n    return {response(*output)!r}\n")
    blocks = [{"type": "text", "text": item["content"][0]["text"], "phase": item["phase"]} for item in output]
    recorded = {"whole reply": response(*output), "items": output, "langchain": [{"type": "ai", "content": blocks}]}
    target = {"model": {"model": "m"}, "function": {"function": "app:answer"}}.get(source, {"column": "said"})
    mean, row = scored(project, [ROW | {"said": recorded.get(source)}], target=target)
    assert (mean, row["response"]) == (float(bool(answer)), answer)
    kept = Message(row["target"]["messages"][0])
    assert (kept.text, kept.is_commentary) == (output[0]["content"][0]["text"], True)


def test_an_answer_that_was_stored_with_its_commentary_is_scored_without_it():
    answer = Answer(response="Maybe Lyon. I will check. Paris", messages=[Message(REMARK), Message(FINAL)])
    assert read_whole(Case(Example(id="1"), 0, answer, answer.response)).response == "Paris"


def test_a_verdict_in_a_judges_commentary_is_not_its_verdict(project, provider):
    draft, final = '{"reasoning": "At first sight.", "score": 1}', '{"reasoning": "On reflection.", "score": 5}'
    provider.reply = lambda _: response(said(draft, "commentary"), said(final, "final_answer"))
    outcome = project.run([ROW | {"said": "Paris"}], models=MODELS, judge="m", evaluators=["coherence"])
    assert (outcome.json["metrics"]["coherence"]["mean"], len(provider.requests)) == (5, 1)


def test_a_tool_loop_sends_reasoning_and_phases_back_in_order_and_stores_no_ciphertext(project, provider):
    output = [thought(1, encrypted_content="cipher-1"), REMARK, thought(2, encrypted_content="cipher-2"), CALL]
    mean, row = as_agent(project, provider, lambda _: response(*output))
    first, second = (request.body for request in provider.requests)
    assert (first["store"], first["include"]) == (False, INCLUDE)
    assert second["input"] == [*first["input"], *output, RESULT]
    assert (mean, row["response"]) == (1, "Paris")
    assert "Maybe Lyon" in str(row["target"]["messages"])
    assert "cipher" not in str(row)


def test_reasoning_that_is_only_an_id_goes_back_only_if_the_provider_has_stored_it(project, provider):
    output = [thought(1), REMARK, CALL]
    as_agent(project, provider, lambda _: response(*output))
    call = {name: value for name, value in CALL.items() if name != "id"}
    assert provider.requests[-1].body["input"][1:] == [PLAIN_REMARK, call, RESULT]
    as_agent(project, provider, lambda _: response(*output), models={"m": MODELS["m"] | {"params": {"store": True}}})
    assert provider.requests[-1].body["input"][1:] == [*output, RESULT]
    assert "include" not in provider.requests[-1].body


def test_a_model_that_refuses_to_be_asked_for_reasoning_is_asked_once(project, provider):
    refusal = failure(400, "Encrypted content is not supported with this model.", param="include")
    rows = [ROW | {"query": f"Question {number}"} for number in range(3)]
    mean, _ = as_agent(
        project, provider, lambda r: refusal if "include" in r.body else response(CALL), rows, concurrency=1
    )
    assert mean == 1
    assert ["include" in request.body for request in provider.requests] == [True] + [False] * 6


def test_each_turn_is_sent_the_reasoning_of_the_turns_before_it(project, provider):
    output = [thought(1, encrypted_content="cipher"), REMARK, FINAL]
    provider.reply = lambda _: response(*output, thought("cut", encrypted_content="cipher"))
    mean, row = scored(
        project, [{"turns": ["Name a city.", "Say it again."], "reference": "Paris"}], target={"model": "m"}
    )
    first, second = (request.body for request in provider.requests)
    assert first["include"] == INCLUDE
    assert second["input"] == [*first["input"], *output, {"role": "user", "content": "Say it again."}]
    assert mean == 1
    assert "cipher" not in str(row)


def test_a_recorded_conversation_is_sent_with_its_phases(project, provider):
    provider.reply = lambda _: response(FINAL)
    query = [{"role": "user", "content": "Where?"}, REMARK, {"role": "user", "content": "Well?"}]
    scored(project, [ROW | {"query": query}], target={"model": "m"})
    assert provider.requests[0].body["input"][1] == PLAIN_REMARK
    assert "include" not in provider.requests[0].body


@pytest.mark.parametrize(
    "reply",
    [
        {
            "choices": [
                {"finish_reason": "content_filter: RECITATION", "message": {"role": "assistant", "content": "P"}}
            ]
        },
        response(FINAL) | {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
    ],
)
def test_a_recorded_reply_that_a_filter_blocked_is_errored(project, reply):
    project.run([ROW | {"said": "Paris"}, ROW | {"said": reply}], evaluators=["exact_match"])
    assert "a content filter blocked" in project.export()[1]["error"]
