"""The command that runs evalfleet as a service."""

from pathlib import Path
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.options import open_store

commands = typer.Typer()


@commands.command()
def serve(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE ...]", help="Experiment files whose schedules to run.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs EVALFLEET_TOKEN.")] = "127.0.0.1",
    overrides: options.Overrides = None,
    db: options.Db = None,
    redis: options.Redis = None,
) -> None:
    """Drive detached and scheduled experiments, and serve the web pages, the JSON API and metrics."""
    from evalfleet.runs.notifications import SITE_VARIABLE, public_url
    from evalfleet.runs.runner import Runner
    from evalfleet.runs.webhook import is_web_address
    from evalfleet.server import app
    from evalfleet.server.scheduled_file import scheduled_files
    from evalfleet.server.service import Service
    from evalfleet_collector.web.access import token_for
    from evalfleet_shared import logs, settings
    from evalfleet_shared.errors import Problem, Refused

    token, redis_url, site = token_for(host), settings.redis_url(redis), public_url()
    if site and not is_web_address(site):
        raise Refused(Problem(f"{SITE_VARIABLE} is not a URL.", "Write it as https://evals.example.com."))
    scheduled = scheduled_files(files or [], overrides or (), embedded=not redis_url)
    with app.listen(host, port) as listener, open_store(db) as store:
        Runner(store, redis_url).check_redis()
        logs.set_default_level("info")
        logs.adopt_library_logs()
        service = Service(store, redis_url, scheduled, site or app.address_of(listener))
        app.serve(app.web_app(store, redis_url, token, service), listener, service)
