"""PodDisruptionBudgets. The updater never reads them: it learns of one by being refused."""

from plumb_common.objects.meta import Kind, ObjectMeta, Record, Resource, Wire, decoder
from plumb_common.objects.pod import Pod
from plumb_common.objects.selectors import LabelSelector


class Budget(Record):
    namespace: str
    name: str
    selector: LabelSelector | None
    disruptions_allowed: int

    def refuses(self, pod: Pod) -> bool:
        if self.selector is None or self.disruptions_allowed > 0:
            return False
        return all(requirement.matches(pod.labels) for requirement in self.selector.requirements)


class _BudgetSpec(Wire):
    selector: LabelSelector | None = None


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0


class _WireBudget(Wire):
    metadata: ObjectMeta
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


def _to_budget(wire: _WireBudget) -> Budget:
    meta = wire.metadata
    return Budget(meta.namespace, meta.name, wire.spec.selector, wire.status.disruptions_allowed)


BUDGETS = Kind(
    Resource("policy/v1", "poddisruptionbudgets", "PodDisruptionBudget"),
    decoder(_WireBudget, _to_budget),
)
