"""The recommender and the updater together, on a kubelet that leaves the pod's cgroup behind."""

import pytest
from msgspec.structs import replace

from plumb_common.objects.pod import Termination
from plumb_common.quantity import MI
from plumb_common.sizing.result import Purpose
from plumb_common.times import MINUTE
from plumb_recommender.model.oom.kills import kills_in
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.publish.recommendations import Recommendations
from plumb_recommender.model.state.cluster_state import ClusterState
from plumb_recommender.model.state.oom_counting import learn_kills
from plumb_updater.decide import ActionType, UpdaterState
from tests.support import records
from tests.support.planning import NOW, World

NEED = 700 * MI


class CrashLoop(World):
    """A container that needs more than its own or its pod's limit dies a second after it starts."""

    def __init__(self, replicas, request, mode):
        super().__init__(replicas=replicas, requests=f"100m/{request}", limits="/300Mi")
        self.autoscale(None, mode=mode)
        self.cluster_state = ClusterState(self.cluster, Parameters())
        self.recommendations = Recommendations(self.cluster_state, fresh_for=3 * MINUTE)
        self.vpa_state = self.cluster_state.track(self.autoscaler)
        self.cgroups, self.next_start, self.backoff = {}, {}, {}

    def limit(self, name):
        return self.pod(name).containers[0].resources.limits["memory"]

    def set_status(self, name, **fields):
        old = self.pod(name)
        status = replace(old.statuses[0], **fields)
        self.change(name, statuses=(status,), ready_since=status.running_since)
        self.vpa_state.pending_ooms += tuple(kills_in(self.pod(name), old))

    def run_kubelet(self):
        for name in [pod.name for pod in self.cluster.pods]:
            started = self.pod(name).statuses[0].running_since
            cgroup = self.cgroups.setdefault(name, self.limit(name))
            if started is None and self.now >= self.next_start[name]:
                self.set_status(name, running_since=self.now)
            elif started and min(cgroup, self.limit(name)) < NEED:
                killed = Termination("OOMKilled", self.now - 1, self.now)
                self.set_status(name, running_since=None, last_terminated=killed)
                self.backoff[name] = min(2 * self.backoff.get(name, 5), 5 * MINUTE)
                self.next_start[name] = self.now + self.backoff[name]
            self.set_status(name, resources=self.pod(name).containers[0].resources)

    def run_recommender(self):
        self.cluster_state.sync(self.vpa_state)
        list(learn_kills(self.cluster_state, self.vpa_state, self.now))
        self.recommendations.update([self.vpa_state], self.now)
        recommendation = self.recommendations.recommendation(self.vpa_state)
        self.autoscaler = replace(self.autoscaler, recommendation=recommendation)
        self.cluster.vpas.put(self.autoscaler)

    def run_updater(self):
        for name, action in self.act().items():
            if action.type is ActionType.EVICT:
                self.remove(name)
                self.add(self.sizing.size(self._template, self.autoscaler, Purpose.ADMISSION))
            else:
                pod = records.with_sizing(self.pod(name), action.sizing)
                annotations = pod.annotations | action.annotations
                self.change(name, containers=pod.containers, annotations=annotations)

    def run(self, duration, *, forgetful):
        while self.now < NOW + duration:
            self.now += 1
            self.state = UpdaterState() if forgetful else self.state
            self.run_kubelet()
            self.run_recommender()
            self.run_updater()


@pytest.mark.parametrize("forgetful", [False, True], ids=["one-updater", "restarting-updater"])
@pytest.mark.parametrize("memory_request", ["300Mi", "200Mi", "100Mi"])
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_crash_loop_is_cured_within_two_minutes(replicas, memory_request, forgetful):
    world = CrashLoop(replicas, memory_request, "InPlaceOrRecreate")
    world.run(2 * MINUTE, forgetful=forgetful)
    assert len(world.cluster.pods) == replicas
    for pod in world.cluster.pods:
        assert pod.ready
        assert NEED <= world.cgroups[pod.name] <= world.limit(pod.name) < 1536 * MI


def test_in_place_stops_after_one_resize_and_asks_for_a_new_pod():
    world = CrashLoop(1, "300Mi", "InPlace")
    world.run(10 * MINUTE, forgetful=False)
    assert world.limit("app-0") < 500 * MI
    assert [each.reason for each in world.plan().conditions] == ["NeedsRecreation"]
