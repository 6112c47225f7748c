"""What an autoscaler's status should say, and when that is worth a write."""
