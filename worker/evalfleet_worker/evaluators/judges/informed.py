"""Judges that the user supplies with contexts, and with tools to check facts."""

from pydantic import PositiveInt

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.contexts import ANY_CONTEXT, BUILT_IN_CONTEXTS
from evalfleet_shared.spec.experiment import ExperimentSpec, FunctionPath
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.judges import material
from evalfleet_worker.evaluators.judges.base import ONE_TO_FIVE, Judge
from evalfleet_worker.evaluators.judges.material import Part
from evalfleet_worker.evaluators.judges.verdicts import TEXT, ReplyFormat, Verdict, ask, with_format
from evalfleet_worker.llm.client import ModelClient


class InformedJudge(Judge):
    sees_tool_calls = True

    requires: list[str] = []
    """Contexts that the judge is shown, and without which it is not called. Its own `contexts` count too."""
    uses: list[str] | None = None
    """Contexts that it is shown where a row has them. Default: reference, grounding and those that you named."""
    tools: list[FunctionPath] = []
    """Functions, as "module:name", that the judge may call to check facts."""
    max_turns: PositiveInt = 4
    """How many times a judge with tools is called before it must give its verdict."""

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        if self.uses is None:
            named = [name for name in spec.contexts if name not in (*BUILT_IN_CONTEXTS, ANY_CONTEXT)]
            self.uses = ["reference", "grounding", *named]
        return super().choose_models(spec)

    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.requires, *self.contexts]))

    def may_use(self) -> tuple[str, ...]:
        return tuple(name for name in self.uses or () if name not in self.needs())

    def shown(self) -> list[str]:
        return sorted({*self.needs(), *self.may_use()})

    def functions(self) -> list[str]:
        return self.tools

    def material(self, case: Case) -> list[Part]:
        return material.contexts(case, self.shown()) + material.conversation(case) + material.actions(case)

    def request(self, case: Case, plan: Plan) -> object:
        return None if self.tools else super().request(case, plan)

    async def verdict(self, case: Case, client: ModelClient) -> Verdict:
        if not self.tools:
            return await super().verdict(case, client)
        model, reply_format, verdict = self.judge or "", self.reply_format(), Verdict()
        messages = with_format(
            self.messages(case), reply_format, "Check facts with your tools first, where they can help."
        )
        exchange = await client.judge_with_tools(model, messages, self.tools, self.max_turns)
        for call in exchange.calls:
            verdict.note(f"The judge called {call.name} with {as_text(call.inputs)}: {as_text(call.outputs)}")
        if not exchange.unfinished and verdict.read(exchange.reply, reply_format, messages + exchange.messages):
            return verdict
        findings = material.transcript("your_fact_checks", exchange.messages[:-1])
        final = await ask(client, model, self.messages(case, *findings), reply_format)
        final.diagnostics[:0] = verdict.diagnostics
        return final


_ASPECTS = ("completeness", "accuracy", "helpfulness")


class Review(InformedJudge):
    """Completeness, accuracy and helpfulness from 1 to 5, with one suggestion in the metadata."""

    name = "review"
    needs_query = True
    default_format = ReplyFormat({"reasoning": TEXT, **dict.fromkeys(_ASPECTS, ONE_TO_FIVE), "suggestion": TEXT})
    prompt = """\
Give the response to the query three separate scores. Where other material is shown, check the response against it. \
Then suggest, in one sentence, the change that would improve it most.
completeness. 1: none of what was asked. 2: a small part. 3: about half. 4: all but a detail. 5: everything.
accuracy. 1: wrong throughout. 2: its main claim is wrong. 3: its main claim holds, but another that matters is wrong. \
4: a trivial slip at most. 5: no error.
helpfulness. 1: of no use, or misleading. 2: the user must start again elsewhere. 3: the user must ask again. \
4: the user can act on it with a little effort. 5: the user can act on it at once."""
