"""Whether a proxy does a case's work.

wrk would count an empty 200 or a redirect as a success, and a fast one. Nor would it notice a
proxy that had failed to find the key.
"""

import http.client
import ssl
from contextlib import closing

from bench.backends import Backends
from bench.cases import Case
from bench.stores import Stores


def find_fault(port: int, case: Case, nodes: Backends | Stores) -> str | None:
    """How the proxy on `port` shirks its work, if it does."""
    keys = case.key_values()[:16]
    with closing(_connect(port, case)) as connection:
        status, body = _ask(connection, case, case.target, keys[0])
        if case.backend != "http" and case.upload_bytes:
            return None if status == 204 else f"answered {status} to a PUT"
        if status != 200 or body != nodes.body(keys[0]):
            return f"answered {status} with {len(body)} bytes, not the body"
        if case.backend != "http":
            return None
        # The nodes answer these with their port and the X-Forwarded-For that they were sent.
        target = case.target.replace("/objects/", "/inspect/")
        plain = Case(case.name, fields=case.fields)
        owners = set()
        for key in keys:
            first, second = (_ask(connection, plain, target, key)[1] for _ in range(2))
            if not first.endswith(b" 127.0.0.1"):
                return "does not add X-Forwarded-For"
            if first != second:
                return "sends one key to several nodes"
            owners.add(first.split()[0])
    return None if len(owners) > 1 else "sends every key to one node"


def _connect(port: int, case: Case) -> http.client.HTTPConnection:
    if not case.tls:
        return http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # as in wrk
    return http.client.HTTPSConnection("127.0.0.1", port, timeout=20, context=context)


def _ask(
    connection: http.client.HTTPConnection, case: Case, target: str, key: str
) -> tuple[int, bytes]:
    fields = {name: value.replace("KEY", key) for name, value in case.all_fields.items()}
    upload = b"x" * case.upload_bytes or None
    connection.request(case.method, target.replace("KEY", key), upload, fields)
    response = connection.getresponse()
    return response.status, response.read()
