"""A simulated user talks with each kind of target, and no paid turn is lost."""

import csv
import json
import threading
from collections import Counter

import pytest

import evalfleet
from evalfleet_collector.store import work
from evalfleet_worker.targets.users import END
from support.processes import wait_until
from support.provider import Http, completion, failure

MODELS = {name: {"model": name, "price": {"input": 1000, "output": 0}} for name in ("agent", "person")}  # 0.01 a call
PERSON = {"model": "person", "instructions": "You want {{ goal }}."}
TALK = {"models": MODELS, "target": {"model": "agent"}, "user": PERSON}
GOALS = [{"id": "a", "goal": "a secret refund"}, {"id": "b", "goal": "a secret upgrade"}]
APP = """
def lookup(order: int) -> str:
    "Finds an order."
    return "tool traffic"

def by_inputs(inputs, metadata):
    return repr((sorted(inputs), metadata, inputs["question"], len(inputs["conversation"])))

SEEN = {}

def remembering(query, conversation_id):
    SEEN.setdefault(conversation_id, []).append(query)
    return "+".join(SEEN[conversation_id])

def counting(conversation, instructions):
    return f"{instructions} {len(conversation)}" if len(conversation) < 4 else None

def broken(conversation):
    return {"text": "hello"} if conversation else "hello"

def harsh(run):
    return not run.error

def rewording(conversation):
    conversation[-1]["content"] += " (with passages)"
    return [*conversation, {"role": "assistant", "content": "ok"}]

def observing(conversation):
    steps = zip(["assistant", "user", "assistant"], ["look", "seen", "ok"])
    return {"messages": [*conversation, *({"role": role, "content": text} for role, text in steps)]}

def guarded(conversation):
    return {"answer": "ok", "messages": [*conversation, {"role": "assistant", "content": "a draft"}]}

def peeking(inputs, metadata):
    return repr([{name: value for name, value in inputs.items() if name not in ("query", "conversation")}, metadata])
"""


def turn_of(request):
    return sum(message["role"] == "assistant" for message in request.body["messages"]) + 1


def talking(turns):
    """The person says `ask N` that many times, and the agent says `reply N`."""

    def reply(request):
        if request.body["model"] == "agent":
            return f"reply {turn_of(request)}"
        return f"ask {turn_of(request)}" if turn_of(request) <= turns else END

    return reply


def spoken(row):
    messages = [*row["target"]["history"], *row["target"].get("messages", [])]
    return [message["content"] for message in messages if message["role"] in ("user", "assistant")]


def whole(turns):
    return [f"{verb} {turn}" for turn in range(1, turns + 1) for verb in ("ask", "reply")]


def test_a_model_talks_until_it_is_done_and_neither_side_sees_what_is_hidden(project, provider, mode):
    def reply(request):
        last = request.body["messages"][-1]
        if request.body["model"] == "person":
            return talking(2)(request)
        if last["role"] == "user":
            call = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": '{"order": 7}'}}
            return completion(None, "tool_calls", tool_calls=[call])
        return f"<think>musing</think>found for {request.body['messages'][-3]['content']}"

    provider.reply = reply
    project.write("app.py", APP)
    target = {"model": "agent", "system": "House rules: {{ inputs }}", "tools": ["app:lookup"]}
    checks = [{"contains": {"text": "found for ask 1"}}, "cost", "tokens"]
    summary = project.run(GOALS, *mode, **TALK | {"target": target}, evaluators=checks).json
    assert (summary["items"]["errored"], summary["warnings"], summary["metrics"]["contains"]["mean"]) == (0, [], 1)
    assert [summary["usage"][role]["calls"] for role in ("target", "user", "judges")] == [8, 6, 0]
    assert (summary["usage"]["cost"], summary["usage"]["user"]["cost"]) == (0.14, 0.06)
    assert (summary["metrics"]["cost"]["mean"], summary["metrics"]["tokens"]["mean"]) == (pytest.approx(0.04), 60)
    assert not any("secret" in json.dumps(request.body) for request in provider.requests_to("agent"))
    for request in provider.requests_to("person"):
        assert "You want a secret" in request.body["messages"][0]["content"]
        assert [message["role"] for message in request.body["messages"][1:]] == [
            "user",
            *["assistant", "user"] * (turn_of(request) - 1),
        ]
        assert not any(word in json.dumps(request.body) for word in ("tool", "lookup", "musing", "House"))
    row = project.export()[0]
    assert spoken(row) == ["ask 1", None, "found for ask 1", "ask 2", None, "found for ask 2"]
    assert row["target"]["history"][0]["role"] == "system" and len(row["outputs"]["tool_calls"]) == 2
    assert row["target"]["simulation"] == {"instructions": "You want a secret refund.", "turns": 2, "ended": "done"}


