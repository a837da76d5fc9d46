"""`Client`, which joins LangSmith's calls on stored data with `evaluate`."""

from typing import Any, cast

from evalfleet.api.evaluate import aevaluate, evaluate
from evalfleet.api.results import AsyncExperimentResults, ExperimentResults
from evalfleet.langsmith.client import StoreClient


class Client(StoreClient):
    """Its store and fleet default to EVALFLEET_DB and EVALFLEET_REDIS_URL. `api_url` and `api_key` are ignored."""

    def evaluate(self, target: Any, *args: Any, **keywords: Any) -> ExperimentResults:
        """`evalfleet.evaluate`, on this client's store and fleet."""
        return cast(ExperimentResults, evaluate(target, *args, **keywords, client=self))

    async def aevaluate(self, target: Any, *args: Any, **keywords: Any) -> AsyncExperimentResults:
        return cast(AsyncExperimentResults, await aevaluate(target, *args, **keywords, client=self))
