"""Checks a request against Qdrant's OpenAPI file, where RAGLINE_TEST_QDRANT_OPENAPI names one."""

import json
import os
from functools import cache
from pathlib import Path


def check_against_spec(method, route, query, body):
    if not (path := os.environ.get("RAGLINE_TEST_QDRANT_OPENAPI")):
        return
    from jsonschema import Draft7Validator

    spec = _load(path)

    def check(value, schema):
        Draft7Validator({"allOf": [schema], "components": spec["components"]}).validate(value)

    operation = spec["paths"][route][method.lower()]
    parameters = {
        parameter["name"]: parameter["schema"]
        for parameter in operation.get("parameters", ())
        if parameter["in"] == "query"
    }
    for name, text in query.items():
        check(json.loads(text) if text in ("true", "false") or text.isdigit() else text, parameters[name])
    if body is not None:
        check(_shortened(body), operation["requestBody"]["content"]["application/json"]["schema"])


@cache
def _load(path):
    return json.loads(Path(path).read_text(), object_hook=_strict)


def _strict(schema):
    """JSON Schema has no `nullable`. And Qdrant ignores a field that it does not know, which we must not."""
    if schema.get("nullable") is True:
        if "type" in schema:
            schema["type"] = [schema["type"], "null"]
        elif len(schema) == 1:
            return {"type": "null"}
    if "properties" in schema and not {"anyOf", "oneOf", "allOf"} & schema.keys():
        schema.setdefault("additionalProperties", False)
    return schema


def _shortened(value):
    """jsonschema is too slow for every number of a vector and every point of a batch."""
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    return [_shortened(item) for item in value[:8]] if isinstance(value, list) else value
