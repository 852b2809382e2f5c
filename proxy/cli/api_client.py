"""Calling the admin API from the command line."""

import asyncio
import contextlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from config.address import parse_address
from config.loading import ConfigError, environment_warnings, load_settings
from proxy.cli.exits import BAD_USAGE, FAILED, stop, warn
from proxy.net.tls import verifying_context

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ApiClient:
    """Finds the API and its token from the same settings that `serve` reads."""

    def __init__(
        self, admin: str | None, config: Path | None, token_file: Path | None, ca_file: Path | None
    ) -> None:
        try:
            settings = load_settings(config)
            own = replace(settings.admin.listen, tls=settings.admin.tls is not None)
            address = parse_address(admin) if admin else own
            self._address = replace(address, host=_LOOPBACK_FOR.get(address.host, address.host))
            self._tls = verifying_context(ca_file) if address.tls else True
            self._token = settings.admin.token.get_secret_value() if settings.admin.token else ""
            if token_file:
                self._token = token_file.read_text().strip()
            # The generated token is this host's, and is not sent to others.
            elif not self._token and (self._address.is_loopback or str(address) == str(own)):
                with contextlib.suppress(FileNotFoundError):
                    self._token = settings.state.token_path.read_text().strip()
        except (ConfigError, ValueError, OSError) as error:
            stop(error, BAD_USAGE)
        for warning in environment_warnings():
            warn(warning)

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Return the answer's JSON, or end the command. `path` is already percent-encoded."""
        url = self._address.url
        try:
            status, content = asyncio.run(self._send(method, URL(url + path, encoded=True), body))
            answer = json.loads(content)
        except aiohttp.ClientConnectorError as error:
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "connection refused; is the proxy running?" if refused else error.os_error
            stop(f"cannot reach the admin API at {url}: {cause}", FAILED)
        except (aiohttp.ClientError, TimeoutError) as error:
            stop(f"no answer from {url}: {str(error) or 'timed out'}", FAILED)
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or (status >= 300 and "detail" not in answer):
            stop(f"{url} is not ringproxy's admin API; see --admin", FAILED)
        if status == 401:
            stop(
                "the admin API needs its token; use --token-file or RINGPROXY_ADMIN__TOKEN", FAILED
            )
        if status >= 300:
            stop(answer["detail"], BAD_USAGE if status == 422 else FAILED)
        return answer

    async def _send(self, method: str, url: URL, body: Any) -> tuple[int, bytes]:
        if method == "GET":  # An upgrade closes the connections that it finds open.
            with contextlib.suppress(aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                return await self._send_once(method, url, body)
        return await self._send_once(method, url, body)

    async def _send_once(self, method: str, url: URL, body: Any) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        connector = aiohttp.TCPConnector(ssl=self._tls, resolver=aiohttp.ThreadedResolver())
        timeout = aiohttp.ClientTimeout(total=60, sock_connect=5)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.request(
                method, url, json=body, headers=headers, allow_redirects=False
            ) as reply,
        ):
            return reply.status, await reply.read()
