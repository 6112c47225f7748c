"""A small dict-in, dict-out Kubernetes client that shares no code with the product's."""

import asyncio
import builtins
import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec

from plumb_sandbox.errors import ApiError
from plumb_sandbox.waiting import eventually

Object = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@dataclass(frozen=True)
class _Resource:
    prefix: str
    plural: str
    namespaced: bool


class Api:
    """Kinds are named as in manifests (`Pod`), or with their group (`Event.events.k8s.io`)."""

    def __init__(self, url: str, token: str, tls: ssl.SSLContext) -> None:
        self._session = aiohttp.ClientSession(
            url,
            headers={"Authorization": f"Bearer {token}", "User-Agent": "plumb-sandbox"},
            connector=aiohttp.TCPConnector(ssl=tls),
            skip_auto_headers=["Accept-Encoding"],
            read_bufsize=4 << 20,
        )
        self._resources: dict[str, _Resource] = {}

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """The decoded answer (text if it is not JSON). Raises ApiError on a refusal."""
        async with self._session.request(
            method,
            path,
            data=None if body is None else msgspec.json.encode(body),
            params=params,
            headers={"Content-Type": "application/json", **(headers or {})},
        ) as response:
            if response.content_type == "application/json":
                answer = msgspec.json.decode(await response.read())
            else:
                answer = await response.text()
            if not response.ok:
                message = answer.get("message", "") if isinstance(answer, dict) else answer
                raise ApiError(response.status, message)
            return answer

    async def path(
        self, kind: str, name: str = "", namespace: str | None = None, subresource: str = ""
    ) -> str:
        if kind not in self._resources:
            # A new CRD takes a moment to appear in discovery.
            await eventually(self._discover, lambda _: kind in self._resources, what=f"kind {kind}")
        resource = self._resources[kind]
        scope = f"namespaces/{namespace}" if namespace and resource.namespaced else ""
        return "/".join(filter(None, [resource.prefix, scope, resource.plural, name, subresource]))

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        found: Object = await self.request("GET", await self.path(kind, name, namespace))
        return found

    async def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """Like `get`, with None for an object that does not exist."""
        try:
            return await self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        path = await self.path(kind, namespace=namespace)
        params = {"labelSelector": labels, "fieldSelector": fields}
        return list((await self.request("GET", path, params=params))["items"])

    async def create(self, manifest: Object, *, dry_run: bool = False) -> Object:
        """Create an object. A `status` that creation ignores is then written to `/status`."""
        kind, namespace = _address(manifest)
        path = await self.path(kind, namespace=namespace)
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        created: Object = await self.request("POST", path, manifest, params=params)
        if manifest.get("status") and not created.get("status") and not dry_run:
            name, status = created["metadata"]["name"], {"status": manifest["status"]}
            return await self.patch(kind, name, namespace, status, subresource="status")
        return created

    async def create_all(self, *manifests: Object) -> builtins.list[Object]:
        """Create objects one after another, in the order given."""
        return [await self.create(manifest) for manifest in manifests]

    async def apply(self, manifest: Object) -> Object:
        """Create or update by server-side apply."""
        kind, namespace = _address(manifest)
        applied: Object = await self.request(
            "PATCH",
            await self.path(kind, manifest["metadata"]["name"], namespace),
            manifest,
            params={"fieldManager": "plumb-sandbox", "force": "true"},
            headers={"Content-Type": "application/apply-patch+yaml"},
        )
        return applied

    async def patch(
        self,
        kind: str,
        name: str,
        namespace: str | None,
        patch: Object | builtins.list[Object],
        *,
        subresource: str = "",
        strategic: bool = False,
    ) -> Object:
        """A list is a JSON patch; a dict is a merge patch, or a strategic one if asked."""
        style = "json" if isinstance(patch, list) else "strategic-merge" if strategic else "merge"
        patched: Object = await self.request(
            "PATCH",
            await self.path(kind, name, namespace, subresource),
            patch,
            headers={"Content-Type": f"application/{style}-patch+json"},
        )
        return patched

    async def delete(
        self, kind: str, name: str, namespace: str | None = None, **options: object
    ) -> None:
        """Delete an object, with its dependents, if it exists. `options` are DeleteOptions."""
        body = {"propagationPolicy": "Background", **options}
        try:
            await self.request("DELETE", await self.path(kind, name, namespace), body)
        except ApiError as error:
            if error.status != 404:
                raise

    async def delete_all(self, kind: str, namespace: str | None = None, **options: object) -> None:
        await self.delete(kind, "", namespace, **options)

    async def follow(
        self, kind: str, namespace: str | None = None, *, fields: str = ""
    ) -> AsyncIterator[tuple[str, Object]]:
        """Yield ("LISTED", the list), then each watch event; list again after any break."""
        path = await self.path(kind, namespace=namespace)
        params = {"fieldSelector": fields}
        while True:
            with contextlib.suppress(ApiError, aiohttp.ClientError, TimeoutError):
                listing = await self.request("GET", path, params=params)
                watch = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
                yield "LISTED", listing
                del listing
                async with self._session.get(
                    path, params=params | watch, timeout=aiohttp.ClientTimeout()
                ) as response:
                    response.raise_for_status()
                    async for line in response.content:
                        event = msgspec.json.decode(line)
                        if event["type"] == "ERROR":
                            break
                        yield event["type"], event["object"]
            await asyncio.sleep(0.3)

    async def stale_groups(self) -> builtins.list[str]:
        """The API groups that discovery calls stale, and that kubectl therefore ignores."""
        groups = (await self.request("GET", "/apis", headers={"Accept": _DISCOVERY}))["items"]
        return [
            group["metadata"]["name"]
            for group in groups
            if any(version.get("freshness") == "Stale" for version in group["versions"])
        ]

    async def _discover(self) -> None:
        for root in ("/api", "/apis"):
            for group in (await self.request("GET", root, headers={"Accept": _DISCOVERY}))["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    prefix = "/".join(filter(None, [root, name, version["version"]]))
                    for entry in version.get("resources", []):
                        kind = entry.get("responseKind", {}).get("kind")
                        found = _Resource(prefix, entry["resource"], entry["scope"] == "Namespaced")
                        self._resources.setdefault(kind, found)
                        self._resources.setdefault(f"{kind}.{name}", found)


def _address(manifest: Object) -> tuple[str, str]:
    group = manifest["apiVersion"].rpartition("/")[0]
    return f"{manifest['kind']}.{group}", manifest["metadata"].get("namespace", "default")
