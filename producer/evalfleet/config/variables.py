"""`${VAR}` and `${VAR:-default}` in an experiment file's values."""

import os
import re
from typing import Any

from evalfleet_shared.errors import KeyPath, Problem
from evalfleet_shared.json_values import encodable
from evalfleet_shared.secrets import SECRET_NAME

_VARIABLE = re.compile(r"\$(?P<escaped>\$?)\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")
_OTHER_SHELL_FORM = re.compile(r"(?<!\$)\$\{[A-Z_][A-Z_0-9]*(?::[^-}]|[-=?])[^}]*\}|\$\{\w+:-[^}]*\$\{")
_API_KEY = re.compile(r"(Bearer )?(sk-|gsk_|hf_|xai-|AIza)(?=[\w-]*[A-Za-z0-9]{20})[\w-]+")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d+)?")
# By key, what stands for a value that cannot be filled in (None: its own text), so that the rest can be checked.
_STAND_INS: dict[str | int, str | None] = {
    **dict.fromkeys(["dataset", "path", "column", "model", "judge", "embedder"]),
    **dict.fromkeys(["base_url", "url"], "http://unset"),
}
_USE_ENV_KEYS = "Give only its name, in api_key_env, bearer_env, headers_env or url_env."


def expanded(value: Any, problems: list[Problem], key: KeyPath = ()) -> Any:
    """A copy with every variable filled in. What is wrong is added to `problems`."""
    if isinstance(value, dict):
        return {name: expanded(inner, problems, (*key, name)) for name, inner in value.items()}
    if isinstance(value, list):
        return [expanded(inner, problems, (*key, place)) for place, inner in enumerate(value)]
    if not isinstance(value, str):
        return value
    if _OTHER_SHELL_FORM.search(value):
        fix = "Write ${NAME} or ${NAME:-default}, or $${ for the text itself."
        problems.append(Problem("this form of variable is not read.", fix, key=key))
    known = len(problems)
    text = _VARIABLE.sub(lambda found: _filled(found, problems, key), value)
    if len(problems) > known and key[-1] in _STAND_INS:
        return _STAND_INS[key[-1]] or value
    if _API_KEY.fullmatch(text) and key[0] != "evaluators":  # an evaluator may look for a leak
        problems.append(Problem("looks like a key, and would be stored.", f"Export it. {_USE_ENV_KEYS}", key=key))
    return _typed(text, key) if _VARIABLE.fullmatch(value) else text


def _filled(found: re.Match[str], problems: list[Problem], key: KeyPath) -> str:
    name = found["name"]
    if found["escaped"]:
        return found[0][1:]
    if SECRET_NAME.search(name) and not name.endswith("_ENV"):
        problems.append(Problem(f"{name} looks like a secret, and its value would be stored.", _USE_ENV_KEYS, key=key))
        return ""
    filled = os.environ.get(name) or found["default"]
    if filled is None:
        fix = f"Export it, put it in .env, or write ${{{name}:-default}}."
        problems.append(Problem(f"{name} is not set.", fix, key=key))
    return encodable(filled or "")


def _typed(text: str, key: KeyPath) -> object:
    """Of a value that is one variable. Elsewhere the key's own type converts it; `params` have none."""
    if not text:
        return None
    if "params" not in key:
        return text
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[2] else int(text)
    return {"true": True, "false": False}.get(text, text)
