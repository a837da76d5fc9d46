"""Says in a sentence or two why a metric moved. It is stored, so it is plain text, with a slice in backticks."""

from typing import NamedTuple

from evalfleet_collector.analysis.summary.explanation import (
    Explanation,
    JudgeEvidence,
    MetricExplanation,
    Part,
    SliceChange,
)
from evalfleet_collector.formatting import counted, figure, signed, threshold
from evalfleet_shared.json_values import shorten

_MAX_NAME_LENGTH, _MAX_NAMED = 60, 3
_PYTHON_OPTION = 'explain={"rejudge": 100}'
_HOUR, _DAY = 3600, 86400
_MOST, _BULK, _NEARLY_ALL = 0.5, 0.7, 0.8  # shares of a change

PART_NAMES: dict[Part, str] = {
    "data": "the data",
    "errors": "errors",
    "judge": "the {judge}",
    "target": "the target",
    "target_or_judge": "the target or the {judge}",
}


class GateFacts(NamedTuple):
    """What the headline must say of the gate, so that a change is not mistaken for the reason of its verdict."""

    failed: str | None  # the metric of the worst rule that did not pass
    scope: str | None  # a sentence on a figure that failed and is no mean
    bar: str | None  # one on a bar that is missed for another reason than the change
    errors: str | None  # one on errors that kept the run from passing
    is_corrected: bool  # a rule on the first metric goes by people's labels


def headline_of(explanation: Explanation, gate: GateFacts) -> str:
    failed, errors = gate.failed, gate.errors
    sentences = []
    if failed in explanation.unexplained:
        sentences.append(f"The change in {name_of(failed)} cannot be explained: {explanation.unexplained[failed]}.")
    sentences += [gate.scope] if gate.scope else []
    key, metric = next(iter(explanation.metrics.items()), ("", None))
    if metric is None:
        sentences += [] if sentences else ["No metric can be compared with the baseline's."]
    elif not explanation.examples.shared and metric.cause == "noise":
        sentences.append("The two runs have no example in common, so no change can be explained.")
    elif failed is None and len(explanation.metrics) > 1 and metric.cause == "noise":
        is_still = not any(each.delta for each in explanation.metrics.values())
        subject = "No metric that can be explained" if explanation.unexplained else "No metric"
        sentences.append(f"{subject} {'changed' if is_still else 'moved by more than chance would explain'}.")
        sentences += list(filter(None, (_judge(each, other) for other, each in explanation.metrics.items())))[:1]
    elif not sentences or metric.cause != "noise":
        sentences.append(_sentences_on(explanation, key, metric, gate))
    if errors and not (metric and metric.cause == "errors"):
        sentences.insert(len(sentences) if metric and metric.cause != "noise" else 0, errors)
    if (rejudged := explanation.rejudged) and rejudged.stopped:
        sentences.append(f"Re-judging stopped after {rejudged.scored:,} of {counted(rejudged.answers, 'answer')}.")
    return " ".join(sentences)


def name_of(text: str) -> str:
    return shorten(" ".join(text.split()), _MAX_NAME_LENGTH).replace("`", "'")


def how_to_rejudge(explanation: Explanation) -> tuple[str, str]:
    """Returns what to do, and the text to do it with."""
    if explanation.needs_python:
        return "give evaluate() a gate and", _PYTHON_OPTION
    return "run", f"evalfleet explain {explanation.id} --baseline {explanation.baseline} --rejudge 100"


def step_name(step: str) -> str:
    return {"target": "the target", "user": "the simulated user"}.get(step, "the evaluator")


def slice_name(each: SliceChange) -> str:
    return f"{name_of(each.column)} = {'(empty)' if each.value is None else name_of(each.value)}"


