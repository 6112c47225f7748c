"""Judges what came back for each evicted pod, and starts or ends the backoff."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod
from plumb_common.sizing.annotations import OBSERVED_CONTAINERS
from plumb_common.times import HOUR
from plumb_updater.decide.backoff import Backoff, Failure, after_failure
from plumb_updater.decide.ledger import Eviction, Ledger
from plumb_updater.decide.rules import UpdateRules
from plumb_updater.decide.siblings import Siblings
from plumb_updater.decide.sizes import same_size, size_in_force, size_in_spec

# A webhook that answered with the old size has most likely been a moment behind the updater.
_PAUSE_FOR_LAG = 5.0


def judge_replacements(
    ledger: Ledger,
    pods: Mapping[str, Pod],
    is_short: Callable[[Eviction], bool],
    would_change: Callable[[Pod], bool],
    rules: UpdateRules,
    now: float,
) -> None:
    _match_newcomers(ledger, pods)
    for uid, eviction in list(ledger.evictions.items()):
        if uid in pods and pods[uid].active:
            continue
        replacement = pods.get(eviction.replacement)
        overdue = now >= replacement_deadline(eviction, rules)
        failure = None
        if replacement is None:
            if is_short(eviction):
                if not overdue:
                    continue
                # A pod on a lost node, or with a finalizer, may never go. That says nothing of the
                # new size, and it still counts against the budget.
                failure = None if eviction.gone_at is None else Failure.REFUSED
        elif _as_before(replacement, eviction) and would_change(replacement):
            failure = Failure.UNCHANGED
        elif replacement.node and ledger.backoff and _made_do(eviction, replacement, would_change):
            failure = Failure.PENDING
        elif replacement.node:
            ledger.good_replacements += 1
            if ledger.backoff and now >= ledger.backoff.until:
                ledger.backoff = None
        elif overdue:
            failure = Failure.PENDING
        else:
            continue
        del ledger.evictions[uid]
        if failure:
            _back_off(ledger, failure, replacement, rules, now)


def _back_off(
    ledger: Ledger, failure: Failure, replacement: Pod | None, rules: UpdateRules, now: float
) -> None:
    ledger.good_replacements = 0
    pause = rules.eviction_backoff
    answered = replacement and OBSERVED_CONTAINERS in replacement.annotations
    if failure is Failure.UNCHANGED and answered and ledger.backoff is None:
        pause = min(pause, _PAUSE_FOR_LAG)
    ledger.backoff = after_failure(ledger.backoff, failure, pause, now)


def _made_do(eviction: Eviction, replacement: Pod, would_change: Callable[[Pod], bool]) -> bool:
    """Whether a pod that no node came for was replaced by one that is still too small."""
    return not eviction.pod.node and would_change(replacement)


def _as_before(replacement: Pod, eviction: Eviction) -> bool:
    """Whether the replacement has the old size, although it was meant to get another."""
    old, meant = size_in_force(eviction.pod), eviction.action.sizing.proposed
    return same_size(size_in_spec(replacement), old) and not same_size(meant, old)


def replacement_deadline(eviction: Eviction, rules: UpdateRules) -> float:
    return (eviction.gone_at or eviction.grace_ends or math.inf) + rules.replacement_timeout


def _match_newcomers(ledger: Ledger, pods: Mapping[str, Pod]) -> None:
    for uid, pod in pods.items():
        if uid in ledger.known_pods or not (pod.active and pod.owner):
            continue
        candidates = [
            eviction
            for evicted, eviction in ledger.evictions.items()
            if eviction.owner == pod.owner.ref(pod.namespace)
            and eviction.replacement not in pods
            and not (evicted in pods and pods[evicted].active)
        ]
        if candidates:
            min(candidates, key=lambda eviction: eviction.pod.name != pod.name).replacement = uid
    ledger.known_pods = set(pods)


def reviewed(
    backoff: Backoff, groups: Mapping[Ref, Siblings], is_sized: Callable[[Pod], bool], now: float
) -> Backoff | None:
    """Return the backoff as the pods now show it, or None if its cause is gone."""
    if _has_recovered(backoff, groups, is_sized, now):
        return None
    if backoff.failure is Failure.REFUSED and any(group.unschedulable for group in groups.values()):
        return replace(backoff, failure=Failure.PENDING)  # The replacement was only late.
    return backoff


def _has_recovered(
    backoff: Backoff, groups: Mapping[Ref, Siblings], is_sized: Callable[[Pod], bool], now: float
) -> bool:
    live = [pod for group in groups.values() for pod in group.live]
    if not live or not all(group.whole for group in groups.values()):
        return False
    counted = all(group.declared is not None for group in groups.values())
    if backoff.failure is Failure.REFUSED and counted:
        return True
    # It outlasts its pause, so that the next failure doubles that, but not for ever.
    if backoff.failure is Failure.PENDING and now >= backoff.until + HOUR:
        return True
    if now >= backoff.until and all(map(is_sized, live)):
        return True
    newest = max(pod.created for pod in live)
    telling = newest > backoff.since or backoff.failure is Failure.PENDING
    return telling and all(is_sized(pod) for pod in live if pod.created == newest)
