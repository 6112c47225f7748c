"""What fits: the nodes, node groups, cluster limits and quotas that bound a pod."""