def _sentences_on(explanation: Explanation, key: str, metric: MetricExplanation, gate: GateFacts) -> str:
    if metric.delta is None:
        side = "this run" if metric.candidate is None else "the baseline"
        return f"No item of {side} has a score for {name_of(key)}."
    subject = name_of(key) if metric.measure == "mean" else f"The pass rate of {name_of(key)}"
    if gate.is_corrected and metric.measure == "pass_rate":
        subject = "The judge's pass rate" if gate.bar else f"The judge's pass rate of {name_of(key)}"
    elif gate.bar and gate.bar.startswith(f"{subject} is "):
        subject = "It"
    cause = _cause(explanation, metric)
    if cause and gate.bar:
        cause = cause.replace("The cause", "The cause of that change", 1)
    parts = (gate.bar, _movement(subject, metric, metric.delta), cause, _judge(metric, key), _late(explanation, metric))
    return " ".join(filter(None, parts))


def _moved(delta: float, metric: MetricExplanation) -> str:
    moved = f"{'rose' if delta > 0 else 'fell'} by {figure(abs(delta))}"
    return moved if metric.higher_is_better else f"{moved} ({'worse' if delta > 0 else 'better'})"


def _movement(subject: str, metric: MetricExplanation, delta: float) -> str:
    start = f"{subject} {_moved(delta, metric) if delta else 'did not change'}"
    if metric.cause == "noise":
        return f"{start}, which is within chance." if delta else f"{start}."
    if (leading := metric.leading_slice()) is None:
        return f"{start}."
    column = sorted((each for each in metric.slices if each.column == leading.column), key=lambda each: each.p_value)
    alike = [each for each in column if each.delta * leading.delta > 0] or [leading]
    share = leading.contribution / delta if leading.delta * delta > 0 else 0
    if len(alike) == 1 and _MOST < share < 1 / _NEARLY_ALL:
        how_much = "all" if share > 0.999 else "nearly all" if share >= _NEARLY_ALL else "mostly"
        return f"{start}, {how_much} in `{slice_name(leading)}`."
    first, *others = alike[:_MAX_NAMED]
    there = f"and by {figure(abs(first.delta))}" if share > 0 else f"but {_moved(first.delta, metric)}"
    places = [f"{there} in `{slice_name(first)}`"]
    places += [f"by {figure(abs(each.delta))} in `{slice_name(each)}`" for each in others]
    places += ["in other slices"] if len(alike) > _MAX_NAMED else []
    return f"{start} overall, {_joined(places)}."


