"""Lists what differs between two experiments besides their scores, with the lines that differ in a long text."""

import difflib
from collections.abc import Iterator
from itertools import islice

from evalfleet_collector.analysis.comparison.config_diff import SetupChange, setup_changes
from evalfleet_collector.analysis.comparison.pairing import Pairing
from evalfleet_collector.analysis.summary.explanation import Change
from evalfleet_collector.formatting import threshold
from evalfleet_shared.json_values import shorten
from evalfleet_shared.secrets import redact
from evalfleet_shared.spec.plan import Plan, Provenance

_MAX_VALUE_LENGTH, _MAX_LINES, _LEAD_IN = 300, 20, 40
_MAX_COMPARED_LINES = 2000  # the time of a diff can grow with their square
_ORDER = ("code", "target", "judge", "evaluator", "contexts", "repetitions", "dataset")


def changes_of(pairing: Pairing) -> list[Change]:
    plans = pairing.base.plan, pairing.candidate.plan
    found = sorted(setup_changes(pairing), key=lambda change: _ORDER.index(change.part))
    changes = [_described(change, *plans) for change in found]
    changes = [each for each in changes if not (each.what.endswith(".threshold") and each.base == each.candidate)]
    before, after = (plan.provenance or Provenance() for plan in plans)
    if (before.dirty or after.dirty) and before != after:
        states = {True: "uncommitted changes", False: "clean", None: None}
        tree = Change(what="working tree", base=states[before.dirty], candidate=states[after.dirty])
        changes.insert(sum(change.part == "code" for change in found), tree)
    return changes


def _described(change: SetupChange, base: Plan, candidate: Plan) -> Change:
    old, new = _whole_text(change, base) or change.base, _whole_text(change, candidate) or change.candidate
    old, new = old and redact(old), new and redact(new)
    described = Change(
        what=change.what,
        base=old and shorten(old, _MAX_VALUE_LENGTH),
        candidate=new and shorten(new, _MAX_VALUE_LENGTH),
    )
    if old and new and any("\n" in text.strip() or len(text) > 2 * _LEAD_IN for text in (old, new)):
        lines = list(islice(_diff(old, new), _MAX_LINES + 1))
        described.diff = [*lines[:_MAX_LINES], "…"] if len(lines) > _MAX_LINES else lines
    return described


def _whole_text(change: SetupChange, plan: Plan) -> str | None:
    """A comparison cuts a long text short, perhaps before the place where it changed, and lacks a default."""
    value: object = None
    if change.part == "evaluator":
        step = next(step for step in plan.steps if step.key == change.step)
        name = change.what.removeprefix(f"{step.key}.")
        value = step.options.get(name)
        if name == "threshold" and step.metrics and step.metrics[0].threshold is not None:
            return threshold(step.metrics[0].threshold)
    elif change.what in ("target.prompt", "target.system", "user.instructions"):
        section, name = change.what.split(".")
        value = getattr(getattr(plan.spec, section), name, None)
    return value if isinstance(value, str) else None


def _diff(old: str, new: str) -> Iterator[str]:
    before, after = old.splitlines(), new.splitlines()
    skipped = _common_start(before, after)
    before, after = (lines[skipped : skipped + _MAX_COMPARED_LINES] for lines in (before, after))
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            removed, added = before[start:end], after[new_start:new_end]
            if removed and added and (cut := _common_start(removed[0], added[0]) - _LEAD_IN) > 0:
                removed[0], added[0] = f"…{removed[0][cut:]}", f"…{added[0][cut:]}"
            for sign, lines in (("-", removed), ("+", added)):
                yield from (sign + shorten(line, _MAX_VALUE_LENGTH) for line in lines)


def _common_start(one: str | list[str], other: str | list[str]) -> int:
    unequal = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))
