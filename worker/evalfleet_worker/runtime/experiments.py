"""The experiments that a worker has joined, and the user's code that it keeps open for each."""

import asyncio
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from pydantic import ValidationError

from evalfleet_shared.fleet.backend import RedisUnavailable
from evalfleet_shared.fleet.messages import MESSAGE_VERSION, Envelope, Manifest
from evalfleet_shared.logs import log
from evalfleet_worker.claims import Permit
from evalfleet_worker.llm.resources import WorkerResources
from evalfleet_worker.pipeline import Pipeline
from evalfleet_worker.runtime.readiness import obstacles, warm_up
from evalfleet_worker.runtime.stamps import Stamp
from evalfleet_worker.user_code import UserCode

RECHECK_SECONDS = 5
FORGET_SECONDS = 300


@dataclass(frozen=True, eq=False)
class Setup:
    """What runs an experiment's items on this worker."""

    pipeline: Pipeline
    stamp: Stamp
    code: UserCode


@dataclass
class Experiment:
    manifest: Manifest
    epoch: int
    setup: Setup | str  # or why this worker declines
    used: float = field(default_factory=time.monotonic)
    permit: Permit = field(default_factory=Permit)


class Experiments:
    def __init__(self, resources: WorkerResources, code: Callable[[Manifest], UserCode]) -> None:
        self._resources, self._code = resources, code
        self._experiments: dict[str, Experiment] = {}
        self.in_use: dict[Setup, int] = {}  # the setups whose code is open, with the number of items that each runs

    def get(self, key: str) -> Experiment | None:
        return self._experiments.get(key)

    def serves_another(self, key: str) -> bool:
        recently = time.monotonic() - RECHECK_SECONDS
        return any(other != key and each.used > recently for other, each in self._experiments.items())

    def forget_idle(self, busy: Container[str]) -> None:
        for key in [key for key, old in self._experiments.items() if time.monotonic() - old.used > FORGET_SECONDS]:
            if key not in busy:
                del self._experiments[key]

    async def join(self, envelope: Envelope, busy: Container[str]) -> Experiment | None:
        """Returns None for another release's messages. `busy` has the keys of the experiments with items in hand."""
        cached = self._experiments.get(envelope.key)
        if cached and cached.epoch >= envelope.epoch:
            if not isinstance(cached.setup, str):
                cached.used = time.monotonic()
            if time.monotonic() - cached.used < RECHECK_SECONDS:
                return cached
        if envelope.version != MESSAGE_VERSION:
            return None
        try:
            manifest = await self._resources.backend.manifest(envelope.key)
        except ValidationError:
            return None
        if manifest is None:
            raise RedisUnavailable("the experiment has ended, or Redis has lost it")
        await self._drop_outdated_code(busy)
        setup = await asyncio.to_thread(self._prepare, manifest)
        if isinstance(setup, str):
            log.warning("declining", experiment=manifest.experiment, reason=setup)
        else:
            self.in_use[setup] = 0
            log.info("joining", experiment=manifest.experiment)
        experiment = Experiment(manifest, envelope.epoch, setup, permit=cached.permit if cached else Permit())
        self._experiments[envelope.key] = experiment
        return experiment

    def _prepare(self, manifest: Manifest) -> Setup | str:
        plan, code = manifest.plan, self._code(manifest)
        try:
            if not (reason := " ".join(map(str, obstacles(manifest, code)))):
                warm_up(plan)
                return Setup(Pipeline(plan, self._resources, code), Stamp(plan, code), code)
        except Exception as error:
            reason = f"it cannot set up the evaluators: {error}"
        code.close()
        return reason

    async def _drop_outdated_code(self, busy: Container[str]) -> None:
        """Forgets idle experiments whose files have changed, so that the new version can take the modules' names."""
        for key, old in list(self._experiments.items()):
            if key not in busy and isinstance(old.setup, Setup) and await asyncio.to_thread(old.setup.code.is_outdated):
                self._experiments.pop(key, None)
        self._close_unused_code()

    def _close_unused_code(self) -> None:
        current = {experiment.setup for experiment in self._experiments.values()}
        for setup in [setup for setup, items in self.in_use.items() if not items and setup not in current]:
            del self.in_use[setup]
            setup.code.close()
