"""Every name in LangSmith's SDK works, could change nothing, or is refused by name.

`langsmith_names.json` lists the parameters and members that `inspect` finds in the release that it names.
"""

import asyncio
import inspect
import json
from importlib import import_module
from pathlib import Path

import openai
import pytest

import evalfleet
from evalfleet import Client, Refused, evaluate, trace, traceable
from evalfleet.api import arguments, comparative
from evalfleet.wrappers import wrap_openai

pytestmark = pytest.mark.usefixtures("project")

NAMES = json.loads(Path(__file__).with_name("langsmith_names.json").read_text(encoding="utf-8"))
DESTINATIONS = "client project_name address reference_example_id"
WITHOUT_EFFECT = {
    "Client": """
        retry_config timeout_ms web_url session auto_batch_tracing omit_traced_runtime_info run_ops_buffer_size info
        run_ops_buffer_timeout_ms api_urls tracing_mode tracing_sampling_rate workspace_id profile profile_config_path
        prefer_profile_auth max_batch_size_bytes headers tracing_error_callback disable_prompt_cache cache""",
    "Client.create_example": "source_run_id",
    "Client.create_examples": "dangerously_allow_filesystem max_concurrency",
    "Client.update_examples": "dangerously_allow_filesystem",
    "Client.list_examples": "inline_s3_urls include_attachments select exclude_default_fields",
    "Client.create_feedback": "stop_after_attempt start_time extend_trace_retention",
    "RunTree.patch": "exclude_inputs",
    "trace": DESTINATIONS,
    "traceable": "client project_name address _invocation_params_fn dangerously_allow_filesystem",
}


def offered(path):
    owner, _, name = path.rpartition(".")
    with trace("any") as run:
        owners = {"": evalfleet.wrappers if name == "wrap_openai" else evalfleet, "Client": Client(), "RunTree": run}
    return getattr(owners[owner], name)


def refusal(function, *args, **kwargs):
    try:
        if inspect.iscoroutine(result := function(*args, **kwargs)):
            asyncio.run(result)
    except Refused as error:
        return str(error)
    return ""


@pytest.mark.parametrize("path", NAMES["parameters"])
def test_each_parameter_is_taken_or_has_no_effect_or_is_refused_by_name(path, capsys):
    function, theirs = offered(path), NAMES["parameters"][path].split()
    taken, required = set(inspect.signature(function).parameters), []
    if path.endswith("evaluate"):
        taken, required = (
            taken | {"data", "evaluators", "summary_evaluators", *arguments.Options.__annotations__},
            [str],
        )
    elif path == "evaluate_comparative":
        taken |= set(comparative.Options.__annotations__)
    passed_over = set()
    for name in set(theirs) - taken:
        message = refusal(function, *required, **{name: "given"})
        if name in message:
            assert "is not supported" in message or name == "experiment"
        else:
            passed_over.add(name)
    assert passed_over == set(WITHOUT_EFFECT.get(path, "").split())
    assert "has no effect" not in capsys.readouterr().err


@pytest.mark.parametrize("path", NAMES["parameters"])
def test_a_positional_argument_has_the_same_meaning_or_is_refused(path):
    function, theirs = offered(path), NAMES["parameters"][path].split()[: NAMES["positional"][path]]
    if path in ("Client.evaluate", "Client.aevaluate"):
        parameters = inspect.signature(evaluate).parameters.values()
    else:
        parameters = inspect.signature(function).parameters.values()
    ours = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    assert ours[: len(theirs)] == theirs[: len(ours)]
    assert "by keyword" in refusal(function, *[None] * (len(ours) + 1))


@pytest.mark.parametrize("owner", NAMES["members"])
def test_each_other_member_says_that_it_is_not_supported(owner):
    with trace("any") as run:
        instance = Client() if owner == "Client" else run
    for name in NAMES["members"][owner].split():
        if name in dir(instance):
            assert f"{owner}.{name}" in NAMES["parameters"] or not callable(getattr(instance, name))
        else:
            assert not hasattr(instance, name)
            with pytest.raises(Refused, match=rf"{owner}\.{name} is not supported by evalfleet\. \S"):
                getattr(instance, name)


def test_each_key_of_langsmith_extra_is_taken_and_any_other_is_named(capsys):
    function, ended = traceable(lambda: 1), []
    with trace("outer") as outer:
        values = dict.fromkeys(NAMES["langsmith_extra"].split(), "given") | {"parent": outer, "run_tree": outer}
    values |= {"metadata": {"a": 1}, "run_extra": {"metadata": {"b": 2}}, "run_id": "0" * 32, "on_end": ended.append}
    assert function(langsmith_extra=values) == 1
    [run] = ended
    assert (run.name, run.metadata, run.tags, run.id.int) == ("given", {"a": 1, "b": 2}, ["given"], 0)
    assert run.parent_run_id == run.trace_id == outer.id
    assert "'metdata' is not supported in langsmith_extra. Did you" in refusal(function, langsmith_extra={"metdata": 1})
    assert "parent of type str is not supported" in refusal(function, langsmith_extra={"parent": "a.dotted.order"})
    with openai.OpenAI(api_key="none") as client:
        assert wrap_openai(client, tracing_extra={"on_end": 1}) is client  # as in the release
    assert "'on_end' is not supported in tracing_extra" in capsys.readouterr().err


def test_an_import_that_is_not_supported_says_what_to_use():
    with pytest.raises(ImportError, match=r"evaluate_existing is not supported by evalfleet\. Use evaluate"):
        from evalfleet.evaluation import evaluate_existing  # noqa: F401
    for module, name in [("", "AsyncClient"), (".wrappers", "wrap_anthropic"), (".run_helpers", "tracing_context")]:
        with pytest.raises(Refused, match=f"{name} is not supported"):
            getattr(import_module(f"evalfleet{module}"), name)
    assert "Give a dict" in refusal(getattr, import_module("evalfleet.schemas"), "ExampleCreate")
    assert not hasattr(evalfleet, "anything_else")


def test_upload_runs_decides_whether_the_experiment_is_stored(project):
    def run(**options):
        return evaluate(str, [{"q": "a"}], disable_evaluator_tracing=True, **options)

    assert len(run(id="kept", upload_runs=True)) == len(run(id="local", upload_runs=False)) == 1
    assert [project.cli("show", name).code for name in ("kept", "local")] == [0, 2]
    with pytest.raises(Refused, match=r"ExperimentResults\.url is not supported"):
        _ = run().url
    assert "A function as upload_runs" in refusal(run, upload_runs=lambda example: False)
    assert "the same thing" in refusal(run, upload_runs=True, upload_results=False)
