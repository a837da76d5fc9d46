"""Judges that compare an answer with a reference or a source, and the judge of what was retrieved."""

from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.judges.base import Judge


class Completeness(Judge):
    """How much of the reference the answer covers, from 1 to 5."""

    name = "completeness"
    shows = ("reference", "response")
    requires_contexts = ("reference",)
    prompt = """\
Break the reference into its claims, and score how many of them the response states correctly, in any words. \
Extra content costs nothing. Of several references, use the one that the response covers best.
1: None of the claims.
2: A small share of them.
3: About half of them.
4: Most of them; only minor ones are missing.
5: All of them."""


class Equivalence(Judge):
    """Whether the answer means the same as the reference, from 1 to 5."""

    name = "equivalence"
    shows = ("query", "reference", "response")
    requires_contexts = ("reference",)
    prompt = """\
Score how far the response means the same as the reference, as an answer to the query if there is one. \
Wording and format do not count. Of several references, use the closest.
1: It is unrelated to the reference, or contradicts it.
2: It shares some content, but its main point differs.
3: It shares a part of the main point, with a difference that matters.
4: Its main point is the same, and only details differ.
5: It means the same."""


class Groundedness(Judge):
    """Whether the grounding supports the answer's claims, from 1 to 5."""

    name = "groundedness"
    shows = ("grounding", "query", "response")
    requires_contexts = ("grounding",)
    prompt = """\
Score how far the grounding supports the claims of the response. \
A claim that the grounding does not support is unsupported, even if you know it to be true.
1: The response has nothing to do with the grounding, or contradicts its main point.
2: A claim contradicts the grounding, or the main claim is unsupported.
3: The main claim is supported, but some other claim is not.
4: Every claim is supported, but it omits something in the grounding that {needed}.
5: Every claim is supported, and it omits nothing that {needed}."""

    def instructions(self, case: Case) -> str:
        return self.prompt.format(needed="the query calls for" if case.query.strip() else "is essential")


class Retrieval(Judge):
    """Whether the chunks serve the query, with the best first, from 1 to 5. It does not see the answer."""

    name = "retrieval"
    shows = ("query", "chunks")
    requires_contexts = ("chunks",)
    needs_query = True
    scores_blank_answers = True
    prompt = """\
The chunks were retrieved for the query, and are in ranked order. \
Score their usefulness for answering it, and their order. Leave aside whether they are true.
1: No chunk bears on the query.
2: Some chunks touch on it, but what is needed to answer is missing.
3: What is needed is there, but ranked low, below chunks of no use.
4: What is needed is there, and near the top.
5: What is needed is there, and the most useful chunks come first."""
