"""What the modules of operations share: building a request for a user, and reading its answer as a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from holdfast._api.server import API_PREFIX
from holdfast._api.transport import Request, Transport
from holdfast._api.values import encode, invalid, present, require
from holdfast._model import Model
from holdfast.errors import ApiError

M = TypeVar("M", bound=Model)


class Operations:
    _transport: Transport
    _user_headers: Mapping[str, str]

    def _request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str | None] | None = None,
        json: object = None,
        content: bytes | None = None,
        is_repeatable: bool | None = None,
        prefix: str = API_PREFIX,
    ) -> Request:
        """Build a request. By default it is repeatable if it only reads, or if it has an idempotency key."""
        require("`wait`", (query or {}).get("wait"), int | float | None, "a number of seconds")
        sent_headers = present(**(headers or {}))
        for name, value in sent_headers.items():
            require(f"the value for {name}", value, str, "text")
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise invalid(f"the value for {name} must be printable ASCII, with no space at its ends")
        sent_headers.update(self._user_headers)
        if json is not None:
            content = encode(json)
            sent_headers["Content-Type"] = "application/json"
        elif content is not None:
            sent_headers["Content-Type"] = "application/octet-stream"
        if is_repeatable is None:
            is_repeatable = method == "GET" or "Idempotency-Key" in sent_headers
        return Request(method, prefix + path, present(**(query or {})), sent_headers, content, is_repeatable)

    async def _send(self, method: str, path: str, **parts: Any) -> httpx.Response:
        return await self._transport.send(self._request(method, path, **parts))

    async def _fetch(self, model: type[M], method: str, path: str, **parts: Any) -> M:
        request = self._request(method, path, **parts)

        # A model builds its validator on first use, which is only safe on one thread at a time.
        async def fetch() -> M:
            return _parse(model, await self._transport.exchange(request, stream=False))

        return await self._transport.run(fetch)


def is_download(response: httpx.Response) -> bool:
    """One route gives either a file or a folder's entries."""
    return "Content-Disposition" in response.headers


def _parse(model: type[M], response: httpx.Response) -> M:
    if is_download(response):
        raise invalid(f"{response.url.path} is a file, and not a folder")
    try:
        parsed = model.model_validate_json(response.content)
    except ValidationError as error:
        message = f"{response.url} did not answer as Holdfast does: {error}"
        raise ApiError(message, status=response.status_code) from error
    return parsed.model_copy(update={"etag": response.headers.get("ETag")}) if "etag" in model.model_fields else parsed
