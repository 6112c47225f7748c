"""Follows the MutatingWebhookConfiguration, and corrects it in place."""

import asyncio
import ssl
import time
from collections.abc import Mapping
from typing import Any

import msgspec
import structlog

from plumb_admission.configuration import (
    Webhook,
    ca_bundle_of,
    corrected,
    excluded_by,
    host_of,
    webhooks,
    with_ca_bundle,
)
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
# The namespaces that Plumb's flags leave out, to tell them from those that a platform does.
_EXCLUDED = "status.plumb.autoscaling/excluded-namespaces"
_FIELD_MANAGER = "plumb-webhook"


class _ManagedFields(Wire):
    manager: str = ""
    operation: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw()


class _Metadata(ObjectMeta):
    managed_fields: tuple[_ManagedFields, ...] = ()


class _WireConfiguration(Wire):
    metadata: _Metadata
    webhooks: tuple[Webhook, ...] = ()


class _Configuration(Record):
    name: str
    resource_version: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    webhooks: list[Webhook]
    own_exclusions: Mapping[str, list[str]]  # by webhook
    namespace: str = ""


def _to_configuration(wire: _WireConfiguration) -> _Configuration:
    meta, hooks = wire.metadata, list(wire.webhooks)
    labels, annotations = meta.labels or {}, meta.annotations or {}
    own = _recorded_exclusions(meta) or _exclusions(hooks)
    return _Configuration(meta.name, meta.resource_version, labels, annotations, hooks, own)


def _exclusions(hooks: list[Webhook]) -> dict[str, list[str]]:
    return {hook["name"]: sorted(excluded_by(hook)) for hook in hooks}


def _recorded_exclusions(meta: _Metadata) -> dict[str, list[str]] | None:
    # A release that predates the annotation writes as `plumb`, and replaces the whole selector.
    # During an upgrade its last replica may do so after the annotation was written.
    if any(
        (entry.manager, entry.operation) == ("plumb", "Update")
        and b'"f:namespaceSelector"' in bytes(entry.fields_v1)
        for entry in meta.managed_fields
    ):
        return None
    try:
        return msgspec.json.decode((meta.annotations or {})[_EXCLUDED], type=dict[str, list[str]])
    except (KeyError, ValueError):
        return None


class Registration:
    def __init__(self, client: Client, flags: AdmissionFlags) -> None:
        self.host = flags.host_names[0]
        self.changed = asyncio.Event()
        self.rehearsals = Rehearsals()
        self._client = client
        self._flags = flags
        self._name = flags.webhook_config_name
        self._own_webhooks = webhooks(flags, own_namespace())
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
        base = self._wanted_webhooks() if managed else self._stored_webhooks
        wanted = [with_ca_bundle(webhook, bundle) for webhook in base]
        labels = dict(self._flags.webhook_labels if managed else ())
        excluded = msgspec.json.encode(_exclusions(self._own_webhooks)).decode()
        annotations = {_EXCLUDED: excluded} if managed else {}
        metadata = {"labels": labels, "annotations": annotations}
        if stored is None:
            await asyncio.sleep(self._writes.reserve(time.monotonic()))
            fields = {"metadata": metadata, "webhooks": wanted}
            await self._client.apply(_RESOURCE, "", self._name, fields)
            log.info("Registered the webhook", name=self._name)
        elif not (
            stored.webhooks == wanted
            and labels.items() <= stored.labels.items()
            and annotations.items() <= stored.annotations.items()
        ):
            version = {"resourceVersion": stored.resource_version}
            await self._correct(
                stored, {"metadata": metadata | version, "webhooks": wanted}, bundle
            )

    def _wanted_webhooks(self) -> list[Webhook]:
        by_name = {webhook["name"]: webhook for webhook in self._stored_webhooks}
        excluded = self._stored.own_exclusions if self._stored else {}
        return [
            corrected(by_name.get(own["name"], {}), own, excluded.get(own["name"], ()))
            for own in self._own_webhooks
        ]

    async def _correct(self, stored: _Configuration, patch: dict[str, Any], bundle: bytes) -> None:
        await asyncio.sleep(self._writes.reserve(time.monotonic()))
        new_ca = split_bundle(bundle).keys() - split_bundle(self.ca_bundle).keys()
        if new_ca:
            log.info("New client CA found, reloading and patching webhook")
        await self._client.merge_patch(
            _RESOURCE.path(name=self._name),
            patch,
            params={"fieldManager": _FIELD_MANAGER},
            urgent=True,
        )
        if new_ca:
            log.info("Successfully patched webhook with new client CA")
        else:
            log.info("Corrected the webhook's registration", name=self._name)
