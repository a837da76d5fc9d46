"""An item that a worker has claimed, and the ways to interrupt it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from evalfleet_shared.fleet.messages import Ending, Endpoint, Manifest, Rejection, Role, Spend, Task
from evalfleet_worker.images import ItemImages

T = TypeVar("T")


class Interrupted(BaseException):
    """The item is to be handed back. It is not an Exception, so a user's `except Exception` does not catch it."""


@dataclass
class Permit:
    """Says until when an experiment may make paid calls, as far as this worker knows."""

    until: float = 0


@dataclass(eq=False)
class ClaimedItem:
    key: str
    manifest: Manifest
    permit: Permit
    task: Task
    images: ItemImages = field(default_factory=ItemImages)
    started: bool = False
    ending: Ending | None = None
    reason: str | None = None
    unreachable: Endpoint | None = None
    # The latest, by role and step. The calls for a query or a context belong to no one step.
    rejections: dict[tuple[Role, str | None], Rejection] = field(default_factory=dict)
    calls_in_flight: int = 0
    queued_for: list[str] = field(default_factory=list)
    report: Callable[..., None] = lambda **_: None  # sends the driver what has been spent, and these fields of a Report
    reported: Callable[[], asyncio.Future[None]] = asyncio.Future  # done once Redis has the reports so far
    _spend: dict[tuple[Role, str], Spend] = field(default_factory=dict)
    _waits: set[asyncio.Future[Any]] = field(default_factory=set)

    @property
    def priority(self) -> int:
        return self.manifest.plan.spec.priority

    def interrupt(self, ending: Ending, reason: str | None = None, unreachable: Endpoint | None = None) -> None:
        """Lets calls in flight finish and be reported, and keeps any other from starting."""
        if self.ending is None or ending == "halted":
            self.ending, self.reason, self.unreachable = ending, reason, unreachable
        for future in self._waits:
            if not future.done():
                future.set_exception(Interrupted())

    def halt(self, reason: str) -> NoReturn:
        """Hands the item back, and has the driver pause the experiment."""
        self.interrupt("halted", reason)
        raise Interrupted

    def check(self) -> None:
        if time.monotonic() >= self.permit.until:
            self.interrupt("released")
        if self.ending is not None:
            raise Interrupted

    async def wait(self, future: asyncio.Future[T]) -> T:
        self._waits.add(future)
        try:
            self.check()
            return await future
        finally:
            self._waits.discard(future)
            if not future.cancel() and not future.cancelled():
                future.exception()  # retrieved, so that asyncio does not log it

    async def sleep(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[None] = loop.create_future()
        timer = loop.call_later(seconds, lambda: None if future.done() else future.set_result(None))
        try:
            await self.wait(future)
        finally:
            timer.cancel()

    def rejection(self, role: Role, step: str | None, errored: bool) -> Rejection | None:
        """Returns what a step's report should carry. A function may have caught a refusal and gone on."""
        own = self.rejections.get((role, step))
        if errored:
            return own or self.rejections.get((role, None))
        return own if own and own.is_refusal else None

    def spend(self, role: Role, model: str) -> Spend:
        """Returns the running count. Do not keep it across an await: `take_spend` starts a new one."""
        if (role, model) not in self._spend:
            self._spend[role, model] = Spend(role=role, model=model)
        return self._spend[role, model]

    def report_paid_calls(self) -> None:
        if any(spend.calls for spend in self._spend.values()):
            self.report()

    def take_spend(self) -> list[Spend]:
        spend, self._spend = list(self._spend.values()), {}
        return spend
