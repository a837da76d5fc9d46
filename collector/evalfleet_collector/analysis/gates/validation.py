"""Refuses a gate that could never be judged, before anything is paid for."""

import difflib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from evalfleet_collector.analysis.summary.values import is_open
from evalfleet_shared.corpus import scorer_of
from evalfleet_shared.errors import Problem, suggest
from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.spec.experiment import GateRule
from evalfleet_shared.spec.plan import Plan


class SummaryKeys(NamedTuple):
    """What is known of the keys of an experiment's summary metrics."""

    spelled: Sequence[str] = ()
    likely: Sequence[str] = ()  # the keys of those whose source shows them all, and the names of the others
    is_open: bool = False


def gate_problems(plan: Plan, summary_keys: SummaryKeys | None = None) -> list[Problem]:
    """A user's function may give any key, so only a key that looks like a typo is then refused.

    Until `summary_keys` is given, any key that no evaluator gives may be a summary evaluator's.
    """
    rules, open_keys = plan.spec.gate, any(is_open(step) for step in plan.steps)
    if summary_keys is None and plan.spec.summary_evaluators:
        summary_keys = SummaryKeys(likely=[rule.metric for rule in rules], is_open=True)
    return rule_problems(rules, plan.metrics, open_keys, summary_keys or SummaryKeys())


def rule_problems(
    rules: Sequence[GateRule], metrics: Mapping[str, MetricInfo], open_keys: bool, summary_keys: SummaryKeys
) -> list[Problem]:
    problems = []
    # A function that computes its keys may give one that is close to another of its own.
    overall = summary_keys.likely if summary_keys.is_open else summary_keys.spelled
    known = {key: MetricInfo(key=key, kind="unknown") for key in overall} | dict(metrics)
    for index, rule in enumerate(rules):
        info = metrics.get(rule.metric)
        errors = _rule_errors(rule, info or MetricInfo(key=rule.metric, kind="unknown"))
        if info is None and rule.metric in summary_keys.spelled:
            errors = itertools.chain(errors, _summary_rule_errors(rule))
        elif rule.metric not in known and (
            not (open_keys or summary_keys.is_open) or _looks_like_a_typo(rule.metric, known)
        ):
            fix = (
                suggest(rule.metric, {**known, **dict.fromkeys(summary_keys.spelled)})
                or "Add an evaluator that gives it."
            )
            if scored := [key for key, each in metrics.items() if _names_macro_f1(rule.metric, each)]:
                fix = f"It is a corpus score: write `metric: {scored[0]}` with `corpus: true`."
            if open_keys:
                fix += " If a function gives it, name it under that function's `metrics`."
            errors = iter([("metric", f"no evaluator gives {rule.metric!r}.", fix)])
        problems += [Problem(what, fix, key=("gate", index, key)) for key, what, fix in errors]
    return problems


def _summary_rule_errors(rule: GateRule) -> Iterator[tuple[str, str, str]]:
    if rule.pass_rate is not None:
        what = f"{rule.metric!r} is one value for the whole experiment, so it has no pass rate."
        yield "pass_rate", what, "Gate it with `mean`; true counts as 1."


def _names_macro_f1(key: str, info: MetricInfo) -> bool:
    """The words may come in any order, as in scikit-learn's `f1_macro`."""
    return bool(info.corpus and info.corpus.metric == "macro_f1") and "macro" in key.lower() and "f1" in key.lower()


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
        yield "corpus", f"{name} has no corpus score.", "Only bleu, chrf and classification have one."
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
        low, high = (0, scorer_of(info).span) if rule.corpus and info.corpus and key == "mean" else item_scale
        if info.kind == "label":
            yield key, f"{name} gives labels, which have no {key}.", "Gate its pass_rate."
        elif low is not None and high is not None and not low <= threshold <= high:
            yield key, f"{threshold:g} is off the scale of {name}.", f"It runs from {low:g} to {high:g}."
