"""Each provider's errors, served on loopback, mean to a run what they mean to that provider."""

import json
import time

import pytest

from evalfleet_worker.llm.providers import advertised_limits, http_error
from support.provider import Http, completion, failure

ROWS = [{"query": f"question {number}", "reference": "yes"} for number in range(3)]
CONTEXT = "This model's maximum context length is 8192 tokens."
NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
ANTHROPIC_NO_CREDIT = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": NO_CREDIT}})
TOO_LONG = json.dumps({"error": {"code": 400, "message": "The input token count (9) exceeds the maximum allowed."}})


def google(code, message, *details):
    return [{"error": {"code": code, "message": message, "status": "ANY", "details": list(details)}}]


def quota(name, delay):
    body = google(429, "You exceeded your current quota.", {"violations": [{"quotaId": name}]}, {"retryDelay": delay})
    return Http(429, body)


def routed(code, raw):
    metadata = {"raw": raw, "provider_name": "Upstream"}
    return {"error": {"code": code, "message": "Provider returned error", "metadata": metadata}}


def run(project, rows=ROWS, **keys):
    keys = {"models": {"m": {"model": "m"}}, "target": {"model": "m"}, "evaluators": ["exact_match"], **keys}
    return project.run(rows, **keys)


def first_then(provider, first, then):
    provider.reply = lambda request: first if len(provider.requests) == 1 else then


PAUSING = {
    "anthropic": (failure(400, NO_CREDIT, type="invalid_request_error"), "credit balance"),
    "anthropic's own limit": (failure(400, "You have reached your specified API usage limits."), "usage limits"),
    "gemini": (Http(400, [{"error": {"message": "API key not valid"}}]), "HTTP 400: API key not valid"),
    "gemini's reason": (Http(400, google(400, "Renew it.", {"reason": "API_KEY_INVALID"})), "Renew it."),
    "gemini's day": (quota("GenerateRequestsPerDayPerProjectPerModel", "1s"), "RequestsPerDay"),
    "groq's day": (failure(429, "Rate limit reached on tokens per day (TPD)", {"retry-after": 900}), "per day"),
    "xai": (Http(400, {"code": "Invalid argument", "error": "Incorrect API key provided: a***b."}), "Incorrect API"),
    "xai's credit": (
        Http(429, {"code": "Exhausted", "error": "Your team 1 has either used all available credits or reached"}),
        "all available credits",
    ),
    "litellm": (
        failure(400, f"litellm.BadRequestError: AnthropicException - {ANTHROPIC_NO_CREDIT}. Received Model Group=m"),
        NO_CREDIT,
    ),
    "litellm's key": (failure(400, "No connected db.", type="no_db_connection", code="400"), "No connected db."),
    "litellm's budget": (failure(400, "Over by 1.", type="budget_exceeded", code="400"), "Over by 1."),
    "openrouter": (Http(400, routed(400, ANTHROPIC_NO_CREDIT)), f"(Upstream): {NO_CREDIT}"),
    "openrouter in a 200": (Http(200, routed(502, ANTHROPIC_NO_CREDIT)), NO_CREDIT),
}


@pytest.mark.parametrize("case", PAUSING)
def test_no_credit_or_a_bad_key_pauses_with_its_cause_even_after_a_success(project, provider, case):
    reply, cause = PAUSING[case]
    first_then(provider, "yes", reply)
    outcome = run(project, concurrency=1, patience=5, retries=0)
    stored = project.stored()
    assert (outcome.code, stored.status, stored.done, stored.errored) == (3, "paused", 1, 0)
    assert cause in outcome.json["reason"]
    asked = [request.text for request in provider.requests]
    assert asked[:2] == ["question 0", "question 1"]
    assert asked[2:] in ([], ["question 2"])  # it may have been queued before the pause, but nothing is asked again


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "gemini", "xai", "groq"])
def test_a_bad_key_pauses_in_every_simulated_dialect(project, simulate, dialect):
    simulate("--dialect", dialect, "--api-key", "right")
    outcome = run(project)
    assert (outcome.json["status"], project.stored().errored) == ("paused", 0)
    assert "api key" in outcome.json["reason"].lower()


