"""No port keeps a connection that has stalled, at whichever step."""

import asyncio
import contextlib
import itertools
import socket
import ssl
import sys
import time

import pytest

from plumb_admission.routes import MAX_BODY, create_app
from plumb_admission.server import serving
from plumb_admission.tls.certificates import issue
from plumb_admission.tls.contexts import TlsOptions
from plumb_common.runtime.probes import Probes

HOST = "127.0.0.1"
TIMEOUT = 1
PATIENCE = 30
STALLS = {
    "nothing": b"",
    "blank lines": b"\r\n\r\n",
    "half a header": b"POST / HTTP/1.1\r\nHo",
    "half a body": b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
    "half a chunk": b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{",
    "half an unwanted body": b"GET /health-check HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
    "idle": b"GET /health-check HTTP/1.1\r\nHost: x\r\n\r\n",
    "half a second request": b"GET /health-check HTTP/1.1\r\nHost: x\r\n\r\nGET /he",
}


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextlib.asynccontextmanager
async def webhook(timeout=TIMEOUT):
    async def echo(body):
        return body

    identity, port = issue((HOST,), time.time(), 3600), free_port()
    app, tls = create_app(echo, timeout), TlsOptions().context(identity)
    async with serving(
        app, (HOST, port), tls, drain_seconds=0, peer_timeout=timeout, idle_seconds=timeout
    ):
        yield port, ssl.create_default_context(cadata=identity.ca_bundle.decode())


async def until_closed(port, sent, tls=None, *, then_trickle=False):
    """Return what the server sent."""
    reader, writer = await asyncio.open_connection(HOST, port, ssl=tls)
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(sent)
        async with asyncio.timeout(PATIENCE):
            reading = asyncio.ensure_future(reader.read())
            while then_trickle and not (await asyncio.wait([reading], timeout=TIMEOUT / 10))[0]:
                writer.write(b"a")
            return await reading
    return b""


async def stall_in_every_way(port, tls=None):
    stalled = [until_closed(port, sent, tls) for sent in STALLS.values()]
    trickling = until_closed(port, STALLS["half a header"], tls, then_trickle=True)
    return dict(zip([*STALLS, "trickle"], await asyncio.gather(*stalled, trickling), strict=True))


async def test_the_webhook_closes_stalled_connections():
    async with webhook() as (port, tls):
        answers, *before_tls = await asyncio.gather(
            stall_in_every_way(port, tls),
            until_closed(port, b"\x16\x03\x01\x02\x00"),  # the start of a ClientHello
            *(until_closed(port, b"") for _ in range(20)),
        )
    assert not any(before_tls)
    assert answers["half a body"].startswith(b"HTTP/1.1 408")
    assert answers["idle"].startswith(b"HTTP/1.1 200")


async def test_the_probes_close_stalled_connections():
    async with Probes().serving((HOST, port := free_port()), profiling=False, timeout=TIMEOUT):
        answers = await stall_in_every_way(port)
    assert answers["idle"].startswith(b"HTTP/1.1 200")


@pytest.mark.skipif(sys.platform != "linux", reason="needs TCP_USER_TIMEOUT")
async def test_a_scraper_that_stops_reading_is_cut_off():
    probes, abandoned = Probes(), asyncio.Event()

    def endless():
        try:
            yield from itertools.repeat("#" * 2**16)
        finally:
            abandoned.set()

    probes.expositions.append(endless)
    async with probes.serving((HOST, port := free_port()), profiling=False, timeout=TIMEOUT):
        with socket.create_connection((HOST, port)) as scraper:
            scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
            await asyncio.wait_for(abandoned.wait(), PATIENCE)


async def test_unfinished_bodies_are_shed_past_64_mib_and_whole_ones_still_answered():
    head = b"POST /any/path HTTP/1.1\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
    async with webhook(PATIENCE) as (port, tls):
        unfinished = head % MAX_BODY + bytes(MAX_BODY - 1)
        uploads = [asyncio.create_task(until_closed(port, unfinished, tls)) for _ in range(14)]
        shed = await next(asyncio.as_completed(uploads))
        whole = await until_closed(port, head % 2 + b"{}", tls)
        for upload in uploads:
            upload.cancel()
    assert shed[:12] in (b"HTTP/1.1 503", b"")  # A reset can overtake the answer.
    assert (whole[:12], whole[-2:]) == (b"HTTP/1.1 200", b"{}")
