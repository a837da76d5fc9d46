"""The judging that `compare --judge` adds to a comparison."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from evalfleet.cli import foreground
from evalfleet.plans.pairwise import judge_entry, start_pairwise
from evalfleet.runs.runner import check_redis
from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared import settings


def judge_in_foreground(
    db: Database,
    base: Experiment,
    candidate: Experiment,
    judge: str,
    criteria: str | None,
    budget: float | None,
    flags: foreground.Flags,
) -> Summary:
    """Writes only to standard error."""
    sides, redis_url = [base, candidate], settings.redis_url(flags.redis)
    check_redis(redis_url)
    keys = {"evaluators": [judge_entry(sides, judge, criteria)], "judge": judge, "budget": budget}
    with redirect_stdout(sys.stderr):
        lease = start_pairwise(db, sides, keys, Path(candidate.plan.code_dir), embedded=not redis_url)
    summary = foreground.drive_in_foreground(lease, flags)
    foreground.say_what_is_left(summary, flags)
    return summary
