"""Calling etcd through its JSON gateway. Keys are named from the prefix on, as `state`."""

import asyncio
import base64
import contextlib
import functools
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp

from config.sections import EtcdSettings
from proxy.supervisor.errors import OutcomeUnknown, Unavailable
from proxy.supervisor.tls import client_context

CALL_TIMEOUT = 1.5
# Long enough for etcd to elect a new leader.
PATIENCE = 6
# A watch on a member that has frozen would never end by itself.
WATCH_SECONDS = 3
PAGE = 500

# What to do about the refusals whose own words do not say.
_ADVICE = {
    "404 page not found": "etcd's JSON gateway is off; start etcd with --enable-grpc-gateway, "
    "or put `enable-grpc-gateway: true` in its config file",
    "CommonName": "with auth on, etcd's gateway refuses a client certificate that has a common "
    "name (CN); give state.etcd.tls one without, and set state.etcd.username and password",
    "authentication is not enabled": "etcd has auth off; turn it on, or remove "
    "state.etcd.username and state.etcd.password",
    "user name is empty": "etcd has auth on; set state.etcd.username and state.etcd.password",
    "permission denied": "the user's role must read and write every key under state.etcd.prefix",
}

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Value:
    """A key's value, and the revisions that wrote and created it. An absent key has revision 0."""

    data: bytes = b""
    revision: int = 0
    created: int = 0


class _Failed(Exception):
    """One attempt has failed. `delivered`: it may have taken effect. `final`: so will the next."""

    def __init__(self, cause: str, delivered: bool, final: bool = False) -> None:
        super().__init__(cause)
        self.delivered = delivered
        self.final = final


