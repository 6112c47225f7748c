"""The life of a service process, from its arguments to its exit code."""

import asyncio
import gc
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Generic, TypeVar

import structlog
import uvloop

from plumb_common.cluster import Cluster
from plumb_common.flags import declared_flags, parse_flags
from plumb_common.kube.client import Client
from plumb_common.kube.errors import CredentialsError
from plumb_common.kube.informer import Informer, Informers
from plumb_common.kube.leader import Candidate, Election
from plumb_common.kube.owners import OwnerResolver
from plumb_common.runtime.common_flags import ElectedServiceFlags, ServiceFlags, own_namespace
from plumb_common.runtime.logs import configure_logging
from plumb_common.runtime.probes import Probes
from plumb_common.runtime.tasks import background
from plumb_common.settings import Settings
from plumb_common.shard import Shard

F = TypeVar("F", bound=ServiceFlags, covariant=True)
Flags = TypeVar("Flags", bound=ServiceFlags)

log = structlog.get_logger()


class StartupError(Exception):
    """The service cannot run as configured. The message says what to change."""


@dataclass(frozen=True)
class Service(Generic[F]):
    flags: F
    client: Client
    probes: Probes
    cluster: Cluster
    owners: OwnerResolver
    given: Mapping[str, str]  # the flags on the command line, as they were spelled

    @asynccontextmanager
    async def watching(
        self, extra: Iterable[Informer[Any]] = (), shard: Shard = Shard()
    ) -> AsyncIterator[Informers]:
        """Enter once the extra caches, and the cluster's as far as `shard` goes, are filled."""
        namespace = self.flags.vpa_object_namespace
        core = (Informer(self.client, s, namespace, shard=shard) for s in self.cluster.stores)
        async with Informers((*core, *extra)).running() as informers:
            await self.owners.sweep()
            async with background(self.owners.run()):
                # What exists by now lives long; later collections need not walk it again.
                gc.freeze()
                self.probes.caches_filled = True
                log.info("Caches are filled", pods=len(self.cluster.pods))
                yield informers


async def run_as_leader(
    service: Service[ElectedServiceFlags], work: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Call `work` anew for each term of leadership, or just once without --leader-elect."""
    flags = service.flags
    if not flags.leader_elect:
        return await work()
    election = Election(
        namespace=flags.leader_elect_resource_namespace or own_namespace(),
        name=flags.leader_elect_resource_name,
        lease_duration=flags.leader_elect_lease_duration,
        renew_deadline=flags.leader_elect_renew_deadline,
        retry_period=flags.leader_elect_retry_period,
        shard=flags.scope.shard,
    )
    candidate = Candidate(service.client, election)
    refusal = f"not allowed to use the Lease {election.namespace}/{election.lease}"
    service.probes.readiness_checks.append(lambda: refusal if candidate.forbidden else "")
    return await candidate.lead(work)


def run_service(
    program: str,
    flags_type: type[Flags],
    serve: Callable[[Service[Flags]], Coroutine[Any, Any, None]],
) -> None:
    """Run `serve` until SIGTERM or SIGINT cancels it. Its `finally` blocks may still write."""
    flags, given = parse_flags(flags_type, program)
    configure_logging(flags.v)
    log.info("Starting", service=program, version=version("plumb-vpa"))
    for name, declared in declared_flags(flags_type):
        if declared.ignored and name in given:
            log.warning("Ignoring a flag", flag=f"--{name}", why=declared.help)
    try:
        uvloop.run(_until_signalled(flags, given, serve))
    except (CredentialsError, StartupError, OSError) as error:
        log.error("Cannot run", error=str(error))
        sys.exit(1)
    except Exception:
        log.exception("Crashed")
        sys.exit(1)
    log.info("Stopped")


async def _until_signalled(
    flags: Flags,
    given: Mapping[str, str],
    serve: Callable[[Service[Flags]], Coroutine[Any, Any, None]],
) -> None:
    async def connected() -> None:
        probes = Probes()
        async with (
            probes.serving(flags.address, profiling=flags.profiling),
            Client.connect(
                flags.kubeconfig, qps=flags.kube_api_qps, burst=flags.kube_api_burst
            ) as client,
        ):
            cluster = Cluster(Settings.from_flags(flags), flags.scope)
            owners = OwnerResolver(client, cluster)
            await serve(Service(flags, client, probes, cluster, owners, given))

    running = asyncio.create_task(connected())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    await asyncio.wait((running,))
    if not running.cancelled():
        running.result()
