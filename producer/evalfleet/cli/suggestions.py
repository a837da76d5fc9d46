"""Suggests a command or a flag only when it is close. Typer on its own offers `resume` for `remove`."""

from typing import Any

import typer
from typer.core import TyperGroup, TyperOption


class SuggestingGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and (meant := _meant(args[0], list(self.commands))):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {meant[0]!r}?")
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _check_flags(typer.Context(command, parent=ctx, info_name=name), rest)
        return name, command, rest


def _check_flags(ctx: typer.Context, args: list[str]) -> None:
    """Refuses an unknown long flag before Typer does, which has no setting for what it suggests."""
    takes_value = {
        flag: not option.is_flag
        for option in ctx.command.get_params(ctx)
        if isinstance(option, TyperOption)
        for flag in (*option.opts, *option.secondary_opts)
    }
    words = iter(args)
    for word in words:
        if word == "--":
            return
        if takes_value.get(word):
            next(words, None)
        elif word.startswith("--") and (flag := word.partition("=")[0]) not in takes_value:
            meant = ", ".join(sorted(_meant(flag, [each for each in takes_value if each.startswith("--")])))
            shown = flag if flag.isprintable() else repr(flag)
            ctx.fail(f"No such option: {shown} (Possible options: {meant})" if meant else f"No such option: {shown}")


def _meant(name: str, known: list[str]) -> list[str]:
    from evalfleet_shared.errors import closest  # it loads Pydantic, which `--help` does without

    if meant := closest(name, known):
        return [meant]
    return [each for each in known if len(name.lstrip("-")) >= 3 and each.startswith(name)]
