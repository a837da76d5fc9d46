"""Calls a judge in the dialect of its server, which a worker remembers for as long as it runs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from evalfleet_shared.logs import log
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.spec.experiment import ModelSpec
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.judges.dialects import Dialect
from evalfleet_worker.evaluators.judges.forms import Form
from evalfleet_worker.llm.clients import Clients
from evalfleet_worker.llm.services import Services

T = TypeVar("T")

_TICK = 0.05
_TICKS_FOR_A_REFUSAL = 12  # refusals come at once, so a call that has lasted this long was accepted


class Server:
    def __init__(self) -> None:
        self.dialect = Dialect()
        self._scouted = False
        self._followers: list[asyncio.Future[None]] | None = None  # while the first call is out

    def give_room_to_think(self) -> None:
        self.dialect = replace(self.dialect, thinks=True)

    async def call(
        self,
        services: Services,
        spec: ModelSpec,
        messages: list[Message],
        form: Form | None,
        send: Callable[[Services, ModelSpec, list[Message], dict[str, Any]], Awaitable[T]],
        more_room: bool = False,
    ) -> T:
        """The first call goes ahead alone, or every item in flight would spend quota on the same refusals."""
        watch = None
        if not self._scouted:
            self._scouted, self._followers = True, []
            watch = asyncio.create_task(self._release_once_accepted(services))
        elif self._followers is not None:
            self._followers.append(services.loop.create_future())
            await services.hold.wait(self._followers[-1])
        try:
            while True:
                tried = self.dialect
                params = tried.params(form, spec.params, more_room)
                try:
                    return await send(services, spec, tried.messages(messages), params)
                except StepError as fault:
                    if (plainer := tried.without_cause_of(fault, spec.params)) is None:
                        raise
                    if self.dialect == tried:  # else another call has learnt it already
                        log.debug("asking the judge more plainly", model=spec.model, cause=str(fault))
                        self.dialect = plainer
        finally:
            if watch:
                watch.cancel()
                self._release()

    async def _release_once_accepted(self, scout: Services) -> None:
        """Counts ticks, not seconds: the first call blocks the loop while it imports the SDK."""
        ticks = 0
        while ticks < _TICKS_FOR_A_REFUSAL:
            dialect, waited = self.dialect, scout.waited
            await asyncio.sleep(_TICK)
            ticks = ticks + 1 if (dialect, waited) == (self.dialect, scout.waited) else 0
        self._release()

    def _release(self) -> None:
        for follower in self._followers or ():
            if not follower.done():
                follower.set_result(None)
        self._followers = None


_known: WeakKeyDictionary[Clients, dict[tuple[str | None, str, str], Server]] = WeakKeyDictionary()


def server_of(services: Services, spec: ModelSpec) -> Server:
    servers = _known.setdefault(services.equipment.clients, {})
    name = (spec.base_url, spec.model, spec.api)
    return servers.get(name) or servers.setdefault(name, Server())
