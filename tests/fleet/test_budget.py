"""A budget holds whatever the model writes, most of it is usable, and no answer is cut short in silence."""

import itertools
import json
import signal
import threading
import time
from contextlib import suppress

import pytest
from openai import OpenAI

from evalfleet import evaluate
from evalfleet.wrappers import wrap_openai
from evalfleet_shared.prices import output_cap
from support.processes import wait_until
from support.provider import completion, failure, simulated

PRICE = {"input": 1, "output": 10}
MODELS = {name: {"model": name, "price": PRICE} for name in ("writer", "grader")}
ALONE = {"models": MODELS, "target": {"model": "writer"}}
JUDGED = ALONE | {"judge": "grader", "evaluators": ["completeness"]}


def questions(count):
    return [{"query": f"question {n}", "reference": "yes"} for n in range(count)]


def billed(simulator):
    stats = simulator.stats
    return (stats["input_tokens"] * PRICE["input"] + stats["output_tokens"] * PRICE["output"]) / 1e6


class Writer:
    """Writes as many tokens for question n as `length` says, and keeps the bill."""

    def __init__(self, length, obeys_cap=True, seconds=0.0):
        self.length, self.obeys_cap, self.seconds = length, obeys_cap, seconds
        self.bill, self.in_flight, self.peak, self._lock = 0, 0, 0, threading.Lock()

    def __call__(self, request):
        wanted, cap = self.length(int(request.text.split()[-1])), output_cap(request.body)
        made = min(wanted, cap) if cap and self.obeys_cap else wanted
        with self._lock:
            self.bill += (10 * PRICE["input"] + made * request.body.get("n", 1) * PRICE["output"]) / 1e6
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
        time.sleep(self.seconds)
        with self._lock:
            self.in_flight -= 1
        reply = completion("whole") if made == wanted else completion("par", "length")
        return reply | {"usage": {"prompt_tokens": 10, "completion_tokens": made * request.body.get("n", 1)}}


@pytest.mark.parametrize("obeys_cap", [True, False])
def test_long_answers_with_no_cap_stay_within_the_budget(project, provider, mode, obeys_cap):
    writer = provider.reply = Writer(lambda _: 20_000, obeys_cap, seconds=0.15)
    summary = project.run(questions(300), *mode, budget=10, **ALONE).json
    assert (summary["status"], summary["answers"]["truncated"], summary["warnings"]) == ("paused", 0, [])
    assert 8 <= writer.bill <= 10
    assert summary["usage"]["cost"] == pytest.approx(writer.bill)


def test_every_choice_is_reserved_for(project, provider):
    writer = provider.reply = Writer(lambda _: 5000, obeys_cap=False, seconds=0.1)
    models = {"writer": MODELS["writer"] | {"params": {"n": 4}}}
    assert project.run(questions(100), budget=3, **ALONE | {"models": models}).code == 3
    assert 2.4 <= writer.bill <= 3


def test_answers_that_suddenly_grow_cannot_pass_the_budget_and_none_is_scored_in_part(project, provider):
    writer = provider.reply = Writer(lambda n: 20 if n < 100 else 100_000, seconds=0.2)
    summary = project.run(questions(300), budget=10, **ALONE).json
    assert 8 <= writer.bill <= 10
    assert f"${writer.bill:.4g} is spent, and the next" in summary["reason"]
    assert "An output cap that the budget added cut off" in summary["warnings"][0]
    assert (summary["answers"]["truncated"], summary["items"]["errored"]) == (0, 0)
    assert '"par"' not in json.dumps(project.export())


def test_a_reply_that_our_cap_cuts_is_asked_for_again_and_the_summary_says_so(project, provider):
    writer = provider.reply = Writer(lambda n: 12_000 if n == 39 else 20)
    summary = project.run(questions(40), budget=1, concurrency=1, **ALONE).json
    assert (summary["status"], summary["answers"]["truncated"], len(provider.requests)) == ("completed", 0, 41)
    assert "cut off 1 of writer's replies" in summary["warnings"][0]
    assert summary["usage"]["cost"] == pytest.approx(writer.bill)


