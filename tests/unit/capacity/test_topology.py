"""Node a is full, and the pod on it wants 3 cores. Which other node may its replacement take?"""

import pytest
from msgspec.structs import replace

from plumb_common.capacity.nodes.topology import HOSTNAME
from plumb_common.capacity.result import Reservations
from plumb_common.objects.namespace import Namespace
from plumb_common.objects.pod import Phase
from plumb_common.objects.scheduling import UNCONSTRAINED
from tests.support import records
from tests.support.capacity import NAMESPACE, World
from tests.support.ties import ZONE, apart, beside, mounting, spread, volume

NEW = "a new node"
PORT = {"containers": [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 8080}]}]}


class Zones(World):
    """Nodes a and b are in zone x, and c is in zone y."""

    def __init__(self):
        super().__init__()
        for name, zone in zip("abc", "xxy", strict=True):
            labels = dict.fromkeys((ZONE, "driver.example/k8s-zone", "driver.example/rack"), zone)
            self.node(name, pool="workers", labels=labels | {"driver.example/node": name})
        self.run("filler", "a", requests="2")

    def run(self, app, node, *, namespace=NAMESPACE, requests="100m", **spec):
        pod, name = records.pod(app, requests=requests, **spec), f"{app}-{next(self._numbers)}"
        return self.update(pod, namespace=namespace, name=name, uid=name, node=node)

    def places(self, pod):
        """Return every place that is offered, by filling each in turn."""
        self.status({"workers": (0, 9, 3)})
        found = []
        while (room := self.room(pod, "3")).node:
            found.append(room.node)
            self.run("filler", room.node, requests="2")
        return found + [NEW] * bool(room)


@pytest.fixture
def world():
    return Zones()


