"""Guards an experiment's values from the ways in which valid YAML differs from what its writer meant."""

import re

import yaml

from evalfleet.config.yaml_loader import PLAIN_VALUES, TAG, Loader
from evalfleet_shared.errors import KeyPath, Problem, Refused

_PROSE_KEYS = (
    *("prompt", "system", "instructions", "template", "criteria"),
    *("text", "pattern", "response", "reference", "value"),
)
_NAME_KEYS = (
    *("name", "description", "model", "judge", "embedder", "baseline"),
    *("dataset", "path", "sheet", "id", "inputs", "columns", "column", "script", "cluster", "images", "query", "file"),
)
_FREE_FORM_KEYS = ("params", "metadata", "body", "schema")
_HASH_IN_TEXT = re.compile(r" #(?:[0-9]|##)")
_ESCAPE_IN_TEXT = re.compile(r"\x08|[\a\f\v][a-z]")
_OPENINGS = (yaml.FlowMappingStartToken, yaml.FlowSequenceStartToken)
_CLOSINGS = (yaml.FlowMappingEndToken, yaml.FlowSequenceEndToken)


def check_commas(source: bytes | str, label: str) -> None:
    """Raises Refused for `{mean: 0,7}` or `{system: Be brief, and kind}`, where what follows the comma is a key."""
    tokens = list(yaml.scan(source, lambda stream: Loader(stream, label)))  # type: ignore[arg-type]
    in_mapping: list[bool] = []
    for colon, before, token, after in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
        if isinstance(before, _OPENINGS):
            in_mapping.append(isinstance(before, yaml.FlowMappingStartToken))
        elif isinstance(before, _CLOSINGS):
            in_mapping.pop()
        ends_value = isinstance(colon, yaml.ValueToken) and isinstance(token, yaml.FlowEntryToken)
        if ends_value and in_mapping[-1] and _is_bare(before) and _is_bare(after):
            fix = "Write a number with a point and no comma, and put text that has a comma in quotes."
            raise Refused(Problem("a comma cuts a value short here.", fix, f"{label}:{token.start_mark.line + 1}"))


def _is_bare(token: yaml.Token) -> bool:
    """`{a:b}` is left out, since it is reported as a key with no space after it."""
    return isinstance(token, yaml.ScalarToken) and token.plain and not re.match(r"\w++[:=]", token.value)


def keep_text_whole(node: yaml.Node, lines: list[str], label: str, key: KeyPath = ()) -> None:
    """Keeps 1.10 as typed where text is wanted. Raises Refused for text that a comment or an escape has damaged."""
    if key[:1] == ("matrix",) and len(key) > 1:  # each choice is a value of the key that varies, whatever its label
        is_labelled = len(key) == 2 and isinstance(node, yaml.MappingNode)
        for choice in [value for _, value in node.value] if is_labelled else [node]:
            keep_text_whole(choice, lines, label, (*str(key[1]).split("."), *key[3:]))
    elif isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            keep_text_whole(value, lines, label, (*key, name.value))
    elif isinstance(node, yaml.SequenceNode):
        for entry in node.value:
            keep_text_whole(entry, lines, label, key)
    elif key and not any(part in _FREE_FORM_KEYS for part in key):
        if key[-1] in _PROSE_KEYS:
            _check_prose(node, lines, label, is_pattern=key[-1] == "pattern")
        # A context's value is text only where it is compared, and 1_000 is a number even there.
        is_number = key[-1] == "value" and ("_" in node.value or not {"reference", "keywords"}.intersection(key))
        is_plain_text = key[-1] in (*_PROSE_KEYS, *_NAME_KEYS) and not is_number and not getattr(node, "style", None)
        if is_plain_text and respelling_of(node.value):
            node.tag = TAG + "str"


def respelling_of(text: str) -> str | None:
    """Returns how the number that YAML reads in the text is written, if that is another text: 1.1 for 1.10."""
    for kind, convert in (("int", int), ("float", float)):
        if re.fullmatch(PLAIN_VALUES[kind], text):
            respelt = str(convert(text.replace("_", "")))
            return None if respelt == text else respelt
    return None


def _check_prose(node: yaml.Node, lines: list[str], label: str, is_pattern: bool) -> None:
    end, style = node.end_mark, getattr(node, "style", None)
    rest = lines[end.line][end.column :] if end.line < len(lines) else ""
    is_comment = node.value.endswith((".", "?", "!")) and not rest.startswith(" ##")  # as in `Be brief. #2 was worse`
    if not style and _HASH_IN_TEXT.match(rest) and not is_comment:
        fix = "Put the value in single quotes. If it is a comment, put another space before it."
        raise Refused(Problem("a # cuts a value short here.", fix, f"{label}:{end.line + 1}"))
    if style == '"' and not is_pattern and _ESCAPE_IN_TEXT.search(node.value):  # a pattern has a check of its own
        what = r"in double quotes, \a, \b, \f and \v are control characters."
        raise Refused(Problem(what, "Put a value with backslashes in single quotes.", f"{label}:{end.line + 1}"))
