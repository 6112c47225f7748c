"""Decides, for one workload at a time, which generated VPA should exist."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler, UpdateMode
from plumb_common.objects.meta import OwnerReference, Ref
from plumb_common.objects.workload import Workload, is_built_in
from plumb_common.ownership import Ownership
from plumb_recommender.namespaces.opt_in import opt_in_of, opts_out

_LONGEST_NAME = 253
# Their owners replace them at each rollout or run, so history has to belong to the owner.
_TRANSIENT_KINDS = ("ReplicaSet", "ReplicationController", "Job")


class Create(NamedTuple):
    name: str
    target: OwnerReference
    mode: UpdateMode


class SetMode(NamedTuple):
    vpa: Autoscaler
    mode: UpdateMode


class Delete(NamedTuple):
    vpa: Autoscaler


Change: TypeAlias = Create | SetMode | Delete


def changes_for(cluster: Cluster, target: Ref) -> list[Change]:
    namespace, ownership = cluster.namespaces.get("", target.namespace), cluster.ownership
    if namespace is None or namespace.deleting:
        return []
    opt_in, subject = opt_in_of(namespace), _subject(cluster, target)
    generated = [found for found in ownership.autoscalers_on(target) if found.generated]
    if not (opt_in.keeps and subject) or _has_users_autoscaler(ownership, target):
        return [*map(Delete, generated)]
    if generated:
        kept, *spare = generated
        retune = [SetMode(kept, opt_in.mode)] if kept.mode is not opt_in.mode else []
        return [*retune, *map(Delete, spare)]
    workload = ownership.workload(target)
    finished = workload and workload.job and workload.job.wanted_pods <= 0
    free = (name for name in names_for(target) if not cluster.vpas.get(target.namespace, name))
    name = next(free, None)
    return [Create(name, subject, opt_in.mode)] if name and opt_in.creates and not finished else []


def names_for(target: Ref) -> tuple[str, ...]:
    """Names that a user is unlikely to choose for a VPA of their own, in order of preference."""
    usual = f"auto-{target.kind.lower()}-{target.name}"
    digest = hashlib.blake2s(f"{target.kind}/{target.name}".encode(), digest_size=4).hexdigest()
    hashed = f"{usual[: _LONGEST_NAME - len(digest) - 1].rstrip('.-')}-{digest}"
    return (usual, hashed) if len(usual) <= _LONGEST_NAME else (hashed,)


def relatives(ownership: Ownership, ref: Ref) -> Iterator[Ref]:
    """Yield a workload and those above and below it: all that may share pods with it."""
    if workload := ownership.workload(ref):
        yield from (owner.ref(ref.namespace) for owner in ownership.owners(workload))
    below = [ref]
    for each in below:  # Each object has one controller, so a cycle can only lead back to `ref`.
        below += (child for child in ownership.children_of(each) if child != ref)
    yield from below


def _has_users_autoscaler(ownership: Ownership, target: Ref) -> bool:
    related = map(ownership.autoscalers_on, relatives(ownership, target))
    return any(not found.generated for autoscalers in related for found in autoscalers)


def _subject(cluster: Cluster, target: Ref) -> OwnerReference | None:
    """Return the reference to `target`, if it is a workload that should have a VPA."""
    store = cluster.workloads.get(target.kind)
    if store and (workload := store.get(target.namespace, target.name)):
        owner = workload.owner
        nested = owner and (is_built_in(owner.kind, owner.api_version) or _stands_in(workload))
        if nested or workload.deleting or opts_out(workload):
            return None
        return OwnerReference(workload.kind, workload.name, workload.api_version, workload.uid)
    children = map(cluster.ownership.workload, cluster.ownership.children_of(target))
    standing_in = [child for child in children if child and _stands_in(child)]
    if not standing_in or any(map(opts_out, standing_in)):
        return None
    return standing_in[-1].owner


def _stands_in(workload: Workload) -> bool:
    """Whether it is, say, the ReplicaSet of an Argo Rollout."""
    group = workload.owner.api_version.rpartition("/")[0] if workload.owner else ""
    return workload.kind in _TRANSIENT_KINDS and "." in group
