"""What a Redis server must be and must allow. It is checked at connection, and the check changes nothing."""

import ssl
from contextlib import suppress
from typing import Any

import redis
from redis.exceptions import BusyLoadingError, NoPermissionError, ReadOnlyError

from evalfleet_shared.errors import Problem
from evalfleet_shared.fleet import keys

KEY_PATTERNS = ("evalfleet:*", "_kombu.*")

_NAMES = keys.ExperimentKeys("0")
_KEY = _NAMES.stream
_KEYS = (
    *(*_NAMES.all, *keys.QUEUE_LEVELS.values(), keys.WORKERS, keys.DEMANDS, keys.UNFINISHED, f"{keys.QUOTA_PREFIX}0"),
    *(f"_kombu.binding.{keys.QUEUE}", f"_kombu.binding_permanent.{keys.QUEUE}"),
)
# Every command that we, our scripts or Celery send, with enough arguments for Redis to queue it.
COMMANDS: dict[str, tuple[object, ...]] = {
    "eval": ("", 0),
    "evalsha": ("", 0),
    "script|load": ("",),
    "scan": (0,),
    "time": (),
    "xadd": (_KEY, "*", 0, 0),
    "xread": ("STREAMS", _KEY, 0),
    **dict.fromkeys(("del", "exists", "get", "hgetall", "llen", "xlen"), (_KEY,)),
    **dict.fromkeys(("brpop", "expire", "hdel", "hexists", "hget", "hmget"), (_KEY, 1)),
    **dict.fromkeys(("lpush", "rpush", "sadd", "set", "xdel"), (_KEY, 1)),
    **dict.fromkeys(("hincrby", "hincrbyfloat", "hset", "hsetnx", "ltrim"), (_KEY, 0, 0)),
}
_SCRIPTING = {"eval", "evalsha", "script|load"}
_CLUSTER = Problem("it is a Redis Cluster, which Celery cannot use", "Use a server with cluster mode off.")
_USE_THE_PRIMARY = "Give the address of the primary."


def unmet_requirement(client: redis.Redis) -> Problem | None:
    """Returns why a server that answers cannot be used. Raises RedisError or OSError."""
    server: Any = client.execute_command("HELLO", 3)  # type: ignore[no-untyped-call]  # unlike INFO, no ACL denies it
    if server.get("mode") == "cluster":
        return _CLUSTER
    if server.get("mode") == "sentinel":
        return Problem("it is a Sentinel", f"{_USE_THE_PRIMARY} `SENTINEL MASTERS` shows it.")
    commands = [(*name.split("|"), *arguments) for name, arguments in COMMANDS.items()]
    errors = _rehearse(client, [*commands, *(("evalsha", "", 1, key) for key in _KEYS)])
    by_command = dict(zip(COMMANDS, errors, strict=False))
    if any(isinstance(error, ReadOnlyError) for error in errors):
        return Problem("it is a read-only replica", _USE_THE_PRIMARY)
    if missing := [name for name, error in by_command.items() if "unknown command" in str(error)]:
        return Problem(f"it has no {_listed(missing)}", "Remove `rename-command` for each, or use another server.")
    denied = [name for name, error in by_command.items() if isinstance(error, NoPermissionError)]
    if denied := [name for name in denied if "permissions to access" not in str(by_command[name])]:  # that is a key
        grants = " ".join(f"+{name}" for name in denied)
        return Problem(f"its ACL denies this user {_listed(denied)}", f"Allow it: ACL SETUSER NAME {grants}")
    if any(isinstance(error, NoPermissionError) for error in errors):
        grants = " ".join(f"~{pattern}" for pattern in KEY_PATTERNS)
        what = "its ACL denies this user keys that evalfleet or Celery writes"
        return Problem(what, f"Allow them: ACL SETUSER NAME {grants}")
    return None


def explain(error: Exception, uses_tls: bool) -> Problem:
    """Returns the cause and the fix of an error that was raised while connecting."""
    cause = str(error).rstrip(".")
    if "unknown command" in cause and "hello" in cause.lower():  # the rest of that message may echo the password
        return Problem("it is older than Redis 6, or a proxy without HELLO", "Use Redis 6.2 or later.")
    if "cluster mode" in cause:  # where the URL selects a database
        return _CLUSTER
    if isinstance(error, BusyLoadingError):
        return Problem("it is still loading its data", "Try again in a moment.")
    if isinstance(error, NoPermissionError) or "NOPERM" in cause:
        return Problem(f"its ACL denies a command: {cause}", "Allow it: ACL SETUSER NAME +ping +select +multi +exec")
    if isinstance(error, redis.AuthenticationError):
        return Problem(cause, "Give the password in the URL: redis://:PASSWORD@host:6379.")
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return Problem(cause, "Use the host name in its certificate, and give a private authority in ?ssl_ca_certs=.")
    if isinstance(error.__context__, ssl.SSLError) or (uses_tls and isinstance(error, redis.TimeoutError)):
        return Problem(cause, "Check the URL's ssl_ options, and that the server uses TLS on that port.")
    if isinstance(error, redis.ResponseError) or "max number of clients" in cause:
        return Problem(cause)
    return Problem(cause, "Start one with `redis-server`, or correct --redis (EVALFLEET_REDIS_URL).")


def eviction_policy(client: redis.Redis) -> str | None:
    """Returns the policy, if it is known to drop keys. The volatile ones do too, since most of ours have an expiry."""
    with suppress(redis.ResponseError):  # INFO is often denied
        memory: Any = client.info("memory")
        if memory.get("maxmemory") != 0 and (policy := memory.get("maxmemory_policy", "noeviction")) != "noeviction":
            return str(policy)
    return None


def _listed(commands: list[str]) -> str:
    names = ", ".join(name.replace("|", " ").upper() for name in commands)
    return f"scripting ({names})" if _SCRIPTING.issuperset(commands) else names


def _rehearse(client: redis.Redis, commands: list[tuple[object, ...]]) -> list[redis.ResponseError | None]:
    """Queues the commands in a transaction that is never run. Redis refuses there what it would refuse to run."""
    connection: Any = client.connection_pool.get_connection()
    errors: list[redis.ResponseError | None] = []
    try:
        for command in ("MULTI", "EXEC", "MULTI"):  # if one fails, nothing more is sent, since it would be run
            connection.send_command(command)
            connection.read_response()
        connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        for _ in commands:
            try:
                connection.read_response()
                errors.append(None)
            except redis.ResponseError as error:
                errors.append(error)
    finally:
        connection.disconnect()
        client.connection_pool.release(connection)
    return errors
