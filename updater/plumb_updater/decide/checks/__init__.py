"""Stage 5: what can hold an update back. `table.py` lists every check, in the order they run."""
