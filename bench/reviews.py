"""Sends pod reviews to a webhook, with a client light enough not to be what is measured."""

import asyncio
import ssl
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import httptools
import msgspec

from plumb_sandbox import Object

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


class _Reply:
    """Takes httptools' callbacks."""

    body = b""
    complete = False

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.complete = True


@dataclass(frozen=True)
class Caller:
    port: int
    tls: ssl.SSLContext

    async def send(self, requests: Iterable[bytes], *, connections: int, pause: float = 0) -> Tally:
        """Each connection sends the next request once it has its answer and has paused."""
        tally, left = Tally(), iter(requests)
        calls = (self._converse(left, pause, tally) for _ in range(connections))
        await asyncio.gather(*calls)
        return tally

    async def _converse(self, requests: Iterable[bytes], pause: float, tally: Tally) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, ssl=self.tls)
        try:
            for request in requests:
                began = time.perf_counter()
                writer.write(request)
                async with asyncio.timeout(_PATIENCE):
                    body = await _read_reply(reader)
                tally.seconds.append(took := time.perf_counter() - began)
                response = msgspec.json.decode(body, type=_Answer).response
                if not response.allowed:
                    raise RuntimeError(f"the webhook denied a pod: {body!r}")
                tally.resized += b"/resources/requests" in response.patch
                if pause:
                    await asyncio.sleep(max(pause - took, 0))
        finally:
            writer.close()


async def _read_reply(reader: asyncio.StreamReader) -> bytes:
    reply = _Reply()
    parser = httptools.HttpResponseParser(reply)
    while not reply.complete:
        if not (data := await reader.read(1 << 16)):
            raise ConnectionError("the webhook hung up")
        parser.feed_data(data)
    return reply.body
