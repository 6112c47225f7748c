"""What uvicorn's connections lack: a deadline for headers, and one write for each answer."""

import asyncio
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from plumb_admission.metrics import ERRORS, Cause

# The key in a request's ASGI `state` that says its whole body is here.
ARRIVED = "arrived"


class _Corked:
    """Sends an answer's head and body together: one TLS record, one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._held = b""

    def write(self, data: bytes) -> None:
        self._held += data
        if data.startswith(b"HTTP/1.1 100 "):  # The client waits for this before it goes on.
            self.flush()

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        data, self._held = self._held, b""
        if data and not self.is_closing():
            self._transport.write(data)


def protocol_with(header_timeout: float) -> type[asyncio.Protocol]:
    class Protocol(HttpToolsProtocol):
        """Closes connections that never get as far as a request; uvicorn would keep them."""

        _header_timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._corked = _Corked(transport)
            self.transport = cast(asyncio.Transport, self._corked)
            # A client may pool a connection that it has not used, so this one is merely idle.
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            between_requests = self.cycle is None or self.cycle.response_complete
            if between_requests and self._header_timer is None:
                self._header_timer = self.loop.call_later(header_timeout, self._give_up)

        def on_headers_complete(self) -> None:
            if self._header_timer:
                self._header_timer.cancel()
                self._header_timer = None
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            self.scope["state"][ARRIVED] = True
            super().on_message_complete()

        def on_response_complete(self) -> None:
            self._corked.flush()
            super().on_response_complete()

        def _give_up(self) -> None:
            if not self.transport.is_closing():
                ERRORS[Cause.SLOW_HEADERS].inc()
                self.transport.close()

    return Protocol
