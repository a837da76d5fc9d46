"""What the parts of `Client` have in common."""

from typing import TYPE_CHECKING, Any

from evalfleet.runs.connections import Connections
from evalfleet.runs.unsupported import missing_attribute
from evalfleet_shared.errors import Refused


class StoreClient:
    _connections: Connections

    if not TYPE_CHECKING:  # a type checker should still report a misspelt name

        def __getattr__(self, name: str) -> Any:
            raise missing_attribute("Client", name, dir(self))


def one_of(name: str | None, id: object, kind: str = "dataset") -> str:
    if (name is None) == (id is None):
        raise Refused(f"Give exactly one of {kind}_name and {kind}_id.")
    return str(id if name is None else name)


def count_of(given: int | None, name: str) -> int | None:
    if not (given is None or (isinstance(given, int) and given >= 0)):
        raise Refused(f"{name} should be a whole number, and not below 0.")
    return given


def includes(metadata: dict[str, Any], wanted: object) -> bool:
    if not isinstance(wanted, dict | None):
        raise Refused("metadata should be a dict.")
    return all(metadata.get(name) == value for name, value in (wanted or {}).items())