def test_a_last_word_beside_the_marker_is_answered_and_running_out_of_turns_is_warned_of(project, provider):
    provider.reply = lambda r: f"Yes, do it. `{END}`" if "refund" in r.text else talking(99)(r)
    summary = project.run(GOALS, **TALK | {"user": PERSON | {"max_turns": 3}}, split="last_turn").json
    assert [spoken(row) for row in project.export()] == [["Yes, do it.", "reply 1"], whole(3)]
    assert [row["response"] for row in project.export()] == ["reply 1", "reply 3"]
    assert summary["warnings"] == [
        "In 1 of 2 conversations, `user.max_turns` ran out before the user was done. They are scored as they stand."
    ]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (completion(""), "its model gave an empty message"),
        (completion("I was about to", "length"), "its message was cut off"),
        (completion(None, refusal="I will not play"), "its model refused: I will not play"),
        (failure(400, "too long", code="context_length_exceeded"), "too long"),
    ],
)
def test_a_failure_of_the_user_is_an_error_that_no_evaluator_scores(project, provider, second, cause):
    provider.reply = lambda r: second if r.body["model"] == "person" and turn_of(r) == 2 else talking(5)(r)
    project.write("app.py", APP)
    checks = [{"contains": {"text": "reply"}}, {"function": "app:harsh"}]
    outcome = project.run(GOALS, **TALK, evaluators=checks)
    [error] = outcome.json["errors"]
    assert (outcome.code, error["step"], error["count"]) == (3, "user", 2) and cause in error["cause"]
    assert spoken(project.export()[0]) == whole(1)
    again = project.cli("rescore", "trial", "trial.yaml", "--json").json
    for summary in (outcome.json, again):
        assert [(metric["scored"], metric["errored"]) for metric in summary["metrics"].values()] == [(0, 2), (0, 2)]


def test_a_failure_of_the_target_keeps_the_turns_before_it(project, provider):
    overflow = failure(400, "too long", code="context_length_exceeded")
    provider.reply = lambda r: overflow if r.body["model"] == "agent" and turn_of(r) == 2 else talking(5)(r)
    assert project.run(GOALS[:1], **TALK).json["errors"][0]["step"] == "target"
    assert spoken(project.export()[0]) == [*whole(1), "ask 2"]


def test_a_function_is_given_each_turn_and_never_the_users_columns(project, mode):
    project.write("app.py", APP)
    rows = [{"question": "hello", "wish": "more", "goal": "g", "plan": "gold"}]
    user = {"function": "app:counting", "instructions": "{{ wish }}"}
    project.run(rows, *mode, target={"function": "app:by_inputs"}, user=user, query="question")
    given = ["conversation", "conversation_id", "plan", "query", "question"]
    assert spoken(project.export()[0]) == [
        "hello",
        repr((given, {}, "hello", 1)),
        "more 2",
        repr((given, {}, "more 2", 3)),
    ]
    broken = project.run(rows, *mode, target={"function": "app:remembering"}, user={"function": "app:broken"}).json
    assert "app:broken returned a value of type dict" in broken["errors"][0]["cause"]


@pytest.mark.parametrize(
    ("target", "reply"),
    [
        ({"function": "app:rewording"}, ["ok"]),
        ({"function": "app:observing"}, ["look", "seen", "ok"]),
        ({"function": "app:guarded"}, ["ok"]),
        ({"model": "agent", "prompt": "Customer: {{ query }}", "tools": ["app:lookup"]}, [None, "ok"]),
    ],
)
def test_a_reply_is_only_what_the_target_added_even_if_the_user_repeats_a_message(project, provider, target, reply):
    call = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": '{"order": 7}'}}
    calling = completion(None, "tool_calls", tool_calls=[call])
    provider.reply = lambda request: calling if request.body["messages"][-1]["role"] == "user" else "ok"
    project.write("app.py", APP)
    turns = ["yes", "yes", "no", "yes"]
    project.run([{"turns": turns}], target=target, user={"script": "turns"})
    assert spoken(project.export()[0]) == [text for turn in turns for text in (turn, *reply)]


