"""Lets a worker stop gracefully when its supervisor sends SIGTERM."""

from __future__ import annotations

import concurrent.futures
import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def stop_on_sigterm() -> Iterator[concurrent.futures.Future[None]]:
    """Yield a future that SIGTERM completes. A second signal ends the process, as it would have without this.

    Nothing is changed if the program handles the signal itself, or off the main thread, where Python takes no handlers.
    """
    terminated: concurrent.futures.Future[None] = concurrent.futures.Future()
    terminated.set_running_or_notify_cancel()
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield terminated
        return

    def on_signal(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        terminated.set_result(None)

    signal.signal(signal.SIGTERM, on_signal)
    try:
        yield terminated
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
