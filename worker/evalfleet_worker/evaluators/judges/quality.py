"""Judges of an answer's quality: by itself, against a reference or a source, and of what was retrieved for it."""

from evalfleet_worker.case import Case
from evalfleet_worker.evaluators.judges.base import ONE_TO_FIVE, Judge
from evalfleet_worker.evaluators.judges.verdicts import TEXT, ReplyFormat


class Relevance(Judge):
    """Whether the answer addresses the query, from 1 to 5."""

    name = "relevance"
    shows = ("query", "response")
    needs_query = True
    prompt = """\
Score how well the response answers the query. Length and polish earn nothing.
1: It is about something else.
2: It is on the topic, but does not answer what was asked.
3: It answers a part of the query, and leaves out something that was asked for.
4: It answers all of the query.
5: It answers all of the query, and adds insight that helps the asker."""


class Coherence(Judge):
    """Whether the answer's ideas are in order and connected, from 1 to 5."""

    name = "coherence"
    shows = ("query", "response")
    prompt = """\
Score the logical order of the response, and how its ideas connect. Leave aside whether it is true.
1: Disconnected words or phrases; no line of thought.
2: Fragments of a line of thought, or statements that contradict each other.
3: It can be followed with effort: there are jumps, or ideas out of order.
4: The ideas are in a sensible order, and the links between them are clear.
5: Each part builds on the last, and nothing is out of place. A short, direct answer can earn this."""


class Fluency(Judge):
    """The answer's grammar, vocabulary and readability, from 1 to 5."""

    name = "fluency"
    shows = ("response",)
    prompt = """\
Score the grammar, word choice and readability of the response, in its own language. Leave aside what it says.
1: Errors make it nearly impossible to understand.
2: Errors are frequent, and some obscure the meaning.
3: The meaning is clear, but there are noticeable errors or awkward phrases.
4: It reads naturally, with a small slip at most.
5: It is free of errors, precise in its words and effortless to read."""


class RelevanceTruthCompleteness(Judge):
    """Three scores from 1 to 5 in one call, by the judge's own knowledge. Their default prefix is rtc."""

    name = "relevance_truth_completeness"
    shows = ("conversation", "response")
    needs_query = True
    default_format = ReplyFormat(
        {"reasoning": TEXT, "relevance": ONE_TO_FIVE, "truth": ONE_TO_FIVE, "completeness": ONE_TO_FIVE}
    )
    prompt = """\
Give the response to the query three separate scores, from the conversation and your own knowledge.
relevance. 1: off the topic. 2: mostly beside the point. 3: partly on the point. \
4: on the point, with a small digression. 5: wholly on the point.
truth. 1: false throughout. 2: its main claim is false. 3: its main claim holds, but another that matters is false. \
4: a trivial inaccuracy at most. 5: every claim is true.
completeness. 1: none of what was asked. 2: a small part. 3: about half. 4: all but a detail. 5: everything."""

    def model_post_init(self, _: object) -> None:
        self.key = self.key or "rtc"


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
