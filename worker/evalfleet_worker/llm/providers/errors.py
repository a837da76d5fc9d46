"""What an error means: one rule for each way in which a provider says it."""

import re
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from evalfleet_worker.errors import ErrorKind, StepError
from evalfleet_worker.llm.providers.bodies import Cause, cause_of, fields_of, status_in
from evalfleet_worker.llm.providers.headers import retry_after


class ErrorRule(NamedTuple):
    statuses: Container[int]
    kind: ErrorKind
    pattern: str = ""  # searched for, in any case, in the error's message and in each of its codes
    header: str | None = None  # one that the reply must have
    wait: float | None = None  # a header must ask for a wait of at most this many seconds
    models_only: bool = False  # the rule does not apply to a user's own endpoint


def _any_of(*patterns: str) -> str:
    return "|".join(patterns)


_ANY_STATUS = range(600)
_CLIENT_ERRORS = set(range(400, 500)) - {401, 402, 407, 408, 429}

# These two pause a run at any status, so each is a whole code or the start of a message: an error may quote its row.
_BAD_KEY = _any_of(
    r"^API_KEY_(INVALID|EXPIRED)$|^API key (not valid|not found|expired)|^Please pass a valid API key",  # Gemini
    r"^Incorrect API key provided",  # xAI, OpenAI
    r"^invalid_api_key$|^Invalid (Anthropic )?API Key|^invalid x-api-key",  # Groq, Anthropic
    r"^(expired_key|no_db_connection)$|^(Authentication Error\W+)?(Expired Key|Invalid proxy server token)",  # LiteLLM
)
_NO_ACCOUNT = _any_of(
    r"^Your credit balance is too low|^You have reached your specified (workspace )?API usage limits",  # Anthropic
    r"^This organization has been disabled",  # Anthropic
    r"^Your (newly created )?team .{0,60}(used all available credits|doesn't have any credits)",  # xAI
    r"^BILLING_DISABLED$|^User location is not supported|^Your prepayment credits are depleted",  # Gemini
    r"^insufficient_quota$|^billing_(hard_limit_reached|not_active)$",  # OpenAI
    r"^Insufficient (Balance|credits)",  # DeepSeek, OpenRouter
    r"^budget_exceeded$|^Budget has been exceeded|^ExceededBudget",  # LiteLLM
)
_NO_CREDIT = r"insufficient_quota|credit_balance|spend_limit|usage_limit|billing_hard_limit"
_NO_MODEL = r"model_not_found|invalid model|unknown model|\bmodel\b[^.]{0,80}\bnot (exist|found)"

# What belongs to one row, however many rows get it.
_TOO_LONG = _any_of(
    r"context.(length|size|window|limit)|string_above_max_length",  # OpenAI, vLLM, llama.cpp, Ollama, OpenRouter
    r"\b(prompt|input|request|payload|message|string|entity)s?.(is.)?too.(long|large)",  # Anthropic, Bedrock
    r"maximum (prompt|input|model) length|reduce the length of the messages",  # xAI, vLLM, Groq
    r"input token count.{0,30}exceeds|payload size exceeds",  # Gemini
    r"too many (input )?tokens|input tokens exceed|max_tokens_per_request",  # Bedrock, OpenAI
)
_FILTERED = _any_of(
    r"content.?(management.)?(filter|policy)|ResponsibleAIPolicy",  # Azure, OpenAI, Anthropic
    r"moderation|flagged|guardrail|^invalid_prompt$|safety system|usage (policy|guidelines)",  # OpenRouter, OpenAI, xAI
    r"PROHIBITED_CONTENT|Content Exists Risk|inappropriate content",  # Gemini, DeepSeek, Alibaba
)
_BAD_MEDIA = _any_of(
    r"invalid.(base64|image|file|pdf)|unsupported.(image|mime)|image_parse_error|while downloading",  # OpenAI
    r"\b(not|unable to|failed.to|cannot).(process|download|fetch|load|decode|identify|retrieve|extract)"
    r".{0,20}(image|file|media|URL|content)",  # Anthropic, Gemini, Groq, vLLM, llama.cpp, OpenRouter
    r"image.{0,30}(exceeds|too.(large|small)|not valid|does not match)|(too many|at most \d+) image",
)
_BAD_MESSAGE = _any_of(
    r"^(Invalid )?'?(messages|input|contents)(\.|\[)\[?\d|^Invalid (value for )?'(messages|content|input)'",
    r"non-?empty|(not|cannot) be (an )?empty|contents is not specified|must have a text parameter",  # Anthropic, Gemini
    r"at least one message|roles must alternate|must be (followed by tool messages|a response to a prece)",
    r"No tool (output|call) found|^invalid_function_parameters$",  # OpenAI; tools may come from the row
    r"^json_validate_failed$|^tool_use_failed$|^output_parse_failed$",  # Groq: what the model wrote for this row
)

