"""Judges behind servers with quirks."""

from support.provider import completion, failure, simulated

GOOD = '{"reasoning": "Fine.", "score": 4}'


def rows(count):
    return [{"query": f"q{number}", "said": f"a{number}"} for number in range(count)]


def judged_by(models):
    return [{"fluency": {"key": model, "judge": model}} for model in models]


def test_what_a_server_refuses_is_learnt_once(project, provider):
    def reply(request):
        body, model = request.body, request.body["model"]
        for param in ("max_tokens", "temperature"):
            if model == "reasoner" and param in body:
                return failure(400, f"Unsupported parameter: '{param}'.", param=param)
        kind = body.get("response_format", {}).get("type")
        if (model == "schemaless" and kind == "json_schema") or (model == "formless" and kind):
            return failure(400, "This response_format type is unavailable.")
        if model == "roleless" and body["messages"][0]["role"] == "system":
            return failure(400, "System role not supported")
        return GOOD

    provider.reply = reply
    refusals = {"plain": 0, "reasoner": 2, "schemaless": 1, "formless": 2, "roleless": 1}
    assert project.run(rows(8), evaluators=judged_by(refusals)).json["items"]["errored"] == 0
    assert {model: len(provider.requests_to(model)) - 8 for model in refusals} == refusals
    last = {model: provider.requests_to(model)[-1] for model in refusals}
    assert (last["plain"].body["temperature"], last["plain"].body["max_tokens"]) == (0, 500)
    assert last["reasoner"].body["max_completion_tokens"] == 4000
    assert last["schemaless"].body["response_format"] == {"type": "json_object"}
    assert '"score": <integer 1 to 5>' in last["formless"].text
    assert "grammar" in last["roleless"].text


def test_one_items_rejection_teaches_nothing_and_the_users_params_are_kept(project, provider):
    def reply(request):
        if "a0" in request.body["messages"][1]["content"].split():
            return failure(400, "max_tokens plus the prompt exceed the context length", param="max_tokens")
        return failure(400, "temperature is not supported") if request.body.get("temperature") else GOOD

    provider.reply = reply
    models = {"warm": {"model": "warm", "params": {"temperature": 1}}}
    metrics = project.run(rows(3), models=models, evaluators=judged_by(["plain", "warm"])).json["metrics"]
    assert (metrics["plain"]["scored"], metrics["warm"]["scored"]) == (2, 0)
    assert [request.body["max_tokens"] for request in provider.requests] == [500] * 6


def test_an_unusable_reply_is_asked_for_once_more_and_then_errored_with_its_cause(project, provider):
    replies = {
        "garbled": ("Quite good, 4 or so.", "not the JSON", "Quite good"),
        "offscale": ('{"reasoning": "Wow.", "score": 11}', "off the scale", "11"),
        "cutoff": (completion(GOOD[:20], "length"), "cut off", GOOD[:20]),
        "refuses": (completion(refusal="I decline."), "refused", "I decline."),
    }
    provider.reply = lambda request: replies[request.body["model"]][0]
    assert project.run(rows(1), evaluators=judged_by(replies)).code == 3
    metrics = project.export()[0]["metrics"]
    for model, (_, cause, raw) in replies.items():
        result = metrics[model]
        assert (result["outcome"], result["value"], len(provider.requests_to(model))) == ("errored", None, 2)
        assert cause in result["reason"]
        assert raw in result["diagnostics"][-1]["message"]
        assert result["metadata"]["input_tokens"] == 20


def test_a_reasoning_judge_that_hit_its_cap_gets_a_higher_one_from_then_on(project, provider):
    thought = '<think>Perhaps {"reasoning": "No.", "score": 1}'
    provider.reply = lambda r: (
        f"{thought}</think>{GOOD}" if r.body["max_tokens"] > 500 else completion(thought, "length")
    )
    assert project.run(rows(3), concurrency=1, evaluators=judged_by(["slow"])).json["metrics"]["slow"]["mean"] == 4
    assert [request.body["max_tokens"] for request in provider.requests] == [500, 4000, 4000, 4000]
    assert "Perhaps" in project.export()[2]["metrics"]["slow"]["diagnostics"][0]["message"]


def test_a_reasoning_judge_works_through_the_responses_api(project, provider):
    provider.reply = lambda r: (
        failure(400, "Unsupported.", param="temperature") if "temperature" in r.body else simulated(r)
    )
    models = {"new": {"model": "new", "api": "responses"}}
    assert project.run(rows(2), models=models, evaluators=judged_by(["new"])).json["metrics"]["new"]["scored"] == 2
    assert {request.path for request in provider.requests} == {"/v1/responses"}
