"""What an evaluator can reach through its client."""

import asyncio
from types import SimpleNamespace

import pytest

from evalfleet_worker.claims import ClaimedItem, Permit
from evalfleet_worker.llm.caller import Caller
from evalfleet_worker.llm.client import ModelClient
from evalfleet_worker.llm.resources import WorkerResources
from evalfleet_worker.user_code import UserCode


def test_only_the_functions_that_an_evaluator_declares_can_be_loaded(tmp_path):
    code = UserCode(tmp_path, {"checks:declared": len, "checks:other": abs})
    manifest = SimpleNamespace(plan=SimpleNamespace(spec=SimpleNamespace(models={})))
    claim = ClaimedItem("key", manifest, Permit(), None)

    async def new_client():
        return ModelClient(Caller(WorkerResources(None, "worker", 1, False), code, claim, "judge"), ["checks:declared"])

    functions = asyncio.run(new_client()).functions
    assert functions.load("checks:declared") is len
    with pytest.raises(LookupError, match="checks:other"):
        functions.load("checks:other")
