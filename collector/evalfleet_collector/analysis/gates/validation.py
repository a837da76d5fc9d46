"""Refuses a gate that could never be judged, before anything is paid for."""

import difflib
from collections.abc import Iterator, Mapping, Sequence

from evalfleet_collector.analysis.summary.values import is_open
from evalfleet_shared.errors import Problem, suggest
from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.spec.experiment import GateRule
from evalfleet_shared.spec.plan import Plan


def gate_problems(plan: Plan) -> list[Problem]:
    """A user's function may give any key, so only a key that looks like a typo is then refused."""
    return rule_problems(plan.spec.gate, plan.metrics, any(is_open(step) for step in plan.steps))


def rule_problems(rules: Sequence[GateRule], metrics: Mapping[str, MetricInfo], open_keys: bool) -> list[Problem]:
    problems = []
    for index, rule in enumerate(rules):
        info = metrics.get(rule.metric)
        if info is None and (not open_keys or _looks_like_a_typo(rule.metric, metrics)):
            fix = suggest(rule.metric, metrics) or "Add an evaluator that gives it."
            if open_keys:
                fix += " If a function gives it, name it under that function's `metrics`."
            problems.append(Problem(f"no evaluator gives {rule.metric!r}.", fix, key=("gate", index, "metric")))
        else:
            errors = _rule_errors(rule, info or MetricInfo(key=rule.metric, kind="unknown"))
            problems += [Problem(what, fix, key=("gate", index, key)) for key, what, fix in errors]
    return problems


def _looks_like_a_typo(key: str, metrics: Mapping[str, MetricInfo]) -> bool:
    """A typo nearly matches a known key, but neither extends it, as `bleu2` does, nor is part of a function's name."""
    unrelated = [
        name for name, info in metrics.items() if name not in key and not (info.kind == "unknown" and key in name)
    ]
    return bool(difflib.get_close_matches(key.lower(), unrelated, cutoff=0.88))


def _rule_errors(rule: GateRule, info: MetricInfo) -> Iterator[tuple[str, str, str]]:
    """Yields each key of the rule that is wrong, what is wrong with it, and the fix."""
    name = repr(rule.metric)
    if rule.corpus and info.corpus is None:
        yield "corpus", f"{name} has no corpus score.", "Only BLEU and chrF have one."
    elif rule.corpus and rule.mean is None and rule.max_drop is None:
        yield "corpus", "applies only to mean and max_drop.", "Leave it out."
    if rule.pass_rate is not None and not info.can_pass:
        fix = "Use labels that pass." if info.kind == "label" else "Give its evaluator a `threshold`, or gate its mean."
        yield "pass_rate", f"{name} neither passes nor fails.", fix
    if rule.max_drop is not None and info.kind == "label" and not info.can_pass:
        yield "max_drop", f"{name} gives labels that neither pass nor fail.", ""
    for key, threshold in (("mean", rule.mean), ("min", rule.min)):
        if threshold is None:
            continue
        item_scale = (0, 1) if info.kind == "boolean" else (info.low, info.high)
        low, high = (0, 100) if rule.corpus and key == "mean" else item_scale
        if info.kind == "label":
            yield key, f"{name} gives labels, which have no {key}.", "Gate its pass_rate."
        elif low is not None and high is not None and not low <= threshold <= high:
            yield key, f"{threshold:g} is off the scale of {name}.", f"It runs from {low:g} to {high:g}."
