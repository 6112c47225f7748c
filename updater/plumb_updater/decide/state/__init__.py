"""What the updater remembers of an autoscaler from one plan to the next."""
