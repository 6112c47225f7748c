"""What turns a coroutine into a service: flags, logs, probes and signals."""
