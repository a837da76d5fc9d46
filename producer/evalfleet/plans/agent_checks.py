"""Checks the evaluators of agents against the target and the rows, where a mistake would let every item pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from evalfleet.plans.builder import PlanBuilder
from evalfleet_collector.formatting import counted
from evalfleet_shared.errors import Problem, closest
from evalfleet_shared.records.contexts import ANY_CONTEXT
from evalfleet_shared.records.conversation import tool_calls_in
from evalfleet_shared.records.examples import Example
from evalfleet_shared.records.tools import tool_entries
from evalfleet_shared.spec.experiment import ExperimentSpec, SourceSpec, ToolSpec
from evalfleet_worker.evaluators.base import Evaluator
from evalfleet_worker.evaluators.checks.trajectory import Trajectory
from evalfleet_worker.evaluators.judges.agents import GoalCompletion
from evalfleet_worker.llm.tools import tool_name
from evalfleet_worker.targets.registry import configured_target

_EXPECTED = "expected_tool_calls"


class AgentChecks:
    def __init__(self, builder: PlanBuilder, origin: ExperimentSpec, examples: Callable[[], Iterable[Example]]) -> None:
        """`origin` is the spec that gives the answers, which for a rescore is its parent's."""
        self._builder, self._origin, self._examples = builder, origin, examples

    def problems(self) -> Iterator[Problem]:
        """Yields what is certainly wrong, adds what is likely to the plan's warnings, and settles `match`."""
        for evaluator in self._builder.evaluators:
            yield from self._check_own_tools(evaluator)
            match evaluator:
                case Trajectory():
                    self._check_expected_calls(evaluator)
                    yield from self._check_never(evaluator)
                case GoalCompletion():
                    yield from self._check_goal(evaluator)

    def _check_expected_calls(self, trajectory: Trajectory) -> None:
        is_bound = _EXPECTED in self._builder.spec.contexts | trajectory.contexts
        if not trajectory.needs() and (is_bound or any(_EXPECTED in each.columns for each in self._examples())):
            # Once it is set, a row with a blank cell is errored, and cannot pass on `never` alone.
            trajectory.match = trajectory.match
        if self._builder.spec.split == "per_turn" and trajectory.needs() and trajectory.match != "subset":
            what = "under per_turn, a turn fails unless all of its row's expected calls have been made by then."
            self._warn(trajectory, what, "To score whole conversations, use `full` or `last_turn`.")
        if trajectory.match not in ("in_order", "superset"):
            return
        if empty := sum(value == [] for value in self._values(trajectory, _EXPECTED)):
            what = (
                f"no call is expected in {counted(empty, 'row')}, where `match: {trajectory.match}` accepts any calls."
            )
            self._warn(trajectory, what, "To fail a call there, add `tool_called`, or match by exact or subset.")

    def _check_never(self, trajectory: Trajectory) -> Iterator[Problem]:
        if not trajectory.never:
            return
        defined = self._own_tools() | _names_in(self._values(trajectory, "tools"))
        if not (unknown := [name for name in trajectory.never if name not in defined]):
            return
        seen = defined | _names_in(self._values(trajectory, _EXPECTED)) | self._recorded_calls()
        for name in (name for name in unknown if name not in seen):
            spelling = tool_name(name) if ":" in name else name
            if meant := closest(spelling, sorted(defined)):
                key = (*self._builder.key_paths[trajectory.key], "never")
                yield Problem(f"the target has no tool {name!r}.", f"Did you mean {meant!r}?", key=key)
            elif defined:
                self._warn(trajectory, f"`never` names {name!r}, which is not among the target's tools.", "Check it.")
            else:
                meant = closest(spelling, sorted(seen))
                what = f"nothing shows that there is a tool {name!r}, and if `never` misspells it, no call fails."
                fix = "List the agent's tools, as in `contexts: {tools: {value: [NAME, ...]}}`."
                self._warn(trajectory, what, f"Did you mean {meant!r}? {fix}" if meant else fix)

    def _check_own_tools(self, evaluator: Evaluator) -> Iterator[Problem]:
        """A judge runs its tools without asking for approval."""
        for tool in self._origin.target.tools if self._origin.target else ():
            if isinstance(tool, ToolSpec) and tool.approve is not True and tool.function in evaluator.functions():
                what = f"would run {tool.function} without the approval that the target's calls of it wait for."
                yield Problem(what, "Take it out of its tools.", key=self._builder.key_paths[evaluator.key])

    def _check_goal(self, evaluator: GoalCompletion) -> Iterator[Problem]:
        key, user = self._builder.key_paths[evaluator.key], self._origin.user
        if self._builder.spec.split == "per_turn":
            what = "judges a whole conversation, and per_turn makes an item of each turn."
            yield Problem(what, "Use `full`, or `last_turn`.", key=key)
        source = self._source(evaluator, "goal") or self._source(evaluator, ANY_CONTEXT)
        if not (
            (user and user.instructions) or (source and not source.from_row) or any(self._values(evaluator, "goal"))
        ):
            fix = "Bind it, as in `contexts: {goal: COLUMN}`, or give a simulated `user` its `instructions`."
            yield Problem("needs the context 'goal', and no row has it.", fix, key=key)

    def _source(self, evaluator: Evaluator, name: str) -> SourceSpec | None:
        return (self._builder.spec.contexts | evaluator.contexts).get(name)

    def _values(self, evaluator: Evaluator, name: str) -> Iterator[object]:
        """Yields a context's value for each row, or None where the row lacks it or a worker will fetch it."""
        source = self._source(evaluator, name)
        for example in self._examples():
            if source and not source.from_row:
                yield source.value
            else:
                yield (
                    example.own_contexts.get(evaluator.key, {}) if name in evaluator.contexts else example.contexts
                ).get(name)

    def _own_tools(self) -> set[str]:
        target, model = self._origin.target, self._origin.target_model
        return {*map(tool_name, target.tool_paths if target else ()), *_names_in([model and model.params.get("tools")])}

    def _recorded_calls(self) -> set[str]:
        target = configured_target(self._origin)
        answers = filter(None, map(target.known_answer, self._examples())) if target.column else ()
        return {call.name for answer in answers for call in tool_calls_in([*answer.history, *answer.messages])}

    def _warn(self, evaluator: Evaluator, what: str, fix: str) -> None:
        self._builder.warnings.append(Problem(what, fix, key=self._builder.key_paths[evaluator.key]))


def _names_in(values: Iterable[object]) -> set[str]:
    """Returns the tools' names in lists of definitions or of expected calls. A malformed one is reported elsewhere."""
    names: set[str] = set()
    for value in filter(None, values):
        with suppress(ValueError):
            names.update(
                str(entry["name"]) for entry in tool_entries(value) if isinstance(entry, dict) and "name" in entry
            )
    return names
