"""The URLs of the store and the fleet, for a call from Python."""

from dataclasses import dataclass
from typing import Self

from evalfleet_collector.store.database import Database
from evalfleet_shared import settings


@dataclass(frozen=True, repr=False)  # the URLs may hold passwords
class Connections:
    db_url: str
    redis_url: str | None

    @classmethod
    def of(cls, client: object = None, db_url: str | None = None, redis_url: str | None = None) -> Self:
        """The arguments win over the client's URLs, and those over the environment and `.env`."""
        settings.load_env_file()
        if isinstance(own := getattr(client, "_connections", None), Connections):
            return cls(db_url or own.db_url, redis_url or own.redis_url)
        return cls(settings.db_url(db_url), settings.redis_url(redis_url))

    def store(self) -> Database:
        return Database(self.db_url)
