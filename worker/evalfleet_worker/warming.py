"""Slow imports, made before the first item: on the loop they would stall it, and count in every call's latency."""

import importlib

from evalfleet_shared import corpus, prices
from evalfleet_shared.plan import Plan


def load_sdk() -> None:
    importlib.import_module("evalfleet_worker.calling.sdk")


def warm_up(plan: Plan) -> None:
    if plan.model_calls() or plan.http_calls():
        load_sdk()
    for name in plan.model_calls():
        prices.cost(plan.spec.models[name], 1, 1)
    for info in plan.metrics.values():
        if info.corpus:
            corpus.score_item(info.corpus, "", [""])
