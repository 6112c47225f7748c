"""The options of `plumb capacity`. The work is imported only when the command runs."""

from typing import Annotated

from plumb_cli import options
from plumb_cli.options import optional


def capacity(
    cores_total: Annotated[str | None, optional("MIN:MAX", "Cores in the cluster.")] = None,
    memory_total: Annotated[
        str | None, optional("MIN:MAX", "GiB of memory in the cluster.")
    ] = None,
    gpu_total: Annotated[list[str] | None, optional("TYPE:MIN:MAX", "GPUs of a type.")] = None,
    max_nodes_total: Annotated[str | None, optional("N", "Most nodes in the cluster.")] = None,
    status_config_map_name: Annotated[
        str | None, optional("NAME", "Cluster Autoscaler's status ConfigMap.")
    ] = None,
    status_config_map_namespace: Annotated[str | None, optional("NAME", "Its namespace.")] = None,
    node_group_name: Annotated[
        list[str] | None, optional("POOL=GROUP", "Join a pool to a group in that ConfigMap.")
    ] = None,
    node_pool_label: Annotated[str | None, optional("KEY", "A label that names the pool.")] = None,
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
    namespace: options.Namespace = "",
    all_namespaces: options.AllNamespaces = False,
    selector: options.Selector = "",
    output: options.Output = options.Format.TABLE,
) -> None:
    """Show node groups, what the cluster's limits leave, and how many nodes still fit.

    The limits are those of the installed Plumb, except where you give them. -l picks groups by
    their nodes' labels; -n and -A pick whose ResourceQuotas are shown.
    """
    from plumb_cli.capacity.gather import gather
    from plumb_cli.connection import Connection
    from plumb_cli.output import show
    from plumb_common.capacity.flags import CapacityFlags

    given = options.flag_values(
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
            client, given, connection.namespace(namespace, everywhere=all_namespaces), selector
        )
    )
    show(result, output)
