"""The scheduling rules that depend on where other pods run."""

from collections.abc import Mapping

from plumb_common.objects.meta import Record, Wire
from plumb_common.objects.selectors import LabelSelector, Requirement


class PodSelectorTerm(Record):
    """Some pods, and the node label whose values are the domains that they are counted in."""

    key: str
    selector: tuple[Requirement, ...] | None  # None selects no pod
    namespaces: tuple[str, ...]
    namespace_selector: tuple[Requirement, ...] | None = None  # selects more namespaces


class Spread(Record):
    term: PodSelectorTerm
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


class SchedulingConstraints(Record):
    """Only what the scheduler requires, not what it prefers. Hashable."""

    affinity: tuple[PodSelectorTerm, ...] = ()
    anti_affinity: tuple[PodSelectorTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    host_ports: tuple[int, ...] = ()
    has_resource_claims: bool = False  # devices, which not every node may offer


UNCONSTRAINED = SchedulingConstraints()


class _AffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None  # the API server has merged matchLabelKeys in
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WirePodAffinity(Wire):
    required_during_scheduling_ignored_during_execution: tuple[_AffinityTerm, ...] = ()


class WireSpread(Wire):
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    max_skew: int = 1
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


def to_terms(wire: WirePodAffinity | None, namespace: str) -> tuple[PodSelectorTerm, ...]:
    return tuple(
        PodSelectorTerm(
            term.topology_key,
            _requirements(term.label_selector),
            term.namespaces or (() if term.namespace_selector else (namespace,)),
            _requirements(term.namespace_selector),
        )
        for term in (wire.required_during_scheduling_ignored_during_execution if wire else ())
    )


def to_spread(wire: WireSpread, namespace: str, labels: Mapping[str, str]) -> Spread:
    selector = _requirements(wire.label_selector)
    if selector is not None:
        keys = (key for key in wire.match_label_keys if key in labels)
        selector += tuple(Requirement(key, "In", (labels[key],)) for key in keys)
    return Spread(
        PodSelectorTerm(
            wire.topology_key, selector or None, (namespace,)
        ),  # An empty one counts no pod.
        wire.max_skew,
        wire.min_domains or 1,
        honors_affinity=wire.node_affinity_policy != "Ignore",
        honors_taints=wire.node_taints_policy == "Honor",
    )


def _requirements(selector: LabelSelector | None) -> tuple[Requirement, ...] | None:
    return selector.requirements if selector else None
