"""Keeps a VPA for every workload in the namespaces that ask for it."""
