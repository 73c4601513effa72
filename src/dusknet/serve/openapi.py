"""The OpenAPI description, made from the table of endpoints."""

import re

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from dusknet import __version__
from dusknet.serve.endpoints import ENDPOINTS, Endpoint, Json
from dusknet.serve.schemas import Failure

_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_PICTURE = {
    "description": "A picture file, as the body or in a form. A form's other fields may hold the options and api_key.",
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}, "required": ["image"]}},
        "application/octet-stream": {"schema": _FILE},
    },
}


def description(defaults: Json, has_key: bool) -> Json:
    """The description of a server with these default options."""
    answers: list[type[BaseModel]] = [Failure]
    answers += [endpoint.answer for endpoint in ENDPOINTS if not isinstance(endpoint.answer, str)]
    _, schemas = models_json_schema([(each, "serialization") for each in answers], ref_template=_REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "dusknet", "version": __version__},
        "paths": {each.path: {each.method.lower(): _operation(each, defaults, has_key)} for each in ENDPOINTS},
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: Endpoint, defaults: Json, has_key: bool) -> Json:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    in_query = [
        {"name": name, "in": "query", "schema": schema | {"default": defaults.get(name, schema["default"])}}
        for name, schema in endpoint.options.model_json_schema()["properties"].items()
    ]
    return {
        "summary": endpoint.handler.__doc__,
        "parameters": in_path + in_query,
        **({"requestBody": _PICTURE} if endpoint.takes_picture else {}),
        "responses": {"200": _response("Success", endpoint.answer), "default": _response("A refusal", Failure)},
        "security": [{"key": []}] if has_key and not endpoint.is_public else [],
    }


def _response(meaning: str, answer: type[BaseModel] | str) -> Json:
    if isinstance(answer, str):
        return {"description": meaning, "content": {answer: {}}}
    schema = {"$ref": _REFERENCE.format(model=answer.__name__)}
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}
