"""Exchanges one request and its small answer over HTTP/1.1.

A claim and a result lie on the path of every step. For those two, httpx takes longer than the server does for the whole
step, and `http.client` spends most of its time in a parser for mail headers. This takes one write and one read.
"""

from __future__ import annotations

import http.client
import io
import re
import socket
from typing import Any, NamedTuple

# Holdfast's own answers have a length. Any other, such as a chunked one from a proxy, is left to `http.client`.
_PLAIN_HEAD = re.compile(
    rb"HTTP/1\.1 ([2-5]\d\d).*\r\n(?:.+\r\n)*?content-length: (\d+)\r\n(?:.+\r\n)*?\r\n", re.IGNORECASE
)


class Response(NamedTuple):
    status: int
    body: bytes


class _Reader(io.BufferedReader):
    """Outlasts each `HTTPResponse` that reads from it. That class takes it for a socket, and closes it when done."""

    def makefile(self, _mode: str) -> _Reader:
        return self

    def close(self) -> None:
        pass


class HttpSocket:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._reader: Any = _Reader(connected.makefile("rb", buffering=0))

    def exchange(self, request: bytes, timeout: float) -> Response:
        if self._socket.gettimeout() != timeout:
            self._socket.settimeout(timeout)
        self._socket.sendall(request)
        if (head := _PLAIN_HEAD.match(self._reader.peek())) is None:
            with http.client.HTTPResponse(self._reader, method="POST") as response:
                response.begin()
                return Response(response.status, response.read())
        length = head.end() + int(head[2])
        answer = self._reader.read(length)
        if len(answer) < length:
            raise ConnectionResetError("the answer broke off")
        return Response(int(head[1]), answer[head.end() :])

    def break_off(self) -> None:
        """Make an exchange that another thread is waiting in fail."""
        self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.raw.close()
        self._socket.close()
