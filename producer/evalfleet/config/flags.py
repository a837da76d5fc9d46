"""Options that set a key of the experiment file, and that messages name in place of `--set`."""

from typing import NamedTuple


class Flag(NamedTuple):
    """It has the name of the key that it sets, as `--baseline` has."""

    key: str
    value: object
