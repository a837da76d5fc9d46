"""Says which code a folder holds: its digest, and what git knows of it."""

import os
import re
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired  # by name, since a user's test may mock the module's

from evalfleet_shared.spec.plan import Provenance
from evalfleet_worker.user_code.libraries import is_installed
from evalfleet_worker.user_code.snapshot import Snapshot

GIT_SECONDS = 2  # for each command; a run does not wait longer for a label

# A git hook sets these for its own repository, which may not be the folder's.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def provenance_of(snapshot: Snapshot) -> Provenance:
    """Whatever git cannot say, because it is missing, slow or refuses the folder, is None."""
    folder = snapshot.folders[0]
    in_repository = any(os.path.lexists(each / ".git") for each in (folder, *folder.parents))
    commit = (_git(folder, "rev-parse", "--verify", "HEAD") or "").strip() if in_repository else ""
    if not re.fullmatch("[0-9a-f]{40,64}", commit):
        return Provenance(code_digest=snapshot.digest)
    return Provenance(commit=commit, dirty=_is_dirty(snapshot), code_digest=snapshot.digest)


def _is_dirty(snapshot: Snapshot) -> bool | None:
    """An untracked file counts only if it is part of the code, since stores and reports are untracked too."""
    folder = snapshot.folders[0]
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
    top = next(each for each in (folder, *folder.parents) if os.path.lexists(each / ".git"))
    editable = (each.file for each in snapshot.packaged.values() if not is_installed(each.file))
    files = [*(each.file for each in snapshot.modules.values()), *(f for f in editable if f.is_relative_to(top))]
    if changes is None or changes or not files:
        return None if changes is None else bool(changes)
    untracked = _git(folder, "ls-files", "--others", "--", *map(str, files))
    return None if untracked is None else bool(untracked)


def _git(folder: Path, *arguments: str) -> str | None:
    # With these options git writes no index, starts no monitor, and reads no path as a pattern.
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    try:
        with Popen(command, cwd=folder, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL) as git:
            try:
                output, _ = git.communicate(timeout=GIT_SECONDS)
            finally:
                git.kill()
    except (OSError, TimeoutExpired):
        return None
    return None if git.returncode else output.decode(errors="replace")
