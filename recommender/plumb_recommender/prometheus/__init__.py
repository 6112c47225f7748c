"""Reads past usage from Prometheus. Only `backfill` needs a cluster."""