@pytest.mark.parametrize("quoting", ["{}", "Cannot parse: {}"])
def test_a_row_that_an_error_quotes_errors_only_itself(project, provider, quoting):
    texts = [NO_CREDIT, "API key not valid", "model_not_found", "insufficient_quota", ANTHROPIC_NO_CREDIT]
    rows = [*ROWS, *({"query": text, "reference": "yes"} for text in texts)]
    provider.reply = lambda asked: failure(400, quoting.format(asked.text)) if asked.text in texts else "yes"
    outcome = run(project, rows, concurrency=1)
    assert (outcome.json["status"], project.stored().errored) == ("completed", len(texts))


def test_an_account_policy_that_leaves_openrouter_no_endpoint_pauses(project, provider):
    provider.reply = lambda _: failure(404, "No endpoints available matching your guardrail restrictions.")
    assert "No endpoints available" in run(project).json["reason"]
    assert project.stored().errored == 0


def test_an_endpoint_of_the_users_may_speak_of_credit():
    assert http_error(400, {"error": {"message": NO_CREDIT}}, {}, is_model=False).kind.name == "ITEM"


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
        f"{CONTEXT} However, you requested 8500 tokens (8000 in the messages, 500 in the completion).",
        f"'max_tokens' or 'max_completion_tokens' is too large: 500. {CONTEXT}",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "Please reduce the length of the messages or completion.",
        "the request exceeds the available context size, try increasing it",
        "The response was filtered due to the prompt triggering Azure OpenAI's content management policy.",
        "Invalid prompt: your prompt was flagged as potentially violating our usage policy.",
        "Content Exists Risk",
        "Request payload size exceeds the limit: 20971520 bytes.",
        "Timeout while downloading https://example.com/a.png.",
        "You uploaded an unsupported image.",
        "Could not process image",
        "Unable to process input image.",
        "Cannot fetch content from the provided URL.",
        "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum",
        "messages: text content blocks must be non-empty",
        "GenerateContentRequest.contents: contents is not specified",
        "Invalid value for 'content': expected a string, got null.",
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'.",
        "Conversation roles must alternate user/assistant/user/assistant/...",
    ],
)
def test_an_error_that_names_what_a_row_holds_is_that_rows(message):
    assert http_error(400, {"error": {"message": message}}, {}).kind.name == "ITEM"


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported value: 'temperature' does not support 0.2 with this model.",
        "Unsupported parameter: 'max_tokens' is not supported with this model.",
        "max_tokens is too large: 100000. This model supports at most 16384 completion tokens.",
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
        f"{CONTEXT} However, you requested 10012 tokens (12 in the messages, 10000 in the completion).",
        f"{CONTEXT} However, you requested about 8204 tokens (12 of text input, 8192 in the output).",
        f"{CONTEXT} However, you requested 10000 output tokens and your prompt contains 12 characters.",
        f"'max_tokens' or 'max_completion_tokens' is too large: 10000. {CONTEXT}",
        "`temperature` and `top_p` cannot both be specified for this model.",
        'Invalid JSON payload received. Unknown name "seed": Cannot find field.',
    ],
)
def test_an_error_about_a_parameter_is_not_a_rows(message):
    assert http_error(400, {"error": {"message": message}}, {}).kind.name == "REJECTED"


@pytest.mark.parametrize(
    "reply",
    [
        Http(400, routed(400, TOO_LONG)),
        Http(502, routed(502, json.loads(TOO_LONG))),
        Http(200, routed(502, TOO_LONG)),
        Http(200, {"choices": [{"finish_reason": "error", "message": {"content": "y"}, **routed(502, TOO_LONG)}]}),
    ],
)
def test_openrouters_real_error_is_shown_and_is_not_retried_if_it_is_the_rows(project, provider, reply):
    provider.reply = lambda _: reply
    run(project, ROWS[:1], retries=1)
    assert "(Upstream): The input token count (9) exceeds" in project.export()[0]["error"]
    assert len(provider.requests) == 1


@pytest.mark.parametrize("raw", ["a/b is temporarily rate-limited upstream.", '{"error": {"code": 503}}'])
def test_openrouters_400_is_retried_if_its_real_error_is_transient(project, provider, raw):
    first_then(provider, Http(400, routed(400, raw)), "yes")
    assert run(project, ROWS[:1]).json["items"] == {"total": 1, "done": 1, "errored": 0}


