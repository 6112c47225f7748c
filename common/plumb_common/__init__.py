"""The model and Kubernetes plumbing that Plumb's services share."""
