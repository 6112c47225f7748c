"""`plumb demo`."""
