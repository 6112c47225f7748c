"""What a Katalyst VPA's status and its recommendation object should say."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from plumb_common.model import (
    ANY_CONTAINER,
    Autoscaler,
    ContainerPolicy,
    ContainerRecommendation,
    ControlledValues,
    Recommendation,
)
from plumb_common.objects.kvpa import (
    KVPA,
    ContainerResources,
    KvpaStatus,
    PodResources,
    Side,
)
from plumb_common.objects.pod import Pod, Resources
from plumb_common.objects.vparec import ContainerOffer, Offer, Offers, PodOffer, Vparec
from plumb_common.parts import is_node, part_of
from plumb_common.quantity import (
    MEMORY,
    Amount,
    Amounts,
    Quantities,
    format_amount,
    format_amounts,
    parse_amounts,
)

T = TypeVar("T")


def ownership_problem(vparec: Vparec, kvpa: Autoscaler | None) -> str:
    """`kvpa` is the one that its first owner names."""
    if len(vparec.owners) != 1:
        return (
            f"It needs exactly one ownerReference, to a {KVPA.kind}, and has {len(vparec.owners)}"
        )
    [owner] = vparec.owners
    if owner.kind != KVPA.kind or kvpa is None:
        return f"Its owner, {owner.kind} {owner.name}, is no {KVPA.kind} in this namespace"
    return "" if owner.uid == kvpa.uid else f"Its owner's UID is not that of {kvpa.key}"


def offers_of(kvpa: Autoscaler, pods: Iterable[Pod]) -> Offers:
    """Return Plumb's sizes as a Katalyst recommender would. A node's goes by its pod's name."""
    by_pod = {name: part for name, part in kvpa.parts.items() if not is_node(name)}
    by_pod |= {pod.name: part for pod in pods if (part := kvpa.parts.get(part_of(pod)))}
    return Offers(
        _container_offers(kvpa, kvpa.recommendation),
        tuple(PodOffer(name, _container_offers(kvpa, by_pod[name].own)) for name in sorted(by_pod)),
    )


def _container_offers(kvpa: Autoscaler, entries: Recommendation) -> tuple[ContainerOffer, ...]:
    return tuple(_offer(name, entries[name], kvpa.policy_for(name)) for name in sorted(entries))


def _offer(name: str, entry: ContainerRecommendation, policy: ContainerPolicy) -> ContainerOffer:
    # The relay applies maxAllowed itself, so only a cap that comes from a flag is applied here.
    wanted = {
        resource: amount if resource in policy.max_allowed else min(amount, entry.target[resource])
        for resource, amount in entry.uncapped_target.items()
    }
    if policy.controlled_values is not ControlledValues.LIMITS_ONLY:
        return ContainerOffer(name, requests=Offer(_spelled(wanted)))
    if MEMORY in wanted:
        wanted[MEMORY] = max(wanted[MEMORY], entry.memory_limit_floor)
    return ContainerOffer(name, limits=Offer(_spelled(wanted)))


def status_of(kvpa: Autoscaler, offers: Offers, pods: Sequence[Pod]) -> KvpaStatus:
    """Hold the offers to the policy, beside what the pods have. Raises QuantityError."""
    named = {pod.name: [pod] for pod in pods}
    own = _listed(offers.pod_recommendations, lambda offer: offer.pod_name)
    apart = {(p.pod_name, c.container_name) for p in own for c in p.container_recommendations}
    as_group = kvpa.katalyst is None or kvpa.katalyst.as_group

    def sharing(container: str) -> list[Pod]:
        return [pod for pod in pods if as_group and (pod.name, container) not in apart]

    def entries(
        given: Iterable[ContainerOffer], pods_with: Callable[[str], Sequence[Pod]]
    ) -> tuple[ContainerResources, ...]:
        listed = _listed(given, lambda offer: offer.container_name)
        return tuple(_entry(kvpa, offer, pods_with(offer.container_name)) for offer in listed)

    def of_pod(offer: PodOffer) -> PodResources:
        found = named.get(offer.pod_name, ())
        return PodResources(
            offer.pod_name, entries(offer.container_recommendations, lambda _: found)
        )

    return KvpaStatus(entries(offers.container_recommendations, sharing), tuple(map(of_pod, own)))


def echo_of(status: KvpaStatus) -> Offers:
    """Return the targets, for the recommendation's own status."""
    return _as_offers(status, lambda side: side.target)


def offers_in(status: KvpaStatus) -> Offers:
    """Return the offers that the status was made from."""
    return _as_offers(status, lambda side: side.uncapped_target or side.target)


def _as_offers(status: KvpaStatus, amounts_of: Callable[[Side], Quantities]) -> Offers:
    def offer(side: Side | None) -> Offer | None:
        return Offer(amounts_of(side)) if side else None

    def offers(entries: Iterable[ContainerResources]) -> tuple[ContainerOffer, ...]:
        return tuple(
            ContainerOffer(entry.container_name, offer(entry.requests), offer(entry.limits))
            for entry in entries
        )

    own = (PodOffer(p.pod_name, offers(p.container_recommendations)) for p in status.pod_resources)
    return Offers(offers(status.container_resources), tuple(own))


def _listed(entries: Iterable[T], name_of: Callable[[T], str]) -> list[T]:
    """As Katalyst lists them: by descending name, and only the first of each name."""
    first: dict[str, T] = {}
    for entry in entries:
        first.setdefault(name_of(entry), entry)
    return [first[name] for name in sorted(first, reverse=True) if name]


def _entry(kvpa: Autoscaler, offer: ContainerOffer, pods: Sequence[Pod]) -> ContainerResources:
    name = offer.container_name
    has_policy = any(policy.container in (name, ANY_CONTAINER) for policy in kvpa.policies)
    policy = kvpa.policy_for(name) if has_policy else None
    values = policy.controlled_values if policy else None
    present: list[Resources] = [
        pod.resources_in_force(container) for pod in pods if (container := pod.container(name))
    ]
    requests = limits = None
    if offer.requests and values is not ControlledValues.LIMITS_ONLY:
        requests = _side(offer.requests, policy, [each.requests for each in present])
    if offer.limits and values is not ControlledValues.REQUESTS_ONLY:
        limits = _side(offer.limits, policy, [each.limits for each in present])
    return ContainerResources(name, requests, limits)


def _side(offer: Offer, policy: ContainerPolicy | None, present: Sequence[Amounts]) -> Side:
    given = offer.resources or {}
    target, current = {}, {}
    for name, amount in parse_amounts(given).items():
        if policy and name not in policy.controlled_resources:
            continue
        goal = _within(policy, name, amount) if policy else amount
        target[name] = given[name] if goal == amount else format_amount(name, goal)
        if amounts := {each[name] for each in present if name in each}:
            # A pod is given whole bytes for an amount like 1.2Gi.
            others = amounts - {goal, math.ceil(goal)}
            current[name] = format_amount(name, min(others)) if others else target[name]
    return Side(
        current=current or None,
        target=target or None,
        uncapped_target=given or None,
        lower_bound=_spelled(policy.min_allowed) if policy else None,
        upper_bound=_spelled(policy.max_allowed) if policy else None,
    )


def _within(policy: ContainerPolicy, resource: str, amount: Amount) -> Amount:
    raised = max(amount, policy.min_allowed.get(resource, amount))
    return min(raised, policy.max_allowed.get(resource, raised))


def _spelled(amounts: Amounts) -> Quantities:
    return {**format_amounts(amounts)} or None
