"""Histories, estimates and checkpoints as pure code: no I/O, and the time is an argument."""
