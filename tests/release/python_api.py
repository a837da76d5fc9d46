"""Scenarios for the Python API: its names, its signatures, and the objects that it gives."""

import asyncio
import inspect
import os
from datetime import datetime, timedelta
from importlib import import_module
from uuid import UUID

from openai import OpenAI

import evalfleet
from evalfleet import Client, EvaluationResult, Example, RunEvaluator, aevaluate, evaluate, evaluators, traceable
from evalfleet.evaluation import evaluate_comparative, run_evaluator
from evalfleet.wrappers import wrap_openai
from release.endpoint import URL
from release.experiments import FULL_ROW, PRICE, ROWS
from release.matching import IN_ORDER, PROSE, TIMES, masked
from release.reading import without_random_ids

MODULES = ["evalfleet", "evalfleet.evaluation", "evalfleet.evaluators", "evalfleet.schemas", "evalfleet.wrappers"]
METHODS = {
    "Client": "has_dataset create_dataset read_dataset delete_dataset create_example create_examples list_examples"
    " read_project evaluate aevaluate",
    "ExperimentResults": "wait to_pandas raise_for_status",
    "RunEvaluator": "evaluate_run",
}
# Users are given these, and never make them.
NOT_CONSTRUCTED = ("ExperimentResults", "RunEvaluator", "EvaluationResults", "EvalfleetError")
EXAMPLES = [
    {"id": row["id"], "inputs": {"query": row["query"]}, "outputs": {"answer": row["reference"]}} for row in ROWS[:2]
]


def signatures(project, endpoint):
    """What `*args` and `**keywords` take is pinned by the calls in `python_objects`."""
    found, seen = {}, {}
    EvaluationResult(key="any")  # the class has its signature only once it has been used
    for module in map(import_module, MODULES):
        for name in getattr(module, "__all__", None) or dir(module):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = {"same as": seen[value]} if value in seen else _described(name, value)
            seen.setdefault(value, path)
    for kind, names in METHODS.items():
        for name in names.split():
            found[f"{kind}.{name}"] = _described(name, getattr(getattr(evalfleet, kind), name))
    return found