@pytest.mark.parametrize(
    "keys",
    [
        {"query": "task.opening", "user": {"function": "app:counting", "instructions": "{{ task.wish }}"}},
        {"query": {"template": "{{ task.opening }}"}, "user": {"script": "task.wish"}},
        {"query": "task.opening", "user": {"script": "metadata.turns"}, "contexts": {"goal": "task.wish"}},
    ],
)
def test_a_path_into_a_column_hides_it_even_if_the_query_is_read_from_it(project, keys):
    project.write("app.py", APP)
    turns = {"turns": ["secret"]} if "contexts" in keys else {}
    row = {"inputs": {"task": {"opening": "hello", "wish": "secret"}, "plan": "gold"}, "metadata": turns}
    project.run([row], target={"function": "app:peeking"}, **keys)
    response = project.export()[0]["response"]
    assert "gold" in response and "secret" not in response


@pytest.mark.parametrize("split", ["full", "last_turn"])
def test_a_judge_of_the_query_sees_each_of_the_users_messages_once(project, provider, split):
    verdict = json.dumps({"reasoning": "r", "score": 5})
    provider.reply = lambda r: verdict if r.body["model"] == "j" else talking(3)(r)
    judges = ["coherence", "relevance", "groundedness", "task_adherence"]
    project.run([{"goal": "g", "grounding": "text"}], **TALK, judge="j", evaluators=judges, split=split)
    assert [[r.text.count(ask) for ask in whole(3)[::2]] for r in provider.requests_to("j")] == [[1, 1, 1]] * 4


def test_a_matrix_can_vary_which_column_the_user_is_told(project, provider):
    provider.reply = talking(1)
    rows = [{"polite": f"{wish}, please", "rude": f"{wish}, now"} for wish in ("tea", "cake")]
    keys = TALK | {"user": {"script": "polite"}, "evaluators": [{"contains": {"text": "reply"}}]}
    outcome = project.run(rows, **keys, matrix={"user.script": ["polite", "rude"]})
    assert outcome.code == 0, outcome.stderr
    assert {request.text for request in provider.requests} == {text for row in rows for text in row.values()}


def test_functions_and_services_can_tell_repetitions_apart(project, provider, mode):
    project.write("app.py", APP)
    rows, keys = [{"turns": ["a", "b", "c"]}], {"user": {"script": "turns"}, "repetitions": 3, "split": "last_turn"}
    project.run(rows, *mode, target={"function": "app:remembering"}, **keys)
    assert [row["response"] for row in project.export()] == ["a+b+c"] * 3
    provider.reply = lambda request: Http(body={"answer": str(len(request.body["all"]))})
    http = {
        "url": provider.url,
        "headers": {"x-session": "{{ conversation_id }}"},
        "body": {"all": "{{ conversation }}"},
    }
    project.run(rows, *mode, target={"http": http}, **keys)
    assert [spoken(row) for row in project.export()] == [["a", "1", "b", "3", "c", "5"]] * 3
    assert list(Counter(request.headers["x-session"] for request in provider.requests).values()) == [3, 3, 3]


def test_a_script_is_the_same_however_it_is_saved_and_is_not_cut_at_ten(project, provider):
    provider.reply, asks = talking(0), whole(12)[::2]
    recorded = [{"role": role, "content": ask} for ask in asks for role in ("user", "assistant")]
    with project.write("rows.csv", "").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Turns "], [json.dumps(asks)], [repr(asks)], [json.dumps(recorded)], ["|".join(asks)]]
        )
    keys = TALK | {"user": {"script": "turns"}}
    project.run([], **keys, dataset="rows.csv")
    assert [spoken(row) for row in project.export()[:3]] == [whole(12)] * 3
    project.run([{"turns": "|".join(asks)}], **keys, dataset={"path": "trial.jsonl", "lists": {"turns": "|"}})
    assert spoken(project.export()[0]) == whole(12)


