"""Judges that break a text into claims, and check each against what was retrieved."""

import math
import re
from collections.abc import Iterable
from typing import Any

from evalfleet_shared.errors import listing
from evalfleet_shared.json_values import as_text, shorten
from evalfleet_shared.records.metrics import Claim, Diagnostic, Measurement
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.judges.itemised import ItemisedJudge
from evalfleet_worker.evaluators.judges.verdicts import TEXT, YES_OR_NO, list_of, record

_MAX_PARTS = 20  # some providers refuse a schema of more than 100 properties
_NAMED = 10  # unsupported claims in a reason
# A stop after a lone number or letter belongs to a list's marker or to an initial.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\w\.)(?=\s)|(?<=[\n\u3002\uff01\uff1f])")

_METHOD = """\
For each part, list every claim that it makes, whether true or not. A claim is one statement of fact, written as \
a short sentence that can be understood alone, in the text's language. A bare answer, such as "Yes" or "42", claims \
that this is the answer to the query. Greetings, questions and admissions of not knowing are not claims, \
and a part with nothing else gets an empty list. A fact that is stated twice is listed once.
A claim is supported if {source} states it, or it follows plainly from what is stated there. \
If it is contradicted, or goes further, it is not supported, even if you know it to be true. \
The conversation only shows what was asked, and is not evidence. Give each claim's reason in a few words."""


class _ClaimJudge(ItemisedJudge):
    part_verdict = list_of(record(claim=TEXT, reason=TEXT, supported=YES_OR_NO))

    threshold: float | None = 1
    """The share of supported claims at which an item passes."""

    def tokens_for(self, part: str) -> int:
        """Each claim is written out, with its reason and its JSON, which takes several times its own length."""
        return 100 + 2 * len(part.encode())

    def _share_of(self, claims: list[Claim]) -> Measurement:
        unsupported = [f'"{shorten(claim.text, 200)}"' for claim in claims if not claim.supported]
        reason = f"Supported claims: {len(claims) - len(unsupported)} of {len(claims)}."
        if unsupported:
            reason += f" Not supported: {listing(unsupported, _NAMED)}"
        return Measurement(key=self.key, value=_share(claims), reason=reason, claims=claims)


class Faithfulness(_ClaimJudge):
    """The share of the answer's claims that the grounding supports. An answer with no claim scores 0."""

    name = "faithfulness"
    shows = ("grounding", "conversation")
    requires_contexts = ("grounding",)
    prompt = "The response is shown in numbered parts. Check it against the grounding.\n" + _METHOD.format(
        source="the grounding"
    )

    def parts(self, case: Case) -> dict[str, str]:
        _check_answer_is_apart(case)
        return _in_parts("response", case.response, _MAX_PARTS)

    def scored(self, case: Case, verdicts: dict[str, Any]) -> Measurement:
        if claims := _claims_in(verdicts, self.parts(case)):
            return self._share_of(claims)
        # Were it 1, a target that never answers would pass every gate.
        reason = "The answer makes no claim, so it scores as an empty one does."
        note = Diagnostic(severity="warning", message=reason)
        return Measurement(key=self.key, value=0.0, reason=reason, claims=[], diagnostics=[note])


class ContextRecall(_ClaimJudge):
    """The share of the reference's claims that the chunks support. It does not see the answer."""

    name = "context_recall"
    shows = ("chunks", "query")
    requires_contexts = ("chunks", "reference")
    scores_blank_answers = True
    prompt = (
        "The chunks were retrieved for the query. A right answer, the reference, is shown in numbered parts. "
        "Check it against the chunks. Of several references, treat each as if it were the only one.\n"
    ) + _METHOD.format(source="some chunk")

    def parts(self, case: Case) -> dict[str, str]:
        return {name: text for parts in self._references(case) for name, text in parts.items()}

    def scored(self, case: Case, verdicts: dict[str, Any]) -> Measurement:
        """Any one reference is a right answer, so the best supported counts."""
        if found := [claims for parts in self._references(case) if (claims := _claims_in(verdicts, parts))]:
            return self._share_of(max(found, key=_share))
        return Measurement(key=self.key, error="the judge found no claim in the reference")

    def _references(self, case: Case) -> list[dict[str, str]]:
        texts = list(dict.fromkeys(case.contexts.reference or ()))
        names = [f"reference_{number}" for number in range(1, len(texts) + 1)] if texts[1:] else ["reference"]
        return [
            _in_parts(name, text, max(1, _MAX_PARTS // len(texts))) for name, text in zip(names, texts, strict=True)
        ]


def _check_answer_is_apart(case: Case) -> None:
    """Passages that are scored as a part of the answer would support themselves."""
    outputs, text = case.answer.outputs, case.response
    if len(outputs) > 1 and text == as_text(outputs):
        passages = (case.contexts.grounding or "").split("\n\n")
        if all(passage in text or as_text([passage])[2:-2] in text for passage in passages):
            names = shorten(", ".join(outputs))
            raise StepError(f"the target's outputs ({names}) include the grounding; name the answer with `response`")


def _in_parts(name: str, text: str, most: int) -> dict[str, str]:
    """Cuts a text into its sentences, or into runs of them where there are more than `most`."""
    sentences = [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]
    size = math.ceil(len(sentences) / most)
    runs = ("".join(sentences[start : start + size]).strip() for start in range(0, len(sentences), size))
    return {f"{name}_part_{number}": run for number, run in enumerate(runs, 1)}


def _claims_in(verdicts: dict[str, Any], parts: Iterable[str]) -> list[Claim]:
    """A repeated claim counts once, and is supported only if it was found so every time."""
    claims: dict[str, Claim] = {}
    for entry in (entry for part in parts for entry in verdicts[part]):
        wording = " ".join(entry["claim"].casefold().split()).rstrip(".!\u3002")
        if wording not in claims or not entry["supported"]:
            claims[wording] = Claim(text=entry["claim"], supported=entry["supported"], reason=entry["reason"])
    return list(claims.values())


def _share(claims: list[Claim]) -> float:
    return sum(claim.supported for claim in claims) / len(claims)
