"""Names a slice in an address, and finds its examples.

`--where` cannot do that: it takes several spellings for one value, and no column whose name holds `=`.
"""

from urllib.parse import quote, unquote

from pydantic_core import from_json

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment
from evalfleet_collector.store.scans import example_documents
from evalfleet_shared.json_values import digest
from evalfleet_shared.records.conditions import Fields, cell_in, values_in

_MAX_VALUE_LENGTH = 80  # a longer one is cut, and told from others by its digest


def slice_key(column: str, value: str | None) -> str:
    """Returns COLUMN=VALUE, in a form that an address and a form's field both keep as it is."""
    if value and len(value) > _MAX_VALUE_LENGTH:
        value = f"{value[:_MAX_VALUE_LENGTH]}…{digest(value)[:12]}"
    return f"{_quoted(column)}={_quoted(value or '')}"


def slice_name(key: str) -> str:
    column, _, value = key.partition("=")
    return f"{unquote(column)} = {unquote(value) or '(none)'}"


def slice_keys(example: Fields, column: str) -> list[str]:
    """Returns the keys of the slices that an example is in."""
    return [slice_key(column, value) for value in values_in(cell_in(example, column))]


def examples_in_slice(db: Database, experiment: Experiment, key: str) -> list[int]:
    """Returns their positions."""
    column, documents = unquote(key.partition("=")[0]), example_documents(db, experiment)
    return [position for position, each in enumerate(documents) if key in slice_keys(from_json(each), column)]


def _quoted(text: str) -> str:
    if text.isprintable() and "%" not in text and "=" not in text:
        return text
    return "".join(char if char.isprintable() and char not in "%=" else quote(char) for char in text)
