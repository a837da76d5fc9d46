"""Sandboxed Jinja. A template is rendered once, so the data in it is never read as a template."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalfleet_shared.json_values import as_text, to_json_value


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `inputs.items` means the column of that name, where there is one.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def to_printable(value: object) -> object:
    return as_text(to_json_value(value)) if value is None or isinstance(value, dict | list) else value


environment = _Environment(undefined=StrictUndefined, keep_trailing_newline=True, finalize=to_printable)
environment.globals = {"range": environment.globals["range"]}


class TemplateError(ValueError):
    """A template that is malformed, or that names something which the row lacks."""


@lru_cache(maxsize=1024)
def _compiled(source: str) -> Template:
    try:
        template = environment.from_string(source)
    except TemplateSyntaxError as error:
        raise TemplateError(f"the template is malformed: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise TemplateError("the template is nested too deeply") from None
    template.globals = dict(template.globals)  # each rendering copies them, and a ChainMap is slow to copy
    return template


def validate(source: str) -> str:
    _compiled(source)
    return source


def is_well_formed(source: str) -> bool:
    try:
        _compiled(source)
    except TemplateError:
        return False
    return True


def variables(source: str) -> set[str]:
    return meta.find_undeclared_variables(environment.parse(source))


def columns(source: str) -> set[str]:
    """Returns the columns that it may name: as `question`, `inputs.question` or `inputs["Best Answer"]`."""
    names = variables(source)
    for node in _lookups(environment.parse(source)):
        if isinstance(node.node, nodes.Name) and node.node.name in ("inputs", "outputs", "metadata"):
            names.add(node.attr if isinstance(node, nodes.Getattr) else str(getattr(node.arg, "value", "")))
    return names - {""}


def columns_in(sources: Iterable[str]) -> set[str]:
    """Returns the columns that any of them may name. One that is malformed names none."""
    return {name for source in sources if is_well_formed(source) for name in columns(source)}


def takes_all_inputs(source: str) -> bool:
    """Returns whether it uses `inputs` as a whole, and not only to name a column."""
    tree = environment.parse(source)
    by_name = {id(node.node) for node in _lookups(tree) if _key_of(node) not in (None, "items", "values")}
    return any(node.name == "inputs" and id(node) not in by_name for node in tree.find_all(nodes.Name))


def used_as_lists(source: str) -> set[str]:
    """Returns the names that it loops over, indexes or joins."""
    tree = environment.parse(source)
    used = [
        *(loop.iter for loop in tree.find_all(nodes.For)),
        *(lookup.node for lookup in tree.find_all(nodes.Getitem)),
        *(call.node for call in tree.find_all(nodes.Filter) if call.name in ("join", "first", "last", "map", "sort")),
    ]
    return {node.name for node in used if isinstance(node, nodes.Name)}


def literals(source: str) -> list[str]:
    """Returns the texts outside its fields and tags."""
    return [node.data for node in environment.parse(source).find_all(nodes.TemplateData)]


@lru_cache(maxsize=1024)
def sole_path(source: str) -> str | None:
    """Returns the dotted path of the one value that it copies, or None if it does more than that."""
    body = environment.parse(source.strip()).body
    if len(body) != 1 or not isinstance(body[0], nodes.Output) or len(body[0].nodes) != 1:
        return None
    node: nodes.Node | None = body[0].nodes[0]
    while isinstance(node, nodes.Filter) and node.name in ("trim", "string", "tojson"):
        node = node.node
    keys: list[str] = []
    while isinstance(node, nodes.Getattr | nodes.Getitem) and (key := _key_of(node)) is not None:
        keys.insert(0, key)
        node = node.node
    return ".".join([node.name, *keys]) if isinstance(node, nodes.Name) else None


def _lookups(tree: nodes.Template) -> list[nodes.Getattr | nodes.Getitem]:
    return [*tree.find_all(nodes.Getattr), *tree.find_all(nodes.Getitem)]


def _key_of(lookup: nodes.Getattr | nodes.Getitem) -> str | None:
    if isinstance(lookup, nodes.Getattr):
        return lookup.attr
    sign, key = ("-", lookup.arg.node) if isinstance(lookup.arg, nodes.Neg) else ("", lookup.arg)
    return f"{sign}{key.value}" if isinstance(key, nodes.Const) else None


def render(source: str, values: Mapping[str, Any]) -> str:
    try:
        return _compiled(source).render(values)
    except Exception as error:  # a user's expression can raise anything
        raise TemplateError(f"the template cannot be filled in: {error}") from None


def try_render(source: str, values: Mapping[str, Any]) -> str | None:
    try:
        return render(source, values)
    except TemplateError:
        return None


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings_in(inner)
