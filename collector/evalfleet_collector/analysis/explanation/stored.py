"""Explains an experiment from what the store holds, and keeps the explanation that goes with its verdict."""

import json
from dataclasses import replace

from evalfleet_collector.analysis import baselines
from evalfleet_collector.analysis.explanation.explain import explain
from evalfleet_collector.analysis.summary.explanation import Explanation
from evalfleet_collector.analysis.summary.models import GateResult, Summary
from evalfleet_collector.store import experiments, rejudgings
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_shared.errors import Refused


def explain_afresh(db: Database, base: Experiment, candidate: Experiment) -> Explanation:
    """Uses whatever of the baseline's answers has been judged again for the candidate. Raises Refused."""
    return explain(db, base, candidate, rejudgings.of(db, candidate, base))


def explanation_of(db: Database, base: Experiment, candidate: Experiment) -> Explanation:
    """An archive carries no re-judged answers, so only its stored explanation has their evidence. Raises Refused."""
    stored = json.loads(candidate.summary or "{}").get("explanation") if candidate.imported else None
    if stored and stored["baseline"] == base.id:
        return Explanation.model_validate(stored)
    return explain_afresh(db, base, candidate)


def explanation_if_any(db: Database, base: Experiment | None, candidate: Experiment) -> Explanation | None:
    """Returns None where there can be none. Scores that defeat the arithmetic must not cost a report or a verdict."""
    try:
        return explanation_of(db, base, candidate) if base else None
    except Refused:
        return None
    except (ArithmeticError, ValueError):
        from evalfleet_shared.logs import log  # structlog is slow to import

        log.exception("could not explain the change")
        return None


def explain_verdict(
    db: Database, experiment: Experiment, summary: Summary, gate: GateResult, choice: str | None
) -> Explanation | None:
    """Explains a verdict that does not pass, which may be by other rules or against another baseline than its own."""
    if gate.verdict == "pass" or experiment.status != "completed":
        return None
    if choice is None and gate == summary.gate and summary.explanation:
        return summary.explanation
    base = baselines.baseline_of(db, experiment) if choice is None else baselines.chosen(db, experiment, choice)
    judged = summary.model_copy(update={"gate": gate})
    return explanation_if_any(db, base, replace(experiment, summary=judged.model_dump_json()))


def keep(db: Database, base: Experiment, candidate: Experiment, explanation: Explanation) -> None:
    """Replaces the explanation that is stored with the verdict, if there is one and it is against this baseline."""
    summary = json.loads(candidate.summary or "{}")
    if summary.get("explanation") and base.pk == candidate.baseline_pk:
        revised = summary | {"explanation": explanation.model_dump(mode="json")}
        experiments.revise_summary(db, candidate, json.dumps(revised, ensure_ascii=False))
