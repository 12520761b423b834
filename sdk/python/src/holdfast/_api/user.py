"""The user whom a service acts for, and the headers that say so."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any
from urllib.parse import quote

from holdfast._api.values import encode, invalid, require


@dataclass(frozen=True)
class User:
    """A user to act for. If `groups` or `context` is given, the user has only that, and nothing of their own keys.

    Args:
        name: The user's name.
        groups: The groups that the user is in.
        context: The user's trusted context, such as the tenant.
    """

    name: str
    _: KW_ONLY
    groups: Sequence[str] | None = None
    context: Mapping[str, Any] | None = None


def user_headers(user: str | User | None) -> dict[str, str]:
    if user is None:
        return {}
    if not isinstance(user, User):
        user = User(user)
    if not (isinstance(user.name, str) and user.name):
        raise invalid(f"`user` must be a name, and not {user.name!r}")
    headers = {"X-Holdfast-User": quote(user.name, safe="")}
    if user.groups is not None:
        is_list = isinstance(user.groups, Sequence) and not isinstance(user.groups, str)
        if not (is_list and all(isinstance(group, str) and group for group in user.groups)):
            raise invalid(f"`groups` must be a list of names, and not {user.groups!r}")
        headers["X-Holdfast-Groups"] = ",".join(quote(group, safe="") for group in user.groups)
    if user.context is not None:
        require("a user's `context`", user.context, Mapping, "a dict")
        # A header takes only ASCII, so the other characters become escapes.
        headers["X-Holdfast-Context"] = json.dumps(json.loads(encode(user.context)))
    return headers
