"""Calling the admin API from the command line. aiohttp takes longer to import than a call does."""

import contextlib
import http.client
import json
import ssl
from dataclasses import replace
from pathlib import Path
from typing import Any

from config.address import parse_address
from config.loading import ConfigError, environment_warnings, load_settings
from proxy.cli.exits import BAD_USAGE, FAILED, stop, warn
from proxy.net.tls import verifying_context

CONNECT_TIMEOUT = 5
ANSWER_TIMEOUT = 60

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
            self._tls = verifying_context(ca_file) if address.tls else None
            self._token = settings.admin.token.get_secret_value() if settings.admin.token else ""
            if token_file:
                self._token = token_file.read_text().strip()
            # The generated token is this host's, and is not sent to others.
            elif not self._token and (self._address.is_loopback or str(address) == str(own)):
                with contextlib.suppress(FileNotFoundError):
                    self._token = settings.state.token_path.read_text().strip()
            if not (self._token.isascii() and self._token.isprintable()):
                raise ValueError("the admin token must be one line of printable ASCII")
        except (ConfigError, ValueError, OSError) as error:
            stop(error, BAD_USAGE)
        for warning in environment_warnings():
            warn(warning)

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Return the answer's JSON, or end the command. `path` is already percent-encoded."""
        url = self._address.url
        try:
            status, content = self._send(method, path, body)
            answer = json.loads(content)
        except OSError as error:
            stop(f"no answer from {url}: {error}", FAILED)
        except http.client.IncompleteRead:
            stop(f"no answer from {url}: it closed the connection midway", FAILED)
        except (ValueError, http.client.HTTPException):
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

    def _send(self, method: str, path: str, body: Any) -> tuple[int, bytes]:
        if method == "GET":  # An upgrade closes the connections that it finds open.
            with contextlib.suppress(ConnectionError, ssl.SSLError, http.client.IncompleteRead):
                return self._send_once(method, path, body)
        return self._send_once(method, path, body)

    def _send_once(self, method: str, path: str, body: Any) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        if body is not None:
            headers["Content-Type"] = "application/json"
        with contextlib.closing(self._connect()) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()

    def _connect(self) -> http.client.HTTPConnection:
        host, port = self._address.host, self._address.port
        connection = (
            http.client.HTTPSConnection(host, port, timeout=CONNECT_TIMEOUT, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host, port, timeout=CONNECT_TIMEOUT)
        )
        try:
            connection.connect()
        except OSError as error:
            refused = isinstance(error, ConnectionRefusedError)
            cause = "connection refused; is the proxy running?" if refused else error
            stop(f"cannot reach the admin API at {self._address.url}: {cause}", FAILED)
        connection.sock.settimeout(ANSWER_TIMEOUT)
        return connection
