"""The OpenAPI document, made from the routes' declarations and their models."""

import inspect
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any, get_type_hints

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from proxy.admin.models import ChangeOptions, Problem
from proxy.admin.problems import MEDIA_TYPE
from proxy.admin.routing import Route
from proxy.supervisor.release import RELEASE

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/{model}"

_ERRORS = {
    401: "The token is missing or wrong.",
    403: "The call comes from another site's page or, with no token, by a name beyond loopback.",
    404: "There is no such node or pool.",
    408: "The body did not arrive in time.",
    409: "The change does not fit the present membership, or must wait for a transition to end.",
    412: "The version in If-Match is no longer the present one.",
    413: "The body is too large.",
    422: "The input is invalid. `errors` names each field at fault.",
    503: "Not now; `detail` says why. Nothing has changed.",
    504: "etcd did not confirm the change, which may have been made; or a reload was done in part.",
}

_NAME = {
    "name": "name",
    "in": "path",
    "required": True,
    "description": "The node's name, percent-encoded.",
    "schema": {"type": "string", "minLength": 1},
}
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "An ETag. The change is made only if that is still the version.",
    "schema": {"type": "string"},
}
_ETAG = {
    "required": True,
    "description": "The version of the membership in force, in quotes.",
    "schema": {"type": "string", "pattern": '^"[0-9]+"$'},
}
_TOKEN = {
    "type": "http",
    "scheme": "bearer",
    "description": "admin.token, or the generated one. On loopback there need not be any.",
}


def describe_api(routes: Sequence[Route]) -> Json:
    paths: dict[str, Json] = {}
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Problem, "serialization")]
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
        if route.body:
            models.append((route.body, "validation"))
        if answer := _answer_model(route):
            models.append((answer, "serialization"))
    _, schemas = models_json_schema(models, ref_template=_SCHEMAS)
    return {
        "openapi": "3.1.0",
        "info": {"title": "ringproxy admin API", "version": RELEASE},
        "paths": paths,
        "security": [{"token": []}],
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"token": _TOKEN}},
    }


def _operation(route: Route) -> Json:
    responses = {str(route.status): _success(route)}
    for status in sorted({*_errors(route), *route.errors}):
        content = {MEDIA_TYPE: {"schema": _reference(Problem)}}
        responses[str(status)] = {"description": _ERRORS[status], "content": content}
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": inspect.getdoc(route.handler),
        "parameters": list(_parameters(route)),
        "responses": responses,
    }
    if route.body:
        operation["requestBody"] = {
            "required": any(field.is_required() for field in route.body.model_fields.values()),
            "content": {"application/json": {"schema": _reference(route.body)}},
        }
    if route.public:
        operation["security"] = []
    return operation


def _parameters(route: Route) -> Iterator[Json]:
    if "{name}" in route.path:
        yield _NAME
    options = route.options.model_json_schema()
    for name, schema in options["properties"].items():
        yield {
            "name": name,
            "in": "query",
            "required": name in options.get("required", ()),
            "description": schema.pop("description"),
            "schema": schema,
        }
    if route.options is ChangeOptions:
        yield _IF_MATCH


def _success(route: Route) -> Json:
    if model := _answer_model(route):
        schema = _reference(model)
    else:
        schema = {"type": "object" if route.media_type == "application/json" else "string"}
    response: Json = {
        "description": HTTPStatus(route.status).phrase,
        "content": {route.media_type: {"schema": schema}},
    }
    if route.is_about_a_pool and not route.public:
        response["headers"] = {"ETag": _ETAG}
    return response


def _errors(route: Route) -> Iterator[int]:
    """The statuses that follow from what kind of call it is."""
    if not route.public:
        yield from (401, 403, 422)
    if route.is_about_a_pool:
        yield 404
    if route.body:
        yield from (408, 413)
    if route.options is ChangeOptions:
        yield from (409, 412, 503, 504)


def _answer_model(route: Route) -> type[BaseModel] | None:
    answer: type = get_type_hints(route.handler)["return"]
    return answer if issubclass(answer, BaseModel) else None


def _reference(model: type[BaseModel]) -> Json:
    return {"$ref": _SCHEMAS.format(model=model.__name__)}
