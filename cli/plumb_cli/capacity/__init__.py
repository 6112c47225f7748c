"""`plumb capacity`."""
