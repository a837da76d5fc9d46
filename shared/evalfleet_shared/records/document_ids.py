"""Reads the ids of retrieved and of relevant documents, in the forms that retrievers and datasets give them."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from evalfleet_shared.cells import parse_cell
from evalfleet_shared.json_values import get_path

_ID_FIELDS = ("id_", "_id", "doc_id", "docid", "document_id", "chunk_id", "node_id")
_GRADE_FIELDS = ("grade", "relevance", "rel", "relevant", "is_relevant", "label", "score")
_HOLDERS = ("", "metadata.", "node.")  # LangChain has the second, and LlamaIndex the third
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")  # as pandas writes a column of ids that has a gap
_SEVERAL = re.compile(r"[,;|\s]|^[\[{(]")
_PRINTED_OBJECT = re.compile(r"<.* at 0x[0-9a-fA-F]+>$|\w+\(\w+=")
_NO_ORDER = "which has no order. Give a list, with the best first"


def parse_ids(value: object, is_ranked: bool) -> Any:
    """Returns the list or the object that a text holds, or else the value. Raises ValueError if that is in doubt."""
    parsed = parse_cell(value)
    if isinstance(parsed, str) and _SEVERAL.search(parsed.strip()):
        raise ValueError(
            "is one text that may hold several ids. Write it as a JSON list, or name its column and a separator under"
            " dataset.lists"
        )
    if is_ranked and isinstance(value, str) and value.lstrip().startswith("{") and isinstance(parsed, list):
        raise ValueError(f"is a set, {_NO_ORDER}")
    return parsed


def ranked_ids(value: object, id_field: str | None = None) -> list[str]:
    """Returns the ids in order, with any repeats. Raises ValueError."""
    parsed = parse_ids(value, is_ranked=True)
    if isinstance(parsed, dict) and not _is_document(parsed, id_field):
        raise ValueError(f"is an object, {_NO_ORDER}")
    entries = _entries(parsed)
    if len(entries) == 1 and isinstance(entries[0], list) and len(set(map(type, entries[0]))) < 2:
        entries = entries[0]  # Chroma and FAISS give one list for each query
    return [_id_of(entry[0] if _is_pair(entry) else entry, id_field) for entry in entries]


def grades_by_id(value: object, id_field: str | None = None) -> dict[str, float]:
    """Returns the grade of each relevant id, which is above 0. Raises ValueError."""
    grades: dict[str, float] = {}
    for document, given in _judgments(parse_ids(value, is_ranked=False), id_field):
        grade = _grade(given)
        if grades.setdefault(_id_of(document, id_field), grade) != grade:
            raise ValueError("gives one id two grades")
    return {name: grade for name, grade in grades.items() if grade > 0}


def _judgments(value: Any, id_field: str | None) -> Iterator[tuple[object, object]]:
    if isinstance(value, dict) and not _is_document(value, id_field):
        yield from value.items()
        return
    for entry in _entries(value):
        if _is_pair(entry):
            yield entry[0], entry[1]
        else:
            fields = entry if isinstance(entry, dict) else {}
            yield entry, next((fields[name] for name in _GRADE_FIELDS if name in fields), 1)


def _entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_pair(entry: object) -> bool:
    """Returns whether it is a document with its score or its grade."""
    return isinstance(entry, list) and len(entry) == 2 and isinstance(entry[1], int | float)


def _is_document(fields: dict[str, Any], id_field: str | None) -> bool:
    return bool(_ids_in(fields, id_field))


def _ids_in(document: dict[str, Any], id_field: str | None) -> list[object]:
    """Returns the values of the likeliest fields that the document has."""
    groups = (
        [[id_field]]
        if id_field
        else [[holder + name for name in names] for holder in _HOLDERS for names in (["id"], _ID_FIELDS)]
    )
    for paths in groups:
        found = []
        for path in paths:
            with suppress(LookupError):
                found.append(get_path(document, path))
        if ids := [each for each in found if each is not None]:
            return ids
    return []


def _id_of(entry: object, id_field: str | None) -> str:
    """A number and its text are the same id."""
    if isinstance(document := parse_cell(entry), dict):  # a chunk that was an object is kept as its JSON
        ids = {_id_of(each, None) for each in _ids_in(document, id_field)}
        if len(ids) == 1:
            return ids.pop()
        lack = "several ids" if ids else f"no {id_field or 'id'!r}"
        raise ValueError(f"holds a document with {lack}. Give the path of its id as the option `id_field`")
    if isinstance(entry, bool) or not isinstance(entry, str | int | float) or not str(entry).strip():
        raise ValueError("holds an entry that is blank, or is neither an id nor a document")
    text = " ".join(str(entry).split())
    if _PRINTED_OBJECT.match(text):
        raise ValueError("holds an object whose fields cannot be read. Give its id, or a dict with an 'id'")
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def _grade(given: object) -> float:
    if given is None:  # Parquet gives each row the keys of all the others
        return 0
    with suppress(ValueError, OverflowError):
        if isinstance(given, str | int | float) and math.isfinite(grade := float(given)):
            return grade
    raise ValueError("holds a grade that is not a number")
