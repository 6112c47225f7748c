"""Lays the node groups and quotas out for people and for programs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from plumb_cli.output import Column, Result, Table
from plumb_common.capacity.flags import CapacityFlags
from plumb_common.capacity.node_groups.groups import NodeGroup, template_among
from plumb_common.capacity.node_groups.headroom import GroupSizes, Headroom
from plumb_common.capacity.node_groups.limits import node_resources
from plumb_common.objects.quota import Quota
from plumb_common.quantity import CPU, MEMORY, RESOURCES, Amount, describe_amount


class GroupRow(NamedTuple):
    name: str
    scaler: str | None
    size: int
    min_size: int | None
    max_size: int | None
    node: dict[str, int] | None
    headroom: Headroom

    @property
    def gpus(self) -> str | None:
        counts = (f"{n} {name}" for name, n in (self.node or {}).items() if name not in RESOURCES)
        return ", ".join(counts) or None


def capacity_result(
    flags: CapacityFlags,
    sizes: GroupSizes,
    quotas: Sequence[Quota],
    selected_nodes: Collection[str] | None,
    notes: Sequence[str],
) -> Result:
    rows = [
        _row(sizes, group)
        for group in sizes.groups.values()
        if selected_nodes is None or any(node.name in selected_nodes for node in group.nodes)
    ]
    document = {
        "limits": flags.maxima,
        "left": dict(sizes.left),
        "nodes": sizes.node_count,
        "ungroupedNodes": len(sizes.ungrouped),
        "groups": [_group_document(row) for row in rows],
        "quotas": [_quota_document(quota) for quota in quotas if quota.hard],
        "notes": list(notes),
    }
    return Result(document, _records(rows), [*_page(flags, sizes, rows, quotas), *notes])


def _row(sizes: GroupSizes, group: NodeGroup) -> GroupRow:
    template, scaled = template_among(group.nodes), group.scaled
    return GroupRow(
        group.name,
        "Cluster Autoscaler" if scaled else "Karpenter" if group.node_pool else None,
        group.size,
        scaled.min_size if scaled else None,
        scaled.max_size if scaled else None,
        node_resources(template) if template else None,
        sizes.headroom(group, template) if template else Headroom(None),
    )


def _group_document(row: GroupRow) -> dict[str, Any]:
    return {
        "name": row.name,
        "scaler": row.scaler,
        "size": row.size,
        "minSize": row.min_size,
        "maxSize": row.max_size,
        "node": row.node,
        "nodesThatFit": row.headroom.nodes,
        "limitedBy": row.headroom.limited_by or None,
    }


def _quota_document(quota: Quota) -> dict[str, Any]:
    left = {
        f"{side}.{resource}": float(amount / 1000) if resource == CPU else int(amount)
        for side, resource, amount in _quota_left(quota)
    }
    return {"namespace": quota.namespace, "name": quota.name, "left": left}


def _quota_left(quota: Quota) -> Iterator[tuple[str, str, Amount]]:
    for line, hard in sorted(quota.hard.items()):
        yield *line, max(hard - quota.used.get(line, 0), 0)


def _records(rows: Sequence[GroupRow]) -> Table:
    titles = "name scaler size min_size max_size node_cores node_memory_bytes node_gpus"
    return Table(
        [Column(title) for title in (*titles.split(), "nodes_that_fit", "limited_by")],
        [
            (*row[:5], *map((row.node or {}).get, RESOURCES), row.gpus, *row.headroom)
            for row in rows
        ],
    )


def _page(
    flags: CapacityFlags, sizes: GroupSizes, rows: Sequence[GroupRow], quotas: Sequence[Quota]
) -> Iterator[Table | str]:
    if rows:
        numbers = [Column(title, numeric=True) for title in ("SIZE", "MIN", "MAX")]
        columns = [Column("GROUP"), *numbers, Column("EACH NODE")]
        yield Table(
            [*columns, Column("MORE FIT", numeric=True), Column("LIMITED BY")],
            [(row.name, row.size, row.min_size, row.max_size, *_growth(row)) for row in rows],
        )
    if fixed := [row.name for row in rows if row.scaler is None]:
        yield (
            f"No autoscaler is known to add nodes to {', '.join(fixed)}, so the updater will not "
            "count on any. If Cluster Autoscaler does, say so with --node-group-name."
        )
    if sizes.ungrouped:
        yield (
            f"Nodes in no group: {len(sizes.ungrouped)}. "
            "If a label names their pool, give it as --node-pool-label."
        )
    if maxima := flags.maxima:
        yield Table(
            [Column("CLUSTER"), Column("LIMIT", numeric=True), Column("LEFT", numeric=True)],
            [(n, _spell(n, most), _spell(n, sizes.left[n])) for n, most in maxima.items()],
        )
    if lines := [
        (
            f"{quota.namespace}/{quota.name}",
            f"{side}.{resource}",
            describe_amount(resource, amount),
        )
        for quota in quotas
        for side, resource, amount in _quota_left(quota)
    ]:
        yield Table([Column("QUOTA"), Column("RESOURCE"), Column("LEFT", numeric=True)], lines)


def _growth(row: GroupRow) -> tuple[str, int | str, str | None]:
    if row.node is None:
        return "unknown", "unknown", "no Ready node to go by"
    shape = (f"{row.node[CPU]} CPU", _spell(MEMORY, row.node[MEMORY]), row.gpus)
    nodes, limited_by = row.headroom
    return ", ".join(filter(None, shape)), "any" if nodes is None else nodes, limited_by or None


def _spell(resource: str, amount: int | None) -> str:
    if amount is None:
        return "unknown"
    return describe_amount(MEMORY, amount) if resource == MEMORY else str(amount)
