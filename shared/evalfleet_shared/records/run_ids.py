"""The ids of runs. One is the same in every process, and a call's leads back to its item's."""

from uuid import NAMESPACE_OID, UUID, uuid5

_ITEM_VERSION, _CALL_VERSION = 5, 8  # the latter is that of a UUID with the application's own layout
_MAX_CALL = 0xFFF  # a call's number takes the 12 bits that follow the version
_SHIFT = 64


def item_run_id(experiment_id: str, example_id: str, repetition: int) -> UUID:
    """Never change it: users keep these ids, and no store does."""
    return uuid5(NAMESPACE_OID, f"{experiment_id}\n{example_id}\n{repetition}")


def call_run_id(item: UUID, number: int) -> UUID:
    return UUID(int=stem_of(item) | (_CALL_VERSION << 12 | min(number, _MAX_CALL)) << _SHIFT)


def stem_of(run_id: UUID) -> int:
    """Returns the bits that the ids of an item's run and of its calls have in common."""
    return run_id.int & ~(0xFFFF << _SHIFT)


def is_of_an_item(run_id: UUID) -> bool:
    return run_id.version in (_ITEM_VERSION, _CALL_VERSION)


def call_number(run_id: UUID) -> int | None:
    """Returns None for the id of an item's own run."""
    return run_id.int >> _SHIFT & _MAX_CALL if run_id.version == _CALL_VERSION else None
