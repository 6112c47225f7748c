"""Reads what `plumb capacity` reports on."""

import time

from plumb_cli.capacity.view import capacity_result
from plumb_cli.connection import load, load_if_allowed
from plumb_cli.output import Result, warn
from plumb_common.capacity.flags import CapacityFlags
from plumb_common.capacity.supply import Supply
from plumb_common.kube.capacity import status_informer
from plumb_common.kube.client import Client
from plumb_common.kube.informer import Informer
from plumb_common.objects.node import NODES
from plumb_common.objects.quota import QUOTAS
from plumb_common.store import Store


async def gather(client: Client, flags: CapacityFlags, namespace: str, selector: str) -> Result:
    supply, quotas = Supply(flags), Store(QUOTAS)
    await load(Informer(client, supply.nodes))
    selected = None
    if selector:
        nodes = Store(NODES)
        await load(Informer(client, nodes, params={"labelSelector": selector}))
        selected = {node.name for node in nodes}

    status = f"ConfigMap {flags.status_config_map_namespace}/{flags.status_config_map_name}"
    extras = {
        status: status_informer(client, supply),
        "NodePools": Informer(client, supply.node_pools),
        "ResourceQuotas": Informer(client, quotas, namespace),
    }
    denied = [name for name, informer in extras.items() if not await load_if_allowed(informer)]
    if denied:
        warn(f"warning: left out, since you may not list them: {', '.join(denied)}")

    now = time.time()
    if supply.status and not supply.status_is_fresh(now):
        warn(f"warning: {status} is out of date, and was ignored. Is Cluster Autoscaler running?")
    return capacity_result(flags, supply.survey(now), list(quotas), selected)
