"""The HTTPS side: reads bodies within limits, and hands them to a reviewer."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

import structlog
import uvicorn
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from plumb_admission.connections import ARRIVED, protocol_with
from plumb_admission.metrics import ERRORS, LATENCY, SHED, TOTAL_TIME, Cause
from plumb_admission.review.protocol import MalformedReviewError
from plumb_common.quantity import MI

log = structlog.get_logger()

Review = Callable[[bytes], Awaitable[bytes]]

MAX_BODY = 5 * MI
_MAX_UNFINISHED = 64 * MI
_TOO_LARGE = f"the body is larger than {MAX_BODY // MI} MiB"
# Longer than the API server keeps an idle connection, so that it never writes to a closing one.
_KEEP_ALIVE_SECONDS = 120
_DRAIN_SECONDS = 10
_JSON = (b"content-type", b"application/json")


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.status = status
        (ERRORS[cause] if cause else SHED).inc()


class ReviewEndpoint:
    """Answers a POST to any path itself, sparing reviews FastAPI's middleware and router."""

    def __init__(self, app: ASGIApp, review: Review, body_timeout: float) -> None:
        self._app = app
        self._review = review
        self._body_timeout = body_timeout
        self._unfinished_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        try:
            answer = await self._answer(scope, receive)
        except _RefusedError as refused:
            log.debug("Refused a request", status=refused.status, error=str(refused))
            stalled = refused.status is HTTPStatus.REQUEST_TIMEOUT
            closing = {"Connection": "close"} if stalled else None
            await PlainTextResponse(f"{refused}\n", refused.status, closing)(scope, receive, send)
            LATENCY["error", "unknown"].observe(time.perf_counter() - began)
        else:
            headers = [_JSON, (b"content-length", b"%d" % len(answer))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": answer})
        return TOTAL_TIME.observe(time.perf_counter() - began)

    async def _answer(self, scope: Scope, receive: Receive) -> bytes:
        for name, value in scope["headers"]:
            if name == b"content-length" and int(value) > MAX_BODY:
                raise _RefusedError(HTTPStatus(413), _TOO_LARGE, Cause.TOO_LARGE)
        # Most bodies come with their headers, and a timer costs more than reading them.
        read = self._read if ARRIVED in scope["state"] else self._read_in_time
        body = await read(receive)
        try:
            return await self._review(body)
        except MalformedReviewError as error:
            raise _RefusedError(HTTPStatus.BAD_REQUEST, str(error), Cause.MALFORMED) from error

    async def _read_in_time(self, receive: Receive) -> bytes:
        try:
            async with asyncio.timeout(self._body_timeout):
                return await self._read(receive)
        except TimeoutError as error:
            message = f"the body did not arrive within {self._body_timeout:g}s"
            raise _RefusedError(HTTPStatus.REQUEST_TIMEOUT, message, Cause.SLOW_BODY) from error

    async def _read(self, receive: Receive) -> bytes:
        chunks: list[bytes] = []
        size = 0
        try:
            while True:
                message = await receive()
                chunks.append(chunk := message.get("body", b""))
                size += len(chunk)
                self._unfinished_bytes += len(chunk)
                if size > MAX_BODY:
                    raise _RefusedError(HTTPStatus(413), _TOO_LARGE, Cause.TOO_LARGE)
                if not message.get("more_body"):
                    return b"".join(chunks)
                if self._unfinished_bytes > _MAX_UNFINISHED:
                    raise _RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "too many large bodies")
        finally:
            self._unfinished_bytes -= size


def create_app(review: Review, body_timeout: float) -> ASGIApp:
    app = FastAPI(openapi_url=None)

    @app.get("/health-check", response_class=PlainTextResponse)
    async def health_check() -> str:
        return "OK"

    return ReviewEndpoint(app, review, body_timeout)


def _listen(host: str, port: int) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, dualstack_ipv6=both)


@asynccontextmanager
async def serving(
    app: ASGIApp,
    host: str,
    port: int,
    tls: ssl.SSLContext,
    drain_seconds: float,
    header_timeout: float,
) -> AsyncIterator[None]:
    """Serve until the block ends and `drain_seconds` more, then finish what is under way."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=protocol_with(header_timeout),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ssl_context_factory=lambda *_: tls,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=round(drain_seconds),
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    config.load()
    # Server.serve would take over the process's signals, and wake ten times a second.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([_listen(host, port)])
    try:
        yield
    finally:
        await server.shutdown()
