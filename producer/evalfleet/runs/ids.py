"""Makes and checks the ids of experiments and matrices."""

import re
import secrets

from evalfleet_collector.store import experiments, matrices
from evalfleet_collector.store.database import Database
from evalfleet_shared.errors import Problem, Refused

_MAX_LABELS_LENGTH = 48


def id_stem(name: str) -> str:
    """What an id can hold of a name."""
    return re.sub(r"[^-.0-9A-Z_a-z]+", "-", name).strip("-.")


def is_taken(db: Database, wanted: str) -> bool:
    return bool(experiments.by_id(db, wanted) or matrices.by_id(db, wanted))


def new_id(db: Database, name: str, given: str | None) -> str:
    """Raises Refused if one is given that cannot be used."""
    if given is None:
        return f"{id_stem(name) or 'experiment'}-{secrets.token_hex(4)}"
    if not experiments.is_valid_id(given):
        raise Refused(Problem(f"{given!r} cannot be an id.", "Use a text of letters, digits, dots and hyphens."))
    if is_taken(db, given):
        raise experiments.id_taken(given)
    return given


def variant_ids(db: Database, matrix_id: str, variants: list[dict[str, str]]) -> list[str]:
    """Each ends in its labels, where those are short and tell the variants apart, and otherwise in its number."""
    endings = [id_stem("-".join(labels.values())) for labels in variants]
    if len(set(endings)) < len(endings) or not all(0 < len(ending) <= _MAX_LABELS_LENGTH for ending in endings):
        endings = [str(number) for number in range(1, len(variants) + 1)]
    ids = [f"{matrix_id}-{ending}" for ending in endings]
    if taken := next((each for each in ids if is_taken(db, each)), None):
        raise experiments.id_taken(taken)
    return ids
