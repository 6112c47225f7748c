"""Usage over time, for all containers at once. It knows nothing of autoscalers."""
