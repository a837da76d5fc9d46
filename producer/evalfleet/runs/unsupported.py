"""Says, by name, which parts of LangSmith's SDK evalfleet lacks, and what to use in their place."""

from collections.abc import Collection

from evalfleet_shared.errors import Problem, Refused, closest

NO_ATTACHMENTS = "Put a file's path or URL among the inputs. If it is an image, name that column as `target.images`."
_NO_SERVICE = "Nothing is sent to LangSmith."
_ROWS = "Iterate the results of evaluate, or read the items with `evalfleet rows` or `evalfleet export`."
_PAGES = "`evalfleet serve` shows the experiments in a browser."
_INSTEAD = {
    **dict.fromkeys(("list_runs", "read_run", "get_test_results", "get_experiment_results"), _ROWS),
    **dict.fromkeys(("list_projects", "has_project"), "`evalfleet list` lists the experiments."),
    **dict.fromkeys(("create_project", "update_project"), "evaluate makes the experiment, with its metadata."),
    **dict.fromkeys(("upload_csv", "upload_dataframe"), "Give the file or the DataFrame to evaluate as data=."),
    **dict.fromkeys(("create_run", "update_run", "create_child", "RunTree"), "Use `with trace(name) as run`."),
    **dict.fromkeys(("create_chat_example", "create_llm_example", "create_example_from_run"), "Use create_example."),
    **dict.fromkeys(("pull_prompt", "push_prompt"), "Keep prompts in files, with your code."),
    **dict.fromkeys(("evaluate_existing", "evaluate_run"), "Use evaluate(experiment, evaluators=...)."),
    **dict.fromkeys(("aevaluate_existing", "aevaluate_run"), "Use aevaluate(experiment, evaluators=...)."),
    **dict.fromkeys(("test", "unit", "expect"), "In a test, call evaluate(...).raise_for_status()."),
    **dict.fromkeys(("url", "comparison_url", "get_comparison_url", "get_url", "get_run_url"), _PAGES),
    **dict.fromkeys(("ExampleCreate", "ExampleUpdate", "FeedbackConfig"), "Give a dict with the same keys."),
    **dict.fromkeys(("Dataset", "Feedback"), "Client returns such objects, but their class cannot be imported."),
    **dict.fromkeys(("wrap_anthropic", "wrap_gemini"), "Use wrap_openai on the provider's OpenAI-compatible API."),
    "AsyncClient": "Use Client, which has aevaluate.",
    "ContextThreadPoolExecutor": "Submit contextvars.copy_context().run to a ThreadPoolExecutor.",
    "StringEvaluator": "Any function is an evaluator.",
    "add_event": "Put it in the run's metadata.",
    "aread_project": "Use read_project.",
    "delete_project": "Use `evalfleet delete`.",
    "diff_dataset_versions": "Call list_examples with each as_of.",
    "get_dataset_id": "An experiment has its own copy of the examples. Use Client.read_dataset.",
    "set_run_metadata": "Use get_current_run_tree().add_metadata.",
    "tracing_context": "Give metadata and tags to trace or traceable, and enabled=False to traceable.",
    "update_dataset_splits": "Give split= to update_example.",
}
_IMPORTS = """
    AsyncClient ContextThreadPoolExecutor OpenAIAgentsTracingProcessor RunTree StringEvaluator aevaluate_existing
    anonymizer as_runnable configure evaluate_existing expect get_tracing_context set_run_metadata test tracing_context
    unit uuid7 wrap_anthropic wrap_gemini Dataset ExampleCreate ExampleUpdate Feedback FeedbackConfig
""".split()  # noqa: SIM905


class UnsupportedAttribute(Refused, AttributeError):
    """It is an AttributeError too, so that `hasattr` still answers."""


class UnsupportedImport(Refused, ImportError):
    """`from ... import` would replace the message of an AttributeError."""


def missing_attribute(owner: str, name: str, offered: Collection[str]) -> AttributeError:
    public = [each for each in offered if not each.startswith("_")]
    meant = closest(name, public)
    fix = _INSTEAD.get(name) or (f"Did you mean {meant!r}?" if meant else f"It has: {', '.join(public)}.")
    return UnsupportedAttribute(Problem(f"{owner}.{name} is not supported by evalfleet.", fix))


def missing_import(module: str, name: str) -> Exception:
    if name in _IMPORTS:
        return UnsupportedImport(Problem(f"{name} is not supported by evalfleet.", _INSTEAD.get(name, _NO_SERVICE)))
    return AttributeError(f"module {module!r} has no attribute {name!r}")
