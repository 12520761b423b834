"""Starts and stops the server of one program.

The server watches its standard input and its parent, so it ends with the program however that ends.
"""

from __future__ import annotations

import collections
import contextlib
import json
import logging
import secrets
import subprocess
import threading
from collections.abc import Callable, Mapping
from typing import Any

from holdfast._api.server import Endpoint
from holdfast._api.values import present
from holdfast._binary import find_binary
from holdfast.errors import ServerStartError, ServerUnavailableError

logger = logging.getLogger("holdfast.server")

KEPT_LOG_LINES = 20
EXIT_TIMEOUT = 2.0

_LEVELS = {"ERROR": logging.ERROR, "INFO": logging.INFO, "DEBUG": logging.DEBUG, "TRACE": logging.DEBUG}


class PrivateServer:
    """A running `holdfast serve --private`."""

    def __init__(self, agent: Mapping[str, Any], *, folder: str, data_dir: str | None, database: str | None) -> None:
        """Start the server, and block until it is ready."""
        binary = find_binary()
        key = secrets.token_hex(24)
        flags = [] if data_dir is None else [f"--data-dir={data_dir}"]
        try:
            self._process = subprocess.Popen(
                [binary, "serve", "--private", *flags],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Ctrl-C is for the program, which may want to go on, or to cancel an execution first.
                start_new_session=True,
            )
        except OSError as error:
            raise ServerStartError(f"cannot run {binary}: {error}") from error
        self._last_lines: collections.deque[str] = collections.deque(maxlen=KEPT_LOG_LINES)
        self._log_lock = threading.Lock()
        self._is_ready = False
        self._log_reader = threading.Thread(target=self._read_log, name="holdfast-log", daemon=True)
        self._log_reader.start()
        try:
            self.endpoint = Endpoint(self._greet(present(key=key, agent=agent, database=database)), key)
        except BaseException:
            self.stop(0)
            raise

    def watch(self, on_exit: Callable[[ServerUnavailableError], None]) -> None:
        """Have `on_exit` called, on another thread, when the server has ended."""

        def wait() -> None:
            on_exit(ServerUnavailableError(f"the private server has ended: {self._cause_of_exit()}"))

        threading.Thread(target=wait, name="holdfast-server", daemon=True).start()

    def stop(self, timeout: float) -> None:
        """Let the server drain for up to this many seconds, and then end it."""
        try:
            # The first signal begins the drain, and the second cuts it short.
            for seconds in (timeout, EXIT_TIMEOUT):
                self._process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(seconds)
        finally:
            self._process.kill()
            self._process.wait()
            assert self._process.stdin is not None
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.close()

    def _greet(self, greeting: Mapping[str, Any]) -> str:
        """Send what the list of processes must not show, and return the URL that the server answers with."""
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        # A server that refuses its flags has gone before it reads anything.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(greeting).encode() + b"\n")
            self._process.stdin.flush()
        with self._process.stdout as stdout:
            line = stdout.readline()
        if not line:
            raise ServerStartError(f"the private server did not start: {self._cause_of_exit()}")
        try:
            url = str(json.loads(line)["url"])
        except (ValueError, KeyError, TypeError):
            raise ServerStartError(f"{self._process.args!r} is not Holdfast: it printed {line[:200]!r}") from None
        with self._log_lock:
            self._is_ready = True
            while self._last_lines:
                _log(self._last_lines.popleft())
        return url

    def _read_log(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as stderr:
            for raw_line in stderr:
                line = raw_line.decode(errors="replace").rstrip()
                with self._log_lock:
                    self._last_lines.append(line)
                    # Until then, the lines may become the message of an error, and should not be shown twice.
                    if self._is_ready:
                        _log(line)

    def _cause_of_exit(self) -> str:
        status = self._process.wait()
        self._log_reader.join(EXIT_TIMEOUT)
        with self._log_lock:
            log = "\n".join(self._last_lines).strip()
        if status < 0:
            return f"it was killed by signal {-status}\n{log}".strip()
        return log or f"it exited with {status}"


def _log(line: str) -> None:
    # A line begins with its time and its level.
    level = next((_LEVELS[word] for word in line.split()[:2] if word in _LEVELS), logging.WARNING)
    logger.log(level, "%s", line)
