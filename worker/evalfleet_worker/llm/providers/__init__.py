"""How providers depart from the OpenAI format. Each peculiarity is one row or one function, which names the provider.

The parameters that a judge's server refuses are the exception: those are learned, by the rows in `dialects`.
"""

from evalfleet_worker.llm.providers.errors import http_error, raise_for_embedded_error, refuses_include
from evalfleet_worker.llm.providers.headers import READ_HEADERS, advertised_limits, key_headers
from evalfleet_worker.llm.providers.outputs import ECHOED_FIELDS, cut_off_reply, join_paragraphs, raise_for_ending

__all__ = [
    "ECHOED_FIELDS",
    "READ_HEADERS",
    "advertised_limits",
    "cut_off_reply",
    "http_error",
    "join_paragraphs",
    "key_headers",
    "raise_for_embedded_error",
    "raise_for_ending",
    "refuses_include",
]
