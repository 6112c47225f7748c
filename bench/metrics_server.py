"""Serves usage from a process of its own, so that making it up never delays a timed review."""

import asyncio
import ssl
import sys

import uvloop

from bench.population import Population
from bench.replay import Replay


async def _serve(workloads: str, port: str, certificate: str, key: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    async with Replay(Population(int(workloads))).serving(int(port), tls):
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
