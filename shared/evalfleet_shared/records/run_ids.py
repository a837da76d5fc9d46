"""The ids of runs. One is the same in every process, and leads back to its experiment, item and call."""

import hashlib
from typing import NamedTuple, Self
from uuid import UUID

MAX_CALL = 0xFFE  # the highest number of a call that an id can hold

_VERSION, _VARIANT = 8, 0b10  # a UUID of the application's own layout


class RunAddress(NamedTuple):
    """The digests of an experiment's id and of an item in it, and the number of one of that item's calls, if any."""

    experiment: int
    item: int
    call: int | None = None

    @classmethod
    def of(cls, experiment_id: str, example_id: str, repetition: int) -> Self:
        return cls(experiment_digest(experiment_id), item_digest(experiment_id, example_id, repetition))

    @classmethod
    def in_id(cls, run_id: UUID) -> Self | None:
        """Returns None for the id of a run that is in no experiment."""
        if run_id.version != _VERSION:
            return None
        bits = run_id.int
        call, item = bits >> 64 & 0xFFF, (bits >> 80) << 14 | bits >> 48 & 0x3FFF
        return cls(bits & (1 << 48) - 1, item, call - 1 if call else None)

    def id_of(self, call: int | None = None) -> UUID:
        """Returns the id of the item's run, or of one of its calls."""
        high = (self.item >> 14) << 16 | _VERSION << 12 | (0 if call is None else min(call, MAX_CALL) + 1)
        return UUID(int=high << 64 | _VARIANT << 62 | (self.item & 0x3FFF) << 48 | self.experiment)


def experiment_digest(experiment_id: str) -> int:
    return _digest(experiment_id, 48)


def item_digest(experiment_id: str, example_id: str, repetition: int) -> int:
    return _digest(f"{experiment_id}\n{example_id}\n{repetition}", 62)


def _digest(text: str, bits: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8]) >> 64 - bits
