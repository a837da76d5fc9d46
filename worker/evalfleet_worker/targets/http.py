"""A user's HTTP endpoint as the target."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from evalfleet_shared import templates
from evalfleet_shared.errors import Problem
from evalfleet_shared.records.answers import Answer, Figure
from evalfleet_shared.records.conversation import as_messages, scripted_turns, to_chat_format
from evalfleet_shared.records.examples import Example
from evalfleet_shared.spec.experiment import ExperimentSpec, HttpSpec, TargetSpec
from evalfleet_worker.endpoints import http_problems, request_of
from evalfleet_worker.llm.functions import FunctionRunner
from evalfleet_worker.targets.base import LiveTarget, TargetClients
from evalfleet_worker.targets.outputs import answer_from


class HttpTarget(LiveTarget):
    def __init__(self, target: TargetSpec, spec: ExperimentSpec) -> None:
        assert target.http is not None
        self._http = target.http
        super().__init__(target.model_copy(update={"response": target.response or target.http.response}), spec)

    async def call(self, example: Example, clients: TargetClients) -> Answer:
        request = request_of(self._http, clients.endpoints.images.inlined(self._values(example)))
        reply = await clients.endpoints.call(self._http, request, wants_json=bool(self.target.response))
        return answer_from(reply, self.target, self.spec.split, example)

    def request(self, example: Example) -> tuple[object, ...]:
        parsing = (self.target.response, self.spec.split == "full", to_chat_format(example.query))
        credentials = (self._http.bearer_env, self._http.headers_env)  # another key may be another tenant
        return *parsing, *credentials, request_of(self._http, self._values(example))

    @cached_property
    def _in_body(self) -> set[str]:
        texts = filter(templates.is_well_formed, templates.strings_in(self._http.body))
        return {name for text in texts for name in templates.variables(text)}

    def _values(self, example: Example) -> dict[str, Any]:
        """The images are in the conversation, unless the body sends them apart."""
        if example.images and "images" not in self._in_body:
            example = example.model_copy(update={"query": example.with_images(as_messages(example.query))})
        return example.target_values()

    def sees_earlier_turns(self, functions: FunctionRunner) -> bool:
        return "conversation" in templates.columns_in(self.templates())

    def why_unknown(self, figure: Figure) -> str | None:
        return None if figure == "latency" else "evalfleet does not see the calls that an HTTP target makes to models"

    def http_calls(self) -> list[HttpSpec]:
        return [self._http]

    def templates(self) -> list[str]:
        return [self._http.url, *self._http.headers.values(), *templates.strings_in(self._http.body)]

    def warning_for(self, example: Example) -> Problem | None:
        if len(scripted_turns(example.query)) < 2 or self.spec.split == "per_turn":
            return None
        if templates.columns_in(self.templates()) != {"query"}:
            return None
        what = "the query is a list of turns, and {{ query }} sends only the last."
        return Problem(what, "Use {{ conversation }} to send them all, or {{ inputs.COLUMN }}.", key=("target", "http"))

    def problems(self) -> Iterable[Problem]:
        yield from http_problems(self._http, ("target", "http"))
        if self.target.images and self._in_body.isdisjoint(("images", "conversation")):
            fix = 'Write "{{ images }}" for a list of URLs, "{{ images[0] }}" for the first, or "{{ conversation }}".'
            yield Problem("leaves out the images.", fix, key=("target", "http", "body"))
