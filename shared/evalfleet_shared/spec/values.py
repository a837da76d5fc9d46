"""The kinds of value that the experiment file's keys take. No message here repeats a value, which may be a secret."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from evalfleet_shared import templates

_CREDENTIAL = re.compile(
    r"(proxy-)?authorization|cookie|(.*[-_])?(api[-_]?key|secret|password|(access|auth|api|private)[-_]?token)"
    r"|.*-(subscription|functions|access|secret)-key|x-.*-token|x-token",
    re.IGNORECASE,
)
_CREDENTIAL_IN_URL = ("key", "token", "sig", "signature")
_RANDOM_RUN = re.compile(r"(?=[A-Z]*[a-z0-9])[A-Za-z0-9]{20}")  # as in gsk_... and hf_..., which are valid names
_HEADERS_FIX = "Name a variable in bearer_env or headers_env"
_BODY_FIX = "Send it from a function, or in a header"
_DECISIONS = {"true": True, "yes": True, "false": False, "no": False}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}


def function_path(path: str) -> str:
    module, _, name = path.partition(":")
    if not module or not name:
        raise ValueError('should name a function as "module:name"')
    if module.endswith(".py") and not name.startswith("<"):
        raise ValueError('should name a module, without .py, as in "folder.module:name"')
    return path


def _decision(value: object) -> object:
    """A variable's value is text, even where it spells a boolean."""
    if isinstance(value, str) and ":" in value:
        return function_path(value)
    if (decision := _DECISIONS.get(str(value).strip().casefold())) is None:
        raise ValueError('should be true, false, or a function as "module:name"')
    return decision


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        _ = "{{" in parts.netloc or parts.port
    except ValueError:
        raise ValueError("has a malformed host or port") from None
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise ValueError("should be a URL that starts with http:// or https://")
    literal_keys = [name for name, value in parse_qsl(parts.query) if "{{" not in value]
    if "@" in parts.netloc or any(name in _CREDENTIAL_IN_URL or _CREDENTIAL.fullmatch(name) for name in literal_keys):
        raise ValueError("holds a key or password, which would be stored. Name a variable with a *_env key instead")
    return url.strip()


def _variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or _RANDOM_RUN.search(name):
        raise ValueError("should be the name of an environment variable, such as MY_API_KEY, and not its value")
    return name


def _reject_credentials(values: object, fix: str, allow_templates: bool = False) -> Any:
    for name, value in values.items() if isinstance(values, Mapping) else ():
        is_literal = isinstance(value, str) and value and not (allow_templates and "{{" in value)
        if is_literal and _CREDENTIAL.fullmatch(name):
            raise ValueError(f"{name} is a secret, and would be stored. {fix}")
    return values


def _params(params: dict[str, Any]) -> dict[str, Any]:
    for values in (params, *(params.get(name) for name in ("extra_headers", "extra_query", "extra_body"))):
        _reject_credentials(values, "Name a variable in api_key_env")
    return params


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("is not a known encoding. Common ones are utf-8, cp1252, gb18030 and utf-16") from None
    return name


def _delimiter(given: str) -> str:
    delimiter = _DELIMITER_NAMES.get(given, given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError('should be one character, such as ";", or the word tab')
    return delimiter


def _column_names(given: list[str]) -> list[str]:
    names = [name.strip() for name in given]
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("has a blank or repeated name. Give each column its own")
    return names


def one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError("should be one line of text")
    return text


def template(source: str, info: ValidationInfo) -> str:
    """A plan that is read from JSON is not compiled: that evaluates a template's constants, and it may be imported."""
    return source if info.mode == "json" else templates.validate(source)


def _text_or_file(value: object) -> object:
    file = value.get("file") if isinstance(value, dict) and len(value) == 1 else None
    if isinstance(value, dict | list | bool) and not (isinstance(file, str) and file and "\0" not in file):
        raise ValueError("should be previous, pinned, an id, a name, or an archive as {file: main.evalfleet}")
    return value


def short_for(key: str, schema: object) -> BeforeValidator:
    """Lets a bare string stand for a mapping with that one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, schema)


TEXT_OR_FILE = BeforeValidator(_text_or_file)
Template = Annotated[str, AfterValidator(template)]
FunctionPath = Annotated[str, AfterValidator(function_path)]
Decision = Annotated[bool | str, BeforeValidator(_decision)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Headers = Annotated[dict[str, str], AfterValidator(partial(_reject_credentials, fix=_HEADERS_FIX))]
Body = Annotated[Any, AfterValidator(partial(_reject_credentials, fix=_BODY_FIX, allow_templates=True))]
Params = Annotated[dict[str, Any], AfterValidator(_params)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Delimiter = Annotated[str, AfterValidator(_delimiter)]
ColumnNames = Annotated[list[str], Field(min_length=1), AfterValidator(_column_names)]
Share = Annotated[float, Field(ge=0, le=1)]
