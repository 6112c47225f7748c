"""Reads what `plumb capacity` reports on."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from plumb_cli.capacity.view import capacity_result
from plumb_cli.installation import find_installation
from plumb_cli.output import Result, warn
from plumb_cli.reading import load, load_if_allowed
from plumb_common.capacity.node_groups.headroom import NodeGroups
from plumb_common.kube.capacity import status_informer
from plumb_common.kube.client import Client
from plumb_common.kube.informer import Informer
from plumb_common.objects.node import NODES
from plumb_common.objects.quota import QUOTAS
from plumb_common.store import Store


async def gather(client: Client, given: Mapping[str, Any], namespace: str, selector: str) -> Result:
    """`given` are the capacity flags that replace the installed ones."""
    installation = await find_installation(client)
    sizer = installation.sizer_for(namespace)
    flags = replace(sizer.flags, **given)
    node_groups, quotas = NodeGroups(flags), Store(QUOTAS)
    await load(Informer(client, node_groups.nodes))
    selected = None
    if selector:
        nodes = Store(NODES)
        await load(Informer(client, nodes, params={"labelSelector": selector}))
        selected = {node.name for node in nodes}

    status = f"ConfigMap {flags.status_config_map_namespace}/{flags.status_config_map_name}"
    extras = {
        status: status_informer(client, node_groups),
        "NodePools": Informer(client, node_groups.node_pools),
        "ResourceQuotas": Informer(client, quotas, namespace),
    }
    denied = [name for name, informer in extras.items() if not await load_if_allowed(informer)]
    if denied:
        warn(f"warning: left out, since you may not list them: {', '.join(denied)}")

    now = time.time()
    if node_groups.status and not node_groups.status_is_fresh(now):
        warn(f"warning: {status} is out of date, and was ignored. Is Cluster Autoscaler running?")
    notes = list(installation.notes_on(sizer))
    return capacity_result(flags, node_groups.sizes(now), list(quotas), selected, notes)
