"""Applies `--set dotted.key=YAML` to an experiment file's values."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from evalfleet.config.text_files import EVALUATOR_TEXTS, TARGET_TEXTS, USER_TEXTS
from evalfleet.config.yaml_loader import Loader, refusing_bad_yaml
from evalfleet.config.yaml_traps import check_commas, keep_text_whole
from evalfleet_shared.errors import KeyPath, Problem, Refused

# The key that a bare string stands for, by section. Elsewhere it is `column`.
_SHORT_FORMS = {"dataset": "path", "models": "model", "function": "path"}


class Override(NamedTuple):
    dotted: str
    value: Any
    key: KeyPath  # that it has set


def apply_overrides(values: dict[str, Any], overrides: Sequence[str] | Mapping[str, Any]) -> list[Override]:
    """Changes the values in place. A text is KEY=YAML, and a mapping holds the values themselves. Raises Refused."""
    if not isinstance(overrides, Mapping):
        return [_apply_text(values, override) for override in overrides]
    return [
        Override(key, value, set_value(values, key, deepcopy(value), "overrides")) for key, value in overrides.items()
    ]


def set_value(values: dict[str, Any], dotted: str, value: Any, origin: str) -> KeyPath:
    """Changes the values in place, and returns the key that it set. `origin` is for messages. Raises Refused."""
    container, key = _container_of(values, dotted, origin)
    container[key[-1]] = value
    return key


def has_value(values: dict[str, Any], dotted: str, origin: str) -> bool:
    """Returns whether `set_value` would replace a value. Raises Refused."""
    container, key = _container_of(deepcopy(values), dotted, origin)
    return isinstance(container, list) or container.get(key[-1]) is not None


def _container_of(values: dict[str, Any], dotted: str, origin: str) -> tuple[Any, KeyPath]:
    """Makes any sections that are missing on the way."""
    parts = dotted.split(".")
    container: Any = values
    key: list[str | int] = []
    while True:
        if isinstance(container, list):
            step: Any = _pop_index(container, parts, f"{origin} {dotted}")
        else:
            step = _pop_key(container, parts, is_matrix=key == ["matrix"])
        key.append(step)
        if not parts:
            return container, tuple(key)
        inner = container[step] if isinstance(container, list) else container.get(step)
        if not isinstance(inner, dict | list):
            container[step] = _long_form(key, inner)
        container = container[step]


def _apply_text(values: dict[str, Any], override: str) -> Override:
    dotted, equals, text = override.partition("=")
    if not equals or not all((dotted := dotted.strip()).split(".")):
        raise Refused(Problem("--set needs a key and a value.", "Write it as --set models.small.rpm=100."))
    _, key = _container_of(deepcopy(values), dotted, "--set")  # how the text is read depends on its key
    value = yaml_value(text, f"--set {dotted}", key)
    return Override(dotted, value, set_value(values, dotted, deepcopy(value), "--set"))


def yaml_value(text: str, label: str, key: KeyPath = ()) -> Any:
    """Parses a command-line option as the file's values are parsed. Raises Refused."""
    try:
        with refusing_bad_yaml(label):
            loader = Loader(text, label)
            nodes = [loader.take_node() for _ in loader.documents()]
    except (Refused, UnicodeError):
        raise Refused(Problem("the value is not valid YAML.", "Put it in quotes.", label)) from None
    if not nodes:
        return None
    check_commas(text, label)
    keep_text_whole(nodes[0], text.splitlines(), label, key)
    with refusing_bad_yaml(label):
        return loader.construct_document(nodes[0])


def _pop_index(entries: list[Any], parts: list[str], label: str) -> int:
    """Finds a list entry by its number, or by its only key, such as an evaluator's name."""
    if parts[0].isdecimal() and int(parts[0]) < len(entries):
        return int(parts.pop(0))
    names = [list(entry) if isinstance(entry, dict) else [entry] for entry in entries]
    named = [index for index, keys in enumerate(names) if keys == parts[:1]]
    if len(named) != 1:
        fix = "Give the entry's number, counting from 0."
        raise Refused(Problem(f"{label}: that list has no single entry {parts[0]!r}.", fix))
    return named[0]


def _pop_key(mapping: dict[str, Any], parts: list[str], is_matrix: bool) -> str:
    """Takes the next key from `parts`. An existing key with dots in it wins, since model names have them."""
    new = len(parts) if is_matrix else 1  # a matrix's keys are dotted themselves
    length = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in mapping), new)
    key = ".".join(parts[:length])
    del parts[:length]
    return key


def _long_form(key: list[str | int], short: object) -> dict[str, Any]:
    """Expands a bare string to a mapping, so that setting another key does not lose it."""
    if not isinstance(short, str) or key[-1] in (*TARGET_TEXTS, *USER_TEXTS, *EVALUATOR_TEXTS):
        return {}
    if key[0] == "evaluators" and len(key) == 2:
        return {short: {}}
    section = key[-1] if key[0] == "evaluators" else key[0]
    return {_SHORT_FORMS.get(str(section), "column"): short}