# The first rule that matches gives an HTTP error its kind.
ERROR_RULES = (
    ErrorRule(_ANY_STATUS, ErrorKind.SETUP, _BAD_KEY, models_only=True),
    ErrorRule({402}, ErrorKind.THROTTLED, header="retry-after"),  # OpenRouter
    ErrorRule(_ANY_STATUS, ErrorKind.SETUP, _NO_ACCOUNT, models_only=True),
    ErrorRule({429}, ErrorKind.SETUP, _NO_CREDIT),  # OpenAI
    ErrorRule({429}, ErrorKind.ITEM, "request too large"),  # OpenAI: larger than the whole token limit
    ErrorRule({429}, ErrorKind.SETUP, r"^\w+PerDay", models_only=True),  # Gemini's quotaId, whatever wait it asks for
    ErrorRule({429}, ErrorKind.THROTTLED, wait=60),  # Groq's and OpenAI's daily quotas refill all day
    ErrorRule({429}, ErrorKind.SETUP, r"per.day", models_only=True),  # the same, and OpenRouter's
    ErrorRule({429}, ErrorKind.THROTTLED),
    ErrorRule(_ANY_STATUS, ErrorKind.THROTTLED, r"^\S+ is temporarily rate-limited upstream"),  # OpenRouter
    ErrorRule({401, 402, 407}, ErrorKind.SETUP),
    ErrorRule({503, 529}, ErrorKind.OUTAGE),  # 529 is Anthropic's "overloaded"
    ErrorRule({*_CLIENT_ERRORS, 500, 502}, ErrorKind.ITEM, _TOO_LONG, models_only=True),  # gateways make it a 5xx
    ErrorRule({500}, ErrorKind.ITEM, "^(image|audio) input is not supported", models_only=True),  # llama.cpp
    ErrorRule({408, 409, 425, *range(500, 600)}, ErrorKind.TRANSIENT),
    ErrorRule(_ANY_STATUS, ErrorKind.SETUP, "^model_not_found$", models_only=True),  # OpenAI
    ErrorRule({400, 404}, ErrorKind.REFUSED, "matching your guardrail", models_only=True),  # OpenRouter's data policy
    ErrorRule(_CLIENT_ERRORS, ErrorKind.ITEM, _any_of(_FILTERED, _BAD_MEDIA, _BAD_MESSAGE), models_only=True),
    ErrorRule({413}, ErrorKind.ITEM),
    ErrorRule(_ANY_STATUS, ErrorKind.REFUSED, _NO_MODEL, models_only=True),  # compatible servers, in their own words
    ErrorRule({404}, ErrorKind.REFUSED, models_only=True),
    ErrorRule({403}, ErrorKind.ITEM, r"moderation|flagged|content.?(filter|policy)"),
    ErrorRule({403, 405, *range(400)}, ErrorKind.REFUSED),
    ErrorRule(_ANY_STATUS, ErrorKind.REJECTED, models_only=True),
)


def http_error(
    status: int, body: object, headers: Mapping[str, str], is_model: bool = True, sent: bytes = b""
) -> StepError:
    """Reads an error reply. `sent` is the request's body, whose words are not the provider's if it quotes them."""
    cause, wait = cause_of(status, body), retry_after(headers)
    shown = f"redirected to {headers.get('location')}" if 300 <= status < 400 else cause.shown
    return StepError(
        f"HTTP {status}: {shown}".rstrip(": "),
        _error_kind(cause, headers, is_model, sent),
        status=cause.status,
        param=cause.param,
        headers=headers,
        retry_after=cause.retry_after if wait is None else wait,
    )


def _error_kind(cause: Cause, headers: Mapping[str, str], is_model: bool, sent: bytes) -> ErrorKind:
    status = min(max(cause.status, 0), 599)  # a code inside a 200 can be any number
    wait = retry_after(headers)
    if is_model and status == 400 and _cap_fills_the_context(cause.message):
        return ErrorKind.REJECTED
    for rule in ERROR_RULES:
        if status not in rule.statuses or (rule.models_only and not is_model):
            continue
        if (rule.header and rule.header not in headers) or (rule.wait and (wait is None or wait > rule.wait)):
            continue
        if not rule.pattern:
            return rule.kind
        may_be_quoted = rule.kind is not ErrorKind.ITEM and status != 429
        for text in (*cause.codes, cause.message):
            found = re.search(rule.pattern, text, re.IGNORECASE)
            if found and not (may_be_quoted and found[0].encode(errors="ignore") in sent):
                return rule.kind
    return ErrorKind.ITEM


def _cap_fills_the_context(message: str) -> bool:
    """vLLM and OpenRouter speak of the context's length even where the output cap alone leaves no room for a row."""
    context = re.search(r"maximum context length is (\d+)", message)
    cap = re.search(r"(?<=tokens' is too large: )\d+|\d+(?= in the (?:completion|output)| output tokens)", message)
    return bool(context and cap and int(cap[0]) >= int(context[1]))


def refuses_include(error: StepError) -> bool:
    """OpenAI's models that do not reason, and some compatible servers, refuse a request for encrypted reasoning."""
    return error.status in (400, 422) and bool(
        re.search(r"(?i)\binclude\b|encrypted.content", f"{error.param} {error}")
    )


def raise_for_embedded_error(reply: dict[str, Any], headers: Mapping[str, str]) -> None:
    """OpenRouter and other gateways report a failure inside a 200: for the whole reply, or for its choice."""
    match reply:
        case {"error": error} if error:
            has_begun = False
        case {"choices": [{"error": error}, *_]} if error:
            has_begun = True
        case _:
            return
    failure = http_error(status_in(fields_of(error), 502), {"error": error}, headers)
    failure.maybe_billed = has_begun
    raise failure
