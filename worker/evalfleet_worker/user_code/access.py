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
_ENTRY_METHODS = ("invoke", "ainvoke", "evaluate_run", "aevaluate_run")  # they stand for their object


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


def foreign_origin(named: list[Any], last: str, is_allowed: Callable[[ModuleType], bool]) -> str | None:
    """Returns the module that is not allowed, if the function is that module's and not the allowed code's.

    `named` holds the value of each part of a dotted name, whose last part is `last`. What allowed code has built with
    a library, such as a chain or a judge from a factory, is its own. What it has only imported is not.
    """
    if len(named) > 1 and last in _ENTRY_METHODS and not isinstance(named[-2], type):
        named = named[:-1]
    layers = list(_layers(named[-1]))
    homes = [_home(layer) for layer in layers]
    if any(is_allowed(sys.modules[home]) for home in homes if home in sys.modules):
        return None
    is_built = len(named) == 1 and not is_standard(homes[-1]) and not _is_held_elsewhere(named[0], is_allowed)
    return None if is_built else homes[-1]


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


def _is_held_elsewhere(value: Any, is_allowed: Callable[[ModuleType], bool]) -> bool:
    """Returns whether it is a global of a module that is not allowed, or a function or class that one defines."""
    defined = getattr(value, "__func__", value) if isinstance(getattr(value, "__self__", None), type) else value
    if (inspect.isfunction(defined) or inspect.isclass(defined)) and "<locals>" not in defined.__qualname__:
        return True
    modules = (module for module in sys.modules.copy().values() if type(module) is ModuleType)
    return any(any(held is value for held in list(vars(each).values())) and not is_allowed(each) for each in modules)
