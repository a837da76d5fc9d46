"""Checks that an answer is JSON that fits a schema. The schema's patterns time out, and no $ref is fetched."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NoReturn

from pydantic import ConfigDict, Field, field_validator

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, encodable, shorten
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import Check
from evalfleet_worker.evaluators.patterns import INLINE_TIMEOUT, compile_pattern, first_match, within_timeout


def check_schema(source: str) -> None:
    """Raises ValueError unless this JSON text is a schema that can be used."""
    _validator(source, INLINE_TIMEOUT)


def violation(source: str, value: object, timeout: float) -> str | None:
    """Returns the most relevant way in which the value breaks the schema. Raises ValueError or TimeoutError."""
    from jsonschema.exceptions import best_match

    error = best_match(_validator(source, timeout).iter_errors(value))
    return None if error is None else f"At {error.json_path}: {error.message}."


@lru_cache(maxsize=256)
def _validator(source: str, timeout: float) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    try:
        schema = json.loads(source)
        if not isinstance(schema, dict):
            raise ValueError("it should be an object")
        validator_class: Any = validators.validator_for(
            {"$schema": str(schema.get("$schema"))}, default=Draft202012Validator
        )
        validator_class.check_schema(schema, format_checker=None)
        resource = specification_with(validator_class.ID_OF(validator_class.META_SCHEMA)).create_resource(schema)
        keywords = _check_references(resource, Registry().resolver_with_root(resource))
        if {"patternProperties", "unevaluatedProperties"} <= keywords:  # jsonschema would match those with no timeout
            raise ValueError("patternProperties cannot be used together with unevaluatedProperties")
    except SchemaError as error:
        raise ValueError(f"the schema is malformed at {error.json_path}: {shorten(error.message)}") from None
    except Unresolvable as error:
        raise ValueError(f"the schema refers to {error.ref}, which is not a part of it") from None
    except ValueError as error:
        raise ValueError(f"the schema cannot be used: {error}") from None
    extend: Any = validators.extend
    return extend(validator_class, _timed_keywords(validator_class.VALIDATORS, timeout))(schema, registry=Registry())


def _check_references(resource: Any, resolver: Any) -> set[str]:
    """Checks each $ref and pattern, and returns the keywords in use."""
    schema, keywords = resource.contents, set()
    if isinstance(schema, dict):
        schema.pop("$schema", None)  # jsonschema would switch back to its own keywords there
        keywords = set(schema)
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
            compile_pattern(pattern)
        if "$ref" in schema:
            resolver.lookup(schema["$ref"])
    for inner in resource.subresources():
        keywords |= _check_references(inner, resolver.in_subresource(inner))
    return keywords


def _timed_keywords(defaults: dict[str, Any], timeout: float) -> dict[str, Any]:
    """Returns the keywords that match patterns, with a timeout. Those of jsonschema use `re`, which has none."""
    from jsonschema import ValidationError

    def matching(expression: str, instance: object) -> list[str]:
        names = instance if isinstance(instance, dict) else ()
        return [name for name in names if first_match(expression, name, timeout) is not None]

    def pattern(validator: Any, expression: str, instance: Any, schema: Any) -> Iterator[Any]:
        if isinstance(instance, str) and first_match(expression, instance, timeout) is None:
            yield ValidationError(f"{instance!r} does not match {expression!r}")

    def pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Iterator[Any]:
        for expression, inner in patterns.items():
            for name in matching(expression, instance):
                yield from validator.descend(instance[name], inner, path=name)

    def additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Iterator[Any]:
        matched = [name for each in schema.get("patternProperties", ()) for name in matching(each, instance)]
        declared = {"properties": dict.fromkeys([*schema.get("properties", ()), *matched])}
        yield from defaults["additionalProperties"](validator, allowed, instance, declared)

    return {"pattern": pattern, "patternProperties": pattern_properties, "additionalProperties": additional_properties}


def _refuse_constant(constant: str) -> NoReturn:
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
        """Checks a `{file:}` schema, which planning has read by this point."""
        if (source := self.contexts.get("schema")) and source.value is not None:
            try:
                check_schema(as_text(source.value))
            except ValueError as error:
                raise Refused(Problem(f"{error}.", key=("evaluators", self.key, "contexts", "schema"))) from None

    async def check(self, case: Case) -> tuple[bool, str]:
        schema = as_text(case.contexts.to_dict().get("schema") if self.shape is None else self.shape)
        try:
            value = json.loads(case.response, parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as error:
            return False, f"It is not JSON: {error}."
        if not schema:
            return True, "It is JSON."
        try:
            message = await within_timeout(partial(violation, schema, value))
        except ValueError as error:
            raise StepError(str(error)) from None
        return (False, shorten(encodable(message))) if message else (True, "It fits the schema.")