@pytest.mark.parametrize("message", [{}, {"message": {"role": "assistant"}}, {"message": {"content": "ye"}}])
def test_geminis_filter_errors_the_item_with_no_retry(project, provider, message):
    provider.reply = lambda _: {"choices": [{"finish_reason": "content_filter: RECITATION", **message}]}
    run(project, ROWS[:1], retries=1)
    assert "content filter blocked the answer (RECITATION)" in project.export()[0]["error"]
    assert len(provider.requests) == 1


def test_geminis_retry_delay_is_obeyed(project, provider):
    times = []

    def reply(_):
        times.append(time.monotonic())
        return "yes" if times[1:] else quota("GenerateRequestsPerMinutePerProjectPerModel", "1.5s")

    provider.reply = reply
    assert run(project, ROWS[:1], models={"m": {"model": "delayed"}}).code == 0
    assert times[1] - times[0] >= 1.45


def test_a_daily_quota_that_soon_refills_is_waited_for(project, provider):
    first_then(provider, failure(429, "Rate limit reached on requests per day (RPD)", {"retry-after": 0.1}), "yes")
    assert run(project, ROWS[:1]).code == 0


def invalid_json(generation):
    return failure(400, "Failed to generate JSON.", code="json_validate_failed", failed_generation=generation)


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    "generation", ["max completion tokens reached before generating a valid document", "", '{"reasoning": "It is']
)
def test_a_judge_that_groq_cut_off_is_asked_again_with_a_higher_cap(project, provider, generation, api):
    simulated = provider.reply
    provider.reply = lambda request: simulated(request) if provider.requests[1:] else invalid_json(generation)
    rows, models = [{"query": "q", "said": "a"}], {"j": {"model": "j", "api": api}}
    assert project.run(rows, models=models, judge="j", evaluators=["coherence"]).json["items"]["errored"] == 0
    caps = [request.body.get("max_tokens") or request.body["max_output_tokens"] for request in provider.requests]
    assert caps == [500, 4000]


def test_a_target_that_groq_cut_off_is_truncated_and_other_invalid_json_is_an_error(project, provider):
    provider.reply = lambda request: invalid_json('{"a": [1,' if "0" in request.text else "{'a': 1}")
    run(project, ROWS[:2])
    cut, invalid = project.export()
    assert (cut["response"], cut["target"]["truncated"], cut["error"]) == ('{"a": [1,', True, None)
    assert "Failed to generate JSON" in invalid["error"]


def test_groqs_cut_off_reply_is_known_behind_litellm(project, provider):
    original = {"code": "json_validate_failed", "failed_generation": '{"a":'}
    provider.reply = lambda _: failure(400, "GroqException - Failed.", code="400", provider_specific_fields=original)
    run(project, ROWS[:1])
    assert project.export()[0]["target"]["truncated"]


def test_an_image_that_llama_cpp_cannot_take_is_not_retried():
    error = {"code": 500, "message": "image input is not supported - hint: provide the mmproj", "type": "server_error"}
    assert http_error(500, {"error": error}, {}).kind.name == "ITEM"


def test_a_reply_whose_reasoning_took_the_whole_cap_is_truncated(project, provider):
    provider.reply = lambda _: completion() | {"choices": [{"finish_reason": "length"}]}
    run(project, ROWS[:1], retries=0)
    assert [(row["target"]["truncated"], row["error"]) for row in project.export()] == [(True, None)]


@pytest.mark.parametrize(
    ("limit", "remaining", "reset", "is_per_minute"),
    [
        (14400, 14370, "2m59.56s", False),
        (14400, 14399, "6s", False),
        (14400, 14398, "6.2s", False),
        (500000, 499999, "172.799999ms", False),
        (1000, 0, "23h59m", False),
        (1000, 1000, "0s", False),
        (500, 499, "120ms", True),
        (60, 0, "1m0s", True),
        (60, 59, "59s", True),  # a window that is fixed
        (600, 599, "soon", True),
    ],
)
def test_request_headers_that_count_a_day_are_no_limit_per_minute(limit, remaining, reset, is_per_minute):
    stated = {"limit": limit, "remaining": remaining, "reset": reset}
    headers = {f"x-ratelimit-{name}-requests": str(value) for name, value in stated.items()}
    learned = advertised_limits(headers | {"x-ratelimit-limit-tokens": "6000"})
    assert learned == {"learned_tpm": 6000} | ({"learned_rpm": limit} if is_per_minute else {})
    assert advertised_limits(headers | {"x-groq-region": "anywhere"}) == {}
