"""Finds the URLs of the store and Redis."""

import os

from dotenv import load_dotenv


def load_env_file() -> None:
    """Reads `.env` in the working directory. What the environment already has wins."""
    load_dotenv(".env", encoding="utf-8-sig")


def db_url(given: str | None = None) -> str:
    return given or os.environ.get("EVALFLEET_DB") or "sqlite:///.evalfleet/evalfleet.db"


def redis_url(given: str | None = None) -> str | None:
    return given or os.environ.get("EVALFLEET_REDIS_URL") or None
