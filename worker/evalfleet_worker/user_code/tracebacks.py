"""Reads an exception of the user's code: its traceback, the frame that is the user's own, and a hint."""

import re
import subprocess
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from traceback import FrameSummary

from evalfleet_shared.json_values import encodable, shorten
from evalfleet_shared.records.frames import Frame
from evalfleet_worker.errors import Trace, error_message, redact_code
from evalfleet_worker.user_code.hints import hint_for
from evalfleet_worker.user_code.libraries import is_installed

MAX_TRACEBACK_LENGTH = 16_000
_MAX_SOURCE_LENGTH = 160
_MAX_CHAIN = 50
_OUR_PACKAGES = ("evalfleet", "evalfleet_worker", "evalfleet_collector", "evalfleet_shared")
_PRINTED_FRAME = re.compile(r'^  File "(.+)", line (\d{1,9}), in (.+)(?:\n    (.*))?', re.MULTILINE)
_TYPED_IN = ("<stdin>", "<ipython-input", "<python-input")  # other such names are of generated or frozen code


def trace_of(error: BaseException, folders: Sequence[Path] = (), functions: Iterable[str] = ()) -> Trace:
    """`folders` hold the user's code. The package of any "module:name" in `functions` is theirs, even if installed."""
    packages = {re.split("[.:]", path)[0] for path in functions}
    stacks = (stack for each in _chain(error) for stack in _stacks(each))
    own = next((frame for stack in stacks for frame in reversed(stack) if _is_users(frame.filename, packages)), None)
    return Trace(_text(error), None if own is None else _frame(own, folders), hint_for(_chain(error)))


def described(error: BaseException, folders: Sequence[Path] = (), functions: Iterable[str] = ()) -> str:
    """Returns the exception, the user's frame and any hint as sentences, for where no item stores them."""
    trace = trace_of(error, folders, functions)
    place = f", at {trace.frame}" if trace.frame else ""
    return f"{error_message(error)}{place}. {trace.hint or ''}".strip()


def _chain(error: BaseException) -> list[BaseException]:
    """Returns the exception, and then those that it groups or that led to it."""
    chain = [error]
    for each in chain:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (*members, each.__cause__, each.__context__):
            if other is not None and len(chain) < _MAX_CHAIN and not any(other is seen for seen in chain):
                chain.append(other)
    return chain


def _stacks(error: BaseException) -> Iterator[Sequence[FrameSummary]]:
    """Yields the stacks of one exception. One that is nearer to the fault than its own comes first."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        yield [FrameSummary(error.filename, error.lineno, "<module>", line=error.text or "")]
    if isinstance(error, BaseExceptionGroup):
        yield from _stacks(error.exceptions[0])
    # The standard library's pools of processes attach the child's traceback as text.
    is_remote = type(error.__cause__).__name__.endswith("RemoteTraceback")
    printed = _PRINTED_FRAME.findall(str(error.__cause__) if is_remote else _child_stderr(error))
    yield [FrameSummary(file, int(line), function, line=source) for file, line, function, source in printed]
    yield traceback.StackSummary.extract(traceback.walk_tb(error.__traceback__), lookup_lines=False)


def _child_stderr(error: BaseException) -> str:
    stderr = error.stderr if isinstance(error, subprocess.CalledProcessError) else None
    return stderr.decode(errors="replace") if isinstance(stderr, bytes) else str(stderr or "")


def _is_ours(file: str) -> bool:
    folders = (folder for name in _OUR_PACKAGES for folder in getattr(sys.modules.get(name), "__path__", ()))
    return any(Path(file).is_relative_to(folder) for folder in folders)


def _is_users(file: str, packages: set[str]) -> bool:
    if file.startswith("<"):
        return file.startswith(_TYPED_IN)
    path = Path(file)
    if path.suffix == ".pyx" or _is_ours(file):  # a compiled library's frames name files that are not installed
        return False
    if not is_installed(path):
        return True
    library = min((folder for folder in (path, *path.parents) if is_installed(folder)), key=lambda p: len(p.parts))
    return not packages.isdisjoint(path.with_suffix("").parts[len(library.parts) - 1 :])


def _frame(summary: FrameSummary, folders: Sequence[Path]) -> Frame:
    file = Path(summary.filename)
    with suppress(OSError):  # the working directory has been deleted
        folders = [*folders, Path.cwd()]
    relative = next((file.relative_to(folder) for folder in folders if file.is_relative_to(folder)), file)
    source = shorten(_safe(summary.line or "").strip(), _MAX_SOURCE_LENGTH)
    return Frame(file=_safe(str(relative)), line=summary.lineno or 0, function=_safe(summary.name), source=source)


def _text(error: BaseException) -> str:
    """Starts at the function that was called. A text that is too long loses its middle."""
    report = traceback.TracebackException.from_exception(error)
    while len(report.stack) > 1 and _is_ours(report.stack[0].filename):
        del report.stack[0]
    stderr = _child_stderr(error)
    text = _safe("".join(report.format()) + (f"\nThe process wrote:\n{stderr}" if stderr else ""))
    if len(text) <= MAX_TRACEBACK_LENGTH:
        return text
    half = MAX_TRACEBACK_LENGTH // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out]\n{text[-half:]}"


def _safe(text: str) -> str:
    return redact_code(encodable(text))
