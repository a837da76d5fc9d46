"""What the rest of evalfleet may ask of a target. Each kind of target is a subclass, listed in `registry`."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, NamedTuple

from evalfleet_shared.errors import Problem
from evalfleet_shared.fleet.messages import Role
from evalfleet_shared.json_values import digest
from evalfleet_shared.records.answers import Answer, Figure
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.simulation import Progress
from evalfleet_shared.spec.experiment import ExperimentSpec, HttpSpec, TargetSpec
from evalfleet_shared.spec.plan import AnswerSource, LiveAnswers
from evalfleet_worker.case import with_understood_query
from evalfleet_worker.endpoints import EndpointClient
from evalfleet_worker.errors import StepError
from evalfleet_worker.execution.contention import is_noticeable
from evalfleet_worker.llm.client import ModelClient
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.llm.meter import Meter
from evalfleet_worker.targets.outputs import failed_answer, with_query
from evalfleet_worker.targets.traces import add_trace
from evalfleet_worker.user_code import UserCode


class TargetClients(NamedTuple):
    """What a target makes one item's calls through, and the meter that they share."""

    models: ModelClient
    functions: FunctionRunner
    endpoints: EndpointClient
    meter: Meter


class Attempt(NamedTuple):
    """One worker's try at an item's answer."""

    clients: Callable[[Role, Collection[str]], TargetClients]  # new ones, which may load these functions
    progress: Progress | None  # what earlier attempts have saved
    save: Callable[[Progress | None], Awaitable[None]]  # raises Interrupted, once it is saved, if the item must stop


class Target:
    """Gives each item its answer. The defaults describe a target that needs nothing and calls nothing."""

    default_concurrency = 256  # items in flight in one process

    model: str | None = None  # the name, under `models`, of the one that it calls
    max_model_calls = 0  # for one turn of an item
    user_model: str | None = None  # likewise, of a simulated user, who calls it once a turn
    column: str | None = None  # of the dataset, where that holds its answers
    function: str | None = None  # the user's, as "module:name", that is given each row's inputs
    needs_query = False  # so a row with a blank one is refused
    has_tools = False  # whose definitions it gives as the `tools` context

    @property
    def responder(self) -> "Target":
        """Returns what is under test, without any simulated user."""
        return self

    async def answer(self, example: Example, attempt: Attempt) -> Answer:
        """Returns the answer. If the target fails, the answer has the error, and nothing is raised."""
        return self.known_answer(example) or failed_answer(StepError("there is no stored answer to score"))

    def known_answer(self, example: Example) -> Answer | None:
        """Returns the answer, where the example alone decides it. The driver then looks for verdicts to reuse."""
        return None

    def reuse_key(self, example: Example, repetition: int) -> str | None:
        """Returns a key that is equal where a stored answer can replace a new one, or None if none can."""
        return None

    def turn_count(self, example: Example) -> int:
        """Returns how many turns of this example it answers one after another."""
        return 1

    def why_unknown(self, figure: Figure) -> str | None:
        """Returns why none of its answers can have this figure, if that is so."""
        return None

    def http_calls(self) -> list[HttpSpec]:
        return []

    def functions(self) -> list[str]:
        """Returns the user's functions that it calls, each as "module:name"."""
        return []

    def templates(self) -> list[str]:
        """Returns the templates that it renders with a row's inputs."""
        return []

    def template_values(self, example: Example) -> dict[str, Any]:
        """Returns what its templates can name, as far as that is known before the run."""
        return example.target_values()

    def problems(self) -> Iterable[Problem]:
        """Returns what is wrong with its spec."""
        return ()

    def warning_for(self, example: Example) -> Problem | None:
        """Returns what is probably a mistake in how it would ask this example."""
        return None

    def code_problems(self, code: UserCode) -> Iterable[Problem]:
        """Returns what is wrong with its functions' signatures. One that cannot be loaded is reported elsewhere."""
        return ()


class ConfiguredTarget(Target):
    """A target that the experiment file describes under `target`."""

    def __init__(self, target: TargetSpec, spec: ExperimentSpec) -> None:
        self.target, self.spec = target, spec

    def answer_source(self) -> AnswerSource:
        return LiveAnswers()


class LiveTarget(ConfiguredTarget, ABC):
    """A target that is called for each item. Its latency, tokens, cost and child calls are measured."""

    @abstractmethod
    async def call(self, example: Example, clients: TargetClients) -> Answer:
        """Calls the target. Raises StepError or ValueError if it fails."""

    def request(self, example: Example) -> tuple[object, ...] | None:
        """Returns all that decides its answer, as JSON values, or None if the user's code has a part in it."""
        return None

    def sees_earlier_turns(self, functions: FunctionRunner) -> bool:
        """Returns whether it is given a simulated user's whole conversation. If not, it must keep that itself."""
        return True

    async def answer(self, example: Example, attempt: Attempt) -> Answer:
        return await self.measured_call(example, attempt.clients("target", self.functions()))

    async def measured_call(self, example: Example, clients: TargetClients) -> Answer:
        functions = clients.functions
        started_at, start = time.time(), functions.contention.mark()
        try:
            answer = with_query(await self.call(with_understood_query(example), clients), self.spec)
        except (StepError, ValueError) as error:
            answer = failed_answer(error)
        meter = clients.meter
        # One of several calls at once may wait for quota while another runs, and that time is still the target's.
        longest_call = max((result.latency for result in meter.results), default=0)
        latency = max(longest_call, time.monotonic() - start.at - meter.waited - functions.queued)
        delay = functions.suspected_delay + (0 if self.function else functions.contention.delay_since(start))
        answer.started_at, answer.latency, answer.latency_inflated = started_at, latency, is_noticeable(delay, latency)
        answer.input_tokens, answer.output_tokens, answer.cost = meter.totals()
        answer.unpriced = answer.cost is None and answer.input_tokens is not None and not meter.has_uncounted_calls
        add_trace(answer, meter)
        return answer

    def reuse_key(self, example: Example, repetition: int) -> str | None:
        query = self.spec.query
        if query and query.is_fetched:
            return None
        try:
            request = self.request(example)
        except (StepError, ValueError):
            return None
        if request is None:
            return None
        return digest(repetition, self.target.self_assessment, query and query.output, *request)
