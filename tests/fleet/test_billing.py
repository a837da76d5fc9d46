"""The cost that is shown is the provider's own: what it bills, at the price of its endpoint, or else unknown."""

import json
import os

import pytest
from openai import OpenAI

from evalfleet import evaluate
from evalfleet.wrappers import wrap_openai
from evalfleet_shared.prices import Usage, billed
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.llm.usage import reached_output_cap, read_usage
from support.provider import Http, completion, failure

ROWS = [{"query": f"question {n}"} for n in range(3)]
PRICED = {"writer": {"model": "writer", "price": {"input": 1, "output": 10}}}
THINKING = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1015}
AZURE = "https://ours.openai.azure.com/openai/v1"


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        (THINKING, (10, 1005)),
        ({"input_tokens": 10, "output_tokens": 5, "total_tokens": 1015}, (10, 1005)),
        (THINKING | {"completion_tokens": 1005, "completion_tokens_details": {"reasoning_tokens": 1000}}, (10, 1005)),
        (THINKING | {"total_tokens": None, "completion_tokens_details": {"reasoning_tokens": 1000}}, (10, 1005)),
        ({"prompt_tokens": 10, "total_tokens": 1010}, (10, 1000)),
        (THINKING | {"total_tokens": 0, "prompt_tokens_details": "odd"}, (10, 5)),
        ({"total_tokens": 12}, (12, 0)),
    ],
)
def test_reasoning_is_counted_once_wherever_the_provider_puts_it(usage, tokens):
    assert read_usage({"usage": usage, "data": []})[:2] == tokens


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt_tokens": 2000, "total_tokens": 3005},  # Portkey
        {"prompt_tokens": 3000, "total_tokens": 3005},  # LiteLLM
    ],
)
def test_a_gateways_cached_tokens_are_input_and_never_reasoning(counts):
    cache = {"cache_read_input_tokens": 900, "cache_creation_input_tokens": 100}
    assert read_usage({"usage": {"completion_tokens": 5, **cache, **counts}}) == Usage(3000, 5, 900, 100)


def test_reasoning_that_a_cap_does_not_cover_is_not_a_truncation():
    usage = read_usage({"usage": {"input_tokens": 10, "output_tokens": 1005}})
    assert [reached_output_cap({"max_output_tokens": cap}, usage) for cap in (100, 1005)] == [False, True]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_summary_has_the_tokens_that_the_provider_billed(project, simulate, api):
    provider = simulate("--dialect", "gemini", "--reasoning-tokens", 1000)
    usage = project.run(ROWS, models={"writer": PRICED["writer"] | {"api": api}}, target={"model": "writer"}).json[
        "usage"
    ]
    stats = provider.stats
    assert usage["output_tokens"] == stats["output_tokens"] > 1500
    assert usage["cost"] == pytest.approx((stats["input_tokens"] + 10 * stats["output_tokens"]) / 1e6)


@pytest.mark.parametrize(
    "reply",
    [
        completion("", "content_filter"),
        completion("half", "error"),
        completion("fine") | {"choices": []},
        completion("fine") | {"error": {"code": 502, "message": "The upstream failed."}},
    ],
)
def test_a_reply_that_is_billed_and_of_no_use_is_counted(project, provider, reply):
    provider.reply = lambda _: reply | {"usage": THINKING}
    summary = project.run(ROWS[:1], models=PRICED, target={"model": "writer"}, retries=1).json
    assert summary["items"]["errored"] == 1
    cost = pytest.approx(len(provider.requests) * 0.01006)
    assert (summary["usage"]["calls"], summary["usage"]["cost"]) == (len(provider.requests), cost)


def price(model, usage=None, reply=None, **keys):
    counts = {"prompt_tokens": 100_000, "completion_tokens": 0} | (usage or {})
    return billed(ModelSpec(model=model, **keys), read_usage({"usage": counts, **(reply or {})}))


def test_the_price_is_that_of_the_endpoint():
    assert price("gpt-4o-mini") == pytest.approx(0.015)
    assert price("gpt-4o-mini", base_url="http://localhost:8080/v1") is None
    assert price("deepseek-chat", base_url="https://llm.example.com/v1") is None
    groq, cerebras = "https://api.groq.com/openai/v1", "https://api.cerebras.ai/v1"
    assert 0 < price("openai/gpt-oss-120b", base_url=groq) != price("gpt-oss-120b", base_url=cerebras) > 0
    os.environ["OPENAI_BASE_URL"] = "http://localhost:8080/v1"
    assert price("gpt-4o-mini") is None


def test_an_azure_deployment_is_priced_as_the_model_that_answered():
    for deployment in ("our-deployment", "gpt-4o"):
        assert price(deployment, reply={"model": "gpt-4o-mini-2024-07-18"}, base_url=AZURE) == pytest.approx(0.015)
    assert price("our-deployment", base_url=AZURE) is None


@pytest.mark.parametrize(("tier", "times"), [("default", 1), ("flex", 0.5), ("priority", 2), ("scale", None)])
def test_the_price_is_that_of_the_tier_that_served_the_call(tier, times):
    assert price("gpt-5", reply={"service_tier": tier}) == pytest.approx(times and times * price("gpt-5"))