@pytest.mark.parametrize(
    ("spec", "other_on", "places"),
    [
        ({}, "b", ["b", "c", NEW]),
        (apart("web"), "b", ["c", NEW]),
        (apart("web", ZONE), "c", ["b", NEW]),
        (apart("db"), "b", ["b", "c", NEW]),
        (beside("web"), "b", ["b"]),
        (beside("web", ZONE), "c", ["c", NEW]),
        (beside("web"), "", ["b", "c", NEW]),
        (beside("db"), "b", []),
        (spread("web"), "b", ["c", NEW]),
        (spread("web", ZONE), "c", ["b", NEW]),
        (spread("web", ZONE, maxSkew=2), "c", ["b", "c", NEW]),
        (spread("web", ZONE, whenUnsatisfiable="ScheduleAnyway"), "c", ["b", "c", NEW]),
        (PORT, "b", ["c", NEW]),
        ({"nodeSelector": {HOSTNAME: "a"}}, "", []),
        ({"resourceClaims": [{"name": "gpu"}]}, "", []),
        ({"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}]}, "", []),
    ],
)
def test_a_replacement_is_offered_only_nodes_that_it_may_use(world, spec, other_on, places):
    world.run("web", other_on, **spec)
    assert world.places(world.run("web", "a", **spec)) == places


@pytest.mark.parametrize("spec", [apart("web"), spread("web"), PORT, mounting("unknown")])
def test_a_pod_is_not_in_its_own_way(world, spec):
    world.run("web", "b", **spec)
    assert world.room(world.run("web", "a", **spec), "2").node == "a"


def test_other_pods_are_not_counted_where_no_node_has_the_room(world):
    pod, reserved = world.run("web", "a", **spread("web")), Reservations()
    assert not world.room(pod, "5", reserved)
    assert not reserved.moves.selected
    assert world.room(pod, "3", reserved)
    assert reserved.moves.selected


def test_another_pods_anti_affinity_counts_while_it_runs(world):
    pod, loner = world.run("web", "a"), world.run("loner", "b", **apart("web"))
    assert world.room(pod, "3").node == "c"
    world.update(loner, phase=Phase.SUCCEEDED)
    assert world.room(pod, "3").node == "b"


@pytest.mark.parametrize(
    ("scope", "node"),
    [
        ({}, "b"),
        ({"namespaces": ["other"]}, "c"),
        ({"namespaceSelector": {}}, "c"),
        ({"namespaceSelector": {"matchLabels": {"team": "blue"}}}, "c"),
        ({"namespaceSelector": {"matchLabels": {"team": "red"}}}, "b"),
    ],
)
def test_a_term_reaches_into_the_namespaces_that_it_names(world, scope, node):
    world.cluster.namespaces.put(Namespace("other", {"team": "blue"}))
    world.run("db", "b", namespace="other")
    assert world.room(world.run("web", "a", **apart("db", **scope)), "3").node == node


def test_a_skewed_spread_does_not_let_a_pod_back_into_its_own_zone(world):
    pod, _ = (world.run("web", "b", **spread("web", ZONE)) for _ in range(2))
    assert world.room(pod, "50m").node == "c"
    world.capacity.nodes.put(replace(world.capacity.nodes.get("", "c"), cordoned=True))
    assert "other pods' places" in world.room(pod, "50m").reason


@pytest.mark.parametrize("spec", [apart("web"), spread("web"), PORT])
def test_two_replacements_that_exclude_each_other_are_not_promised_one_node(world, spec):
    world.run("filler", "a", requests="1700m")
    world.run("filler", "b", requests="3700m")
    first, second = (world.run("web", node, **spec) for node in "ab")
    reserved = Reservations()
    assert world.room(second, "1", reserved).node == "c"
    reserved.add(world.room(first, "1", reserved))
    assert not world.room(second, "1", reserved)


@pytest.mark.parametrize(
    ("stored", "places"),
    [
        (volume(NAMESPACE, "data"), ["b", "c", NEW]),
        (volume(NAMESPACE, "data", ZONE, "x"), ["b", NEW]),
        (volume(NAMESPACE, "data", labels={ZONE: "x__z"}), ["b", NEW]),
        (volume(NAMESPACE, "data", HOSTNAME, "a"), []),
        (volume(NAMESPACE, "data", "driver.example/node", "a"), []),
        (volume(NAMESPACE, "data", "driver.example/k8s-zone", "x"), ["b", NEW]),
        (volume(NAMESPACE, "data", "driver.example/rack", "x"), ["b"]),
        (volume("other", "data"), []),
    ],
)
def test_a_volume_confines_its_pod_and_an_unknown_one_to_its_node(world, stored, places):
    world.put(world.capacity.volumes, stored)
    assert world.places(world.run("db", "a", **mounting("data"))) == places


def test_an_ephemeral_volume_confines_its_pod_like_any_other(world):
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}
    pod = records.pod("db", volumes=[scratch])
    world.put(world.capacity.volumes, volume(NAMESPACE, "db-scratch", ZONE, "x"))
    assert world.places(world.update(pod, namespace=NAMESPACE, node="a")) == ["b", NEW]


def test_pods_that_share_a_port_number_on_a_node_may_each_return_to_it(world):
    port = {"containerPort": 80, "hostPort": 8080, "protocol": "UDP"}
    world.run("statsd", "a", containers=[{"name": "app", "ports": [port]}])
    assert world.room(world.run("web", "a", **PORT), "1").node == "a"


def test_a_node_name_in_the_template_binds_the_replacement(world):
    world.node("large", "64/256Gi")
    pod = world.start(world.workload(nodeName="a"), node="a")
    assert world.room(pod, "3").reason.startswith("node a has no room")
    assert world.ceiling(pod)["cpu"] == 4000


def test_a_daemon_is_not_evicted_from_a_node_that_would_not_take_it_back(world):
    daemon = world.start(world.workload("agent", kind="DaemonSet"), node="a")
    world.node("a", taints=[{"key": "dedicated", "effect": "NoSchedule"}])
    assert not world.room(daemon, "200m")
    assert world.room(daemon, "200m", in_place=True)


@pytest.mark.parametrize(
    ("rival", "returns"),
    [
        ({"requests": "1500m"}, False),
        ({"requests": "1100m"}, True),
        ({"requests": "2100m"}, True),
        ({"requests": "1500m", "nodeSelector": {ZONE: "y"}}, True),
    ],
)
def test_a_pending_pod_would_take_the_room_that_an_eviction_frees(world, rival, returns):
    pod = world.run("web", "a", requests="1", nodeSelector={HOSTNAME: "a"})
    pending = world.update(world.run("rival", "", **rival), unschedulable=True)
    assert bool(world.room(pod, "900m")) is returns
    world.delete(pending)
    assert world.room(pod, "900m")


def test_pods_without_ties_share_one_empty_record_and_replicas_share_theirs():
    assert (
        records.pod(**spread("web", whenUnsatisfiable="ScheduleAnyway")).scheduling is UNCONSTRAINED
    )
    assert records.pod(**apart("web")).scheduling is records.pod(**apart("web")).scheduling


def test_a_pod_that_its_volume_pins_also_needs_its_affinity_met_there(world):
    pod = world.run("web", "a", **mounting("unknown"), **beside("db"))
    assert world.room(pod, "50m").reason == "other pods' places keep the pod from node a"
    world.run("db", "a")
    assert world.room(pod, "50m")
