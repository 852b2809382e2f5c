"""The admin server: guards each call, validates its input, and renders its answer."""

import contextlib
import json
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from aiohttp import web
from pydantic import ValidationError

from proxy.admin import page
from proxy.admin.guard import check_caller
from proxy.admin.problems import as_problems, invalid_input
from proxy.admin.routes import routes
from proxy.admin.routing import Call, Route
from proxy.control.errors import Invalid
from proxy.control.supervisor import Supervisor

MAX_BODY = 8 << 20


@contextlib.asynccontextmanager
async def admin_server(supervisor: Supervisor, token: str | None) -> AsyncIterator[None]:
    app = web.Application(middlewares=[as_problems], client_max_size=MAX_BODY)
    for route in routes:
        # aiohttp's own pattern for a name would not match braces.
        path = route.path.replace("{name}", "{name:[^/]+}")
        app.add_routes([web.route(route.method, path, partial(_serve, supervisor, token, route))])
    app.router.add_get("/static/{file}", page.serve_file)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2, keepalive_timeout=75)
    await runner.setup()
    try:
        tls = supervisor.certificates.admin
        context = tls.context if tls else None
        await web.SockSite(runner, supervisor.admin_socket, ssl_context=context).start()
        yield
    finally:
        await runner.cleanup()


async def _serve(
    supervisor: Supervisor, token: str | None, route: Route, request: web.Request
) -> web.Response:
    options = body = None
    if not route.public:
        check_caller(request, token)
        try:
            # An unknown option is an error, or a mistyped dry_run would make the change.
            options = route.options.model_validate(_unique(list(request.query.items())))
            if route.body:
                settings = supervisor.settings
                context = {"backend": settings.backend, "database": settings.store.database}
                content = _parse_json(await request.read() or b"{}")
                body = route.body.model_validate(content, context=context)
        except ValidationError as error:
            return invalid_input(error, "query" if options is None else "body")

    answer = await route.handler(Call(supervisor, request, options, body))
    if isinstance(answer, web.Response):
        return answer
    response = web.json_response(text=answer.model_dump_json() + "\n", status=route.status)
    response.headers["Cache-Control"] = "no-store"
    if not route.public:
        response.etag = str(supervisor.cluster.layout.membership.version)
    return response


def _parse_json(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the body is not JSON: {error}", "body") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique: dict[str, Any] = {}
    for key, value in pairs:
        if key in unique:
            raise Invalid(f"{key!r} is given twice", key)
        unique[key] = value
    return unique