def test_writing_to_the_cache_and_audio_have_prices_of_their_own():
    written = {"prompt_tokens_details": {"cache_write_tokens": 100_000}}
    assert price("gpt-5.6", written) == pytest.approx(1.25 * price("gpt-5.6"))
    assert price("own", {"cache_creation_input_tokens": 50_000}, price={"input": 2, "cache_write": 4}) == 0.3
    assert price("own", written, price={"input": 2}) == 0.2
    assert price("gpt-audio", {"prompt_tokens_details": {"audio_tokens": 100_000}}) > 10 * price("gpt-audio")


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"cost_in_usd_ticks": 37_756_000}, 0.0037756),
        ({"cost": 0.95, "is_byok": False}, 0.95),
        ({"cost": 0.95, "is_byok": True, "cost_details": {"upstream_inference_cost": 19}}, 19.95),
        ({"cost": 0.95, "is_byok": True}, None),
        ({"cost": 950}, None),
        ({"cost": float("nan"), "is_byok": False}, None),
    ],
)
def test_a_cost_that_the_reply_reports_in_a_known_unit_is_taken(usage, dollars):
    assert price("own", usage) == pytest.approx(dollars)
    assert billed(ModelSpec(model="own", price={"input": 1}), Usage(1_000_000, 0, reported_cost=5)) == 1


def test_a_local_model_with_a_hosted_name_has_no_cost_and_a_budget_counts_its_list_price(project, provider, mode):
    provider.reply = lambda _: completion("fine") | {"usage": {"prompt_tokens": 10, "completion_tokens": 1000}}
    keys = {"models": {"mini": {"model": "gpt-4o-mini", "params": {"max_tokens": 1000}}}, "target": {"model": "mini"}}
    assert project.run(ROWS, *mode, **keys).json["usage"]["cost"] is None
    provider.requests.clear()
    stopped = project.run([{"query": f"question {n}"} for n in range(30)], *mode, budget=0.0065, **keys).json
    assert (stopped["status"], stopped["usage"]["cost"]) == ("paused", None)
    assert len(provider.requests) == 10  # at $0.0006 each
    assert "has no known price at its endpoint, so it is counted at its maker's list price" in stopped["warnings"][0]
    assert "$0.00601" in stopped["reason"] and "is spent" not in stopped["reason"]


def test_the_endpoint_may_be_the_workers_alone(project, provider, redis_server):
    project.workers(redis_server)
    del os.environ["OPENAI_BASE_URL"]
    summary = project.run(ROWS, "--redis", redis_server.url, budget=1, target={"model": "gpt-4o-mini"}).json
    assert (summary["status"], summary["usage"]["cost"]) == ("completed", None)
    assert "calls to gpt-4o-mini is unknown, so the budget counts an estimate" in summary["warnings"][0]


def test_a_budget_warns_of_a_wrapped_client_whose_endpoint_has_no_price(project, provider):
    def target(inputs):
        return client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "?"}]).id

    provider.reply = lambda _: completion("fine") | {"usage": {"prompt_tokens": 0, "completion_tokens": 1000}}
    with wrap_openai(OpenAI(api_key="none")) as client:
        summary = evaluate(target, [{"inputs": row} for row in ROWS], budget=1).summary
    assert summary.usage.cost is None
    assert "calls to gpt-4o-mini is unknown, so the budget counts an estimate of $0.0018" in summary.warnings[0]


def test_check_says_when_the_list_price_at_a_gateway_would_reach_the_budget(project, provider):
    provider.reply = lambda _: completion("fine") | {"usage": {"prompt_tokens": 10, "completion_tokens": 100_000}}
    for budget, is_above in ((0.1, True), (0.2, False)):  # each of three calls counts as $0.06
        file = project.experiment(ROWS, budget=budget, target={"model": "gpt-4o-mini"})
        checked = project.cli("check", file, "--json").json
        assert (checked["forecast"]["cost"], "above the budget" in checked["warnings"][-1]) == (None, is_above)


def test_a_forecast_follows_the_cost_that_the_provider_reports(project, provider):
    provider.reply = lambda _: completion("fine") | {"usage": THINKING | {"cost": 0.5, "is_byok": False}}
    checked = project.cli("check", project.experiment(ROWS, target={"model": "writer"}), "--json").json
    assert checked["forecast"]["cost"] == pytest.approx(1.5)


def stream(request):
    chunks = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in ("fi", "ne")]
    if request.body.get("stream_options"):
        chunks.append({"choices": [], "usage": THINKING})
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return Http(body=events.encode(), headers={"content-type": "text/event-stream"})


@pytest.mark.parametrize("takes_options", [True, False])
def test_a_wrapped_stream_is_counted_and_shows_no_chunk_that_was_not_asked_for(project, provider, takes_options):
    def reply(request):
        refuses = "stream_options" in request.body and not takes_options
        return failure(400, "Unknown parameter: stream_options") if refuses else stream(request)

    def target(inputs):
        chunks = client.chat.completions.create(
            model="writer", messages=[{"role": "user", "content": "?"}], stream=True
        )
        return "".join(chunk.choices[0].delta.content for chunk in chunks)

    provider.reply = reply
    with wrap_openai(OpenAI(api_key="none")) as client:
        summary = evaluate(target, [{"inputs": ROWS[0]}], models=PRICED).summary
    assert summary.items.errored == 0
    assert summary.usage.cost == (pytest.approx(0.01006) if takes_options else None)
