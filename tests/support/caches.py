"""Real caches that run the files in deploy/, with only their addresses and paths replaced."""

import shutil
import threading
from collections import Counter
from pathlib import Path

from tests.support.origin import Origin
from tests.support.processes import REPOSITORY, MissingProgram, free_port
from tests.support.proxy import Proxy
from tests.support.servers import Nginx, Varnish

DEPLOY = REPOSITORY / "deploy"
PURGE_MODULE = Path("/usr/lib/nginx/modules/ngx_http_cache_purge_module.so")


def _local(path, origin, handoff):
    return path.read_text().replace("origin:8000", origin).replace("proxy:8082", handoff)


def varnish_cache(origin, handoff, rules="", **options):
    cache = Varnish(vcl=_local(DEPLOY / "varnish/default.vcl", origin, handoff) + rules, **options)
    shutil.copy(DEPLOY / "varnish/ringproxy.vcl", cache.directory)
    return cache


def nginx_cache(origin, handoff, **options):
    if not PURGE_MODULE.exists():
        raise MissingProgram("on Debian: apt-get install libnginx-mod-http-cache-purge")
    http = _local(DEPLOY / "nginx/cache.conf", origin, handoff)
    http = http.replace("/var/cache/nginx/ring", "cache").replace("listen 6081", "listen LISTEN")
    return Nginx(http, f"load_module {PURGE_MODULE}; master_process off;", **options)


class Site(Origin):
    """An origin whose pages have versions. A page's body is its version, from 1."""

    def __init__(self):
        super().__init__(self._respond)
        self.versions = Counter()
        self.fields = {"Cache-Control": "max-age=3600"}
        self.fields_of = {}  # by path
        self.gate = threading.Event()  # While it is clear, responses that have been made wait.
        self.gate.set()

    def _respond(self, request):
        body = b"%d" % (self.versions[request.path] + 1)
        self.gate.wait(30)
        own = self.fields_of.get(request.path, {})
        request.reply(body, fields={"Cache-Tags": request.path.strip("/")} | self.fields | own)


class Deployment:
    """A site, a cache for each of `names`, and a proxy that has those in `members`."""

    def __init__(self, run, names, members=None, cache=varnish_cache, proxy=Proxy, **settings):
        self.site = run(Site())
        self.handoff_port = free_port()
        listen = f"127.0.0.1:{self.handoff_port}"
        self.caches = {name: cache(self.site.address, listen) for name in names}
        run(*self.caches.values())
        settings["purge"] = {"allow": ["127.0.0.1"], "timeout": 10} | settings.get("purge", {})
        settings["health"] = {"interval": 0.1} | settings.get("health", {})
        if "handoff" in settings:
            settings["handoff"] = {"listen": listen} | settings["handoff"]
        self.proxy = run(proxy({n: self.caches[n].address for n in members or names}, **settings))

    def add(self, name, **more):
        return self.proxy.add(name, self.caches[name].address, **more)

    def update(self, path, method="PURGE", fields=None):
        """Change a page at the origin, and purge it."""
        self.site.versions[path] += 1
        return self.proxy.request(method, path, fields)

    def read_all(self, paths):
        with self.proxy.client() as client:
            return [client.get(path) for path in paths]
