"""The FastAPI application: reads a review's body within limits, and hands it to a reviewer."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.requests import ClientDisconnect

from plumb_admission.metrics import ERRORS, LATENCY, SHED, TOTAL_TIME, Cause
from plumb_admission.review.protocol import MalformedReviewError
from plumb_common.quantity import MI

log = structlog.get_logger()

MAX_BODY = 5 * MI
_MAX_UNFINISHED = 64 * MI
_TOO_LARGE = f"the body is larger than {MAX_BODY // MI} MiB"


def create_app(review: Callable[[bytes], Awaitable[bytes]], body_timeout: float) -> FastAPI:
    app = FastAPI(openapi_url=None)
    bodies = _BodyReader(body_timeout)

    # Any path, since a configuration that someone else registers may name one.
    @app.post("/{path:path}")
    async def admit(request: Request) -> Response:
        began = time.perf_counter()
        try:
            return Response(await review(await bodies.read(request)), media_type="application/json")
        except MalformedReviewError as error:
            return _refuse(_RefusedError(400, str(error), Cause.MALFORMED), began)
        except _RefusedError as error:
            return _refuse(error, began)
        finally:
            TOTAL_TIME.observe(time.perf_counter() - began)

    @app.get("/health-check", response_class=PlainTextResponse)
    async def health_check() -> str:
        return "OK"

    return app


class _RefusedError(Exception):
    def __init__(self, status: int, message: str, cause: Cause | None = None) -> None:
        """Without a cause, the request is shed because of overload."""
        super().__init__(message)
        self.status, self.cause = status, cause


def _refuse(error: _RefusedError, began: float) -> Response:
    log.debug("Refused a request", status=error.status, error=str(error))
    (ERRORS[error.cause] if error.cause else SHED).inc()
    LATENCY["error", "unknown"].observe(time.perf_counter() - began)
    stalled = error.status == HTTPStatus.REQUEST_TIMEOUT
    return PlainTextResponse(f"{error}\n", error.status, {"Connection": "close"} if stalled else {})


class _BodyReader:
    """Bounds each body's size and time, and the memory that all unfinished bodies hold."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._unfinished_bytes = 0

    async def read(self, request: Request) -> bytes:
        announced = int(request.headers.get("content-length", 0))
        if announced > MAX_BODY:
            raise _RefusedError(413, _TOO_LARGE, Cause.TOO_LARGE)
        chunks: list[bytes] = []
        size = 0
        try:
            async with asyncio.timeout(self._timeout):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._unfinished_bytes += len(chunk)
                    if size > MAX_BODY:
                        raise _RefusedError(413, _TOO_LARGE, Cause.TOO_LARGE)
                    # A body that is whole waits for nothing, so it is reviewed even then.
                    if size != announced and self._unfinished_bytes > _MAX_UNFINISHED:
                        raise _RefusedError(503, "too many large bodies")
        except TimeoutError as error:
            message = f"the body did not arrive within {self._timeout:g}s"
            raise _RefusedError(408, message, Cause.SLOW_BODY) from error
        except ClientDisconnect as error:
            raise _RefusedError(400, "the body was cut off", Cause.MALFORMED) from error
        finally:
            self._unfinished_bytes -= size
        return b"".join(chunks)