def test_the_query_opens_the_conversation_and_a_greeting_comes_before_the_user(project, provider):
    provider.reply = lambda request: "fine"
    greeting = [{"role": "assistant", "content": "Welcome"}]
    queries = ["hi", ["first one", "second one"], greeting, ""]
    project.run([{"query": query, "turns": ["x", "y"]} for query in queries], **TALK | {"user": {"script": "turns"}})
    said = [[text for text in spoken(row) if text != "fine"] for row in project.export()]
    assert said == [["hi", "x", "y"], ["first one", "second one", "x", "y"], ["Welcome", "x", "y"], ["x", "y"]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": {"column": "goal"}}, "cannot talk with recorded answers"),
        ({"target": {"model": "agent", "prompt": "Help with {{ plan }}"}}, "leaves out what the simulated user says"),
        ({"split": "per_turn"}, "a simulated user's turns are not there"),
        ({"user": {"model": "person"}}, "a model needs `instructions`"),
        ({"user": PERSON | {"instructions": "{{ gaol }}"}}, "Did you mean 'goal'?"),
        ({"user": PERSON | {"instructions": "You want {goal}."}}, "a field takes two braces"),
        ({"user": PERSON | {"instructions": "You want {{ blank }}."}}, "gives the user no instructions"),
        ({"user": PERSON | {"instructions": "{{ inputs }}"}}, "names `inputs` as a whole"),
        ({"user": PERSON | {"instructions": "{{ plan }} {{ inputs.get('goal') }}"}}, "names `inputs` as a whole"),
        ({"user": {"script": "plan"}, "query": "plan"}, "each message would be sent twice"),
        ({"user": {"script": "turn"}}, "no column 'turn'"),
        ({"user": {"script": "cut"}}, "a list that cannot be read"),
        ({"user": {"function": "app:by_inputs"}}, "a user's function takes one parameter"),
    ],
)
def test_a_mistake_is_refused_before_any_call(project, provider, keys, message):
    project.write("app.py", APP)
    outcome = project.run([{"goal": "g", "plan": "p", "blank": " ", "cut": '["a", "b'}], **TALK | keys)
    assert (outcome.code, provider.requests) == (2, []) and message in " ".join(outcome.stderr.split())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": {"model": "agent", "system": "{{ goal }}"}}, "the target is given every column that the user is"),
        ({"user": PERSON | {"instructions": "Be a customer."}}, "is the same for every row"),
        ({"user": {"script": "goal"}}, "every script is one message"),
        ({"target": {"http": {"url": "URL", "body": {"text": "{{ query }}"}}}}, "only the latest message"),
    ],
)
def test_a_likely_mistake_is_warned_of(project, provider, keys, message):
    provider.reply = lambda request: talking(1)(request) if "model" in request.body else Http(body={"answer": "ok"})
    keys = json.loads(json.dumps(keys).replace("URL", provider.url))
    assert [message in warning for warning in project.run(GOALS, **TALK | keys).json["warnings"]] == [True]


def test_a_blank_goal_and_what_holds_for_only_one_turn_are_warned_of(project):
    project.write("app.py", APP)
    rows = [{"name": "Bo", "goal": goal, "mood": "", "question": "hello"} for goal in ("tea", None)]
    user = {"function": "app:counting", "instructions": "{{ name }} {{ goal }}{% if mood %} {{ mood }}{% endif %}"}
    keys = {"contexts": {"reference": {"output": "output"}}, "evaluators": ["exact_match"]}
    warnings = project.run(rows, target={"function": "app:by_inputs"}, user=user, **keys).json["warnings"]
    causes = ["'goal' is blank in 1 of 2", "'question' is the same at every turn", "the last turn's output alone"]
    assert len(warnings) == 3 and all(cause in " ".join(warnings) for cause in causes)


