"""The operations on the store, which keeps JSON objects that outlast threads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from holdfast import models
from holdfast._api.base import Operations
from holdfast._api.values import present

# `Sequence[str]` would let a lone string pass, as a list of its letters.
Namespace: TypeAlias = list[str] | tuple[str, ...]


class StoreOperations(Operations):
    async def get_store_item(self, namespace: Namespace, key: str) -> models.StoreItem:
        """Get an item, with its `etag`."""
        return await self._fetch(models.StoreItem, "GET", "/store/items", query={"namespace": namespace, "key": key})

    async def put_store_item(
        self,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        *,
        ttl_seconds: float | None = None,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> str:
        """Put an item, and return its ETag. With `if_match`, do so only if the item still has that ETag."""
        response = await self._send(
            "PUT",
            "/store/items",
            headers={"If-Match": if_match, "If-None-Match": if_none_match},
            json=present(namespace=namespace, key=key, value=value, ttl_seconds=ttl_seconds),
            is_repeatable=if_match is None and if_none_match is None,
        )
        return response.headers["ETag"]

    async def delete_store_item(
        self, namespace: Namespace, key: str, *, if_match: str | None = None, if_none_match: str | None = None
    ) -> None:
        """Delete an item, if there is one."""
        await self._send(
            "DELETE",
            "/store/items",
            query={"namespace": namespace, "key": key},
            headers={"If-Match": if_match, "If-None-Match": if_none_match},
            is_repeatable=if_match is None and if_none_match is None,
        )

    async def search_store(
        self,
        namespace_prefix: Namespace = (),
        *,
        filter: Mapping[str, Any] | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.StoreItemPage:
        """List the items below a prefix whose values have all the fields of `filter`."""
        body = present(namespace_prefix=namespace_prefix, filter=filter, limit=limit, cursor=cursor)
        return await self._fetch(models.StoreItemPage, "POST", "/store/search", json=body, is_repeatable=True)

    async def list_namespaces(
        self,
        prefix: Namespace = (),
        *,
        max_depth: int | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.NamespacePage:
        """List the namespaces that hold items."""
        query = {"prefix": prefix, "max_depth": max_depth, "limit": limit, "cursor": cursor}
        return await self._fetch(models.NamespacePage, "GET", "/store/namespaces", query=query)

    async def search_namespaces(
        self,
        prefix: Namespace = (),
        *,
        max_depth: int | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.NamespacePage:
        """Do as `list_namespaces` does, for a prefix that is too long for a URL."""
        body = present(prefix=prefix, max_depth=max_depth, limit=limit, cursor=cursor)
        return await self._fetch(models.NamespacePage, "POST", "/store/namespaces", json=body, is_repeatable=True)
