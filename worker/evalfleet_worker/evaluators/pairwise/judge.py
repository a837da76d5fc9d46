"""A model chooses the better of two answers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import Field

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message
from evalfleet_shared.records.pairwise import LOSS, TIE, WIN
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.judges.fencing import Part, briefing
from evalfleet_worker.evaluators.judges.forms import TEXT, Form, label
from evalfleet_worker.evaluators.judges.material import transcript
from evalfleet_worker.evaluators.judges.servers import server_of
from evalfleet_worker.evaluators.judges.verdicts import ask, with_form
from evalfleet_worker.evaluators.pairwise.base import Pairwise, Ranking, Shown, both_orders, pair_in
from evalfleet_worker.evaluators.usage import endpoint_of
from evalfleet_worker.llm.services import Services
from evalfleet_worker.llm.sizing import size_of

_USUAL_CRITERIA = "The better answer does what the query asks, is correct, and leaves out nothing that matters."
_INSTRUCTIONS = """Two answers to one query follow, A and B. Decide which is better.
{criteria}
A reference, if there is one, shows what is correct. So does a source.
Order, length and a confident tone are no merit in themselves.
Reason briefly, then give "A" or "B" as the score, or "tie" if neither is better."""
_SCORES = {"A": [1.0, 0.0], "B": [0.0, 1.0], "tie": [0.0, 0.0]}
_FORM = Form({"reasoning": TEXT, "score": label(_SCORES)})


class PairwiseJudge(Pairwise):
    """What `compare --judge` runs."""

    name = "pairwise_judge"
    needs_query = True

    experiments: list[str] = Field(min_length=2, max_length=2)
    """The ids of the base and the candidate."""
    judge: str
    """The model that chooses."""
    criteria: str = _USUAL_CRITERIA
    """What makes one answer better."""

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        return [self.judge, self.judge]

    def request(self, case: Case, plan: Plan) -> object:
        pair, model = pair_in(case), plan.spec.models[self.judge]
        orders = both_orders(pair, case.repetition)
        if self.without_asking(orders[0]) or any(answer.error for _, answer in orders[0]):
            return None
        return [endpoint_of(model), self._messages(orders[0], case)]

    def without_asking(self, shown: Shown) -> tuple[float, str] | None:
        base, candidate = ("" if answer.refusal else _as_shown(answer) for _, answer in shown)
        if base == candidate:
            return TIE, "The answers are the same." if base else "Both answers are empty or refusals."
        if base and candidate:
            return None
        return WIN if candidate else LOSS, f"The {'base' if candidate else 'candidate'} is empty or a refusal."

    @asynccontextmanager
    async def paying(self, shown: Shown, case: Case, services: Services) -> AsyncIterator[Services]:
        if not services.hold.manifest.budgeted:
            yield services
            return
        spec = services.plan.spec.models[self.judge]
        params = server_of(services, spec).dialect.params(_FORM, spec.params, more_room=False)
        size = size_of({**params, "messages": with_form(self._messages(shown, case), _FORM)})
        async with services.purse.covering(2, spec, size):
            yield services

    async def rank(self, shown: Shown, case: Case, services: Services) -> Ranking:
        verdict = await ask(services, services.plan.spec.models[self.judge], self._messages(shown, case), _FORM)
        scores = [] if verdict.error else _SCORES[verdict.fields["score"]]
        return Ranking(scores, verdict.fields.get("reasoning"), verdict.error, verdict.diagnostics)

    def _messages(self, shown: Shown, case: Case) -> list[Message]:
        pair, query = pair_in(case), case.example.query or ""
        parts: list[Part] = [
            *([("query", query)] if isinstance(query, str) else transcript("query", query)),
            *(("reference", reference) for reference in pair.contexts.get("reference", ())),
            *([("source", pair.contexts["grounding"])] if "grounding" in pair.contexts else []),
            *((f"answer_{letter}", _as_shown(answer)) for letter, (_, answer) in zip("AB", shown, strict=True)),
        ]
        return briefing(_INSTRUCTIONS.format(criteria=self.criteria), parts)


def _as_shown(answer: Answer) -> str:
    """Its tool calls, without their ids, and then its text."""
    calls = [call.get("function", call) for message in answer.messages for call in message.get("tool_calls") or ()]
    return "\n".join([*(f"[tool call] {as_text(call)}" for call in calls), answer.response]).strip()
