"""Puts images where workers can fetch them, only until the tasks that need them have been claimed."""

from evalfleet.runs.outstanding import Outstanding
from evalfleet_collector.store import images
from evalfleet_collector.store.database import Database
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.backend import DriverBackend, RedisUnavailable
from evalfleet_shared.fleet.messages import Task
from evalfleet_shared.records.images import data_url

MAX_QUEUED_BYTES = 16 * 2**20  # of an experiment's images in Redis; a larger row's go alone
MAX_BYTES_PER_WORKER = 96 * 2**20  # of the outstanding items, each of whose calls makes copies


class ImageFeed:
    """It keeps no record of what Redis holds, and asks instead, so a loss of Redis or a takeover needs no care."""

    def __init__(self, db: Database, backend: DriverBackend, outstanding: Outstanding) -> None:
        self._db, self._backend, self._outstanding = db, backend, outstanding
        self._max_queued = MAX_QUEUED_BYTES
        self._is_idle = True  # nothing that this driver put there is left

    def fitting(self, tasks: list[Task], workers: int) -> int:
        """Returns how many of the first tasks leave Redis and the workers within their limits."""
        if not any(task.example.images for task in tasks):
            return len(tasks)
        queued = self._queued()
        held = sum(sum(delivery.images.values()) for delivery in self._outstanding.values())
        for count, task in enumerate(tasks):
            own = task.example.stored_images
            is_first = not queued
            queued |= own
            held += sum(own.values())
            fills_redis = sum(queued.values()) > self._max_queued and not is_first
            if fills_redis or held > MAX_BYTES_PER_WORKER * max(1, workers):
                return count
        return len(tasks)

    def put(self, tasks: list[Task]) -> None:
        """Takes outstanding tasks that are about to be sent. Raises RedisUnavailable or StoreUnavailable."""
        if not (wanted := {digest for task in tasks for digest in task.example.stored_images}):
            return
        self._is_idle = False
        for digest in wanted - self._backend.keep_images(self._queued().keys()):
            if (data := images.read(self._db, digest)) is None:
                raise Refused(f"The store has lost the image {digest}.")
            try:
                self._backend.put_image(digest, data_url(data))
            except RedisUnavailable:  # it has just answered, so it is most likely full
                self._max_queued //= 2
                raise

    def drop_claimed(self) -> None:
        """It adds none, since a dead worker's may not fit: a task that lacks one is lost, and is sent again."""
        if not self._is_idle:
            self._is_idle = not self._backend.keep_images(self._queued().keys())

    def _queued(self) -> dict[str, int]:
        unclaimed = (delivery for delivery in self._outstanding.values() if delivery.images and not delivery.claimed)
        return {digest: size for delivery in unclaimed for digest, size in delivery.images.items()}
