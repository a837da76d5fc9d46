"""The request parameters that a judge's server accepts, which a worker learns from its refusals and remembers."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from evalfleet_shared.fleet.messages import BUDGET
from evalfleet_shared.logs import log
from evalfleet_shared.prices import OUTPUT_CAP_PARAMS, output_cap
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.claims import ClaimedItem
from evalfleet_worker.errors import StepError
from evalfleet_worker.llm.meter import Meter

T = TypeVar("T")

VERDICT_TOKENS = 500  # providers charge the cap to the token limit, whether it is used or not
REASONING_TOKENS = 4000  # hidden reasoning is spent from the same cap

_TICK = 0.05
_TICKS_FOR_A_REFUSAL = 12  # refusals come at once, so a call that has lasted this long was accepted

_ABOUT_THIS_ITEM = re.compile(r"context.(length|size|window)|too (long|large)|exceed|content.?(filter|policy)", re.I)
_ABOUT_THE_FORMAT = r"(?i)response.?format|text\.format|schema|json.(object|mode)|structured.output"
_ABOUT_THE_ROLE = r"(?i)(system|developer).{0,20}(role|message|instruction)|role.{0,40}system"

# Each row is a field of Dialect, its value, a pattern in the server's refusal, and the changes to try next.
FALLBACKS: tuple[tuple[str, object, str, dict[str, Any]], ...] = (
    ("temperature", True, "(?i)temperature", {"temperature": False}),  # OpenAI's reasoning models
    ("cap", "max_tokens", "max_(output_)?tokens", {"cap": "max_completion_tokens", "reasons": True}),  # the same
    ("cap", "max_completion_tokens", "max_(completion|output)_tokens", {"cap": None, "reasons": True}),
    ("format", "json_schema", _ABOUT_THE_FORMAT, {"format": "json_object"}),  # DeepSeek
    ("format", "json_object", _ABOUT_THE_FORMAT, {"format": None}),
    ("system_role", True, _ABOUT_THE_ROLE, {"system_role": False}),  # o1-mini, Gemma
)
# The user's parameters that override each field.
_USER_PARAMS = {"temperature": ("temperature",), "cap": OUTPUT_CAP_PARAMS, "format": ("response_format",)}


@dataclass(frozen=True)
class Dialect:
    format: Literal["json_schema", "json_object"] | None = "json_schema"
    cap: Literal["max_tokens", "max_completion_tokens"] | None = "max_tokens"
    temperature: bool = True
    system_role: bool = True
    reasons: bool = False

    def params(
        self, schema: dict[str, Any] | None, user_params: dict[str, Any], raise_cap: bool, extra_tokens: int = 0
    ) -> dict[str, Any]:
        """The user's parameters win, and one that is null is left out. `extra_tokens` is for a long verdict."""
        params: dict[str, Any] = {"temperature": 0} if self.temperature else {}
        if schema and self.format == "json_schema":
            json_schema = {"name": "verdict", "strict": True, "schema": schema}
            params["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        elif schema and self.format:
            params["response_format"] = {"type": self.format}
        params |= user_params
        if cap := next((name for name in OUTPUT_CAP_PARAMS if name in user_params), None):
            if raise_cap and (tokens := output_cap(user_params)):
                params[cap] = tokens * 4
        elif self.cap:
            tokens = REASONING_TOKENS if self.reasons else VERDICT_TOKENS
            params[self.cap] = (
                max(tokens * 4, REASONING_TOKENS) + extra_tokens * 2 if raise_cap else tokens + extra_tokens
            )
        return {name: value for name, value in params.items() if value is not None}

    def messages(self, messages: list[Message]) -> list[Message]:
        if self.system_role or messages[0].role != "system":
            return messages
        system, first, *rest = messages
        return [first.with_text_around(before=f"{system.text}\n\n"), *rest]

    def fallback(self, error: StepError, user_params: dict[str, Any]) -> "Dialect | None":
        """Returns the dialect to try next, or None unless the error is about something that we added."""
        text = f"{error.param} {error}"
        if error.status not in (400, 422) or _ABOUT_THIS_ITEM.search(text):
            return None
        for name, value, pattern, changes in FALLBACKS:
            is_ours = user_params.keys().isdisjoint(_USER_PARAMS.get(name, ()))
            if is_ours and getattr(self, name) == value and re.search(pattern, text):
                return replace(self, **changes)
        return None


class Negotiator:
    """Finds the dialect of one model at one endpoint."""

    def __init__(self) -> None:
        self.dialect = Dialect()
        self._probed = False
        self._waiters: list[asyncio.Future[None]] | None = None  # a list while the first call is in flight

    async def call(
        self, spec: ModelSpec, send: Callable[[Dialect], Awaitable[T]], claim: ClaimedItem, meter: Meter
    ) -> T:
        """The first call goes ahead alone, or every item in flight would spend quota on the same refusals."""
        watcher = None
        if not self._probed:
            self._probed, self._waiters = True, []
            watcher = asyncio.create_task(self._release_once_accepted(claim, meter))
        elif self._waiters is not None:
            self._waiters.append(asyncio.get_running_loop().create_future())
            await claim.wait(self._waiters[-1])
        try:
            while True:
                tried = self.dialect
                try:
                    return await send(tried)
                except StepError as error:
                    if (fallback := tried.fallback(error, spec.params)) is None:
                        raise
                    if self.dialect == tried:  # else another call has learned it already
                        log.debug("retrying with fallback parameters", model=spec.model, cause=str(error))
                        self.dialect = fallback
        finally:
            if watcher:
                watcher.cancel()
                self._release()

    async def _release_once_accepted(self, claim: ClaimedItem, meter: Meter) -> None:
        """Counts ticks, not seconds: the first call blocks the loop while it imports the SDK.

        A call that waits for the budget may never be made, and the run pauses only once all its calls wait for that.
        """
        ticks = 0
        while ticks < _TICKS_FOR_A_REFUSAL and BUDGET not in claim.queued_for:
            dialect, waited = self.dialect, meter.waited
            await asyncio.sleep(_TICK)
            ticks = ticks + 1 if (dialect, waited) == (self.dialect, meter.waited) else 0
        self._release()

    def _release(self) -> None:
        for waiter in self._waiters or ():
            if not waiter.done():
                waiter.set_result(None)
        self._waiters = None
