"""vpa-admission-controller: sizes new pods and validates autoscalers."""