def _described(name, value):
    if inspect.ismodule(value):
        return {"module": value.__name__}
    found = {"class": inspect.isclass(value), "async": inspect.iscoroutinefunction(value)}
    if inspect.isclass(value) and issubclass(value, BaseException):
        bases = (Exception, ValueError, AssertionError, evalfleet.EvalfleetError, evalfleet.Refused)
        found["is a"] = {base.__name__: issubclass(value, base) for base in bases}
    if name in NOT_CONSTRUCTED:
        return found
    parameters = {}
    for place, parameter in enumerate(inspect.signature(value).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        facts = {} if parameter.kind is parameter.KEYWORD_ONLY else {"place": place}
        if parameter.default is not parameter.empty:
            facts["default"] = _default(parameter.default)
        parameters[place if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name] = facts
    required = sorted(str(key) for key, facts in parameters.items() if "default" not in facts)
    return found | {"parameters": parameters, "required": required}


def _default(value):
    """One that a factory makes has no value to record."""
    return value if isinstance(value, str | int | float | list | tuple | dict | None) else "<made>"


def plain(value):
    """An object as its public attributes, whatever kind of class it has."""
    if isinstance(value, str | int | float | None):
        return value
    for kind in (UUID, datetime, timedelta):
        if isinstance(value, kind):
            return f"<{kind.__name__}>"
    if isinstance(value, dict):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    names = [name for name in dir(value) if not name.startswith(("_", "model_"))]
    return {name: plain(inner) for name in names if not callable(inner := getattr(value, name))}


def _rows(results):
    """Metrics go by key, since evaluators end in any order."""
    return [
        row | {"evaluation_results": {"results": {each.key: each for each in row["evaluation_results"]["results"]}}}
        for row in results
    ]


def _raised(call):
    try:
        call()
    except evalfleet.EvalfleetError as error:
        kinds = {kind.__name__: isinstance(error, kind) for kind in (evalfleet.Refused, evalfleet.GateNotPassed)}
        return kinds | {"message": str(error), "exit_code": getattr(getattr(error, "summary", None), "exit_code", None)}
    return None


def paris(inputs):
    return {"answer": "It is Paris."}


def exact(outputs, reference_outputs):
    return outputs["answer"] == reference_outputs["answer"]


def count(runs, examples, inputs, outputs, reference_outputs):
    return len(runs)


class Length(RunEvaluator):
    def evaluate_run(self, run, example):
        return EvaluationResult(key="length", score=len(run.outputs["answer"]), comment="Counted.", metadata={"a": 1})


@run_evaluator
def several(run, example):
    return {"results": [{"key": "tone", "value": "calm"}, {"key": "words", "score": 3, "passed": False}]}


def broken(outputs):
    raise ValueError("It broke.")


def python_objects(project, endpoint):
    found = {}
    found |= _evaluating()
    found |= _keywords()
    found |= _arguments_of_functions()
    found |= _client()
    found |= asyncio.run(_awaiting())
    return masked(without_random_ids(plain(found)), PROSE | TIMES | {"dataset_id"})


def _evaluating():
    def first_word(run, example):
        return {"prediction": run.outputs["answer"][:2], "reference": "It"}

    def shorter(runs, example, inputs, outputs, reference_outputs):
        return [-len(each["answer"]) for each in outputs]

    chosen = [exact, Length(), several, evaluators.f1(threshold=0.9), evaluators.exact_match(prepare_data=first_word)]
    chosen += [evaluators.function(exact, key="again"), evalfleet.LangChainStringEvaluator("string_distance")]
    results = evaluate(paris, EXAMPLES, chosen, [count], id="first")
    frame = results.to_pandas(0, 1)
    other = evaluate(lambda inputs: {"answer": "Lima"}, data=EXAMPLES, evaluators=[broken], id="second")
    rescored = evaluate(results, evaluators=[exact], gate=[{"metric": "exact", "pass_rate": 0.5}])
    compared = evaluate_comparative([results, "second"], evaluators=[shorter])
    pair = next(iter(compared))
    judgement, runs = (pair["evaluation_results"][key] for key in ("feedback.shorter", "runs"))
    return {
        "results": [results.experiment_name, results.experiment_id, len(results)],
        "results' type": isinstance(results, evalfleet.ExperimentResults),
        "summary": results.summary,
        "rows": _rows(results),
        "errored row": _rows(other)[0],
        "frame": frame.to_dict("records"),
        "frame's columns": {IN_ORDER: list(dict.fromkeys(column.partition(".")[0] for column in frame.columns))},
        "not passed": _raised(results.raise_for_status),
        "passed": _raised(rescored.raise_for_status),
        "refused": _raised(lambda: evaluate(paris, data=EXAMPLES, unknown=1)),
        "rescored": rescored.summary,
        "resumed": evaluate(paris, EXAMPLES, chosen, [count], resume="first", retry_errors=True).summary.items,
        "compared": compared,
        "pairs": len(compared),
        "pair": [pair["example"], runs, judgement.key, [judgement.scores[run.id] for run in runs], judgement.error],
        "compared by evaluate": evaluate((results, other), evaluators=[shorter]).preferences,
    }


def _keywords():
    """Every keyword that the functions take through `**options`."""
    os.environ["HOOK"] = f"{URL}/hook"
    models = {name: {"model": name, "price": PRICE} for name in ("good", "grader")}
    shared = {"models": models, "judge": "grader", "budget": 1, "max_errors": 0.5, "description": "All of them."}
    shared |= {"metadata": {"team": "evals"}, "client": None, "db_url": "sqlite:///other.db", "redis_url": None}
    shared |= {"resume": None, "retry_errors": False, "load_nested": True}
    keys = {"dataset": {"id": "id"}, "query": "query", "contexts": {"reference": "reference"}, "split": "last_turn"}
    keys |= {"embedder": None, "priority": 1, "retries": 1, "patience": 60, "gate": [], "baseline": "previous"}
    keys |= {"notify": {"url_env": "HOOK"}, "keep": 5, "limit": 1, "reuse": False, "reuse_answers": False}
    keys |= {"upload_results": True, "error_handling": "ignore", "response": None, "experiment": None}
    aliases = {"experiment_prefix": "aliased", "max_concurrency": 0, "num_repetitions": 2, "blocking": False}
    first = evaluate({"model": "good"}, data=ROWS, evaluators=[evaluators.relevance()], **shared, **keys, **aliases)
    first.wait()
    second = evaluate(paris, data=ROWS[1:], name="named", repetitions=2, concurrency=2, **shared, **keys)
    third = evaluate({"model": "worse"}, data=ROWS[1:2], id="third", db_url=shared["db_url"])
    more = {"criteria": "Right first.", "experiment_prefix": "duel", "max_concurrency": 1, "randomize_order": True}
    compared = evaluate_comparative([second, third], **shared, **more)
    return {
        "keywords": [first.summary, second.summary, compared.summary],
        "temporary store": len(evaluate(paris, data=EXAMPLES, upload_results=False)),
    }


def _arguments_of_functions():
    """What users' targets, sources and evaluators are given."""
    found = {}

    @traceable(run_type="retriever", name="lookup", tags=["ignored"])
    def search(query):
        return ["Paris"]

    @traceable
    def tidy(text):
        return text

    def passages(item):
        found["item"] = item
        found["item's type"] = isinstance(item, evalfleet.Item)
        return "Paris is in France."

    def sees(
        *,
        inputs,
        outputs,
        reference_outputs,
        run,
        example,
        query,
        response,
        conversation,
        expected_output,
        context,
        tools,
        expected_tool_calls,
        contexts,
        attachments,
    ):
        given = {name: value for name, value in locals().items() if name != "found"}
        for child in run.child_runs:
            child.outputs = child.outputs if child.run_type != "llm" else bool(child.outputs)  # the SDK's own shape
        found.update({f"evaluator's {name}": value for name, value in given.items()})
        return True

    with wrap_openai(OpenAI(), chat_name="Chat", tracing_extra={}) as openai:

        def target(inputs, metadata, attachments):
            found["target's arguments"] = [inputs, metadata, attachments]
            search(inputs["query"])
            reply = openai.chat.completions.create(model="good", messages=[{"role": "user", "content": "France?"}])
            return tidy(reply.choices[0].message.content)

        row = {key: value for key, value in FULL_ROW.items() if key not in ("said", "grounding")}
        keys = {"contexts": {"grounding": passages}, "models": {"good": {"model": "good", "price": PRICE}}}
        found["wrapped usage"] = evaluate(target, data=[row], evaluators=[sees], **keys).summary.usage
    return found


def _client():
    client = Client(api_url=None, api_key=None)
    dataset = client.create_dataset("capitals", description="Three of them.")
    found = {
        "added": client.create_examples(dataset_id=dataset.id, examples=EXAMPLES[:1]),
        "added by lists": client.create_examples(
            dataset_name="capitals", inputs=[{"query": "Peru?"}], outputs=[{"answer": "Lima"}], splits=["test"]
        ),
        "added alone": client.create_example({"query": "Japan?"}, dataset.id, outputs={"answer": "Tokyo"}),
        "dataset": masked(plain(client.read_dataset(dataset_name="capitals")), {"id"}),
        "examples": list(client.list_examples(dataset_name="capitals")),
        "examples of a split": [each.id for each in client.list_examples(dataset.id, splits=["test"], limit=1)],
    }
    results = client.evaluate(paris, data="capitals", evaluators=[exact, several], summary_evaluators=[count])
    found["project"] = client.read_project(project_name=results.experiment_name)
    found["has it"] = client.has_dataset(dataset_name="capitals")
    client.delete_dataset(dataset_id=dataset.id)
    found["has it still"] = client.has_dataset(dataset_name="capitals")
    found["ids of rows that have none"] = [row["example"].id for row in evaluate(paris, data=[{"query": "Peru?"}])]
    return found


async def _awaiting():
    async def target(inputs):
        return {"answer": "It is Paris."}

    async def data():
        yield Example("france", {"query": "France?"}, {"answer": "It is Paris."})

    results = await aevaluate(target, data=data(), evaluators=[exact], blocking=False)
    rows = [row async for row in results]
    await results.wait()
    results.raise_for_status()
    again = await Client().aevaluate(target, data=EXAMPLES)
    return {"async": [results.experiment_name, rows, results.summary.items, len(results.to_pandas()), len(again)]}
