"""Names the functions that are passed from Python, since a plan holds only "module:name"."""

import re
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evalfleet_shared.errors import Problem, Refused
from evalfleet_worker.user_code import LIVE_MODULE, method_of, name_of, numbered


class LiveCode:
    """The same functions, given in the same order, get the same paths, which is what lets a run be resumed."""

    def __init__(self, on_fleet: bool) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}
        self.code_dir: Path | None = None  # the folder of the functions that can be imported
        self._on_fleet = on_fleet

    def path_of(self, given: object) -> str:
        """Raises Refused if it is no function, or if workers would have to import it and cannot."""
        function = method_of(given)
        if function is None:
            raise Refused(f"A {type(given).__name__} was given where a function should be.")
        if (path := self._importable(given)) is None:
            if self._on_fleet:
                fix = (
                    "Define it with `def` at the top level of a module in the workers' --code folder, and import it"
                    " from there: not in this script or notebook, as a lambda, or inside another function."
                )
                raise Refused(Problem(f"Workers cannot import {name_of(given)}.", fix))
            others = {path for path, other in self.functions.items() if other != function}
            path = numbered(f"{LIVE_MODULE}:{re.sub('[:.]', '_', name_of(given))}", others)
        self.functions[path] = function
        return path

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
        return self.named({"function": value} if key == "query" and callable(value) else value)

    def _importable(self, given: object) -> str | None:
        module = sys.modules.get(getattr(given, "__module__", None) or "")
        if module is None or module.__name__ == "__main__" or not getattr(module, "__file__", None):
            return None
        file = Path(module.__file__ or "").resolve()
        parts = module.__name__.split(".")
        source = file.parent if file.stem == "__init__" else file.with_suffix("")
        if file.suffix != ".py" or list(source.parts[-len(parts) :]) != parts:
            return None
        folder = source.parents[len(parts) - 1]
        installed = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}
        if folder in installed or (self.code_dir not in (None, folder) and not self._on_fleet):
            return None
        names = [name for name, value in vars(module).items() if value is given and not name.startswith("__")]
        if not names:
            return None
        self.code_dir = self.code_dir or folder
        return f"{module.__name__}:{name_of(given) if name_of(given) in names else names[0]}"
