"""The StatefulSet controller."""

from tests.simulation.kubernetes.workload import PodOwner


class StatefulSet(PodOwner):
    kind = "StatefulSet"

    def __init__(self, api, name, template, replicas, policy="OrderedReady"):
        super().__init__(api, name, template)
        self.replicas, self.policy, self._current = replicas, policy, template

    def labels(self):
        return {"app": self.app, "controller-revision-hash": self.revision(self.template)}

    def spec(self):
        return {
            "replicas": self.replicas,
            "podManagementPolicy": self.policy,
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
        }

    def sync(self):
        pods = {ordinal(pod): pod for pod in self.pods}
        if all(index in pods for index in range(self.replicas)):
            self.refused = None
        if self._create_missing(pods) and self._delete_condemned(pods):
            self._update(pods)
        ready = sum(pod.ready for pod in self.pods)
        updated = sum(pod.active and pod.template is self.template for pod in self.pods)
        if updated == ready == len(self.pods) == self.replicas:
            self._current = self.template
        status = {
            "replicas": len(self.pods),
            "readyReplicas": ready,
            "updatedReplicas": updated,
            "currentRevision": self.revision(self._current),
            "updateRevision": self.revision(self.template),
        }
        self.api.set_status(self, status)

    def _create_missing(self, pods):
        ordered = self.policy == "OrderedReady"
        for index in range(self.replicas):
            if index not in pods:
                self.create(f"{self.name}-{index}")
                return False
            if ordered and not pods[index].ready:
                return False
        return True

    def _delete_condemned(self, pods):
        condemned = [pods[index] for index in sorted(pods, reverse=True) if index >= self.replicas]
        if self.policy == "Parallel" or not condemned:
            for pod in condemned:
                self.delete(pod)
            return True
        if condemned[0].ready or all(pod.ready for pod in condemned[1:]):
            self.delete(condemned[0])
        return False

    def _update(self, pods):
        for index in reversed(range(self.replicas)):
            if pods[index].template is not self.template:
                self.delete(pods[index])
            if not pods[index].ready:
                return


def ordinal(pod):
    return int(pod.name.rpartition("-")[2])
