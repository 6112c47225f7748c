"""Ties autoscalers and their pods to histories, and feeds those."""
