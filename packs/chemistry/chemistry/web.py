"""Requests to outside services, through the sandbox's proxy.

A request that changes something is sent once. No redirect is followed and a key is struck from every answer, so it
reaches neither another host nor the model. urllib reads no settings from files, which the agent could have written.
"""

import json
import os
import random
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode, urlsplit

from .tool import Json, ToolError

ATTEMPTS = 3
BUSY = {429, 502, 503, 504}
# PubChem gives up on a request after 30 s, and its answer says more than a time-out here would.
TIMEOUT_SECONDS = 35
MAX_PAUSE_SECONDS = 20
MAX_ANSWER_BYTES = 16 << 20
MAX_DETAIL = 600


class Refused(ToolError):
    """The service answered with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


def base_url(variable: str, default: str) -> str:
    url = os.environ.get(variable) or default
    if urlsplit(url).scheme not in ("http", "https"):
        raise ToolError(f"The server's {variable} must be an http:// or https:// URL.")
    return url.rstrip("/")


def key_from(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    # Left to http.client, a line break in a header would raise an error that quotes the key.
    if not (key and key.isascii() and key.isprintable()):
        raise ToolError(f"The server's {variable} is not set, or is not one line of ASCII.")
    return key


@dataclass(frozen=True)
class Service:
    name: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secret: str = field(default="", repr=False)
    # What to do about an error status.
    advice: Mapping[int, str] = field(default_factory=dict)

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Json | None = None,
        body: Json | None = None,
        form: Json | None = None,
        changes: bool = False,
    ) -> Any:
        """The JSON of the answer, or None for an empty one."""
        headers = {"Accept": "application/json", "User-Agent": "holdfast-chemistry", **self.headers}
        data = None
        if body is not None:
            data, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        elif form is not None:
            data, headers["Content-Type"] = _encoded(form).encode(), "application/x-www-form-urlencoded"
        url = self.url + path + (f"?{_encoded(query)}" if query else "")
        doubt = " It may have taken effect: check before you try again." if changes else ""
        attempt = 0
        while True:
            attempt += 1
            last = changes or attempt == ATTEMPTS
            # Parallel calls that were refused together should not come back together.
            pause = attempt * random.uniform(1, 2)
            try:
                status, retry_after, text = self._send(urllib.request.Request(url, data, headers, method=method))
            except (OSError, HTTPException) as error:
                if last:
                    cause = self._struck(str(getattr(error, "reason", error)))
                    raise ToolError(f"{self.name} gave no answer: {cause[:MAX_DETAIL]}.{doubt}") from None
            else:
                if status < 300:
                    try:
                        return json.loads(text, parse_constant=lambda _: None) if text.strip() else None
                    except (ValueError, RecursionError):
                        raise ToolError(f"{self.name}'s answer is not JSON.{doubt}") from None
                if retry_after.isdecimal():
                    pause = int(retry_after)
                if last or status not in BUSY or pause > MAX_PAUSE_SECONDS:
                    unsure = status >= 500 and status != 501
                    raise self._refusal(status, text, retry_after, doubt if unsure else "")
            time.sleep(pause)

    def _send(self, request: urllib.request.Request) -> tuple[int, str, str]:
        try:
            answer = urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            data = answer.read(MAX_ANSWER_BYTES + 1)
        if len(data) > MAX_ANSWER_BYTES:
            raise ToolError(f"{self.name}'s answer is larger than {MAX_ANSWER_BYTES >> 20} MiB. Ask for less.")
        return answer.status, answer.headers.get("Retry-After", ""), self._struck(data.decode(errors="replace"))

    def _struck(self, text: str) -> str:
        return text.replace(self.secret, "[key]") if self.secret else text

    def _refusal(self, status: int, text: str, retry_after: str, doubt: str) -> Refused:
        advice = self.advice.get(status, "")
        if status < 400:
            advice = "A redirect is not followed."
        elif status in BUSY and not doubt:
            advice = f"Try again in {retry_after[:9]} s." if retry_after.isdecimal() else "Try again later."
        # A page of HTML, as a gateway sends it, tells a model nothing.
        detail = "" if text.lstrip().startswith("<") else " ".join(text.split())[:MAX_DETAIL]
        words = (f"{self.name} answered {status}{':' if detail else '.'}", detail, advice, doubt.strip())
        return Refused(" ".join(filter(None, words)), status)


def _encoded(fields: Json) -> str:
    return urlencode({name: str(value).lower() if isinstance(value, bool) else value for name, value in fields.items()})
