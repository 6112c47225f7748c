"""What to answer to an admission request. Nothing here does I/O."""
