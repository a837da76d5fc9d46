"""Writes a first experiment."""

import os
from importlib import resources
from pathlib import Path

from evalfleet.starter.schema import schema_text
from evalfleet_shared.errors import Problem, Refused

EXPERIMENT, DATASET, APPLICATION, SCHEMA = "experiment.yaml", "cases.csv", "starter_app.py", "experiment.schema.json"


def write_starter(folder: Path) -> list[Path]:
    """Returns the files written. Raises Refused, having written nothing, if one of them exists."""
    originals = resources.files("evalfleet.starter") / "files"
    contents = {name: (originals / name).read_bytes() for name in (EXPERIMENT, DATASET, APPLICATION)}
    if existing := [str(folder / name) for name in contents if os.path.lexists(folder / name)]:
        fix = "Start in a new folder, as in `evalfleet init evals`."
        raise Refused(Problem(f"nothing was written, since this would overwrite {', '.join(existing)}.", fix))
    if not os.path.lexists(folder / SCHEMA):
        contents[SCHEMA] = schema_text().encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with (folder / name).open("xb") as file:
                file.write(content)
    except OSError as error:
        raise Refused(Problem(f"cannot write in {folder} ({error.strerror}).", "Name another folder.")) from None
    return [folder / name for name in contents]
