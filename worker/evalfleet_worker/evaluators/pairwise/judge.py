"""A model chooses the better of two answers."""

from pydantic import Field

from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.conversation import Message, scripted_turns, to_chat_format, tool_calls_in
from evalfleet_shared.records.pairwise import DEFAULT_CRITERIA, LOSS, TIE, WIN
from evalfleet_shared.records.parts import SYSTEM_ROLES
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import model_identity
from evalfleet_worker.evaluators.judges.material import Part, images, judge_messages, transcript, with_row_images
from evalfleet_worker.evaluators.judges.verdicts import TEXT, ReplyFormat, ask, label, with_format
from evalfleet_worker.evaluators.pairwise.base import Order, Pairwise, Ranking, both_orders, pair_in
from evalfleet_worker.llm.client import ModelClient

_INSTRUCTIONS = """Two answers to one query follow, A and B. Decide which is better.
{criteria}
A reference, if there is one, shows what is correct. So does a source.
Order, length and a confident tone are no merit in themselves.
Reason briefly, then give "A" or "B" as the score, or "tie" if neither is better."""
_SCORES = {"A": [1.0, 0.0], "B": [0.0, 1.0], "tie": [0.0, 0.0]}
_FORMAT = ReplyFormat({"reasoning": TEXT, "score": label(_SCORES)})


class PairwiseJudge(Pairwise):
    """What `compare --judge` runs."""

    name = "pairwise_judge"
    needs_query = True

    experiments: list[str] = Field(min_length=2, max_length=2)
    """The ids of the base and the candidate."""
    judge: str
    """The model that chooses."""
    criteria: str = DEFAULT_CRITERIA
    """What makes one answer better."""

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        return [self.judge, self.judge]

    def request(self, case: Case, plan: Plan) -> object:
        pair, model = pair_in(case), plan.spec.models[self.judge]
        orders = both_orders(pair, case.repetition)
        if self.trivial_outcome(orders[0]) or any(answer.error for _, answer in orders[0]):
            return None
        return [model_identity(model), to_chat_format(self._messages(orders[0], case))]

    def trivial_outcome(self, order: Order) -> tuple[float, str] | None:
        base, candidate = (None if answer.refusal else _content(answer) for _, answer in order)
        if base == candidate:
            return TIE, "The answers are the same." if base else "Both answers are empty or refusals."
        if base and candidate:
            return None
        return WIN if candidate else LOSS, f"The {'base' if candidate else 'candidate'} is empty or a refusal."

    async def rank_both(self, orders: tuple[Order, Order], case: Case, client: ModelClient) -> list[Ranking]:
        """One order is worth nothing without the other, so the budget must cover both."""
        messages = with_format(self._messages(orders[0], case), _FORMAT)
        async with client.all_or_none(2, self.judge, messages, _FORMAT.schema):
            return await super().rank_both(orders, case, client)

    async def rank(self, order: Order, case: Case, client: ModelClient) -> Ranking:
        verdict = await ask(client, self.judge, self._messages(order, case), _FORMAT)
        scores = [] if verdict.error else _SCORES[verdict.fields["score"]]
        return Ranking(scores, verdict.fields.get("reasoning"), verdict.error, verdict.diagnostics)

    def _messages(self, order: Order, case: Case) -> list[Message]:
        pair, query = pair_in(case), case.example.query or ""
        parts: list[Part] = [
            *([("query", query)] if isinstance(query, str) else transcript("query", query)),
            *(("reference", reference) for reference in pair.contexts.get("reference", ())),
            *([("source", pair.contexts["grounding"])] if "grounding" in pair.contexts else []),
        ]
        for letter, (_, answer) in zip("AB", order, strict=True):
            if answer.simulation:
                parts += transcript(f"answer_{letter}", _conversation(answer))
                continue
            if len(scripted_turns(query)) > 1:  # each side gave its own answers to the earlier turns
                earlier = [message for message in answer.history if message.role == "assistant"]
                parts += transcript(f"earlier_answers_{letter}", earlier)
            parts += [(f"answer_{letter}", _render(answer)), *images(f"answer_{letter}", answer.media)]
        return judge_messages(_INSTRUCTIONS.format(criteria=self.criteria), with_row_images(case, parts))


def _content(answer: Answer) -> object:
    """Returns what the judge would compare, or None if there is nothing."""
    if answer.simulation:
        return _conversation(answer)
    text, media = _render(answer), answer.media
    return (text, media) if text or media else None


def _conversation(answer: Answer) -> list[Message]:
    return [message for message in (*answer.history, *answer.messages) if message.role not in SYSTEM_ROLES]


def _render(answer: Answer) -> str:
    """Returns its tool calls, without their ids, and then its text."""
    calls = [f"[tool call] {as_text(call.function)}" for call in tool_calls_in(answer.messages)]
    return "\n".join([*calls, answer.response]).strip()
