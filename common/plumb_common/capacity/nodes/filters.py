"""The scheduler's rules for which nodes a pod may run on: selector, affinity and taints."""

from collections.abc import Iterable

from plumb_common.objects.node import Node, Taint
from plumb_common.objects.pod import Placement, Toleration
from plumb_common.objects.selectors import NodeSelectorTerm

# Taints that tell a node's state, rather than whom it is for. A new node of its group lacks them.
_TEMPORARY_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/agent-not-ready",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/disrupted",
    "karpenter.sh/unregistered",
)
_CORDON = Taint("node.kubernetes.io/unschedulable")


def permanent_taints(node: Node) -> tuple[Taint, ...]:
    return tuple(taint for taint in node.taints if not taint.key.startswith(_TEMPORARY_TAINTS))


def in_service(node: Node) -> bool:
    return node.ready and not node.cordoned and permanent_taints(node) == node.taints


def suits(node: Node, placement: Placement) -> bool:
    """Whether the pod may run on the node whenever that is in service."""
    # A Fargate pod gets a new node of its own, and that node takes no other pod.
    if placement.on_fargate or node.labels.get("eks.amazonaws.com/compute-type") == "fargate":
        return False
    return selects(node, placement) and tolerates(placement, permanent_taints(node))


def selects(node: Node, placement: Placement) -> bool:
    terms = placement.required_node_terms
    by_label = all(node.labels.get(key) == value for key, value in placement.node_selector)
    return by_label and (not terms or matches_any(terms, node))


def matches_any(terms: Iterable[NodeSelectorTerm], node: Node) -> bool:
    return any(_term_matches(term, node) for term in terms)


def accepts_now(node: Node, placement: Placement) -> bool:
    """Whether a node that suits the pod is in a state to take it."""
    return node.ready and tolerates(
        placement, (*node.taints, _CORDON) if node.cordoned else node.taints
    )


def admits(node: Node, placement: Placement) -> bool:
    return suits(node, placement) and accepts_now(node, placement)


def label_keys(placement: Placement) -> frozenset[str]:
    required = (r.key for term in placement.required_node_terms for r in term.match_expressions)
    return frozenset((*required, *(key for key, _ in placement.node_selector)))


def named_nodes(placement: Placement) -> set[str] | None:
    """Return the nodes that the affinity confines a pod to by name, as a DaemonSet's does."""
    names: set[str] = set()
    for term in placement.required_node_terms:
        listed = [field.values for field in term.match_fields if field.operator == "In"]
        if not listed:
            return None
        names.update(listed[0])
    return names or None


def _term_matches(term: NodeSelectorTerm, node: Node) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(requirement.matches(node.labels) for requirement in term.match_expressions)
        and all(field.matches({"metadata.name": node.name}) for field in term.match_fields)
    )


def tolerates(placement: Placement, taints: Iterable[Taint]) -> bool:
    return all(any(_covers(t, taint) for t in placement.tolerations) for taint in taints)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
