"""`wrap_openai`."""

import asyncio
import base64
import json
import struct
import threading
import time

import openai
import pytest
from pydantic import BaseModel

from evalfleet import aevaluate, evaluate, traceable
from evalfleet.wrappers import wrap_openai
from support.provider import Http, failure, simulated

pytestmark = pytest.mark.usefixtures("project")

PRICED = {"m": {"model": "m", "price": {"input": 1000, "output": 1000}}}


def questions(count):
    return [{"q": f"question {n}"} for n in range(count)]


def asking(inputs):
    return {"model": "m", "messages": [{"role": "user", "content": inputs["q"]}], "max_tokens": 5}


@pytest.fixture
def client(provider):
    with wrap_openai(wrap_openai(openai.OpenAI(api_key="none"))) as wrapped:
        yield wrapped


def test_calls_are_limited_retried_once_over_counted_and_recorded(provider, client):
    lock, inside, most = threading.Lock(), [], []

    def reply(request):
        with lock:
            inside.append(1)
            most.append(len(inside))
        time.sleep(0.02)
        inside.pop()
        return failure(500, "oops") if "question 0" in request.text else "fine"

    @traceable(run_type="retriever")
    def search(words):
        return list(words)

    def target(inputs):
        assert search(iter("ab")) == ["a", "b"]
        return client.with_options(timeout=30).chat.completions.create(**asking(inputs)).choices[0].message.content

    provider.reply = reply
    results = evaluate(target, questions(6), models={"m": PRICED["m"] | {"max_in_flight": 1}}, retries=1)
    assert (max(most), len(provider.requests)) == (1, 5 + 2)
    assert (results.summary.usage.calls, results.summary.usage.cost) == (5, pytest.approx(5 * 0.015))
    failed, run = (row["run"] for row in list(results)[:2])
    assert "kept failing" in failed.error
    assert "kept failing" in failed.child_runs[1].error
    tool, call = run.child_runs
    assert (tool.name, tool.run_type, tool.outputs) == ("search", "retriever", {"output": ["a", "b"]})
    assert (call.run_type, call.inputs, call.total_tokens) == ("llm", asking({"q": "question 1"}), 15)
    assert (call.outputs["choices"][0]["message"]["content"], run.total_cost) == ("fine", pytest.approx(0.015))


def test_the_sdks_streams_parsing_and_exceptions_are_as_ever(provider, client):
    class City(BaseModel):
        name: str

    def reply(request):
        if "bad" in request.text:
            return failure(400, "too long")
        if not request.body.get("stream"):
            return '{"name": "Paris"}'
        events = [{"choices": [{"index": 0, "delta": {"content": part}}]} for part in ("Pa", "ris")]
        events.append({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
        return Http(body=body.encode(), headers={"content-type": "text/event-stream"})

    def target(inputs):
        completions = client.chat.completions
        with pytest.raises(openai.BadRequestError):
            completions.create(**asking({"q": "bad"}))
        chunks = completions.create(**asking(inputs), stream=True)
        return {
            "streamed": "".join(choice.delta.content for chunk in chunks for choice in chunk.choices),
            "parsed": completions.parse(**asking(inputs), response_format=City).choices[0].message.parsed.name,
            "status": completions.with_raw_response.create(**asking(inputs)).status_code,
        }

    provider.reply = reply
    [row] = evaluate(target, questions(1))
    assert (
        row["run"].outputs
        == target({"q": "outside any item"})
        == {"streamed": "Paris", "parsed": "Paris", "status": 200}
    )
    assert [call.total_tokens for call in row["run"].child_runs] == [None, 9, 15, 15]


def test_responses_and_embeddings_are_counted_and_come_back_as_the_sdk_gives_them(provider, client):
    usage = {"input_tokens": 7, "output_tokens": 2}

    def reply(request):
        if request.path.endswith("embeddings"):
            packed = base64.b64encode(struct.pack("<2f", 0.5, 2)).decode()
            return {"data": [{"index": 0, "embedding": packed}], "usage": {"prompt_tokens": 3}}
        whole = simulated(request) | {"usage": usage}
        if not request.body.get("stream"):
            return whole
        events = [{"type": "response.created", "response": {}}, {"type": "response.completed", "response": whole}]
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return Http(body=body.encode(), headers={"content-type": "text/event-stream"})

    def target(inputs):
        *_, last = client.responses.create(model="m", input=inputs["q"], max_output_tokens=50, stream=True)
        return {
            "streamed": last.response.output_text,
            "answer": client.responses.create(model="m", input=inputs["q"], max_output_tokens=50).output_text,
            "vector": client.embeddings.create(model="m", input=inputs["q"]).data[0].embedding,
        }

    provider.reply = reply
    results = evaluate(target, questions(1), models=PRICED, budget=1)
    [run] = (row["run"] for row in results)
    assert run.outputs == target(run.inputs)
    assert (run.outputs["vector"], "question 0" in run.outputs["streamed"]) == ([0.5, 2], True)
    assert [(call.name, call.total_tokens) for call in run.child_runs] == [
        ("ChatOpenAI", 9),
        ("ChatOpenAI", 9),
        ("OpenAIEmbeddings", 3),
    ]
    assert "data" not in run.child_runs[2].outputs
    assert results.summary.usage.cost == pytest.approx(0.021)


def test_the_budget_holds_an_async_client_and_a_bad_key_pauses(provider):
    async def main():
        async with wrap_openai(openai.AsyncOpenAI(api_key="none")) as client:

            async def target(inputs):
                return (await client.chat.completions.create(**asking(inputs))).choices[0].message.content

            provider.reply = lambda _: "fine"
            capped = (await aevaluate(target, questions(30), models=PRICED, budget=0.1)).summary
            assert (capped.status, capped.items.errored) == ("paused", 0)
            assert 0 < len(provider.requests) * 0.015 <= 0.1
            provider.reply = lambda _: failure(401, "Incorrect API key")
            locked_out = (await aevaluate(target, questions(3))).summary
            assert (locked_out.status, locked_out.items.errored) == ("paused", 0)

    asyncio.run(main())


def test_no_mix_of_sync_and_async_hangs_and_an_evaluators_calls_count_as_a_judges(provider, client):
    async def sync_client_in_async_function(inputs):
        return client.chat.completions.create(**asking(inputs)).choices[0].message.content

    def async_client_in_sync_function(inputs):
        async def ask():
            async with wrap_openai(openai.AsyncOpenAI(api_key="none")) as own:
                return bool(await own.chat.completions.create(**asking(inputs)))

        return asyncio.run(ask())

    summary = evaluate(sync_client_in_async_function, questions(2), [async_client_in_sync_function]).summary
    assert (summary.items.errored, summary.usage.target.calls, summary.usage.judges.calls) == (0, 2, 2)
