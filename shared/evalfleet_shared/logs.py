"""Logs go to standard error: readable on a terminal, JSON elsewhere."""

import logging
import os
import sys
from contextlib import suppress
from typing import Any

import structlog

from evalfleet_shared.secrets import redact


class _Stderr:
    """Looks the stream up for each line, since the live progress display swaps it."""

    def msg(self, line: str) -> None:
        with suppress(BrokenPipeError):
            sys.stderr.write(redact(line) + "\n")

    debug = info = warning = error = critical = msg


_terminal = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, repr_native_str=True)
_json = structlog.processors.JSONRenderer(ensure_ascii=True)
_default_level = "warning"


def set_default_level(level: str) -> None:
    """Sets the level that applies without EVALFLEET_LOG_LEVEL. Long-lived processes log more than commands do."""
    global _default_level
    _default_level = level


def _filter(logger: Any, method: str, event: Any) -> Any:
    levels = logging.getLevelNamesMapping()
    wanted = os.environ.get("EVALFLEET_LOG_LEVEL", _default_level).upper()
    if levels.get(method.upper(), logging.ERROR) < levels.get(wanted, logging.INFO):
        raise structlog.DropEvent
    return event


def _render(logger: Any, method: str, event: Any) -> Any:
    return (_terminal if sys.stderr.isatty() else _json)(logger, method, event)


# Wrapped, not configured: structlog's global settings belong to the program that imports us.
log: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    _Stderr(),
    processors=[
        _filter,
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _render,
    ],
    wrapper_class=structlog.make_filtering_bound_logger(0),
    cache_logger_on_first_use=True,
)


class _ForwardingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.log(record.levelno, record.getMessage(), logger=record.name, exc_info=record.exc_info)


def adopt_library_logs() -> None:
    """Gives the warnings of Celery and other libraries our format and our redaction."""
    logging.basicConfig(handlers=[_ForwardingHandler()], level=logging.WARNING, force=True)
