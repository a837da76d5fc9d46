"""The rows and experiment files that the scenarios share."""

from release.endpoint import URL

CAPITALS = [("France", "Paris", "Europe"), ("Peru", "Lima", "Elsewhere"), ("Japan", "Tokyo", "Elsewhere")]
ROWS = [
    {
        "id": country.lower(),
        "query": f"What is the capital of {country}?",
        "reference": f"It is {city}.",
        "region": region,
        "label": "yes" if country != "Japan" else "no",
    }
    for country, city, region in CAPITALS
]
PRICE = {"input": 1, "output": 2}

TOOL = {
    "name": "find_city",
    "description": "Finds a country's capital.",
    "parameters": {"type": "object", "properties": {"country": {"type": "string"}}, "required": ["country"]},
}
CALL = {"id": "1", "type": "function", "function": {"name": "find_city", "arguments": '{"country": "France"}'}}
FULL_ROW = {
    "id": "france",
    "query": "What is the capital of France?",
    "said": [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "Paris"},
        {"role": "assistant", "content": "It is Paris, which has 20 districts."},
    ],
    "reference": "Paris has 20 districts.",
    "grounding": "Paris is the capital of France. It has 20 districts.",
    "chunks": ["Paris is the capital of France.", "Lyon is on the Rhône."],
    "keywords": ["Paris", "Seine"],
    "tools": [TOOL],
    "expected_tool_calls": [{"name": "find_city", "arguments": {"country": "France"}}],
}
JUDGES = [
    *("relevance", "coherence", "fluency", "completeness", "equivalence", "groundedness", "retrieval", "review"),
    *("relevance_truth_completeness", "intent_resolution", "task_adherence", "tool_call_accuracy", "content_harm"),
]
RUBRICS = {
    "rubric": {},
    "rubric_boolean": {"scale": "boolean", "higher_is_better": False},
    "rubric_levels": {"scale": [0, 2], "levels": {0: "Wrong.", 2: "Right."}, "uses": []},
    "rubric_labels": {"labels": {"vague": "It names no city.", "exact": "It names one."}, "passing": ["exact"]},
    "rubric_extract": {"extract": {"response": r"It is (\w+)"}},
    "rubric_responses": {},
}
CHECKS = [
    *("bleu", "chrf", "gleu", "f1", "string_distance", "string_similarity", "keywords", "exact_match", "contains"),
    *("numeric_match", "non_empty", "json_schema", "tool_called", "tool_call_args", "has_image"),
]

SERVICE = {"url": f"{URL}/ask", "body": {"question": "{{ query }}", "top_k": 4}, "response": "data.text"}
TARGETS = {
    "chat": {"target": {"model": "plain"}},
    "prompt": {
        "models": {"small": {"model": "tuned", "params": {"temperature": 0.5, "max_tokens": 50}}},
        "target": {"model": "small", "system": "Be brief.", "prompt": "Q: {{ query }}", "self_assessment": True},
        "repetitions": 2,
    },
    "responses": {
        "models": {"small": {"model": "thinker", "api": "responses", "params": {"max_tokens": 50}}},
        "target": {"model": "small", "system": "Be brief."},
    },
    "tools": {"target": {"model": "agent"}, "contexts": {"tools": {"value": [TOOL]}}},
    "http": {"target": {"http": SERVICE}},
    "http-bearer": {"target": {"http": SERVICE | {"bearer_env": "OPENAI_API_KEY", "headers": {"x-team": "evals"}}}},
}


def capitals(project, name, model="good", **keys):
    """Writes an experiment with a model as its target. Its rubric is its own, so it reuses no other's judgements."""
    usual = {
        "models": {"small": {"model": model, "price": PRICE}, "grader": {"model": "grader", "price": PRICE}},
        "target": {"model": "small"},
        "judge": "grader",
        "evaluators": ["chrf", {"rubric": {"key": "right", "criteria": f"It is right, for {name}."}}],
    }
    return project.experiment(ROWS, name, **usual | keys)


def every_evaluator(project):
    """Each evaluator that calls a model has one of its own name, which tells the requests apart."""
    evaluators = [
        *({name: {"judge": name}} for name in JUDGES),
        *({"rubric": {"key": key, "judge": key, "criteria": "It is right.", **more}} for key, more in RUBRICS.items()),
        *({name: {"embedder": name}} for name in ("embedding_distance", "embedding_similarity")),
        *CHECKS,
        {"regex": {"pattern": r"\d+"}},
    ]
    models = {"rubric_responses": {"model": "rubric_responses", "api": "responses"}}
    models |= {name: name for name in [*JUDGES, *RUBRICS] if name not in models}
    return project.experiment([FULL_ROW], "every-evaluator", evaluators=evaluators, models=models)


def every_target(project):
    """Returns the files by name."""
    keys = {"judge": "grader", "evaluators": ["relevance"]}
    return {f"to-{name}": project.experiment(ROWS[:1], f"to-{name}", **keys, **own) for name, own in TARGETS.items()}
