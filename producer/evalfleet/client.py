"""`Client`, which joins LangSmith's calls on stored data with `evaluate`."""

from typing import Any, cast

from evalfleet.api.evaluate import aevaluate, evaluate
from evalfleet.api.results import AsyncExperimentResults, ExperimentResults
from evalfleet.langsmith.client import one_of
from evalfleet.langsmith.datasets import DatasetMethods
from evalfleet.langsmith.examples import ExampleMethods
from evalfleet.langsmith.feedback import FeedbackMethods
from evalfleet.langsmith.projects import Project, project_of
from evalfleet.runs.connections import Connections
from evalfleet.runs.keywords import checked
from evalfleet_collector.store import experiments

# These say how to reach LangSmith, and how to batch what is sent to it.
_ABOUT_THE_SERVICE = """
    retry_config timeout_ms web_url session auto_batch_tracing omit_traced_runtime_info run_ops_buffer_size info cache
    run_ops_buffer_timeout_ms api_urls tracing_mode workspace_id profile profile_config_path prefer_profile_auth headers
    max_batch_size_bytes tracing_error_callback disable_prompt_cache tracing_sampling_rate
"""
_UNSUPPORTED = {
    **dict.fromkeys(
        ("anonymizer", "hide_inputs", "hide_outputs", "hide_metadata", "process_buffered_run_ops"),
        "Examples and answers are stored whole. For other calls, give process_inputs or process_outputs to traceable.",
    ),
    **dict.fromkeys(("otel_enabled", "otel_tracer_provider"), "Runs are kept only in the store."),
}


class Client(DatasetMethods, ExampleMethods, FeedbackMethods):
    """Its store and fleet default to EVALFLEET_DB and EVALFLEET_REDIS_URL. `api_url` and `api_key` are ignored."""

    @checked(_ABOUT_THE_SERVICE, _UNSUPPORTED)
    def __init__(
        self,
        api_url: str | None = None,
        *,
        db_url: str | None = None,
        redis_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        super().__init__()
        self._connections = Connections.of(None, db_url, redis_url)

    @checked()
    def read_project(
        self, *, project_name: str | None = None, project_id: object = None, include_stats: bool = True
    ) -> Project:
        """Returns an experiment, always with its statistics."""
        with self._connections.store() as db:
            return project_of(db, experiments.find(db, one_of(project_name, project_id, "project")))

    @checked()
    def flush(self, timeout: float | None = None) -> None:
        """There is nothing to wait for: every method has written to the store when it returns."""

    @checked()
    def close(self, timeout: float | None = None) -> None:
        """There is nothing to release: every method opens the store for itself."""

    def evaluate(self, target: Any, *args: Any, **keywords: Any) -> ExperimentResults:
        """`evalfleet.evaluate`, on this client's store and fleet."""
        return cast(ExperimentResults, evaluate(target, *args, **keywords, client=self))

    async def aevaluate(self, target: Any, *args: Any, **keywords: Any) -> AsyncExperimentResults:
        return cast(AsyncExperimentResults, await aevaluate(target, *args, **keywords, client=self))
