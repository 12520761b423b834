"""The real server, programs that use the package, and a relay whose connections a test can cut."""

import contextlib
import json
import os
import re
import socket
import socketserver
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
MODEL = "anthropic:claude-sonnet-5-6"
SERVICE_KEY = "service-key-0123456789"
ADMIN_KEY = "admin-key-0123456789"
USER_KEY = "user-key-0123456789"
TIMEOUT = 60


def until(condition):
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def is_alive(process_id):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def private_servers(folder):
    """The ids of the private servers whose working directory is this folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder and b"\0--private\0" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found


class Server:
    """`holdfast serve` with keys, and with the template `base`."""

    def __init__(self, folder, model):
        self.folder = folder
        self.url = ""
        keys = f"shop:{SERVICE_KEY}:service,root:{ADMIN_KEY}:admin,eve:{USER_KEY}"
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder), "HOLDFAST_API_KEYS": keys, **model.env}
        self._env.update(HOLDFAST_LEASE_SECONDS="2", HOLDFAST_SECRET_KEY="5e" * 32, HOLDFAST_TRUSTED_CONTEXT="team")
        (folder / "agent").mkdir()
        (folder / "agent/agent.yaml").write_text(json.dumps({"name": "base", "model": MODEL}))

    @property
    def options(self):
        return {"url": self.url, "api_key": SERVICE_KEY, "use": "base"}

    def start(self):
        """After the first time, it listens on the same port."""
        listen = self.url.removeprefix("http://") or "127.0.0.1:0"
        command = [os.environ["HOLDFAST_BIN"], "serve", "--listen", listen, "--data-dir", self.folder / "data"]
        log = self.folder / "log"
        with log.open("w") as stderr:
            self._process = subprocess.Popen(command, cwd=self.folder / "agent", env=self._env, stderr=stderr)

        def address():
            assert self._process.poll() is None, log.read_text()
            return re.search(r"the console is at (\S+)/\s", log.read_text())

        self.url = until(address)[1]
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()


class Program(subprocess.Popen):
    """Python source that runs in a process of its own, with `OPTIONS` for its agent."""

    def __init__(self, source, **options):
        preamble = f"import asyncio, os, sys, time\nfrom holdfast import *\nOPTIONS = {options!r}\n"
        command = [sys.executable, "-u", "-W", "error", "-c", preamble + textwrap.dedent(source)]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def output(self):
        stdout, stderr = self.communicate(timeout=TIMEOUT)
        assert self.returncode == 0 and "Traceback" not in stderr, stderr
        return stdout


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a server. It can cut them, hold new ones back, and lose an answer."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream = ("127.0.0.1", int(url.rpartition(":")[2]))
        self.sockets = []
        self.is_open = threading.Event()
        self.is_open.set()
        self.answers_to_lose = []
        """For each of these patterns, the first answer to a request that matches is lost."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def cut(self):
        while self.sockets:
            with contextlib.suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.is_open.wait()
        self.loses_answer = False
        with socket.create_connection(self.server.upstream) as upstream:
            self.server.sockets += [self.request, upstream]
            threading.Thread(target=self.pass_requests, args=(upstream,), daemon=True).start()
            with contextlib.suppress(OSError):
                while (answer := upstream.recv(65536)) and not self.loses_answer:
                    self.request.sendall(answer)
                self.request.shutdown(socket.SHUT_RDWR)

    def pass_requests(self, upstream):
        with contextlib.suppress(OSError):
            while request := self.request.recv(65536):
                for pattern in [each for each in self.server.answers_to_lose if re.match(each, request)][:1]:
                    self.server.answers_to_lose.remove(pattern)
                    self.loses_answer = True
                upstream.sendall(request)
            upstream.shutdown(socket.SHUT_RDWR)
