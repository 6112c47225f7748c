"""The plumb command."""
