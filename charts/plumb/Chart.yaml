apiVersion: v2
name: plumb
description: A vertical pod autoscaler for Kubernetes that does no harm and explains itself
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [autoscaling, vertical-pod-autoscaler, vpa]
