"""A judge of each retrieved chunk, which scores whether the useful ones come first."""

from typing import Any

from evalfleet_shared.cells import parse_cell
from evalfleet_shared.json_values import as_text
from evalfleet_shared.records.metrics import Measurement
from evalfleet_shared.spec.plan import Plan
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.judges.itemised import ItemisedJudge
from evalfleet_worker.evaluators.judges.verdicts import TEXT, YES_OR_NO, record
from evalfleet_worker.evaluators.ranking import first_ranks, sum_of_precisions

_MAX_CHUNKS = 100
_TEXT_FIELDS = ("page_content", "text", "content")


class ContextPrecision(ItemisedJudge):
    """Whether the chunks that help to reach the reference come first. It does not see the answer."""

    name = "context_precision"
    shows = ("query", "reference")
    requires_contexts = ("chunks", "reference")
    scores_blank_answers = True
    part_verdict = record(reason=TEXT, useful=YES_OR_NO)
    prompt = """\
The chunks were retrieved for the query, and the reference is a right answer to it. Decide for each chunk by itself, \
whatever its place and whatever the other chunks say, whether it is useful.
A chunk is useful if it states something that the reference says, or a fact that is needed to work that out. \
A chunk that is only on the same topic is not useful. Of several references, any one will do. \
Give each chunk's reason in a few words."""

    threshold: float | None = 0.5
    """The score at which an item passes."""

    def parts(self, case: Case) -> dict[str, str]:
        return {name: text for name, (_, text) in _distinct_chunks(case).items()}

    def tokens_for(self, part: str) -> int:
        return 60

    def request(self, case: Case, plan: Plan) -> object:
        """The judge is not shown the repeats, which decide the ranks."""
        return super().request(case, plan), case.contexts.chunks

    def scored(self, case: Case, verdicts: dict[str, Any]) -> Measurement:
        chunks = [{"rank": rank, **verdicts[name]} for name, (rank, _) in _distinct_chunks(case).items()]
        hits, count = [chunk["rank"] for chunk in chunks if chunk["useful"]], len(case.contexts.chunks or ())
        reason = f"Useful chunks: {len(hits)} of {count}."
        if hits:
            reason += f" Ranks: {', '.join(map(str, hits))}."
        if repeats := count - len(chunks):
            reason += f" Repeats, which earn nothing: {repeats}."
        value = sum_of_precisions(hits) / max(1, len(hits))
        return Measurement(key=self.key, value=value, reason=reason, metadata={"chunks": chunks})


def _distinct_chunks(case: Case) -> dict[str, tuple[int, str]]:
    """Returns the rank and the text of each chunk that is no repeat, by the name under which the judge sees it."""
    chunks = case.contexts.chunks or []
    if len(chunks) > _MAX_CHUNKS:
        raise StepError(f"there are more than {_MAX_CHUNKS} chunks to judge")
    ranks = first_ranks(map(_wording, chunks)).values()
    return {f"chunk_{number}": (rank, chunks[rank - 1]) for number, rank in enumerate(ranks, 1)}


def _wording(chunk: str) -> str:
    """A passage that was indexed twice differs in its id and its score."""
    if isinstance(fields := parse_cell(chunk), dict):
        chunk = as_text(next((fields[name] for name in _TEXT_FIELDS if fields.get(name)), chunk))
    return " ".join(chunk.casefold().split())
