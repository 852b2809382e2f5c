"""The calls that are about the whole instance. Their docstrings describe them in the schema."""

import functools
import json

from aiohttp import web

from config.showing import show_settings
from proxy.admin import models, page, pool_calls
from proxy.admin.metrics import render_metrics
from proxy.admin.models import NoOptions
from proxy.admin.openapi import describe_api
from proxy.admin.routing import Call, Routes
from proxy.admin.views import pool_status
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.release import RELEASE

routes = Routes(pool_calls.routes)


@routes.add("GET", "/pools", options=NoOptions)
async def list_pools(call: Call) -> models.Pools:
    """List the pools, with their health in brief."""
    pools = call.supervisor.pools.by_name.values()
    return models.Pools(pools=[pool_status(pool.cluster) for pool in pools])


@routes.add("GET", "/config", options=NoOptions)
async def get_config(call: Call) -> web.Response:
    """Give the settings in force, in the form of the file, without secrets."""
    shown = json.dumps(show_settings(call.supervisor.settings))
    return web.json_response(text=shown + "\n", headers={"Cache-Control": "no-store"})


@routes.add("POST", "/reload", options=NoOptions, errors=(503, 504))
async def reload(call: Call) -> models.Reloaded:
    """Apply the config file. 422 names what is wrong or needs a restart, and nothing changes."""
    return models.Reloaded(**vars(await call.control.reload()))


@routes.add("POST", "/upgrade", status=202, options=NoOptions, errors=(409, 503))
async def upgrade(call: Call) -> models.Upgrade:
    """Run the installed release in this process. 422 says why it cannot, and nothing changes."""
    return models.Upgrade(release=await call.control.upgrade(), is_upgrading=True)


@routes.add("GET", "/upgrade", options=NoOptions)
async def get_upgrade(call: Call) -> models.Upgrade:
    """Say which release runs, and whether it is handing over."""
    return models.Upgrade(release=RELEASE, is_upgrading=call.control.must_hand_over.is_set())


@routes.add("GET", "/metrics", public=True, options=NoOptions, media_type="text/plain")
async def get_metrics(call: Call) -> web.Response:
    """Give the metrics, in Prometheus's text format."""
    return await render_metrics(call.control)


@routes.add("GET", "/healthz", public=True, options=NoOptions)
async def get_health(call: Call) -> models.Status:
    """Answer 200 while the supervisor runs."""
    return models.Status()


@routes.add("GET", "/readyz", public=True, errors=(503,))
async def get_readiness(call: Call) -> models.Status:
    """Answer 200 while the proxy should be sent requests: for the pool given, or for any."""
    pools = [call.pool] if "pool" in call.request.query else call.supervisor.pools.by_name.values()
    if reason := call.supervisor.unready_reason(pools):
        raise Unavailable(reason)
    return models.Status()


@routes.add("GET", "/openapi.json", public=True, options=NoOptions)
async def get_schema(call: Call) -> web.Response:
    """Describe this API."""
    return web.json_response(text=_schema())


@routes.add("GET", "/", public=True, options=NoOptions, media_type="text/html")
async def get_page(call: Call) -> web.Response:
    """Give the ring page, which holds no data until it calls this API."""
    return page.file_response("index.html")


@functools.cache
def _schema() -> str:
    return json.dumps(describe_api(routes), indent=2) + "\n"
