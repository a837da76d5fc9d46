"""Reads an experiment file: YAML, then `--set`, then `${VAR}`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from evalfleet_shared import spec as sections
from evalfleet_shared.errors import KeyPath, Problem, Refused, problems_in
from evalfleet_shared.plain import plain
from evalfleet_shared.secrets import SECRET_NAME
from evalfleet_shared.spec import ExperimentSpec

MAX_FILE_BYTES = 2**20
MAX_VALUES = 100_000  # aliases can make a small file stand for a vast one

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_KEYS = {
    name
    for kind in vars(sections).values()
    for name in (kind.model_fields if isinstance(kind, type) and issubclass(kind, sections.Section) else ())
}


class _Loader(yaml.SafeLoader):
    """YAML 1.2's plain values: `no`, `1:30`, `007` and dates stay text, and `1e-3` is a number."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


@dataclass(frozen=True)
class ExperimentFile:
    path: Path
    spec: ExperimentSpec
    root: yaml.Node

    @property
    def folder(self) -> Path:
        return self.path.parent

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives the problems that are raised inside their place in this file."""
        with _locating(self.path, self.root):
            yield


@contextmanager
def _locating(path: Path, root: yaml.Node) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        located = [
            p if p.where or not p.key else replace(p, where=f"{path}:{_line(root, p.key)}") for p in refusal.problems
        ]
        raise Refused(*located) from None


def _line(node: yaml.Node, key: KeyPath) -> int:
    line = node.start_mark.line
    for part in key:
        if isinstance(node, yaml.MappingNode) and (pair := next((p for p in node.value if p[0].value == part), None)):
            line, node = pair[0].start_mark.line, pair[1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
    return line + 1


def parse_spec(values: dict[str, Any]) -> ExperimentSpec:
    """Raises Refused, with every problem."""
    try:
        return ExperimentSpec.model_validate(values)
    except ValidationError as error:
        raise Refused(*problems_in(error, sorted(_KEYS))) from None


def load(path: Path, overrides: Sequence[str] = ()) -> ExperimentFile:
    root, values = _read(path)
    with _locating(path, root):
        for override in overrides:
            _override(values, override)
        problems: list[Problem] = []
        values = _expanded(values, (), problems)
        if problems:
            raise Refused(*problems)
        values = {key: value for key, value in values.items() if value is not None}
        return ExperimentFile(path, parse_spec({"name": path.stem, **values}), root)


def _read(path: Path) -> tuple[yaml.Node, dict[str, Any]]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise Refused(Problem("is larger than 1 MiB.", "Is it the dataset? Give the experiment file.", str(path)))
        loader = _Loader(content)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise Refused(
                Problem("is not an experiment file.", "`evalfleet init` writes one to start from.", str(path))
            )
        _count_values(root, path)
        return root, plain(loader.construct_document(root))
    except OSError as error:
        raise Refused(Problem(f"cannot be read ({error.strerror}).", where=str(path))) from None
    except yaml.MarkedYAMLError as error:
        where = f"{path}:{error.problem_mark.line + 1}" if error.problem_mark else str(path)
        fix = "Indent with spaces, and quote a value that holds `: ` or starts with `{{`."
        raise Refused(Problem(f"is not valid YAML: {error.problem}.", fix, where)) from None
    except yaml.YAMLError:
        raise Refused(Problem("is not UTF-8 text.", "Save it as UTF-8.", str(path))) from None
    except Refused:
        raise
    except (ValueError, RecursionError):
        raise Refused(Problem("is nested too deeply, or holds a malformed value.", where=str(path))) from None


def _count_values(root: yaml.Node, path: Path) -> None:
    nodes = [root]
    for node in nodes:
        if isinstance(node, yaml.CollectionNode):
            nodes += [part[1] if isinstance(part, tuple) else part for part in node.value]
        if len(nodes) > MAX_VALUES:
            raise Refused(Problem(f"holds more than {MAX_VALUES:,} values.", where=str(path)))


def _override(values: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise Refused(Problem("--set needs a key and a value.", "Write it as --set models.small.rpm=100."))
    try:
        value = plain(yaml.load(text, _Loader))
    except (yaml.YAMLError, ValueError, RecursionError):
        raise Refused(Problem(f"--set {dotted}: the value is not valid YAML.", "Put it in quotes.")) from None
    holder: Any = values
    parts = dotted.split(".")
    while True:
        part: Any = parts.pop(0)
        if isinstance(holder, list):
            if not part.isdecimal() or int(part) >= len(holder):
                raise Refused(Problem(f"--set {dotted}: that list has no entry {part!r}.", "Entries count from 0."))
            part = int(part)
        else:
            while parts and part not in holder and any(key.startswith(f"{part}.") for key in holder):
                part += f".{parts.pop(0)}"  # a key with a dot of its own, as models' names have
        if not parts:
            holder[part] = value
            return
        inner = holder[part] if isinstance(holder, list) else holder.get(part)
        if not isinstance(inner, dict | list):
            holder[part] = _long_form(dotted, inner)
        holder = holder[part]


def _long_form(dotted: str, short: object) -> dict[str, Any]:
    """Of a bare string, so that setting one more key does not lose it."""
    if not isinstance(short, str):
        return {}
    section = dotted.partition(".")[0]
    return (
        {short: {}}
        if section == "evaluators"
        else {{"dataset": "path", "models": "model"}.get(section, "column"): short}
    )


def _expanded(value: Any, key: KeyPath, problems: list[Problem]) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(inner, (*key, name), problems) for name, inner in value.items()}
    if isinstance(value, list):
        return [_expanded(inner, (*key, place), problems) for place, inner in enumerate(value)]
    if not isinstance(value, str):
        return value

    def fill(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if SECRET_NAME.search(name) and not name.endswith("_ENV"):
            fix = "Name it in api_key_env, bearer_env, headers_env or url_env instead."
            problems.append(Problem(f"{name} looks like a secret, and its value would be stored.", fix, key=key))
            return ""
        if (filled := os.environ.get(name) or default) is None:
            problems.append(Problem(f"{name} is not set.", f"Export it, or write ${{{name}:-default}}.", key=key))
        return filled or ""

    text = _VARIABLE.sub(fill, value)
    if text != value and _VARIABLE.fullmatch(value) and "params" in key:  # no schema says what type these have
        return yaml.load(text, _Loader) if re.fullmatch(r"[-+]?\d[\d.]*|true|false", text) else text
    return text
