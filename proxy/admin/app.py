"""The admin server: guards each call, validates its input, and renders its answer."""

import asyncio
import contextlib
import json
import os
import socket
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from aiohttp import web
from pydantic import ValidationError

from config.node import MAX_NODES
from config.pool import DEFAULT_POOL
from proxy.admin import page
from proxy.admin.connections import Connections
from proxy.admin.guard import check_caller
from proxy.admin.problems import as_problems, invalid_input
from proxy.admin.routes import routes
from proxy.admin.routing import Call, Route
from proxy.supervisor.control import Control
from proxy.supervisor.errors import Invalid
from proxy.supervisor.logs import about_pool
from proxy.supervisor.supervisor import Supervisor
from proxy.supervisor.workers.sockets import Listening

MAX_BODY = 8 << 20
# Read, a body of tiny values takes hundreds of times its size. A saved GET /nodes has 10 a node.
MAX_VALUES = 30 * MAX_NODES
BODY_TIMEOUT = 10
_LARGE_BODY = web.AppKey("large_body", asyncio.Lock)


@contextlib.asynccontextmanager
async def admin_server(control: Control) -> AsyncIterator[None]:
    supervisor = control.supervisor
    page.contents()
    connections = Connections(supervisor.setup.file_limit)
    middlewares = [as_problems, connections.middleware()]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_BODY)
    app[_LARGE_BODY] = asyncio.Lock()
    for route in routes:
        # aiohttp's own pattern for a name would not match braces.
        path = route.path.replace("{name}", "{name:[^/]+}")
        app.add_routes([web.route(route.method, path, partial(_serve, control, route))])
    app.router.add_get("/static/{file}", page.serve_file)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    assert runner.server is not None
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(_keep_listening(supervisor, connections, runner.server))
            yield
            task.cancel()
    finally:
        await runner.cleanup()


async def _keep_listening(
    supervisor: Supervisor, connections: Connections, server: web.Server
) -> None:
    """A reload may move the listener, and close its socket."""

    async def serve(sockets: list[Listening]) -> None:
        async with asyncio.TaskGroup() as group:
            copies = [socket.socket(fileno=os.dup(sock.fileno())) for sock in sockets]
            tasks = [
                group.create_task(
                    connections.serve(copy, server, lambda: supervisor.setup.admin_tls)
                )
                for copy in copies
            ]
            await supervisor.reloaded.until(lambda: supervisor.setup.admin_sockets != sockets)
            for task in tasks:
                task.cancel()

    while True:
        await serve(supervisor.setup.admin_sockets)


async def _serve(control: Control, route: Route, request: web.Request) -> web.Response:
    call = Call(control, request)
    if not route.public:
        check_caller(request, control.supervisor.setup.admin_token)
        try:
            # An unknown option is an error, or a mistyped dry_run would make the change.
            call.options = route.options.model_validate(_unique(list(request.query.items())))
            if route.body:
                settings = call.pool.context.settings
                context = {"backend": settings.backend, "database": settings.store.database}
                call.body = route.body.model_validate(await _read_json(request), context=context)
        except ValidationError as error:
            return invalid_input(error, "query" if call.options is None else "body")
    has_pool = route.is_about_a_pool and not route.public
    with about_pool(call.pool.context.name if has_pool else DEFAULT_POOL):
        answer = await route.handler(call)
    if isinstance(answer, web.Response):
        return answer
    response = web.json_response(text=answer.model_dump_json() + "\n", status=route.status)
    response.headers["Cache-Control"] = "no-store"
    if has_pool:
        response.etag = str(call.pool.cluster.layout.membership.version)
    return response


async def _read_json(request: web.Request) -> Any:
    """Bodies that may be large are read one at a time, which bounds what is held."""
    is_small = (request.content_length or MAX_BODY) <= 65536 or not request.body_exists
    is_printable = is_small and "Content-Encoding" not in request.headers
    try:
        async with (
            asyncio.timeout(BODY_TIMEOUT),
            contextlib.nullcontext() if is_printable else request.app[_LARGE_BODY],
        ):
            data = await request.read() or b"{}"
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="the body did not arrive in time") from None
    if sum(map(data.count, b",[{")) > MAX_VALUES:
        text = f"the body holds over {MAX_VALUES:,} values; a pool takes {MAX_NODES:,} nodes"
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, len(data), text=text)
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
