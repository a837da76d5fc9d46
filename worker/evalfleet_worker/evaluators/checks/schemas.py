"""jsonschema, made safe for users' schemas: their patterns time out, and no $ref is fetched."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from evalfleet_shared.json_values import shorten
from evalfleet_worker.evaluators.patterns import AT_ONCE, compiled, first_match


def check_schema(source: str) -> None:
    """Raises ValueError unless this JSON text is a schema that can be used."""
    _validator(source, AT_ONCE)


def violation(source: str, value: object, timeout: float) -> str | None:
    """The most telling way in which the value breaks the schema. Raises ValueError or TimeoutError."""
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
        kind: Any = validators.validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)
        kind.check_schema(schema, format_checker=None)
        resource = specification_with(kind.ID_OF(kind.META_SCHEMA)).create_resource(schema)
        keywords = _prepare(resource, Registry().resolver_with_root(resource))
        if {"patternProperties", "unevaluatedProperties"} <= keywords:  # jsonschema would match those with no timeout
            raise ValueError("patternProperties cannot be used together with unevaluatedProperties")
    except SchemaError as error:
        raise ValueError(f"the schema is malformed at {error.json_path}: {shorten(error.message)}") from None
    except Unresolvable as error:
        raise ValueError(f"the schema refers to {error.ref}, which is not a part of it") from None
    except ValueError as error:
        raise ValueError(f"the schema cannot be used: {error}") from None
    extend: Any = validators.extend
    return extend(kind, _timed_keywords(kind.VALIDATORS, timeout))(schema, registry=Registry())


def _prepare(resource: Any, resolver: Any) -> set[str]:
    """Checks each $ref and pattern, and returns the keywords in use."""
    schema, keywords = resource.contents, set()
    if isinstance(schema, dict):
        schema.pop("$schema", None)  # jsonschema would switch back to its own keywords there
        keywords = set(schema)
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
            compiled(pattern)
        if "$ref" in schema:
            resolver.lookup(schema["$ref"])
    for inner in resource.subresources():
        keywords |= _prepare(inner, resolver.in_subresource(inner))
    return keywords


def _timed_keywords(usual: dict[str, Any], timeout: float) -> dict[str, Any]:
    """The keywords that match patterns. jsonschema's own use `re`."""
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
        yield from usual["additionalProperties"](validator, allowed, instance, declared)

    return {"pattern": pattern, "patternProperties": pattern_properties, "additionalProperties": additional_properties}
