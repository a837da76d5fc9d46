"""Builds the experiment file's JSON Schema. `python -m evalfleet.starter.schema` prints it."""

import ast
import inspect
import json
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from evalfleet.config.text_files import EVALUATOR_TEXTS, TARGET_TEXTS, USER_TEXTS
from evalfleet.plans.builder import public_evaluators
from evalfleet_shared.spec.experiment import EvaluationSpec, Section, TargetSpec, UserSpec

_VARIABLE = {"type": "string", "pattern": r"\$\{.+\}", "description": "A variable: ${NAME} or ${NAME:-default}."}
_TEXT_FILE = {
    "type": "object",
    "properties": {"file": {"type": "string", "description": "A UTF-8 file, relative to this one."}},
    "required": ["file"],
    "additionalProperties": False,
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described, model = super().model_schema(schema), schema["cls"]
        properties = self.resolve_ref_schema(described).get("properties", {})
        for name, field in model.model_fields.items():
            key, texts = field.alias or name, (_docstrings(base).get(name) for base in model.__mro__)
            if key in properties and (text := field.description or next(filter(None, texts), None)):
                properties[key] = _or_variable(properties[key]) | {"description": text}
        return described


@cache
def _docstrings(model_type: type) -> dict[str, str]:
    """Returns each field's docstring. Pydantic can read these itself, but would then do so at every start."""
    if not issubclass(model_type, Section):
        return {}
    [definition] = ast.parse(inspect.getsource(model_type)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(after.value).split())
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _or_variable(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Lets a number, a boolean or a choice be written as a variable."""
    default = {"default": schema.pop("default")} if "default" in schema else {}
    choices = schema.get("anyOf", [schema])
    if any("enum" in choice or choice.get("type") in ("number", "integer", "boolean") for choice in choices):
        schema = {"anyOf": [*choices, {"$ref": "#/$defs/Variable"}]}
    return schema | (default if default.get("default") not in (None, "", [], {}) else {})


def _or_file(schema: JsonSchemaValue) -> JsonSchemaValue:
    notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [*schema.get("anyOf", [schema]), {"$ref": "#/$defs/TextFile"}]} | notes


def experiment_schema() -> JsonSchemaValue:
    evaluators = public_evaluators()
    models = [(model, "validation") for model in (EvaluationSpec, *evaluators.values())]
    references, shared = models_json_schema(models, schema_generator=_Generator)  # type: ignore[arg-type]
    definitions = shared["$defs"] | {"Variable": _VARIABLE}
    root = definitions.pop(EvaluationSpec.__name__)

    names, with_options = [], {}
    for name, model_type in evaluators.items():
        options = references[model_type, "validation"]
        summary = {"description": " ".join((model_type.__doc__ or "").split())}
        forms = [options, {"type": "null"}, *([{"type": "string"}] if name == "function" else [])]
        with_options[name] = {"anyOf": forms} | summary
        if not any(field.is_required() for field in model_type.model_fields.values()):
            names.append({"const": name} | summary)
    one_name = {"type": "object", "minProperties": 1, "maxProperties": 1, "additionalProperties": False}
    root["properties"]["evaluators"]["items"] = {"anyOf": [*names, one_name | {"properties": with_options}]}
    for definition in definitions.values():
        of_sections = {TargetSpec.__name__: TARGET_TEXTS, UserSpec.__name__: USER_TEXTS}
        texts = of_sections.get(definition.get("title"), EVALUATOR_TEXTS)
        for key in definition.get("properties", {}).keys() & texts:
            definition["properties"][key] = _or_file(definition["properties"][key])
    definitions["TextFile"] = _TEXT_FILE
    root["required"].remove("name")
    root["if"], root["else"] = {"required": ["matrix"]}, {"required": root.pop("required")}  # it may give the others
    root["title"] = "evalfleet experiment"
    return {"$schema": GenerateJsonSchema.schema_dialect, **root, "$defs": definitions}


def schema_text() -> str:
    return json.dumps(experiment_schema(), indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
