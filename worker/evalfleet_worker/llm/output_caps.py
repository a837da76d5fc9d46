"""Adds the budget's output cap to a request that has none, in a form that the server takes."""

import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from evalfleet_shared.logs import log
from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.meter import CallResult
from evalfleet_worker.llm.retry import classify

T = TypeVar("T")

# By path, in the order in which they are tried. Some servers ignore the newer name, and OpenAI refuses the older for
# its reasoning models. The legacy completions API has a small cap of its own, which ours would raise.
_NAMES = {"chat/completions": ("max_tokens", "max_completion_tokens"), "responses": ("max_output_tokens",)}
_ABOUT_THE_NAME = re.compile(r"unsupported|not supported|unknown|unrecognized|not permitted|deprecated", re.I)
_ABOUT_THE_SIZE = re.compile(r"token|context|too (large|long)", re.I)
_NEARLY = 0.9  # Gemini stops a few tokens short of the cap


@dataclass
class CapSupport:
    """What a worker has learned of the caps that one model takes."""

    name: int = 0  # an index into its names
    accepted: int = 0  # the largest so far
    refused: float = math.inf  # the smallest so far


class AddedCap:
    """The cap of one call, which the budget sets anew for each attempt."""

    def __init__(self, path: str, support: CapSupport) -> None:
        self._names, self._support = _NAMES.get(path, ()), support
        self.tokens = 0  # 0 for none
        self.cut_at = 0  # the cap that cut off the last reply

    def set(self, tokens: int | None) -> None:
        """A cap above the model's own maximum is left out, since that maximum then bounds the call."""
        self.tokens = tokens if tokens and self._names and tokens < self._support.refused else 0

    async def send(self, send: Callable[[dict[str, Any]], Awaitable[CallResult[T]]]) -> CallResult[T]:
        """`send` takes the parameters to add. A refusal that the cap may have caused is never the caller's error."""
        support, index, refused = self._support, self._support.name, math.inf
        while self.tokens:
            try:
                result = await send({self._names[index]: self.tokens})
            except Exception as error:
                if not self._may_have_caused(failure := classify(error)):
                    raise
                log.debug("retrying with another output cap", cause=str(failure))
                is_the_name = self._names[index] in f"{failure.param} {failure}" and _ABOUT_THE_NAME.search(
                    str(failure)
                )
                if is_the_name and index + 1 < len(self._names):
                    index += 1
                else:
                    refused, self.tokens = 0 if is_the_name else self.tokens, 0
            else:
                support.name, support.accepted = index, max(support.accepted, self.tokens)
                return result
        result = await send({})
        # Only now is it plain that the cap was the cause. If others have had as much, only this row lacked room.
        if refused == 0 or refused > support.accepted:
            support.refused = min(support.refused, refused)
        return result

    def has_cut(self, result: CallResult[Any]) -> bool:
        """A reply that ended well short of the cap met a limit of the model's own."""
        made = result.usage.output_tokens if result.usage else self.tokens
        if self.tokens and (
            (result.hit_a_limit and made >= _NEARLY * self.tokens) or (made == self.tokens and result.usage)
        ):
            self.cut_at = self.tokens
            return True
        return False

    def _may_have_caused(self, error: StepError) -> bool:
        is_refusal = error.status in (400, 413, 422, 429) and error.kind not in (ErrorKind.THROTTLED, ErrorKind.SETUP)
        return is_refusal and (self.tokens > self._support.accepted or bool(_ABOUT_THE_SIZE.search(str(error))))
