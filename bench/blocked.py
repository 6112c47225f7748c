"""StatefulSets whose pods are due to grow, but find no room in the zone of their volumes.

Each has a few small nodes in a zone of its own. All of the population's nodes have room, so the
updater cannot rule those out by size.
"""

from collections.abc import Iterator

from bench.pods import pod_spec, running_status
from bench.population import ZONE, Population, amounts, controller_reference
from bench.profiles import MI
from plumb_sandbox import Node, Object

_NAMESPACE = "storage"
_CONTAINER = "db"
_MEMORY = 256 * MI
_MILLICORES = 100
_NODE_CORES = 8
_WANTED_MILLICORES = 1000 * _NODE_CORES - _MILLICORES // 2  # Only an empty node has that.
_PODS_PER_NODE = 30


class BlockedWorkload:
    def __init__(self, population: Population, name: str, replicas: int) -> None:
        self.name = name
        self._population = population
        self._replicas = replicas
        self._zone = f"{name}-zone"

    def objects(self) -> Iterator[tuple[str, Object]]:
        """Yield all but the autoscaler, each with its resource."""
        labels = {"app": self.name}
        spec = pod_spec({_CONTAINER: {"requests": amounts(_MILLICORES, _MEMORY)}})
        revision, replicas = f"{self.name}-1", self._replicas
        template = {"metadata": {"labels": labels}, "spec": spec}
        counts = dict.fromkeys(("replicas", "readyReplicas", "updatedReplicas"), replicas)
        revisions = dict.fromkeys(("currentRevision", "updateRevision"), revision)
        stateful_set = {
            "metadata": self._metadata(self.name),
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": template,
            },
            "status": {"observedGeneration": 1, **counts, **revisions},
        }
        yield "statefulsets", stateful_set
        owned = {
            "labels": labels | {"controller-revision-hash": revision},
            "annotations": {"vpaObservedContainers": _CONTAINER},
            "ownerReferences": [controller_reference("StatefulSet", self.name)],
        }
        nodes = [f"{self.name}-node-{n}" for n in range(max(replicas // _PODS_PER_NODE, 1))]
        for name in nodes:
            yield "nodes", Node(name, cpu=str(_NODE_CORES), labels={ZONE: self._zone}).manifest()
        for replica in range(replicas):
            name, node = f"{self.name}-{replica}", nodes[replica % len(nodes)]
            volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
            pod = {
                "metadata": self._metadata(name) | owned,
                "spec": spec | {"nodeName": node, "volumes": volumes},
                "status": running_status(spec, self._population.started),
            }
            yield "pods", pod
            yield "persistentvolumes", self._volume(name)

    def autoscaler(self) -> Object:
        """It names another recommender, so that Plumb's leaves its status alone."""
        size = amounts(_WANTED_MILLICORES, _MEMORY)
        bounds = dict.fromkeys(("target", "uncappedTarget", "lowerBound", "upperBound"), size)
        return {
            "metadata": self._metadata(self.name),
            "spec": {
                "targetRef": {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": self.name},
                "updatePolicy": {"updateMode": "Recreate"},
                "recommenders": [{"name": "other"}],
            },
            "status": {
                "observedGeneration": 1,
                "conditions": [{"type": "RecommendationProvided", "status": "True"}],
                "recommendation": {
                    "containerRecommendations": [{"containerName": _CONTAINER, **bounds}]
                },
            },
        }

    def _volume(self, claim: str) -> Object:
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [self._zone]}]}
        return {
            "metadata": self._population.identity(claim),
            "spec": {
                "claimRef": {"namespace": _NAMESPACE, "name": claim},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            },
        }

    def _metadata(self, name: str) -> Object:
        return self._population.identity(name) | {"namespace": _NAMESPACE}
