"""The options of `plumb capacity`. The work is imported only when the command runs."""

from typing import Annotated, Any

import typer

from plumb_cli import options


def _limit(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def capacity(
    cores_total: Annotated[str | None, _limit("MIN:MAX", "Cores in the cluster.")] = None,
    memory_total: Annotated[str | None, _limit("MIN:MAX", "GiB of memory in the cluster.")] = None,
    gpu_total: Annotated[list[str] | None, _limit("TYPE:MIN:MAX", "GPUs of a type.")] = None,
    max_nodes_total: Annotated[str | None, _limit("N", "Most nodes in the cluster.")] = None,
    status_config_map_name: Annotated[
        str | None, _limit("NAME", "Cluster Autoscaler's status ConfigMap.")
    ] = None,
    status_config_map_namespace: Annotated[str | None, _limit("NAME", "Its namespace.")] = None,
    node_group_name: Annotated[
        list[str] | None, _limit("POOL=GROUP", "Join a pool to a group in that ConfigMap.")
    ] = None,
    node_pool_label: Annotated[str | None, _limit("KEY", "A label that names the pool.")] = None,
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
    namespace: options.Namespace = "",
    all_namespaces: options.AllNamespaces = False,
    selector: options.Selector = "",
    output: options.Output = options.Format.TABLE,
) -> None:
    """Show node groups, what the cluster's limits leave, and how many nodes still fit.

    Give the limits that Cluster Autoscaler runs with. -l picks groups by their nodes' labels;
    -n and -A pick whose ResourceQuotas are shown.
    """
    from plumb_cli.capacity.gather import gather
    from plumb_cli.connection import Connection
    from plumb_cli.output import show
    from plumb_common.capacity.flags import CapacityFlags

    flags = options.parse_options(
        CapacityFlags,
        cores_total=cores_total,
        memory_total=memory_total,
        gpu_total=gpu_total,
        max_nodes_total=max_nodes_total,
        status_config_map_name=status_config_map_name,
        status_config_map_namespace=status_config_map_namespace,
        node_group_name=node_group_name,
        node_pool_label=node_pool_label,
    )
    connection = Connection(kubeconfig, context)
    result = connection.run(
        lambda client: gather(
            client, flags, connection.namespace(namespace, everywhere=all_namespaces), selector
        )
    )
    show(result, output)
