"""Many updater scenarios at once, each in its own namespace, against one set of processes."""

import asyncio
import inspect
import time
from collections import defaultdict

from plumb_sandbox import Node, eventually
from tests.support import cluster, manifests, webhook


def concurrent(scenario):
    """Make a test of `scenario(stage, **params)`. A module's scenarios all start together."""

    async def test(request, scenarios, **params):
        await scenarios[request.node.nodeid]

    params = list(inspect.signature(scenario).parameters)[1:]
    kind = inspect.Parameter.KEYWORD_ONLY
    names = ("request", "scenarios", *params)
    test.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    test.scenario = scenario
    return test


class PodWatch:
    """One watch for all scenarios, which sees every state that polling could miss."""

    def __init__(self):
        self.pods = defaultdict(dict)
        self.states = defaultdict(list)
        self.ready_counts = defaultdict(list)
        self.seen_at = {}  # by resource version

    async def run(self, api):
        async for event, body in api.follow("Pod"):
            if event == "LISTED":  # Pods may have gone while the watch was broken.
                self.pods.clear()
            changed = body["items"] if event == "LISTED" else [body]
            for pod in changed:
                meta = pod["metadata"]
                self.states[meta["namespace"]].append(pod)
                self.seen_at[meta["resourceVersion"]] = time.monotonic()
                if event == "DELETED" or "deletionTimestamp" in meta:
                    self.pods[meta["namespace"]].pop(meta["uid"], None)
                else:
                    self.pods[meta["namespace"]][meta["uid"]] = pod
            for namespace in {pod["metadata"]["namespace"] for pod in changed}:
                ready = sum(map(cluster.is_ready, self.pods[namespace].values()))
                self.ready_counts[namespace].append(ready)


class Stage:
    """A workload named "app" and its VPA."""

    patience = 150  # seconds

    def __init__(self, sandbox, namespace, watch, updater=None):
        self.sandbox, self.api, self.namespace = sandbox, sandbox.api, namespace
        self.updater = updater
        self.kind = "Deployment"
        self.originals = set()
        self._watch = watch

    @property
    def pods(self):
        return sorted(self._watch.pods[self.namespace].values(), key=name_of)

    @property
    def states(self):
        """Every state that a pod has been in, oldest first."""
        return self._watch.states[self.namespace]

    def seen_at(self, state):
        return self._watch.seen_at[state["metadata"]["resourceVersion"]]

    @property
    def evicted(self):
        return len(self.originals - cluster.uids(self.pods))

    @property
    def fewest_ready(self):
        return min(self._watch.ready_counts[self.namespace])

    def requests(self, resource="cpu", container="app", *, in_force=True):
        found = [
            cluster.container_status(pod, container)["resources"]
            if in_force
            else cluster.resources_of(pod, container)
            for pod in self.pods
        ]
        return sorted(each.get("requests", {}).get(resource, "") for each in found)

    def prepared(self, manifest):
        """A pod or workload with whatever the node needs to run it."""
        return manifest

    async def deploy(self, kind="Deployment", *, ready=True, replicas=3, **options):
        self.kind = kind
        workload = manifests.workload(kind, self.namespace, replicas=replicas, **options)
        created = await self.api.create(self.prepared(workload))
        if kind == "CronJob":
            await self.api.create(manifests.job_of(created))
        await self.adopt(replicas, ready=ready)

    async def deploy_through_webhook(self, *, ready=True, replicas=3, **options):
        """A Deployment whose first pod comes only once the webhook knows it and its autoscaler."""
        await self.deploy(replicas=0, **options)
        [owner] = await self.until(lambda: self.api.list("ReplicaSet", self.namespace))
        probe = webhook.pod_of(owner | {"apiVersion": "apps/v1", "kind": "ReplicaSet"})
        await self.until(
            lambda: self.api.create(probe, dry_run=True),
            lambda pod: "vpaObservedContainers" in pod["metadata"]["annotations"],
        )
        await self.api.patch("Deployment", "app", self.namespace, {"spec": {"replicas": replicas}})
        await self.adopt(replicas, ready=ready)

    async def own_node(self, **size):
        """Add a node that no other scenario's pods may use, and return what puts a pod on it."""
        label, taint = {"stage": self.namespace}, {"key": "stage", "effect": "NoSchedule"}
        await self.sandbox.add_node(Node(self.namespace, labels=label, taints=[taint], **size))
        return {"nodeSelector": label, "tolerations": [taint]}

    async def adopt(self, count, *, ready=True):
        """Wait for so many running pods, and take them as the originals."""

        def running(pod):
            return cluster.is_ready(pod) if ready else pod["status"].get("containerStatuses")

        await self.until(lambda: len(self.pods) == count and all(map(running, self.pods)))
        self.originals = cluster.uids(self.pods)
        self._watch.ready_counts[self.namespace] = [sum(map(cluster.is_ready, self.pods))]

    async def autoscale(self, recommend, name="app", **options):
        options = {"kind": self.kind, "target": "app", "recommend": recommend} | options
        await self.api.create(manifests.vpa(self.namespace, name, **options))

    async def recommend(self, recommendation):
        status = {"recommendation": manifests.vpa_status(recommendation)["recommendation"]}
        patch = {"status": status}
        await self.api.patch(cluster.VPA, "app", self.namespace, patch, subresource="status")

    def script(self, pod="*", **settings):
        self.sandbox.script(self.namespace, pod, **settings)

    async def until(self, probe, holds=bool):
        what = f"a state of {self.namespace}"
        return await eventually(probe, holds, timeout=self.patience, what=what)

    async def sized(self, *expected, **which):
        await self.until(lambda: self.requests(**which), lambda now: now == sorted(expected))

    async def condition(self, type, name="app"):
        return cluster.condition(await self.api.get(cluster.VPA, name, self.namespace), type)

    async def reported(self, type, reason, name="app"):
        """Wait for a condition, and return its message."""
        found = await self.until(
            lambda: self.condition(type, name), lambda now: now and now["reason"] == reason
        )
        return found["message"]

    async def cleared(self, type, name="app"):
        await self.until(lambda: self.condition(type, name), lambda now: now is None)

    async def events(self, reason):
        return await cluster.events(self.api, self.namespace, reason)

    async def recorded(self, reason, count):
        """Events are written in the background. Wait for so many, and check that it is no more."""
        found = await self.until(lambda: self.events(reason), lambda now: len(now) >= count)
        assert len(found) == count

    async def stays_at(self, evicted=0):
        """Give the updater time to do more, and check that it has evicted just so many."""
        # It evicts nothing for an autoscaler in its first two seconds.
        old_enough = time.time() + 2
        await self.until(lambda: time.time() > old_enough)
        await self.updater.sweeps(3)
        now = await cluster.pods(self.api, self.namespace)
        assert len(self.originals - cluster.uids(now)) == evicted


class Sweeps:
    """Counts an updater's sweeps with one scrape, however many scenarios wait for them."""

    def __init__(self, service):
        self.service = service
        self._scrape = None

    async def sweeps(self, count):
        await self._passes()  # That scrape may have begun before this call.
        goal = await self._passes() + count
        await eventually(self._passes, lambda done: done >= goal, timeout=150, what="sweeps")

    async def _passes(self):
        if self._scrape is None or self._scrape.done():
            self._scrape = asyncio.create_task(self._scrape_soon())
        return await asyncio.shield(self._scrape)

    async def _scrape_soon(self):
        await asyncio.sleep(0.2)
        return await self.service.passes()


def name_of(pod):
    return pod["metadata"]["name"]
