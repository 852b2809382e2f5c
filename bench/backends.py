"""The HTTP nodes behind the proxy: one nginx on many ports, doing as little as it can."""

import math
import os
import random

from bench.cases import Case
from tests.support.processes import free_port
from tests.support.servers import Nginx

# nginx refuses a word of 4 KiB in its configuration.
_MAX_INLINE_BYTES = 4000


class Backends(Nginx):
    """Answers any path with the case's body. It shares a core with wrk, so its cost matters."""

    def __init__(self, case: Case, cpu: int) -> None:
        ports = [free_port() for _ in range(case.nodes)]
        super().__init__("", port=ports[-1], cpus=cpu)
        self.addresses = [f"127.0.0.1:{port}" for port in ports]
        self._case = case
        listening = self.addresses[1:] if case.node_down else self.addresses
        self.configure(f"""
            server {{
                {" ".join(f"listen {address} backlog=4096;" for address in listening)}
                default_type application/octet-stream;
                location ^~ /inspect/ {{ return 200 "$server_port $http_x_forwarded_for"; }}
                {self._locations()}
            }}
        """)

    def body(self, key: str) -> bytes:
        size = self._case.response_bytes
        if self._case.like_varnish:
            # Log-normal, as on the web: most objects are small, and a few are 20 times the median.
            sizes = random.Random(f"{self._case.seed} {key[-3:]}")
            size = math.ceil(size * sizes.lognormvariate(0, 1.1))
        return b"x" * size

    def _locations(self) -> str:
        if self._case.like_varnish:
            return self._imitate_varnish()
        body = self.body("")
        if self._case.upload_bytes:
            return self._take_uploads(body)
        if len(body) <= _MAX_INLINE_BYTES:
            return f'location / {{ return 200 "{body.decode()}"; }}'
        (self.directory / "body").write_bytes(body)
        return "location / { root .; sendfile on; open_file_cache max=1; try_files /body =404; }"

    def _take_uploads(self, body: bytes) -> str:
        # A bare `return` would answer before the upload had arrived. A mirror makes nginx wait
        # for all of it, and the 405 that a PUT then earns is turned into the answer.
        return f"""
            client_body_buffer_size {2 * self._case.upload_bytes};
            location / {{ mirror /discard; error_page 405 = @uploaded; }}
            location = /discard {{ return 204; }}
            location @uploaded {{ return 200 "{body.decode()}"; }}
        """

    def _imitate_varnish(self) -> str:
        """The fields of a hit in Varnish 7.1. Varnish itself would fill the load core."""
        for number in range(1000):
            file = self.directory / f"{number:03}"
            file.write_bytes(self.body(file.name))
            os.utime(file, (0, 1_700_000_000 + 4001 * number))  # for Last-Modified and ETag
        return r"""
            location ~ "(?<file>\d(?<age>\d\d))$" {
                root .;
                open_file_cache max=2000;
                output_buffers 1 512k;
                try_files /$file =404;
                expires 1h;
                add_header X-Varnish "$connection$connection_requests 32$file";
                add_header Age 1$age;
                add_header Via "1.1 varnish (Varnish/7.1)";
            }
        """
