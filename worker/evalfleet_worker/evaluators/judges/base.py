"""An evaluator that asks a model, in one call."""

from typing import Any, ClassVar

from evalfleet_shared.records.conversation import Message, to_chat_format
from evalfleet_shared.records.metrics import Measurement, MetricInfo
from evalfleet_shared.spec.experiment import ExperimentSpec
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import BuiltIn, model_identity
from evalfleet_worker.evaluators.judges import material
from evalfleet_worker.evaluators.judges.material import Part, judge_messages
from evalfleet_worker.evaluators.judges.verdicts import TEXT, ReplyFormat, Verdict, ask, whole_number
from evalfleet_worker.llm.client import ModelClient

ONE_TO_FIVE = whole_number(1, 5)

_ROLE = "You assess the output of an AI system. Reason first, in at most three sentences, and then score."


class Judge(BuiltIn):
    """Raise `version` with any change to a judge's prompt."""

    prompt: ClassVar[str]
    shows: ClassVar[tuple[str, ...]]  # query, response, conversation, actions or a context's name, in order
    default_format: ClassVar[ReplyFormat] = ReplyFormat({"reasoning": TEXT, "score": ONE_TO_FIVE})

    threshold: float | None = 4
    """The score at which an item passes."""
    judge: str | None = None
    """The model to ask. Default: the experiment's judge."""

    def material(self, case: Case) -> list[Part]:
        """Returns all that the judge sees of the item."""
        return material.select(case, self.shows)

    def is_blank(self, case: Case) -> bool:
        """An image may be all of the answer."""
        may_be_media = not (case.answer.refusal or (self.extract and self.extract.response))
        return super().is_blank(case) and not (may_be_media and case.answer.media)

    def instructions(self, case: Case) -> str:
        return self.prompt

    def reply_format(self) -> ReplyFormat:
        return self.default_format

    def format_for(self, case: Case) -> ReplyFormat:
        """Returns the format of this item's verdict, where that depends on the item."""
        return self.reply_format()

    def scale_of(self, key: str) -> MetricInfo:
        return MetricInfo(key=key, threshold=self.threshold, low=1, high=5, bands="judge")

    def metrics(self) -> list[MetricInfo]:
        return [self.scale_of(self._key_of(score)) for score in self.reply_format().scores]

    def choose_models(self, spec: ExperimentSpec) -> list[str]:
        self.judge = self.judge or spec.judge
        if self.judge is None:
            raise ValueError("needs a judge. Name a model under `judge`.")
        return [self.judge]

    def messages(self, case: Case, *extra_parts: Part) -> list[Message]:
        if self.needs_query and not case.query.strip() and not material.query(case):
            raise StepError("this row has no query")
        return judge_messages(f"{_ROLE}\n{self.instructions(case)}", [*self.material(case), *extra_parts])

    def request(self, case: Case, plan: Plan) -> object:
        model = plan.spec.models[self.judge or ""]
        return model_identity(model), to_chat_format(self.messages(case)), self.format_for(case).instruction

    async def verdict(self, case: Case, client: ModelClient) -> Verdict:
        return await ask(client, self.judge or "", self.messages(case), self.format_for(case))

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        verdict, scores = await self.verdict(case, client), self.reply_format().scores
        extra_fields = {name: value for name, value in verdict.fields.items() if name not in (*scores, "reasoning")}
        metadata = self.metadata(verdict, client) | extra_fields
        return [
            Measurement(
                key=self._key_of(score),
                value=verdict.fields.get(score),
                reason=verdict.fields.get("reasoning"),
                error=verdict.error,
                diagnostics=verdict.diagnostics,
                metadata=metadata,
            )
            for score in scores
        ]

    def metadata(self, verdict: Verdict, client: ModelClient) -> dict[str, Any]:
        model = verdict.model or client.model_id(self.judge or "")
        return {"judge": model, "prompt_version": self.version, **client.usage()}

    def _key_of(self, score: str) -> str:
        return self.key if score == "score" else f"{self.key}_{score}"
