"""Sends pod reviews to a webhook, with a client light enough not to be what is measured."""

import asyncio
import contextlib
import socket
import ssl
import statistics
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field

import httptools
import msgspec

from plumb_sandbox import Object

Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_HOST = "127.0.0.1"
_READ = 1 << 16
_PATIENCE = 30  # the API server's


def review_request(pod: Object) -> bytes:
    """An HTTP/1.1 request, as the API server makes it."""
    request = {
        "uid": "00000000-0000-0000-0000-000000000000",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "namespace": pod["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": "system:serviceaccount:kube-system:replicaset-controller"},
        "object": pod,
        "dryRun": False,
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    body = msgspec.json.encode(review)
    head = "POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def spread(seconds: Sequence[float]) -> dict[str, float]:
    """The median, the 99th percentile and the worst, in milliseconds."""
    ordered = sorted(1000 * each for each in seconds)
    p99 = ordered[int(0.99 * len(ordered))]
    return {"p50_ms": statistics.median(ordered), "p99_ms": p99, "max_ms": ordered[-1]}


class _Response(msgspec.Struct):
    allowed: bool = False
    patch: bytes = b""


class _Answer(msgspec.Struct):
    response: _Response


@dataclass
class Tally:
    seconds: list[float] = field(default_factory=list)
    resized: int = 0

    def add(self, seconds: float, body: bytes) -> None:
        response = msgspec.json.decode(body, type=_Answer).response
        if not response.allowed:
            raise RuntimeError(f"the webhook denied a pod: {body!r}")
        self.seconds.append(seconds)
        self.resized += b"/resources/requests" in response.patch


class _Reply:
    """Takes httptools' callbacks."""

    def __init__(self) -> None:
        self.body, self.complete = b"", False
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        if not data:
            raise ConnectionError("the webhook hung up")
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.complete = True


@dataclass(frozen=True)
class Caller:
    port: int
    tls: ssl.SSLContext

    def pace(self, requests: Iterable[bytes], period: float) -> Tally:
        """Send one request each period. It blocks: an event loop would add to every latency."""
        tally, plain = Tally(), socket.create_connection((_HOST, self.port), _PATIENCE)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with self.tls.wrap_socket(plain, server_hostname=_HOST) as connection:
            for request in requests:
                reply, began = _Reply(), time.perf_counter()
                connection.sendall(request)
                while not reply.complete:
                    reply.feed(connection.recv(_READ))
                tally.add(took := time.perf_counter() - began, reply.body)
                time.sleep(max(period - took, 0))
        return tally

    async def send(self, requests: Iterable[bytes], *, connections: int) -> Tally:
        async with self.connected(connections) as links:
            return await send_over(links, requests)

    @contextlib.asynccontextmanager
    async def connected(self, connections: int) -> AsyncIterator[list[Link]]:
        links = await asyncio.gather(
            *(asyncio.open_connection(_HOST, self.port, ssl=self.tls) for _ in range(connections))
        )
        try:
            yield links
        finally:
            for _, writer in links:
                writer.close()


async def send_over(links: list[Link], requests: Iterable[bytes]) -> Tally:
    """Each connection sends the next request once it has its answer."""
    tally, left = Tally(), iter(requests)

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for request in left:
            reply, began = _Reply(), time.perf_counter()
            writer.write(request)
            async with asyncio.timeout(_PATIENCE):
                while not reply.complete:
                    reply.feed(await reader.read(_READ))
            tally.add(time.perf_counter() - began, reply.body)

    await asyncio.gather(*(converse(*link) for link in links))
    return tally
