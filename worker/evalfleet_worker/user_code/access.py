"""Decides which installed packages a process may call, and whether a name leads out of the allowed code."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from evalfleet_shared.errors import Problem, Refused
from evalfleet_worker.user_code.locations import top_level
from evalfleet_worker.user_code.packages import is_standard, locate_installed

_MAX_WRAPPERS = 100


@dataclass(frozen=True)
class AllowList:
    """The installed packages that a worker may call. A process that runs only its user's own plans needs no list."""

    packages: tuple[str, ...] = ()

    def check(self) -> None:
        """Raises Refused for a name that could allow nothing."""
        if problems := [problem for name in self.packages if (problem := _name_problem(name))]:
            raise Refused(*problems)

    def allows(self, module: str) -> bool:
        return not is_standard(module) and any(f"{module}.".startswith(f"{name}.") for name in self.packages)


def how_to_allow(module: str) -> str:
    return f"Start `evalfleet worker` with --package {_package_of(module)}."


def _package_of(module: str) -> str:
    """Returns the outermost package of the module, leaving out a namespace that several distributions may share."""
    parts = module.split(".")
    names = (".".join(parts[:depth]) for depth in range(1, len(parts) + 1))
    return next((name for name in names if locate_installed(name).file), top_level(module))


def _name_problem(name: str) -> Problem | None:
    if is_standard(name):
        return Problem(f"{name} is of Python's standard library, which is never called.", where="--package")
    if all(part.isidentifier() for part in name.split(".")) and any(locate_installed(name)):
        return None
    fix = "Give the name that `import` takes, such as my_app for my-app. For a folder, use --code."
    return Problem(f"no package {name!r} is installed for {sys.executable}.", fix, where="--package")


def foreign_origin(function: Any, named: list[Any], is_allowed: Callable[[ModuleType], bool]) -> str | None:
    """Returns the module that is not allowed, if the function is that module's and not the allowed code's.

    `named` holds the value of each part of the function's dotted name. What allowed code has built with a library,
    such as an agent or a judge from a factory, is its own, with all its methods. What it has only imported is not.
    """
    homes = [_home(layer) for layer in _layers(function)]
    if any(is_allowed(sys.modules[home]) for home in homes if home in sys.modules):
        return None
    is_foreign = is_standard(homes[-1]) or any(_is_imported(value, is_allowed) for value in named)
    return homes[-1] if is_foreign else None


def _layers(value: Any) -> Iterator[Any]:
    """Yields the function, and then whatever it wraps."""
    for _ in range(_MAX_WRAPPERS):
        yield value
        if isinstance(value, partial):
            value = value.func
        elif inspect.ismethod(value):
            if value.__name__ == "__call__":
                yield value.__self__
            value = value.__func__
        elif (value := inspect.getattr_static(value, "__wrapped__", None)) is None:
            return


def _home(value: Any) -> str:
    """A function's globals are asked, since `functools.wraps` overwrites its `__module__`."""
    if inspect.isfunction(value):
        return str(value.__globals__.get("__name__"))
    if inspect.isbuiltin(value):
        return value.__module__ or type(value.__self__).__module__
    return str((value if isinstance(value, type) else type(value)).__module__)


def _is_imported(value: Any, is_allowed: Callable[[ModuleType], bool]) -> bool:
    """Returns whether it is a global of a module that is not allowed."""
    # `vars` and `isinstance` would load a lazy module.
    modules = (module for module in sys.modules.copy().values() if issubclass(type(module), ModuleType))
    return any(
        any(held is value for held in list(object.__getattribute__(module, "__dict__").values()))
        and not is_allowed(module)
        for module in modules
    )
