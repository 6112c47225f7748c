"""`plumb report`."""
