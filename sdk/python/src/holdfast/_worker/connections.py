"""The worker's connections to the server. `http.client` opens them, with TLS and through any proxy."""

from __future__ import annotations

import base64
import contextlib
import http.client
import threading
import urllib.request
from urllib.parse import SplitResult, unquote, urlsplit

import httpx

from holdfast._api.server import API_PREFIX, Endpoint
from holdfast._api.transport import CONNECT_TIMEOUT
from holdfast._worker.http_socket import HttpSocket
from holdfast.errors import DefinitionError


class Connections:
    """A pool that any thread may use. One request at a time may be a long poll, which another thread can break off."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._server = urlsplit(endpoint.url)
        self._proxy = None if endpoint.is_loopback else _proxy_for(self._server)
        self._tls = httpx.create_ssl_context() if self._server.scheme == "https" else None
        url = httpx.URL(endpoint.url + API_PREFIX)
        self._prefix = url.raw_path.decode()
        headers = {"Host": url.netloc.decode(), "Content-Type": "application/json", **endpoint.headers}
        if self._proxy and not self._tls:
            self._prefix = str(url)
            headers.update(_proxy_headers(self._proxy))
        self._header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._idle: list[HttpSocket] = []
        self._lock = threading.Lock()
        self._poll: HttpSocket | None = None
        self._are_polls_ended = False
        self._is_closed = False

    def post(
        self, path: str, body: bytes, *, timeout: float, idempotency_key: str | None = None, is_poll: bool = False
    ) -> bytes:
        """Return the body of a successful answer, or raise a `HoldfastError`. The request must be safe to repeat."""
        key_line = f"Idempotency-Key: {idempotency_key}\r\n" if idempotency_key else ""
        head = (
            f"POST {self._prefix}{path} HTTP/1.1\r\n{self._header_lines}{key_line}Content-Length: {len(body)}\r\n\r\n"
        )
        while True:
            with self._lock:
                connection = reused = self._idle.pop() if self._idle else None
            try:
                connection = connection or self._connect(min(timeout, CONNECT_TIMEOUT))
                if is_poll:
                    self._register_poll(connection)
                response = connection.exchange(head.encode() + body, timeout)
                break
            except (OSError, http.client.HTTPException) as error:
                if connection is not None:
                    connection.close()
                # The server closes connections that are idle, so the failure of an old one says nothing yet.
                if reused is None or isinstance(error, TimeoutError) or (is_poll and self._are_polls_ended):
                    raise self._endpoint.unreachable(error) from error
        with self._lock:
            if is_poll:
                self._poll = None
            if self._is_closed:
                connection.close()
            else:
                self._idle.append(connection)
        if response.status != 200:
            raise self._endpoint.refusal(response.status, response.body)
        return response.body

    def end_polls(self) -> None:
        """Break off the poll under way, and fail any later one."""
        with self._lock, contextlib.suppress(OSError):
            self._are_polls_ended = True
            if self._poll is not None:
                self._poll.break_off()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().close()

    def _register_poll(self, poll: HttpSocket) -> None:
        with self._lock:
            if self._are_polls_ended:
                raise ConnectionAbortedError("the worker is stopping")
            self._poll = poll

    def _connect(self, timeout: float) -> HttpSocket:
        address = _address(self._proxy or self._server)
        if self._tls is None:
            connection = http.client.HTTPConnection(address, timeout=timeout)
        else:
            connection = http.client.HTTPSConnection(address, timeout=timeout, context=self._tls)
            if self._proxy:
                connection.set_tunnel(_address(self._server), headers=_proxy_headers(self._proxy))
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return HttpSocket(connection.sock)


def _address(url: SplitResult) -> str:
    host_and_port = url.netloc.rpartition("@")[2]
    return host_and_port if url.port else f"{host_and_port}:{443 if url.scheme == 'https' else 80}"


def _proxy_for(server: SplitResult) -> SplitResult | None:
    proxies = urllib.request.getproxies()
    chosen = proxies.get(server.scheme) or proxies.get("all")
    if not chosen or urllib.request.proxy_bypass(server.netloc):
        return None
    proxy = urlsplit(chosen if "://" in chosen else f"http://{chosen}")
    if proxy.scheme != "http":
        raise DefinitionError(f"functions cannot be served through a {proxy.scheme} proxy; add the server to NO_PROXY")
    return proxy


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}
