"""Feeds the capacity stores."""

from typing import Any

from plumb_common.capacity.model import CapacityModel
from plumb_common.capacity.node_groups.headroom import NodeGroups
from plumb_common.kube.client import Client
from plumb_common.kube.informer import Informer


def status_informer(client: Client, node_groups: NodeGroups) -> Informer[Any]:
    """Watch the one ConfigMap by name, so that a Role with `resourceNames` is enough."""
    selector = {"fieldSelector": f"metadata.name={node_groups.flags.status_config_map_name}"}
    return Informer(
        client, node_groups.statuses, node_groups.flags.status_config_map_namespace, selector
    )


def capacity_informers(
    client: Client, capacity: CapacityModel, namespace: str = ""
) -> list[Informer[Any]]:
    """Return the informers that a CapacityModel needs beside those of its Cluster."""
    plain = (Informer(client, store, namespace) for store in capacity.stores)
    return [*plain, status_informer(client, capacity.node_groups)]
