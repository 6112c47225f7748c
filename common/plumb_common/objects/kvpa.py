"""Translates KatalystVerticalPodAutoscaler objects into the model."""

import re
from collections.abc import Iterable
from sys import intern
from typing import Any

import msgspec
from msgspec.structs import replace

from plumb_common.conditions import Condition
from plumb_common.model import (
    DEFAULT_RECOMMENDER,
    Autoscaler,
    ContainerPolicy,
    ContainerRecommendation,
    ControlledValues,
    Katalyst,
    Matching,
    Recommendation,
    UpdateMode,
)
from plumb_common.objects.meta import Kind, ObjectMeta, Resource, Wire, decoder, shared_map
from plumb_common.objects.sizes import Sizes, parts_of, take_sizes
from plumb_common.objects.vpa import WireTargetRef, bare_autoscaler, positive_amounts
from plumb_common.parts import SHARED
from plumb_common.quantity import (
    CPU,
    RESOURCES,
    Quantities,
    QuantityError,
    parse_whole_amounts,
)
from plumb_common.settings import PREFIX, Algorithm, Granularity

KVPA = Resource(
    "autoscaling.katalyst.kubewharf.io/v1alpha1",
    "katalystverticalpodautoscalers",
    "KatalystVerticalPodAutoscaler",
)

MEAN_CPU = "AvgLoadToCpuRequest"
BUILT_IN_RECOMMENDERS = ("", DEFAULT_RECOMMENDER, *Algorithm, MEAN_CPU)
STRATEGIES = {
    "Off": UpdateMode.OFF,
    "Recreate": UpdateMode.RECREATE,
    "Inplace": UpdateMode.IN_PLACE,
    "BestEffortInplace": UpdateMode.IN_PLACE_OR_RECREATE,
}
MATCHINGS = {
    "All": Matching.ALL,
    "ForHistoricalPod": Matching.HISTORICAL,
    "ForFreshPod": Matching.FRESH,
    "PodMatchingStrategyForHistoricalPod": Matching.HISTORICAL,
    "PodMatchingStrategyForFreshPod": Matching.FRESH,
}

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_")


class WireUpdatePolicy(Wire):
    pod_updating_strategy: str = "Off"
    pod_matching_strategy: str = "All"
    pod_apply_strategy: str = "Group"


class WireAlgorithmPolicy(Wire):
    recommender: str = ""
    granularity: str = "Default"
    extensions: dict[str, Any] | None = None

    @property
    def is_built_in(self) -> bool:
        return self.recommender in BUILT_IN_RECOMMENDERS


class WireContainerPolicy(Wire):
    container_name: str = ""
    min_allowed: Quantities = None
    max_allowed: Quantities = None
    controlled_resources: tuple[str, ...] = (CPU,)
    controlled_values: str = ControlledValues.REQUESTS_AND_LIMITS
    resource_resize_policy: str = "None"


class WireResourcePolicy(Wire):
    algorithm_policy: WireAlgorithmPolicy = WireAlgorithmPolicy()
    container_policies: tuple[WireContainerPolicy, ...] = ()


class WireKvpaSpec(Wire):
    target_ref: WireTargetRef | None = None
    update_policy: WireUpdatePolicy = WireUpdatePolicy()
    resource_policy: WireResourcePolicy = WireResourcePolicy()


class Side(Wire):
    """A container's requests or its limits."""

    current: Quantities = None
    target: Quantities = None
    uncapped_target: Quantities = None
    lower_bound: Quantities = None
    upper_bound: Quantities = None


class ContainerResources(Wire):
    container_name: str = ""
    requests: Side | None = None
    limits: Side | None = None


class PodResources(Wire):
    pod_name: str = ""
    container_recommendations: tuple[ContainerResources, ...] = ()


class KvpaStatus(Wire):
    container_resources: tuple[ContainerResources, ...] = ()
    pod_resources: tuple[PodResources, ...] = ()
    conditions: tuple[Condition, ...] = ()

    @property
    def digest(self) -> int:
        """Equal, within one process, for statuses that list the same resources."""
        lists = self.container_resources, self.pod_resources
        return hash(msgspec.json.encode(lists, order="sorted"))


class _WireKvpa(Wire):
    metadata: ObjectMeta = ObjectMeta()
    spec: WireKvpaSpec = WireKvpaSpec()
    status: KvpaStatus = KvpaStatus()


def status_in(body: bytes) -> KvpaStatus:
    """Return a kvpa's whole status, of which the model keeps only the sizes."""
    return msgspec.json.decode(body, type=_WireKvpa).status


