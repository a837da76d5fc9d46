"""Commands that carry whole experiments between stores."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated

import typer

from evalfleet.cli.common import Commands, Invocation, say

commands = Commands()


@commands.add("import")
def import_(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `export --format archive` wrote.")],
    new_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Store it under this id. Default: its own.")
    ] = None,
) -> None:
    """Store an archive's experiment or matrix, to read and to compare with. Nothing in it is run."""
    from evalfleet_collector.analysis.archives.importing import import_archive
    from evalfleet_collector.formatting import counted

    with cli.store() as store:
        result = import_archive(store, file, new_id)
    variants = "" if result.experiments == [result.id] else f", with {counted(len(result.added), 'variant')}"
    done = f"Imported {result.id}{variants}." if result.added else f"The store already holds {result.id}."
    if result.labels.added:
        done += f" Stored {counted(result.labels.added, 'new label')}."
    if result.labels.replaced:
        say(f"The archive's later choices replaced {counted(result.labels.replaced, 'stored label')}.", "warning")
    cli.print(result, f"{done} To see it: {cli.command('show', result.id)}")


def export_archive(cli: Invocation, id_or_name: str, output: Path | None) -> None:
    from evalfleet_collector.analysis.archives.writing import write_archive
    from evalfleet_collector.formatting import counted
    from evalfleet_collector.store.listing import members_of
    from evalfleet_shared.errors import Problem, Refused

    if output is None and sys.stdout.isatty():
        raise Refused(Problem("An archive is not text.", "Name a file, as in --output main.evalfleet."))
    with cli.store() as store:
        members, matrix = members_of(store, id_or_name)
        with _whole_or_not_at_all(output) as file:
            masked = write_archive(store, members, matrix, file)
    if masked:
        say(f"A key or password from the environment was masked in {counted(masked, 'text')}.", label="warning")
    for each in members:
        if each.status != "completed":
            say(f"{each.id} has only {each.done:,}/{each.total:,} items done, so it cannot be a baseline.", "warning")
        elif each.partial:
            say(f"{each.id} has only some of its dataset's examples.", label="warning")
        elif each.errored:
            say(f"{each.id} has {counted(each.errored, 'errored item')}, on which no drop can be seen.", "warning")
    if output:
        say(f"Wrote {output}")


@contextmanager
def _whole_or_not_at_all(output: Path | None) -> Iterator[IO[bytes]]:
    """Yields a temporary file, whose content goes to the output only if the block ends well."""
    from evalfleet_shared.errors import Problem, Refused

    try:
        if output is None or (output.exists() and not output.is_file()):  # a device or a pipe must not be replaced
            with tempfile.TemporaryFile() as spooled:
                yield spooled
                spooled.seek(0)
                _send(spooled, output)
            return
        target = output.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as folder:
            with (draft := Path(folder, "archive")).open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise Refused(Problem(f"cannot be written ({error.strerror}).", where=str(output or "The output"))) from None


def _send(content: IO[bytes], output: Path | None) -> None:
    from evalfleet_collector.present.console import output_to

    with output_to(output) as out:
        shutil.copyfileobj(content, out.buffer)
