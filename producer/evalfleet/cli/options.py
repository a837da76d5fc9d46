"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[Path, typer.Argument(metavar="FILE", help="The experiment file.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="An experiment's id, or a name for its latest.")]
Db = Annotated[
    str | None,
    typer.Option(
        "--db", metavar="URL", help="The store. Default: EVALFLEET_DB, else sqlite:///.evalfleet/evalfleet.db."
    ),
]
Redis = Annotated[
    str | None, typer.Option("--redis", metavar="URL", help="The fleet's Redis. Default: EVALFLEET_REDIS_URL.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="PATH", help="Default: standard output.")]
NewId = Annotated[str | None, typer.Option("--id", metavar="ID", help="The new experiment's id.")]
Limit = Annotated[int | None, typer.Option("--limit", metavar="N", min=1, help="Only the first N examples.")]
Sample = Annotated[int | None, typer.Option("--sample", metavar="N", min=1, help="Only N examples, drawn at random.")]
Seed = Annotated[int | None, typer.Option("--seed", metavar="S", help="Draws another sample. Default: 0.")]
Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="COLUMN=VALUE", help="Only the examples that have this value. Repeatable."),
]
OnlyFailed = Annotated[
    str | None, typer.Option("--only-failed", metavar="ID", help="Only the examples that failed or errored in ID.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=YAML", help="Override a key of the file. Repeatable.")
]
NoReuse = Annotated[bool, typer.Option("--no-reuse", help="Ask the judges again, even where nothing has changed.")]
ReuseAnswers = Annotated[bool, typer.Option("--reuse-answers", help="Reuse stored answers to the same requests.")]


def check_budget(budget: float | None) -> None:
    if budget is not None and not 0 < budget < float("inf"):
        raise typer.BadParameter("it must be above 0.", param_hint="--budget")