def test_the_budget_pauses_conversations_and_resuming_repeats_no_call(project, provider, mode):
    provider.reply = talking(10)
    capped = {
        name: model | {"price": {"input": 0, "output": 2000}, "params": {"max_tokens": 5}}
        for name, model in MODELS.items()
    }
    paused = project.run(GOALS, *mode, **TALK | {"models": capped}, budget=0.155).json
    assert (paused["status"], paused["items"]["done"]) == ("paused", 0) and 10 <= len(provider.requests) <= 15
    done = project.cli("resume", "trial", "--budget", 5, "--json", *mode).json
    assert [spoken(row) for row in project.export()] == [whole(10)] * 2
    assert (len(provider.requests), done["usage"]["cost"]) == (40, pytest.approx(0.4))
    assert [row["target"]["cost"] for row in project.export()] == [pytest.approx(0.1)] * 2


def test_rows_are_known_by_their_goals_in_comparisons_and_for_reuse(project, provider):
    provider.reply = lambda r: json.dumps({"reasoning": "r", "score": "A"}) if r.body["model"] == "j" else talking(2)(r)
    rows, check = [{"goal": "tea"}, {"goal": "cake"}], {"evaluators": [{"contains": {"text": "reply"}}]}
    first = project.run(rows, **TALK, **check).json
    ids, calls = {row["example_id"]: row["target"]["simulation"] for row in project.export()}, len(provider.requests)
    assert project.run(rows[::-1], "--reuse-answers", **TALK, **check).json["reused_answers"] == 2
    assert {row["example_id"]: row["target"]["simulation"] for row in project.export()} == ids
    assert len(provider.requests) == calls
    other = project.run(rows, "--reuse-answers", **TALK | {"user": PERSON | {"max_turns": 1}}, **check).json
    assert other["reused_answers"] == 0
    assert "user.max_turns" in project.cli("compare", first["id"], other["id"], "--judge", "j").stdout
    assert all(
        "You want" in r.text and r.text.count("ask 1") == 2 and "ask 2" in r.text for r in provider.requests_to("j")
    )
    assert len(provider.requests_to("j")) == 4


