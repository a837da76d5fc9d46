"""Names the functions that are passed from Python, since a plan holds only "module:name"."""

import re
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_list
from evalfleet_worker.user_code import LIVE_MODULE, method_of, name_of, numbered
from evalfleet_worker.user_code.libraries import is_installed
from evalfleet_worker.user_code.locations import find_source, root_of
from evalfleet_worker.user_code.packages import locate_installed


class LiveCode:
    """The same functions, given in the same order, get the same paths, which is what lets a run be resumed."""

    def __init__(self, on_fleet: bool, folders: Sequence[Path] = (), begun_with: Container[str] = ()) -> None:
        """`folders` are those under `code`. A run that is resumed keeps the paths that it has `begun_with`."""
        self.functions: dict[str, Callable[..., Any]] = {}
        self.code_dir: Path | None = None  # the folder of the functions that can be imported
        self._on_fleet, self._folders, self._begun_with = on_fleet, folders, begun_with

    def path_of(self, given: object) -> str:
        """Raises Refused if it is no function, or if workers would have to import it and cannot."""
        function = method_of(given)
        if function is None:
            raise Refused(f"A {type(given).__name__} was given where a function should be.")
        if (path := self._importable(given)) is None:
            if self._on_fleet:
                fix = (
                    "Define it with `def` at the top level of a module in the workers' --code or --package, and import"
                    " it from there: not in this script or notebook, as a lambda, or inside another function."
                )
                raise Refused(Problem(f"Workers cannot import {name_of(given)}.", fix))
            path = self._live_path(given)
        self.functions[path] = function
        return path

    def summary_paths(self, summary_evaluators: object) -> list[str]:
        """Names them, after all other functions. They run in this process, so even on a fleet any function will do."""
        paths = []
        for given in as_list(summary_evaluators):
            if isinstance(given, str) and ":" in given:
                paths.append(given)
                continue
            if not callable(given):
                raise Refused(f"A summary evaluator is a function, not a {type(given).__name__}.")
            home = _home_of(given)
            is_reached = home and home.is_reached_from(self.code_dir or Path.cwd(), *self._folders)
            path = home.path if home and is_reached else self._live_path(given)
            self.functions[path] = given
            paths.append(path)
        return paths

    def named(self, value: Any) -> Any:
        """Returns a copy of a file's keys, with each function in them replaced by its path."""
        if isinstance(value, Mapping):
            return {key: self._under(key, inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.named(inner) for inner in value]
        if isinstance(value, Path):
            return str(value)
        return self.path_of(value) if callable(value) else value

    def _under(self, key: object, value: Any) -> Any:
        if key == "contexts" and callable(value):
            value = {"*": value}
        if key == "contexts" and isinstance(value, Mapping):
            return {name: self._under("query", source) for name, source in value.items()}
        return self.named({"function": value} if key in ("query", "user") and callable(value) else value)

    def _live_path(self, given: object) -> str:
        others = {path for path, other in self.functions.items() if other != method_of(given)}
        return numbered(f"{LIVE_MODULE}:{re.sub('[:.]', '_', name_of(given))}", others)

    def _importable(self, given: object) -> str | None:
        """The first function from a folder that is not under `code` makes that the experiment's own."""
        home = _home_of(given)
        if home is None or (self._live_path(given) in self._begun_with and home.path not in self._begun_with):
            return None
        if home.folder and home.folder not in self._folders:
            self.code_dir = self.code_dir or home.folder
        return home.path if self._on_fleet or home.is_reached_from(self.code_dir, *self._folders) else None


class _Home(NamedTuple):
    path: str
    folder: Path | None  # from which it can be imported, unless that is one of libraries
    is_installed: bool  # so it is found without naming a folder

    def is_reached_from(self, *folders: Path | None) -> bool:
        return self.is_installed or self.folder in folders


def _home_of(given: object) -> _Home | None:
    """Returns None unless the function can be imported by a name."""
    module = sys.modules.get(getattr(given, "__module__", None) or "")
    if module is None or module.__name__ == "__main__" or not getattr(module, "__file__", None):
        return None
    name, file = module.__name__, Path(module.__file__ or "").resolve()
    names = [each for each, value in vars(module).items() if value is given and not each.startswith("__")]
    folder, installed = root_of(file, name), locate_installed(name).file
    home = _Home(
        f"{name}:{name_of(given) if name_of(given) in names or not names else names[0]}",
        folder if not is_installed(folder) and find_source([folder], name) == file else None,
        installed is not None and installed.resolve() == file,
    )
    return home if names and (home.folder or home.is_installed) else None
