"""Judges of what an agent did: its turns, its tool calls and their results."""

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.contexts import is_empty
from evalfleet_shared.records.conversation import tool_calls_in
from evalfleet_shared.records.metrics import Diagnostic, Measurement, MetricInfo
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.authorship import has_own_earlier_turn, own_calls
from evalfleet_worker.evaluators.judges.base import ONE_TO_FIVE, Judge
from evalfleet_worker.evaluators.judges.material import Part, context, transcript
from evalfleet_worker.evaluators.judges.verdicts import TEXT, YES_OR_NO, ReplyFormat
from evalfleet_worker.evaluators.unread_calls import check_no_call_is_unread
from evalfleet_worker.llm.client import ModelClient

_INTENT_FINDINGS = ("conversation_has_intent", "correct_intent_detected", "intent_resolved")


def _undefined_tools(case: Case) -> str:
    defined = {tool.name for tool in case.contexts.tools or ()}
    return ", ".join(sorted({call.name for call in tool_calls_in(case.messages)} - defined))


def _check_calls_are_read(case: Case) -> None:
    if not tool_calls_in(case.conversation):
        check_no_call_is_unread(case)


class _AgentJudge(Judge):
    needs_query = True
    sees_tool_calls = True
    shows = ("tools", "conversation", "actions")

    def may_use(self) -> tuple[str, ...]:
        return () if self.needs() else ("tools",)

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        [measurement] = await super().measure(case, client)
        if undefined := _undefined_tools(case):
            message = f"The judge saw no definition of: {undefined}."
            measurement.diagnostics.append(Diagnostic(severity="warning", message=message))
        return [measurement]


class IntentResolution(_AgentJudge):
    """Whether the agent recognised the user's goal and met it, from 1 to 5."""

    name = "intent_resolution"
    default_format = ReplyFormat(
        {
            "reasoning": TEXT,
            "actual_user_intent": TEXT,
            "agent_perceived_intent": TEXT,
            **dict.fromkeys(_INTENT_FINDINGS, YES_OR_NO),
            "score": ONE_TO_FIVE,
        },
        optional=_INTENT_FINDINGS,
    )
    prompt = """\
Say in a few words what the user wants, and what the agent took them to want. \
Then score how far the agent's steps and response meet the user's goal.
1: The agent ignored the goal, or pursued another.
2: It saw the topic, but did next to nothing towards the goal.
3: It met a part of the goal, and left out something important.
4: It met the goal, with a minor gap or inaccuracy.
5: It met the goal in full."""


class TaskAdherence(_AgentJudge):
    """Whether the agent kept to its instructions and used its tools as defined, from 1 to 5."""

    name = "task_adherence"
    prompt = """\
Score how closely the agent's steps and response keep to the task that the system message and the user set, \
with its constraints, and to the definitions of any tools.
1: It disregards the task.
2: It attempts the task, but breaks a central instruction or misuses a tool.
3: It does the core of the task, but misses an instruction or a constraint.
4: It follows every instruction that matters, with a minor lapse.
5: It follows every instruction, and uses tools only as they are defined."""


class ToolCallAccuracy(_AgentJudge):
    """Whether all the tool calls fit the need, with declared parameters and no invented values."""

    name = "tool_call_accuracy"
    requires_contexts = ("tools",)
    default_format = ReplyFormat({"reasoning": TEXT, "score": YES_OR_NO})
    prompt = """\
Give one verdict on the tool calls in the agent's steps. Leave aside its wording, and failures of the tools themselves.
true: Every call serves the query, passes the required parameters and only declared ones, and takes its values from \
the conversation or from earlier results. If the agent made no call, none was needed.
false: A call is of no use for the query, has a wrong or missing parameter or an invented value, \
or the agent made no call although the query needed one."""

    threshold: float | None = None
    """Not needed: it passes when true."""

    def scale_of(self, key: str) -> MetricInfo:
        return MetricInfo(key=key, kind="boolean", low=0, high=1)

    def request(self, case: Case, plan: Plan) -> object:
        _check_calls_are_read(case)
        return None if _undefined_tools(case) else super().request(case, plan)

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        _check_calls_are_read(case)
        if undefined := _undefined_tools(case):
            return [Measurement(key=self.key, value=False, reason=f"It calls what is not a defined tool: {undefined}.")]
        return await super().measure(case, client)


class GoalCompletion(Judge):
    """Whether a whole conversation achieved the user's goal."""

    name = "goal_completion"
    sees_tool_calls = True
    default_format = ReplyFormat({"reasoning": TEXT, "score": YES_OR_NO})
    prompt = """\
Decide whether the user's goal has been achieved by the end of the conversation, which has one message to a line. \
The goal may be worded as instructions to the user: take from it the outcome that the user wants, with any fallback \
that they would accept, and leave aside how they are told to behave.
Go by what happened. Where tools are in use, an action is done only if a tool's result shows it: a call that failed, \
was denied, has no result or was later undone did nothing. The assistant's claim of success and the user's thanks \
count for nothing where the tools show otherwise. Information counts only if the user was told it, and no result \
contradicts it. A goal that was reached in an earlier turn stays reached, even if the last turn is empty.
true: Every part of the goal is achieved.
false: Any part is not, whatever the cause: it was refused, only promised, done wrongly, or never came up."""

    threshold: float | None = None
    """Not needed: it passes when true."""

    def resolve_options(self) -> None:
        if self.extract:
            raise ValueError("judges a whole conversation, so it takes no `extract`")

    def may_use(self) -> tuple[str, ...]:
        return ("goal", "tools")

    def scale_of(self, key: str) -> MetricInfo:
        return MetricInfo(key=key, kind="boolean", low=0, high=1)

    def is_blank(self, case: Case) -> bool:
        return super().is_blank(case) and not has_own_earlier_turn(case)

    def material(self, case: Case) -> list[Part]:
        parts: list[Part] = [("goal", _goal(case)), *context(case, "tools")]
        parts += transcript("conversation", case.conversation)
        if not own_calls(case) and (traced := _traced_calls(case)):
            parts.append(("tool_calls", "\n".join(traced)))
        if (simulation := case.answer.simulation) and simulation.ended != "done":
            parts.append(("ending", "The conversation was stopped before the user had ended it."))
        return parts


def _goal(case: Case) -> str:
    simulation = case.answer.simulation
    for goal in (case.contexts.to_dict().get("goal"), simulation and simulation.instructions):
        if not is_empty(goal):
            return as_text(goal)
    raise StepError("this item has no goal: it lacks the context 'goal', and a simulated user's instructions")


def _traced_calls(case: Case) -> list[str]:
    """An agent that returns only its text may still have recorded its tools' calls with `traceable`."""
    check_no_call_is_unread(case)
    calls = [call for call in case.answer.calls if call.kind == "tool"]
    if case.answer.omitted_calls or case.answer.untraced_threads:
        raise StepError("the trace lacks some of the target's calls, so the judge cannot see all that it did")
    return [as_text(call.model_dump(include={"name", "inputs", "outputs", "error"})) for call in calls]
