"""Several workloads under the real planner and sizing, with a toy scheduler, kubelet and quota."""

import itertools

from msgspec.structs import replace

from plumb_common.capacity.occupancy import Size
from plumb_common.capacity.placement import suits
from plumb_common.capacity.pod_totals import applied_requests, pod_totals
from plumb_common.gates import parse_gates
from plumb_common.objects.pod import ContainerStatus, Phase, ResizeCondition
from plumb_common.sizing.context import SizingContext, SizingFlags
from plumb_common.sizing.result import Purpose
from plumb_sandbox import Node
from plumb_updater.decide import Ledger, Planner, UpdateRules, Verb
from plumb_updater.decide.sizes import size_in_force, size_in_spec
from tests.support import capacity, records
from tests.support.manifests import container, recommendation
from tests.support.planning import NOW
from tests.support.sizing import admitted

KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet")
MODES = ("Recreate", "InPlaceOrRecreate", "InPlace")


class Simulation:
    def __init__(self, rng):
        self.rng, self.now = rng, NOW
        self.cluster = records.cluster()
        self.sizing = SizingContext(self.cluster, SizingFlags())
        self.planner = Planner(self.cluster, self.sizing, UpdateRules(), parse_gates(""))
        self.templates, self.ledgers, self._numbers = {}, {}, itertools.count()
        self.nodes, self.quota = self.sizing.fit.nodes, None
        for number in range(rng.randint(2, 3)):
            node = Node(f"node-{number}", *rng.choice([("4", "8Gi"), ("8", "32Gi")]))
            self.nodes.put(records.decoded(self.nodes.kind, node.manifest()))
        for name in "abc"[: rng.randint(1, 3)]:
            self._deploy(name)
        if rng.random() < 0.5:
            self.quota = Size(rng.randint(3, 12) * 1000, rng.randint(4, 40) * 2**30)
            hard = {"cpu": f"{self.quota.cpu}m", "memory": str(self.quota.memory)}
            quotas = self.sizing.fit.quotas
            quotas.put(records.decoded(quotas.kind, capacity.quota(records.NAMESPACE, hard)))
        self._settle()
        self._settle()

    def _deploy(self, name):
        rng, kind = self.rng, self.rng.choice(KINDS)
        limits = rng.choice([None, "200m/256Mi", "/1Gi"])
        containers = [container(c, "200m/256Mi", limits) for c in ("app", "b")[: rng.randint(1, 2)]]
        replicas = len(self.nodes) if kind == "DaemonSet" else rng.randint(2, 4)
        workload = replace(records.workload(kind, name, containers=containers), replicas=replicas)
        self.cluster.workloads[kind].put(workload)
        self.templates[workload.ref] = records.pod("", owner=workload, containers=containers)

    def recommend_anew(self):
        rng = self.rng
        for ref, template in self.templates.items():
            entries = []
            for each in template.containers:
                cpu, memory = 2 ** rng.uniform(5, 13), 2 ** rng.uniform(7, 14)
                sizes = (f"{int(cpu * by)}m/{int(memory * by)}Mi" for by in (1, 0.9, 1.3))
                entries.append(recommendation(*sizes, container=each.name))
            boost = rng.choice([None, None, {"cpu": {"type": "Factor", "factor": 3}}])
            options = {"kind": ref.kind, "mode": rng.choice(MODES), "startupBoost": boost}
            self.cluster.vpas.put(records.autoscaler(entries, name=ref.name, **options))

    @property
    def missing(self):
        """How many replicas have no pod, or no node."""
        wanted = sum(self.cluster.ownership.workload(ref).replicas for ref in self.templates)
        return wanted - sum(bool(pod.node) for pod in self.cluster.pods)

    def step(self, seconds):
        """Let time pass, carry out each autoscaler's plan, and return what was done."""
        self.now += seconds
        done = []
        for autoscaler in list(self.cluster.vpas):
            ledger = self.ledgers.setdefault(autoscaler.key, Ledger())
            plan = self.planner.plan(autoscaler, self.now, ledger)
            ledger.book(plan, plan.actions, self.now)
            for verdict, action in plan.actions:
                self._perform(verdict, action, ledger)
                done.append(verdict)
            self._settle()
        return done

    def _perform(self, verdict, action, ledger):
        pod = verdict.pod
        if action.verb is Verb.EVICT:
            ledger.evicted(pod)
            self.cluster.pods.remove(pod.namespace, pod.name)
            return
        ledger.resized(pod, verdict.need, self.now)
        pod = records.with_sizing(pod, action.sizing)
        kept = {k: v for k, v in pod.annotations.items() if k not in action.obsolete_annotations}
        self.cluster.pods.put(replace(pod, annotations=kept, resize_pending=None))

    def _settle(self):
        for pod in list(self.cluster.pods):
            if pod.node:
                self._run(pod)
        for ref in self.templates:
            self._replenish(ref)
        for pod in list(self.cluster.pods):
            if not pod.node:
                self._schedule(pod)

    def _run(self, pod):
        pod = replace(pod, ready_since=pod.ready_since or self.now)
        if size_in_spec(pod) == size_in_force(pod) or self._fits(pod, self.nodes.get("", pod.node)):
            pod = replace(pod, statuses=_statuses(pod), resize_pending=None)
        elif not pod.resize_pending:
            pod = replace(pod, resize_pending=ResizeCondition("Deferred", "", self.now))
        self.cluster.pods.put(pod)

    def _replenish(self, ref):
        ownership, template = self.cluster.ownership, self.templates[ref]
        present = list(ownership.pods_owned_by(ref))
        if ref.kind == "DaemonSet":
            places = [records.pod(affinity=_on(node.name)).placement for node in self.nodes]
            places = [p for p in places if all(pod.placement != p for pod in present)]
        else:
            places = [template.placement] * (ownership.workload(ref).replicas - len(present))
        for placement in places:
            pod = replace(template, placement=placement)
            if autoscaler := ownership.autoscaler_of(pod):
                pod = admitted(pod, self.sizing.size(pod, autoscaler, Purpose.ADMISSION))
            if self.quota is None or self.quota.holds(_sum(pod, self.cluster.pods)):
                name = f"{ref.name}-{next(self._numbers)}"
                self.cluster.pods.put(replace(pod, name=name, uid=name, created=self.now))

    def _schedule(self, pod):
        node = next((n for n in self.nodes if suits(n, pod.placement) and self._fits(pod, n)), None)
        if node:
            pod = replace(pod, node=node.name, phase=Phase.RUNNING, started=self.now)
            pod = replace(pod, statuses=_statuses(pod))
        self.cluster.pods.put(replace(pod, unschedulable=node is None))

    def _fits(self, pod, node):
        others = [o for o in self.cluster.pods if o.node == node.name and o.uid != pod.uid]
        return Size.of(node.allocatable).holds(_sum(pod, others))


def _sum(pod, others):
    totals = (pod_totals(pod).requests, *map(applied_requests, others))
    return Size(*map(sum, zip(*map(Size.of, totals), strict=True)))


def _statuses(pod):
    return tuple(ContainerStatus(c.name, c.resources, 0, pod.started) for c in pod.containers)


def _on(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"nodeSelectorTerms": [term]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
