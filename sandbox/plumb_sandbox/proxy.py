"""A loopback proxy in front of the sandbox's API server that misbehaves on request."""

import asyncio
import contextlib
import math
import re
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec
from aiohttp import web

from plumb_sandbox.api import Object
from plumb_sandbox.sandbox import Sandbox

_FORWARDED = ("Accept", "Authorization", "Content-Type", "User-Agent", "Retry-After", "Warning")
_WRITES = "POST|PUT|PATCH|DELETE"


@dataclass
class Call:
    """One request. `method` is WATCH for a watch; `status` is None until it is answered."""

    method: str
    path: str
    query: dict[str, str]
    at: float
    status: int | None = None

    def matches(self, method: str, path: str) -> bool:
        return bool(re.fullmatch(method, self.method) and re.search(path, self.path))


@dataclass(eq=False)
class Fault:
    method: str
    path: str
    status: int | None = None
    retry_after: int | None = None
    times: float = math.inf
    hits: int = 0


class FaultProxy:
    """Give a service `kubeconfig`. Every `method` and `path` argument is a regular expression."""

    url: str
    kubeconfig: Path

    def __init__(self, sandbox: Sandbox, token: str | None = None) -> None:
        self._sandbox = sandbox
        self._token = token or sandbox.control_plane.token
        self._faults: list[Fault] = []
        self._cleared = asyncio.Event()
        self._watches: dict[asyncio.Future[bool], Call] = {}
        self._calls: list[Call] = []

    async def __aenter__(self) -> Self:
        credentials, port = self._sandbox.credentials, self._sandbox.host.free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.kubeconfig = credentials.kubeconfig(f"proxy-{port}", self.url, self._token)
        self._upstream = aiohttp.ClientSession(
            self._sandbox.control_plane.url,
            connector=aiohttp.TCPConnector(ssl=credentials.client_context(), limit=0),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=4 << 20,
        )
        app = web.Application(client_max_size=8 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await self._runner.setup()
        tls = credentials.server_context()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=tls).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        await self._upstream.close()

    def fail(
        self,
        status: int,
        *,
        method: str = ".*",
        path: str = "",
        times: float = math.inf,
        retry_after: int | None = None,
    ) -> Fault:
        """Answer new requests with an error instead of passing them on."""
        self._faults.append(Fault(method, path, status, retry_after, times))
        return self._faults[-1]

    def hang(self, *, method: str = ".*", path: str = "") -> Fault:
        """Hold new requests, and the events of open watches, until `clear`."""
        self._faults.append(Fault(method, path))
        return self._faults[-1]

    def clear(self) -> None:
        self._faults.clear()
        self._cleared.set()
        self._cleared = asyncio.Event()

    def cut_watches(self, path: str = "") -> int:
        """Drop the connections of open watches, and say how many there were."""
        return self._end_watches(path, expire=False)

    def expire_watches(self, path: str = "") -> int:
        """End open watches with 410 Gone, losing any events that `hang` held back."""
        return self._end_watches(path, expire=True)

    def calls(self, method: str = ".*", path: str = "") -> list[Call]:
        return [call for call in self._calls if call.matches(method, path)]

    def writes(self, path: str = "") -> list[Call]:
        return self.calls(_WRITES, path)

    def accepted(self, path: str = "") -> list[Call]:
        """The writes that took effect. One made from a cache that lags is refused with a 409."""
        return [call for call in self.writes(path) if call.status and call.status < 300]

    def _end_watches(self, path: str, *, expire: bool) -> int:
        endings = [e for e, c in self._watches.items() if c.matches(".*", path) and not e.done()]
        for ending in endings:
            ending.set_result(expire)
        return len(endings)

    async def _wait_out_hangs(self, call: Call) -> None:
        for fault in self._faults:
            if fault.status is None and call.matches(fault.method, fault.path):
                fault.hits += 1
                await self._cleared.wait()
                return

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        watching = request.query.get("watch", "").lower() in ("true", "1")
        method = "WATCH" if watching else request.method
        call = Call(method, request.path, dict(request.query), time.monotonic())
        self._calls.append(call)
        body = await request.read()
        await self._wait_out_hangs(call)
        for fault in self._faults:
            if fault.status and fault.hits < fault.times and call.matches(fault.method, fault.path):
                fault.hits += 1
                call.status = fault.status
                wait = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
                return web.json_response(_failure(fault.status), status=fault.status, headers=wait)
        ending: asyncio.Future[bool] = asyncio.Future()
        if watching:  # From now on, or one that is just opening would escape a fault and a cut.
            self._watches[ending] = call
        try:
            async with self._upstream.request(
                request.method, request.rel_url, data=body or None, headers=_forwarded(request)
            ) as answer:
                call.status = answer.status
                if watching and answer.ok:
                    return await self._stream(call, request, answer, ending)
                return web.Response(
                    status=answer.status, body=await answer.read(), headers=_forwarded(answer)
                )
        except aiohttp.ClientError:
            call.status = 502
            return web.json_response(_failure(502), status=502)
        finally:
            self._watches.pop(ending, None)

    async def _stream(
        self,
        call: Call,
        request: web.Request,
        answer: aiohttp.ClientResponse,
        ending: asyncio.Future[bool],
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=_forwarded(answer))
        await response.prepare(request)

        async def relay() -> None:
            with contextlib.suppress(aiohttp.ClientError, ConnectionError):
                async for line in answer.content:
                    await self._wait_out_hangs(call)
                    await response.write(line)

        relaying: asyncio.Future[Any] = asyncio.create_task(relay())
        try:
            await asyncio.wait([ending, relaying], return_when=asyncio.FIRST_COMPLETED)
        finally:
            relaying.cancel()
        if ending.done() and ending.result():
            event = {"type": "ERROR", "object": _failure(410) | {"reason": "Expired"}}
            await response.write(msgspec.json.encode(event) + b"\n")
        elif ending.done() and request.transport:
            request.transport.abort()
        return response


def _forwarded(message: web.Request | aiohttp.ClientResponse) -> dict[str, str]:
    return {name: message.headers[name] for name in _FORWARDED if name in message.headers}


def _failure(status: int) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": status,
        "reason": HTTPStatus(status).phrase.replace(" ", ""),
        "message": "injected by the sandbox's fault proxy",
    }
