"""Follows namespaces, workloads and autoscalers, and makes the changes that `plan` calls for."""

import asyncio
import math
import time
from contextlib import ExitStack
from typing import Any

import structlog

from plumb_common.cluster import Cluster
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.model import GENERATED_ANNOTATION, Autoscaler, generated_mark
from plumb_common.objects.meta import Ref
from plumb_common.objects.namespace import NAMESPACES, Namespace
from plumb_common.objects.vpa import VPA
from plumb_common.objects.workload import Workload
from plumb_common.runtime.tasks import Pacer, wait_for_event
from plumb_common.times import MINUTE, format_time
from plumb_recommender.model.oom.kills import EVICTIONS
from plumb_recommender.namespaces.opt_in import OptIn, opt_in_of
from plumb_recommender.namespaces.plan import (
    Change,
    Create,
    Delete,
    SetMode,
    changes_for,
    relatives,
)

log = structlog.get_logger()

# Lets a user's VPA, applied together with its workload, arrive before one is made in vain.
_SETTLE = 0.5
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 5 * MINUTE
_LONGEST_MESSAGE = 1024


class Keeper:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._due: set[Ref] = set()
        self._due_namespaces: set[str] = set()
        self._retries: dict[Ref, tuple[float, float]] = {}  # when, and after how long a pause
        self._wake = asyncio.Event()

    async def run(self) -> None:
        cluster = self._cluster
        with ExitStack() as undo:
            undo.callback(cluster.namespaces.subscribe(self._namespace_changed))
            undo.callback(cluster.subscribe_autoscalers(self._autoscaler_changed))
            for store in cluster.workloads.values():
                undo.callback(store.subscribe(self._workload_changed))
            self._due_namespaces.update(namespace.name for namespace in cluster.namespaces)
            while True:
                await self._work()
                next_retry = min((at for at, _ in self._retries.values()), default=math.inf)
                await wait_for_event(self._wake, min(next_retry - time.monotonic(), MINUTE))

    def _wish(self, name: str) -> OptIn:
        namespace = self._cluster.namespaces.get("", name)
        return opt_in_of(namespace) if namespace and self._cluster.scope.includes(name) else OptIn()

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if new and not (old and opt_in_of(old) == opt_in_of(new)):
            self._due_namespaces.add(new.name)
            self._wake.set()

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        for either in filter(None, (old, new)):
            if self._wish(either.namespace).keeps:
                owners = self._cluster.ownership.owners(either)
                self._due.update((either.ref, *(owner.ref(either.namespace) for owner in owners)))
                self._wake.set()

    def _autoscaler_changed(self, old: Autoscaler | None, new: Autoscaler | None) -> None:
        if old and new and _identity(old) == _identity(new):
            return
        for either in filter(None, (old, new)):
            if either.target and (either.generated or self._wish(either.namespace).keeps):
                self._due.update(relatives(self._cluster.ownership, either.target))
                self._wake.set()

    async def _work(self) -> None:
        due, self._due = self._due, set()
        namespaces, self._due_namespaces = self._due_namespaces, set()
        await asyncio.sleep(_SETTLE)
        pacer = Pacer()
        for name in filter(self._cluster.scope.includes, namespaces):
            due |= self._targets_in(name)
            if problem := self._wish(name).problem:
                await self._report(name, "InvalidLabel", problem)
            await pacer.breathe()
        due.update(ref for ref, (at, _) in self._retries.items() if at <= time.monotonic())
        for target in due:
            await self._reconcile(target)
            await pacer.breathe()

    def _targets_in(self, namespace: str) -> set[Ref]:
        vpas = self._cluster.vpas.in_namespace(namespace)
        targets = {vpa.target for vpa in vpas if vpa.target and vpa.generated}
        for store in self._cluster.workloads.values() if self._wish(namespace).creates else ():
            for workload in store.in_namespace(namespace):
                targets.add(workload.ref)
                if workload.owner:
                    targets.add(workload.owner.ref(namespace))
        return targets

    async def _reconcile(self, target: Ref) -> None:
        _, pause = self._retries.pop(target, (0, 0))
        try:
            for change in changes_for(self._cluster, target):
                await self._perform(target.namespace, change)
        except ApiError as error:
            longer = min(2 * pause or _FIRST_RETRY, _LONGEST_RETRY)
            self._retries[target] = time.monotonic() + longer, longer
            if error.conflict or error.not_found:  # The cache is behind.
                return
            log.warning("Cannot keep a workload's VPA", workload=str(target), error=str(error))
            if not (pause or error.passing):
                message = f"Cannot keep the VPA of {target.kind} {target.name}: {error.message}"
                await self._report(target.namespace, "AutoscalerRefused", message)

    async def _perform(self, namespace: str, change: Change) -> None:
        """Each write names the version that it saw, so none can hit what a user has made theirs."""
        match change:
            case Create(name):
                await self._client.request("POST", VPA.path(namespace), _manifest(change))
                log.info("Made a VPA", namespace=namespace, name=name)
            case SetMode(vpa, mode):
                mark = {GENERATED_ANNOTATION: generated_mark(vpa.name, vpa.generation + 1)}
                patch = {
                    "metadata": {"resourceVersion": vpa.resource_version, "annotations": mark},
                    "spec": {"updatePolicy": {"updateMode": mode}},
                }
                await self._client.merge_patch(VPA.path(namespace, vpa.name), patch)
                log.info("Set a VPA's mode", namespace=namespace, name=vpa.name, mode=mode)
            case Delete(vpa):
                seen = {"preconditions": {"uid": vpa.uid, "resourceVersion": vpa.resource_version}}
                await self._client.request("DELETE", VPA.path(namespace, vpa.name), seen)
                log.info("Deleted a VPA that Plumb made", namespace=namespace, name=vpa.name)

    async def _report(self, namespace: str, reason: str, message: str) -> None:
        """The Event is put in the namespace that it is about, where its users can read it."""
        log.warning("Cannot do as a namespace asks", namespace=namespace, problem=message)
        about = {"apiVersion": "v1", "kind": NAMESPACES.resource.kind, "name": namespace}
        event = {
            "metadata": {"generateName": f"{namespace}-"},
            "involvedObject": about | {"namespace": namespace},
            "source": {"component": "vpa-recommender"},
            "lastTimestamp": format_time(time.time()),
            "type": "Warning",
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
        }
        try:
            await self._client.request("POST", EVICTIONS.resource.path(namespace), event)
        except ApiError as error:
            log.warning("Cannot record an event", reason=reason, error=str(error))


def _identity(autoscaler: Autoscaler) -> tuple[str, int, bool]:
    return autoscaler.uid, autoscaler.generation, autoscaler.generated


def _manifest(change: Create) -> dict[str, Any]:
    name, target, mode = change
    reference = {"apiVersion": target.api_version, "kind": target.kind, "name": target.name}
    return {
        "apiVersion": VPA.api_version,
        "kind": VPA.kind,
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/managed-by": "plumb"},
            "annotations": {GENERATED_ANNOTATION: generated_mark(name, 1)},
            "ownerReferences": [reference | {"uid": target.uid}],
        },
        "spec": {"targetRef": reference, "updatePolicy": {"updateMode": mode}},
    }