def test_a_cap_of_the_users_or_of_the_models_own_truncates_as_it_does_without_a_budget(project, provider):
    provider.reply = lambda _: completion("par", "length")
    summary = project.run(questions(3), budget=1, **ALONE).json
    assert (summary["answers"]["truncated"], summary["warnings"], len(provider.requests)) == (3, [], 3)
    provider.requests.clear()
    models = {"writer": MODELS["writer"] | {"params": {"max_completion_tokens": 5}}}
    assert project.run(questions(3), budget=1, **ALONE | {"models": models}).json["answers"]["truncated"] == 3
    assert {(output_cap(each.body), "max_tokens" in each.body) for each in provider.requests} == {(5, False)}


def test_no_cap_is_sent_where_the_budget_covers_the_longest_reply(project, provider):
    assert project.run(questions(20), budget=1000, **ALONE).code == 0
    assert {output_cap(request.body) for request in provider.requests} == {None}


def test_a_small_budget_runs_many_short_calls_at_once_and_is_used_up(project, provider):
    writer = provider.reply = Writer(lambda _: 1000, seconds=0.2)
    assert project.run(questions(300), budget=2, **ALONE).code == 3
    assert writer.peak >= 8 and 1.9 <= writer.bill <= 2


@pytest.mark.parametrize("limits", [{}, {"tpm": 30_000_000}])
def test_a_generous_budget_runs_as_many_short_calls_at_once_as_there_are_slots(project, provider, limits):
    def reply(request):
        if 100 < next(arrivals) <= 228:
            with suppress(threading.BrokenBarrierError):
                together.wait()
        return "fine"

    arrivals, together, provider.reply = itertools.count(1), threading.Barrier(128, timeout=60), reply
    models = {"writer": MODELS["writer"] | limits}
    assert project.run(questions(240), budget=25, **ALONE | {"models": models}).code == 0
    assert not together.broken


def test_the_cap_is_lower_only_while_the_first_calls_hold_their_large_reservations(project, provider):
    def reply(request):
        arrival = next(arrivals)
        caps[arrival] = output_cap(request.body)
        if 2 <= arrival <= 4 or 40 <= arrival <= 60:  # three are slow, and then all four slots go in step
            together.wait()
        return "fine"

    arrivals, together, caps, provider.reply = itertools.count(1), threading.Barrier(4, timeout=60), {}, reply
    assert project.run(questions(200), budget=25, concurrency=4, **ALONE).code == 0
    assert {caps[arrival] for arrival in range(30, 41)} == {16_384}
    assert {caps[arrival] for arrival in range(61, 201)} == {32_768}


def test_answers_are_reused_across_runs_with_and_without_a_budget(project, provider):
    project.run(questions(3), budget=0.5, **ALONE)
    assert all(output_cap(request.body) for request in provider.requests)
    assert project.run(questions(3), "--reuse-answers", **ALONE).json["reused_answers"] == 3


@pytest.mark.parametrize(
    ("refuses", "message", "sent_last"),
    [
        (lambda body: "max_tokens" in body, "Unsupported parameter: 'max_tokens'.", {"max_completion_tokens"}),
        (lambda body: body.get("max_tokens", 0) > 2048, "max_tokens is too large: at most 2048 tokens.", set()),
        (output_cap, "Request contains an invalid argument.", set()),
    ],
)
def test_a_server_that_refuses_our_cap_errors_no_item(project, provider, refuses, message, sent_last):
    provider.reply = lambda request: failure(400, message) if refuses(request.body) else "fine"
    summary = project.run(questions(20), budget=0.5, concurrency=1, **ALONE).json
    assert summary["items"] == {"total": 20, "done": 20, "errored": 0}
    assert provider.requests[-1].body.keys() - {"model", "messages"} == sent_last
    assert len(provider.requests) <= 24


