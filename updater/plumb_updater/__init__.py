"""vpa-updater: resizes or evicts pods that are the wrong size."""
