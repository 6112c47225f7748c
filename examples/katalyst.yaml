# A Katalyst VPA gives each shard its own history and size, and resizes it in place.
apiVersion: autoscaling.katalyst.kubewharf.io/v1alpha1
kind: KatalystVerticalPodAutoscaler
metadata:
  name: shards
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: shards}
  updatePolicy:
    podUpdatingStrategy: Inplace
  resourcePolicy:
    algorithmPolicy:
      granularity: Pod
      extensions: {targetCpuPercentile: 0.95}
    containerPolicies:
      - containerName: "*"
        controlledResources: [cpu, memory]
        maxAllowed: {cpu: "4", memory: 8Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
  annotations:
    vpa.katalyst.kubewharf.io/enable: "true"  # Without this, no pod is changed.
spec:
  replicas: 3
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
      annotations:  # What the pods use in `plumb sandbox`. Change one pod's to see it differ.
        sandbox.plumb.autoscaling/cpu: 300m
        sandbox.plumb.autoscaling/memory: 400Mi
    spec:
      containers:
        - name: redis
          image: redis:7
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
