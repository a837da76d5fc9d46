"""An all-round review of an answer, with one thing to improve."""

from evalfleet_worker.evaluators.judges.base import ONE_TO_FIVE
from evalfleet_worker.evaluators.judges.informed import InformedJudge
from evalfleet_worker.evaluators.judges.replies import TEXT, ReplyFormat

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
