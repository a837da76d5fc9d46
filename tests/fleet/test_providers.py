"""What providers' errors mean."""

import pytest

from evalfleet_worker.errors import ErrorKind
from evalfleet_worker.llm.providers import http_error


@pytest.mark.parametrize(
    ("status", "message", "from_a_model", "from_an_endpoint"),
    [
        (429, "", "THROTTLED", "THROTTLED"),
        (429, "insufficient_quota", "SETUP", "SETUP"),
        (429, "Request too large for gpt-4o", "ITEM", "ITEM"),
        (401, "", "SETUP", "SETUP"),
        (402, "", "SETUP", "SETUP"),
        (529, "", "OUTAGE", "OUTAGE"),
        (408, "", "TRANSIENT", "TRANSIENT"),
        (500, "model_not_found", "TRANSIENT", "TRANSIENT"),
        (10001, "", "TRANSIENT", "TRANSIENT"),
        (404, "model_not_found", "SETUP", "ITEM"),
        (400, "The model `x` does not exist", "REFUSED", "ITEM"),
        (404, "", "REFUSED", "ITEM"),
        (403, "", "REFUSED", "REFUSED"),
        (403, "Your input was flagged", "ITEM", "ITEM"),
        (302, "", "REFUSED", "REFUSED"),
        (400, "", "REJECTED", "ITEM"),
    ],
)
def test_an_error_is_classified_by_its_status_and_message(status, message, from_a_model, from_an_endpoint):
    kinds = [http_error(status, {"error": {"message": message}}, {}, is_model).kind.name for is_model in (True, False)]
    assert kinds == [from_a_model, from_an_endpoint]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "500"}, 0.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
    ],
)
def test_a_402_that_says_when_to_retry_is_throttling(headers, seconds):
    error = http_error(402, {}, headers)
    assert (error.kind, error.retry_after) == (ErrorKind.THROTTLED, seconds)
