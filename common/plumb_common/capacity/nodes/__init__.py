"""Which nodes a pod may run on, how large they let it be, and whether they have room now."""
