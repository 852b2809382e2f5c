"""The state's key in etcd, and the instances' keys beside it, through its JSON gateway."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp

from config.sections import EtcdSettings
from proxy.control.errors import OutcomeUnknown, Unavailable
from proxy.control.tls import client_context

CALL_TIMEOUT = 1.5
# Long enough for etcd to elect a new leader.
PATIENCE = 6
# A watch on a member that has frozen would never end by itself.
WATCH_SECONDS = 3


@dataclass(frozen=True)
class Value:
    """The key's value, and the revision that wrote it. An absent key has revision 0."""

    data: bytes = b""
    revision: int = 0


class _Failed(Exception):
    """One attempt has failed. `delivered`: it may have taken effect. `final`: so will the next."""

    def __init__(self, cause: str, delivered: bool, final: bool = False) -> None:
        super().__init__(cause)
        self.delivered = delivered
        self.final = final


class Etcd:
    def __init__(self, settings: EtcdSettings) -> None:
        self.key = f"{settings.prefix.rstrip('/')}/state"
        self._settings = settings
        self._key = _encode(self.key)
        self._instances = f"{settings.prefix.rstrip('/')}/instances"
        self._endpoints = [address.url for address in settings.endpoints]
        self._token: str | None = None
        self._read_at = 0  # etcd's revision at the last read
        tls = client_context("state.etcd", settings.ca_file, settings.tls)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, resolver=aiohttp.ThreadedResolver()),
            # A member that is cut off from the leader then fails, rather than hangs.
            headers={"Grpc-Metadata-hasleader": "true"},
        )

    async def read(self) -> Value:
        answer = await self._call("kv/range", {"key": self._key}, writes=False)
        self._read_at = int(answer["header"]["revision"])
        return _value(answer)

    async def swap(self, revision: int, data: bytes) -> Value:
        """Write, if the key is still at `revision`. Either way, return what it holds now.

        Sending this twice is safe: if the first was applied, the second's comparison fails.
        """
        put = {"key": self._key, "value": base64.b64encode(data).decode()}
        transaction = {
            "compare": [{"key": self._key, "target": "MOD", "mod_revision": str(revision)}],
            "success": [{"request_put": put}],
            "failure": [{"request_range": {"key": self._key}}],
        }
        answer = await self._call("kv/txn", transaction, writes=True)
        if answer.get("succeeded"):
            return Value(data, int(answer["header"]["revision"]))
        return _value(answer["responses"][0]["response_range"])

    async def wait_for_change(self) -> None:
        """Return when the key may have changed since the last `read`, or after a few seconds."""
        watch = {"create_request": {"key": self._key, "start_revision": str(self._read_at + 1)}}
        with contextlib.suppress(_Failed):
            async with self._post("watch", watch, WATCH_SECONDS) as response:
                # The first line says that the watch exists. Whatever follows is news.
                await response.content.readline()
                await response.content.readany()

    async def grant(self, seconds: int) -> str:
        return str((await self._call("lease/grant", {"TTL": seconds}, writes=False))["ID"])

    async def renew(self, lease: str) -> bool:
        """False if the lease has expired."""
        answer = await self._call("lease/keepalive", {"ID": lease}, writes=False)
        return "TTL" in answer.get("result", {})

    async def revoke(self, lease: str) -> None:
        await self._call("lease/revoke", {"ID": lease}, writes=False)

    async def put_instance(self, name: str, note: str, lease: str) -> None:
        put = {"key": _encode(f"{self._instances}/{name}"), "value": _encode(note), "lease": lease}
        await self._call("kv/put", put, writes=False)

    async def instances(self) -> dict[str, bytes]:
        """Each instance's note, the oldest instance first."""
        span = {"key": _encode(f"{self._instances}/"), "range_end": _encode(f"{self._instances}0")}
        pairs = (await self._call("kv/range", span, writes=False)).get("kvs", [])
        pairs.sort(key=lambda pair: int(pair["create_revision"]))
        return {
            base64.b64decode(pair["key"]).decode().rpartition("/")[2]: base64.b64decode(
                pair["value"]
            )
            for pair in pairs
        }

    async def close(self) -> None:
        await self._session.close()

    async def _call(self, path: str, body: dict[str, Any], writes: bool) -> Any:
        """Try the endpoints in turn until one answers. `writes`: whether it changes the state."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + PATIENCE
        attempts, delivered = 0, False
        while True:
            try:
                async with self._post(path, body, CALL_TIMEOUT) as response:
                    return json.loads(await response.read())
            except _Failed as failure:
                self._endpoints.append(self._endpoints.pop(0))
                attempts, delivered = attempts + 1, delivered or failure.delivered
                nobody_listens = attempts >= len(self._endpoints) and not delivered
                if failure.final or nobody_listens or loop.time() > deadline:
                    if writes and delivered:
                        raise OutcomeUnknown(
                            f"etcd did not confirm the change ({failure}), so the outcome is "
                            "unknown; read the nodes to find out"
                        ) from None
                    raise Unavailable(f"cannot use etcd: {failure}") from None
                if attempts >= len(self._endpoints):
                    await asyncio.sleep(0.05)

    @contextlib.asynccontextmanager
    async def _post(
        self, path: str, body: dict[str, Any], timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        endpoint, settings = self._endpoints[0], self._settings
        if settings.password and not self._token and path != "auth/authenticate":
            login = {"name": settings.username, "password": settings.password.get_secret_value()}
            async with self._post("auth/authenticate", login, CALL_TIMEOUT) as response:
                self._token = json.loads(await response.read())["token"]
        try:
            async with self._session.post(
                f"{endpoint}/v3/{path}",
                json=body,
                headers={"Authorization": self._token} if self._token else {},
                timeout=aiohttp.ClientTimeout(total=timeout),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise self._refusal(endpoint, response.status, await response.text())
                yield response
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            delivered = not isinstance(error, aiohttp.ClientConnectorError)
            refused = isinstance(error.__cause__, ConnectionRefusedError)
            cause = "connection refused" if refused else str(error) or "timed out"
            raise _Failed(f"{endpoint}: {cause}", delivered) from None

    def _refusal(self, endpoint: str, status: int, text: str) -> _Failed:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            text = json.loads(text)["message"]
        # A token expires, and is voided by any change of users or roles.
        expired = bool(self._token) and (status == 401 or "revision of auth store" in text)
        if expired:
            self._token = None
        passing = expired or status >= 500 or status == 408
        return _Failed(f"{endpoint}: {text[:200]!r}", delivered=passing, final=not passing)


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _value(answer: Any) -> Value:
    if "kvs" not in answer:
        return Value()
    (pair,) = answer["kvs"]
    return Value(base64.b64decode(pair.get("value", "")), int(pair["mod_revision"]))
