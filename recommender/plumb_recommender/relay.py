"""Carries each Katalyst recommendation into its autoscaler's status, and the result back."""

import asyncio
import time
from contextlib import ExitStack

import structlog

from plumb_common.cluster import Cluster
from plumb_common.conditions import Condition, condition, merge_conditions
from plumb_common.kube.client import JSON_PATCH, Client
from plumb_common.kube.errors import ApiError
from plumb_common.kube.status import write_status
from plumb_common.model import Autoscaler, Katalyst
from plumb_common.objects.kvpa import KVPA, KVPAS, KvpaStatus, status_in
from plumb_common.objects.meta import OwnerReference, Ref
from plumb_common.objects.pod import Pod
from plumb_common.objects.vparec import VPAREC, VPARECS, Offers, Vparec
from plumb_common.quantity import QuantityError
from plumb_common.runtime.tasks import Pacer, background, wait_for_event
from plumb_common.store import Store
from plumb_recommender.model.katalyst.retention import retention_patch
from plumb_recommender.model.katalyst.status import (
    echo_of,
    offers_in,
    offers_of,
    ownership_problem,
    status_of,
)
from plumb_recommender.model.publish.conditions import NO_PODS
from plumb_recommender.telemetry.service import WRITES

log = structlog.get_logger()

RELAYED = "RecommendationUpdatedToVPA"
NO_VPA = "NoVPAMatched"

_REC_NAME = "vpa.katalyst.kubewharf.io/recName"
_GATHER_CHANGES = 0.1
# Changes of pods, and failures, are answered this often: a status may list hundreds of pods.
_LEISURE = 2.0
_LONGEST_MESSAGE = 1024
_LONGEST_NAME = 253
_PODS_MATCHED = condition(NO_PODS, False, "PodsMatched")
_NO_PODS_MATCHED = condition(
    NO_PODS, True, NO_PODS, "The target is missing, or has no pods that its selector matches"
)


