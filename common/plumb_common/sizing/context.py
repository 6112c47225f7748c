"""Gathers a pod's constraints from the caches."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from plumb_common.capacity.fit import Fit
from plumb_common.capacity.flags import CapacityFlags
from plumb_common.cluster import Cluster
from plumb_common.flags import amount, flag
from plumb_common.gates import Gate
from plumb_common.kubelet.memory_limits import why_limits_stay
from plumb_common.model import Autoscaler
from plumb_common.objects.hpa import HPAS, Hpa
from plumb_common.objects.limit_range import LIMIT_RANGES, LimitRange
from plumb_common.objects.meta import EMPTY, Ref
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Container, Pod
from plumb_common.quantity import CPU
from plumb_common.settings import ResolvedSettings, SizingSettings
from plumb_common.sizing.annotations import observed_containers
from plumb_common.sizing.constraints import (
    NO_LIMIT_RULES,
    Constraints,
    LimitRules,
    merge_limit_ranges,
)
from plumb_common.sizing.result import Purpose, Sizing
from plumb_common.sizing.size import size_pod
from plumb_common.store import Store


@dataclass(frozen=True)
class SizingFlags(SizingSettings, CapacityFlags):
    """The webhook and the updater must be given the same values of these."""

    max_allowed_cpu_boost: int | None = flag(
        amount(CPU), "", "Highest CPU request that a startup boost may give"
    )


class SizingContext:
    """Sizes pods against a cluster.

    Watch `own_stores` with an Informer each, and `fit` with `kube.capacity.fit_informers`. If
    `flags` has `feature_gates`, as a service's do, CPUStartupBoost is observed.
    """

    def __init__(self, cluster: Cluster, flags: SizingFlags) -> None:
        self.cluster = cluster
        self.limit_ranges = Store(LIMIT_RANGES)
        self.hpas = Store(HPAS)
        self.fit = Fit(cluster, flags)
        self.can_resize = True  # the cluster serves pods/resize, which ends a boost
        self._max_cpu_boost = flags.max_allowed_cpu_boost
        gates = getattr(flags, "feature_gates", None)
        self._boost_enabled = gates is None or gates.enabled(Gate.CPU_STARTUP_BOOST)
        self._limit_rules: dict[str, LimitRules] = {}
        self._hpas_on: dict[Ref, dict[str, Hpa]] = {}
        self.limit_ranges.subscribe(self._limit_range_changed)
        self.hpas.subscribe(self._hpa_changed)

    @property
    def own_stores(self) -> list[Store[Any]]:
        return [self.limit_ranges, self.hpas]

    @property
    def stores(self) -> list[Store[Any]]:
        """Every store that sizing reads, beyond the cluster's own."""
        return [*self.own_stores, *self.fit.stores]

    def size(
        self, pod: Pod, autoscaler: Autoscaler, purpose: Purpose, unboost: Collection[str] = ()
    ) -> Sizing:
        """Call `size_pod` with the settings and constraints in force."""
        settings = self.cluster.settings_of(autoscaler)
        constraints = self.constraints_for(pod, autoscaler, settings, purpose)
        return size_pod(pod, autoscaler, settings, constraints, purpose, unboost)

    def constraints_for(
        self, pod: Pod, autoscaler: Autoscaler, settings: ResolvedSettings, purpose: Purpose
    ) -> Constraints:
        replaced = purpose in (Purpose.REPLACEMENT, Purpose.ADMISSION)
        owner = pod.owner.ref(pod.namespace) if pod.owner else None
        rules = self._limit_rules.get(pod.namespace, NO_LIMIT_RULES)
        fitted = settings.general.fit_to_cluster
        return Constraints(
            limit_rules=rules,
            withheld=self._withheld(pod, autoscaler) if self._hpas_on else EMPTY,
            caps=self.fit.caps_for(pod, autoscaler, defaults=rules.defaults, replaced=replaced)
            if fitted
            else (),
            template=self.cluster.ownership.workload(owner) if owner else None,
            injected=self._yet_to_be_injected(pod, owner) if owner and not pod.uid else (),
            memory_limits_stay="" if replaced else self.why_memory_limits_stay(pod),
            boost_enabled=self._boost_enabled and self.can_resize,
            max_cpu_boost=self._max_cpu_boost,
        )

    def node_of(self, pod: Pod) -> Node | None:
        return self.fit.nodes.get("", pod.node)

    def why_memory_limits_stay(self, pod: Pod) -> str:
        return why_limits_stay(pod, self.node_of(pod))

    def _withheld(self, pod: Pod, autoscaler: Autoscaler) -> Mapping[str, Mapping[str, str]]:
        # The HPA may aim at another of the pod's owners, such as the operator's resource above.
        targets = [owner.ref(pod.namespace) for owner in self.cluster.ownership.owners(pod)]
        if autoscaler.target:
            targets.append(autoscaler.target)
        withheld: dict[str, dict[str, str]] = {}
        for target in targets:
            for name, hpa in sorted(self._hpas_on.get(target, EMPTY).items()):
                for container, resource in hpa.by_utilization:
                    withheld.setdefault(resource, {})[container] = f"HorizontalPodAutoscaler {name}"
        return withheld

    def _yet_to_be_injected(self, pod: Pod, owner: Ref) -> tuple[Container, ...]:
        for sibling in islice(self.cluster.ownership.pods_owned_by(owner), 1):
            present = [container.name for container in pod.containers]
            missing = [c for c in sibling.containers if c.name not in present]
            if missing and (observed := observed_containers(sibling)):
                return tuple(c for c in missing if c.name not in observed)
        return ()

    def _limit_range_changed(self, old: LimitRange | None, new: LimitRange | None) -> None:
        for namespace in {either.namespace for either in (old, new) if either}:
            self._limit_rules.pop(namespace, None)
            if remaining := self.limit_ranges.in_namespace(namespace):
                self._limit_rules[namespace] = merge_limit_ranges(remaining)

    def _hpa_changed(self, old: Hpa | None, new: Hpa | None) -> None:
        if old:
            del self._hpas_on[old.target][old.name]
            if not self._hpas_on[old.target]:
                del self._hpas_on[old.target]
        if new:
            self._hpas_on.setdefault(new.target, {})[new.name] = new
