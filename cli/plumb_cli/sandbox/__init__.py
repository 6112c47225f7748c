"""`plumb sandbox`."""
