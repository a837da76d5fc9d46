"""Checks that an answer is JSON of a given shape."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

from pydantic import ConfigDict, Field, field_validator

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, encodable, shorten
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.checks.base import Check
from evalfleet_worker.evaluators.checks.schemas import check_schema, violation
from evalfleet_worker.evaluators.patterns import within_timeout


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


class JsonSchema(Check):
    """The answer is JSON, and fits a schema if there is one."""

    model_config = ConfigDict(serialize_by_alias=True)

    name = "json_schema"

    shape: dict[str, Any] | None = Field(default=None, alias="schema")  # pydantic has taken the name
    """A JSON Schema. Default: the context `schema`, else any JSON passes."""

    @field_validator("shape")
    @classmethod
    def _is_a_schema(cls, shape: dict[str, Any] | None) -> dict[str, Any] | None:
        if shape is not None:
            check_schema(as_text(shape))
        return shape

    def needs(self) -> tuple[str, ...]:
        return ("schema",) if self.shape is None and "schema" in self.contexts else ()

    def may_use(self) -> tuple[str, ...]:
        return ("schema",) if self.shape is None and not self.needs() else ()

    def fit(self, references: Iterable[str]) -> None:
        """By now a `{file:}` source has been read."""
        if (source := self.contexts.get("schema")) and source.value is not None:
            try:
                check_schema(as_text(source.value))
            except ValueError as error:
                raise Refused(Problem(f"{error}.", key=("evaluators", self.key, "contexts", "schema"))) from None

    async def check(self, case: Case) -> tuple[bool, str]:
        schema = as_text(case.contexts.plain().get("schema") if self.shape is None else self.shape)
        try:
            value = json.loads(case.response, parse_constant=_not_json)
        except (ValueError, RecursionError) as error:
            return False, f"It is not JSON: {error}."
        if not schema:
            return True, "It is JSON."
        try:
            found = await within_timeout(partial(violation, schema, value))
        except ValueError as error:
            raise StepError(str(error)) from None
        return (False, shorten(encodable(found))) if found else (True, "It fits the schema.")