class Relay:
    """Lives for one term of leadership. Its keys name kvpas, which need not exist."""

    def __init__(
        self, client: Client, cluster: Cluster, vparecs: Store[Vparec], interval: float
    ) -> None:
        self._client, self._cluster, self._vparecs = client, cluster, vparecs
        self._interval = interval
        self._claims: dict[Ref, dict[str, Vparec]] = {}
        self._due: set[Ref] = set()
        self._later: set[Ref] = set()
        self._wake = asyncio.Event()

    async def run(self) -> None:
        with ExitStack() as undo:
            undo.callback(self._vparecs.subscribe(self._vparec_changed))
            undo.callback(self._cluster.kvpas.subscribe(self._kvpa_changed))
            undo.callback(self._cluster.pods.subscribe(self._pod_changed))
            for vparec in self._vparecs:
                self._vparec_changed(None, vparec)
            async with background(self._work()):
                while True:
                    # Owners of a custom kind are not watched, so every kvpa is also polled.
                    self._ask(*(kvpa.key for kvpa in self._cluster.kvpas))
                    await asyncio.sleep(self._interval)

    def _ask(self, *keys: Ref) -> None:
        self._due.update(keys)
        self._wake.set()

    def _kvpa_changed(self, old: Autoscaler | None, new: Autoscaler | None) -> None:
        if either := new or old:
            self._ask(either.key)

    def _vparec_changed(self, old: Vparec | None, new: Vparec | None) -> None:
        if old:
            del self._claims[key := _claimed(old)][old.name]
            if not self._claims[key]:
                del self._claims[key]
            self._ask(key)
        if new:
            self._claims.setdefault(key := _claimed(new), {})[new.name] = new
            self._ask(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and self._cluster.kvpas.in_namespace(pod.namespace):
            above = self._cluster.ownership.autoscalers_above(pod)
            self._later.update(found.key for found in above if found.katalyst)

    async def _work(self) -> None:
        next_leisure, pacer = 0.0, Pacer()
        while True:
            await wait_for_event(self._wake, next_leisure - time.monotonic())
            await asyncio.sleep(_GATHER_CHANGES)
            keys, self._due = self._due, set()
            if time.monotonic() >= next_leisure:
                keys, self._later = keys | self._later, set()
                next_leisure = time.monotonic() + _LEISURE
            for key in keys:
                if self._cluster.scope.includes(key.namespace):
                    await self._attempt(key)
                await pacer.breathe()

    async def _attempt(self, key: Ref) -> None:
        try:
            await self._relay(key)
        except ApiError as error:
            if error.passing or error.conflict:
                self._later.add(key)
            if not (error.conflict or error.not_found):  # The cache is about to catch up.
                WRITES.labels("relay", "error").inc()
                log.warning("Cannot relay a recommendation", autoscaler=str(key), error=str(error))
        except Exception:
            WRITES.labels("relay", "error").inc()
            log.exception("Cannot relay a recommendation", autoscaler=str(key))

    async def _relay(self, key: Ref) -> None:
        kvpa = self._cluster.kvpas.get(key.namespace, key.name)
        claims = sorted(self._claims.get(key, {}).values(), key=lambda v: (v.created, v.name))
        problems = {vparec.name: ownership_problem(vparec, kvpa) for vparec in claims}
        newest = next((vparec for vparec in reversed(claims) if not problems[vparec.name]), None)
        if kvpa and kvpa.katalyst:
            await self._serve(kvpa, kvpa.katalyst, newest)
        for vparec in claims:
            if problem := problems[vparec.name]:
                await self._answer(vparec, Offers(), problem, matched=False)
            elif newest and vparec is not newest:
                problem = f"{newest.name} has the same owner and is newer, so that one is used"
                await self._answer(vparec, Offers(), problem)

    async def _serve(self, kvpa: Autoscaler, katalyst: Katalyst, vparec: Vparec | None) -> None:
        ownership = self._cluster.ownership
        under = ownership.pods_under(kvpa.target) if kvpa.target else []
        pods = [pod for pod in under if pod.active and ownership.selects(kvpa, pod)]
        offers = vparec.spec if vparec else None
        if not katalyst.outside_recommender:
            offers = offers_of(kvpa, pods) if katalyst.has_advice else None
        try:
            echo, problem = await self._show(kvpa, katalyst, offers, pods), ""
        except (ApiError, QuantityError) as error:
            passing = isinstance(error, ApiError) and (error.conflict or not error.status)
            if vparec is None or passing:
                raise
            echo, problem = vparec.echo, f"Cannot write the autoscaler's status: {error}"
        if offers is not None:
            vparec = await self._offer(kvpa, vparec, offers)
            await self._answer(vparec, echo, problem)
        await self._keep_metadata(kvpa, vparec)

    async def _show(
        self, kvpa: Autoscaler, katalyst: Katalyst, offers: Offers | None, pods: list[Pod]
    ) -> Offers:
        """Write the kvpa's status, and return its targets."""
        if offers is None:
            offers = await self._standing_offers(kvpa, katalyst)
        covered = [pod for pod in pods if self._cluster.ownership.covers(kvpa, pod)]
        status, fields = status_of(kvpa, offers, covered), {}
        if status.digest != katalyst.status_digest:
            fields = {
                "containerResources": status.container_resources or None,
                "podResources": status.pod_resources or None,
            }
        matched = _PODS_MATCHED if pods else _NO_PODS_MATCHED
        await write_status(self._client, KVPAS, kvpa, (NO_PODS,), [matched], fields)
        WRITES.labels("relay", "ok").inc(bool(fields))
        return echo_of(status)

    async def _standing_offers(self, kvpa: Autoscaler, katalyst: Katalyst) -> Offers:
        """With no recommendation to go by, the last one stands. Only the status still has it."""
        if katalyst.status_digest == KvpaStatus().digest:
            return Offers()
        return offers_in(status_in(await self._client.get(KVPA.path(kvpa.namespace, kvpa.name))))

    async def _offer(self, kvpa: Autoscaler, vparec: Vparec | None, offers: Offers) -> Vparec:
        """Bring the recommendation object in line with what Plumb recommends."""
        if vparec and vparec.spec == offers:
            return vparec
        if vparec:
            patch = {"metadata": {"resourceVersion": vparec.resource_version}, "spec": offers.patch}
            path = VPAREC.path(vparec.namespace, vparec.name)
            return VPARECS.decode(await self._client.merge_patch(path, patch))
        owner = OwnerReference(KVPA.kind, kvpa.name, KVPA.api_version, kvpa.uid, controller=True)
        # A recommendation object that a deleted kvpa of the same name left behind is not changed.
        namesake = self._vparecs.get(kvpa.namespace, kvpa.name)
        taken = namesake and ownership_problem(namesake, kvpa)
        suffix = f"-{kvpa.uid[:8]}"
        name = kvpa.name[: _LONGEST_NAME - len(suffix)].rstrip(".") + suffix if taken else kvpa.name
        body = {
            "apiVersion": VPAREC.api_version,
            "kind": VPAREC.kind,
            "metadata": {"name": name, "labels": dict(kvpa.labels), "ownerReferences": [owner]},
            "spec": offers,
        }
        return VPARECS.decode(await self._client.request("POST", VPAREC.path(kvpa.namespace), body))

    async def _answer(
        self, vparec: Vparec, echo: Offers, problem: str, *, matched: bool = True
    ) -> None:
        problem = problem[:_LONGEST_MESSAGE]
        wanted: list[Condition] = [
            condition(RELAYED, not problem, "Updated", problem),
            condition(NO_VPA, False, "VPAMatched")
            if matched
            else condition(NO_VPA, True, NO_VPA, problem),
        ]
        merged = merge_conditions(
            vparec.conditions, (RELAYED, NO_VPA), wanted, time.time(), date_rewording=True
        )
        if echo != vparec.echo or set(merged) != set(vparec.conditions):
            patch = {
                "metadata": {"resourceVersion": vparec.resource_version},
                "status": {**echo.patch, "conditions": merged},
            }
            path = VPAREC.path(vparec.namespace, vparec.name, "status")
            await self._client.merge_patch(path, patch)

    async def _keep_metadata(self, kvpa: Autoscaler, vparec: Vparec | None) -> None:
        path = KVPA.path(kvpa.namespace, kvpa.name)
        workload = self._cluster.ownership.workload(kvpa.target) if kvpa.target else None
        if operations := retention_patch(kvpa, workload):
            await self._client.request("PATCH", path, operations, content_type=JSON_PATCH)
        in_use = vparec.name if vparec else None
        if kvpa.annotations.get(_REC_NAME) != in_use:
            metadata = {"uid": kvpa.uid, "annotations": {_REC_NAME: in_use}}
            await self._client.merge_patch(path, {"metadata": metadata})


def _claimed(vparec: Vparec) -> Ref:
    return Ref(vparec.namespace, KVPA.kind, vparec.owners[0].name if vparec.owners else "")
