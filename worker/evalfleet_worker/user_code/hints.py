"""Says what to do about the exceptions whose own messages do not."""

import re
from collections.abc import Iterable

_OTHER_LOOP = (
    "An async client, lock or queue is used on an event loop that it does not belong to. Make the function"
    " `async def` with no `asyncio.run` in it, and create the client there, not on import."
)
_NO_LOOP = (
    "This needs a running event loop, and there is none on import or in a plain `def`. Move it into an `async def`"
    " function."
)
_NESTED_LOOP = "An `async def` function already runs on an event loop. Use `await`, and do not start another loop."
_HINTS = {
    re.compile(
        "attached to a different loop|belongs to a different loop|bound to a different event loop|Event loop is closed"
        "|Timeout context manager should be used inside a task"
    ): _OTHER_LOOP,
    re.compile("no running event loop|There is no current event loop"): _NO_LOOP,
    re.compile("cannot be called from a running event loop|This event loop is already running"): _NESTED_LOOP,
}


def hint_for(chain: Iterable[BaseException]) -> str | None:
    """Takes an exception and those that led to it, since an SDK may report any of these as a connection error."""
    for error in chain:
        if isinstance(error, RuntimeError | ValueError) and error.args and isinstance(message := error.args[0], str):
            for pattern, hint in _HINTS.items():
                if pattern.search(message):
                    return hint
    return None
