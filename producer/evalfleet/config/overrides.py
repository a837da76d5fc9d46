"""`--set dotted.key=YAML`."""

from typing import Any

from evalfleet.config.yaml_loader import Loader, refusing_bad_yaml
from evalfleet_shared.errors import KeyPath, Problem, Refused

_SHORT_FORMS = {
    "dataset": "path",
    "models": "model",
    "function": "path",
}  # what a bare string stands for; else a column


def apply_override(values: dict[str, Any], override: str) -> KeyPath:
    """Changes the values in place, and returns the key that it set. Raises Refused."""
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().split(".")
    if not equals or not all(parts):
        raise Refused(Problem("--set needs a key and a value.", "Write it as --set models.small.rpm=100."))
    holder: Any = values
    key: list[str | int] = []
    while True:
        step: Any = _entry(holder, parts, dotted) if isinstance(holder, list) else _key(holder, parts)
        key.append(step)
        if not parts:
            holder[step] = yaml_value(text, f"--set {dotted}")
            return tuple(key)
        inner = holder[step] if isinstance(holder, list) else holder.get(step)
        if not isinstance(inner, dict | list):
            holder[step] = _long_form(key, inner)
        holder = holder[step]


def yaml_value(text: str, label: str) -> Any:
    """Of a command-line option, read as the file's values are. Raises Refused."""
    try:
        with refusing_bad_yaml(label):
            loader = Loader(text, label)
            documents = [loader.construct_document(loader.take_node()) for _ in loader.documents()]
    except (Refused, UnicodeError):
        raise Refused(Problem("the value is not valid YAML.", "Put it in quotes.", label)) from None
    return documents[0] if documents else None


def _entry(entries: list[Any], parts: list[str], dotted: str) -> int:
    """By its number, or by the one key that it has, as an evaluator has its name."""
    if parts[0].isdecimal() and int(parts[0]) < len(entries):
        return int(parts.pop(0))
    named = [n for n, entry in enumerate(entries) if entry == parts[0] or _only_key(entry) == parts[0]]
    if len(named) != 1:
        fix = "Give the entry's number, counting from 0."
        raise Refused(Problem(f"--set {dotted}: that list has no single entry {parts[0]!r}.", fix))
    return named[0]


def _only_key(entry: object) -> str | None:
    return next(iter(entry)) if isinstance(entry, dict) and len(entry) == 1 else None


def _key(mapping: dict[str, Any], parts: list[str]) -> str:
    """A key with dots of its own wins, as models' names have them."""
    length = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in mapping), 1)
    key = ".".join(parts[:length])
    del parts[:length]
    return key


def _long_form(key: list[str | int], short: object) -> dict[str, Any]:
    """Of a bare string, so that setting one more key does not lose it."""
    if not isinstance(short, str):
        return {}
    if key[0] == "evaluators" and len(key) == 2:
        return {short: {}}
    section = key[-1] if key[0] == "evaluators" else key[0]
    return {_SHORT_FORMS.get(str(section), "column"): short}