def test_a_prompt_that_is_too_long_does_not_switch_the_cap_off(project, provider):
    provider.reply = lambda request: failure(400, "Above the context length.") if request.text[-1] == "1" else "fine"
    assert project.run(questions(4), budget=0.5, concurrency=1, **ALONE).json["items"]["errored"] == 1
    assert output_cap(provider.requests[-1].body)


def test_a_prompt_that_leaves_no_room_for_our_cap_does_not_switch_it_off(project, provider):
    def reply(request):
        is_full = request.text[-1] == "1" and output_cap(request.body)
        return failure(400, "The prompt and max_tokens are above the context length.") if is_full else "fine"

    provider.reply = reply
    assert project.run(questions(4), budget=0.1, concurrency=1, **ALONE).json["items"]["errored"] == 0
    assert [bool(output_cap(request.body)) for request in provider.requests] == [True, True, False, True, True]


def test_our_cap_takes_little_of_a_token_limit(project, provider):
    models = {"writer": MODELS["writer"] | {"tpm": 600_000}}
    assert project.run(questions(20), budget=1, concurrency=1, **ALONE | {"models": models}).code == 0
    caps = [output_cap(request.body) for request in provider.requests]
    assert max(caps[1:]) <= 4096 and caps[-1] == 1000


def test_a_judge_whose_cap_leaves_out_its_reasoning_stays_within_the_budget(project, simulate):
    provider = simulate("--dialect", "xai", "--reasoning-tokens", 5000, "--latency", 0.1, "--rpm", 60_000)
    rows = [row | {"said": row["query"]} for row in questions(300)]
    assert project.run(rows, budget=3, **JUDGED | {"target": {"column": "said"}}).code == 3
    assert 2.4 <= billed(provider) <= 3


def test_a_tool_loop_stays_within_the_budget_and_its_answers_are_judged(project, simulate):
    provider = simulate("--dialect", "xai", "--reasoning-tokens", 8000, "--latency", 0.1, "--rpm", 60_000)
    project.write("kit.py", "def clock() -> str:\n    return 'noon'\n")
    summary = project.run(
        questions(300), budget=10, **JUDGED | {"target": {"model": "writer", "tools": ["kit:clock"]}}
    ).json
    assert 8 <= billed(provider) <= 10
    assert summary["items"]["done"] >= 20  # of the 41 that it could pay for


def test_a_wrapped_client_gets_the_cap_and_never_sees_a_reply_that_it_cut(project, provider):
    def target(inputs):
        messages = [{"role": "user", "content": inputs["query"]}]
        seen.append(client.chat.completions.create(model="writer", messages=messages).choices[0].message.content)
        return seen[-1]

    seen, writer = [], Writer(lambda n: 20 if n < 30 else 20_000, seconds=0.1)
    provider.reply = writer
    with wrap_openai(OpenAI(api_key="none")) as client:
        summary = evaluate(
            target, [{"inputs": {"query": row["query"]}} for row in questions(100)], models=MODELS, budget=3
        ).summary
    assert (summary.status, set(seen)) == ("paused", {"whole"})
    assert 2.4 <= writer.bill <= 3


def test_a_resume_knows_how_long_the_answers_are(project, provider):
    writer = provider.reply = Writer(lambda _: 20_000, obeys_cap=False)
    assert project.run(questions(20), budget=1.15, **ALONE).code == 3
    assert project.cli("resume", "trial").code == 3
    assert writer.bill == pytest.approx(1, abs=0.01)


def test_broken_replies_do_not_use_up_the_budget(project, provider):
    failed = set()

    def reply(request):
        if request.text.endswith("9") and int(request.text.split()[-1]) > 20 and request.text not in failed:
            return failed.add(request.text) or {"choices": None}
        return simulated(request)

    provider.reply = reply
    assert project.run(questions(60), budget=0.1, **ALONE).code == 0
    assert len(failed) == 4


