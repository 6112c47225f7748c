"""The Job controller. Its pods have more work than any history lasts."""

from tests.simulation.kubernetes.workload import PodOwner

_FIRST_DELAY, _LONGEST_DELAY = 10, 600


class Job(PodOwner):
    kind, api_version = "Job", "batch/v1"

    def __init__(self, api, name, template, replicas, backoff_limit=6):
        super().__init__(api, name, template)
        self.replicas, self.backoff_limit = replicas, backoff_limit
        self._counted, self._excess = set(), set()
        self._create_at = 0

    @property
    def failures(self):
        """A pod that someone else deletes has failed, from the moment that it is terminating."""
        stopped = {pod.uid for pod in self.pods if not pod.active}
        return len((self._counted | stopped) - self._excess)

    @property
    def restarts(self):
        on_failure = self.template.restart_policy == "OnFailure"
        return on_failure * sum(pod.restart_count for pod in self.pods if pod.active)

    def spec(self):
        return {
            "parallelism": self.replicas,
            "completions": 100,
            "backoffLimit": self.backoff_limit,
        }

    def delete(self, pod):
        self._excess.add(pod.uid)
        super().delete(pod)

    def pod_removed(self, pod):
        self._counted.add(pod.uid)
        super().pod_removed(pod)

    def sync(self):
        api, failures = self.api, self.failures
        if failures > self.status.get("failed", 0):
            self._create_at = api.now + min(_FIRST_DELAY * 2 ** (failures - 1), _LONGEST_DELAY)
        spent = failures > self.backoff_limit or self.restarts >= max(self.backoff_limit, 1)
        if spent and not self.failed:
            self.failed = True
            api.note("Job failed", f"{self.name} has reached its backoffLimit")
        active = [pod for pod in self.pods if pod.active]
        wanted = 0 if self.failed else self.replicas
        if len(active) >= wanted or api.is_due(self._create_at):
            self.scale_to(wanted, active)
        status = {"active": sum(pod.active for pod in self.pods), "failed": failures}
        if self.failed:
            failure = {"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}
            status["conditions"] = [failure]
        api.set_status(self, status)
