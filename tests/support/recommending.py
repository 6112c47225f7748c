"""Drives the recommender's pure model over a cluster made of manifests, on a stepped clock."""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from plumb_common.cluster import Cluster
from plumb_common.objects.pod_wire import PODS
from plumb_common.objects.vpa import VPAS
from plumb_common.objects.workload import WORKLOAD_KINDS
from plumb_common.times import MINUTE, format_time
from plumb_recommender.model.checkpoint.format import decode_checkpoint, encode_checkpoint
from plumb_recommender.model.oom.kills import kills_in
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.publish.conditions import conditions_of
from plumb_recommender.model.publish.recommendations import Recommendations
from plumb_recommender.model.publish.schedule import Schedule
from plumb_recommender.model.state.cluster_state import ClusterState
from plumb_recommender.model.state.oom_counting import learn_kills
from plumb_recommender.model.state.restore import restore, state_of
from plumb_recommender.model.state.samples import (
    ContainerUsage,
    PodName,
    PodUsage,
    Usage,
    add_usage,
)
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
        self.cluster_state = ClusterState(
            self.cluster, self.parameters, per_vpa_config=self._per_vpa_config
        )
        self.recommendations = Recommendations(self.cluster_state, fresh_for=3 * MINUTE)
        self.schedule = Schedule(self.recommendations, MINUTE, lambda target: "")
        self.vpa_state = self.cluster_state.track(self.cluster.vpas.get(NAMESPACE, "app"))

    def deploy(self, pods=("app-0",), **template):
        """Replace the workload and all its pods."""
        workload = manifests.workload("StatefulSet", NAMESPACE, **template)
        self.cluster.workloads["StatefulSet"].put(decoded(WORKLOAD_KINDS["StatefulSet"], workload))
        for pod in list(self.cluster.pods):
            self.cluster.pods.remove(NAMESPACE, pod.name)
        self._template = template
        for name in pods:
            self.cluster.pods.put(self._pod(name, f"{name}-{self.cluster.pods.revision}"))
        self.cluster_state.sync(self.vpa_state)
        return self

    def resize(self, **size):
        """Give the pods a size that their workload's template does not have."""
        self._template |= size
        for pod in list(self.cluster.pods):
            self.cluster.pods.put(self._pod(pod.name, pod.uid))
        self.cluster_state.sync(self.vpa_state)
        return self

    def _pod(self, name, uid, **status):
        pod = manifests.pod(NAMESPACE, name, **self._template)
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "app", "controller": True}
        pod["metadata"] |= {"uid": uid, "ownerReferences": [owner]}
        return decoded(PODS, pod | {"status": {"phase": "Running", **status}})

    def use(self, size="100m/256Mi", *, steps=1, step=MINUTE, pods=None, container="app"):
        for _ in range(steps):
            self.now += step
            names = pods or list(self.vpa_state.members)
            items = [usage_item(name, self.now, **{container: size}) for name in names]
            add_usage(self.cluster_state, items, self.now)
            self.cluster_state.histories.adaptive.end_pass()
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
        self.vpa_state.pending_ooms += tuple(kills_in(new, old, possible_too=True))
        return self.learn()

    def learn(self):
        self.cluster_state.sync(self.vpa_state)
        return len(list(learn_kills(self.cluster_state, self.vpa_state, self.now)))

    def checkpoint(self, container="app"):
        snapshot = self.cluster_state.histories.snapshot(self.vpa_state.histories[container].row)
        state = state_of(self.cluster_state.histories, self.vpa_state, container)
        return encode_checkpoint(f"app-{container}", "app", container, snapshot, state, self.now)

    def restart(self, checkpoint=None):
        """Start again from a checkpoint, and return how many kills were counted anew."""
        body = msgspec.json.encode(checkpoint or self.checkpoint())
        self._start()
        history = self.cluster_state.history(self.vpa_state, "app")
        restore(self.cluster_state.histories, history, decode_checkpoint(body, self.now))
        return self.learn()

    def recommended(self):
        self.cluster_state.sync(self.vpa_state)
        self.recommendations.update([self.vpa_state], self.now)
        return self.recommendations.recommendation(self.vpa_state)

    def recommendation(self):
        return self.recommended()["app"]

    def conditions(self):
        self.recommended()
        return {
            c.type: c
            for c in conditions_of(self.recommendations, self.vpa_state, lambda target: "")
        }

    def publish(self):
        publish(self.recommendations, self.schedule, self.vpa_state, self.now)
        return self

    def status_score(self):
        self.cluster_state.sync(self.vpa_state)
        return self.schedule.review([self.vpa_state], self.now)[0]


def publish(recommendations, schedule, vpa_state, now):
    """Do to the caches what a status write does."""
    recommendations.update([vpa_state], now)
    vpa_state.autoscaler = replace(
        vpa_state.autoscaler,
        recommendation=recommendations.recommendation(vpa_state),
        conditions=tuple(conditions_of(recommendations, vpa_state, lambda target: "")),
        observed_generation=vpa_state.autoscaler.generation,
    )
    vpa_state.must_publish = False
    recommendations.cluster_state.cluster.vpas.put(vpa_state.autoscaler)
    schedule.published(vpa_state, now)
