"""What a real kubelet does, as far as a pod and its node show it. Pure functions."""
