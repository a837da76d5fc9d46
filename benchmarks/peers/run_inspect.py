"""Inspect AI, with its display off."""

import json
import os

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, ResponseSchema, get_model
from inspect_ai.scorer import Score, exact, mean, scorer
from inspect_ai.solver import generate
from work import IN_FLIGHT, ROWS, SCHEMA, judge_prompt

os.environ |= {"LOCAL_API_KEY": "none", "LOCAL_BASE_URL": os.environ["OPENAI_BASE_URL"]}
JUDGING = GenerateConfig(max_connections=IN_FLIGHT, response_schema=ResponseSchema(name="verdict", json_schema=SCHEMA))


@scorer(metrics=[mean()])
def completeness():
    grader = get_model("openai-api/local/grader", config=JUDGING)

    async def score(state, target):
        reply = await grader.generate(judge_prompt(state.input_text, state.output.completion, target.text))
        return Score(value=json.loads(reply.completion)["score"])

    return score


samples = [Sample(input=row["query"], target=row["reference"]) for row in ROWS]
task = inspect_ai.Task(dataset=samples, solver=generate(), scorer=[exact(), completeness()])
[log] = inspect_ai.eval(task, model="openai-api/local/writer", max_connections=IN_FLIGHT)
assert log.status == "success", log.error
