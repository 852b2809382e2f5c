"""Every error of the admin API, as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from config.wording import dotted, explain
from proxy.admin.models import FieldError, Problem
from proxy.supervisor import errors

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Busy: 409,
    errors.StaleVersion: 412,
    errors.Invalid: 422,
    errors.Unavailable: 503,
    errors.OutcomeUnknown: 504,
}


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except errors.Refusal as refusal:
        fields = [FieldError(field=refusal.field, detail=str(refusal))] if refusal.field else []
        headers = {"Retry-After": "5"} if isinstance(refusal, errors.Busy) else {}
        return _problem(_STATUSES[type(refusal)], str(refusal), fields, headers)
    except web.HTTPError as error:
        detail = error.text or error.reason
        if error.status in (404, 405):
            detail = f"there is no call {request.method} {request.raw_path}; see /openapi.json"
        headers = {k: v for k, v in error.headers.items() if k in ("Allow", "WWW-Authenticate")}
        return _problem(error.status, detail, [], headers)


def invalid_input(error: ValidationError, whole: str) -> web.Response:
    """`whole` names the input, for faults that are in no one field."""
    fields = [FieldError(field=dotted(at) or whole, detail=cause) for at, cause in explain(error)]
    detail = "; ".join(f"{field.field}: {field.detail}" for field in fields[:10])
    return _problem(422, detail, fields[:100], {})


def _problem(
    status: int, detail: str, fields: list[FieldError], headers: Mapping[str, str]
) -> web.Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=fields)
    return web.json_response(
        problem.model_dump(), status=status, content_type=MEDIA_TYPE, headers=headers
    )
