"""Finds OOM kills in pods and Events, and works out how much memory each one calls for."""
