"""What every request shares, whoever sends it: the server's address, its errors, and the delays before a retry."""

from __future__ import annotations

import ipaddress
import json
import os
import random
import time
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from holdfast import errors
from holdfast._api.values import invalid, require

API_PREFIX = "/api/v1"
TRANSIENT_STATUSES = frozenset({408, 429, 502, 503, 504})
FIRST_DELAY = 0.05
MAX_DELAY = 2.0

_ERRORS_BY_STATUS: dict[int, type[errors.ApiError]] = {
    400: errors.InvalidRequestError,
    401: errors.AuthenticationError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    412: errors.PreconditionFailedError,
    413: errors.InvalidRequestError,
    422: errors.InvalidRequestError,
    429: errors.RateLimitError,
}


@dataclass(frozen=True)
class Endpoint:
    """A server's URL, which may have a path, and the key for it."""

    url: str
    api_key: str | None = field(repr=False)

    @classmethod
    def checked(cls, url: str, api_key: str | None) -> Endpoint:
        try:
            parts = urlsplit(url.strip())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (ValueError, AttributeError):
            is_valid = False
        if not is_valid or parts.username is not None or parts.query or parts.fragment:
            raise errors.DefinitionError("`url` must be like http://localhost:8080, with no user, password or query")
        if not isinstance(api_key, str | None):
            raise errors.DefinitionError(f"`api_key` must be text, and not {type(api_key).__name__}")
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise errors.DefinitionError("`api_key` must be printable ASCII")
        return cls(parts.geturl().rstrip("/").removesuffix(API_PREFIX), api_key or None)

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def unreachable(self, cause: BaseException) -> errors.ServerUnavailableError:
        # The system's words, such as "Connection refused", say more than those of the libraries around it.
        reason = str(cause) or type(cause).__name__
        inner: BaseException | None = cause
        while inner is not None:
            if isinstance(inner, ConnectionError) and inner.errno:
                reason = os.strerror(inner.errno)
            inner = inner.__cause__ or inner.__context__
        return errors.ServerUnavailableError(f"cannot reach the server at {self.url}: {reason}")

    def refusal(self, status: int, body: bytes) -> errors.HoldfastError:
        """Return the error for a response that is not a success."""
        try:
            problem = json.loads(body)
            code = problem["code"]
            message = problem["detail"]
        except (ValueError, KeyError, TypeError):
            code = None
            message = f"{self.url} answered with status {status}: {body[:200].decode(errors='replace')!r}"
        if status in (502, 503, 504):
            return errors.ServerUnavailableError(message, code=code)
        return _ERRORS_BY_STATUS.get(status, errors.ApiError)(message, status=status, code=code)


def segment(text: str) -> str:
    """Escape text so that it stays one segment of a path. An HTTP client would resolve a bare `..`."""
    require("an id or a name", text, str, "text")
    if not text:
        raise invalid("an id or a name is empty")
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


class Backoff:
    """The delays between the attempts of one outage. They double, and vary so that clients do not return at once."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._ceiling = FIRST_DELAY

    @property
    def elapsed(self) -> float:
        """The seconds since the first failure."""
        return 0.0 if self._began is None else time.monotonic() - self._began

    def next_delay(self) -> float:
        if self._began is None:
            self._began = time.monotonic()
        delay = random.SystemRandom().uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(2 * self._ceiling, MAX_DELAY)
        return delay
