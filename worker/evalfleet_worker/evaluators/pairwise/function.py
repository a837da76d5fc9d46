"""A user's function chooses between experiments' answers."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evalfleet_shared.json_values import as_text, shorten, to_json_value
from evalfleet_shared.secrets import redact_answer
from evalfleet_shared.spec.experiment import DEFAULT_TIMEOUT, FunctionPath
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.functions.signatures import argument_plan
from evalfleet_worker.evaluators.functions.types import diagnostics_of, example_of, run_of
from evalfleet_worker.evaluators.pairwise.base import Order, Pairwise, Ranking
from evalfleet_worker.llm.client import ModelClient

ARGUMENTS = ("runs", "example", "inputs", "outputs", "reference_outputs")
BY_POSITION = ("runs", "example")
_MAX_COMMENT_LENGTH = 20_000


class PairwiseFunction(Pairwise):
    """What evaluate_comparative runs."""

    name = "pairwise_function"

    path: FunctionPath
    """The function, as "module:name"."""

    def functions(self) -> list[str]:
        return [self.path]

    async def rank(self, order: Order, case: Case, client: ModelClient) -> Ranking:
        function = client.functions.load(self.path)
        example = replace(example_of(case.example), attachments=client.functions.images.attachments(case.example))
        cautions: set[str] = set()
        runs = [
            run_of(case.example, case.repetition, answer, self.experiments[index], cautions.add)
            for index, answer in order
        ]
        run_ids = [str(run.id) for run in runs]
        values = (runs, example, example.inputs, [run.outputs for run in runs], example.outputs)
        arguments = argument_plan(function, ARGUMENTS, BY_POSITION)
        args, kwargs = arguments.call_with(dict(zip(ARGUMENTS, values, strict=True)))
        returned = await client.functions.run(function, DEFAULT_TIMEOUT, *args, **kwargs)
        return replace(_read_ranking(to_json_value(returned), run_ids), diagnostics=diagnostics_of(cautions))


def _read_ranking(returned: Any, run_ids: list[str]) -> Ranking:
    scores, comment = returned, None
    if isinstance(returned, Mapping):
        scores, comment = returned.get("scores"), returned.get("comment")
    if isinstance(scores, Mapping):
        scores = [scores.get(run_id) for run_id in run_ids]
    if isinstance(comment, Mapping):
        comment = " ".join(as_text(comment[run_id]) for run_id in run_ids if comment.get(run_id))
    if not isinstance(scores, list):
        raise StepError("the function returned neither a list of scores nor {'scores': {run.id: score}}")
    if len(scores) != len(run_ids) or not all(isinstance(s, int | float) and math.isfinite(s) for s in scores):
        raise StepError(f"the function did not give a number for each of the {len(run_ids)} runs")
    return Ranking(scores, shorten(redact_answer(as_text(comment)), _MAX_COMMENT_LENGTH) or None)
