"""Removes from Redis what an experiment that was stopped, and then deleted, has left there."""

from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Refused
from evalfleet_shared.fleet.backend import RedisUnavailable
from evalfleet_shared.fleet.connection import client_for
from evalfleet_shared.fleet.redis_driver import erase_experiment
from evalfleet_shared.logs import log


def free_redis(url: str, experiment: Experiment) -> None:
    """A failure is only logged, since the experiment is gone and its keys expire."""
    if experiment.status == "completed":
        return
    try:
        with client_for(url) as client:
            erase_experiment(client, experiment.key)
    except (RedisUnavailable, Refused) as error:
        log.warning("any results that it left in Redis stay until they expire", cause=str(error))
