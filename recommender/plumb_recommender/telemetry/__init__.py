"""The recommender's Prometheus metrics."""
