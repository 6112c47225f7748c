"""Closes connections that never get as far as a request, which uvicorn would keep for ever."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from plumb_admission.metrics import ERRORS, Cause


def protocol_with(header_timeout: float) -> type[asyncio.Protocol]:
    class Protocol(HttpToolsProtocol):
        _header_timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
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

        def _give_up(self) -> None:
            if not self.transport.is_closing():
                ERRORS[Cause.SLOW_HEADERS].inc()
                self.transport.close()

    return Protocol
