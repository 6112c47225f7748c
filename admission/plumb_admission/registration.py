"""Follows the MutatingWebhookConfiguration, and corrects it in place."""

import asyncio
import ssl
import time
from collections.abc import Mapping

import structlog

from plumb_admission.configuration import Webhook, ca_bundle_of, host_of, webhooks, with_ca_bundle
from plumb_admission.flags import AdmissionFlags
from plumb_admission.tls.certificates import split_bundle
from plumb_admission.tls.contexts import Rehearsals
from plumb_common.kube.client import Client
from plumb_common.kube.informer import Informer
from plumb_common.objects.meta import Kind, ObjectMeta, Record, Resource, Wire, decoder
from plumb_common.runtime.common_flags import own_namespace
from plumb_common.store import Store
from plumb_common.token_bucket import TokenBucket

log = structlog.get_logger()

_RESOURCE = Resource(
    "admissionregistration.k8s.io/v1",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
    namespaced=False,
)


class _WireConfiguration(Wire):
    metadata: ObjectMeta
    webhooks: tuple[Webhook, ...] = ()


class _Configuration(Record):
    name: str
    resource_version: str
    labels: Mapping[str, str]
    webhooks: list[Webhook]
    namespace: str = ""


def _to_configuration(wire: _WireConfiguration) -> _Configuration:
    meta = wire.metadata
    return _Configuration(meta.name, meta.resource_version, meta.labels or {}, list(wire.webhooks))


class Registration:
    def __init__(self, client: Client, flags: AdmissionFlags) -> None:
        self.host = flags.host_names[0]
        self.changed = asyncio.Event()
        self.rehearsals = Rehearsals()
        self._client = client
        self._flags = flags
        self._name = flags.webhook_config_name
        self._store = Store(Kind(_RESOURCE, decoder(_WireConfiguration, _to_configuration)))
        self._store.subscribe(lambda old, new: self.changed.set())
        self.informer = Informer(
            client, self._store, params={"fieldSelector": f"metadata.name={self._name}"}
        )
        # Something else may insist on its own version, such as a replica with other flags.
        self._writes = TokenBucket(0.1, 10)

    @property
    def _stored(self) -> _Configuration | None:
        return self._store.get("", self._name)

    @property
    def _stored_webhooks(self) -> list[Webhook]:
        return self._stored.webhooks if self._stored else []

    @property
    def ca_bundle(self) -> bytes:
        return next(map(ca_bundle_of, self._stored_webhooks), b"")

    def problem_calling(self, server: ssl.SSLContext) -> str:
        """Return why an API server, as configured now, would not get through to `server`."""
        if not self._stored_webhooks:
            return f"the MutatingWebhookConfiguration {self._name} is missing or empty"
        for bundle, host in {(ca_bundle_of(w), host_of(w)) for w in self._stored_webhooks}:
            if problem := self.rehearsals.problem(server, bundle, host):
                return f"the caBundle of {self._name} does not accept the certificate: {problem}"
        return ""

    async def reconcile(self, bundle: bytes, *, self_made: bool) -> None:
        """With --register-webhook=false, change only the caBundle, and only for a self-made CA."""
        stored, managed = self._stored, self._flags.register_webhook
        if not (self.informer.filled.is_set() and (managed or (self_made and stored))):
            return
        base = webhooks(self._flags, own_namespace()) if managed else self._stored_webhooks
        wanted = [with_ca_bundle(webhook, bundle) for webhook in base]
        labels = dict(self._flags.webhook_labels if managed else ())
        if stored and stored.webhooks == wanted and labels.items() <= stored.labels.items():
            return
        await asyncio.sleep(self._writes.reserve(time.monotonic()))
        if stored is None:
            fields = {"metadata": {"labels": labels}, "webhooks": wanted}
            await self._client.apply(_RESOURCE, "", self._name, fields)
            log.info("Registered the webhook", name=self._name)
            return
        new_ca = split_bundle(bundle).keys() - split_bundle(self.ca_bundle).keys()
        if new_ca:
            log.info("New client CA found, reloading and patching webhook")
        metadata = {"resourceVersion": stored.resource_version, "labels": labels}
        patch = {"metadata": metadata, "webhooks": wanted}
        await self._client.merge_patch(_RESOURCE.path(name=self._name), patch, urgent=True)
        if new_ca:
            log.info("Successfully patched webhook with new client CA")
        else:
            log.info("Corrected the webhook's registration", name=self._name)
