"""The stored form of a history, and the index of those that the cluster holds."""
