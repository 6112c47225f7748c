"""The DaemonSet controller, with its default rolling update: no surge, one pod unavailable."""

from tests.simulation.kubernetes.workload import PodOwner


class DaemonSet(PodOwner):
    kind = "DaemonSet"

    @property
    def replicas(self):
        return len(self.api.nodes)

    def labels(self):
        return {
            "app": self.app,
            "controller-revision-hash": self.revision(self.template),
            "pod-template-generation": str(self.generation),
        }

    def metadata(self):
        annotations = {"deprecated.daemonset.template.generation": str(self.generation)}
        return super().metadata(annotations=annotations)

    def spec(self):
        rolling = {"maxSurge": 0, "maxUnavailable": 1}
        return {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": rolling}}

    def sync(self):
        for pod in [pod for pod in self.pods if pod.pinned_to not in self.api.nodes]:
            self.delete(pod)
        served = {pod.pinned_to for pod in self.pods}
        unserved = [node for node in self.api.nodes if node not in served]
        if not unserved:
            self.refused = None
        for node in unserved:
            self.create(pinned_to=node)
        self._update()
        status = {
            "desiredNumberScheduled": self.replicas,
            "currentNumberScheduled": len(self.pods),
            "updatedNumberScheduled": sum(pod.template is self.template for pod in self.pods),
            "numberReady": sum(pod.ready for pod in self.pods),
        }
        self.api.set_status(self, status)

    def _update(self):
        old = [pod for pod in self.pods if pod.template is not self.template]
        all_available = sum(pod.ready for pod in self.pods) == self.replicas
        for pod in old[:1] if all_available else [pod for pod in old if not pod.ready]:
            self.delete(pod)
