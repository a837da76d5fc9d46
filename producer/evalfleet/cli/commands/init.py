"""The command for a first experiment."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from evalfleet.cli import options

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = Path(),
    db: options.Db = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Write a starter experiment that runs with no key. Nothing is overwritten."""
    from evalfleet.starter import scaffold
    from evalfleet_collector.present import console

    written = scaffold.write_starter(folder)
    experiment = str(folder / scaffold.EXPERIMENT)
    if as_json:
        console.print_json({"experiment": experiment, "written": [str(path) for path in written]})
        return
    purposes = {
        scaffold.EXPERIMENT: "what to run, and how to score it",
        scaffold.DATASET: "the questions, and the right answers",
        scaffold.APPLICATION: "the application under test",
        scaffold.SCHEMA: "lets an editor complete and check the keys",
    }
    width = max(len(str(path)) for path in written)
    lines = [
        "Wrote:",
        *(f"  {path!s:{width}}  {purposes[path.name]}" for path in written),
        "\nRun it, with no key:",
        f"  evalfleet run {shlex.quote(experiment)}",
        "\nSee which answers were wrong:",
        "  evalfleet report starter --output report.html",
        f"\nThen put your own rows in {scaffold.DATASET}. Comments in {scaffold.EXPERIMENT} show how to use a model.",
    ]
    console.console().print(console.text("\n".join(lines)), soft_wrap=True)