def _joined(phrases: list[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last


def _cause(explanation: Explanation, metric: MetricExplanation) -> str | None:
    offsets = [part for part in metric.supported if metric.parts[part] * (metric.delta or 0) < 0]
    despite = f" It is partly offset by {_listed(metric, offsets)}." if offsets else ""
    if metric.supported and metric.delta and 0 < (share := metric.parts[metric.supported[0]] / metric.delta) < _BULK:
        despite += f" That accounts for {share:.0%} of the change; the rest may have another cause."
    match metric.cause:
        case "noise":
            return None
        case "target":
            return f"The cause is the target.{despite}"
        case "judge":
            judge = metric.judge
            if judge.changed == ["threshold"] and not _has_drifted(judge):
                return f"The cause is the {judge.noun}, whose {_settings(judge)}.{despite}"
            settings = f" Its {_settings(judge)}." if judge.changed else ""
            return f"The cause is the {judge.noun}, which scores the same answers differently.{settings}{despite}"
        case "data":
            return f"The cause is the data: {_data(explanation, metric)}.{despite}"
        case "errors":
            now, then = metric.errored.get("candidate", 0), metric.errored.get("base", 0)
            counts = f"{counted(now, 'item')} errored, against {then:,} before"
            error = metric.error
            whose = f"{'' if error.is_alone else ', chiefly'} of {step_name(error.step)}" if error else ""
            return f"The cause is errors{whose}: {counts}.{despite}"
        case "unclear":
            return _doubt(explanation, metric)


def _listed(metric: MetricExplanation, parts: list[Part]) -> str:
    names = {part: PART_NAMES[part].format(judge=metric.judge.noun) for part in parts}
    return _joined([f"{name} ({signed(metric.parts[part])})" for part, name in names.items()])


def _data(explanation: Explanation, metric: MetricExplanation) -> str:
    counts = explanation.examples.model_dump()
    (first, count), *others = [(how, counts[how]) for how in metric.data if counts[how]]
    opening = f"{counted(count, 'example')} {'was' if count == 1 else 'were'} {first}"
    return ", ".join([opening, *(f"{count:,} {how}" for how, count in others)])


def _doubt(explanation: Explanation, metric: MetricExplanation) -> str:
    examples = explanation.examples
    if not examples.shared:
        return "The cause is unclear, since the two runs have no example in common."
    if len(metric.supported) > 1:
        return f"Several things moved it: {_listed(metric, metric.supported)}."
    if metric.supported == ["errors"] and metric.lost_results():
        if metric.absent["candidate"] == metric.absent["base"]:
            return "The cause is unclear: the evaluator scored other items than before."
        now, then = counted(metric.absent["candidate"], "item"), metric.absent["base"]
        return f"The cause is unclear: the evaluator gave no result for {now}, against {then:,} before."
    largest = max(metric.parts, key=lambda part: abs(metric.parts[part]))
    # Too small a sample splits the change between the two at random.
    is_split_unsure = largest in ("target", "judge") and metric.judge.finding in ("uncertain", "drifted")
    if ("target_or_judge" in metric.parts_ci95 or is_split_unsure) and metric.supported in ([], ["target_or_judge"]):
        option = _PYTHON_OPTION if explanation.needs_python else "--rejudge 100"
        advice = "" if explanation.rejudged else f"; `{option}` would tell which"
        whose = f", whose {_settings(metric.judge)}" if metric.judge.changed else ""
        return f"The cause may be the target or the {metric.judge.noun}{whose}{advice}."
    if examples.edited == examples.shared:
        return "The cause is unclear, since every shared example was edited."
    if metric.supported:
        return f"The cause is unclear, though {_listed(metric, metric.supported)} played a part."
    if metric.parts[largest]:
        return f"The cause is unclear; the largest part is that of {_listed(metric, [largest])}."
    return "The cause is unclear."


def _settings(judge: JudgeEvidence) -> str:
    if judge.changed == ["threshold"] and judge.thresholds:
        return "`threshold` went from {} to {}".format(*map(threshold, judge.thresholds))
    names = [f"`{name_of(name)}`" for name in judge.changed[:_MAX_NAMED]]
    return f"{_joined(names + ['other settings'] * (len(judge.changed) > _MAX_NAMED))} changed"


def _has_drifted(judge: JudgeEvidence) -> bool:
    """A threshold that moved some outcomes is a finding too, and the drift beside it may be mere chance."""
    return judge.ci95 is not None and judge.ci95[0] * judge.ci95[1] > 0


def _judge(metric: MetricExplanation, key: str) -> str | None:
    judge = metric.judge
    if judge.finding == "drifted" and metric.cause != "judge" and "judge" not in metric.supported:
        if judge.changed == ["threshold"] and not _has_drifted(judge):
            is_told = "target_or_judge" in metric.parts_ci95 and metric.cause == "unclear"
            return None if is_told else f"For {name_of(key)}, the {_settings(judge)}."
        size = f", by {signed(judge.drift)}" if _has_drifted(judge) else ""
        return f"The {judge.noun} of {name_of(key)} now scores old answers differently{size}."
    if metric.cause != "judge" and "judge" in metric.supported and judge.changed:
        return f"The {judge.noun}'s {_settings(judge)}."
    if judge.finding == "stable" and metric.cause not in ("noise", "judge"):
        return f"The {judge.noun} scores old answers as before."
    return None


def _late(explanation: Explanation, metric: MetricExplanation) -> str | None:
    delay = (explanation.rejudged and explanation.rejudged.delay) or 0
    if delay <= _HOUR or not metric.clears_judge_by_rejudging():
        return None
    later = counted(int(delay // _DAY), "day") if delay >= 2 * _DAY else counted(int(delay // _HOUR), "hour")
    return f"But the judge was checked {later} after the run, and may have recovered since."
