"""The `evalfleet` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
from contextlib import suppress
from typing import Annotated

import typer

from evalfleet.cli.commands import analysis, archive, calibrate, comparison, explain, export, fleet, label, rows, run
from evalfleet.cli.common import say
from evalfleet.cli.suggestions import SuggestingGroup

app = typer.Typer(
    help="LLM evaluations that use the whole quota, lose nothing and end in an honest verdict.",
    epilog="Exit codes: 0 finished and passed; 1 the gate failed; 2 refused before any paid call; 3 no verdict.",
    cls=SuggestingGroup,
    suggest_commands=False,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for group in (run, rows, analysis, comparison, explain, label, calibrate, export, archive, fleet):
    app.add_typer(group.commands)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"evalfleet {version('evalfleet')}")
        raise typer.Exit


@app.callback()
def _prepare(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    from evalfleet_shared.settings import load_env_file

    load_env_file()
    gc.set_threshold(20_000)  # at the default of 700, the objects of calls in flight are scanned over and over
    with suppress(ImportError, ValueError, OSError):  # each call in flight takes a socket, and macOS allows 256
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except Exception as error:
        import traceback

        from evalfleet_shared.errors import EvalfleetError, Refused
        from evalfleet_shared.secrets import redact

        # Never 1, which would read as a failed gate.
        lines = map(str, error.problems) if isinstance(error, Refused) else [str(error)]
        for line in lines if isinstance(error, EvalfleetError) else [traceback.format_exc()]:
            say(redact(line), label="error")
        sys.exit(2 if isinstance(error, Refused) else 3)
