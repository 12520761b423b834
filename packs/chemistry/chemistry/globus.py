"""Signing in to ALCF again once the server's token has expired: OAuth with PKCE, as Globus has it for native apps.

The new token has to outlast the call, and the agent can read whatever a tool can write. So the token and the verifier
are kept encrypted in the thread's home, under a key derived from ALCF_API_TOKEN, which the agent never sees.
"""

import base64
import hashlib
import hmac
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from .tool import Json, ToolError
from .web import Service, base_url, key_from

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

# ALCF publishes these for its users.
CLIENT = "8b84fc2d-49e9-49ea-b54d-b3a29a70cf31"
RESOURCE_SERVER = "6be511f6-a071-471f-9bc0-02a0d0836723"
POLICY = "a128e981-c9a5-417a-97ab-8571c9831bff"
REDIRECT = "https://auth.globus.org/v2/web/auth-code"


def access_token() -> str:
    """That of this thread's sign-in while it lasts, or else the server's."""
    expiry, _, token = _recall("token").partition(" ")
    return token if token and float(expiry) > time.time() else key_from("ALCF_API_TOKEN")


def start_reauth() -> Json:
    verifier = secrets.token_urlsafe(48)
    _keep("verifier", verifier)
    query = {
        "client_id": CLIENT,
        "redirect_uri": REDIRECT,
        "scope": f"https://auth.globus.org/scopes/{RESOURCE_SERVER}/filesystem",
        "state": "_default",
        "response_type": "code",
        "access_type": "online",
        "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
        "code_challenge_method": "S256",
        "session_required_policies": POLICY,
        "prompt": "login",
    }
    return {
        "status": "pending",
        "url": f"{_url()}/v2/oauth2/authorize?{urlencode(query)}",
        "next_step": "Have the user sign in there, and pass the code that they get to alcf_auth_complete_reauth.",
    }


def complete_reauth(auth_code: str) -> Json:
    if not (verifier := _recall("verifier")):
        raise ToolError("No sign-in is under way. Call alcf_auth_start_reauth first.")
    again = "A code works once, and only with the newest link. Check it, or call alcf_auth_start_reauth again."
    form = {
        "client_id": CLIENT,
        "grant_type": "authorization_code",
        "code": auth_code.strip(),
        "code_verifier": verifier,
        "redirect_uri": REDIRECT,
    }
    globus = Service("Globus", _url(), secret=verifier, advice={400: again, 401: again})
    answer = globus.request("POST", "/v2/oauth2/token", form=form, changes=True)
    _file("verifier").unlink(missing_ok=True)
    try:
        grants = [answer, *answer.get("other_tokens", [])]
        grant = next(grant for grant in grants if grant["resource_server"] == RESOURCE_SERVER)
        seconds, token = int(grant["expires_in"]), grant["access_token"]
    except (AttributeError, KeyError, TypeError, ValueError, StopIteration):
        raise ToolError("Globus gave no token for the IRI API. The user must sign in with an ALCF account.") from None
    _keep("token", f"{time.time() + seconds} {token}")
    return {"status": "ok", "valid_for_hours": round(seconds / 3600, 1)}


def _url() -> str:
    return base_url("GLOBUS_AUTH_URL", "https://auth.globus.org")


def _file(name: str) -> Path:
    return Path.home() / f".alcf-{name}"


def _cipher(name: str) -> "Fernet":
    from cryptography.fernet import Fernet

    key = hmac.digest(key_from("ALCF_API_TOKEN").encode(), f"holdfast alcf {name}".encode(), "sha256")
    return Fernet(base64.urlsafe_b64encode(key))


def _keep(name: str, secret: str) -> None:
    _file(name).write_bytes(_cipher(name).encrypt(secret.encode()))


def _recall(name: str) -> str:
    """Empty if there is none, or if it was kept under another token of the server's."""
    if not _file(name).is_file():
        return ""
    from cryptography.fernet import InvalidToken

    try:
        with _file(name).open("rb") as file:
            return _cipher(name).decrypt(file.read(1 << 16)).decode()
    except InvalidToken:
        return ""
