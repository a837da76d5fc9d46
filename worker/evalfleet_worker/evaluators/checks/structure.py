"""Checks that an answer is JSON that fits a schema. The schema's patterns time out, and no $ref is fetched."""

import json
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_text, encodable, shorten
from evalfleet_worker.case import Case
from evalfleet_worker.errors import StepError
from evalfleet_worker.evaluators.base import Check
from evalfleet_worker.evaluators.checks.json_text import RepeatedKey, read_json
from evalfleet_worker.evaluators.checks.schema_keywords import keyword_mistake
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
    own = _timed_keywords(validator_class.VALIDATORS, timeout) | {"multipleOf": _multiple_of}
    return extend(validator_class, own)(schema, registry=Registry())


@lru_cache(maxsize=256)
def check_keywords(source: str) -> None:
    """Raises ValueError for a schema that cannot be used, or that checks less than its author meant it to."""
    validator = _validator(source, INLINE_TIMEOUT)
    if mistake := keyword_mistake(validator):
        raise ValueError(mistake)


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


def _multiple_of(validator: Any, divisor: float, instance: Any, schema: Any) -> Iterator[Any]:
    """Divides the numbers as they are written. In floats, 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError

    is_number = validator.is_type(instance, "number")
    if is_number and (abs(instance) == math.inf or Fraction(str(instance)) % Fraction(str(divisor))):
        yield ValidationError(f"{instance!r} is not a multiple of {divisor}")


class JsonSchema(Check):
    """The answer is JSON, and fits a schema if there is one."""

    model_config = ConfigDict(serialize_by_alias=True)

    name = "json_schema"
    version = 2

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
        """Checks the keywords, which a stored plan is not refused for, and a `{file:}` schema, which is read by now."""
        source = self.contexts.get("schema")
        schema, key = (source.value, ("contexts", "schema")) if source else (self.shape, ("schema",))
        try:
            if schema is not None:
                check_keywords(as_text(schema))
        except ValueError as error:
            raise Refused(Problem(f"{error}.", key=("evaluators", self.key, *key))) from None

    async def check(self, case: Case) -> tuple[bool, str]:
        schema = as_text(case.contexts.to_dict().get("schema") if self.shape is None else self.shape)
        try:
            value = read_json(case.response, allow_repeats=not schema)
        except RepeatedKey as error:
            return False, shorten(encodable(f"It gives the key {error.args[0]!r} two values."))
        except (ValueError, RecursionError) as error:
            return False, f"It is not JSON: {error}."
        if not schema:
            return True, "It is JSON."
        try:
            check_keywords(schema)
            message = await within_timeout(partial(violation, schema, value))
        except ValueError as error:
            raise StepError(str(error)) from None
        return (False, shorten(encodable(message))) if message else (True, "It fits the schema.")
