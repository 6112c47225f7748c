"""A workload in memory, and the updater's plan for it."""

import itertools

from msgspec.structs import replace

from plumb_common.gates import parse_gates
from plumb_common.objects.pod import ContainerStatus, Phase, Termination
from plumb_common.sizing.context import SizingContext, SizingFlags
from plumb_updater.decide import Action, Ledger, Outlook, Planner, UpdateRules, Verb
from tests.support import records

NOW = 1_800_000_000.0


class World:
    """Pods "app-0", "app-1"... have run for an hour. `template` is `manifests.workload`'s."""

    def __init__(self, kind="ReplicaSet", replicas=4, *, gates="", rules=(), **template):
        self.now = NOW
        self.ledger = Ledger()
        self.owner = records.workload(kind, replicas=replicas, **template)
        self.cluster = records.cluster(workloads=[self.owner])
        self.sizing = SizingContext(self.cluster, SizingFlags())
        rules = UpdateRules(**dict(rules))
        self.planner = Planner(self.cluster, self.sizing, rules, parse_gates(gates))
        template.pop("spec", None)
        self._template = records.pod(owner=self.owner, **template)
        self._numbers = itertools.count()
        for _ in range(replicas):
            self.add(created=NOW - 3600)

    def autoscale(self, recommend, **options):
        self.autoscaler = records.autoscaler(recommend, kind=self.owner.kind, **options)
        self.cluster.vpas.put(self.autoscaler)
        return self

    def add(self, sizing=None, **fields):
        """Start a pod, with the resources of `sizing` if there is one."""
        pod = records.with_sizing(self._template, sizing) if sizing else self._template
        name, created = f"app-{next(self._numbers)}", fields.get("created", self.now)
        statuses = tuple(ContainerStatus(c.name, c.resources, 0, created) for c in pod.containers)
        running = {"node": "node", "phase": Phase.RUNNING, "statuses": statuses}
        times = {"created": created, "started": created, "ready_since": created}
        self.cluster.pods.put(replace(pod, name=name, uid=name, **(running | times | fields)))
        return name

    def pod(self, name):
        return self.cluster.pods.get(records.NAMESPACE, name)

    def change(self, name, **fields):
        self.cluster.pods.put(replace(self.pod(name), **fields))

    def remove(self, name):
        self.cluster.pods.remove(records.NAMESPACE, name)

    def oom(self, name, *, ago=5, ran_for=60):
        at = self.now - ago
        kill = Termination("OOMKilled", at - ran_for, at)
        status = replace(self.pod(name).statuses[0], last_terminated=kill, running_since=at)
        self.change(name, statuses=(status,))

    def plan(self, **outlook):
        return self.planner.plan(self.autoscaler, self.now, self.ledger, Outlook(**outlook))

    def steps(self, **outlook):
        """Each pod's verb or reason, for the pods that have one."""
        return {
            verdict.pod.name: step.verb if isinstance(step, Action) else step.reason
            for verdict in self.plan(**outlook).verdicts
            if (step := verdict.step)
        }

    def act(self):
        """Book the plan's actions as done, without showing them in the caches."""
        plan = self.plan()
        self.ledger.book(plan, plan.actions, self.now)
        for verdict, action in plan.actions:
            if action.verb is Verb.EVICT:
                self.ledger.evicted(verdict.pod)
            else:
                self.ledger.resized(verdict.pod, verdict.need, self.now)
        return {verdict.pod.name: action for verdict, action in plan.actions}
