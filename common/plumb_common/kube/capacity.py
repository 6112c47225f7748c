"""Feeds the capacity stores."""

from typing import Any

from plumb_common.capacity.fit import Fit
from plumb_common.capacity.supply import Supply
from plumb_common.kube.client import Client
from plumb_common.kube.informer import Informer


def status_informer(client: Client, supply: Supply) -> Informer[Any]:
    """Watch the one ConfigMap by name, so that a Role with `resourceNames` is enough."""
    selector = {"fieldSelector": f"metadata.name={supply.flags.status_config_map_name}"}
    return Informer(client, supply.statuses, supply.flags.status_config_map_namespace, selector)


def fit_informers(client: Client, fit: Fit, namespace: str = "") -> list[Informer[Any]]:
    """Return the informers that a Fit needs beside those of its Cluster."""
    plain = (Informer(client, store, namespace) for store in fit.stores)
    return [*plain, status_informer(client, fit.supply)]
