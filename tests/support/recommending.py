"""Drives the recommender's pure model over a cluster made of manifests, on a stepped clock."""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from plumb_common.cluster import Cluster
from plumb_common.objects.pod_wire import PODS
from plumb_common.objects.vpa import VPAS
from plumb_common.objects.workload import WORKLOAD_KINDS
from plumb_common.times import MINUTE, format_time
from plumb_recommender.model.advice import Advice
from plumb_recommender.model.checkpoint import decode_checkpoint, encode_checkpoint
from plumb_recommender.model.conditions import conditions_of
from plumb_recommender.model.fleet import Fleet
from plumb_recommender.model.kill_counting import learn_kills
from plumb_recommender.model.kills import kills_in
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.resumption import restore, state_of
from plumb_recommender.model.samples import ContainerUsage, PodName, PodUsage, Usage, add_usage
from plumb_recommender.model.schedule import Schedule
from tests.support import manifests

NAMESPACE = "shop"
START = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()


def decoded(kind, manifest):
    return kind.decode(msgspec.json.encode(manifest))


def usage_item(pod, at, **containers):
    """Each container's usage is written "cpu/memory"."""
    usages = [ContainerUsage(n, Usage(**manifests.size(size))) for n, size in containers.items()]
    return PodUsage(PodName(NAMESPACE, pod), datetime.fromtimestamp(at, UTC), usages)


class Shop:
    """One StatefulSet `app` and its autoscaler. Keywords are `manifests.vpa`'s."""

    def __init__(self, parameters=None, *, per_vpa_config=True, **vpa):
        self.now = START
        self.cluster = Cluster()
        self.parameters = parameters or Parameters()
        self._per_vpa_config = per_vpa_config
        self.cluster.vpas.put(decoded(VPAS, manifests.vpa(NAMESPACE, kind="StatefulSet", **vpa)))
        self._start()

    def _start(self):
        self.fleet = Fleet(self.cluster, self.parameters, per_vpa_config=self._per_vpa_config)
        self.advice = Advice(self.fleet, fresh_for=3 * MINUTE)
        self.schedule = Schedule(self.advice, MINUTE, lambda target: "")
        self.tracked = self.fleet.track(self.cluster.vpas.get(NAMESPACE, "app"))

    def deploy(self, pods=("app-0",), **template):
        """Replace the workload and all its pods."""
        workload = manifests.workload("StatefulSet", NAMESPACE, **template)
        self.cluster.workloads["StatefulSet"].put(decoded(WORKLOAD_KINDS["StatefulSet"], workload))
        for pod in list(self.cluster.pods):
            self.cluster.pods.remove(NAMESPACE, pod.name)
        self._template = template
        for name in pods:
            self.cluster.pods.put(self._pod(name, f"{name}-{self.cluster.pods.revision}"))
        self.fleet.sync(self.tracked)
        return self

    def resize(self, **size):
        """Give the pods a size that their workload's template does not have."""
        self._template |= size
        for pod in list(self.cluster.pods):
            self.cluster.pods.put(self._pod(pod.name, pod.uid))
        self.fleet.sync(self.tracked)
        return self

    def _pod(self, name, uid, **status):
        pod = manifests.pod(NAMESPACE, name, **self._template)
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "app", "controller": True}
        pod["metadata"] |= {"uid": uid, "ownerReferences": [owner]}
        return decoded(PODS, pod | {"status": {"phase": "Running", **status}})

    def use(self, size="100m/256Mi", *, steps=1, step=MINUTE, pods=None, container="app"):
        for _ in range(steps):
            self.now += step
            names = pods or list(self.tracked.members)
            items = [usage_item(name, self.now, **{container: size}) for name in names]
            add_usage(self.fleet, items, self.now)
            self.fleet.histories.adaptive.end_pass()
        return self

    def oom(self, pod="app-0", *, ago=0, ran_for=None, **ending):
        """Kill a pod's container `app`, and return how many kills were counted."""
        self.now += 1
        old = self.cluster.pods.get(NAMESPACE, pod)
        run = {"reason": "OOMKilled", "finishedAt": format_time(self.now - ago)} | ending
        if ran_for is not None:
            run["startedAt"] = format_time(self.now - ago - ran_for)
        status = {"name": "app", "lastState": {"terminated": run}}
        new = self._pod(pod, old.uid, containerStatuses=[status])
        self.cluster.pods.put(new)
        self.tracked.unlearnt += tuple(kills_in(new, old, possible_too=True))
        return self.learn()

    def learn(self):
        self.fleet.sync(self.tracked)
        return len(list(learn_kills(self.fleet, self.tracked, self.now)))

    def checkpoint(self, container="app"):
        snapshot = self.fleet.histories.snapshot(self.tracked.histories[container].row)
        state = state_of(self.fleet.histories, self.tracked, container)
        return encode_checkpoint(f"app-{container}", "app", container, snapshot, state, self.now)

    def restart(self, checkpoint=None):
        """Start again from a checkpoint, and return how many kills were counted anew."""
        body = msgspec.json.encode(checkpoint or self.checkpoint())
        self._start()
        history = self.fleet.history(self.tracked, "app")
        restore(self.fleet.histories, history, decode_checkpoint(body, self.now))
        return self.learn()

    def recommendations(self):
        self.fleet.sync(self.tracked)
        self.advice.update([self.tracked], self.now)
        return self.advice.recommendation(self.tracked)

    def recommendation(self):
        return self.recommendations()["app"]

    def conditions(self):
        self.recommendations()
        return {c.type: c for c in conditions_of(self.advice, self.tracked, lambda target: "")}

    def publish(self):
        publish(self.advice, self.schedule, self.tracked, self.now)
        return self

    def status_score(self):
        self.fleet.sync(self.tracked)
        return self.schedule.review([self.tracked], self.now)[0]


def publish(advice, schedule, tracked, now):
    """Do to the caches what a status write does."""
    advice.update([tracked], now)
    tracked.autoscaler = replace(
        tracked.autoscaler,
        recommendation=advice.recommendation(tracked),
        conditions=tuple(conditions_of(advice, tracked, lambda target: "")),
        observed_generation=tracked.autoscaler.generation,
    )
    tracked.must_publish = False
    advice.fleet.cluster.vpas.put(tracked.autoscaler)
    schedule.published(tracked, now)
