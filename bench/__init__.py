"""Plumb's benchmarks. docs/performance.md has their commands and results."""