@pytest.mark.parametrize("dialect", ["gemini", "xai"])
def test_a_budget_for_a_few_calls_with_hidden_reasoning_holds(project, simulate, dialect):
    provider = simulate("--dialect", dialect, "--reasoning-tokens", 1000)
    assert project.run(questions(100), budget=0.1, **ALONE).json["usage"]["cost"] == pytest.approx(billed(provider))
    assert 0.075 <= billed(provider) <= 0.1


@pytest.mark.chaos
def test_most_of_the_budget_and_no_more_is_billed_after_an_embedded_run_is_killed(project, simulate):
    provider = simulate("--dialect", "xai", "--reasoning-tokens", 6000, "--latency", 0.15, "--rpm", 60_000)
    run = project.start("run", project.experiment(questions(400), budget=15, **ALONE))
    wait_until(lambda: billed(provider) > 5)
    run.signal(signal.SIGKILL)
    assert 0.6 <= share_used(project, provider, project.start("resume", "trial", "--json"), 15) <= 1


def start_on_a_fleet(project, simulate, redis_server, dialect="xai"):
    """Hidden reasoning, no cap on the target, three workers, and a budget for about a third of the items."""
    tokens = 6000 if dialect == "xai" else 1500  # Gemini's must fit in a judge's cap
    provider = simulate(
        "--dialect", dialect, "--reasoning-tokens", tokens, "--seed", 7, "--latency", 0.15, "--rpm", 60_000
    )
    workers, budget = project.workers(redis_server, count=3), tokens / 400
    file = project.experiment(questions(400), budget=budget, **JUDGED)
    run = project.start("run", file, "--redis", redis_server.url, "--json")
    wait_until(lambda: billed(provider) > budget / 3)
    return provider, workers, run, budget


def share_used(project, provider, run, budget):
    assert (run.wait(), project.stored().stop_reason) == (3, "budget")
    print(f"{billed(provider) / budget:.1%} of the budget was billed.", run.json["reason"])
    return billed(provider) / budget


@pytest.mark.chaos
@pytest.mark.parametrize("dialect", ["gemini", "xai"])
def test_most_of_the_budget_and_no_more_is_billed_when_redis_is_emptied(project, simulate, redis_server, dialect):
    provider, _, run, budget = start_on_a_fleet(project, simulate, redis_server, dialect)
    redis_server.restart_empty()
    assert 0.8 <= share_used(project, provider, run, budget) <= 1


@pytest.mark.chaos
def test_on_a_calm_fleet_the_cost_is_the_providers_own(project, simulate, redis_server):
    provider, _, run, budget = start_on_a_fleet(project, simulate, redis_server)
    assert 0.8 <= share_used(project, provider, run, budget) <= 1
    assert run.json["usage"]["cost"] == pytest.approx(billed(provider), rel=0.01)


@pytest.mark.chaos
def test_most_of_the_budget_and_no_more_is_billed_after_a_worker_and_the_driver_die(project, simulate, redis_server):
    provider, workers, run, budget = start_on_a_fleet(project, simulate, redis_server)
    for process in (workers[0], run):
        process.signal(signal.SIGKILL)
    run = project.start("resume", "trial", "--redis", redis_server.url, "--json")
    assert 0.8 <= share_used(project, provider, run, budget) <= 1


@pytest.mark.chaos
def test_the_budget_holds_when_redis_loses_what_was_done_after_the_driver_died(project, simulate, redis_server):
    provider, _, run, budget = start_on_a_fleet(project, simulate, redis_server)
    run.signal(signal.SIGKILL)
    time.sleep(5)  # the workers finish what they were sent
    redis_server.restart_empty()
    run = project.start("resume", "trial", "--redis", redis_server.url, "--json")
    assert share_used(project, provider, run, budget) <= 1


def test_a_budget_too_small_for_the_first_judge_s_call_pauses_the_run(project, provider):
    rows = [row | {"said": "yes"} for row in questions(5)]
    outcome = project.run(rows, models=MODELS, judge="grader", evaluators=["completeness"], budget=1e-5)
    assert (outcome.code, outcome.json["status"], provider.requests) == (3, "paused", [])
    assert "budget" in outcome.json["reason"]
