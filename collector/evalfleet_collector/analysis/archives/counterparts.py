"""Finds, in an archive, the experiment that a run is compared with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalfleet_collector.analysis.archives.contents import Archived, experiments_in
from evalfleet_collector.analysis.archives.reading import open_archive
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import shorten


@contextmanager
def counterpart_in(path: Path, variant: dict[str, str]) -> Iterator[Archived | None]:
    """`variant` holds the run's labels. Yields None for a variant that the archive's matrix lacks. Raises Refused."""
    with open_archive(path) as archive:
        members = experiments_in(archive)
        found = _namesake(path, members, variant) if archive.manifest.matrix else members[0]
        if found and found.record.kind == "pairwise":
            raise Refused(
                Problem("holds pairwise judgements, not answers.", "Export a run that they judge.", str(path))
            )
        if found and (record := found.record).status != "completed":
            what = f"holds {record.id}, which is {record.status}, with {record.done:,}/{record.total:,} items done."
            raise Refused(Problem(what, "Finish it where it ran, and export it again.", str(path)))
        yield found


def _namesake(path: Path, members: list[Archived], variant: dict[str, str]) -> Archived | None:
    if (keys := members[0].plan.variant.keys()) != variant.keys():
        this = f"varies {', '.join(variant)}" if variant else "is not a matrix"
        what = f"holds a matrix that varies {shorten(', '.join(keys))}, and this experiment {this}."
        fix = f"To compare with one of its variants, import it and name one, such as {members[0].record.id}."
        raise Refused(Problem(what, fix, str(path)))
    return next((each for each in members if each.plan.variant == variant), None)
