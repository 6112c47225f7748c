"""Keeps the served certificate and the registered caBundle in step."""

import asyncio
import ssl
import time
from dataclasses import dataclass

import structlog

from plumb_admission.metrics import CERTIFICATE_EXPIRY, ERRORS, Cause
from plumb_admission.registration import Registration
from plumb_admission.tls.bundle import BundleMerger
from plumb_admission.tls.certificates import Identity
from plumb_admission.tls.contexts import TlsOptions
from plumb_admission.tls.sources import Source
from plumb_common.kube.errors import ApiError
from plumb_common.runtime.tasks import wait_for_event
from plumb_common.times import format_time

log = structlog.get_logger()

# Time for every API server to learn of a new caBundle before the certificate depends on it.
_SETTLE = 5.0
_UNSETTLED_POLL = 1.0


@dataclass
class _Loaded:
    identity: Identity
    context: ssl.SSLContext
    expires: float
    trusted_since: float | None = None


class CertificateKeeper:
    """A new certificate waits until the caBundle trusts it, unless the old one is no use either."""

    def __init__(self, source: Source, options: TlsOptions, registration: Registration) -> None:
        self.listening_context = options.context()
        self.listening_context.sni_callback = self._present_certificate
        self._source = source
        self._options = options
        self._registration = registration
        self._merger = BundleMerger()
        self._served: _Loaded | None = None
        self._newest: _Loaded | None = None
        self._distrust = "the webhook is not registered yet"
        self._failures: dict[Cause, str] = {}

    def certificate_problem(self) -> str:
        if self._served is None:
            return self._failures.get(Cause.CERTIFICATE, "there is no certificate yet")
        return "the certificate has expired" if time.time() >= self._served.expires else ""

    def problem(self) -> str:
        """Return why an API server could not call this replica, or ""."""
        return self.certificate_problem() or self._distrust

    async def load_first(self) -> None:
        """Return once there is a certificate to listen with."""
        await self._load()
        while self._newest is None:
            await asyncio.sleep(_UNSETTLED_POLL)
            await self._load()
        self._serve(self._newest)

    async def run(self) -> None:
        while self._newest and self._served:
            await self._publish(self._newest, self._served)
            self._promote(self._newest, self._served)
            settled = self._newest is self._served and not (self._failures or self._distrust)
            pause = self._source.poll_interval if settled else _UNSETTLED_POLL
            await wait_for_event(self._registration.changed, pause)
            await self._load()

    def _present_certificate(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object
    ) -> None:
        # OpenSSL calls this for every handshake, also one that names no server.
        if self._served:
            connection.context = self._served.context

    async def _load(self) -> None:
        try:
            identity = await self._source.read()
            if self._newest is None or identity != self._newest.identity:
                loaded = _Loaded(identity, self._options.context(identity), identity.expires)
                if self._newest and identity.certificate != self._newest.identity.certificate:
                    log.info("New certificate found, reloading")
                self._newest = loaded
        except (OSError, ValueError, ApiError) as error:
            self._failed(Cause.CERTIFICATE, "Cannot load the certificate", error)
        else:
            self._failures.pop(Cause.CERTIFICATE, None)

    async def _publish(self, newest: _Loaded, served: _Loaded) -> None:
        own = newest.identity.ca_bundle
        host, rehearsals = self._registration.host, self._registration.rehearsals
        self_sufficient = bool(own) and not rehearsals.problem(served.context, own, host)
        bundle = self._merger.merge(
            self._registration.ca_bundle, own, time.monotonic(), may_drop=self_sufficient
        )
        try:
            await self._registration.reconcile(bundle, self_made=self._source.self_made)
        except ApiError as error:
            self._failed(Cause.REGISTRATION, "Cannot register the webhook", error)
        else:
            self._failures.pop(Cause.REGISTRATION, None)

    def _promote(self, newest: _Loaded, served: _Loaded) -> None:
        self._distrust = self._registration.problem_calling(served.context)
        if newest is served:
            return
        distrust, now = self._registration.problem_calling(newest.context), time.monotonic()
        newest.trusted_since = None if distrust else newest.trusted_since or now
        patience = min(_SETTLE, (served.expires - time.time()) / 4)
        if self._distrust or (newest.trusted_since and now - newest.trusted_since >= patience):
            self._serve(newest)
            self._distrust = distrust

    def _serve(self, loaded: _Loaded) -> None:
        self._served = loaded
        CERTIFICATE_EXPIRY.set(loaded.expires)
        log.info("Serving a certificate", expires=format_time(loaded.expires))

    def _failed(self, cause: Cause, message: str, error: Exception) -> None:
        if isinstance(error, ApiError) and error.conflict:
            self._failures[cause] = "another replica wrote first"
            return
        ERRORS[cause].inc()
        if self._failures.get(cause) != str(error):
            log.warning(message, error=str(error))
        self._failures[cause] = str(error)
