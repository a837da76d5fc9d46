"""What a judge's server accepts. It is learnt from its refusals, once for each endpoint and model."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from evalfleet_shared.prices import OUTPUT_CAP_PARAMS, output_cap
from evalfleet_shared.records.conversation import Message, text_of
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.judges.forms import Form

ROOM = 500  # tokens for a verdict. Providers charge the cap to the token limit, whether it is used or not.
ROOM_TO_THINK = 4000  # hidden reasoning is spent from the same cap

_ABOUT_THIS_ITEM = re.compile(r"context.(length|size|window)|too (long|large)|exceed|content.?(filter|policy)", re.I)
_ABOUT_THE_FORMAT = re.compile(r"response.?format|text\.format|schema|json.(object|mode)|structured.output", re.I)
_ABOUT_THE_ROLE = re.compile(r"(system|developer).{0,20}(role|message|instruction)|role.{0,40}system", re.I)


@dataclass(frozen=True)
class Dialect:
    format: Literal["json_schema", "json_object"] | None = "json_schema"
    cap: Literal["max_tokens", "max_completion_tokens"] | None = "max_tokens"
    temperature: bool = True
    system_role: bool = True
    thinks: bool = False

    def params(self, form: Form | None, own: dict[str, Any], more_room: bool) -> dict[str, Any]:
        """The user's `own` parameters win, and one that is null is left out."""
        params: dict[str, Any] = {"temperature": 0} if self.temperature else {}
        if form and self.format == "json_schema":
            schema = {"name": "verdict", "strict": True, "schema": form.schema}
            params["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif form and self.format:
            params["response_format"] = {"type": self.format}
        params |= own
        if cap := next((name for name in OUTPUT_CAP_PARAMS if name in own), None):
            if more_room and (room := output_cap(own)):
                params[cap] = room * 4
        elif self.cap:
            room = ROOM_TO_THINK if self.thinks else ROOM
            params[self.cap] = max(room * 4, ROOM_TO_THINK) if more_room else room
        return {name: value for name, value in params.items() if value is not None}

    def messages(self, messages: list[Message]) -> list[Message]:
        if self.system_role or messages[0]["role"] != "system":
            return messages
        system, first, *rest = messages
        return [{**first, "content": f"{text_of(system)}\n\n{text_of(first)}"}, *rest]

    def without_cause_of(self, fault: StepError, own: dict[str, Any]) -> "Dialect | None":
        """The next one to try. None if the fault is not about anything that we added to the user's parameters."""
        said = f"{fault.param} {fault}"
        if fault.status not in (400, 422) or _ABOUT_THIS_ITEM.search(said):
            return None
        if self.temperature and "temperature" in said.lower() and "temperature" not in own:
            return replace(self, temperature=False)
        if self.cap and not own.keys() & OUTPUT_CAP_PARAMS and (self.cap in said or "max_output_tokens" in said):
            # It is reasoning models that refuse the older name.
            return replace(self, cap="max_completion_tokens" if self.cap == "max_tokens" else None, thinks=True)
        if self.format and _ABOUT_THE_FORMAT.search(said) and "response_format" not in own:
            return replace(self, format="json_object" if self.format == "json_schema" else None)
        if self.system_role and _ABOUT_THE_ROLE.search(said):
            return replace(self, system_role=False)
        return None
