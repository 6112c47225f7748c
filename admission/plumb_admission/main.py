"""vpa-admission-controller."""

import asyncio

import structlog

from plumb_admission.flags import AdmissionFlags
from plumb_admission.owner_lookups import OwnerLookups
from plumb_admission.registration import Registration
from plumb_admission.resize_support import follow_resize_support
from plumb_admission.reviewer import Reviewer
from plumb_admission.routes import create_app
from plumb_admission.server import serving
from plumb_admission.status_lease import keep_status_lease
from plumb_admission.tls.contexts import TlsOptions
from plumb_admission.tls.keeper import CertificateKeeper
from plumb_admission.tls.sources import choose_source
from plumb_common.kube.capacity import capacity_informers
from plumb_common.kube.informer import Informer
from plumb_common.runtime.service import Service, run_service
from plumb_common.runtime.sockets import PEER_TIMEOUT
from plumb_common.runtime.tasks import background
from plumb_common.sizing.context import SizingContext

log = structlog.get_logger()

_LONGEST_OWNER_WAIT = 2.0


async def serve(service: Service[AdmissionFlags]) -> None:
    flags, client = service.flags, service.client
    sizing = SizingContext(service.cluster, flags)
    lookups = OwnerLookups(
        service.owners, min(_LONGEST_OWNER_WAIT, flags.webhook_timeout_seconds / 2)
    )
    reviewer = Reviewer(sizing, lookups, flags.feature_gates)
    peer_timeout = min(PEER_TIMEOUT, flags.webhook_timeout_seconds)
    app = create_app(reviewer.review, peer_timeout)
    registration = Registration(client, flags)
    tls = TlsOptions(flags.min_tls_version, flags.tls_ciphers)
    keeper = CertificateKeeper(choose_source(client, flags), tls, registration)

    # Whoever else registers the webhook may be waiting for its pods to be ready.
    tls_problem = keeper.problem if flags.register_webhook else keeper.certificate_problem
    not_listening = "the webhook is not listening yet"
    service.probes.readiness_checks += [tls_problem, lambda: not_listening]

    namespace = flags.vpa_object_namespace
    extra = [Informer(client, store, namespace) for store in sizing.own_stores]
    extra += capacity_informers(client, sizing.capacity, namespace)
    async with (
        background(registration.informer.run(), follow_resize_support(client, sizing)),
        service.watching(extra) as informers,
    ):

        def problem() -> str:
            current = informers.current and registration.informer.current
            return keeper.problem() or ("" if current else "the caches are out of date")

        await keeper.load_first()
        async with (
            serving(
                app,
                (flags.bind_address, flags.port),
                keeper.listening_context,
                drain_seconds=flags.drain_seconds,
                peer_timeout=peer_timeout,
            ),
            background(keeper.run(), keep_status_lease(client, flags, problem)),
        ):
            log.info("Serving", port=flags.port)
            not_listening = ""
            try:
                await asyncio.Event().wait()
            finally:
                not_listening = "the webhook is shutting down"


def main() -> None:
    run_service("vpa-admission-controller", AdmissionFlags, serve)
