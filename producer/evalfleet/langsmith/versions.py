"""Finds the version of a stored dataset that an `as_of` names."""

from datetime import UTC, datetime

from evalfleet_collector.store import datasets
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.datasets import Dataset, DatasetVersion
from evalfleet_shared.errors import Problem, Refused, suggest

LATEST = "latest"


def versions_of(db: Database, dataset: Dataset) -> list[DatasetVersion]:
    """Returns the newest first, which has the tag "latest"."""
    versions = datasets.versions_of(db, dataset)
    if not versions:
        raise Refused(f"The dataset {dataset.name!r} has been deleted.")
    versions[0].tags.append(LATEST)
    return versions


def version_at(db: Database, dataset: Dataset, as_of: object) -> DatasetVersion:
    """`as_of` is a tag, a time or a time in ISO 8601. Raises Refused, and never gives another version instead."""
    versions = versions_of(db, dataset)
    if isinstance(as_of, str):
        if tagged := [version for version in versions if as_of in version.tags]:
            return tagged[0]
        try:
            as_of = datetime.fromisoformat(as_of)
        except ValueError:
            fix = suggest(str(as_of), [tag for version in versions for tag in version.tags])
            raise Refused(Problem(f"The dataset {dataset.name!r} has no version tagged {as_of!r}.", fix)) from None
    if not isinstance(as_of, datetime):
        raise Refused(f"as_of should be a datetime or a tag, and not of type {type(as_of).__name__}.")
    # Scripts get a time without a zone from both `now()` and `utcnow()`.
    readings = [as_of] if as_of.tzinfo else [as_of.replace(tzinfo=UTC), as_of.astimezone()]
    found = [next((version for version in versions if version.as_of <= moment), None) for moment in readings]
    if found[0] != found[-1]:
        what = f"as_of has no time zone, and names one version of {dataset.name!r} in UTC and another in local time."
        raise Refused(Problem(what, "Give it one, as datetime.now(timezone.utc) does."))
    if found[0] is None:
        what = f"The dataset {dataset.name!r} has no version as of {as_of.isoformat()}."
        raise Refused(Problem(what, f"Its history begins at {versions[-1].as_of.isoformat()}."))
    return found[0]
