"""From the arguments of `evaluate` to a running job."""

import asyncio
import atexit
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from evalfleet.api.job import Job
from evalfleet.api.live import LiveCode
from evalfleet.api.places import Places
from evalfleet.api.request import Request, check_keywords, id_of, request_of
from evalfleet.api.summarizing import SummaryEvaluators
from evalfleet.plans import prepare, rescore
from evalfleet.plans.builder import PlanBuilder
from evalfleet.runs.leases import store_and_lease
from evalfleet.runs.runner import check_redis, reopen
from evalfleet_collector.store import experiments
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.leases import Lease
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.spec.plan import Plan


@cache
def _passing_store() -> str:
    """For `upload_results=False`. It ends with the process."""
    folder = tempfile.mkdtemp(prefix="evalfleet-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return f"sqlite:///{folder}/evalfleet.db"


def launch(
    target: Any,
    data: Any,
    evaluators: Any,
    summary_evaluators: Any,
    options: Mapping[str, Any],
    loop: asyncio.AbstractEventLoop | None = None,
) -> tuple[Database, Experiment, Job | None]:
    """The job is not yet started, and is None where nothing is left to do. Raises Refused."""
    check_keywords(options)
    places = Places.of(options.get("client"), options.get("db_url"), options.get("redis_url"))
    live, summarizers = LiveCode(on_fleet=bool(places.redis_url)), SummaryEvaluators(summary_evaluators)
    check_redis(places.redis_url)
    with ExitStack() as stack:
        db = stack.enter_context(places.store())
        request = request_of(db, target, data, evaluators, options, live)
        if not options.get("upload_results", True):
            if request.parent:
                raise Refused("A re-scored experiment is stored beside its parent, so upload_results must be True.")
            if request.spec.dataset.name:
                request.rows = prepare.rows_of(db, request.spec, Path.cwd())
            db = stack.enter_context(Database(_passing_store()))
        if options.get("resume"):
            experiment = experiments.find(db, id_of(options["resume"]))
            _check_sameness(request, experiment)
            retry_errors = bool(options.get("retry_errors"))
            if experiment.status == "completed" and not (retry_errors and experiment.errored):
                return db, experiment, None
            lease = reopen(db, experiment, places.redis_url, retry_errors, request.spec.budget, live.functions)
        else:
            lease = _begin(db, request, options, live, embedded=not places.redis_url)
    return db, lease.experiment, Job(lease, places.redis_url, live.functions, loop, summarizers)


def _begin(db: Database, request: Request, options: Mapping[str, Any], live: LiveCode, embedded: bool) -> Lease:
    spec, folder = request.spec, Path.cwd()
    parent = experiments.find(db, request.parent) if request.parent else None
    if parent is None:
        preparation = prepare.prepare(
            db, spec, folder, embedded=embedded, rows=request.rows, limit=options.get("limit"), live=live.functions
        )
    else:
        spec.name = options.get("experiment_prefix") or options.get("name") or parent.name
        preparation = rescore.prepare_rescore(db, parent, spec, folder, embedded=embedded, live=live.functions)
    with preparation as prepared:
        plan = prepared.plan
        plan.reuse_judgements = bool(options.get("reuse", True))
        plan.reuse_answers = bool(options.get("reuse_answers"))
        if live.code_dir and live.functions.keys() >= set(plan.functions):
            plan.code_dir = str(live.code_dir)
        return store_and_lease(db, prepared, options.get("id"), parent=parent.id if parent else None)


def _check_sameness(request: Request, experiment: Experiment) -> None:
    """A resume runs the stored plan on the stored rows, so a call that asks for something else is a mistake."""
    draft = PlanBuilder(request.spec, Path.cwd())
    if draft.problems:
        raise Refused(*draft.problems)
    asked, stored = draft.plan(), experiment.plan
    same_target = asked.spec.target == stored.spec.target if request.parent is None else experiment.parent
    if not same_target or not _within(_steps(asked), _steps(stored)):
        what = f"{experiment.id} has {'other evaluators' if same_target else 'another target'} than this call."
        raise Refused(Problem(what, "Repeat the call that began it, or leave out resume= to begin afresh."))


def _steps(plan: Plan) -> dict[str, object]:
    return {"names": [step.evaluator for step in plan.steps], "options": {s.key: s.options for s in plan.steps}}


def _within(asked: object, stored: object) -> bool:
    """The stored options also hold those that were settled by the dataset."""
    if isinstance(asked, dict) and isinstance(stored, dict):
        return all(key in stored and _within(value, stored[key]) for key, value in asked.items())
    return asked == stored