class Etcd:
    """Every call raises Unavailable if etcd cannot be used."""

    def __init__(self, settings: EtcdSettings) -> None:
        self.prefix = f"{settings.prefix.rstrip('/')}/"
        self._span = {"key": self._key(""), "range_end": _encode(f"{self.prefix[:-1]}0".encode())}
        self.configure(settings)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver()),
            # A member that is cut off from the leader then fails, rather than hangs.
            headers={"Grpc-Metadata-hasleader": "true"},
        )

    def configure(self, settings: EtcdSettings) -> None:
        """Take up all but the prefix."""
        self._tls: ssl.SSLContext | bool = True
        if settings.ca_file or settings.tls:
            self._tls = client_context("state.etcd", settings.ca_file, settings.tls)
        elif any(endpoint.tls for endpoint in settings.endpoints):
            self._tls = _system_context()
        self._settings = settings
        self._endpoints = list(settings.endpoints)
        self._token: str | None = None

    async def read(self, name: str) -> Value:
        answer = await self._call("kv/range", {"key": self._key(name)})
        return dict(self._values(answer.get("kvs", ()))).get(name, Value())

    async def read_all(self) -> tuple[dict[str, Value], int]:
        """Every key under the prefix, and the revision at which they were read."""
        values: dict[str, Value] = {}
        request: Json = self._span | {"limit": PAGE}
        while True:
            answer = await self._call("kv/range", request, timeout=PATIENCE)
            revision = request.setdefault("revision", int(answer["header"]["revision"]))
            values.update(self._values(answer.get("kvs", ())))
            if not answer.get("more"):
                return values, revision
            request["key"] = _encode(base64.b64decode(answer["kvs"][-1]["key"]) + b"\0")

    async def swap(self, name: str, revision: int, data: bytes) -> Value:
        """Write, if the key is still at `revision`. Either way, return what it holds now.

        Sending this twice is safe: if the first was applied, the second's comparison fails.
        """
        read = {"request_range": {"key": self._key(name)}}
        transaction = self.when(name, revision, [self.put(name, data)], [read])["request_txn"]
        answer = await self._call("kv/txn", transaction, changes_state=True)
        if answer.get("succeeded"):
            return Value(data, int(answer["header"]["revision"]))
        pairs = answer["responses"][0]["response_range"].get("kvs", ())
        return dict(self._values(pairs)).get(name, Value())

    async def write(self, operations: Sequence[Json], patience: float = PATIENCE) -> int:
        """Apply at once some operations that are safe to repeat. Return the revision."""
        answer = await self._call("kv/txn", {"success": operations}, patience=patience)
        return int(answer["header"]["revision"])

    def put(self, name: str, data: bytes, lease: str | None = None) -> Json:
        put = {"key": self._key(name), "value": _encode(data), "lease": lease or "0"}
        return {"request_put": put}

    def delete(self, name: str) -> Json:
        return {"request_delete_range": {"key": self._key(name)}}

    def delete_folder(self, name: str) -> Json:
        """`name` ends with a slash."""
        span = {"key": self._key(name), "range_end": self._key(f"{name[:-1]}0")}
        return {"request_delete_range": span}

    def when(
        self, name: str, revision: int, then: Sequence[Json], otherwise: Sequence[Json] = ()
    ) -> Json:
        """An operation that depends on whether a key is at a revision; 0 for absent."""
        compare = {"key": self._key(name), "target": "MOD", "mod_revision": str(revision)}
        return {"request_txn": {"compare": [compare], "success": then, "failure": otherwise}}

    async def watch(self, after: int) -> AsyncGenerator[tuple[dict[str, Value], int], None]:
        """For a few seconds, the keys that change after a revision, with the revision reached.

        Raise Unavailable if all must be read again: etcd does not have that revision, or the
        watch has broken, and so etcd may have been restored from a backup meanwhile.
        """
        request = {"create_request": self._span | {"start_revision": str(after + 1)}}
        loop, has_answered = asyncio.get_running_loop(), False
        end = loop.time() + WATCH_SECONDS - 0.1
        with contextlib.suppress(_Failed):
            async with self._post("watch", request, WATCH_SECONDS) as response:
                pending = bytearray()
                async for data in response.content.iter_any():
                    pending += data
                    if b"\n" not in data:
                        continue
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        news = json.loads(line).get("result", {"canceled": True})
                        if news.get("canceled") or int(news["header"]["revision"]) < after:
                            raise Unavailable("etcd has ended the watch")
                        has_answered = True
                        if pairs := [_pair_after(event) for event in news.get("events", ())]:
                            reached = int(news["events"][-1]["kv"]["mod_revision"])
                            yield dict(self._values(pairs)), reached
        if not has_answered or loop.time() < end:
            raise Unavailable("the watch on etcd has broken")

    async def grant(self, seconds: int) -> str:
        return str((await self._call("lease/grant", {"TTL": seconds}))["ID"])

    async def renew(self, lease: str) -> bool:
        """False if the lease has expired."""
        answer = await self._call("lease/keepalive", {"ID": lease}, patience=CALL_TIMEOUT)
        if "result" not in answer:  # The gateway gives a stream's errors with status 200.
            self._endpoints.append(self._endpoints.pop(0))
            raise Unavailable(f"cannot use etcd: {str(answer.get('error'))[:200]}")
        return "TTL" in answer["result"]

    async def seconds_since_renewal(self, lease: str) -> int:
        answer = await self._call("kv/lease/timetolive", {"ID": lease}, patience=0)
        # The time left is rounded down.
        return max(0, int(answer.get("grantedTTL", 0)) - int(answer.get("TTL", 0)) - 1)

    async def revoke(self, lease: str) -> None:
        await self._call("lease/revoke", {"ID": lease}, patience=0)

    async def own_ip(self) -> str | None:
        """The address from which this host reaches etcd. Nothing is sent to find it."""
        with contextlib.suppress(OSError):
            transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
                asyncio.DatagramProtocol,
                remote_addr=(self._endpoints[0].host, self._endpoints[0].port),
            )
            with contextlib.closing(transport):
                return str(transport.get_extra_info("sockname")[0])
        return None

    async def close(self) -> None:
        await self._session.close()

    def _key(self, name: str) -> str:
        return _encode((self.prefix + name).encode())

    def _values(self, pairs: Sequence[Json]) -> Iterator[tuple[str, Value]]:
        for pair in pairs:
            name = base64.b64decode(pair["key"]).removeprefix(self.prefix.encode())
            revisions = (int(pair.get(f"{which}_revision", 0)) for which in ("mod", "create"))
            data = base64.b64decode(pair.get("value", ""))
            if name.isascii() and not name.startswith(b"~"):  # That would be another pool's.
                yield name.decode(), Value(data, *revisions)

    async def _call(
        self,
        path: str,
        body: Json,
        *,
        changes_state: bool = False,
        patience: float = PATIENCE,
        timeout: float = CALL_TIMEOUT,
    ) -> Any:
        """Try the endpoints in turn until one answers."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + patience
        attempts, delivered = 0, False
        while True:
            endpoint = self._endpoints[0]
            try:
                async with self._post(path, body, timeout) as response:
                    answer = json.loads(await response.read())
                    if not answer.keys() & {"header", "result", "error"}:
                        raise ValueError("the answer is not etcd's")
                    return answer
            except _Failed as failure:
                if self._endpoints[0] is endpoint:  # Another call may have moved on already.
                    self._endpoints.append(self._endpoints.pop(0))
                attempts, delivered = attempts + 1, delivered or failure.delivered
                nobody_listens = attempts >= len(self._endpoints) and not delivered
                if failure.final or nobody_listens or loop.time() > deadline:
                    if changes_state and delivered:
                        raise OutcomeUnknown(
                            f"etcd did not confirm the change ({failure}), so the outcome is "
                            "unknown; read the nodes to find out"
                        ) from None
                    raise Unavailable(f"cannot use etcd: {failure}") from None
                if attempts >= len(self._endpoints):
                    await asyncio.sleep(0.05)

    @contextlib.asynccontextmanager
    async def _post(
        self, path: str, body: Json, timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        endpoint, settings = self._endpoints[0].url, self._settings
        if settings.password and not self._token and path != "auth/authenticate":
            login = {"name": settings.username, "password": settings.password.get_secret_value()}
            async with self._post("auth/authenticate", login, CALL_TIMEOUT) as response:
                self._token = json.loads(await response.read())["token"]
        try:
            async with self._session.post(
                f"{endpoint}/v3/{path}",
                json=body,
                ssl=self._tls,
                headers={"Authorization": self._token} if self._token else {},
                timeout=aiohttp.ClientTimeout(total=timeout),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise self._refusal(endpoint, response.status, await response.text())
                yield response
        except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, AttributeError) as error:
            delivered = not isinstance(error, aiohttp.ClientConnectorError)
            refused = isinstance(error.__cause__, ConnectionRefusedError)
            cause = "connection refused" if refused else str(error) or "timed out"
            raise _Failed(f"{endpoint}: {cause}", delivered) from None

    def _refusal(self, endpoint: str, status: int, text: str) -> _Failed:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            text = str(json.loads(text)["message"])
        # A token expires, and is voided by any change of users or roles.
        expired = bool(self._token) and (status == 401 or "revision of auth store" in text)
        if expired:
            self._token = None
        advice = next((f": {_ADVICE[words]}" for words in _ADVICE if words in text), "")
        passing = not advice and (expired or status >= 500 or status == 408)
        cause = f"{endpoint}: {text.strip()[:200]!r}{advice}"
        return _Failed(cause, delivered=passing, final=not passing)


@functools.cache
def _system_context() -> ssl.SSLContext:
    """Loading the system's authorities is too slow to do for each pool."""
    return client_context("state.etcd", None)


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _pair_after(event: Json) -> Json:
    pair: Json = event["kv"]
    return {"key": pair["key"]} if event.get("type") == "DELETE" else pair