@pytest.mark.parametrize(
    "holding",
    [
        lambda calls: {"intermediate_steps": calls},
        lambda calls: {"a": {"tool_calls": calls}},
        lambda calls: {"steps": [{"toolCalls": calls}]},
        lambda calls: {"steps": [{"toolCalls": calls}], "tool_calls": ["find"]},
    ],
)
def test_an_earlier_turns_call_in_an_unread_form_is_never_taken_for_none(project, holding):
    said = ["Refund it.", "Thanks.", "Bye.", END]
    results = evalfleet.evaluate(
        lambda query, conversation_id: {"answer": "Done.", **holding([["refund", 1]] if query == said[0] else [])},
        data=GOALS[:1],
        user=lambda conversation: said[len(conversation) // 2],
        evaluators=[{"trajectory": {"never": ["refund"]}}],
    )
    [row] = project.export(results.experiment_name)
    assert (row["target"]["simulation"]["turns"], row["target"]["simulation"]["ended"]) == (3, "done")
    assert "are not read" in row["metrics"]["trajectory"]["reason"]
    assert "earlier_tools" not in row["target"]


def test_the_outputs_hold_every_turns_calls_in_the_type_that_the_target_gave():
    def in_each_type(tools):
        texts = {"tools_used": ", ".join(tools), "function_calls": json.dumps(tools)}
        return {"intermediate_steps": tools, "tool_calls": len(tools), "tool_invocations": Counter(tools), **texts}

    def target(query, conversation_id):
        tools = [] if query == "wait" else [query]
        return {"answer": query, "state": {"tools_used": tools}, **in_each_type(tools)}

    rows = [{"turns": ["find", "wait", "delete"]}]
    [row] = evalfleet.evaluate(target, data=rows, user={"script": "turns"}, evaluators=["non_empty"])
    last = {"answer": "delete", "state": {"tools_used": ["delete"]}}
    assert row["run"].outputs == last | in_each_type(["find", "delete"])


def test_an_earlier_turns_call_that_was_read_is_not_held_against_the_last(project):
    results = evalfleet.evaluate(
        lambda query, conversation_id: {"answer": "Done.", "tool_calls": [query] if query == "refund" else []},
        data=[{"turns": ["refund", "thanks"]}],
        user={"script": "turns"},
        split="last_turn",
        evaluators=[{"trajectory": {"key": s, "scope": s, "never": ["refund"]}} for s in ("answer", "conversation")],
    )
    [row] = project.export(results.experiment_name)
    assert [row["metrics"][scope]["outcome"] for scope in ("answer", "conversation")] == ["passed", "failed"]


def test_an_unread_call_in_the_last_turn_is_not_taken_for_an_earlier_one(project):
    results = evalfleet.evaluate(
        lambda query, conversation_id: {"answer": "Done.", query: ["refund"]},
        data=[{"turns": ["tool_calls", "tools_used"]}],
        user={"script": "turns"},
        split="last_turn",
        evaluators=[{"trajectory": {"scope": "answer", "never": ["refund"]}}],
    )
    [row] = project.export(results.experiment_name)
    assert row["metrics"]["trajectory"]["outcome"] == "errored"


def test_check_forecasts_both_speakers_and_python_takes_a_function(project, provider):
    provider.reply = talking(3)
    assert project.cli("check", project.experiment(GOALS, **TALK), "--json").json["forecast"]["calls"] == 2 * 7
    results = evalfleet.evaluate(
        lambda conversation: f"reply {len(conversation) // 2 + 1}",
        data=GOALS,
        user=lambda messages: None if messages[3:] else f"ask {len(messages) // 2 + 1}",
    )
    assert spoken(project.export(results.experiment_name)[0]) == whole(2)


@pytest.mark.chaos
@pytest.mark.parametrize("speaker", ["agent", "person"])
@pytest.mark.parametrize("on_fleet", [True, False])
def test_a_conversation_that_is_killed_at_turn_six_repeats_only_the_call_in_flight(
    project, provider, start_redis, speaker, on_fleet
):
    killed = threading.Event()

    def reply(request):
        if (request.body["model"], turn_of(request)) == (speaker, 6):
            killed.wait()
        return talking(10)(request)

    def calls():
        return Counter((request.body["model"], turn_of(request)) for request in provider.requests)

    provider.reply, redis = reply, start_redis()
    flags = ["--redis", redis.url] if on_fleet else []
    workers = project.workers(redis) if on_fleet else []
    run = project.start("run", project.experiment(GOALS[:1], **TALK | {"user": PERSON | {"max_turns": 11}}), *flags)
    wait_until(lambda: calls()[speaker, 6])
    if not on_fleet:  # the process is also the store's writer, which is a moment behind
        wait_until(lambda: stored_steps(project) == (11 if speaker == "agent" else 10))
    (workers[0] if on_fleet else run).kill()
    killed.set()
    if on_fleet:
        project.workers(redis)
    assert (run if on_fleet else project.start("resume", "trial")).wait() == 0
    [row] = project.export()
    assert spoken(row) == whole(10) and row["target"]["simulation"]["ended"] == "done"
    assert len(calls()) == 21 and {call: count for call, count in calls().items() if count > 1} == {(speaker, 6): 2}


def stored_steps(project):
    with project.store() as db:
        [task] = work.tasks_for(db, project.stored(), [0])
    return task.progress.steps if task.progress else 0


@pytest.mark.parametrize("stateful", ["by its templates", "by its key", None])
def test_a_service_that_keeps_the_turns_itself_starts_again_under_a_new_id(project, provider, stateful):
    spent = failure(429, "no credit", type="insufficient_quota")
    broke = [True]

    def reply(request):
        if "model" not in request.body:
            return Http(body={"answer": "ok"})
        return spent if broke and turn_of(request) == 3 else talking(4)(request)

    provider.reply = reply
    body = {"id": "{{ conversation_id }}", "text": "{{ query }}"} | (
        {} if stateful == "by its templates" else {"all": "{{ conversation }}"}
    )
    target = {"http": {"url": provider.url, "body": body}, "stateful": stateful == "by its key"}
    assert project.run(GOALS[:1], **TALK | {"target": target}).json["status"] == "paused"
    broke.clear()
    warnings = project.cli("resume", "trial", "--json").json["warnings"]
    turns_by_id = Counter(request.body["id"] for request in provider.requests if "id" in request.body)
    assert list(turns_by_id.values()) == ([2, 4] if stateful else [4])
    assert ["target.stateful" in warning for warning in warnings] == ([] if stateful else [True])
