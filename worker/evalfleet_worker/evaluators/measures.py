"""What the target itself took to give an answer: its latency, its cost and its tokens."""

from abc import abstractmethod
from typing import Literal

from evalfleet_shared.records.answers import Answer
from evalfleet_shared.records.metrics import Diagnostic, Measurement, MetricInfo
from evalfleet_shared.records.uncounted import WRAPPING_HINT
from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.base import BuiltIn
from evalfleet_worker.llm.client import ModelClient

_INFLATED = "It is probably too high: the answer waited while other work held the CPU or the event loop."
_REUSED = "The answer was reused, so this is the figure of the earlier call, at the price of that time."
_PRICE_HINT = "Give the model a `price` under `models`, and run again."


class _Measure(BuiltIn):
    """Its results are never reused, since answers with the same text differ in these figures."""

    scores_blank_answers = True  # an empty answer took its time and its tokens too

    def resolve_options(self) -> None:
        if self.extract:
            raise ValueError("reads no text, so it takes no `extract`")

    def metrics(self) -> list[MetricInfo]:
        return [
            MetricInfo(key=self.key, higher_is_better=False, threshold=self.threshold, low=0, errors_hide_worst=True)
        ]

    @abstractmethod
    def read(self, answer: Answer) -> Measurement:
        """Returns the figure, or an error that says why it is not known."""

    async def measure(self, case: Case, client: ModelClient) -> list[Measurement]:
        measurement = self.read(case.answer)
        if case.answer.reused and not measurement.error:
            measurement.diagnostics.append(Diagnostic(severity="warning", message=_REUSED))
        return [measurement]

    def _unknown(self, why: str, hint: str | None = None) -> Measurement:
        return Measurement(key=self.key, error=why, hint=hint)

    def _unknown_usage(self, answer: Answer) -> Measurement | None:
        """Some gateways report 0 for what they do not count. A partial count is no count either."""
        if not (answer.input_tokens or answer.output_tokens):
            why = "no usage is known: the target made no counted call, or a reply did not state its tokens"
            return self._unknown(why, WRAPPING_HINT)
        if answer.cost is None and not answer.unpriced:
            return self._unknown(
                "the target or one of its tools may have made calls that are not counted", WRAPPING_HINT
            )
        return None


class Latency(_Measure):
    """The seconds that the target took, without waits for quota or before a retry. Lower is better."""

    name = "latency"
    reads_figure = "latency"

    def read(self, answer: Answer) -> Measurement:
        if answer.reused:  # the service may have slowed since, which is what a gate on latency is there to catch
            return self._unknown("the answer was reused, so it was not timed", "Run without --reuse-answers.")
        if answer.latency is None:
            return self._unknown("the answer was not timed")
        notes = [Diagnostic(severity="warning", message=_INFLATED)] if answer.latency_inflated else []
        reason = f"The target took {answer.latency:.4g} s."
        return Measurement(key=self.key, value=answer.latency, reason=reason, diagnostics=notes)


class Cost(_Measure):
    """What the target's calls for the item cost, in USD. Lower is better."""

    name = "cost"
    reads_figure = "cost"

    def read(self, answer: Answer) -> Measurement:
        if unknown := self._unknown_usage(answer):
            return unknown
        if answer.cost is None:
            return self._unknown("the price of a model that the target called is not known", _PRICE_HINT)
        # Rounded, or a sum of calls that equals the threshold could miss it by a float's last digit.
        return Measurement(key=self.key, value=float(f"{answer.cost:.12g}"), reason=_usage(answer))


class Tokens(_Measure):
    """The tokens of the target's calls for the item, with those of hidden reasoning. Lower is better."""

    name = "tokens"
    reads_figure = "tokens"

    count: Literal["total", "input", "output"] = "total"
    """Which tokens to count. Reasoning is output."""

    def read(self, answer: Answer) -> Measurement:
        given, made = answer.input_tokens or 0, answer.output_tokens or 0
        value = {"total": given + made, "input": given, "output": made}[self.count]
        return self._unknown_usage(answer) or Measurement(key=self.key, value=value, reason=_usage(answer))


def _usage(answer: Answer) -> str:
    return f"Tokens: {answer.input_tokens or 0:,} in, {answer.output_tokens or 0:,} out."
