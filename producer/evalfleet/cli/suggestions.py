"""Suggests a command or a flag only when it is close. Typer on its own offers `resume` for `remove`."""

from typing import Any

from typer.core import TyperGroup


class SuggestingGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and (meant := _meant(args[0], list(self.commands))):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {meant[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            details = vars(error)  # Typer does not export the class of the error for an unknown flag
            if details.get("possibilities") and "option_name" in details:
                details["possibilities"] = _meant(details["option_name"], details["possibilities"])
            raise


def _meant(name: str, known: list[str]) -> list[str]:
    from evalfleet_shared.errors import closest  # it loads Pydantic, which `--help` does without

    if meant := closest(name, known):
        return [meant]
    return [each for each in known if len(name.lstrip("-")) >= 3 and each.startswith(name)]
