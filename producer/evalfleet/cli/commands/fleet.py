"""Commands that make up a fleet, serve it, or look at one."""

from pathlib import Path
from typing import Annotated

import typer

from evalfleet.cli import options
from evalfleet.cli.common import Commands, Invocation

commands = Commands()


@commands.command()
def worker(
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="Items in flight.")] = 100,
    code: Annotated[
        list[Path],
        typer.Option(metavar="DIR", exists=True, file_okay=False, help="Where users' functions are. Repeatable."),
    ] = [Path()],  # noqa: B006 (it is only read)
    packages: Annotated[
        list[str] | None,
        typer.Option("--package", metavar="NAME", help="An installed package that may be called. Repeatable."),
    ] = None,
    grace: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="For the calls in flight, after SIGTERM.")
    ] = 25,
    health_port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="Answer /healthz on 127.0.0.1.")
    ] = None,
    redis: options.Redis = None,
    db: Annotated[str | None, typer.Option("--db", hidden=True)] = None,  # accepted everywhere; workers never use it
) -> None:
    """Run a Celery worker."""
    from evalfleet_shared import logs, settings
    from evalfleet_shared.errors import Problem, Refused
    from evalfleet_shared.fleet.connection import connect
    from evalfleet_worker.health import health_check
    from evalfleet_worker.runtime.celery_worker import Worker
    from evalfleet_worker.user_code import AllowList

    allowed = AllowList(tuple(packages or ()))
    allowed.check()
    if not (url := settings.redis_url(redis)):
        raise Refused(
            Problem("A worker needs a Redis.", "Give --redis redis://localhost:6379, or set EVALFLEET_REDIS_URL.")
        )
    connect(url).close()
    logs.set_default_level("info")
    logs.adopt_library_logs()
    process = Worker(url, concurrency, code, allowed, grace)
    with health_check(process.health_problem, health_port):
        raise typer.Exit(process.run())


@commands.add()
def status(
    cli: Invocation,
    experiment_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this experiment.")] = None,
) -> None:
    """Show what is running, and what limits it."""
    from evalfleet_collector.analysis.status import fleet_status
    from evalfleet_collector.present.documents.status import status_document
    from evalfleet_shared.errors import Refused
    from evalfleet_shared.fleet.backend import RedisUnavailable

    view, failure = None, None
    if url := cli.redis_url:
        from evalfleet_shared.fleet.connection import connect, observe

        try:
            with connect(url) as client:
                view = observe(client)
        except (Refused, RedisUnavailable) as error:
            failure = error  # what the store knows is shown first
    with cli.store() as store:
        result = fleet_status(store, view, experiment_id)
    result.redis_error = str(failure) if failure else None
    cli.print(result, status_document(result, brief=True))
    if failure:
        raise failure


@commands.command()
def simulate(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 picks a free one.")] = 8900,
    latency: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Of each call.")] = 0.2,
    jitter: Annotated[float, typer.Option(metavar="SHARE", min=0, max=1, help="By which the latency varies.")] = 0,
    rpm: Annotated[int | None, typer.Option(min=1, help="Requests a minute, for each model.")] = None,
    tpm: Annotated[int | None, typer.Option(min=1, help="Tokens a minute, for each model.")] = None,
    faults: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=1, help="Of calls that get a transient error.")
    ] = 0,
    silent: Annotated[bool, typer.Option("--silent", help="Send no rate-limit headers.")] = False,
    seed: Annotated[int, typer.Option(help="For the jitter, the faults and the reasoning.")] = 0,
    dialect: Annotated[
        str, typer.Option(metavar="NAME", help="Whose usage, limits and errors to imitate, such as gemini.")
    ] = "openai",
    reasoning_tokens: Annotated[
        int, typer.Option(metavar="N", min=0, help="Hidden, and billed: about this many for each reply.")
    ] = 0,
    api_key: Annotated[str | None, typer.Option(metavar="KEY", help="Refuse every other key.")] = None,
) -> None:
    """Serve a simulated OpenAI-compatible provider, for rehearsals and load tests."""
    from evalfleet.simulator.server import Behaviour, serve

    serve(port, Behaviour(latency, jitter, rpm, tpm, faults, silent, seed, dialect, reasoning_tokens, api_key))


@commands.add(json=False)
def serve(
    cli: Invocation,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE ...]", help="Experiment files whose schedules to run.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs EVALFLEET_TOKEN.")] = "127.0.0.1",
    overrides: options.Overrides = None,
) -> None:
    """Drive detached and scheduled experiments, and serve the web pages, the JSON API and metrics."""
    from evalfleet.server import app

    app.serve(files or [], overrides or (), host, port, cli.db, cli.redis)
