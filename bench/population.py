"""The benchmark's cluster, as the JSON that an API server holds. Objects are made on demand."""

import hashlib
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache

import msgspec
import numpy as np

from bench.learnt import adaptive_target, state_annotation
from bench.pods import managed_fields, pod_spec, running_status
from bench.profiles import CPU_NOISE, HISTORY_DAYS, MEMORY_NOISE, MI, histogram, profile_of
from plumb_recommender.model.table import Floats
from plumb_sandbox import Node, Object

REPLICAS = 5
CONTAINERS = ("app", "proxy")
VPAS, CHECKPOINTS = "verticalpodautoscalers", "verticalpodautoscalercheckpoints"
ZONE = "topology.kubernetes.io/zone"

_WORKLOADS_PER_NAMESPACE = 20
_PODS_PER_NODE = 30  # Kubernetes' limits are 150,000 pods and 5,000 nodes.
_CHECKPOINT_MINUTES = 30
_AUTOSCALING = "autoscaling.k8s.io/v1"
_NOISE = np.array([CPU_NOISE, MEMORY_NOISE] * len(CONTAINERS) * REPLICAS)
_encode = msgspec.json.encode


def _stamp(instant: float) -> str:
    return datetime.fromtimestamp(instant, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _uid(name: str) -> str:
    return str(uuid.UUID(bytes=hashlib.blake2s(name.encode(), digest_size=16).digest()))


def namespace_of(workload: int) -> str:
    return f"team-{workload // _WORKLOADS_PER_NAMESPACE}"


def name_of(workload: int) -> str:
    return f"service-{workload}"


def number_of(name: str) -> int:
    """The workload that an object of this name belongs to."""
    return int(name.split("-")[1])


class Population:
    """Deployments of five two-container pods, each with an autoscaler and its checkpoints.

    The pods already have about the size that their history calls for, so none is due for eviction.
    """

    def __init__(self, workloads: int) -> None:
        self.workloads = range(workloads)
        self.pods = workloads * REPLICAS
        self.revisions = [0] * workloads  # A rollout raises one.
        self._nodes = -(-self.pods // _PODS_PER_NODE)
        now = time.time()
        self._now, self.started = int(now), _stamp(now - 3600)
        self._created = _stamp(now - HISTORY_DAYS * 86400)
        # Filling in a template keeps the server's share of a timed pass small.
        self._usage_template = lru_cache(workloads)(self._make_usage_template)
        # Field sets leave values out, so one of each serves all workloads.
        spec = pod_spec(self._resources(0))
        status = running_status(spec, self.started)
        self._pod_fields = self._fields("v1", {"spec": spec}, {"status": status})
        self._template_fields = self._fields("apps/v1", {"spec": {"template": {"spec": spec}}})

    def objects(self, plural: str) -> Iterator[Object]:
        """All objects of a resource; none for one that this cluster lacks."""
        namespaces = map(namespace_of, self.workloads[::_WORKLOADS_PER_NAMESPACE])
        each = self.workloads
        sources: dict[str, Iterator[Object]] = {
            "namespaces": map(self._namespace, namespaces),
            "nodes": map(self._node, range(self._nodes)),
            "deployments": map(self._deployment, each),
            "replicasets": (self.replica_set(w, self.revisions[w]) for w in each),
            "pods": (pod for w in each for pod in self.pods_of(w, self.revisions[w])),
            VPAS: map(self.autoscaler, each),
            CHECKPOINTS: (self.checkpoint(w, container) for w in each for container in CONTAINERS),
        }
        return sources.get(plural, iter(()))

    def replica_set(self, workload: int, revision: int) -> Object:
        name = self._replica_set_name(workload, revision)
        owner = controller_reference("Deployment", name_of(workload))
        labels = self._labels(workload, revision)
        return self._controller("ReplicaSet", workload, name, labels, ownerReferences=[owner])

    def new_pod(self, workload: int, revision: int) -> Object:
        """A pod as its ReplicaSet submits it."""
        owner = self._replica_set_name(workload, revision)
        metadata = {
            "generateName": f"{owner}-",
            "namespace": namespace_of(workload),
            "labels": self._labels(workload, revision),
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": _uid(owner)},
            "ownerReferences": [controller_reference("ReplicaSet", owner)],
            "managedFields": self._pod_fields[:1],
        }
        spec = pod_spec({name: _sized(500, 512 * MI) for name in CONTAINERS})
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def pods_of(self, workload: int, revision: int) -> Iterator[Object]:
        pod, spec = self.new_pod(workload, revision), pod_spec(self._resources(workload))
        common = pod["metadata"] | {"managedFields": self._pod_fields}
        common["annotations"]["vpaObservedContainers"] = ", ".join(CONTAINERS)
        status = msgspec.Raw(_encode(running_status(spec, self.started)))
        spec["containers"] = msgspec.Raw(_encode(spec["containers"]))
        for replica in range(REPLICAS):
            name = f"{common['generateName']}{replica:05}"
            node = f"node-{(workload * REPLICAS + replica) % self._nodes}"
            yield pod | {
                "metadata": common | self.identity(name) | {"creationTimestamp": self.started},
                "spec": spec | {"nodeName": node},
                "status": status,
            }

    def killed_pod(self, workload: int) -> Object:
        """The workload's first pod, whose first container has this moment run out of memory."""
        pod = next(self.pods_of(workload, self.revisions[workload]))
        status, now = msgspec.json.decode(pod["status"]), _stamp(time.time())
        run = {"reason": "OOMKilled", "exitCode": 137, "startedAt": self.started, "finishedAt": now}
        restarted = {"state": {"running": {"startedAt": now}}, "restartCount": 1}
        status["containerStatuses"][0] |= restarted | {"lastState": {"terminated": run}}
        return pod | {"status": status}

    def autoscaler(self, workload: int) -> Object:
        name = name_of(workload)
        return {
            "apiVersion": _AUTOSCALING,
            "kind": "VerticalPodAutoscaler",
            "metadata": self.identity(name) | {"namespace": namespace_of(workload)},
            "spec": {
                "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
                "updatePolicy": {"updateMode": "Recreate"},
            },
        }

    def earlier_status(self, workload: int, *, adaptive: bool) -> Object:
        """What a recommender might have written a while ago."""
        entries = []
        for name in CONTAINERS:
            profile = profile_of(workload, name)
            shares = {"target": 1, "uncappedTarget": 1, "lowerBound": 0.7, "upperBound": 1.25}
            cpu, memory = float(profile.cpu_request), float(profile.memory_request)
            if adaptive:
                cpu, memory = adaptive_target(workload, name, self._now)
            bounds = {bound: amounts(cpu * part, memory * part) for bound, part in shares.items()}
            entries.append({"containerName": name, **bounds})
        provided = {"type": "RecommendationProvided", "status": "True"}
        return {
            "observedGeneration": 1,
            "conditions": [provided | {"lastTransitionTime": self._created}],
            "recommendation": {"containerRecommendations": entries},
        }

    def checkpoint(self, workload: int, container: str) -> Object:
        name, profile = name_of(workload), profile_of(workload, container)
        identity, saved = self.identity(f"{name}-{container}"), _stamp(self._saved_at(workload))
        return {
            "apiVersion": _AUTOSCALING,
            "kind": "VerticalPodAutoscalerCheckpoint",
            "metadata": identity | {"namespace": namespace_of(workload)},
            "spec": {"vpaObjectName": name, "containerName": container},
            "status": {
                "version": "v3",
                "lastUpdateTime": saved,
                "firstSampleStart": self._created,
                "lastSampleStart": saved,
                "totalSamplesCount": HISTORY_DAYS * 1440 * REPLICAS,
                "cpuHistogram": histogram(profile.cpu_weights, REPLICAS, saved),
                "memoryHistogram": histogram(profile.memory_weights, REPLICAS, saved),
            },
        }

    def own_checkpoint(self, workload: int, container: str) -> Object:
        """The same checkpoint, had Plumb written it."""
        checkpoint, owner = (
            self.checkpoint(workload, container),
            self._replica_set_name(workload, 0),
        )
        uids = (_uid(f"{owner}-{replica:05}") for replica in range(REPLICAS))
        state = state_annotation(workload, container, uids, self._saved_at(workload), self._now)
        checkpoint["metadata"]["annotations"] = state
        return checkpoint

    def usage(self, workload: int, now: str, dice: np.random.Generator) -> bytes:
        """The workload's items in metrics.k8s.io, joined by commas, each time with fresh noise."""
        template, typical = self._usage_template(workload, self.revisions[workload])
        noisy = typical * np.exp(_NOISE * dice.standard_normal(len(_NOISE)))
        return template.replace(b"NOW", now.encode()) % tuple(noisy.tolist())

    def _make_usage_template(self, workload: int, revision: int) -> tuple[bytes, Floats]:
        owner, labels = self._replica_set_name(workload, revision), self._labels(workload, revision)
        metadata = {"namespace": namespace_of(workload), "labels": labels}
        containers = [{"name": n, "usage": {"cpu": "%dn", "memory": "%dKi"}} for n in CONTAINERS]
        item = {"timestamp": "NOW", "window": "15s", "containers": containers}
        items = [
            {"metadata": metadata | {"name": f"{owner}-{n:05}"}} | item for n in range(REPLICAS)
        ]
        profiles = (profile_of(workload, name) for name in CONTAINERS)
        typical = [amount for p in profiles for amount in (p.cpu * 1e6, p.memory / 1024)]
        return _encode(items)[1:-1], np.array(typical * REPLICAS)

    def _saved_at(self, workload: int) -> int:
        """Spread over Plumb's period, so that checkpoints fall due at their long-run rate."""
        return self._now - 60 * (1 + workload % _CHECKPOINT_MINUTES)

    def identity(self, name: str) -> Object:
        return {
            "name": name,
            "uid": _uid(name),
            "generation": 1,
            "creationTimestamp": self._created,
        }

    def _fields(self, api_version: str, *owned: Object) -> list[msgspec.Raw]:
        return [
            msgspec.Raw(_encode(managed_fields(manager, api_version, fields, self.started)))
            for manager, fields in zip(("kube-controller-manager", "kubelet"), owned, strict=False)
        ]

    def _namespace(self, name: str) -> Object:
        metadata = self.identity(name)
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}

    def _node(self, number: int) -> Object:
        node = Node(f"node-{number}", pods=110, labels={ZONE: f"zone-{number % 3}"}).manifest()
        node["metadata"] |= self.identity(node["metadata"]["name"])
        return node

    def _deployment(self, workload: int) -> Object:
        name = name_of(workload)
        return self._controller("Deployment", workload, name, {"app": name})

    def _controller(
        self, kind: str, workload: int, name: str, labels: Object, **metadata: object
    ) -> Object:
        spec = pod_spec({name: _sized(500, 512 * MI) for name in CONTAINERS})
        metadata |= {"namespace": namespace_of(workload), "managedFields": self._template_fields}
        return {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": self.identity(name) | metadata | {"labels": labels},
            "spec": {
                "replicas": REPLICAS,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
            "status": {"replicas": REPLICAS, "readyReplicas": REPLICAS, "observedGeneration": 1},
        }

    def _replica_set_name(self, workload: int, revision: int) -> str:
        return f"{name_of(workload)}-{workload:05x}{revision:05x}"

    def _labels(self, workload: int, revision: int) -> Object:
        return {
            "app": name_of(workload),
            "app.kubernetes.io/part-of": namespace_of(workload),
            "app.kubernetes.io/version": f"1.42.{revision}",
            "pod-template-hash": f"{workload:05x}{revision:05x}",
        }

    def _resources(self, workload: int) -> dict[str, Object]:
        # The added bytes keep any two workloads from sharing a size, and so a cache entry.
        profiles = {name: profile_of(workload, name) for name in CONTAINERS}
        return {n: _sized(p.cpu_request, p.memory_request + workload) for n, p in profiles.items()}


def controller_reference(kind: str, name: str) -> Object:
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": _uid(name)}
    return reference | {"controller": True}


def amounts(millicores: float, memory: float) -> Object:
    return {"cpu": f"{round(millicores)}m", "memory": str(round(memory))}


def _sized(millicores: int, memory: int) -> Object:
    return {"requests": amounts(millicores, memory), "limits": {"memory": str(2 * memory)}}
