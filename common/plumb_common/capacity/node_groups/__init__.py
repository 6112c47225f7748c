"""Whether a node autoscaler can add a node."""