def setting_of_extension(key: str) -> str:
    """Return the annotation that a key like `targetCpuPercentile` stands for."""
    return PREFIX + _WORD_START.sub("-", key).lower()


def extension_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _as_annotations(policy: WireAlgorithmPolicy) -> dict[str, str]:
    """Spell the policy as the settings that a VPA would have."""
    if not policy.is_built_in:
        return {}
    extensions = (policy.extensions or {}).items()
    settings = {setting_of_extension(key): extension_text(value) for key, value in extensions}
    if policy.recommender in list(Algorithm):
        settings[f"{PREFIX}algorithm"] = policy.recommender
    if policy.granularity == "Pod":
        settings[f"{PREFIX}granularity"] = Granularity.POD
    return settings


def _policy(wire: WireContainerPolicy) -> ContainerPolicy:
    return ContainerPolicy(
        container=intern(wire.container_name),
        min_allowed=positive_amounts(wire.min_allowed),
        max_allowed=positive_amounts(wire.max_allowed),
        controlled_resources=tuple(name for name in RESOURCES if name in wire.controlled_resources),
        controlled_values=ControlledValues(wire.controlled_values),
        restart_on_resize=wire.resource_resize_policy == "Restart",
    )


def _policies(wire: WireResourcePolicy) -> tuple[ContainerPolicy, ...]:
    policies = tuple(map(_policy, wire.container_policies))
    if wire.algorithm_policy.recommender != MEAN_CPU:
        return policies
    # A limit that followed the mean would throttle the container, and so lower the mean again.
    return tuple(
        replace(
            policy,
            enabled=policy.controlled_values is not ControlledValues.LIMITS_ONLY,
            controlled_values=ControlledValues.REQUESTS_ONLY,
        )
        for policy in (ContainerPolicy(), *policies)
    )


def _recommendation(entries: Iterable[ContainerResources]) -> Recommendation:
    return {intern(entry.container_name): _entry(entry) for entry in entries}


def _entry(wire: ContainerResources) -> ContainerRecommendation:
    # The status's bounds are the policy's. Any pod that differs from the target is due.
    requests, limits = wire.requests or Side(), wire.limits or Side()
    target, uncapped = map(parse_whole_amounts, (requests.target, requests.uncapped_target))
    return ContainerRecommendation(
        target, target, target, uncapped, limits=parse_whole_amounts(limits.target)
    )


def _sizes_in(status: KvpaStatus) -> Sizes:
    entries = {pod.pod_name: pod.container_recommendations for pod in status.pod_resources}
    entries[SHARED] = status.container_resources
    try:
        return {part: _recommendation(own) for part, own in entries.items()}
    except QuantityError:  # The kvpa must stay in the cache, or nothing could mend its status.
        return {}


def _mode(strategy: str, matching: Matching) -> UpdateMode:
    mode = STRATEGIES[strategy]
    if matching is Matching.HISTORICAL and mode.evicts:  # No replacement would be sized.
        return UpdateMode.IN_PLACE if mode.resizes else UpdateMode.INITIAL
    return mode


def _to_autoscaler(wire: _WireKvpa) -> Autoscaler:
    meta, spec, status = wire.metadata, wire.spec, wire.status
    update, algorithm = spec.update_policy, spec.resource_policy.algorithm_policy
    matching = MATCHINGS.get(update.pod_matching_strategy)
    if matching is None or update.pod_updating_strategy not in STRATEGIES:
        raise ValueError("its updatePolicy has an unknown strategy")
    # Plumb's own advice has bounds and floors that the status cannot hold.
    advice = take_sizes(meta, (DEFAULT_RECOMMENDER,))
    sizes = advice if algorithm.is_built_in else _sizes_in(status)
    shared = sizes.get(SHARED, {})
    return replace(
        bare_autoscaler(KVPA, meta, spec.target_ref),
        annotations=shared_map({**meta.kept_annotations, **_as_annotations(algorithm)}),
        mode=_mode(update.pod_updating_strategy, matching),
        policies=_policies(spec.resource_policy),
        recommendation=shared,
        parts=parts_of(sizes, shared),
        conditions=status.conditions,
        observed_generation=meta.generation,  # The status has no such field.
        katalyst=Katalyst(
            strategy=update.pod_updating_strategy,
            matching=matching,
            as_group=update.pod_apply_strategy != "Pod",
            outside_recommender="" if algorithm.is_built_in else algorithm.recommender,
            mean_cpu=algorithm.recommender == MEAN_CPU,
            has_advice=bool(advice),
            status_digest=status.digest,
            owners=meta.owner_references or (),
        ),
    )


KVPAS = Kind(KVPA, decoder(_WireKvpa, _to_autoscaler))
