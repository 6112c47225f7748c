"""Runs the application in uvicorn over TLS, and closes connections that stall.

uvicorn has no setting for the time that a handshake or a request's headers may take. Those two
limits are why this module opens the listener itself and extends uvicorn's protocol.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from plumb_admission.metrics import ERRORS, Cause
from plumb_common.runtime.sockets import listen

# Longer than the API server keeps an idle connection, so that it never writes to a closing one.
_IDLE_SECONDS = 120
_LONGEST_SHUTDOWN = 10


@asynccontextmanager
async def serving(
    app: FastAPI,
    address: tuple[str, int],
    tls: ssl.SSLContext,
    *,
    drain_seconds: float,
    peer_timeout: float,
    idle_seconds: int = _IDLE_SECONDS,
) -> AsyncIterator[None]:
    """Serve until the block ends and `drain_seconds` more, then finish what is under way."""
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=idle_seconds,
        timeout_lame_duck=round(drain_seconds),
        timeout_graceful_shutdown=_LONGEST_SHUTDOWN,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    listener = await asyncio.get_running_loop().create_server(
        lambda: _Connection(server, peer_timeout),
        sock=listen(*address, peer_timeout),
        backlog=config.backlog,
        ssl=tls,
        ssl_handshake_timeout=peer_timeout,
        ssl_shutdown_timeout=peer_timeout,
    )
    server.servers = [listener]
    try:
        yield
    finally:
        await server.shutdown()


class _Connection(HttpToolsProtocol):
    def __init__(self, server: uvicorn.Server, header_timeout: float) -> None:
        super().__init__(server.config, server.server_state, app_state={})
        self._header_timeout = header_timeout
        self._header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # uvicorn counts idle time only after an answer, but a client may never send a request.
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        between_requests = self.cycle is None or self.cycle.response_complete
        if between_requests and self._header_timer is None:
            self._header_timer = self.loop.call_later(self._header_timeout, self._give_up)

    def on_headers_complete(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None
        super().on_headers_complete()

    def _give_up(self) -> None:
        if not self.transport.is_closing():
            ERRORS[Cause.SLOW_HEADERS].inc()
            self.transport.close()
