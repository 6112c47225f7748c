"""StatefulSets whose pods are due to grow, but find no room in the zones of their volumes."""

from collections.abc import Iterator

from bench.pods import pod_spec, running_status
from bench.population import ZONE, Population, amounts, controller_reference
from bench.profiles import MI
from plumb_sandbox import Object

_NAMESPACE = "storage"
_CONTAINER = "db"
_MEMORY = 256 * MI
_MILLICORES = 100
_WANTED_MILLICORES = 63_500  # A node has 64 cores, and each holds some of the population.


class BlockedWorkload:
    def __init__(self, population: Population, name: str, replicas: int) -> None:
        self.name = name
        self._population = population
        self._replicas = replicas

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
        for replica in range(replicas):
            name, (node, zone) = f"{self.name}-{replica}", self._population.node_and_zone(replica)
            volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
            pod = {
                "metadata": self._metadata(name) | owned,
                "spec": spec | {"nodeName": node, "volumes": volumes},
                "status": running_status(spec, self._population.started),
            }
            yield "pods", pod
            yield "persistentvolumes", self._volume(name, zone)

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

    def _volume(self, claim: str, zone: str) -> Object:
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        return {
            "metadata": self._population.identity(claim),
            "spec": {
                "claimRef": {"namespace": _NAMESPACE, "name": claim},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            },
        }

    def _metadata(self, name: str) -> Object:
        return self._population.identity(name) | {"namespace": _NAMESPACE}
