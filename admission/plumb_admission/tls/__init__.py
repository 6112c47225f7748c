"""The serving certificate: where it comes from, and when it is safe to use."""
