"""Images, each stored once by its content, and kept for as long as an experiment uses it."""

from collections.abc import Callable, Iterator, Sequence

from sqlalchemy import Connection, Executable, delete, exists, func, insert, select

from evalfleet_collector.store.database import Database
from evalfleet_collector.store.tables import image_uses, images

_LOCK = 0x696D6167
_PAGE, _CHUNK_BYTES = 500, 8 * 2**20


def read(db: Database, digest: str) -> bytes | None:
    return next(iter(db.fetch_column(select(images.c.data).where(images.c.digest == digest))), None)


def size(db: Database, digest: str) -> int | None:
    return next(iter(db.fetch_column(select(func.length(images.c.data)).where(images.c.digest == digest))), None)


def used_by(db: Database, experiment_pk: int) -> list[str]:
    return sorted(db.fetch_column(select(image_uses.c.digest).where(image_uses.c.experiment == experiment_pk)))


def add(
    db: Database, experiment_pk: int, digests: Sequence[str], load: Callable[[str], bytes], keep_alive: Executable
) -> None:
    """Records that the experiment uses the images, and loads only those that the store lacks.

    The use comes first, so that no deletion can take an image that was seen to be there. Each transaction runs
    `keep_alive`.
    """
    for start in range(0, len(digests), _PAGE):
        page = digests[start : start + _PAGE]
        with db.writing() as connection:
            _lock(db, connection)
            connection.execute(keep_alive)
            connection.execute(insert(image_uses), [{"experiment": experiment_pk, "digest": each} for each in page])
        held = db.fetch_column(select(images.c.digest).where(images.c.digest.in_(page)))
        for rows in _chunks(sorted(set(page).difference(held)), load):  # in order, or two writers could deadlock
            with db.writing() as connection:
                connection.execute(keep_alive)
                connection.execute(db.insert_if_absent(images), rows)


def unused(db: Database) -> list[str]:
    return db.fetch_column(select(images.c.digest).where(~exists().where(image_uses.c.digest == images.c.digest)))


def delete_if_unused(db: Database, digest: str) -> None:
    with db.writing() as connection:
        _lock(db, connection)
        connection.execute(
            delete(images).where(images.c.digest == digest, ~exists().where(image_uses.c.digest == digest))
        )


def _lock(db: Database, connection: Connection) -> None:
    """On PostgreSQL a deletion would not see a use that is about to be committed. SQLite has one writer at a time."""
    if not db.is_sqlite:
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))


def _chunks(digests: list[str], load: Callable[[str], bytes]) -> Iterator[list[dict[str, object]]]:
    rows, size = list[dict[str, object]](), 0
    for digest in digests:
        rows.append({"digest": digest, "data": (data := load(digest))})
        if (size := size + len(data)) > _CHUNK_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
