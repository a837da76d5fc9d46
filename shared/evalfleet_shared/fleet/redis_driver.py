"""The driver's backend on a fleet, which uses Redis and Celery."""

import sys
from collections.abc import Iterable, Set
from contextlib import suppress
from itertools import chain
from typing import Any

import redis

from evalfleet_shared.fleet import keys
from evalfleet_shared.fleet.backend import PERMIT_SECONDS, Claim, FleetView, RedisUnavailable, SendFailed
from evalfleet_shared.fleet.connection import celery_app, observe, redis_errors
from evalfleet_shared.fleet.ledger import BudgetState, Correction, LedgerState
from evalfleet_shared.fleet.messages import Batch, Demand, Envelope, Manifest
from evalfleet_shared.fleet.round_trips import RoundTrips

MAX_BATCHES = 200
MAX_READ_BYTES = 4 * 2**20  # a reply is a second copy in Redis's memory
IMAGE_SECONDS = 60  # for which images outlast a driver that died; the next one sends their tasks again


class RedisDriverBackend:
    def __init__(self, client: redis.Redis, url: str, key: str) -> None:
        self._client, self._key, self._keys = client, key, keys.ExperimentKeys(key)
        self._celery = celery_app(url)
        self._open = client.register_script(keys.lua("when_full", "open"))
        self._renew = client.register_script(keys.lua("when_full", "clock", "renew"))
        self._epoch = self._renewals = 0
        self._received: list[str] = []
        self._batches_to_read = 8
        self._round_trips = RoundTrips()
        self._connection: Any = None

    def open(self, manifest: Manifest, epoch: int, budget: BudgetState, tickets: dict[int, str]) -> None:
        self._epoch, self._received = epoch, []
        ledger = [epoch, budget.budget or "", budget.max_spent, budget.min_spent, budget.ledger, int(budget.rebuilt)]
        arguments: list[Any] = [manifest.model_dump_json(), *ledger, *chain(*tickets.items())]
        with redis_errors():
            self._open([self._keys.manifest, self._keys.ledger, self._keys.claims], arguments)
        self._renewals = 0

    def renew(self, demand: Demand, permit: bool, quotas: list[str]) -> FleetView | None:
        names = self._keys
        with redis_errors(), self._round_trips.timing():
            ledger = self._renew(
                [names.ledger, names.permit, keys.DEMANDS, keys.UNFINISHED, names.manifest, names.claims, names.stream],
                [self._epoch, self._key, demand.model_dump_json() if permit else "", PERMIT_SECONDS, keys.KEEP_SECONDS],
            )
        if not ledger or ledger[1] <= self._renewals:  # Redis is empty, or was restored from a snapshot
            self._renewals = sys.maxsize  # until it is opened again
            return None
        fields, self._renewals, claims, unread = ledger
        view = observe(self._client, quotas)  # after the claims: a worker that joins in between must not look dead
        view.ledger, view.unread, view.own_round_trip = LedgerState.parse(fields), unread, self._round_trips.seconds
        for item, claim in zip(claims[::2], claims[1::2], strict=True):
            ticket, _, worker = claim.partition(" ")
            view.claims[int(item)] = Claim(ticket, worker or None)
        return view

    def send(self, envelopes: list[Envelope], priority: int) -> None:
        from kombu.exceptions import KombuError

        tickets = {task.item: task.ticket for envelope in envelopes for task in envelope.tasks}
        level = 0 if priority > 0 else 3 if priority == 0 else 6
        begun = 0
        try:
            with redis_errors():
                self._change_claims(self._client, "assign", chain(*tickets.items()))
                if self._connection is None:
                    self._connection = self._celery.connection_for_write()
                    self._connection.ensure_connection(max_retries=0)
                producer = self._celery.amqp.Producer(self._connection, auto_declare=False)
                for envelope in envelopes:
                    body = envelope.model_dump_json(exclude_defaults=True)
                    begun += 1
                    self._celery.send_task(keys.TASK_NAME, [body], producer=producer, priority=level, argsrepr="()")
        except (RedisUnavailable, KombuError) as error:
            self._disconnect()
            was_refused = begun > 0 and isinstance(error.__cause__, redis.ResponseError)  # else it may have arrived
            raise SendFailed(str(error), envelopes[begun - was_refused :]) from error

    def keep_images(self, digests: Set[str]) -> set[str]:
        with redis_errors():
            held: Any = self._client.hkeys(self._keys.images)
            if unwanted := set(held) - digests:
                self._client.hdel(self._keys.images, *unwanted)
            self._client.expire(self._keys.images, IMAGE_SECONDS)
        return set(held) - unwanted

    def put_image(self, digest: str, data_url: str) -> None:
        with redis_errors():
            self._client.hset(self._keys.images, digest, data_url)
            self._client.expire(self._keys.images, IMAGE_SECONDS)

    def receive(self, timeout: float) -> list[Batch]:
        with redis_errors():
            streams: Any = self._client.xread(
                {self._keys.stream: 0}, self._batches_to_read, int(timeout * 1000) or None
            )
        if entries := streams[0][1] if streams else []:
            fit = MAX_READ_BYTES * len(entries) // sum(len(fields["batch"]) for _, fields in entries)
            self._batches_to_read = max(1, min(fit, MAX_BATCHES, 4 * self._batches_to_read))
        self._received = [entry_id for entry_id, _ in entries]
        return [Batch.model_validate_json(fields["batch"]) for _, fields in entries]

    def settle(self, items: list[int]) -> None:
        with redis_errors(), self._client.pipeline(transaction=False) as pipeline:  # a full Redis refuses MULTI
            if self._received:
                pipeline.xdel(self._keys.stream, *self._received)
            if items:
                self._change_claims(pipeline, "release", items)
            self._received = []
            pipeline.execute()

    def correct(self, correction: Correction) -> LedgerState | None:
        ledger, prior, held, closed, workers = correction
        arguments = [ledger, f"{prior:.15f}", f"{held:.15f}", str(int(closed)), *workers]
        with redis_errors():
            fields: Any = self._client.eval(keys.lua("when_full", "correct"), 1, self._keys.ledger, *arguments)
        return LedgerState.parse(fields) if fields else None

    def set_budget(self, budget: float) -> float:
        with redis_errors():
            script, amount = keys.lua("when_full", "limit"), f"{budget:.15f}"
            limit: Any = self._client.eval(script, 1, self._keys.ledger, str(self._epoch), amount)
        if limit is None:
            raise RedisUnavailable("it has lost the ledger")
        return float(limit)

    def release(self, items: list[int]) -> None:
        with redis_errors():
            self._change_claims(self._client, "release", items)

    def note_store(self, is_failing: bool) -> None:
        """Results are safe in Redis, so the items that were sent go on."""

    def close(self, erase: bool) -> None:
        if erase:
            with suppress(RedisUnavailable), redis_errors():  # what is left expires by itself
                self._client.delete(*self._keys.all)
        self._disconnect()
        self._celery.close()
        self._client.close()

    def _change_claims(self, client: redis.Redis, script: str, arguments: Iterable[object]) -> None:
        """Does nothing once another driver has taken over. Workers then drop what this one sends."""
        names = [self._keys.ledger, self._keys.claims]
        client.eval(keys.lua("fence", script), len(names), *names, *map(str, (self._epoch, *arguments)))

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(RedisUnavailable), redis_errors():
                connection.release()


def erase_experiment(client: redis.Redis, key: str) -> None:
    """Frees what a deleted experiment has left. A text takes its stream's place, so workers drop what they hold."""
    names = keys.ExperimentKeys(key)
    with redis_errors():
        if client.delete(*names.all):
            client.eval(keys.lua("when_full", "erase"), 1, names.stream, keys.KEEP_SECONDS)
